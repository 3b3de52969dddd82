import numpy as np
import pytest
import scenes
from scipy import ndimage
from tasks.segment.photos import matches_labels

import mrfcli

IMAGE, MASK = scenes.make_disc()


def make_saturated_probabilities():
    probabilities = MASK.astype(float)
    probabilities[::7, ::7] = 0.5
    return probabilities


def test_probabilities_accept_single_plane_with_exact_0_and_1():
    assert matches_labels(mrfcli.segment(IMAGE, probabilities=make_saturated_probabilities()), MASK)


def test_probabilities_accept_label_with_probability_0_everywhere():
    plane = make_saturated_probabilities()
    actual = mrfcli.segment(IMAGE, probabilities=np.dstack([1 - plane, 0 * plane, plane]))
    assert matches_labels(actual, 2 * MASK)


def test_probabilities_without_smoothness_give_argmax():
    probabilities = np.random.default_rng(0).dirichlet([50] * 4, MASK.shape)
    actual = mrfcli.segment(IMAGE, probabilities=probabilities, smoothness={"weight": 0})
    assert np.array_equal(actual, probabilities.argmax(2))


@pytest.mark.parametrize("stride", [1, 8])
def test_probabilities_keep_confident_object_among_absent_classes(stride):
    expected = (np.indices((96 // stride, 96 // stride))[1] >= 56 // stride).astype(int)
    expected[24 // stride : 56 // stride, 8 // stride : 40 // stride] = 2
    logits = np.eye(21)[expected] * np.array([9, 9, 6])[expected, None]
    logits[expected == 2, 0] = 2.9
    expected = expected.repeat(stride, 0).repeat(stride, 1)
    image = scenes.add_noise(np.array([[90, 140, 80], [110, 150, 220], [220, 40, 40]])[expected], 8)
    assert np.mean(mrfcli.segment(image, probabilities=logits)[expected == 2] == 2) > 0.9


@pytest.mark.parametrize(("axes", "stride"), [("YX", 1), ("YX", 15), ("ZYX", 1), ("ZYX", 5)])
def test_probabilities_keep_confident_cell_that_image_does_not_show(axes, stride):
    logits = np.full((11,) * len(axes), -5.0)
    logits[8:] = logits[(3,) * len(axes)] = 7
    image = scenes.add_noise(np.full(np.multiply(logits.shape, stride), 100), 10)
    labels = mrfcli.run_segment(image, probabilities=logits, axes=axes).array[: 6 * stride]
    is_confident = ndimage.zoom(logits, stride, order=1, mode="nearest", grid_mode=True)[: 6 * stride] > 3
    assert is_confident.any()
    assert labels[is_confident].all()


def test_probabilities_keep_thin_vessel_in_volume():
    slices, rows, columns = np.mgrid[:20, :32, :32]
    expected = np.hypot(rows - 15 - 4 * np.sin(slices / 5), columns - 8 - 0.8 * slices) <= 1.2
    volume = scenes.add_noise(100 + 20 * expected, 15)
    labels = mrfcli.run_segment(volume, probabilities=np.where(expected, 0.85, 0.01), axes="ZYX").array
    assert np.array_equal(labels > 0, expected)


def test_probabilities_of_sharp_network_do_not_follow_halo():
    image = scenes.add_noise(
        40 + 150 * ndimage.gaussian_filter(ndimage.binary_dilation(MASK, iterations=2) * 1.0, 1), 3
    )
    labels = mrfcli.segment(image, probabilities=10 * (ndimage.gaussian_filter(MASK * 1.0, 1.5) - 0.5))
    assert np.count_nonzero(labels) == pytest.approx(MASK.sum(), rel=0.02)


def test_probabilities_lose_correlated_noise():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 7, MASK.shape), 1)
    assert np.mean(mrfcli.segment(IMAGE, probabilities=4 * (MASK - 0.5) + noise) != MASK) < 0.01
