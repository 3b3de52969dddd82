"""Iterate NL-Bayes on one tile, with the estimate of each pass as the pilot of the next.

A pass filters the previous estimate plus a fraction of the residual, so that it can recover detail that an earlier
pass removed. That fraction decreases from pass to pass (Herbreteau and Kervrann, 2023).
"""

import math
from collections.abc import Sequence

import numpy as np

from mrfcli.arrays import Floats, Mask
from mrfcli.runtime.context import is_past_deadline
from mrfcli.tasks.denoise.config import PatchConfig
from mrfcli.tasks.denoise.nl_bayes.padded_tile import PaddedTile, Shape
from mrfcli.tasks.denoise.noise.model import RGB_TO_OPPONENT, NoiseModel, compute_brightness, transform_colors

PATCH_SHAPES = ((4, 8), (8, 4))  # passes alternate between them
SIMILARITY_THRESHOLD = 0.3  # on the mean absolute difference of two patches, in units of sigma * sqrt(tolerance)
GUIDE_RESIDUAL_WEIGHT = np.float32(0.3)  # in the image in which patches are matched
FIRST_VARIANCE_FACTOR = 3.6  # the first pilot is the noisy image, whose covariance includes the noise
VARIANCE_FACTOR_RANGE = (1.2, 1.0)  # from the second pass to the last
RESIDUAL_WEIGHT_RANGE = (0.6, 0.14)  # from the third pass to the last
RESIDUAL_WINDOWS = {2: (7, 7), 3: (3, 5, 5)}  # by dimension: the box over which the remaining noise is measured
SEARCH_FRACTIONS = {2: (1, 1), 3: (1 / 8, 1 / 3, 1)}  # a row of candidates is one vector, so a volume keeps its columns
INPAINTING_SIGMA_RANGE = (24.0, 3.0)  # from the first pass to the last
MAX_INPAINTING_RADIUS = 8


def _choose_patch_shape(shapes: Sequence[Shape], iteration: int, config: PatchConfig, tile: PaddedTile) -> Shape:
    sides = zip(shapes[iteration % len(shapes)], tile.shape, strict=True)
    return [min(side, length, 2 * config.radius + 2) for side, length in sides]


def denoise_tile(
    image: Floats, relative_variance: Floats, noise: NoiseModel, config: PatchConfig, patch_shapes: Sequence[Shape]
) -> Floats:
    """Return the estimate of `config.passes` passes. Patches are matched in luminance, and filtered in each plane."""
    ndim = image.ndim - 1
    tile = PaddedTile(image.shape[1:], [math.ceil(config.search * fraction) for fraction in SEARCH_FRACTIONS[ndim]])
    noisy = estimate = pass_input = tile.flatten(transform_colors(image))
    window = RESIDUAL_WINDOWS[ndim]
    window_sizes = tile.sum_boxes(tile.flatten(np.ones(tile.shape, np.float32)), window, centered=True).clip(1)
    plane_variances = noise.variances.astype(np.float32)[:, None]
    brightness = tile.sum_boxes(compute_brightness(noisy), window, centered=True) / window_sizes
    local_variances = tile.flatten(relative_variance[0] - 1) + 1  # the padding needs a positive variance
    variance = noise.level_function.evaluate(brightness) * local_variances * plane_variances
    variance_factors = [FIRST_VARIANCE_FACTOR, *np.linspace(*VARIANCE_FACTOR_RANGE, config.passes - 1)]
    residual_weights = np.array([1, 1, *np.linspace(*RESIDUAL_WEIGHT_RANGE, config.passes - 2)], np.float32)
    remaining_fraction: Floats | np.float32 = np.float32(1)  # of the noise variance, in `pass_input`

    for iteration, residual_weight in enumerate(residual_weights):
        if iteration and is_past_deadline():
            break
        residual = noisy - estimate
        if iteration == 2 and not noise.is_uniform:
            variance = noise.level_function.evaluate(compute_brightness(estimate)) * local_variances * plane_variances
        if residual_weight < 1:
            pass_input = estimate + residual_weight * residual
            removed = tile.sum_boxes(np.square(residual) / variance, window, centered=True) / window_sizes
            remaining_fraction = np.square(np.maximum(1 - (1 - residual_weight) * np.sqrt(removed), residual_weight))
        shape = _choose_patch_shape(patch_shapes, iteration, config, tile)
        references = tile.select_references(shape, [max(round(side * config.spacing), 1) for side in shape], iteration)
        thresholds = np.sqrt(variance[0, references] / plane_variances[0])
        thresholds *= np.float32(SIMILARITY_THRESHOLD * config.tolerance**0.5)
        guide = (estimate[0] + GUIDE_RESIDUAL_WEIGHT * residual[0]) / np.sqrt(plane_variances[0])
        groups = tile.group_patches(guide, shape, references, thresholds)
        pass_variance = variance * remaining_fraction * np.float32(variance_factors[iteration])
        planes = zip(pass_input, estimate, pass_variance, noise.compute_patch_correlations(shape), strict=True)
        estimate = np.stack([tile.filter_plane(*plane, shape, groups) for plane in planes])
    return tile.unflatten(transform_colors(estimate, RGB_TO_OPPONENT.T))


def inpaint_tile(image: Floats, known: Mask, config: PatchConfig) -> Floats:
    """Refine the samples that are not `known` by filtering them as white noise, with a lower sigma in each pass."""
    tile = PaddedTile(image.shape[1:], [min(config.search, MAX_INPAINTING_RADIUS)] * 2)
    estimate, missing = tile.flatten(image), tile.flatten(~known)
    for iteration, sigma in enumerate(np.geomspace(*INPAINTING_SIGMA_RANGE, config.passes)):
        if is_past_deadline():
            break
        shape = _choose_patch_shape(PATCH_SHAPES, iteration, config, tile)
        references = tile.select_references(shape, shape, iteration)
        missing_counts = tile.sum_boxes(missing.max(0).astype(np.float32), shape)
        references = references[missing_counts[references + np.subtract(shape, 1) @ tile.strides] > 0]
        planes = transform_colors(estimate)
        thresholds = np.zeros(len(references), np.float32)
        groups = tile.group_patches(planes[0] / np.float32(sigma), shape, references, thresholds)
        variance = np.full(tile.size, sigma**2, np.float32)
        correlation = np.eye(math.prod(shape))
        filtered = np.stack([tile.filter_plane(plane, plane, variance, correlation, shape, groups) for plane in planes])
        estimate = np.where(missing, transform_colors(filtered, RGB_TO_OPPONENT.T), estimate)
    return tile.unflatten(estimate)
