"""Match individual patches of the reference view by exhaustive search over a rectangle of the target view."""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Indices, Mask
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.jit import vectors as simd
from mrfcli.runtime.threads import map_ranges
from mrfcli.tasks.stereo.matching.descriptors import compute_census_cost

LANES = simd.Lanes16()
INFINITE_COST = 1 << 14
INDEX_BITS = 16  # a key packs a cost above the index of its candidate in the row
EXCLUSION_RADIUS = 3  # the second best match must be farther than this from the best
CANDIDATES_PER_TASK = 1 << 21


class PatchMatches(NamedTuple):
    coordinates: Indices  # (P, 2): row and column in the target view
    cost: Array  # the mean over the patch's descriptors
    second_best_cost: Array

    def is_distinctive(self, max_cost: float, max_ratio: float) -> Mask:
        return np.asarray((self.cost <= max_cost) & (self.cost < max_ratio * self.second_best_cost))


class FlatViews(NamedTuple):
    reference: Array  # census descriptors
    target: Array  # with padding for one more vector
    width: int
    taps: Indices  # the offsets of a patch's descriptors from its center


class PatchMatcher:
    """Matches patches that consist of the descriptors at the (N, 2) `offsets` from their center."""

    def __init__(self, reference: Array, target: Array, offsets: Indices) -> None:
        self.shape = reference.shape
        self._patch_radii = abs(offsets).max(0)
        padded_target = np.append(target, np.zeros(LANES.width, target.dtype))
        self._views = FlatViews(reference.ravel(), padded_target, self.shape[1], offsets @ (self.shape[1], 1))

    def make_grid(self, row_step: int, column_step: int) -> Indices:
        """Return (rows, columns, 2) centers whose patches lie inside the image."""
        axes = zip(self.shape, self._patch_radii, (row_step, column_step), strict=True)
        positions = [np.arange(radius + step // 2, length - radius, step) for length, radius, step in axes]
        return np.stack(np.meshgrid(*positions, indexing="ij"), -1)

    def find_matches(self, centers: Indices, origins: Indices, radii: tuple[int, int]) -> PatchMatches:
        """Match the patch at each of the (P, 2) `centers` within `radii` rows and columns of its entry in `origins`."""
        bounds = self._patch_radii, np.array(self.shape) - 1 - self._patch_radii
        boxes = np.hstack([(origins - radii).clip(*bounds), (origins + radii).clip(*bounds)])
        flat_centers = centers.clip(*bounds) @ (self.shape[1], 1)
        results = np.empty((len(centers), 4), np.int64)
        iota = np.arange(2 * radii[1] + 1 + LANES.width, dtype=np.int32)
        buffer_size = (2 * radii[0] + 1) * len(iota)

        def search_range(start: int, stop: int) -> None:
            costs = np.empty(buffer_size, np.int32)
            search_patches(self._views, iota, costs, flat_centers[start:stop], boxes[start:stop], results[start:stop])

        map_ranges(search_range, len(centers), CANDIDATES_PER_TASK // buffer_size)
        return PatchMatches(results[:, :2], *(results[:, 2:].T / len(self._views.taps)))


@inline_function
def compare_row(
    views: FlatViews, taps: Indices, center: int, start: int, count: int, iota: Array, costs: Array, offset: int
) -> int:
    """Store the costs of `count` candidates from `start` at costs[`offset`:], and return the key of the best."""
    best_keys = simd.full_like(simd.load(LANES, iota, 0), INFINITE_COST << INDEX_BITS)
    for column in range(0, count, LANES.width):
        indices = simd.load(LANES, iota, column)
        cost = simd.full_like(indices, 0)
        for tap in taps:
            descriptor = simd.load_broadcast(LANES, views.reference, center + tap)
            cost += compute_census_cost(descriptor, simd.load(LANES, views.target, start + column + tap))
        cost = simd.where(indices < count, cost, INFINITE_COST)
        simd.store(costs, offset + column, cost)
        best_keys = simd.minimum(best_keys, cost * (1 << INDEX_BITS) + indices)
    return simd.get_first_lane(simd.broadcast_minimum(best_keys))


@kernel
def search_patches(views: FlatViews, iota: Array, costs: Array, centers: Indices, boxes: Indices, out: Indices) -> None:
    """Fill `out` with each center's best row, column and cost, and second best cost. `iota` is 0, 1, 2, ..."""
    pitch, taps = len(iota), views.taps
    views, iota, costs = as_pointers(views), as_pointers(iota), as_pointers(costs)
    for index, center in enumerate(centers):
        top, left = boxes[index, 0], boxes[index, 1]
        height, width = boxes[index, 2] - top + 1, boxes[index, 3] - left + 1
        best_key, best_row = INFINITE_COST << INDEX_BITS, 0
        for row in range(height):
            key = compare_row(views, taps, center, (top + row) * views.width + left, width, iota, costs, row * pitch)
            if key < best_key:
                best_key, best_row = key, row
        best_column = best_key & ((1 << INDEX_BITS) - 1)
        second_best = simd.full_like(simd.load(LANES, iota, 0), INFINITE_COST)
        for row in range(height):
            radius = EXCLUSION_RADIUS if abs(row - best_row) <= EXCLUSION_RADIUS else -1
            for column in range(0, width, LANES.width):
                offsets = simd.load(LANES, iota, column) - best_column
                cost = simd.load(LANES, costs, row * pitch + column)
                is_far = (offsets > radius) | (offsets < -radius)
                second_best = simd.minimum(second_best, simd.where(is_far, cost, INFINITE_COST))
        out[index, 0], out[index, 1] = top + best_row, left + best_column
        out[index, 2] = best_key >> INDEX_BITS
        out[index, 3] = simd.get_first_lane(simd.broadcast_minimum(second_best))
