"""Greedy min-size and min-fill elimination orders, on a quotient graph (George and Liu, 1989).

An *element* is the scope of a table or, numbered after the tables, of a message. Eliminating a node consumes the live
elements that contain it, and their other nodes become the scope of its message, so fill edges are never stored.
*Conditioning* on a node fixes its current label, which removes it from every scope.
"""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Flags, Floats, Indices
from mrfcli.energy.terms.groups import RaggedArray
from mrfcli.jit import as_pointers, inline_function, kernel

MAX_WIDTH = 28  # a message on this many binary nodes takes 2 GB
MAX_SCORED_ELEMENTS = 256  # a node in more live elements is a hub: it is not scored, and comes last
HUB_SCORE = 1e18
NO_LIMIT = 1 << 60


class OrderingHeuristic(NamedTuple):
    """The node of lowest score is next: size_weight * log2(bucket size) + fill_weight * fill-in + its jitter."""

    max_bucket_size: float  # in entries of the table over a node and its neighbors
    max_width: int = MAX_WIDTH
    may_condition: bool = False  # at a node that exceeds a limit, condition on it or a neighbor; otherwise skip it
    size_weight: float = 1.0
    fill_weight: float = 0.0


class QuotientGraph(NamedTuple):
    indptr: Indices  # per element: the start of its scope in `members`
    size: Indices  # per element
    members: Indices
    owner: Indices  # per member: its element
    head: Indices  # per node: the first member of its linked list, or -1
    link: Indices  # per member: the next member of the same node, or -1
    is_live: Flags  # per element


class OrderingState(NamedTuple):
    label_counts: Indices  # 1 for a node that is conditioned on
    is_active: Flags
    jitter: Floats  # breaks ties, or dictates the order if the heuristic's weights are 0
    scores: Floats  # a tournament tree: node v is at N + v, and each entry below N is the minimum of its children
    stamp: Indices  # one counter, which each `collect_neighbors` increments
    stamps: Indices  # per node: the stamp when it was last added to `neighbors`
    neighbors: Indices
    second_stamps: Indices  # the same two arrays, for the neighbors of a neighbor
    second_neighbors: Indices


class EliminationPlan(NamedTuple):
    order: Indices  # the eliminated nodes
    bucket_indptr: Indices  # step i consumes the elements buckets[bucket_indptr[i] : bucket_indptr[i + 1]]
    buckets: Indices
    elements: QuotientGraph  # the message of step i is element table_count + i
    label_counts: Indices


def make_elimination_plan(
    scopes: RaggedArray, label_counts: Indices, heuristic: OrderingHeuristic, jitter: Floats
) -> EliminationPlan:
    node_count, table_count, member_count = len(label_counts), len(scopes.sizes), len(scopes.members)
    members, owner, link = np.empty((3, member_count + min(heuristic.max_width, node_count) * node_count + 1), np.int64)
    members[:member_count] = scopes.members
    owner[:member_count] = scopes.group_indices
    indptr, size = np.zeros((2, table_count + node_count + 1), np.int64)
    indptr[: table_count + 1] = scopes.indptr
    size[:table_count] = scopes.sizes
    elements = QuotientGraph(indptr, size, members, owner, np.full(node_count, -1), link, np.ones(len(size), np.uint8))
    is_active = (label_counts > 1).view(np.uint8)
    scores = np.full(2 * node_count, np.inf)
    work_arrays = np.zeros((4, node_count + 1), np.int64)
    state = OrderingState(label_counts.copy(), is_active, jitter, scores, np.zeros(1, np.int64), *work_arrays)
    order, bucket_indptr = np.empty(node_count, np.int64), np.zeros(node_count + 1, np.int64)
    plan = EliminationPlan(order, bucket_indptr, np.empty(len(size), np.int64), elements, state.label_counts)
    step_count = choose_order(state, heuristic, table_count, plan)
    return plan._replace(order=order[:step_count], bucket_indptr=bucket_indptr[: step_count + 1])


@inline_function
def link_member(elements: QuotientGraph, member: int) -> None:
    node = elements.members[member]
    elements.link[member] = elements.head[node]
    elements.head[node] = member


@inline_function
def set_score(scores: Floats, index: int, score: float) -> None:
    scores[index] = score
    while index > 1:
        index >>= 1
        scores[index] = min(scores[2 * index], scores[2 * index + 1])


@inline_function
def find_min_score_node(scores: Floats, node_count: int) -> int:
    index = 1
    while index < node_count:
        index = 2 * index + (scores[2 * index] > scores[index])
    return index - node_count


@inline_function
def collect_neighbors(
    elements: QuotientGraph, state: OrderingState, node: int, stamps: Indices, out: Indices, max_elements: int
) -> int:
    """Write the active neighbors of `node` to `out`, and unlink its dead elements.

    Return the neighbor count, or -1 if `node` is in more than `max_elements` live elements.
    """
    state.stamp[0] += 1
    stamps[node] = stamp = state.stamp[0]
    count = 0
    previous, member = -1, elements.head[node]
    while member >= 0:
        element = elements.owner[member]
        if elements.is_live[element]:
            previous = member
            max_elements -= 1
            if max_elements < 0:
                return -1
            for index in range(elements.indptr[element], elements.indptr[element] + elements.size[element]):
                neighbor = elements.members[index]
                if state.is_active[neighbor] and stamps[neighbor] != stamp:
                    stamps[neighbor] = stamp
                    out[count] = neighbor
                    count += 1
        elif previous < 0:
            elements.head[node] = elements.link[member]
        else:
            elements.link[previous] = elements.link[member]
        member = elements.link[member]
    return count


@inline_function
def compute_bucket_size(state: OrderingState, node: int, width: int) -> float:
    """Return the entry count of a table over `node` and state.neighbors[:width]."""
    size = float(state.label_counts[node])
    for index in range(min(width, 64)):
        size *= state.label_counts[state.neighbors[index]]
    return size


@inline_function
def update_score(
    elements: QuotientGraph, state: OrderingState, heuristic: OrderingHeuristic, node: int, node_count: int
) -> None:
    width = collect_neighbors(elements, state, node, state.stamps, state.neighbors, MAX_SCORED_ELEMENTS)
    stamp = state.stamp[0]
    size = compute_bucket_size(state, node, width)
    fill_in = width * (width - 1)  # the ordered pairs of neighbors that share no element
    adjacent = state.second_neighbors
    for index in range(width if heuristic.fill_weight and size <= heuristic.max_bucket_size else 0):
        neighbor = state.neighbors[index]
        count = collect_neighbors(elements, state, neighbor, state.second_stamps, adjacent, MAX_SCORED_ELEMENTS)
        for other in range(count):
            fill_in -= state.stamps[adjacent[other]] == stamp and adjacent[other] != node
    score = heuristic.size_weight * np.log2(size) + heuristic.fill_weight * fill_in + state.jitter[node]
    set_score(state.scores, node_count + node, score if width >= 0 else HUB_SCORE)


@inline_function
def eliminate_node(plan: EliminationPlan, state: OrderingState, node: int, width: int, step: int, message: int) -> None:
    """Move the elements of `node` to the bucket of `step`, and give `message` the scope state.neighbors[:width]."""
    elements = plan.elements
    bucket_end = plan.bucket_indptr[step]
    member = elements.head[node]
    while member >= 0:
        plan.buckets[bucket_end] = elements.owner[member]
        elements.is_live[elements.owner[member]] = False
        bucket_end += 1
        member = elements.link[member]
    plan.order[step] = node
    plan.bucket_indptr[step + 1] = bucket_end
    start = elements.indptr[message]
    elements.size[message] = width
    elements.indptr[message + 1] = start + width
    for index in range(width):
        elements.members[start + index] = state.neighbors[index]
        elements.owner[start + index] = message
        link_member(elements, start + index)


@kernel
def choose_order(state: OrderingState, heuristic: OrderingHeuristic, table_count: int, plan: EliminationPlan) -> int:
    """Fill `plan`, and return the number of eliminated nodes."""
    node_count = len(state.label_counts)
    state, plan = as_pointers(state), as_pointers(plan)
    elements = plan.elements
    for member in range(elements.indptr[table_count]):
        link_member(elements, member)
    for node in range(node_count):
        if state.is_active[node]:
            update_score(elements, state, heuristic, node, node_count)
    step = 0
    while state.scores[1] < np.inf:
        node = find_min_score_node(state.scores, node_count)
        width = collect_neighbors(elements, state, node, state.stamps, state.neighbors, NO_LIMIT)
        is_narrow = width <= heuristic.max_width
        if is_narrow and (compute_bucket_size(state, node, width) <= heuristic.max_bucket_size or not width):
            eliminate_node(plan, state, node, width, step, table_count + step)
            step += 1
        elif heuristic.may_condition:  # on a pseudorandom one of the node and its neighbors
            state.neighbors[width] = node
            node = state.neighbors[int(1000 * state.jitter[node] + step) % (width + 1)]
            state.label_counts[node] = 1
            width = collect_neighbors(elements, state, node, state.stamps, state.neighbors, NO_LIMIT)
        else:
            set_score(state.scores, node_count + node, np.inf)
            continue
        state.is_active[node] = False
        set_score(state.scores, node_count + node, np.inf)
        for index in range(width):  # `update_score` overwrites `neighbors`, so copy them to the unused end of `order`
            plan.order[step + index] = state.neighbors[index]
        for index in range(width):
            update_score(elements, state, heuristic, plan.order[step + index], node_count)
    return step
