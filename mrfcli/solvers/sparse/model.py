"""A sparse energy as an integer model on a graph, with its nodes in an order that suits caches and threads.

Costs are only rounded down or clamped from above, so a lower bound of the model is one of the energy.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Floats, Indices, Labels, Mask
from mrfcli.energy.distance import (
    FlatDistance,
    flatten_distance,
    get_distance,
    get_stored_values,
    match_truncated_power,
)
from mrfcli.energy.evaluation import sum_exactly
from mrfcli.energy.model import Energy
from mrfcli.energy.sparse_unary import SparseUnary
from mrfcli.energy.topology import Graph
from mrfcli.flow.network import GraphArcs, make_graph_arcs, traverse_breadth_first
from mrfcli.jit import inline_function, kernel
from mrfcli.runtime.threads import map_ranges
from mrfcli.runtime.tiling import split_range

PARTITION_NODES = 1 << 16
MAX_NODE_COST, MAX_TOTAL_COST = 2.0**50, 2.0**59  # after scaling; the first keeps a product exact in float64


class SparseModel(NamedTuple):
    arcs: GraphArcs
    weights: Floats  # per edge: positive, and scaled
    distance: FlatDistance
    forbidden_cost: float  # replaces an infinite pairwise cost
    is_potts: bool
    indptr: Indices  # this and the next two are as in `SparseUnary`
    labels: Labels
    costs: Costs  # int64; each node's minimum is 0

    def select_entries(self, is_kept: Mask) -> SparseModel:
        kept = np.flatnonzero(is_kept)
        indptr = np.append(0, np.add.reduceat(is_kept, self.indptr[:-1], dtype=np.int32).cumsum())
        return self._replace(indptr=indptr, labels=self.labels[kept], costs=self.costs[kept])


@inline_function
def get_pair_cost(model: SparseModel, arc: int, tail_label: int, head_label: int) -> int:
    first, second = (head_label, tail_label) if arc & 1 else (tail_label, head_label)
    distance = get_distance(model.distance, 0, 0, first, second)
    return math.floor(min(model.weights[arc >> 1] * distance, model.forbidden_cost)) if distance else 0


class PackedSparseEnergy:
    """The energy is about `offset` + the cost in `model` / `scale`. Node i of the model is the energy's order[i]."""

    def __init__(self, energy: Energy, unary: SparseUnary) -> None:
        self.shape, self.label_count = energy.shape, energy.label_count
        edges, weights = energy.list_weighted_edges()
        if not weights.all():
            edges, weights = edges[weights > 0], weights[weights > 0]
        self.order, self.partitions = _order_nodes(edges, energy.node_count, isinstance(energy.topology, Graph))
        edges = _invert_permutation(self.order)[edges]
        edge_order = np.argsort((edges[:, 0] // (energy.node_count // 2**16 + 1)).astype(np.uint16), kind="stable")
        arcs = make_graph_arcs(edges.take(edge_order, 0), energy.node_count)
        weights = weights[edge_order].astype(np.float64)

        indptr = np.append(0, np.diff(unary.indptr)[self.order].cumsum())
        labels, costs = np.empty(len(unary.labels), np.int32), np.empty(len(unary.labels))
        minima = np.empty(energy.node_count, unary.costs.dtype)
        arrays = unary.indptr, unary.labels, unary.costs, self.order, indptr, labels, costs, minima
        unary_range = max(map_ranges(lambda *span: permute_rows(*arrays, *span), energy.node_count, PARTITION_NODES))
        self.offset = sum_exactly(minima)
        self.scale, max_unary_cost, forbidden_cost = _choose_scale(energy, arcs, weights, unary_range)
        integers = costs.view(np.int64)
        map_ranges(
            lambda *span: quantize_costs(costs, integers, max_unary_cost, self.scale, *span), len(costs), 1 << 20
        )
        self.is_integral = energy.is_integral and self.scale >= 1
        shape = match_truncated_power(energy.distance)
        is_potts = shape is not None and shape.slope == shape.truncation
        distance = flatten_distance(energy.distance, 1, np.float64)
        self.model = SparseModel(
            arcs, weights * self.scale, distance, forbidden_cost, is_potts, indptr, labels, integers
        )

    def to_energy(self, cost: int) -> float:
        """Convert a `cost` in the model to the energy's units. For integer energies, that rounds a bound up."""
        return self.offset + (-(-cost // int(self.scale)) if self.is_integral else cost / self.scale)

    def restore_order(self, labels: Labels) -> Labels:
        restored = np.empty_like(labels)
        restored[self.order] = labels
        return restored.reshape(self.shape)


def _invert_permutation(order: Indices) -> Indices:
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return ranks


def _order_nodes(edges: Indices, node_count: int, is_graph: bool) -> tuple[Indices, list[tuple[int, int]]]:
    """Return the order, and its ranges: partitions with no edge between them, and last the separator."""
    order = np.arange(node_count, dtype=np.int32)
    if is_graph:
        order = traverse_breadth_first(make_graph_arcs(edges, node_count))[0]
    ranges = split_range(node_count, -(-node_count // (2 * (node_count // (2 * PARTITION_NODES)) or 1)))
    partitions = np.empty(node_count, np.uint16)
    partitions[order] = np.arange(len(ranges), dtype=np.uint16).repeat(np.diff(ranges).ravel())
    tails, heads = partitions[edges.T]
    partitions[np.append(edges[tails > heads, 0], edges[tails < heads, 1])] = len(ranges)
    bounds = np.bincount(partitions, minlength=len(ranges) + 1).cumsum().tolist()
    return order[np.argsort(partitions[order], kind="stable")], list(pairwise([0, *bounds]))


def _choose_scale(energy: Energy, arcs: GraphArcs, weights: Floats, unary_range: float) -> tuple[float, float, float]:
    """Return a power of 2, a unary cost that no optimum exceeds, and a scaled cost above any feasible energy."""
    distances = get_stored_values(energy.distance).astype(np.float64)
    pair_range = (
        2 * weights.max(initial=0, where=weights < np.inf) * abs(distances).max(initial=1, where=distances < np.inf)
    )
    degree = int(np.diff(arcs.indptr).max())
    label_costs = sum(float(term.get_cost_magnitudes().sum(dtype=np.float64)) for term in energy.terms)
    has_forbidden_pairs = np.inf in (distances.max(), weights.max(initial=0))
    max_change = degree * pair_range + label_costs  # the most that relabeling one node saves in the other terms
    max_unary_cost = unary_range if has_forbidden_pairs or not max_change else min(unary_range, 2 * max_change)
    node_cost = float(max_unary_cost + max_change) or 1.0
    forbidden_cost = node_cost * (energy.node_count if has_forbidden_pairs else 1)
    node_cost += degree * forbidden_cost * has_forbidden_pairs
    exponent = math.log2(min(MAX_NODE_COST, MAX_TOTAL_COST / energy.node_count)) - math.log2(min(node_cost, 1e308))
    scale = 2.0 ** min(math.floor(exponent), 1000)
    return scale, float(max_unary_cost), forbidden_cost * scale


@kernel
def permute_rows(
    indptr: Indices,
    labels: Labels,
    costs: Costs,
    order: Indices,
    new_indptr: Indices,
    new_labels: Labels,
    new_costs: Floats,
    minima: Costs,
    start: int,
    stop: int,
) -> float:
    """Copy the rows order[`start` : `stop`], each less its minimum. Return the largest resulting cost."""
    max_cost = 0.0
    for node in range(start, stop):
        first, count = indptr[order[node]], new_indptr[node + 1] - new_indptr[node]
        minimum = costs[first]
        for index in range(count):
            minimum = min(minimum, costs[first + index])
        minima[node] = minimum
        for index in range(count):
            cost = np.float64(costs[first + index]) - np.float64(minimum)
            new_labels[new_indptr[node] + index] = labels[first + index]
            new_costs[new_indptr[node] + index] = cost
            max_cost = max(max_cost, float(cost))
    return max_cost


@kernel
def quantize_costs(costs: Floats, integers: Costs, max_cost: float, scale: float, start: int, stop: int) -> None:
    for entry in range(start, stop):
        integers[entry] = int(min(costs[entry], max_cost) * scale)
