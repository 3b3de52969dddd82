"""The geodesic distance transform, by raster scans (Toivanen, 1996)."""

import numpy as np

from mrfcli.arrays import Floats, Indices, Mask, Shape
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.tasks.segment.lattice import Offsets

SCAN_COUNT = 4  # alternately forward and backward; each scan allows a path one more reversal
UNREACHABLE = 1e30


class GeodesicGraph:
    """A grid with edge lengths, padded by one UNREACHABLE pixel so that the scans need no bounds checks."""

    def __init__(self, lengths: Floats, offsets: Offsets, shape: Shape | None = None) -> None:
        """`lengths` is (K, ...): the length of the edge from each pixel along each of the K `offsets`.

        With `shape`, it is broadcast to that.
        """
        self._shape = tuple(length + 2 for length in shape or lengths.shape[1:])
        self._inner = (slice(1, -1),) * len(self._shape)
        strides = np.cumprod((1, *self._shape[:0:-1]))[::-1]
        # The first nonzero axis of an offset determines the block, a slice or a row, that it joins to the previous one.
        leading_axes = np.argmax(np.array(offsets) != 0, 1)
        order = np.argsort(leading_axes, kind="stable")
        self._steps = (np.array(offsets) @ strides)[order]
        self._block_sizes = np.maximum(strides[leading_axes], self._shape[-1])[order]
        self._lengths = np.full((len(offsets), *self._shape), UNREACHABLE, np.float32)
        for padded, offset_index in zip(self._lengths, order, strict=True):
            padded[self._inner] = lengths[offset_index]

    def compute_distance(self, seeds: Mask, node_cost: Floats | None = None) -> Floats:
        """Return the distance from `seeds`. A path's length includes the `node_cost` of each pixel that it enters."""
        distance, costs = np.full((2, *self._shape), UNREACHABLE, np.float32)
        distance[self._inner][seeds] = 0
        costs[self._inner] = 0 if node_cost is None else node_cost
        flat_arrays = distance.ravel(), costs.ravel(), self._lengths.ravel()
        for scan in range(SCAN_COUNT):
            run_raster_scan(*flat_arrays, self._steps, self._block_sizes, scan % 2 == 1)
        return np.asarray(distance[self._inner])


def compute_relative_excess(distance: Floats, other: Floats) -> Floats:
    """Return how much `distance` exceeds `other`, from -1 to 1."""
    return (distance - other) / (distance + other + np.float32(1e-6))


@inline_function
def relax_edges(distance: Floats, costs: Floats, lengths: Floats, start: int, count: int, step: int, edge: int) -> None:
    """Relax the edge from pixel - `step` into each of `count` pixels. Its length is `lengths`[pixel + `edge`]."""
    for pixel in range(start, start + count):
        distance[pixel] = min(distance[pixel], distance[pixel - step] + (lengths[pixel + edge] + costs[pixel]))


@kernel
def run_raster_scan(
    distance: Floats, costs: Floats, lengths: Floats, steps: Indices, block_sizes: Indices, is_backward: bool
) -> None:
    """Relax all edges in one direction. The last of `steps` is along a row, and must be relaxed in scan order."""
    size, width = len(distance), block_sizes[-1]
    distance, costs, lengths = as_pointers(distance), as_pointers(costs), as_pointers(lengths)
    for position in range(block_sizes[0], size - block_sizes[0], width):
        for index in range(len(steps) - 1):
            if position % block_sizes[index] == 0:
                step = steps[index]
                margin = abs(step - block_sizes[index])  # neighbors of a block's ends could be outside the array
                count = block_sizes[index] - 2 * margin
                if is_backward:
                    relax_edges(distance, costs, lengths, size - position - margin - count, count, -step, index * size)
                else:
                    relax_edges(distance, costs, lengths, position + margin, count, step, index * size - step)
        row_edges = (len(steps) - 1) * size
        if is_backward:
            for pixel in range(size - position - 2, size - position - width, -1):
                relax_edges(distance, costs, lengths, pixel, 1, -1, row_edges)
        else:
            relax_edges(distance, costs, lengths, position + 1, width - 2, 1, row_edges - 1)
