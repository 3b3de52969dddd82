"""The analytic noise models against simulated noise."""

import numpy as np
import pytest

from mrfcli.tasks.denoise.nl_bayes.multiscale import downsample_by_two
from mrfcli.tasks.denoise.noise.clipping import Clipping
from mrfcli.tasks.denoise.noise.model import NoiseModel


def test_noise_model_downsample_predicts_variance():
    white = np.random.default_rng(0).normal(0, 1, (1, 601, 600))
    noise = NoiseModel.make_white([2], 2)
    noise.covariance[0, [15, 17], 16] = 1  # the covariance of the sum of two adjacent rows
    expected = downsample_by_two(white[:, 1:] + white[:, :-1]).var()
    assert noise.downsample((1, 2)).variances[0] == pytest.approx(expected, rel=0.02)


def test_clipping_moments_match_simulation():
    values, means, variance_ratios = Clipping(0, 255, 1).tabulate_moments(60)
    samples = (values[:, None] + np.random.default_rng(0).normal(0, 60, 100_000)).clip(0, 255)
    assert means == pytest.approx(samples.mean(1), abs=0.5)
    assert variance_ratios == pytest.approx(samples.var(1) / 60**2, abs=0.02)
