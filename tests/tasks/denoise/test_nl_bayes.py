"""The NL-Bayes kernels against naive NumPy implementations."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from mrfcli.tasks.denoise.nl_bayes.padded_tile import STEPS_PER_SIGMA, PaddedTile
from mrfcli.tasks.denoise.noise.model import UNIFORM, NoiseModel
from mrfcli.tasks.denoise.noise.spectrum import compute_autocovariance

SHAPE = (40, 70)


def find_single_group(tile, image, patch_shape, corner):
    """Return the group of the reference patch at `corner`, and the rows and columns of its members."""
    reference = np.array([tile.padding + corner @ tile.strides])
    groups = tile.group_patches(tile.flatten(image), patch_shape, reference, np.zeros(1, np.float32))
    return groups, np.unravel_index(groups.members[0, : groups.sizes[0]] - tile.padding, SHAPE)


@pytest.mark.parametrize("radius", [3, 15, 18])
def test_group_patches_selects_nearest_patches_within_radius(radius):
    image = np.random.default_rng(radius).normal(0, 3, SHAPE).astype(np.float32)
    corner = np.array([5, 30])
    _, members = find_single_group(PaddedTile(SHAPE, [radius] * 2), image, (4, 8), corner)
    patches = sliding_window_view((image * STEPS_PER_SIGMA).astype(int), (4, 8))
    distances = abs(patches - patches[5, 30]).sum((2, 3))
    in_window = (radius >= abs(np.indices(distances.shape).T - corner).T).all(0)
    assert in_window[members].all()
    assert sorted(distances[members]) == sorted(distances[in_window])[: len(members[0])]


@pytest.mark.parametrize("shape", [(4, 8), (8, 4), (2, 2), (4, 6)])
def test_filter_plane_matches_wiener_formula(shape):
    rng = np.random.default_rng(0)
    tile = PaddedTile(SHAPE, [9, 9])
    noisy, pilot = rng.normal(100, 9, (2, *SHAPE)).astype(np.float32)
    noise = NoiseModel(UNIFORM, compute_autocovariance(rng.uniform(1, 9, (1, 256))))
    correlation = noise.compute_patch_correlations(shape)[0]
    groups, corners = find_single_group(tile, pilot, shape, np.array([20, 30]))
    variance = np.full(tile.size, 25, np.float32)
    actual = tile.filter_plane(tile.flatten(noisy), tile.flatten(pilot), variance, correlation, shape, groups)

    observed = sliding_window_view(noisy, shape)[corners].reshape(len(corners[0]), -1)
    prior = sliding_window_view(pilot, shape)[corners].reshape(len(corners[0]), -1)
    gain = np.linalg.solve(np.cov(prior.T, bias=True) + 25 * correlation, 25 * correlation)
    total, count = np.zeros((2, *SHAPE))
    for row, column, estimate in zip(*corners, observed - (observed - observed.mean(0)) @ gain, strict=True):
        total[row : row + shape[0], column : column + shape[1]] += estimate.reshape(shape)
        count[row : row + shape[0], column : column + shape[1]] += 1
    expected = np.where(count, total / count.clip(1), pilot)
    assert tile.unflatten(actual) == pytest.approx(expected, abs=0.02)
