"""Read inputs that must overlay an image pixel for pixel: scribbles, ground truth, masks and predictions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrfcli.errors import InputError
from mrfcli.formats.images.georeferencing import describe_footprint_mismatch
from mrfcli.formats.images.reader import read_raster
from mrfcli.formats.limits import check_same_size
from mrfcli.formats.volumes.slicer import restore_extent
from mrfcli.imaging.geometry import MILLIMETERS_PER_UNIT, describe_geometry_mismatch, format_numbers
from mrfcli.imaging.raster import Raster


class ReferenceImage(NamedTuple):
    """The image that an aligned input must overlay."""

    path: Path
    raster: Raster
    min_axis_count: int | None = None  # an input with at least this many axes is broadcast over the leading ones


def read_aligned_input(path: Path, reference: ReferenceImage | None) -> Raster:
    if reference is None:
        return read_raster(path)
    image = reference.raster
    raster = restore_extent(read_raster(path, expected_shape=image.stored_shape), image)
    frame = image.get_frame(len(raster.shape)) if len(raster.shape) >= (reference.min_axis_count or np.inf) else image
    inherits_axis_order = path.suffix.lower() == ".npy" or not (raster.metadata.geometry or image.metadata.geometry)
    if inherits_axis_order and raster.stored_shape == frame.stored_shape:
        raster = raster.with_axes_like(frame)
    check_same_size(path, raster.shape, reference.path, frame.shape)
    check_same_geometry(path, raster, reference)
    return raster


def check_same_geometry(path: Path, raster: Raster, reference: ReferenceImage) -> None:
    """Compare what both files state: their georeferencing, their affines, or else their voxel sizes."""
    image = reference.raster
    mismatch = describe_footprint_mismatch(raster, image)
    if raster.metadata.geometry and image.metadata.geometry:
        mismatch = describe_geometry_mismatch(raster.metadata.geometry, image.metadata.geometry, (1, *image.shape)[-3:])
    elif all(volume.is_volume and volume.unit and "Z" in volume.spacing for volume in (raster, image)):
        sizes = [np.multiply(volume.voxel_size[::-1], MILLIMETERS_PER_UNIT[volume.unit]) for volume in (raster, image)]
        if not np.allclose(sizes[0], sizes[1], rtol=1e-3, atol=0):
            actual, expected = (format_numbers(size / MILLIMETERS_PER_UNIT[image.unit], " x ") for size in sizes)
            mismatch = f"its voxels are {actual} {image.unit}, not {expected}"
    if mismatch:
        raise InputError(f"the geometry of {path} differs from that of {reference.path}: {mismatch}")
