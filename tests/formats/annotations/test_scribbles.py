"""The same scribbles on different canvases and in different file formats."""

from pathlib import Path

import numpy as np
import pytest
import scenes
from PIL import Image

from mrfcli.formats.annotations.aligned_inputs import ReferenceImage
from mrfcli.formats.annotations.scribbles import read_scribbles
from mrfcli.imaging.filters import blur_gaussian
from mrfcli.imaging.raster import make_raster

IMAGE = scenes.make_disc(zoom=2)[0]
COLORS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255)])
IDS = np.zeros((120, 160), np.uint8)
IDS[56:64, 60:100], IDS[20:100, 8:16], IDS[104:112, 90:150] = 1, 2, 3


def draw_scribbles(canvas, blur_sigma):
    result = np.broadcast_to(canvas, IMAGE.shape).astype(float)
    for scribble_id, color in enumerate(COLORS, 1):
        opacity = (scribble_id == IDS).astype(float)[..., None]
        opacity = np.minimum(1.1 * blur_gaussian(opacity, blur_sigma), 1) if blur_sigma else opacity
        result = result * (1 - opacity) + color * opacity
    return np.rint(result).astype(np.uint8)


def draw_transparent_layer(blur_sigma):
    opacity = blur_gaussian((IDS > 0).astype(float), blur_sigma) if blur_sigma else IDS > 0
    nearest = np.argmax([blur_gaussian((scribble_id == IDS).astype(float), 3) for scribble_id in (1, 2, 3)], 0)
    return np.dstack([COLORS[nearest], np.rint(255 * opacity)]).astype(np.uint8)


ENCODINGS = {
    "black.png": lambda blur_sigma: draw_scribbles(0, blur_sigma),
    "white.png": lambda blur_sigma: draw_scribbles(255, blur_sigma),
    "photo.png": lambda blur_sigma: draw_scribbles(IMAGE, blur_sigma),
    "photo.jpg": lambda blur_sigma: draw_scribbles(IMAGE, blur_sigma),
    "layer.png": draw_transparent_layer,
    "photo.gif": lambda blur_sigma: draw_scribbles(IMAGE, blur_sigma),
    "dithered.gif": lambda blur_sigma: Image.fromarray(draw_scribbles(IMAGE, blur_sigma)).convert("P"),
    "few_colors.png": lambda blur_sigma: Image.fromarray(draw_scribbles(IMAGE, blur_sigma)).quantize(
        24, Image.Quantize.MAXCOVERAGE
    ),
    "palette_on_white.png": lambda blur_sigma: Image.fromarray(draw_scribbles(255, blur_sigma)).convert(
        "P", dither=Image.Dither.NONE
    ),
}


@pytest.mark.parametrize("blur_sigma", [0, 1.5])
@pytest.mark.parametrize("name", ENCODINGS)
def test_read_scribbles_recovers_colors(shell, name, blur_sigma):
    scenes.save_image(name, ENCODINGS[name](blur_sigma), quality=90)
    actual = read_scribbles(Path(name), ReferenceImage(Path(), make_raster(IMAGE)))
    ids = [np.bincount(actual.ids[scribble_id == IDS], minlength=2)[1:].argmax() + 1 for scribble_id in (1, 2, 3)]
    assert sorted(ids) == np.unique(actual.ids)[1:].tolist()
    assert abs(actual.palette[ids] - COLORS).max() < 40
    assert (actual.ids > 0)[IDS > 0].mean() > 0.3
    assert not actual.ids[blur_gaussian((IDS > 0).astype(float), 1) == 0].any()


def test_segment_preserves_scribble_ids_and_palette(shell):
    image, mask = scenes.make_disc()
    scribbles = Image.fromarray(scenes.make_scribbles(7, 3))
    scribbles.putpalette(bytes(range(255, 231, -1)))
    scenes.save_image("image.png", image)
    scenes.save_image("marks.png", scribbles)
    shell("segment image.png --scribbles marks.png -o out.png --cutout cut.png --set strokes.object=7 --no-soft-edge")
    with Image.open("out.png") as result:
        assert result.getpalette()[:24] == scribbles.getpalette()[:24]
        assert np.array_equal(result, np.where(mask, 7, 3))
    assert np.array_equal(scenes.load_image("cut.png"), np.dstack([image, 255 * mask]) * mask[..., None])


def save_blue_and_red_scribbles():
    image, mask = scenes.make_disc()
    scenes.save_image("image.png", image)
    scenes.save_image("marks.png", np.array([(0, 0, 0), (0, 0, 255), (255, 0, 0)], np.uint8)[scenes.make_scribbles()])
    return "segment image.png --scribbles marks.png -o out.png", mask


def test_segment_lists_colors_when_object_is_ambiguous(shell):
    command, _ = save_blue_and_red_scribbles()
    assert "#ff0000, #0000ff" in shell.run_expecting_error(f"{command} --connected")


@pytest.mark.parametrize(
    "options", ["--box 14,6,66,54", "--connected --set strokes.object=blue", "--connected --set strokes.object=#0000ff"]
)
def test_segment_selects_object_color_by_box_or_key(shell, options):
    command, mask = save_blue_and_red_scribbles()
    shell(f"{command} {options}")
    assert np.array_equal(scenes.load_image("out.png"), 255 * mask)


def test_read_scribbles_treats_translucent_marker_as_one_color(shell):
    photo = scenes.make_texture((*IDS.shape, 3))
    scenes.save_image(
        "marks.png", np.where(IDS[..., None] > 0, photo // 2 + COLORS[IDS - 1 + (IDS == 0)] // 2, photo).astype("u1")
    )
    actual = read_scribbles(Path("marks.png"), ReferenceImage(Path(), make_raster(photo)))
    assert actual.ids.max() == 3
    assert (actual.ids > 0)[IDS > 0].mean() > 0.9


@pytest.mark.parametrize("colors", [[(0, 255, 0), (255, 0, 0)], [(255, 0, 0), (0, 255, 0)]])
def test_cutout_keeps_object_for_either_color_order(shell, colors):
    image, mask = scenes.make_disc()
    scenes.save_image("image.png", image)
    scenes.save_image("marks.png", np.array([(0, 0, 0), *colors], np.uint8)[scenes.make_scribbles(1, 2)])
    shell("segment image.png --scribbles marks.png -o out.png --cutout cut.png")
    assert ((scenes.load_image("cut.png")[..., 3] > 0) == mask).mean() > 0.98
