"""`segment --instances`, and the scores of its result."""

import numpy as np
import pytest

import mrfcli
from mrfcli.errors import InputError
from mrfcli.metrics.labels import LabelMap, score_labels


def make_balls(spacing=(1, 1)):
    """Return a noisy image of two touching balls and a separate one, their ids, and a marker in each."""
    shape = (*[30 // size for size in spacing[:-1]], 76)
    points = np.moveaxis(np.indices(shape), 0, -1) * spacing
    distances = np.stack([np.linalg.norm(points - [*[14] * (len(shape) - 1), x], axis=-1) for x in (14, 30, 58)])
    expected = (distances.argmin(0) + 1) * (distances.min(0) < 9)
    image = 40 + 120 * (expected > 0) + np.random.default_rng(0).normal(0, 5, shape)
    return image, expected, expected * (distances.min(0) == 0)


def compute_scores(actual, expected):
    void = np.zeros(expected.shape, bool)
    return score_labels(LabelMap(actual, void, has_instances=True), LabelMap(expected, void), ~void).values


@pytest.mark.parametrize("options", [{}, {"axes": "ZYX", "spacing": (2, 1, 1)}])
def test_instances_separate_touching_objects(options):
    image, expected, _ = make_balls(options.get("spacing", (1, 1)))
    actual = mrfcli.segment(image, probabilities=np.where(expected, 0.95, 0.05), instances=True, **options)
    assert compute_scores(actual, expected)["f1_0.8"] == 1


@pytest.mark.parametrize("polarity", [1, -1])
def test_instances_keep_the_ids_of_markers(polarity):
    image, expected, markers = make_balls()
    actual = mrfcli.segment(polarity * image, scribbles=markers * 70_000, instances=True)
    assert np.mean(actual != expected * 70_000) < 0.03


def test_instances_vanish_under_a_large_label_cost():
    image, expected, _ = make_balls()
    with pytest.warns(UserWarning, match="no object"):
        actual = mrfcli.segment(image, probabilities=np.where(expected, 0.95, 0.05), instances=True, label_cost=1e6)
    assert not actual.any()


def test_instances_reject_a_box():
    image, _, markers = make_balls()
    with pytest.raises(InputError, match="cannot be combined with box"):
        mrfcli.segment(image, scribbles=markers, instances=True, box=(1, 1, 9, 9))


def test_score_instances_matches_objects_whatever_their_ids():
    scores = compute_scores(np.array([[9, 9, 9, 0, 4, 4, 0, 0]]), np.array([[1, 1, 1, 1, 2, 2, 0, 3]]))
    assert (scores["f1_0.7"], scores["f1_0.8"]) == (0.8, 0.4)
