"""The memory layout of nodes, edges and their per-label values, shared by TRW-S and FastPD.

A *block* is a vector of nodes with no edge among them, whose neighbors are contiguous too. The kernels see only
a graph of blocks, so each kernel serves both layouts.

A grid is sheared (`grid_layout`), so that no edge lies within a *line*. With four neighbors a line is an anti-diagonal:

        the image            its lines, as stored         the values of line 2
                             line:  0  1  2  3  4  5
        a  b  c  d           row 0  a  b  c  d  .  .          label 0:  c  f  i
        e  f  g  h           row 1  .  e  f  g  h  .          label 1:  c  f  i
        i  j  k  l           row 2  .  .  i  j  k  l          label 2:  c  f  i
                                          ^
                                          one block: up to 32 rows of a line

The right neighbors of c, f, i are d, g, j: the same rows of the next line. Their lower neighbors are g, j and
padding: the next line, one row further. A volume is such an image too, with one axis as its rows and all the others,
flattened, as its columns.

A graph (`graph_layout`) has one node in each block, numbered breadth-first, and a node's labels are contiguous.
There, TRW-S processes a vector of 16 *labels* at once instead.

Blocks are listed in sweep order: first the separators, then parts that are adjacent only to separators, which
threads can sweep in parallel. Each edge is directed from the earlier block (its tail) to the later (its head).

        part 1      separator      part 2
    [ 3 4 5 6 7 ] <-- [ 1 2 ] --> [ 8 9 10 11 12 ]
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Costs, Indices
from mrfcli.flow.network import GraphArcs, GridArcs
from mrfcli.jit import inline_function, specialize_by_type, vectors
from mrfcli.jit.vectors import Lanes, Lanes16, Lanes32, Vector

LABEL_LANES = Lanes16()
MIN_PART_LINES = 192  # separators break the monotonic chains of TRW-S, so parts must be much thicker
MIN_THIN_PART_LINES, MAX_THIN_PARTS = 12, 16  # for sweeps that separators do not damp
MIN_PART_CELLS = 1 << 18  # a cell is a node-label pair; for a smaller part, the thread overhead dominates

type Ranges = list[tuple[int, int]]  # (start, stop) of blocks


class BlockGraph(NamedTuple):
    """A block's per-label values are `row_count` vectors: one per label or, with `LABEL_LANES`, per 16 labels."""

    lanes: Lanes
    label_count: int
    row_count: int
    stride: int  # from one row to the next
    prefetch_step: int  # from a per-label value to one that a forward sweep reads soon after
    slots: tuple[int, ...]  # a grid's arcs per block, whose count is then a compile-time constant; empty for a graph
    # Per block:
    node: Indices  # its first node
    cell: Indices  # the index of its first unary cost
    tile: Indices
    first_arc: Indices  # its arcs are range(first_arc, stop_arc): the incoming ones, then the outgoing ones
    first_out_arc: Indices
    stop_arc: Indices
    # Per arc, which is one direction of an edge:
    neighbor: Indices
    edge: Indices  # index into per-edge arrays
    message: Indices  # the index of the edge's first per-label value
    flow_arc: Indices
    table: Indices  # the index of the distance table [node's label, neighbor's label]; table ^ 1 is its transpose

    def select_blocks(self, block_ids: Indices) -> BlockGraph:
        per_block = ("node", "cell", "tile", "first_arc", "first_out_arc", "stop_arc")
        return self._replace(**{name: getattr(self, name)[block_ids] for name in per_block})


class MemoryLayout(NamedTuple):
    """A layout orders the nodes differently from the energy, and may add padding nodes."""

    blocks: BlockGraph
    separators: Ranges  # ranges of blocks, with no edge between two of them
    parts: Ranges  # likewise
    flow_arcs: GridArcs | GraphArcs
    node_count: int
    cell_count: int
    message_count: int
    tile: Indices  # per node // lanes: the index of its tile, a compact group of blocks
    weights: Costs  # per edge
    energy_indices: Indices  # per node: its index in the energy, or -1 for padding
    to_layout_indices: Callable[[Indices], Indices]  # the inverse of `energy_indices`
    to_energy_order: Callable[[Array], Array]  # rearranges a per-node array into the energy's shape


def choose_part_count(cell_count: int, line_count: int, has_thin_parts: bool) -> int:
    """Return a power of two. Two parts need MIN_PART_LINES / 4 lines in total; more parts need MIN_PART_LINES each."""
    max_by_thickness = max(line_count // MIN_PART_LINES, 2 if line_count >= MIN_PART_LINES // 4 else 1)
    if has_thin_parts:
        max_by_thickness = max(max_by_thickness, min(line_count // MIN_THIN_PART_LINES, MAX_THIN_PARTS))
    max_count = max(min(cell_count // MIN_PART_CELLS, max_by_thickness), 1)
    return 1 << (max_count.bit_length() - 1)


def find_group_ranges(block_groups: Indices, first: int, stop: int) -> Ranges:
    """Return the ranges of the groups `first` to `stop` - 1 in the sorted `block_groups`."""
    return list(pairwise(np.searchsorted(block_groups, range(first, stop + 1)).tolist()))


@specialize_by_type(lambda lanes: (lambda lanes: True) if lanes.instance_class is Lanes16 else (lambda lanes: False))
def has_label_lanes(lanes: Lanes) -> bool:
    """Return whether the lanes are labels of one node. This is a compile-time constant, so callers do not branch."""
    return isinstance(lanes, Lanes16)


@specialize_by_type(lambda lanes: (lambda lanes: False) if lanes.instance_class is Lanes32 else (lambda lanes: True))
def is_single_node(lanes: Lanes) -> bool:
    return not isinstance(lanes, Lanes32)


@inline_function
def get_width(lanes: Lanes) -> int:
    """Return `lanes.width` as a compile-time constant."""
    return 16 if has_label_lanes(lanes) else 1 if is_single_node(lanes) else 32


@inline_function
def get_arcs(blocks: BlockGraph, block: int) -> range:
    """Return the arcs of `block`. On a grid, a loop over them is unrolled."""
    first_arc = blocks.first_arc[block]
    return range(first_arc, blocks.stop_arc[block] if is_single_node(blocks.lanes) else first_arc + len(blocks.slots))


@inline_function
def load_per_node(lanes: Lanes, array: Array, index: int) -> Vector:
    """Load one value for each lane's node or edge."""
    return vectors.load_broadcast(lanes, array, index) if has_label_lanes(lanes) else vectors.load(lanes, array, index)


@inline_function
def reduce_min_over_labels(lanes: Lanes, row_minimum: Vector) -> Vector:
    """Complete a minimum over the labels, given the lane-wise minimum over the rows."""
    return vectors.broadcast_minimum(row_minimum) if has_label_lanes(lanes) else row_minimum


@inline_function
def sum_over_nodes(lanes: Lanes, values: Vector) -> int:
    """Sum `values`, counting each node once."""
    return int(vectors.get_first_lane(values)) if has_label_lanes(lanes) else vectors.sum_lanes(values)
