"""Denoising of volumes and time series."""

import numpy as np
import scenes

import mrfcli

VOLUME, BALL, _ = scenes.make_ball()


def test_denoise_treats_time_points_independently():
    series = np.stack([VOLUME, scenes.make_ball(radius=7)[0]])
    expected = mrfcli.denoise(series[1], axes="ZYX")
    assert np.array_equal(mrfcli.denoise(series, axes="TZYX")[1], expected)


def test_denoise_volume_gains_1_db_over_independent_slices():
    z, y, x = np.indices(VOLUME.shape)
    clean = 100 + 50 * BALL + 20 * np.sin(z / 3 + y / 2) * np.cos(x / 2)
    noisy = scenes.add_noise(clean, 15)
    independent = np.stack([mrfcli.denoise(plane) for plane in noisy])
    assert scenes.compute_psnr(mrfcli.denoise(noisy, axes="ZYX"), clean) > scenes.compute_psnr(independent, clean) + 1


def test_denoise_binary_volume_removes_bit_flips():
    is_flipped = np.random.default_rng(0).random(BALL.shape) < 0.05
    actual = mrfcli.denoise(BALL ^ is_flipped, axes="ZYX")
    dice = 2 * (actual & BALL).sum() / (actual.sum() + BALL.sum())
    assert dice > 0.97
