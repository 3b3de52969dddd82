"""The power spectrum of the flattest blocks, and a score that separates correlated noise from texture.

Demosaicing, resizing and JPEG leave noise that is strong at low frequencies and weak at high ones. A fine texture has
such a spectrum too, and no test separates the two with certainty, so the score combines several cues.
"""

import math
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats
from mrfcli.tasks.denoise.noise.dct_blocks import DctBlocks, compute_radial_frequencies
from mrfcli.tasks.denoise.noise.level_function import bin_by_brightness, select_flattest
from mrfcli.tasks.denoise.noise.model import COVARIANCE_RADIUS

BLOCK_SIZE = COVARIANCE_RADIUS
FREQUENCY_EDGES = (0.12, 0.25, 0.45, 0.7, 1.0, 2.0)  # of five bins: lowest, low, middle, high, highest
FLAT_FRACTION = 0.2  # of the blocks
FLAT_RATIO = 2.0  # the maximum detail of a flat block, relative to the first quintile of the flat blocks
# Of `compute_noise_cues`, from `benchmarks/denoise.py --tables noise-score`.
CUE_WEIGHTS = (3.4, -5.7, 2.6, -2.4, -5.3, 1.6, -0.7, -0.6)
SATURATION_LOGIT = 1.5  # the score is 1 from here on
GAUSSIAN_QUARTILE, MIN_QUARTILE_RATIO = 0.32, 0.05  # of the absolute value, in sigmas
REFERENCE_VARIANCE = 25.0


class NoiseSpectrum(NamedTuple):
    power: Floats  # (planes, coefficients)
    heterogeneity: float  # the log ratio of two low quantiles of the blocks' energies
    intermittency: float  # within flat blocks: the log ratio of the root mean square of differences to their quartile

    @property
    def binned_power(self) -> Floats:
        """The (planes, 5) mean power between consecutive FREQUENCY_EDGES."""
        bin_indices = np.searchsorted(FREQUENCY_EDGES, compute_radial_frequencies(BLOCK_SIZE), "right") - 1
        return np.stack([self.power[:, bin_indices == index].mean(1) + 1e-12 for index in range(5)], 1)


def measure_spectrum(blocks: DctBlocks, relative_variance: Floats) -> NoiseSpectrum:
    """Average the spectra of the flattest `blocks`, each divided by the `relative_variance` of its noise."""
    detail = blocks.compute_power(0.1, 0.7).sum(0) / relative_variance
    flat = select_flattest(detail, np.arange(len(detail)), FLAT_FRACTION)
    flat = flat[detail[flat] <= FLAT_RATIO * detail[flat[len(flat) // 5]]]
    power = (np.square(blocks.coefficients[:, flat]) / relative_variance[flat, None]).mean(1)

    frequencies = compute_radial_frequencies(BLOCK_SIZE)
    in_range = (frequencies > 0.2) & (frequencies < 0.8)
    whitened = blocks.coefficients[0] * (in_range / np.sqrt(power[0] + 1e-12)).astype(np.float32)
    energy = np.square(whitened).sum(1) / relative_variance + 1e-12
    bins = bin_by_brightness(blocks.brightness)
    ratios = [np.divide(*np.quantile(energy[members], [0.25, 0.03])) for members in bins]
    heterogeneity = np.average(np.log(ratios), weights=[len(members) for members in bins])
    differences = np.sort(abs(np.diff(blocks.pixels[:, flat].mean(0))).reshape(len(flat), -1))
    ratio = np.median(differences[:, differences.shape[1] // 4] / np.sqrt(np.square(differences).mean(1) + 1e-12))
    return NoiseSpectrum(power, float(heterogeneity), -math.log(max(ratio, MIN_QUARTILE_RATIO) / GAUSSIAN_QUARTILE))


def compute_noise_cues(spectrum: NoiseSpectrum) -> list[float]:
    """Noise is flat at low frequencies, where image content keeps rising, falls off at high ones, and is stationary.

    In gray, it has no gaps, unlike text. In color, it is weak, and has chrominance, which fine detail usually lacks.
    """
    (lowest, low, middle, high, _), *chrominance = np.log(spectrum.binned_power)
    cues = [1, lowest - low, middle - high, spectrum.heterogeneity]
    if not chrominance:
        return [*cues, spectrum.intermittency, 0, 0, 0]
    log_variance = math.log(extrapolate_low_frequencies(spectrum.power).mean() / REFERENCE_VARIANCE)
    return [*cues, 0, 1, log_variance, max(lowest - np.mean(chrominance, 0)[0], 0)]


def compute_noise_score(spectrum: NoiseSpectrum) -> float:
    """Return a score from 0 for texture to 1 for noise, by a logistic model."""
    return float(np.clip(np.dot(CUE_WEIGHTS, compute_noise_cues(spectrum)) / SATURATION_LOGIT, 0, 1))


def extrapolate_low_frequencies(power: Floats) -> Floats:
    """Replace `power` below the lowest bin, where shading dominates, by the adjacent power."""
    frequencies = compute_radial_frequencies(BLOCK_SIZE)
    adjacent_power = power[:, (frequencies >= FREQUENCY_EDGES[0]) & (frequencies < 0.2)].mean(1, keepdims=True)
    return np.where(frequencies < FREQUENCY_EDGES[0], adjacent_power, power)


def compute_autocovariance(power: Floats) -> Floats:
    """Return `NoiseModel.covariance` as a sum of cosines weighted by `power`, which is positive semidefinite."""
    weights = np.where(np.arange(BLOCK_SIZE) == 0, 0.5, 1) / (BLOCK_SIZE - 0.5)
    lags = np.arange(-BLOCK_SIZE, BLOCK_SIZE + 1)
    basis = np.cos(math.pi * np.outer(lags, np.arange(BLOCK_SIZE)) / BLOCK_SIZE) * weights
    return np.asarray(basis @ power.reshape(-1, BLOCK_SIZE, BLOCK_SIZE) @ basis.T)
