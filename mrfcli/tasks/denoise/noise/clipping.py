"""Gaussian noise that was clipped to the value range, which lowers its variance and biases its mean."""

import math
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats
from mrfcli.runtime.threads import map_ranges

MIN_CLIPPED_FRACTION = 0.0005  # of the samples, at one bound
MIN_SIGMA_STEPS = 3  # noise below this many quantization steps is a photon count, whose zeros are not clipped
TABLE_POINTS = 24  # near each bound

_erfc = np.vectorize(math.erfc)


class Clipping(NamedTuple):
    lower: float  # a bound is infinite if no samples are clipped to it
    upper: float
    step: float  # the quantization step next to the bounds

    @classmethod
    def from_samples(cls, samples: Floats) -> Clipping:
        lower, upper = samples.min(), samples.max()
        interior = samples[(samples > lower) & (samples < upper)]
        step = min(interior.min() - lower, upper - interior.max()) if interior.size else math.inf
        min_count = max(MIN_CLIPPED_FRACTION * samples.size, 2)
        has_lower, has_upper = ((samples == bound).sum() > min_count for bound in (lower, upper))
        return cls(float(lower) if has_lower else -math.inf, float(upper) if has_upper else math.inf, float(step))

    def is_significant(self, sigma: float) -> bool:
        has_bound = math.isfinite(self.lower) or math.isfinite(self.upper)
        return has_bound and MIN_SIGMA_STEPS * self.step < sigma < (self.upper - self.lower) / 2

    def tabulate_moments(self, sigma: float) -> tuple[Floats, Floats, Floats]:
        """Return true values, with the mean and the variance / sigma**2 of their clipped noisy samples."""
        lower = self.lower if math.isfinite(self.lower) else self.upper - 1e4 * sigma
        upper = self.upper if math.isfinite(self.upper) else self.lower + 1e4 * sigma
        offsets = np.linspace(0, min(4 * sigma, (upper - lower) / 2), TABLE_POINTS, endpoint=False)
        values = np.concatenate([lower + offsets, upper - offsets[::-1]])
        lower_bias, lower_loss = _compute_tail_moments(np.minimum((values - self.lower) / sigma, 10))
        upper_bias, upper_loss = _compute_tail_moments(np.minimum((self.upper - values) / sigma, 10))
        bias = lower_bias - upper_bias
        return values, values + sigma * bias, 1 - lower_loss - upper_loss - bias**2

    def compute_variance_ratio(self, means: Floats, sigma: float) -> Floats:
        """Return the variance / sigma**2 of clipped samples that have these `means`."""
        if not self.is_significant(sigma):
            return np.ones_like(means)
        _, clipped_means, ratios = self.tabulate_moments(sigma)
        return np.asarray(np.interp(means, clipped_means, ratios))

    def remove_bias(self, means: Floats, sigma: float) -> None:
        """Replace the `means` of clipped samples by the true values, in place."""
        values, clipped_means, _ = self.tabulate_moments(sigma)
        flat = means.reshape(-1)

        def correct_range(start: int, stop: int) -> None:
            chunk = flat[start:stop]
            chunk += np.interp(chunk, clipped_means, values - clipped_means)  # 0 toward an infinite bound
            chunk.clip(self.lower, self.upper, out=chunk)

        map_ranges(correct_range, flat.size, 1 << 15)


def _compute_tail_moments(distances: Floats) -> tuple[Floats, Floats]:
    """Return the decrease of the mean and of the mean square of a standard normal that is clipped at `distances`."""
    density = np.exp(-(distances**2) / 2) / math.sqrt(2 * math.pi)
    tail_probability = _erfc(distances / math.sqrt(2)) / 2
    overshoot = density - distances * tail_probability
    return overshoot, tail_probability + distances * overshoot
