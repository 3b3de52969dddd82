import numpy as np

from mrfcli.flow.network import make_graph_arcs, traverse_breadth_first


def test_traverse_breadth_first_visits_every_component():
    order, tree_arcs = traverse_breadth_first(make_graph_arcs(np.array([[3, 0], [1, 4], [3, 5], [0, 6]]), 7))
    assert order.tolist() == [0, 3, 6, 5, 1, 4, 2]
    assert tree_arcs.tolist() == [-1, 1, 6, 4, -1, 2, -1]
