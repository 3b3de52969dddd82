"""The conversion and validation of the arguments of Energy."""

import numpy as np
import pytest
from scipy import sparse

from mrfcli import Energy, InputError, minimize

SPARSE_FORMATS = pytest.mark.parametrize("to_sparse", [sparse.csr_array, sparse.coo_matrix, sparse.lil_matrix])


@SPARSE_FORMATS
def test_sparse_adjacency_equals_edge_list(to_sparse):
    rng = np.random.default_rng(0)
    upper = np.triu(rng.integers(0, 5, (7, 7)), 1)
    unary = rng.integers(0, 20, (7, 3))
    labelings = rng.integers(0, 3, (20, 7))
    expected = list(map(Energy(unary, upper[upper > 0], edges=np.argwhere(upper)).evaluate, labelings))
    for matrix in (upper, upper.T, upper + upper.T, upper + upper.T + np.eye(7, dtype=int)):
        for energy in (Energy(unary, edges=to_sparse(matrix)), Energy(unary, to_sparse(matrix))):
            assert list(map(energy.evaluate, labelings)) == expected


@SPARSE_FORMATS
def test_sparse_adjacency_rejects_asymmetric_pair(to_sparse):
    upper = np.triu(np.random.default_rng(0).integers(0, 5, (7, 7)), 1)
    with pytest.raises(InputError, match=r"edges\[\d, \d\] differs from"):
        Energy(np.zeros((7, 3)), edges=to_sparse(upper + 2 * upper.T))


def test_energy_drops_self_loops():
    energy = Energy([[0, 1], [5, 0]], [9, 2], np.ones((2, 2, 2), int) - np.eye(2, dtype=int), edges=[[1, 1], [0, 1]])
    assert energy.edges.tolist() == [[0, 1]]
    assert minimize(energy).energy == 1


@pytest.mark.parametrize(
    ("unary", "arguments", "expected"),
    [
        (np.zeros((2, 2, 2, 2)), {"offsets": [[0, 1]]}, "offsets must have 3 columns"),
        (np.zeros((2, 2, 3)), {"distance": np.zeros((5, 3, 3))}, r"\(2, 3, 3\) or \(2, 2, 2, 3, 3\)"),
        (np.zeros((3, 2)), {"edges": sparse.eye(4)}, "but the nodes have"),
        ([[1, 2], [3]], {}, "differ in length"),
    ],
)
def test_energy_rejects_invalid_shape(unary, arguments, expected):
    with pytest.raises(InputError, match=expected):
        Energy(unary, **arguments)
