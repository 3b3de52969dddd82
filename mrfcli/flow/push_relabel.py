"""Maximum flow by push-relabel (Goldberg and Tarjan, 1988), mirrored so that deficits pull flow.

A *source* is a node with positive excess, a *deficit* is one with negative excess, and `depth` is the distance label.
The flow is maximal when no residual path leads from a source to a deficit. Each phase

1. searches breadth-first from the sources, which gives every reached node its exact depth (global relabeling);
2. lets the reached deficits pull from neighbors of lower depth, deepest first, so that small deficits merge;
3. relabels and discharges the remaining deficits, for a bounded amount of work.

The search stops at `max_depth`, which triples with each phase, so a few small sources cost only their neighborhood.
It also stops where the deficits along a path far exceed the path's capacity, since no flow will get past them.
A source whose residual arcs all lead to sources is *inactive*: it stays out of the queue until a neighbor is exhausted.
The last search reaches no deficit, so it has found the smallest source side of a minimum cut.

The inner loops are branchless, because their conditions are unpredictable: a conditional append always writes the
next entry of a list, and adds the condition to the list's length.
"""

import math

from mrfcli.arrays import Costs, Flags, Floats, Indices
from mrfcli.flow.network import UNREACHED, FlowNetwork, get_arc, get_slots, prefetch_nodes
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.jit.vectors import Lanes32, is_any_lane_set, load

INITIAL_MAX_DEPTH = 1
RELABEL_WORK_DIVISOR = 6  # step 3 visits a sixth as many nodes as the search did
SUPPLY_FACTOR = 8  # the flow into a region, over the capacity of one path into it
HUB_DEGREE = 128
LANES = Lanes32()
VISITS_PER_CALL = 1 << 21  # then the kernel returns, so that Python can handle Ctrl-C and the deadline


@inline_function
def deactivate_interior_sources(network: FlowNetwork, inactive: Flags, queue: Indices, count: int) -> int:
    """Remove from queue[:`count`] the sources whose residual arcs all lead to sources. Return the new count."""
    arcs, residual, excess, depth = network
    active_count = 0
    for index in range(count):
        node = queue[index]
        is_interior = excess[node] > 0
        for slot in get_slots(arcs, node):
            arc, head, _ = get_arc(arcs, node, slot)
            is_interior &= (excess[head] > 0) | (residual[arc] == 0)
        inactive[node] = is_interior
        depth[node] = 0
        queue[active_count] = node
        active_count += not is_interior
    return active_count


@inline_function
def activate_neighbors(
    network: FlowNetwork, inactive: Flags, queue: Indices, source_count: int, count: int, exhausted: Indices
) -> int:
    """Append the inactive neighbors of exhausted sources to queue[:`count`], transitively. Return the new count."""
    exhausted_count = 0
    for index in range(source_count):
        exhausted[exhausted_count] = queue[index]
        exhausted_count += network.excess[queue[index]] <= 0
    while exhausted_count:
        exhausted_count -= 1
        node = exhausted[exhausted_count]
        for slot in get_slots(network.arcs, node):
            head = get_arc(network.arcs, node, slot)[1]
            if inactive[head]:
                inactive[head] = False
                queue[count] = exhausted[exhausted_count] = head
                count += 1
                exhausted_count += network.excess[head] <= 0
    return count


@inline_function
def reset_search(network: FlowNetwork, queue: Indices, count: int) -> int:
    """Reset the depths of queue[:`count`], and keep only the sources in `queue`. Return their count."""
    source_count = 0
    for index in range(count):
        node = queue[index]
        is_source = network.excess[node] > 0
        network.depth[node] = 0 if is_source else UNREACHED
        queue[source_count] = node
        source_count += is_source
    return source_count


@inline_function
def search_breadth_first(
    network: FlowNetwork, queue: Indices, supplies: Floats, count: int, max_depth: int
) -> tuple[int, bool]:
    """Extend queue[:`count`] along residual arcs. Return the new count, and whether `max_depth` ended the search.

    supplies[i] estimates the flow that can arrive at queue[i]. The search does not pass a deficit that absorbs it all.
    """
    arcs, residual, excess, depth = network
    source_count = count
    scanned = 0
    while scanned < count:
        node = queue[scanned]
        next_depth = depth[node] + 1
        if next_depth > max_depth:
            break
        prefetch_nodes(arcs, network, queue, scanned, 1, count)
        supply = math.inf if scanned < source_count else supplies[scanned] + excess[node] / SUPPLY_FACTOR
        scanned += 1
        if supply < 0:
            continue
        for slot in get_slots(arcs, node):
            arc, head, _ = get_arc(arcs, node, slot)
            head_depth = depth[head]
            is_new = (residual[arc] > 0) & (head_depth == UNREACHED)
            depth[head] = next_depth if is_new else head_depth
            queue[count] = head
            supplies[count] = supply if supply < residual[arc] else residual[arc]
            count += is_new
    return count, scanned < count


@inline_function
def pull_bounded_flow(network: FlowNetwork, node: int, deficits: Indices, count: int, extra_deficit: int) -> int:
    """Like `pull_flow`, but take from each neighbor at most its positive excess plus `extra_deficit`."""
    arcs, residual, excess, depth = network
    for slot in get_slots(arcs, node):
        arc, head, reverse = get_arc(arcs, node, slot)
        if depth[head] < depth[node]:
            flow = min(-excess[node], residual[reverse], max(excess[head], 0) + extra_deficit)
            residual[reverse] -= flow
            residual[arc] += flow
            excess[node] += flow
            deficits[count] = head
            count += (excess[head] >= 0) & (excess[head] < flow)  # the head becomes a deficit
            excess[head] -= flow
    return count


@inline_function
def pull_flow(network: FlowNetwork, node: int, deficits: Indices, count: int) -> int:
    """Fill the deficit of `node` from its neighbors of lower depth.

    Append to deficits[:`count`] the neighbors that become deficits, and `node` if it remains one. Return the new count.
    """
    arcs, residual, excess, depth = network
    degree = len(get_slots(arcs, node))
    if degree > HUB_DEGREE:
        # If a hub passed its whole deficit to the first neighbor, it would return and try one more arc per phase.
        for iteration in range(2):  # first the neighbors' excess, and then an equal part of the rest from each
            equal_part = 1 - excess[node] // degree
            count = pull_bounded_flow(network, node, deficits, count, equal_part if iteration else 0)
    deficit = -excess[node]
    node_depth = depth[node]
    for slot in get_slots(arcs, node):
        arc, head, reverse = get_arc(arcs, node, slot)
        flow = min(deficit, residual[reverse]) * (depth[head] < node_depth)
        residual[reverse] -= flow
        residual[arc] += flow
        deficit -= flow
        head_excess = excess[head]
        excess[head] = head_excess - flow
        deficits[count] = head
        count += (head_excess >= 0) & (head_excess < flow)
    excess[node] = -deficit
    deficits[count] = node
    return count + bool(deficit > 0)


@inline_function
def pull_deepest_first(network: FlowNetwork, queue: Indices, source_count: int, count: int, scratch: Indices) -> bool:
    """Pull flow into each deficit of queue[`source_count` : `count`], backward. Return whether there was one."""
    has_deficit = False
    for index in range(count - 1, source_count - 1, -1):
        prefetch_nodes(network.arcs, network, queue, index, -1, count)
        if network.excess[queue[index]] < 0:
            pull_flow(network, queue[index], scratch, 0)
            has_deficit = True
    return has_deficit


@inline_function
def relabel_node(network: FlowNetwork, node: int) -> bool:
    """Set depth[`node`] to 1 + the minimum depth of a neighbor with a residual arc into it. Return False if none."""
    arcs, residual, _, depth = network
    min_depth = UNREACHED
    for slot in get_slots(arcs, node):
        _, head, reverse = get_arc(arcs, node, slot)
        min_depth = min(min_depth, depth[head] + UNREACHED * (residual[reverse] == 0))
    depth[node] = min(min_depth + 1, UNREACHED)
    return min_depth < UNREACHED


@inline_function
def list_deficits(network: FlowNetwork, queue: Indices, count: int, deficits: Indices) -> int:
    """Fill `deficits` with those of queue[:`count`], deepest first. Return their count."""
    deficit_count = 0
    for index in range(count - 1, -1, -1):
        deficits[deficit_count] = queue[index]
        deficit_count += network.excess[queue[index]] < 0
    return deficit_count


@inline_function
def discharge_nodes(network: FlowNetwork, deficits: Indices, count: int, next_deficits: Indices, budget: int) -> None:
    """Relabel and fill deficits[:`count`], then the deficits that this creates, for about `budget` node visits."""
    while count and budget >= 0:
        next_count = 0
        for index in range(count):
            prefetch_nodes(network.arcs, network, deficits, index, 1, count)
            if relabel_node(network, deficits[index]):
                next_count = pull_flow(network, deficits[index], next_deficits, next_count)
            budget -= len(get_slots(network.arcs, deficits[index])) >> 5  # 32 arcs count as one more visit
        budget -= count
        deficits, next_deficits = next_deficits, deficits
        count = next_count


@kernel
def run_phases(
    network: FlowNetwork,
    inactive: Flags,
    queue: Indices,
    work: Indices,
    next_work: Indices,
    supplies: Floats,
    count: int,
    max_depth: int,
    phase_count: int,
    max_phases: int,
) -> tuple[int, int, int]:
    """Run phases from the sources in queue[:`count`], which must hold every reached node that is not `inactive`.

    Return `count`, `max_depth` and `phase_count` for the next call. A `max_depth` of 0 means that the flow is maximal,
    and that the source side is the queue plus the inactive sources. Each buffer needs one entry more than there are
    reachable nodes. `supplies` may share its memory with `work`.
    """
    network, inactive, queue = as_pointers(network), as_pointers(inactive), as_pointers(queue)
    work, next_work, supplies = as_pointers(work), as_pointers(next_work), as_pointers(supplies)
    visits = 0
    if max_depth == INITIAL_MAX_DEPTH:
        count = deactivate_interior_sources(network, inactive, queue, count)
    while visits < VISITS_PER_CALL and phase_count < max_phases:
        phase_count += 1
        source_count = reset_search(network, queue, count)
        count, is_truncated = search_breadth_first(network, queue, supplies, source_count, max_depth)
        has_deficit = pull_deepest_first(network, queue, source_count, count, work)
        if not (has_deficit or is_truncated):
            return count, 0, phase_count
        deficit_count = list_deficits(network, queue, count, work)
        discharge_nodes(network, work, deficit_count, next_work, count // RELABEL_WORK_DIVISOR)
        count = activate_neighbors(network, inactive, queue, source_count, count, work)
        max_depth = min(3 * max_depth, UNREACHED)
        visits += count
    return count, max_depth, phase_count


@kernel
def list_sources(excess: Costs, start: int, stop: int, sources: Indices) -> int:
    """Fill `sources`, which needs one spare entry, with those from `start` to `stop` - 1. Return their count."""
    excess, sources = as_pointers(excess), as_pointers(sources)
    count = 0
    for first in range(start, stop, LANES.width):  # in a large network, most vectors have no source
        if first + LANES.width > stop or is_any_lane_set(load(LANES, excess, first) > 0):
            for node in range(first, min(first + LANES.width, stop)):
                sources[count] = node
                count += excess[node] > 0
    return count


@kernel
def append_inactive_sources(inactive: Flags, sources: Indices, queue: Indices, count: int) -> int:
    """Move the `inactive` ones of `sources` to queue[:`count`], which completes the source side. Return its size."""
    inactive, queue = as_pointers(inactive), as_pointers(queue)
    for node in sources:
        queue[count] = node
        count += inactive[node]
        inactive[node] = False
    return count


@kernel
def reset_depths(depth: Indices, nodes: Indices) -> None:
    depth = as_pointers(depth)
    for node in nodes:
        depth[node] = UNREACHED
