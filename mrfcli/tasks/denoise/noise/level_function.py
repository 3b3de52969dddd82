"""Estimate the noise level function from the flattest DCT blocks (Ponomarenko et al., 2007).

Blocks are binned by brightness. In each bin, the low frequencies select the flattest blocks, and the high
frequencies, whose noise is independent of that selection, measure the variance.
"""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices
from mrfcli.tasks.denoise.noise.clipping import Clipping
from mrfcli.tasks.denoise.noise.dct_blocks import DctBlocks
from mrfcli.tasks.denoise.noise.model import UNIFORM, NoiseLevelFunction

SPLIT_FREQUENCY = 0.65  # between the low and the high frequencies
FLOOR_FREQUENCY = 0.9  # the white noise floor is measured from here up
MAX_CLIPPING_ITERATIONS, CLIPPING_TOLERANCE = 8, 0.02
MAX_WHITE_RATIO = 1.5  # of the low-frequency power to the floor, in flat blocks with white noise
BIN_COUNT, MIN_BLOCKS_PER_BIN = 12, 40
FLAT_FRACTION = 0.25  # of the blocks
DETAIL_THRESHOLD = 1.3  # a bin has detail if its ratio of low to high frequencies exceeds the typical one by this
DETAIL_EXPONENT, MAX_DETAIL = 0.5, 4.0
MAX_UNIFORM_RESIDUAL, MAX_PHOTON_RESIDUAL = 0.14, 0.2  # of the log variance, about a constant and about a line
MIN_PHOTON_RATIO = 1.3  # of the variances of the brightest and the darkest bin


class BrightnessBins(NamedTuple):
    brightness: Floats
    variance: Floats
    weight: Floats


def fit_level_function(blocks: DctBlocks, clipping: Clipping, max_brightness: float) -> NoiseLevelFunction:
    """Return the simplest function that fits: a constant, a line, or a smoothed curve."""
    low = blocks.compute_power(0.1, SPLIT_FREQUENCY).mean(0)
    high = blocks.compute_power(FLOOR_FREQUENCY).mean(0)
    flat = select_flattest(low, np.arange(len(low)), FLAT_FRACTION)
    # The highest frequencies have the lowest detail, but too little correlated noise to measure it.
    if not low[flat].sum() < MAX_WHITE_RATIO * high[flat].sum():
        high = blocks.compute_power(SPLIT_FREQUENCY).mean(0)
    bins = _measure_unclipped_bins(blocks, low, high, UNIFORM, clipping)
    if _compute_log_residual(bins, _fit_constant(bins)) < MAX_UNIFORM_RESIDUAL:
        return UNIFORM
    bins = _measure_bins(blocks.brightness, low, high)
    function = _fit_photon_noise(bins, max_brightness) or _smooth_bins(bins)
    return function._replace(variance=function.variance / function.evaluate(blocks.brightness).mean())


def estimate_noise_floors(blocks: DctBlocks, level_function: NoiseLevelFunction, clipping: Clipping) -> Floats:
    """Return each plane's variance at the highest frequencies, where image content is weakest."""
    low = blocks.compute_power(0.1, FLOOR_FREQUENCY).mean(0)
    planes = blocks.compute_power(FLOOR_FREQUENCY)
    bins = [_measure_unclipped_bins(blocks, low, high, level_function, clipping) for high in planes]
    return np.array(list(map(_fit_constant, bins)))


def compute_relative_variance(
    blocks: DctBlocks, level_function: NoiseLevelFunction, clipping: Clipping, variance: float
) -> Floats:
    """Return each block's noise variance relative to `variance`. A measured `level_function` includes the clipping."""
    if len(level_function.variance) > 1:
        return level_function.evaluate(blocks.brightness)
    return np.asarray(clipping.compute_variance_ratio(blocks.pixels.mean((2, 3)), variance**0.5).mean(0))


def bin_by_brightness(brightness: Floats, min_width: float = 0) -> list[Indices]:
    """Return the block indices of each bin. Dark bins are narrower, since photon noise changes fastest there."""
    order = _argsort_quantized(brightness)
    roots = np.sqrt(brightness[order] - brightness.min())
    starts = [0]
    for start in np.searchsorted(roots, np.linspace(0, roots[-1 - len(roots) // 200], BIN_COUNT + 1)[1:-1]):
        is_wide = roots[start] ** 2 - roots[starts[-1]] ** 2 >= min_width
        if is_wide and starts[-1] + MIN_BLOCKS_PER_BIN <= start <= len(order) - MIN_BLOCKS_PER_BIN:
            starts.append(int(start))
    return np.split(order, starts[1:])


def select_flattest(detail: Floats, indices: Indices, fraction: float) -> Indices:
    return indices[_argsort_quantized(detail[indices])[: int(fraction * len(indices)) + 1]]


def _argsort_quantized(values: Floats) -> Indices:
    """Sort by 16-bit keys, which is fastest. The sort is stable, so ties have one order on every processor."""
    roots = np.sqrt(np.sqrt(values - values.min()))
    return np.argsort((roots * (65535 / (roots.max() or 1))).astype(np.uint16), kind="stable")


def _measure_bins(brightness: Floats, low: Floats, high: Floats, min_width: float = 0) -> BrightnessBins:
    """Average the `high` power of each bin's flattest blocks. Remaining detail lowers a bin's variance and weight."""
    selections = [select_flattest(low, indices, FLAT_FRACTION) for indices in bin_by_brightness(brightness, min_width)]
    counts = np.array([len(indices) for indices in selections])
    members = np.concatenate(selections)
    starts = counts.cumsum() - counts
    centers, lows, highs = (np.add.reduceat(values[members], starts) / counts for values in (brightness, low, high))
    highs = np.maximum(highs, 1e-12)
    typical_ratio = max(_compute_weighted_quantile(lows / highs, counts, 0.25), 1)
    detail = np.maximum(lows / highs / (DETAIL_THRESHOLD * typical_ratio), 1)
    keep = detail < MAX_DETAIL
    return BrightnessBins(centers[keep], (highs / detail**DETAIL_EXPONENT)[keep], (np.sqrt(counts) / detail**2)[keep])


def _measure_unclipped_bins(
    blocks: DctBlocks, low: Floats, high: Floats, level_function: NoiseLevelFunction, clipping: Clipping
) -> BrightnessBins:
    """Measure the bins relative to `level_function`, iterating since the clipping depends on the variance."""
    # Near a clipping bound, noise alone varies a block's brightness and variance, so bins are about sigma wide.
    min_width = float(np.sqrt(np.partition(high, len(high) // 4)[len(high) // 4]))
    variance = 0.0
    for _ in range(MAX_CLIPPING_ITERATIONS if level_function is UNIFORM else 1):
        ratios = compute_relative_variance(blocks, level_function, clipping, variance)
        bins = _measure_bins(blocks.brightness, low / ratios, high / ratios, min_width)
        previous_variance, variance = variance, _fit_constant(bins)
        has_converged = abs(variance - previous_variance) < CLIPPING_TOLERANCE * variance
        if has_converged or not clipping.is_significant(variance**0.5):
            break
    return bins


def _compute_weighted_quantile(values: Floats, weights: Floats, quantile: float) -> float:
    order = np.argsort(values)
    return float(values[order][np.searchsorted(weights[order].cumsum(), quantile * weights.sum())])


def _compute_log_residual(bins: BrightnessBins, fitted: Floats | float) -> float:
    return float(np.average(abs(np.log(bins.variance / fitted)), weights=bins.weight))


def _fit_constant(bins: BrightnessBins) -> float:
    """Return a quantile slightly below the median, since detail can only raise the variance."""
    return _compute_weighted_quantile(bins.variance, bins.weight, 0.4)


def _fit_photon_noise(bins: BrightnessBins, max_brightness: float) -> NoiseLevelFunction | None:
    """Fit a variance that rises linearly with brightness, or return None if the fit is poor."""
    if len(bins.variance) < 2 or bins.variance[-1] < MIN_PHOTON_RATIO * bins.variance[0]:
        return None
    line = np.polynomial.Polynomial.fit(bins.brightness, bins.variance, 1, w=np.sqrt(bins.weight) / bins.variance)
    ends = np.array([bins.brightness[0], max(max_brightness, bins.brightness[-1])])
    is_rising = 0 < line(ends[0]) < line(ends[1])
    if not is_rising or _compute_log_residual(bins, line(bins.brightness)) > MAX_PHOTON_RESIDUAL:
        return None
    return NoiseLevelFunction(ends, line(ends))


def _smooth_bins(bins: BrightnessBins) -> NoiseLevelFunction:
    weighted_sigmas = np.convolve(np.sqrt(bins.variance) * bins.weight, [1, 3, 1])[1:-1]
    return NoiseLevelFunction(bins.brightness, (weighted_sigmas / np.convolve(bins.weight, [1, 3, 1])[1:-1]) ** 2)
