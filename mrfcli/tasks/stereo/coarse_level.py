"""The coarse level: a downsampled pair solved over the full range, which selects the full-size solve's candidates.

In clean images single pixels match well, and a prior would only remove detail. In noisy or blurred images, such as a
shaded street, they match poorly, and planes fitted to them produce large errors. Planes are then fused into the coarse
level instead, and its disparities serve as a prior at full size.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec import structs

from mrfcli.arrays import Array, Floats, Indices, Mask, Shape
from mrfcli.imaging.filters import compute_window_extrema
from mrfcli.imaging.resampling import upsample
from mrfcli.jit import kernel
from mrfcli.runtime.context import is_past_deadline
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.stereo.config import StereoConfig
from mrfcli.tasks.stereo.level import ViewSolution, find_reliable_pixels, solve_views
from mrfcli.tasks.stereo.matching.cost_volume import DisparityCandidates, make_candidates, make_full_range
from mrfcli.tasks.stereo.pair import StereoPair
from mrfcli.tasks.stereo.refinement.confidence import compute_shifted_costs
from mrfcli.tasks.stereo.refinement.plane_fusion import NOISY_VIEWS, PlaneFusion
from mrfcli.tasks.stereo.refinement.postprocessing import fill_occlusions, smooth_disparity
from mrfcli.tasks.stereo.refinement.weighted_median import apply_weighted_median
from mrfcli.tasks.stereo.view import MatchingModel

COARSE_WEIGHT_FACTOR, COARSE_CAP_FACTOR, MIN_COARSE_EDGE_SHARE = 0.43, 2.7, 0.4  # relative to the full-size smoothness
MAX_COARSE_LABELS = 80
MIN_COMPONENT_SIZE = 60  # pixels
SURFACE_RADIUS = 2  # a discontinuity within this radius gives a pixel a second surface
MAX_SURFACE_RANGE = 2.5  # of the disparities of one surface within that radius
PRIOR_NOISE_THRESHOLD = 1.0
MIN_FINAL_RANGE = 64  # from which resolution=auto stops at the coarse level of noisy views
FUSION_MULTIPLIER = 4  # this many coarse fusions take about as long as one at full size
MAX_PRIOR_COST = 8
NOISE_ROW_COUNT = 32


class CoarseDisparity(NamedTuple):
    factor: int
    maps: Sequence[Floats]  # of both sides, in full-size disparity units; the right one is mirrored
    noise: float
    is_prior: bool
    is_final: bool  # no full-size solve follows, so `maps` has only the left side
    left: ViewSolution
    valid: Mask  # of the left side

    def upsample_map(self, values: Array, side: int, shape: Shape) -> Array:
        start = -shape[1] % self.factor if side else 0  # after mirroring, the partial blocks come first
        return np.ascontiguousarray(upsample(values, self.factor, (shape[0], start + shape[1]))[:, start:])

    def make_candidates(
        self, pair: StereoPair, side: int, label_count: int, uses_sparse_matches: bool
    ) -> DisparityCandidates:
        shape = pair.full.descriptors[0].shape
        first = np.rint(self.maps[side]).clip(*pair.disparity_range).astype(np.int32)
        farthest, nearest = compute_window_extrema(first, SURFACE_RADIUS)
        second = np.where(nearest - first > first - farthest, nearest, farthest)
        surfaces = np.stack([first, np.where(nearest - farthest > MAX_SURFACE_RANGE * self.factor, second, first)], -1)
        axes = [
            np.arange(shape[0]) // self.factor,
            (np.arange(shape[1]) + side * (-shape[1] % self.factor)) // self.factor,
        ]
        if uses_sparse_matches:
            coordinates, disparity, radii = pair.get_sparse_matches()
            rows, columns = coordinates.T
            columns = shape[1] - 1 - (columns - disparity) if side else columns
            rows, columns = axes[0].take(rows, mode="clip"), axes[1].take(columns, mode="clip")
            insert_sparse_matches(rows, columns, disparity.clip(*pair.disparity_range), radii // self.factor, surfaces)
        truncation = 2 * self.factor
        prior_weight = max(MAX_PRIOR_COST // truncation, 1) if self.is_prior else 0
        return make_candidates(pair.disparity_range, label_count, surfaces, axes, (prior_weight, truncation))


@kernel
def insert_sparse_matches(
    rows: Indices, columns: Indices, disparities: Indices, radii: Indices, surfaces: Indices
) -> None:
    """Make each sparse match that is far from the first of the `surfaces` the second one, within its `radii`."""
    height, width, _ = surfaces.shape
    for index, disparity in enumerate(disparities):
        row, column = rows[index], columns[index]
        if abs(disparity - surfaces[row, column, 0]) > 4:
            for y in range(max(row - radii[index, 0], 0), min(row + radii[index, 0] + 1, height)):
                for x in range(max(column - radii[index, 1], 0), min(column + radii[index, 1] + 1, width)):
                    surfaces[y, x, 1] = disparity


def solve_coarse_level(pair: StereoPair, config: StereoConfig) -> CoarseDisparity:
    refine = config.refine
    min_disparity, max_disparity = pair.disparity_range
    factor = max(-(-(max_disparity - min_disparity) // MAX_COARSE_LABELS), 2)
    level = pair.get_coarse_level(factor)
    limits = min_disparity // factor, -(-max_disparity // factor)
    candidates = make_full_range(level.descriptors[0].shape, *limits)
    smoothness = structs.replace(
        config.smoothness,
        weight=COARSE_WEIGHT_FACTOR * config.smoothness.weight,
        cap=round(COARSE_CAP_FACTOR * config.smoothness.cap),
        edge_share=max(config.smoothness.edge_share, MIN_COARSE_EDGE_SHARE),
    )
    model = MatchingModel("census", smoothness, aggregation_passes=0)
    solutions = solve_views(level, model, lambda _: candidates, candidates.label_count, [None, None])

    @cache
    def fill_view(side: int) -> tuple[Floats, Mask]:
        valid = find_reliable_pixels(solutions, level.nodata, side, MIN_COMPONENT_SIZE)
        return fill_occlusions(solutions[side].disparity, valid), valid

    filled, valid = fill_view(0)
    noise = _estimate_matching_noise(pair, factor * filled, valid, factor)
    is_prior = noise > PRIOR_NOISE_THRESHOLD
    is_coarse_enough = is_prior and max_disparity - min_disparity >= MIN_FINAL_RANGE
    is_final = {"full": False, "coarse": True, "auto": is_coarse_enough}[config.resolution]
    is_final &= config.can_stop_at_coarse_level
    has_planes = (is_prior or is_final) and refine.left_right and refine.plane_fusions and not is_past_deadline()

    def refine_view(side: int) -> Floats:
        filled, valid = fill_view(side)
        if not has_planes:
            return smooth_disparity(filled)
        fusion = PlaneFusion(
            solutions[side].view, smoothness, [filled, fill_view(1 - side)[0]], valid, limits, NOISY_VIEWS
        )
        return fusion.run(FUSION_MULTIPLIER * refine.plane_fusions, refine.votes)

    maps = map_parallel(refine_view, (0,) if is_final else (0, 1))
    if is_final and refine.median:
        maps = [apply_weighted_median(maps[0], level.images[0], valid)]
    maps = [factor * disparity for disparity in maps]
    return CoarseDisparity(factor, maps, noise, is_prior, is_final, solutions[0], valid)


def _estimate_matching_noise(pair: StereoPair, disparity: Floats, valid: Mask, factor: int) -> float:
    """Return the full-size cost of a correct match over the extra cost of a wrong one, on runs of 8 pixels."""
    rows = np.s_[:: max(len(valid) // NOISE_ROW_COUNT, 1)]
    left, right = (descriptors[::factor][rows] for descriptors in pair.full.descriptors)
    upsampled = disparity[rows].repeat(factor, 1)[:, : left.shape[1]]
    run_count = left.shape[1] // 8

    def average_runs(values: Array) -> Floats:
        return np.asarray(values[:, : 8 * run_count].reshape(len(values), run_count, 8) @ np.full(8, 1 / 8))

    def compute_run_costs(shift: int) -> Floats:
        return np.asarray(average_runs(compute_shifted_costs(left, right, upsampled, shift))[is_valid_run])

    is_valid_run = average_runs(valid[rows].repeat(factor, 1)) == 1
    if not is_valid_run.any():
        return 0
    correct = np.min([compute_run_costs(shift) for shift in range(-(factor // 2), factor // 2 + 1)], 0)
    wrong = np.mean([compute_run_costs(-factor - 3), compute_run_costs(factor + 3)], 0)
    return float(np.median(correct) / max(np.median(wrong - correct), 1))
