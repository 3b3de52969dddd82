import numpy as np
from scipy import ndimage

from mrfcli.imaging.warping import make_warp_map, warp_image

IMAGE = np.random.default_rng(0).random((9, 12, 2), np.float32)


COORDINATES = make_warp_map(IMAGE.shape[:2], lambda rows, columns: (rows + 0.25, columns - 1.75))


def test_warp_image_matches_scipy():
    expected = ndimage.shift(IMAGE, (-0.25, 1.75, 0), order=1, mode="nearest")
    assert np.allclose(warp_image(IMAGE, None, COORDINATES)[0], expected, atol=1e-6)


def test_warp_image_marks_pixels_without_valid_source():
    nodata = np.zeros(IMAGE.shape[:2], bool)
    nodata[4, 5] = True
    expected = np.zeros_like(nodata)
    expected[:, :2] = expected[3:5, 6:8] = True
    assert np.array_equal(warp_image(IMAGE, nodata, COORDINATES)[1], expected)
