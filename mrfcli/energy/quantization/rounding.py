"""The rounding of a model's costs to integers, at a scale at which their range fills a dtype.

An edge's cost is a weight times a distance, so the scale is split between the two factors. Both are rounded down, and
a rounded energy exceeds the true one by at most a known error, so lower bounds stay valid.
"""

import math
from typing import Any

import numpy as np

from mrfcli.arrays import Costs
from mrfcli.energy.distance import TOLERANCE, get_stored_values, make_truncated_power, map_values, match_truncated_power
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.outliers import ClampedCosts, CostStatistics, select_positive_finite
from mrfcli.energy.quantization.ranges import compute_value_bounds
from mrfcli.energy.validation.arrays import format_first_index
from mrfcli.errors import InputError

TARGET_RESOLUTION = 1 << 10  # quantization steps per typical cost difference, weight or distance
RESOLUTION_MARGIN = 1 << 6  # outliers are clamped if they would leave less than this many times the target scale
MIN_RESOLUTION = 1 << 4
FILL_FRACTION = 0.98  # of a dtype's range; the rest absorbs rounding up


def round_costs(stats: CostStatistics, limits: dict[np.dtype[Any], int]) -> tuple[float, int, ClampedCosts, float]:
    """Round to the narrowest dtype that reaches TARGET_RESOLUTION. `limits` has the maximum value of each dtype.

    Return the scale, the ceiling, the pairwise costs and the error, as `IntegerCosts` defines them.
    """
    energy = stats.energy
    difference = stats.typical_difference
    costs = ClampedCosts(stats.weights, stats.distance, math.inf)
    weight_target = min(_find_exact_scale(stats.finite_weights), TARGET_RESOLUTION / stats.typical_weight)
    table_target = min(_find_exact_scale(stats.finite_distances), TARGET_RESOLUTION / stats.typical_distance)
    target_scale = max(TARGET_RESOLUTION / difference, weight_target * table_target)
    extent = math.inf if stats.has_inf_distance else compute_value_bounds(energy, costs.weights, costs.distance).extent
    dtype = next((dtype for dtype, limit in limits.items() if target_scale * extent <= limit), np.dtype(np.int64))
    if dtype == np.int64 and RESOLUTION_MARGIN * target_scale * extent > limits[dtype]:
        costs = stats.clamp_outliers(limits[dtype] / (RESOLUTION_MARGIN * target_scale))
        extent = compute_value_bounds(energy, costs.weights, costs.distance).extent
    scale = FILL_FRACTION * limits[dtype] / (extent or difference)
    if difference * scale < MIN_RESOLUTION:
        raise _make_range_error(energy, f"cost differences of {difference:g} to be solved exactly")
    is_typical_clamped = costs.weights.max(initial=0) < stats.typical_weight
    clamped_stats = CostStatistics(energy, costs.distance, costs.weights) if is_typical_clamped else stats
    table, table_scale = _round_table(costs.distance, _choose_table_scale(clamped_stats, scale), stats.has_inf_weight)
    weight_scale = scale / table_scale if get_stored_values(table).any() else 0.0
    weights = _round_down(costs.weights * weight_scale, stats.has_inf_distance)
    node_total, extent = compute_value_bounds(energy, weights, table, scale)
    if extent > limits[dtype]:
        raise _make_range_error(energy, "the infinite costs")
    error = energy.node_count / 2 + _bound_edge_error(stats, weights, table, scale, table_scale)
    weights = np.minimum(weights, limits[dtype])  # a larger weight multiplies a table of zeros
    return scale, int(node_total) + 1, ClampedCosts(weights.astype(dtype), table, costs.threshold), error / scale


def _find_exact_scale(values: Costs) -> float:
    """Return a scale that makes the positive `values` integers, or inf if neither candidate does."""
    minimum = float(values.min())
    values = values.astype(np.float64)
    for scale in (1 / minimum, 1 / min(minimum, 1)):
        if all((abs(part * scale - np.rint(part * scale)) <= TOLERANCE).all() for part in (values[:64], values)):
            return scale
    return math.inf


def _choose_table_scale(stats: CostStatistics, scale: float) -> float:
    """Return the distance's factor of `scale`: both factors get equal resolution, unless one is exact with less."""
    balanced_scale = math.sqrt(scale * stats.typical_weight / stats.typical_distance)
    if (exact_scale := _find_exact_scale(stats.finite_distances)) <= balanced_scale:
        return exact_scale
    return max(balanced_scale, scale / _find_exact_scale(stats.finite_weights))


def _round_down(values: Costs, keeps_positive: bool) -> Costs:
    """Return the floor of `values`. `keeps_positive` prevents a factor of a hard constraint from becoming 0."""
    rounded = np.floor(values + TOLERANCE)
    return np.maximum(rounded, values > 0) if keeps_positive else rounded


def _round_table(distance: Costs, scale: float, keeps_positive: bool) -> tuple[Costs, float]:
    """Return `distance` as integers, and its scale: `scale`, adjusted so that a `TruncatedPower` remains one."""
    model = match_truncated_power(distance)
    if model is None:
        table = map_values(distance, lambda values: _round_down(values * np.float64(scale), keeps_positive))
        return map_values(table, lambda values: values.clip(0, 2**53).astype(np.int64)), scale
    slope = max(int(model.slope * scale + TOLERANCE), 1)
    scale = slope / model.slope
    truncation = int(_round_down(np.array(model.truncation * scale), False))
    table = make_truncated_power(len(distance), model.power, truncation, slope)
    return table if get_stored_values(distance) is not distance else table.copy(), scale


def _bound_edge_error(stats: CostStatistics, weights: Costs, table: Costs, scale: float, table_scale: float) -> float:
    """Bound the sum over edges of W T - w t = W (T - t) + (W - w) t.

    W and T are the rounded `weights` and `table`. The exact t is scaled by `table_scale`, and w by the rest of `scale`.
    """
    exact_entries = get_stored_values(stats.distance) * np.float64(table_scale)
    entries = get_stored_values(table)
    table_error = float((entries - exact_entries).max(initial=0))
    weight_error = float(np.maximum(weights - stats.weights * (scale / table_scale), 0).sum())
    max_entry = float(entries.max(initial=0, where=exact_entries < np.inf))
    return table_error * float(weights.sum(where=stats.weights < np.inf)) + weight_error * max_entry


def _make_range_error(energy: Energy, reference: str) -> InputError:
    """Return the error that names the largest finite cost of `energy` as too large beside `reference`."""
    arrays = {"weights": energy.weights, "distance": energy.distance, "unary": energy.get_dense_unary()}
    arrays |= {f"the costs of {type(term).__name__}": term.get_cost_magnitudes() for term in energy.terms}
    name = max(arrays, key=lambda name: select_positive_finite(arrays[name]).max())
    maximum = select_positive_finite(arrays[name]).max()
    entry = format_first_index(name, arrays[name] == maximum)
    return InputError(f"{entry} is {maximum:g}, too large beside {reference}; reduce it")
