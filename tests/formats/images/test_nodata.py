"""Nodata, transparent pixels and outliers do not affect the result, and nodata is marked in the output."""

import numpy as np
import pytest
import scenes
import tifffile

import mrfcli

DISC, MASK = scenes.make_disc()
STEPS = scenes.make_step_image((60, 80))
MARGIN = np.add(*np.indices(MASK.shape)) < 25
NODATA_CASES = [
    (-9999, "f4", True),
    (-9999, "f4", False),
    (-3.4e38, "f4", True),
    (np.nan, "f4", True),
    (0, "u1", True),
    (65535, "u2", True),
    (-32768, "i2", False),
]


def matches_mask(labels, expected=MASK):
    """Compare up to a swap of the two classes."""
    return abs(((labels == labels.flat[-1]) == expected).mean() - 0.5) > 0.49


def make_nodata_tags(value):
    return [(42113, "s", 0, str(value), True)]


@pytest.fixture(params=NODATA_CASES, ids=str)
def noisy_tiff(shell, request):
    """Write x.tif with nodata in MARGIN, and return its samples."""
    value, dtype, is_tagged = request.param
    samples = np.where(MARGIN, value, scenes.add_noise(STEPS, 10).astype(float)).astype(dtype)
    tifffile.imwrite("x.tif", samples, extratags=make_nodata_tags(value) if is_tagged else [])
    return samples


def test_denoise_ignores_and_preserves_nodata(shell, noisy_tiff):
    assert shell.run_json("denoise x.tif -o o.tif --preview p.png")["sigma"] == pytest.approx(10, rel=0.15)
    actual = tifffile.imread("o.tif")
    assert np.array_equal(actual[MARGIN], noisy_tiff[MARGIN], equal_nan=True)
    assert scenes.compute_psnr(actual[~MARGIN], STEPS[~MARGIN]) > 38


def test_segment_ignores_and_tags_nodata(shell, noisy_tiff):
    shell("segment x.tif --classes 2 -o o.tif --preview p.png")
    with tifffile.TiffFile("o.tif") as file:
        labels = file.asarray()
        assert np.array_equal(labels == file.pages[0].nodata, MARGIN)
    is_checked = ~MARGIN & np.isin(STEPS, (60, 190))
    assert matches_mask(labels[is_checked], STEPS[is_checked] == 60)


def make_images_with_sentinels():
    """Return an image with two sentinel values, and the equivalent masked array."""
    image = np.where(MARGIN, -9999, DISC[..., 0].astype(np.int16))
    image[0] = -32768
    return image, np.ma.masked_array(np.where(image < 0, -500, image), image < 0)


def test_segment_excludes_sentinels_and_masked_pixels():
    image, masked = make_images_with_sentinels()
    for source in (image, masked):
        labels = mrfcli.segment(source, classes=2)
        assert np.array_equal(labels == 255, image < 0)
        assert matches_mask(labels[image >= 0], MASK[image >= 0])


def test_denoise_preserves_mask_of_masked_array():
    _, masked = make_images_with_sentinels()
    assert np.array_equal(mrfcli.denoise(masked).mask, masked.mask)


@pytest.mark.parametrize("options", [{"classes": 2}, {"box": scenes.BOX}, {"scribbles": scenes.make_scribbles()}])
@pytest.mark.parametrize("level", [4095, 65535])
def test_segment_does_not_mistake_saturated_object_for_nodata(options, level):
    image = np.where(MASK, level, scenes.add_noise(np.full(MASK.shape, 100), 5).astype("u2"))
    assert matches_mask(mrfcli.segment(image, **options))


def test_binary_mask_output_marks_nodata_on_mask_page(shell):
    is_nodata = np.hypot(*np.indices(MASK.shape) - 35) < 3
    tifffile.imwrite("x.tif", np.where(is_nodata[..., None], 0, DISC), extratags=make_nodata_tags(0))
    scenes.save_image("truth.png", MASK)
    shell("segment x.tif --box 14,6,66,54 -o o.tif")
    assert np.array_equal(tifffile.imread("o.tif", key=1), ~is_nodata)
    assert shell.run_json("eval segment o.tif truth.png")["scores"]["iou"] == 1


def make_transparent_margin(hidden_level):
    return np.dstack([np.where(MARGIN[..., None], hidden_level, DISC), np.where(MARGIN, 0, 255)]).astype("u1")


@pytest.mark.parametrize("options", [{"classes": 2}, {"box": (0, 0, 66, 54)}, {"color_prior": "chan-vese"}])
def test_segment_ignores_colors_of_transparent_pixels(options):
    over_black, over_white = (mrfcli.segment(make_transparent_margin(level), **options) for level in (0, 255))
    assert np.array_equal(over_black, over_white)
    assert matches_mask(over_black[~MARGIN], MASK[~MARGIN])


def test_denoise_ignores_and_preserves_transparent_pixels():
    over_black, over_white = (mrfcli.denoise(make_transparent_margin(level)) for level in (0, 255))
    assert np.array_equal(over_black[~MARGIN], over_white[~MARGIN])
    assert np.array_equal(over_white[MARGIN], make_transparent_margin(255)[MARGIN])


def test_stereo_intensity_range_ignores_outliers():
    left, right = scenes.make_stereo_pair()
    left = left.astype(np.uint16) * 2 + 7800
    left[5, 5], left[9, 9], left[:, 50] = 0, 65535, 16383
    assert (abs(mrfcli.stereo(left, right, cost="birchfield-tomasi")[:, 60:] - 6) < 1).mean() > 0.97


def test_stereo_accepts_views_of_different_bit_depths():
    left, right = scenes.make_stereo_pair()
    assert (abs(mrfcli.stereo(left.astype(np.uint16) * 16, right, cost="birchfield-tomasi") - 6) < 1).mean() > 0.97


def test_segment_intensity_range_ignores_outliers():
    image = DISC[..., 0].astype(np.uint16) + 1000
    image[1, 1] = 60_000
    assert matches_mask(mrfcli.segment(image, box=scenes.BOX))


def test_stereo_marks_nodata_as_unknown(shell):
    is_nodata = np.add(*np.indices((60, 160))) < 50
    geo_tags = [(33550, 12, 3, (30, 30, 0), True), (33922, 12, 6, (0, 0, 0, 5e5, 4e6, 0), True)]
    geo_tags.append((34735, 3, 4, (1, 1, 0, 0), True))
    for name, view in zip("lr", scenes.make_stereo_pair(), strict=True):
        tifffile.imwrite(f"{name}.tif", np.where(is_nodata, np.nan, view).astype("f4"), extratags=geo_tags)
    shell("stereo l.tif r.tif -o d.tif --validity v.png --preview p.png")
    disparity = tifffile.imread("d.tif")
    assert np.array_equal(np.isinf(disparity), is_nodata)
    assert (abs(disparity[~is_nodata] - 6) < 1).mean() > 0.97
    assert not scenes.load_image("v.png")[is_nodata].any()
