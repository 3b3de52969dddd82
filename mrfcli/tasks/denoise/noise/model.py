"""The noise model of an image: a variance that depends on brightness, and a spatial covariance for each plane.

Images are (C, ...) float32. *Planes* are the channels in the opponent color space, where noise is nearly independent.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats
from mrfcli.tasks.denoise.nl_bayes.padded_tile import list_box_offsets

# Luminance and two chrominances. The matrix is orthonormal, so each plane has the noise variance of one channel.
RGB_TO_OPPONENT = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(np.float32)
COVARIANCE_RADIUS = 16  # pixels farther apart have independent noise


def transform_colors(image: Floats, matrix: Floats = RGB_TO_OPPONENT) -> Floats:
    """Multiply the channels by `matrix`, in a fixed order of summation. The transposed matrix is the inverse."""
    if len(image) == 1:
        return image
    return np.stack([red * image[0] + green * image[1] + blue * image[2] for red, green, blue in matrix])


def compute_brightness(planes: Floats) -> Floats:
    """Return the mean of the RGB channels that `planes` represent."""
    return np.asarray(planes[0] * np.float32(len(planes) ** -0.5))


class NoiseLevelFunction(NamedTuple):
    """The variance as a piecewise linear function of brightness, constant beyond the first and last point."""

    brightness: Floats
    variance: Floats

    def evaluate(self, brightness: Floats) -> Floats:
        if len(self.variance) == 1:
            return np.full(brightness.shape, self.variance[0], np.float32)
        return np.interp(brightness, self.brightness, self.variance).astype(np.float32)


UNIFORM = NoiseLevelFunction(np.zeros(1), np.ones(1))


class NoiseModel(NamedTuple):
    """Pixels of plane p at offset d have covariance level_function(brightness) * covariance[p, center + d]."""

    level_function: NoiseLevelFunction  # its mean over the image is 1
    covariance: Floats  # each spatial axis has 2 * COVARIANCE_RADIUS + 1 entries
    is_stationary: bool = True  # otherwise the variance also has a factor by position, which `local.py` estimates

    @classmethod
    def make_white(
        cls, variances: Sequence[float] | Floats, ndim: int, level_function: NoiseLevelFunction = UNIFORM
    ) -> NoiseModel:
        covariance = np.zeros((len(variances), *[2 * COVARIANCE_RADIUS + 1] * ndim))
        covariance.reshape(len(variances), -1)[:, covariance[0].size // 2] = variances
        return cls(level_function, covariance)

    @property
    def variances(self) -> Floats:
        """The variance of each plane, averaged over the image."""
        return self.covariance.reshape(len(self.covariance), -1)[:, self.covariance[0].size // 2]

    @property
    def sigma(self) -> float:
        return math.sqrt(self.variances.mean())

    @property
    def is_white(self) -> bool:
        return bool(np.count_nonzero(self.covariance) <= len(self.covariance))

    @property
    def is_uniform(self) -> bool:
        return len(self.level_function.variance) == 1

    def scale_variance(self, factor: float) -> NoiseModel:
        return self._replace(covariance=self.covariance * factor)

    def round_coefficients(self) -> NoiseModel:
        """Round to 10 bits, so that the rounding errors of another processor's linear algebra rarely have an effect."""
        # A small white component keeps the rounded covariance positive definite.
        loading = self.variances.max() * 1e-4 + self.variances * (0 if self.is_white else 0.02)
        covariance = self.covariance + NoiseModel.make_white(loading, self.covariance.ndim - 1).covariance
        level_function = NoiseLevelFunction(*map(_round_mantissas, self.level_function))
        return NoiseModel(level_function, _round_mantissas(covariance), self.is_stationary)

    def compute_patch_correlations(self, patch_shape: Sequence[int]) -> Floats:
        """Return the (planes, pixels, pixels) correlations between the pixels of a patch."""
        positions = list_box_offsets(patch_shape)
        lags = positions[:, None] - positions + COVARIANCE_RADIUS
        return np.asarray(self.covariance[:, *np.moveaxis(lags, 2, 0)] / self.variances[:, None, None])

    def extend_to_volume(self, correlation: float) -> NoiseModel:
        """Add a slice axis with a Gaussian correlation profile that equals `correlation` for adjacent slices."""
        profile = correlation ** np.arange(-COVARIANCE_RADIUS, COVARIANCE_RADIUS + 1.0) ** 2
        return self._replace(covariance=self.covariance[:, None] * profile[:, None, None])

    def downsample(self, axes: Sequence[int]) -> NoiseModel:
        """Return the model of the noise after averaging pairs of pixels along `axes` of the planes."""
        covariance = self.covariance
        padding = [(0, 0)] * (covariance.ndim - 1) + [(COVARIANCE_RADIUS + 1,) * 2]
        for axis in axes:
            padded = np.pad(np.moveaxis(covariance, axis, -1), padding)
            covariance = np.moveaxis((padded[..., :-2:2] + 2 * padded[..., 1::2] + padded[..., 2::2]) / 4, -1, axis)
        return self._replace(covariance=covariance)


def _round_mantissas(values: Floats) -> Floats:
    mantissas, exponents = np.frexp(values.astype(np.float64))
    return np.asarray(np.ldexp(np.rint(mantissas * 1024) / 1024, exponents))
