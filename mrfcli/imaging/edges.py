"""Color gradients along the edges of a grid, and the contrast-sensitive weights derived from them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from mrfcli.arrays import Array, Costs, Floats
from mrfcli.energy.grid import Offset, get_endpoint_regions
from mrfcli.runtime.threads import map_ranges

PIXELS_PER_TASK = 1 << 16  # small enough for the CPU cache
TABLE_ENTRIES_PER_SCALE = 128
TABLE_SIZE = 10 * TABLE_ENTRIES_PER_SCALE


def compute_squared_gradients(image: Array, offsets: Sequence[Offset]) -> Floats:
    """Return the (K, ...) squared color differences of a (..., C) `image` along K `offsets`; 0 across the border."""
    gradients = np.zeros((len(offsets), *image.shape[:-1]), np.float32)
    halo = max(int(offset[0]) for offset in offsets)  # no offset is negative along the first axis

    def process_rows(start: int, stop: int) -> None:
        planes = np.ascontiguousarray(np.moveaxis(image[start : stop + halo], -1, 0), np.float32)
        for total, offset in zip(gradients[:, start:stop], offsets, strict=True):
            window = planes[:, : stop - start + offset[0]]
            tail, head = get_endpoint_regions(window.shape[1:], offset)
            for plane in window:
                difference = plane[tail] - plane[head]
                total[tail] += np.square(difference, out=difference)

    map_ranges(process_rows, len(image), PIXELS_PER_TASK // gradients[0, 0].size)
    return gradients


def compute_contrast_weights(values: Floats, scale: float, weight: float, floor: float, dtype: DTypeLike) -> Costs:
    """Return weight * (floor + (1 - floor) * exp(-values / scale)). A lookup table makes it the same on every CPU."""
    table = weight * (floor + (1 - floor) * np.exp(-(np.arange(TABLE_SIZE) + 0.5) / TABLE_ENTRIES_PER_SCALE))
    entries = (np.rint(table) if np.dtype(dtype).kind == "i" else table).astype(dtype)
    result = np.empty(values.shape, dtype)

    def process_rows(start: int, stop: int) -> None:
        index = np.minimum(values[start:stop] * np.float32(TABLE_ENTRIES_PER_SCALE / scale), TABLE_SIZE - 1)
        result[start:stop] = entries.take(index.astype(np.intp))

    map_ranges(process_rows, len(values), PIXELS_PER_TASK // values[0].size)
    return result
