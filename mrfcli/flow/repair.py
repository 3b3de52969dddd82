"""The kernels that repair a maximum flow after the excess of a few nodes has changed (dynamic graph cuts).

In a solved network, each node of the source side is a source, or has a *parent*: a neighbor of lower depth with a
residual arc into it. Parents prove that it is reachable. To work only near the change:

1. `invalidate_region` removes from the source side a region around it, and each *orphan* that loses its last parent;
2. `block_boundary` isolates the region, and the flow is maximized from the sources inside;
3. `propagate_depths` searches from the boundary back into the region.

If that search reaches no deficit, the flow is maximal and the source side is again the smallest one. Otherwise flow
must come from outside the region, and the steps are repeated with a larger one.
"""

from mrfcli.arrays import Indices
from mrfcli.flow.network import BLOCKED, UNREACHED, FlowNetwork, get_arc, get_slots
from mrfcli.jit import as_pointers, inline_function, kernel


@inline_function
def is_orphan(network: FlowNetwork, node: int) -> bool:
    arcs, residual, _, depth = network
    for slot in get_slots(arcs, node):
        _, head, reverse = get_arc(arcs, node, slot)
        if depth[head] < depth[node] and residual[reverse] > 0:
            return False
    return bool(depth[node] > 0)


@kernel
def invalidate_region(network: FlowNetwork, region: Indices, count: int, target_count: int) -> int:
    """Grow region[:`count`] to `target_count` nodes, add the orphans, and mark it UNREACHED. Return its size."""
    network, region = as_pointers(network), as_pointers(region)
    arcs, _, _, depth = network
    for index in range(count):
        depth[region[index]] = UNREACHED
    scanned = 0
    while scanned < count:
        for slot in get_slots(arcs, region[scanned]):
            head = get_arc(arcs, region[scanned], slot)[1]
            if depth[head] < UNREACHED and (count < target_count or is_orphan(network, head)):
                depth[head] = UNREACHED
                region[count] = head
                count += 1
        scanned += 1
    return count


@kernel
def block_boundary(network: FlowNetwork, region: Indices, boundary: Indices, depths: Indices) -> int:
    """Block the reached neighbors of `region`, and store them in `boundary` with their `depths`. Return their count."""
    arcs, _, _, depth = as_pointers(network)
    count = 0
    for node in region:
        for slot in get_slots(arcs, node):
            head = get_arc(arcs, node, slot)[1]
            if depth[head] < UNREACHED:
                boundary[count] = head
                depths[count] = depth[head]
                depth[head] = BLOCKED
                count += 1
    return count


@kernel
def propagate_depths(network: FlowNetwork, queue: Indices, depths: Indices) -> bool:
    """Search from the boundary in `queue`, restored to `depths`. Undo that and return False if it reaches a deficit."""
    arcs, residual, excess, depth = as_pointers(network)
    count = len(depths)
    for index in range(count):
        depth[queue[index]] = depths[index]
    scanned = 0
    while scanned < count and excess[queue[scanned]] >= 0:
        node = queue[scanned]
        scanned += 1
        for slot in get_slots(arcs, node):
            arc, head, _ = get_arc(arcs, node, slot)
            if residual[arc] > 0 and depth[head] == UNREACHED:
                depth[head] = depth[node] + 1
                queue[count] = head
                count += 1
    if scanned < count:
        for index in range(len(depths), count):
            depth[queue[index]] = UNREACHED
    return scanned == count
