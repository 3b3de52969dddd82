"""Local means over a sparse set of pixels, computed on a coarse grid so that their cost follows the size of the set."""

import numpy as np

from mrfcli.arrays import Array, Floats, Indices, Shape
from mrfcli.imaging.filters import blur_binomial
from mrfcli.imaging.resampling import to_block_coordinates
from mrfcli.jit import kernel


@kernel
def accumulate_blocks(rows: Indices, columns: Indices, values: Floats, weights: Floats, sums: Floats) -> None:
    """Add the weighted (N, C) `values` to `sums` at `rows` and `columns`, and the `weights` to its extra channel."""
    for pixel, weight in enumerate(weights):
        total = sums[rows[pixel], columns[pixel]]
        for channel in range(values.shape[1]):
            total[channel] += weight * values[pixel, channel]
        total[values.shape[1]] += weight


@kernel
def sample_bilinear(grid: Floats, rows: Floats, columns: Floats, result: Floats) -> None:
    for pixel in range(len(result)):
        top, left = np.uint32(rows[pixel]), np.uint32(columns[pixel])
        y_weight, x_weight = rows[pixel] - np.float32(top), columns[pixel] - np.float32(left)
        for channel in range(result.shape[1]):
            upper, lower = grid[top, left, channel], grid[top + 1, left, channel]
            upper += x_weight * (grid[top, left + 1, channel] - upper)
            lower += x_weight * (grid[top + 1, left + 1, channel] - lower)
            result[pixel, channel] = upper + y_weight * (lower - upper)


class BlockGrid:
    """A grid of `shape` blocks over N `pixels`. Local means are weighted by `passes` of binomial blur on the grid."""

    def __init__(self, pixels: tuple[Array, ...], block_size: int, shape: Shape, passes: int) -> None:
        self._shape = shape
        self._passes = passes
        self._blocks = [coordinates.astype(np.int32) // block_size for coordinates in pixels]
        self._coordinates = [
            to_block_coordinates(pixels[axis].astype(np.float32), block_size, shape[axis]) for axis in (0, 1)
        ]

    def interpolate_at_pixels(self, grid: Floats) -> Floats:
        """Return the (N, C) bilinear interpolation of a (rows, columns, C) `grid` of values at the block centers."""
        values = np.empty((len(self._blocks[0]), grid.shape[2]), np.float32)
        sample_bilinear(np.pad(grid, ((0, 1), (0, 1), (0, 0))), self._coordinates[0], self._coordinates[1], values)
        return values

    def compute_local_mean(self, values: Floats, weights: Floats | None = None) -> Floats:
        """Return the weighted mean of (N, C) `values` around each pixel, or its own value if the weights sum to 0."""
        sums = np.zeros((*self._shape, values.shape[1] + 1), np.float32)
        weights = np.ones(len(values), np.float32) if weights is None else weights
        accumulate_blocks(self._blocks[0], self._blocks[1], values, weights, sums)
        totals = self.interpolate_at_pixels(blur_binomial(sums, self._passes))
        return np.divide(totals[:, :-1], totals[:, -1:], out=values.copy(), where=totals[:, -1:] > 0)
