from itertools import product

import numpy as np
import pytest

from mrfcli import Energy
from mrfcli.interfaces import gco, pygco

POTTS = 1 - np.eye(3, dtype=np.int32)


@pytest.fixture
def peer():
    return pytest.importorskip("gco")


def build_problem(module, seed):
    rng = np.random.default_rng(seed)
    site_count, label_count = int(rng.integers(5, 200)), int(rng.integers(2, 7))
    problem = module.GCO()
    problem.create_general_graph(site_count, label_count)
    unary = rng.integers(100, size=(site_count, label_count))
    if seed % 2:
        problem.set_data_cost(unary)
    else:
        for index, cost in np.ndenumerate(unary):
            problem.set_site_data_cost(*index, int(cost))
    for _ in range(2 * site_count):
        problem.set_neighbor_pair(*sorted(rng.choice(site_count, 2, replace=False).tolist()), int(rng.integers(15)))
    if seed % 3 == 1:
        problem.set_smooth_cost(abs(np.arange(label_count) - np.arange(label_count)[:, None]).clip(0, 3))
    elif seed % 3 == 2:
        problem.set_smooth_cost_function(lambda s1, s2, l1, l2: (1 + (s1 + s2) % 3) * (l1 != l2))
    for site in range(0, site_count, 3):
        problem.init_label_at_site(site, int(rng.integers(label_count)))
    return problem


@pytest.mark.parametrize("seed", range(30))
def test_gco_class_is_not_above_gco_on_random_calls(peer, seed):
    actual, expected = build_problem(gco, seed), build_problem(peer, seed)
    for method in ("compute_energy", "compute_data_energy", "compute_smooth_energy"):
        assert getattr(actual, method)() == getattr(expected, method)()
    assert actual.expansion_on_alpha(1) == expected.expansion_on_alpha(1)
    assert actual.compute_energy() == expected.compute_energy()
    assert actual.expansion() <= 1.0005 * expected.expansion()


@pytest.mark.parametrize("seed", range(6))
def test_cut_grid_graph_is_not_above_gco(peer, seed):
    rng = np.random.default_rng(seed)
    unary = rng.random((15, 12, 3))
    planes = [0.2 * rng.random(shape) for shape in ((14, 12), (15, 11), (14, 11), (14, 11))]
    ends = [gco.get_images_edges_vh(15, 12), gco.get_images_edges_diag(15, 12)]
    edges = np.concatenate([np.stack([sites[index], sites[index + 2]], 1) for sites in ends for index in (0, 1)])
    energy = Energy(unary.reshape(-1, 3), np.concatenate(planes, None), edges=edges)
    actual, expected = (module.cut_grid_graph(unary, POTTS * 1.0, *planes) for module in (gco, peer))
    assert energy.evaluate(actual) <= 1.0005 * energy.evaluate(expected)


def test_alpha_beta_swap_moves_only_its_two_labels():
    problem = gco.GCO()
    problem.create_general_graph(3, 3)
    problem.set_data_cost(np.array([[5, 1, 0], [0, 0, 9], [0, 5, 0]]))
    problem.init_label_at_site(1, 2)
    problem.alpha_beta_swap(0, 1)
    assert problem.get_labels().tolist() == [1, 2, 0]


def test_smooth_cost_function_is_tabulated_once():
    problem = build_problem(gco, 0)
    calls = []
    problem.set_smooth_cost_function(lambda *arguments: calls.append(arguments) or arguments[2] != arguments[3])
    problem.compute_energy()
    expected = len(calls)
    problem.expansion()
    assert len(calls) == expected


def test_cut_general_graph_rejects_asymmetric_table():
    with pytest.raises(gco.DataTypeNotSupportedError):
        gco.cut_general_graph([[0, 1]], [1], np.zeros((2, 2)), np.array([[0, 1], [2, 0]]))


@pytest.mark.parametrize("seed", range(5))
def test_cut_simple_vh_reaches_brute_force_minimum(seed):
    rng = np.random.default_rng(seed)
    unary = rng.integers(30, size=(2, 3, 3), dtype=np.int32)
    vertical, horizontal = rng.integers(12, size=(2, 2, 3), dtype=np.int32)
    energy = Energy(unary, np.stack([horizontal, vertical]))
    expected = min(energy.evaluate(np.reshape(labels, (2, 3))) for labels in product(range(3), repeat=6))
    assert energy.evaluate(pygco.cut_simple_vh(unary, POTTS - 1, vertical, horizontal)) == expected


def test_cut_from_graph_drops_label_that_costs_more_than_it_saves():
    edges = np.array([[0, 1, 1], [1, 2, 1]], np.int32)
    unary = np.array([[0, 9, 9], [0, 9, 9], [6, 9, 0]], np.int32)
    assert pygco.cut_from_graph(edges, unary, POTTS).tolist() == [0, 0, 2]
    assert pygco.cut_from_graph(edges, unary, POTTS, label_cost=10).tolist() == [0, 0, 0]
