"""Minimize many models of one shape, as disjoint unions that each take one run of a solver.

The union of grids is a grid with one more axis, along which no edge runs. A SIMD vector then holds the same node of 32
models, and the cost of Python's calls is shared by all of them.
"""

from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Indices, Labels
from mrfcli.energy.evaluation import gather_costs
from mrfcli.energy.model import Energy
from mrfcli.energy.solution import BatchSolution
from mrfcli.energy.topology import Grid, Topology, broadcast_to_edges
from mrfcli.errors import InputError
from mrfcli.runtime.threads import map_parallel
from mrfcli.runtime.tiling import split_range
from mrfcli.solvers.settings import SolverSettings
from mrfcli.solvers.solve import solve

MAX_UNION_CELLS = (1 << 17) - 1  # node-label pairs; a union of this size stays in the cache
MIN_SEQUENTIAL_CELLS = 1 << 21  # such models are solved one at a time, each on all threads and with all the memory
MAGNITUDE_BITS = 5  # the maximum weights of the models of a union differ by less than 2**MAGNITUDE_BITS


class ModelBatch(NamedTuple):
    unary: Costs  # (B, *shape, L)
    weights: Costs  # (B, *edge_shape)
    distance: Costs | None  # shared
    topology: Topology  # shared

    def build_model(self, index: int) -> Energy:
        topology: dict[str, Any] = self.topology.to_arguments()
        return Energy(self.unary[index], self.weights[index], self.distance, **topology)

    def build_union(self, indices: Indices) -> Energy:
        """Return the sum of the models at `indices`. Its nodes, and the edges of each group, are ordered by model."""
        unary, weights, distance = self.unary[indices], self.weights[indices], self.distance
        has_table_per_edge = distance is not None and distance.shape[:-2] == self.topology.edge_shape
        if distance is not None and has_table_per_edge:
            distance = np.broadcast_to(distance, (len(indices), *distance.shape))
        if isinstance(self.topology, Grid):
            offsets = np.zeros((len(self.topology.offsets), unary.ndim - 1), np.int64)
            offsets[:, 1:] = self.topology.offsets
            distance = distance.swapaxes(0, 1) if distance is not None and has_table_per_edge else distance
            union = Energy(unary, weights.swapaxes(0, 1), distance, offsets)
        else:
            first_nodes = np.arange(len(indices), dtype=np.int32) * unary.shape[1]
            edges = np.add.outer(first_nodes, self.topology.endpoints).reshape(-1, 2)
            if distance is not None and has_table_per_edge:
                distance = distance.reshape(len(edges), *distance.shape[-2:])
            union = Energy(unary.reshape(-1, unary.shape[-1]), weights.ravel(), distance, edges=edges)
        return union.with_model_count(len(indices))


def solve_batch(batch: ModelBatch, settings: SolverSettings) -> BatchSolution:
    cell_count = batch.unary[0].size
    unions = [
        group[start:stop]
        for group in _group_by_magnitude(batch.weights)
        for start, stop in split_range(len(group), MAX_UNION_CELLS // cell_count)
    ]
    labels = np.empty(batch.unary.shape[:-1], np.int32)

    def solve_union(indices: Indices) -> tuple[Costs, bool]:
        union = _build_valid_union(batch, indices)
        solution = solve(union, settings)
        labels[indices] = solution.labels.reshape(-1, *labels.shape[1:])
        is_float = isinstance(solution.energy, float)
        dtype = np.float64 if is_float else np.int64 if abs(solution.energy) < 2**62 else object
        return _evaluate_models(union, solution.labels, dtype), solution.converged

    results = map_parallel(solve_union, unions) if cell_count < MIN_SEQUENTIAL_CELLS else list(map(solve_union, unions))
    energies = np.concatenate([energies for energies, _ in results])[np.concatenate(unions).argsort()]
    return BatchSolution(labels, energies, all(converged for _, converged in results))


def _group_by_magnitude(weights: Costs) -> list[Indices]:
    """Return groups of models of similar scale, since a union has one quantization step and one tolerance."""
    _, exponents = np.frexp(np.maximum.reduce(weights.reshape(len(weights), -1), 1, initial=0))
    classes = (exponents.max() - exponents) // MAGNITUDE_BITS
    return [(classes == value).nonzero()[0] for value in sorted(set(classes.tolist()))]


def _build_valid_union(batch: ModelBatch, indices: Indices) -> Energy:
    """Return the union, or raise the error of the first invalid model, in terms of that model's arrays."""
    try:
        return batch.build_union(indices)
    except InputError:
        for index in indices:
            try:
                batch.build_model(index)
            except InputError as error:
                raise InputError(t"in model {index}, {error}") from None
        raise


def _evaluate_models(union: Energy, labels: Labels, dtype: type) -> Costs:
    """Return the energy of each model of `union`, summed in `dtype`."""
    topology, model_count = union.topology, union.model_count
    energies: Costs = gather_costs(union.get_dense_unary(), labels).reshape(model_count, -1).sum(1, dtype)
    table_groups = None
    if union.distance.ndim > 2:
        table_groups = topology.iterate_edge_groups(labels, broadcast_to_edges(topology, union.distance, 2))
    for tails, heads, weights in topology.iterate_edge_groups(labels, union.weights):
        if table_groups is None:
            distances = union.distance[tails, heads]
        else:
            distances = next(table_groups)[2][*np.indices(tails.shape, sparse=True), tails, heads]
        is_nonzero = (weights != 0) & (distances != 0) if dtype is np.float64 else True  # 0 * inf counts as 0
        costs = np.multiply(weights, distances, np.zeros(weights.shape, dtype), where=is_nonzero, dtype=dtype)
        energies += costs.reshape(model_count, -1).sum(1)
    return energies
