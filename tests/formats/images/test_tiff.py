"""A TIFF output keeps the input's dtype, layout, photometric interpretation, georeferencing and axes."""

from pathlib import Path

import numpy as np
import pytest
import scenes
import tifffile
from PIL import Image

from mrfcli.formats.images.reader import read_raster

DISC, MASK = scenes.make_disc()
STEPS = scenes.make_step_image((60, 80))
RGB_16_BIT = np.random.default_rng(0).integers(65536, size=(9, 12, 4)).astype(np.uint16)[..., :3]
GEO_TAGS = [
    (33550, 12, 3, (30, 30, 0), True),
    (33922, 12, 6, (0, 0, 0, 5e5, 4e6, 0), True),
    (34735, 3, 4, (1, 1, 0, 0), True),
]
GREEN_COLORMAP = np.outer([0, 257, 0], range(256)).astype(np.uint16)


@pytest.mark.parametrize("planar_config", ["contig", "separate"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint16, np.int16])
def test_tiff_round_trips_dtype_and_planar_config(shell, dtype, planar_config):
    image = (RGB_16_BIT / 3).astype(dtype)
    expected = image if planar_config == "contig" else np.moveaxis(image, 2, 0)
    tifffile.imwrite(
        "in.tif", expected, photometric="rgb", planarconfig=planar_config, compression="lzw", byteorder=">"
    )
    shell("denoise in.tif -o out.tif --sigma 0 --noise gaussian")
    actual = tifffile.imread("out.tif")
    assert actual.dtype == dtype
    assert np.array_equal(actual, expected)


def test_tiff_inverts_white_is_zero(shell):
    stack = np.stack([RGB_16_BIT[..., 0]] * 5)
    tifffile.imwrite("in.tif", stack, photometric="miniswhite")
    assert np.array_equal(read_raster(Path("in.tif")).values, 65535 - stack[..., None])


def test_tiff_rejects_white_is_zero_floats(shell):
    tifffile.imwrite("in.tif", RGB_16_BIT[..., 0].astype(np.float32), photometric="miniswhite")
    assert "stores white as 0" in shell.run_expecting_error("denoise in.tif -o out.tif")


@pytest.mark.parametrize("options", [{"photometric": "miniswhite"}, {"imagej": True, "colormap": GREEN_COLORMAP}])
def test_tiff_preserves_photometric_interpretation(shell, options):
    tifffile.imwrite("x.tif", scenes.add_noise(STEPS, 10), **options)
    shell("denoise x.tif -o o.tif")
    with tifffile.TiffFile("x.tif") as expected, tifffile.TiffFile("o.tif") as actual:
        assert actual.pages[0].photometric == expected.pages[0].photometric
        assert scenes.compute_psnr(actual.asarray(), STEPS) > 38


@pytest.mark.parametrize("command", ["denoise", "segment --classes 2", "segment --box 14,6,66,54"])
def test_tiff_preserves_georeferencing(shell, command):
    tifffile.imwrite("x.tif", DISC, extratags=GEO_TAGS)
    shell(f"{command} x.tif -o o.tif")
    with tifffile.TiffFile("o.tif") as file:
        assert [file.pages[0].tags.valueof(tag[0]) for tag in GEO_TAGS] == [tag[3] for tag in GEO_TAGS]


@pytest.fixture(params=["imagej", "ome"])
def stack_variant(shell, request):
    """Write a ZCYX stack to x.tif with the disc in channel 1, and return the TIFF variant."""
    variant = request.param
    stack = np.array([[scenes.add_noise(50 + 60 * MASK * channel, 8, z) for channel in (0, 1)] for z in range(5)])
    spacing = {"unit": "um", "spacing": 2.5} if variant == "imagej" else {"PhysicalSizeX": 0.1, "PhysicalSizeZ": 2.5}
    tifffile.imwrite("x.tif", stack, resolution=(10, 10), metadata={"axes": "ZCYX", **spacing}, **{variant: True})
    return variant


def read_checked_stack(variant, expected_axes):
    with tifffile.TiffFile("o.tif") as file:
        assert (file.series[0].kind, file.series[0].axes) == (variant, expected_axes)
        assert file.pages[0].resolution == (10, 10)
        assert file.imagej_metadata["spacing"] == 2.5 if variant == "imagej" else 'SizeZ="2.5"' in file.ome_metadata
        return file.asarray()


def test_denoise_preserves_stack_axes_and_spacing(shell, stack_variant):
    shell("denoise x.tif -o o.tif --preview p.png")
    assert scenes.compute_psnr(read_checked_stack(stack_variant, "ZCYX")[:, 1], 50 + 60 * MASK) > 38


def test_segment_preserves_stack_axes_and_spacing(shell, stack_variant):
    shell("segment x.tif --classes 2 -o o.tif --preview p.png")
    labels = read_checked_stack(stack_variant, "ZYX")
    assert ((labels != labels.flat[-1]) == MASK).mean() > 0.99


def test_png_output_rejects_stack(shell, stack_variant):
    assert "5 slices" in shell.run_expecting_error("segment x.tif --classes 2 -o o.png")


def test_tiff_rejects_pages_of_different_sizes(shell):
    Image.fromarray(MASK * np.uint8(9)).save("b.tif", save_all=True, append_images=[Image.new("L", (70, 50))])
    assert "2 separate images" in shell.run_expecting_error("denoise b.tif -o o.tif")


def test_tiff_supports_int8(shell):
    tifffile.imwrite("x.tif", (scenes.add_noise(STEPS, 10) - np.int16(128)).astype(np.int8))
    shell("denoise x.tif -o o.tif")
    assert scenes.compute_psnr(tifffile.imread("o.tif") + 128.0, STEPS) > 38


def test_tiff_unpremultiplies_associated_alpha(shell):
    tifffile.imwrite("x.tif", np.full((9, 9, 4), (50, 20, 10, 128), np.uint8), extrasamples=["assocalpha"])
    shell("denoise x.tif --sigma 0 -o o.png")
    assert scenes.load_image("o.png")[0, 0].tolist() == [100, 40, 20, 128]
