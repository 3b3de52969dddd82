"""The kernels of one primal-dual c-iteration (Komodakis and Tziritas, 2007), on blocks of nodes.

An edge stores a dual y(c) per label c, added to its tail's height h(c) and subtracted from its head's. In the
iteration for c, a node has the excess h(current label) - h(c), and y(c) is the edge's flow. Every variant bounds
that flow, which here is measured from the *anchor* y(tail's label):

    lower = -weight * d(tail's label, c)        upper = weight * d(c, head's label) - load

where load = y(tail's label) - y(head's label). Only such differences are used, and any flow within its
bounds is valid, so integer wraparound of a stored dual is harmless. Heights are never stored.

    here                          in the paper, for an edge from p to q
    `model.messages`              the balance variables y_pq(c) = -y_qp(c)
    `state.labels`                x_p
    `state.current_unary`         c_p(x_p)
    `state.anchor`                y_pq(x_p)
    `state.load`                  load_pq = y_pq(x_p) + y_qp(x_q)
    h(c)                          ht_p(c) = c_p(c) + the sum over q of y_pq(c)
    the total height              APF = the sum over p of ht_p(x_p)
    upper - flow, flow - lower    cap_pq and cap_qp
    `pre_edit_duals`              PREEDIT_DUALS
    `build_network`, max-flow     UPDATE_DUALS_PRIMALS
    `commit_flow`                 the rest of that, and POSTEDIT_DUALS
"""

from typing import NamedTuple

from mrfcli.arrays import Costs, Indices, Mask
from mrfcli.energy.distance import get_distance
from mrfcli.flow.network import UNREACHED, FlowNetwork, get_arc, get_slots
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.jit.vectors import (
    Vector,
    full_like,
    is_any_lane_set,
    load,
    maximum,
    minimum,
    prefetch,
    store,
    sum_lanes,
    where,
)
from mrfcli.solvers.pairwise.layout import BlockGraph, get_arcs, get_width
from mrfcli.solvers.pairwise.packed import PackedModel, load_distances

# PD3 variants differ on a conflicting edge, with lower > upper, which a metric never has. PD3a overestimates the cost
# of the pair (c, head's label), PD3b forbids it, and PD3c underestimates the current pair's. PD1 has other bounds.
PD3A, PD3B, PD3C, PD1 = range(4)


class FastPDState(NamedTuple):
    variant: int
    min_distance: int  # for PD1
    infinity: int  # for PD3b
    labels: Costs  # per node
    current_unary: Costs  # per node: the unary cost of its label
    anchor: Costs  # per edge
    load: Costs  # per edge
    scratch: Costs
    ceiling: int  # a unary cost that exceeds all edges of a node


type KernelArguments = tuple[BlockGraph, PackedModel, FastPDState, FlowNetwork]


class FlowBounds(NamedTuple):
    """A vector of edges after the pre-edit."""

    anchor: Vector
    load: Vector
    lower: Vector
    upper: Vector
    cut_flow: Vector  # the flow at which the load equals the cost of the pair (c, head's label)


@inline_function
def pre_edit_duals(
    blocks: BlockGraph, model: PackedModel, state: FastPDState, edge: int, table: int, tail: int, head: int, label: int
) -> FlowBounds:
    lanes, distance = blocks.lanes, model.distance
    weight = load(lanes, model.weights, edge)
    anchor = load(lanes, state.anchor, edge)
    edge_load = load(lanes, state.load, edge)
    if state.variant == PD1:  # |y| <= weight * dmin / 2
        radius = weight * state.min_distance >> 1
        lower, upper = 0 - radius - anchor, radius - anchor
    else:
        lower = 0 - weight * load_distances(blocks, distance, table, state.labels, tail, label, state.scratch)
        head_distance = load_distances(blocks, distance, table ^ 1, state.labels, head, label, state.scratch)
        upper = weight * head_distance - edge_load
    tail_has_label = load(lanes, state.labels, tail) == label
    head_has_label = load(lanes, state.labels, head) == label
    fixed_flow = where(tail_has_label, 0, 0 - edge_load)  # y(c) is then part of the load
    lower = where(tail_has_label | head_has_label, fixed_flow, lower)
    cut_flow = where(tail_has_label | head_has_label, fixed_flow, upper)
    upper = maximum(lower, cut_flow)
    if state.variant == PD3B:
        upper = where(cut_flow < lower, lower + state.infinity, upper)
    elif state.variant == PD3C:
        anchor -= upper - cut_flow
        edge_load -= upper - cut_flow
        cut_flow = upper
    return FlowBounds(anchor, edge_load, lower, upper, cut_flow)


@kernel
def build_network(
    blocks: BlockGraph,
    model: PackedModel,
    state: FastPDState,
    network: FlowNetwork,
    block_ids: Indices,
    label: int,
    is_allowed: Mask,
    sources: Indices,
) -> int:
    """Write the capacities and excesses of `block_ids`, list their nodes with excess in `sources`, and count them.

    In a tile that is not `is_allowed`, the label costs so much that no node takes it, and no search passes.
    """
    blocks, model, state = as_pointers(blocks), as_pointers(model), as_pointers(state)
    residual, excesses, sources = as_pointers(network.residual), as_pointers(network.excess), as_pointers(sources)
    lanes = blocks.lanes
    label_offset = label * blocks.stride
    source_count = 0
    for block in block_ids:
        node = blocks.node[block]
        excess = load(lanes, state.current_unary, node) - load(lanes, model.unary, blocks.cell[block] + label_offset)
        prefetch(model.unary, blocks.cell[block] + label_offset + 2 * blocks.prefetch_step)
        if not is_allowed[blocks.tile[block]]:
            excess = full_like(excess, -state.ceiling)
        for arc in range(blocks.first_arc[block], blocks.stop_arc[block]):
            prefetch(model.messages, blocks.message[arc] + label_offset + 2 * blocks.prefetch_step)
            is_outgoing = arc >= blocks.first_out_arc[block]
            tail, head = (node, blocks.neighbor[arc]) if is_outgoing else (blocks.neighbor[arc], node)
            table = blocks.table[arc] ^ (not is_outgoing)
            bounds = pre_edit_duals(blocks, model, state, blocks.edge[arc], table, tail, head, label)
            flow = load(lanes, model.messages, blocks.message[arc] + label_offset) - bounds.anchor
            flow = maximum(bounds.lower, minimum(flow, bounds.cut_flow))
            store(residual, blocks.flow_arc[arc], bounds.upper - flow if is_outgoing else flow - bounds.lower)
            excess = excess - flow if is_outgoing else excess + flow + bounds.load
        store(excesses, node, excess)
        if is_any_lane_set(excess > 0):
            for lane in range(get_width(lanes)):
                sources[source_count] = node + lane
                source_count += excesses[node + lane] > 0
    return source_count


@inline_function
def post_edit_duals(
    blocks: BlockGraph, model: PackedModel, state: FastPDState, network: FlowNetwork, node: int, arc: int, label: int
) -> int:
    """Store the flow on the vector of outgoing edges at `arc` as their duals. Return the change in their loads."""
    lanes = blocks.lanes
    head, edge = blocks.neighbor[arc], blocks.edge[arc]
    bounds = pre_edit_duals(blocks, model, state, edge, blocks.table[arc], node, head, label)
    tail_moves = load(lanes, network.depth, node) < UNREACHED
    head_moves = load(lanes, network.depth, head) < UNREACHED
    flow = bounds.upper - load(lanes, network.residual, blocks.flow_arc[arc])
    dual = bounds.anchor + where(tail_moves & ~head_moves, bounds.cut_flow, flow)
    tail_dual = where(tail_moves, dual, bounds.anchor)
    head_dual = where(head_moves, dual, bounds.anchor - bounds.load)
    if state.variant == PD1:  # where both ends have the label, its dual is 0
        tail_has_label = tail_moves | (load(lanes, state.labels, node) == label)
        head_has_label = head_moves | (load(lanes, state.labels, head) == label)
        dual = where(tail_has_label & head_has_label, 0, dual)
        tail_dual = where(tail_has_label & head_has_label, 0, tail_dual)
        head_dual = where(tail_has_label & head_has_label, 0, head_dual)
    change = sum_lanes(tail_dual - head_dual - load(lanes, state.load, edge))
    store(model.messages, blocks.message[arc] + label * blocks.stride, dual)
    store(state.anchor, edge, tail_dual)
    store(state.load, edge, tail_dual - head_dual)
    return change


@inline_function
def update_labels(
    blocks: BlockGraph, model: PackedModel, state: FastPDState, network: FlowNetwork, block: int, label: int
) -> int:
    """Assign `label` to the nodes of `block` on the source side. Return the change in their unary costs."""
    lanes, node = blocks.lanes, blocks.node[block]
    is_source_side = load(lanes, network.depth, node) < UNREACHED
    if not is_any_lane_set(is_source_side):
        return 0
    old_unary = load(lanes, state.current_unary, node)
    new_unary = where(is_source_side, load(lanes, model.unary, blocks.cell[block] + label * blocks.stride), old_unary)
    store(state.current_unary, node, new_unary)
    store(state.labels, node, where(is_source_side, label, load(lanes, state.labels, node)))
    return sum_lanes(new_unary - old_unary)


@kernel
def commit_flow(
    blocks: BlockGraph, model: PackedModel, state: FastPDState, network: FlowNetwork, block_ids: Indices, label: int
) -> int:
    """Store the flow as duals, relabel the source side, clear the network, and return the change in total height.

    `block_ids` must be in sweep order, so that the head of each outgoing edge still has its old label.
    """
    blocks, model, state, network = as_pointers(blocks), as_pointers(model), as_pointers(state), as_pointers(network)
    change = 0
    for block in block_ids:
        node = blocks.node[block]
        for arc in range(blocks.first_out_arc[block], blocks.stop_arc[block]):
            change += post_edit_duals(blocks, model, state, network, node, arc, label)
        change += update_labels(blocks, model, state, network, block, label)
        zeros = full_like(load(blocks.lanes, network.excess, node), 0)
        store(network.excess, node, zeros)
        for arc in range(blocks.first_arc[block], blocks.stop_arc[block]):
            store(network.residual, blocks.flow_arc[arc], zeros)
    return change


@kernel
def list_adjacent_blocks(blocks: BlockGraph, is_allowed: Mask, is_adjacent: Mask, block_ids: Indices) -> int:
    """List the blocks in or next to the tiles that are `is_allowed`, and return their count.

    `is_adjacent` is scratch: one False per vector of nodes.
    """
    block_count, width = len(blocks.node), get_width(blocks.lanes)
    blocks = as_pointers(blocks)
    for block in range(block_count):
        if is_allowed[blocks.tile[block]]:
            is_adjacent[blocks.node[block] // width] = True
            for arc in get_arcs(blocks, block):
                is_adjacent[blocks.neighbor[arc] // width] = True
                is_adjacent[(blocks.neighbor[arc] + width - 1) // width] = True
    count = 0
    for block in range(block_count):
        block_ids[count] = block
        count += is_adjacent[blocks.node[block] // width]
    return count


@kernel
def mark_adjacent_tiles(network: FlowNetwork, nodes: Indices, tile: Indices, lane_bits: int, marks: Mask) -> None:
    arcs, tile = as_pointers(network.arcs), as_pointers(tile)
    for node in nodes:
        marks[tile[node >> lane_bits]] = True
        for slot in get_slots(arcs, node):
            marks[tile[get_arc(arcs, node, slot)[1] >> lane_bits]] = True


@kernel
def synchronize_state(blocks: BlockGraph, model: PackedModel, state: FastPDState, block_ids: Indices) -> int:
    """Recompute `state` on `block_ids` from its labels and the stored duals. Return the blocks' total height."""
    blocks, model, state = as_pointers(blocks), as_pointers(model), as_pointers(state)
    total_height = 0
    for block in block_ids:
        for lane in range(get_width(blocks.lanes)):
            node = blocks.node[block] + lane
            label = state.labels[node]
            state.current_unary[node] = model.unary[blocks.cell[block] + label * blocks.stride + lane]
            total_height += int(state.current_unary[node])
            for arc in range(blocks.first_out_arc[block], blocks.stop_arc[block]):
                edge = blocks.edge[arc] + lane
                head_label = state.labels[blocks.neighbor[arc] + lane]
                distance = get_distance(model.distance.tables, blocks.table[arc], 0, label, head_label)
                state.load[edge] = model.weights[edge] * distance
                state.anchor[edge] = model.messages[blocks.message[arc] + label * blocks.stride + lane]
                total_height += int(state.load[edge])
    return total_height
