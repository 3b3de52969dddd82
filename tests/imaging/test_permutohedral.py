import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mrfcli.imaging.permutohedral import CHUNK_POINTS, PermutohedralLattice, slice_lattice


def compute_weighted_means(lattice, values, simplices):
    sums = slice_lattice(lattice.splat_and_blur(np.vstack([values, values[:1] * 0 + 1])), simplices, len(values) + 1)
    return sums[:-1] / sums[-1]


@pytest.mark.parametrize(("dimension", "channel_count"), [(1, 1), (2, 7), (3, 8), (5, 20)])
def test_lattice_approximates_gaussian_filter(dimension, channel_count):
    rng = np.random.default_rng(dimension)
    features = rng.uniform(-2, 2, (dimension, CHUNK_POINTS + 100))
    values = np.sin(rng.normal(0, dimension**-0.5, (channel_count, dimension)) @ features)
    queries = rng.uniform(-1, 1, (dimension, 50))
    kernel = np.exp(-0.5 * cdist(features.T, queries.T, "sqeuclidean"))
    lattice = PermutohedralLattice(features)
    actual = compute_weighted_means(lattice, values, lattice.find_simplices(queries))
    assert np.abs(actual - values @ kernel / kernel.sum(0)).mean() < 0.02


@pytest.mark.parametrize("dimension", [1, 4, 40])
def test_lattice_weights_are_barycentric(dimension):
    weights = PermutohedralLattice(np.random.default_rng(0).normal(0, 30, (dimension, 200))).simplices.weights
    assert weights.min() >= -1e-5
    assert np.allclose(weights.sum(1), 1, atol=1e-5)


def test_lattice_keeps_vertices_when_its_table_grows():
    features = np.random.default_rng(0).uniform(0, 1000, (2, 6 * CHUNK_POINTS))
    lattice = PermutohedralLattice(features)
    assert np.array_equal(lattice.find_simplices(features).vertices, lattice.simplices.vertices)


def test_slice_lattice_is_zero_far_from_all_points():
    lattice = PermutohedralLattice(np.zeros((3, 5)))
    simplices = lattice.find_simplices(np.full((3, 1), 20.0))
    assert slice_lattice(lattice.splat_and_blur(np.ones((1, 5))), simplices, 1).item() == 0
