"""The validation of offsets, edges, weights and distances."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Costs, Indices, Shape, ensure_contiguous
from mrfcli.energy.distance import compute_table_ranges, make_potts
from mrfcli.energy.grid import list_border_regions, make_axis_offsets
from mrfcli.energy.topology import Graph, Grid, Topology, broadcast_to_edges
from mrfcli.energy.validation.arrays import as_integer_array, as_numeric_array, check_costs_defined, format_first_index
from mrfcli.errors import InputError
from mrfcli.jit import kernel

MAX_OFFSETS = 64
MAX_EDGES = 2**29  # of a graph; a grid's edges are implicit


def validate_pairwise(
    shape: Shape, label_count: int, weights: Any, distance: Any, offsets: Any, edges: Any
) -> tuple[Topology, Costs, Costs]:
    """Return the topology, weights and distance for these arguments of `Energy`, without self-loops."""
    if edges is None and is_sparse(weights):
        edges, weights = weights, None
    if is_sparse(edges):
        if weights is not None:
            raise InputError("the entries of a sparse adjacency are the weights, so weights must be omitted")
        edges, weights = _convert_adjacency(edges, shape)
    topology = make_topology(shape, offsets, edges)
    weights = validate_weights(topology, 1 if weights is None else weights)
    tables = make_potts(label_count) if distance is None else _validate_distance(topology, distance, label_count)
    if isinstance(topology, Graph) and count_self_loops(topology.endpoints):
        kept = topology.endpoints[:, 0] != topology.endpoints[:, 1]
        topology = Graph(shape, topology.endpoints[kept])
        weights = weights[kept]
        tables = tables[kept] if tables.ndim > 2 else tables
    if weights.dtype.kind == "f" and weights.max(initial=0) == np.inf:
        minima = broadcast_to_edges(topology, compute_table_ranges(tables)[0])
        if (invalid := np.isinf(weights) & (minima != 0)).any():
            raise InputError(f"{format_first_index('weights', invalid)} is inf, so its distance's minimum must be 0")
    return topology, weights, tables


def is_sparse(values: object) -> bool:
    """Return whether `values` is a SciPy sparse matrix, without the slow import of SciPy."""
    return hasattr(values, "tocoo")


def validate_sparse(name: str, matrix: Any, shape: Shape) -> tuple[Indices, Costs, Any]:
    """Return the sorted (M, 2) indices of the nonzero entries of `matrix`, their values, and a CSR copy."""
    if matrix.shape != shape * 2:
        raise InputError(f"{name} is a sparse matrix of the shape {matrix.shape}, but the nodes have {shape}")
    coo = matrix.tocoo()
    data = coo.data.astype(np.result_type(coo.dtype, np.int64))  # so that the sum of duplicates cannot overflow
    csr = type(coo)((data, (coo.row, coo.col)), coo.shape).tocsr()
    csr.sum_duplicates()
    csr.eliminate_zeros()
    entries = csr.tocoo()
    if (invalid := ~(entries.data >= 0)).any():
        row, column, value = (array[invalid][0] for array in (entries.row, entries.col, entries.data))
        raise InputError(f"{name}[{row}, {column}] is {value}; it must be 0 or more")
    return np.stack([entries.row, entries.col], 1), entries.data, csr


def _convert_adjacency(matrix: Any, shape: Shape) -> tuple[Indices, Costs]:
    """Return the edges (row, column) of `matrix` and their weights. A symmetric pair keeps only row < column."""
    edges, weights, csr = validate_sparse("edges", matrix, shape)
    rows, columns = edges.T
    transposed = np.asarray(csr[columns, rows]).ravel() if len(edges) else weights
    tolerance = 1e-6 if weights.dtype.kind == "f" else 0.0
    if (asymmetric := (transposed != 0) & ~np.isclose(transposed, weights, tolerance, 0)).any():
        row, column = edges[asymmetric][0]
        advice = "make the adjacency symmetric, or use Energy.from_capacities for arcs"
        raise InputError(f"edges[{row}, {column}] differs from edges[{column}, {row}]; {advice}")
    kept = (rows < columns) | (transposed == 0)
    return edges[kept], weights[kept]


def make_topology(shape: Shape, offsets: ArrayLike | None, edges: ArrayLike | None) -> Topology:
    """Return the grid or graph on nodes of `shape`. A graph keeps its self-loops."""
    if len(shape) == 1 and offsets is None:
        return Graph(shape, _validate_edges(() if edges is None else edges, shape[0]))
    if edges is not None:
        raise InputError("a grid takes offsets, and a graph, whose unary is (N, L), takes edges")
    return Grid(shape, make_axis_offsets(len(shape)) if offsets is None else _validate_offsets(offsets, len(shape)))


def _validate_offsets(values: ArrayLike, ndim: int) -> Indices:
    offsets = as_integer_array("offsets", values, ndim)
    if len(offsets) > MAX_OFFSETS:
        raise InputError(f"{len(offsets)} offsets are more than the limit of {MAX_OFFSETS}; list edges instead")
    if (is_zero := ~offsets.any(1)).any():
        raise InputError(f"{format_first_index('offsets', is_zero)} is {(0,) * ndim}, which joins each node to itself")
    return offsets


def _validate_edges(values: ArrayLike, node_count: int) -> Indices:
    if is_sparse(values):
        raise InputError("a sparse matrix of capacities must be passed as forward, not as edges")
    edges = as_numeric_array("edges", values)
    if edges.dtype != np.int32 or edges.shape[1:] != (2,):
        edges = as_integer_array("edges", edges, 2)
    if len(edges) > MAX_EDGES:
        raise InputError(f"{len(edges):,} edges are more than the limit of {MAX_EDGES:,}")
    edges = ensure_contiguous(edges)
    if count_out_of_range(edges.ravel(), node_count):
        invalid = ((edges < 0) | (edges >= node_count)).any(1)
        entry = format_first_index("edges", invalid)
        raise InputError(f"{entry} is {edges[invalid][0].tolist()}, but the nodes are 0 to {node_count - 1}")
    return ensure_contiguous(edges, np.int32)


@kernel
def count_out_of_range(endpoints: Indices, node_count: int) -> int:
    count = 0
    for index in range(len(endpoints)):
        count += (endpoints[index] < 0) | (endpoints[index] >= node_count)
    return count


@kernel
def count_self_loops(edges: Indices) -> int:
    count = 0
    for edge in range(len(edges)):
        count += edges[edge, 0] == edges[edge, 1]
    return count


def validate_weights(topology: Topology, values: ArrayLike, name: str = "weights") -> Costs:
    weights = as_numeric_array(name, values)
    if weights.ndim and weights.shape != topology.edge_shape:
        raise InputError(f"{name} must have the shape {topology.edge_shape}, not {weights.shape}")
    weights = ensure_contiguous(weights) if weights.ndim else np.full(topology.edge_shape, weights)
    weights = _zero_border_edges(topology, weights)
    if weights.size and not np.minimum.reduce(weights, None) >= 0:
        invalid = ~(weights >= 0)
        raise InputError(f"{format_first_index(name, invalid)} is {weights[invalid][0]}; it must be 0 or more")
    return weights


def _zero_border_edges(topology: Topology, values: Costs) -> Costs:
    """Return `values` with 0 on the edges that leave a grid. It is copied only if that changes it."""
    if isinstance(topology, Graph):
        return values
    borders = [list_border_regions(topology.shape, offset) for offset in topology.offsets.tolist()]
    outside: list[Any] = [(group, *region) for group, regions in enumerate(borders) for region in regions]
    if any(values[region].any() for region in outside):
        values = values.copy()
        for region in outside:
            values[region] = 0
    return values


def _validate_distance(topology: Topology, values: ArrayLike, label_count: int) -> Costs:
    tables = as_numeric_array("distance", values)
    table_shape = label_count, label_count
    if tables.shape != table_shape:
        edge_shape = topology.edge_shape
        shapes = list(dict.fromkeys([table_shape, edge_shape[:1] + table_shape, edge_shape + table_shape]))
        if tables.shape not in shapes:
            raise InputError(f"distance must have the shape {' or '.join(map(str, shapes))}, not {tables.shape}")
        tables = _zero_border_edges(topology, tables) if tables.shape == shapes[-1] else tables
    check_costs_defined("distance", tables)
    return tables
