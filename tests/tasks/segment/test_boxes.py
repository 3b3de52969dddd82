import numpy as np
import pytest
import scenes
from tasks.segment.photos import make_disc_mask, make_photo, matches_labels

import mrfcli

LEFT, RIGHT = make_disc_mask(75, 45, 25), make_disc_mask(75, 155, 25)
PHOTO = make_photo(LEFT | RIGHT)
BOXES = [(125, 45, 185, 105), (15, 45, 75, 105)]


def test_boxes_number_objects_in_order(shell):
    scenes.save_image("in.png", PHOTO)
    shell("segment in.png --box 125,45,185,105 --box 7%,30%,38%,70% -o out.npy --cutout cutout.png --no-soft-edge")
    assert matches_labels(np.load("out.npy"), RIGHT + 2 * LEFT)
    assert matches_labels(scenes.load_image("cutout.png")[..., 3] > 0, LEFT | RIGHT)


def test_boxes_list_of_one_equals_one_box():
    outputs = mrfcli.run_segment(PHOTO, box=BOXES[:1])
    assert list(outputs.report["config"]["box"]) == list(BOXES[0])
    assert matches_labels(outputs.array, 255 * RIGHT)


def test_boxes_overlap_goes_to_smaller_box():
    assert matches_labels(mrfcli.segment(PHOTO, box=[BOXES[1], (15, 45, 185, 105)]), LEFT + 2 * RIGHT)


@pytest.mark.parametrize("correction", [{"clicks": [(45, 75)]}, {"scribbles": 2 * make_disc_mask(75, 45, 3)}])
def test_boxes_correction_adds_to_its_own_object(correction):
    assert matches_labels(mrfcli.segment(PHOTO, box=BOXES, previous=RIGHT * 1, **correction), RIGHT + 2 * LEFT)
