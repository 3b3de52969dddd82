"""A quantized energy in the kernels' memory layout, with one vector of per-label values on each edge.

Those values are both the messages of TRW-S and the dual variables of FastPD, so either can warm-start the other.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Indices, Labels, Mask, allocate_aligned_zeros, ensure_contiguous
from mrfcli.energy import distance as distances
from mrfcli.energy.distance import FlatDistance, flatten_distance, get_distance
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.integer import IntegerCosts, UnaryMinima, quantize_cost, quantize_energy
from mrfcli.energy.topology import Grid, broadcast_to_edges
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.jit.vectors import Vector, load, maximum, where
from mrfcli.runtime.threads import map_ranges
from mrfcli.solvers import memory
from mrfcli.solvers.pairwise.graph_layout import build_graph_layout
from mrfcli.solvers.pairwise.grid_layout import Shear, build_grid_layout, choose_shear
from mrfcli.solvers.pairwise.layout import LABEL_LANES, BlockGraph, MemoryLayout, get_width, is_single_node

MAX_SCALE = 64  # for integer models; finer messages do not improve the result
CELLS_PER_TASK = 1 << 19
MAX_LABEL_LANES_RADIUS = {0: math.inf, 1: 32, 2: 128}  # by power; beyond it, one pass over single labels is faster


class PackedDistance(NamedTuple):
    """min(slope * |a - b|**power, truncation), or a general table if `power` is 0. `tables` is valid in both cases."""

    power: int
    slope: int
    truncation: int  # the maximum distance
    radius: int  # labels further apart have the distance `truncation`
    tables: FlatDistance  # each table, then its transpose


class PackedModel(NamedTuple):
    unary: Costs  # per node and label
    weights: Costs  # per edge
    messages: Costs  # per edge and label
    distance: PackedDistance


class PackedEnergy:
    def __init__(self, energy: Energy, min_scale: int = 1, headroom: int = 1, has_thin_parts: bool = False) -> None:
        self.costs = costs = quantize_energy(energy, min_scale=min_scale, max_scale=MAX_SCALE, headroom=headroom)
        check_packed_memory(energy, costs)
        self.dtype = costs.dtype
        self.node_count = energy.node_count
        shear = _find_shear(energy, costs)
        padded_count = energy.label_count if shear else _count_padded_labels(energy, costs)
        self.layout = _build_layout(energy, costs, shear, padded_count, has_thin_parts)
        self.blocks = self.message_blocks = self.layout.blocks
        if not shear and _can_use_label_lanes(energy, costs):
            width = LABEL_LANES.width
            self.message_blocks = self.blocks._replace(lanes=LABEL_LANES, row_count=padded_count // width, stride=width)
        unary = allocate_aligned_zeros(self.layout.cell_count, self.dtype)
        if padded_count > energy.label_count:
            unary.fill(costs.ceiling)  # so that no node takes a padding label
        messages = allocate_aligned_zeros(self.layout.message_count, self.dtype)
        distance = _pack_distance(costs.distance, padded_count, self.dtype)
        self.model = PackedModel(unary, self.layout.weights, messages, distance)
        self.lane_bits = self.blocks.lanes.width.bit_length() - 1
        self.tile_count = int(self.layout.tile[-1]) + 1
        self._energy = energy
        self._node_minima = np.empty(energy.node_count, energy.unary.dtype)
        self._pack_blocks(np.arange(len(self.blocks.node)))
        self.unary_minima = UnaryMinima(self._node_minima)

    def _pack_blocks(self, block_ids: Indices) -> None:
        """Read the unary costs of `block_ids` from the energy."""
        unary = ensure_contiguous(self._energy.get_dense_unary()).ravel()
        scale, ceiling = float(self.costs.scale), float(self.costs.ceiling)
        arguments = unary, self.layout.energy_indices, scale, ceiling, self.model.unary, self._node_minima

        def pack_range(start: int, stop: int) -> None:
            scratch = np.empty((self.blocks.label_count + 1) * self.blocks.lanes.width, unary.dtype)
            pack_unary(self.blocks, block_ids[start:stop], *arguments, scratch)

        map_ranges(pack_range, len(block_ids), CELLS_PER_TASK // (self.blocks.lanes.width * self.blocks.label_count))

    def update_unary(self, nodes: Indices, unary: Costs) -> None:
        """Repack `nodes`, whose costs in the energy were changed in place to the (n, L) array `unary`."""
        self.unary_minima.update(nodes, unary.min(1))
        self._pack_blocks(self.find_blocks(self.find_tiles(nodes)))

    def find_tiles(self, nodes: Indices) -> Mask:
        """Return the mask of the tiles that contain `nodes` (indices in the energy)."""
        tiles = np.zeros(self.tile_count, bool)
        tiles[self.layout.tile[self.layout.to_layout_indices(nodes) >> self.lane_bits]] = True
        return tiles

    def find_blocks(self, tiles: Mask) -> Indices:
        """Return the blocks of `tiles`, in sweep order."""
        return tiles.take(self.blocks.tile).nonzero()[0]

    def dequantize_energy(self, value: int) -> float:
        return self.costs.dequantize_energy(value, self.unary_minima.total)

    def dequantize_bound(self, value: int, divisor: int = 1) -> float:
        return self.costs.dequantize_bound(value, self.unary_minima.total, divisor)

    def make_zero_labels(self) -> Costs:
        """Return packed labels: one per node of the layout, in the dtype of the costs."""
        return allocate_aligned_zeros(self.layout.node_count, self.dtype)

    def pack_labels(self, labels: Labels) -> Costs:
        packed_labels = self.make_zero_labels()
        packed_labels[self.layout.to_layout_indices(np.arange(labels.size))] = labels.ravel()
        return packed_labels

    def unpack_labels(self, packed_labels: Costs) -> Labels:
        return self.layout.to_energy_order(packed_labels).astype(np.int32, order="C")


def _find_shear(energy: Energy, costs: IntegerCosts, row_count: int | None = None) -> Shear | None:
    """Return the shear of the grid or of a tile of `row_count` rows, or None for the graph layout."""
    grid = energy.topology
    if not isinstance(grid, Grid) or costs.dtype == np.int64 or energy.distance.ndim > 3:  # lanes must share a table
        return None
    return choose_shear(grid._replace(shape=(row_count or grid.shape[0], *grid.shape[1:])))


def _can_use_label_lanes(energy: Energy, costs: IntegerCosts) -> bool:
    if costs.distance.ndim > 2 or costs.dtype == np.int64 or energy.label_count < 3:
        return False
    power, _, _, radius = _fit_distance_parameters(costs.distance)
    return radius <= MAX_LABEL_LANES_RADIUS[power]


def _count_padded_labels(energy: Energy, costs: IntegerCosts) -> int:
    width = LABEL_LANES.width if _can_use_label_lanes(energy, costs) else 1
    return -(-energy.label_count // width) * width


def _build_layout(
    energy: Energy, costs: IntegerCosts, shear: Shear | None, padded_count: int, has_thin_parts: bool
) -> MemoryLayout:
    stack_shape = energy.distance.shape[:-2]  # empty if all edges share one table
    if shear:
        return build_grid_layout(shear, energy.label_count, costs.weights, bool(stack_shape), has_thin_parts)
    table_ids = None
    if stack_shape:
        table_ids = np.arange(math.prod(stack_shape)).reshape(stack_shape)
        table_ids = energy.topology.list_edge_values(broadcast_to_edges(energy.topology, table_ids))
    return build_graph_layout(
        energy.topology, energy.label_count, padded_count, costs.weights, table_ids, has_thin_parts
    )


def _fit_distance_parameters(table: Costs) -> tuple[int, int, int, int]:
    """Return the power, slope, truncation and radius of a `PackedDistance`."""
    truncation = int(distances.compute_value_range(table)[1])
    if (fit := distances.match_truncated_power(table)) is None:
        return 0, 0, truncation, distances.compute_truncation_radius(table.reshape(-1, *table.shape[-2:]))
    max_multiple = (truncation - 1) // int(fit.slope)
    return fit.power, int(fit.slope), truncation, max_multiple if fit.power == 1 else math.isqrt(max_multiple)


def _pack_distance(table: Costs, size: int, dtype: Any) -> PackedDistance:
    """Return `table` padded to `size` labels. The distances of the padding labels are arbitrary."""
    power, slope, truncation, radius = _fit_distance_parameters(table)
    if power:  # a function of the label difference, stored as a Toeplitz matrix
        values = np.minimum(slope * np.minimum(abs(np.arange(1 - size, size)), radius + 1) ** power, truncation)
        return PackedDistance(power, slope, truncation, radius, FlatDistance(values.astype(dtype), size - 1, -1, 0, 0))
    label_count = table.shape[-1]
    padded = np.full((table.size // label_count**2, 2, size, size), np.array(truncation).astype(dtype))
    padded[:, 0, :label_count, :label_count] = table.reshape(-1, label_count, label_count)
    padded[:, 1] = padded[:, 0].transpose(0, 2, 1)
    return PackedDistance(0, 0, truncation, radius, flatten_distance(padded.reshape(-1, size, size), 2, dtype))


def check_packed_memory(energy: Energy, costs: IntegerCosts) -> None:
    """Raise unless the arrays of TRW-S and FastPD fit in memory. The arrays of `energy` itself are not counted."""
    itemsize = costs.dtype.itemsize
    lazy_itemsize = 0 if isinstance(energy.unary, np.ndarray) else energy.unary.dtype.itemsize
    all_table_bytes = (3 * itemsize + 24) * energy.distance.size if energy.distance.ndim > 2 else 0
    totals = energy.node_count, energy.weights.size, all_table_bytes

    def estimate_bytes(row_count: int) -> int:
        node_count, edge_count, table_bytes = (total * row_count // energy.shape[0] for total in totals)
        input_bytes = node_count * energy.label_count * lazy_itemsize + 2 * edge_count * energy.weights.itemsize
        input_bytes += table_bytes
        if (shear := _find_shear(energy, costs, row_count)) is None:
            input_bytes += 2 * node_count * energy.label_count  # two masks of candidate labels
            return input_bytes + (node_count + edge_count) * (itemsize * _count_padded_labels(energy, costs) + 200)
        cell_bytes = shear.period * shear.pitch * (1 + len(shear.offsets)) * itemsize * energy.label_count
        return input_bytes + cell_bytes + shear.node_count * ((5 * len(shear.offsets) + 4) * itemsize + 36)

    memory.require_tileable(energy, estimate_bytes)


@kernel
def pack_unary(
    blocks: BlockGraph,
    block_ids: Indices,
    unary: Costs,
    energy_indices: Indices,
    scale: float,
    ceiling: float,
    packed: Costs,
    minima: Costs,
    scratch: Costs,
) -> None:
    """Quantize the `unary` costs of `block_ids` into `packed`, and write each node's minimum cost to `minima`.

    A block is first transposed into `scratch`, so that the arithmetic is on whole vectors. A padding node gets label 0.
    """
    blocks, unary, packed, minima = as_pointers(blocks), as_pointers(unary), as_pointers(packed), as_pointers(minima)
    energy_indices, scratch = as_pointers(energy_indices), as_pointers(scratch)
    width, label_count = get_width(blocks.lanes), blocks.label_count
    for block in block_ids:
        node = blocks.node[block]
        for lane in range(width):
            source = max(energy_indices[node + lane], 0) * label_count
            min_cost = unary[source]
            for label in range(label_count):
                cost = scratch[(label + 1) * width + lane] = unary[source + label]
                min_cost = cost if cost < min_cost else min_cost
            scratch[lane] = min_cost
            if energy_indices[node + lane] >= 0:
                minima[energy_indices[node + lane]] = min_cost
        for label in range(label_count):
            target = blocks.cell[block] + label * blocks.stride
            padding_cost = ceiling if label else 0.0
            for lane in range(width):
                quantized = quantize_cost(scratch[(label + 1) * width + lane], scratch[lane], scale, ceiling)
                packed[target + lane] = quantized if energy_indices[node + lane] >= 0 else padding_cost


@inline_function
def load_distances_from_label(blocks: BlockGraph, distance: PackedDistance, table: int, label: int, row: int) -> Vector:
    """Return distance[`label`, the labels of `row`], for a block of one node."""
    tables = distance.tables
    start = tables.origin + table * tables.group_stride + label * tables.row_stride
    return load(blocks.lanes, tables.values, start + row * blocks.lanes.width)


@inline_function
def load_distances(
    blocks: BlockGraph, distance: PackedDistance, table: int, labels: Costs, node: int, row: int, scratch: Costs
) -> Vector:
    """Return distance[the `labels` of the block at `node`, the labels of `row`]. Overwrites a vector of `scratch`."""
    if is_single_node(blocks.lanes):
        return load_distances_from_label(blocks, distance, table, labels[node], row)
    if distance.power == 0:
        for lane in range(blocks.lanes.width):
            scratch[lane] = get_distance(distance.tables, table, 0, labels[node + lane], row)
        return load(blocks.lanes, scratch, 0)
    difference = load(blocks.lanes, labels, node) - row
    difference = maximum(difference, 0 - difference)
    untruncated = (difference * difference if distance.power == 2 else difference) * distance.slope
    return where(difference > distance.radius, distance.truncation, untruncated)
