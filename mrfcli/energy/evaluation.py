"""The cost of a labeling: exact for integer costs, and in float64 otherwise."""

from typing import Any

import numpy as np

from mrfcli.arrays import Costs, Labels, ensure_contiguous
from mrfcli.energy.distance import FlatDistance, flatten_distance, get_distance, has_zero_diagonal
from mrfcli.energy.topology import FlatTopology, Topology, get_edge_range, get_endpoints
from mrfcli.jit import as_pointers, kernel
from mrfcli.runtime.threads import map_ranges

EDGES_PER_TASK = 1 << 19
NODES_PER_TASK = 1 << 19


def gather_costs(costs: Costs, labels: Labels) -> Costs:
    """Return costs[node, labels[node]] for each node, in the shape of `labels`."""
    gathered = np.empty(labels.size, costs.dtype)
    arrays = ensure_contiguous(costs).ravel(), ensure_contiguous(labels, np.int32).ravel(), gathered
    map_ranges(lambda start, stop: gather_cost_range(*arrays, start, stop), labels.size, NODES_PER_TASK)
    return gathered.reshape(labels.shape)


@kernel
def gather_cost_range(costs: Costs, labels: Labels, gathered: Costs, start: int, stop: int) -> None:
    label_count = len(costs) // len(labels)
    costs, labels, gathered = as_pointers(costs), as_pointers(labels), as_pointers(gathered)
    for node in range(start, stop):
        gathered[node] = costs[node * label_count + labels[node]]


def compute_pairwise_cost(topology: Topology, weights: Costs, distance: Costs, labels: Labels) -> float:
    zero = 0.0 if "f" in (weights.dtype.kind, distance.dtype.kind) else 0
    edges = topology.to_flat_topology()
    tables = flatten_distance(distance, weights.ndim, distance.dtype if distance.ndim > 2 else np.result_type(zero))
    weights, labels = weights.ravel(), ensure_contiguous(labels).ravel()
    skip_equal = distance.ndim == 2 and has_zero_diagonal(distance)

    def sum_range(*span: int) -> float:
        total, magnitude = sum_edges(edges, weights, tables, labels, skip_equal, zero, span)
        if isinstance(zero, float) or magnitude < 2**62:
            return total
        # int64 may have overflowed, so interpret the kernel with Python's unbounded integers.
        object_tables = tables._replace(values=tables.values.astype(object))
        return _sum_edges(edges, weights.astype(object), object_tables, labels, skip_equal, zero, span)[0]

    return sum(map_ranges(sum_range, edges.group_size, EDGES_PER_TASK // max(edges.group_count, 1)), zero)


def _sum_edges(
    edges: FlatTopology, weights: Costs, tables: FlatDistance, labels: Labels, skip_equal: bool, zero: Any, span: Any
) -> tuple[float, float]:
    """Return the cost, in the type of `zero`, and the absolute cost of the edges in `span` = (start, stop)."""
    edges, weights, tables, labels = as_pointers(edges), as_pointers(weights), as_pointers(tables), as_pointers(labels)
    total = zero
    magnitude = 0.0
    for group in range(edges.group_count):
        for index in get_edge_range(edges, group, span[0], span[1]):
            tail, head = get_endpoints(edges, group, index)
            if skip_equal and labels[tail] == labels[head]:
                continue
            weight = zero + weights[group * edges.group_size + index]
            distance = get_distance(tables, group, index, labels[tail], labels[head])
            if weight != 0 and distance != 0:  # 0 * inf counts as 0
                total += weight * distance
                magnitude += float(weight) * abs(float(distance))
    return total, magnitude


sum_edges = kernel(_sum_edges)


def _compute_max_magnitude(integers: Costs) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def sum_exactly(costs: Costs) -> float:
    if costs.dtype.kind == "f":
        return float(costs.sum(dtype=np.float64))
    fits_int64 = costs.itemsize <= 4 or _compute_max_magnitude(costs) * costs.size < 2**63
    return int(np.add.reduce(costs, None, np.int64 if fits_int64 else object))


def dot_exactly(weights: Costs, distances: Costs) -> float:
    if "f" in (weights.dtype.kind, distances.dtype.kind):
        is_nonzero = (weights != 0) & (distances != 0)  # 0 * inf counts as 0
        return sum_exactly(weights[is_nonzero].astype(np.float64) * distances[is_nonzero])
    max_total = _compute_max_magnitude(weights) * _compute_max_magnitude(distances) * weights.size
    dtype = np.int64 if max_total < 2**63 else object
    return int((weights.astype(dtype) * distances.astype(dtype)).sum())
