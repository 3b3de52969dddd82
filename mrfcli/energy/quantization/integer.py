"""Integer costs for the kernels, in the narrowest dtype that holds the bounds from `ranges`.

A model whose finite costs are integers is multiplied by a power of two, which is lossless. Other models, and those
whose range exceeds 64 bits, are quantized by `rounding`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Indices
from mrfcli.energy.distance import compute_table_ranges, compute_value_range, map_values
from mrfcli.energy.evaluation import dot_exactly, sum_exactly
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.outliers import CostStatistics
from mrfcli.energy.quantization.ranges import compute_value_bounds
from mrfcli.energy.quantization.rounding import round_costs
from mrfcli.energy.topology import broadcast_to_edges
from mrfcli.errors import InputError
from mrfcli.jit import inline_function, specialize_by_type

INT16, INT32, INT64 = map(np.dtype, (np.int16, np.int32, np.int64))
MAX_SMALL_MODEL_ENTRIES = 1 << 16  # a float model with at most this many unary entries always gets int64


class IntegerCosts(NamedTuple):
    """The quantized pairwise costs. A unary cost u becomes min(round((u - the node's minimum) * scale), ceiling)."""

    dtype: np.dtype[Any]
    scale: float
    ceiling: int
    weights: Costs
    distance: Costs  # with each table's minimum subtracted
    constant: float  # the energy that this subtraction removed
    error: float | None  # the maximum that rounding adds to an energy; None if nothing was rounded
    clamp_threshold: float  # see `ClampedCosts.threshold`
    is_exact: bool = False  # nothing was rounded or clamped, and every cost had an integer dtype

    @property
    def allows_unary_edits(self) -> bool:
        """Whether `weights` stay valid for other unary costs. Clamping depends on the current ones."""
        return self.clamp_threshold == math.inf

    def dequantize_energy(self, value: int, minima_total: float) -> float:
        """Convert the integer energy `value` to the model's units. `minima_total` is the sum of the unary minima."""
        scaled = -(-value // int(self.scale)) if self.error is None else value / self.scale
        return scaled + minima_total + self.constant

    def dequantize_bound(self, value: int, minima_total: float, divisor: int = 1) -> float:
        """Convert the lower bound `value` / `divisor` on the integer energy to a lower bound on the model's."""
        if self.error is not None:
            return value / divisor / self.scale + minima_total + self.constant - self.error
        quotient, remainder = divmod(value, divisor * int(self.scale))
        bound = quotient + (minima_total + self.constant)
        return bound + remainder / (divisor * self.scale) if remainder and abs(bound) < 2**40 else bound


def quantize_energy(
    energy: Energy,
    *,
    min_scale: int = 1,
    max_scale: int = 1,
    headroom: int = 1,
    precise: bool = False,
    fractional: bool = False,
) -> IntegerCosts:
    """Quantize `energy`. Integer costs get a scale from `min_scale` to `max_scale`, which are powers of two.

    `headroom` multiplies the range that the dtype must hold, and `precise` gives float models int64. `fractional`
    treats an integer model as a float one, for callers that replace its unary costs by fractions.
    """
    distance, constant = _subtract_table_minima(energy)
    limits = _compute_dtype_limits(energy, headroom)
    if energy.is_integral and not fractional:
        costs = _scale_integer_costs(energy, distance, constant, limits, min_scale, max(max_scale, min_scale))
        if costs is not None:
            return costs
    if precise or energy.node_count * energy.label_count <= MAX_SMALL_MODEL_ENTRIES:
        del limits[INT32]
    limits.pop(INT16, None)
    scale, ceiling, (weights, distance, threshold), error = round_costs(CostStatistics(energy, distance), limits)
    return IntegerCosts(weights.dtype, scale, ceiling, weights, distance, constant, error, threshold)


def _scale_integer_costs(
    energy: Energy, distance: Costs, constant: float, limits: dict[Any, int], min_scale: int, max_scale: int
) -> IntegerCosts | None:
    """Return the costs times a power of two, in the first dtype of `limits` that holds them, or None."""
    weights, table, threshold = energy.weights, distance, math.inf
    node_total, extent = compute_value_bounds(energy, weights, table)
    max_extent = (max(limits.values()) - 2) // min_scale
    is_clamped = extent > max_extent or compute_value_range(distance)[1] == math.inf
    if is_clamped:
        weights, table, threshold = CostStatistics(energy, distance).clamp_outliers(max_extent, integral=True)
        node_total, extent = compute_value_bounds(energy, weights, table)
    is_exact = not is_clamped and all(costs.dtype.kind != "f" for costs in (energy.unary, weights, distance))
    for dtype, limit in limits.items():
        if (scale_limit := (limit - 2) // max(int(extent), 1)) >= min_scale:
            scale = min(1 << (scale_limit.bit_length() - 1), max_scale)
            # A weight above `extent` multiplies only zeros, so clipping it changes no cost.
            weights = (np.minimum(weights, extent) if weights.dtype.kind == "f" else weights).astype(dtype)
            if scale > 1:
                weights *= scale
            if table.dtype.kind == "f":
                table = map_values(table, lambda values: np.minimum(values, max_extent).astype(np.int64))
            ceiling = int(node_total) * scale + 1
            return IntegerCosts(dtype, scale, ceiling, weights, table, constant, None, threshold, is_exact)
    return None


def may_incur_clamped_cost(energy: Energy, gap: float) -> bool:
    """Return whether a labeling whose energy is `gap` above the lower bound may include a clamped cost."""
    if not energy.clamps_outliers or any(np.isinf(term.get_cost_magnitudes()).any() for term in energy.terms):
        return False
    try:
        return gap > quantize_energy(energy, precise=True, headroom=16).clamp_threshold / 2
    except InputError:  # so the solver used floats, and clamped nothing
        return False


def _subtract_floats(larger: float, smaller: float) -> float:
    return float(np.float64(larger) - np.float64(smaller))


def _subtract_integers(larger: int, smaller: int) -> int:
    return int(larger) - int(smaller)


@specialize_by_type(lambda larger, *_: _subtract_integers if larger.name == "int64" else _subtract_floats)
def subtract_costs(larger: Any, smaller: Any) -> Any:
    """Return `larger` - `smaller` in 64 bits. In float32, it could round up by more than `IntegerCosts.error`."""
    return larger.item() - smaller.item()


@inline_function
def quantize_cost(cost: Any, minimum: Any, scale: float, ceiling: float) -> float:
    """Quantize the unary `cost` as `IntegerCosts` defines. The caller's cast to an integer completes the rounding."""
    return float(min(subtract_costs(cost, minimum) * scale, ceiling) + 0.5)


class UnaryMinima:
    """Each node's minimum unary cost, which quantization subtracts, and their total."""

    def __init__(self, per_node: Costs) -> None:
        self._per_node = per_node
        self.total = sum_exactly(per_node)

    def update(self, nodes: Indices, minima: Costs) -> None:
        change = sum_exactly(minima) - sum_exactly(self._per_node[nodes])
        self._per_node[nodes] = minima
        self.total = self.total + change if isinstance(change, int) else sum_exactly(self._per_node)  # floats drift


def _compute_dtype_limits(energy: Energy, headroom: int) -> dict[Any, int]:
    """Return the maximum value per dtype. int64 costs stay exact as floats, and the total energy fits too."""
    cost_count = energy.node_count + energy.weights.size
    limits = {INT16: (2**15 - 1) // headroom, INT32: (2**31 - 1) // headroom}
    if energy.label_count > 2**15 - 32:  # labels have the dtype of the costs, and vectors overrun the last label
        del limits[INT16]
    limits[INT64] = min(2**52, 2**62 // max(cost_count, headroom))
    return limits


def _subtract_table_minima(energy: Energy) -> tuple[Costs, float]:
    """Return the distance with each table's minimum subtracted, and the constant energy that this removes."""
    table = energy.distance
    if table.ndim == 2 and compute_value_range(table)[0] == 0:
        return table, 0
    minima = compute_table_ranges(table)[0]
    minima = np.where(np.isfinite(minima), minima, 0)
    if not minima.any():
        return table, 0
    if table.ndim == 2:
        return map_values(table, lambda values: values - minima), minima.item() * sum_exactly(energy.weights)
    return table - minima[..., None, None], dot_exactly(energy.weights, broadcast_to_edges(energy.topology, minima))
