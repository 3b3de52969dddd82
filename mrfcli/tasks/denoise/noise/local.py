"""Noise measured around each pixel: a map of its variance, and the check of what a filter removed.

Both use the spectra of adjacent blocks within each slice of a (C, ..., H, W) image.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrfcli.arrays import Array, Floats, Shape
from mrfcli.energy.grid import make_full_region
from mrfcli.imaging.filters import blur_binomial
from mrfcli.imaging.resampling import interpolate_region
from mrfcli.runtime.threads import map_ranges
from mrfcli.tasks.denoise.noise.dct_blocks import (
    MIN_WHITENESS,
    NOISE_FREQUENCY,
    DctBlocks,
    average_band,
    compute_block_spectrum,
)
from mrfcli.tasks.denoise.noise.model import NoiseModel

BLOCK_SIZE = 12
BLOCKS_PER_TASK = 2048
MIN_RELATIVE_VARIANCE = 1e-3
FREQUENCY_BANDS = ((0.05, 0.3), (0.3, 0.6), (0.6, 0.9), (0.9, 2))
# Removing more than twice the noise's power adds error. Over this range of that ratio, the input replaces the estimate.
REMOVED_RATIO_RANGE = (2.0, 3.0)
MAX_FAILED_FRACTION = 1 / 3  # beyond it, the noise model is wrong and the whole input is kept


def estimate_relative_variance(image: Floats, noise: NoiseModel) -> Floats:
    """Return each pixel's variance relative to that of the white `noise`, from the blocks that look like noise."""
    if noise.is_stationary or min(image.shape[-2:]) < BLOCK_SIZE:
        return np.broadcast_to(np.float32(1), image.shape[1:])

    def measure_weighted_power(blocks: DctBlocks) -> list[Floats]:
        whiteness = blocks.compute_whiteness()
        weights = whiteness**4 + 1e-12
        power = blocks.compute_power(NOISE_FREQUENCY).mean(0) / noise.level_function.evaluate(blocks.brightness)
        return [weights * power * np.minimum(whiteness / MIN_WHITENESS, 1), weights]

    weighted_power, weights = _average_nearby_blocks(measure_weighted_power, image)
    ratios = np.maximum(weighted_power / weights / np.float32(noise.sigma**2), MIN_RELATIVE_VARIANCE)
    return _interpolate_blocks(ratios, image.shape[1:])


def compute_input_weights(
    noisy: Array, estimate: Array, noise: NoiseModel, max_power: float = math.inf
) -> Floats | None:
    """Return 1 where `noisy` - `estimate` is too strong to be `noise` and 0 elsewhere, or None if all would be 0.

    The input's power in each frequency band bounds the strength of noise with this spectrum, as does `max_power`.
    """
    if min(noisy.shape[-2:]) < BLOCK_SIZE:
        return None
    spectrum = compute_block_spectrum(noise, BLOCK_SIZE)
    spectrum /= spectrum[:, 1:].mean(1, keepdims=True)

    def measure_removed_power(before: DctBlocks, after: DctBlocks) -> list[Floats]:
        removed = np.square(before.coefficients - after.coefficients)[..., 1:].mean((0, 2))
        bounds = (before.compute_power(*band) / average_band(spectrum, *band)[:, None] for band in FREQUENCY_BANDS)
        return [removed, *(bound.mean(0) for bound in bounds)]

    removed, *bounds = _average_nearby_blocks(measure_removed_power, noisy, estimate)
    ratios = removed / (np.minimum(np.min(bounds, 0), max_power) + 1e-2 * noise.sigma**2 * MIN_RELATIVE_VARIANCE)
    weights = np.interp(ratios, REMOVED_RATIO_RANGE, (0, 1))
    if weights.mean() > MAX_FAILED_FRACTION:
        weights[...] = 1
    return _interpolate_blocks(weights, noisy.shape[1:]) if weights.any() else None


def _average_nearby_blocks(measure: Callable[..., list[Floats]], *images: Array) -> list[Floats]:
    """Return maps of the statistics that `measure` computes from the blocks of `images`, averaged over 3 x 3 blocks."""
    windows = [sliding_window_view(image, (BLOCK_SIZE, BLOCK_SIZE), (-2, -1)) for image in images]
    *depth, height, width = images[0].shape[1:]
    starts = [np.linspace(0, size - BLOCK_SIZE, -(-size // BLOCK_SIZE)).astype(int) for size in (height, width)]
    corners = np.meshgrid(*map(np.arange, depth), *starts, indexing="ij")

    def measure_range(start: int, stop: int) -> list[Floats]:
        index = [positions.ravel()[start:stop] for positions in corners]
        return measure(*(DctBlocks.from_pixels(view[:, *index]) for view in windows))

    maps = np.hstack(map_ranges(measure_range, corners[0].size, BLOCKS_PER_TASK)).reshape(-1, *corners[0].shape)
    return list(blur_binomial(maps, [0] * (maps.ndim - 2) + [2, 2]))


def _interpolate_blocks(values: Floats, shape: Shape) -> Floats:
    return interpolate_region(values.astype(np.float32), list(np.divide(shape, values.shape)), make_full_region(shape))
