"""E(x) = sum_i unary[i, x_i] + sum over edges (i, j) of weight * distance[x_i, x_j] + higher-order terms."""

from __future__ import annotations  # so that help() shows `ArrayLike`, not its expansion

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Array, Costs, Indices, Labels, Shape
from mrfcli.energy.capacities import convert_capacities
from mrfcli.energy.distance import compute_value_range, get_stored_values
from mrfcli.energy.evaluation import compute_pairwise_cost, gather_costs, sum_exactly
from mrfcli.energy.lazy_unary import LazyUnary
from mrfcli.energy.sparse_unary import SparseUnary, assemble_matrix, expand_distance, validate_sparse_unary
from mrfcli.energy.topology import Graph, Grid, Topology, broadcast_to_edges
from mrfcli.energy.validation.arrays import validate_labels, validate_unary
from mrfcli.energy.validation.edges import is_sparse, validate_pairwise
from mrfcli.errors import InputError
from mrfcli.runtime.tiling import split_range


class Term(Protocol):
    """A cost on any number of nodes."""

    def check_compatible(self, shape: Shape, label_count: int) -> None:
        """Raise InputError if the term is invalid on nodes of `shape` with `label_count` labels."""

    def evaluate(self, labels: Labels) -> float:
        """Return the cost of `labels`, which have the energy's shape."""

    def get_cost_magnitudes(self) -> Costs:
        """Return values whose sum bounds the term and its reductions to cuts. They are integers if its costs are."""


class Energy:
    """A labeling problem on a grid of any dimension, or on a graph.

    E(x) = sum of `unary[i, x_i]` + sum over edges (i, j) of `weight * distance[x_i, x_j]` + the terms.
    Costs are integers or floats, and inf is a hard constraint. Arrays are not copied, so do not modify them.

    Parameters
    ----------
    unary : (H, W, L), (D, H, W, L) and so on for a grid; (N, L) for a graph
        The cost of each of the L labels at each node. In a SciPy sparse (N, L) array, the stored entries, zeros
        included, are the only labels that a node may take.
    weights : (K, *grid shape) or (M,), or a scalar; default 1
        `weights[k, p]` joins node p to p + `offsets[k]`. Entries that leave the grid are ignored.
    distance : (L, L); default Potts
        Or a table for each offset, (K, L, L), or for each edge, (*weights.shape, L, L).
        With a sparse unary: one table, or the (L,) costs of the differences |a - b|.
    offsets : (K, ndim)
        For a grid. The default is a unit offset along each axis, the last axis first.
    edges : (M, 2), or a SciPy sparse (N, N) adjacency whose entries are the weights
        For a graph. A symmetric pair of entries is one edge. Self-loops are dropped, with their weights.
    terms : sequence
        Higher-order terms, from `mrfcli.terms`.
    shape : tuple
        The grid of a sparse unary, whose rows are in the order of `labels.ravel()`.
    indices, indptr, label_count
        The compressed rows of a sparse unary as an .npz model stores them, with the costs in `unary`.

    Examples
    --------
    >>> energy = Energy([[0, 5], [4, 3], [9, 0]], weights=2, edges=[[0, 1], [1, 2]])
    >>> energy
    Energy(graph of 3 nodes and 2 edges, 2 labels)
    >>> energy.evaluate([0, 1, 1])
    5
    """

    unary: Costs | LazyUnary | SparseUnary
    topology: Topology
    weights: Costs
    distance: Costs
    terms: tuple[Term, ...]
    shape: Shape
    label_count: int
    node_count: int
    clamps_outliers = True  # see `quantization.outliers`
    model_count = 1  # of the independent models whose disjoint union this is

    def __init__(
        self,
        unary: ArrayLike | LazyUnary | SparseUnary,
        weights: ArrayLike | None = None,
        distance: ArrayLike | None = None,
        offsets: ArrayLike | None = None,
        edges: ArrayLike | None = None,
        terms: Sequence[Term] = (),
        *,
        shape: ArrayLike | None = None,
        indices: ArrayLike | None = None,
        indptr: ArrayLike | None = None,
        label_count: int | None = None,
    ) -> None:
        if indices is not None or indptr is not None or label_count is not None:
            unary = assemble_matrix(unary, indices, indptr, label_count)
        if is_sparse(unary):
            unary = validate_sparse_unary(unary, shape)
        elif shape is not None:
            raise InputError("shape needs a SciPy sparse unary; reshape a dense one to (*shape, L)")
        if isinstance(unary, SparseUnary):
            distance = expand_distance(distance, unary.shape[-1])
        elif not isinstance(unary, LazyUnary):
            unary = validate_unary(unary)
        shape, label_count = unary.shape[:-1], unary.shape[-1]
        topology, weights, distance = validate_pairwise(shape, label_count, weights, distance, offsets, edges)
        terms = _validate_terms(terms, shape, label_count)
        vars(self).update(unary=unary, topology=topology, weights=weights, distance=distance, terms=terms)
        vars(self).update(shape=shape, label_count=label_count, node_count=math.prod(shape))

    @classmethod
    def from_capacities(
        cls,
        source: ArrayLike,
        sink: ArrayLike,
        forward: ArrayLike,
        backward: ArrayLike = 0,
        *,
        edges: ArrayLike | None = None,
        offsets: ArrayLike | None = None,
    ) -> Energy:
        """Return the energy of a maximum flow problem. Its minimum is the flow value, and label 1 is the source side.

        Parameters
        ----------
        source, sink : (N,), or a grid's shape
            The capacities of the arcs from the source to each node, and from each node to the sink.
        forward, backward : shaped like `weights`, or a scalar
            The capacities from each edge's first node to its second, and back. They may be floats, or inf.
            `forward` may instead be a SciPy sparse (N, N) matrix of all the arcs.
        edges, offsets
            As for `Energy`.

        Examples
        --------
        >>> energy = Energy.from_capacities([5, 0], [0, 4], forward=[3], backward=[0], edges=[[0, 1]])
        >>> solution = mrfcli.minimize(energy)
        >>> solution.energy, solution.labels.tolist()
        (3, [1, 0])
        """
        return cls(**convert_capacities(source, sink, forward, backward, offsets, edges))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"an Energy is immutable; make a modified copy with replace({name}=...)")

    def __repr__(self) -> str:
        if isinstance(self.topology, Grid):
            nodes = f"{' x '.join(map(str, self.shape))} grid with {len(self.weights)} offsets"
        else:
            nodes = f"graph of {self.node_count:,} nodes and {len(self.weights):,} edges"
        terms = "".join(f", {type(term).__name__}" for term in self.terms)
        return f"Energy({nodes}, {self.label_count} labels{terms})"

    @property
    def offsets(self) -> Indices | None:
        """A grid's offsets, or None for a graph."""
        return self.topology.to_arguments().get("offsets")

    @property
    def edges(self) -> Indices:
        """The (M, 2) edges. On a grid, each access computes them."""
        return self.topology.list_edges()

    def with_terms(self, terms: Sequence[Term]) -> Energy:
        """Return a copy with `terms` added."""
        return self._copy_with(terms=(*self.terms, *_validate_terms(terms, self.shape, self.label_count)))

    def drop_terms(self) -> Energy:
        """Return a copy without the higher-order terms."""
        return self._copy_with(terms=())

    def with_outliers_unclamped(self) -> Energy:
        """Return a copy whose quantization clamps no finite cost."""
        return self._copy_with(clamps_outliers=False)

    def with_model_count(self, model_count: int) -> Energy:
        """Return a copy that is known to be the disjoint union of `model_count` models."""
        return self._copy_with(model_count=model_count)

    def _copy_with(self, **attributes: Any) -> Energy:
        copy = object.__new__(Energy)
        vars(copy).update(vars(self), **attributes)
        vars(copy).pop("is_integral", None)  # cached, and it depends on the terms
        return copy

    def replace(self, **changes: Any) -> Energy:
        """Return a validated copy with the constructor arguments in `changes` replaced."""
        costs = {"unary": self.unary, "weights": self.weights, "distance": self.distance, "terms": self.terms}
        arguments: dict[str, Any] = costs | self.topology.to_arguments() | changes
        if is_sparse(arguments["unary"]):
            arguments.setdefault("shape", self.shape)
        copy = Energy(**arguments)
        return copy if self.clamps_outliers else copy.with_outliers_unclamped()

    @cached_property
    def is_integral(self) -> bool:
        """Whether every finite cost is an integer, regardless of its dtype."""
        if any(term.get_cost_magnitudes().dtype.kind == "f" for term in self.terms):
            return False
        if not (is_integer_valued(self.weights) and is_integer_valued(self.distance)):
            return False
        if isinstance(self.unary, SparseUnary):
            return is_integer_valued(self.unary.costs)
        return self.unary.dtype.kind != "f" if isinstance(self.unary, LazyUnary) else is_integer_valued(self.unary)

    @property
    def is_separable(self) -> bool:
        """Whether the unary costs alone determine the optimum."""
        if self.terms:
            return False
        return self.label_count == 1 or compute_value_range(self.distance) == (0, 0) or not _has_positive(self.weights)

    def count_bytes(self) -> int:
        parts = [self.unary, self.weights, get_stored_values(self.distance), *self.topology.to_arguments().values()]
        parts += [self.unary.indptr, self.unary.labels, self.unary.costs] if isinstance(self.unary, SparseUnary) else []
        arrays = [*parts, *(value for term in self.terms for value in vars(term).values())]
        return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))

    def get_dense_unary(self) -> Costs:
        if isinstance(self.unary, SparseUnary):
            return self.unary.to_dense()
        return self.unary.compute_rows(0, self.shape[0]) if isinstance(self.unary, LazyUnary) else self.unary

    def slice_rows(self, start: int, stop: int) -> Energy:
        """Return the pairwise energy of the indices `start` to `stop` - 1 on a grid's first axis."""
        if not (isinstance(self.topology, Grid) and 0 <= start < stop <= self.shape[0]):
            raise InputError(f"start={start} and stop={stop} are not a range of grid rows in the shape {self.shape}")
        unary = self.unary if isinstance(self.unary, LazyUnary) else self.get_dense_unary()
        unary = unary.slice_rows(start, stop) if isinstance(unary, LazyUnary) else unary[start:stop]
        distance = self.distance[:, start:stop] if self.distance.ndim > 3 else self.distance
        return self.replace(unary=unary, weights=self.weights[:, start:stop], distance=distance, terms=())

    def list_weighted_edges(self) -> tuple[Indices, Costs]:
        return self.edges, self.topology.list_edge_values(self.weights)

    def as_graph(self) -> Energy:
        """Return the same energy on a graph, with an explicit edge list."""
        if isinstance(self.topology, Graph):
            return self
        edges, weights = self.list_weighted_edges()
        distance = self.distance
        if distance.ndim > 2:
            distance = self.topology.list_edge_values(broadcast_to_edges(self.topology, distance, 2))
        unary: Costs | SparseUnary
        if isinstance(self.unary, SparseUnary):
            unary = self.unary._replace(shape=(self.node_count, self.label_count))
        else:
            unary = self.get_dense_unary().reshape(self.node_count, -1)
        return self.replace(unary=unary, weights=weights, distance=distance, edges=edges, offsets=None)

    def to_arrays(self) -> dict[str, Array]:
        """Return the pairwise part as the arrays of an .npz model."""
        if isinstance(self.unary, SparseUnary):
            return {**self.unary.to_arrays(self.distance), "weights": self.weights, **self.topology.to_arguments()}
        costs = {"unary": self.get_dense_unary(), "weights": self.weights, "distance": self.distance}
        return costs | self.topology.to_arguments()

    def gather_unary(self, labels: Labels) -> Costs:
        unary = self.unary
        return gather_costs(unary, labels) if isinstance(unary, np.ndarray) else unary.gather_costs(labels)

    def evaluate(self, labels: ArrayLike) -> float:
        """Return E(`labels`), for labels in the energy's shape or flat. Integer costs give an exact int."""
        labels = validate_labels(labels, self.shape, self.label_count)
        unary_cost = sum_exactly(self.gather_unary(labels))
        pairwise_cost = compute_pairwise_cost(self.topology, self.weights, self.distance, labels)
        return unary_cost + pairwise_cost + sum(term.evaluate(labels) for term in self.terms)


def _validate_terms(terms: Sequence[Term], shape: Shape, label_count: int) -> tuple[Term, ...]:
    for term in (terms := tuple(terms)):
        if not hasattr(term, "check_compatible"):
            raise InputError(f"terms must come from mrfcli.terms, but one has the type {type(term).__name__}")
        term.check_compatible(shape, label_count)
    return terms


def _has_positive(weights: Costs) -> bool:
    """Return whether any of `weights` is nonzero. A middle entry nearly always is, so it is tested first."""
    return bool(weights.size and (weights.item(weights.size // 2 - 1) or weights.any()))


def is_integer_valued(costs: Costs) -> bool:
    if costs.dtype.kind != "f":
        return True
    flat = get_stored_values(costs).reshape(-1)
    chunks = (flat[start:stop] for start, stop in split_range(flat.size, 1 << 16))
    return all((chunk == np.floor(chunk)).all() for chunk in chunks)
