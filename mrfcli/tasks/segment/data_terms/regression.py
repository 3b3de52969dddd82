"""Per-pixel features, and the logistic regressions of `coefficients.py` that turn them into log odds."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from mrfcli.arrays import Array, Costs, Floats, Mask
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.coefficients import COEFFICIENTS
from mrfcli.tasks.segment.data_terms.geodesic import GeodesicGraph
from mrfcli.tasks.segment.data_terms.gmm import cluster_colors
from mrfcli.tasks.segment.pyramid import PyramidLevel, make_level

PATH_LENGTH_COST, PATH_GRADIENT_THRESHOLD = 0.03, 0.7  # see `GeodesicMetric`
MAX_DISTANCE = np.float32(1000)  # also the distance from no seeds
COLOR_BANDWIDTH = 8.0
MIN_COLOR_PROBABILITY = 2e-4  # of a color cluster, so that likelihood ratios are bounded

Features = Mapping[str, Array]


class FeatureExtractor:
    """Distance transforms and kernel density estimates of colors on one level."""

    def __init__(self, level: PyramidLevel) -> None:
        self.level = level
        bin_clusters, self._affinities = cluster_colors(level.palette.colors, COLOR_BANDWIDTH)
        self._clusters = bin_clusters.take(level.palette.bins)

    @cached_property
    def _euclidean(self) -> GeodesicGraph:
        offsets = self.level.lattice.edge_offsets
        return GeodesicGraph(self.level.lattice.compute_lengths(offsets), offsets, self.level.shape)

    @cached_property
    def _geodesic(self) -> GeodesicGraph:
        lengths = self.level.compute_path_costs(PATH_LENGTH_COST, PATH_GRADIENT_THRESHOLD)
        return GeodesicGraph(lengths, self.level.lattice.edge_offsets)

    def make_texture_extractor(self) -> FeatureExtractor:
        """Return the extractor of an image of chromaticity, which shading does not change, and local contrast."""
        level = self.level
        smooth = level.blur(level.image)
        contrast = np.sqrt(level.blur(level.blur(np.square(level.image - smooth).sum(-1))))
        planes = [smooth[..., 0]] * 2
        if smooth.shape[-1] > 1:
            brightness = smooth[..., :3].sum(-1) + 30
            planes = [128 + 500 * (smooth[..., channel] - smooth[..., 1]) / brightness for channel in (0, 2)]
        image = np.stack([*planes, 30 * np.log1p(contrast)], -1).clip(0, 255).astype(np.uint8)
        return FeatureExtractor(make_level(image, level.region_labels, None, level.smoothness, level.lattice))

    def measure_length(self, seeds: Mask) -> Floats:
        return np.minimum(self._euclidean.compute_distance(seeds), MAX_DISTANCE)

    def measure_geodesic(self, seeds: Mask, penalties: Floats | None = None) -> Floats:
        """Return the distance from `seeds` across image edges. A path also accumulates the positive `penalties`."""
        node_costs = None if penalties is None else self.level.blur(np.maximum(penalties, 0))
        return np.minimum(self._geodesic.compute_distance(seeds, node_costs), MAX_DISTANCE)

    def compare_colors(self, weights: Array, other_weights: Array) -> Floats:
        """Return the log-likelihood ratio of each pixel's color, between two weighted samples of the pixels."""
        first, second = (sums / (sums.sum() or 1) for sums in map(self._sum_by_color, (weights, other_weights)))
        ratios = (first + MIN_COLOR_PROBABILITY) / (second + MIN_COLOR_PROBABILITY)
        return np.asarray(np.log(ratios).astype(np.float32).take(self._clusters))

    def measure_color_frequency(self, mask: Mask) -> Floats:
        """Return, for each pixel, the fraction of `mask` that has a similar color."""
        return np.asarray((self._sum_by_color(mask) / max(int(mask.sum()), 1)).astype(np.float32).take(self._clusters))

    def average_by_color(self, values: Array, mask: Mask) -> Floats:
        """Return, for each pixel, the mean of `values` over the pixels of `mask` that have a similar color."""
        means = self._sum_by_color(values * mask) / (self._sum_by_color(mask) + 1e-3)
        return np.asarray(means.astype(np.float32).take(self._clusters))

    def _sum_by_color(self, weights: Array) -> Floats:
        weights = weights if self.level.valid is None else weights * self.level.valid
        return np.asarray(
            np.bincount(self._clusters.ravel(), weights.ravel(), len(self._affinities)) @ self._affinities
        )


def predict_log_odds(model: str, features: Features) -> Floats:
    coefficients = COEFFICIENTS[model]
    terms = (np.float32(coefficients[name]) * values for name, values in features.items())
    return np.asarray(sum(terms, np.float32(coefficients["intercept"])), np.float32)


def to_binary_costs(log_odds: Floats, config: SegmentConfig) -> Costs:
    """Return the (2, ...) costs of BACKGROUND and OBJECT, given the `log_odds` of OBJECT."""
    costs = np.rint(log_odds * np.float32(config.colors.weight)).astype(np.int32)
    return np.stack([costs.clip(0), (-costs).clip(0)])
