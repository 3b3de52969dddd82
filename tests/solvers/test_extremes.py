"""Extreme costs and resource limits: a solver returns a correct result, or rejects the model."""

import itertools
import pickle
import re
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import naive
import numpy as np
import pytest

from mrfcli import Energy, InputError, NoSolutionError, minimize, terms
from mrfcli.energy.distance import is_metric
from mrfcli.flow import partitions
from mrfcli.solvers.registry import SUPPORTED_TERMS
from mrfcli.solvers.settings import SolverName

CHAIN = [[0, 1], [1, 2], [2, 3]]
COST_KINDS = ["huge integers", "huge floats", "infinite", "tiny", "offset"]
EXACT_SOLVERS = ("auto", "ilp", "mincut")
# Each solver must solve every feasible model, except for this many of the 42 of a kind. Those exceed the range of its
# quantization, or end in an infeasible local minimum.
MAX_UNSOLVED = {
    "auto": {"huge floats": 3},
    "trws": {"huge floats": 3},
    "qpbo": {"huge floats": 3},
    "dual-decomposition": {"huge floats": 2},
    "expansion": {"huge integers": 1, "huge floats": 5, "offset": 6},
    "pd1": {"infinite": 1},
}


def make_extreme_energy(seed):
    """Return a model of 2 to 4 nodes whose costs are of the kind COST_KINDS[seed % 5]."""
    rng = np.random.default_rng(seed)
    label_count = rng.integers(2, 4)
    node_count = rng.integers(2, 5)

    def draw_costs(shape, minimum=0):
        integers = rng.integers(minimum, 10, shape)
        is_outlier = rng.random(shape) < 0.2
        floats = integers * rng.random(shape)
        huge = 10 ** rng.choice([6, 9, 13, 15])
        return {
            "huge integers": np.where(is_outlier, huge, integers),
            "huge floats": np.where(is_outlier, huge, floats),
            "infinite": np.where(is_outlier, np.inf, floats),
            "tiny": floats / 1e12,
            "offset": floats + 1e7,
        }[COST_KINDS[seed % 5]]

    def draw_finite_costs(shape):
        return np.nan_to_num(draw_costs(shape), posinf=3)

    edges = np.array([rng.choice(node_count, 2, replace=False) for _ in range(rng.integers(7))]).reshape(-1, 2)
    potts = ~np.eye(label_count, dtype=bool)
    distances = [potts, np.where(potts, draw_costs(potts.shape), 0), draw_costs((len(edges), *potts.shape), -3)]
    label_costs = terms.LabelCosts(draw_finite_costs(label_count))
    robust_pn = terms.robust_pn([range(node_count)], label_count, draw_finite_costs(1), draw_finite_costs(1))
    unary = draw_costs((node_count, label_count), -5)
    higher_order = {0: [label_costs], 1: [robust_pn]}.get(seed % 7, [])
    return Energy(unary, draw_costs(len(edges)), distances[seed % 3], edges=edges, terms=higher_order)


@pytest.mark.parametrize("solver", get_args(SolverName))
def test_solver_solves_extreme_models_with_valid_claims(solver):
    feasible_counts, solved_counts = Counter(), Counter()
    for seed in range(210):
        try:
            energy = restrict_to_solver(make_extreme_energy(seed), solver)
        except InputError:  # a node with no allowed label, or inf times a distance that is never 0
            continue
        optimum = min(map(energy.evaluate, itertools.product(range(energy.label_count), repeat=energy.node_count)))
        feasible_counts[COST_KINDS[seed % 5]] += optimum < np.inf
        try:
            solution = minimize(energy, solver, certify=seed % 4 == 0, iterations=100)
        except NoSolutionError:
            assert optimum == np.inf or solver not in EXACT_SOLVERS
        except InputError as error:
            assert "too large beside" in str(error)
        else:
            check_claims(solution, optimum)
            solved_counts[COST_KINDS[seed % 5]] += solution.energy < np.inf
    for kind in COST_KINDS:
        assert feasible_counts[kind] >= 29
        assert feasible_counts[kind] - solved_counts[kind] <= MAX_UNSOLVED.get(solver, {}).get(kind, 0), kind


def restrict_to_solver(energy, solver):
    """Remove from `energy` whatever `solver` does not support."""
    if solver in ("mincut", "qpbo", "nested-cuts"):
        energy = energy.replace(unary=energy.unary[:, :2], distance=energy.distance[..., :2, :2], terms=())
    if solver == "nested-cuts":
        return energy.replace(unary=np.nan_to_num(energy.unary, posinf=3), distance=None)
    needs_metric = solver in ("mincut", "fastpd") or solver.startswith("pd")
    if (
        (needs_metric and not is_metric(energy.distance))
        or (solver == "pd1" and not (energy.distance + np.eye(energy.label_count)).all())
        or not len(energy.edges)
    ):
        energy = energy.replace(distance=None)
    return energy if solver in SUPPORTED_TERMS else energy.drop_terms()


def check_claims(solution, optimum):
    """Assert that the bound of `solution`, and any gap that its stop reason states, hold for `optimum`."""
    energy, bound, reason = solution.energy, solution.lower_bound, solution.stop_reason
    assert bound is None or bound <= optimum + 1e-14 * abs(optimum)
    if reason == "proved optimal":
        assert energy - bound <= (0 if isinstance(optimum, int) else 1e-6 * abs(bound))
    elif claim := re.search(r"within (.*)% of", reason):
        assert energy - bound <= float(claim[1]) / 100 * min(abs(energy), abs(bound)) * (1 + 1e-9)
    elif claim := re.search(r"at most (.*) above", reason):
        assert energy - optimum <= float(claim[1]) * (1 + 1e-9)
    assert reason


@pytest.mark.parametrize("solver", ["auto", "trws", "fastpd", "lp", "qpbo", "dual-decomposition"])
def test_solver_bound_is_valid_for_float32_costs(solver):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        label_count = 2 if solver == "qpbo" else 2 + seed % 2
        unary = rng.normal(0, 3, (2, 2, label_count)).astype("f4")
        weights = rng.random((2, 2, 2)).astype("f4") * 5
        distance = np.float32(0.3) * naive.make_random_distance(
            rng, ("potts", "linear", "metric")[seed % 3], label_count
        )
        energy = Energy(unary, weights, distance.astype("f4"))
        check_claims(minimize(energy, solver), min(map(energy.evaluate, naive.enumerate_labelings(energy))))


@pytest.mark.parametrize("forbidden_cost", [np.inf, 1e18, 1e9, 1e6])
@pytest.mark.parametrize("min_weight", [0.01, 1e-20])
def test_auto_keeps_precision_beside_forbidden_pairs(forbidden_cost, min_weight):
    rng = np.random.default_rng(0)
    rings = np.digitize(np.hypot(*(np.indices((120, 120)) / 120 - 0.5)), [0.2, 0.4])
    unary = (rings[..., None] + rng.normal(0, 0.5, (120, 120, 1)) - np.arange(3)) ** 2
    weights = np.where(rng.random((2, 120, 120)) < 0.01, min_weight, rng.random((2, 120, 120)) * 2 + 0.01)
    energy = Energy(unary, weights, [[0, 1.1, forbidden_cost], [0.9, 0, 1], [forbidden_cost, 1.3, 0]])
    solution = minimize(energy)
    assert solution.lower_bound <= solution.energy <= min(energy.evaluate(rings), 1.002 * solution.lower_bound)


@pytest.mark.parametrize("in_table", [False, True])
def test_auto_proves_optimum_of_integer_costs_with_inf(in_table):
    rng = np.random.default_rng(0)
    unary = rng.integers(0, 1000, (150, 150, 2))
    weights = rng.integers(1, 300, (2, 150, 150))
    hard_weights = np.where(rng.random(weights.shape) < 0.05, np.inf, weights)
    solution = minimize(Energy(unary, weights, [[0, np.inf], [1, 0]]) if in_table else Energy(unary, hard_weights))
    assert (solution.lower_bound, solution.stop_reason) == (solution.energy, "proved optimal")


@pytest.mark.parametrize("solver", ["auto", "dual-decomposition", "ilp"])
@pytest.mark.parametrize(("first", "weight"), [(1e11, 1e12), (np.inf, np.inf)])
def test_solver_selects_smallest_unavoidable_large_cost(solver, first, weight):
    energy = Energy([[0, first], [1e10, 0], [0, 1], [1, 0], [0, 1]], [weight, 1, 1], edges=[[0, 1], [2, 3], [3, 4]])
    solution = minimize(energy, solver)
    assert solution.lower_bound <= 1e10 + 1
    assert solution.energy == pytest.approx(1e10)


@pytest.mark.parametrize("solver", ["lp", "ilp"])
def test_highs_resolves_small_costs_among_large_ones(solver):
    assert minimize(Energy([[0, 1, 9], [9, 0, 2], [4, 9, 0], [0, 3, 1]], 10**13, edges=CHAIN), solver).energy == 12


def test_auto_terminates_when_quantized_and_exact_moves_disagree():
    unary = [[3, 1, 1, 4], [10**13, -4, -5, 2], [1, 7, 3, -1], [-2, -1, 8, 6]]
    huge = 10**15
    distance = [[0, 0, 3, 0], [huge, 0, huge, huge], [5, 2, 0, 0], [huge, huge, huge, 0]]
    energy = Energy(unary, [3, 6], distance, edges=CHAIN[:2], terms=[terms.LabelCosts([4, 6, 5, 10**9])])
    assert minimize(energy, time_limit=100).converged


def test_minimize_treats_int64_max_as_forbidden():
    assert minimize(Energy([[np.iinfo(np.int64).max, -1], [0, 5]], edges=CHAIN[:1])).energy == 0


def test_energy_rejects_infinite_weight_without_zero_distance():
    with pytest.raises(InputError, match=r"weights\[1\] is inf"):
        Energy(np.zeros((4, 2)), [1, np.inf, 1], [[1, 2], [2, 1]], edges=CHAIN)


def make_seeded_bar(row, label_count):
    """Return a vertical bar bounded by zero weights, seeded at `row`, with background seeds in the outer columns."""
    bar = np.pad(np.ones((560, 20), bool), ((20, 20), (15, 15)))
    unary = np.zeros((600, 50, label_count), np.int16)
    weights = np.full((2, 600, 50), 100, np.int16)
    weights[0, :, :-1][bar[:, 1:] != bar[:, :-1]] = weights[1, :-1][bar[1:] != bar[:-1]] = 0
    unary[row, 20:30, :-1] = unary[:, [0, -1], 1:] = 1000
    return Energy(unary, weights)


@pytest.mark.parametrize("row", [30, 300, 570])
def test_tiling_propagates_seed_through_all_tiles(row):
    solution = minimize(make_seeded_bar(row, 3), "fastpd", max_memory="2MB")
    assert solution.details["bands"] > 3
    assert solution.energy == 0


@pytest.mark.parametrize("row", [30, 300, 570])
def test_tiling_rejects_binary_model_that_it_cannot_solve_exactly(row):
    with pytest.raises(InputError, match="needs about"):
        minimize(make_seeded_bar(row, 2), max_memory="1.8MB")


@pytest.mark.parametrize("offsets", [naive.EIGHT_CONNECTED, [[0, 1], [-1, 0], [3, -2]]])
def test_tiling_is_exact_for_two_labels(offsets):
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 6, (len(offsets), 900, 40))
    energy = Energy(rng.integers(0, 20, (900, 40, 2)).astype(np.uint8), weights, [[0, 2], [1, 0]], offsets)
    tiled = minimize(energy, max_memory="2MB")
    assert tiled.details["bands"] > 3
    assert tiled.energy == tiled.lower_bound == minimize(energy).energy


@pytest.fixture
def tight_energy():
    return Energy(np.zeros((4, 5, 2)), terms=[terms.Tight(0.0, 0.0, 3.0, 4.0)])


def test_energy_replace_zeroes_weights_that_leave_grid(tight_energy):
    assert not tight_energy.replace(weights=np.full((2, 4, 5), 4)).weights[0, :, -1].any()


def test_energy_methods_validate_arguments(tight_energy):
    energy = tight_energy
    for invalid_call in (
        lambda: energy.replace(weights=-1),
        lambda: energy.replace(unary=np.zeros((9, 9, 2))),
        lambda: energy.evaluate(np.zeros((5, 4), int)),
        lambda: energy.with_terms([3]),
        lambda: terms.Tight(0.5, 0, 3, 4),
        energy.as_graph,
    ):
        with pytest.raises(InputError):
            invalid_call()


def test_energy_is_immutable(tight_energy):
    with pytest.raises(AttributeError, match="replace"):
        tight_energy.weights = 3


def test_input_error_survives_pickling():
    for options in ({"solver": "mincut"}, {"max_memory": 10}, {"tolerance": -1}):
        with pytest.raises(InputError) as caught:
            minimize(Energy(np.zeros((4, 5, 3))), **options)
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))


def make_hard_ilp():
    rng = np.random.default_rng(0)
    return Energy(
        rng.random((30, 30, 5)), rng.random((4, 30, 30)), rng.random((5, 5)) + np.eye(5), naive.EIGHT_CONNECTED
    )


def test_highs_timeout_does_not_affect_later_solves():
    assert not minimize(make_hard_ilp(), "ilp", time_limit=0.2).converged
    small = naive.make_random_energy(0)
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda _: minimize(small, "ilp").energy, range(4))) == {naive.compute_optimum(small)}


def test_highs_stops_at_memory_limit(monkeypatch):
    monkeypatch.setattr("mrfcli.solvers.relaxation.highs.BYTES_PER_VARIABLE", 0)
    assert minimize(make_hard_ilp(), "ilp", max_memory="90MB").stop_reason == "reached the limit on memory"


def test_maxflow_needs_few_phases_with_hub_node(monkeypatch):
    calls = []
    run_phases = partitions.run_phases
    monkeypatch.setattr(partitions, "run_phases", lambda *state: calls.append(0) or run_phases(*state))
    unary = np.random.default_rng(0).integers(0, 20, (200, 200, 2))
    solution = minimize(Energy(unary, 4, terms=[terms.LabelCosts([20_000, 20_000])]))
    assert solution.energy == min(minimize(Energy(unary, 4)).energy + 40_000, unary.sum((0, 1)).min() + 20_000)
    assert len(calls) < 10  # each makes two million visits


def test_minimize_allocates_no_square_table_for_potts():
    energy = Energy(np.random.default_rng(0).random((4, 5000)), edges=CHAIN)
    minimize(energy)  # compiles
    tracemalloc.start()
    minimize(energy)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000**2


def test_dual_decomposition_bound_is_valid_after_huge_step():
    energy = Energy([[3, 7], [8, 2], [1, 5]], [1e17, 7.0], edges=CHAIN[:2], terms=[terms.LabelCosts([0.5, 0.25])])
    check_claims(minimize(energy, "dual-decomposition"), 12.5)


@pytest.mark.parametrize("huge", [1e12, 1e15, 1e20])
def test_minimize_treats_huge_costs_like_infinite_ones(huge):
    def solve_models(cost):
        rng = np.random.default_rng(0)
        weights = np.full((2, 20, 20), 0.3)
        weights[0, 3, 3] = cost
        unary = rng.random((20, 20, 2))
        seed_draws = rng.random((20, 20))
        seed_draws[3:5, 3:5] = 0.5
        unary[seed_draws < 0.3, 0] = unary[seed_draws > 0.7, 1] = cost
        chain = [[0, 0.3], [0.5, 0], [0, 0.1]]
        models = Energy(chain, cost, edges=CHAIN[:2]), Energy(chain, 0.7, [[0, cost], [cost, 0]], edges=CHAIN[:2])
        return [minimize(model).energy for model in (Energy(unary, weights), *models)]

    assert solve_models(huge) == pytest.approx(solve_models(np.inf))
