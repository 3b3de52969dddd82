"""The phases of `push_relabel` as vectorized sweeps over a grid, for flow that crosses a wide region without excess.

There, a breadth-first queue visits the nodes in an order that misses the cache, and isolated partitions find little of
the flow. A sweep visits 16 consecutive nodes at once, in memory order, and all blocks share one set of depths. A phase

1. lowers the depths from FAR until they are exact, as Bellman-Ford does (global relabeling);
2. relabels and discharges each vector with a reached deficit, for a fixed number of sweeps.

The search does not pass a deficit that exceeds its incoming capacity: it gives that node the depth FAR - 1.
"""

from collections.abc import Generator
from functools import partial
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Flags, Indices, allocate_aligned_zeros
from mrfcli.flow.blocks import run_on_blocks, split_blocks
from mrfcli.flow.network import UNREACHED, FlowNetwork, get_arc, get_slots
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.jit.vectors import (
    Lanes16,
    Vector,
    cast_like,
    full_like,
    is_any_lane_set,
    load,
    maximum,
    minimum,
    store,
    where,
)
from mrfcli.runtime.threads import map_parallel

LANES = Lanes16()
WIDTH = LANES.width
FAR = 2**15 - 1  # the 16-bit depth of an unreached node
BLOCK_BANDWIDTHS = 10  # flow takes a round to enter the next block, so shorter blocks need more rounds
CHUNK_VECTORS = 16
DISCHARGE_SWEEPS = 6  # per block and round
DISCHARGE_ROUNDS = 8  # per phase
MAX_SEARCH_ROUNDS = 256  # beyond this or MAX_PHASES, paths are so long and narrow that a queue is faster
MAX_PHASES = 32


class VectorFlags(NamedTuple):
    is_reached: Flags  # a lane may have a depth below FAR
    is_dirty: Flags  # the depth of a neighbor has decreased since the search's last visit


def maximize_by_sweeps(network: FlowNetwork) -> Generator[None, None, bool]:
    """Increase the flow, yielding often. Return whether it is maximal; only then are the network's depths set."""
    blocks = split_blocks(network.arcs, BLOCK_BANDWIDTHS)
    narrow = network._replace(depth=allocate_aligned_zeros(len(network.depth), np.int16))
    narrow.depth[: blocks[0][0]] = narrow.depth[blocks[-1][1] :] = FAR
    vector_count = len(network.depth) // WIDTH
    flags = VectorFlags(np.ones(vector_count, np.uint8), np.zeros(vector_count, np.uint8))

    def discharge(start: int, stop: int) -> int:
        deficits, depths = (np.empty(CHUNK_VECTORS * WIDTH, dtype) for dtype in (network.excess.dtype, np.int16))
        return discharge_block(narrow, flags, np.empty(CHUNK_VECTORS, np.int32), deficits, depths, start, stop)

    for _ in range(MAX_PHASES):
        map_parallel(lambda block: reset_block(narrow, flags, *block), blocks)
        _, is_exact = yield from run_on_blocks(partial(search_block, narrow, flags), blocks, MAX_SEARCH_ROUNDS)
        if not is_exact:
            break
        visit_count, _ = yield from run_on_blocks(discharge, blocks, DISCHARGE_ROUNDS)
        if not visit_count:
            if all(map_parallel(lambda block: widen_depths(narrow.depth, network.depth, *block), blocks)):
                return True
            network.depth.fill(UNREACHED)
            break
    return False


@inline_function
def mark_neighbors_dirty(network: FlowNetwork, flags: VectorFlags, node: int) -> None:
    for slot in get_slots(network.arcs, node):
        head = get_arc(network.arcs, node, slot)[1]
        flags.is_dirty[head // WIDTH] = flags.is_dirty[(head + WIDTH - 1) // WIDTH] = True


@inline_function
def compute_depths(network: FlowNetwork, node: int) -> tuple[Vector, Vector]:
    """Return the relabeled depths of the vector at `node`, and the mask of deficits above their incoming capacity."""
    arcs, residual, excess, depth = network
    max_excess = load(LANES, excess, node)
    min_depth = full_like(load(LANES, depth, node), FAR - 1)
    for slot in get_slots(arcs, node):
        _, head, reverse = get_arc(arcs, node, slot)
        capacity = load(LANES, residual, reverse)
        min_depth = minimum(min_depth, where(capacity == 0, FAR, load(LANES, depth, head)))
        max_excess += capacity
    return min_depth + 1, max_excess < 0


@kernel
def reset_block(network: FlowNetwork, flags: VectorFlags, start: int, stop: int) -> None:
    """Set the depths of the nodes `start` to `stop` - 1 to 0 at the sources, and to FAR elsewhere."""
    network, flags = as_pointers(network), as_pointers(flags)
    for node in range(start, stop, WIDTH):
        if flags.is_reached[node // WIDTH]:
            is_source = load(LANES, network.excess, node) > 0
            store(network.depth, node, where(is_source, 0, full_like(load(LANES, network.depth, node), FAR)))
            flags.is_reached[node // WIDTH] = is_any_lane_set(is_source)
            if is_any_lane_set(is_source):
                mark_neighbors_dirty(network, flags, node)


@kernel
def search_block(network: FlowNetwork, flags: VectorFlags, start: int, stop: int) -> int:
    """Lower the depths of the dirty vectors in a forward and a backward sweep. Return the number of changes."""
    network, flags = as_pointers(network), as_pointers(flags)
    change_count = 0
    for sweep in range(2):
        for offset in range((stop - start) // WIDTH):
            vector = stop // WIDTH - 1 - offset if sweep else start // WIDTH + offset
            if not flags.is_dirty[vector]:
                continue
            node = vector * WIDTH
            depths = load(LANES, network.depth, node)
            previous_count = change_count
            while True:  # lanes may be neighbors of each other
                candidates, is_unsatisfiable = compute_depths(network, node)
                candidates = where(is_unsatisfiable, maximum(candidates, FAR - 1), candidates)
                if not is_any_lane_set(candidates < depths):
                    break
                depths = minimum(depths, candidates)
                store(network.depth, node, depths)
                change_count += 1
            if change_count > previous_count:
                mark_neighbors_dirty(network, flags, node)
                flags.is_reached[vector] = True
            flags.is_dirty[vector] = False
    return change_count


@inline_function
def discharge_vectors(network: FlowNetwork, nodes: Indices, count: int, deficits: Costs, depths: Indices) -> None:
    """Relabel the vectors at nodes[:`count`], and fill their deficits. `deficits` and `depths` are scratch arrays.

    Each step runs on all vectors before the next, since a load stalls if it overlaps a recent store only in part.
    """
    arcs, residual, excess, depth = network
    for index in range(count):
        own_excess = load(LANES, excess, nodes[index])
        new_depth = where(own_excess > 0, 0, compute_depths(network, nodes[index])[0])
        deficit = where(new_depth < FAR, maximum(0 - own_excess, 0), 0)
        store(depths, index * WIDTH, new_depth)
        store(deficits, index * WIDTH, deficit)
        store(excess, nodes[index], own_excess + deficit)
    for index in range(count):
        store(depth, nodes[index], load(LANES, depths, index * WIDTH))
    for slot in range(len(arcs.flat_offsets) - 1, -1, -1):
        for index in range(count):
            arc, head, reverse = get_arc(arcs, nodes[index], slot)
            deficit, capacity = load(LANES, deficits, index * WIDTH), load(LANES, residual, reverse)
            flow = where(load(LANES, depth, head) < load(LANES, depths, index * WIDTH), minimum(deficit, capacity), 0)
            store(residual, reverse, capacity - flow)
            store(residual, arc, load(LANES, residual, arc) + flow)
            store(excess, head, load(LANES, excess, head) - flow)
            store(deficits, index * WIDTH, deficit - flow)
    for index in range(count):
        store(excess, nodes[index], load(LANES, excess, nodes[index]) - load(LANES, deficits, index * WIDTH))


@kernel
def discharge_block(
    network: FlowNetwork, flags: VectorFlags, nodes: Indices, deficits: Costs, depths: Indices, start: int, stop: int
) -> int:
    """Discharge the vectors that have a reached deficit, in alternating directions. Return the number of visits."""
    network, flags, nodes = as_pointers(network), as_pointers(flags), as_pointers(nodes)
    deficits, depths = as_pointers(deficits), as_pointers(depths)
    vector_count = (stop - start) // WIDTH
    visit_count = 0
    for sweep in range(DISCHARGE_SWEEPS):
        for first in range(0, vector_count, CHUNK_VECTORS):
            count = 0
            for offset in range(first, min(first + CHUNK_VECTORS, vector_count)):
                vector = stop // WIDTH - 1 - offset if sweep % 2 else start // WIDTH + offset
                if flags.is_reached[vector]:
                    node = nodes[count] = vector * WIDTH
                    is_deficit = load(LANES, network.excess, node) < 0
                    count += is_any_lane_set(is_deficit & (load(LANES, network.depth, node) < FAR))
            if count:
                discharge_vectors(network, nodes, count, deficits, depths)
                visit_count += count
        if not visit_count:
            break
    return visit_count


@kernel
def widen_depths(narrow: Indices, depth: Indices, start: int, stop: int) -> bool:
    """Copy narrow[`start` : `stop`] to `depth`. Return False if the 16-bit range may have truncated the search."""
    narrow, depth = as_pointers(narrow), as_pointers(depth)
    is_truncated = False
    for node in range(start, stop, WIDTH):
        depths = cast_like(load(LANES, narrow, node), depth)
        store(depth, node, where(depths == FAR, UNREACHED, depths))
        is_truncated |= is_any_lane_set(depths == FAR - 1)
    return not is_truncated
