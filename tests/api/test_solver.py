"""Incremental solving with `Solver`, the `start` parameter, and `fuse`."""

import itertools

import naive
import numpy as np
import pytest

from mrfcli import Energy, InputError, Solver, fuse, minimize, terms

TOPOLOGIES = [("four", (60, 70)), ("axes", (14, 15, 20)), ("graph", (60, 70))]


def make_smooth_energy(kind, label_count, form, shape, scale=1):
    energy = naive.make_random_energy(0, kind, label_count, "four" if form == "graph" else form, shape, scale)
    return energy.as_graph() if form == "graph" else energy


def iterate_edits(energy, count, scale=1):
    rng = np.random.default_rng(1)
    for _ in range(count):
        corner = rng.integers(np.array(energy.shape) - 3)
        index = tuple(slice(start, start + 3) for start in corner)
        yield index, rng.integers(0, 200, energy.label_count) * scale


@pytest.mark.parametrize("scale", [1, 0.37])
@pytest.mark.parametrize(("form", "shape"), TOPOLOGIES)
def test_solver_binary_edit_equals_cold_solve(form, shape, scale):
    energy = make_smooth_energy("potts", 2, form, shape, scale)
    solver = Solver(energy)
    solver.minimize()
    for index, costs in iterate_edits(energy, 12, scale):
        solver.set_unary(index, costs)
        actual, expected = solver.minimize(), minimize(solver.energy)
        assert actual.energy == pytest.approx(expected.energy, rel=1e-12)
        assert actual.stop_reason == "proved optimal"
        assert scale != 1 or np.array_equal(actual.labels, expected.labels)


@pytest.mark.parametrize("scale", [1, 0.37])
@pytest.mark.parametrize(("form", "shape"), TOPOLOGIES)
def test_solver_mutates_neither_energy_nor_earlier_solution(form, shape, scale):
    energy = make_smooth_energy("potts", 2, form, shape, scale)
    expected_unary = energy.unary.copy()
    solver = Solver(energy)
    first = solver.minimize()
    expected_labels = first.labels.copy()
    for index, costs in iterate_edits(energy, 12, scale):
        solver.set_unary(index, costs)
        solver.minimize()
    assert np.array_equal(energy.unary, expected_unary)
    assert np.array_equal(first.labels, expected_labels)


@pytest.mark.parametrize(
    ("name", "kind"), [("auto", "linear"), ("auto", "quadratic"), ("fastpd", "potts"), ("trws", "potts")]
)
@pytest.mark.parametrize(("form", "shape"), TOPOLOGIES)
def test_solver_multilabel_edit_is_close_to_cold_solve(form, shape, name, kind):
    energy = make_smooth_energy(kind, 5, form, shape)
    solver = Solver(energy, name)
    solver.minimize()
    for index, costs in iterate_edits(energy, 3):
        solver.set_unary(index, costs)
        actual, expected = solver.minimize(), minimize(solver.energy, name)
        assert actual.energy == solver.energy.evaluate(actual.labels) <= expected.energy * 1.005
        assert actual.lower_bound <= expected.energy
        assert actual.stages == ("trws" if name == "trws" else "fastpd",)


def test_solver_changes_only_labels_near_edit():
    solver = Solver(make_smooth_energy("linear", 5, "four", (200, 200)))
    before = solver.minimize().labels
    solver.set_unary(np.s_[5:9, 5:9], [900, 900, 900, 900, 0])
    after = solver.minimize().labels
    assert (after[5:9, 5:9] == 4).all()
    assert np.array_equal(after[100:], before[100:])


@pytest.mark.parametrize("name", ["auto", "expansion", "ilp"])
@pytest.mark.parametrize("label_count", [2, 3])
def test_set_unary_accepts_any_index_and_dtype(name, label_count):
    energy = naive.make_random_energy(0, "potts", label_count, "four", (2, 4))
    energy = energy.replace(unary=(energy.unary + 10).astype(np.uint8))
    unary = energy.unary.astype(float)
    solver = Solver(energy, name)
    first = np.arange(label_count) == 0
    for index, costs in [
        ((0, 1), 70 * first),
        (np.eye(2, 4, dtype=bool), 1000 * ~first),
        (([1, 1], [2, 2]), [50 * first, 50 * ~first]),
        (np.s_[:, ::-2], 0.25 * first),
        (np.s_[:, 3], np.where(first, np.inf, 0)),
        (np.s_[:0], 5),
        (np.s_[1], -3),
    ]:
        solver.set_unary(index, costs)
        unary[index] = costs
        solution = solver.minimize()
        edited = energy.replace(unary=unary)
        assert np.array_equal(solver.energy.unary, unary)
        assert solution.energy == edited.evaluate(solution.labels) == minimize(edited, name).energy


def test_set_unary_may_exceed_big_m():
    solver = Solver(Energy.from_capacities([1.0, 0], [0, 1.0], [np.inf], edges=[[0, 1]]))
    assert solver.minimize().energy == 1
    solver.set_unary(np.s_[:], [[1000, 0], [0, 900]])
    assert solver.minimize().energy == 900


def test_solver_is_usable_after_timeout():
    energy = make_smooth_energy("linear", 5, "four", (40, 40))
    solver = Solver(energy, time_limit=0)
    assert not solver.minimize().converged
    solver.set_unary((3, 3), [0, 99, 99, 99, 99])
    solution = solver.minimize()
    assert solution.energy == solver.energy.evaluate(solution.labels)


@pytest.mark.parametrize(
    ("index", "costs", "message"),
    [
        ((9, 9), [0, 1, 2], "index does not fit"),
        ((0, 0), [0, 1], r"shape \(3,\)"),
        ((0, 0), np.nan, "is nan"),
        (0, np.inf, "forbids every"),
    ],
)
def test_set_unary_with_invalid_input_changes_nothing(index, costs, message):
    solver = Solver(energy := naive.make_random_energy(0))
    with pytest.raises(InputError, match=message):
        solver.set_unary(index, costs)
    assert solver.minimize().energy == minimize(energy).energy


@pytest.mark.parametrize("name", ["auto", "fastpd", "pd1", "pd3c", "trws", "expansion", "dual-decomposition", "lp"])
def test_minimize_never_exceeds_energy_of_start(name):
    for seed in range(12):
        energy = naive.make_random_energy(seed, "semimetric", 3)
        labelings = naive.enumerate_labelings(energy)
        optimal_labels = labelings[naive.evaluate_labelings(energy, labelings).argmin()]
        for options in ({}, {"time_limit": 0}):
            assert minimize(energy, name, start=optimal_labels, **options).energy == energy.evaluate(optimal_labels)


def test_minimize_begins_moves_at_start():
    energy = make_smooth_energy("linear", 5, "four", (30, 30))
    start = minimize(energy, "fastpd").labels
    for name in ("fastpd", "expansion"):
        solution = minimize(energy, name, start=start, passes=1)
        assert solution.converged
        assert np.array_equal(solution.labels, start)


@pytest.mark.parametrize("kind", ["linear", "any"])
def test_fuse_is_at_most_either_input_and_optimal_if_submodular(kind):
    choices = np.array(list(itertools.product([False, True], repeat=6)))
    for seed in range(30):
        energy = naive.make_random_energy(seed, kind, 4, scale=(1, 0.3)[seed % 2])
        rng = np.random.default_rng(seed)
        first = rng.integers(0, 4, 6)
        second = np.full(6, seed % 4) if kind == "linear" else rng.integers(0, 4, 6)
        fused = fuse(energy, first, second).ravel()
        assert ((fused == first) | (fused == second)).all()
        assert energy.evaluate(fused) <= min(map(energy.evaluate, (first, second)))
        optimum = naive.evaluate_labelings(energy, np.where(choices, second, first)).min()
        assert kind == "any" or energy.evaluate(fused) == pytest.approx(optimum)


def test_fuse_respects_higher_order_terms():
    energy = Energy([[0, 9, 9], [9, 9, 0]], terms=[terms.Cooccurrence([[0, 0, 99], [0, 0, 0], [99, 0, 0]])])
    assert energy.evaluate(fuse(energy, [0, 1], [1, 2])) == 9


def test_set_unary_may_exceed_clamped_outlier_cost():
    solver = Solver(Energy(np.tile([0.0, 0.3], (400, 1)), [1e13] + [0.7] * 398, edges=np.arange(399)[:, None] + [0, 1]))
    solver.minimize()
    solver.set_unary(np.s_[:2], [[5e8, 0], [0, 5e8]])
    assert solver.minimize().energy == pytest.approx(5e8)


def test_solver_is_not_converged_on_repeating_truncated_solve():
    energy = make_smooth_energy("quadratic", 5, "four", (40, 40))
    solver = Solver(energy, "fastpd", passes=1)
    assert not solver.minimize().converged
    assert not solver.minimize().converged


def test_solver_keeps_gain_from_start_in_later_solves():
    energy = make_smooth_energy("quadratic", 5, "four", (40, 40))
    solver = Solver(energy, start=minimize(energy, preset="best").labels, preset="fast")
    assert solver.minimize().energy >= solver.minimize().energy


def test_set_unary_keeps_valid_bound_when_infinite_cost_is_lifted():
    energy = make_smooth_energy("potts", 3, "four", (30, 30), scale=1.0)
    solver = Solver(energy)
    for costs in ([np.inf, 0, 0], [1, 2, 3]):
        solver.set_unary((3, 3), costs)
        assert -np.inf < solver.minimize().lower_bound <= minimize(solver.energy).energy


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_fuse_casts_no_weight_out_of_range():
    energy = Energy([[0, 1.5]] * 3, [15385.6, 0.04], [[np.inf, 6.5], [0, 0.1]], edges=[[0, 1], [1, 2]])
    assert fuse(energy, [1, 1, 0], [1, 1, 1]).tolist() == [1, 1, 0]
