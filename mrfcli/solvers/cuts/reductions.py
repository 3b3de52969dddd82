"""Reduce higher-order terms to quadratic functions of an expansion move, in which t_i = 1 gives node i a new label.

Minimized over its auxiliary variables, each function is 0 at t = 0 and never below the change in its term.
An energy with two labels is the move from the all-zero labeling to label 1, and there every reduction is exact.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Indices, Labels, Mask
from mrfcli.energy.evaluation import dot_exactly
from mrfcli.energy.model import Energy, Term
from mrfcli.energy.quantization.integer import IntegerCosts
from mrfcli.energy.terms import Connected, Cooccurrence, Envelopes, LabelCosts, Polynomial, Tight
from mrfcli.energy.topology import broadcast_to_edges
from mrfcli.solvers.cuts.binary import compute_terminal_capacities
from mrfcli.solvers.cuts.quadratic import QuadraticBuilder, QuadraticFunction

CONSTRAINT_TERMS = (Connected, Tight)


def add_polynomial(builder: QuadraticBuilder, term: Polynomial) -> None:
    """Add `term` for the move from the all-zero labeling. Below, S is the sum of a monomial's k variables."""
    degrees = term.monomials.sizes
    for degree in np.unique(degrees).tolist():
        monomials = np.flatnonzero(degrees == degree)
        nodes = term.monomials.members[term.monomials.locate_members(monomials)[0]].reshape(-1, degree)
        costs = builder.round_to_integers(term.costs[monomials])
        if degree == 1:
            builder.add_linear(nodes[:, 0], costs)
            continue
        is_negative = (costs < 0) & (degree > 2)
        # For a < 0, a t_1 ... t_k is the minimum over z of a z (S - k + 1).
        _add_auxiliary_products(builder, nodes[is_negative], costs[is_negative], costs[is_negative] * (1 - degree))
        nodes, costs = nodes[~is_negative], costs[~is_negative]
        for first, second in zip(*np.triu_indices(degree, 1), strict=True) if costs.size else ():  # Ishikawa (2011)
            builder.add_products(nodes[:, first], nodes[:, second], costs)
        for level in range(1, (degree + 1) // 2):
            factor = 1 if 2 * level + 1 == degree else 2
            _add_auxiliary_products(builder, nodes, -factor * costs, costs * (2 * level * factor - 1))


def _add_auxiliary_products(builder: QuadraticBuilder, nodes: Indices, slopes: Costs, offsets: Costs) -> None:
    """Add z (slope * S + offset) for each row of `nodes`, with a new auxiliary variable z."""
    degree = nodes.shape[1]
    builder.add_products(builder.add_auxiliary_nodes(offsets).repeat(degree), nodes.ravel(), slopes.repeat(degree))


def add_envelopes(builder: QuadraticBuilder, term: Envelopes, labels: Labels, label: int) -> None:
    """Add f_1 + sum of z_k (f_k+1 - f_k) with z_k >= z_k+1, over lines f_k whose slopes in each t_i decrease with k."""
    values = term.evaluate_lines(labels)
    lines, slopes = _select_active_lines(term, values, label)
    cliques = term.lines.group_indices[lines]
    values = builder.round_to_integers(values[lines])
    is_first = np.diff(cliques, prepend=-1) > 0
    builder.constant += int(values[is_first].sum() - np.minimum.reduceat(values, np.flatnonzero(is_first)).sum())

    def compute_coefficients(selected: Indices) -> tuple[Indices, Indices, Costs]:
        """Return, per node of each `selected` line's clique: the node, the index in `selected`, and the slope in t."""
        members, index = term.cliques.locate_members(cliques[selected])
        nodes = term.cliques.members[members]
        line_labels = term.lines.members[lines[selected]][index]
        changes_count = np.where(line_labels == label, labels.take(nodes) != label, labels.take(nodes) == line_labels)
        coefficients = slopes[selected][index] * term.weights[members] * changes_count
        return nodes, index, builder.round_to_integers(coefficients, use_count=2)

    builder.add_linear(*compute_coefficients(np.flatnonzero(is_first))[::2])
    later = np.flatnonzero(~is_first)
    auxiliaries = builder.add_auxiliary_nodes(values[later] - values[later - 1])
    nodes, index, current = compute_coefficients(later)
    _, _, previous = compute_coefficients(later - 1)
    # Either arc direction is correct. This choice cancels the linear costs of f_1, which reduces the flow.
    from_node, to_node = (current != previous) & (previous > 0), (current != previous) & (previous <= 0)
    builder.add_products(nodes[from_node], auxiliaries[index[from_node]], (current - previous)[from_node])
    builder.add_products(auxiliaries[index[to_node]], nodes[to_node], (current - previous)[to_node])
    chained = np.flatnonzero(np.diff(later) == 1)
    big_m = builder.round_to_integers(term.lines.sum_by_group(term.get_cost_magnitudes()), use_count=0) // 4 + 1
    builder.add_arcs(auxiliaries[chained + 1], auxiliaries[chained], big_m[cliques[later[chained]]])


def _select_active_lines(term: Envelopes, values: Costs, label: int) -> tuple[Indices, Costs]:
    """Return the lines that the move uses and their slopes in t, sorted by clique and then by decreasing slope.

    They are the constant lines, those of `label`, and those of the other label with the minimum in `values`.
    """
    lines = term.lines
    is_other = (lines.members != label) & (term.slopes != 0)
    min_lines = np.lexsort((values, ~is_other, lines.group_indices))[lines.indptr[:-1]]
    active = np.flatnonzero(~is_other | (lines.members == lines.members[min_lines][lines.group_indices]))
    slopes = np.where(is_other, -term.slopes, term.slopes)[active]
    order = np.lexsort((-slopes, lines.group_indices[active]))
    return active[order], slopes[order]


class LabelCostChange(NamedTuple):
    """The change in label costs and co-occurrence costs under a move."""

    activation_cost: float  # applies if any node moves
    subsets: Mask  # (S, L)
    savings: Costs  # (S,): each applies if all nodes with a label of its subset move


def compute_label_cost_change(terms: Iterable[Term], is_used: Mask, label: int) -> LabelCostChange:
    activation_cost = 0
    subsets, savings = [np.zeros((0, len(is_used)), bool)], [np.zeros(0, np.int64)]
    is_other = is_used & (np.arange(len(is_used)) != label)
    for term in terms:
        if isinstance(term, LabelCosts):
            members = np.zeros((len(term.costs), len(is_used)), bool)
            members[term.subsets.group_indices, term.subsets.members] = True
            is_active = (members & is_used).any(1)
            activation_cost += term.costs[members[:, label] & ~is_active].sum()
            subsets.append(members[is_active & ~members[:, label]])
            savings.append(term.costs[is_active & ~members[:, label]])
        elif isinstance(term, Cooccurrence):
            if not is_used[label]:
                activation_cost += term.matrix[label, label] + term.matrix[label, is_other].sum()
            pair_costs = term.matrix @ is_other - term.matrix.diagonal()  # either label of a pair saves half its cost
            half_costs = pair_costs / 2 if pair_costs.dtype.kind == "f" else pair_costs // 2
            subsets.append(np.eye(len(is_used), dtype=bool)[is_other])
            savings.append((term.matrix.diagonal() + term.matrix[label] + half_costs)[is_other])
    return LabelCostChange(activation_cost, np.concatenate(subsets), np.concatenate(savings))


def add_label_cost_savings(builder: QuadraticBuilder, subsets: Mask, savings: Costs, labels: Labels) -> None:
    """Add -saving * z for the integer `savings`, where z = 1 forces all nodes with a label of the subset to move."""
    for subset, saving, auxiliary in zip(subsets, savings, builder.add_auxiliary_nodes(-savings), strict=True):
        nodes = np.flatnonzero(subset.take(labels))
        builder.add_arcs(auxiliary, nodes, np.full(len(nodes), saving))


def _reduce_binary_terms(terms: Iterable[Term], shape: tuple[int, ...], scale: float) -> QuadraticBuilder:
    """Reduce the `terms` of a binary energy, minus their cost at the all-zero labeling. Constraints are skipped."""
    zeros = np.zeros(shape, np.int32)
    builder = QuadraticBuilder(zeros.size, scale)
    for term in terms:
        if isinstance(term, Polynomial):
            add_polynomial(builder, term)
        elif isinstance(term, Envelopes):
            add_envelopes(builder, term, zeros, 1)
    change = compute_label_cost_change(terms, np.array([True, False]), 1)
    if cost := int(builder.round_to_integers(change.activation_cost)):  # cost * z, where any t_i = 1 forces z = 1
        auxiliary = builder.add_auxiliary_nodes(np.array([cost]))
        builder.add_arcs(np.arange(zeros.size), auxiliary, np.full(zeros.size, cost))
    if change.savings.any():
        add_label_cost_savings(builder, change.subsets, builder.round_to_integers(change.savings), zeros)
    return builder


class QuadraticReduction:
    """A binary energy as its cost at t = 0, minus excess . t, plus the edges, plus the reduced terms in `builder`."""

    def __init__(self, energy: Energy, costs: IntegerCosts) -> None:
        self.energy = energy
        self.costs = costs
        self.builder = _reduce_binary_terms(energy.terms, energy.shape, costs.scale)
        self._terminals = compute_terminal_capacities(costs, energy.get_dense_unary())
        self._zero_labeling_cost = self._terminals.zero_labeling_cost
        if costs.distance[..., 0, 0].any():
            self._zero_labeling_cost += int(dot_exactly(costs.weights, self._get_edge_entries(0, 0)))
        zeros = np.zeros(energy.shape, np.int32)
        term_costs = sum(term.evaluate(zeros) for term in energy.terms if not isinstance(term, CONSTRAINT_TERMS))
        self._offset = self._terminals.unary_minima.total + term_costs

    def _get_edge_entries(self, row: int, column: int) -> Costs:
        return broadcast_to_edges(self.energy.topology, self.costs.distance[..., row, column].astype(np.int64))

    def dequantize_bound(self, change: int, divisor: int = 1) -> float:
        """Return the bound in the model's units, if no labeling is below the energy at t = 0 + `change` / `divisor`."""
        bound = self.costs.dequantize_bound(self._zero_labeling_cost * divisor + change, self._offset, divisor)
        return bound - self.builder.rounding_error

    def dequantize_energy(self, change: int) -> float:
        return self.costs.dequantize_energy(self._zero_labeling_cost + change, self._offset)

    def build_function(self) -> QuadraticFunction:
        """Add the unary and pairwise costs to `builder`, and return the complete function. Call this only once."""
        topology, weights = self.energy.topology, self.costs.weights
        edge_costs = (weights * self._get_edge_entries(row, column) for row, column in np.ndindex(2, 2))
        d00, d01, d10, d11 = map(topology.list_edge_values, edge_costs)
        tails, heads = topology.list_edges().T
        self.builder.add_linear(np.arange(self.energy.node_count), -self._terminals.excess.astype(np.int64))
        self.builder.add_linear(tails, d10 - d00)
        self.builder.add_linear(heads, d01 - d00)
        self.builder.add_products(tails, heads, d00 + d11 - d01 - d10)
        return self.builder.build_function()
