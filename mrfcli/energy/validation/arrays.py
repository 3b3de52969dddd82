"""The validation of costs and labels. A `name` parameter is the argument's name, for the error message."""

import math

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Array, Costs, Indices, Labels, Mask, Shape, ensure_contiguous
from mrfcli.energy.distance import get_stored_values
from mrfcli.errors import InputError

MAX_NODES = 2**28
MAX_LABELS = 2**16

# Every other type is widened to one of these, so that few kernels need compiling.
COST_DTYPES = dict.fromkeys(map(np.dtype, (np.uint8, np.int16, np.int32, np.int64, np.float32, np.float64)))


def format_first_index(name: str, invalid: Mask | np.bool_) -> str:
    """Return `name[i, j]` for the first entry that is set in `invalid`."""
    return f"{name}{[int(index) for index in np.unravel_index(invalid.argmax(), invalid.shape)]}"


def as_numeric_array(name: str, values: ArrayLike) -> Costs:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must be an array, but its rows differ in length") from None
    if array.dtype in COST_DTYPES:
        return array
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} must hold integers or floats, not {array.dtype}")
    if array.dtype == np.uint64 and array.max(initial=0) < 2**63:
        return array.astype(np.int64)
    wider = (dtype for dtype in COST_DTYPES if np.can_cast(array.dtype, dtype))
    return array.astype(next(wider, np.float64), copy=False)


def check_costs_defined(name: str, costs: Costs) -> None:
    if costs.dtype.kind == "f" and not get_stored_values(costs).min(initial=0) > -np.inf:
        invalid = ~(costs > -np.inf)
        raise InputError(f"{format_first_index(name, invalid)} is {costs[invalid][0]}; costs must be numbers or +inf")


def as_finite_array(name: str, values: ArrayLike, shape: Shape | None, minimum: float = -np.inf) -> Costs:
    """Return `values` as int64 or float64, with a scalar broadcast to `shape`. `minimum` must be 0 or -inf."""
    array = as_numeric_array(name, values)
    array = array.astype(np.float64 if array.dtype.kind == "f" and array.size else np.int64)
    if shape is not None and array.ndim and array.shape != shape:
        raise InputError(f"{name} must have the shape {shape}, not {array.shape}")
    if (invalid := ~((array >= minimum) & (abs(array) < 2**53))).any():
        requirement = "below 2**53 in magnitude" if minimum else "0 or more, and below 2**53"
        raise InputError(f"{format_first_index(name, invalid)} is {array[invalid][0]}; it must be {requirement}")
    return array if shape is None or array.ndim else np.full(shape, array)


def validate_unary(values: ArrayLike, name: str = "unary") -> Costs:
    costs = ensure_contiguous(as_numeric_array(name, values))
    if costs.ndim < 2 or not costs.size:
        raise InputError(f"unary must have the shape (N, L), (H, W, L), (D, H, W, L) or so on, not {costs.shape}")
    if costs.shape[-1] > MAX_LABELS or costs.size // costs.shape[-1] > MAX_NODES:
        raise InputError(f"unary is {costs.shape}; the limits are {MAX_NODES} nodes and {MAX_LABELS} labels")
    check_costs_defined(name, costs)
    if costs.dtype.kind == "f" and costs.max() == np.inf and (infeasible := np.isinf(costs).all(-1)).any():
        raise InputError(f"{format_first_index(name, infeasible)} forbids every label")
    if costs.dtype == np.int64 and int(costs.max()) - int(costs.min()) >= 2**63:  # differences would overflow
        return costs.astype(np.float64)
    return costs


def as_integer_array(name: str, values: ArrayLike, columns: int = 0) -> Indices:
    """Return `values` as int64, with the shape (N, `columns`) unless `columns` is 0."""
    array = as_numeric_array(name, values)
    if array.dtype.kind == "f" and not (is_integer := (abs(array) < 2**62) & (array == np.rint(array))).all():
        raise InputError(f"{format_first_index(name, ~is_integer)} is {array[~is_integer][0]}, not an integer")
    if columns and array.size and array.shape[1:] != (columns,):
        raise InputError(f"{name} must have {columns} columns, not the shape {array.shape}")
    return array.astype(np.int64).reshape((-1, columns) if columns else array.shape)


def validate_labels(values: ArrayLike, shape: Shape, label_count: int, name: str = "labels") -> Labels:
    array: Array = np.asarray(values)
    if array.dtype.kind not in "bui" or array.shape not in (shape, (math.prod(shape),)):
        raise InputError(f"{name} must be integers of the shape {shape}, not {array.dtype} {array.shape}")
    if np.minimum.reduce(array, None) < 0 or np.maximum.reduce(array, None) >= label_count:
        raise InputError(f"{name} must lie between 0 and {label_count - 1}")
    return array.astype(np.int32, copy=False).reshape(shape)
