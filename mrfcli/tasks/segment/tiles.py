"""Solve a large volume tile by tile, skipping the voxels that its coarse labels freeze."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mrfcli.arrays import Array, Labels
from mrfcli.energy.components import label_components
from mrfcli.energy.model import Energy, Term
from mrfcli.energy.solution import Solution, merge_solutions
from mrfcli.imaging.filters import find_bounding_box
from mrfcli.imaging.resampling import upsample_region
from mrfcli.runtime.context import is_past_deadline, report_progress
from mrfcli.runtime.threads import map_parallel
from mrfcli.runtime.tiling import Region, downscale_region, get_region_shape, make_tile, make_tiles, shift_region
from mrfcli.solvers.solve import solve
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.records import FROZEN_COST, CoarseLabels, ColorTerm, DataTerm
from mrfcli.tasks.segment.modes.base import SegmentModel
from mrfcli.tasks.segment.pyramid import HARD_CONSTRAINT_COST, MAX_UNTILED_VOXELS, PyramidLevel, is_large_volume
from mrfcli.tasks.segment.scribble_roles import BACKGROUND, OBJECT

ENERGY_PER_TILE = f"a region of interest of more than {MAX_UNTILED_VOXELS:,} voxels is solved in tiles"
TILE_VOXELS = 64**3
HALO = 4  # voxels solved with a tile, so that the border of its core has neighbors on both sides
SAMPLED_SLICES = 6  # for the mean squared gradient

TermBuilder = Callable[[PyramidLevel, Region], list[Term]]  # takes a cropped level and its region


def uses_tiles(model: SegmentModel, config: SegmentConfig) -> bool:
    """A tile cannot evaluate global terms, so with those, tiles can only refine coarse labels."""
    return is_large_volume(model.level.shape) and (model.term.coarse is not None or not config.has_global_terms)


def fix_gradient_scale(level: PyramidLevel) -> PyramidLevel:
    """Return `level` with the mean squared gradient of its central slices, for all of its tiles to share."""
    start = max(level.shape[0] - SAMPLED_SLICES, 0) // 2
    sample = level.crop((slice(start, start + SAMPLED_SLICES),))
    return replace(level, mean_squared_gradient=sample.measure_mean_squared_gradient(sample.compute_edge_gradients()))


def solve_in_tiles(
    level: PyramidLevel,
    term: DataTerm,
    make_terms: TermBuilder,
    config: SegmentConfig,
    tile_pixels: int | None = None,
    region: Region | None = None,
    halo: int = HALO,
) -> Solution:
    """The solution has no lower bound. Its energy sums each core's voxels and the edges that leave them.

    With `region`, only that part of `level` is labeled, and the rest is its halo.
    """
    labels: Array = np.zeros_like(level.region_labels, np.uint8)
    block_shape = level.lattice.choose_block_shape(level.shape, math.prod(level.shape) / (tile_pixels or TILE_VOXELS))
    cores = [
        tile.core
        for tile in make_tiles(
            get_region_shape(region or level.full_region), [max(side, 4 * halo) for side in block_shape]
        )
    ]
    cores = [shift_region(core, [part.start for part in region]) for core in cores] if region else cores
    if (coarse := None if region else term.coarse) is not None:
        if isinstance(term, ColorTerm) and config.has_global_terms:  # the coarse level decides which labels are used
            is_unused = np.bincount(coarse.labels.ravel(), minlength=len(term.labels)) == 0
            term = term._replace(color_table=term.color_table + is_unused[:, None] * np.int32(FROZEN_COST**2))
        coarse = coarse._replace(labels=coarse.labels.astype(np.uint8))
        map_parallel(partial(_copy_coarse_labels, coarse, level, labels), cores)
        cores = [part for core in cores if (part := _find_unfrozen_region(core, coarse))] or cores[:1]

    def solve_tile(index: int) -> Solution | None:
        if index and coarse is not None and is_past_deadline():
            return None
        report_progress("tiles", index / len(cores))
        tile = make_tile(cores[index], halo, level.shape)
        cropped = level.crop(tile.window)
        costs, terms, tile_labels = (
            term.compute_costs(level, tile.window),
            make_terms(cropped, tile.window),
            term.labels,
        )
        is_allowed = costs.reshape(len(costs), -1).min(1) < HARD_CONSTRAINT_COST
        if not terms and 1 < is_allowed.sum() < len(costs):  # a correction often leaves two labels, and so one cut
            costs, tile_labels = costs[is_allowed], tile_labels[is_allowed]
        energy = cropped.build_energy(costs, labels=tile_labels)
        solution = solve(energy.with_terms(terms), config.solver)
        labels[tile.core] = tile_labels[solution.labels[tile.inner]]
        value = _evaluate_core_energy(energy, solution.labels, tile.inner)
        return replace(solution, labels=labels[:0], energy=value, lower_bound=None, stop_reason="solved tile by tile")

    return merge_solutions(list(filter(None, map_parallel(solve_tile, range(len(cores))))), labels, "tiles")


def enforce_connectivity(labels: Labels, level: PyramidLevel) -> bool:
    """Keep only the seeded component of the object, or else the largest. Return False if several are seeded."""
    components, count = label_components(labels == OBJECT)
    seeded = np.unique(components[level.fixed_labels == OBJECT])
    if count > 1 and len(seeded) <= 1:
        kept = seeded[0] if len(seeded) else np.bincount(components[components > 0]).argmax()
        labels[components != kept] = BACKGROUND
    return len(seeded) <= 1


def _copy_coarse_labels(coarse: CoarseLabels, level: PyramidLevel, labels: Array, core: Region) -> None:
    is_full_size = max(coarse.factors) == 1
    labels[core] = coarse.labels[core] if is_full_size else upsample_region(coarse.labels, coarse.factors, core)
    np.copyto(labels[core], level.fixed_labels[core], "unsafe", level.fixed_labels[core] >= 0)


def _find_unfrozen_region(core: Region, coarse: CoarseLabels) -> Region | None:
    """Return the bounding box of the voxels of `core` that are not frozen."""
    blocks = downscale_region(core, coarse.factors)
    if (bounds := find_bounding_box(~coarse.frozen[blocks])) is None:
        return None
    return tuple(
        slice(max((block.start + box.start) * factor, span.start), min((block.start + box.stop) * factor, span.stop))
        for span, block, box, factor in zip(core, blocks, bounds, coarse.factors, strict=True)
    )


def _evaluate_core_energy(energy: Energy, labels: Labels, core: Region) -> float:
    in_core = np.zeros(energy.shape, bool)
    in_core[core] = True
    masked = energy.replace(unary=energy.get_dense_unary() * in_core[..., None], weights=energy.weights * in_core)
    return masked.evaluate(labels)
