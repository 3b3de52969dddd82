"""The size that an image's header declares, and the checks that run before the image is decoded."""

import math
from collections.abc import Callable
from typing import NamedTuple

from mrfcli.arrays import Array, Shape
from mrfcli.errors import InputError
from mrfcli.imaging.raster import DEPTH_AXES, Raster, RasterSize, find_channel_axis
from mrfcli.imaging.windows import WindowedRaster

MAX_SAMPLES = 2**30  # of a raster that is decoded whole
MAX_WINDOWED_SAMPLES, MAX_SIDE = 2**42, 2**20


class RasterSource(NamedTuple):
    """An open file whose header has been read. A task checks `size` against its memory budget before `decode`."""

    size: RasterSize
    decode: Callable[[], Raster]
    needs_tiff: bool = False  # whether a PNG would lose its axes or its geometry
    open_windows: Callable[[], WindowedRaster] | None = None  # None if the format can only be decoded whole


def compute_raster_size(shape: Shape, axes: str, itemsize: int) -> RasterSize:
    lengths = dict(zip(axes, shape, strict=True))
    height, width = lengths.get("Y", 1), lengths.get("X", 1)
    channels = 1 if (channel_axis := find_channel_axis(axes)) is None else shape[channel_axis]
    slice_count = math.prod(shape) // max(height * width * channels, 1)
    depth = next((lengths[axis] for axis in DEPTH_AXES if axis in axes), 1)
    return RasterSize(height, width, channels, slice_count, itemsize, depth)


def check_size(size: RasterSize, is_windowed: bool = False) -> None:
    dimensions = f"{size.width} x {size.height}" + (f" x {size.slice_count}" if size.slice_count > 1 else "")
    if not size.pixel_count * size.channels > 0:
        raise InputError(f"is {dimensions} pixels with {size.channels} samples each, so it is empty")
    if is_windowed and max(size.height, size.width, size.depth) > MAX_SIDE and size.pixel_count > MAX_SAMPLES:
        raise InputError(f"is {dimensions} pixels; the limit is 2^20 pixels along an axis")
    if size.pixel_count * size.channels > (MAX_WINDOWED_SAMPLES if is_windowed else MAX_SAMPLES):
        limit = "2^42 samples" if is_windowed else "2^30 samples for a file that is read whole"
        raise InputError(f"is {dimensions} pixels with {size.channels} samples each; the limit is {limit}")


def check_same_size(path: object, shape: Shape, reference_path: object, expected_shape: Shape) -> None:
    if shape != expected_shape:
        actual, expected = (" x ".join(map(str, lengths[::-1])) for lengths in (shape, expected_shape))
        raise InputError(f"{path} is {actual} pixels, but {reference_path} is {expected}")


def check_real_dtype(array: Array) -> None:
    if array.dtype.kind not in "uif":
        raise InputError(f"holds {array.dtype}, not real numbers")
