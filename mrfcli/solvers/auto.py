"""The default solver: a cut where that is exact, TRW-S and then FastPD on a semimetric, and otherwise the portfolio.

TRW-S finds the large-scale structure and nearly optimal duals. FastPD, warm-started from both, has only local work
left, and reaches a lower energy than from any cold start. Rarely used solvers are imported on demand.
"""

import numpy as np

from mrfcli.energy.distance import compute_value_range, is_metric, is_semimetric, is_submodular
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.integer import quantize_energy
from mrfcli.energy.terms import Connected, Cooccurrence, Factors, LabelCosts, Tight
from mrfcli.errors import InputError
from mrfcli.solvers import memory
from mrfcli.solvers.cuts.mincut import NotSubmodularError, run_mincut
from mrfcli.solvers.cuts.nested_cuts import is_convex, run_nested_cuts
from mrfcli.solvers.pairwise.fastpd import FastPD
from mrfcli.solvers.pairwise.fastpd_kernels import PD3A
from mrfcli.solvers.pairwise.incremental import make_fastpd_resume
from mrfcli.solvers.pairwise.layout import has_label_lanes
from mrfcli.solvers.pairwise.packed import PackedEnergy
from mrfcli.solvers.pairwise.pruning import can_prune, run_pruned_trws
from mrfcli.solvers.pairwise.trws import FINE_SCALE, TRWS
from mrfcli.solvers.protocol import STALLED, SolverRun, relay_progress, run_stage
from mrfcli.solvers.registry import check_terms
from mrfcli.solvers.settings import PRESET_EFFORTS, PRESET_TOLERANCES, SolverSettings
lazy from mrfcli.solvers.cuts.qpbo import run_qpbo
lazy from mrfcli.solvers.moves.expansion import can_expand, run_expansion
lazy from mrfcli.solvers.moves.label_removal import can_remove_labels, run_label_removal
lazy from mrfcli.solvers.moves.local_search import run_local_search
lazy from mrfcli.solvers.relaxation.dual_decomposition import run_dual_decomposition
lazy from mrfcli.solvers.relaxation.ilp import run_ilp
lazy from mrfcli.solvers.relaxation.polytope import count_variables
lazy from mrfcli.solvers.search.portfolio import run_portfolio

PASS_GAIN_RATIO = 10  # under a metric, a pass of FastPD gains at least this many times more than the next
MIN_EXPANSION_NODES = 10_000
METRIC_SAMPLE_COUNT = 500  # tables
WARM_UP_ITERATIONS = 4  # they give no bound, but on a graph converge twice as fast
MAX_ILP_VARIABLES = 20_000
MAX_ILP_NODES = 100  # of the branch-and-bound tree


def run_auto(energy: Energy, settings: SolverSettings) -> SolverRun:
    if not energy.terms and is_submodular(energy.distance):
        return run_mincut(energy, settings)
    if not all(isinstance(term, Factors) for term in energy.terms):
        return _run_higher_order(energy, settings)
    if energy.terms:
        return run_portfolio(energy, settings)
    if energy.label_count == 2:
        return _run_then_portfolio(run_qpbo(energy, settings), energy, settings, is_sufficient=False)
    if is_convex(energy):
        return run_nested_cuts(energy, settings)
    if energy.distance.ndim < energy.weights.ndim + 2 and is_semimetric(energy.distance):  # not a table per edge
        return _run_then_portfolio(_run_trws_then_fastpd(energy, settings), energy, settings, is_sufficient=True)
    if _needs_only_expansion(energy, settings):
        return _run_then_portfolio(run_expansion(energy, settings), energy, settings, is_sufficient=True)
    return run_portfolio(energy, settings)


def _needs_only_expansion(energy: Energy, settings: SolverSettings) -> bool:
    """Return whether `energy` is large and has a metric per edge, on which messages are slow and moves strong."""
    is_thorough = settings.effort > PRESET_EFFORTS["default"] or settings.tolerance < PRESET_TOLERANCES["default"]
    if is_thorough or energy.node_count < MIN_EXPANSION_NODES or not is_semimetric(energy.distance):
        return False
    tables = energy.distance.reshape(-1, energy.label_count, energy.label_count)
    sample = tables[:: len(tables) // METRIC_SAMPLE_COUNT | 1]
    rounding_error = (1 - np.eye(energy.label_count)) * (sample.dtype.kind != "f")
    return compute_value_range(tables)[1] < np.inf and is_metric(sample + rounding_error)


def needs_only_cuts(energy: Energy) -> bool:
    return not energy.terms and (is_submodular(energy.distance) or is_convex(energy))


def _run_then_portfolio(run: SolverRun, energy: Energy, settings: SolverSettings, is_sufficient: bool) -> SolverRun:
    """Run the portfolio after `run`. If that `is_sufficient`, do so only for a forest or above the default effort."""
    termination, last_progress = yield from relay_progress(run, lambda progress: progress)
    if termination.optimal or not termination.converged:
        return termination
    may_skip = is_sufficient and settings.effort <= PRESET_EFFORTS["default"]
    if may_skip and np.count_nonzero(energy.weights) > energy.node_count - energy.model_count:
        return termination
    portfolio_termination = yield from run_portfolio(energy, settings, last_progress)
    return portfolio_termination._replace(details=termination.details, persistent=None)


def _run_trws_then_fastpd(energy: Energy, settings: SolverSettings) -> SolverRun:
    is_pruned = can_prune(energy, settings)
    packed = PackedEnergy(energy, min_scale=FINE_SCALE if settings.tolerance < 1e-4 else 1, has_thin_parts=is_pruned)
    trws = TRWS(packed)
    min_gain = settings.tolerance
    if is_pruned:
        termination, candidates = yield from run_pruned_trws(trws, settings)
        min_gain *= PASS_GAIN_RATIO
    else:
        stall_threshold = settings.tolerance * _choose_stall_factor(packed)
        is_linear_graph = has_label_lanes(packed.message_blocks.lanes) and packed.model.distance.power == 1
        if is_linear_graph and settings.tolerance <= PRESET_TOLERANCES["default"]:
            for _ in range(min(WARM_UP_ITERATIONS, settings.iterations - 1)):
                trws.run_iteration(is_bounding=False)
        max_gap = settings.tolerance / energy.model_count  # the whole gap of a union may belong to one model
        termination = yield from trws.run(settings.iterations, max_gap, stall_threshold)
        candidates = None
    if termination.converged and termination is not STALLED:
        resume = make_fastpd_resume("fastpd", lambda: FastPD(packed, PD3A, trws.labels), settings)
        return termination._replace(resume=resume)
    fastpd = FastPD(packed, PD3A, trws.labels, candidates)
    termination = termination.combine_with((yield from fastpd.run("fastpd", settings.passes, min_gain)))
    return termination._replace(resume=make_fastpd_resume("fastpd", lambda: fastpd, settings))


def _choose_stall_factor(packed: PackedEnergy) -> float:
    """Return a factor for the stall threshold of TRW-S. The higher it is, the earlier FastPD starts.

    FastPD's moves are weak unless the distance is a metric, and slow compared to messages with label lanes.
    """
    if packed.model.distance.power != 1:
        return 0.5
    return 1 if has_label_lanes(packed.message_blocks.lanes) else 2


def _run_higher_order(energy: Energy, settings: SolverSettings) -> SolverRun:
    if energy.label_count == 2 and not any(isinstance(term, Factors) for term in energy.terms):
        try:
            return (yield from run_mincut(energy, settings))
        except NotSubmodularError:
            if any(isinstance(term, Connected | Tight) for term in energy.terms):
                raise InputError("connectivity and tightness constraints need a submodular energy") from None
        return (yield from _run_then_ilp(run_qpbo(energy, settings, thorough=True), energy, settings))
    if can_expand(energy):
        memory.check_expansion_memory(energy, quantize_energy(energy, headroom=4).dtype.itemsize)  # fail early
        pairwise_run = run_auto(energy.drop_terms(), settings)
        pairwise_termination, last_progress = yield from run_stage(pairwise_run, reports_energy=False)
        if can_remove_labels(energy) and any(isinstance(term, LabelCosts | Cooccurrence) for term in energy.terms):
            termination = yield from run_label_removal(energy, settings, last_progress.get_labels(), run_auto)
        else:
            termination = yield from run_local_search(energy, settings, last_progress.get_labels())
        return pairwise_termination.combine_with(termination)
    return (yield from _run_then_ilp(run_dual_decomposition(energy, settings), energy, settings))


def _run_then_ilp(run: SolverRun, energy: Energy, settings: SolverSettings) -> SolverRun:
    termination, last_progress = yield from run_stage(run)
    if termination.optimal or count_variables(energy) > MAX_ILP_VARIABLES:
        return termination
    return (yield from run_ilp(energy, settings, last_progress.get_labels(), mip_max_nodes=MAX_ILP_NODES))


def run_feasibility_search(energy: Energy, settings: SolverSettings) -> SolverRun:
    """Search by ILP for any feasible labeling, after the heuristic solvers found none."""
    check_terms("ilp", energy)
    return run_ilp(energy, settings, mip_max_improving_sols=1, mip_max_nodes=100 * MAX_ILP_NODES)
