"""Minimize the matching energy of both views at one resolution."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Labels, Mask
from mrfcli.energy.model import Energy
from mrfcli.energy.solution import Solution, TracePoint
from mrfcli.runtime import clock
from mrfcli.runtime.context import get_context
from mrfcli.runtime.threads import map_parallel
from mrfcli.solvers.memory import require_savable
from mrfcli.solvers.settings import SolverSettings
from mrfcli.solvers.solve import solve
from mrfcli.tasks.stereo.config import ROUGH_TOLERANCE
from mrfcli.tasks.stereo.matching.cost_volume import LANES, DisparityCandidates, decode_labels
from mrfcli.tasks.stereo.matching.semi_global import run_semi_global_matching
from mrfcli.tasks.stereo.pair import StereoLevel
from mrfcli.tasks.stereo.refinement.postprocessing import check_left_right, remove_speckles
from mrfcli.tasks.stereo.view import MatchingModel, ReferenceView, make_reference_view

BYTES_PER_CELL, SEMI_GLOBAL_BYTES_PER_CELL = 12, 4  # per pixel and label, including the padding
ROUGH_SETTINGS = SolverSettings(
    tolerance=ROUGH_TOLERANCE
)  # in place of semi-global matching, where that does not fit in memory


class ViewSolution(NamedTuple):
    view: ReferenceView
    energy: Energy | None  # kept only for the left view
    solution: Solution | None  # likewise
    disparity: Floats  # mirrored for the right view


def solve_views(
    level: StereoLevel,
    model: MatchingModel,
    make_candidates: Callable[[int], DisparityCandidates],
    label_count: int,
    settings: Sequence[SolverSettings | None],
    keep_energy: bool = False,
) -> list[ViewSolution]:
    """Solve the left view, and also the right one if `settings` has a second entry. None is semi-global matching."""
    cell_count = level.descriptors[0].size * max(label_count, LANES.width)
    max_bytes = get_context().available_bytes // 2

    def solve_view(side: int) -> ViewSolution:
        view = make_reference_view(side, level, model.cost)
        candidates = make_candidates(side)
        is_semi_global = settings[side] is None and SEMI_GLOBAL_BYTES_PER_CELL * cell_count < max_bytes
        energy = view.build_energy(candidates, model, is_dense=is_semi_global)
        if keep_energy:
            require_savable(energy)
        solution = None
        if is_semi_global:
            start_time = clock.get_time()
            labels = run_semi_global_matching(energy)
            solution = None if side else _make_solution(energy, labels, start_time)
        else:
            # Every row has data costs of its own, so a second sweep over tiles lowers the energy by only about 0.01%.
            solution = solve(energy, settings[side] or ROUGH_SETTINGS, sweeps_back=False)
            labels = solution.labels
        disparity = np.empty(labels.shape, np.float32)
        decode_labels(candidates, labels, disparity)
        return ViewSolution(view, None if side else energy, solution, disparity)

    sides = range(len(settings))
    both_fit = 2 * (BYTES_PER_CELL if any(settings) else SEMI_GLOBAL_BYTES_PER_CELL) * cell_count < max_bytes
    return map_parallel(solve_view, sides) if both_fit else list(map(solve_view, sides))


def _make_solution(energy: Energy, labels: Labels, start_time: float) -> Solution:
    value = energy.evaluate(labels)
    trace = (TracePoint(clock.get_time() - start_time, "semi-global", value, None),)
    return Solution(labels, value, None, True, "auto", ("semi-global",), "all paths were aggregated", trace)


def find_reliable_pixels(solutions: Sequence[ViewSolution], nodata: Sequence[Mask], side: int, min_size: int) -> Mask:
    """Return the pixels that pass the left-right check, in components of at least `min_size` pixels."""
    is_consistent = check_left_right([solution.disparity for solution in solutions], nodata, side)
    return remove_speckles(solutions[side].disparity, is_consistent, min_size)
