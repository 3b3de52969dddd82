"""Alpha-expansion (Boykov et al., 2001) with a new cut per move, for any pairwise tables, envelopes and label costs.

A move is optimal if the distance is a metric and the terms are robust P^n or label costs. Otherwise it
minimizes an upper bound that is tight at the current labeling, so the energy never increases.
"""

from collections.abc import Generator
from functools import partial

import numpy as np

from mrfcli.arrays import Costs, Labels, Mask, ensure_contiguous
from mrfcli.energy.distance import flatten_distance
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.integer import quantize_cost, quantize_energy
from mrfcli.energy.terms import Cooccurrence, Envelopes, LabelCosts
from mrfcli.energy.terms.label_costs import find_used_labels
from mrfcli.errors import UnsupportedEnergyError
from mrfcli.flow.cut import MinCutProblem
from mrfcli.jit import kernel
from mrfcli.runtime.threads import map_ranges
from mrfcli.solvers import memory
from mrfcli.solvers.cuts import reductions
from mrfcli.solvers.cuts.quadratic import QuadraticBuilder
from mrfcli.solvers.moves.fusion import build_fusion_cut, compute_fusion_tables
from mrfcli.solvers.protocol import LOCAL_OPTIMUM, PASS_LIMIT, Progress, SolverRun
from mrfcli.solvers.settings import SolverSettings


def can_expand(energy: Energy) -> bool:
    return all(
        isinstance(term, LabelCosts | Cooccurrence)
        or (isinstance(term, Envelopes) and (energy.label_count == 2 or term.slopes.max(initial=0) <= 0))
        for term in energy.terms
    )


@kernel
def transpose_unary(unary: Costs, scale: float, ceiling: float, by_label: Costs, start: int, stop: int) -> None:
    """Quantize the (N, L) array `unary` into the (L, N) array `by_label`."""
    for node in range(start, stop):
        min_cost = unary[node, 0]
        for cost in unary[node]:
            min_cost = min(min_cost, cost)
        for label, cost in enumerate(unary[node]):
            by_label[label, node] = quantize_cost(cost, min_cost, scale, ceiling)


class AlphaExpansion:
    def __init__(self, energy: Energy, labels: Labels) -> None:
        self.energy = energy
        self.costs = costs = quantize_energy(energy, headroom=4)
        memory.check_expansion_memory(energy, costs.dtype.itemsize)
        self._unary = np.empty((energy.label_count, energy.node_count), costs.dtype)
        unary = ensure_contiguous(energy.get_dense_unary()).reshape(energy.node_count, -1)
        transpose = partial(transpose_unary, unary, float(costs.scale), float(costs.ceiling), self._unary)
        map_ranges(transpose, energy.node_count, (1 << 18) // energy.label_count)
        self._distance = flatten_distance(costs.distance, costs.weights.ndim, costs.dtype)
        self._tables = np.zeros((*costs.weights.shape, 2, 2), costs.dtype)
        self.set_labels(labels)

    def set_labels(self, labels: Labels) -> None:
        self.labels = labels.copy()
        self._current_unary = self._unary[labels.ravel(), np.arange(labels.size)]

    def _build_pairwise_cut(self, label: int) -> MinCutProblem:
        topology = self.energy.topology
        proposal = np.full_like(self.labels, label)
        compute_fusion_tables(topology, self.costs.weights, self._distance, self.labels, proposal, self._tables)
        unary_gain = (self._current_unary - self._unary[label]).reshape(topology.shape)
        return build_fusion_cut(topology, unary_gain, self._tables)

    def expand_label(self, label: int) -> Generator[None, None, bool]:
        """Apply the expansion move for `label`, and return whether any node changed."""
        builder = QuadraticBuilder(self.energy.node_count, self.costs.scale)
        for term in self.energy.terms:
            if isinstance(term, Envelopes):
                reductions.add_envelopes(builder, term, self.labels, label)
        cut = builder.extend_cut(self._build_pairwise_cut(label))
        yield from cut.solve_in_steps()
        constant = builder.constant
        if any(isinstance(term, LabelCosts | Cooccurrence) for term in self.energy.terms):
            is_used = find_used_labels(self.labels, self.energy.label_count)
            activation_cost, subsets, savings = reductions.compute_label_cost_change(self.energy.terms, is_used, label)
            cut = yield from self._add_savings(cut, subsets, builder.round_to_integers(savings))
            constant += int(builder.round_to_integers(activation_cost))
        if constant - cut.compute_gain() >= 0:
            return False
        moved = np.flatnonzero(cut.get_source_side() & (self.labels != label))
        self.labels.flat[moved] = label
        self._current_unary[moved] = self._unary[label, moved]
        return bool(moved.size)

    def _add_savings(self, cut: MinCutProblem, subsets: Mask, savings: Costs) -> Generator[None, None, MinCutProblem]:
        """Add an auxiliary node to the solved `cut` for each attainable label cost saving, and solve again.

        A saving requires all nodes with a label of its subset to move, and moving the nodes of one label costs at
        least their deficits. While those exceed all the savings that depend on the label, none of them is attainable.
        """
        is_pending = savings > 0
        while is_pending.any():
            deficits = -np.bincount(self.labels.ravel(), np.minimum(cut.excess, 0).ravel(), self.energy.label_count)
            is_label_kept = deficits >= savings[is_pending] @ subsets[is_pending]
            is_attainable = is_pending & ~(subsets & is_label_kept).any(1)
            if not is_attainable.any():
                break
            builder = QuadraticBuilder(cut.node_count, 1)
            reductions.add_label_cost_savings(builder, subsets[is_attainable], savings[is_attainable], self.labels)
            cut = builder.extend_cut(cut)
            is_pending &= ~is_attainable
            yield from cut.solve_in_steps()
        return cut

    def run(self, passes: int) -> SolverRun:
        label_count = self.energy.label_count
        converged_count = 0  # of consecutive labels whose expansion cannot improve the current labeling
        for iteration in range(passes * label_count):
            label = iteration % label_count
            progress = Progress("expansion", self.labels.copy, fraction_done=label / label_count)
            steps = self.expand_label(label)
            try:
                while True:
                    next(steps)
                    yield progress
            except StopIteration as end:
                converged_count = 1 if end.value else converged_count + 1
            yield progress._replace(energy=self.energy.evaluate(self.labels)) if label == label_count - 1 else progress
            if converged_count == label_count:
                return LOCAL_OPTIMUM
        return PASS_LIMIT


def run_expansion(energy: Energy, settings: SolverSettings, start: Labels | None = None) -> SolverRun:
    if not can_expand(energy):
        raise UnsupportedEnergyError("expansion", "terms that are label costs, or envelopes with slopes <= 0", "auto")
    labels = np.zeros(energy.shape, np.int32) if start is None else start
    return AlphaExpansion(energy, labels).run(settings.passes)
