"""The memory layout of a general graph.

Breadth-first order keeps neighbors close in memory, gives TRW-S long monotonic chains, and has small separators.
"""

import math

import numpy as np

from mrfcli.arrays import Costs, Indices
from mrfcli.energy.topology import Topology
from mrfcli.flow.network import make_graph_arcs, traverse_breadth_first
from mrfcli.jit import kernel
from mrfcli.jit.vectors import Lanes1
from mrfcli.solvers.pairwise.layout import BlockGraph, MemoryLayout, Ranges, choose_part_count, find_group_ranges

TILE_NODES = 1
PREFETCH_EDGES = 16


def build_graph_layout(
    topology: Topology,
    label_count: int,
    padded_count: int,
    weights: Costs,
    table_ids: Indices | None,
    has_thin_parts: bool,
) -> MemoryLayout:
    """Store `padded_count` labels per node. `table_ids` gives each edge's distance table, unless all share one."""
    node_count = math.prod(topology.shape)
    edges = topology.list_edges()
    energy_indices, _ = traverse_breadth_first(make_graph_arcs(edges, node_count))
    layout_indices = _invert_permutation(energy_indices)
    edges = layout_indices.take(edges)
    level_count = math.isqrt(node_count)  # of the breadth-first search, as in a square grid
    part_count = choose_part_count(node_count * padded_count, level_count, has_thin_parts)
    node, separators, parts = _compute_sweep_order(edges, node_count, part_count)

    # With the edges sorted by their tails' sweep rank, each node lists its incoming arcs before its outgoing ones.
    directed = np.empty_like(edges)
    tail_ids = np.empty(len(edges), np.int64)
    out_indptr = np.zeros(node_count + 1, np.int64)
    sort_edges_by_tail(edges, _invert_permutation(node), out_indptr, directed, tail_ids)
    graph = make_graph_arcs(directed, node_count)
    arc, neighbor = graph.slots.reshape(-1, 2).T.astype(np.int64, order="C")
    edge = arc >> 1
    side = (arc ^ tail_ids.take(edge)) & 1
    indptr = graph.indptr.astype(np.int64)
    stop_arc = indptr[1:].take(node)
    blocks = BlockGraph(
        Lanes1(),
        label_count,
        row_count=label_count,
        stride=1,
        prefetch_step=PREFETCH_EDGES * padded_count,
        slots=(),
        node=node,
        cell=node * padded_count,
        tile=node // TILE_NODES,
        first_arc=indptr.take(node),
        first_out_arc=stop_arc - (out_indptr[1:] - out_indptr[:-1]),
        stop_arc=stop_arc,
        neighbor=neighbor,
        edge=edge,
        message=edge * padded_count,
        flow_arc=arc,
        table=side if table_ids is None else side + 2 * table_ids.take(tail_ids >> 1).take(edge),
    )
    return MemoryLayout(
        blocks,
        separators,
        parts,
        graph,
        node_count,
        cell_count=node_count * padded_count,
        message_count=len(edges) * padded_count,
        tile=np.arange(node_count) // TILE_NODES,
        weights=topology.list_edge_values(weights).take(tail_ids >> 1),
        energy_indices=energy_indices,
        to_layout_indices=layout_indices.take,
        to_energy_order=lambda values: values.take(layout_indices).reshape(topology.shape),
    )


def _invert_permutation(order: Indices) -> Indices:
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order), dtype=np.int32)
    return inverse


def _compute_sweep_order(edges: Indices, node_count: int, part_count: int) -> tuple[Indices, Ranges, Ranges]:
    """Return the node order, the separators and equal parts. The later endpoint of an edge between parts separates."""
    if part_count == 1:
        return np.arange(node_count), [], [(0, node_count)]
    group = (np.arange(node_count) * part_count // node_count).astype(np.int16)
    edge_groups = group.take(edges)
    crossing = edges[edge_groups[:, 0] != edge_groups[:, 1]]
    group[np.unique(crossing.max(1))] -= part_count
    if (group.take(crossing.min(1)) < 0).any():  # two separators are adjacent, so merge all
        group[group < 0] = -1
    order = np.argsort(group, kind="stable")
    group = group.take(order)
    return order, find_group_ranges(group, 1 - part_count, 0), find_group_ranges(group, 0, part_count)


@kernel
def sort_edges_by_tail(edges: Indices, rank: Indices, indptr: Indices, directed: Indices, tail_ids: Indices) -> None:
    """Direct each edge away from its endpoint of lower `rank`, and counting-sort them by that rank into `directed`.

    `indptr` receives the first edge of each rank, and `tail_ids` each edge's tail as an index into `edges.ravel()`.
    """
    for edge in range(len(edges)):
        indptr[min(rank[edges[edge, 0]], rank[edges[edge, 1]])] += 1
    for index in range(1, len(indptr)):
        indptr[index] += indptr[index - 1]
    for edge in range(len(edges) - 1, -1, -1):
        side = int(rank[edges[edge, 1]] < rank[edges[edge, 0]])
        tail = edges[edge, side]
        indptr[rank[tail]] -= 1
        sorted_index = indptr[rank[tail]]
        directed[sorted_index, 0] = tail
        directed[sorted_index, 1] = edges[edge, 1 - side]
        tail_ids[sorted_index] = 2 * edge + side
