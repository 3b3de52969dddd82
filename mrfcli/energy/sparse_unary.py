"""Unary costs that are stored only for the labels that each node may take."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy from scipy import sparse

from mrfcli.arrays import Array, Costs, Indices, Labels, Shape, ensure_contiguous
from mrfcli.energy.distance import get_stored_values
from mrfcli.energy.validation.arrays import MAX_NODES, as_integer_array, as_numeric_array, format_first_index
from mrfcli.errors import InputError
from mrfcli.jit import kernel
from mrfcli.runtime.threads import map_ranges

MAX_SPARSE_LABELS = 2**24
NODES_PER_TASK = 1 << 16


class SparseUnary(NamedTuple):
    """Compressed rows: a node has the *entries* indptr[node] to indptr[node + 1] - 1, with distinct labels."""

    shape: Shape  # of the nodes, followed by the label count
    indptr: Indices  # int64
    labels: Labels
    costs: Costs  # finite

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.costs.dtype

    def find_entries(self, labels: Labels) -> Indices:
        """Return each node's entry for its label in `labels`, or -1 if it has none."""
        entries = np.empty(labels.size, np.int64)
        arrays = self.indptr, self.labels, ensure_contiguous(labels, np.int32).ravel(), entries
        map_ranges(lambda start, stop: find_entry_range(*arrays, start, stop), labels.size, NODES_PER_TASK)
        return entries

    def gather_costs(self, labels: Labels) -> Costs:
        entries = self.find_entries(labels).reshape(labels.shape)
        return self.costs[entries] if entries.min() >= 0 else np.where(entries < 0, np.inf, self.costs[entries])

    def to_matrix(self) -> Any:
        return sparse.csr_array((self.costs, self.labels, self.indptr), (len(self.indptr) - 1, self.shape[-1]))

    def to_dense(self) -> Costs:
        dense = np.full((len(self.indptr) - 1, self.shape[-1]), np.inf)
        dense[np.arange(len(dense)).repeat(np.diff(self.indptr)), self.labels] = self.costs
        return dense.reshape(self.shape)

    def to_arrays(self, distance: Costs) -> dict[str, Array]:
        """Return the arrays of an .npz model. A `distance` that depends on |a - b| alone is stored as its first row."""
        values = get_stored_values(distance)
        distance = distance[0] if values.ndim == 1 and np.array_equal(values, values[::-1]) else distance
        sizes = {"shape": np.array(self.shape[:-1]), "label_count": np.array(self.shape[-1])}
        return {"unary": self.costs, "indices": self.labels, "indptr": self.indptr, "distance": distance, **sizes}

    def replace_rows(self, nodes: Indices, rows: Any) -> SparseUnary:
        """Return a copy in which `nodes` have the sparse `rows`. For a repeated node, the last row applies."""
        if rows.shape not in (shapes := ((len(nodes), self.shape[-1]), (1, self.shape[-1]))):
            raise InputError(f"sparse costs must have the shape {shapes[0]} or {shapes[1]}, not {rows.shape}")
        sources = np.arange(len(self.indptr) - 1)
        sources[nodes] = len(sources) + np.arange(len(nodes)) % max(rows.shape[0], 1)
        return validate_sparse_unary(sparse.vstack([self.to_matrix(), rows], "csr")[sources], self.shape[:-1])


@kernel
def find_entry_range(indptr: Indices, stored: Labels, labels: Labels, entries: Indices, start: int, stop: int) -> None:
    for node in range(start, stop):
        found = -1
        for entry in range(indptr[node], indptr[node + 1]):
            found = entry if stored[entry] == labels[node] else found
        entries[node] = found


def compress_dense_costs(costs: Costs) -> Any:
    """Return the sparse (N, L) matrix of the entries of the (..., L) `costs` that are not +inf."""
    indices = np.flatnonzero(costs != np.inf)
    shape = math.prod(costs.shape[:-1]), costs.shape[-1]
    return sparse.csr_array((costs.ravel()[indices], np.divmod(indices, shape[1])), shape)


def assemble_matrix(costs: Any, indices: Any, indptr: Any, label_count: Any) -> Any:
    """Return the sparse matrix that an .npz model stores as these arrays."""
    if indices is None or indptr is None or label_count is None:
        raise InputError("a unary in compressed rows needs all of indices, indptr and label_count")
    arrays = as_numeric_array("unary", costs), as_integer_array("indices", indices), as_integer_array("indptr", indptr)
    try:
        matrix = sparse.csr_array(arrays, (arrays[2].size - 1, as_integer_array("label_count", label_count).item()))
        matrix.check_format()
    except ValueError as error:
        raise InputError(f"unary, indices, indptr and label_count are not valid compressed rows: {error}") from None
    return matrix


def validate_sparse_unary(matrix: Any, shape: Any) -> SparseUnary:
    """Return the SciPy `matrix` for nodes of `shape`. Duplicates are summed, and an entry of +inf is dropped."""
    if matrix.ndim != 2 or not (0 < matrix.shape[0] <= MAX_NODES and 0 < matrix.shape[1] <= MAX_SPARSE_LABELS):
        limits = f"1 to {MAX_NODES} nodes and 1 to {MAX_SPARSE_LABELS} labels"
        raise InputError(f"a sparse unary must have the shape (N, L), with {limits}, not {matrix.shape}")
    shape = matrix.shape[:1] if shape is None else tuple(as_integer_array("shape", shape).ravel().tolist())
    if math.prod(shape) != matrix.shape[0] or min(shape, default=0) < 1:
        raise InputError(f"shape={shape} does not have the {matrix.shape[0]} nodes of unary")
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    indptr, labels, costs = matrix.indptr, matrix.indices, as_numeric_array("unary", matrix.data)
    if costs.dtype.kind == "f" and not (is_finite := np.isfinite(costs)).all():
        if not costs.min() > -np.inf:
            entry = np.argmin(costs > -np.inf)
            node = indptr.searchsorted(entry, "right") - 1
            raise InputError(f"unary[{node}, {labels[entry]}] is {costs[entry]}; costs must be numbers or +inf")
        indptr, labels, costs = np.append(0, is_finite.cumsum())[indptr], labels[is_finite], costs[is_finite]
    if (is_empty := indptr[1:] == indptr[:-1]).any():
        row = format_first_index("unary", is_empty.reshape(shape))
        raise InputError(f"{row} stores no finite cost, so node {is_empty.argmax()} has no allowed label")
    arrays = ensure_contiguous(indptr, np.int64), ensure_contiguous(labels, np.int32), ensure_contiguous(costs)
    return SparseUnary((*shape, matrix.shape[1]), *arrays)


def expand_distance(distance: Any, label_count: int) -> Any:
    """Return the (L, L) table for a sparse unary. An (L,) `distance` has the cost of each |a - b|."""
    if distance is None:
        return None
    values = as_numeric_array("distance", distance)
    if values.shape == (label_count,):
        return sliding_window_view(np.concatenate([values[:0:-1], values]), label_count)[::-1]
    if values.shape != (label_count, label_count):
        shapes = f"({label_count},) or ({label_count}, {label_count})"
        raise InputError(f"with a sparse unary, distance must have the shape {shapes}, not {values.shape}")
    return values
