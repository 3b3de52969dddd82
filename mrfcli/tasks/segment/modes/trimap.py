"""`--trimap`: label the unknown region from the adjacent colors and geodesic distances, with no GrabCut iteration."""

import numpy as np

from mrfcli.arrays import Indices, Labels
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.grabcut import GrabCut, build_pyramid
from mrfcli.tasks.segment.data_terms.thin_structures import add_thin_structures
from mrfcli.tasks.segment.data_terms.unary_costs import GeodesicMetric, estimate_from_seeds
from mrfcli.tasks.segment.inputs import FREE, FrameInputs, SegmentProblem
from mrfcli.tasks.segment.modes.base import LabelSet, Mode, SegmentModel, define_mask_labels, find_object_candidates
from mrfcli.tasks.segment.pyramid import PyramidLevel
from mrfcli.tasks.segment.scribble_roles import BACKGROUND, OBJECT

SAMPLE_RING_WIDTH = 20  # pixels around the unknown region
METRIC = GeodesicMetric(length_cost=0.3)


def define_labels(frame: FrameInputs, config: SegmentConfig) -> LabelSet | None:
    if frame.inputs.trimap is None or not all((frame.region_labels == label).any() for label in (OBJECT, BACKGROUND)):
        return None
    return define_mask_labels(frame, config)


def build_model(level: PyramidLevel, problem: SegmentProblem, config: SegmentConfig) -> SegmentModel:
    pyramid = build_pyramid(level, downsamples_for_fit=level.lattice.is_volume)
    samples = _select_samples(pyramid.fit)
    estimate = estimate_from_seeds(pyramid.fit, samples, len(problem.ids), METRIC, config.distance.trimap, config)
    term = GrabCut(problem.ids, config, _select_samples).build_term(pyramid, estimate)
    return SegmentModel(level, add_thin_structures(level, term, config))


def _select_samples(level: PyramidLevel, _cut: Labels | None = None) -> Indices:
    """Sample only the known pixels next to the unknown region, whatever the cut."""
    return np.where(level.dilate_free_region(SAMPLE_RING_WIDTH), level.fixed_labels, FREE)


MODE = Mode(define_labels, build_model, find_object_candidates)
