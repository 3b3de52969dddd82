"""Convert an image of any dtype and channel count to a few uint8 feature channels."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mrfcli.arrays import Array, Floats, Mask
from mrfcli.imaging.intensity import choose_uint8_scaling, scale_to_uint8
from mrfcli.runtime.threads import map_ranges

MAX_FEATURE_CHANNELS = 8
SAMPLE_COUNT = 50_000  # pixels, for the projection
MAX_SAMPLED_VALUES = 1 << 22  # of a volume
TARGET_NOISE_SIGMA = 6.0  # in the features, if their range allows
OUTLIER_FRACTION = 0.001
WINDOW_WIDTH_FACTOR = 4  # the width of the intensity window, over the range of its samples
MAX_WINDOW_GAIN = 8  # the full range over the narrowest window

FeatureTransform = Callable[[Array, Mask], Array]  # takes an image and its missing samples


def compute_feature_image(
    image: Array, missing: Mask, is_color: bool, orient: Callable[[Array], Array], window_samples: Array | None = None
) -> Array:
    """Scale a gray or RGB (..., C) `image`, and project any other. Statistics use slices of `orient(image)`.

    A gray image is windowed around the values `window_samples`, as in radiology. Other channels have units of their
    own, so they get the minimum noise fraction transform (Green et al., 1988), which equalizes the features' noise.
    """
    if _is_gray_or_rgb(image, is_color) and image.dtype == np.uint8 and not missing.any():
        return image
    step = 1 + image.size // MAX_SAMPLED_VALUES if image.ndim > 3 else 1
    slices = [array[min(step, len(array)) // 2 :: step] for array in (orient(image), orient(missing))]
    if slices[1].all():  # the sampled slices have no data
        slices = [image, missing]
    return fit_feature_transform(slices[0], slices[1], is_color, window_samples)(image, missing)


def _is_gray_or_rgb(image: Array, is_color: bool) -> bool:
    return image.shape[-1] == 1 or (is_color and image.shape[-1] == 3)


def fit_feature_transform(
    image: Array, missing: Mask, is_color: bool, window_samples: Array | None = None
) -> FeatureTransform:
    """Return the conversion that suits the sample `image`. It can be pickled."""
    rows, missing_rows = (array.reshape(-1, *array.shape[-2:]) for array in (image, missing))
    if _is_gray_or_rgb(image, is_color):
        origin, gain, fill_value = choose_uint8_scaling(rows, missing_rows)
        if window_samples is not None and image.shape[-1] == 1:
            origin, gain = _choose_intensity_window(origin, gain, window_samples)
        return partial(scale_to_uint8, origin=origin, gain=gain, fill_value=fill_value)
    samples, differences = _sample_pixels_and_differences(rows, missing_rows)
    center = np.median(samples, 0)
    low, high = np.quantile(samples, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], axis=0)
    low, high = low - (high - low) / 2, high + (high - low) / 2
    samples = samples.clip(low, high) - center
    projection = _compute_mnf_projection(samples, differences.clip(low - high, high - low))
    amplitude = np.quantile(abs(samples @ projection), 1 - OUTLIER_FRACTION, axis=0).max()
    projection = (projection * min(TARGET_NOISE_SIGMA, 115 / (amplitude or 1))).astype(np.float32)
    return partial(_project_pixels, center, low, high, projection)


def _project_pixels(
    center: Floats, low: Floats, high: Floats, projection: Floats, image: Array, missing: Mask
) -> Array:
    features = np.empty((*image.shape[:-1], projection.shape[1]), np.uint8)

    def project_rows(start: int, stop: int) -> None:
        values = np.where(missing[start:stop], center, image[start:stop]).clip(low, high) - center
        features[start:stop] = np.rint(values @ projection + 128).clip(0, 255)

    map_ranges(project_rows, len(image), (1 << 18) // image[0].size)
    return features


def _choose_intensity_window(origin: float, gain: float, samples: Array) -> tuple[float, float]:
    """Narrow the scaling (value - `origin`) * `gain` to a window around `samples`. Return its origin and gain."""
    low, high = np.quantile(samples.astype(np.float64), [0.02, 0.98])
    width = np.clip(WINDOW_WIDTH_FACTOR * (high - low), 255 / gain / MAX_WINDOW_GAIN, 255 / gain)
    return float(np.clip((low + high - width) / 2, origin, origin + 255 / gain - width)), float(255 / width)


def _sample_pixels_and_differences(image: Array, missing: Mask) -> tuple[Floats, Floats]:
    """Return sampled pixels, and their differences from the next. Missing values take their channel's median."""
    pixels, missing = image.reshape(-1, image.shape[2]), missing.reshape(-1, image.shape[2])
    valid = np.flatnonzero(~missing.all(1))
    indices = np.arange(0, len(valid), len(valid) // SAMPLE_COUNT | 1)
    pairs = valid[np.stack([indices, np.minimum(indices + 1, len(valid) - 1)])]
    values = pixels[pairs].astype(np.float64)
    channels = zip(values[0].T, ~missing[pairs[0]].T, strict=True)
    medians = [np.median(channel[is_valid]) if is_valid.any() else 0 for channel, is_valid in channels]
    first, second = np.where(missing[pairs], medians, values)
    return first, second - first


def _compute_mnf_projection(samples: Floats, differences: Floats) -> Floats:
    """Return a (C, K) matrix by descending SNR. K is 3 or MAX_FEATURE_CHANNELS, so that few kernels are compiled."""
    deviations = samples.std(0)
    scales = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    samples, differences = samples * scales, differences * scales
    noise_covariance = differences.T @ differences / (2 * len(differences)) + 1e-4 * np.eye(len(scales))
    whitening = np.linalg.inv(np.linalg.cholesky(noise_covariance)).T
    directions = np.linalg.eigh(np.atleast_2d(np.cov(samples @ whitening, rowvar=False, bias=True)))[1][:, ::-1]
    count = 3 if len(scales) <= 3 else MAX_FEATURE_CHANNELS
    projection = (whitening @ directions)[:, :count]
    projection *= np.where(projection.sum(0) < 0, -1, 1)  # so that the first feature rises with brightness
    return np.pad(projection.round(4) * scales[:, None], ((0, 0), (0, count - projection.shape[1])))
