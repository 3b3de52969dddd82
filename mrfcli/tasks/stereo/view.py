"""One view as the reference for matching, and its energy. The right view is mirrored, so it acts as a left view."""

import math
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array
from mrfcli.energy.distance import make_truncated_power
from mrfcli.energy.grid import FOUR_CONNECTED
from mrfcli.energy.lazy_unary import LazyUnary
from mrfcli.energy.model import Energy
from mrfcli.imaging.edges import compute_contrast_weights, compute_squared_gradients
from mrfcli.imaging.filters import blur_binomial
from mrfcli.jit import kernel
from mrfcli.runtime.threads import map_parallel, map_ranges
from mrfcli.runtime.tiling import make_tile
from mrfcli.tasks.stereo.config import StereoSmoothness
from mrfcli.tasks.stereo.matching.cost_volume import (
    WEIGHT_BITS,
    DisparityCandidates,
    allocate_volume,
    compute_cost_volume,
)
from mrfcli.tasks.stereo.matching.descriptors import NODATA, compute_intervals
from mrfcli.tasks.stereo.pair import StereoLevel

AGGREGATION_CONTRAST = 10.0  # the color difference at which a neighbor's aggregation weight falls to 1 / e
GRADIENT_SCALE = 16
BLUR_RADIUS = 2
TILE_ROWS = 48
MAX_DENSE_BYTES = 1 << 27  # a larger cost volume is recomputed on demand


class MatchingModel(NamedTuple):
    cost: str
    smoothness: StereoSmoothness
    aggregation_passes: int


class ReferenceView(NamedTuple):
    descriptors: Array  # at disparity d, descriptors[y, x] matches target_descriptors[y, x - d]
    target_descriptors: Array
    gradients: Array  # (2, H, W) uint16: the RMS color differences to the right and down, times GRADIENT_SCALE

    def compute_edge_weights(self, contrast: float, weight: float, floor: float, dtype: type = np.float32) -> Array:
        """Return weights that decay from `weight` to `floor` * `weight` at color edges, and are 0 out of bounds."""
        differences = np.arange(256 * GRADIENT_SCALE) / GRADIENT_SCALE
        table = compute_contrast_weights(differences[None], contrast, weight, floor, dtype)[0]
        weights: Array = np.empty(self.gradients.shape, dtype)
        map_parallel(lambda axis: look_up_values(table, self.gradients[axis].ravel(), weights[axis].ravel()), (0, 1))
        weights[0, :, -1] = weights[1, -1] = 0
        return weights

    def build_energy(self, candidates: DisparityCandidates, model: MatchingModel, is_dense: bool) -> Energy:
        smoothness, passes = model.smoothness, model.aggregation_passes
        shape = (*self.descriptors.shape[:2], candidates.label_count)
        aggregation_weights = self.gradients  # a placeholder that is not read without aggregation
        if passes:
            aggregation_weights = self.compute_edge_weights(AGGREGATION_CONTRAST, (1 << WEIGHT_BITS) // 3, 0, np.int16)

        def compute_rows(first_row: int, stop_row: int) -> Array:
            volume = allocate_volume((stop_row - first_row, *shape[1:]))

            def fill_tile(start: int, stop: int) -> None:
                tile = make_tile((slice(first_row + start, first_row + stop),), passes, shape)
                (rows,) = tile.window
                inputs = self.descriptors[rows], self.target_descriptors[rows], aggregation_weights[:, rows]
                volume[start:stop] = compute_cost_volume(candidates.slice_rows(rows), *inputs, passes)[tile.inner]

            map_ranges(fill_tile, len(volume), TILE_ROWS)
            return volume

        is_dense = is_dense or math.prod(shape) <= MAX_DENSE_BYTES
        unary = compute_rows(0, shape[0]) if is_dense else LazyUnary(shape, np.dtype(np.uint8), compute_rows)
        power, slope = {"linear": (1, 1), "quadratic": (2, 1), "potts": (1, smoothness.cap)}[smoothness.distance]
        weights = self.compute_edge_weights(smoothness.contrast, smoothness.weight, smoothness.edge_share, np.int16)
        return Energy(unary, weights, make_truncated_power(candidates.label_count, power, smoothness.cap, slope))


def make_reference_view(side: int, level: StereoLevel, cost: str) -> ReferenceView:
    descriptors = level.descriptors
    if cost != "census":
        descriptors = [compute_intervals(image, 0.5 if cost == "birchfield-tomasi" else 0) for image in level.images]
        for intervals, mask in zip(descriptors, level.nodata, strict=False):
            intervals[mask] = NODATA
    image, reference, target = level.images[side], descriptors[side], descriptors[1 - side]
    if side:
        image, reference, target = image[:, ::-1], reference[:, ::-1].copy(), target[:, ::-1].copy()
    gradients = np.zeros((2, *image.shape[:2]), np.uint16)

    def fill_tile(start: int, stop: int) -> None:
        tile = make_tile((slice(start, stop),), (BLUR_RADIUS + 1), image.shape)
        squares = compute_squared_gradients(blur_binomial(image[tile.window]), FOUR_CONNECTED)[:, *tile.inner]
        gradients[:, start:stop] = np.sqrt(squares * np.float32(GRADIENT_SCALE**2 / image.shape[2])) + np.float32(0.5)

    map_ranges(fill_tile, len(image), 3 * TILE_ROWS)
    return ReferenceView(reference, target, gradients)


@kernel
def look_up_values(table: Array, indices: Array, values: Array) -> None:
    for position in range(len(indices)):
        values[position] = table[indices[position]]
