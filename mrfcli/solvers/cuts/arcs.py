"""Convert 2 x 2 cost tables to the arcs of a cut. The source side takes label 1.

With t = the label, an edge (i, j) costs

    d00 + (d11 - d00) t_i + A t_i (1 - t_j) + B (1 - t_i) t_j        A = d10 - d11,  B = d01 - d00

so A and B are the capacities from i to j and back. Submodular means A + B >= 0. If one of them is negative,
a reparameterization that moves cost between the arcs and the two nodes makes it 0.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs
from mrfcli.energy.distance import FlatDistance, flatten_distance, get_distance
from mrfcli.energy.topology import Topology
from mrfcli.flow.cut import MinCutProblem
from mrfcli.flow.network import FlowNetwork, count_edge_groups, get_edge
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.runtime.threads import map_ranges

EDGES_PER_TASK = 1 << 18


class EdgeReparameterization(NamedTuple):
    constant: int
    forward: int
    backward: int
    tail_saving: int  # the decrease in the tail's unary cost with label 1
    head_saving: int


def build_edge_cut(topology: Topology, weights: Costs, tables: Costs) -> tuple[MinCutProblem, int]:
    """Return the cut for the edge costs `weights` * `tables`[:2, :2], and their cost at t = 0, which it omits.

    The cut has the integer dtype of `weights`. A single weight applies to all edges. Where a table is not submodular,
    the cut overestimates the cost of unequal labels.
    """
    cut = MinCutProblem.from_topology(topology, weights.dtype)
    edge_shape = topology.edge_shape
    if 0 in edge_shape:
        return cut, 0
    flat = flatten_distance(tables, len(edge_shape), weights.dtype if tables.dtype == weights.dtype else np.int64)
    group_size = edge_shape[0] if len(edge_shape) == 1 else cut.excess.size
    add_range = partial(add_edges, cut.network, cut.margin, weights.ravel(), flat, group_size)
    task_size = EDGES_PER_TASK * group_size // math.prod(edge_shape)
    # Other tables change the excess at both endpoints, which concurrent tasks may share.
    if group_size > task_size and tables.ndim == 2 and tables[0, 0] == tables[1, 1] == 0 <= tables[:2, :2].min():
        return cut, sum(map_ranges(add_range, group_size, task_size))
    return cut, add_range(0, group_size)


@inline_function
def reparameterize_edge(tables: FlatDistance, group: int, index: int) -> EdgeReparameterization:
    d00 = int(get_distance(tables, group, index, 0, 0))
    d11 = int(get_distance(tables, group, index, 1, 1))
    forward = int(get_distance(tables, group, index, 1, 0)) - d11
    backward = int(get_distance(tables, group, index, 0, 1)) - d00
    violation = max(-forward - backward, 0)  # of submodularity; it is split between the two arcs
    forward += violation >> 1
    backward += violation - (violation >> 1)
    shift = min(forward, 0) - min(backward, 0)  # makes both capacities non-negative
    return EdgeReparameterization(d00, forward - shift, backward + shift, d00 - d11 - shift, shift)


@kernel
def add_edges(
    network: FlowNetwork, margin: int, weights: Costs, tables: FlatDistance, group_size: int, start: int, stop: int
) -> int:
    """Add the edges `start` to `stop` - 1 of each group to `network`, and return their cost at t = 0."""
    stride = len(weights) > 1  # 0 for a single weight
    weights, tables = as_pointers(weights), as_pointers(tables)
    arcs, residual, excess, _ = as_pointers(network)
    constant = 0
    for group in range(count_edge_groups(arcs)):
        parts = reparameterize_edge(tables, group, 0)
        if stride and not (tables.edge_stride or parts.constant or parts.tail_saving or parts.head_saving):
            for index in range(start, stop):  # the common case, as a vectorizable loop
                _, _, arc, reverse = get_edge(arcs, group, margin + index)
                residual[arc] = weights[group * group_size + index] * parts.forward
                residual[reverse] = weights[group * group_size + index] * parts.backward
            continue
        for index in range(start, stop):
            parts = reparameterize_edge(tables, group, index)
            weight = int(weights[(group * group_size + index) * stride])
            tail, head, arc, reverse = get_edge(arcs, group, margin + index)
            residual[arc] = weight * parts.forward
            residual[reverse] = weight * parts.backward
            excess[tail] += weight * parts.tail_saving
            excess[head] += weight * parts.head_saving
            constant += weight * parts.constant
    return constant
