"""A flow network on an implicit grid, a graph or both, behind one set of accessors.

There are no terminal arcs. A positive `excess` is a node's residual capacity from the source, and a negative one is
that to the sink. Flow only moves excess along arcs, so |excess| grows by at most the sum of the node's capacities,
and an integer type that holds that sum cannot overflow. A *slot* is an index into a node's adjacency list.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mrfcli.arrays import Costs, Flags, Indices, allocate_aligned_zeros, ensure_contiguous
from mrfcli.jit import as_pointers, kernel, specialize_by_type
from mrfcli.jit.vectors import prefetch
from mrfcli.runtime.threads import map_ranges

UNREACHED = 1 << 30
BLOCKED = UNREACHED + 1  # the depth of a node that no search may enter
NODES_PER_TASK = 1 << 18  # of a parallel pass over the nodes
PREFETCH_DISTANCE = 10  # in queue entries


class GridArcs(NamedTuple):
    """Slot k of a node has the arc k * size + node, to node + flat_offsets[k]. Slot k ^ 1 has the opposite offset.

    Nodes within the bandwidth of either end must have no capacity and no excess.
    """

    flat_offsets: tuple[int, ...]
    size: int


class GraphArcs(NamedTuple):
    """Edge e has the arc 2e and its reverse, 2e + 1. A node has the slots indptr[node] to indptr[node + 1] - 1."""

    indptr: Indices
    slots: Indices  # per slot: its arc, then that arc's head
    tails: Indices  # per arc
    bandwidth: int


class MixedArcs(NamedTuple):
    """A grid with additional nodes and arcs, which are numbered after the grid's. A node's grid slots come first."""

    grid: GridArcs
    graph: GraphArcs


Arcs = GridArcs | GraphArcs | MixedArcs


class FlowNetwork(NamedTuple):
    arcs: Any  # Arcs
    residual: Costs  # per arc
    excess: Costs  # per node
    depth: Indices  # per node: a lower bound on its distance from a node with excess, or UNREACHED


def _dispatch_on_arcs[Accessor: Callable[..., Any]](overrides: dict[type, Any]) -> Callable[[Accessor], Accessor]:
    """Decorate an inline function whose body `overrides` replaces for some classes of its first argument."""

    def decorator(default: Accessor) -> Any:
        specialize = specialize_by_type(lambda arcs, *_: overrides.get(arcs.instance_class, default))
        return specialize(lambda arcs, *rest: overrides.get(type(arcs), default)(arcs, *rest))

    return decorator


def _get_grid_slots(arcs: GridArcs, node: int) -> range:
    return range(len(arcs.flat_offsets))


def _get_graph_slots(arcs: GraphArcs, node: int) -> range:
    return range(arcs.indptr[node], arcs.indptr[node + 1])


@_dispatch_on_arcs({GridArcs: _get_grid_slots, GraphArcs: _get_graph_slots})
def get_slots(arcs: Any, node: int) -> range:
    """Return the slots of `node`. This body is for MixedArcs."""
    grid_degree = len(arcs.grid.flat_offsets)
    graph_degree = arcs.graph.indptr[node + 1] - arcs.graph.indptr[node]
    return range(0 if node < arcs.grid.size else grid_degree, grid_degree + graph_degree)


def _get_grid_arc(arcs: GridArcs, node: int, slot: int) -> tuple[int, int, int]:
    head = node + arcs.flat_offsets[slot]
    return slot * arcs.size + node, head, (slot ^ 1) * arcs.size + head


def _get_graph_arc(arcs: GraphArcs, node: int, slot: int) -> tuple[Any, Any, Any]:
    arc = np.int64(arcs.slots[2 * slot])
    return arc, np.int64(arcs.slots[2 * slot + 1]), arc ^ 1


@_dispatch_on_arcs({GridArcs: _get_grid_arc, GraphArcs: _get_graph_arc})
def get_arc(arcs: Any, node: int, slot: int) -> tuple[int, int, int]:
    """Return the arc in `slot` of `node`, its head, and its reverse arc. This body is for MixedArcs."""
    grid_degree = len(arcs.grid.flat_offsets)
    if slot < grid_degree:
        return get_arc(arcs.grid, node, slot)
    arc, head, reverse = get_arc(arcs.graph, node, arcs.graph.indptr[node] + slot - grid_degree)
    grid_arc_count = grid_degree * arcs.grid.size
    return grid_arc_count + arc, head, grid_arc_count + reverse


def _get_graph_edge(arcs: GraphArcs, group: int, index: int) -> tuple[Any, Any, int, int]:
    return np.int64(arcs.tails[2 * index]), np.int64(arcs.tails[2 * index + 1]), 2 * index, 2 * index + 1


@_dispatch_on_arcs({GraphArcs: _get_graph_edge})
def get_edge(arcs: GridArcs | GraphArcs, group: int, index: int) -> tuple[int, int, int, int]:
    """Return the tail, head, arc and reverse arc of an edge. A grid has a `group` per offset; `index` is the tail."""
    arc, head, reverse = get_arc(arcs, index, 2 * group)
    return index, head, arc, reverse


@_dispatch_on_arcs({GridArcs: lambda arcs: len(arcs.flat_offsets) // 2})
def count_edge_groups(arcs: GridArcs | GraphArcs) -> int:
    return 1


def _prefetch_graph_nodes(arcs: GraphArcs, network: Any, queue: Indices, index: int, step: int, count: int) -> None:
    if 0 <= index + 2 * PREFETCH_DISTANCE * step < count:
        far, near = queue[index + 2 * PREFETCH_DISTANCE * step], queue[index + PREFETCH_DISTANCE * step]
        prefetch(arcs.indptr, far)
        prefetch(network.excess, far)
        prefetch(network.depth, far)
        prefetch(arcs.slots, 2 * arcs.indptr[near])
        prefetch(arcs.slots, 2 * arcs.indptr[near + 1] - 1)


@_dispatch_on_arcs({GraphArcs: _prefetch_graph_nodes})
def prefetch_nodes(arcs: Arcs, network: FlowNetwork, queue: Indices, index: int, step: int, count: int) -> None:
    """Prefetch the nodes that follow queue[`index`] in the direction `step`, 1 or -1. A grid is local enough."""


def make_grid_arcs(flat_offsets: list[int], size: int) -> GridArcs:
    return GridArcs(tuple(sign * int(offset) for offset in flat_offsets for sign in (1, -1)), size)


def make_graph_arcs(edges: Indices, node_count: int) -> GraphArcs:
    """Return the graph with an arc in each direction of the (M, 2) `edges`. A node's slots keep the edge order."""
    tails = ensure_contiguous(edges, np.int32).ravel()
    indptr = np.zeros(node_count + 1, np.int32)
    slots = np.empty(2 * len(tails), np.int32)
    return GraphArcs(indptr, slots, tails, sort_arcs(tails, indptr, slots))


@kernel
def sort_arcs(tails: Indices, indptr: Indices, slots: Indices) -> int:
    """Fill `indptr` and `slots` by a counting sort of the arcs by tail. Return the bandwidth."""
    arc_count = len(tails)
    node_count = len(indptr) - 1
    tails, indptr, slots = as_pointers(tails), as_pointers(indptr), as_pointers(slots)
    for arc in range(arc_count):
        indptr[tails[arc]] += 1
    for node in range(node_count):
        indptr[node + 1] += indptr[node]
    bandwidth = 0
    for arc in range(arc_count - 1, -1, -1):
        tail, head = tails[arc], tails[arc ^ 1]
        slot = indptr[tail] - 1
        indptr[tail] = slot
        slots[2 * slot] = arc
        slots[2 * slot + 1] = head
        bandwidth = max(bandwidth, head - tail)
    return bandwidth


def traverse_breadth_first(graph: GraphArcs) -> tuple[Indices, Indices]:
    """Return the nodes in breadth-first order, component by component, and the tree arc into each, or -1 for a root."""
    node_count = len(graph.indptr) - 1
    order, tree_arcs = np.empty((2, node_count + 1), np.int32)
    visit_components(graph, np.zeros(node_count, np.uint8), order, tree_arcs)
    return order[:-1], tree_arcs[:-1]


@kernel
def visit_components(graph: GraphArcs, seen: Flags, order: Indices, tree_arcs: Indices) -> None:
    node_count = len(seen)
    graph, seen, order, tree_arcs = as_pointers(graph), as_pointers(seen), as_pointers(order), as_pointers(tree_arcs)
    count = 0
    for root in range(node_count):
        scanned = count
        order[count] = root
        tree_arcs[count] = -1
        count += not seen[root]
        seen[root] = True
        while scanned < count:
            for slot in get_slots(graph, order[scanned]):
                arc, head, _ = get_arc(graph, order[scanned], slot)
                order[count] = head
                tree_arcs[count] = arc
                count += not seen[head]
                seen[head] = True
            scanned += 1


def split_arcs(arcs: Arcs) -> tuple[Any, Any]:
    """Return the GridArcs and the GraphArcs of `arcs`, with None for a part that it lacks."""
    if isinstance(arcs, MixedArcs):
        return arcs
    return (arcs, None) if isinstance(arcs, GridArcs) else (None, arcs)


def make_empty_network(arcs: Arcs, dtype: DTypeLike) -> FlowNetwork:
    grid, graph = split_arcs(arcs)
    node_count = len(graph.indptr) - 1 if graph else grid.size
    arc_count = (grid.size * len(grid.flat_offsets) if grid else 0) + (len(graph.tails) if graph else 0)
    depth = allocate_aligned_zeros(node_count, np.int32)
    map_ranges(lambda start, stop: depth[start:stop].fill(UNREACHED), node_count, NODES_PER_TASK)
    return FlowNetwork(arcs, allocate_aligned_zeros(arc_count, dtype), allocate_aligned_zeros(node_count, dtype), depth)


def get_bandwidth(arcs: Arcs) -> int:
    """Return the largest difference between the indices of two adjacent nodes."""
    if isinstance(arcs, MixedArcs):
        return max(get_bandwidth(arcs.grid), arcs.graph.bandwidth)
    return max(arcs.flat_offsets) if isinstance(arcs, GridArcs) else arcs.bandwidth


@kernel
def reverse_network(network: FlowNetwork) -> None:
    """Reverse every arc, exchange the sources and the deficits, and reset the depths."""
    arcs, residual, excess, depth = as_pointers(network)
    for node in range(len(network.excess)):
        excess[node] = -excess[node]
        depth[node] = UNREACHED
        for slot in get_slots(arcs, node):
            arc, head, reverse = get_arc(arcs, node, slot)
            if 0 <= head < node:  # once per edge; the arcs of a grid's margin may leave the grid
                residual[arc], residual[reverse] = residual[reverse], residual[arc]
