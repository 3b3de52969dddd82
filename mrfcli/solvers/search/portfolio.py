"""Minimize any model of edges and factors: by elimination if its width is small, and otherwise by a portfolio."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from mrfcli.energy.model import Energy
from mrfcli.energy.terms import Factors
from mrfcli.runtime.context import get_context
from mrfcli.solvers.pairwise.trws import run_trws
from mrfcli.solvers.protocol import OPTIMAL, Progress, SolverRun, relay_progress
from mrfcli.solvers.search import exact
from mrfcli.solvers.search.elimination import WORK_PER_CALL
from mrfcli.solvers.search.methods import LARGE_MODEL_NODES, StochasticSearch, slice_dual_solver, slice_expansion
from mrfcli.solvers.search.schedule import PortfolioIncumbent, ScheduledMethod, TimeSlice, TimeSlices, run_schedule
from mrfcli.solvers.search.tables import FactorTables, run_icm
from mrfcli.solvers.settings import SolverSettings
lazy from mrfcli.solvers.relaxation.dual_decomposition import run_dual_decomposition

MAX_IMMEDIATE_ELIMINATION_WORK = 2e8  # an elimination within this runs instead of any search
ELIMINATION_EFFORT_FRACTION = 0.25  # a longer one joins the portfolio if it is within this fraction of the effort
SEARCH_WORK_PER_NODE = 2000  # in one pass of neighborhoods
MAX_SPARSE_EDGES_PER_NODE = 1.5  # elimination is not tried on a large model with more


def run_portfolio(
    energy: Energy, settings: SolverSettings, previous: Progress | None = None, may_reduce: bool = True
) -> SolverRun:
    """Minimize `energy`. Given the `previous` result of a specialized solver, skip the relaxations and improve it."""
    search = StochasticSearch(energy, settings)
    is_sparse = np.count_nonzero(energy.weights) <= MAX_SPARSE_EDGES_PER_NODE * energy.node_count
    tries_elimination = search.fits_in_memory and (energy.node_count <= LARGE_MODEL_NODES or is_sparse)
    labels = energy.get_dense_unary().argmin(-1).astype(np.int32) if previous is None else previous.get_labels()
    if previous is None and tries_elimination:
        labels = run_icm(search.tables, labels, search.big_m)
    incumbent = PortfolioIncumbent(energy, labels, search.evaluate_with_big_m, search.fuse_labelings)
    incumbent.bound = previous and previous.lower_bound
    yield (start := incumbent.make_progress("icm" if previous is None else previous.stage))
    methods = _make_search_methods(search, incumbent)
    if tries_elimination:
        model = exact.extract_full_submodel(search.tables)
        max_work = max(MAX_IMMEDIATE_ELIMINATION_WORK, ELIMINATION_EFFORT_FRACTION * settings.effort * 1e9)
        if elimination := exact.find_cheapest_elimination(model, max_work, get_context().available_bytes // 2):
            run = exact.run_elimination(energy, search.tables, elimination, start)
            is_large_forest = elimination.work > max_work
            if elimination.work <= MAX_IMMEDIATE_ELIMINATION_WORK or is_large_forest:
                return (yield from run)
            methods.append(ScheduledMethod(exact.STAGE, _slice_elimination(run), priority_weight=0.01))
        elif previous is None and may_reduce and (reduced := (yield from exact.reduce_model(energy, model, start))):
            return (yield from _solve_reduced_model(energy, search.tables, reduced, settings))
    if previous is None:
        methods = _make_global_methods(energy, settings, incumbent) + methods
    return (yield from run_schedule(incumbent, methods, settings))


def _make_global_methods(energy: Energy, settings: SolverSettings, best: PortfolioIncumbent) -> list[ScheduledMethod]:
    """Return the methods that work on the whole model: a relaxation for the bound, and expansion if it is pairwise."""
    entry_count = energy.weights.size * energy.label_count**2
    if energy.terms:
        entry_count += sum(term.costs.size for term in energy.terms if isinstance(term, Factors))
        slices = slice_dual_solver(partial(run_dual_decomposition, energy, settings), 3 * entry_count, 10)
        return [ScheduledMethod("dual-decomposition", slices, priority_weight=2)]
    start_trws = partial(run_trws, energy, replace(settings, tolerance=settings.tolerance / 10))
    return [
        ScheduledMethod("expansion", slice_expansion(energy, settings, best)),
        ScheduledMethod("trws", slice_dual_solver(start_trws, 8 * entry_count, 3), priority_weight=2),
    ]


def _make_search_methods(search: StochasticSearch, incumbent: PortfolioIncumbent) -> list[ScheduledMethod]:
    if not search.fits_in_memory:
        return []
    strategies = [
        ("neighborhoods", search.run_descent, 3),
        # These move far from the incumbent, which is worthwhile only with enough effort per node.
        ("annealing", search.anneal_and_descend, 1),
        ("breakout", search.break_out_and_descend, 1),
        ("wandering", search.perturb_and_descend, 1),
    ]
    pass_work = SEARCH_WORK_PER_NODE * incumbent.labels.size
    return [
        ScheduledMethod(stage, search.iterate_slices(incumbent, strategy), priority_weight, pass_work)
        for stage, strategy, priority_weight in (strategies if search.is_thorough else strategies[:1])
    ]


def _slice_elimination(run: SolverRun) -> TimeSlices:
    for progress in run:
        if progress.is_exact:
            yield TimeSlice(1, progress.get_labels(), progress.lower_bound, OPTIMAL)
        else:
            yield TimeSlice(WORK_PER_CALL)


def _solve_reduced_model(
    energy: Energy, tables: FactorTables, reduced: exact.ReducedModel, settings: SolverSettings
) -> SolverRun:
    def expand_progress(progress: Progress) -> Progress:
        bound = progress.lower_bound
        bound = bound and bound - exact.bound_rounding_error(energy, tables, bound)
        expanded = progress._replace(get_labels=lambda: reduced.expand_labels(progress.get_labels()))
        return expanded._replace(lower_bound=bound, is_exact=False)

    run = run_portfolio(reduced.energy, settings, may_reduce=False)
    termination, _ = yield from relay_progress(run, expand_progress)
    return termination
