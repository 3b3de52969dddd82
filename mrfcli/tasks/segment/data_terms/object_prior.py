"""The log odds that a pixel belongs to the object in a box or around a click, before any cut.

Both inputs give a center, an outside, and a radius per pixel. The features are the same, and the coefficients differ.
"""

from functools import reduce

import numpy as np

from mrfcli.arrays import Floats, Mask
from mrfcli.imaging.filters import dilate_mask, find_bounding_box
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.geodesic import compute_relative_excess
from mrfcli.tasks.segment.data_terms.regression import FeatureExtractor, Features, to_binary_costs
from mrfcli.tasks.segment.data_terms.unary_costs import ColorEstimate, fit_color_nll
from mrfcli.tasks.segment.inputs import FREE, NODATA
from mrfcli.tasks.segment.pyramid import PyramidLevel
from mrfcli.tasks.segment.scribble_roles import BACKGROUND, OBJECT

BACKGROUND_RING_WIDTH = 6  # pixels around the box, with which its colors are compared
MIN_OUTSIDE_FRACTION = 0.15  # of the image; with less outside the box, the image's border is background too
CENTER_RADIUS = 0.25  # of the box
NOVELTY_PATH_COST = 0.4
MIN_SAMPLE_LOG_ODDS = 1.0  # the magnitude above which a pixel trains the first color models
OBJECT_SAMPLE_QUANTILE = 0.98  # pixels above it are object samples, however low their log odds


def compute_box_features(level: PyramidLevel, config: SegmentConfig) -> Features:
    box = find_bounding_box(level.fixed_labels == FREE) or level.full_region
    coordinates = [
        np.abs(2 * np.arange(length, dtype=np.float32) + 1 - span.start - span.stop) / (span.stop - span.start)
        for length, span in zip(level.shape, box, strict=True)
    ]
    radii = np.sqrt(reduce(np.add.outer, map(np.square, coordinates)))
    features = _compute_features(FeatureExtractor(level), radii < CENTER_RADIUS, radii, config)
    return {**features, "margin": reduce(np.maximum.outer, coordinates).clip(0, 1) ** 6}


def compute_click_features(level: PyramidLevel, config: SegmentConfig) -> Features:
    extractor = FeatureExtractor(level)
    radii = extractor.measure_length(level.fixed_labels == OBJECT) / np.float32(np.sqrt(level.fixed_labels.size))
    features = _compute_features(extractor, radii < 0.02, np.log(radii + 0.03), config)
    click_color = extractor.compare_colors(np.exp(-np.square(radii / 0.12)), radii > 0.4)
    return {**features, "color_geodesic": np.log1p(extractor.measure_geodesic(radii < 0.02, -click_color))}


def estimate_from_log_odds(
    level: PyramidLevel, log_odds: Floats, weight: float, config: SegmentConfig
) -> ColorEstimate:
    """Return GrabCut's initial samples, and `weight` times `log_odds` as its bias."""
    is_free = level.fixed_labels == FREE
    samples = level.fixed_labels.copy()
    if (free_odds := log_odds[is_free]).size:
        is_object = free_odds >= min(MIN_SAMPLE_LOG_ODDS, np.quantile(free_odds, OBJECT_SAMPLE_QUANTILE))
        samples[is_free] = np.select([is_object, free_odds < -MIN_SAMPLE_LOG_ODDS], [OBJECT, BACKGROUND], FREE)
    return ColorEstimate(samples, to_binary_costs(level.blur(log_odds) * np.float32(weight), config))


def _compute_features(extractor: FeatureExtractor, is_center: Mask, radii: Floats, config: SegmentConfig) -> Features:
    """Novelty compares the colors inside with those around. Depth is the geodesic distance from the outside."""
    level = extractor.level
    is_free = level.fixed_labels == FREE
    outside = _find_background_seeds(level)
    ring = outside & level.dilate_free_region(BACKGROUND_RING_WIDTH)
    texture = extractor.make_texture_extractor()

    def measure_novelty(source: PyramidLevel) -> Floats:
        palette = source.palette
        inside, around = (
            fit_color_nll(palette.colors, palette.compute_histogram(mask), config) for mask in (is_free, ring)
        )
        return level.blur(np.tanh((around - inside) / 3).astype(np.float32).take(palette.bins))

    def normalize_depth(distance: Floats) -> Floats:
        scale = float(np.quantile(distance[is_free | is_center], 0.9)) + 1e-3
        return np.asarray(np.minimum(distance / np.float32(scale), 1.3))

    novelty = measure_novelty(level)
    depth = extractor.measure_geodesic(outside)
    novel_depth = normalize_depth(extractor.measure_geodesic(outside, NOVELTY_PATH_COST * novelty))
    return {
        "radius": radii,
        "novelty": novelty,
        "background_frequency": np.square(extractor.measure_color_frequency(ring)),  # 1 on a plain backdrop
        "texture_novelty": measure_novelty(texture.level),
        "log_depth": np.log1p(depth),
        "center_excess": compute_relative_excess(extractor.measure_geodesic(is_center) + 1, depth + 1),
        # A color or a texture that mostly occurs deep inside, or near the center, indicates the object everywhere.
        "color_depth": extractor.average_by_color(normalize_depth(depth), is_free),
        "color_radius": extractor.average_by_color(radii, is_free),
        "texture_depth": level.blur(texture.average_by_color(novel_depth, is_free)),
    }


def _find_background_seeds(level: PyramidLevel) -> Mask:
    seeds: Mask = level.fixed_labels == BACKGROUND
    if np.mean(level.region_labels == BACKGROUND) >= MIN_OUTSIDE_FRACTION:
        return seeds
    nodata = np.pad(level.region_labels == NODATA, 1, constant_values=True)
    nodata[-1] = level.lattice.is_volume  # in a photo, the object often touches the bottom
    border = dilate_mask(nodata, (1,) * nodata.ndim) & ~nodata
    return np.asarray(seeds | border[(slice(1, -1),) * nodata.ndim])
