"""Colored point clouds as binary PLY files."""

import numpy as np

from mrfcli.arrays import Array, Floats


def encode_ply(points: Floats, colors: Array) -> bytes:
    """Encode (N, 3) `points` with their (N, 3) uint8 `colors`."""
    vertices = np.empty(len(points), [("position", "<f4", 3), ("color", "u1", 3)])
    vertices["position"], vertices["color"] = points, colors
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    header += [f"property float {axis}" for axis in "xyz"]
    header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
    return "\n".join([*header, "end_header\n"]).encode() + vertices.tobytes()
