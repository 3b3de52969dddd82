"""The edge structure of an energy: a grid with any number of axes, or a graph.

Nodes are numbered as in `labels.ravel()`. Edges come in *groups*: a grid has one for each offset, with an edge at
every node, and a graph has a single one. A per-edge array, such as the weights, has the topology's `edge_shape`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Indices, Shape
from mrfcli.energy.grid import get_endpoint_regions
from mrfcli.jit import inline_function


class FlatTopology(NamedTuple):
    """A topology for kernels. Edge `index` of `group` is entry group * group_size + index of a per-edge array."""

    group_count: int
    group_size: int
    is_graph: bool
    flat_offsets: Indices  # for a grid, per group: head index - tail index
    endpoints: Indices  # for a graph: each edge's tail, then its head


_NO_OFFSETS = np.zeros(1, np.int64)
_NO_ENDPOINTS = np.zeros(0, np.int32)


class Grid(NamedTuple):
    """Each offset joins every node p to p + offset. An edge that leaves the grid has the weight 0."""

    shape: Shape
    offsets: Indices  # (K, ndim)

    @property
    def edge_shape(self) -> Shape:
        return len(self.offsets), *self.shape

    def compute_flat_offsets(self) -> list[int]:
        """Return head index - tail index for each offset, or 0 for an offset that is longer than the grid."""
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return [
            sum(map(int.__mul__, offset, strides, strict=True))
            if all(map(int.__lt__, map(abs, offset), self.shape, strict=True))
            else 0
            for offset in self.offsets.tolist()
        ]

    def to_flat_topology(self) -> FlatTopology:
        flat_offsets = np.array(self.compute_flat_offsets(), np.int64)
        return FlatTopology(len(self.offsets), math.prod(self.shape), False, flat_offsets, _NO_ENDPOINTS)

    def iterate_edge_groups(self, per_node: Array, per_edge: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Yield, for the edges of each group, `per_node` at their tails, `per_node` at their heads, and `per_edge`."""
        for offset, values in zip(self.offsets, per_edge, strict=True):
            tail, head = get_endpoint_regions(self.shape, offset)
            yield per_node[tail], per_node[head], values[tail]

    def list_edge_values(self, per_edge: Array) -> Array:
        """Return `per_edge`, which may have trailing axes, in the order of `list_edges`."""
        value_shape = per_edge.shape[len(self.edge_shape) :]
        groups = self.iterate_edge_groups(np.broadcast_to(0, self.shape), per_edge)
        parts = [values.reshape(-1, *value_shape) for _, _, values in groups]
        return np.concatenate([np.zeros((0, *value_shape), per_edge.dtype), *parts])

    def list_edges(self) -> Indices:
        """Return the (M, 2) edges with both endpoints inside the grid."""
        nodes = np.arange(math.prod(self.shape), dtype=np.int32).reshape(self.shape)
        groups = self.iterate_edge_groups(nodes, np.broadcast_to(0, self.edge_shape))
        pairs = [np.stack([tails.ravel(), heads.ravel()], 1) for tails, heads, _ in groups]
        return np.concatenate([np.zeros((0, 2), np.int32), *pairs])

    def to_arguments(self) -> dict[str, Array]:
        """Return the keyword argument that gives `Energy` this topology."""
        return {"offsets": self.offsets}


class Graph(NamedTuple):
    """An explicit edge list, with the interface of `Grid`."""

    shape: Shape  # (N,)
    endpoints: Indices  # (M, 2) int32

    @property
    def edge_shape(self) -> Shape:
        return (len(self.endpoints),)

    def to_flat_topology(self) -> FlatTopology:
        return FlatTopology(1, len(self.endpoints), True, _NO_OFFSETS, self.endpoints.ravel())

    def iterate_edge_groups(self, per_node: Array, per_edge: Array) -> Iterator[tuple[Array, Array, Array]]:
        yield per_node[self.endpoints[:, 0]], per_node[self.endpoints[:, 1]], per_edge

    def list_edge_values(self, per_edge: Array) -> Array:
        return per_edge

    def list_edges(self) -> Indices:
        return self.endpoints

    def to_arguments(self) -> dict[str, Array]:
        return {"edges": self.endpoints}


Topology = Grid | Graph


def broadcast_to_edges(topology: Topology, values: Array, value_ndim: int = 0) -> Array:
    """Return a per-edge view of `values`: one for all edges, per offset or per edge, each with `value_ndim` axes."""
    leading_ndim = values.ndim - value_ndim
    missing_axes = tuple(range(leading_ndim, len(topology.edge_shape)))
    return np.broadcast_to(np.expand_dims(values, missing_axes), topology.edge_shape + values.shape[leading_ndim:])


@inline_function
def get_edge_range(edges: FlatTopology, group: int, start: int, stop: int) -> range:
    """Return the indices from `start` to `stop` - 1 at which both endpoints of an edge of `group` are nodes."""
    return range(max(start, -edges.flat_offsets[group]), min(stop, edges.group_size - edges.flat_offsets[group]))


@inline_function
def get_endpoints(edges: FlatTopology, group: int, index: int) -> tuple[int, int]:
    if edges.is_graph:
        return np.int64(edges.endpoints[2 * index]), np.int64(edges.endpoints[2 * index + 1])  # type: ignore[return-value]
    return index, index + edges.flat_offsets[group]
