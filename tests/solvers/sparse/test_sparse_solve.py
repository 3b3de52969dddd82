"""The sparse solvers, against brute force and against the dense form."""

from itertools import product

import numpy as np
import pytest
from scipy import sparse

import mrfcli
from mrfcli.energy.sparse_unary import compress_dense_costs
from mrfcli.errors import InputError
from mrfcli.terms import LabelCosts


def make_costs(rng, node_count, label_count, entry_count=3):
    is_stored = rng.random((node_count, label_count)).argsort(1) < entry_count
    return np.where(is_stored, rng.integers(0, 20, is_stored.shape), np.inf)


def make_small_energies(seed, terms=()):
    """Return the sparse and dense forms of a model, and its feasible labelings."""
    rng = np.random.default_rng(seed)
    costs = make_costs(rng, 5, 5) * (0.37 if seed % 2 else 1)
    distance = (None, np.minimum(abs(np.arange(5)[:, None] - np.arange(5)), 2), rng.integers(-3, 5, (5, 5)))[seed % 3]
    pairwise = {"weights": rng.integers(0, 9, 8), "distance": distance, "edges": rng.integers(0, 5, (8, 2))}
    labelings = np.array(list(product(*(np.flatnonzero(row < np.inf) for row in costs))))
    return *(mrfcli.Energy(unary, **pairwise, terms=terms) for unary in (compress_dense_costs(costs), costs)), labelings


@pytest.mark.parametrize(("seed", "solver"), list(product(range(12), ("auto", "trws", "expansion"))))
def test_solve_sparse_brackets_the_optimum(seed, solver):
    energy, dense, labelings = make_small_energies(seed)
    solution = mrfcli.minimize(energy, solver, certify=True)
    assert solution.energy == pytest.approx(dense.evaluate(solution.labels))
    assert solution.lower_bound - 1e-9 <= min(map(dense.evaluate, labelings)) <= solution.energy + 1e-9


@pytest.mark.parametrize("seed", [0, 1, 3, 4, 6, 7])
def test_sparse_expansion_leaves_no_improving_move(seed):
    energy, dense, labelings = make_small_energies(seed)
    solution = mrfcli.minimize(energy, "expansion")
    moves = [labels for labels in labelings if len(set(labels[labels != solution.labels])) == 1]
    assert min(map(dense.evaluate, moves)) >= solution.energy - 1e-9


@pytest.mark.parametrize("seed", range(6))
def test_solve_sparse_with_label_costs_keeps_an_optimal_start(seed):
    energy, dense, labelings = make_small_energies(seed, [LabelCosts([9] * 5), LabelCosts([7], [[0, 3]])])
    start = min(labelings, key=dense.evaluate)
    assert mrfcli.minimize(energy, start=start).energy == pytest.approx(dense.evaluate(start))


def test_label_removal_splits_a_label_between_two_others():
    costs = np.array([[0, np.inf, np.inf], [1, 0, np.inf], [np.inf, 0, 1], [np.inf, np.inf, 0]])
    energy = mrfcli.Energy(compress_dense_costs(costs), terms=[LabelCosts([5, 5, 5])])
    assert mrfcli.minimize(energy).labels.tolist() == [0, 0, 2, 2]


def test_solve_sparse_is_independent_of_threads_and_storage(monkeypatch):
    monkeypatch.setattr("mrfcli.solvers.sparse.model.PARTITION_NODES", 200)
    costs = make_costs(np.random.default_rng(0), 1600, 48, 5)
    expected = mrfcli.minimize(mrfcli.Energy(compress_dense_costs(costs), 6, shape=(40, 40)), threads=1)
    dense = mrfcli.Energy(costs.reshape(40, 40, -1), 6)
    np.testing.assert_array_equal(mrfcli.minimize(dense, threads=3).labels, expected.labels)
    assert expected.lower_bound <= expected.energy <= mrfcli.minimize(dense, "fastpd").energy


def test_sparse_energy_round_trips_without_a_distance_table(tmp_path):
    unary = sparse.csr_array(([0, 1, 0], [0, 99_998, 99_999], [0, 2, 3]), (2, 100_000))
    energy = mrfcli.Energy(unary, 2, np.minimum(np.arange(100_000), 3), shape=(1, 2))
    np.savez(tmp_path / "model.npz", **energy.to_arrays())
    solution = mrfcli.minimize(mrfcli.Energy(**np.load(tmp_path / "model.npz")))
    assert (solution.energy, solution.labels.tolist()) == (3, [[99_998, 99_999]])


@pytest.mark.parametrize("costs", [[np.inf, np.inf, 4], sparse.csr_array([[0, 0, 4]])])
def test_set_unary_replaces_the_allowed_labels(costs):
    solver = mrfcli.Solver(mrfcli.Energy(sparse.csr_array([[1, 2, 0], [1, 0, 1]]), 5, edges=[[0, 1]]))
    assert solver.minimize().labels.tolist() == [0, 0]
    solver.set_unary(0, costs)
    assert solver.minimize().labels.tolist() == [2, 2]


def test_sparse_energy_names_a_node_without_labels():
    with pytest.raises(InputError, match="node 1 has no allowed label"):
        mrfcli.Energy(sparse.csr_array([[1, 2], [0, 0]]))


def test_solve_sparse_names_an_alternative_solver():
    with pytest.raises(InputError, match=r"dense unary.*auto"):
        mrfcli.minimize(make_small_energies(0)[0], "fastpd")
