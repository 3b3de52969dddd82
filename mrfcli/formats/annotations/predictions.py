"""Read a classifier's output as it is stored. The segment task infers what its axes and values mean."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array
from mrfcli.errors import InputError, Option
from mrfcli.formats.annotations.aligned_inputs import ReferenceImage, check_same_geometry
from mrfcli.formats.annotations.label_encoding import classify_label_image, has_transparency
from mrfcli.formats.images.reader import open_raster
from mrfcli.formats.images.writer import TIFF_SUFFIXES
from mrfcli.formats.limits import check_same_size
from mrfcli.formats.numpy_io import read_npy, read_npz
from mrfcli.formats.streams import open_input
from mrfcli.formats.volumes.slicer import restore_extent
from mrfcli.imaging.raster import Raster, find_channel_axis
from mrfcli.runtime.files import get_suffix
from mrfcli.runtime.memory import require_memory

DEFAULT_ARRAY_NAMES = ("logits", "probabilities", "probs", "softmax")


class StoredPredictions(NamedTuple):
    array: Array
    is_arranged: bool = False  # the file named its axes, so `array` is in the image's axis order with the labels last
    is_indexed: bool = False  # `array` holds palette indices, which are class ids


def read_predictions(path: Path, reference: ReferenceImage, array_name: str | None) -> StoredPredictions:
    if get_suffix(path) == ".npz":
        return StoredPredictions(_select_array(path, read_npz(path), array_name))
    if get_suffix(path) == ".npy":
        with open_input(path, "array") as stream:
            require_memory(path.stat().st_size, "use a smaller image")
            return StoredPredictions(read_npy(stream, path.stat().st_size))
    image = reference.raster
    with open_raster(path, expected_shape=image.stored_shape) as source:
        require_memory(source.size.byte_count, "use a smaller image")
        raster = restore_extent(source.decode(), image)
    is_indexed = raster.indices is not None and classify_label_image(raster, "predictions") == "indices"
    is_alpha_label = not is_indexed and _is_alpha_label(path, raster)
    is_declared = raster.metadata.nodata is not None or raster.masked is not None or has_transparency(raster)
    nodata = raster.find_nodata().all(-1, keepdims=True) if is_declared and not is_alpha_label else None
    if not is_alpha_label:
        raster = raster._replace(alpha=None)
    if is_indexed:
        raster = raster.make_scalar_map(np.asarray(raster.indices))
    if nodata is not None:
        raster = raster._replace(values=np.ma.masked_array(raster.values, np.broadcast_to(nodata, raster.values.shape)))
    if has_affine := raster.metadata.geometry or image.metadata.geometry:
        check_same_size(path, raster.shape[-image.spatial_ndim :], reference.path, image.shape[-image.spatial_ndim :])
    if has_affine or raster.metadata.geo_tags:
        check_same_geometry(path, raster, reference)
    if has_affine:
        has_labels_on_time_axis = len(raster.shape) > len(image.shape)
        array = np.moveaxis(raster.values[..., 0], 0, -1) if has_labels_on_time_axis else raster.values
        return StoredPredictions(array, True, is_indexed)
    array = raster.to_stored_array()
    channel_axis = find_channel_axis(raster.axes)
    if channel_axis is not None and array.ndim == len(image.shape) + 1 and raster.metadata.imagej:
        array = image.to_canonical_order(np.moveaxis(array, channel_axis, -1))
        return StoredPredictions(array, True, is_indexed)
    return StoredPredictions(array, is_indexed=is_indexed)


def _is_alpha_label(path: Path, raster: Raster) -> bool:
    """Return whether alpha holds the last label's scores: in a TIFF, or where all channels have a constant sum."""
    if raster.alpha is None or not has_transparency(raster):
        return False
    return get_suffix(path) in TIFF_SUFFIXES or np.ptp(raster.values.sum(-1) + raster.alpha) < raster.alpha.max() / 32


def _select_array(path: Path, arrays: dict[str, Array], array_name: str | None) -> Array:
    names = [name for name, array in arrays.items() if array.ndim >= 2]
    default_names = [name for name in names if name in DEFAULT_ARRAY_NAMES] or names
    selected = [name for name in names if name == array_name] if array_name else default_names
    if len(selected) != 1:
        raise InputError(t"{path}: has the arrays {names}; select one with {Option('network.array', 'NAME')}")
    return arrays[selected[0]]
