"""The fusion move (Lempitsky et al., 2010): each node keeps its label, or takes its label in a proposal.

That choice is a binary energy. Alpha-expansion is the fusion with a constant proposal.
"""

from functools import partial

import numpy as np

from mrfcli.arrays import Costs, Labels, ensure_contiguous
from mrfcli.energy.distance import FlatDistance, flatten_distance, get_distance
from mrfcli.energy.model import Energy
from mrfcli.energy.topology import FlatTopology, Topology, get_edge_range, get_endpoints
from mrfcli.flow.cut import MinCutProblem
from mrfcli.jit import as_pointers, kernel
from mrfcli.runtime.threads import map_ranges
from mrfcli.solvers.cuts.arcs import build_edge_cut

EDGES_PER_TASK = 1 << 18


def build_fusion_cut(topology: Topology, unary_gain: Costs, tables: Costs) -> MinCutProblem:
    """Return the cut whose source side takes the proposal, in the integer dtype of `tables`.

    `unary_gain` is each node's decrease in unary cost under the proposal. `tables` has each edge's 2 x 2 costs, and 0
    for edges that leave a grid. The move is optimal if they are submodular. Otherwise it minimizes an upper bound
    that is tight at the current labeling, so it still never increases the energy.
    """
    cut, _ = build_edge_cut(topology, np.ones(1, tables.dtype), tables)
    cut.excess += unary_gain
    return cut


def build_fusion_energy(energy: Energy, labels: Labels, proposal: Labels) -> Energy:
    """Return the binary energy of choosing `labels` (0), whose energy must be finite, or `proposal` (1) per node."""
    dtype = np.float64 if energy.distance.dtype.kind == "f" else np.int64
    tables = np.zeros((*energy.weights.shape, 2, 2), dtype)
    distance = flatten_distance(energy.distance, energy.weights.ndim, dtype)
    compute_fusion_tables(energy.topology, np.ones(energy.weights.shape, dtype), distance, labels, proposal, tables)
    unary = np.stack([energy.gather_unary(choice) for choice in (labels, proposal)], -1)
    return energy.replace(unary=unary, distance=tables, terms=())


def compute_fusion_tables(
    topology: Topology, weights: Costs, distance: FlatDistance, labels: Labels, proposal: Labels, tables: Costs
) -> None:
    """Write each edge's 2 x 2 costs to `tables`, in which index 0 keeps `labels` and index 1 takes `proposal`."""
    edges = topology.to_flat_topology()
    labels, proposal = ensure_contiguous(labels).ravel(), ensure_contiguous(proposal).ravel()
    fill_range = partial(fill_tables, edges, weights.ravel(), distance, labels, proposal, tables.ravel())
    map_ranges(fill_range, edges.group_size, EDGES_PER_TASK // max(edges.group_count, 1))


@kernel
def fill_tables(
    edges: FlatTopology,
    weights: Costs,
    distance: FlatDistance,
    labels: Labels,
    proposal: Labels,
    tables: Costs,
    start: int,
    stop: int,
) -> None:
    edges, weights, distance = as_pointers(edges), as_pointers(weights), as_pointers(distance)
    labels, proposal, tables = as_pointers(labels), as_pointers(proposal), as_pointers(tables)
    for group in range(edges.group_count):
        for index in get_edge_range(edges, group, start, stop):
            tail, head = get_endpoints(edges, group, index)
            edge = group * edges.group_size + index
            tables[4 * edge] = weights[edge] * get_distance(distance, group, index, labels[tail], labels[head])
            tables[4 * edge + 1] = weights[edge] * get_distance(distance, group, index, labels[tail], proposal[head])
            tables[4 * edge + 2] = weights[edge] * get_distance(distance, group, index, proposal[tail], labels[head])
            tables[4 * edge + 3] = weights[edge] * get_distance(distance, group, index, proposal[tail], proposal[head])
