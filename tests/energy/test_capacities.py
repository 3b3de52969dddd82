"""Energy.from_capacities."""

import naive
import numpy as np
import pytest
from scipy import sparse

from mrfcli import Energy, InputError, minimize


def compute_cut_capacity(side, source, sink, forward, backward, edges):
    crossing = [(forward if side[tail] else backward)[index] for tail, head, index in edges if side[tail] != side[head]]
    return sum(crossing) + source.ravel()[side == 0].sum() + sink.ravel()[side == 1].sum()


@pytest.mark.parametrize("scale", [1, 0.37])
@pytest.mark.parametrize("edges", [[[0, 1], [1, 2], [2, 0], [3, 3], [4, 2], [1, 5], [5, 4]], None])
def test_from_capacities_minimum_equals_minimum_cut(scale, edges):
    shape, edge_shape = ((6,), (7,)) if edges else ((2, 3), (2, 2, 3))
    empty = Energy(np.zeros((*shape, 2)), edges=edges)
    edge_list = [(*edge, index) for index, edge in enumerate(edges)] if edges else naive.list_edges(empty)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        source, sink = rng.integers(0, 20, (2, *shape)) * scale
        forward, backward = rng.integers(0, 9, (2, *edge_shape)) * scale
        backward = (backward, forward, 0 * backward)[seed % 3]
        if seed % 2:
            forward, source = (np.where(rng.random(array.shape) < 0.2, np.inf, array) for array in (forward, source))
        capacities = source, sink, forward, backward
        expected = min(compute_cut_capacity(side, *capacities, edge_list) for side in naive.enumerate_labelings(empty))
        solution = minimize(Energy.from_capacities(*capacities, edges=edges))
        assert solution.energy == pytest.approx(expected)
        assert solution.energy == pytest.approx(compute_cut_capacity(solution.labels.ravel(), *capacities, edge_list))


def test_from_capacities_accepts_sparse_matrix():
    arcs = sparse.csr_array([[0, 3, 1], [9, 0, 5], [0, 0, 0]])
    assert minimize(Energy.from_capacities([10, 0, 0], [0, 0, 10], arcs)).energy == 4


def test_from_capacities_sums_duplicate_sparse_entries_without_overflow():
    arcs = sparse.coo_array((np.uint8([200, 100]), ([0, 0], [1, 1])), shape=(2, 2))
    assert minimize(Energy.from_capacities([999, 0], [0, 999], arcs)).energy == 300


def test_from_capacities_infinite_arc_forces_large_cost():
    energy = Energy.from_capacities([0, 1e8, 0], [1, 0, np.inf], [np.inf], [1], edges=[[1, 2]])
    assert minimize(energy, "mincut").energy == 1e8


@pytest.mark.parametrize(
    ("capacities", "edges", "expected"),
    [
        (([1, 2], [1, 2, 3], 0), None, "one capacity per node"),
        (([np.inf], [np.inf], 0), None, "flow is unbounded"),
        (([1, 2], [2, 1], [1], [-1]), [[0, 1]], r"backward\[0\] is -1"),
    ],
)
def test_from_capacities_rejects_invalid_capacities(capacities, edges, expected):
    with pytest.raises(InputError, match=expected):
        Energy.from_capacities(*capacities, edges=edges)
