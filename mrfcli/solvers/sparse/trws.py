"""TRW-S (Kolmogorov, 2006) on the stored entries. A message has one value per entry of the node that receives it.

In a sweep, a node passes an equal part of its belief to each edge ahead of it, and keeps the rest. That is an exact
reparameterization, so the minima of what the edges and the nodes keep sum to a lower bound.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Flags, Indices, Labels, Mask
from mrfcli.flow.network import get_arc, get_slots
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.runtime.threads import map_parallel
from mrfcli.solvers.sparse.model import PackedSparseEnergy, SparseModel, get_pair_cost

INFINITY = 1 << 62


class Messages(NamedTuple):
    values: Costs
    starts: Indices  # per arc: the index in `values` of the message into its tail
    beliefs: Costs  # scratch, per entry of one node
    by_label: Costs  # scratch, per label; all 0 between messages


@inline_function
def compute_belief(model: SparseModel, messages: Messages, node: int) -> int:
    """Fill `messages.beliefs` with the unary costs of `node` plus its incoming messages. Return their count."""
    first = model.indptr[node]
    count: int = model.indptr[node + 1] - first
    for index in range(count):
        messages.beliefs[index] = model.costs[first + index]
    for slot in get_slots(model.arcs, node):
        start = messages.starts[get_arc(model.arcs, node, slot)[0]]
        for index in range(count):
            messages.beliefs[index] += messages.values[start + index]
    return count


@inline_function
def send_message(model: SparseModel, messages: Messages, node: int, slot: int) -> int:
    """Send `messages.beliefs` along the arc in `slot`. Return the constant that was subtracted from the message."""
    values, starts, beliefs, by_label = messages
    arc, head, reverse = get_arc(model.arcs, node, slot)
    first, head_first, incoming, outgoing = model.indptr[node], model.indptr[head], starts[arc], starts[reverse]
    count, head_count = model.indptr[node + 1] - first, model.indptr[head + 1] - head_first
    minimum = INFINITY
    for index in range(count):
        minimum = min(minimum, beliefs[index] - values[incoming + index])
    if model.is_potts:
        minimum += get_pair_cost(model, arc, 0, 1)
        for index in range(count):
            by_label[model.labels[first + index]] = min(beliefs[index] - values[incoming + index] - minimum, 0)
        for index in range(head_count):
            values[outgoing + index] = by_label[model.labels[head_first + index]]
        for index in range(count):
            by_label[model.labels[first + index]] = 0
        return minimum
    for head_index in range(head_count):
        best = INFINITY
        for index in range(count):
            pair_cost = get_pair_cost(model, arc, model.labels[first + index], model.labels[head_first + head_index])
            best = min(best, beliefs[index] - values[incoming + index] + pair_cost)
        values[outgoing + head_index] = best - minimum
    return minimum


@kernel
def sweep_nodes(model: SparseModel, messages: Messages, start: int, stop: int, step: int) -> int:
    """Send the messages of the nodes `start` to `stop` - 1 in the direction `step`. Return their part of the bound."""
    model, messages = as_pointers(model), as_pointers(messages)
    bound = 0
    for position in range(start, stop):
        node = position if step > 0 else start + stop - 1 - position
        count = compute_belief(model, messages, node)
        ahead_count = 0
        for slot in get_slots(model.arcs, node):
            ahead_count += (get_arc(model.arcs, node, slot)[1] - node) * step > 0
        fraction = 1 / max(ahead_count, len(get_slots(model.arcs, node)) - ahead_count, 1)
        min_rest = INFINITY
        for index in range(count):
            part = int(messages.beliefs[index] * fraction)
            min_rest = min(min_rest, messages.beliefs[index] - ahead_count * part)
            messages.beliefs[index] = part
        bound += min_rest
        for slot in get_slots(model.arcs, node):
            if (get_arc(model.arcs, node, slot)[1] - node) * step > 0:
                bound += send_message(model, messages, node, slot)
    return bound


@kernel
def decode_nodes(model: SparseModel, messages: Messages, start: int, stop: int, labels: Labels, is_near: Flags) -> int:
    """Give each node its best label, given those of the earlier nodes. Return the cost of the nodes and those edges.

    Set `is_near` at the chosen entries, and where the belief is within the node's largest pairwise cost of the minimum.
    """
    model, messages, labels, is_near = (
        as_pointers(model),
        as_pointers(messages),
        as_pointers(labels),
        as_pointers(is_near),
    )
    beliefs = messages.beliefs
    total = 0
    for node in range(start, stop):
        first, count = model.indptr[node], compute_belief(model, messages, node)
        minimum, margin = INFINITY, 0
        for index in range(count):
            minimum = min(minimum, beliefs[index])
        for slot in get_slots(model.arcs, node):
            margin = max(margin, get_pair_cost(model, get_arc(model.arcs, node, slot)[0], 0, 1))
        for index in range(count):
            is_near[first + index] = beliefs[index] - minimum <= margin
        for slot in get_slots(model.arcs, node):
            arc, head, _ = get_arc(model.arcs, node, slot)
            for index in range(count if head < node else 0):
                pair_cost = get_pair_cost(model, arc, model.labels[first + index], labels[head])
                beliefs[index] += pair_cost - messages.values[messages.starts[arc] + index]
        best = 0
        for index in range(count):
            best = index if beliefs[index] < beliefs[best] else best
        labels[node] = model.labels[first + best]
        is_near[first + best] = True
        total += model.costs[first + best]
        for slot in get_slots(model.arcs, node):
            arc, head, _ = get_arc(model.arcs, node, slot)
            total += get_pair_cost(model, arc, labels[node], labels[head]) if head < node else 0
    return total


class SparseTRWS:
    def __init__(self, packed: PackedSparseEnergy) -> None:
        self._packed = packed
        model = packed.model
        entry_counts = np.diff(model.indptr)
        sizes = entry_counts.repeat(np.diff(model.arcs.indptr))  # per slot, so that a node's messages are adjacent
        starts = np.empty(len(sizes), np.int64)
        starts[model.arcs.slots[::2]] = sizes.cumsum() - sizes
        values = np.zeros(sizes.sum(), np.int64)
        self._messages = {
            span: Messages(
                values, starts, np.zeros(entry_counts.max() + 8, np.int64), np.zeros(packed.label_count, np.int64)
            )
            for span in packed.partitions
        }

    def _map_partitions(self, function: Callable[..., int], *arguments: object, is_backward: bool = False) -> int:
        def run_partition(span: tuple[int, int]) -> int:
            return function(self._packed.model, self._messages[span], *span, *arguments)

        stages = self._packed.partitions[:-1], self._packed.partitions[-1:]
        return sum(sum(map_parallel(run_partition, stage)) for stage in stages[:: -1 if is_backward else 1])

    def iterate(self) -> int:
        """Sweep forward and backward, and return the lower bound."""
        self._map_partitions(sweep_nodes, 1)
        return self._map_partitions(sweep_nodes, -1, is_backward=True)

    def decode(self) -> tuple[Labels, int, Mask]:
        """Return labels, their cost, and the entries whose belief is near their node's minimum."""
        labels, is_near = np.empty(len(self._packed.order), np.int32), np.empty(len(self._packed.model.labels), bool)
        return labels, self._map_partitions(decode_nodes, labels, is_near.view(np.uint8)), is_near
