"""Bounds on every value that a kernel computes.

Let P be the maximum pairwise cost of one edge, and D the maximum sum of such costs at one node plus the magnitudes of
the higher-order terms. A label whose unary cost exceeds the node's minimum by more than D is never optimal, so unary
costs, inf included, are truncated at D + 1. Beliefs, messages, capacities and excesses then stay within 2D + P + 2.
"""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Floats, Indices
from mrfcli.energy.distance import compute_table_ranges
from mrfcli.energy.model import Energy
from mrfcli.energy.topology import Graph
from mrfcli.jit import as_pointers, kernel


class ValueBounds(NamedTuple):
    node_total: float  # D
    extent: float  # 2D + P


def compute_value_bounds(energy: Energy, weights: Costs, distance: Costs, term_scale: float = 1) -> ValueBounds:
    """Return the bounds of `energy` with these `weights`, this nonnegative `distance`, and its terms scaled."""
    _, maxima = compute_table_ranges(distance)
    if isinstance(graph := energy.topology, Graph):
        node_total, max_edge = sum_at_nodes(graph.endpoints.ravel(), weights, maxima.ravel(), np.zeros(graph.shape))
    else:  # assume that one node has each offset's maximum edge in both directions
        per_offset = [_find_max_cost(group, maxima[k] if maxima.ndim else maxima) for k, group in enumerate(weights)]
        node_total = 2 * sum(per_offset)
        max_edge = max(per_offset, default=0)
    for term in energy.terms:
        node_total += term_scale * float(term.get_cost_magnitudes().sum(dtype=np.float64))
    return ValueBounds(node_total, 2 * node_total + max_edge)


def _find_max_cost(weights: Costs, maxima: Costs) -> float:
    """Return the maximum of `weights` * `maxima`, where 0 * inf counts as 0."""
    if maxima.ndim:
        is_positive = (weights > 0) & (maxima > 0)
        return float(np.multiply(weights, maxima, np.zeros(weights.shape), where=is_positive, dtype=np.float64).max())
    max_weight: float = weights.max().item()
    return max_weight * maxima.item() if max_weight and maxima else 0


@kernel
def sum_at_nodes(endpoints: Indices, weights: Costs, maxima: Costs, totals: Floats) -> tuple[float, float]:
    """Return D and P of a graph. `maxima` has the table maximum of each edge, or one for all; `totals` is zeros."""
    stride = len(maxima) > 1
    endpoints, maxima, sums = as_pointers(endpoints), as_pointers(maxima), as_pointers(totals)
    node_total = max_edge = 0.0
    for edge, weight in enumerate(weights):
        if weight > 0 and maxima[edge * stride] > 0:
            cost = np.float64(weight) * maxima[edge * stride]
            sums[endpoints[2 * edge]] += cost
            sums[endpoints[2 * edge + 1]] += cost
            max_edge = cost if cost > max_edge else max_edge
    for total in totals:
        node_total = total if total > node_total else node_total
    return node_total, max_edge
