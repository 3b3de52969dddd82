"""Bucket elimination, and the portfolio of searches that `auto` runs on models of any structure."""

from itertools import product

import numpy as np
import pytest

import mrfcli
from mrfcli.solvers.protocol import Progress
from mrfcli.solvers.search import exact, neighborhoods, portfolio
from mrfcli.solvers.search.annealing import run_annealing
from mrfcli.solvers.search.breakout import run_breakout
from mrfcli.solvers.search.methods import StochasticSearch
from mrfcli.solvers.search.neighborhoods import LargeNeighborhoodSearch
from mrfcli.solvers.search.tables import build_factor_tables, run_icm
from mrfcli.solvers.settings import SolverSettings
from mrfcli.terms import Factors


def make_factor_model(seed, node_count=7, factor_count=4, edge_count=5, forbidden_fraction=0.1):
    """Return a model with 1 to 3 labels per node, in which the all-zero labeling is feasible."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 4, node_count)
    scopes = [rng.choice(node_count, rng.integers(1, 4), replace=False) for _ in range(factor_count)]
    tables = [
        np.where(rng.random(lengths[scope]) < forbidden_fraction, np.inf, rng.normal(0, 3, lengths[scope]))
        for scope in scopes
    ]
    for table in tables:
        table.flat[0] = 2
    edges = np.array([rng.choice(node_count, 2, replace=False) for _ in range(edge_count)])
    unary = np.where(np.arange(3) < lengths[:, None], rng.normal(0, 1, (node_count, 3)), np.inf)
    weights = rng.integers(0, 3, edge_count)
    distance = rng.normal(0, 2, (edge_count, 3, 3))
    return mrfcli.Energy(unary, weights, distance, edges=edges, terms=[Factors(scopes, tables)])


def compute_optimum(energy):
    allowed = [np.flatnonzero(np.isfinite(costs)) for costs in energy.get_dense_unary().reshape(energy.node_count, -1)]
    return min(energy.evaluate(np.array(labels)) for labels in product(*allowed))


def make_frustrated_grid(side, seed=0):
    rng = np.random.default_rng(seed)
    unary = rng.integers(0, 9, (side, side, 2))
    return mrfcli.Energy(unary, distance=rng.integers(-20, 20, (2, side, side, 1, 1)) * np.eye(2, dtype=int))


def run_to_completion(generator):
    while True:
        try:
            next(generator)
        except StopIteration as end:
            return end.value


@pytest.mark.parametrize("seed", range(25))
def test_elimination_proves_the_optimum(seed):
    solution = mrfcli.minimize(energy := make_factor_model(seed))
    assert solution.energy == pytest.approx(compute_optimum(energy))
    assert (solution.stages[-1], solution.stop_reason) == ("elimination", "proved optimal")


@pytest.mark.parametrize("distance", ["tables", "potts", "binary"])
def test_elimination_solves_trees_in_any_node_order(distance):
    rng = np.random.default_rng(1)
    label_count = 2 if distance == "binary" else 6
    edges = rng.permutation(3000)[
        [(rng.integers(max(node - 3, 0), node) * (node % 5 > 0), node) for node in range(1, 3000)]
    ]
    tables = None if distance == "potts" else rng.integers(0, 100, (2999, label_count, label_count))
    solution = mrfcli.minimize(mrfcli.Energy(rng.integers(0, 9, (3000, label_count)), 5, tables, edges=edges))
    assert solution.energy == solution.lower_bound


def test_elimination_reports_infeasible_model():
    not_equal = Factors([[0, 1], [1, 2], [0, 2]], [np.where(np.eye(2), np.inf, 0)] * 3)
    with pytest.raises(mrfcli.NoSolutionError, match="every labeling is forbidden"):
        mrfcli.minimize(mrfcli.Energy(np.zeros((3, 2)), 0, edges=[[0, 1]], terms=[not_equal]))


def test_reduce_model_preserves_the_optimum():
    reduced_count = 0
    for seed in range(40):
        energy = make_factor_model(seed, 9, 2, 38)
        model = exact.extract_full_submodel(build_factor_tables(energy))
        reduced = run_to_completion(exact.reduce_model(energy, model, Progress("", np.empty)))
        if reduced is not None:
            reduced_count += 1
            labels = mrfcli.minimize(reduced.energy).labels
            assert reduced.energy.evaluate(labels) == pytest.approx(compute_optimum(energy))
            assert energy.evaluate(reduced.expand_labels(labels)) == pytest.approx(reduced.energy.evaluate(labels))
    assert reduced_count >= 10


@pytest.fixture
def sparse_model(monkeypatch):
    """A feasible model of three times the size of a neighborhood."""
    monkeypatch.setattr(neighborhoods, "NEIGHBORHOOD_NODES", 20)
    return make_factor_model(3, 60, 40, 90, forbidden_fraction=0)


def descend_from_random_labels(energy, max_bucket_size, rng):
    """Return the search, its final labels, and the energy before and after each of six neighborhoods."""
    tables = build_factor_tables(energy)
    labels = tables.replace_forbidden_labels(rng.integers(3, size=energy.node_count))
    search = LargeNeighborhoodSearch(tables, labels, tables.compute_big_m(), rng)
    energies = [energy.evaluate(labels)]
    for _ in range(6):
        search.optimize_neighborhood(labels, max_bucket_size)
        energies.append(energy.evaluate(labels))
    return search, labels, energies


@pytest.mark.parametrize("max_bucket_size", [4, 30, 1000])
def test_optimize_neighborhood_decreases_energy_monotonically(sparse_model, max_bucket_size):
    rng = np.random.default_rng(0)
    for _ in range(2):
        _, _, energies = descend_from_random_labels(sparse_model, max_bucket_size, rng)
        assert max(np.diff(energies)) < 1e-4 < energies[0] - energies[-1]


@pytest.mark.parametrize("max_bucket_size", [4, 30, 1000])
def test_fuse_labelings_never_increases_energy(sparse_model, max_bucket_size):
    rng = np.random.default_rng(0)
    _, current, _ = descend_from_random_labels(sparse_model, max_bucket_size, rng)
    search, proposal, _ = descend_from_random_labels(sparse_model, max_bucket_size, rng)
    fused = search.fuse_labelings(current, proposal, max_bucket_size)
    assert sparse_model.evaluate(fused) <= sparse_model.evaluate(current) + 1e-9


@pytest.mark.parametrize(
    "strategy", ["run_descent", "anneal_and_descend", "break_out_and_descend", "perturb_and_descend"]
)
def test_search_strategy_finds_optimum_of_small_frustrated_grid(strategy):
    energy = make_frustrated_grid(6)
    search = StochasticSearch(energy, SolverSettings())
    start = np.zeros(36, np.int32)
    chain = LargeNeighborhoodSearch(search.tables, start, search.big_m, np.random.default_rng(0))
    actual = min(energy.evaluate(getattr(search, strategy)(chain, start.copy())) for _ in range(3))
    assert actual == mrfcli.minimize(energy).lower_bound


# The strategies end with a descent that solves a small grid by itself, so the next three tests omit it.
def find_suboptimal_local_minimum(energy):
    """Return the tables of `energy`, an ICM local minimum, and the optimal energy, which is lower."""
    tables = build_factor_tables(energy)
    labels = run_icm(tables, np.zeros(energy.node_count, np.int32), tables.compute_big_m())
    optimum = mrfcli.minimize(energy).lower_bound
    assert energy.evaluate(labels) > optimum
    return tables, labels, optimum


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_run_annealing_escapes_local_minimum_to_optimum(seed):
    energy = make_frustrated_grid(6, seed)
    tables, start, expected = find_suboptimal_local_minimum(energy)
    rng = np.random.default_rng(0)
    # About half of the restarts reach the optimum.
    actual = min(energy.evaluate(run_annealing(tables, start, (15, 0.3), 4e6, rng)) for _ in range(8))
    assert actual == expected


@pytest.mark.parametrize("temperature", [1.0, 3.0])
def test_run_annealing_at_constant_temperature_samples_gibbs_distribution(temperature):
    unary = np.array([0.0, 1.0, 2.5])
    tables = build_factor_tables(mrfcli.Energy(np.tile(unary, (1300, 1)), 0, edges=[[0, 1]]))
    labels = run_annealing(tables, np.zeros(1300, np.int32), (temperature,) * 2, 1e5, np.random.default_rng(0))
    expected = np.exp(-unary / temperature) / np.exp(-unary / temperature).sum()
    assert np.bincount(labels) / len(labels) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_run_breakout_escapes_local_minimum(seed):
    energy = make_frustrated_grid(6, seed)
    tables, start, _ = find_suboptimal_local_minimum(energy)
    labels = run_breakout(tables, start.copy(), 2.0, 100.0, 4e6, np.random.default_rng(0))
    assert energy.evaluate(labels) < energy.evaluate(start)


def test_schedule_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(portfolio, "MAX_IMMEDIATE_ELIMINATION_WORK", 0)
    energy = make_factor_model(5, 40, 30, 70)
    expected, actual = (mrfcli.minimize(energy, threads=threads, effort=0.002) for threads in (1, 3))
    assert np.array_equal(actual.labels, expected.labels)


def test_schedule_brackets_the_optimum(monkeypatch):
    energy = make_factor_model(5, 40, 30, 70)
    optimum = mrfcli.minimize(energy).energy
    monkeypatch.setattr(portfolio, "MAX_IMMEDIATE_ELIMINATION_WORK", 0)
    solution = mrfcli.minimize(energy, threads=1, effort=0.002)
    assert solution.lower_bound <= optimum + 1e-9
    assert solution.energy == pytest.approx(optimum, rel=0.02)
    assert solution.energy == energy.evaluate(solution.labels)


@pytest.fixture
def model_file(shell):
    np.savez("m.npz", **make_frustrated_grid(40).to_arrays())
    return "m.npz"


def test_solve_fast_preset_warns_about_wide_gap(shell, model_file):
    report = shell.run_json(f"solve {model_file} --preset fast")
    assert report["converged"]
    assert "the gap is wide" in report["warnings"][0]
    assert "--preset best" in report["warnings"][0]


def test_solve_best_preset_searches_until_time_limit(shell, model_file):
    assert not shell.run_json(f"solve {model_file} --preset best --time-limit 0.5")["converged"]


def test_solve_with_more_effort_is_no_worse(shell, model_file):
    fast = shell.run_json(f"solve {model_file} --preset fast")
    longer = shell.run_json(f"solve {model_file} --set solver.effort=0.3")
    assert longer["lower_bound"] <= longer["energy"] <= fast["energy"]
