"""The filters, compared with SciPy's."""

import numpy as np
import pytest
from scipy import ndimage

from mrfcli.imaging import filters

IMAGE = np.random.default_rng(0).random((17, 23), np.float32)
VOLUME_MASK = np.random.default_rng(0).random((6, 9, 11)) < 0.02


def test_blur_gaussian_matches_scipy():
    assert np.allclose(filters.blur_gaussian(IMAGE, 2), ndimage.gaussian_filter(IMAGE, 2, truncate=3.5), atol=1e-6)


def test_blur_binomial_applies_1_4_6_4_1():
    taps = np.array([1, 4, 6, 4, 1]) / 16
    assert np.allclose(filters.blur_binomial(IMAGE), ndimage.correlate(IMAGE, np.outer(taps, taps), mode="nearest"))


@pytest.mark.parametrize("radii", [(0, 0, 0), (1, 0, 2), (7, 1, 1)])
def test_dilate_mask_matches_scipy(radii):
    expected = ndimage.maximum_filter(VOLUME_MASK, 2 * np.array(radii) + 1, mode="constant")
    assert np.array_equal(filters.dilate_mask(VOLUME_MASK, radii), expected)


def test_find_boundaries_marks_both_sides():
    assert filters.find_boundaries(np.array([[1, 1, 2, 2]])).tolist() == [[False, True, True, False]]


def test_find_bounding_box_matches_scipy():
    assert filters.find_bounding_box(VOLUME_MASK) == ndimage.find_objects(VOLUME_MASK.astype(int))[0]


def test_find_bounding_box_is_none_for_empty_mask():
    assert filters.find_bounding_box(np.zeros((3, 4), bool)) is None


def test_find_nonzero_matches_numpy_for_transposed_mask():
    mask = VOLUME_MASK.transpose(1, 2, 0)
    assert sorted(np.transpose(filters.find_nonzero(mask)).tolist()) == np.argwhere(mask).tolist()


def test_count_in_window_matches_scipy():
    expected = ndimage.correlate((IMAGE > 0.5).astype(int), np.ones((5, 5)), mode="constant")
    assert np.array_equal(filters.count_in_window(IMAGE > 0.5, 2), expected)


def test_compute_window_extrema_matches_scipy():
    expected = ndimage.minimum_filter(IMAGE, 5), ndimage.maximum_filter(IMAGE, 5)
    assert np.array_equal(filters.compute_window_extrema(IMAGE, 2), expected)


def test_compute_window_mean_matches_scipy():
    expected = ndimage.uniform_filter(IMAGE, 5, mode="nearest")
    assert np.allclose(filters.compute_window_mean(IMAGE, 2), expected, atol=1e-5)
