"""The exact minimum cut for two labels, if the edges and the reduced higher-order terms are jointly submodular."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mrfcli.arrays import Costs, Indices, Labels
from mrfcli.energy.distance import is_submodular
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.integer import quantize_energy
from mrfcli.errors import UnsupportedEnergyError
from mrfcli.flow.cut import MinCutProblem
from mrfcli.solvers import memory
from mrfcli.solvers.cuts.binary import BinaryCut
from mrfcli.solvers.protocol import OPTIMAL, Progress, SolverRun, Termination
from mrfcli.solvers.settings import SolverSettings
lazy from mrfcli.solvers.cuts.constraints import enforce_constraints
lazy from mrfcli.solvers.cuts.reductions import CONSTRAINT_TERMS, QuadraticReduction


class NotSubmodularError(UnsupportedEnergyError):
    def __init__(self) -> None:
        super().__init__("mincut", "a submodular energy, with d(0,0) + d(1,1) <= d(0,1) + d(1,0) on each pair", "qpbo")


def run_mincut(energy: Energy, settings: SolverSettings) -> SolverRun:
    if energy.label_count != 2:
        raise UnsupportedEnergyError("mincut", "two labels", "auto")
    if energy.terms or not is_submodular(energy.distance):
        return _run_with_reductions(energy)
    costs = quantize_energy(energy, precise=True)
    memory.check_cut_memory(energy, costs)
    binary = BinaryCut(energy.topology, costs, energy.get_dense_unary())
    return _run_pairwise(binary, binary.cut.solve_in_steps())


def _run_pairwise(binary: BinaryCut, steps: Iterator[None]) -> SolverRun:
    for _ in steps:
        yield Progress("mincut", partial(_estimate_labels, binary.cut))
    costs = binary.costs
    minimum = binary.compute_minimum()
    value = costs.dequantize_energy(minimum, binary.unary_minima.total)
    bound = costs.dequantize_bound(minimum, binary.unary_minima.total)
    yield Progress("mincut", binary.cut.compute_labels, value, bound, is_final=True, is_exact=costs.is_exact)

    def resume_run(nodes: Indices, unary: Costs) -> SolverRun:
        return _run_pairwise(binary, binary.update_and_solve(nodes, unary))

    return Termination("", optimal=True, resume=resume_run if costs.allows_unary_edits else None)


def _run_with_reductions(energy: Energy) -> SolverRun:
    is_constrained = any(isinstance(term, CONSTRAINT_TERMS) for term in energy.terms)
    costs = quantize_energy(energy, precise=True, headroom=8 if is_constrained else 1)
    memory.check_cut_memory(energy, costs)
    reduction = QuadraticReduction(energy, costs)
    if is_submodular(energy.distance) and reduction.builder.is_submodular():
        cut = BinaryCut(energy.topology, costs, energy.get_dense_unary()).cut
        if reduction.builder.variable_count > energy.node_count:
            cut.solve()  # the bulk of the flow is found faster without the auxiliary nodes
        cut = reduction.builder.extend_cut(cut)
    else:
        function = reduction.build_function()  # positive products may cancel against negative ones on the same pair
        if function.products.max(initial=0) > 0:
            raise NotSubmodularError
        cut = function.as_cut(energy.shape)
    for _ in cut.solve_in_steps():
        if not is_constrained:  # otherwise no intermediate labeling is feasible
            yield Progress("mincut", partial(_estimate_labels, cut))
    change = reduction.builder.constant - cut.compute_gain()
    bound = reduction.dequantize_bound(change)
    if not is_constrained:
        yield Progress("mincut", cut.compute_labels, reduction.dequantize_energy(change), bound, is_final=True)
        return OPTIMAL
    stages, mask = enforce_constraints(energy, costs, cut)
    for stage in ("mincut", *stages):
        yield Progress(stage, partial(mask.astype, np.int32), lower_bound=bound, is_final=True)
    return Termination("the constraints hold") if stages else OPTIMAL


def _estimate_labels(cut: MinCutProblem) -> Labels:
    """Label the nodes of an unfinished `cut` by the sign of their excess, or by their side where it is 0."""
    return np.where(cut.excess == 0, cut.get_source_side(), cut.excess > 0).astype(np.int32)
