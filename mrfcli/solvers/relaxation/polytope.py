"""An energy as a linear program over the local polytope.

Variable i * L + a is the indicator that node i has label a. Each edge and factor has a variable per table entry, and
those marginalize to the indicators of each of its nodes. Forbidden entries are fixed at 0, with no coefficients.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Array, Floats, Indices
from mrfcli.energy.model import Energy, Term
from mrfcli.energy.terms import Cooccurrence, Envelopes, Factors, LabelCosts, Polynomial
from mrfcli.energy.terms.groups import RaggedArray


class LinearProgram(NamedTuple):
    """Minimize costs . x + constant, for 0 <= x <= upper and row_lower <= A x <= row_upper. A is in CSC format."""

    costs: Floats
    constant: float
    upper: Floats
    row_lower: Floats
    row_upper: Floats
    starts: Indices
    rows: Indices
    values: Floats


def count_variables(energy: Energy) -> int:
    """Estimate the size of the program. A term with more rows than variables counts its rows."""
    label_count = energy.label_count
    total = energy.node_count * label_count + int(np.count_nonzero(energy.weights)) * label_count**2
    for term in energy.terms:
        match term:
            case Factors():
                total += term.costs.size
            case Envelopes():
                total += int(term.cliques.sizes @ term.lines.sizes) * label_count
            case Polynomial():
                total += term.monomials.members.size
            case LabelCosts():
                total += energy.node_count * term.subsets.members.size
            case Cooccurrence():
                total += (energy.node_count + label_count) * label_count
    return total


class LocalPolytopeBuilder:
    def __init__(self, energy: Energy) -> None:
        self.node_count, self.label_count = energy.node_count, energy.label_count
        self._costs: list[Floats] = []
        self._limits: list[Floats] = []
        self._entries: list[Array] = []
        unary = energy.get_dense_unary().reshape(energy.node_count, -1).astype(np.float64)
        self._constant = float(unary.min(1).sum())
        self.indicators = self.add_variables(unary - unary.min(1, keepdims=True))
        self.add_coefficients(self.add_rows((energy.node_count, 1), 1, 1), self.indicators, 1)
        self._add_edges(energy)
        for term in energy.terms:
            self._add_term(term)

    def add_variables(self, costs: ArrayLike) -> Indices:
        start = sum(map(len, self._costs))
        self._costs.append(np.ravel(costs).astype(np.float64))
        return np.arange(start, start + np.size(costs)).reshape(np.shape(costs))

    def add_rows(self, shape: tuple[int, ...], lower: ArrayLike, upper: ArrayLike) -> Indices:
        start = sum(limits.shape[1] for limits in self._limits)
        limits = np.stack([np.broadcast_to(limit, shape).ravel() for limit in (lower, upper)])
        self._limits.append(limits.astype(np.float64))
        return np.arange(start, start + limits.shape[1]).reshape(shape)

    def add_coefficients(self, rows: Indices, variables: Indices, value: float) -> None:
        triplets = np.stack([array.ravel() for array in np.broadcast_arrays(rows, variables, value)])
        self._entries.append(triplets.astype(np.int32))

    def _add_marginalization_rows(self, nodes: Indices) -> Indices:
        """Add a row per node and label, in which the variables added later must sum to that indicator."""
        rows = self.add_rows((len(nodes), self.label_count), 0, 0)
        self.add_coefficients(rows, self.indicators[nodes], -1)
        return rows

    def _add_edges(self, energy: Energy) -> None:
        edges, weights = energy.list_weighted_edges()
        tables = energy.as_graph().distance[weights > 0] if energy.distance.ndim > 2 else energy.distance
        edges, weights = edges[weights > 0], weights[weights > 0].astype(np.float64)
        costs = np.zeros((len(edges), *tables.shape[-2:]))
        pairs = self.add_variables(np.multiply(weights[:, None, None], tables, out=costs, where=tables != 0))
        self.add_coefficients(self._add_marginalization_rows(edges[:, 0])[:, :, None], pairs, 1)
        self.add_coefficients(self._add_marginalization_rows(edges[:, 1])[:, None, :], pairs, 1)

    def _add_term(self, term: Term) -> None:
        match term:
            case Factors():
                variables = RaggedArray(term.starts, self.add_variables(term.costs))
                factors = term.scopes.group_indices
                entries, members = variables.locate_members(factors)
                labels = (entries - term.starts[factors[members]]) // term.strides[members] % term.lengths[members]
                rows = self._add_marginalization_rows(term.scopes.members)
                self.add_coefficients(rows[members, labels], variables.members[entries], 1)
            case Polynomial():  # a product of k indicators is at most each, and at least their sum - (k - 1)
                products = self.add_variables(term.costs)
                indicators = self.indicators[term.monomials.members, 1]
                self._add_inequalities(indicators, products[term.monomials.group_indices])
                rows = self.add_rows(products.shape, 1 - term.monomials.sizes, np.inf)
                self.add_coefficients(rows, products, 1)
                self.add_coefficients(rows[term.monomials.group_indices], indicators, -1)
            case Envelopes():
                self._add_envelopes(term)
            case LabelCosts():  # a subset's variable is at least the sum of its labels' indicators at each node
                rows = self.add_rows((len(term.costs), self.node_count), 0, np.inf)
                self.add_coefficients(rows, self.add_variables(term.costs)[:, None], 1)
                self.add_coefficients(rows[term.subsets.group_indices], self.indicators[:, term.subsets.members].T, -1)
            case Cooccurrence():  # the variable of the pair (a, b) is at least used[a] + used[b] - 1
                used = self.add_variables(term.matrix.diagonal())
                pairs = np.nonzero(np.triu(term.matrix, 1))
                self._add_inequalities(used, self.indicators)
                rows = self.add_rows(pairs[0].shape, -1, np.inf)
                self.add_coefficients(rows, self.add_variables(term.matrix[pairs]), 1)
                self.add_coefficients(rows, used[np.stack(pairs)], -1)

    def _add_inequalities(self, larger: Indices, smaller: Indices) -> None:
        rows = self.add_rows(np.broadcast_shapes(larger.shape, smaller.shape), 0, np.inf)
        self.add_coefficients(rows, larger, 1)
        self.add_coefficients(rows, smaller, -1)

    def _add_envelopes(self, term: Envelopes) -> None:
        """Let each clique select one line, with a copy of its nodes' indicators for each line."""
        selectors = self.add_variables(term.offsets)
        self.add_coefficients(self.add_rows(term.cliques.sizes.shape, 1, 1)[term.lines.group_indices], selectors, 1)
        members, lines = term.cliques.locate_members(term.lines.group_indices)
        is_counted = term.lines.members[lines, None] == np.arange(self.label_count)
        copies = self.add_variables(np.where(is_counted, (term.slopes[lines] * term.weights[members])[:, None], 0))
        self.add_coefficients(self._add_marginalization_rows(term.cliques.members)[members], copies, 1)
        rows = self.add_rows(lines.shape, 0, 0)
        self.add_coefficients(rows[:, None], copies, 1)
        self.add_coefficients(rows, selectors[lines], -1)

    def build_program(self) -> LinearProgram:
        costs = np.concatenate(self._costs)
        rows, variables, values = np.hstack(self._entries)
        is_allowed = costs < np.inf
        order = np.flatnonzero(is_allowed[variables])
        order = order[np.argsort(variables[order], kind="stable")]
        starts = np.concatenate([[0], np.bincount(variables[order], minlength=len(costs)).cumsum()]).astype(np.int32)
        matrix = starts, rows[order], values[order].astype(np.float64)
        row_lower, row_upper = np.hstack(self._limits)
        upper = is_allowed.astype(np.float64)
        return LinearProgram(np.where(is_allowed, costs, 0), self._constant, upper, row_lower, row_upper, *matrix)
