import numpy as np
import pytest
from quantized import SEEDS, evaluate_all, evaluate_integer_energies, make_float_model

from mrfcli import Energy, InputError
from mrfcli.energy.distance import get_stored_values, make_truncated_power, match_truncated_power
from mrfcli.energy.quantization import integer
from mrfcli.energy.quantization.integer import quantize_energy
from mrfcli.energy.quantization.ranges import compute_value_bounds


@pytest.fixture(params=[np.int32, np.int64])
def expected_dtype(request, monkeypatch):
    """Let small models have int32, as large ones do."""
    if request.param == np.int32:
        monkeypatch.setattr(integer, "MAX_SMALL_MODEL_ENTRIES", 0)
    return request.param


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_rounded_bound_never_exceeds_true_energy(scale, expected_dtype):
    for seed in SEEDS:
        energy = make_float_model(seed, scale)
        costs = quantize_energy(energy)
        values, minima_total = evaluate_integer_energies(energy, costs)
        expected = evaluate_all(energy)
        actual = np.array([costs.dequantize_bound(value, minima_total) for value in values])
        assert costs.dtype == expected_dtype
        assert (actual <= expected + 1e-15 * abs(expected).max()).all()  # the slack is float64's own rounding


def test_rounded_optimum_is_close_to_true_optimum(expected_dtype):
    tolerance = 1e-3 if expected_dtype == np.int32 else 1e-6
    for seed in SEEDS:
        energy = make_float_model(seed)
        costs = quantize_energy(energy)
        values, minima_total = evaluate_integer_energies(energy, costs)
        expected = evaluate_all(energy)
        actual = costs.dequantize_bound(values.min(), minima_total)
        assert actual == pytest.approx(expected.min(), abs=tolerance * np.ptp(expected))


@pytest.mark.parametrize("headroom", [1, 16])
def test_rounded_extent_fills_dtype_without_overflow(headroom, expected_dtype):
    limit = (2**31 - 1) // headroom if expected_dtype == np.int32 else 2**52
    for seed in range(0, 24, 4):
        energy = make_float_model(seed)
        costs = quantize_energy(energy, headroom=headroom)
        node_total, extent = compute_value_bounds(energy, costs.weights, costs.distance)
        assert 0.9 * limit < extent <= limit
        assert costs.ceiling == node_total + 1


def test_rounded_error_covers_weight_raised_to_keep_hard_constraint():
    distance = [[0, 1, np.inf], [1, 0, 1], [np.inf, 1, 0]]
    energy = Energy(np.random.default_rng(0).random((3, 3)), [0.7, 1e-12], distance, edges=[[0, 1], [1, 2]])
    costs = quantize_energy(energy)
    values, minima_total = evaluate_integer_energies(energy, costs)
    assert costs.weights[1] > 1000 * costs.weights[0] * (1e-12 / 0.7)
    assert ([costs.dequantize_bound(value, minima_total) for value in values] <= evaluate_all(energy)).all()


def test_precise_rounds_to_int64(expected_dtype):
    assert quantize_energy(make_float_model(0), precise=True).dtype == np.int64


@pytest.mark.parametrize("power", [1, 2])
def test_rounded_truncated_power_keeps_its_form_and_storage(power, expected_dtype):
    unary = np.random.default_rng(0).random((3, 3, 40))
    table = quantize_energy(Energy(unary, 0.31, make_truncated_power(40, power, np.e, 0.137))).distance
    assert match_truncated_power(table).power == power
    assert get_stored_values(table).shape == (79,)


def test_rounding_rejects_unclamped_outlier_and_names_it():
    energy = Energy([[0, 0.3], [0.3, 0], [0, 0.2]], [0.7, 1e30], edges=[[0, 1], [1, 2]])
    with pytest.raises(InputError, match=r"weights\[1\] is 1e\+30, too large beside cost differences"):
        quantize_energy(energy.with_outliers_unclamped())
