"""Restoring windows with one shared model."""

import pickle

import numpy as np
import pytest
import scenes

from mrfcli.runtime.tiling import make_tiles
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.denoise.frame import HALOS, restore_frame, restore_window
from mrfcli.tasks.denoise.frame_model import NoisyFrame, estimate_frame_model

CLEAN = scenes.load_image(scenes.SAMPLE_DATA / "camera.png")[100:228, 100:400]
CONFIG = DenoiseConfig()


def make_frame(image):
    return NoisyFrame(image[None], np.ones(image.shape, bool), np.zeros(image.shape, bool), None)


@pytest.mark.parametrize("scale", [np.uint8(1), np.float32(0.01)])
def test_restore_window_matches_whole_frame(scale):
    noisy = scenes.add_noise(CLEAN, 20) * scale
    model = pickle.loads(pickle.dumps(estimate_frame_model(make_frame(noisy), CONFIG)[0]))
    actual = np.empty_like(noisy)
    for tile in make_tiles(noisy.shape, (128, 150), HALOS[2]):
        actual[tile.core] = restore_window(make_frame(noisy[tile.window]), model, CONFIG).array[0][tile.inner]
    expected = restore_frame(make_frame(noisy), CONFIG).array[0]
    assert scenes.compute_psnr(actual / scale, CLEAN) == pytest.approx(
        scenes.compute_psnr(expected / scale, CLEAN), abs=0.05
    )


def test_restore_window_handles_levels_that_the_sample_lacked():
    model, _ = estimate_frame_model(make_frame(np.zeros((32, 32), np.uint8)), CONFIG)
    window = make_frame(scenes.add_noise(CLEAN[:64, :64], 20))
    assert np.array_equal(restore_window(window, model, CONFIG).array, restore_frame(window, CONFIG).array)
