"""Blind estimation of a noise model from one image, whose white level is about 255.

The *floor* is the white component of the noise: the level at which the power spectrum ends.
"""

import numpy as np

from mrfcli.arrays import Floats, Mask
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.denoise.noise import level_function, spectrum
from mrfcli.tasks.denoise.noise.clipping import Clipping
from mrfcli.tasks.denoise.noise.dct_blocks import MIN_WHITENESS, NOISE_FREQUENCY, DctBlocks
from mrfcli.tasks.denoise.noise.model import COVARIANCE_RADIUS, UNIFORM, NoiseLevelFunction, NoiseModel

TINY_BLOCKS, SMALL_BLOCKS, LARGE_BLOCKS = (4, 3000), (8, 3000), (COVARIANCE_RADIUS, 1000)  # block size and count
PATTERN_BLOCKS = 16, 100
MAX_FLAT_POWER_RATIO = 2.0  # pure noise rarely exceeds this multiple of its mean power in a tiny block
FLAT_ITERATIONS = 5
MIN_FLAT_FRACTION = 0.02  # of the blocks
MAX_OVERESTIMATE = 2.5  # of the variance in flat tiny blocks
MIN_BLOCK_COUNT = 25
MAX_WHITE_RATIO = 1.25  # of the power at middle frequencies to that at the highest, in a white spectrum
MIN_APERIODIC_RATIO = 0.6  # of the same ratio: the spectrum of noise does not rise with frequency
FLATNESS_RANGE = (5.0, 8.0)  # over this range of deviation from flatness, the weight of a floor falls from 1 to 0
MAX_FLOOR_TO_MINIMUM_RATIO = 1.6  # sampling error puts the blocks of lowest power this far below the floor
MIN_ACCEPTED_VARIANCE, MAX_WEAK_FLOOR = 14.0, 5.0  # over a weak floor, removing this little damages no texture
WEAK_VARIANCE, WEAK_NOISE_GAIN, CHROMA_GAIN = 4.0, 4.5, 3.0  # see _compute_bias_correction
MAX_STATIONARY_SPREAD = 1.8  # of a block's power over the first decile; sampling error alone stays below it
MIN_LOUD_FRACTION = 0.03  # of the blocks, beyond that spread
MIN_WHITE_FRACTION = 0.3  # of those loud blocks; the others have edges or texture
MIN_DRAWING_EQUAL_FRACTION = 0.3  # of the pairs of adjacent pixels in a block


def estimate_noise(image: Floats, known: Mask, clipping: Clipping) -> NoiseModel:
    """Measure the level function and the floors on small blocks, and the spatial correlation on large ones."""
    ndim = image.ndim - 1
    small, large = map_parallel(lambda spec: DctBlocks.from_image(image, known, *spec), (SMALL_BLOCKS, LARGE_BLOCKS))
    if len(small.brightness) < MIN_BLOCK_COUNT:
        return _estimate_from_differences(image, known)
    noise_levels = level_function.fit_level_function(small, clipping, float(image.max()))
    floors = level_function.estimate_noise_floors(small, noise_levels, clipping)
    large = large.drop_constant_borders()
    if len(large.brightness) < MIN_BLOCK_COUNT:
        return NoiseModel.make_white(np.zeros_like(floors) if _is_drawing(small) else floors, ndim, noise_levels)
    relative_variance = level_function.compute_relative_variance(large, noise_levels, clipping, float(floors.mean()))
    measured = spectrum.measure_spectrum(large, relative_variance)
    _, low, middle, _, highest = measured.binned_power.T
    if _is_drawing(small) and low[0] > MAX_WHITE_RATIO**2 * highest[0]:  # a noise-free drawing
        return NoiseModel.make_white(np.zeros_like(floors), ndim)
    if varying_noise := _estimate_varying_noise(large, noise_levels, relative_variance):
        return varying_noise
    floor_power = large.compute_power(level_function.FLOOR_FREQUENCY) / relative_variance
    floors = _attenuate_noise_floor(floors, middle / highest, floor_power)
    if (middle < MAX_WHITE_RATIO * highest).all():  # no correlated component
        return NoiseModel.make_white(floors, ndim, noise_levels)
    noise = _add_correlated_noise(floors, measured, noise_levels)
    return _estimate_from_tiny_blocks(DctBlocks.from_image(image, known, *TINY_BLOCKS), noise) or noise


def has_periodic_pattern(image: Floats, known: Mask) -> bool:
    """Return whether the spectrum of most blocks rises toward the Nyquist frequency, as in a mosaic or a dither."""
    blocks = DctBlocks.from_image(image, known, *PATTERN_BLOCKS)
    middle, highest = (blocks.compute_power(*band)[0] for band in ((0.45, 0.7), (1, 2)))
    return len(middle) >= MIN_BLOCK_COUNT and bool(np.mean(middle < MIN_APERIODIC_RATIO * highest) > 0.5)


def _estimate_varying_noise(
    blocks: DctBlocks, levels: NoiseLevelFunction, relative_variance: Floats
) -> NoiseModel | None:
    """Return a nonstationary model if many blocks have more power than their brightness explains, yet are white."""
    power, whiteness = blocks.compute_power(NOISE_FREQUENCY), blocks.compute_whiteness()
    candidates = [(UNIFORM, power), (levels, power / relative_variance)]
    spreads = [values.mean(0) / (np.quantile(values.mean(0), 0.1) + 1e-12) for _, values in candidates]
    is_loud = np.minimum(*spreads) > MAX_STATIONARY_SPREAD
    if is_loud.sum() < max(MIN_LOUD_FRACTION * len(is_loud), MIN_BLOCK_COUNT):
        return None
    is_white = whiteness > MIN_WHITENESS
    if is_white[is_loud].mean() < MIN_WHITE_FRACTION:
        return None
    variations = [np.log(spread[is_white]).std() for spread in spreads]
    levels, power = candidates[int(variations[1] < 0.8 * variations[0])]
    return NoiseModel.make_white(power[:, is_white].mean(1), 2, levels)._replace(is_stationary=False)


def _attenuate_noise_floor(floors: Floats, slopes: Floats, floor_power: Floats) -> Floats:
    """Lower `floors` where the spectrum has large `slopes`, or the (planes, blocks) `floor_power` varies by block."""
    minimum, median = np.quantile(floor_power, [0.04, 0.5], axis=1) + 1e-12
    floors = np.minimum(floors * np.minimum(slopes / 0.9, 1), MAX_FLOOR_TO_MINIMUM_RATIO * minimum)
    return np.asarray(floors * np.interp(slopes * median / minimum, FLATNESS_RANGE, [1, 0]))


def _add_correlated_noise(floors: Floats, measured: spectrum.NoiseSpectrum, levels: NoiseLevelFunction) -> NoiseModel:
    """Add to `floors` the power above them, weighted by how much it resembles noise rather than texture."""
    excess = np.maximum(spectrum.extrapolate_low_frequencies(measured.power) - floors[:, None], 0)
    excess = excess * _compute_bias_correction(float(excess.mean()), float(floors.mean()), len(excess))[:, None]
    min_weight = (MIN_ACCEPTED_VARIANCE - floors.mean()) / excess.mean() if floors.mean() <= MAX_WEAK_FLOOR else 0
    weight = max(min(min_weight, 1), spectrum.compute_noise_score(measured))
    if not weight:
        return NoiseModel.make_white(floors, 2, levels)
    return NoiseModel(levels, spectrum.compute_autocovariance(floors[:, None] + weight * excess))


def _compute_bias_correction(correlated_variance: float, white_variance: float, plane_count: int) -> Floats:
    """Return each plane's ratio of the noise on detail to that in flat areas, which cameras and JPEG smooth more."""
    gains = np.array([1, CHROMA_GAIN, CHROMA_GAIN][:plane_count])
    gains = gains * (1 + WEAK_NOISE_GAIN * WEAK_VARIANCE / (WEAK_VARIANCE + correlated_variance))
    return np.asarray(1 + (gains - 1) * correlated_variance / (correlated_variance + white_variance))


def _estimate_from_tiny_blocks(blocks: DctBlocks, noise: NoiseModel) -> NoiseModel | None:
    """Return the white noise between the strokes of dense text, where no larger block is flat, if `noise` is wrong."""
    power = blocks.compute_power(0.1)
    mean_power = power.mean(0)
    is_flat = mean_power <= np.quantile(mean_power, MIN_FLAT_FRACTION)
    for _ in range(FLAT_ITERATIONS):
        is_flat = mean_power <= MAX_FLAT_POWER_RATIO * mean_power[is_flat].mean()
    low, high = (blocks.compute_power(*frequencies)[0, is_flat].mean() for frequencies in ((0.1, 0.6), (0.6, 2)))
    variances = power[:, is_flat].mean(1)
    predicted = noise.sigma**2 * noise.level_function.evaluate(blocks.brightness[is_flat]).mean()
    is_wrong = variances.mean() > noise.sigma**2 or predicted > MAX_OVERESTIMATE * variances.mean()
    is_white = low < MAX_WHITE_RATIO * high and is_flat.mean() > 2 * MIN_FLAT_FRACTION
    return NoiseModel.make_white(variances, 2) if is_wrong and is_white else None


def _is_drawing(blocks: DctBlocks) -> bool:
    """Return whether even detailed blocks have more equal neighbors than noise leaves, except at low photon counts."""
    equal_fractions = (blocks.pixels[..., 1:] == blocks.pixels[..., :-1]).all(0).mean((1, 2))
    return bool(np.quantile(equal_fractions, 0.25) > MIN_DRAWING_EQUAL_FRACTION)


def _estimate_from_differences(image: Floats, known: Mask) -> NoiseModel:
    """Estimate white noise from the median absolute difference of neighbors, which is 0.954 sigma for a Gaussian."""
    differences = np.diff(np.where(known, image, np.nan), axis=int(np.argmax(image.shape[1:])) + 1)
    differences = differences[np.isfinite(differences)]
    sigma = float(np.median(abs(differences))) / 0.954 if differences.size >= 8 else 0
    return NoiseModel.make_white([sigma**2] * len(image), image.ndim - 1)
