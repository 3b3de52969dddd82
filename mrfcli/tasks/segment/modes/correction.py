"""`--previous` with scribbles or clicks: change a previous result only where they contradict it.

The data term that made the error is not reused. Each stroke relabels one connected region of the label under it, which
`local_change.py` finds at a low resolution. The final energy only moves the new boundaries onto the image's edges.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Costs, Indices, Mask, Shape
from mrfcli.energy.components import label_components
from mrfcli.imaging.filters import dilate_mask, find_boundaries, find_bounding_box, find_nonzero
from mrfcli.imaging.resampling import interpolate_region, upsample_region
from mrfcli.runtime.tiling import Region
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.local_change import WINDOW_RADIUS, Stroke, StrokeWindow
from mrfcli.tasks.segment.data_terms.records import CoarseLabels
from mrfcli.tasks.segment.inputs import FREE, Click, FrameInputs, SegmentProblem
from mrfcli.tasks.segment.lattice import Lattice
from mrfcli.tasks.segment.modes import rough_mask
from mrfcli.tasks.segment.modes.base import LabelSet, Mode, SegmentModel
from mrfcli.tasks.segment.pyramid import HARD_CONSTRAINT_COST, PyramidLevel
from mrfcli.tasks.segment.scribble_roles import BACKGROUND, OBJECT

MAX_STROKE_BLOCKS = 4096  # scribbles in adjacent blocks are one stroke, which bounds the number of strokes
WEIGHT_FACTOR = 0.3  # on the edge weights of the final energy
BAND_MARGIN = 2.0  # nats, for differing from the downsampled cut one block away from its boundary


class CorrectionTerm(NamedTuple):
    """Each pixel keeps its label in `coarse`, except that one that is not frozen may take its alternative label."""

    labels: Indices
    corrected: CoarseLabels  # at full resolution
    alternatives: Indices
    margins: Costs  # the cost of the alternative
    coarse: CoarseLabels | None  # `corrected`, unless global terms need the whole image

    def compute_costs(self, level: PyramidLevel, region: Region) -> Costs:
        labels, frozen = self.corrected.labels[region], self.corrected.frozen[region]
        costs = np.full((len(self.labels), *labels.shape), HARD_CONSTRAINT_COST, np.int32)
        for label, plane in enumerate(costs):
            np.copyto(plane, self.margins[region], where=(self.alternatives[region] == label) & ~frozen)
            plane[labels == label] = 0
        return costs

    def apply_change(self, window: StrokeWindow, stroke: Stroke, level: PyramidLevel, config: SegmentConfig) -> None:
        """Relabel the pixels that `stroke` changes, and unfreeze a band around their new boundary."""
        is_changed = window.find_change(config)
        is_near = dilate_mask(is_changed, (1,) * is_changed.ndim)
        is_target = is_changed | window.is_target
        factors = window.level.factors
        bounds = zip(find_bounding_box(is_near) or (), factors, window.region, strict=True)
        inner = tuple(
            slice(span.start * size, min(span.stop * size, outer.stop - outer.start)) for span, size, outer in bounds
        )
        margin = np.int32(BAND_MARGIN * config.colors.weight)
        gains = interpolate_region(np.where(is_target, margin, -margin), factors, inner)
        labels, frozen, fixed, alternatives, margins = (
            array[window.region][inner]
            for array in (*self.corrected[:2], level.fixed_labels, self.alternatives, self.margins)
        )
        is_candidate = upsample_region(is_near, factors, inner) & (labels == stroke.source)
        is_candidate &= (fixed == FREE) | (fixed == stroke.target)
        np.copyto(labels, stroke.target, where=is_candidate & (gains > 0))
        np.copyto(frozen, upsample_region(~find_boundaries(is_target), factors, inner), where=is_candidate)
        np.copyto(alternatives, stroke.source + stroke.target - labels, where=is_candidate)
        np.copyto(margins, abs(gains), where=is_candidate)
        self.corrected.labels[*stroke.pixels.T] = stroke.target


def define_labels(frame: FrameInputs, config: SegmentConfig) -> LabelSet | None:
    return rough_mask.define_labels(frame, config) if frame.scribbles.used_ids or frame.clicks else None


def build_model(level: PyramidLevel, problem: SegmentProblem, config: SegmentConfig) -> SegmentModel:
    assert problem.previous is not None
    labels: Array = problem.previous.astype(np.int16)
    seeds = np.full(level.shape, FREE, np.int16) if level.scribble_labels is None else level.scribble_labels.copy()
    level = replace(level, scribble_labels=seeds, fixed_labels=level.fixed_labels.copy())
    for pixel, label in problem.clicks:
        seeds[pixel] = level.fixed_labels[pixel] = label
    corrected = CoarseLabels(labels, np.ones(level.shape, bool), (1,) * labels.ndim)
    coarse = None if config.has_global_terms else corrected
    alternatives, margins = np.zeros(level.shape, np.int16), np.zeros(level.shape, np.int32)
    term = CorrectionTerm(np.arange(len(problem.ids)), corrected, alternatives, margins, coarse)

    def apply_stroke(stroke: Stroke) -> None:
        if len(pixels := stroke.pixels[labels[*stroke.pixels.T] == stroke.source]):  # unless an earlier one fixed it
            stroke = stroke._replace(pixels=pixels)
            scale = stroke.measure_scale(labels, level.lattice, problem.image_shape)
            term.apply_change(StrokeWindow.from_stroke(stroke, scale, level, labels), stroke, level, config)

    for stroke in _split_scribbles(problem, level.lattice):
        apply_stroke(stroke)
    for click in _order_clicks(problem.clicks, labels, level.lattice, problem.image_shape):
        apply_stroke(_to_stroke(click))
    return SegmentModel(replace(level, weight_factor=level.weight_factor * WEIGHT_FACTOR), term)


def find_changed_region(problem: SegmentProblem, lattice: Lattice) -> Region:
    """Return the bounding box of the windows of all strokes and clicks that contradict the previous result."""
    previous = problem.previous
    assert previous is not None
    clicks = (_to_stroke(click) for click in problem.clicks if previous[click.pixel] != click.label)
    windows = [
        stroke.find_window(
            WINDOW_RADIUS * stroke.measure_scale(previous, lattice, previous.shape), lattice, previous.shape
        )
        for stroke in (*_split_scribbles(problem, lattice), *clicks)
    ]
    axes = zip(*windows or [(slice(0, 1),) * previous.ndim], strict=True)
    return tuple(slice(min(span.start for span in spans), max(span.stop for span in spans)) for spans in axes)


def find_window_samples(problem: SegmentProblem) -> Mask:
    is_sample = np.zeros(problem.region_labels.shape, bool)
    if problem.scribble_labels is not None:
        is_sample |= (problem.scribble_labels != FREE) & (problem.scribble_labels != problem.previous)
    for click in problem.clicks:
        is_sample[click.pixel] = True
    return dilate_mask(is_sample, (1,) * is_sample.ndim)


def _to_stroke(click: Click) -> Stroke:
    return Stroke(np.array([click.pixel]), OBJECT + BACKGROUND - click.label, click.label)


def _split_scribbles(problem: SegmentProblem, lattice: Lattice) -> Iterator[Stroke]:
    """Yield the connected scribbles that contradict the previous result, each on one previous label."""
    if problem.scribble_labels is None or problem.previous is None:
        return
    pixels = np.transpose(find_nonzero(problem.scribble_labels != FREE))
    pixels = pixels[problem.previous[*pixels.T] != problem.scribble_labels[*pixels.T]]
    factors = lattice.choose_block_shape(problem.previous.shape, MAX_STROKE_BLOCKS)
    is_occupied = np.zeros(np.floor_divide(problem.previous.shape, factors) + 1, bool)
    is_occupied[*(pixels // factors).T] = True
    components = label_components(is_occupied, diagonal=True)[0][*(pixels // factors).T]
    keys = np.column_stack([problem.previous[*pixels.T], problem.scribble_labels[*pixels.T], components])
    for key in np.unique(keys, axis=0):
        yield Stroke(pixels[(keys == key).all(1)], int(key[0]), int(key[1]))


def _order_clicks(clicks: Sequence[Click], labels: Indices, lattice: Lattice, image_shape: Shape) -> Iterator[Click]:
    """Merge the two lists of clicks, as `labels` changes, with the larger error first, which is a user's order."""

    def measure_error(queue: list[Click]) -> float:
        is_wrong = labels[queue[0].pixel] != queue[0].label
        return _to_stroke(queue[0]).measure_scale(labels, lattice, image_shape) if is_wrong else 0

    queues = [[click for click in clicks if click.label == label] for label in (OBJECT, BACKGROUND)]
    while any(queues):
        yield max(filter(None, queues), key=measure_error).pop(0)


MODE = Mode(
    define_labels, build_model, find_window_samples=find_window_samples, find_changed_region=find_changed_region
)
