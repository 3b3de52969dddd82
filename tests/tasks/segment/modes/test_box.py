import numpy as np
import pytest
import scenes
from tasks.segment.photos import make_disc_mask, make_photo, matches_labels

import mrfcli

IMAGE, MASK = scenes.make_disc()


@pytest.mark.parametrize(
    "image", [IMAGE, scenes.make_disc(0)[0], IMAGE[..., 0], IMAGE * np.uint16(257), IMAGE / 255, MASK]
)
@pytest.mark.parametrize("box", [scenes.BOX, (0, 0, 79, 59), (-5, -5, 500, 56)])
def test_box_finds_object_in_every_dtype(image, box):
    assert matches_labels(mrfcli.segment(image, box=box) == 255, MASK)


@pytest.mark.parametrize(
    "expected",
    [make_disc_mask(75, 100, 20), make_disc_mask(40, 45, 18), make_disc_mask(75, 45, 25) | make_disc_mask(75, 155, 25)],
)
def test_box_does_not_inflate_objects_in_loose_box(expected):
    actual = mrfcli.segment(make_photo(expected), box=(10, 10, 189, 139)) > 0
    assert np.array_equal(actual, expected)


def test_box_keeps_hole_of_thin_ring():
    ring = make_disc_mask(75, 100, 65) & ~make_disc_mask(75, 100, 60)
    assert matches_labels(mrfcli.segment(make_photo(ring), box=(30, 5, 170, 145)) > 0, ring)


def test_box_in_percent_equals_box_in_pixels():
    image = make_photo(make_disc_mask(75, 100, 60))
    expected = mrfcli.segment(image, box=(20, 30, 119, 149))
    assert np.array_equal(mrfcli.segment(image, box="10%,20%,60%,100%"), expected)


def test_box_rejects_malformed_percentage():
    with pytest.raises(mrfcli.InputError, match="box"):
        mrfcli.segment(IMAGE, box="1,2,3,many%")


def test_box_is_overridden_by_scribbles():
    actual = mrfcli.segment(IMAGE, box=scenes.BOX, scribbles=scenes.make_scribbles(2, 1))
    assert (actual[30, 32:48] == 0).all()
    assert (actual[10:50, 5] == 255).all()


def test_box_segments_large_photo_at_full_resolution():
    image, expected = scenes.make_disc(zoom=14)
    actual = mrfcli.segment(image, box=np.multiply(scenes.BOX, 14)) > 0
    assert np.count_nonzero(actual != expected) < 20
