from pathlib import Path

import numpy as np
import pytest
import scenes
import tifffile
from scipy import ndimage

from mrfcli.assumptions import collect_assumptions
from mrfcli.errors import InputError
from mrfcli.formats.annotations.label_encoding import classify_label_image
from mrfcli.formats.annotations.label_maps import decode_label_map, encode_labels, read_label_ids, read_trimap
from mrfcli.formats.images.reader import read_raster
from mrfcli.imaging.raster import make_raster

IDS = np.array([[0, 0, 0, 1, 0, 2]], np.uint8)
COLORS = [(0, 0, 0), (255, 0, 0), (0, 255, 0)]


def make_paletted_raster(colors):
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(colors)] = colors
    return make_raster(palette[IDS])._replace(indices=IDS, palette=palette)


@pytest.mark.parametrize(
    ("raster", "expected"),
    [
        (make_raster(IDS), ["levels", "levels", "levels"]),
        (make_raster(np.dstack([IDS] * 3)), ["levels", "levels", "levels"]),
        (make_raster(np.array(COLORS, np.uint8)[IDS]), ["colors", "colors", "colors"]),
        (make_raster(255 - IDS), ["levels", "levels", "colors"]),
        (make_paletted_raster(COLORS), ["indices", "indices", "indices"]),
        (make_paletted_raster([[0], [50], [90]]), ["indices", "levels", "indices"]),
        (make_paletted_raster([[0], [255], [128]]), ["levels", "levels", "indices"]),
    ],
    ids=["gray", "gray_as_rgb", "rgb", "white_canvas", "color_palette", "gray_palette", "paletted_trimap"],
)
def test_classify_label_image_depends_on_role(raster, expected):
    image = np.full((*IDS.shape, 3), 77, np.uint8)
    actual = [classify_label_image(raster, role, image) for role in ("labels", "predictions", "scribbles")]
    assert actual == expected


def test_encode_labels_round_trips_ids_with_palette(shell):
    palette = scenes.make_texture((9, 12, 3)).reshape(-1, 3).repeat(3, 0)[:256]
    labels = make_raster(np.array([[0, 1, 3, 7]]))._replace(palette=palette)
    Path("labels.png").write_bytes(encode_labels(Path("labels.png"), labels))
    assert read_label_ids(Path("labels.png")).tolist() == [[0, 1, 3, 7]]


DISC, MASK = scenes.make_disc()
SOFT_MASK = ndimage.gaussian_filter(MASK * 255.0, 1.5)


@pytest.mark.parametrize("role", ["truth", "previous"])
@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("lossy.jpg", MASK * 255),
        ("green.jpg", MASK[..., None] * [0, 200, 0]),
        ("soft.png", SOFT_MASK),
        ("cutout.png", np.dstack([DISC, MASK * 255])),
        ("black_on_transparent.png", MASK[..., None] * [0, 0, 0, 255]),
    ],
)
def test_decode_label_map_thresholds_masks_and_reports_it(shell, role, name, pixels):
    scenes.save_image(name, pixels.astype(np.uint8))
    with collect_assumptions() as assumptions:
        labels = decode_label_map(Path(name), read_raster(Path(name)), role)
    assert np.mean(labels.ids == MASK * 255) > 0.995
    assert [assumption[:2] for assumption in assumptions] == [(f"{role}_encoding", "mask")]


def test_decode_label_map_keeps_stated_encoding():
    levels = SOFT_MASK.astype(np.uint8)
    assert np.array_equal(decode_label_map(Path(), make_raster(levels), "truth", "levels").ids, levels)


def test_decode_label_map_keeps_many_classes_beside_void():
    ids = np.where(MASK, 255, np.arange(48).reshape(6, 8).repeat(10, 0).repeat(10, 1)).astype(np.uint8)
    assert np.array_equal(decode_label_map(Path(), make_raster(ids)).ids, ids)


def test_decode_label_map_rejects_lossy_classes(shell):
    scenes.save_image("x.jpg", np.array(COLORS, np.uint8)[np.indices(MASK.shape)[0] // 20])
    with pytest.raises(InputError, match="lossy"):
        decode_label_map(Path("x.jpg"), read_raster(Path("x.jpg")))


def test_read_trimap_makes_nodata_unknown(shell):
    tifffile.imwrite("x.tif", np.array([[0, 255, -1]], np.int16), extratags=[(42113, "s", 0, "-1", True)])
    assert read_trimap(Path("x.tif")).tolist() == [[0, 1, 0.5]]
