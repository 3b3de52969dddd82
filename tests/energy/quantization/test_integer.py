from fractions import Fraction

import numba
import numpy as np
import pytest
from quantized import SEEDS, evaluate_all, evaluate_integer_energies, make_model

from mrfcli import Energy
from mrfcli.energy.quantization.integer import UnaryMinima, quantize_energy, subtract_costs
from mrfcli.energy.quantization.ranges import compute_value_bounds


def make_single_edge(weight):
    """Return a Potts model whose extent, 2D + P, is 3 * `weight`."""
    return Energy([[0, 1], [1, 0]], weight, edges=[[0, 1]])


@pytest.mark.parametrize("max_scale", [1, 64])
@pytest.mark.parametrize("seed", SEEDS)
def test_quantize_integer_model_is_lossless_below_ceiling(seed, max_scale):
    energy = make_model(seed)
    energy = energy.replace(unary=energy.unary // 8)
    costs = quantize_energy(energy, max_scale=max_scale)
    assert np.ptp(energy.unary) * costs.scale < costs.ceiling
    values, minima_total = evaluate_integer_energies(energy, costs)
    assert costs.is_exact
    assert [costs.dequantize_energy(value, minima_total) for value in values] == evaluate_all(energy).tolist()


@pytest.mark.parametrize("large_cost", [10**6, np.inf])
@pytest.mark.parametrize("seed", SEEDS)
def test_quantize_ceiling_preserves_optimal_labelings(seed, large_cost):
    energy = make_model(seed)
    is_large = (np.random.default_rng(seed).random(energy.unary.shape) < 0.5) & (np.arange(3) != seed % 3)
    energy = energy.replace(unary=np.where(is_large, large_cost, energy.unary))
    costs = quantize_energy(energy, max_scale=4)
    actual, minima_total = evaluate_integer_energies(energy, costs)
    expected = evaluate_all(energy)
    assert np.array_equal(actual == actual.min(), expected == expected.min())
    assert costs.dequantize_bound(actual.min(), minima_total) == expected.min()


def test_quantize_ceiling_exceeds_all_edges_of_node():
    energy = Energy([[0, 100], [100, 0]], 7, edges=[[0, 1]])
    actual, _ = evaluate_integer_energies(energy, quantize_energy(energy))
    assert actual.tolist() == [8, 7, 23, 8]


@pytest.mark.parametrize("headroom", [1, 16])
@pytest.mark.parametrize("min_scale", [1, 8])
def test_quantize_dtype_holds_extent_with_headroom(min_scale, headroom):
    for seed in range(36):
        energy = make_model(seed, 2**seed)
        costs = quantize_energy(energy, min_scale=min_scale, max_scale=256, headroom=headroom)
        _, extent = compute_value_bounds(energy, costs.weights.astype(np.int64), costs.distance)
        assert costs.weights.dtype == costs.dtype
        assert (extent + 2) * headroom <= np.iinfo(costs.dtype).max
        assert min_scale <= costs.scale <= 256
        assert costs.scale.bit_count() == 1


@pytest.mark.parametrize(
    ("weight", "expected"), [(10_921, np.int16), (10_922, np.int32), (715_827_881, np.int32), (715_827_882, np.int64)]
)
def test_quantize_chooses_narrowest_dtype(weight, expected):
    assert quantize_energy(make_single_edge(weight)).dtype == expected


def test_quantize_dtype_holds_label_indices():
    assert quantize_energy(Energy(np.zeros((2, 2**15 - 31), np.uint8), edges=[[0, 1]])).dtype == np.int32


def test_quantize_does_not_round_integer_valued_floats():
    costs = quantize_energy(make_single_edge(5.0))
    assert (costs.error, costs.is_exact, costs.weights.tolist()) == (None, False, [5])


def test_quantize_fractional_rounds_integer_model():
    assert quantize_energy(make_single_edge(5), fractional=True).error > 0


def test_quantize_does_not_modify_weights():
    energy = make_single_edge(np.int16([5]))
    assert quantize_energy(energy, max_scale=4).weights.tolist() == [20]
    assert energy.weights.tolist() == [5]


@pytest.mark.parametrize("minima_total", [0, -7, 2**41, 2**60 + 1])
def test_dequantize_bound_never_exceeds_exact_value(minima_total):
    costs = quantize_energy(make_single_edge(5), max_scale=4)
    for value in range(-20, 20):
        expected = Fraction(value, 8) + minima_total
        assert expected - 1 < Fraction(costs.dequantize_bound(value, minima_total, 2)) <= expected


@pytest.mark.parametrize(
    ("larger", "smaller", "expected"),
    [(np.float32(2**24 + 2), np.float32(-1), 2**24 + 3), (np.int16(30_000), np.int16(-30_000), 60_000)],
)
def test_subtract_costs_is_exact_when_compiled(larger, smaller, expected):
    assert numba.njit(lambda first, second: subtract_costs(first, second))(larger, smaller) == expected


@pytest.mark.parametrize("scale", [1, 0.1])
def test_unary_minima_total_does_not_drift_after_updates(scale):
    per_node = np.arange(5) * scale
    minima = UnaryMinima(per_node.copy())
    minima.update(np.array([1, 3]), np.array([10**17, 4]) * scale)
    minima.update(np.array([1, 3]), per_node[[1, 3]])
    assert minima.total == per_node.sum()
