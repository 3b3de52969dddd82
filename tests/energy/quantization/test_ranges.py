import naive
import numpy as np
import pytest
from quantized import SEEDS, evaluate_all, make_model

from mrfcli import Energy
from mrfcli.energy.quantization.ranges import compute_value_bounds


def make_nonnegative_model(seed):
    energy = make_model(seed)
    return energy.replace(distance=abs(energy.distance))


def compute_exact_bounds(energy):
    """Return D and P by a loop over the edges."""
    totals = np.zeros(energy.node_count)
    max_edge = 0
    for tail, head, index in naive.list_edges(energy):
        cost = energy.weights[index] * energy.distance[index[: energy.distance.ndim - 2]].max()
        totals[[tail, head]] += cost
        max_edge = max(max_edge, cost)
    return totals.max(), max_edge


@pytest.mark.parametrize("seed", SEEDS)
def test_value_bounds_are_exact_on_graph(seed):
    energy = make_nonnegative_model(seed).as_graph()
    node_total, max_edge = compute_exact_bounds(energy)
    assert compute_value_bounds(energy, energy.weights, energy.distance) == (node_total, 2 * node_total + max_edge)


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if seed % 3 != 2])
def test_value_bounds_cover_every_node_of_grid(seed):
    energy = make_nonnegative_model(seed)
    node_total, max_edge = compute_exact_bounds(energy)
    actual = compute_value_bounds(energy, energy.weights, energy.distance)
    assert node_total <= actual.node_total <= 2 * len(energy.offsets) * max_edge
    assert actual.extent == 2 * actual.node_total + max_edge


@pytest.mark.parametrize("kind", ["polynomial", "envelopes", "robust", "label_costs", "cooccurrence", "factors"])
def test_node_total_bounds_energy_change_of_one_node(kind):
    label_count = 2 if kind == "polynomial" else 3
    for seed in range(3):
        energy = naive.make_random_energy(seed, "semimetric", label_count, shape=(2, 2))
        energy = energy.replace(unary=0 * energy.unary, terms=[naive.make_random_term(seed, kind, 4, label_count)])
        values = evaluate_all(energy).reshape((label_count,) * 4)
        max_change = max(np.ptp(values, axis=node).max() for node in range(4))
        assert max_change <= compute_value_bounds(energy, energy.weights, energy.distance).node_total


def test_value_bounds_multiply_terms_by_term_scale():
    energy = Energy(np.zeros((4, 3)), terms=[naive.make_random_term(0, "factors", 4, 3)])
    unscaled = compute_value_bounds(energy, energy.weights, energy.distance).node_total
    assert compute_value_bounds(energy, energy.weights, energy.distance, 8).node_total == 8 * unscaled > 0


@pytest.mark.parametrize("is_graph", [False, True])
@pytest.mark.parametrize("leading_shape", [(), (2,), (2, 2, 2)])
@pytest.mark.parametrize(("weight", "distance"), [(0.0, np.inf), (np.inf, 0.0)])
def test_value_bounds_count_zero_times_inf_as_zero(weight, distance, leading_shape, is_graph):
    energy = Energy(np.zeros((2, 2, 2)), weight, np.tile([[0, distance], [distance, 0]], (*leading_shape, 1, 1)))
    energy = energy.as_graph() if is_graph else energy
    assert compute_value_bounds(energy, energy.weights, energy.distance) == (0, 0)
