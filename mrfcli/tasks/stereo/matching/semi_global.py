"""Semi-global matching (Hirschmüller, 2008): dynamic programming along each row and column, in both directions.

Along a path, the *path cost* of label a is its data cost plus the *message*

    min(previous[a], previous[a - 1] + P1, previous[a + 1] + P1, min(previous) + P2) - min(previous)

where `previous` has the path costs of the preceding pixel. P1 and P2 are the edge's costs of a step of one label, and
of the largest step. Each pixel takes the label that minimizes its data cost plus its four messages, which counts the
data cost once and not once per path (Drory et al., 2014). The method gives no lower bound.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Labels
from mrfcli.energy.model import Energy
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.jit import vectors as simd
from mrfcli.jit.vectors import load, minimum, store
from mrfcli.runtime.threads import map_ranges

LANES = simd.Lanes16()
INFINITE_COST = 8192
MAX_PENALTY = 4096  # so that four messages and an infinite cost fit in int16
PATHS_PER_TASK = 16, 128  # rows, and columns; their steps are interleaved, which hides the latency of each


class PathModel(NamedTuple):
    """Flat arrays, of which all but `unary` are int16. Labels are padded to whole vectors, except in `unary`."""

    unary: Costs  # uint8, with one more vector at its end
    label_count: int
    padding: Costs  # for each label: 0 if it exists, and INFINITE_COST otherwise
    step_penalties: Costs  # P1 and P2, indexed by the edge's weight
    jump_penalties: Costs
    beliefs: Costs  # per pixel and label: the data cost plus the messages so far


class Paths(NamedTuple):
    """Parallel paths. Step s of path p is the pixel `start` + p * `spacing` + s * `stride`."""

    start: int
    path_count: int
    spacing: int
    length: int
    stride: int


def run_semi_global_matching(energy: Energy) -> Labels:
    """Return labels for a 4-connected `energy` with int16 weights, whose unary comes from `allocate_volume`."""
    height, width = energy.shape
    count = energy.label_count
    size = -(-count // LANES.width) * LANES.width
    padding = np.where(np.arange(size) < count, 0, INFINITE_COST).astype(np.int16)
    distances = energy.distance[0, [min(1, count - 1), -1]].astype(np.int64)
    penalties = np.outer(distances, np.arange(energy.weights.max() + 1)).clip(0, MAX_PENALTY).astype(np.int16)
    labels = np.empty(energy.node_count, np.int32)

    def sweep_paths(axis: int, start: int, stop: int) -> None:
        spacing, length, stride = (1, height, width) if axis else (width, width, 1)
        costs = np.full((2 * (stop - start) + 1) * (size + LANES.width), INFINITE_COST, np.int16)
        buffers = costs, np.zeros(stop - start, np.int16)
        paths = Paths(start * spacing, stop - start, spacing, length, stride)
        sweep_both_directions(model, paths, energy.weights[axis].ravel(), *buffers, axis, labels)

    unary = np.asarray(energy.get_dense_unary().base)
    model = PathModel(unary, count, padding, penalties[0], penalties[1], np.empty(energy.node_count * size, np.int16))
    for axis in (0, 1):
        map_ranges(partial(sweep_paths, axis), energy.shape[axis], PATHS_PER_TASK[axis])
    return labels.reshape(energy.shape)


@inline_function
def extend_path(
    model: PathModel, size: int, pixel: int, weight: int, costs: Costs, slots: tuple[int, int], lowest: int, sweep: int
) -> int:
    """Compute the path costs of `pixel`, add its message to its beliefs, and return the minimum of those costs.

    `slots` are the offsets in `costs` of the previous path costs, whose minimum is `lowest`, and of the new ones.
    A `weight` of 0 starts a path.
    """
    source, target = slots
    step_penalty, jump_penalty = model.step_penalties[weight], model.jump_penalties[weight]
    best = simd.full_like(load(LANES, model.padding, 0), 2 * INFINITE_COST)
    for label in range(0, size, LANES.width):
        neighbors = minimum(load(LANES, costs, source + label - 1), load(LANES, costs, source + label + 1))
        message = minimum(load(LANES, costs, source + label), neighbors + step_penalty) - lowest
        message = minimum(message, jump_penalty)
        unary = simd.cast_like(load(LANES, model.unary, pixel * model.label_count + label), costs)
        path_cost = simd.maximum(unary, load(LANES, model.padding, label)) + message
        store(costs, target + label, path_cost)
        index = pixel * size + label
        store(model.beliefs, index, load(LANES, model.beliefs, index) + message if sweep else path_cost)
        best = minimum(best, path_cost)
    return simd.get_first_lane(simd.broadcast_minimum(best))


@inline_function
def find_best_label(beliefs: Costs, start: int, size: int) -> int:
    best = load(LANES, beliefs, start)
    for label in range(LANES.width, size, LANES.width):
        best = minimum(best, load(LANES, beliefs, start + label))
    best = simd.broadcast_minimum(best)
    best_label = 0
    for label in range(size - LANES.width, -1, -LANES.width):
        lanes = simd.pack_mask(load(LANES, beliefs, start + label) == best)
        best_label = label + simd.count_bits((lanes & -lanes) - 1) if lanes else best_label
    return best_label


@inline_function
def run_sweep(
    model: PathModel, paths: Paths, weights: Costs, costs: Costs, minima: Costs, sweep: int, labels: Labels, size: int
) -> None:
    """Run `sweep` 0 to 3: right, left, down or up. The last one sets `labels`."""
    pitch = size + LANES.width
    for step in range(paths.length):
        position = paths.length - 1 - step if sweep & 1 else step
        edge_offset = 0 if sweep & 1 else -paths.stride
        for path in range(paths.path_count):
            pixel = paths.start + path * paths.spacing + position * paths.stride
            slots = (2 * path + (step & 1)) * pitch + LANES.width, (2 * path + 1 - (step & 1)) * pitch + LANES.width
            weight = weights[pixel + edge_offset] if step else 0
            minima[path] = extend_path(model, size, pixel, weight, costs, slots, minima[path] if step else 0, sweep)
            if sweep == 3:
                labels[pixel] = find_best_label(model.beliefs, pixel * size, size)


@kernel
def sweep_both_directions(
    model: PathModel, paths: Paths, weights: Costs, costs: Costs, minima: Costs, axis: int, labels: Labels
) -> None:
    """`costs` has two alternating slots per path, between vectors of INFINITE_COST."""
    size = len(model.padding)
    model, weights, labels = as_pointers(model), as_pointers(weights), as_pointers(labels)
    costs, minima = as_pointers(costs), as_pointers(minima)
    for sweep in range(2 * axis, 2 * axis + 2):
        if size == LANES.width:  # a constant size removes the inner loops
            run_sweep(model, paths, weights, costs, minima, sweep, labels, LANES.width)
        else:
            run_sweep(model, paths, weights, costs, minima, sweep, labels, size)
