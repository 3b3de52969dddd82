"""TRW-S on pruned labels, as the first stage of `auto` on large models with a Potts or truncated linear distance.

After two iterations, most labels are far from the minimum belief throughout a tile. Later iterations skip them, and are
not damped at separators, so the model can be split into many thin parts. Neither gives a valid bound. One bounding
iteration on all labels follows, which also restores any label that was pruned too early.
"""

from collections.abc import Generator

import numpy as np

from mrfcli.arrays import Mask
from mrfcli.energy.distance import match_truncated_power
from mrfcli.energy.model import Energy
from mrfcli.runtime.context import is_past_deadline
from mrfcli.solvers.pairwise.layout import LABEL_LANES, is_single_node
from mrfcli.solvers.pairwise.trws import TRWS, measure_convergence
from mrfcli.solvers.pairwise.trws_kernels import ONE, CandidateMarks
from mrfcli.solvers.protocol import STALLED, Progress, Termination
from mrfcli.solvers.settings import SolverSettings

MIN_CELLS = 1 << 17  # node-label pairs; on fewer, the additional calls cost more than pruning saves
MIN_TOLERANCE, MAX_TOLERANCE = 1e-4, 5e-3  # below, pruning loses too much; above, two or three iterations suffice
MAX_ITERATIONS = 50  # on pruned labels
# A candidate's belief is within this many edge costs of the minimum. The final margin is for FastPD on a grid.
MARGIN, FINAL_MARGIN = 0.8, 0.45
MAX_MARGIN_STEP = 4  # an edge cost is that of a step of this many labels
STALL_FACTOR = 3  # times the tolerance
# With a gap of at most this many tolerances and this fraction of candidates, more sweeps are faster than FastPD.
MAX_CLOSABLE_GAP, MIN_DENSE_FRACTION = 8, 0.5


def can_prune(energy: Energy, settings: SolverSettings) -> bool:
    if energy.node_count * energy.label_count < MIN_CELLS or settings.iterations < 2 * MAX_ITERATIONS:
        return False
    fit = match_truncated_power(energy.distance)
    return fit is not None and fit.power == 1 and MIN_TOLERANCE <= settings.tolerance <= MAX_TOLERANCE


def _run_and_prune(trws: TRWS, margin: float, is_bounding: bool = False) -> tuple[int, Mask]:
    """Run an iteration, and keep the labels within `margin`. Return its bound and the candidates[label, tile]."""
    packed, distance = trws.packed, trws.packed.model.distance
    label_count = packed.blocks.label_count
    if distance.power:
        margin *= min(MAX_MARGIN_STEP * distance.slope / distance.truncation, 1)
    is_candidate = np.zeros((label_count + LABEL_LANES.width, packed.tile_count), np.uint8)  # with the padding labels
    bound = trws.run_iteration(is_bounding, CandidateMarks(is_candidate.ravel(), packed.tile_count, int(margin * ONE)))
    candidates = is_candidate[:label_count].view(bool)
    if not is_past_deadline():  # otherwise the sweep may have skipped tiles
        trws.prune_labels(candidates)
    return bound, candidates


def run_pruned_trws(trws: TRWS, settings: SolverSettings) -> Generator[Progress, None, tuple[Termination, Mask | None]]:
    """Return the termination and the candidates[label, tile] with which FastPD can continue, or None for all."""
    tolerance = settings.tolerance
    estimates = [0, trws.run_iteration()]
    yield trws.make_progress(0)
    estimates.append(_run_and_prune(trws, MARGIN)[0])
    was_stalled = False
    while len(estimates) < MAX_ITERATIONS:
        is_stalled, fraction_done = measure_convergence(estimates, STALL_FACTOR * tolerance)
        yield trws.make_progress(fraction_done)
        if is_stalled and was_stalled:  # unlike a bound, an estimate can fall once and then rise again
            break
        was_stalled = is_stalled
        estimates.append(trws.run_iteration(is_bounding=False))
    _, candidates = _run_and_prune(trws, MARGIN, is_bounding=True)
    trws.update_labels()
    yield trws.make_progress(1)
    if termination := trws.check_gap(tolerance):
        return termination, None
    if trws.check_gap(MAX_CLOSABLE_GAP * tolerance) and _is_dense(trws, candidates):
        return (yield from trws.run(settings.iterations - len(estimates), tolerance, tolerance / 20)), None
    trws.run_iteration(is_bounding=False)  # these two undo the damping at the separators
    _, candidates = _run_and_prune(trws, MARGIN if is_single_node(trws.packed.blocks.lanes) else FINAL_MARGIN)
    trws.update_labels()
    yield trws.make_progress(1)
    return STALLED, candidates


def _is_dense(trws: TRWS, candidates: Mask) -> bool:
    return bool(candidates.mean(0).take(trws.packed.blocks.tile).mean() >= MIN_DENSE_FRACTION)
