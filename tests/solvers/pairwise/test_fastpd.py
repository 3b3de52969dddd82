import naive
import numpy as np
import pytest

from mrfcli import Energy, InputError, minimize
from mrfcli.solvers.pairwise.fastpd import FastPD
from mrfcli.solvers.pairwise.fastpd_variants import VARIANTS
from mrfcli.solvers.pairwise.packed import PackedEnergy


def compute_distance_range(energy):
    values = energy.distance[~np.eye(energy.label_count, dtype=bool)]
    return values.min(), values.max()


def iterate_states(energy, name):
    """Yield the labels, the duals y[edge, label] and the heights after each c-iteration, in the model's units."""
    packed = PackedEnergy(energy, min_scale=2)
    solver = FastPD(packed, VARIANTS[name], packed.make_zero_labels())
    label_count = energy.label_count
    tails, heads = packed.layout.flow_arcs.tails.reshape(-1, 2).T
    edges = np.arange(len(energy.edges))
    for _ in solver.run(name, 100):
        labels = solver.state.labels
        duals = packed.model.messages.reshape(len(tails), -1)[:, :label_count].astype(int)
        duals[edges, labels[tails]] = solver.state.anchor
        duals[edges, labels[heads]] = solver.state.anchor - solver.state.load
        heights = packed.model.unary.reshape(energy.node_count, -1)[:, :label_count].astype(int)
        np.add.at(heights, tails, duals)
        np.subtract.at(heights, heads, duals)
        assert heights[np.arange(energy.node_count), labels].sum() == solver.total_height
        yield labels, duals / packed.costs.scale, heights / packed.costs.scale


def to_sweep_order(energy):
    """Return `energy` with its nodes and edges numbered and directed as in the kernels' layout."""
    layout = PackedEnergy(energy).layout
    weights = layout.weights // PackedEnergy(energy).costs.scale
    ordered = energy.replace(
        unary=energy.unary[layout.energy_indices], weights=weights, edges=layout.flow_arcs.tails.reshape(-1, 2)
    )
    assert np.array_equal(PackedEnergy(ordered).layout.flow_arcs.tails, ordered.edges.ravel())
    return ordered


@pytest.mark.parametrize("name", ["pd1", "pd2", "pd3a", "pd3c"])
def test_primal_dual_maintains_invariants(name):
    for seed in range(40):
        energy = naive.make_random_energy(seed, "metric" if name == "pd2" else "semimetric", 4, "graph")
        energy = to_sweep_order(energy)
        tails, heads = energy.edges.T
        edges = np.arange(len(energy.edges))
        min_distance, max_distance = compute_distance_range(energy)
        previous_total = np.inf
        for labels, duals, heights in iterate_states(energy, name):
            current_heights = heights[np.arange(energy.node_count), labels]
            assert current_heights.sum() <= previous_total
            previous_total = current_heights.sum()
            loads = duals[edges, labels[tails]] - duals[edges, labels[heads]]
            costs = energy.weights * energy.distance[labels[tails], labels[heads]]
            if name == "pd1":
                assert (abs(duals) <= energy.weights[:, None] * min_distance / 2).all()
                assert (loads >= energy.weights * min_distance / 2 * (costs > 0)).all()
            else:
                assert (loads <= costs).all() if name == "pd3c" else (loads == costs).all()
        assert (current_heights == heights.min(1)).all()
        fitted = duals / (1 if name == "pd1" else 2 * max_distance / min_distance)
        assert (fitted[:, :, None] - fitted[:, None] <= energy.weights[:, None, None] * energy.distance + 1e-9).all()


@pytest.mark.parametrize(
    ("name", "mu"), [("pd1", 1), ("pd2", 1), ("pd2", 0.5), ("pd3a", 1), ("pd3c", 1), ("fastpd", 1)]
)
def test_primal_dual_meets_approximation_ratio(name, mu):
    for seed in range(60):
        energy = naive.make_random_energy(seed, "metric" if name == "pd2" else "semimetric", 4)
        energy = energy.replace(unary=energy.unary - energy.unary.min(-1, keepdims=True))
        solution = minimize(energy, name, mu=mu)
        table = energy.distance
        min_distance, max_distance = compute_distance_range(energy)
        ratio = 2 * max_distance / min_distance
        if name == "pd3c":
            two_step_distance = (table[:, :, None] + table[None]).min(1)
            ratio *= (table / np.maximum(two_step_distance, 1)).max()
        dual_fit = solution.details["dual_fit_bound"]
        assert dual_fit <= solution.lower_bound <= naive.compute_optimum(energy)
        assert solution.energy <= ratio * dual_fit * (1 + 1e-9) + 1e-6


@pytest.mark.parametrize("name", ["fastpd", "pd3a", "pd3b"])
def test_primal_dual_never_increases_energy(name):
    energy = naive.make_random_energy(1, "quadratic", 6, "eight", (9, 9))
    packed = PackedEnergy(energy, headroom=4 * energy.node_count)
    solver = FastPD(packed, VARIANTS[name], packed.make_zero_labels())
    values = [energy.evaluate(progress.get_labels()) for progress in solver.run(name, 100)]
    assert values == sorted(values, reverse=True)
    assert values[-1] < values[0]


@pytest.mark.parametrize("kind", ["potts", "linear", "metric"])
def test_fastpd_reaches_expansion_optimum_on_metric(kind):
    for seed in range(30):
        energy = naive.make_random_energy(seed, kind, 5, shape=(3, 3))
        solution = minimize(energy, "fastpd")
        assert naive.compute_best_expansion(energy, solution.labels) == solution.energy


@pytest.mark.parametrize(("name", "expected"), [("pd3a", 2), ("pd3b", 1008), ("pd3c", 2)])
def test_pd3_resolves_conflicting_edge(name, expected):
    distance = np.subtract.outer(range(3), range(3)) ** 2
    # The second edge keeps the unary costs from being clamped.
    energy = Energy(
        [[1000, 0, 2000], [5000, 5000, 0], [0, 0, 0], [0, 0, 0]], [2, 2000], distance, edges=[[0, 1], [2, 3]]
    )
    packed = PackedEnergy(energy, headroom=16)
    solver = FastPD(packed, VARIANTS[name], packed.pack_labels(np.array([0, 2, 0, 0])))
    list(solver.run(name, 10))
    assert energy.evaluate(solver.get_labels()) == expected


def test_pd2_rejects_mu_below_minimum():
    with pytest.raises(InputError, match=r"at least .* 0\.5"):
        minimize(naive.make_random_energy(0), "pd2", mu=0.1)
