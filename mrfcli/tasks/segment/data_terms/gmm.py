"""Gaussian mixture models (GMMs) of an image's colors.

Colors are quantized into small bins, and fitting and scoring run on the histogram of occupied bins, so their cost does
not depend on the image size. A constant is added to every variance, so that a uniform region or a one-pixel scribble
does not give a singular covariance. Costs are negative log-likelihoods (NLL) in nats, up to a constant.
"""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Indices, Mask, ensure_contiguous
from mrfcli.imaging.filters import find_nonzero
from mrfcli.imaging.resampling import sample_block_centers, subsample
from mrfcli.jit import kernel
from mrfcli.runtime.tiling import Region

BITS_PER_CHANNEL = 6  # for three channels; a gray image keeps all 8
MIN_VARIANCE = 6.0
EM_ITERATIONS = 3
KD_TREE_DEPTH = 13  # for other channel counts
COARSE_KD_TREE_DEPTH = 8
KD_TREE_SAMPLE_COUNT = 100_000

Quantization = tuple[Indices, Callable[[Indices], Floats]]  # each pixel's code, and a function from codes to colors
ChannelIndices = tuple[int, ...]  # a tuple's length is a compile-time constant, so kernels unroll their loops over it


class Palette:
    """A quantized (..., C) uint8 image: `bins` indexes `colors` at each pixel. Histograms count only valid pixels."""

    def __init__(self, image: Array, is_valid: Mask | None = None) -> None:
        self._is_valid = is_valid
        self.bins: Array = image[..., 0]
        self.colors: Floats = np.outer(np.arange(256), [3**0.5, 0, 0])  # gray levels, at their distances in RGB
        if image.shape[-1] > 1:
            codes, decode = _quantize_uniformly(image) if image.shape[-1] == 3 else _quantize_by_kd_tree(image)
            is_occupied = np.zeros(1 << 3 * BITS_PER_CHANNEL, bool)
            is_occupied[codes] = True
            self.bins = (is_occupied.cumsum(dtype=np.int32) - 1).take(codes)
            self.colors = ensure_contiguous(decode(np.flatnonzero(is_occupied)), np.float64)

    def crop_region(self, region: Region) -> Palette:
        return self._map_pixels(lambda array: array[region])

    def sample_blocks(self, factors: Sequence[int]) -> Palette:
        """Keep the center pixel of each block of size `factors`."""
        return self._map_pixels(lambda array: sample_block_centers(array, factors)) if max(factors) > 1 else self

    def _map_pixels(self, transform: Callable[[Array], Array]) -> Palette:
        result = copy.copy(self)
        result.bins = transform(self.bins)
        result._is_valid = None if self._is_valid is None else transform(self._is_valid)
        return result

    def compute_histograms(self, labels: Indices, label_count: int) -> Floats:
        """Return (`label_count`, bins) pixel counts. Negative `labels` are ignored."""
        pixels = find_nonzero(labels >= 0 if self._is_valid is None else (labels >= 0) & self._is_valid)
        keys = labels[pixels].astype(np.intp) * len(self.colors) + self.bins[pixels]
        return np.bincount(keys, minlength=label_count * len(self.colors)).reshape(label_count, -1).astype(np.float64)

    def compute_histogram(self, mask: Mask) -> Floats:
        mask = mask if self._is_valid is None else mask & self._is_valid
        return np.bincount(self.bins[mask].ravel(), minlength=len(self.colors)).astype(np.float64)


def _quantize_uniformly(image: Array) -> Quantization:
    levels = image >> 8 - BITS_PER_CHANNEL
    codes = levels[..., 0].astype(np.int32)
    for channel in (1, 2):
        codes <<= BITS_PER_CHANNEL
        codes |= levels[..., channel]
    shifts = BITS_PER_CHANNEL * np.arange(2, -1, -1)
    max_level = (1 << BITS_PER_CHANNEL) - 1
    return codes, lambda codes: ((codes[:, None] >> shifts & max_level) + 0.5) * (1 << 8 - BITS_PER_CHANNEL)


def _quantize_by_kd_tree(image: Array, max_depth: int = KD_TREE_DEPTH) -> Quantization:
    """Split every bin `max_depth` times, at the mean of the channel in which it has the largest variance."""
    pixels = image.reshape(-1, image.shape[-1])
    sample = np.stack([subsample(channel, KD_TREE_SAMPLE_COUNT) for channel in pixels.T], dtype=np.float64)
    codes = np.zeros(len(pixels), np.int32)
    pixel_starts = np.arange(0, pixels.size, image.shape[-1])
    for depth in range(max_depth):
        sample_codes = subsample(codes, KD_TREE_SAMPLE_COUNT)
        means, squares = (_compute_bin_means(sample_codes, values, 1 << depth) for values in (sample, sample**2))
        split_channels = (squares - means**2).argmax(0)
        thresholds = means[split_channels, np.arange(1 << depth)].astype(pixels.dtype)
        codes += codes + (pixels.take(pixel_starts + split_channels.take(codes)) > thresholds.take(codes))
    return codes.reshape(image.shape[:-1]), lambda used: _compute_bin_means(codes, pixels.T, 1 << max_depth).T[used]


def _compute_bin_means(bins: Indices, channels: Iterable[Array], bin_count: int) -> Floats:
    sums = np.stack([np.bincount(bins, channel, bin_count) for channel in channels])
    return np.asarray(sums / np.bincount(bins, None, bin_count).clip(1))


class GaussianMixture(NamedTuple):
    weights: Floats  # (K,)
    component_costs: Floats  # (K, bins)

    def compute_joint_costs(self) -> Floats:
        """Return the (K, bins) NLL of each component and color."""
        return np.asarray(self.component_costs - np.array([[math.log(weight)] for weight in self.weights]))

    def compute_cost(self) -> Floats:
        """Return the NLL of each color, approximated by its most likely component."""
        return np.asarray(self.compute_joint_costs().min(0))


def fit_gmm(
    colors: Floats, counts: Floats, component_count: int, min_variance: float = MIN_VARIANCE
) -> GaussianMixture:
    """Fit up to `component_count` Gaussians to a histogram: split the most scattered cluster, then run hard EM."""
    occupied = np.flatnonzero(counts)
    samples, weights = colors[occupied], counts[occupied]
    clusters = np.zeros(len(occupied), np.int64)
    for cluster_count in range(1, component_count):
        moments = _compute_moments(samples, weights, clusters, cluster_count)
        sizes, sums = moments[:, 0, :1], moments[:, 1:, 0]
        scatter = moments.diagonal(0, 1, 2)[:, 1:] - sums**2 / sizes
        cluster, channel = np.unravel_index(scatter.argmax(), scatter.shape)
        if scatter[cluster, channel] < sizes[cluster, 0] / 100:
            break
        mean = sums[cluster, channel] / sizes[cluster, 0]
        clusters[(clusters == cluster) & (samples[:, channel] > mean)] = cluster_count
    for _ in range(EM_ITERATIONS if component_count > 1 else 0):
        mixture = _make_mixture(_compute_moments(samples, weights, clusters, component_count), samples, min_variance)
        clusters = mixture.compute_joint_costs().argmin(0)
    return _make_mixture(_compute_moments(samples, weights, clusters, component_count), colors, min_variance)


def _compute_moments(samples: Floats, weights: Floats, clusters: Indices, cluster_count: int) -> Floats:
    """For each non-empty cluster, return the lower triangle of the weighted sum of (1, x) (1, x)' over `samples`."""
    channels = tuple(range(samples.shape[1]))
    moments = np.zeros((cluster_count, len(channels) + 1, len(channels) + 1))
    accumulate_moments(channels, samples, weights, clusters, moments)
    return moments[moments[:, 0, 0] > 0]


def _factorize_covariances(moments: Floats, min_variance: float) -> tuple[Floats, Floats, Floats]:
    """Return the means, the Cholesky factors of the regularized covariances, and those factors' log-determinants."""
    normalized = moments / moments[:, :1, :1]
    means = normalized[:, 1:, 0]
    covariances = normalized[:, 1:, 1:] - means[:, :, None] * means[:, None] + min_variance * np.eye(means.shape[1])
    factors = np.linalg.cholesky(covariances)
    return means, factors, np.log(factors.diagonal(0, 1, 2)).sum(1)


def _make_mixture(moments: Floats, colors: Floats, min_variance: float) -> GaussianMixture:
    means, factors, log_dets = _factorize_covariances(moments, min_variance)
    whitening = ensure_contiguous(np.linalg.inv(factors))
    costs = np.empty((len(moments), len(colors)))
    compute_component_costs(tuple(range(colors.shape[1])), ensure_contiguous(means), whitening, log_dets, colors, costs)
    return GaussianMixture(moments[:, 0, 0] / moments[:, 0, 0].sum(), costs)


@kernel
def accumulate_moments(
    channels: ChannelIndices, samples: Floats, weights: Floats, clusters: Indices, moments: Floats
) -> None:
    for sample in range(len(weights)):
        cluster, weight = clusters[sample], weights[sample]
        moments[cluster, 0, 0] += weight
        for row in range(len(channels)):
            weighted = weight * samples[sample, row]
            moments[cluster, row + 1, 0] += weighted
            for column in range(row + 1):
                moments[cluster, row + 1, column + 1] += weighted * samples[sample, column]


@kernel
def compute_component_costs(
    channels: ChannelIndices, means: Floats, whitening: Floats, log_dets: Floats, colors: Floats, costs: Floats
) -> None:
    for component in range(len(means)):
        for color in range(len(colors)):
            squared_distance = 0.0
            for row in range(len(channels)):
                whitened = 0.0
                for column in range(row + 1):
                    whitened += whitening[component, row, column] * (colors[color, column] - means[component, column])
                squared_distance += whitened * whitened
            costs[component, color] = log_dets[component] + squared_distance / 2


def merge_classes(colors: Floats, counts: Floats, max_loss: float) -> Indices:
    """Greedily merge the rows of (K, bins) `counts` while the NLL rises by under `max_loss`. Return their classes."""
    classes = np.arange(len(counts))
    remaining = np.flatnonzero(counts.any(1))
    moments = np.concatenate([_compute_moments(colors, row, np.zeros(len(row), np.int64), 1) for row in counts])
    while len(remaining) > 1:
        first, second = np.triu_indices(len(remaining), 1)
        separate_nll = _compute_gaussian_nll(moments)
        losses = _compute_gaussian_nll(moments[first] + moments[second]) - separate_nll[first] - separate_nll[second]
        if losses.min() >= max_loss:
            break
        target, source = first[losses.argmin()], second[losses.argmin()]
        moments[target] += moments[source]
        classes[classes == remaining[source]] = remaining[target]
        moments, remaining = np.delete(moments, source, 0), np.delete(remaining, source)
    return classes


def _compute_gaussian_nll(moments: Floats) -> Floats:
    """Return the total NLL of each cluster under its maximum-likelihood Gaussian, up to a constant per sample."""
    return np.asarray(moments[:, 0, 0] * _factorize_covariances(moments, MIN_VARIANCE)[2])


def cluster_colors(colors: Floats, sigma: float) -> tuple[Indices, Floats]:
    """Group `colors` into at most 256 clusters. Return each color's cluster, and the clusters' Gaussian affinities."""
    codes, decode = _quantize_by_kd_tree(colors, COARSE_KD_TREE_DEPTH)
    used_codes, clusters = np.unique(codes, return_inverse=True)
    means = decode(used_codes)
    squared_norms = np.square(means).sum(1)
    exponents = (squared_norms[:, None] + squared_norms - 2 * means @ means.T) / (2 * sigma**2)
    return clusters, np.where(exponents < 12, np.exp(-exponents), 0).astype(np.float32)
