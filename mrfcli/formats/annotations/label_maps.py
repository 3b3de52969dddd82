"""Read and write label maps, region maps and masks. Each has the shape of a raster without its channel axis."""

from pathlib import Path

import numpy as np

from mrfcli.arrays import Array, Mask
from mrfcli.errors import InputError, Option
from mrfcli.formats.annotations import label_encoding
from mrfcli.formats.annotations.aligned_inputs import ReferenceImage, read_aligned_input
from mrfcli.formats.annotations.label_encoding import LabelEncoding, LabelRole
from mrfcli.formats.images.writer import encode_raster
from mrfcli.imaging.intensity import infer_white_level
from mrfcli.imaging.nodata import match_sentinels
from mrfcli.imaging.raster import Raster
from mrfcli.metrics.labels import VOID_LABEL, LabelMap, pack_colors


def read_trimap(path: Path, reference: ReferenceImage | None = None) -> Array:
    """Return the levels of a gray image. With nodata or a 16-bit PNM's custom maxval, they are scaled to 0 to 1."""
    raster = read_aligned_input(path, reference)
    if (levels := label_encoding.get_gray_levels(raster)) is None:
        raise InputError(f"{path}: has colors, but must be black, gray and white")
    levels = levels / raster.metadata.white_level if raster.metadata.white_level and levels.itemsize > 1 else levels
    return fill_trimap(levels, raster._replace(alpha=None, sentinels=()).find_nodata().all(-1))


def fill_trimap(levels: Array, is_nodata: Mask | np.bool_) -> Array:
    """Make the nodata of a trimap unknown."""
    return np.where(is_nodata, 0.5, levels / infer_white_level(levels[~is_nodata])) if is_nodata.any() else levels


def decode_label_map(
    path: Path, raster: Raster, role: LabelRole = "truth", stated: LabelEncoding | None = None
) -> LabelMap:
    """Return the ids that `raster` stores. A color image gives packed colors, and a mask 0 and 255."""
    void = np.asarray(raster._replace(alpha=None, sentinels=()).find_missing().any(-1))
    if raster.alpha is not None and raster.indices is not None:  # any other transparent index is the background
        void = void | (raster.alpha == 0) & (raster.indices == VOID_LABEL)
    encoding = label_encoding.classify_label_image(raster, role, stated=stated)
    if encoding == "mask":
        return LabelMap(label_encoding.threshold_coverage(raster) * np.uint8(255), void)
    if role in ("truth", "result") and raster.metadata.is_lossy and not stated:
        raise InputError(
            t"{path}: lossy compression altered its labels; save a PNG, or give {Option(f'{role}_encoding', 'mask')}"
        )
    if encoding == "indices":
        return LabelMap(np.asarray(raster.indices), void, raster.palette)
    if encoding == "colors":
        if raster.values.shape[-1] != 3 or raster.values.dtype.kind != "u":
            raise InputError(f"{path}: has {raster.values.shape[-1]} channels of {raster.values.dtype}, not labels")
        return LabelMap(pack_colors(raster.values >> 8 * (raster.values.itemsize - 1)), void, is_color_coded=True)
    levels = raster.values[..., 0]
    if raster.metadata.nodata is None and raster.sentinels is None and levels.itemsize > 1:
        void = void | match_sentinels(levels) & ~np.isin(levels, (9999, 99999))  # which may be instance ids
        void |= (levels == 65535) & ((levels > 0) & (levels < 2**14)).any()  # beside ids, and not as a mask's white
    if levels.dtype.kind == "f":
        if (np.where(void, 0, levels) % 1).any():
            raise InputError(f"{path}: holds non-integer values, not labels")
        levels = np.where(void, -1, levels).astype(np.int64)
    return LabelMap(levels * np.uint8(255) if levels.dtype == bool else levels, void)


def read_label_ids(path: Path, reference: ReferenceImage | None = None) -> Array:
    """Return the ids of a label map, with -1 for nodata."""
    labels = decode_label_map(path, read_aligned_input(path, reference), "labels")
    return np.where(labels.void, -1, labels.ids.astype(np.int64)) if labels.void.any() else labels.ids


def read_previous_labels(path: Path, reference: ReferenceImage, stated: LabelEncoding | None = None) -> LabelMap:
    """Read an earlier result. An image that cannot hold its ids, such as a cut-out or a soft mask, gives 0 and 255."""
    raster = read_aligned_input(path, reference)
    return decode_label_map(path, raster, "previous", stated)._replace(note=raster.metadata.png_text)


def read_mask(
    path: Path, reference: ReferenceImage | None = None, only_brightest: bool = False, is_soft: bool = False
) -> Mask:
    """Select the nonzero pixels, those at the maximum (`only_brightest`), or those above half of it (`is_soft`)."""
    raster = read_aligned_input(path, reference)
    if is_soft or raster.metadata.is_lossy:
        return label_encoding.threshold_coverage(raster)
    levels = label_encoding.get_coverage(raster)
    return np.asarray((levels > 0) & (levels == levels.max() if only_brightest else True))


def encode_labels(path: Path, labels: Raster) -> bytes:
    """Encode `labels`: unchanged in a .npy, and otherwise in the smallest dtype. Only uint8 keeps the palette."""
    if path.suffix.lower() == ".npy":
        return encode_raster(path, labels)
    if labels.values.ndim < 3:
        raise InputError(f"{path}: labels of the shape {labels.shape} are not an image; write a .npy")
    min_dtype = np.uint16 if labels.values.dtype == np.uint16 and labels.palette is None else np.uint8  # instances
    ids = labels.values.astype(np.promote_types(np.min_scalar_type(labels.values.max()), min_dtype))
    return encode_raster(path, labels._replace(values=ids, palette=labels.palette if ids.dtype == np.uint8 else None))
