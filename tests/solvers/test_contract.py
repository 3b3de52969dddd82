"""The contract that every solver satisfies."""

import naive
import numpy as np
import pytest

from mrfcli import Energy, InputError, minimize

PAIRWISE_SOLVERS = ["auto", "fastpd", "pd1", "pd2", "pd3a", "pd3b", "pd3c", "trws", "expansion", "dual-decomposition"]
DISTANCE_KINDS = ["potts", "linear", "metric", "quadratic", "semimetric"]


def check_solution(energy, solution):
    """Assert that the energy and the bound of `solution` are correct, and return the optimum."""
    optimum = naive.compute_optimum(energy)
    tolerance = 1e-9 * abs(optimum)
    assert solution.labels.shape == energy.shape
    assert solution.energy == pytest.approx(
        naive.evaluate_labelings(energy, solution.labels.reshape(1, -1))[0], rel=1e-12
    )
    assert solution.lower_bound is None or solution.lower_bound <= optimum + tolerance
    return optimum


@pytest.mark.parametrize("solver", PAIRWISE_SOLVERS)
@pytest.mark.parametrize("scale", [1, 1000, 10**11, 0.37])
def test_solver_reports_correct_energy_and_bound(solver, scale):
    for seed in range(30):
        energy = naive.make_random_energy(seed, DISTANCE_KINDS[seed % (3 if solver == "pd2" else 5)], 4, scale=scale)
        solution = minimize(energy, solver, certify=seed % 2 == 0)
        check_solution(energy, solution)
        assert solution.converged
        assert solution.lower_bound is not None or (solver == "expansion" and seed % 2)


@pytest.mark.parametrize("solver", ["auto", "trws"])
def test_solver_accepts_arbitrary_tables(solver):
    for seed in range(30):
        energy = naive.make_random_energy(seed, "any")
        check_solution(energy, minimize(energy, solver))


@pytest.mark.parametrize("solver", PAIRWISE_SOLVERS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (3, 3)])
def test_solver_handles_thin_grids_and_irregular_offsets(solver, shape):
    for form in ("four", "odd"):
        energy = naive.make_random_energy(1, "metric", 3, form, shape)
        check_solution(energy, minimize(energy, solver))


@pytest.mark.parametrize("form", ["four", "eight", "odd"])
@pytest.mark.parametrize("shape", [(70, 41), (33, 90)])
def test_fastpd_labels_are_equal_on_grid_and_graph(form, shape):
    grid = naive.make_random_energy(2, "metric", 5, form, shape)
    assert np.array_equal(minimize(grid, "fastpd").labels.ravel(), minimize(grid.as_graph(), "fastpd").labels)


@pytest.mark.parametrize("form", ["four", "eight", "odd"])
@pytest.mark.parametrize("shape", [(70, 41), (33, 90)])
def test_trws_bound_is_similar_on_grid_and_graph(form, shape):
    grid = naive.make_random_energy(2, "metric", 5, form, shape)
    bounds = [minimize(energy, "trws").lower_bound for energy in (grid, grid.as_graph())]
    assert bounds[0] == pytest.approx(bounds[1], rel=0.01)


@pytest.mark.parametrize(("solver", "label_count"), [("auto", 12), ("fastpd", 12), ("trws", 12), ("mincut", 2)])
@pytest.mark.parametrize("as_graph", [False, True])
def test_solver_is_independent_of_thread_count(solver, label_count, as_graph):
    energy = naive.make_random_energy(3, "linear", label_count, "four", (260, 280))
    energy = energy.as_graph() if as_graph else energy
    expected, actual = (minimize(energy, solver, threads=threads, iterations=10) for threads in (1, 3))
    assert np.array_equal(actual.labels, expected.labels)
    assert actual.lower_bound == expected.lower_bound <= expected.energy


@pytest.mark.parametrize("solver", PAIRWISE_SOLVERS)
def test_solver_returns_labels_at_time_limit(solver):
    energy = naive.make_random_energy(0, "linear", 8, shape=(40, 40))
    solution = minimize(energy, solver, time_limit=0)
    assert not solution.converged
    assert solution.energy == energy.evaluate(solution.labels)


def test_solver_is_not_converged_at_iteration_limit():
    energy = naive.make_random_energy(0, "linear", 8, shape=(40, 40))
    assert not minimize(energy, "fastpd", passes=1).converged
    assert not minimize(energy, "trws", iterations=1).converged
    assert not minimize(naive.make_random_energy(0, "any", 4, "four", (20, 20)), iterations=1).converged


@pytest.mark.parametrize("solver", ["auto", "fastpd", "trws"])
def test_solver_labels_are_invariant_to_cost_scale(solver):
    rng = np.random.default_rng(0)
    unary = rng.random((20, 20, 5))
    weights = rng.random((2, 20, 20)) / 3
    distance = naive.make_random_distance(rng, "linear", 5) / 5
    results = [minimize(Energy(unary * scale, weights * scale, distance), solver).labels for scale in (1, 1e-6, 1e6)]
    assert np.array_equal(results[0], results[1])
    assert np.array_equal(results[0], results[2])


@pytest.mark.parametrize("solver", ["auto", "fastpd", "trws"])
def test_solver_returns_unary_argmin_if_weights_are_zero(solver):
    unary = np.random.default_rng(0).random((20, 20, 5))
    assert np.array_equal(minimize(Energy(unary, np.zeros((2, 20, 20))), solver).labels, unary.argmin(2))


@pytest.mark.parametrize("solver", ["auto", "fastpd", "trws", "pd3b"])
@pytest.mark.parametrize("label_count", [2, 3])
def test_solver_handles_mixed_small_huge_and_infinite_costs(solver, label_count):
    for seed in range(12):
        energy = naive.make_random_energy(seed, "potts", label_count, scale=1.0)
        unary = energy.unary.reshape(-1, label_count)
        unary[0, 0] = np.inf
        unary[3, 1] = 1e18
        weights = energy.weights.copy()
        weights.flat[1] = (1e18, np.inf, 1)[seed % 3]
        energy = energy.replace(weights=weights)
        solution = minimize(energy, solver)
        optimum = check_solution(energy, solution)
        if label_count == 2 and solver == "auto":
            assert solution.energy == optimum


def test_auto_avoids_forbidden_label_pairs():
    distance = np.array([[0, 1, np.inf], [1, 0, 1], [np.inf, 1, 0]])
    unary = np.array([[[0, 9, 20], [20, 8, 0]]])
    assert minimize(Energy(unary, distance=distance)).labels.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("solver", "kind", "alternative"),
    [("pd2", "quadratic", "fastpd"), ("fastpd", "any", "trws"), ("mincut", "potts", "auto")],
)
def test_unsupported_energy_error_names_working_alternative(solver, kind, alternative):
    energy = naive.make_random_energy(0, kind, 4)
    with pytest.raises(InputError, match=f'solver="{alternative}"'):
        minimize(energy, solver)
    check_solution(energy, minimize(energy, alternative))


def test_minimize_suggests_key_for_misspelled_option():
    with pytest.raises(InputError, match="did you mean time_limit"):
        minimize(naive.make_random_energy(0), time_limt=1)


def test_minimize_lists_choices_for_unknown_solver():
    with pytest.raises(InputError, match="not one of auto"):
        minimize(naive.make_random_energy(0), "fast")


def test_tiling_stays_close_to_untiled_energy():
    energy = naive.make_random_energy(0, "linear", 16, "four", (300, 100))
    untiled = minimize(energy)
    tiled = minimize(energy, max_memory="7MB", certify=True)
    assert tiled.details["bands"] > 1
    assert tiled.energy == energy.evaluate(tiled.labels) == pytest.approx(untiled.energy, rel=0.01)
    assert tiled.lower_bound <= untiled.energy


def test_tiling_rejects_budget_below_smallest_tile():
    energy = naive.make_random_energy(0, "linear", 16, "four", (300, 100))
    with pytest.raises(InputError, match=r"needs about \d+MB .* fewer labels"):
        minimize(energy, max_memory="100KB")
