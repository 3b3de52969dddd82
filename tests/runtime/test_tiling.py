import numpy as np
import pytest
from scipy import ndimage

from mrfcli.runtime.tiling import make_tile, make_tiles


@pytest.mark.parametrize("shape", [(1,), (17, 9), (5, 12, 7)])
def test_make_tiles_with_halo_reproduces_whole_filter(shape):
    source = np.random.default_rng(0).integers(100, size=shape)
    actual = np.zeros_like(source)
    for tile in make_tiles(shape, [4] * len(shape), halo=1):
        actual[tile.core] += ndimage.maximum_filter(source[tile.window], 3)[tile.inner]
    np.testing.assert_array_equal(actual, ndimage.maximum_filter(source, 3))


def test_make_tile_clips_asymmetric_halo():
    assert make_tile(np.s_[2:4, 5:8], [(5, 0), 3], (10, 9)).window == np.s_[0:4, 2:9]
