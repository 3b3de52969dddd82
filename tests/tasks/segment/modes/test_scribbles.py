import numpy as np
import scenes
from tasks.segment.photos import matches_labels

import mrfcli


def test_scribbles_keep_their_ids():
    image, mask = scenes.make_disc()
    actual = mrfcli.segment(image, scribbles=scenes.make_scribbles(7, 3))
    assert matches_labels(actual, np.where(mask, 7, 3))


def test_scribbles_separate_regions_of_equal_color_by_geodesic_distance():
    image = scenes.add_noise(np.full((60, 120, 3), 150), 3)
    image[:, 40:44] = image[:, 80:84] = 20
    scribbles = np.zeros((60, 120), int)
    scribbles[30, [10, 60, 100]] = 1, 2, 3
    actual = mrfcli.segment(image, scribbles=scribbles)
    assert actual[5, [30, 50, 75, 90]].tolist() == [1, 2, 2, 3]
