"""`--box`: extract the object inside a bounding box, by GrabCut from the object prior.

A trimap that lacks either object or background pixels is treated as a box of any shape.
"""

from dataclasses import replace

import numpy as np

from mrfcli.arrays import Array
from mrfcli.errors import Message, Option
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.grabcut import GrabCut, build_pyramid
from mrfcli.tasks.segment.data_terms.object_prior import compute_box_features, estimate_from_log_odds
from mrfcli.tasks.segment.data_terms.regression import predict_log_odds
from mrfcli.tasks.segment.data_terms.thin_structures import add_thin_structures
from mrfcli.tasks.segment.inputs import FREE, FrameInputs, SegmentProblem
from mrfcli.tasks.segment.modes.base import LabelSet, Mode, SegmentModel, define_mask_labels, find_object_candidates
from mrfcli.tasks.segment.pyramid import PyramidLevel
from mrfcli.tasks.segment.scribble_roles import OBJECT

WEIGHT_FACTOR = 0.75  # on the edge weights
PRIOR_WEIGHT = 0.055  # nats per unit of log odds and of distance.box
MIN_OBJECT_FRACTION = 0.01  # of the box; a smaller object gets a warning


def define_labels(frame: FrameInputs, config: SegmentConfig) -> LabelSet | None:
    return define_mask_labels(frame, config) if config.box or frame.inputs.trimap is not None else None


def build_model(level: PyramidLevel, problem: SegmentProblem, config: SegmentConfig) -> SegmentModel:
    level = replace(level, weight_factor=level.weight_factor * WEIGHT_FACTOR)
    pyramid = build_pyramid(level)
    log_odds = predict_log_odds("box", compute_box_features(pyramid.fit, config))
    estimate = estimate_from_log_odds(pyramid.fit, log_odds, PRIOR_WEIGHT * config.distance.box, config)
    grabcut = GrabCut(problem.ids, config)
    term = grabcut.build_term(pyramid, grabcut.run_iterations(pyramid.fit, estimate))
    return SegmentModel(level, add_thin_structures(level, term, config))


def check_result(problem: SegmentProblem, counts: Array) -> Message | None:
    if counts[OBJECT] >= MIN_OBJECT_FRACTION * np.count_nonzero(problem.region_labels == FREE):
        return None
    alternative = t" or try {Option('tight')}" if problem.region_labels.ndim == 2 else ""
    return Message(t"little or no object was found; if it was missed, mark it with {Option('scribbles')}{alternative}")


MODE = Mode(define_labels, build_model, find_object_candidates, check_result=check_result)
