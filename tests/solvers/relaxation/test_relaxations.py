"""The integer program, its relaxation, and the solvers whose bounds approach the relaxation from below."""

import naive
import numpy as np
import pytest

from mrfcli import Energy, InputError, minimize
from mrfcli.errors import NoSolutionError
from mrfcli.terms import Factors

TERM_KINDS = ["polynomial", "envelopes", "robust", "label_costs", "factors"]


def iterate_models(kind):
    """Yield frustrated models with a term of `kind`, each with the scale of its costs."""
    for seed in range(15):
        scale = (1, 0.37, 1e-6)[seed // 3 % 3]
        energy = naive.make_frustrated_energy(seed, 2 if kind == "polynomial" or seed % 2 else 3, scale)
        terms = [naive.make_random_term(seed, kind, energy.node_count, energy.label_count, scale)] if kind else []
        yield energy.with_terms(terms), scale


@pytest.mark.parametrize("kind", [None, *TERM_KINDS, "cooccurrence"])
def test_ilp_equals_brute_force(kind):
    for energy, _ in iterate_models(kind):
        solution = minimize(energy, "ilp")
        assert solution.energy == pytest.approx(naive.compute_optimum(energy), rel=1e-9)
        assert solution.lower_bound == pytest.approx(solution.energy, rel=1e-6)


@pytest.mark.parametrize("kind", [None, *TERM_KINDS])
def test_lp_brackets_optimum_and_reports_fractional_nodes_if_not_tight(kind):
    gap_count = 0
    for energy, scale in iterate_models(kind):
        optimum = naive.compute_optimum(energy)
        solution = minimize(energy, "lp")
        tolerance = 1e-6 * scale
        assert solution.lower_bound <= optimum + tolerance <= solution.energy + 2 * tolerance
        if solution.lower_bound < optimum - tolerance:
            gap_count += 1
            assert solution.details["fractional"] > 0
    assert gap_count


@pytest.mark.parametrize("kind", [None, *TERM_KINDS])
def test_dual_decomposition_reaches_lp_bound_from_below(kind):
    for energy, scale in iterate_models(kind):
        expected = minimize(energy, "lp").lower_bound
        solution = minimize(energy, "dual-decomposition")
        assert solution.lower_bound <= expected + 1e-6 * scale
        assert solution.lower_bound == pytest.approx(expected, rel=1e-3)
        assert solution.energy >= naive.compute_optimum(energy) - 1e-6 * scale


def test_trws_bound_is_at_most_lp_bound():
    for energy, scale in iterate_models(None):
        assert minimize(energy, "trws").lower_bound <= minimize(energy, "lp").lower_bound + 1e-6 * scale


def make_parity_model(seed, is_feasible):
    """Return random XOR constraints, which local search and message passing cannot resolve."""
    rng = np.random.default_rng(seed)
    planted = rng.integers(0, 2, 10)
    scopes = [rng.choice(10, 3, replace=False) for _ in range(9)]
    parity = np.indices((2, 2, 2)).sum(0) % 2
    tables = [np.where(parity == planted[scope].sum() % 2, 0, np.inf) for scope in scopes]
    contradiction = [] if is_feasible else [np.where(np.isinf(tables[0]), 0, np.inf)]
    return Energy(rng.random((10, 2)), terms=[Factors(scopes + scopes[: len(contradiction)], tables + contradiction)])


def test_auto_solves_feasible_parity_model():
    for seed in range(5):
        assert minimize(make_parity_model(seed, True)).energy == pytest.approx(
            naive.compute_optimum(make_parity_model(seed, True))
        )


@pytest.mark.parametrize("solver", ["auto", "ilp", "lp", "dual-decomposition"])
def test_solver_reports_infeasible_parity_model(solver):
    with pytest.raises(NoSolutionError):
        minimize(make_parity_model(0, False), solver)


def test_auto_colors_a_graph_that_message_passing_cannot():
    rng = np.random.default_rng(0)
    colors = rng.integers(0, 3, 40)
    pairs = rng.integers(0, 40, (150, 2))
    edges = pairs[colors[pairs[:, 0]] != colors[pairs[:, 1]]]
    assert minimize(Energy(np.zeros((40, 3)), distance=np.where(np.eye(3), np.inf, 0), edges=edges)).energy == 0


@pytest.mark.parametrize("solver", ["lp", "ilp"])
def test_highs_rejects_large_program_before_solving(solver):
    with pytest.raises(InputError, match=r"too large.*solver=.trws"):
        minimize(Energy(np.zeros((200, 200, 16), np.uint8)), solver)


@pytest.mark.parametrize("solver", ["lp", "ilp", "dual-decomposition"])
def test_relaxation_returns_labels_at_time_limit(solver):
    solution = minimize(naive.make_random_energy(0, "any", 6, shape=(25, 25)), solver, time_limit=0)
    assert not solution.converged


def test_dual_decomposition_does_not_depend_on_threads():
    energy = naive.make_random_energy(0, "linear", 5, "eight", (70, 80))
    expected, actual = (minimize(energy, "dual-decomposition", threads=threads, iterations=30) for threads in (1, 3))
    assert actual.lower_bound == expected.lower_bound
    assert np.array_equal(actual.labels, expected.labels)
