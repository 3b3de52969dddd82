import struct
from pathlib import Path

import numpy as np
import scenes

from mrfcli.formats.images.disparity import encode_disparity, read_disparity
from mrfcli.imaging.raster import make_raster


def test_read_disparity_flips_pfm_rows_and_ignores_scale_magnitude(shell):
    Path("big.pfm").write_bytes(b"Pf\n1 2\n0.5\n" + struct.pack(">2f", 1.5, np.inf))
    assert read_disparity(Path("big.pfm")).tolist() == [[np.inf], [1.5]]


def test_encode_disparity_writes_pfm_bottom_row_first():
    actual = encode_disparity(Path("a.pfm"), make_raster(np.array([[2.0], [1.5]])))
    assert actual.endswith(b"-1.0\n" + struct.pack("<2f", 1.5, 2))


def test_encode_disparity_keeps_zero_valid_in_kitti_png(shell):
    Path("d.png").write_bytes(encode_disparity(Path("d.png"), make_raster(np.array([[0, 1.5, np.inf]]))))
    assert scenes.load_image("d.png").tolist() == [[1, 384, 0]]
