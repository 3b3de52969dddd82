import numpy as np
import pytest
from scipy import ndimage

from mrfcli.imaging import resampling

VOLUME = np.random.default_rng(0).random((5, 7, 8), np.float32)
FACTORS = (2, 3, 4)
REGION = np.s_[1:8, 4:20, 5:31]


def test_downsample_pads_incomplete_blocks_with_edge():
    expected = np.pad(VOLUME, ((0, 1), (0, 2), (0, 0)), "edge").reshape(3, 2, 3, 3, 2, 4).mean((1, 3, 5))
    assert np.allclose(resampling.downsample(VOLUME, FACTORS), expected)


def test_upsample_region_repeats_pixels():
    expected = np.kron(VOLUME, np.ones(FACTORS))[REGION]
    assert np.array_equal(resampling.upsample_region(VOLUME, FACTORS, REGION), expected)


def test_sample_block_centers_inverts_upsample():
    upsampled = resampling.upsample(VOLUME, FACTORS, (9, 20, 29))
    assert np.array_equal(resampling.sample_block_centers(upsampled, FACTORS), VOLUME)


@pytest.mark.parametrize("factors", [FACTORS, (1.6, 3, 4.5)])
def test_interpolate_region_matches_scipy(factors):
    expected = ndimage.zoom(VOLUME, factors, order=1, mode="nearest", grid_mode=True)[REGION]
    assert np.allclose(resampling.interpolate_region(VOLUME, factors, REGION), expected, atol=1e-6)


def test_interpolate_region_rounds_signed_integers():
    actual = resampling.interpolate_region(np.array([0, 3], np.int32), [2], np.s_[0:4,])
    assert (actual.dtype, actual.tolist()) == (np.int32, [0, 1, 2, 3])


def test_resize_nearest_samples_pixel_centers():
    assert resampling.resize_nearest(np.arange(9), (3,)).tolist() == [1, 4, 7]


def test_subsample_visits_every_column_of_even_width():
    columns = np.indices((1000, 8))[1]
    actual = resampling.subsample(columns, 1000)
    assert actual.size <= 1000
    assert set(actual) == set(range(8))


def test_subsample_along_axis_keeps_other_axes():
    assert np.array_equal(resampling.subsample(VOLUME, 100, axis=-2), VOLUME[:, ::3])
