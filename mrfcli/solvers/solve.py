"""Minimize an energy: run the solver, then fuse with the start, search for feasibility and certify as needed."""

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mrfcli.arrays import Labels
from mrfcli.energy.distance import is_semimetric
from mrfcli.energy.evaluation import gather_costs
from mrfcli.energy.lazy_unary import LazyUnary
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.integer import may_incur_clamped_cost, quantize_energy
from mrfcli.energy.solution import Solution
from mrfcli.energy.sparse_unary import SparseUnary, compress_dense_costs
from mrfcli.energy.terms import LabelCosts
from mrfcli.errors import InputError
from mrfcli.runtime.context import is_past_deadline
from mrfcli.runtime.memory import MemoryLimitError, require_memory
from mrfcli.solvers import memory
from mrfcli.solvers.auto import needs_only_cuts, run_feasibility_search
from mrfcli.solvers.cuts.nested_cuts import is_convex, minimize_unary_by_bisection
from mrfcli.solvers.driver import SolverDriver
from mrfcli.solvers.memory import TilingRequiredError
from mrfcli.solvers.pairwise.packed import check_packed_memory
from mrfcli.solvers.pairwise.trws import FINE_SCALE
from mrfcli.solvers.protocol import OPTIMAL, TIME_LIMIT, Progress, ResumeFunction, SolverRun
from mrfcli.solvers.registry import SPARSE_SOLVERS, WARM_START_SOLVERS, check_terms, load_solver
from mrfcli.solvers.row_tiles import RowTileSolver
from mrfcli.solvers.settings import PRESET_EFFORTS, SolverSettings
lazy from mrfcli.solvers.moves.fusion import build_fusion_energy
lazy from mrfcli.solvers.relaxation.dual_decomposition import run_dual_decomposition
lazy from mrfcli.solvers.sparse.solve import solve_sparse

EXACT_SOLVERS = ("mincut", "nested-cuts", "ilp")
MIN_COMPRESSED_COSTS, MAX_FINITE_FRACTION = 1 << 16, 1 / 8  # of a dense unary that is solved as a sparse one
CERTIFY_TOLERANCE = 2e-6
OUTLIER_CHECK_GAP = 0.01  # relative to the bound; with a larger gap, the result may have used a clamped cost


class ResumedRun(NamedTuple):
    """A run that continues from the state of an earlier solve."""

    run: SolverRun
    bound: float | None  # that solve's lower bound, plus the minimum that the edits add to any labeling


def solve(energy: Energy, settings: SolverSettings, start: Labels | None = None, sweeps_back: bool = True) -> Solution:
    """If the grid is solved in tiles, `sweeps_back` adds an upward sweep over them, which doubles the time."""
    return solve_resumably(energy, settings, start, sweeps_back=sweeps_back)[0]


def solve_resumably(
    energy: Energy,
    settings: SolverSettings,
    start: Labels | None = None,
    resumed: ResumedRun | None = None,
    sweeps_back: bool = True,
) -> tuple[Solution, ResumeFunction | None]:
    check_terms(settings.name, energy)
    if not resumed and _is_mostly_forbidden(energy, settings):
        energy = energy.replace(unary=compress_dense_costs(energy.get_dense_unary()))
    if isinstance(energy.unary, SparseUnary):
        return solve_sparse(energy, settings, start), None
    try:
        return _solve_untiled(energy, settings, start, resumed)
    except TilingRequiredError as error:  # raised before anything large is allocated
        if energy.terms:
            raise
        tiled = RowTileSolver(lambda *arguments: _solve_untiled(*arguments)[0], energy, settings, error)
        return tiled.solve(start, sweeps_back), None


def _is_mostly_forbidden(energy: Energy, settings: SolverSettings) -> bool:
    """Return whether the unary is dense and mostly inf, and the dense solvers would find nothing better."""
    unary = energy.unary
    if not isinstance(unary, np.ndarray) or unary.size < MIN_COMPRESSED_COSTS or unary.dtype.kind != "f":
        return False
    rows = unary.reshape(energy.node_count, -1)
    return bool(
        np.isfinite(rows[:: len(rows) // 1000 | 1]).mean() <= MAX_FINITE_FRACTION
        and settings.name in SPARSE_SOLVERS
        and settings.effort <= PRESET_EFFORTS["default"]
        and all(isinstance(term, LabelCosts) for term in energy.terms)
        and energy.distance.ndim == 2
        and is_semimetric(energy.distance)
        and not is_convex(energy)
    )


def _solve_untiled(
    energy: Energy, settings: SolverSettings, start: Labels | None = None, resumed: ResumedRun | None = None
) -> tuple[Solution, ResumeFunction | None]:
    driver = SolverDriver(energy.evaluate, partial(_replace_forbidden_labels, energy), energy.is_integral)
    is_auto = settings.name == "auto"
    if settings.certify and not energy.is_separable:
        _check_certification_memory(energy, settings)
    termination = driver.run_solver(resumed.run if resumed else _start_solver(energy, settings, start))
    if not termination.converged or (settings.certify and not termination.optimal):
        termination = termination._replace(resume=None)  # all nodes need more work, so a local update cannot suffice
    resume = termination.resume
    first_energy = driver.best_energy
    if resumed and driver.lower_bound is None:
        driver.lower_bound = resumed.bound
    if resumed and (driver.best_energy == math.inf or driver.lower_bound == -math.inf):
        return _solve_untiled(energy, settings, start)  # the edit changed which labels are forbidden
    if _may_use_outlier_cost(energy, driver):
        return _solve_untiled(energy.with_outliers_unclamped(), settings, start)
    if start is not None and driver.labels is not None:
        should_fuse = is_auto and not termination.optimal and not is_past_deadline()
        driver.update_incumbent(fuse_labelings(energy, settings, driver.labels, start) if should_fuse else start.copy())
    if is_auto and driver.best_energy == math.inf and not is_past_deadline():
        with suppress(InputError):  # too large to search
            termination = driver.run_solver(run_feasibility_search(energy, settings))
    if settings.certify and not termination.optimal and not is_past_deadline() and driver.labels is not None:
        # A named solver keeps its labels, so that the ratio measures the quality of that solver.
        certification = driver.run_solver(_start_certification(energy, settings, driver.labels), keep_labels=is_auto)
        if certification is TIME_LIMIT or (is_auto and (certification.optimal or not energy.terms)):
            termination = certification
    is_state_current = driver.best_energy == first_energy  # otherwise the state to resume from has worse labels
    return driver.build_solution(settings.name, termination), resume if is_state_current else None


def _may_use_outlier_cost(energy: Energy, driver: SolverDriver) -> bool:
    if driver.is_exact or is_past_deadline():
        return False
    bound = driver.lower_bound or 0
    gap = driver.best_energy - bound
    return gap > OUTLIER_CHECK_GAP * abs(bound) and may_incur_clamped_cost(energy, gap)


def _start_solver(energy: Energy, settings: SolverSettings, start: Labels | None) -> SolverRun:
    if energy.is_separable:
        return _run_argmin(energy)
    solver = load_solver(settings.name)
    return solver(energy, settings, start) if settings.name in WARM_START_SOLVERS else solver(energy, settings)


def fuse_labelings(energy: Energy, settings: SolverSettings, first: Labels, second: Labels) -> Labels:
    """Return the fusion of `first` and `second`, whose energy exceeds that of neither."""
    values = energy.evaluate(first), energy.evaluate(second)
    better, worse = (first, second) if values[0] <= values[1] else (second, first)
    if min(values) < math.inf:
        with suppress(MemoryLimitError):
            require_memory(48 * energy.weights.size)
            move = solve(build_fusion_energy(energy, better, worse), replace(settings, name="auto", certify=False))
            fused = np.where(move.labels, worse, better)
            if energy.evaluate(fused) <= min(values):  # the fusion energy ignores higher-order terms
                return fused
    return better.copy()


def _replace_forbidden_labels(energy: Energy, labels: Labels) -> Labels:
    """Replace forbidden `labels` by the argmin. Solvers clamp their cost, so an interrupted run may use them."""
    unary = energy.get_dense_unary()
    return np.where(np.isinf(gather_costs(unary, labels)), unary.argmin(-1), labels).astype(np.int32)


def _check_certification_memory(energy: Energy, settings: SolverSettings) -> None:
    """Raise before solving if the certification, which runs last, would not fit. Exact solvers need none."""
    if settings.name in EXACT_SOLVERS or (settings.name == "auto" and needs_only_cuts(energy)):
        return
    if energy.terms:
        memory.check_decomposition_memory(energy)
    else:
        check_packed_memory(energy, quantize_energy(energy, min_scale=FINE_SCALE))


def _start_certification(energy: Energy, settings: SolverSettings, labels: Labels) -> SolverRun:
    if energy.terms:
        return run_dual_decomposition(energy, settings, labels)
    if settings.name == "auto":
        return load_solver("auto")(energy, replace(settings, tolerance=CERTIFY_TOLERANCE))
    return load_solver("trws")(energy, replace(settings, tolerance=100 * CERTIFY_TOLERANCE))


def _run_argmin(energy: Energy) -> SolverRun:
    if isinstance(energy.unary, LazyUnary) and energy.unary.is_convex:
        labels = minimize_unary_by_bisection(energy, np.zeros(energy.shape, np.int32), energy.label_count.bit_length())
    else:
        labels = energy.get_dense_unary().argmin(-1).astype(np.int32)
    value = energy.evaluate(labels)
    yield Progress("argmin", labels.copy, value, value)
    return OPTIMAL
