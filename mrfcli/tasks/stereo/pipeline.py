"""Match a prepared pair: solve the coarse level and the full size, then check and refine the disparities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from mrfcli.arrays import Floats, Mask
from mrfcli.errors import Message
from mrfcli.runtime.context import get_context, is_past_deadline
from mrfcli.runtime.memory import reserve_memory
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.result import TaskResult
from mrfcli.tasks.stereo.coarse_level import CoarseDisparity, solve_coarse_level
from mrfcli.tasks.stereo.config import ROUGH_TOLERANCE, StereoConfig
from mrfcli.tasks.stereo.depth import Reconstruction
from mrfcli.tasks.stereo.level import ViewSolution, find_reliable_pixels, solve_views
from mrfcli.tasks.stereo.matching.cost_volume import LANES, DisparityCandidates, make_full_range
from mrfcli.tasks.stereo.pair import StereoPair
from mrfcli.tasks.stereo.refinement.plane_fusion import CLEAN_VIEWS, PlaneFusion
from mrfcli.tasks.stereo.refinement.postprocessing import check_left_right, fill_occlusions
from mrfcli.tasks.stereo.refinement.subpixel import refine_subpixel
from mrfcli.tasks.stereo.refinement.weighted_median import apply_weighted_median
from mrfcli.tasks.stereo.view import MatchingModel, make_reference_view

PLANE_FUSION_BYTES = 200  # per pixel
FULL_FUSION_PIXELS = 500_000  # larger images get fewer fusions, since each gains less and is slower per pixel
MIN_COMPONENT_SIZE = 30  # pixels
MIN_CONSISTENT_FRACTION = 0.4
# Sparse matches are computed only for warnings if fewer pixels are consistent, or the noise is higher.
SUSPECT_FRACTION, SUSPECT_NOISE = 0.6, 3.0


class StereoResult(NamedTuple):
    result: TaskResult
    reconstruction: Reconstruction


def match_pair(pair: StereoPair, config: StereoConfig, keep_energy: bool = False) -> StereoResult:
    """Return the left disparities. With `keep_energy`, an energy that could not be saved is rejected before solving."""
    refine = config.refine
    shape = pair.full.descriptors[0].shape
    with reserve_memory(pair.memory):
        coarse = solve_coarse_level(pair, config) if refine.guide and config.cost == "census" else None
        steps = {"guide": coarse is not None, "left_right": True, "plane_fusions": refine.plane_fusions > 0}
        if coarse and coarse.is_final:
            left = coarse.left
            disparity, is_consistent = (
                coarse.upsample_map(values, 0, shape) for values in (coarse.maps[0], coarse.valid)
            )
        else:
            solutions = _solve_full_size(pair, config, coarse, keep_energy)
            left = solutions[0]
            disparity, is_consistent = left.disparity, np.ones(shape, bool)
            if len(solutions) == 1:
                steps |= {"left_right": False, "plane_fusions": False}
            elif coarse and coarse.is_prior:  # then the planes were fused into the coarse level
                disparity, is_consistent = _check_and_fuse(pair, config, solutions, 0)
            else:
                fusion_count = _count_full_size_fusions(disparity.size, refine.plane_fusions)
                disparity, is_consistent = _check_and_fuse(pair, config, solutions, fusion_count)
                steps["plane_fusions"] = fusion_count > 0
            if refine.median:
                disparity = apply_weighted_median(disparity, pair.full.images[0], is_consistent)
    if pair.full.nodata:
        is_consistent &= ~pair.full.nodata[0]
    if refine.subpixel:
        disparity = refine_subpixel(disparity, pair.full.gray_images, is_consistent)
    disparity = disparity.clip(*pair.disparity_range)
    if pair.missing is not None:
        disparity[pair.missing] = np.inf
    steps |= {"median": refine.median, "subpixel": refine.subpixel}
    details = {
        "disparities": pair.disparity_range,
        "refinements": [name for name in steps if steps[name]],
        **pair.details,
    }
    if coarse:
        details |= {"noise": round(coarse.noise, 2), "downsampling": coarse.factor if coarse.is_final else 1}
    assert left.energy is not None
    assert left.solution is not None
    warnings = tuple(_collect_warnings(pair, config, is_consistent, coarse.noise if coarse else np.inf))
    camera = pair.rig.camera if pair.rig else None
    scene = Reconstruction(
        pair.left, pair.full.descriptors, disparity, is_consistent, camera, config.max_depth or np.inf
    )
    return StereoResult(TaskResult(disparity, left.solution, left.energy, details, warnings), scene)


def _uses_sparse_matches(pair: StereoPair, config: StereoConfig) -> bool:
    """Sparse matching takes longer than the coarse level, so where that may be final, it only estimates the range."""
    return pair.given_range is None or config.resolution == "full"


def _count_full_size_fusions(pixel_count: int, max_count: int) -> int:
    if is_past_deadline() or PLANE_FUSION_BYTES * pixel_count > get_context().available_bytes:
        return 0
    return round(max_count * min(FULL_FUSION_PIXELS / pixel_count, 1))


def _solve_full_size(
    pair: StereoPair, config: StereoConfig, coarse: CoarseDisparity | None, keep_energy: bool
) -> list[ViewSolution]:
    label_count = pair.disparity_range[1] - pair.disparity_range[0] + 1
    if coarse and label_count > config.max_labels:
        label_count = config.max_labels
        if coarse.is_prior and label_count >= 2 * LANES.width:  # near a prior, half as many labels suffice
            label_count //= 2

    def make_candidates(side: int) -> DisparityCandidates:
        if coarse is None:
            return make_full_range(pair.full.descriptors[0].shape, *pair.disparity_range)
        return coarse.make_candidates(pair, side, label_count, _uses_sparse_matches(pair, config))

    settings = [None if config.is_semi_global else config.solver]
    if config.refine.left_right and not is_past_deadline():
        tolerance = max(config.solver.tolerance, ROUGH_TOLERANCE)
        # The same algorithm as in the left view makes the same errors, so fewer correct pixels fail the check.
        settings.append(settings[0] and structs.replace(config.solver, name="auto", certify=False, tolerance=tolerance))
    model = MatchingModel(config.cost, config.smoothness, config.gathering if config.cost == "census" else 0)
    return solve_views(pair.full, model, make_candidates, label_count, settings, keep_energy)


def _check_and_fuse(
    pair: StereoPair, config: StereoConfig, solutions: list[ViewSolution], fusions: int
) -> tuple[Floats, Mask]:
    """Return the left disparities after the left-right check, gap filling and `fusions`, and the consistent pixels."""

    def fill_view(side: int) -> tuple[Floats, Mask]:
        disparity = solutions[side].disparity
        valid = find_reliable_pixels(solutions, pair.full.nodata, side, MIN_COMPONENT_SIZE)
        return fill_occlusions(disparity, valid), valid

    if not fusions:
        return fill_view(0)
    (left, valid), (right, _) = map_parallel(fill_view, (0, 1))
    view = solutions[0].view if config.cost == "census" else make_reference_view(0, pair.full, "census")
    left = PlaneFusion(view, config.smoothness, [left, right], valid, pair.disparity_range, CLEAN_VIEWS).run(
        fusions, config.refine.votes
    )
    return left, check_left_right([left, right], pair.full.nodata)


def _collect_warnings(
    pair: StereoPair, config: StereoConfig, is_consistent: Mask, noise: float
) -> Sequence[str | Message]:
    """Return only the most specific diagnosis."""
    checked = is_consistent[~pair.full.nodata[0]] if pair.full.nodata else is_consistent
    fraction = int(np.count_nonzero(checked)) / max(checked.size, 1)
    is_suspect = fraction < SUSPECT_FRACTION or noise > SUSPECT_NOISE
    if pair.warnings or not (is_suspect or _uses_sparse_matches(pair, config)):
        return pair.warnings
    if not pair.get_sparse_matches().disparity.size:
        return ["almost nothing matches; the views may be swapped, lack texture, not overlap, or not be rectified"]
    if warnings := pair.get_sparse_matches().collect_range_warnings(pair.given_range):
        return warnings
    if fraction < MIN_CONSISTENT_FRACTION and not is_past_deadline():
        return [f"the views agree on only {fraction:.0%} of the pixels; they may not be rectified, or overlap little"]
    return []
