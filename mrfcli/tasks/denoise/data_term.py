"""Estimate the mean of each sample's quadratic data term: NL-Bayes, the check of its residual, and bias corrections."""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Mask, Shape
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.denoise.frame_model import MultilevelModel
from mrfcli.tasks.denoise.inpainting import FilledImage
from mrfcli.tasks.denoise.mean_correction import restore_means
from mrfcli.tasks.denoise.nl_bayes.multiscale import denoise_nl_bayes
from mrfcli.tasks.denoise.noise.local import compute_input_weights, estimate_relative_variance
from mrfcli.tasks.denoise.slices import stack_slices, unstack_slices

PHOTON_VARIANCE_FACTOR = 1.2  # since photon noise has heavy tails


class DenoiseDataTerm(NamedTuple):
    means: Floats  # in normalized units
    is_inlier: Mask  # the samples that are neither missing nor impulses
    is_clipped: bool
    kept_fraction: float  # of the pixels, where the estimate failed the check
    steps: list[str]  # the names of the steps that ran, for the report


def compute_data_term(
    filled: FilledImage, shape: Shape, model: MultilevelModel, config: DenoiseConfig
) -> DenoiseDataTerm:
    """Filter the stacked slices of `filled`, and return the term for an image or a volume of this `shape`."""
    noisy, is_inlier = (unstack_slices(array, shape) for array in (filled.image, filled.is_inlier))
    noise, steps = model.noise, [*filled.steps]
    if noise is None or not config.strength:
        return DenoiseDataTerm(noisy, is_inlier, False, float(model.is_periodic), steps)
    has_one_sigma = noise.is_white and noise.is_uniform and noise.is_stationary
    is_clipped = has_one_sigma and model.clipping.is_significant(noise.sigma)
    if not config.patches.search:
        return DenoiseDataTerm(noisy, is_inlier, is_clipped, 0, steps)
    variance_factor = PHOTON_VARIANCE_FACTOR if noise.is_white and not noise.is_uniform else 1
    scaled_noise = noise.scale_variance(variance_factor * config.strength**2)
    if len(shape) == 3:
        scaled_noise = scaled_noise.extend_to_volume(model.slice_correlation)
    relative_variance = estimate_relative_variance(noisy, noise)
    estimate = denoise_nl_bayes(noisy, relative_variance, scaled_noise, config.patches, model.patch_shapes)
    del relative_variance
    steps.append("patches")
    # A given sigma or a raised strength asks for more than the estimated noise to be removed.
    weights = compute_input_weights(noisy, estimate, noise) if config.sigma is None and config.strength <= 1 else None
    if weights is not None:
        for plane, noisy_plane in zip(estimate, noisy, strict=True):
            plane += weights * (noisy_plane - plane)
    estimate = stack_slices(estimate, shape)
    if config.keep_mean:
        restore_means(estimate, filled.image, noise.level_function, model.normalization)
        steps.append("keep_mean")
    if is_clipped and config.unclip:
        model.clipping.remove_bias(estimate, noise.sigma)
        steps.append("unclip")
    kept_fraction = 0 if weights is None else float(weights.mean(dtype=np.float64))
    return DenoiseDataTerm(unstack_slices(estimate, shape), is_inlier, is_clipped, kept_fraction, steps)
