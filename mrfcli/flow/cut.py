"""A minimum cut problem on a topology, with its nodes in the caller's shape and order.

The source side of the cut is the set S that minimizes the capacity of the arcs leaving S, minus the excess inside S.
"""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from mrfcli.arrays import Costs, Indices, Labels, Mask, Shape
from mrfcli.energy.topology import Graph, Topology
from mrfcli.flow import network as networks
from mrfcli.flow.blocks import compute_margin
from mrfcli.flow.maxflow import MaxFlowSolver
from mrfcli.flow.network import NODES_PER_TASK, UNREACHED, FlowNetwork, MixedArcs, get_arc, get_slots
from mrfcli.jit import as_pointers, kernel
from mrfcli.jit.vectors import Lanes32
from mrfcli.runtime.threads import map_ranges


class MinCutProblem:
    """A network and its current flow. Callers may add to `excess` between solves, and the flow is reused."""

    def __init__(self, network: FlowNetwork, shape: Shape, margin: int) -> None:
        """The nodes of `shape` follow `margin` padding nodes in `network`."""
        self.network = network
        self.margin = margin
        self._shape = shape
        self._nodes = slice(margin, margin + math.prod(shape))
        self._solver = MaxFlowSolver(network, is_volume=len(shape) > 2)
        self.excess = network.excess[self._nodes].reshape(shape)

    @classmethod
    def from_topology(cls, topology: Topology, dtype: DTypeLike) -> Self:
        """Return the problem on `topology` with zero capacities and excesses."""
        node_count = math.prod(topology.shape)
        flat_offsets = [] if isinstance(topology, Graph) else topology.compute_flat_offsets()
        if not flat_offsets:
            graph = networks.make_graph_arcs(topology.list_edges(), node_count)
            return cls(networks.make_empty_network(graph, dtype), topology.shape, 0)
        width = Lanes32().width
        margin = compute_margin(max(map(abs, flat_offsets)))
        vector_count = -(-(node_count + 2 * margin) // width) | 1  # odd, so a node's arcs use different cache sets
        grid = networks.make_grid_arcs(flat_offsets, vector_count * width)
        return cls(networks.make_empty_network(grid, dtype), topology.shape, margin)

    @classmethod
    def from_arcs(cls, excess: Costs, edges: Indices, forward: Costs, backward: Costs | int, shape: Shape) -> Self:
        """Return the problem with these capacities along and against `edges`. Nodes beyond `shape` are auxiliary."""
        network = networks.make_empty_network(networks.make_graph_arcs(edges, len(excess)), np.int64)
        network.residual[0::2] = forward
        network.residual[1::2] = backward
        network.excess[:] = excess
        return cls(network, shape, 0)

    @property
    def node_count(self) -> int:
        """The number of the caller's nodes plus the auxiliary nodes, which follow them. Padding is not counted."""
        grid, _ = networks.split_arcs(self.network.arcs)
        return len(self.network.excess) - (grid.size - self.excess.size if grid else 0)

    def with_auxiliary_nodes(self, excess: Costs, edges: Indices, capacities: Costs) -> MinCutProblem:
        """Return a copy with the same flow, len(`excess`) nodes, `excess` added to them, and `edges` as new arcs."""
        old = self.network
        grid, old_graph = networks.split_arcs(self.network.arcs)
        padding_count = len(old.excess) - self.node_count
        nodes = np.arange(len(excess), dtype=np.int32)  # from the caller's index to the network's
        nodes[: self.excess.size] += self.margin
        nodes[self.excess.size :] += padding_count
        tails = np.concatenate([old_graph.tails if old_graph else nodes[:0], nodes.take(edges).ravel()])
        graph = networks.make_graph_arcs(tails, len(excess) + padding_count)
        network = networks.make_empty_network(MixedArcs(grid, graph) if grid else graph, old.excess.dtype)
        network.residual[: len(old.residual)] = old.residual
        network.residual[len(old.residual) :: 2] = capacities
        network.excess[: len(old.excess)] = old.excess
        network.excess[nodes] += excess
        return MinCutProblem(network, self._shape, self.margin)

    def solve_in_steps(self, changed: Indices | None = None) -> Iterator[None]:
        """Solve, yielding often. `changed`, if given, has every node whose excess changed since the last solve."""
        if changed is not None:
            return self._solver.solve_incrementally(changed + self.margin)
        return self._solver.solve_in_steps()

    def solve(self) -> Mask:
        for _ in self.solve_in_steps():
            pass
        return self.get_source_side()

    def get_source_side(self) -> Mask:
        return self.network.depth[self._nodes].reshape(self._shape) < UNREACHED

    def compute_labels(self) -> Labels:
        """Return 1 on the source side and 0 on the sink side."""
        depth = self.network.depth[self._nodes]
        labels = np.empty(len(depth), np.int32)
        map_ranges(lambda start, stop: mark_reached(depth[start:stop], labels[start:stop]), len(depth), NODES_PER_TASK)
        return labels.reshape(self._shape)

    def remove_cut_edges(self) -> None:
        """Remove the edges across the cut. Their flow stays in the excesses, as if each side were now fixed."""
        remove_crossing_arcs(self.network)

    def compute_gain(self) -> int:
        """Return an upper bound on cost(empty set) - cost(S) over all sets S. It is exact once solved."""
        excess = self.network.excess
        return sum(map_ranges(lambda start, stop: sum_positive(excess[start:stop]), len(excess), NODES_PER_TASK))


@kernel
def mark_reached(depth: Indices, labels: Labels) -> None:
    for node in range(len(labels)):
        labels[node] = depth[node] < UNREACHED


@kernel
def sum_positive(values: Costs) -> int:
    total = 0
    for index in range(len(values)):
        total += int(max(values[index], 0))
    return total


@kernel
def remove_crossing_arcs(network: FlowNetwork) -> None:
    arcs, residual, _, depth = as_pointers(network)
    for node in range(len(network.depth)):
        if depth[node] < UNREACHED:
            for slot in get_slots(arcs, node):
                _, head, reverse = get_arc(arcs, node, slot)
                residual[reverse] *= depth[head] < UNREACHED
