"""MinCutProblem, compared with SciPy's maximum flow."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

from mrfcli.energy.topology import Graph, Grid
from mrfcli.flow import blocks, maxflow, partitions, sweeps
from mrfcli.flow.cut import MinCutProblem
from mrfcli.runtime.context import limit_resources
from mrfcli.solvers.cuts.arcs import build_edge_cut

RING_EDGES = (np.arange(1500)[:, None, None] + [[0, 1], [0, 7], [40, 0]]).reshape(-1, 2).astype(np.int32) % 1500
TOPOLOGIES = {
    "image": Grid((37, 45), np.array([[0, 1], [1, 0], [1, -1]])),
    "volume": Grid((9, 12, 11), np.array([[0, 0, 1], [0, -1, 0], [1, 0, 0]])),
    "graph": Graph((1500,), RING_EDGES),
}


def make_problem(name, seed, dtype=np.int32):
    """Return a problem, and its edges, tables and excess. Most nodes have no excess, so augmenting paths are long."""
    topology = TOPOLOGIES[name]
    rng = np.random.default_rng(seed)
    weights = np.zeros(topology.edge_shape, dtype)
    for _, _, group_weights in topology.iterate_edge_groups(np.zeros(topology.shape), weights):
        group_weights[...] = 1
    tables = rng.integers(0, 9, (*weights.shape, 2, 2)).astype(dtype) * np.array([[0, 1], [1, 0]], dtype)
    cut, _ = build_edge_cut(topology, weights, tables)
    excess = rng.integers(-30, 31, topology.shape) * (rng.random(topology.shape) < 0.05 * 3 ** (seed % 3))
    cut.excess += excess.astype(dtype)
    return cut, topology.list_edges(), topology.list_edge_values(tables), excess.ravel()


def solve_with_scipy(edges, tables, excess):
    """Return the gain and the smallest source side."""
    nodes = np.arange(len(excess))
    source, sink = len(nodes), len(nodes) + 1
    tails = np.concatenate([edges[:, 0], edges[:, 1], np.full(len(nodes), source), nodes]).astype(np.int32)
    heads = np.concatenate([edges[:, 1], edges[:, 0], nodes, np.full(len(nodes), sink)]).astype(np.int32)
    capacities = np.concatenate([tables[:, 1, 0], tables[:, 0, 1], np.maximum(excess, 0), np.maximum(-excess, 0)])
    network = sparse.csr_array((capacities.astype(np.int32), (tails, heads)), (sink + 1, sink + 1))
    result = csgraph.maximum_flow(network, source, sink)
    reached = csgraph.breadth_first_order((network - result.flow) > 0, source, return_predecessors=False)
    return np.maximum(excess, 0).sum() - result.flow_value, np.isin(nodes, reached)


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
@pytest.mark.parametrize("name", TOPOLOGIES)
def test_solve_finds_minimum_cut_with_smallest_source_side(name, dtype):
    for seed in range(9):
        cut, edges, tables, excess = make_problem(name, seed, dtype)
        expected_gain, expected_side = solve_with_scipy(edges, tables, excess)
        assert np.array_equal(cut.solve().ravel(), expected_side)
        assert cut.compute_gain() == expected_gain


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
@pytest.mark.parametrize("name", TOPOLOGIES)
def test_solve_keeps_flow_feasible(name, dtype):
    for seed in range(9):
        cut, _, _, excess = make_problem(name, seed, dtype)
        cut.solve()
        assert cut.network.residual.min() == 0
        assert cut.network.excess.sum() == excess.sum()


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_incremental_solve_equals_solve_from_scratch(name):
    for seed in range(6):
        cut, edges, tables, excess = make_problem(name, seed)
        rng = np.random.default_rng(seed)
        cut.solve()
        for _ in range(25):
            nodes = rng.choice(len(excess), rng.integers(4), replace=False)
            change = rng.integers(-40, 41, len(nodes))
            excess[nodes] += change
            cut.excess.reshape(-1)[nodes] += change
            list(cut.solve_in_steps(nodes))
            expected_gain, expected_side = solve_with_scipy(edges, tables, excess)
            assert np.array_equal(cut.get_source_side().ravel(), expected_side)
            assert cut.compute_gain() == expected_gain


def test_incremental_solve_keeps_distant_flow():
    cut, _ = build_edge_cut(Grid((400,), np.array([[1]])), np.int32([[5] * 399 + [0]]), np.array([[0, 1], [1, 0]]))
    cut.excess[:] = np.tile([3, 3, -4, 1], 100)
    cut.solve()
    expected = np.delete(cut.excess, np.s_[150:250])
    cut.excess[200] -= 4
    list(cut.solve_in_steps(np.array([200])))
    assert np.array_equal(np.delete(cut.excess, np.s_[150:250]), expected)


def test_with_auxiliary_nodes_continues_from_existing_flow():
    cut, edges, tables, excess = make_problem("image", 1)
    cut.solve()
    node_count = len(excess)
    arcs = np.stack([np.full(300, node_count), np.arange(300)], 1)
    extended = cut.with_auxiliary_nodes(np.append(np.zeros(node_count, int), 500), arcs, np.full(300, 4))
    all_tables = np.concatenate([tables, np.tile([[0, 0], [4, 0]], (300, 1, 1))])
    expected_gain, expected_side = solve_with_scipy(np.concatenate([edges, arcs]), all_tables, np.append(excess, 500))
    assert isinstance(extended, MinCutProblem)
    assert np.array_equal(extended.solve().ravel(), expected_side[:-1])
    assert extended.compute_gain() == expected_gain


def check_solution(cut, edges, tables, excess):
    expected_gain, expected_side = solve_with_scipy(edges, tables, excess)
    assert np.array_equal(cut.get_source_side().ravel(), expected_side[: cut.excess.size])
    assert cut.compute_gain() == expected_gain
    assert cut.network.residual.min() == 0
    assert cut.network.excess.sum() == excess.sum()


def make_seeded_problem(seed, dtype=np.int16):
    """Return a volume whose sources and deficits are far apart, and its edges, tables and excess."""
    topology = Grid((40, 7, 9), np.array([[0, 0, 1], [0, -1, 0], [1, 0, 0]]))
    rng = np.random.default_rng(seed)
    weights = np.zeros(topology.edge_shape, dtype)
    for _, _, group_weights in topology.iterate_edge_groups(np.zeros(topology.shape), weights):
        group_weights[...] = 1
    tables = rng.integers(0, 9, (*weights.shape, 2, 2)).astype(dtype) * np.array([[0, 1], [1, 0]], dtype)
    cut, _ = build_edge_cut(topology, weights, tables)
    excess = np.zeros(topology.shape, dtype)
    excess[17:20] = rng.integers(0, 10 + 20 * seed, (3, 7, 9))
    excess[[0, 1, -1]] = -rng.integers(0, 60, (3, 7, 9))
    cut.excess += excess
    return cut, topology.list_edges(), topology.list_edge_values(tables), excess.ravel()


@pytest.fixture
def sweep_results(monkeypatch):
    """Let small volumes use the sweeps, in several blocks. Return the list of the results of `maximize_by_sweeps`."""
    results = []

    def record_result(network):
        results.append((yield from sweeps.maximize_by_sweeps(network)))
        return results[-1]

    monkeypatch.setattr(maxflow, "maximize_by_sweeps", record_result)
    monkeypatch.setattr(maxflow, "MIN_SWEEP_NODES", 0)
    monkeypatch.setattr(blocks, "BLOCK_NODES", 0)
    return results


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_sweeps_find_minimum_cut_that_can_be_repaired(sweep_results, dtype):
    for seed in range(5):
        cut, edges, tables, excess = make_seeded_problem(seed, dtype)
        cut.solve()
        check_solution(cut, edges, tables, excess)
        nodes = np.flatnonzero(cut.get_source_side())[:3]
        excess[nodes] -= 40
        cut.excess.reshape(-1)[nodes] -= 40
        list(cut.solve_in_steps(nodes))
        check_solution(cut, edges, tables, excess)
    assert sweep_results == [True] * 5


@pytest.mark.parametrize("limit", ["MAX_PHASES", "MAX_SEARCH_ROUNDS"])
def test_solve_finishes_flow_of_stopped_sweeps(sweep_results, monkeypatch, limit):
    monkeypatch.setattr(sweeps, limit, 1)
    cut, *arrays = make_seeded_problem(2)
    cut.solve()
    check_solution(cut, *arrays)
    assert sweep_results == [False]


def test_solve_reaches_nodes_beyond_16_bit_depths(sweep_results, monkeypatch):
    topology = Grid((40_000, 1, 1), np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]]))
    weights = np.zeros(topology.edge_shape, np.int16)
    weights[0, :-1] = 1
    cut, _ = build_edge_cut(topology, weights, np.array([[0, 1], [1, 0]]))
    cut.excess[0] = 1
    monkeypatch.setattr(blocks, "BLOCK_NODES", 1 << 15)
    assert cut.solve().all()
    assert sweep_results == [False]


def test_sweeps_find_same_flow_on_any_thread_count(sweep_results):
    residuals = []
    for threads in (1, 3):
        cut, *_ = make_seeded_problem(1)
        with limit_resources(threads):
            cut.solve()
        residuals.append(cut.network.residual)
    assert np.array_equal(*residuals)
    assert sweep_results == [True, True]


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_solve_is_exact_after_stalls(monkeypatch, name):
    monkeypatch.setattr(maxflow, "STALL_PHASES", 1)
    monkeypatch.setattr(partitions, "MIN_PARALLEL_SOURCES", 1)
    monkeypatch.setattr(partitions, "PARTITION_NODES", 256)
    for seed in range(6):
        cut, edges, tables, excess = make_problem(name, seed)
        cut.solve()
        check_solution(cut, edges, tables, excess)
        node_count = len(excess)
        arcs = np.stack([np.full(300, node_count), np.arange(300)], 1)
        cut = cut.with_auxiliary_nodes(np.append(np.zeros(node_count, int), 500), arcs, np.full(300, 4))
        cut.solve()
        tables = np.concatenate([tables, np.tile([[0, 0], [4, 0]], (300, 1, 1))])
        check_solution(cut, np.concatenate([edges, arcs]), tables, np.append(excess, 500))


@pytest.mark.parametrize("node_count", [10_000, 80_000])
def test_solve_needs_few_phases_on_chain(monkeypatch, node_count):
    phase_counts = []
    run_phases = partitions.run_phases

    def count_phases(*arguments):
        result = run_phases(*arguments)
        phase_counts.append(result[-1] - arguments[-2])
        return result

    monkeypatch.setattr(partitions, "run_phases", count_phases)
    excess = np.random.default_rng(0).normal(np.linspace(-100, 100, node_count), 30).astype(np.int64)
    edges = np.arange(node_count - 1)[:, None] + [0, 1]
    capacity = 10 * node_count
    cut = MinCutProblem.from_arcs(excess, edges, np.full(len(edges), capacity), capacity, excess.shape)
    cut.solve()
    assert cut.compute_gain() == max(np.cumsum(excess[::-1]).max() - capacity, excess.sum(), 0)
    assert sum(phase_counts) < 200
