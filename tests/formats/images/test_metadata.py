"""Orientation, nodata tags, units and georeferencing are read as the file states them, and inferences are reported."""

from pathlib import Path

import numpy as np
import pytest
import scenes
import tifffile
from PIL import Image, ImageOps

import mrfcli
from mrfcli.errors import InputError
from mrfcli.formats.annotations.aligned_inputs import ReferenceImage, check_same_geometry
from mrfcli.formats.images.reader import read_raster
from mrfcli.formats.images.writer import encode_raster
from mrfcli.imaging.geometry import normalize_unit

DISC, MASK = scenes.make_disc()
STACK = np.arange(6 * 20 * 30, dtype=np.uint16).reshape(6, 20, 30)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["1", "P", "CMYK", "L"])
def test_tiff_orientation_is_applied_once(shell, mode, orientation):
    stored = Image.fromarray(scenes.make_texture((6, 9))).convert(mode)
    stored.save("x.tif", tiffinfo={274: orientation})
    stored.getexif()[274] = orientation
    expected = np.array(ImageOps.exif_transpose(stored).convert("L"))
    assert np.array_equal(read_raster(Path("x.tif")).values[..., 0] * (255 if mode == "1" else 1), expected)


def test_palette_nodata_is_an_index_and_survives_as_a_mask(shell):
    colormap = np.zeros((3, 256), np.uint16)
    colormap[:, 0] = 65535
    tifffile.imwrite("x.tif", MASK.astype("u1"), colormap=colormap, extratags=[(42113, "s", 0, "0", True)])
    raster = read_raster(Path("x.tif"))
    Path("o.tif").write_bytes(encode_raster(Path("o.tif"), raster.with_values(raster.values, None)))
    for name in ("x.tif", "o.tif"):
        assert np.array_equal(read_raster(Path(name)).find_nodata().all(-1), ~MASK)


@pytest.mark.parametrize(("nodata", "expected"), [("", 0), ("--nodata none", None), ("--nodata 7", 7)])
def test_nodata_option_overrules_tag(shell, nodata, expected):
    image = DISC[..., 0].clip(10)
    image[0], image[1] = 0, 7
    tifffile.imwrite("x.tif", image, extratags=[(42113, "s", 0, "0", True)])
    shell(f"segment x.tif --classes 2 {nodata} -o o.npy")
    assert np.array_equal(np.load("o.npy") == 255, image == expected)


def test_inferred_nodata_is_reported_and_overruled():
    image = np.where(MASK, -9999, DISC[..., 0].astype(np.int16))
    inferred, stated = (mrfcli.run_segment(image, classes=2, nodata=nodata) for nodata in (None, "none"))
    assert [(item["key"], item["value"]) for item in inferred.report["assumptions"]] == [("nodata", -9999)]
    assert np.array_equal(inferred.array == 255, MASK)
    assert not stated.report["assumptions"]
    assert stated.array.max() == 1


def test_inferred_alpha_is_reported_and_overruled():
    image = np.dstack([DISC, MASK * np.uint8(255)])
    inferred, stated = (mrfcli.run_segment(image, classes=2, axes=axes) for axes in (None, "YXC"))
    assert [(item["key"], item["value"]) for item in inferred.report["assumptions"]] == [("axes", "YXA")]
    assert np.array_equal(inferred.array, mrfcli.run_segment(image, classes=2, axes="YXA").array)
    assert stated.array.max() == 1


def test_dark_fourth_channel_is_data(shell):
    band = np.random.default_rng(0).normal(0, 25, MASK.shape).clip(0).astype("u1")
    band[0, :5] = 255
    np.save("x.npy", np.dstack([DISC, band]))
    assert read_raster(Path("x.npy")).alpha is None


def test_axes_rename_frames_and_alpha_of_png(shell):
    frames = [Image.fromarray(scenes.make_texture((6, 9, 4)) + np.uint8(index)) for index in range(3)]
    frames[0].save("x.png", save_all=True, append_images=frames[1:])
    raster = read_raster(Path("x.png"), "ZYXC")
    assert (raster.is_volume, raster.values.shape, raster.alpha) == (True, (3, 6, 9, 4), None)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("µm", "um"), ("Microns", "um"), ("micrometer", "um"), ("\\u00B5m", "um"), ("Å", "angstrom"), ("Mm", "Mm"),
     ("millimetres", "mm"), ("pm", "pm"), ("meter", "m"), ("in", "inch"), ("MM", "mm"), ("pixel", "")],
)  # fmt: skip
def test_normalize_unit_accepts_common_spellings(name, expected):
    assert normalize_unit(name) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (0.01, 0.01), "metadata": {"unit": "nm", "zunit": "micron", "spacing": 0.3}},
        {"ome": True, "metadata": {"PhysicalSizeX": 0.1, "PhysicalSizeZ": 3000, "PhysicalSizeZUnit": "Å"}},
    ],
)
def test_tiff_spacing_converts_unit_of_each_axis(shell, options):
    tifffile.imwrite("x.tif", STACK, **options | {"metadata": options["metadata"] | {"axes": "ZYX"}})
    assert abs(read_raster(Path("x.tif")).get_affine().diagonal()[:3]) == pytest.approx([1e-4, 1e-4, 3e-4])


def test_gdal_statistics_are_dropped_and_other_items_kept(shell):
    items = '<Item name="STATISTICS_MEAN" sample="0">3</Item><Item name="SCALE" role="scale">2</Item>'
    tifffile.imwrite("x.tif", STACK[0], extratags=[(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True)])
    content = encode_raster(Path("o.tif"), read_raster(Path("x.tif")))
    assert (b"STATISTICS" in content, b'role="scale">2<' in content) == (False, True)


def read_geotiff(step=1, easting=5e5, pixel_size=10, epsg=32633):
    tags = [(33550, "d", 3, (pixel_size, pixel_size, 0), True), (33922, "d", 6, (0, 0, 0, easting, 4e6, 0), True)]
    tifffile.imwrite(
        "x.tif", STACK[0, ::step, ::step], extratags=[*tags, (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, epsg), True)]
    )
    return read_raster(Path("x.tif"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"easting": 500_020}, "top left"), ({"pixel_size": 11}, "top right"), ({"epsg": 32634}, "EPSG")],
)
def test_check_same_geometry_compares_footprints_at_any_resolution(shell, options, expected):
    reference = ReferenceImage(Path("image.tif"), read_geotiff())
    check_same_geometry(Path("x.tif"), read_geotiff(step=4, pixel_size=40), reference)
    with pytest.raises(InputError, match=expected):
        check_same_geometry(Path("x.tif"), read_geotiff(**options), reference)


def save_slices(numbers, suffix):
    Path("slices").mkdir()
    for number, plane in zip(numbers, STACK, strict=False):
        scenes.save_image(f"slices/s2_z{number}{suffix}", plane)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_directory_of_slices_is_sorted_by_number(shell, suffix):
    save_slices(range(7, 13), suffix)
    assert np.array_equal(read_raster(Path("slices")).to_stored_array(), STACK)
    assert [read_raster(Path("slices"), axes).is_volume for axes in (None, "TYX")] == [True, False]


@pytest.mark.parametrize(("numbers", "expected"), [([1, 2, 4], "z4.png follows s2_z2"), ([1, "1b"], "one number")])
def test_directory_of_slices_rejects_gaps_and_other_names(shell, numbers, expected):
    save_slices(numbers, ".png")
    with pytest.raises(InputError, match=expected):
        read_raster(Path("slices"))
