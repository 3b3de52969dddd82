"""The robust intensity range of an image, and conversion to the 8-bit scale in which task parameters are defined."""

import numpy as np

from mrfcli.arrays import Array, Floats, Mask
from mrfcli.runtime.threads import map_ranges

SAMPLE_COUNT = 1 << 20
SAMPLES_PER_TASK = 1 << 16
TAIL_FRACTION = 0.001  # the fraction of samples that the robust range excludes at each end
HEADROOM = 0.1  # the fraction of the robust range that a stretch leaves free at each end
MIN_UNSTRETCHED_LEVELS = 64  # an image of higher bit depth is stretched if it would span fewer 8-bit levels
MIN_OUTLIER_GAP = 4  # an extreme value is isolated if it is this many ranges of the other values away from them
OUTLIER_CLAMP_GAP = 2  # the gap, in the same unit, to which an isolated value is clamped

Interval = tuple[float, float]


def infer_white_level(image: Array) -> float:
    """Return the maximum of uint8 or uint16. For other dtypes, return the first of 1, 255 and 65535 that fits."""
    if image.dtype in (np.uint8, np.uint16):
        return float(np.iinfo(image.dtype).max)
    max_magnitude = float(np.abs(image[np.isfinite(image)].astype(np.float64)).max(initial=0))
    return next((level for level in (1.0, 255.0, 65535.0) if max_magnitude <= 2 * level), max_magnitude)


def compute_robust_range(image: Array, missing: Mask) -> Interval:
    """Return the range of an (H, W, C) `image` without hot pixels, small extreme clusters or an isolated value."""
    blocks = _sample_2x2_blocks(image)
    is_valid = np.isfinite(blocks).all(0) & ~_sample_2x2_blocks(missing).any(0)
    # A single hot pixel does not change the minimum of its block, nor a dead pixel the maximum.
    maxima, minima = (np.sort(extrema[is_valid].astype(np.float64)) for extrema in (blocks.max(0), blocks.min(0)))
    if maxima.size:
        low, high = -_compute_robust_maximum(-maxima[::-1]), _compute_robust_maximum(minima)
        if low < high:
            return low, high
    known = image[np.isfinite(image) & ~missing]
    return (float(known.min()), float(known.max())) if known.size else (0, 0)


def _sample_2x2_blocks(image: Array) -> Array:
    """Return the 2 x 2 blocks of a subset of the rows, with each block's pixels along a new first axis."""
    top_rows = np.arange(0, len(image), 2 * (1 + image.size // SAMPLE_COUNT))
    rows = image[np.stack([top_rows, np.minimum(top_rows + 1, len(image) - 1)])]
    return np.concatenate([rows[:, :, :-1], rows[:, :, 1:]]) if image.shape[1] > 1 else rows


def _compute_robust_maximum(ascending: Floats) -> float:
    maximum = ascending[-1 - int(TAIL_FRACTION * len(ascending))]
    smaller = ascending[: np.searchsorted(ascending, maximum)]
    if len(smaller) > 100 * TAIL_FRACTION * len(ascending):
        low, high = smaller[int(TAIL_FRACTION * len(smaller))], smaller[-1 - int(TAIL_FRACTION * len(smaller))]
        if 0 < MIN_OUTLIER_GAP * (high - low) < maximum - smaller[-1]:
            return float(high + OUTLIER_CLAMP_GAP * (high - low))
    return float(maximum)


def normalize_to_uint8(*images: Array, missing: list[Mask] | None = None) -> list[Array]:
    """Convert `images` to (H, W, C) uint8, stretching narrow ranges. `missing` samples get the middle of the range.

    Images of the same dtype share one mapping. If one image is uint8, the others are stretched to its range.
    """
    images = tuple(np.atleast_3d(image) for image in images)
    masks = missing or [np.broadcast_to(False, image.shape) for image in images]
    if all(image.dtype == np.uint8 and not mask.any() for image, mask in zip(images, masks, strict=True)):
        return list(images)
    ranges = list(map(compute_robust_range, images, masks, strict=True))
    uint8_range = next((ranges[index] for index, image in enumerate(images) if image.dtype == np.uint8), (0, 0))
    results = []
    for image, mask, (low, high) in zip(images, masks, ranges, strict=True):
        bounds = [bound for index, other in enumerate(images) if other.dtype == image.dtype for bound in ranges[index]]
        origin, gain = _choose_origin_and_gain(image.dtype, min(bounds), max(bounds), uint8_range)
        results.append(scale_to_uint8(image, mask, origin, gain, (low + high) / 2))
    return results


def choose_uint8_scaling(image: Array, missing: Mask) -> tuple[float, float, float]:
    """Return the `origin`, `gain` and `fill_value` of `scale_to_uint8` that `normalize_to_uint8` uses for `image`."""
    low, high = compute_robust_range(image, missing)
    return *_choose_origin_and_gain(image.dtype, low, high), (low + high) / 2


def _choose_origin_and_gain(dtype: np.dtype, low: float, high: float, target: Interval = (0, 0)) -> tuple[float, float]:
    """Scale by the white level if [`low`, `high`] then fits 8 bits. Otherwise stretch it, to `target` if not empty."""
    gain = 255 / infer_white_level(np.array([low, high]).astype(dtype))
    is_fitting = low * gain > -16 and high * gain < 280 and not 0 < (high - low) * gain < MIN_UNSTRETCHED_LEVELS
    if is_fitting or dtype in (np.uint8, np.bool_) or low == high:
        return 0, gain
    margin = 255 * HEADROOM / (1 + 2 * HEADROOM)
    target_low, target_high = target if target[0] < target[1] else (margin, 255 - margin)
    gain = (target_high - target_low) / (high - low)
    return low - target_low / gain, gain


def scale_to_uint8(image: Array, missing: Mask, origin: float, gain: float, fill_value: float) -> Array:
    """Return (`image` - `origin`) * `gain`, clipped and rounded. `fill_value` replaces missing and non-finite input."""
    if image.dtype == np.uint8 and (origin, gain) == (0, 1) and not missing.any():
        return image
    result = np.empty(image.shape, np.uint8)

    def process_rows(start: int, stop: int) -> None:
        values = image[start:stop].astype(np.float64)
        if image.dtype.kind == "f" or missing[start:stop].any():
            values[missing[start:stop] | ~np.isfinite(values)] = fill_value
        values -= origin
        values *= gain
        result[start:stop] = np.rint(values.clip(0, 255, out=values), out=values)

    map_ranges(process_rows, len(image), SAMPLES_PER_TASK // image[0].size)
    return result


def to_gray(image: Array) -> Floats:
    """Return the Rec. 601 luma of an (H, W, 3) `image`, or the mean of any other number of channels."""
    if image.shape[2] != 3:
        return np.asarray(image.mean(2, dtype=np.float32))
    red, green, blue = (image[..., channel] for channel in range(3))
    return np.asarray(np.float32(0.299) * red + np.float32(0.587) * green + np.float32(0.114) * blue)
