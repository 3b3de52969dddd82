"""`--click`: extract the object around the first click. `labeling` applies the other clicks as corrections."""

from dataclasses import replace

import numpy as np

from mrfcli.arrays import Mask
from mrfcli.imaging.filters import dilate_mask
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.grabcut import GrabCut, build_pyramid
from mrfcli.tasks.segment.data_terms.object_prior import compute_click_features, estimate_from_log_odds
from mrfcli.tasks.segment.data_terms.regression import predict_log_odds
from mrfcli.tasks.segment.data_terms.star_convexity import StarConstraint
from mrfcli.tasks.segment.data_terms.thin_structures import add_thin_structures
from mrfcli.tasks.segment.data_terms.unary_costs import compute_barrier_distance
from mrfcli.tasks.segment.inputs import FREE, FrameInputs, SegmentProblem
from mrfcli.tasks.segment.modes.base import LabelSet, Mode, SegmentModel, define_mask_labels
from mrfcli.tasks.segment.pyramid import PyramidLevel, make_level
from mrfcli.tasks.segment.scribble_roles import OBJECT

WEIGHT_FACTOR = 0.7  # on the edge weights
SMALL_IMAGE_PIXELS = 40_000  # a smaller image has finer detail, so its edge weights fall with its side
PRIOR_WEIGHT = 0.06  # nats per unit of log odds and of distance.box
SAMPLE_RADIUS = 2  # voxels around the click that define the object's values
MAX_BARRIER, BARRIER_WEIGHT = 0.7, 6.0  # a voxel's log odds fall by the second per unit of distance above the first


def define_labels(frame: FrameInputs, config: SegmentConfig) -> LabelSet | None:
    return define_mask_labels(frame, config) if config.clicks else None


def build_model(level: PyramidLevel, problem: SegmentProblem, config: SegmentConfig) -> SegmentModel:
    """In a photo, the object is what stands out from the border. In a scan, it is what resembles the click."""
    seeds = np.full(level.shape, FREE, np.int16) if level.scribble_labels is None else level.scribble_labels.copy()
    seeds[problem.clicks[0].pixel] = OBJECT
    level = make_level(level.image, level.region_labels, seeds, level.smoothness, level.lattice)
    grabcut = GrabCut(problem.ids, config)
    if level.lattice.is_volume:
        pyramid = build_pyramid(level, downsamples_for_fit=False)
        samples = dilate_mask(pyramid.fit.fixed_labels == OBJECT, pyramid.fit.lattice.to_pixel_counts(SAMPLE_RADIUS))
        log_odds = BARRIER_WEIGHT * (MAX_BARRIER - compute_barrier_distance(pyramid.fit, samples))
        return SegmentModel(
            level, grabcut.build_term(pyramid, estimate_from_log_odds(pyramid.fit, log_odds, 1, config))
        )
    level = replace(level, weight_factor=WEIGHT_FACTOR * min(seeds.size / SMALL_IMAGE_PIXELS, 1) ** 0.5)
    pyramid = build_pyramid(level)
    log_odds = predict_log_odds("click", compute_click_features(pyramid.fit, config))
    estimate = estimate_from_log_odds(pyramid.fit, log_odds, PRIOR_WEIGHT * config.distance.box, config)
    grabcut = grabcut._replace(star=StarConstraint(pyramid.fit, OBJECT))
    term = grabcut.build_term(pyramid, grabcut.run_iterations(pyramid.fit, estimate))
    return SegmentModel(level, add_thin_structures(level, term, config))


def find_click_neighborhood(problem: SegmentProblem) -> Mask:
    is_near = np.zeros(problem.region_labels.shape, bool)
    is_near[
        tuple(slice(max(index - SAMPLE_RADIUS, 0), index + SAMPLE_RADIUS + 1) for index in problem.clicks[0].pixel)
    ] = True
    return is_near if problem.scribble_labels is None else is_near | (problem.scribble_labels == OBJECT)


MODE = Mode(define_labels, build_model, find_click_neighborhood, find_click_neighborhood)
