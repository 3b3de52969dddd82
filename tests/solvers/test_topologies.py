"""Volumes, and distance tables per offset or edge, through every solver."""

import naive
import numpy as np
import pytest
from scipy import ndimage

from mrfcli import Energy, minimize, terms
from mrfcli.energy.distance import make_truncated_power

SOLVERS = ["auto", "fastpd", "pd1", "pd3b", "trws", "expansion", "dual-decomposition", "ilp"]
VOLUME_FORMS = pytest.mark.parametrize("form", ["axes", "around", "skew"])
VOLUME_SHAPES = pytest.mark.parametrize("shape", [(70, 9, 12), (5, 40, 33), (12, 3, 70)])


def assert_valid_solution(energy, solver, is_exact=False):
    solution = minimize(energy, solver, certify=True)
    optimum = naive.compute_optimum(energy)
    (expected_energy,) = naive.evaluate_labelings(energy, solution.labels.reshape(1, -1))
    assert solution.labels.shape == energy.shape
    assert solution.energy == pytest.approx(expected_energy, rel=1e-12)
    assert solution.lower_bound <= optimum + 1e-9 * abs(optimum)
    if is_exact or solver == "ilp":
        assert solution.energy == pytest.approx(optimum)


def make_energy_with_tables(seed, kind, label_count, is_per_edge, shape):
    energy = naive.make_random_energy(seed, kind, label_count, "skew", shape)
    rng = np.random.default_rng(seed)
    leading_shape = energy.weights.shape if is_per_edge else energy.weights.shape[:1]
    table_count = np.prod(leading_shape)
    tables = [naive.make_random_distance(rng, kind, label_count) * rng.integers(1, 40) for _ in range(table_count)]
    distance = np.reshape(tables, (*leading_shape, label_count, label_count))
    return energy.replace(distance=distance, unary=energy.unary * 20)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(7,), (2, 2, 2), (1, 3, 2), (2, 1, 2, 2)])
def test_minimize_solves_grids_of_any_dimension(solver, shape):
    for seed, (form, scale) in enumerate([("axes", 1), ("skew", 1), ("axes", 0.3), ("skew", 0.3)]):
        assert_valid_solution(naive.make_random_energy(seed, "metric", 3, form, shape, scale), solver)


@VOLUME_FORMS
@VOLUME_SHAPES
@pytest.mark.parametrize(("solver", "kind", "label_count"), [("fastpd", "linear", 5), ("auto", "potts", 2)])
def test_minimize_labels_volume_and_its_graph_identically(solver, kind, label_count, form, shape):
    volume = naive.make_random_energy(0, kind, label_count, form, shape)
    assert np.array_equal(minimize(volume, solver).labels.ravel(), minimize(volume.as_graph(), solver).labels)


@VOLUME_FORMS
@VOLUME_SHAPES
def test_trws_bounds_volume_and_its_graph_consistently(form, shape):
    volume = naive.make_random_energy(0, "linear", 5, form, shape)
    on_grid, on_graph = minimize(volume, "trws"), minimize(volume.as_graph(), "trws")
    assert on_grid.lower_bound == pytest.approx(on_graph.lower_bound, rel=0.02)
    assert max(on_grid.lower_bound, on_graph.lower_bound) <= min(on_grid.energy, on_graph.energy)


@pytest.mark.parametrize(("label_count", "is_graph"), [(2, False), (6, False), (6, True)])
def test_minimize_volume_is_independent_of_threads(label_count, is_graph):
    energy = naive.make_random_energy(0, "potts", label_count, "axes", (100, 33, 40))
    energy = energy.as_graph() if is_graph else energy
    expected, actual = (minimize(energy, threads=threads, iterations=4) for threads in (1, 3))
    assert np.array_equal(actual.labels, expected.labels)
    assert actual.lower_bound == expected.lower_bound <= expected.energy == energy.evaluate(expected.labels)


@pytest.mark.parametrize("kind", ["potts", "linear", "quadratic", "any"])
@pytest.mark.parametrize("label_count", [3, 16, 17, 40])
def test_trws_is_exact_on_chain_for_any_label_vector_count(kind, label_count):
    rng = np.random.default_rng(label_count)
    unary = rng.integers(0, 30, (12, label_count))
    distance = naive.make_random_distance(rng, kind, label_count)
    min_marginals = unary[0]
    for costs in unary[1:]:
        min_marginals = (min_marginals[:, None] + 3 * distance).min(0) + costs
    solution = minimize(Energy(unary, 3, distance, edges=np.arange(11)[:, None] + [0, 1]), "trws", tolerance=0)
    assert solution.lower_bound == solution.energy == min_marginals.min()


@pytest.mark.parametrize("is_per_edge", [False, True])
@pytest.mark.parametrize("shape", [(3, 3), (2, 2, 2)])
@pytest.mark.parametrize(
    ("solver", "kind", "label_count"),
    [
        *((solver, "any", 3) for solver in ("auto", "trws", "expansion", "dual-decomposition", "ilp")),
        ("fastpd", "metric", 3),
        ("mincut", "semimetric", 2),
        ("qpbo", "any", 2),
    ],
)
def test_minimize_solves_tables_per_offset_or_edge(solver, kind, label_count, is_per_edge, shape):
    for seed in range(4):
        energy = make_energy_with_tables(seed, kind, label_count, is_per_edge, shape)
        assert_valid_solution(energy, solver, is_exact=solver == "mincut")


def test_fastpd_with_tables_per_offset_equals_graph_on_vectorized_grid():
    grid = make_energy_with_tables(0, "metric", 4, False, (40, 50))
    assert np.array_equal(minimize(grid, "fastpd").labels.ravel(), minimize(grid.as_graph(), "fastpd").labels)


def test_certify_with_tables_per_offset_is_tight_on_vectorized_grid():
    solution = minimize(make_energy_with_tables(0, "metric", 4, False, (40, 50)), certify=True)
    assert solution.lower_bound <= solution.energy <= 1.02 * solution.lower_bound


def test_nested_cuts_is_exact_on_volume():
    energy = naive.make_random_energy(0, label_count=4, form="axes", shape=(2, 2, 2))
    convex = energy.replace(unary=np.sort(energy.unary - 10).cumsum(-1), distance=make_truncated_power(4, 1))
    assert_valid_solution(convex, "nested-cuts", is_exact=True)


@pytest.mark.parametrize("kind", ["negative", "robust", "label_costs"])
def test_minimize_is_exact_with_terms_on_binary_volume(kind):
    for seed in range(5):
        energy = naive.make_random_energy(seed, "potts", 2, "axes", (2, 2, 2))
        assert_valid_solution(energy.with_terms([naive.make_random_term(seed, kind, 8, 2)]), "auto", is_exact=True)


def test_connected_joins_components_of_volume_by_thin_paths():
    unary = np.tile([0, 2], (12, 12, 12, 1))
    unary[1:4, 1:4, 1:4] = unary[8:11, 7:10, 8:11] = 50, 0
    labels = minimize(Energy(unary, terms=[terms.Connected([(6, 0, 11)])])).labels
    assert ndimage.label(labels)[1] == labels[2, 2, 2] == labels[9, 8, 9] == labels[6, 0, 11] == 1
    assert labels.sum() < 100


@pytest.mark.parametrize(("label_count", "max_memory", "tolerance"), [(2, "7MB", 0), (4, "10MB", 0.01)])
def test_minimize_tiled_volume_matches_untiled_energy(label_count, max_memory, tolerance):
    energy = make_energy_with_tables(0, "metric", label_count, False, (400, 32, 6)).replace(weights=1)
    expected = minimize(energy)
    actual = minimize(energy, max_memory=max_memory)
    assert actual.details["bands"] > 1
    assert actual.energy == energy.evaluate(actual.labels) == pytest.approx(expected.energy, rel=tolerance)


def test_solve_command_reads_volume_with_tables_per_edge(shell):
    energy = make_energy_with_tables(0, "metric", 3, True, (4, 5, 6))
    np.savez("m.npz", **energy.to_arrays())
    assert shell.run_json("solve m.npz -o x.npy")["energy"] == energy.evaluate(np.load("x.npy"))


def test_mincut_keeps_separator_inside_grid_with_seeds_in_last_row():
    unary = np.tile([0, 1], (100, 1024, 1))
    unary[-1] = 50, 0
    assert minimize(Energy(unary, 3)).labels.sum() == 1024


def test_trws_padding_labels_do_not_overflow_int16():
    edges = np.stack([np.arange(93), np.arange(1, 94)], 1)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        unary = rng.integers(0, 600, (94, 3))
        energy = Energy(unary, rng.integers(1, 30, 93), rng.integers(0, 11, (3, 3)), edges=edges)
        solution = minimize(energy, "trws", tolerance=0)
        assert solution.lower_bound == solution.energy


def test_minimize_tests_submodularity_of_integer_tables_exactly():
    energy = Energy([[0, 0], [10**14, 0]], 1, [[0, 10**13], [10**13, 2 * 10**13 + 8]], edges=[[0, 1]])
    assert minimize(energy).energy == 10**13
