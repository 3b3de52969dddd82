"""`--classes`: unsupervised segmentation into color clusters, with one Gaussian per class."""

import math
from functools import partial

import numpy as np

from mrfcli.arrays import Floats, Labels
from mrfcli.errors import InputError, Option
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms import gmm
from mrfcli.tasks.segment.data_terms.grabcut import GrabCut, build_pyramid
from mrfcli.tasks.segment.data_terms.unary_costs import ColorEstimate
from mrfcli.tasks.segment.inputs import FREE, FrameInputs, SegmentProblem
from mrfcli.tasks.segment.modes.base import LabelSet, Mode, SegmentModel
from mrfcli.tasks.segment.pyramid import PyramidLevel

EMPTY_CLASS_NLL, MAX_CLASS_COST = 1e6, 1000  # nats


def define_labels(frame: FrameInputs, config: SegmentConfig) -> LabelSet | None:
    if config.classes is None:
        return None
    label_sources = (frame.inputs.scribbles, frame.inputs.probabilities, frame.inputs.previous)
    if frame.requires_mask or any(source is not None for source in label_sources):
        raise InputError(
            t"{Option('classes')} finds its own labels, so it cannot be combined with {Option('box')}, clicks, "
            t"{Option('trimap')}, {Option('scribbles')}, {Option('probabilities')}, {Option('previous')}, "
            t"{Option('shapes')}, {Option('color_prior')}, {Option('connected')} or {Option('tight')}"
        )
    return LabelSet(list(range(config.classes)), {}, is_clustering=True)


def build_model(level: PyramidLevel, problem: SegmentProblem, config: SegmentConfig) -> SegmentModel:
    pyramid = build_pyramid(level)
    grabcut = GrabCut(problem.ids, config, fit_color_costs=fit_gaussian_costs)
    estimate = _estimate_from_clusters(pyramid.fit, len(problem.ids))
    estimate = grabcut.run_iterations(pyramid.fit, estimate, partial(_merge_classes, config))
    return SegmentModel(level, grabcut.build_term(pyramid, estimate, freezes_interior=False))


def _estimate_from_clusters(level: PyramidLevel, class_count: int) -> ColorEstimate:
    """Number the classes from dark to bright, so that their ids agree between time points and between scans."""
    palette = level.palette
    mixture = gmm.fit_gmm(palette.colors, palette.compute_histogram(level.fixed_labels == FREE), class_count)
    order = np.argsort(palette.colors[mixture.component_costs.argmin(1), :3].sum(1), kind="stable")
    samples = mixture.component_costs[order].argmin(0).take(palette.bins)
    return ColorEstimate(samples, np.zeros((class_count, *level.shape), np.int32))


def fit_gaussian_costs(colors: Floats, histograms: Floats, _config: SegmentConfig) -> Floats:
    def fit_class(counts: Floats) -> Floats:
        return gmm.fit_gmm(colors, counts, 1).compute_cost() if counts.any() else np.full(len(counts), EMPTY_CLASS_NLL)

    costs = np.stack(map_parallel(fit_class, histograms))
    return np.asarray(np.minimum(costs - costs.min(0), MAX_CLASS_COST))


def _merge_classes(config: SegmentConfig, level: PyramidLevel, labels: Labels) -> Labels:
    """Merge pairs of classes while the loss in log-likelihood is below the label cost."""
    if not (config.label_cost and config.colors.weight):
        return labels
    histograms = level.palette.compute_histograms(labels, config.classes or 0)
    label_cost = config.label_cost / config.colors.weight / math.prod(level.factors)
    return gmm.merge_classes(level.palette.colors, histograms, label_cost).astype(np.int32).take(labels)


MODE = Mode(define_labels, build_model)
