"""A binary pairwise energy as a dynamic graph cut: its unary costs can be replaced while the flow is reused.

Every solver that cuts one network more than once does so through `BinaryCut`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Indices
from mrfcli.energy.quantization.integer import IntegerCosts, UnaryMinima, quantize_cost
from mrfcli.energy.topology import Topology
from mrfcli.jit import kernel
from mrfcli.runtime.threads import map_ranges
from mrfcli.solvers.cuts.arcs import build_edge_cut

NODES_PER_TASK = 1 << 17


class TerminalCapacities(NamedTuple):
    excess: Costs  # per node: the quantized cost of label 0 minus that of label 1
    zero_labeling_cost: int  # the unary cost of the all-zero labeling, above the minima
    unary_minima: UnaryMinima


def compute_terminal_capacities(costs: IntegerCosts, unary: Costs, add_to: Costs | None = None) -> TerminalCapacities:
    """Quantize the (..., 2) array `unary` with the scale and ceiling of `costs`, and add the excess to `add_to`."""
    flat = unary.ravel()
    excess, minima = np.empty(unary.size // 2, costs.dtype), np.empty(unary.size // 2, unary.dtype)
    scale, ceiling = float(costs.scale), float(costs.ceiling)

    def fill_range(start: int, stop: int) -> int:
        part = excess[start:stop]
        zero_cost = fill_terminal_capacities(flat[2 * start : 2 * stop], scale, ceiling, part, minima[start:stop])
        if add_to is not None:
            add_to[start:stop] += part
        return zero_cost

    return TerminalCapacities(excess, sum(map_ranges(fill_range, len(excess), NODES_PER_TASK)), UnaryMinima(minima))


@kernel
def fill_terminal_capacities(unary: Costs, scale: float, ceiling: float, excess: Costs, minima: Costs) -> int:
    positive_sum = 0
    for node in range(len(excess)):
        cost_0, cost_1 = unary[2 * node], unary[2 * node + 1]
        minima[node] = min(cost_0, cost_1)
        difference = int(quantize_cost(max(cost_0, cost_1), min(cost_0, cost_1), scale, ceiling))
        excess[node] = difference if cost_0 > cost_1 else -difference
        positive_sum += difference if cost_0 > cost_1 else 0
    return positive_sum


class BinaryCut:
    def __init__(self, topology: Topology, costs: IntegerCosts, unary: Costs) -> None:
        self.costs = costs
        self.cut, self._edge_constant = build_edge_cut(topology, costs.weights, costs.distance)
        self._excess = self.cut.excess.reshape(-1)
        terminals = compute_terminal_capacities(costs, unary, self._excess)
        self._unary_excess, self._unary_constant, self.unary_minima = terminals

    def replace_unary(self, unary: Costs, forced_zero: Indices | None = None) -> None:
        """Replace all unary costs. The nodes `forced_zero` cannot take label 1, which invalidates `compute_minimum`."""
        self._excess -= self._unary_excess
        self._unary_excess, self._unary_constant, self.unary_minima = compute_terminal_capacities(self.costs, unary)
        if forced_zero is not None:
            self._unary_excess[forced_zero] = -self.costs.ceiling
        self._excess += self._unary_excess

    def update_and_solve(self, nodes: Indices, unary: Costs) -> Iterator[None]:
        """Set the (n, 2) costs `unary` on the distinct `nodes` of a solved cut, and solve again locally."""
        old, new = self._unary_excess[nodes], compute_terminal_capacities(self.costs, unary)
        self._unary_constant += new.zero_labeling_cost - int(np.maximum(old, 0).sum())
        self.unary_minima.update(nodes, unary.min(1))
        self._unary_excess[nodes] = new.excess
        self._excess[nodes] = self._excess[nodes] - old + new.excess
        return self.cut.solve_in_steps(nodes)

    def compute_minimum(self) -> int:
        """Return the minimum quantized energy of a solved cut: the all-zero labeling's, minus the cut's gain."""
        return self._edge_constant + self._unary_constant - self.cut.compute_gain()
