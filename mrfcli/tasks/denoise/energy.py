"""The restoration energy: the sum of precision * (x - mean)**2, plus weighted distances between neighbors.

The channels are stacked along the first axis of one grid, with no edges between them, and share their edge weights.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Floats, Labels, Shape
from mrfcli.energy.distance import make_truncated_power
from mrfcli.energy.grid import FOUR_CONNECTED
from mrfcli.energy.lazy_unary import LazyUnary
from mrfcli.energy.model import Energy
from mrfcli.imaging.edges import compute_contrast_weights, compute_squared_gradients
from mrfcli.imaging.filters import blur_binomial
from mrfcli.tasks.denoise.config import DenoiseSmoothness

NOISY_PRECISION, PATCH_PRECISION = 8, 1024  # of a noisy sample, and of an NL-Bayes estimate
EDGE_SCALE = 1.0  # in noise variances: the squared gradient at which an edge's weight falls to 1 / e
EIGHT_NEIGHBOR_WEIGHT_SUM = 2 + math.sqrt(2)
MIN_SIMILARITY = 0.05


class IntensityLevels(NamedTuple):
    """Label a represents the value origin + a * step."""

    origin: float
    step: float
    label_count: int

    @classmethod
    def from_range(cls, minimum: float, maximum: float, min_step: float, max_labels: int) -> IntensityLevels:
        step = max(min_step, (maximum - minimum) / (max_labels - 1))
        return cls(minimum, step, min(max(int(np.ceil((maximum - minimum) / step - 1e-6)) + 1, 2), max_labels))


def build_neighborhood(offsets: Sequence[Shape], slice_spacing: float | None) -> tuple[list[Shape], list[float]]:
    """Return the in-plane `offsets` and their lengths. A volume, which has a `slice_spacing`, adds the next slice."""
    lengths = [math.hypot(*offset) for offset in offsets]
    if slice_spacing is None:
        return list(offsets), lengths
    return [*((0, *offset) for offset in offsets), (1, 0, 0)], [*lengths, slice_spacing]


def build_restoration_energy(
    means: Floats,
    sigmas: Floats,
    precision: int,
    levels: IntensityLevels,
    smoothness: DenoiseSmoothness,
    slice_spacing: float | None,
) -> Energy:
    """Build the energy for (C, ...) `means`, with edge weights proportional to the noise `sigmas` of the pixels."""
    _, height, *other_lengths = means.shape
    radius = smoothness.radius
    square = product(range(-radius, radius + 1), repeat=2)
    half_disc = [(y, x) for y, x in square if (y, x) > (0, 0) and y**2 + x**2 <= radius**2 + radius]
    offsets, lengths = build_neighborhood(half_disc or FOUR_CONNECTED, slice_spacing)
    # A difference of sigma has the same cost under each distance, and a straight boundary in each neighborhood.
    sigma_exponent = {"potts": 2, "linear": 1, "quadratic": 0}[smoothness.distance]
    neighborhood_scale = EIGHT_NEIGHBOR_WEIGHT_SUM / sum(1 / length for length in lengths)
    max_weights = smoothness.weight * neighborhood_scale * (sigmas / np.float32(levels.step)) ** sigma_exponent
    similarities = _compute_similarities(means, sigmas, offsets, is_noisy=precision == NOISY_PRECISION)
    weights = np.empty((len(offsets), *means.shape), np.int16 if max_weights.max() < 2**15 else np.int64)
    for offset_weights, similarity, offset, length in zip(weights, similarities, offsets, lengths, strict=True):
        offset_weights[:] = np.rint(similarity * max_weights / np.float32(length))
        offset_weights[:, max(height - offset[0], 0) :] = 0  # these edges would join two channels

    centers = ((means - np.float32(levels.origin)) / np.float32(levels.step)).reshape(-1, *other_lengths)
    power = 2 if smoothness.distance == "quadratic" else 1
    distance = make_truncated_power(levels.label_count, power, 1 if smoothness.distance == "potts" else smoothness.cap)
    unary = _build_quadratic_unary(centers, precision, levels.label_count)
    return Energy(unary, weights.reshape(len(offsets), -1, *other_lengths), distance, offsets)


def _compute_similarities(means: Floats, sigmas: Floats, offsets: Sequence[Shape], is_noisy: bool) -> Floats:
    guide = np.moveaxis(means, 0, -1)
    if is_noisy:
        guide = blur_binomial(guide, (0, 4, 4)[-sigmas.ndim :])
    gradients = compute_squared_gradients(guide, offsets) / np.square(sigmas)
    return compute_contrast_weights(gradients, EDGE_SCALE * len(means), 1, MIN_SIMILARITY, np.float32)


def _build_quadratic_unary(centers: Floats, precision: int, label_count: int) -> LazyUnary:
    """Return precision * (a - center)**2 minus its value at the nearest label, as exactly convex integer costs."""
    dtype = np.dtype(np.int32 if precision * (label_count + 1) ** 2 < 2**31 else np.int64)
    centers = centers.clip(0, label_count - 1)
    rounded = np.rint(centers)
    slopes = np.rint(2 * precision * (centers - rounded)).astype(np.int32)
    nearest_labels = rounded.astype(np.int32)

    def compute_costs(index: Any, labels: Labels) -> Costs:
        differences = (labels - nearest_labels[index]).astype(dtype, copy=False)
        costs: Costs = differences * precision
        costs -= slopes[index]
        costs *= differences
        return costs

    return LazyUnary(
        (*centers.shape, label_count),
        dtype,
        lambda start, stop: compute_costs(np.s_[start:stop, ..., None], np.arange(label_count, dtype=np.int32)),
        compute_label_costs=lambda start, labels: compute_costs(slice(start, start + len(labels)), labels),
        is_convex=True,
    )
