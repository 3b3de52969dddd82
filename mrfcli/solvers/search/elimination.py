"""Exact minimization by variable elimination (Bertelè and Brioschi, 1972), also called bucket elimination.

A step sums the tables that contain a node, its *bucket*, and minimizes over the node's labels. That leaves a *message*
on the node's neighbors, whose count is the *width*; the work is exponential in it. Backtracking through the steps gives
each node its optimal label. Tables and messages are both *elements*, as in ordering.py.

A node ranges over its *candidates*, the first of which is its current label. A *choice* is an index into them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices, Labels, Mask
from mrfcli.energy.terms.groups import RaggedArray
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.solvers.search.ordering import EliminationPlan, OrderingHeuristic, make_elimination_plan
from mrfcli.solvers.search.tables import FactorTables

WORK_PER_CALL = 1 << 26  # of a kernel; the deadline is checked between calls
WORK_PER_ELEMENT = 150  # the overhead of adding an element, besides its entries
MIN_INNER_LOOP_LENGTH = 64


class Submodel(NamedTuple):
    """A subset of the nodes, renumbered from 0, and their tables, conditioned on the labels of all other nodes."""

    nodes: Indices
    candidates: RaggedArray
    candidate_costs: Floats
    scopes: RaggedArray
    strides: Indices  # per member of a scope
    starts: Indices  # per table: the offset in `costs` of its conditioned slice
    weights: Floats
    costs: Floats


def extract_submodel(tables: FactorTables, labels: Labels, nodes: Indices, is_candidate: Mask) -> Submodel:
    """Restrict `tables` to the sorted `nodes`. `is_candidate` is (nodes, L), and true at each node's current label."""
    rows, candidates = np.nonzero(is_candidate)
    candidates = candidates[np.argsort(2 * rows + (candidates != labels[nodes][rows]), kind="stable")]
    positions, _ = RaggedArray(tables.node_indptr, tables.scope_indices).locate_members(nodes)
    selected = np.unique(tables.table[tables.scope_indices[positions]])
    scope_indices, owners = tables.scopes.locate_members(selected)
    scope_nodes = tables.node[scope_indices]
    strides = tables.stride[scope_indices]
    members = np.searchsorted(nodes, scope_nodes)
    is_free = nodes.take(members, mode="clip") == scope_nodes
    offsets = np.bincount(owners, np.where(is_free, 0, labels[scope_nodes]) * strides, len(selected))
    return Submodel(
        nodes,
        RaggedArray.from_sizes(is_candidate.sum(1), candidates),
        tables.unary[nodes[rows], candidates],
        RaggedArray.from_sizes(np.bincount(owners[is_free], None, len(selected)), members[is_free].astype(np.int64)),
        strides[is_free],
        tables.start[selected] + offsets.astype(np.int64),
        tables.weight[selected],
        tables.costs,
    )


class BucketBuffers(NamedTuple):
    starts: Indices  # per element: its offset in the submodel's costs, or in `messages`
    strides: Indices  # per member of an element
    messages: Floats
    bucket_sum: Floats  # a table over `axes`
    outer_offsets: Indices  # an entry of the current element is at outer_offsets[i] + inner_offsets[j]
    inner_offsets: Indices
    node_strides: Indices  # per node, in the current element
    axes: Indices  # the node being eliminated, followed by its neighbors


class BucketElimination:
    """Plans on construction, so that `work` and `byte_count` are known before `compute_messages` runs."""

    def __init__(self, model: Submodel, heuristic: OrderingHeuristic, jitter: Floats) -> None:
        self._model = model
        self._plan = plan = make_elimination_plan(model.scopes, model.candidates.sizes, heuristic, jitter)
        indptr = plan.elements.indptr[len(model.starts) :][: len(plan.order) + 1]  # of the messages' scopes
        self.widths = np.diff(indptr)
        log_sizes = np.log2(plan.label_counts[plan.elements.members[indptr[0] : indptr[-1]]])
        log_sums = np.concatenate([[0], log_sizes.cumsum()])
        self._message_sizes = np.rint(np.exp2(np.diff(log_sums[indptr - indptr[0]]))).astype(np.int64)
        self._bucket_sizes = self._message_sizes * plan.label_counts[plan.order]
        self._cumulative_work = ((self._bucket_sizes + WORK_PER_ELEMENT) * (np.diff(plan.bucket_indptr) + 1)).cumsum()
        self.work = int(self._cumulative_work[-1]) if plan.order.size else 0

    @property
    def byte_count(self) -> int:
        return 8 * int(self._message_sizes.sum() + 2 * self._bucket_sizes.max(initial=0))

    @property
    def is_remaining(self) -> Mask:
        """Whether each node was neither eliminated nor conditioned on."""
        is_remaining = self._plan.label_counts > 1
        is_remaining[self._plan.order] = False
        return is_remaining

    def compute_messages(self, big_m: float) -> Iterator[float]:
        """Run the forward pass with table entries truncated at `big_m`, and yield the fraction of steps done."""
        model, sizes = self._model, self._message_sizes
        max_size = int(self._bucket_sizes.max(initial=1))
        starts = np.concatenate([model.starts, sizes.cumsum() - sizes])
        strides = np.concatenate([model.strides, np.empty(self.widths.sum(), np.int64)])
        index_arrays = (np.zeros(size, np.int64) for size in (max_size, max_size, len(model.nodes), 64))
        self._buffers = BucketBuffers(starts, strides, np.empty(sizes.sum()), np.empty(max_size), *index_arrays)
        self._big_m = big_m
        stops = np.searchsorted(self._cumulative_work, range(0, self.work, WORK_PER_CALL)[1:]).tolist()
        start = 0
        for stop in np.unique([*stops, len(sizes)]):
            send_messages(model, self._plan, self._buffers, big_m, start, stop)
            start = stop
            yield stop / max(len(sizes), 1)

    def decode_labels(self, choices: Indices | None = None) -> Labels:
        """Return the optimal labels of the submodel, given the `choices` of the nodes that were not eliminated."""
        choices = np.zeros(len(self._model.nodes), np.int64) if choices is None else choices
        backtrack_choices(self._model, self._plan, self._buffers, self._big_m, choices)
        return np.asarray(self._model.candidates.members[self._model.candidates.indptr[:-1] + choices], np.int32)

    def extract_remaining_tables(self) -> tuple[RaggedArray, Floats]:
        """Return the scopes and the row-major costs of the elements that no step consumed."""
        elements, label_counts = self._plan.elements, self._plan.label_counts
        live = np.flatnonzero(elements.is_live[: len(self._buffers.starts)])
        positions, owners = RaggedArray(elements.indptr, elements.members).locate_members(live)
        members = elements.members[positions]
        sizes = np.ones(len(live), np.int64)
        np.multiply.at(sizes, owners, label_counts[members])
        costs = np.zeros(sizes.sum())
        outer_offsets, inner_offsets = np.zeros((2, sizes.max(initial=1)), np.int64)
        buffers = self._buffers._replace(outer_offsets=outer_offsets, inner_offsets=inner_offsets)
        copy_elements(self._model, self._plan, buffers, live, costs)
        is_free = label_counts[members] > 1
        return RaggedArray.from_sizes(np.bincount(owners[is_free], minlength=len(live)), members[is_free]), costs


@inline_function
def get_axis_index(model: Submodel, node: int, choice: int, is_table: bool) -> int:
    """Return the index of `choice` along the axis of `node`: tables are indexed by label, and messages by choice."""
    return model.candidates.members[model.candidates.indptr[node] + choice] if is_table else choice


@inline_function
def enumerate_offsets(
    model: Submodel, plan: EliminationPlan, buffers: BucketBuffers, start: int, stop: int, is_table: bool, out: Indices
) -> int:
    """Write to `out` the row-major offsets in an element of all choices along axes[start:stop]. Return their count."""
    out[0] = 0
    count = 1
    for axis in range(stop - 1, start - 1, -1):
        node = buffers.axes[axis]
        for choice in range(plan.label_counts[node] - 1, -1, -1):
            shift = buffers.node_strides[node] * get_axis_index(model, node, choice, is_table)
            for index in range(count):
                out[choice * count + index] = out[index] + shift
        count *= plan.label_counts[node]
    return count


@inline_function
def add_element(
    model: Submodel,
    plan: EliminationPlan,
    buffers: BucketBuffers,
    element: int,
    is_table: bool,
    axis_count: int,
    big_m: float,
    out: Floats,
    out_start: int,
) -> int:
    """Add `element` to the table over axes[:axis_count] that is stored at out[out_start:]. Return that table's size."""
    elements = plan.elements
    base = buffers.starts[element]
    members = range(elements.indptr[element], elements.indptr[element] + elements.size[element])
    for member in members:
        node = elements.members[member]
        if plan.label_counts[node] > 1:
            buffers.node_strides[node] = buffers.strides[member]
        else:
            base += buffers.strides[member] * get_axis_index(model, node, 0, is_table)
    first_inner_axis = axis_count
    row_length = 1
    while first_inner_axis > 0 and row_length < MIN_INNER_LOOP_LENGTH:
        first_inner_axis -= 1
        row_length *= plan.label_counts[buffers.axes[first_inner_axis]]
    enumerate_offsets(model, plan, buffers, first_inner_axis, axis_count, is_table, buffers.inner_offsets)
    row_count = enumerate_offsets(model, plan, buffers, 0, first_inner_axis, is_table, buffers.outer_offsets)
    weight = model.weights[element] if is_table else 1.0
    costs = model.costs if is_table else buffers.messages
    max_cost = big_m if is_table else np.inf
    for row in range(row_count):
        source = base + buffers.outer_offsets[row]
        target = out_start + row * row_length
        for index in range(row_length):
            out[target + index] += min(weight * costs[source + buffers.inner_offsets[index]], max_cost)
    for member in members:
        buffers.node_strides[elements.members[member]] = 0
    return row_count * row_length


@kernel
def send_messages(
    model: Submodel, plan: EliminationPlan, buffers: BucketBuffers, big_m: float, start: int, stop: int
) -> None:
    table_count = len(model.starts)
    model, plan, buffers = as_pointers(model), as_pointers(plan), as_pointers(buffers)
    bucket_sum, messages = buffers.bucket_sum, buffers.messages
    for step in range(start, stop):
        node = buffers.axes[0] = plan.order[step]
        message = table_count + step
        first_member, width = plan.elements.indptr[message], plan.elements.size[message]
        size = 1
        for index in range(width - 1, -1, -1):
            buffers.axes[1 + index] = plan.elements.members[first_member + index]
            buffers.strides[first_member + index] = size
            size *= plan.label_counts[buffers.axes[1 + index]]
        for choice in range(plan.label_counts[node]):
            for index in range(size):
                bucket_sum[choice * size + index] = model.candidate_costs[model.candidates.indptr[node] + choice]
        for position in range(plan.bucket_indptr[step], plan.bucket_indptr[step + 1]):
            element = plan.buckets[position]
            add_element(model, plan, buffers, element, element < table_count, 1 + width, big_m, bucket_sum, 0)
        target = buffers.starts[message]
        for index in range(size):
            messages[target + index] = bucket_sum[index]
        for choice in range(1, plan.label_counts[node]):
            for index in range(size):
                messages[target + index] = min(messages[target + index], bucket_sum[choice * size + index])


@kernel
def backtrack_choices(
    model: Submodel, plan: EliminationPlan, buffers: BucketBuffers, big_m: float, choices: Indices
) -> None:
    table_count, step_count = len(model.starts), len(plan.order)
    model, plan, buffers = as_pointers(model), as_pointers(plan), as_pointers(buffers)
    elements = plan.elements
    for step in range(step_count - 1, -1, -1):
        node = plan.order[step]
        best_choice, min_cost = 0, np.inf
        for choice in range(plan.label_counts[node]):
            choices[node] = choice
            cost = model.candidate_costs[model.candidates.indptr[node] + choice]
            for position in range(plan.bucket_indptr[step], plan.bucket_indptr[step + 1]):
                element = plan.buckets[position]
                is_table = element < table_count
                entry = buffers.starts[element]
                for member in range(elements.indptr[element], elements.indptr[element] + elements.size[element]):
                    neighbor = elements.members[member]
                    entry += buffers.strides[member] * get_axis_index(model, neighbor, choices[neighbor], is_table)
                cost += min(model.weights[element] * model.costs[entry], big_m) if is_table else buffers.messages[entry]
            if cost < min_cost:
                best_choice, min_cost = choice, cost
        choices[node] = best_choice


@kernel
def copy_elements(model: Submodel, plan: EliminationPlan, buffers: BucketBuffers, live: Indices, out: Floats) -> None:
    start = 0
    for element in live:
        axis_count = 0
        first_member = plan.elements.indptr[element]
        for node in plan.elements.members[first_member : first_member + plan.elements.size[element]]:
            buffers.axes[axis_count] = node
            axis_count += plan.label_counts[node] > 1
        start += add_element(model, plan, buffers, element, element < len(model.starts), axis_count, np.inf, out, start)
