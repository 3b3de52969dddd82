"""`--probabilities`: refine a classifier's scores with the image, where the classifier is uncertain.

A pixel whose label leads by `dense.confident_margin` is frozen, unless the classifier's resolution cannot locate it
(`find_rim_cells`). The others are decided by the logits, a dense CRF and a contrast-sensitive Potts term. Lengths and
weights are proportional to the width of the classifier's boundaries, so a sharp classifier is changed little.

Given the `ScoreStatistics`, the model is local: pixels interact over a few times `dense.reach`, scaled by that width.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Floats, Indices, Labels, Mask
from mrfcli.energy.grid import get_endpoint_regions
from mrfcli.errors import InputError
from mrfcli.imaging.filters import compute_softmax
from mrfcli.imaging.resampling import resize_nearest
from mrfcli.runtime.threads import map_ranges
from mrfcli.runtime.tiling import Region
from mrfcli.tasks.segment.config import BoundaryTermConfig, SegmentConfig
from mrfcli.tasks.segment.inputs import FrameInputs, SegmentProblem
from mrfcli.tasks.segment.modes.base import LabelSet, Mode, SegmentModel, define_mask_labels
from mrfcli.tasks.segment.networks.dense_crf import DenseCrf, run_mean_field
from mrfcli.tasks.segment.networks.scores import ClassScores, add_class_ids
from mrfcli.tasks.segment.networks.statistics import ScoreStatistics, compute_margins, find_rim_cells, measure_scores
from mrfcli.tasks.segment.pyramid import HARD_CONSTRAINT_COST, PyramidLevel

REFERENCE_MARGIN, REFERENCE_WIDTH = 5.0, 14.0  # the statistics to which the config's weights and lengths apply
MIN_WEIGHT_SCALE, MAX_WEIGHT_SCALE = 0.2, 1.25  # the range of the factor on the weights for other margins
# Colors locate a boundary within a few pixels. The dense CRF fades in over this range of `ScoreStatistics.uncertainty`.
DENSE_CRF_UNCERTAINTIES = (4.0, 6.5)
VOLUME_EDGE_FACTOR = 2.0  # a flat boundary cuts one edge per voxel, but more than two per pixel
NOISE_LOCAL_WEIGHT = 2.0  # added to dense.local, times the noise level: noise averages out among neighbors
ACTIVE_LABEL_MARGIN = 1.0  # nats; a label that is nowhere this close to the best one is pruned
MAX_LOGIT_GAP = np.float32(30)  # nats below the best label
CHUNK_COSTS = 1 << 18


class PredictionTerm(NamedTuple):
    """A classifier's scores, plus the messages of the dense CRF at the pixels that are not frozen."""

    scores: ClassScores
    labels: Indices
    weight: float  # the cost per nat
    confident_margin: float
    rim_cells: Mask
    frozen_cost: int  # exceeds the sum of a pixel's edge weights
    dense_crf: DenseCrf | None = None
    coarse: None = None

    def compute_logits(self, level: PyramidLevel, region: Region) -> tuple[Floats, Mask]:
        """Return the classifier's logits in `region`, and the mask of the frozen pixels."""
        logits = self.scores.compute_logits(level.shape, region, self.labels)
        is_confident = compute_margins(logits) > self.confident_margin
        return logits, is_confident & ~resize_nearest(self.rim_cells, level.shape, region)

    def compute_costs(self, level: PyramidLevel, region: Region) -> Costs:
        """Round up, so that the most probable label of each pixel keeps strictly the lowest cost."""
        shape = level.region_labels[region].shape
        max_cost = max(self.weight * float(MAX_LOGIT_GAP), self.frozen_cost)
        costs = np.empty((len(self.labels), *shape), np.int16 if max_cost < 2**15 - 1 else np.int32)

        def fill_rows(start: int, stop: int) -> None:
            rows = (slice(region[0].start + start, region[0].start + stop), *region[1:])
            logits, is_frozen = self.compute_logits(level, rows)
            if self.dense_crf is not None:
                logits[:, ~is_frozen] += self.dense_crf.compute_messages(level, rows, ~is_frozen)
            nats = np.minimum(np.subtract(logits.max(0), logits, out=logits), MAX_LOGIT_GAP, out=logits)
            min_costs = (nats > 0) * (is_frozen * np.float32(self.frozen_cost))
            costs[:, start:stop] = np.maximum(np.ceil(nats * np.float32(self.weight)), min_costs)

        map_ranges(fill_rows, shape[0], CHUNK_COSTS // costs[:, 0].size)
        return costs


def define_labels(frame: FrameInputs, config: SegmentConfig) -> LabelSet | None:
    if (scores := frame.inputs.probabilities) is None:
        return None
    if frame.requires_mask:
        return define_mask_labels(frame, config)._replace(probabilities=scores)
    if scores.ids == (0, 1):
        return define_mask_labels(frame, config)._replace(ids=[0, 1], is_mask=False, probabilities=scores)
    scribble_ids = list(frame.scribbles.used_ids)
    scores = add_class_ids(scores, scribble_ids)
    ids = list(scores.ids)
    if frame.scribbles.has_color_ids or not set(scribble_ids) <= set(ids):
        raise InputError(f"with these probabilities, the scribbles must hold the ids of labels, 1 to {len(ids) - 1}")
    return LabelSet(ids, {scribble_id: ids.index(scribble_id) for scribble_id in scribble_ids}, probabilities=scores)


def build_model(level: PyramidLevel, problem: SegmentProblem, config: SegmentConfig) -> SegmentModel:
    scores = problem.probabilities
    assert scores is not None
    if config.dense.class_bias:
        scores = scores._replace(biases=scores.expand_per_label(config.dense.class_bias, 0, "dense.class_bias"))
    return build_model_from_scores(level, scores, measure_scores(scores, level.shape, level.lattice.spacing), config)


def build_model_from_scores(
    level: PyramidLevel, scores: ClassScores, statistics: ScoreStatistics, config: SegmentConfig
) -> SegmentModel:
    """All weights scale with the typical margin, so that they do not overwhelm an underconfident classifier."""
    weight_scale = min(max(statistics.margin / REFERENCE_MARGIN, MIN_WEIGHT_SCALE), MAX_WEIGHT_SCALE)
    length_scale = statistics.boundary_width / REFERENCE_WIDTH
    local_weight = config.dense.local * length_scale + NOISE_LOCAL_WEIGHT * statistics.noise_level
    weight_factor = weight_scale * local_weight * (VOLUME_EDGE_FACTOR if level.lattice.is_volume else 1)
    level = replace(level, weight_factor=weight_factor, contrast_factor=1)

    is_active = (statistics.peak_margins > -ACTIVE_LABEL_MARGIN) | config.has_global_terms | (len(scores.ids) == 2)
    if level.scribble_labels is not None:
        is_active[level.scribble_labels[level.scribble_labels >= 0]] = True
    labels = np.flatnonzero(is_active)
    max_edge_sum = 2 * len(level.lattice.edge_offsets) * math.ceil(config.smoothness.weight * weight_factor)
    frozen_cost = 0 if config.has_global_terms else max_edge_sum + 1  # the user's priors may overrule any pixel
    confident_margin = max(config.dense.confident_margin, statistics.noise_margin)
    term = PredictionTerm(scores, labels, config.colors.weight, confident_margin, find_rim_cells(scores), frozen_cost)

    potts_weights = scores.expand_per_label(config.dense.class_weights, 1, "dense.class_weights")[labels]
    strength = float(np.interp(statistics.uncertainty, DENSE_CRF_UNCERTAINTIES, (0, weight_scale)))
    strength *= config.smoothness.weight / BoundaryTermConfig().weight
    if not (strength and config.dense.iterations):
        return SegmentModel(level, term)
    penalties = config.dense.doubt * statistics.estimate_absence()[labels]
    dense_crf = DenseCrf.from_config(config.dense, strength, length_scale, potts_weights, penalties)
    dense_crf = run_mean_field(dense_crf, level, labels, term.compute_logits, config.dense.iterations)
    return SegmentModel(level, term._replace(dense_crf=dense_crf), ("mean-field",))


def compute_probabilities(model: SegmentModel, labels: Labels) -> Floats:
    """Return the (L, ...) probability of each label at a pixel, conditional on the `labels` of its neighbors."""
    level, term, _ = model
    assert isinstance(term, PredictionTerm)
    all_labels = np.arange(len(term.scores.ids))
    costs = term._replace(labels=all_labels, dense_crf=None).compute_costs(level, level.full_region).astype(np.float32)
    if term.dense_crf is not None:
        costs[term.labels] = term.compute_costs(level, level.full_region)
    for label, plane in enumerate(costs):
        for offset, weights in zip(level.lattice.edge_offsets, level.edge_weights, strict=True):
            tail, head = get_endpoint_regions(level.shape, offset)
            plane[tail] += weights[tail] * (labels[head] != label)
            plane[head] += weights[tail] * (labels[tail] != label)
        plane[(level.fixed_labels >= 0) & (level.fixed_labels != label)] = HARD_CONSTRAINT_COST
    pruned = np.setdiff1d(all_labels, term.labels)
    costs[pruned] = np.maximum(costs[pruned], costs[term.labels].min(0) + term.weight)
    costs /= np.float32(-term.weight or -1)
    return compute_softmax(costs)


MODE = Mode(define_labels, build_model, compute_probabilities=compute_probabilities)
