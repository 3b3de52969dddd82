"""Bilinear warping of an image by an inverse coordinate map."""

from collections.abc import Callable

import numpy as np

from mrfcli.arrays import Array, Floats, Mask, Shape, ensure_contiguous
from mrfcli.jit import kernel
from mrfcli.runtime.threads import map_ranges

# Maps the (h, 1) rows and (1, W) columns of the output to the rows and columns of the input.
InverseMap = Callable[[Floats, Floats], tuple[Floats, Floats]]

PIXELS_PER_TASK = 1 << 15


def make_warp_map(shape: Shape, inverse_map: InverseMap) -> Floats:
    """Return the (H, W, 2) row and column in the input of each output pixel."""
    coordinates = np.empty((*shape, 2), np.float32)

    def process_rows(start: int, stop: int) -> None:
        grid = np.arange(start, stop, dtype=np.float32)[:, None], np.arange(shape[1], dtype=np.float32)[None]
        coordinates[start:stop, :, 0], coordinates[start:stop, :, 1] = inverse_map(*grid)

    map_ranges(process_rows, shape[0], PIXELS_PER_TASK // shape[1])
    return coordinates


def warp_image(image: Array, nodata: Mask | None, coordinates: Floats) -> tuple[Array, Mask]:
    """Return the warped (H, W, C) `image` in its dtype, and the pixels whose source touches `nodata` or is outside.

    The border is replicated. SciPy takes ten times as long, which is as long as stereo matching itself.
    """
    height, width = image.shape[:2]
    values = image if image.dtype == np.uint8 else np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    values = ensure_contiguous(values)
    is_nodata = np.zeros((0, 0), bool) if nodata is None else ensure_contiguous(nodata)
    result = np.empty(image.shape, image.dtype)
    missing = np.empty((height, width), bool)

    def process_rows(start: int, stop: int) -> None:
        tile = np.empty((stop - start, *image.shape[1:]), np.float32)
        remap_bilinear(values, is_nodata, coordinates[start:stop], tile, missing[start:stop])
        result[start:stop] = tile if image.dtype.kind == "f" else np.rint(tile)

    map_ranges(process_rows, height, PIXELS_PER_TASK // width)
    return result, missing


@kernel
def remap_bilinear(image: Array, nodata: Mask, coordinates: Floats, result: Floats, missing: Mask) -> None:
    height, width, channels = image.shape
    zero, last_row, last_column = np.float32(0), np.float32(height - 1), np.float32(width - 1)
    for y in range(len(coordinates)):
        for x in range(width):
            source_row, source_column = coordinates[y, x, 0], coordinates[y, x, 1]
            row = min(source_row, last_row) if source_row > 0 else zero  # NaN also becomes 0
            column = min(source_column, last_column) if source_column > 0 else zero
            is_missing = not (abs(row - source_row) <= 0.5 and abs(column - source_column) <= 0.5)
            top, left = np.uint32(row), np.uint32(column)  # unsigned indices need no check for negative values
            bottom, right = np.uint32(top + (row < last_row)), np.uint32(left + (column < last_column))
            y_weight, x_weight = row - np.float32(top), column - np.float32(left)
            if nodata.size:
                is_missing |= nodata[top, left] | nodata[top, right] | nodata[bottom, left] | nodata[bottom, right]
            missing[y, x] = is_missing
            for channel in range(channels):
                upper, lower = np.float32(image[top, left, channel]), np.float32(image[bottom, left, channel])
                upper += x_weight * (np.float32(image[top, right, channel]) - upper)
                lower += x_weight * (np.float32(image[bottom, right, channel]) - lower)
                result[y, x, channel] = upper + y_weight * (lower - upper)
