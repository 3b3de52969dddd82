"""The kernels of TRW-S (Kolmogorov, 2006), on blocks of nodes.

Each edge stores one message: the one into the endpoint that is visited next. A visit to a node computes

    belief(a)  = unary(a) + the sum of its edges' messages(a), minus its minimum
    cavity(a)  = belief(a) / n - message(a)            n = max(incoming edges, outgoing edges)
    message(b) = min over a of cavity(a) + weight * distance(a, b), minus the minimum of the cavity cost

on each edge in the sweep's direction. This reparameterization leaves every term non-negative, so the minima
subtracted during one sweep sum to a lower bound. Rounding belief / n down leaves the remainder at the node, so
the bound is exact in integers.

A sweep that is not *bounding* only estimates the bound. It takes n as half the degree, and with the methods POTTS and
LINEAR on a grid, it may visit only some labels of each tile.
"""

from typing import NamedTuple

from mrfcli.arrays import Costs, Flags, Indices
from mrfcli.energy.distance import get_distance
from mrfcli.jit import as_pointers, inline_function, kernel, vectors
from mrfcli.jit.vectors import Vector, broadcast_minimum, full_like, load, minimum, store, where
from mrfcli.solvers.pairwise import layout
from mrfcli.solvers.pairwise.layout import (
    BlockGraph,
    get_arcs,
    get_width,
    has_label_lanes,
    is_single_node,
    load_per_node,
)
from mrfcli.solvers.pairwise.packed import PackedModel, load_distances, load_distances_from_label

# The algorithms that compute a message.
POTTS, LINEAR, BANDED, PARABOLAS = range(4)
ONE = 1 << vectors.FRACTION_BITS


class MessageScratch(NamedTuple):
    belief: Costs  # a vector per row
    cavity_cost: Costs  # a vector per row
    hull: Indices  # an entry per label
    lane_indices: Costs  # 0, 1, 2 and so on
    fraction: Indices  # one entry. Loaded inside a loop, LLVM multiplies by it in 16 bits; as a variable, in 32.
    max_value: int  # of the costs' dtype


class VisitedRows(NamedTuple):
    """The rows that a sweep visits in each tile. Scratch vectors are indexed by the position in that list."""

    rows: Indices
    indptr: Indices
    tile_stride: int  # 0 if all tiles share one list


class CandidateMarks(NamedTuple):
    """A label is a *candidate* in a tile if, at one of its nodes, its belief is within a margin of the minimum."""

    is_candidate: Flags  # per label and tile
    tile_count: int
    margin: int  # as a fixed-point fraction of the mean maximum cost of the node's edges; 0 marks nothing


class RowList(NamedTuple):
    """The visited rows of one block: rows[first : first + size]."""

    rows: Indices
    first: int
    size: int


@inline_function
def list_rows(blocks: BlockGraph, visited: VisitedRows, block: int) -> RowList:
    if is_single_node(blocks.lanes):
        return RowList(visited.rows, 0, blocks.row_count)
    tile = blocks.tile[block] * visited.tile_stride
    return RowList(visited.rows, visited.indptr[tile], visited.indptr[tile + 1] - visited.indptr[tile])


@inline_function
def get_row(blocks: BlockGraph, rows: RowList, index: int) -> int:
    return index if is_single_node(blocks.lanes) else int(rows.rows[rows.first + index])


@inline_function
def count_chains(blocks: BlockGraph, block: int, is_bounding: bool) -> int:
    """Return n. Unless the sweep `is_bounding`, n ignores the edge directions, so that separators damp no message."""
    first_arc, first_out_arc, stop_arc = blocks.first_arc[block], blocks.first_out_arc[block], blocks.stop_arc[block]
    count = max(first_out_arc - first_arc, stop_arc - first_out_arc) if is_bounding else (stop_arc - first_arc + 1) >> 1
    return int(max(count, 1))


@inline_function
def compute_belief(
    blocks: BlockGraph, model: PackedModel, block: int, rows: RowList, scratch: MessageScratch, prefetch_step: int
) -> Vector:
    """Write belief / n of `block` to `scratch`, and return the subtracted minimum."""
    lanes, width, cell = blocks.lanes, get_width(blocks.lanes), blocks.cell[block]
    min_cost = full_like(load(lanes, scratch.lane_indices, 0), scratch.max_value)
    arcs = get_arcs(blocks, block)
    for index in range(rows.size):
        offset = get_row(blocks, rows, index) * blocks.stride
        cost = load(lanes, model.unary, cell + offset)
        vectors.prefetch(model.unary, cell + offset + prefetch_step)
        for arc in arcs:
            cost += load(lanes, model.messages, blocks.message[arc] + offset)
            vectors.prefetch(model.messages, blocks.message[arc] + offset + prefetch_step)
        store(scratch.belief, index * width, cost)
        min_cost = minimum(min_cost, cost)
    min_cost = layout.reduce_min_over_labels(lanes, min_cost)
    for index in range(rows.size):
        belief = load(lanes, scratch.belief, index * width) - min_cost
        store(scratch.belief, index * width, vectors.multiply_fraction(belief, scratch.fraction[0]))
    return min_cost


@inline_function
def mark_candidates(
    blocks: BlockGraph, model: PackedModel, block: int, rows: RowList, scratch: MessageScratch, marks: CandidateMarks
) -> None:
    """Mark the candidates among `rows`, given belief / n. Threads that share a tile only ever write 1."""
    lanes, width = blocks.lanes, get_width(blocks.lanes)
    total = full_like(load(lanes, scratch.belief, 0), 0)
    for arc in get_arcs(blocks, block):
        total += load_per_node(lanes, model.weights, blocks.edge[arc]) * model.distance.truncation
    divisor = max(len(get_arcs(blocks, block)), 1) * ONE
    threshold = vectors.multiply_fraction(total, marks.margin * scratch.fraction[0] // divisor)
    for index in range(rows.size):
        lane_mask = vectors.pack_mask(~(load(lanes, scratch.belief, index * width) > threshold))
        while lane_mask:
            label = get_row(blocks, rows, index)
            if has_label_lanes(lanes):
                label = label * width + vectors.count_bits(~lane_mask & (lane_mask - 1))
            marks.is_candidate[label * marks.tile_count + blocks.tile[block]] = True
            lane_mask = lane_mask & (lane_mask - 1) if has_label_lanes(lanes) else 0


@inline_function
def send_linear(blocks: BlockGraph, model: PackedModel, arc: int, rows: RowList, scratch: MessageScratch) -> Vector:
    """Send a truncated linear message by a two-pass distance transform. Return the minimum cavity cost."""
    lanes, width, message, distance = blocks.lanes, get_width(blocks.lanes), blocks.message[arc], model.distance
    weight = load(lanes, model.weights, blocks.edge[arc])
    previous = get_row(blocks, rows, 0)
    min_cost = best = load(lanes, scratch.belief, 0) - load(lanes, model.messages, message + previous * blocks.stride)
    for index in range(rows.size):
        label = get_row(blocks, rows, index)
        cavity = load(lanes, scratch.belief, index * width) - load(
            lanes, model.messages, message + label * blocks.stride
        )
        min_cost = minimum(min_cost, cavity)
        best = minimum(best + weight * min((label - previous) * distance.slope, distance.truncation), cavity)
        store(scratch.cavity_cost, index * width, best)
        previous = label
    truncation = weight * distance.truncation
    for index in range(rows.size - 1, -1, -1):
        label = get_row(blocks, rows, index)
        best += weight * min((previous - label) * distance.slope, distance.truncation)
        best = minimum(best, load(lanes, scratch.cavity_cost, index * width))
        store(model.messages, message + label * blocks.stride, minimum(best - min_cost, truncation))
        previous = label
    return min_cost


@inline_function
def compute_cavity_cost(
    blocks: BlockGraph, model: PackedModel, arc: int, rows: RowList, scratch: MessageScratch
) -> Vector:
    """Write the cavity cost of `arc` to `scratch`, and return its minimum."""
    lanes, width, message = blocks.lanes, get_width(blocks.lanes), blocks.message[arc]
    min_cost = full_like(load(lanes, scratch.belief, 0), scratch.max_value)
    for index in range(rows.size):
        old_message = load(lanes, model.messages, message + get_row(blocks, rows, index) * blocks.stride)
        cavity = load(lanes, scratch.belief, index * width) - old_message
        min_cost = minimum(min_cost, cavity)
        store(scratch.cavity_cost, index * width, cavity)
    return layout.reduce_min_over_labels(lanes, min_cost)


@inline_function
def send_potts(
    blocks: BlockGraph, model: PackedModel, arc: int, rows: RowList, cavity: Costs, min_cost: Vector
) -> None:
    lanes, message = blocks.lanes, blocks.message[arc]
    truncation = load_per_node(lanes, model.weights, blocks.edge[arc]) * model.distance.truncation
    for index in range(rows.size):
        normalized = load(lanes, cavity, index * get_width(lanes)) - min_cost
        store(model.messages, message + get_row(blocks, rows, index) * blocks.stride, minimum(normalized, truncation))


@inline_function
def send_banded(blocks: BlockGraph, model: PackedModel, arc: int, scratch: MessageScratch, min_cost: Vector) -> None:
    """Send a message for any distance: minimize over the labels within its radius, and truncate for the others."""
    lanes, count, distance = blocks.lanes, blocks.label_count, model.distance
    weight = load_per_node(lanes, model.weights, blocks.edge[arc])
    # If the radius covers all labels, skip the truncation: it may come from another edge's table, and overflow.
    # Label lanes share one table, and need the truncation, since `min_cost` may belong to a padding label.
    is_truncated = has_label_lanes(lanes) or distance.radius < count - 1
    max_cost = min_cost + weight * distance.truncation if is_truncated else full_like(min_cost, scratch.max_value)
    labels_in_row = lanes.width if has_label_lanes(lanes) else 1
    for row in range(blocks.row_count):
        best = max_cost
        label = row * labels_in_row
        for source in range(max(label - distance.radius, 0), min(label + labels_in_row + distance.radius, count)):
            if has_label_lanes(lanes):
                cavity = vectors.load_broadcast(lanes, scratch.cavity_cost, source)
                cost = weight * load_distances_from_label(blocks, distance, blocks.table[arc], source, row)
            else:
                cavity = load(lanes, scratch.cavity_cost, source * lanes.width)
                cost = weight * get_distance(distance.tables, blocks.table[arc] ^ 1, 0, label, source)
            best = minimum(best, cavity + cost)
        store(model.messages, blocks.message[arc] + row * blocks.stride, best - min_cost)


@inline_function
def compute_lower_hull(count: int, width: int, lane: int, slope: int, scratch: MessageScratch) -> int:
    """List the vertices of the lower convex hull of the points (a, cavity(a) + slope * a * a). Return their count."""
    cavity, hull = scratch.cavity_cost, scratch.hull
    size = 0
    for right in range(count):
        while size > 1:
            left, middle = hull[size - 2], hull[size - 1]
            left_delta = cavity[middle * width + lane] - cavity[left * width + lane]
            right_delta = cavity[right * width + lane] - cavity[middle * width + lane]
            # The change in gradient at the middle, times the lengths of both segments.
            cavity_term = right_delta * (middle - left) - left_delta * (right - middle)
            parabola_term = slope * (right - left) * (right - middle) * (middle - left)
            if cavity_term + parabola_term > 0:
                break
            size -= 1
        hull[size] = right
        size += 1
    return size


@inline_function
def send_parabolas(blocks: BlockGraph, model: PackedModel, arc: int, scratch: MessageScratch, lane: int) -> None:
    """Send one node's quadratic message by the lower envelope of parabolas (Felzenszwalb and Huttenlocher, 2012)."""
    width, cavity, hull = blocks.lanes.width, scratch.cavity_cost, scratch.hull
    weight = model.weights[blocks.edge[arc] + lane]
    slope, truncation = weight * model.distance.slope, weight * model.distance.truncation
    size = compute_lower_hull(blocks.label_count, width, lane, slope, scratch)
    min_cost = cavity[lane]
    for label in range(blocks.label_count):
        min_cost = min(min_cost, cavity[label * width + lane])
    vertex = 0
    for label in range(blocks.label_count):
        source = hull[vertex]
        best = cavity[source * width + lane] + slope * (source - label) * (source - label)
        while vertex + 1 < size:
            source = hull[vertex + 1]
            next_cost = cavity[source * width + lane] + slope * (source - label) * (source - label)
            if next_cost > best:
                break
            best = next_cost
            vertex += 1
        model.messages[blocks.message[arc] + label * blocks.stride + lane] = min(best - min_cost, truncation)


@inline_function
def send_message(
    blocks: BlockGraph, model: PackedModel, arc: int, rows: RowList, scratch: MessageScratch, method: int
) -> Vector:
    """Update the message on `arc` by `method`, and return the minimum cavity cost."""
    if method == LINEAR and not has_label_lanes(blocks.lanes):
        return send_linear(blocks, model, arc, rows, scratch)
    min_cost = compute_cavity_cost(blocks, model, arc, rows, scratch)
    if method == POTTS:
        send_potts(blocks, model, arc, rows, scratch.cavity_cost, min_cost)
    elif method == PARABOLAS and not has_label_lanes(blocks.lanes):
        for lane in range(blocks.lanes.width):
            send_parabolas(blocks, model, arc, scratch, lane)
    else:
        send_banded(blocks, model, arc, scratch, min_cost)
    return min_cost


@kernel
def sweep_blocks(
    blocks: BlockGraph,
    model: PackedModel,
    scratch: MessageScratch,
    visited: VisitedRows,
    marks: CandidateMarks,
    start: int,
    stop: int,
    forward: bool,
    method: int,
    is_bounding: bool,
) -> int:
    """Visit the blocks in range(`start`, `stop`), or in reverse. Return their contribution to the lower bound."""
    blocks, model, scratch = as_pointers(blocks), as_pointers(model), as_pointers(scratch)
    visited, marks = as_pointers(visited), as_pointers(marks)
    prefetch_step = blocks.prefetch_step if forward else -blocks.prefetch_step
    bound = 0
    for index in range(stop - start):
        block = start + index if forward else stop - 1 - index
        rows = list_rows(blocks, visited, block)
        scratch.fraction[0] = ONE // count_chains(blocks, block, is_bounding)
        minima = compute_belief(blocks, model, block, rows, scratch, prefetch_step)
        if marks.margin:
            mark_candidates(blocks, model, block, rows, scratch, marks)
        first_arc = blocks.first_out_arc[block] if forward else blocks.first_arc[block]
        stop_arc = blocks.stop_arc[block] if forward else blocks.first_out_arc[block]
        for arc in range(first_arc, stop_arc):
            minima += send_message(blocks, model, arc, rows, scratch, method)
        bound += layout.sum_over_nodes(blocks.lanes, minima)
    return bound


@inline_function
def compute_conditional_costs(
    blocks: BlockGraph, model: PackedModel, scratch: MessageScratch, labels: Costs, block: int, row: int
) -> tuple[Vector, Vector]:
    """Return the cost of the labels of `row` given the earlier nodes, and that plus the later nodes' messages."""
    lanes = blocks.lanes
    offset = row * blocks.stride
    cost = load(lanes, model.unary, blocks.cell[block] + offset)
    vectors.prefetch(model.unary, blocks.cell[block] + offset + blocks.prefetch_step)
    for arc in range(blocks.first_arc[block], blocks.first_out_arc[block]):
        table, tail = blocks.table[arc] ^ 1, blocks.neighbor[arc]
        distance = load_distances(blocks, model.distance, table, labels, tail, row, scratch.belief)
        cost += load_per_node(lanes, model.weights, blocks.edge[arc]) * distance
    score = cost
    for arc in range(blocks.first_out_arc[block], blocks.stop_arc[block]):
        score += load(lanes, model.messages, blocks.message[arc] + offset)
        vectors.prefetch(model.messages, blocks.message[arc] + offset + blocks.prefetch_step)
    return cost, score


@kernel
def decode_labels(
    blocks: BlockGraph,
    model: PackedModel,
    scratch: MessageScratch,
    visited: VisitedRows,
    labels: Costs,
    start: int,
    stop: int,
) -> int:
    """After a backward sweep, assign each node its best label given the earlier nodes. Return their energy."""
    blocks, model, scratch, labels = as_pointers(blocks), as_pointers(model), as_pointers(scratch), as_pointers(labels)
    lanes, visited = blocks.lanes, as_pointers(visited)
    energy = 0
    for block in range(start, stop):
        best_score = best_row = best_cost = full_like(load(lanes, scratch.lane_indices, 0), scratch.max_value)
        rows = list_rows(blocks, visited, block)
        for index in range(rows.size):
            row = get_row(blocks, rows, index)
            cost, score = compute_conditional_costs(blocks, model, scratch, labels, block, row)
            is_better = score < best_score
            best_row = where(is_better, row, best_row)
            best_cost = where(is_better, cost, best_cost)
            best_score = minimum(score, best_score)
        if has_label_lanes(lanes):  # reduce the per-lane minima; ties go to the smallest label
            label = best_row * lanes.width + load(lanes, scratch.lane_indices, 0)
            best_label = broadcast_minimum(where(best_score == broadcast_minimum(best_score), label, scratch.max_value))
            labels[blocks.node[block]] = vectors.get_first_lane(best_label)
            best_cost = where(label == best_label, best_cost, 0)
        else:
            store(labels, blocks.node[block], best_row)
        energy += vectors.sum_lanes(best_cost)
    return energy
