from pathlib import Path

import numpy as np
import pytest
import scenes
from tasks.segment.photos import make_disc_mask, make_photo, matches_labels

import mrfcli
from mrfcli.energy.components import label_components

LEFT, RIGHT = make_disc_mask(75, 45, 25), make_disc_mask(75, 155, 25)
PHOTO = make_photo(LEFT | RIGHT)


def test_click_selects_only_its_object():
    assert matches_labels(mrfcli.segment(PHOTO, clicks=[(45, 75)]), 255 * LEFT)


def test_clicks_are_joined_if_object_must_be_connected():
    actual = mrfcli.segment(PHOTO, clicks=[(45, 75), (155, 75)], connected=True) > 0
    assert actual[75, [45, 155]].all()
    assert label_components(actual)[1] == 1


def test_clicks_select_one_object_each():
    assert matches_labels(mrfcli.segment(PHOTO, clicks=[(45, 75), (155, 75)]), 255 * (LEFT | RIGHT))


def test_background_click_removes_object_from_box():
    actual = mrfcli.segment(PHOTO, box=(15, 45, 185, 105), background_clicks=[(155, 75)])
    assert matches_labels(actual, 255 * LEFT)


def test_click_corrects_previous_mask():
    assert matches_labels(mrfcli.segment(PHOTO, previous=LEFT, clicks=[(155, 75)]), 255 * (LEFT | RIGHT))


@pytest.mark.parametrize("seed", range(3))
def test_clicks_are_obeyed_wherever_they_lie(seed):
    points = np.random.default_rng(seed).integers(0, (200, 150), (8, 2))
    actual = mrfcli.segment(PHOTO, clicks=points[:4], background_clicks=points[4:])
    assert actual[points[:, 1], points[:, 0]].tolist() == [255] * 4 + [0] * 4


def test_click_finds_ball_in_volume():
    volume, ball, _ = scenes.make_ball()
    actual = mrfcli.segment(volume, axes="ZYX", clicks=[np.argwhere(ball).mean(0).round().astype(int)[::-1]]) > 0
    assert np.count_nonzero(actual != ball) < 0.1 * ball.sum()


def test_click_options_equal_job_keys(shell):
    scenes.save_image("in.png", PHOTO)
    report = shell.run_json("segment in.png --click 45,75 --background-click 155,75 -o command.png")
    assert report["config"]["clicks"] == [[45, 75]]
    job = "{command: segment, image: in.png, output: job.png, click: [45, 75], background_clicks: [[155, 75]]}"
    Path("jobs.yaml").write_text(f"jobs: [{job}]")
    shell("batch jobs.yaml -j 1")
    assert np.array_equal(scenes.load_image("job.png"), scenes.load_image("command.png"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clicks": [(200, 0)]}, "outside the image"),
        ({"clicks": [(1, 2, 3)]}, "X,Y in an image"),
        ({"clicks": [(1, 2)], "background_clicks": [(1, 2)]}, "background click"),
        ({"background_clicks": [(1, 2)]}, "specify what to segment"),
    ],
)
def test_clicks_reject_invalid_points(options, message):
    with pytest.raises(mrfcli.InputError, match=message):
        mrfcli.segment(PHOTO, **options)
