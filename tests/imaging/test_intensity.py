import numpy as np
import pytest

from mrfcli.imaging.intensity import compute_robust_range, infer_white_level, normalize_to_uint8

RAMP = np.tile(np.arange(200, dtype=np.uint16), (60, 1))[..., None]
NONE_MISSING = np.zeros(RAMP.shape, bool)


@pytest.mark.parametrize(("maximum", "expected"), [(1.2, 1), (200.0, 255), (4000.0, 65535), (1e6, 1e6)])
def test_infer_white_level_of_floats(maximum, expected):
    assert infer_white_level(np.array([0, maximum, np.inf])) == expected


def test_compute_robust_range_ignores_hot_pixels():
    image = RAMP.copy()
    image[::7, ::7] = 60000
    assert compute_robust_range(image, NONE_MISSING) == pytest.approx((0, 199), abs=2)


def test_compute_robust_range_ignores_missing_samples():
    assert compute_robust_range(RAMP, RAMP >= 100) == pytest.approx((0, 99), abs=2)


def test_normalize_to_uint8_divides_full_range_by_white_level():
    assert np.array_equal(normalize_to_uint8(RAMP * 257)[0], RAMP)


def test_normalize_to_uint8_stretches_narrow_range():
    assert np.ptp(normalize_to_uint8(RAMP + 5000)[0]) > 200


def test_normalize_to_uint8_shares_mapping_within_dtype():
    first, second = normalize_to_uint8(RAMP, RAMP + 100)
    assert np.array_equal(first[:, 100:], second[:, :100])


def test_normalize_to_uint8_stretches_to_range_of_uint8_image():
    expected, actual = normalize_to_uint8(RAMP.astype(np.uint8), RAMP * 3 + 5000)
    assert np.array_equal(actual, expected)
