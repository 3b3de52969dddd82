"""Color costs from one Gaussian mixture per label, and a spatial bias from geodesic distances to the seeds."""

import math
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Floats, Indices, Mask, Shape
from mrfcli.imaging.edges import compute_squared_gradients
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.geodesic import GeodesicGraph, compute_relative_excess
from mrfcli.tasks.segment.data_terms.gmm import MIN_VARIANCE, fit_gmm
from mrfcli.tasks.segment.pyramid import PyramidLevel
from mrfcli.tasks.segment.scribble_roles import BACKGROUND

MAX_COLOR_NLL = 20.0  # nats; a color that fits no label then favors none
MAX_LOG_LIKELIHOOD_RATIO = 6.0  # nats; limits the influence of a single pixel
SCRIBBLE_SAMPLE_WEIGHT = 0.5  # the total weight of a label's scribbles, over that of its other samples
MAX_BARRIER_NLL = 10.0  # nats; a larger misfit would be blurred into the object
BARRIER_EXPONENT = 3  # on the misfit, so that noise costs little


class GeodesicMetric(NamedTuple):
    """The terms of a path's cost."""

    length_cost: float  # per pixel
    gradient_threshold: float = 0.3  # of the mean gradient; only the excess has a cost
    transition_cost: float = 7.0  # of crossing from one label's colors to another's
    node_cost: float = 0.0  # per pixel, and per nat by which another label fits its color better
    gain: float = 1.0  # multiplies the configured weight of the distance term


class ColorEstimate(NamedTuple):
    samples: Indices | None  # per pixel: the label whose color model it trains, or FREE. Scribbles always train theirs.
    bias: Costs  # (L, ...): the part of the data term that does not depend on the color models


def compute_sample_histograms(level: PyramidLevel, samples: Indices | None, factors: Shape, label_count: int) -> Floats:
    """Return the (L, bins) color histograms of the scribbles and of `samples`, which is downsampled by `factors`."""
    palette = level.palette
    histograms = np.zeros((label_count, len(palette.colors)))
    if samples is not None:
        histograms += palette.sample_blocks(factors).compute_histograms(samples, label_count)
    if level.scribble_labels is not None:
        seed_histograms = palette.compute_histograms(level.scribble_labels, label_count)
        for counts, seeds in zip(histograms, seed_histograms, strict=True):
            if seeds.any():
                counts += seeds * max(SCRIBBLE_SAMPLE_WEIGHT * counts.sum() / seeds.sum(), 1 / math.prod(factors))
    return histograms


def fit_color_nll(colors: Floats, counts: Floats, config: SegmentConfig, min_variance: float = MIN_VARIANCE) -> Floats:
    """Return the truncated negative log-likelihood of `colors` under a GMM that is fitted to the histogram `counts`."""
    if not counts.any():
        return np.full(len(counts), MAX_COLOR_NLL)
    return np.minimum(fit_gmm(colors, counts, config.colors.components, min_variance).compute_cost(), MAX_COLOR_NLL)


def saturate_ratio(log_ratios: Floats) -> Floats:
    return MAX_LOG_LIKELIHOOD_RATIO * np.tanh(log_ratios / MAX_LOG_LIKELIHOOD_RATIO)


def fit_mixture_costs(colors: Floats, histograms: Floats, config: SegmentConfig) -> Floats:
    """Return the (L, bins) costs in nats, relative to the best label of each bin."""
    costs = np.stack(map_parallel(lambda counts: fit_color_nll(colors, counts, config), histograms))
    return saturate_ratio(costs - costs.min(0))


def estimate_from_seeds(
    level: PyramidLevel,
    samples: Indices,
    label_count: int,
    metric: GeodesicMetric,
    weight: float,
    config: SegmentConfig,
    background: int = BACKGROUND,
) -> ColorEstimate:
    """Bias each label by `weight` times the relative excess of its geodesic distance over the nearest label's.

    The colors of the label `background` are multimodal, so its paths have no node cost.
    """
    bins = level.palette.bins
    nats = fit_mixture_costs(level.palette.colors, compute_sample_histograms(level, samples, (1,), label_count), config)
    likelihoods = np.exp(-nats)
    posteriors = (likelihoods / likelihoods.sum(0)).T.astype(np.float32).take(bins, 0)
    transitions = np.sqrt(2 * compute_squared_gradients(level.blur(posteriors), level.lattice.edge_offsets))
    path_costs = level.compute_path_costs(metric.length_cost, metric.gradient_threshold)
    path_costs += np.float32(metric.transition_cost) * transitions
    graph = GeodesicGraph(path_costs, level.lattice.edge_offsets)
    bin_costs = (metric.node_cost * nats).astype(np.float32)

    def compute_distance(label: int) -> Floats:
        node_costs = level.blur(bin_costs[label].take(bins)) if metric.node_cost and label != background else None
        return graph.compute_distance(level.fixed_labels == label, node_costs)

    distances = np.stack(map_parallel(compute_distance, range(label_count)))
    excess = compute_relative_excess(distances, distances.min(0))
    return ColorEstimate(samples, np.rint(excess * np.float32(metric.gain * weight)).astype(np.int32))


def compute_barrier_distance(level: PyramidLevel, seeds: Mask) -> Floats:
    """Return log(1 + the color misfit along the best path from `seeds`): their own evidence, whatever other seeds say.

    The misfit is to one Gaussian of the colors of `seeds`. It is blurred, so that paths do not leak through thin gaps.
    """
    palette = level.palette
    nll = fit_gmm(palette.colors, palette.compute_histogram(seeds), 1).compute_cost()
    misfit = level.blur(np.log1p(np.minimum(nll - nll.min(), MAX_BARRIER_NLL)).astype(np.float32).take(palette.bins))
    offsets = level.lattice.edge_offsets
    graph = GeodesicGraph(np.zeros(len(offsets)), offsets, level.shape)
    node_costs = misfit**BARRIER_EXPONENT
    distance = graph.compute_distance(seeds, node_costs)
    return np.asarray(np.log1p(np.maximum(distance - node_costs, 0)))  # the last pixel's own color has another term
