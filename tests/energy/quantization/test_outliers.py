import math

import numpy as np
import pytest
from quantized import SEEDS, evaluate_all, evaluate_integer_energies, make_float_model, make_model

from mrfcli import Energy
from mrfcli.energy.quantization.integer import may_incur_clamped_cost, quantize_energy
from mrfcli.energy.quantization.outliers import CostStatistics, select_positive_finite
from mrfcli.energy.quantization.ranges import compute_value_bounds

CONSTRAINED_MODELS = pytest.mark.parametrize(
    ("make_energy", "factor", "outlier"),
    [
        (make_energy, factor, outlier)
        for make_energy in (make_model, make_float_model)
        for factor in ("weights", "distance")
        for outlier in (1e30, np.inf)
    ],
)


def add_outliers(energy, seed, factor, outlier):
    """Set a fifth of the entries of `factor` to `outlier`. Constant labelings keep a pairwise cost of 0."""
    energy = energy.replace(distance=abs(energy.distance) * (1 - np.eye(3)))
    values = getattr(energy, factor)
    is_outlier = (np.random.default_rng(seed).random(values.shape) < 0.2) & (values > 0)
    return energy.replace(**{factor: np.where(is_outlier, outlier, values)})


@CONSTRAINED_MODELS
def test_clamping_keeps_lower_bounds_valid(make_energy, factor, outlier):
    for seed in SEEDS:
        energy = add_outliers(make_energy(seed), seed, factor, outlier)
        costs = quantize_energy(energy)
        values, minima_total = evaluate_integer_energies(energy, costs)
        actual = np.array([costs.dequantize_bound(value, minima_total) for value in values])
        assert (actual <= evaluate_all(energy) + 1e-12).all()


@CONSTRAINED_MODELS
def test_clamping_preserves_optimum(make_energy, factor, outlier):
    for seed in SEEDS:
        energy = add_outliers(make_energy(seed), seed, factor, outlier)
        values, _ = evaluate_integer_energies(energy, quantize_energy(energy))
        expected = evaluate_all(energy)
        assert expected[values.argmin()] == pytest.approx(expected.min(), abs=1e-2)


@pytest.mark.parametrize("factor", ["weights", "distance"])
def test_clamp_outliers_leaves_other_integer_costs_unchanged(factor):
    for seed in SEEDS:
        energy = add_outliers(make_model(seed), seed, factor, np.inf)
        clamped = CostStatistics(energy, energy.distance).clamp_outliers(2**40, integral=True)
        actual = evaluate_all(energy.replace(weights=clamped.weights, distance=clamped.distance))
        expected = evaluate_all(energy)
        is_feasible = expected < np.inf
        assert np.array_equal(actual[is_feasible], expected[is_feasible])
        assert (actual[~is_feasible] > expected[is_feasible].max()).all()
        assert clamped.threshold == math.inf


def make_chain(outlier):
    unary = np.random.default_rng(0).random((1000, 2))
    weights = np.append(np.full(998, 0.7), outlier)
    return Energy(unary, weights, edges=np.arange(999)[:, None] + [0, 1])


def test_clamp_outliers_reduces_big_m_to_fit_extent():
    energy = make_chain(np.inf)
    clamped = CostStatistics(energy, energy.distance).clamp_outliers(500)
    assert compute_value_bounds(energy, clamped.weights, clamped.distance).extent <= 500
    assert clamped.threshold == clamped.weights[-1] > 10


def test_clamp_outliers_keeps_safe_big_m_if_energy_is_unclamped():
    energy = make_chain(np.inf).with_outliers_unclamped()
    clamped = CostStatistics(energy, energy.distance).clamp_outliers(500)
    assert clamped.weights[-1] > 2 * 998 * 0.7
    assert clamped.threshold == math.inf


@pytest.mark.parametrize(("outlier", "expected"), [(0.7, True), (np.inf, True), (1e30, False)])
def test_allows_unary_edits_unless_finite_cost_is_clamped(outlier, expected):
    assert quantize_energy(make_chain(outlier)).allows_unary_edits == expected


@pytest.mark.parametrize(("outlier", "gap", "expected"), [(1e30, 1e30, True), (1e30, 1.0, False), (0.7, 1e30, False)])
def test_may_incur_clamped_cost_needs_clamping_and_large_gap(outlier, gap, expected):
    assert may_incur_clamped_cost(make_chain(outlier), gap) == expected


def test_typical_difference_ignores_majority_of_seeds():
    energy = make_chain(np.inf)
    unary = energy.unary.copy()
    unary[:900, 0] = 1e12
    assert 0.1 < CostStatistics(energy.replace(unary=unary), energy.distance).typical_difference < 1


@pytest.mark.parametrize(("costs", "expected"), [([0, 2, np.inf, 3], [2, 3]), ([0, np.inf], [1])])
def test_select_positive_finite_is_never_empty(costs, expected):
    assert select_positive_finite(np.array(costs)).tolist() == expected
