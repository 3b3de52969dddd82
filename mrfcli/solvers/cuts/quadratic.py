"""Quadratic pseudo-Boolean functions with integer costs, of an energy's nodes followed by auxiliary variables."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Costs, Indices, Shape
from mrfcli.flow.cut import MinCutProblem


class QuadraticFunction(NamedTuple):
    """constant + sum of linear * t + sum over distinct pairs of product * t_i * t_j."""

    constant: int
    linear: Costs
    pairs: Indices
    products: Costs

    def evaluate(self, bits: Costs) -> int:
        are_both_set = bits[self.pairs[:, 0]] & bits[self.pairs[:, 1]]
        return self.constant + int(self.linear @ bits) + int(self.products @ are_both_set)

    def as_cut(self, shape: Shape) -> MinCutProblem:
        """Return the cut without `constant`, by q t_i t_j = q t_i - q t_i (1 - t_j). All products must be negative."""
        costs = self.linear.copy()
        np.add.at(costs, self.pairs[:, 0], self.products)
        return MinCutProblem.from_arcs(-costs, self.pairs, -self.products, 0, shape)

    def compute_symmetric_linear(self) -> Costs:
        """Return v in 2 (f - constant) = v . t + sum of |product| [frustrated] - sum of the positive products.

        A pair is frustrated if t_i != t_j under a negative product, or t_i = t_j under a positive one.
        """
        coefficients = 2 * self.linear
        np.add.at(coefficients, self.pairs.ravel(), self.products.repeat(2))
        return coefficients


class QuadraticBuilder:
    """Accumulates the reductions of terms. Every cost that is added must come from `round_to_integers`."""

    def __init__(self, node_count: int, scale: float) -> None:
        self.node_count = self.variable_count = node_count
        self.scale = scale
        self.constant = 0
        self.rounding_error = 0.0  # in the model's units: a bound on the change in any value
        self._linear: list[tuple[Indices, Costs]] = []
        self._pairs: list[Indices] = [np.zeros((0, 2), np.int32)]
        self._products: list[Costs] = [np.zeros(0, np.int64)]

    def round_to_integers(self, costs: ArrayLike, use_count: int = 1) -> Costs:
        """Scale and round `costs`, each of which will be added `use_count` times."""
        scaled = np.multiply(costs, self.scale)
        if scaled.dtype.kind == "f":
            self.rounding_error += float((abs(scaled - np.rint(scaled)) * use_count).sum()) / self.scale
            scaled = np.rint(scaled)
        return np.asarray(scaled, np.int64)

    def add_auxiliary_nodes(self, costs: Costs) -> Indices:
        nodes = np.arange(self.variable_count, self.variable_count + len(costs))
        self.variable_count += len(costs)
        self.add_linear(nodes, costs)
        return nodes

    def add_linear(self, nodes: Indices, costs: Costs) -> None:
        self._linear.append((nodes, costs))

    def add_products(self, tails: Indices, heads: Indices, costs: Costs) -> None:
        pairs = np.empty((len(costs), 2), np.int32)
        pairs[:, 0], pairs[:, 1] = tails, heads
        self._pairs.append(pairs)
        self._products.append(costs)

    def add_arcs(self, tails: Indices, heads: Indices, costs: Costs) -> None:
        """Add costs * t_tail * (1 - t_head)."""
        self.add_linear(np.broadcast_to(tails, costs.shape), costs)
        self.add_products(tails, heads, -costs)

    def is_submodular(self) -> bool:
        """Return whether no product is positive. Duplicate pairs are not merged, so False is inconclusive."""
        return all(products.max(initial=0) <= 0 for products in self._products)

    def _sum_linear(self) -> Costs:
        total = np.zeros(self.variable_count, np.int64)
        for nodes, costs in self._linear:
            np.add.at(total, nodes, costs)
        return total

    def extend_cut(self, cut: MinCutProblem) -> MinCutProblem:
        """Return `cut` plus this submodular function without its constant, converted as in `as_cut`."""
        if not self._linear and len(self._pairs) == 1:
            return cut
        pairs, products = np.concatenate(self._pairs), np.concatenate(self._products)
        costs = self._sum_linear()
        np.add.at(costs, pairs[:, 0], products)
        return cut.with_auxiliary_nodes(-costs, pairs, -products)

    def build_function(self) -> QuadraticFunction:
        """Merge duplicate pairs, and drop those whose products cancel."""
        pairs = np.concatenate(self._pairs).astype(np.int64)
        keys = np.minimum(*pairs.T) * self.variable_count + np.maximum(*pairs.T)
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        products = np.add.reduceat(np.concatenate(self._products)[order], starts)
        unique_pairs = pairs[order[starts[products != 0]]].astype(np.int32)
        return QuadraticFunction(self.constant, self._sum_linear(), unique_pairs, products[products != 0])
