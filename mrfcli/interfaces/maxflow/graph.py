"""PyMaxflow's graphs. Calls are collected into arrays, and `maxflow` solves them as one energy.

Segment 1 is the smallest sink side, so a node that is free to take either side is in segment 0. That is the smallest
source side, our label 1, of the network with its terminals swapped and its arcs reversed.
"""

import math
import struct
from io import BytesIO
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
lazy import networkx as nx

from mrfcli.api.solver import Solver, minimize
from mrfcli.arrays import Array, Mask, Shape
from mrfcli.energy.model import Energy
from mrfcli.errors import InputError

MISSING_NODE = "cannot get the segment of the node; the node is not in the graph"


class EdgeList(NamedTuple):
    tails: Array
    heads: Array
    forward: Array
    backward: Array


def _make_structure(ndim: int, directed: bool, max_steps: int) -> Array:
    step_counts = np.count_nonzero(np.indices((3,) * ndim) - 1, axis=0)
    structure = ((step_counts > 0) & (step_counts <= max_steps)).astype(float)
    if directed:
        structure.flat[: structure.size // 2] = 0
    return np.asarray(structure)


def vonNeumann_structure(ndim: int = 2, directed: bool = False) -> Array:
    """Return the 3 x ... x 3 structure of the neighbors along the axes; if `directed`, of those after the center."""
    return _make_structure(ndim, directed, 1)


def moore_structure(ndim: int = 2, directed: bool = False) -> Array:
    """Like `vonNeumann_structure`, with the diagonal neighbors too."""
    return _make_structure(ndim, directed, ndim)


def _list_shifted_edges(nodes: Array, offset: Shape, periodic: Any, forward: Array, backward: Array) -> EdgeList:
    """Return the edges from each of `nodes` to the one at `offset`. A head beyond a non-periodic border is -1."""
    heads = np.roll(nodes, np.negative(offset), range(nodes.ndim))
    for axis, step in enumerate(offset):
        if not periodic[axis]:
            np.moveaxis(heads, axis, 0)[slice(-step) if step <= 0 else slice(-step, None)] = -1
    return EdgeList(*(array.ravel() for array in np.broadcast_arrays(nodes, heads, forward, backward)))


class _Graph:
    _dtype: ClassVar[type]
    _edge_format: ClassVar[str]  # of one `add_edge`, for `struct`

    def __init__(self, est_node_num: int = 0, est_edge_num: int = 0, copy_rhs: Self | None = None) -> None:
        """The two estimates only preallocate memory in PyMaxflow. `copy_rhs` is a graph to copy."""
        self.reset()
        if copy_rhs is not None:
            copy_rhs._flush_calls()
            vars(self).update(vars(copy_rhs), _solver=None, _edge_calls=BytesIO())
            for name in ("_terminal_calls", "_terminal_lists", "_edge_lists", "_planes"):  # the arrays stay shared
                setattr(self, name, getattr(copy_rhs, name).copy())

    def reset(self) -> None:
        self._pack_edge = struct.Struct(f"={self._edge_format}").pack
        self._node_count = self._edge_count = 0
        self._edge_calls = BytesIO()
        self._terminal_calls: list[Any] = []  # node, sink capacity, source capacity, and so on
        self._terminal_lists: list[tuple[Array | None, Array]] = []  # nodes (None for all), and (n, 2) capacities
        self._terminals: Array = np.zeros((0, 2), self._dtype)  # the costs of segments 0 and 1: sink and source
        self._edge_lists: list[EdgeList] = []
        self._grid_shape: Shape = ()
        self._planes: dict[Shape, tuple[Array, Array]] = {}  # by offset, on the grid of nodes 0, 1, ...
        self._segments: Mask = np.zeros(0, bool)
        self._solver: Solver | None = None  # valid until a node or an edge is added
        self._solver_shape: Shape = ()
        self._solved: tuple[Array, list[EdgeList], dict[Shape, tuple[Array, Array]]] | None = None

    def copy(self) -> Self:
        return type(self)(copy_rhs=self)

    def add_nodes(self, num_nodes: int) -> Array:
        self._node_count += num_nodes
        self._solver = None
        return np.arange(self._node_count - num_nodes, self._node_count)

    def add_grid_nodes(self, shape: Any) -> Array:
        return self.add_nodes(int(np.prod(shape))).reshape(shape)

    def add_edge(self, i: int, j: int, capacity: float, rcapacity: float) -> None:
        if i >= self._node_count or j >= self._node_count:
            self._check_nodes("add an edge", first=i, second=j)
        try:
            self._edge_calls.write(self._pack_edge(i, j, capacity, rcapacity))
        except struct.error:  # a float capacity of an integer graph
            self._edge_calls.write(self._pack_edge(i, j, int(capacity), int(rcapacity)))

    def add_tedge(self, i: int, cap_source: float, cap_sink: float) -> None:
        if i >= self._node_count:
            self._check_nodes("add terminal edges", node=i)
        self._terminal_calls += (i, cap_sink, cap_source)

    def add_edges(self, i: Any, j: Any, capacity: Any, rev_capacity: Any) -> None:
        """Edges with a negative node, and self-loops, are skipped."""
        tails, heads = (np.array(nodes, np.int32).ravel() for nodes in (i, j))
        forward, backward = self._convert(capacity).flatten(), self._convert(rev_capacity).flatten()
        if not len(tails) == len(heads) == len(forward) == len(backward):
            raise InputError("All vectors must be the same size")
        self._check_nodes("add an edge", first=tails, second=heads)
        edges = EdgeList(tails, heads, forward, backward)
        is_edge = (tails != heads) & (np.minimum(tails, heads) >= 0)
        self._edge_lists.append(edges if is_edge.all() else EdgeList(*(array[is_edge] for array in edges)))
        self._edge_count += 2 * int(np.count_nonzero(is_edge))
        self._solver = None

    def add_grid_edges(
        self, nodeids: Array, weights: Any = 1, structure: Any = None, symmetric: bool = False, periodic: Any = False
    ) -> None:
        """Add an edge from each node to each neighbor in `structure`, with the capacity weight * structure entry."""
        shape = nodeids.shape
        structure = vonNeumann_structure(len(shape), symmetric) if structure is None else structure
        structure = np.array(structure, ndmin=len(shape)).astype(self._dtype)
        weights = np.broadcast_to(self._convert(weights), shape)
        periodic = np.broadcast_to(periodic, len(shape))
        if structure.ndim > len(shape):
            raise InputError(f"structure has {structure.ndim} axes, but nodeids has {len(shape)}")
        if not all(length % 2 for length in structure.shape):
            raise RuntimeError(f"the lengths of structure must be odd, not {structure.shape}")
        is_grid = not periodic.any() and self._is_whole_grid(nodeids) and self._grid_shape in ((), shape)
        zeros = np.broadcast_to(np.int32(0), shape)
        for index in np.argwhere(structure):
            offset = tuple((index - np.array(structure.shape) // 2).tolist())
            forward = weights.copy() if structure[*index] == 1 else weights * structure[*index]
            backward = forward if symmetric else zeros
            if not is_grid:
                self.add_edges(*_list_shifted_edges(nodeids, offset, periodic, forward, backward))
            elif any(offset):
                self._add_plane(offset, forward, backward)

    def add_grid_tedges(self, nodeids: Array, sourcecaps: Any, sinkcaps: Any) -> None:
        planes = (np.broadcast_to(self._convert(capacities), nodeids.shape) for capacities in (sinkcaps, sourcecaps))
        capacities = np.stack(list(planes), -1).reshape(-1, 2)
        if self._is_whole_grid(nodeids):
            self._terminal_lists.append((None, capacities))
        else:
            self._check_nodes("add terminal edges", node=nodeids)
            is_node = nodeids.ravel() >= 0
            self._terminal_lists.append((nodeids.ravel()[is_node], capacities.compress(is_node, 0)))

    def maxflow(self, reuse_trees: bool = False) -> float:
        """Return the maximum flow. From the third call on, the last flow is reused if no node or edge was added."""
        self._flush_calls()
        if not self._node_count:
            return self._dtype(0).item()  # type: ignore[no-any-return]
        if self._solver and self._solved:
            changed = np.flatnonzero(self._terminals != self._solved[0]) // 2
            self._solver.set_unary(np.unravel_index(changed, self._solver_shape), self._terminals[changed])
        elif self._solved:  # a `Solver` copies the costs, which pays only for a graph that is solved repeatedly
            energy = self._make_energy()
            self._solver, self._solver_shape = Solver(energy, "mincut"), energy.shape
        solution = self._solver.minimize() if self._solver else minimize(self._make_energy(), "mincut")
        self._segments = solution.labels.ravel() != 0
        self._solved = self._terminals, self._edge_lists.copy(), self._planes.copy()
        return self._dtype(solution.energy).item()  # type: ignore[no-any-return]

    def mark_node(self, i: int) -> None:
        """`maxflow` finds the changed nodes itself."""

    def mark_grid_nodes(self, nodeids: Array) -> None:
        """`maxflow` finds the changed nodes itself."""

    def get_segment(self, i: int) -> int:
        if not 0 <= i < self._node_count:
            raise RuntimeError(MISSING_NODE)
        return int(i < len(self._segments) and self._segments[i])

    def get_grid_segments(self, nodeids: Array) -> Mask:
        is_whole = self._is_whole_grid(nodeids)
        if not is_whole and nodeids.size and not 0 <= nodeids.min() <= nodeids.max() < self._node_count:
            raise RuntimeError(MISSING_NODE)
        segments = np.concatenate([self._segments, np.zeros(self._node_count - len(self._segments), bool)])
        return segments.reshape(nodeids.shape) if is_whole else segments.take(nodeids)

    def get_node_count(self) -> int:
        return self._node_count

    def get_edge_count(self) -> int:
        """Return the number of arcs, two for each edge."""
        self._flush_calls()
        return self._edge_count

    get_node_num, get_edge_num = get_node_count, get_edge_count

    def get_nx_graph(self) -> Any:
        """Return the residual network as a NetworkX DiGraph. NetworkX recomputes the flow, which is slow."""
        self._flush_calls()
        capacities = self._sum_capacities(self._terminals, self._edge_lists, self._planes)
        if self._solved:
            solved = nx.DiGraph()
            solved.add_nodes_from("st")
            for arc, capacity in self._sum_capacities(*self._solved).items():
                solved.add_edge(*arc, capacity=capacity)
            for tail, flows in nx.maximum_flow(solved, "s", "t")[1].items():
                for head, flow in flows.items():
                    capacities[tail, head] = capacities.get((tail, head), 0) - flow
                    if {tail, head}.isdisjoint("st"):
                        capacities[head, tail] += flow
        graph = nx.DiGraph()
        graph.add_nodes_from((node, {"segment": self.get_segment(node)}) for node in range(self._node_count))
        graph.add_nodes_from("st")
        for node in range(self._node_count):
            excess = capacities.pop(("s", node)) - capacities.pop((node, "t"))
            capacities[("s", node) if excess > 0 else (node, "t")] = abs(excess)
        graph.add_weighted_edges_from((*arc, value) for arc, value in capacities.items() if value > 0)
        return graph

    def _sum_capacities(self, terminals: Array, *edges: Any) -> dict[tuple[Any, Any], float]:
        capacities: dict[tuple[Any, Any], float] = {}
        for node, excess in enumerate(np.subtract(terminals[:, 1], terminals[:, 0], dtype=self._dtype).tolist()):
            capacities |= {("s", node): max(excess, 0), (node, "t"): max(-excess, 0)}
        for tail, head, forward, backward in zip(*(array.tolist() for array in self._list_edges(*edges)), strict=True):
            capacities[tail, head] = capacities.get((tail, head), 0) + forward
            capacities[head, tail] = capacities.get((head, tail), 0) + backward
        return capacities

    def _convert(self, capacities: Any) -> Array:
        """Return `capacities` as the graph's type, or as int32, which is quicker until values are added."""
        array = np.asarray(capacities)
        return array if array.dtype == np.int32 else array.astype(self._dtype, copy=False)

    def _check_nodes(self, action: str, **nodes: Any) -> None:
        for name, ids in nodes.items():
            if np.max(ids, initial=-1) >= self._node_count:
                subject = "the node" if name == "node" else f"the {name} node"
                reason = f"{subject} is not in the graph" if self._node_count else "no nodes in the graph"
                raise RuntimeError(f"cannot {action}; {reason}")

    def _is_whole_grid(self, nodeids: Array) -> bool:
        """Return whether `nodeids` has all nodes, in order."""
        flat = nodeids.ravel()
        return bool(0 < len(flat) == self._node_count == flat[-1] + 1 and flat[0] == 0 and (flat[1:] > flat[:-1]).all())

    def _add_plane(self, offset: Shape, forward: Array, backward: Array) -> None:
        shape = self._grid_shape = forward.shape
        self._edge_count += 2 * int(np.maximum(shape - np.abs(offset), 0).prod())
        if offset < (0,) * len(offset):  # store it as the opposite edge, at its head
            forward, backward = (np.roll(plane, offset, range(len(shape))) for plane in (backward, forward))
            offset = tuple(-step for step in offset)
        if offset in self._planes:
            forward = np.add(forward, self._planes[offset][0], dtype=self._dtype)
            backward = np.add(backward, self._planes[offset][1], dtype=self._dtype)
        self._planes[offset] = forward, backward
        self._solver = None

    def _flush_calls(self) -> None:
        if calls := self._terminal_calls:
            table: Array = np.fromiter(calls, self._dtype, len(calls))
            self.add_grid_tedges(table[0::3].astype(np.intp), table[2::3], table[1::3])
            calls.clear()
        if self._edge_calls.tell():
            records = np.frombuffer(self._edge_calls.getbuffer(), ",".join(self._edge_format))
            self._edge_calls = BytesIO()
            self.add_edges(records["f0"], records["f1"], records["f2"], records["f3"])
        self._terminals = self._sum_terminals()
        self._terminal_lists.clear()

    def _sum_terminals(self) -> Array:
        """Return all terminal capacities, without modifying `_terminals`, which copies of the graph share."""
        parts = [part for part in ((None, self._terminals), *self._terminal_lists) if len(part[1])]
        if len(parts) == 1 and parts[0][0] is None and len(parts[0][1]) == self._node_count:
            return parts[0][1]
        total: Array = np.zeros((self._node_count, 2), self._dtype)
        for nodes, capacities in parts:
            if nodes is None:
                total[: len(capacities)] += capacities
            else:
                np.add.at(total, nodes, capacities)
        return total

    def _list_edges(self, edge_lists: list[EdgeList], planes: dict[Shape, tuple[Array, Array]]) -> EdgeList:
        if len(edge_lists) == 1 and not planes:
            return edge_lists[0]
        parts = [EdgeList(*np.zeros((2, 0), np.int32), *np.zeros((2, 0), self._dtype)), *edge_lists]
        nodes = np.arange(math.prod(self._grid_shape)).reshape(self._grid_shape)
        for offset, capacities in planes.items():
            edges = _list_shifted_edges(nodes, offset, [False] * nodes.ndim, *capacities)
            parts.append(EdgeList(*(array[edges.heads >= 0] for array in edges)))
        return EdgeList(*map(np.concatenate, zip(*parts, strict=True)))

    def _make_energy(self) -> Energy:
        sink, source = self._terminals.T
        if self._planes and not self._edge_lists and math.prod(self._grid_shape) == self._node_count:
            forward, backward = zip(*self._planes.values(), strict=True)
            offsets = list(self._planes)
            if all(first is second for first, second in self._planes.values()):
                return Energy(self._terminals.reshape(*self._grid_shape, 2), np.stack(forward), offsets=offsets)
            sink, source = sink.reshape(self._grid_shape), source.reshape(self._grid_shape)
            return Energy.from_capacities(sink, source, np.stack(backward), np.stack(forward), offsets=offsets)
        edges = self._list_edges(self._edge_lists, self._planes)
        return Energy.from_capacities(sink, source, edges.forward, edges.backward, edges=np.stack(edges[1::-1], 1))


class GraphInt(_Graph):
    """A flow network with 64-bit integer capacities. Floats are truncated."""

    _dtype, _edge_format = np.int64, "iiqq"


class GraphFloat(_Graph):
    """A flow network with float capacities."""

    _dtype, _edge_format = np.float64, "iidd"
