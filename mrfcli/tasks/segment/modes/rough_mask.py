"""`--previous` alone: convert a rough label map to logits, and refine them like a classifier's predictions."""

import math

import numpy as np

from mrfcli.arrays import Indices
from mrfcli.errors import InputError, Option
from mrfcli.imaging.filters import blur_binomial
from mrfcli.imaging.resampling import downsample
from mrfcli.metrics.labels import find_unique_ids
from mrfcli.tasks.segment.config import MAX_CLASSES, SegmentConfig
from mrfcli.tasks.segment.inputs import FrameInputs, SegmentProblem, has_global_prior
from mrfcli.tasks.segment.modes import predictions
from mrfcli.tasks.segment.modes.base import LabelSet, Mode, SegmentModel
from mrfcli.tasks.segment.networks.scores import ClassScores
from mrfcli.tasks.segment.networks.statistics import measure_scores
from mrfcli.tasks.segment.pyramid import PyramidLevel
from mrfcli.tasks.segment.scribble_roles import assign_roles

BOUNDARY_ERROR_FRACTION = 0.03  # the expected boundary error, over the width of the smallest region
UNBLURRED_WEIGHT = 0.3  # of the map before blurring, which preserves its thin structures
LOGIT_MARGIN = 6.0  # nats, in the interior of a region


def define_labels(frame: FrameInputs, config: SegmentConfig) -> LabelSet | None:
    """Decode the previous result as a mask or as a label map, to which the scribbles may add ids."""
    inputs = frame.inputs
    if (previous := inputs.previous) is None:
        return None
    if has_global_prior(inputs, config):
        raise InputError(t"{Option('previous')} cannot be combined with {Option('shapes')} or {Option('color_prior')}")
    if previous.dtype.kind == "f" and not previous.max() > 1:
        previous = previous > 0.5
    used = find_unique_ids(previous[~frame.nodata] if frame.nodata.any() else previous) | inputs.series_ids
    if len(used) > MAX_CLASSES or not 0 <= min(used) <= max(used) < 2**16 or any(value % 1 for value in used):
        raise InputError(f"the previous result must hold at most {MAX_CLASSES} ids from 0 to 65535")
    scribble_ids = frame.scribbles.used_ids
    adds_label = previous.dtype != bool and not inputs.has_color_ids and not set(scribble_ids) <= {1, 2, 255}
    if frame.requires_mask and used == {1, 2}:
        return _define_from_mask(frame, (previous == 1).astype(np.int16), config)
    if len(used - {0}) <= 1 and (frame.requires_mask or (used <= {0, 1} and not adds_label) or 255 in used):
        return _define_from_mask(frame, (previous != 0).astype(np.int16), config)
    if frame.requires_mask:
        raise InputError(f"a box, a trimap or a binary prior needs a previous mask, not {len(used)} labels")
    ids = sorted({*map(int, used), *scribble_ids})
    lookup = np.searchsorted(ids, np.arange(ids[-1] + 1)).astype(np.int16)
    labels = lookup.take(previous if previous.dtype.kind in "biu" else np.nan_to_num(previous).astype(int), mode="clip")
    return LabelSet(ids, {scribble_id: ids.index(scribble_id) for scribble_id in scribble_ids}, previous=labels)


def _define_from_mask(frame: FrameInputs, previous: Indices, config: SegmentConfig) -> LabelSet:
    roles = assign_roles(frame.scribbles, frame.region_labels, config, previous, frame.inputs.previous_roles)
    return LabelSet([0, 255], roles, is_mask=True, previous=previous)


def build_model(level: PyramidLevel, problem: SegmentProblem, config: SegmentConfig) -> SegmentModel:
    """The logits are the blurred one-hot labels: confident inside the regions, and uncertain near their boundaries."""
    previous = problem.previous
    assert previous is not None
    labels = tuple(range(len(problem.ids)))
    sizes = np.bincount(previous.ravel()).astype(np.float64)
    min_width = float(sizes[sizes > 0].min() * math.prod(level.lattice.spacing)) ** (1 / previous.ndim)
    factors = level.lattice.to_pixel_counts(max(BOUNDARY_ERROR_FRACTION * min_width, 1.5))
    fractions = np.stack([downsample(previous == label, factors) for label in labels], -1)
    blurred = (1 - UNBLURRED_WEIGHT) * blur_binomial(fractions, (4,) * previous.ndim) + UNBLURRED_WEIGHT * fractions
    scores = ClassScores(np.float32(LOGIT_MARGIN) * blurred, "logits", labels, 1, "")
    statistics = measure_scores(scores, level.shape, level.lattice.spacing)
    # The map's thin parts and sharp boundaries are no evidence of confidence, so no pixel is frozen.
    width = max(statistics.boundary_width, predictions.REFERENCE_WIDTH)
    statistics = statistics._replace(boundary_width=width, uncertainty=width, noise_margin=math.inf)
    return predictions.build_model_from_scores(level, scores, statistics, config)


MODE = Mode(define_labels, build_model)
