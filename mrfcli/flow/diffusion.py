"""A cheap initial flow: diffuse the excess along the edges, within their capacities.

Equalizing the excess at the endpoints of each edge in turn is coordinate descent on the sum of the squared excesses.
At its minimum the nodes with excess are the source side of a minimum cut (Chambolle, 2005). A few sweeps do not
converge, but they cancel adjacent sources and deficits, which are the majority in noisy data. A sweep has no queue and
no branch, so on a grid it processes 32 edges at once.

Edges between two nodes with zero initial excess are skipped. A plateau of such nodes would fill with tiny sources,
which are slow to drain. So are vectors of edges with no source, which are most of a volume.
"""

from collections.abc import Generator

import numpy as np

from mrfcli.arrays import Costs
from mrfcli.flow.blocks import run_on_blocks, split_blocks
from mrfcli.flow.network import NODES_PER_TASK, FlowNetwork, GraphArcs, GridArcs, count_edge_groups, get_edge
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.jit.vectors import (
    Lanes,
    Lanes1,
    Lanes32,
    count_bits,
    is_any_lane_set,
    load,
    maximum,
    minimum,
    pack_mask,
    store,
    where,
)
from mrfcli.runtime.threads import map_ranges

GRID_SWEEPS = 8  # per block and round
GRAPH_SWEEPS = 1  # a graph's sweep is not vectorized, so a second one costs more than it saves
MAX_EDGES_PER_CANCELLATION = 20_000  # sweeps stop when flow from a source to a deficit is rarer than this


def diffuse_excess(network: FlowNetwork, rounds: int) -> Generator[None, None, int]:
    """Diffuse in place, yielding often. Return how many times an edge carried flow from a source to a deficit."""
    arcs, _, excess, _ = network
    if isinstance(arcs, GraphArcs):
        return run_sweeps(Lanes1(), network, excess.copy(), 0, len(arcs.tails) // 2, GRAPH_SWEEPS)[0]
    if not isinstance(arcs, GridArcs):
        return 0
    initial = np.empty_like(excess)
    map_ranges(lambda start, stop: np.copyto(initial[start:stop], excess[start:stop]), len(excess), NODES_PER_TASK)
    counts = []

    def sweep_block(start: int, stop: int) -> bool:
        count, should_continue = run_sweeps(Lanes32(), network, initial, start, stop, GRID_SWEEPS)
        counts.append(count)
        return should_continue

    yield from run_on_blocks(sweep_block, split_blocks(arcs), rounds)
    return sum(counts)


@inline_function
def balance_edges(lanes: Lanes, network: FlowNetwork, initial: Costs, group: int, index: int) -> int:
    """Equalize the excess across a vector of edges. Return how many carried flow between a source and a deficit."""
    arcs, residual, excess, _ = network
    tail, head, arc, reverse = get_edge(arcs, group, index)
    at_tail, at_head = load(lanes, excess, tail), load(lanes, excess, head)
    if lanes.width > 1 and not is_any_lane_set(maximum(at_tail, at_head) > 0):
        return 0
    forward, backward = load(lanes, residual, arc), load(lanes, residual, reverse)
    flow = (at_tail >> 1) - (at_head >> 1)
    if abs(head - tail) >= lanes.width:  # no node is in two of the edges, so over-relaxing by 7/4 is stable
        flow = flow + flow - (flow >> 2)
    flow = maximum(minimum(flow, forward), 0 - backward)
    flow = where((load(lanes, initial, tail) | load(lanes, initial, head)) == 0, 0, flow)
    store(residual, arc, forward - flow)
    store(residual, reverse, backward + flow)
    store(excess, tail, at_tail - flow)
    store(excess, head, load(lanes, excess, head) + flow)  # loaded again, since the tails may overlap the heads
    return count_bits(pack_mask((flow != 0) & (minimum(at_tail, at_head) < 0) & (maximum(at_tail, at_head) > 0)))


@kernel
def run_sweeps(
    lanes: Lanes, network: FlowNetwork, initial: Costs, start: int, stop: int, max_sweeps: int
) -> tuple[int, bool]:
    """Sweep the edges `start` to `stop` - 1 in alternating directions.

    Return the number of cancellations, and whether more sweeps are worthwhile.
    """
    network, initial = as_pointers(network), as_pointers(initial)
    total = 0
    for sweep in range(max_sweeps):
        cancellations = 0
        for offset in range(0, stop - start, lanes.width):
            index = stop - lanes.width - offset if sweep % 2 else start + offset
            for group in range(count_edge_groups(network.arcs)):
                cancellations += balance_edges(lanes, network, initial, group, index)
        total += cancellations
        if cancellations * MAX_EDGES_PER_CANCELLATION <= (stop - start) * count_edge_groups(network.arcs):
            return total, False
    return total, True
