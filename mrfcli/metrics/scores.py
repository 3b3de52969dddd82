"""Score disparity maps and restored images against the ground truth, and render their error maps."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Mask
from mrfcli.assumptions import record_assumption
from mrfcli.errors import InputError
from mrfcli.imaging.filters import blur_gaussian
from mrfcli.imaging.intensity import infer_white_level
from mrfcli.imaging.previews import render_heat_map
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.resampling import subsample
from mrfcli.runtime.tiling import make_tile

BAD_PIXEL_THRESHOLDS = (0.5, 1.0, 2.0, 3.0, 4.0)
ERROR_BIN_EDGES = (0.5, 1.0, 2.0, 4.0)
_BIN_COLORS = [(49, 84, 159), (145, 191, 219), (254, 224, 144), (244, 109, 67), (165, 0, 38)]  # by increasing error
ERROR_COLORS = np.array([*_BIN_COLORS, (0, 0, 0)], np.uint8)  # index -1 is for unscored pixels
MAX_PSNR = 100.0  # replaces infinity, which JSON lacks
SSIM_SIGMA, SSIM_RADIUS = 1.5, 5
TILE_SAMPLES = 1 << 18
FULL_RANGE_DTYPES = (np.uint8, np.uint16, np.bool_)  # the dtype gives the white level


class Scores(NamedTuple):
    values: dict[str, Any]
    render_error_map: Callable[[], Array]
    tallies: Mapping[str, Any] = frozendict()  # the pixel counts for `aggregate_scores`


def require_scored_pixels(scored: Mask) -> None:
    if not scored.any():
        raise InputError("no pixel can be scored: the ground truth is unknown or masked everywhere")


def score_disparity(result: Floats, truth: Floats, mask: Mask, visible: Mask | None = None) -> Scores:
    """Return bad-pixel percentages. A missing estimate counts as bad, and is excluded from the mean error."""
    scored = mask & np.isfinite(truth)
    require_scored_pixels(scored)
    expected = np.where(scored, truth, 0)
    error = np.where(np.isfinite(result), abs(result - expected), np.inf)
    subsets = {"": scored} if visible is None else {"": scored, "visible_": scored & visible}
    values: dict[str, float] = {}
    tallies = {}
    for prefix, subset in subsets.items():
        if (errors := error[subset]).size:
            finite_errors = errors[errors < np.inf]
            values |= {f"{prefix}bad_{limit}": 100 * float((errors > limit).mean()) for limit in BAD_PIXEL_THRESHOLDS}
            values[f"{prefix}d1"] = 100 * float(((errors > 3) & (errors > 0.05 * abs(expected[subset]))).mean())
            values[f"{prefix}mean_error"] = float(finite_errors.sum() / max(finite_errors.size, 1))
            tallies[f"{prefix}pixels"] = errors.size
    return Scores(values, lambda: ERROR_COLORS[np.where(scored, np.searchsorted(ERROR_BIN_EDGES, error), -1)], tallies)


def score_image(result: Raster, truth: Raster, mask: Mask, white_level: float | None = None) -> Scores:
    """Return PSNR and SSIM over all slices and channels, with each image divided by its white level."""
    channels = result.values.shape[-1], truth.values.shape[-1]
    if channels[0] != channels[1] and 1 not in channels:
        raise InputError(f"the result has {channels[0]} channels, but the ground truth has {channels[1]}")
    scored = mask[..., None] & ~truth.find_missing() & ~result.find_nodata()
    actual, expected, scored = np.broadcast_arrays(result.values, truth.values, scored)
    require_scored_pixels(scored)
    if actual.dtype.kind == "f" and not np.isfinite(actual[scored]).all():
        raise InputError("the result holds NaN or inf where the ground truth is known")
    actual_white = expected_white = white_level or _get_white_level(truth, expected[scored])
    if not white_level and expected.dtype not in FULL_RANGE_DTYPES:
        reason = f"the ground truth is {expected.dtype}, which has no white level"
        record_assumption("truth_white", expected_white, reason)
    is_same_scale = actual.dtype.kind == "f" and (expected.dtype.kind == "f" or _compute_peak(actual[scored]) > 2)
    if not (is_same_scale or actual.dtype == expected.dtype):
        actual_white = _get_white_level(result, actual[scored])

    *stack_shape, height, width, channel_count = actual.shape
    tile_rows = max(TILE_SAMPLES // (width * channel_count), 4 * SSIM_RADIUS)
    interior = (slice(SSIM_RADIUS, -SSIM_RADIUS),) * 2
    error_map = np.zeros(actual.shape[:-1], np.float32)
    error_sum = 0.0
    ssim_totals = np.zeros((2, 2))  # (sum, count) where the SSIM window fits in the image, and (sum, count) everywhere
    for index, start in product(np.ndindex(*stack_shape), range(0, height, tile_rows)):
        tile = make_tile((slice(start, min(start + tile_rows, height)),), SSIM_RADIUS, (height,))
        is_scored = scored[index][tile.window]
        actual_tile = np.where(is_scored, actual[index][tile.window], 0) / np.float64(actual_white)
        expected_tile = np.where(is_scored, expected[index][tile.window], 0) / np.float64(expected_white)
        squared_errors = ((actual_tile - expected_tile) ** 2)[tile.inner]
        error_map[index][tile.core] = squared_errors.mean(2)
        error_sum += squared_errors.sum()
        is_interior = np.zeros_like(is_scored)
        is_interior[interior] = is_scored[interior]
        ssim = _compute_ssim_map(actual_tile, expected_tile)[tile.inner]
        ssim_totals += [(ssim[part].sum(), part.sum()) for part in (is_interior[tile.inner], is_scored[tile.inner])]
    mse = error_sum / np.count_nonzero(scored)
    psnr = min(-10 * float(np.log10(mse)), MAX_PSNR) if mse else MAX_PSNR
    ssim_sum, ssim_count = ssim_totals[0 if ssim_totals[0, 1] else 1]
    values = {"psnr": psnr, "ssim": float(ssim_sum / ssim_count)}
    is_shown = scored.any(-1).reshape(-1, width, 1)
    return Scores(values, lambda: render_heat_map(np.sqrt(error_map.reshape(-1, width)), 0, 4 * mse**0.5) * is_shown)


def _get_white_level(raster: Raster, samples: Array) -> float:
    stated = raster.metadata.white_level  # an 8-bit PNM was already rescaled to 255
    if stated and samples.itemsize > 1:
        return stated
    if samples.dtype in FULL_RANGE_DTYPES:
        return infer_white_level(samples)
    peak = _compute_peak(samples)
    white_level = infer_white_level(np.array([peak]))
    return peak if 2 < peak < white_level / 4 else white_level  # a conventional level far above would raise the scores


def _compute_peak(samples: Array) -> float:
    """Return the largest magnitude of `samples`, without the brightest thousandth."""
    magnitudes = abs(subsample(samples, TILE_SAMPLES).astype(np.float64))
    return float(np.quantile(magnitudes, 0.999, method="lower") or magnitudes.max())


def _compute_ssim_map(first: Floats, second: Floats) -> Floats:
    """Return the SSIM of each sample, as Wang et al. (2004) define it, with an 11 x 11 Gaussian window."""
    first_mean, second_mean = blur_gaussian(first, SSIM_SIGMA), blur_gaussian(second, SSIM_SIGMA)
    mean_product = first_mean * second_mean
    mean_squares = first_mean**2 + second_mean**2
    covariance = blur_gaussian(first * second, SSIM_SIGMA) - mean_product
    variance_sum = blur_gaussian(first**2 + second**2, SSIM_SIGMA) - mean_squares
    numerator = (2 * mean_product + 0.01**2) * (2 * covariance + 0.03**2)
    return np.asarray(numerator / ((mean_squares + 0.01**2) * (variance_sum + 0.03**2)))
