import numpy as np
import pytest
import scenes
from skimage.measure import label
from tasks.segment.photos import matches_labels

import mrfcli

IMAGE, MASK = scenes.make_disc()


def test_segment_satisfies_connectivity_and_tightness_with_superpixels():
    options = {"box": (14, 0, 146, 59), "connected": True, "tight": True, "superpixels": True}
    actual = mrfcli.segment(np.hstack([IMAGE, IMAGE]), **options) > 0
    assert label(actual, connectivity=1).max() == 1
    assert actual[3:57].any(1).all()
    assert matches_labels(actual, np.hstack([MASK, MASK]))


def test_segment_regions_get_one_label_each():
    probabilities = np.where(MASK, 0.6, 0.4)
    probabilities[28:33, 38:43] = 0.3
    options = {"probabilities": probabilities, "smoothness": {"weight": 0}}
    assert not mrfcli.segment(IMAGE, **options)[30, 40]
    assert np.array_equal(mrfcli.segment(IMAGE, regions=[MASK.astype(int)], **options), MASK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "specify what to segment"),
        ({"scribbles": scenes.make_scribbles(1, 1)}, "only one color"),
        ({"scribbles": scenes.make_scribbles(0, 0)}, "mark no pixel"),
        ({"scribbles": scenes.make_scribbles(3, 7), "connected": True}, "strokes=.*object"),
        ({"scribbles": scenes.make_scribbles()[1:]}, "image's shape"),
        ({"box": (50, 10, 20, 30)}, "width and height"),
        ({"box": (100, 10, 120, 30)}, "outside the image"),
        ({"probabilities": 3.0 * MASK, "network": {"kind": "probabilities"}}, "from 0 to 3, which is ambiguous"),
        ({"trimap": scenes.make_scribbles()}, "all background"),
        ({"classes": 3, "connected": True}, "cannot be combined"),
        ({"scribbles": scenes.make_scribbles(), "tight": True}, "needs box="),
        ({"box": scenes.BOX, "points": [(0, 0)]}, "infeasible constraints"),
        ({"color_prior": "chan-vese", "connected": True}, "cannot be combined"),
        ({"shapes": [np.zeros((5, 5))]}, "blank"),
        ({"shapes": [np.ones((70, 5))]}, "no template fits"),
    ],
)
def test_segment_rejects_invalid_inputs(options, message):
    with pytest.raises(mrfcli.InputError, match=message):
        mrfcli.segment(IMAGE, **options)
