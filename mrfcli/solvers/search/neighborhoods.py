"""Large neighborhood search (Hamze and de Freitas, 2004; Selby, 2014), and fusion moves, by bucket elimination.

A neighborhood is a breadth-first ball of nodes, each with a few promising candidate labels. The elimination conditions
on as many of them as it must to keep each bucket within `max_bucket_size` entries, and optimizes the rest exactly.
"""

import numpy as np

from mrfcli.arrays import Flags, Indices, Labels, Mask
from mrfcli.jit import kernel
from mrfcli.runtime.context import is_past_deadline
from mrfcli.solvers.search.annealing import sample_cost_gaps
from mrfcli.solvers.search.elimination import BucketElimination, extract_submodel
from mrfcli.solvers.search.ordering import OrderingHeuristic
from mrfcli.solvers.search.tables import FactorTables, compute_local_fields

NEIGHBORHOOD_NODES = 2500
WORK_PER_NEIGHBORHOOD = 400_000  # the overhead of extracting and ordering a submodel,
WORK_PER_SCOPE_INDEX = 400  # plus this much for each node of each of its tables
CANDIDATE_COUNTS = (2, 3, 5, 65536)  # per node; each neighborhood draws one of these
TIE_BREAKING_NOISE = 1e-7  # relative to a sampled cost gap


class LargeNeighborhoodSearch:
    """One search chain, with its own `rng` and count of the `work` done."""

    def __init__(self, tables: FactorTables, labels: Labels, big_m: float, rng: np.random.Generator) -> None:
        self._tables = tables
        self._big_m = big_m
        self._gaps = sample_cost_gaps(tables, labels, big_m)
        self._centers: list[int] = []
        self._is_covered = np.zeros(len(labels), np.uint8)
        self.rng = rng
        self.work = 0.0

    def optimize_neighborhood(self, labels: Labels, max_bucket_size: float, temperature: float = 0) -> float:
        """Optimize `labels` in place on a random neighborhood, and return the fraction of the nodes that it covers."""
        nodes = self._sample_neighborhood()
        is_candidate = self._tables.unary[nodes] < np.inf
        gap = float(self.rng.choice(self._gaps))
        if (candidate_count := self.rng.choice(CANDIDATE_COUNTS)) < is_candidate.shape[1]:
            scores = compute_local_fields(self._tables, nodes, labels, 10 * gap)
            scores += gap * self.rng.standard_exponential(is_candidate.shape)
            scores[:, labels[self.rng.choice(nodes)]] -= gap * self.rng.exponential(5)  # like an alpha-expansion
            scores[np.arange(len(nodes)), labels[nodes]] = -np.inf
            is_candidate &= scores <= np.partition(scores, candidate_count - 1)[:, candidate_count - 1, None]
            self.work += is_candidate.size * 2 * len(self._tables.node) // len(labels)
        self._solve_submodel(labels, nodes, is_candidate, max_bucket_size, max(temperature, TIE_BREAKING_NOISE * gap))
        return len(nodes) / len(labels)

    def fuse_labelings(self, current: Labels, proposal: Labels, max_bucket_size: float) -> Labels:
        """Return a mix of `current` and `proposal` whose energy is at most that of `current`."""
        labels = current.copy()
        if (differing := np.flatnonzero(current != proposal)).size:
            for nodes in np.array_split(differing, 1 + len(differing) // (20 * NEIGHBORHOOD_NODES)):
                is_candidate = np.zeros((len(nodes), self._tables.unary.shape[1]), bool)
                is_candidate[np.arange(len(nodes)), [current[nodes], proposal[nodes]]] = True
                self._solve_submodel(labels, nodes, is_candidate, max_bucket_size, 0)
        return labels

    def _solve_submodel(
        self, labels: Labels, nodes: Indices, is_candidate: Mask, max_bucket_size: float, temperature: float
    ) -> None:
        model = extract_submodel(self._tables, labels, nodes, is_candidate)
        model.candidate_costs[:] -= temperature * self.rng.gumbel(size=len(model.candidate_costs))
        heuristic = OrderingHeuristic(float(max_bucket_size), may_condition=True)
        elimination = BucketElimination(model, heuristic, 2 * self.rng.random(len(nodes)))
        self.work += elimination.work + WORK_PER_SCOPE_INDEX * len(model.strides) + WORK_PER_NEIGHBORHOOD
        if not any(is_past_deadline() for _ in elimination.compute_messages(self._big_m)):
            labels[nodes] = elimination.decode_labels()

    def _sample_neighborhood(self) -> Indices:
        """Return a sorted ball whose center is outside the inner two thirds of all earlier balls of this pass."""
        node_count = len(self._is_covered)
        if node_count <= NEIGHBORHOOD_NODES:
            return np.arange(node_count)
        nodes = np.empty(NEIGHBORHOOD_NODES, np.int64)
        is_visited = np.zeros(node_count, np.uint8)
        size = 0
        while size < NEIGHBORHOOD_NODES // 2:  # a small connected component leaves room for another
            if not self._centers:
                self._centers = self.rng.permutation(node_count)[: 1 + node_count // 20].tolist()
                self._is_covered[:] = False
            if not (self._is_covered[center := self._centers.pop()] or is_visited[center]):
                size = grow_neighborhood(self._tables, center, is_visited, nodes, size)
        self._is_covered[nodes[: 2 * size // 3]] = True
        return np.sort(nodes[:size])


@kernel
def grow_neighborhood(tables: FactorTables, center: int, is_visited: Flags, queue: Indices, size: int) -> int:
    """Append nodes to queue[:size], breadth first from `center`, until `queue` is full. Return the new size."""
    head = size
    queue[size] = center
    is_visited[center] = True
    size += 1
    while head < size:
        for scope_index in tables.scope_indices[tables.node_indptr[queue[head]] : tables.node_indptr[queue[head] + 1]]:
            table = tables.table[scope_index]
            for neighbor in tables.node[tables.scope_indptr[table] : tables.scope_indptr[table + 1]]:
                if not is_visited[neighbor] and size < len(queue):
                    queue[size] = neighbor
                    is_visited[neighbor] = True
                    size += 1
        head += 1
    return size
