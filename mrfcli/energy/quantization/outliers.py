"""The clamping of pairwise costs that act as hard constraints, so that they take no precision from the other costs.

Clamping keeps every lower bound valid, and a labeling with no clamped cost has its true energy. A *big M* of twice the
sum of all other costs is still a hard constraint. If the dtype cannot hold that, M is reduced, and constrains in all
but extreme cases. If a result does include a clamped cost, the model is solved again with `clamps_outliers` off.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs
from mrfcli.energy.distance import compute_table_ranges, get_stored_values, map_values
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.ranges import compute_value_bounds
from mrfcli.energy.topology import broadcast_to_edges

OUTLIER_RATIO = 1 << 24  # a cost of this many typical differences is an outlier
MIN_BIG_M_RATIO = 1 << 6  # M is at least this many typical differences
NEGLIGIBLE_RATIO = 1 << 10  # a weight or a distance is negligible at the typical one divided by this
SEED_COST_RATIO = 1 << 20  # a unary gap of this many edge costs is a seed's hard constraint
SAMPLE_COUNT = 1021


def select_positive_finite(costs: Costs) -> Costs:
    """Return the positive finite entries of `costs`, or [1.0] if there are none."""
    selected = costs[(costs > 0) & (costs < np.inf)]
    return selected if selected.size else np.ones(1)


def _estimate_quantile(costs: Costs, quantile: float) -> float:
    return float(np.quantile(costs[:: 1 + costs.size // (16 * SAMPLE_COUNT)], quantile, method="lower"))


def _compute_unary_gaps(energy: Energy, stride: int = 1) -> Costs:
    """Return the unary costs of every `stride`-th node, minus the node's minimum."""
    unary = energy.get_dense_unary().reshape(energy.node_count, -1)[::stride]
    return np.asarray(np.subtract(unary, unary.min(1, keepdims=True), dtype=np.float64))


def _clip_factor(values: Costs, minimum: float, maximum: float, raises_minimum: bool) -> Costs:
    """Limit `values` to `maximum`. With `raises_minimum`, also raise the positive ones to `minimum`."""
    clipped = np.minimum(values, float(maximum), dtype=np.float64)
    return np.where(values > 0, np.maximum(clipped, min(minimum, float(maximum))), 0) if raises_minimum else clipped


class ClampedCosts(NamedTuple):
    weights: Costs
    distance: Costs
    threshold: float  # costs above it may constrain too weakly, or have lost their order; inf if none can


class CostStatistics:
    """The magnitudes of the costs of `energy`. `distance` is the energy's, with each table's minimum subtracted."""

    def __init__(self, energy: Energy, distance: Costs, weights: Costs | None = None) -> None:
        self.energy = energy
        self.distance = distance
        weights = energy.weights if weights is None else weights
        distances = get_stored_values(distance)
        self.weights = weights.astype(np.float64) if distances.any() else np.zeros(weights.shape)
        self.finite_weights = select_positive_finite(self.weights)
        self.finite_distances = select_positive_finite(distances)
        self.has_inf_weight = bool(self.weights.max(initial=0) == np.inf)
        self.has_inf_distance = bool(distances.max(initial=0) == np.inf)

    @cached_property
    def typical_distance(self) -> float:
        """The lower quartile, since many entries of a table may be hard constraints."""
        return _estimate_quantile(self.finite_distances, 0.25)

    @cached_property
    def typical_difference(self) -> float:
        """The cost difference that decides labels: the median gap of a node's two best labels, or an edge's cost."""
        gaps = _compute_unary_gaps(self.energy, -(-self.energy.node_count // SAMPLE_COUNT))
        gaps = np.where(gaps > 0, gaps, np.inf).min(1)
        # Gaps that exceed all edges of a node decide nothing, and neither do the hard constraints of seeds.
        large_edge_cost = _estimate_quantile(self.finite_weights, 0.9) * self.typical_distance
        node_total, _ = compute_value_bounds(self.energy, self.weights, self.distance)
        if (gaps := gaps[gaps < min(node_total, SEED_COST_RATIO * max(large_edge_cost, gaps.min()))]).size:
            return _estimate_quantile(gaps, 0.5)
        return _estimate_quantile(self.finite_weights, 0.5) * self.typical_distance

    @cached_property
    def typical_weight(self) -> float:
        """The median weight, unless that is negligible beside the weight that decides labels."""
        deciding_weight = min(self.typical_difference / self.typical_distance, float(self.finite_weights.max()))
        return max(_estimate_quantile(self.finite_weights, 0.5), deciding_weight / NEGLIGIBLE_RATIO)

    def clamp_outliers(self, max_extent: float, integral: bool = False) -> ClampedCosts:
        """Clamp the costs, to an extent of at most `max_extent` if possible. `integral` keeps integers integral."""
        may_reduce = self.energy.clamps_outliers
        big_m = safe_big_m = self._compute_big_m(self.typical_difference * OUTLIER_RATIO if may_reduce else math.inf)
        min_big_m = MIN_BIG_M_RATIO * self.typical_difference
        while True:
            weights, distance = self._clamp_factors(big_m, integral)
            overshoot = compute_value_bounds(self.energy, weights, distance).extent / max_extent
            if overshoot <= 1 or big_m <= min_big_m or not may_reduce:
                break
            big_m = max(big_m / min(1.5 * overshoot, 1 << 12), min_big_m)
        factors = (self.finite_weights, weights), (self.finite_distances, get_stored_values(distance))
        clamps_finite = any(before.max() > after.max(initial=0) > 0 for before, after in factors)
        gaps = _compute_unary_gaps(self.energy)
        has_larger_unary = ((gaps >= big_m) & (gaps < np.inf)).any()  # an outlier that `safe_big_m` omits
        has_inf = self.has_inf_weight or self.has_inf_distance
        may_fail = clamps_finite or big_m < safe_big_m or (has_larger_unary and has_inf)
        return ClampedCosts(weights, distance, big_m if may_fail else math.inf)

    def _compute_big_m(self, outlier: float) -> float:
        """Return twice the maximum energy of a labeling whose costs are all below `outlier`."""
        gaps = _compute_unary_gaps(self.energy)
        distance = map_values(self.distance, lambda costs: np.where(costs < outlier / self.typical_weight, costs, 0.0))
        weights = np.where(self.weights < outlier / self.typical_distance, self.weights, 0)
        pairwise_total = (weights * broadcast_to_edges(self.energy.topology, compute_table_ranges(distance)[1])).sum()
        unary_total = np.where(gaps < outlier, gaps, 0).max(1).sum()
        term_total = sum(select_positive_finite(term.get_cost_magnitudes()).sum() for term in self.energy.terms)
        return 2 * float(unary_total + pairwise_total + term_total) or 1.0

    def _clamp_factors(self, big_m: float, integral: bool) -> tuple[Costs, Costs]:
        """Clamp the weights and the distance, so that a clamped factor times a non-negligible one is >= `big_m`."""
        min_weight, min_distance = float(self.finite_weights.min()), float(self.finite_distances.min())
        if not integral and self.energy.clamps_outliers:
            min_weight = max(min_weight, self.typical_weight / NEGLIGIBLE_RATIO)
            min_distance = max(min_distance, self.typical_distance / NEGLIGIBLE_RATIO)
        max_weight = math.ceil(big_m / min_distance) if integral else big_m / min_distance
        max_distance = big_m / min(min_weight, max_weight)
        max_distance = math.ceil(max_distance) if integral else max(max_distance, min_distance)
        # Where the other factor can be inf, a negligible factor is raised so that the product still constrains.
        weights = _clip_factor(self.weights, min_weight, max_weight, self.has_inf_distance)
        bounds = min_distance, max_distance
        return weights, map_values(self.distance, lambda costs: _clip_factor(costs, *bounds, self.has_inf_weight))
