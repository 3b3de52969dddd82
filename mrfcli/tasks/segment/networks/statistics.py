"""Measure how confident, how sharp and how noisy a classifier's scores are.

A cell is a pixel at the classifier's resolution. A margin is the largest logit minus the second largest, in nats.
Lengths are in image pixels along the axis with the finest spacing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Mask, Shape
from mrfcli.energy.grid import Offset, get_endpoint_regions, make_axis_offsets
from mrfcli.imaging.filters import dilate_mask
from mrfcli.runtime.threads import map_parallel
from mrfcli.runtime.tiling import Region, make_tiles
from mrfcli.tasks.segment.networks.scores import ClassScores

BLOCK_CELLS = 1 << 16
SAMPLED_BLOCKS = 16
MIN_MARGIN = 0.1
UNCERTAIN_MARGIN = 3.0
MAX_SHARP_CELLS = 2.5  # the widest boundary of sharp scores
PRESENT_MARGIN = 6.0  # a label that has this margin in some cell is certainly present
MAX_ISOLATED_OBJECTS = 0.002  # if a larger fraction of the cells is isolated, those are noise and not objects
NOISE_PEAK_STEPS = 5  # the peaks of noise, over its median step between adjacent cells
MAX_RELATIVE_STEP = 0.4


class ScoreStatistics(NamedTuple):
    margin: float  # the typical one
    boundary_width: float  # the length over which the margin rises from 0 to the typical one; at least a cell
    # Of a boundary's position. For sharp scores, two cells, in pixels. Others are not limited by their resolution, so
    # enlarging the image must not change it: it is the number of cells over which the margin stays low.
    uncertainty: float
    peak_margins: Floats  # per label, the maximum of its logit minus the best other one
    noise_level: float = 0  # the fraction of isolated cells, plus the variance of the margin relative to its square
    noise_margin: float = 0  # the margin that noise reaches

    def estimate_absence(self) -> Floats:
        """Return a score from 0 to 1 per label. If few labels occur, one that never wins clearly is likely absent."""
        confidences = (self.peak_margins / PRESENT_MARGIN).clip(0, 1)
        return np.asarray(np.mean(confidences == 0) ** 2 * (confidences.max() - confidences), np.float32)


def compute_margins(logits: Floats) -> Floats:
    """Return the margin at each pixel of the (L, ...) `logits`."""
    largest, second = logits[0], np.full_like(logits[0], -np.inf)
    for plane in logits[1:]:
        np.maximum(second, np.minimum(largest, plane), out=second)
        largest = np.maximum(largest, plane)
    return np.asarray(largest - second)


def measure_scores(scores: ClassScores, shape: Shape, spacing: Sequence[float]) -> ScoreStatistics:
    """Measure the `scores` of an image of `shape`. Only `peak_margins` needs more than a sample of blocks."""
    blocks = _split_into_blocks(scores)
    sampled_indices = np.random.default_rng(0).permutation(len(blocks))[:SAMPLED_BLOCKS]
    sampled_logits = (scores.compute_cell_logits(blocks[index]) for index in sampled_indices)
    samples = [(logits.argmax(0), compute_margins(logits)) for logits in sampled_logits]
    labels, margins = (np.concatenate(arrays, None) for arrays in zip(*samples, strict=True))
    # Weighted by the square root of the labels' areas, so that a large, confident background does not dominate.
    areas = np.bincount(labels)
    medians = [max(np.median(margins[labels == label]), MIN_MARGIN) for label in np.flatnonzero(areas)]
    margin = round(math.exp(np.average(np.log(medians), weights=np.sqrt(areas[areas > 0]))), 2)

    cell_sizes = np.divide(shape, scores.values.shape[:-1]) * spacing
    offsets = make_axis_offsets(len(shape))
    boundary_steps, interior_steps = np.transpose([_measure_median_steps(samples, offset) for offset in offsets])
    slope = max(boundary_steps / (offsets @ cell_sizes)) or math.inf
    cell_size = float(cell_sizes.min())
    width = round(float(max(margin / slope, cell_size)), 2)
    uncertainty = 2 * cell_size
    if width > MAX_SHARP_CELLS * cell_size:
        uncertainty = round(float(min(UNCERTAIN_MARGIN, margin / 2) / slope / cell_size), 2)
    statistics = ScoreStatistics(margin, width, uncertainty, measure_peak_margins(scores))
    if scores.values.shape[:-1] != shape:  # at a lower resolution, an isolated cell is a small object and not noise
        return statistics
    is_isolated = np.concatenate([_find_isolated(block_labels) for block_labels, _ in samples], None)
    impulse_margin = np.quantile(margins * is_isolated, 1 - MAX_ISOLATED_OBJECTS)
    noise_step = interior_steps.min()
    noise_level = is_isolated.mean() + min(noise_step / margin, MAX_RELATIVE_STEP) ** 2
    noise_margin = max(impulse_margin, NOISE_PEAK_STEPS * noise_step)
    return statistics._replace(noise_level=float(noise_level), noise_margin=float(noise_margin))


def measure_peak_margins(scores: ClassScores) -> Floats:
    peaks = map_parallel(
        lambda block: _find_peak_margins(scores.compute_cell_logits(block)), _split_into_blocks(scores)
    )
    return np.asarray(np.max(peaks, 0))


def find_rim_cells(scores: ClassScores) -> Mask:
    """Mark the outermost cells of the regions that are at least three cells thick: a boundary may lie anywhere there.

    A thinner region has no rim, because moving its boundaries by a cell could erase it.
    """
    labels = np.empty(scores.values.shape[:-1], np.uint8)

    def label_block(block: Region) -> None:
        labels[block] = scores.compute_cell_logits(block).argmax(0)

    map_parallel(label_block, _split_into_blocks(scores))
    is_interior = np.ones(labels.shape, bool)
    for offset in make_axis_offsets(labels.ndim):
        tail, head = get_endpoint_regions(labels.shape, offset)
        is_uniform = (labels[tail] == labels[head]) & is_interior[tail] & is_interior[head]
        is_interior[tail] &= is_uniform
        is_interior[head] &= is_uniform
    return dilate_mask(is_interior, (1,) * labels.ndim) & ~is_interior


def _split_into_blocks(scores: ClassScores) -> list[Region]:
    shape = scores.values.shape[:-1]
    return [tile.core for tile in make_tiles(shape, [round(BLOCK_CELLS ** (1 / len(shape)))] * len(shape))]


def _find_peak_margins(logits: Floats) -> Floats:
    logits = logits.reshape(len(logits), -1)
    relative_logits = logits - logits.max(0)
    return np.asarray((relative_logits + (relative_logits == 0) * compute_margins(logits)).max(1))


def _measure_median_steps(samples: list[tuple[Array, Floats]], offset: Offset) -> list[float]:
    """Return the median change of the margin between cells at `offset`: across boundaries, and within regions."""
    boundary_steps, interior_steps = [], []
    for labels, margins in samples:
        tail, head = get_endpoint_regions(labels.shape, offset)
        is_boundary = labels[tail] != labels[head]
        boundary_steps.append((margins[tail] + margins[head])[is_boundary])
        interior_steps.append(abs(margins[tail] - margins[head])[~is_boundary])
    groups = map(np.concatenate, (boundary_steps, interior_steps))
    return [float(np.median(steps)) if steps.size else 0 for steps in groups]


def _find_isolated(labels: Array) -> Mask:
    is_isolated = np.ones(labels.shape, bool)
    for offset in make_axis_offsets(labels.ndim):
        tail, head = get_endpoint_regions(labels.shape, offset)
        is_different = labels[tail] != labels[head]
        is_isolated[tail] &= is_different
        is_isolated[head] &= is_different
    return is_isolated
