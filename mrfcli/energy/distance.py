"""Distances between labels: constructors, classification (metric, submodular), and access from kernels.

A distance is one (L, L) table, or has leading axes for a table per offset or per edge.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrfcli.arrays import Costs, Mask, ensure_contiguous
from mrfcli.jit import inline_function, kernel

TOLERANCE = 1e-6  # relative; absorbs the rounding of float32 tables
MAX_MEMOIZED_LABELS = 32


class TruncatedPower(NamedTuple):
    """d(a, b) = min(slope * |a - b|**power, truncation). Potts is power 1 with slope == truncation."""

    power: int
    slope: float
    truncation: float


class FlatDistance(NamedTuple):
    """A distance as a flat array with strides. Kernels read it with `get_distance`."""

    values: Costs
    origin: int  # the index of d(0, 0)
    row_stride: int  # from d(a, b) to d(a + 1, b)
    group_stride: int  # 0 if all edges share one table
    edge_stride: int  # 0 if the edges of a group share one table


@inline_function
def get_distance(tables: FlatDistance, group: int, index: int, first: int, second: int) -> Any:
    """Return d(`first`, `second`) on edge `index` of `group`."""
    table = tables.origin + group * tables.group_stride + index * tables.edge_stride
    return tables.values[table + first * tables.row_stride + second]


def flatten_distance(distance: Costs, edge_ndim: int, dtype: Any) -> FlatDistance:
    """Return `distance` as `dtype` for kernels. `edge_ndim` is the number of axes of the weights."""
    label_count = distance.shape[-1]
    if distance.ndim > 2:
        edge_stride = label_count**2 if distance.ndim == edge_ndim + 2 else 0
        return FlatDistance(ensure_contiguous(distance, dtype).ravel(), 0, label_count, distance[:1].size, edge_stride)
    values = get_stored_values(distance)
    if values is distance:
        return FlatDistance(ensure_contiguous(distance, dtype).ravel(), 0, label_count, 0, 0)
    return FlatDistance(ensure_contiguous(values, dtype), label_count - 1, -1, 0, 0)


def memoize_by_value[Result](function: Callable[[Costs], Result]) -> Callable[[Costs], Result]:
    """Cache `function` of small tables, since it can take longer than solving a small model."""

    @lru_cache(64)
    def call_with_bytes(content: bytes, dtype: Any, label_count: int) -> Result:
        return function(np.frombuffer(content, dtype).reshape(label_count, label_count))

    @wraps(function)
    def wrapper(table: Costs) -> Result:
        is_small = table.ndim == 2 and len(table) <= MAX_MEMOIZED_LABELS
        return call_with_bytes(table.tobytes(), table.dtype, len(table)) if is_small else function(table)

    return wrapper


def make_truncated_power(label_count: int, power: int, truncation: float | None = None, slope: float = 1) -> Costs:
    """Return the table of a `TruncatedPower`, as a Toeplitz view of 2L - 1 values."""
    values = slope * np.abs(np.arange(1 - label_count, label_count)) ** power
    return sliding_window_view(values if truncation is None else np.minimum(values, truncation), label_count)[::-1]


@lru_cache(64)
def make_potts(label_count: int) -> Costs:
    return make_truncated_power(label_count, 1, 1)


def get_stored_values(table: Costs) -> Costs:
    """Return the 2L - 1 values of a Toeplitz view, and any other `table` itself."""
    if table.ndim == 2 and table.strides[0] == -table.strides[1]:  # each diagonal is one stored value
        return np.concatenate([table[::-1, 0], table[0, 1:]])
    return table


def map_values(table: Costs, function: Callable[[Costs], Costs]) -> Costs:
    """Apply the elementwise `function` to `table`. A Toeplitz view stays one."""
    values = get_stored_values(table)
    return function(table) if values is table else sliding_window_view(function(values), len(table))[::-1]


@memoize_by_value
def compute_value_range(table: Costs) -> tuple[float, float]:
    """Return the minimum and maximum entry of `table`, or NaN if it has a NaN."""
    values = get_stored_values(table)
    return (values.min().item(), values.max().item()) if values.size else (0, 0)


@memoize_by_value
def compute_table_ranges(tables: Costs) -> tuple[Costs, Costs]:
    """Return the minimum and maximum entry of each of `tables`, as int64 or float64."""
    dtype = np.float64 if tables.dtype.kind == "f" else np.int64
    if tables.ndim == 2:
        minimum, maximum = compute_value_range(tables)
        return np.array(minimum, dtype), np.array(maximum, dtype)
    minima, maxima = np.empty((2, *tables.shape[:-2]), dtype)
    fill_table_ranges(ensure_contiguous(tables).ravel(), minima.ravel(), maxima.ravel())  # NumPy is slow on short axes
    return minima, maxima


@kernel
def fill_table_ranges(values: Costs, minima: Costs, maxima: Costs) -> None:
    size = len(values) // max(len(minima), 1)
    for table in range(len(minima)):
        low = high = values[table * size]
        for index in range(table * size, (table + 1) * size):
            low = min(low, values[index])
            high = max(high, values[index])
        minima[table] = low
        maxima[table] = high


@memoize_by_value
def match_truncated_power(table: Costs) -> TruncatedPower | None:
    if table.ndim != 2 or len(table) < 2 or not 0 < table[0, 1] <= table[0, -1] < np.inf:
        return None
    tolerance = TOLERANCE if table.dtype.kind == "f" else 0
    values = get_stored_values(table)
    for power in (1, 2):
        model = TruncatedPower(power, table[0, 1].item(), table[0, -1].item())
        if model.slope * len(table) ** power >= 2**63 and not tolerance:
            continue
        expected = make_truncated_power(len(table), power, model.truncation, model.slope)
        expected = expected if values is table else get_stored_values(expected)
        if (abs(values - expected) <= tolerance * expected).all():
            return model
    return None


def compute_truncation_radius(tables: Costs) -> int:
    """Return the largest |a - b| for which any of the (M, L, L) `tables` has d(a, b) below their common maximum."""
    rows, columns = np.nonzero((tables < tables.max(initial=0)).any(0))
    return int(abs(rows - columns).max(initial=0))


@memoize_by_value
def has_zero_diagonal(tables: Costs) -> bool:
    return not tables.diagonal(0, -2, -1).any()


def is_semimetric(tables: Costs) -> bool:
    """Return whether d(a, a) = 0 and d(a, b) >= 0."""
    return has_zero_diagonal(tables) and compute_value_range(tables)[0] >= 0


@memoize_by_value
def is_metric(tables: Costs) -> bool:
    """Return whether `tables` are semimetrics that satisfy the triangle inequality. They need not be symmetric."""
    if not is_semimetric(tables):
        return False
    if (model := match_truncated_power(tables)) is not None:
        return model.power == 1 or model.truncation <= 2 * model.slope
    slack = 1 + TOLERANCE if tables.dtype.kind == "f" else 1.0
    wide = tables.astype(np.float64)
    path_costs = (wide[..., via, None] + wide[..., None, via, :] for via in range(wide.shape[-1]))
    return all((wide <= path_cost * slack).all() for path_cost in path_costs)


def find_submodular_tables(tables: Costs) -> Mask:
    """Return which of the (..., 2, 2) `tables` have d(0, 0) + d(1, 1) <= d(0, 1) + d(1, 0)."""
    if tables.dtype.kind != "f":
        wide = tables.astype(np.int64 if max(map(abs, compute_value_range(tables))) < 2**62 else object)
        return np.asarray(wide[..., 0, 0] + wide[..., 1, 1] <= wide[..., 0, 1] + wide[..., 1, 0], bool)
    same = np.add(tables[..., 0, 0], tables[..., 1, 1], dtype=np.float64)
    different = np.add(tables[..., 0, 1], tables[..., 1, 0], dtype=np.float64)
    slack = TOLERANCE**2 * np.minimum(abs(different), 1e300)
    return np.asarray(np.isfinite(same) & (same <= different + slack))


@memoize_by_value
def is_submodular(tables: Costs) -> bool:
    """Return whether `tables` are binary and submodular, so that one cut minimizes the energy."""
    return tables.shape[-1] == 2 and (is_semimetric(tables) or bool(find_submodular_tables(tables).all()))


def compute_off_diagonal_range(tables: Costs) -> tuple[float, float]:
    if (model := match_truncated_power(tables)) is not None:
        return model.slope, model.truncation
    values = tables[..., ~np.eye(tables.shape[-1], dtype=bool)]
    return values.min().item(), values.max().item()
