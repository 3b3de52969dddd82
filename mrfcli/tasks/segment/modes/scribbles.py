"""`--scribbles`: one label per scribble id, from a color model of each and the geodesic distance to its scribbles."""

from functools import partial

import numpy as np

from mrfcli.arrays import Labels, Mask
from mrfcli.energy.components import select_components
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.grabcut import GrabCut, build_pyramid
from mrfcli.tasks.segment.data_terms.star_convexity import StarConstraint
from mrfcli.tasks.segment.data_terms.thin_structures import add_thin_structures
from mrfcli.tasks.segment.data_terms.unary_costs import GeodesicMetric, compute_barrier_distance, estimate_from_seeds
from mrfcli.tasks.segment.inputs import FREE, FrameInputs, SegmentProblem
from mrfcli.tasks.segment.modes.base import LabelSet, Mode, SegmentModel, define_mask_labels
from mrfcli.tasks.segment.pyramid import PyramidLevel
from mrfcli.tasks.segment.scribble_roles import find_background_id

IMAGE_METRIC = GeodesicMetric(length_cost=0.05, node_cost=0.05)
VOLUME_METRIC = GeodesicMetric(length_cost=0.5, gradient_threshold=1.8, transition_cost=3.6, node_cost=0.5, gain=4.5)
BARRIER_WEIGHT, MAX_FREE_BARRIER = 9.0, 0.5  # nats per unit of barrier distance, above that threshold


def define_labels(frame: FrameInputs, config: SegmentConfig) -> LabelSet | None:
    """The mode applies if the scribbles mark at least two labels."""
    ids = list(frame.scribbles.used_ids)
    if len(ids) < 2:
        return None
    if frame.requires_mask:
        labels = define_mask_labels(frame, config)
        return labels if len(set(labels.by_scribble_id.values())) > 1 else None
    background = ids.index(find_background_id(frame.scribbles, frame.scribble_pixels, frame.raster, config))
    return LabelSet(ids, {scribble_id: label for label, scribble_id in enumerate(ids)}, background=background)


def build_model(level: PyramidLevel, problem: SegmentProblem, config: SegmentConfig) -> SegmentModel:
    pyramid = build_pyramid(level, downsamples_for_fit=not level.lattice.is_volume)
    metric = VOLUME_METRIC if level.lattice.is_volume else IMAGE_METRIC
    seeds = pyramid.fit.fixed_labels
    weight = config.distance.scribbles
    estimate = estimate_from_seeds(pyramid.fit, seeds, len(problem.ids), metric, weight, config, problem.background)
    if level.lattice.is_volume:  # the tissue next to an organ resembles it, so only the scribbles are safe samples
        for label in set(range(len(problem.ids))) - {problem.background}:
            excess = np.maximum(compute_barrier_distance(pyramid.fit, seeds == label) - MAX_FREE_BARRIER, 0)
            estimate.bias[label] += (excess * (BARRIER_WEIGHT * config.colors.weight)).astype(np.int32)
        grabcut = GrabCut(problem.ids, config, select_samples=lambda _level, _labels: None)
        return SegmentModel(level, grabcut.build_term(pyramid, estimate._replace(samples=None)))
    star = StarConstraint(pyramid.fit, 1 - problem.background) if len(problem.ids) == 2 else None
    grabcut = GrabCut(problem.ids, config, star=star)
    estimate = grabcut.run_iterations(pyramid.fit, estimate, partial(_remove_unseeded_components, problem.background))
    return SegmentModel(level, add_thin_structures(level, grabcut.build_term(pyramid, estimate), config))


def find_roi_mask(problem: SegmentProblem) -> Mask:
    return np.asarray(problem.scribble_labels != FREE)


def find_window_samples(problem: SegmentProblem) -> Mask:
    return np.asarray((problem.scribble_labels != FREE) & (problem.scribble_labels != problem.background))


def _remove_unseeded_components(background: int, level: PyramidLevel, labels: Labels) -> Labels:
    """Exclude each component that contains no scribble of its label, since it would corrupt the color model."""
    filtered = labels.copy()
    for label in set(range(labels.max() + 1)) - {background}:
        filtered[(labels == label) & ~select_components(labels == label, level.fixed_labels == label)] = FREE
    return filtered


MODE = Mode(define_labels, build_model, find_roi_mask, find_window_samples)
