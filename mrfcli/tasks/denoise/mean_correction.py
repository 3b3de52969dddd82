"""Preserve each channel's mean, for quantitative imaging. Both steps modify a (C, H, W) estimate in place."""

import numpy as np

from mrfcli.arrays import Array, Floats
from mrfcli.imaging.resampling import subsample
from mrfcli.runtime.threads import map_ranges
from mrfcli.tasks.denoise.noise.model import NoiseLevelFunction
from mrfcli.tasks.denoise.normalization import Normalization

SAMPLE_COUNT = 1 << 16
MAX_SHIFT = 0.3  # in quantization steps
MAX_MEAN_LOSS = 0.025  # relative, where no shift is enough
TOLERANCE = 0.01  # the relative change of the mean that rounding may cause


def restore_means(
    estimate: Floats, noisy: Floats, level_function: NoiseLevelFunction, normalization: Normalization
) -> None:
    """Restore the means of `noisy`, which skewed noise and logarithms bias, in proportion to the noise variance."""
    offsets = noisy.mean((1, 2), dtype=np.float64) - estimate.mean((1, 2), dtype=np.float64)
    if normalization.knee:
        residuals = subsample(noisy, SAMPLE_COUNT, axis=1) - subsample(estimate, SAMPLE_COUNT, axis=1)
        offsets = np.log(np.exp(residuals * np.float64(normalization.scale)).mean((1, 2))) / normalization.scale
    brightness = np.mean([subsample(plane, SAMPLE_COUNT) for plane in estimate], 0)
    mean_variance = level_function.evaluate(brightness).mean(dtype=np.float64)
    gains = (offsets / mean_variance).astype(np.float32)

    def correct_rows(start: int, stop: int) -> None:
        estimate[:, start:stop] += level_function.evaluate(estimate[:, start:stop].mean(0)) * gains[:, None, None]

    map_ranges(correct_rows, estimate.shape[1], SAMPLE_COUNT // estimate.shape[2])


def balance_rounding(estimate: Floats, noisy: Array, origin: float, step: float) -> None:
    """Shift `estimate` by less than half a `step`, so that rounding to `origin` + k `step` preserves its mean.

    In a dim image, most pixels lie between the same two levels, and rounding would move all of them in one direction.
    """
    for plane, counts in zip(estimate, noisy, strict=True):
        values = (subsample(plane, SAMPLE_COUNT) - np.float32(origin)) / np.float32(step)
        fractions = values - np.floor(values)
        mean, mean_fraction = values.mean(dtype=np.float64), fractions.mean(dtype=np.float64)
        tolerance = TOLERANCE * abs(mean)
        round_up_rate = np.mean(fractions >= 0.5)
        if abs(round_up_rate - mean_fraction) <= tolerance:
            continue
        target_rate = round_up_rate.clip(mean_fraction - tolerance, mean_fraction + tolerance)
        rank = min(int((1 - target_rate) * values.size), values.size - 1)
        threshold = np.partition(fractions, rank)[rank]
        plane += np.float32(step * np.clip(0.5 - threshold, -MAX_SHIFT, MAX_SHIFT))
        if threshold < 0.5 - MAX_SHIFT:
            deficit = mean_fraction - np.mean(fractions >= 0.5 - MAX_SHIFT) - MAX_MEAN_LOSS * mean
            _keep_photons(plane, counts, origin, step, deficit)


def _keep_photons(plane: Floats, counts: Array, origin: float, step: float, fraction: float) -> None:
    """Keep one of the noisy `counts` in a `fraction` of the pixels, where a very dim background would round to 0."""
    candidates = np.flatnonzero((plane < origin + step / 2) & (counts > counts.min()))
    target_count = min(int(fraction * plane.size), len(candidates))
    if target_count > 0:
        plane.flat[candidates[np.arange(target_count) * len(candidates) // target_count]] = origin + step
