"""The sheared memory layout of a grid. `layout` has a diagram."""

import math
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mrfcli.arrays import Array, Costs, Indices, Shape, allocate_aligned_zeros
from mrfcli.energy.topology import Grid
from mrfcli.flow.network import make_grid_arcs
from mrfcli.jit.vectors import Lanes32
from mrfcli.runtime.threads import run_both
from mrfcli.solvers.pairwise.layout import BlockGraph, MemoryLayout, choose_part_count, find_group_ranges

LANES = Lanes32().width
TILE_LINES = 16
MIN_PARALLEL_NODES = 1 << 18


class ShearedOffset(NamedTuple):
    """A neighborhood offset after shearing, directed to a later line."""

    offset_index: int  # in the energy's offsets
    lines: int
    rows: int
    is_reversed: bool


class Shear(NamedTuple):
    """The node at (row, column) has the index `row` on line `column + slope * row`."""

    shape: Shape
    strides: tuple[int, ...]  # per axis, in layout indices
    height: int
    width: int
    offsets: list[ShearedOffset]
    slope: int
    max_line_offset: int
    pitch: int  # nodes per stored line
    period: int  # lines this far apart have no row in common, so they share their per-label storage

    @property
    def line_count(self) -> int:
        return self.width + self.slope * (self.height - 1)

    @property
    def margin(self) -> int:
        """The number of padding lines at either end."""
        return self.max_line_offset + 1

    @property
    def node_count(self) -> int:
        return (self.line_count + 2 * self.margin) * self.pitch

    def view_as_grid(self, node_values: Array, shift: int = 0) -> Array:
        strides = [stride * node_values.itemsize for stride in self.strides]
        return as_strided(node_values[self.margin * self.pitch + shift :], self.shape, strides)

    def to_layout_indices(self, energy_indices: Indices) -> Indices:
        coordinates = np.stack(np.unravel_index(energy_indices, self.shape), -1)
        return np.asarray(self.margin * self.pitch + coordinates @ self.strides)


def choose_shear(grid: Grid) -> Shear | None:
    """Return the shear whose row axis needs the minimum padding, or None if the graph layout suits `grid` better."""
    offsets = {index: grid.offsets[index].tolist() for index, step in enumerate(grid.compute_flat_offsets()) if step}
    if not offsets:
        return None
    shears = [_build_shear(axis, grid.shape, offsets) for axis in range(len(grid.shape))]
    shear = min(shears, key=lambda shear: shear.node_count)
    size = math.prod(grid.shape)
    is_mostly_padding = shear.period * shear.pitch > 4 * size + (1 << 15) or shear.node_count > 8 * size + (1 << 16)
    return None if is_mostly_padding else shear


def _build_shear(row_axis: int, shape: Shape, offsets: dict[int, list[int]]) -> Shear:
    # The longest of the other axes varies slowest, which minimizes the number of lines that an edge spans.
    column_strides = [0] * len(shape)
    width = 1
    for axis in sorted(set(range(len(shape))) - {row_axis}, key=lambda axis: (shape[axis], -axis)):
        column_strides[axis] = width
        width *= shape[axis]
    planar = {index: (offset[row_axis], int(np.dot(offset, column_strides))) for index, offset in offsets.items()}
    slope = next(slope for slope in count() if all(columns + slope * rows for rows, columns in planar.values()))
    sheared = []
    for index, (rows, columns) in planar.items():
        lines = columns + slope * rows
        sheared.append(ShearedOffset(index, abs(lines), rows if lines > 0 else -rows, lines < 0))
    max_line_offset = max(offset.lines for offset in sheared)
    pitch = LANES * (-(-shape[row_axis] // LANES) | 1)  # an odd vector count spreads labels over the cache sets
    period = width + slope * (LANES + 2 * max(abs(offset.rows) for offset in sheared)) + 2 * max_line_offset
    strides = [columns * pitch for columns in column_strides]
    strides[row_axis] = slope * pitch + 1
    return Shear(shape, tuple(strides), shape[row_axis], width, sheared, slope, max_line_offset, pitch, period)


def build_grid_layout(
    shear: Shear, label_count: int, weights: Costs, has_table_per_offset: bool, has_thin_parts: bool
) -> MemoryLayout:
    line, row = _find_occupied_blocks(shear)
    part_count = choose_part_count(
        len(line) * LANES * label_count, shear.line_count // shear.max_line_offset, has_thin_parts
    )
    line_groups = _partition_lines(line, shear, part_count)
    order = np.argsort(line_groups[line + shear.margin], kind="stable")
    line, row = line[order], row[order]
    block_groups = line_groups[line + shear.margin]
    cell_count = (shear.period * label_count + 2) * shear.pitch  # with a row of padding at either end
    node_offsets = [offset.lines * shear.pitch + offset.rows for offset in shear.offsets]
    lines, vectors = np.arange(shear.node_count // shear.pitch), np.arange(shear.pitch // LANES)
    tile = np.add.outer(lines // TILE_LINES * len(vectors), vectors).ravel()
    table_stride = 2 if has_table_per_offset else 0
    build_blocks = partial(_build_blocks, shear, line, row, line_groups, tile, label_count, cell_count, table_stride)
    pack_nodes = partial(_pack_nodes, shear, weights, node_offsets)
    is_large = shear.node_count >= MIN_PARALLEL_NODES
    blocks, nodes = run_both(build_blocks, pack_nodes) if is_large else (build_blocks(), pack_nodes())
    energy_indices, packed_weights = nodes
    return MemoryLayout(
        blocks,
        find_group_ranges(block_groups, 1 - part_count, 0),
        find_group_ranges(block_groups, 0, part_count),
        make_grid_arcs(node_offsets, shear.node_count),
        shear.node_count,
        cell_count,
        message_count=cell_count * len(shear.offsets),
        tile=tile,
        weights=packed_weights,
        energy_indices=energy_indices,
        to_layout_indices=shear.to_layout_indices,
        to_energy_order=shear.view_as_grid,
    )


def _build_blocks(
    shear: Shear,
    line: Indices,
    row: Indices,
    line_groups: Indices,
    tile: Indices,
    label_count: int,
    cell_count: int,
    table_stride: int,
) -> BlockGraph:
    """Give each block two slots per offset k: 2k follows it, and 2k + 1 follows it backward, to the edge's storage."""
    line, row = line[:, None], row[:, None]
    offset_index, lines, rows, is_reversed = np.array(shear.offsets).repeat(2, 0).T
    is_backward = np.arange(len(rows)) & 1
    lines, rows = np.where(is_backward, -lines, lines), np.where(is_backward, -rows, rows)
    part, neighbor_part = line_groups[line + shear.margin], line_groups[line + lines + shear.margin]
    is_outgoing = (neighbor_part > part) | ((neighbor_part == part) & (is_backward == 0))
    slot = np.argsort(is_outgoing, axis=1, kind="stable")  # per block, with the incoming arcs first

    def get_node(line: Indices, row: Indices) -> Indices:
        return (line + shear.margin) * shear.pitch + row

    def get_cell(line: Indices, row: Indices) -> Indices:
        return (line % shear.period * label_count + 1) * shear.pitch + row

    node = get_node(line, row)
    edge_position = line + (lines * is_backward)[slot], row + (rows * is_backward)[slot]
    first_arc = np.arange(len(node)) * len(rows)
    stop_arc = first_arc + len(rows)
    return BlockGraph(
        Lanes32(),
        label_count,
        row_count=label_count,
        stride=shear.pitch,
        prefetch_step=label_count * shear.pitch,  # the next line
        slots=tuple(range(len(rows))),
        node=node.ravel(),
        cell=get_cell(line, row).ravel(),
        tile=tile.take(node.ravel() // LANES),
        first_arc=first_arc,
        first_out_arc=stop_arc - is_outgoing.sum(1),
        stop_arc=stop_arc,
        neighbor=(node + (lines * shear.pitch + rows)[slot]).ravel(),
        edge=((slot >> 1) * shear.node_count + get_node(*edge_position)).ravel(),
        message=((slot >> 1) * cell_count + get_cell(*edge_position)).ravel(),
        flow_arc=(slot * shear.node_count + node).ravel(),
        table=(offset_index * table_stride + (is_backward ^ is_reversed))[slot].ravel(),
    )


def _find_occupied_blocks(shear: Shear) -> tuple[Indices, Indices]:
    """Return the line and the first row of each block that contains a grid node."""
    line, row = np.arange(shear.line_count)[:, None], np.arange(0, shear.height, LANES)
    last_row = np.minimum(row + LANES, shear.height) - 1
    lines, vectors = np.nonzero((line >= shear.slope * row) & (line - shear.slope * last_row < shear.width))
    return lines, vectors * LANES


def _partition_lines(block_lines: Indices, shear: Shear, part_count: int) -> Indices:
    """Return the group of each line, margins included: negative for separators, and from 0 for equal parts."""
    starts = block_lines[np.arange(1, part_count) * len(block_lines) // part_count] + shear.margin
    groups = np.searchsorted(starts, np.arange(shear.node_count // shear.pitch), "right")
    groups[np.add.outer(starts, np.arange(shear.max_line_offset))] -= part_count
    return groups


def _pack_nodes(shear: Shear, weights: Costs, node_offsets: list[int]) -> tuple[Indices, Costs]:
    """Return `energy_indices`, and a plane of weights per offset. A reversed edge is stored at its head."""
    energy_indices = np.full(shear.node_count, -1, np.int32)
    shear.view_as_grid(energy_indices)[...] = np.arange(math.prod(shear.shape), dtype=np.int32).reshape(shear.shape)
    packed = allocate_aligned_zeros(len(node_offsets) * shear.node_count, weights.dtype)
    for plane, (offset, node_offset) in enumerate(zip(shear.offsets, node_offsets, strict=True)):
        shift = plane * shear.node_count - (node_offset if offset.is_reversed else 0)
        shear.view_as_grid(packed, shift)[...] = weights[offset.offset_index]
    return energy_indices, packed
