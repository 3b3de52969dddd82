"""Inputs whose noise is not additive, stationary and Gaussian, or whose structure resembles noise."""

import numpy as np
import pytest
import scenes
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter, shift, uniform_filter

import mrfcli

GRAY = scenes.load_image(scenes.SAMPLE_DATA / "camera.png")[100:228, 200:328]
ROWS, COLUMNS = np.indices(GRAY.shape)


def compute_rmse(actual, expected):
    return np.sqrt(np.mean(np.square(np.subtract(actual, expected, dtype=float))))


def render_text(left, font_size=12):
    page = Image.new("L", (260, 160), 255)
    for top in range(0, 160, font_size + 3):
        ImageDraw.Draw(page).text((left - top % 17, top), "Invoice 2041: 17 items at 3.14. " * 3, font_size=font_size)
    return np.asarray(page)


@pytest.mark.parametrize("is_photon_noise", [False, True])
def test_denoise_lowers_relative_error_at_high_dynamic_range(is_photon_noise):
    rng, expected = np.random.default_rng(0), 5 * 2 ** (gaussian_filter(GRAY / 255, 1) * 14)
    noisy = (rng.poisson(expected) if is_photon_noise else rng.normal(expected, 0.05 * expected)).astype(np.float32)
    result = mrfcli.run_denoise(noisy)
    assert result.report["noise_model"]["kind"] == "multiplicative"
    assert compute_rmse(result.array / expected, 1) < 0.8 * compute_rmse(noisy / expected, 1)


@pytest.mark.parametrize("exponent", [0.5, 1])
def test_denoise_beats_mean_filter_on_correlated_speckle_at_equal_mean(exponent):
    fields = gaussian_filter(np.random.default_rng(0).normal(size=(2, 192, 192)), 0.6, axes=(1, 2))
    reflectivity = np.kron([[1, 9, 3], [20, 2, 12], [5, 30, 1]], np.ones((64, 64)))
    noisy = (reflectivity * np.square(fields).sum(0)) ** exponent
    actual = mrfcli.denoise(noisy)
    error, baseline = (np.log(image / reflectivity**exponent).std() for image in (actual, uniform_filter(noisy, 5)))
    assert error < baseline
    assert actual.mean() == pytest.approx(noisy.mean(), rel=0.03)


def test_denoise_removes_noise_that_varies_with_position():
    expected = gaussian_filter(GRAY * 1.0, 1.5)
    noisy = np.random.default_rng(0).normal(expected, 4 + COLUMNS / 5)
    result = mrfcli.run_denoise(noisy)
    assert not result.report["noise_model"]["stationary"]
    for region in (np.s_[:, :24], np.s_[:, -24:]):
        assert compute_rmse(result.array[region], expected[region]) < 0.5 * compute_rmse(
            noisy[region], expected[region]
        )


def test_denoise_removes_noise_that_varies_with_slice():
    expected = np.broadcast_to(gaussian_filter(GRAY[:64, :64] * 1.0, 2), (8, 64, 64))
    noisy = np.random.default_rng(0).normal(expected, np.linspace(5, 40, 8)[:, None, None])
    assert compute_rmse(mrfcli.denoise(noisy, axes="ZYX")[-1], expected[-1]) < 10


def test_denoise_gains_from_adjacent_time_points():
    scene = scenes.make_cells()[:64, :64] * 30 + 1
    expected = np.stack([shift(scene, 0.2 * time, order=1, mode="nearest") for time in range(6)])
    noisy = np.random.default_rng(0).poisson(expected).astype(np.float32)
    independent = [mrfcli.denoise(frame) for frame in noisy]
    assert compute_rmse(mrfcli.denoise(noisy, axes="TYX"), expected) < 0.85 * compute_rmse(independent, expected)


def test_denoise_keeps_unrelated_time_points_independent():
    series = scenes.add_noise(np.stack([GRAY, GRAY[::-1].T]), 10)
    assert np.array_equal(mrfcli.denoise(series, axes="TYX")[1], mrfcli.denoise(series[1]))


def test_denoise_keeps_bayer_mosaic_and_warns():
    sensor = scenes.load_image(scenes.SAMPLE_DATA / "astronaut.png")[20:148, 130:258] * [8, 16, 10] + 256
    expected = sensor[ROWS, COLUMNS, ROWS % 2 + COLUMNS % 2]
    noisy = np.random.default_rng(0).normal(expected, 10).round().astype(np.uint16)
    with pytest.warns(match="does not look like noise"):
        assert np.array_equal(mrfcli.denoise(noisy), noisy)


@pytest.mark.parametrize("tones", [GRAY, GRAY // 3 + 168])
def test_residual_check_keeps_halftone_and_warns(tones):
    halftone = np.asarray(Image.fromarray(tones).convert("1"))
    with pytest.warns(match="does not look like noise"):
        assert np.array_equal(mrfcli.denoise(halftone), halftone)


def test_denoise_binary_lowers_error_of_unrelated_pages():
    expected = np.stack([np.roll(render_text(-13 * page), 7 * page, 0) > 140 for page in range(3)])
    noisy = expected ^ (np.random.default_rng(0).random(expected.shape) < 0.02)
    assert (mrfcli.denoise(noisy, axes="ZYX") != expected).mean() < (noisy != expected).mean()


def test_denoise_lowers_error_of_dense_small_text():
    expected = render_text(0, font_size=9) * 0.7 + 40
    noisy = scenes.add_noise(expected, 5)
    assert compute_rmse(mrfcli.denoise(noisy), expected) < compute_rmse(noisy, expected)


def test_denoise_keeps_holes_of_depth_map():
    rng, expected = np.random.default_rng(0), 1500 + 5 * ROWS + 400 * (COLUMNS > 60)
    is_hole = gaussian_filter(rng.normal(size=GRAY.shape), 1) > 0.4
    actual = mrfcli.denoise((rng.normal(expected, 15) * ~is_hole).astype(np.uint16))
    assert not actual[is_hole].any()
    assert compute_rmse(actual[~is_hole], expected[~is_hole]) < 8
