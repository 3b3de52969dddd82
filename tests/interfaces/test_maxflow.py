from itertools import product

import numpy as np
import pytest

from mrfcli.interfaces import maxflow


@pytest.fixture
def peer():
    return pytest.importorskip("maxflow")


def make_calls(rng, shape, scale):
    """Return seeded (method, arguments) that only add grid edges, or that mix all kinds of calls."""
    nodes = np.arange(np.prod(shape)).reshape(shape)

    def draw(*size, low=0):
        return rng.integers(low, 9, size) * scale

    def pick():
        return int(rng.integers(nodes.size))

    grid_calls = [
        lambda: ("add_grid_tedges", (nodes, draw(*shape, low=-4), draw(*shape))),
        lambda: ("add_grid_edges", (nodes, draw(*shape), None, bool(rng.integers(2)))),
        lambda: ("add_grid_edges", (nodes, draw(), rng.integers(3, size=(3,) * len(shape)) // 2, rng.integers(2))),
        lambda: ("add_tedge", (pick(), draw(low=-8).item(), draw().item())),
        lambda: ("maxflow", ()),
    ]
    other_calls = [
        lambda: ("add_grid_edges", (nodes, draw(*shape), None, True, rng.integers(2, size=len(shape)).astype(bool))),
        lambda: ("add_grid_edges", (np.where(rng.random(shape) < 0.3, -1, nodes).T.copy(), draw())),
        lambda: ("add_edge", (pick(), pick(), draw().item(), draw().item())),
        lambda: ("add_edges", (*rng.integers(nodes.size, size=(2, 5)), draw(5), draw(5))),
        lambda: ("add_nodes", (2,)),
    ]
    choices = grid_calls + other_calls if rng.integers(2) else grid_calls
    return [("add_grid_nodes", (shape,)), *(choices[rng.integers(len(choices))]() for _ in range(12)), ("maxflow", ())]


@pytest.mark.parametrize(("capacity_type", "scale"), [(int, 1), (float, 0.25)])
@pytest.mark.parametrize("seed", range(40))
def test_graph_matches_pymaxflow_on_random_calls(peer, capacity_type, scale, seed):
    rng = np.random.default_rng(seed)
    actual, expected = maxflow.Graph[capacity_type](), peer.Graph[capacity_type]()
    for method, arguments in make_calls(rng, [(7,), (4, 5), (3, 2, 4)][seed % 3], scale):
        np.testing.assert_array_equal(getattr(actual, method)(*arguments), getattr(expected, method)(*arguments))
        assert actual.get_edge_count() == expected.get_edge_count()
        if method == "maxflow":
            nodes = np.arange(expected.get_node_count())
            np.testing.assert_array_equal(actual.get_grid_segments(nodes), expected.get_grid_segments(nodes))


@pytest.mark.parametrize("seed", range(12))
def test_maxflow_equals_brute_force_cut_of_nx_graph(seed):
    graph = maxflow.Graph[int]()
    for method, arguments in make_calls(np.random.default_rng(seed), (2, 3), 1):
        if method not in ("maxflow", "add_nodes", "add_tedge", "add_grid_tedges"):
            getattr(graph, method)(*arguments)
    excess = np.random.default_rng(seed).integers(-30, 30, 6)
    graph.add_grid_tedges(np.arange(6), excess.clip(0), (-excess).clip(0))
    arcs = list(graph.get_nx_graph().edges(data="weight"))
    sides = [dict(enumerate(segments), s=0, t=1) for segments in product((0, 1), repeat=6)]
    expected = min(sum(weight for tail, head, weight in arcs if side[tail] < side[head]) for side in sides)
    assert graph.maxflow() == expected


def make_tutorial_graph():
    graph = maxflow.Graph[int](2, 2)
    graph.add_nodes(3)
    graph.add_edge(0, 1, 1.9, 2)
    graph.add_tedge(0, 2, 5)
    graph.add_tedge(1, 9, 4)
    return graph


def test_get_segment_puts_free_node_on_source_side():
    graph = make_tutorial_graph()
    assert graph.maxflow() == 8
    assert [graph.get_segment(node) for node in range(3)] == [1, 0, 0]


def test_get_nx_graph_has_residual_capacities_after_maxflow():
    graph = make_tutorial_graph()
    graph.maxflow()
    assert set(graph.get_nx_graph().edges(data="weight")) == {(0, 1, 3), (0, "t", 1), ("s", 1, 3)}


def test_copy_is_independent_of_later_calls():
    graph = make_tutorial_graph()
    graph.maxflow()
    copy = graph.copy()
    graph.add_tedge(0, 10, 0)
    graph.mark_node(0)
    assert (graph.maxflow(reuse_trees=True), copy.maxflow()) == (9, 8)


def test_add_edge_rejects_missing_node():
    with pytest.raises(RuntimeError, match="the second node is not in the graph"):
        make_tutorial_graph().add_edge(0, 3, 1, 1)


@pytest.mark.parametrize("name", ["moore_structure", "vonNeumann_structure"])
def test_structure_matches_pymaxflow(peer, name):
    expected = getattr(peer, name)(3)
    expected[1, 1, 1] = 0  # as documented; a self-loop adds no edge
    np.testing.assert_array_equal(getattr(maxflow, name)(3), expected, strict=True)


@pytest.mark.parametrize("name", ["aexpansion_grid", "abswap_grid"])
@pytest.mark.parametrize("shape", [(30,), (12, 9), (4, 5, 6)])
def test_fastmin_is_not_above_pymaxflow(peer, name, shape):
    unary = np.random.default_rng(0).random((*shape, 4))
    binary = 0.15 * abs(np.arange(4) - np.arange(4)[:, None])
    actual, expected = (getattr(module, name)(unary, binary) for module in (maxflow, peer))
    assert actual.dtype == expected.dtype
    peer_energy = peer.fastmin.energy_of_grid_labeling(unary, binary, expected)
    assert maxflow.fastmin.energy_of_grid_labeling(unary, binary, expected) == pytest.approx(peer_energy)
    assert maxflow.fastmin.energy_of_grid_labeling(unary, binary, actual) <= 1.0005 * peer_energy


def test_aexpansion_grid_updates_labels_in_place():
    labels = np.array([1, 0, 0])
    maxflow.aexpansion_grid(np.array([[0, 5], [4, 3], [9, 0]]), 1 - np.eye(2, dtype=int), labels=labels)
    assert labels.tolist() == [0, 1, 1]
