"""The report's description of the detected noise, in the units of the input."""

from typing import Any

import numpy as np

from mrfcli.arrays import Floats, Mask
from mrfcli.imaging.resampling import subsample
from mrfcli.tasks.denoise.data_term import DenoiseDataTerm
from mrfcli.tasks.denoise.frame_model import MultilevelModel
from mrfcli.tasks.denoise.noise.model import COVARIANCE_RADIUS, RGB_TO_OPPONENT, NoiseModel
from mrfcli.tasks.denoise.normalization import Normalization

SAMPLE_COUNT = 1 << 12
MIN_IMPULSE_FRACTION = 0.001  # with fewer impulses, Gaussian noise is reported as the main kind


def summarize_noise(data_term: DenoiseDataTerm, model: MultilevelModel, nodata: Mask) -> dict[str, Any]:
    noise, normalization = model.noise, model.normalization
    scale = float(normalization.compute_slope(subsample(data_term.means, SAMPLE_COUNT)).mean())
    missing = 1 - np.count_nonzero(data_term.is_inlier) / len(data_term.is_inlier) / np.count_nonzero(~nodata)
    has_impulses = "impulses" in data_term.steps and (missing >= MIN_IMPULSE_FRACTION or not noise)
    return {
        "noise": "impulse" if has_impulses else "gaussian" if noise else "none",
        "sigma": float(f"{noise.sigma * scale:.3g}") if noise else 0.0,
        "noise_model": _summarize_model(noise, normalization, scale, data_term.is_clipped) if noise else None,
        "missing": round(float(missing), 6),
        "kept": round(data_term.kept_fraction, 4),
        "steps": data_term.steps,
    }


def _summarize_model(noise: NoiseModel, normalization: Normalization, scale: float, is_clipped: bool) -> dict[str, Any]:
    knots, variances = noise.level_function
    is_photon_noise = len(variances) == 2 and variances[0] < variances[1]
    kind = "uniform" if noise.is_uniform else "photon" if is_photon_noise else "by brightness"
    covariance = noise.covariance.mean(0)[COVARIANCE_RADIUS:, COVARIANCE_RADIUS:]  # indexed by the offset
    summary: dict[str, Any] = {
        "kind": "multiplicative" if normalization.knee else kind,
        "stationary": noise.is_stationary,
        "neighbor_correlation": round(float((covariance[0, 1] + covariance[1, 0]) / 2 / covariance[0, 0]), 2),
        "clipped": is_clipped,
    }
    if len(noise.variances) > 1:
        summary["channel_sigmas"] = _round_values(np.sqrt(noise.variances @ RGB_TO_OPPONENT**2) * scale)
        summary["channel_correlation"] = round(float((noise.variances[0] / noise.variances.mean() - 1) / 2), 2)
    if not noise.is_uniform:
        brightness = np.linspace(knots[0], knots[-1], 5)
        sigmas = np.sqrt(noise.level_function.evaluate(brightness)) * noise.sigma
        summary["brightness"] = _round_values(normalization.denormalize(brightness))
        summary["sigma_by_brightness"] = _round_values(sigmas * normalization.compute_slope(brightness))
    return summary


def _round_values(values: Floats) -> list[float]:
    return [float(f"{value:.3g}") for value in values]
