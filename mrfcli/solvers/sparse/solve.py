"""Minimize an energy with a sparse unary. `auto` runs TRW-S, and then moves among the labels that it left plausible."""

from collections.abc import Generator

import numpy as np

from mrfcli.arrays import Labels, Mask
from mrfcli.energy.model import Energy
from mrfcli.energy.solution import Solution
from mrfcli.energy.sparse_unary import SparseUnary
from mrfcli.energy.terms import LabelCosts
from mrfcli.errors import InputError, UnsupportedEnergyError
from mrfcli.runtime.context import is_past_deadline
from mrfcli.runtime.memory import require_memory
from mrfcli.solvers.driver import SolverDriver
from mrfcli.solvers.protocol import LOCAL_OPTIMUM, NEAR_BOUND, PASS_LIMIT, STALLED, Progress, SolverRun, Termination
from mrfcli.solvers.registry import SPARSE_SOLVERS
from mrfcli.solvers.settings import SolverSettings
from mrfcli.solvers.sparse.model import PackedSparseEnergy, SparseModel
from mrfcli.solvers.sparse.moves import SparseMoves
from mrfcli.solvers.sparse.trws import SparseTRWS

# TRW-S stops when an iteration raises the bound by less than this many tolerances.
AUTO_STALL_FACTOR, TRWS_STALL_FACTOR, CERTIFY_STALL_FACTOR = 100, 0.1, 0.01
MIN_LARGE_ENTRIES = 1 << 16  # in a smaller model, TRW-S converges and the moves use all entries
ENTRY_BYTES, MESSAGE_BYTES, NODE_BYTES, EDGE_BYTES, LABEL_BYTES = 40, 8, 90, 110, 80


def solve_sparse(energy: Energy, settings: SolverSettings, start: Labels | None) -> Solution:
    unary = energy.unary
    assert isinstance(unary, SparseUnary)
    if settings.name not in SPARSE_SOLVERS:
        raise UnsupportedEnergyError(settings.name, "a dense unary, and this one is sparse", "auto")
    terms = [term for term in energy.terms if isinstance(term, LabelCosts)]
    if others := [type(term).__name__ for term in energy.terms if not isinstance(term, LabelCosts)]:
        raise InputError(f"a sparse unary supports no term but LabelCosts; {others[0]} needs a dense unary")
    entry_bytes = ENTRY_BYTES + MESSAGE_BYTES * 2 * energy.weights.size / energy.node_count
    node_bytes = NODE_BYTES * energy.node_count + EDGE_BYTES * energy.weights.size
    require_memory(int(entry_bytes * len(unary.labels)) + node_bytes + LABEL_BYTES * energy.label_count)
    packed = PackedSparseEnergy(energy, unary)
    driver = SolverDriver(energy.evaluate, is_integral=energy.is_integral)
    termination = driver.run_solver(_run_stages(packed, terms, settings, start))
    if start is not None and (start_energy := energy.evaluate(start)) < driver.best_energy:
        driver.update_incumbent(start.copy(), start_energy)
        if settings.name == "auto" and not is_past_deadline():
            termination = driver.run_solver(
                _run_moves(packed, packed.model, terms, settings, start.ravel()[packed.order])
            )
    if settings.certify and settings.name == "expansion" and not is_past_deadline():
        driver.run_solver(_run_stages(packed, [], settings, None, "trws"), keep_labels=False)
    return driver.build_solution(settings.name, termination)


def _run_stages(
    packed: PackedSparseEnergy, terms: list[LabelCosts], settings: SolverSettings, start: Labels | None, name: str = ""
) -> SolverRun:
    name = name or settings.name
    model = packed.model
    if name == "expansion":
        labels = np.full(len(packed.order), -1, np.int32) if start is None else start.ravel()[packed.order]
        return (yield from _run_moves(packed, model, terms, settings, labels))
    is_large = len(model.labels) >= MIN_LARGE_ENTRIES
    factor = AUTO_STALL_FACTOR if name == "auto" and is_large else TRWS_STALL_FACTOR
    factor = CERTIFY_STALL_FACTOR if settings.certify else factor
    termination, labels, is_near = yield from _run_trws(packed, settings, factor, reports_energy=not terms)
    if name == "trws" or (termination is NEAR_BOUND and not terms):
        return termination
    if not terms and is_large:
        model = model.select_entries(is_near)
    return termination.combine_with((yield from _run_moves(packed, model, terms, settings, labels)))


def _run_trws(
    packed: PackedSparseEnergy, settings: SolverSettings, stall_factor: float, reports_energy: bool
) -> Generator[Progress, None, tuple[Termination, Labels, Mask]]:
    trws = SparseTRWS(packed)
    termination = PASS_LIMIT
    bound = trws.iterate()
    for _ in range(settings.iterations - 1):
        yield Progress("trws", lambda: packed.restore_order(trws.decode()[0]), None, packed.to_energy(bound))
        previous_bound, bound = bound, trws.iterate()
        if bound - previous_bound <= max(stall_factor * settings.tolerance, 1e-9) * abs(bound):
            termination = STALLED
            break
    labels, cost, is_near = trws.decode()
    energy = packed.to_energy(cost) if reports_energy else None
    yield Progress("trws", lambda: packed.restore_order(labels), energy, packed.to_energy(bound))
    return NEAR_BOUND if packed.to_energy(cost) <= packed.to_energy(bound) else termination, labels, is_near


def _run_moves(
    packed: PackedSparseEnergy, model: SparseModel, terms: list[LabelCosts], settings: SolverSettings, labels: Labels
) -> SolverRun:
    moves = SparseMoves(packed, model, terms, labels)
    for _ in range(settings.passes):
        previous_cost = moves.cost
        for _ in moves.run_pass():
            yield Progress("expansion", lambda: packed.restore_order(moves.labels), packed.to_energy(moves.cost))
        if moves.cost == previous_cost:
            return LOCAL_OPTIMUM
        if settings.name == "auto" and previous_cost - moves.cost < settings.tolerance * abs(moves.cost):
            return NEAR_BOUND
    return PASS_LIMIT
