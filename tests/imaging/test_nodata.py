import numpy as np
import pytest

from mrfcli.imaging.nodata import infer_sentinels, match_nodata_value


def make_heights():
    return np.random.default_rng(0).uniform(100, 300, (20, 30, 1)).astype(np.float32)


@pytest.mark.parametrize("sentinel", [-999, -9999, -32768, 9999, -(2.0**127)])
def test_infer_sentinels_finds_conventional_value(sentinel):
    values = make_heights()
    values[5, 5], values[6, 6] = sentinel, np.nan
    assert infer_sentinels(values) == (sentinel,)


def test_infer_sentinels_finds_value_beside_wide_range():
    values = make_heights() * 30 - 3000
    values[:5] = -9999
    assert infer_sentinels(values) == (-9999,)


@pytest.mark.parametrize(("level", "dtype"), [(65535, "u2"), (65535, "f4"), (32767, "i2"), (0, "u2")])
def test_infer_sentinels_keeps_white_and_black(level, dtype):
    values = (make_heights() + 5000).astype(dtype)
    values[:5] = level
    assert infer_sentinels(values) == ()


def test_infer_sentinels_keeps_clipped_end_of_range():
    assert infer_sentinels((make_heights() * -4).clip(-999)) == ()


def test_match_nodata_value_requires_all_color_channels():
    values = np.array([[[0, 0, 0], [0, 9, 0]]], np.uint8)
    assert match_nodata_value(values, 0, True).tolist() == [[[True] * 3, [False] * 3]]
