"""Disparity and depth maps: floats with inf for unknown pixels, or scaled integers with 0 for them."""

from pathlib import Path

import numpy as np

from mrfcli.arrays import Floats
from mrfcli.errors import InputError
from mrfcli.formats.annotations.label_encoding import get_gray_levels
from mrfcli.formats.images.reader import read_raster
from mrfcli.formats.images.writer import encode_raster
from mrfcli.imaging.nodata import match_sentinels
from mrfcli.imaging.raster import Raster

KITTI_SCALE = 256
MAX_DEPTH_MILLIMETERS = 65535


def read_disparity(path: Path, scale: float | None = None) -> Floats:
    """Return the values divided by `scale`, with inf where unknown. `scale` defaults to KITTI's for uint16, else 1."""
    raster = read_raster(path)
    if raster.is_stack or (values := get_gray_levels(raster)) is None:
        raise InputError(f"{path}: is a {'stack' if raster.is_stack else 'color image'}, not a disparity map")
    is_unknown = values == 0 if values.dtype.kind == "u" else match_sentinels(values)
    is_known = ~(is_unknown | raster._replace(sentinels=()).find_missing()[..., 0])
    return np.where(is_known, values / (scale or (KITTI_SCALE if values.dtype == np.uint16 else 1)), np.inf)


def check_disparity_range(path: Path, minimum: float, maximum: float) -> None:
    if path.suffix.lower() == ".png" and not 0 <= minimum <= maximum < 256:
        raise InputError(f"{path}: a KITTI PNG holds disparities 0 to 255, not {minimum:g} to {maximum:g}; use .pfm")


def encode_disparity(path: Path, raster: Raster) -> bytes:
    disparity = raster.values
    if path.suffix.lower() != ".png":
        return encode_raster(path, raster._replace(values=disparity.astype(np.float32)))
    is_known = np.isfinite(disparity)
    check_disparity_range(path, disparity.min(initial=0, where=is_known), disparity.max(initial=0, where=is_known))
    values = np.where(is_known, np.rint(disparity * KITTI_SCALE).clip(1, 65535), 0)  # 0 would mean unknown
    return encode_raster(path, raster.make_scalar_map(values[..., 0].astype(np.uint16)))


def encode_depth(path: Path, millimeters: Raster) -> bytes:
    """Encode `millimeters` as uint16, with 0 for depths that are unknown or out of range."""
    values = np.rint(millimeters.values[..., 0])
    values = np.where(values <= MAX_DEPTH_MILLIMETERS, values, 0).astype(np.uint16)
    return encode_raster(path, millimeters.make_scalar_map(values))
