from pathlib import Path

import numpy as np
import pytest
import scenes
from tasks.segment.photos import COLUMNS, RED, ROWS, make_disc_mask, make_photo

import mrfcli

MASK = make_disc_mask(75, 100, 40)


def test_cutouts_are_written_for_each_photo_in_batch(shell):
    expected = make_disc_mask(60, 60, 40)
    scenes.save_image("in/a.jpg", make_photo(make_disc_mask(75, 100, 50)))
    scenes.save_image("in/b.png", make_photo(expected)[:120, :120])
    shell("batch in --box 5%,5%,95%,95% --cutouts -o out --jobs 1")
    assert sorted(path.name for path in Path("out").glob("*.png")) == ["a.png", "a_cutout.png", "b.png", "b_cutout.png"]
    actual = scenes.load_image("out/b_cutout.png")[..., 3] > 127
    assert (actual == expected[:120, :120]).mean() > 0.995


@pytest.fixture(params=[(width, dtype) for width in (1, 5, 14) for dtype in (np.uint8, np.uint16)], ids=str)
def blurred_disc(request, shell):
    """Write in.npy, segment it to mask.npy and soft.npy, and return its alpha and white level."""
    edge_width, dtype = request.param
    alpha = ((50 - np.hypot(ROWS - 75, COLUMNS - 100)) / edge_width + 0.5).clip(0, 1)
    white = np.iinfo(dtype).max
    np.save("in.npy", make_photo(alpha, 2).astype(dtype) * (white // 255))
    shell("segment in.npy --box 35,10,165,140 -o mask.npy --cutout soft.npy")
    return alpha, white


def test_cutout_recovers_edge_alpha_and_foreground_color(blurred_disc):
    expected, white = blurred_disc
    actual = np.load("soft.npy") / white
    assert abs(actual[..., 3] - expected)[abs(expected - 0.5) < 0.49].mean() < 0.07
    assert abs(255 * actual[..., :3] - RED)[actual[..., 3] > 0.2].mean() < 6


def test_cutout_without_soft_edge_has_unchanged_mask_as_alpha(shell, blurred_disc):
    _, white = blurred_disc
    shell("segment in.npy --box 35,10,165,140 -o actual.npy --cutout hard.npy --no-soft-edge")
    expected = np.load("mask.npy")
    assert np.array_equal(np.load("actual.npy"), expected)
    assert np.array_equal(np.load("hard.npy")[..., 3] // (white // 255), expected)


@pytest.fixture
def logits_command(shell):
    scenes.save_image("in.png", make_photo(MASK))
    np.save("logits.npy", np.eye(21, dtype=np.float32)[13 * MASK] * 9 - 4)
    return "segment in.png --probabilities logits.npy -o out.png --cutout cutout.png"


def test_cutout_of_multiclass_logits_keeps_foreground_class(shell, logits_command):
    shell(logits_command)
    assert np.array_equal(scenes.load_image("cutout.png")[..., 3] > 127, MASK)


def test_cutout_rejects_unknown_object_id(shell, logits_command):
    assert "strokes.object is 40" in shell.run_expecting_error(f"{logits_command} --set strokes.object=40")


def test_cutout_preserves_16_bit_gray_values(shell):
    image = make_photo(MASK)[..., 0] * np.uint16(200)
    scenes.save_image("in.png", image)
    shell("segment in.png --box 50,25,150,125 -o out.png --cutout cutout.npy")
    is_object = scenes.load_image("out.png") > 0
    assert np.array_equal(np.load("cutout.npy")[is_object, 0], image[is_object])


def make_soft_disc(edge_width):
    return ((45 - np.hypot(ROWS - 75, COLUMNS - 100)) / edge_width + 0.5).clip(0, 1)


def test_cutout_solves_whole_unknown_region_of_trimap():
    expected = make_soft_disc(50)
    trimap = np.select([expected == 1, expected > 0], [255, 128]).astype(np.uint8)
    actual = mrfcli.run_segment(make_photo(expected, 0.5), trimap=trimap).cutout / 255
    assert abs(actual[..., 3] - expected)[trimap == 128].mean() < 0.06
    assert np.array_equal(actual[trimap != 128, 3], expected[trimap != 128])


def test_cutout_widens_strip_at_blurred_edge():
    expected = make_soft_disc(36)
    image = make_photo(expected, 1)
    scores = 0.01 + 0.98 * (expected > 0.5)
    errors = [
        abs(mrfcli.run_segment(image, probabilities=scores, edge_width=width).cutout[..., 3] / 255 - expected).sum()
        for width in (None, 9)
    ]
    assert errors[0] < 0.7 * errors[1]
