"""Nodata samples: those that equal a declared value, or a conventional sentinel far from all other samples."""

import math

import numpy as np

from mrfcli.arrays import Array, Mask
from mrfcli.assumptions import record_assumption
from mrfcli.imaging.intensity import compute_robust_range

MAX_DATA_MAGNITUDE = 1e30
# 0, 32767 and 65535 are absent: black and white are data.
SENTINELS = (-999, -9999, -99999, -999999, -32767, -32768, -(2**31), 9999, 99999, 2**31 - 1, 2**32 - 1)
MIN_SENTINEL_GAP = 0.25  # as a fraction of the robust range of the other samples


def match_nodata_value(values: Array, nodata_value: float, is_color: bool = False) -> Mask:
    """Mark the samples of (..., C) `values` that equal `nodata_value`."""
    if math.isnan(nodata_value):
        return np.isnan(values)
    if values.dtype.kind == "f" and math.isfinite(nodata_value):  # the tag is text, often more precise than the dtype
        max_float = float(np.finfo(values.dtype).max)
        nodata_value = min(max(nodata_value, -max_float), max_float)
        if abs(nodata_value) > MAX_DATA_MAGNITUDE:
            return np.asarray(values * np.sign(nodata_value).astype(values.dtype) >= 0.99 * abs(nodata_value))
    is_nodata: Mask = values == nodata_value
    if is_color and values.dtype.kind == "u":  # a color that matches in only some channels is valid data
        is_nodata[..., :3] = is_nodata[..., :3].all(-1, keepdims=True)
    return is_nodata


def match_sentinels(values: Array) -> Mask:
    """Mark the conventional nodata values and infinities, whatever the other samples are."""
    return np.isin(values, SENTINELS) | (abs(values) > np.float64(MAX_DATA_MAGNITUDE))


def infer_sentinels(values: Array) -> tuple[float, ...]:
    """Return the conventional nodata values that lie far outside the other samples of (..., H, W, C) `values`."""
    if (
        values.itemsize == 1
        or not match_sentinels(np.r_[np.fmin.reduce(values, None), np.fmax.reduce(values, None)]).any()
    ):
        return ()
    is_finite, is_candidate = np.isfinite(values), match_sentinels(values)
    if not (data := values[is_finite & ~is_candidate]).size:
        return ()
    low, high = compute_robust_range(*(array.reshape(-1, *values.shape[-2:]) for array in (values, is_candidate)))
    margin = MIN_SENTINEL_GAP * (high - low) or MAX_DATA_MAGNITUDE  # beside a constant, a sentinel is a second level
    candidates = np.unique(values[is_finite & is_candidate]).tolist()
    minimum, maximum = float(data.min()), float(data.max())
    sentinels = tuple(value for value in candidates if not minimum - margin <= value <= maximum + margin)
    for value in sentinels[: len(SENTINELS)]:
        record_assumption("nodata", value, f"the untagged value {value:g} is far from the others, {low:g} to {high:g}")
    return sentinels
