"""Fuse slanted planes into a disparity map by fusion moves.

Each pixel's label is a plane. Its data cost is the census cost aggregated along that plane, unless the pixel failed the
left-right check and would be occluded in the other view. An edge costs the truncated distance between its two planes
at both ends (Olsson et al., 2013), so a slanted surface costs no more than a fronto-parallel one. Each move proposes
one plane per tile, and one cut selects the pixels that take it. Occluded pixels so inherit the surrounding surface.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Array, Costs, Floats, Mask
from mrfcli.energy.grid import FOUR_CONNECTED
from mrfcli.energy.topology import Grid
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.runtime.context import is_past_deadline, report_progress
from mrfcli.runtime.threads import map_parallel, map_ranges
from mrfcli.runtime.tiling import make_tile
from mrfcli.solvers.moves.fusion import build_fusion_cut
from mrfcli.tasks.stereo.config import StereoSmoothness
from mrfcli.tasks.stereo.matching.descriptors import compute_pixel_cost
from mrfcli.tasks.stereo.refinement.plane_proposals import propose_planes
from mrfcli.tasks.stereo.refinement.postprocessing import smooth_disparity
from mrfcli.tasks.stereo.view import AGGREGATION_CONTRAST, ReferenceView

COST_SCALE = 4  # from the units of the census cost, which the other costs use, to integers
VISIBILITY_CONFLICT_COST = 12  # added if a pixel would occlude what the other view sees
MAX_PLANE_DISTANCE = 4.0
OUT_OF_RANGE_COST = 5000
PIXELS_PER_TASK = 1 << 16


class FusionParameters(NamedTuple):
    occlusion_cost: int  # of a pixel that is occluded in the other view, or outside it
    smoothness_weight: int


# Correct matches cost more in noisy views, so an occlusion must too.
CLEAN_VIEWS, NOISY_VIEWS = FusionParameters(36, 20), FusionParameters(44, 28)


class PlaneFusion:
    """The energy of one view's plane labels: each pixel's disparity, and its slopes along x and y."""

    def __init__(
        self,
        view: ReferenceView,
        smoothness: StereoSmoothness,
        maps: Sequence[Floats],
        valid: Mask,
        limits: tuple[int, int],
        parameters: FusionParameters,
    ) -> None:
        """`maps` are the initial disparities, and those of the other view, mirrored, which decide what is occluded."""
        self._view = view
        self._parameters = parameters
        weights = view.compute_edge_weights(
            smoothness.contrast, COST_SCALE * parameters.smoothness_weight, smoothness.edge_share
        )
        self._weights = weights.reshape(2, -1)
        self._aggregation_weights = view.compute_edge_weights(AGGREGATION_CONTRAST, 1 / 3, 0)
        self._matches = np.where(valid, maps[0], np.nan).astype(np.float32)
        self._target_disparity = smooth_disparity(maps[1][:, ::-1])
        self._limits = limits
        # Start with tangent planes, so that a proposal must match better to replace detail.
        surface = smooth_disparity(maps[0])
        self._initial_planes = np.stack([surface, _estimate_slopes(surface), _estimate_slopes(surface.T).T])

    def run(self, fusion_count: int, run_count: int) -> Floats:
        """Return the median disparities of `run_count` runs with different proposals."""
        runs = map_parallel(partial(self._fuse_proposals, fusion_count), range(run_count))
        return np.asarray(np.sort(runs, 0)[run_count // 2]) if run_count > 1 else runs[0]

    def _compute_costs(self, disparity: Floats) -> Costs:
        costs = np.empty(disparity.shape, np.int16)

        def fill_rows(start: int, stop: int) -> None:
            tile = make_tile((slice(start, stop),), 1, disparity.shape)
            (rows,), (core,) = tile.window, tile.core
            matching = np.empty(disparity[rows].shape, np.float32)
            fill_matching_costs(
                self._view.descriptors[rows], self._view.target_descriptors[rows], disparity[rows], matching
            )
            weights = self._aggregation_weights[:, rows]
            for values, edge_weights in ((matching, weights[0]), (matching.T, weights[1].T)):
                exchange = (values[:, 1:] - values[:, :-1]) * edge_weights[:, :-1]
                values[:, :-1] += exchange
                values[:, 1:] -= exchange
            maps = disparity[core], self._target_disparity[core], self._matches[core]
            fill_plane_costs(matching[tile.inner], *maps, self._limits, self._parameters.occlusion_cost, costs[core])

        map_ranges(fill_rows, len(costs), max(PIXELS_PER_TASK // costs.shape[1], 16))
        return costs

    def _fuse_proposals(self, fusion_count: int, seed: int) -> Floats:
        planes = np.array(self._initial_planes, order="C")
        proposal = np.empty_like(planes)
        costs = self._compute_costs(planes[0])
        grid = Grid(costs.shape, np.array(FOUR_CONNECTED))
        tables = np.zeros((*grid.edge_shape, 2, 2), np.int16)
        old, new = planes.reshape(3, -1), proposal.reshape(3, -1)

        def fill_tables(axis: int) -> None:
            values = old[0], old[axis + 1], new[0], new[axis + 1]
            fill_pairwise_tables(*values, self._weights[axis], (1, costs.shape[1])[axis], tables[axis].ravel())

        for fusion_index in range(fusion_count):
            if is_past_deadline():
                break
            if not seed:
                report_progress("planes", fusion_index / fusion_count)
            propose_planes(planes, self._matches, fusion_index, seed, proposal)
            new_costs = self._compute_costs(proposal[0])
            map_parallel(fill_tables, (0, 1))
            is_accepted = build_fusion_cut(grid, costs - new_costs, tables).solve()
            np.copyto(planes, proposal, where=is_accepted)
            np.copyto(costs, new_costs, where=is_accepted)
        return np.asarray(planes[0].copy())


def _estimate_slopes(disparity: Floats) -> Floats:
    """Return the central differences along the rows, and 0 next to a discontinuity."""
    padded = np.pad(disparity, ((0, 0), (2, 2)), "edge")
    forward, backward = padded[:, 4:] - disparity, disparity - padded[:, :-4]
    return np.where((abs(forward - backward) < 1.5) & (abs(forward + backward) < 4), (forward + backward) / 4, 0)


@kernel
def fill_matching_costs(reference: Array, target: Array, disparity: Floats, costs: Floats) -> None:
    """Fill `costs` with the census costs, interpolated between integer disparities."""
    height, width = disparity.shape
    for y in range(height):
        descriptors, targets = as_pointers(reference[y]), as_pointers(target[y])
        for x in range(width):
            target_x = min(max(np.float32(x) - disparity[y, x], np.float32(0)), np.float32(width - 1))
            left = int(target_x)
            left_cost = np.float32(compute_pixel_cost(descriptors, x, targets, left))
            right_cost = np.float32(compute_pixel_cost(descriptors, x, targets, min(left + 1, width - 1)))
            costs[y, x] = left_cost + (target_x - np.float32(left)) * (right_cost - left_cost)


@kernel
def fill_plane_costs(
    matching: Floats,
    disparity: Floats,
    target_disparity: Floats,
    matches: Floats,
    limits: tuple[int, int],
    occlusion: int,
    costs: Costs,
) -> None:
    """Fill `costs` with the `matching` costs, and with the occlusion costs where `matches` is NaN."""
    height, width = disparity.shape
    for y in range(height):
        for x in range(width):
            shift, cost = disparity[y, x], matching[y, x]
            if np.isnan(matches[y, x]):
                excess = shift - target_disparity[y, int(x - shift + 0.5)] if 0 <= x - shift <= width - 1 else -np.inf
                cost = occlusion if excess < -1 else cost + VISIBILITY_CONFLICT_COST * min(max(excess, 0), 1)
            costs[y, x] = COST_SCALE * cost if limits[0] - 1 <= shift <= limits[1] + 1 else OUT_OF_RANGE_COST


@inline_function
def compute_edge_cost(weight: float, tail: float, tail_slope: float, head: float, head_slope: float) -> Any:
    """Return `weight` times the truncated distance between the planes of two adjacent pixels, summed at both."""
    distance = abs(tail + tail_slope - head) + abs(head - head_slope - tail)
    return np.int32(weight * np.minimum(distance, np.float32(MAX_PLANE_DISTANCE)))


@kernel
def fill_pairwise_tables(
    old: Floats, old_slope: Floats, new: Floats, new_slope: Floats, weights: Floats, stride: int, tables: Costs
) -> None:
    """Fill the 2 x 2 `tables` of the edges with this `stride`. Index 1 selects the new plane."""
    count = len(old) - stride
    old, old_slope, new, new_slope = as_pointers(old), as_pointers(old_slope), as_pointers(new), as_pointers(new_slope)
    weights, tables = as_pointers(weights), as_pointers(tables)
    for tail in range(count):
        head = tail + stride
        weight = weights[tail]
        tables[4 * tail] = compute_edge_cost(weight, old[tail], old_slope[tail], old[head], old_slope[head])
        tables[4 * tail + 1] = compute_edge_cost(weight, old[tail], old_slope[tail], new[head], new_slope[head])
        tables[4 * tail + 2] = compute_edge_cost(weight, new[tail], new_slope[tail], old[head], old_slope[head])
        tables[4 * tail + 3] = compute_edge_cost(weight, new[tail], new_slope[tail], new[head], new_slope[head])
