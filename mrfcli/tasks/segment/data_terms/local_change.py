"""The pixels that one correction stroke relabels, from a cut on a downsampled window around it.

A stroke's depth in the wrong label bounds the size of the error, so it sets the window's size and the unit of distance.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices, Mask, Shape
from mrfcli.energy.components import select_components
from mrfcli.imaging.filters import find_nonzero
from mrfcli.imaging.resampling import sample_block_centers, subsample
from mrfcli.runtime.tiling import Region, make_tile
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.geodesic import compute_relative_excess
from mrfcli.tasks.segment.data_terms.grabcut import solve_coarse
from mrfcli.tasks.segment.data_terms.regression import FeatureExtractor, Features, predict_log_odds, to_binary_costs
from mrfcli.tasks.segment.inputs import FREE, NODATA
from mrfcli.tasks.segment.lattice import Lattice
from mrfcli.tasks.segment.pyramid import PyramidLevel
from mrfcli.tasks.segment.scribble_roles import BACKGROUND, OBJECT

MIN_SCALE_FRACTION, MAX_SCALE_FRACTION = 0.01, 0.15  # of the image's mean side
DEPTH_STROKE_SAMPLES, DEPTH_IMAGE_SAMPLES = 32, 4000
MAX_WINDOW_PIXELS = {2: 20_000, 3: 60_000}  # by ndim, after downsampling
WEIGHT_FACTORS = {2: 0.3, 3: 0.1}  # by ndim, on the edge weights
CLICK_LOG_ODDS = {2: 1.0, 3: 0.0}  # added for a stroke of one pixel, which covers less of its error than a larger one
# In units of the scale, from the stroke. Pixels within the first are samples of the error, and beyond the second not.
ERROR_RADIUS, CONTEXT_RADIUS, WINDOW_RADIUS = 0.6, 2.5, 5.0
MAX_ERROR_DEPTH = 1.5  # in units of the scale


class Stroke(NamedTuple):
    """Adjacent pixels that have the label `source`, and that the user gave the label `target`."""

    pixels: Indices  # (N, ndim)
    source: int
    target: int

    def measure_scale(self, labels: Indices, lattice: Lattice, image_shape: Shape) -> float:
        """Return the stroke's greatest distance from a label other than `source`, within limits."""
        side = (math.prod(image_shape) * math.prod(lattice.spacing)) ** (1 / labels.ndim)
        points = subsample(self.pixels, DEPTH_STROKE_SAMPLES * labels.ndim, 0)
        radius, depth = MIN_SCALE_FRACTION * side, math.inf
        while radius < min(depth, MAX_SCALE_FRACTION * side):
            radius *= 2
            region = self.find_window(radius, lattice, labels.shape)
            steps = lattice.choose_block_shape(labels[region].shape, DEPTH_IMAGE_SAMPLES)
            is_other = labels[region][tuple(slice(None, None, step) for step in steps)] != self.source
            others = np.transpose(find_nonzero(is_other)) * steps + [span.start for span in region]
            depth = math.sqrt(
                np.square((points[:, None] - others) * lattice.spacing).sum(2).min(1, initial=np.inf).max()
            )
        return float(min(depth, MAX_SCALE_FRACTION * side) + max(MIN_SCALE_FRACTION * side, 1))

    def find_window(self, radius: float, lattice: Lattice, shape: Shape) -> Region:
        bounds = tuple(map(slice, self.pixels.min(0).tolist(), (self.pixels.max(0) + 1).tolist(), strict=True))
        return make_tile(bounds, lattice.to_pixel_counts(radius), shape).window


class StrokeWindow(NamedTuple):
    region: Region
    level: PyramidLevel  # downsampled; the target label is OBJECT, and only the source label is FREE
    is_stroke: Mask
    is_source: Mask
    is_target: Mask
    scale: float  # in pixels of `level`

    @classmethod
    def from_stroke(cls, stroke: Stroke, scale: float, level: PyramidLevel, labels: Indices) -> StrokeWindow:
        region = stroke.find_window(WINDOW_RADIUS * scale, level.lattice, level.shape)
        factors = level.lattice.choose_block_shape(labels[region].shape, MAX_WINDOW_PIXELS[labels.ndim])
        coarse = level.sample_region(region, factors)
        is_stroke = np.zeros(coarse.shape, bool)
        is_stroke[*((stroke.pixels - [span.start for span in region]) // factors).T] = True
        previous = sample_block_centers(labels[region], factors)
        is_source = (previous == stroke.source) | is_stroke
        is_target = (previous == stroke.target) & ~is_stroke
        fixed = np.where(is_source & np.isin(coarse.fixed_labels, (FREE, stroke.target)), FREE, BACKGROUND)
        fixed[is_target | is_stroke] = OBJECT
        coarse = replace(coarse, fixed_labels=fixed, weight_factor=coarse.weight_factor * WEIGHT_FACTORS[labels.ndim])
        block_size = float(np.min(np.multiply(factors, level.lattice.spacing)))
        return cls(region, coarse, is_stroke, is_source, is_target, scale / block_size)

    def compute_features(self) -> Features:
        extractor = FeatureExtractor(self.level)
        distance = extractor.measure_length(self.is_stroke) / np.float32(self.scale)
        depth = extractor.measure_length(~self.is_source)
        depth /= max(depth[self.is_stroke].max(), np.float32(self.scale))
        is_core = depth > MAX_ERROR_DEPTH
        is_confirmed = self.is_source & (self.level.fixed_labels == BACKGROUND)  # by other input of the user
        geodesic = extractor.measure_geodesic(self.is_stroke)
        is_error = self.is_source & (distance < ERROR_RADIUS) & (geodesic < 1 + ERROR_RADIUS * self.scale / 30)
        is_context = self.is_source & (distance > CONTEXT_RADIUS) | is_confirmed
        stroke_color = extractor.compare_colors(is_error, is_context)
        is_correct = is_context & (distance > CONTEXT_RADIUS + 1) | is_core | is_confirmed
        from_stroke = extractor.measure_geodesic(self.is_stroke, -stroke_color)
        target_color = self._blur_source(extractor.compare_colors(self.is_target, is_context))
        texture = extractor.make_texture_extractor()
        target_texture = texture.compare_colors(self.is_target, is_context)
        return {
            "stroke_texture": texture.compare_colors(is_error, is_context),
            "target_texture": target_texture - min(float(target_texture[is_error].mean()), 0),
            "color_depth": extractor.average_by_color(np.minimum(depth, 2), self.is_source),
            "distance": np.log1p(distance),
            "depth": np.minimum(depth, MAX_ERROR_DEPTH),
            "stroke_color": self._blur_source(stroke_color),
            "target_color": target_color
            - min(float(target_color[is_error].mean()), 0),  # the stroke overrules the colors
            "context_excess": compute_relative_excess(
                from_stroke, extractor.measure_geodesic(is_correct, stroke_color)
            ),
            "confirmed_excess": compute_relative_excess(geodesic, extractor.measure_geodesic(is_confirmed)).clip(-0.5),
        }

    def _blur_source(self, values: Floats) -> Floats:
        """Blur among the source's pixels only. Otherwise all its rim would resemble the target."""
        return self.level.blur(values * self.is_source) / np.maximum(self.level.blur(self.is_source), 1e-6)

    def find_change(self, config: SegmentConfig) -> Mask:
        """Return the pixels of `level` that change to the target label. They are connected to the stroke."""
        log_odds = predict_log_odds(f"correction_{self.is_stroke.ndim}d", self.compute_features())
        log_odds += CLICK_LOG_ODDS[self.is_stroke.ndim] * (np.count_nonzero(self.is_stroke) == 1)
        labels = solve_coarse(self.level.build_energy(to_binary_costs(log_odds, config)), config)
        is_changed = (labels == OBJECT) & self.is_source & (self.level.region_labels != NODATA)
        return select_components(is_changed | self.is_stroke, self.is_stroke)
