import numpy as np
import pytest
import scenes
from PIL import Image
from tasks.segment.photos import make_disc_mask, make_photo

import mrfcli
from mrfcli.tasks.segment import labeling
from mrfcli.tasks.segment.data_terms import local_change

RED, BLUE, YELLOW = (255, 0, 0), (0, 0, 255), (255, 255, 0)
LEFT, RIGHT = make_disc_mask(75, 45, 25), make_disc_mask(75, 155, 25)


@pytest.mark.parametrize("max_pixels", [10**6, 5000])
def test_correction_changes_only_errors_under_strokes(monkeypatch, max_pixels):
    monkeypatch.setitem(local_change.MAX_WINDOW_PIXELS, 2, max_pixels)
    monkeypatch.setattr(labeling, "MAX_UNCROPPED_PIXELS", max_pixels)
    body, missed, distant = make_disc_mask(75, 80, 45), make_disc_mask(75, 135, 18), make_disc_mask(20, 180, 12)
    image = make_photo(body | missed | distant)
    previous = body | make_disc_mask(130, 20, 10)
    strokes = (make_disc_mask(75, 140, 3) | make_disc_mask(75, 80, 3)).astype(int)
    actual = mrfcli.segment(image, previous=previous, scribbles=strokes)
    assert np.array_equal(actual, 255 * (previous | missed))
    strokes[make_disc_mask(130, 20, 2)] = 2
    assert np.array_equal(mrfcli.segment(image, previous=actual, scribbles=strokes) > 0, body | missed)


@pytest.fixture
def two_discs(shell):
    """Write in.png with two discs, and stroke.png with a blue stroke on the right one. Return their mask."""
    mask = make_disc_mask(75, 60, 35) | make_disc_mask(75, 150, 25)
    image = make_photo(mask)
    scenes.save_image("in.png", image)
    scenes.save_image("stroke.png", np.where(make_disc_mask(75, 150, 4)[..., None], BLUE, image).astype(np.uint8))
    return mask


def test_correction_matches_stroke_color_to_previous_palette(shell, two_discs):
    seeds = [make_disc_mask(75, 60, 4), make_disc_mask(10, 10, 4) | make_disc_mask(75, 110, 4)]
    scribbles = np.select([mask[..., None] for mask in seeds], [BLUE, YELLOW], scenes.load_image("in.png"))
    scenes.save_image("scribbles.png", scribbles.astype(np.uint8))
    shell("segment in.png --scribbles scribbles.png -o previous.png")
    with Image.open("previous.png") as previous:
        previous.paste(1, (115, 0, 200, 150))
        previous.save("previous.png")
    shell("segment in.png --previous previous.png --scribbles stroke.png -o out.png")
    assert np.array_equal(scenes.load_image("out.png"), 1 + two_discs)


def test_correction_infers_stroke_role_from_previous_mask(shell, two_discs):
    scenes.save_image("previous.png", 255 * make_disc_mask(75, 60, 35).astype(np.uint8))
    shell("segment in.png --previous previous.png --scribbles stroke.png -o out.png")
    assert np.array_equal(scenes.load_image("out.png"), 255 * two_discs)


@pytest.mark.parametrize("straddling_color", [BLUE, RED])
def test_correction_infers_role_of_stroke_across_boundary(shell, two_discs, straddling_color):
    scenes.save_image("previous.png", 255 * make_disc_mask(75, 60, 35).astype(np.uint8))
    layer = np.zeros((150, 200, 4), np.uint8)
    layer[make_disc_mask(75, 150, 3)] = (*BLUE, 255)
    layer[make_disc_mask(40, 60, 8)] = (*straddling_color, 255)
    scenes.save_image("strokes.png", layer)
    shell("segment in.png --previous previous.png --scribbles strokes.png -o out.png")
    actual = scenes.load_image("out.png") > 0
    assert actual[make_disc_mask(75, 150, 24)].all()
    assert (actual[make_disc_mask(40, 60, 8)] == (straddling_color == BLUE)).all()


@pytest.mark.parametrize("max_pixels", [10**6, 5000])
def test_correction_in_volume_keeps_similar_organ_next_to_error(monkeypatch, max_pixels):
    monkeypatch.setattr(labeling, "MAX_UNCROPPED_PIXELS", max_pixels)
    z, y, x = np.indices((30, 40, 60))
    organ, muscle = (np.hypot(np.hypot(z - 15, y - 20), x - center) < size for center, size in ((20, 11), (35, 5)))
    strokes = np.zeros(organ.shape, np.uint8)
    strokes[15, 19:22, 34:37] = 9
    volume = scenes.add_noise(60 + 100 * (organ | muscle), 8)
    actual = mrfcli.segment(volume, axes="ZYX", previous=np.where(organ | muscle, 3, 9), scribbles=strokes) == 3
    assert actual[organ].mean() > 0.97
    assert actual[muscle].mean() < 0.2


def test_correction_keeps_color_roles_over_several_runs(shell):
    scenes.save_image("in.png", make_photo(LEFT | RIGHT))
    scenes.save_image("0.png", RIGHT * np.uint8(255))
    layer = np.zeros((150, 200, 4), np.uint8)
    steps = [(45, RED, LEFT | RIGHT), (35, RED, LEFT | RIGHT), (155, BLUE, LEFT)]
    for step, (column, color, expected) in enumerate(steps):
        layer[make_disc_mask(75, column, 4)] = (*color, 255)
        scenes.save_image("strokes.png", layer)
        report = shell.run_json(f"segment in.png --previous {step}.png --scribbles strokes.png -o {step + 1}.png")
        assert report["paints"]["#ff0000"] == "object"
        assert np.array_equal(scenes.load_image(f"{step + 1}.png") > 0, expected)


def test_correction_adds_new_stroke_id_to_label_map():
    actual = mrfcli.segment(make_photo(LEFT | RIGHT), previous=LEFT * 1, scribbles=3 * make_disc_mask(75, 155, 4))
    assert np.array_equal(actual, LEFT + 3 * RIGHT)
