"""Expansion moves (Boykov et al., 2001) and label removal, each on only the nodes that it can change.

All cuts share one network on the model's graph, in which the nodes outside the move are BLOCKED. A move is applied, and
undone unless its exact change, label costs included, is negative. A *group* is a label subset with a cost.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from mrfcli.arrays import Costs, Flags, Floats, Indices, Labels
from mrfcli.energy.sparse_unary import SparseUnary
from mrfcli.energy.terms import LabelCosts
from mrfcli.flow.network import BLOCKED, UNREACHED, FlowNetwork, get_arc, get_slots, make_empty_network
from mrfcli.flow.push_relabel import INITIAL_MAX_DEPTH, append_inactive_sources, run_phases
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.solvers.sparse.model import PackedSparseEnergy, SparseModel, get_pair_cost

NODES_PER_CALL = 1 << 20  # then a kernel returns, so that Python can handle Ctrl-C and the deadline
NEEDS_EXPANSION, NEEDS_REMOVAL = 1, 2


class IndexLists(NamedTuple):
    indptr: Indices
    members: Indices


class MoveState(NamedTuple):
    labels: Labels  # per node
    entries: Indices  # per node: the entry of its label
    proposals: Indices  # per node of a move: the entry that it may switch to
    pending: Flags  # per label: the moves that may have become useful
    label_nodes: IndexLists  # the nodes that may take each label
    label_entries: Indices  # their entries for it
    label_groups: IndexLists
    group_labels: IndexLists
    group_costs: Costs
    group_counts: Indices  # of the nodes with a label of the group
    network: FlowNetwork
    inactive: Flags
    nodes: Indices  # of the current expansion. This and the rest are scratch arrays
    queue: Indices
    work: Indices
    next_work: Indices
    supplies: Floats
    region: Indices  # the nodes of the current removal
    saved_entries: Indices  # theirs before it
    is_tried: Flags  # per label, in the current removal


@inline_function
def get_range(indptr: Indices, row: int) -> range:
    return range(indptr[row], indptr[row + 1])


@inline_function
def assign_entry(model: SparseModel, state: MoveState, node: int, entry: int) -> int:
    """Give `node` the label of `entry`, and return the change of the cost."""
    old, new = state.labels[node], model.labels[entry]
    change: int = model.costs[entry] - model.costs[state.entries[node]]
    for slot in get_slots(model.arcs, node):
        arc, head, _ = get_arc(model.arcs, node, slot)
        change += get_pair_cost(model, arc, new, state.labels[head]) - get_pair_cost(
            model, arc, old, state.labels[head]
        )
    for label, step in ((old, -1), (new, 1)):
        for index in get_range(state.label_groups.indptr, label):
            group = state.label_groups.members[index]
            change += step * state.group_costs[group] * (state.group_counts[group] == (step < 0))
            state.group_counts[group] += step
    state.labels[node], state.entries[node] = new, entry
    return change


@inline_function
def mark_pending(model: SparseModel, state: MoveState, node: int) -> None:
    """Schedule the moves of the labels of `node` and its neighbors."""
    for slot in range(model.arcs.indptr[node], model.arcs.indptr[node + 1] + 1):
        neighbor = node if slot == model.arcs.indptr[node + 1] else get_arc(model.arcs, node, slot)[1]
        for entry in get_range(model.indptr, neighbor):
            state.pending[model.labels[entry]] = NEEDS_EXPANSION | NEEDS_REMOVAL


@inline_function
def build_network(model: SparseModel, state: MoveState, label: int, count: int) -> None:
    """Set up the cut whose source side switches to `label`. A nonsubmodular edge is overestimated."""
    arcs, residual, excess, depth = state.network
    for index in range(count):
        node = state.nodes[index]
        depth[node] = UNREACHED
        excess[node] = model.costs[state.entries[node]] - model.costs[state.proposals[node]]
    for index in range(count):
        node = state.nodes[index]
        for slot in get_slots(arcs, node):
            arc, head, reverse = get_arc(arcs, node, slot)
            if depth[head] != BLOCKED and head < node:
                continue
            current = get_pair_cost(model, arc, state.labels[node], state.labels[head])
            tail_only = get_pair_cost(model, arc, label, state.labels[head]) - current
            if depth[head] == BLOCKED:
                excess[node] -= tail_only
                residual[arc] = residual[reverse] = 0
                continue
            head_only = get_pair_cost(model, arc, state.labels[node], label) - current
            both = get_pair_cost(model, arc, label, label) - current
            head_part = min(both - min(both >> 1, tail_only), head_only)
            excess[node] -= both - head_part
            excess[head] -= head_part
            residual[arc], residual[reverse] = max(tail_only - both + head_part, 0), head_only - head_part


@kernel
def expand_label(model: SparseModel, arrays: MoveState, label: int, count: int, is_final: bool) -> int:
    """Let nodes[:`count`] switch to their proposals, which have `label`. Return the change of the cost, at most 0."""
    model, state = as_pointers(model), as_pointers(arrays)
    build_network(model, state, label, count)
    length = 0
    for index in range(count):
        state.queue[length] = state.nodes[index]
        length += state.network.excess[state.nodes[index]] > 0
    max_depth = INITIAL_MAX_DEPTH if length else 0
    while max_depth:
        buffers = arrays.inactive, arrays.queue, arrays.work, arrays.next_work, arrays.supplies
        length, max_depth, _ = run_phases(arrays.network, *buffers, length, max_depth, 0, 1 << 30)
    length = append_inactive_sources(arrays.inactive, arrays.nodes[:count], arrays.queue, length)
    for index in range(count):
        state.network.depth[state.nodes[index]] = BLOCKED
    change = 0
    for _ in range(2):  # the second swap undoes the first
        for index in range(length):
            node = state.queue[index]
            entry, state.proposals[node] = state.proposals[node], state.entries[node]
            change += assign_entry(model, state, node, entry)
        if change < 0:
            break
    for index in range(length if change < 0 and is_final else 0):
        mark_pending(model, state, state.queue[index])
    return change


@kernel
def expand_labels(model: SparseModel, state: MoveState, start: int) -> tuple[int, int]:
    """Expand pending labels from `start` on. Return the label to continue from, and the change of the cost."""
    change = visited_count = 0
    for label in range(start, len(state.pending)):
        if visited_count > NODES_PER_CALL:
            return label, change
        if state.pending[label] & NEEDS_EXPANSION:
            count = 0
            for index in get_range(state.label_nodes.indptr, label):
                node = state.nodes[count] = state.label_nodes.members[index]
                state.proposals[node] = state.label_entries[index]
                count += state.labels[node] != label
            change += expand_label(model, state, label, count, True)
            state.pending[label] &= NEEDS_REMOVAL
            visited_count += count
    return len(state.pending), change


@inline_function
def find_replacement(model: SparseModel, state: MoveState, node: int, removed_group: int) -> int:
    """Return the cheapest entry of `node` outside `removed_group`, counting the groups that it activates, or -1."""
    best, best_cost = -1, 0
    for entry in get_range(model.indptr, node):
        cost, is_allowed = model.costs[entry], True
        for index in get_range(state.label_groups.indptr, model.labels[entry]):
            group = state.label_groups.members[index]
            cost += state.group_costs[group] * (state.group_counts[group] == 0)
            is_allowed &= group != removed_group
        if is_allowed and (best < 0 or cost < best_cost):
            best, best_cost = entry, cost
    return best


@inline_function
def remove_group(model: SparseModel, state: MoveState, group: int) -> int:
    """Relabel the nodes of `group` by expanding each of their other labels. Return the cost's change, at most 0."""
    size = change = 0
    for member in get_range(state.group_labels.indptr, group):
        label = state.group_labels.members[member]
        state.is_tried[label] = True
        for index in get_range(state.label_nodes.indptr, label):
            node = state.region[size] = state.label_nodes.members[index]
            state.saved_entries[size] = state.entries[node]
            size += state.labels[node] == label
    for node in state.region[:size]:
        entry = find_replacement(model, state, node, group)
        change += assign_entry(model, state, node, entry) if entry >= 0 else 0
    for source in state.region[: 0 if state.group_counts[group] else size]:
        for source_entry in get_range(model.indptr, source):
            label = model.labels[source_entry]
            if not state.is_tried[label]:
                state.is_tried[label] = True
                count = 0
                for node in state.region[:size]:
                    for entry in get_range(model.indptr, node):
                        if model.labels[entry] == label != state.labels[node]:
                            state.nodes[count], state.proposals[node] = node, entry
                            count += 1
                change += expand_label(model, state, label, count, False)
    for index in range(size):
        node = state.region[index]
        for entry in get_range(model.indptr, node):
            state.is_tried[model.labels[entry]] = False
        if change < 0:
            mark_pending(model, state, node)
        else:
            assign_entry(model, state, node, state.saved_entries[index])
    for member in get_range(state.group_labels.indptr, group):
        state.is_tried[state.group_labels.members[member]] = False
    return min(change, 0)


@kernel
def remove_groups(model: SparseModel, state: MoveState, groups: Indices, start: int) -> tuple[int, int]:
    """Try to remove `groups` from the index `start` on. Return the index to continue from, and the cost's change."""
    change = visited_count = 0
    for index in range(start, len(groups)):
        if visited_count > NODES_PER_CALL // 8:
            return index, change
        visited_count += state.group_counts[groups[index]]
        change += remove_group(model, state, groups[index])
    return len(groups), change


class SparseMoves:
    """Holds `labels` in the model's order, and their `cost`. A label that `model` lacks becomes the node's argmin."""

    def __init__(
        self, packed: PackedSparseEnergy, model: SparseModel, terms: Sequence[LabelCosts], labels: Labels
    ) -> None:
        node_count, label_count = len(labels), packed.label_count
        unary = SparseUnary((node_count, label_count), model.indptr, model.labels, model.costs)
        entries = unary.find_entries(labels)
        if (is_missing := entries < 0).any():
            minima = np.flatnonzero(model.costs == 0)
            entries[is_missing] = minima[minima.searchsorted(model.indptr[:-1][is_missing])]
        self.labels = model.labels[entries]
        by_label = unary._replace(costs=np.arange(len(model.labels))).to_matrix().tocsc()
        parts = [
            sparse.csr_array((np.ones(len(members), bool), members, indptr), (len(indptr) - 1, label_count))
            for indptr, members in (term.subsets for term in terms)
        ]
        self._groups = sparse.vstack([sparse.csr_array((0, label_count), dtype=bool), *parts], "csr")
        self._groups.sum_duplicates()
        group_costs = (np.concatenate([[], *(term.costs for term in terms)]) * packed.scale).astype(np.int64)
        group_counts = self._groups @ np.bincount(self.labels, minlength=label_count)
        network = make_empty_network(model.arcs, np.int64)
        network.depth.fill(BLOCKED)
        nodes, queue, work, next_work, region = np.empty((5, node_count + 1), np.int32)
        pending = np.full(label_count, NEEDS_EXPANSION | NEEDS_REMOVAL, np.uint8)
        self._model = model
        self._state = MoveState(
            self.labels, entries, np.empty_like(entries), pending,
            _to_index_lists(by_label), by_label.data,
            _to_index_lists(self._groups.tocsc()), _to_index_lists(self._groups), group_costs, group_counts,
            network, np.zeros(node_count, np.uint8), nodes, queue, work, next_work, work.view(np.float32),
            region, np.empty(node_count + 1, np.int64), np.zeros(label_count, np.uint8),
        )  # fmt: skip
        self.cost = int(model.costs[entries].sum() + group_costs[group_counts > 0].sum())
        self.cost += sum_pair_costs(model, self.labels)

    def run_pass(self) -> Iterator[None]:
        """Try the pending expansions, and then the pending removals, smallest first. Yield often."""
        state = self._state
        label = index = 0
        while label < len(state.pending):
            label, change = expand_labels(self._model, state, label)
            self.cost += change
            yield
        is_pending = self._groups @ (state.pending >= NEEDS_REMOVAL)
        state.pending[:] &= NEEDS_EXPANSION
        groups = np.flatnonzero(is_pending & (state.group_costs > 0) & (state.group_counts > 0))
        groups = groups[np.argsort(state.group_counts[groups], kind="stable")]
        while index < len(groups):
            index, change = remove_groups(self._model, state, groups, index)
            self.cost += change
            yield


def _to_index_lists(matrix: sparse.csr_array) -> IndexLists:
    return IndexLists(matrix.indptr.astype(np.int64, copy=False), matrix.indices.astype(np.int32, copy=False))


@kernel
def sum_pair_costs(model: SparseModel, labels: Labels) -> int:
    total = 0
    for arc in range(0, len(model.arcs.tails), 2):
        total += get_pair_cost(model, arc, labels[model.arcs.tails[arc]], labels[model.arcs.tails[arc + 1]])
    return total
