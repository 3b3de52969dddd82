"""The cost volume: the disparity that each label of a pixel represents, and its matching cost.

With K labels, label a represents a disparity congruent to min_disparity + a modulo K. If the range has at most K
values, that is min_disparity + a itself. Otherwise each pixel has two *surfaces* from the coarse level, and a label
represents the congruent disparity nearest to either. So the size of the problem does not grow with the range, and
neighbors on one surface still decode their labels alike:

    K = 8, with surfaces at 17 and at 45:      disparity   15 16 17 18 19  ...  44 45 46
                                               label        7  0  1  2  3        4  5  6
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Costs, Floats, Indices, Labels, Shape, ensure_contiguous
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.jit import vectors as simd
from mrfcli.jit.vectors import Lanes, Vector, cast_like, full_like, load, minimum, store, where
from mrfcli.tasks.stereo.matching import descriptors
from mrfcli.tasks.stereo.matching.descriptors import OUT_OF_VIEW_COST, combine_costs

LANES, WIDE_LANES = simd.Lanes16(), simd.Lanes32()
WEIGHT_BITS = 7  # the fractional bits of the fixed-point aggregation weights


class DisparityCandidates(NamedTuple):
    """The labels of each pixel. A surface is a disparity minus `min_disparity`, and indexes the last two tables."""

    min_disparity: int
    label_count: int  # K
    surfaces: Indices  # (h, 2 * w) int32: both surfaces of each coarse pixel
    coarse_rows: Indices  # of each row
    coarse_columns: Indices
    origins: Indices  # in the window around a surface, label a represents origin + a, plus K if it wraps around
    tables: Costs  # flat (surfaces, 3, K): whether a label wraps around, its distance from the surface, and its prior

    def slice_rows(self, rows: slice) -> DisparityCandidates:
        return self._replace(coarse_rows=self.coarse_rows[rows])


def make_candidates(
    limits: tuple[int, int], count: int, surfaces: Indices, axes: Sequence[Indices], prior: tuple[int, int] = (0, 0)
) -> DisparityCandidates:
    """Return `count` candidates around the disparities `surfaces`, whose row and column for each pixel are in `axes`.

    `prior` is the cost per unit of distance from the nearer surface, and the distance at which it is truncated.
    """
    surfaces = ensure_contiguous(surfaces - limits[0], np.int32).reshape(len(surfaces), -1)
    centers = np.arange(surfaces.max() + 1)[:, None]
    starts = (centers - count // 2).clip(0, limits[1] - limits[0] + 1 - count)
    labels, origins = np.arange(count), starts - starts % count
    is_wrapped = labels < starts % count
    distances = abs(origins + labels + count * is_wrapped - centers)
    planes = np.hstack([is_wrapped, distances.clip(0, 127), prior[0] * distances.clip(0, prior[1])])
    tables = np.append(planes, np.zeros(WIDE_LANES.width)).astype(np.uint8)
    return DisparityCandidates(limits[0], count, surfaces, axes[0], axes[1], origins.ravel() + limits[0], tables)


def make_full_range(shape: Shape, min_disparity: int, max_disparity: int) -> DisparityCandidates:
    axes = [np.zeros(length, np.int64) for length in shape]
    count = max_disparity - min_disparity + 1
    return make_candidates((min_disparity, max_disparity), count, np.full((1, 1, 2), min_disparity), axes)


@inline_function
def compute_window_costs(
    lanes: Lanes, descriptor: int, planes: Array, pitch: int, start: int, wrap: tuple[int, Vector]
) -> Vector:
    """Return the costs of the targets from `start` in `planes`. `wrap` is an offset and the lanes that add it."""
    offset, is_wrapped = wrap
    index = start + 3 * pitch
    gradients = where(is_wrapped, load(lanes, planes, index + offset), load(lanes, planes, index))
    hamming = full_like(gradients, 0)
    for byte in range(3):
        index = start + byte * pitch
        bits = where(is_wrapped, load(lanes, planes, index + offset), load(lanes, planes, index))
        hamming += simd.count_lane_bits(bits ^ full_like(bits, (descriptor >> 8 * byte) & 255))
    gradient = full_like(gradients, max(descriptor >> 24, 0))
    return where(minimum(gradients, gradient) == 0, OUT_OF_VIEW_COST, combine_costs(hamming, gradients, gradient))


@kernel
def fill_census_costs(
    lanes: Lanes, candidates: DisparityCandidates, reference: Array, target: Array, planes: Array, volume: Costs
) -> None:
    """Fill the flat `volume`, which is padded by one vector.

    `planes` buffers the four bytes of a reversed row of `target`, so rising disparities read it forward. Its margins
    are 0, which as a gradient marks nodata.
    """
    height, width = reference.shape
    pitch, count = len(planes) // 4, candidates.label_count
    last = (pitch + width) // 2 - 1  # the index of column 0
    planes, tables, volume = as_pointers(planes), as_pointers(candidates.tables), as_pointers(volume)
    columns, origins = as_pointers(candidates.coarse_columns), as_pointers(candidates.origins)
    for y in range(height):
        descriptors, targets = as_pointers(reference[y]), as_pointers(target[y])
        for byte in range(4):
            for x in range(width):
                planes[byte * pitch + last - x] = (max(targets[x], 0) >> 8 * byte) & 255
        surfaces = as_pointers(candidates.surfaces[candidates.coarse_rows[y]])
        for x in range(width):
            first, second, descriptor = surfaces[2 * columns[x]], surfaces[2 * columns[x] + 1], descriptors[x]
            for label in range(0, count, lanes.width):
                start, table = last - x + label, 3 * count * first + label
                wrap = count, load(lanes, tables, table) > 0
                cost = compute_window_costs(lanes, descriptor, planes, pitch, start + origins[first], wrap)
                cost += load(lanes, tables, table + 2 * count)
                if second != first:
                    distance, table = load(lanes, tables, table + count), 3 * count * second + label
                    wrap = count, load(lanes, tables, table) > 0
                    second_cost = compute_window_costs(lanes, descriptor, planes, pitch, start + origins[second], wrap)
                    second_cost += load(lanes, tables, table + 2 * count)
                    cost = where(load(lanes, tables, table + count) < distance, second_cost, cost)
                store(volume, (y * width + x) * count + label, cost)


@kernel
def fill_interval_costs(min_disparity: int, reference: Array, target: Array, volume: Costs) -> None:
    """Fill `volume` with Birchfield-Tomasi costs, which always cover the full range."""
    height, width, count = volume.shape
    for y in range(height):
        for x in range(width):
            for label in range(count):
                target_x = x - min_disparity - label
                if 0 <= target_x < width:
                    volume[y, x, label] = descriptors.compute_birchfield_tomasi_cost(
                        reference[y, x], target[y, target_x]
                    )
                else:
                    volume[y, x, label] = OUT_OF_VIEW_COST


@kernel
def aggregate_costs(source: Costs, weights: Array, stride: int, count: int, output: Costs) -> None:
    """Average each pixel's `count` costs with those of its two neighbors at `stride`, by int16 edge `weights`."""
    pixel_count = len(weights)
    source, weights, output = as_pointers(source), as_pointers(weights), as_pointers(output)
    for pixel in range(pixel_count):
        previous, following = max(pixel - stride, 0), min(pixel + stride, pixel_count - 1)
        for label in range(0, count, LANES.width):
            center = cast_like(load(LANES, source, pixel * count + label), weights)
            backward = cast_like(load(LANES, source, previous * count + label), weights) - center
            forward = cast_like(load(LANES, source, following * count + label), weights) - center
            change = backward * (weights[previous] * (pixel >= stride)) + forward * weights[pixel]
            rounded_change = (change + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS
            store(output, pixel * count + label, cast_like(center + rounded_change, output))


def allocate_volume(shape: Shape) -> Costs:
    """Return a uint8 array whose flat `base` has one more vector, so that kernels need no remainder loop."""
    return np.empty(math.prod(shape) + WIDE_LANES.width, np.uint8)[: -WIDE_LANES.width].reshape(shape)


def compute_cost_volume(
    candidates: DisparityCandidates, reference: Array, target: Array, weights: Array, passes: int
) -> Costs:
    """Return (H, W, K) uint8 costs after `passes` of aggregation by the (2, H, W) edge `weights`, right and down."""
    height, width = reference.shape[:2]
    count = candidates.label_count
    volume = allocate_volume((height, width, count))
    flat = np.asarray(volume.base)
    if reference.ndim > 2:
        fill_interval_costs(candidates.min_disparity, reference, target, volume)
    else:
        margin = abs(candidates.min_disparity) + len(candidates.origins) + 2 * count + WIDE_LANES.width
        lanes = WIDE_LANES if count > LANES.width else LANES
        fill_census_costs(lanes, candidates, reference, target, np.zeros(4 * (width + 2 * margin), np.uint8), flat)
    buffer = np.empty_like(flat) if passes else flat
    for _ in range(passes):
        aggregate_costs(flat, weights[0].ravel(), 1, count, buffer)
        aggregate_costs(buffer, weights[1].ravel(), width, count, flat)
    return volume


@kernel
def decode_labels(candidates: DisparityCandidates, labels: Labels, disparities: Floats) -> None:
    count = candidates.label_count
    tables, columns, origins = as_pointers(candidates.tables), candidates.coarse_columns, candidates.origins
    for y in range(labels.shape[0]):
        surfaces = as_pointers(candidates.surfaces[candidates.coarse_rows[y]])
        for x in range(labels.shape[1]):
            first, second, label = surfaces[2 * columns[x]], surfaces[2 * columns[x] + 1], labels[y, x]
            is_second_nearer = tables[(3 * second + 1) * count + label] < tables[(3 * first + 1) * count + label]
            surface = second if is_second_nearer else first
            disparities[y, x] = origins[surface] + label + count * tables[3 * surface * count + label]
