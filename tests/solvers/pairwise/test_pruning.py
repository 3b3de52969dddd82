import naive
import numba
import numpy as np
import pytest

from mrfcli import Energy, Solver, minimize
from mrfcli.energy.distance import make_truncated_power
from mrfcli.solvers.pairwise import layout, pruning

requires_jit = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="too large for interpreted kernels")


@pytest.fixture(autouse=True)
def _prune_small_models(monkeypatch):
    monkeypatch.setattr(pruning, "MIN_CELLS", 0)
    monkeypatch.setattr(layout, "MIN_PART_CELLS", 1 << 14)


def make_noisy_ramp(truncation, is_graph):
    """Return an energy in which each tile has only a few plausible labels."""
    levels = np.indices((70, 60)).sum(0) // 8 + np.random.default_rng(0).normal(0, 2.5, (70, 60))
    unary = (8 * abs(levels[..., None] - np.arange(18))).clip(max=40).astype(np.int32)
    energy = Energy(unary, np.int32(24 // truncation), make_truncated_power(18, 1, truncation))
    return energy.as_graph() if is_graph else energy


@pytest.mark.parametrize("is_graph", [False, True])
@pytest.mark.parametrize("truncation", [1, 3])
@requires_jit
def test_pruning_keeps_bound_valid_and_energy_near_unpruned_run(truncation, is_graph):
    energy = make_noisy_ramp(truncation, is_graph)
    solution, certified = minimize(energy), minimize(energy, tolerance=1e-5)
    assert solution.energy == energy.evaluate(solution.labels) <= 1.003 * certified.energy
    assert 0.97 * certified.energy <= solution.lower_bound <= certified.energy


@pytest.mark.parametrize("is_graph", [False, True])
@requires_jit
def test_pruning_is_independent_of_threads(is_graph):
    expected, actual = (minimize(make_noisy_ramp(1, is_graph), threads=threads) for threads in (1, 3))
    assert np.array_equal(actual.labels, expected.labels)
    assert actual.lower_bound == expected.lower_bound


@requires_jit
def test_solver_edit_restores_pruned_label():
    solver = Solver(make_noisy_ramp(1, False))
    assert "fastpd" in solver.minimize().stages
    solver.set_unary(np.s_[2:6, 2:6], 1000 * (np.arange(18) != 17))
    solution = solver.minimize()
    assert (solution.labels[2:6, 2:6] == 17).all()
    assert solution.energy == solver.energy.evaluate(solution.labels)


@requires_jit
def test_pruning_returns_valid_result_at_time_limit():
    energy = make_noisy_ramp(3, False)
    solution = minimize(energy, time_limit=0)
    assert not solution.converged
    assert solution.lower_bound <= minimize(energy).energy <= solution.energy


@pytest.mark.parametrize("is_graph", [False, True])
@pytest.mark.parametrize("kind", ["potts", "linear"])
def test_pruning_bounds_brute_force_optimum(kind, is_graph):
    for seed in range(5):
        energy = naive.make_random_energy(seed, kind, 4, shape=(2, 3))
        solution = minimize(energy.as_graph() if is_graph else energy)
        assert solution.lower_bound <= naive.compute_optimum(energy) <= solution.energy
