"""A lower bound on a template's energy at all translations at once, without a cut.

Any feasible flow is a lower bound. Here each edge across the template's outline carries the maximum flow of one
straight path, from up to r pixels inside to up to r pixels outside, each of which supplies a fraction of its terminal
capacity. The radius r is at most half the run length on either side, so the paths are disjoint. A path's flow depends
only on the image, so the bound is a sum of table entries along the outline, as in chamfer matching.
"""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Costs, Indices, Mask
from mrfcli.energy.grid import EIGHT_CONNECTED
from mrfcli.jit import as_pointers, kernel

PATH_RADII = (1, 2, 3, 4, 6, 8)
CAPACITY_FRACTIONS = (0.29, 0.29, 0.21, 0.21)  # the part of a pixel's terminal capacity that each offset may use
FLOW_TABLE_COUNT = len(EIGHT_CONNECTED) * 2 * len(PATH_RADII)  # by offset, whether the tail is inside, and radius


class OutlineLookups(NamedTuple):
    """(N, 3) arrays of lookups: a table index, and a row and a column relative to the template's corner."""

    run_ends: Indices  # into `make_prefix_sum_tables`
    crossings: Indices  # into `make_flow_tables`


def make_outline_lookups(mask: Mask) -> OutlineLookups:
    margin = 2 * PATH_RADII[-1] + 1
    pixels = np.pad(mask, margin).ravel()
    pitch = mask.shape[1] + 2 * margin
    crossings = []
    for offset_index, (row_offset, column_offset) in enumerate(EIGHT_CONNECTED):
        stride = row_offset * pitch + column_offset
        tails = np.flatnonzero(pixels[:-stride] != pixels[stride:])
        is_inside = pixels[tails]
        steps = np.arange(margin - 1) * stride
        in_run = pixels[tails[:, None] - steps] == is_inside[:, None]
        in_run &= pixels[tails[:, None] + stride + steps] != is_inside[:, None]
        run_length = np.where(in_run.all(1), margin, in_run.argmin(1))
        radius_index = np.searchsorted(PATH_RADII, run_length // 2, "right") - 1
        table_index = (2 * offset_index + is_inside) * len(PATH_RADII) + radius_index
        lookups = np.stack([table_index, tails // pitch - margin, tails % pitch - margin], 1)
        crossings.append(lookups[radius_index >= 0])
        if (row_offset, column_offset) == (0, 1):
            run_ends = np.column_stack([is_inside, lookups[:, 1:]])
    return OutlineLookups(run_ends, np.concatenate(crossings))


def make_prefix_sum_tables(costs: Costs) -> Costs:
    """Return tables whose entries at a template's `run_ends` sum to the total of the (H, W) `costs` inside it."""
    sums = np.pad(costs, 1).cumsum(1, dtype=costs.dtype)
    return np.stack([-sums, sums])


def make_flow_tables(weights: Costs, object_costs: Costs, hamming_cost: int) -> Costs:
    """Return the flow of every path. `object_costs` is each pixel's cost as object minus its cost as background."""
    height, width = np.add(object_costs.shape, 2).tolist()
    tables = np.empty((len(EIGHT_CONNECTED), 2, len(PATH_RADII), height * width), object_costs.dtype)
    for offset_index, (row_offset, column_offset) in enumerate(EIGHT_CONNECTED):
        stride = row_offset * width + column_offset
        edge_capacity = np.pad(weights[offset_index], 1).ravel()
        supplies = ((hamming_cost + sign * object_costs).clip(0) * CAPACITY_FRACTIONS[offset_index] for sign in (1, -1))
        terminal_capacities = [np.pad(supply.astype(tables.dtype), 1).ravel() for supply in supplies]
        for is_inside in (0, 1):  # whether the edge's tail is inside the template
            tail_flow = head_flow = np.zeros_like(terminal_capacities[0])
            for radius in range(1, PATH_RADII[-1] + 1):
                tail_flow = np.minimum(edge_capacity, terminal_capacities[is_inside] + np.roll(tail_flow, stride))
                head_flow = np.minimum(edge_capacity, np.roll(terminal_capacities[1 - is_inside] + head_flow, -stride))
                if radius in PATH_RADII:
                    tables[offset_index, is_inside, PATH_RADII.index(radius)] = np.minimum(tail_flow, head_flow)
    return tables.reshape(FLOW_TABLE_COUNT, height, width)


def compute_uniform_flows(weights: Array, hamming_cost: int) -> Costs:
    """Return the value of each flow table for an image with no data term and one of `weights` per offset."""
    terminal_capacities = np.outer(np.multiply(hamming_cost, CAPACITY_FRACTIONS).astype(int), PATH_RADII)
    return np.asarray(np.minimum(weights[:, None], terminal_capacities).repeat(2, 0).ravel())


def accumulate_lookups(tables: Costs, lookups: Indices, totals: Costs) -> None:
    """Add to `totals`[r, c] the entries of `tables` at the `lookups` of a template whose corner is at (r, c)."""
    _, height, width = tables.shape
    starts = (lookups[:, 0] * height + lookups[:, 1] + 1) * width + lookups[:, 2] + 1
    accumulate_windows(tables.ravel(), starts, width, totals.shape[1], totals.ravel())


@kernel
def accumulate_windows(tables: Costs, starts: Indices, pitch: int, width: int, totals: Costs) -> None:
    """Add to `totals` the window of `tables` at each of `starts`. The loop over `starts` is unrolled four times."""
    height = len(totals) // width
    unrolled_count = len(starts) - len(starts) % 4
    tables, totals = as_pointers(tables), as_pointers(totals)
    for row in range(height):
        target, shift = row * width, row * pitch
        for index in range(0, unrolled_count, 4):
            first, second = starts[index] + shift, starts[index + 1] + shift
            third, fourth = starts[index + 2] + shift, starts[index + 3] + shift
            for x in range(width):
                totals[target + x] += tables[first + x] + tables[second + x] + tables[third + x] + tables[fourth + x]
        for start in starts[unrolled_count:]:
            for x in range(width):
                totals[target + x] += tables[start + shift + x]
