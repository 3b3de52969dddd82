"""Edge subproblems: one minimum cut for the submodular edges, and trees for the rest. In a grid those are chains."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices, Labels, ensure_contiguous
from mrfcli.energy.distance import compute_truncation_radius, find_submodular_tables
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.integer import quantize_energy
from mrfcli.energy.terms.groups import RaggedArray
from mrfcli.energy.topology import Grid
from mrfcli.flow.network import make_graph_arcs, traverse_breadth_first
from mrfcli.jit import inline_function, kernel
from mrfcli.solvers.cuts.binary import BinaryCut
from mrfcli.solvers.relaxation.subproblems.protocol import SubproblemGroup, make_batched_group


class SpanningForests(NamedTuple):
    roots: Indices  # tree t has the slots from its root, roots[t], to roots[t + 1]
    parent: Indices  # per slot: an earlier slot, or -1 at a root
    weight: Floats  # per slot: of the edge to its parent
    table: Indices  # per slot: an index into `tables`
    tables: Floats  # [table, parent's label, child's label]; each of the energy's tables is followed by its transpose
    radius: int  # labels that are further apart have the distance `truncation`
    truncation: float
    beliefs: Floats  # (slots, L)


def make_edge_subproblems(energy: Energy) -> list[SubproblemGroup]:
    graph = energy.as_graph()
    is_in_cut = np.broadcast_to(energy.label_count == 2 and find_submodular_tables(graph.distance), graph.weights.shape)
    groups = []
    if is_in_cut.any() and is_in_cut.all():
        groups.append(_make_cut_subproblem(energy))
    elif is_in_cut.any():
        edge_arrays = {name: getattr(graph, name)[is_in_cut] for name in ("edges", "weights", "distance")}
        groups.append(_make_cut_subproblem(graph.replace(**edge_arrays)))
    edge_sets = [np.flatnonzero(~is_in_cut & (graph.weights > 0))]
    if isinstance(energy.topology, Grid):  # one set per offset
        by_offset = energy.topology.iterate_edge_groups(np.broadcast_to(0, energy.shape), energy.weights)
        sizes = [weights.size for _, _, weights in by_offset]
        edge_sets = np.split(edge_sets[0], np.searchsorted(edge_sets[0], np.cumsum(sizes[:-1], dtype=np.int64)))
    if any(map(len, edge_sets)):
        groups.append(_make_tree_subproblems(graph, edge_sets))
    return groups


def _make_cut_subproblem(energy: Energy) -> SubproblemGroup:
    """Return one subproblem for all edges of `energy`. Each iteration reuses the flow of the previous one."""
    costs = quantize_energy(energy.drop_terms(), precise=True, fractional=True)
    binary = BinaryCut(energy.topology, costs, energy.get_dense_unary())

    def solve_cut(unary: Floats, labels: Labels) -> float:
        binary.replace_unary(unary)
        labels[:] = binary.cut.solve().ravel()
        return costs.dequantize_bound(binary.compute_minimum(), binary.unary_minima.total)

    return SubproblemGroup(np.arange(energy.node_count), [solve_cut])


def _make_tree_subproblems(graph: Energy, edge_sets: list[Indices]) -> SubproblemGroup:
    """Partition each of `edge_sets` into breadth-first spanning forests."""
    forests: list[Indices] = []
    for edges in edge_sets:
        while edges.size:
            nodes, endpoints = np.unique(graph.edges[edges], return_inverse=True)
            arcs = make_graph_arcs(endpoints.reshape(-1, 2), len(nodes))
            order, parent_arcs = traverse_breadth_first(arcs)
            node_slots = np.argsort(order) + sum(forest.shape[1] for forest in forests)
            parent = np.where(parent_arcs < 0, -1, node_slots[arcs.tails[parent_arcs]])
            graph_arcs = 2 * edges[parent_arcs >> 1] + (parent_arcs & 1)  # 2 * edge + the side of the parent
            forests.append(np.stack([nodes[order], parent, graph_arcs]))
            edges = np.delete(edges, parent_arcs[parent_arcs >= 0] >> 1)
    nodes, parent, graph_arcs = np.hstack(forests)
    tables = graph.distance.reshape(-1, *graph.distance.shape[-2:]).astype(np.float64)
    forest = SpanningForests(
        roots=np.append(np.flatnonzero(parent < 0), len(parent)),
        parent=parent.copy(),
        weight=np.minimum(graph.weights[graph_arcs >> 1], 1e150, dtype=np.float64),
        table=graph_arcs & 1 if graph.distance.ndim == 2 else graph_arcs.copy(),
        tables=ensure_contiguous(np.stack([tables, tables.transpose(0, 2, 1)], 1).reshape(-1, *tables.shape[1:])),
        radius=compute_truncation_radius(tables),
        truncation=float(tables.max(initial=0)),
        beliefs=np.empty((len(nodes), graph.label_count)),
    )
    return make_batched_group(RaggedArray(forest.roots, nodes), partial(solve_trees, forest))


@inline_function
def send_message_to_parent(forest: SpanningForests, slot: int) -> None:
    beliefs = forest.beliefs
    table, weight = forest.table[slot], forest.weight[slot]
    label_count = beliefs.shape[1]
    min_belief = np.inf
    for label in range(label_count):
        min_belief = min(min_belief, beliefs[slot, label])
    for parent_label in range(label_count):
        message = min_belief + weight * forest.truncation
        for label in range(max(parent_label - forest.radius, 0), min(parent_label + forest.radius + 1, label_count)):
            message = min(message, beliefs[slot, label] + weight * forest.tables[table, parent_label, label])
        beliefs[forest.parent[slot], parent_label] += message


@kernel
def solve_trees(forest: SpanningForests, start: int, stop: int, unary: Floats, labels: Labels) -> float:
    """Minimize the trees from `start` to `stop` by dynamic programming: min-sum messages up, then labels down."""
    start_slot, stop_slot = forest.roots[start], forest.roots[stop]
    for slot in range(start_slot, stop_slot):
        for label in range(unary.shape[1]):
            forest.beliefs[slot, label] = unary[slot, label]
    for slot in range(stop_slot - 1, start_slot - 1, -1):
        if forest.parent[slot] >= 0:
            send_message_to_parent(forest, slot)
    total = 0.0
    for slot in range(start_slot, stop_slot):
        parent = forest.parent[slot]
        labels[slot], min_cost = 0, np.inf
        for label in range(unary.shape[1]):
            cost = forest.beliefs[slot, label]
            if parent >= 0:
                cost += forest.weight[slot] * forest.tables[forest.table[slot], labels[parent], label]
            if cost < min_cost:
                labels[slot], min_cost = label, cost
        total += min_cost if parent < 0 else 0
    return total
