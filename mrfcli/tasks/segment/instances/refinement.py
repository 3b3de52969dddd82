"""Label each pixel as the background or as one of the proposed objects near it, by a sparse energy with label costs."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from mrfcli.arrays import Floats, Indices, Mask
from mrfcli.energy.grid import get_endpoint_regions
from mrfcli.energy.model import Energy
from mrfcli.energy.solution import Solution, merge_solutions
from mrfcli.energy.terms import LabelCosts
from mrfcli.runtime.threads import map_parallel
from mrfcli.runtime.tiling import Tile, make_tiles
from mrfcli.solvers.solve import solve
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.instances.proposals import find_nearest_regions
from mrfcli.tasks.segment.lattice import Lattice

TILE_SIDES = {2: 384, 3: 56}
HALO = 6
MAX_GROWTH = 3  # the distance from the proposals at which a pixel is certainly background
CANDIDATE_DISTANCE = 3  # a pixel may join the objects that are nearest to the pixels this far from it
MAX_LOGIT = 6.0
# In nats, which colors.weight converts to costs.
BOUNDARY_COST, TRANSFER_COST, OBJECT_COST = 0.3, 0.3, 4.0
DEFAULT_SMOOTHNESS = SegmentConfig().smoothness.weight


def refine_regions(
    regions: Indices, logits: Floats, gray: Floats, is_fixed: Mask, lattice: Lattice, config: SegmentConfig
) -> Solution:
    """Return the solution whose labels refine `regions`. Its energy is the sum over overlapping tiles."""
    sizes = np.bincount(regions.ravel())
    labels = np.zeros_like(regions)

    def solve_tile(tile: Tile) -> Solution:
        ids, local = np.unique(np.append(0, regions[tile.window]), return_inverse=True)
        local = local[1:].reshape(regions[tile.window].shape).astype(np.int32)
        fractions = np.bincount(local.ravel()) / sizes[ids].clip(1)  # an object's label cost is divided among its tiles
        label_costs = np.rint((config.label_cost or OBJECT_COST * config.colors.weight) * fractions * (ids > 0))
        unary = _build_unary(local, logits[tile.window], is_fixed[tile.window], lattice, config.colors.weight)
        weights = _compute_weights(gray[tile.window], lattice, config)
        terms = [LabelCosts(label_costs.astype(np.int64))]
        solution = solve(
            Energy(unary, weights, None, lattice.edge_offsets, terms=terms, shape=local.shape), config.solver
        )
        labels[tile.core] = ids[solution.labels[tile.inner]]
        return replace(solution, labels=labels[:0])

    tiles = make_tiles(regions.shape, (TILE_SIDES[regions.ndim],) * regions.ndim, HALO)
    return merge_solutions(map_parallel(solve_tile, tiles), labels, "tiles")


def _build_unary(regions: Indices, logits: Floats, is_fixed: Mask, lattice: Lattice, weight: float) -> sparse.csr_array:
    nearest, distances = find_nearest_regions(regions, lattice.spacing)
    is_free = (distances <= MAX_GROWTH) & ~is_fixed & (nearest > 0)
    coordinates = np.nonzero(is_free)
    columns = [np.zeros(len(coordinates[0]), np.int32), nearest[is_free]]
    for axis, step in enumerate(lattice.to_pixel_counts(CANDIDATE_DISTANCE)):
        for shift in (-step, step):
            shifted = (coordinates[axis] + shift).clip(0, regions.shape[axis] - 1)
            columns.append(nearest[(*coordinates[:axis], shifted, *coordinates[axis + 1 :])])
    candidates = np.sort(np.stack(columns, 1))
    rows, slots = np.nonzero(np.diff(candidates, prepend=-1))
    labels, evidence = candidates[rows, slots], logits[is_free].clip(-MAX_LOGIT, MAX_LOGIT)[rows]
    costs = np.where(labels == 0, evidence.clip(0), (-evidence).clip(0) + TRANSFER_COST * (labels != columns[1][rows]))
    others = np.flatnonzero(~is_free)
    indices = np.append(np.flatnonzero(is_free)[rows], others), np.append(labels, regions.ravel()[others])
    costs = np.append(np.rint(weight * costs), np.zeros(len(others))).astype(np.int32)
    return sparse.csr_array((costs, indices), (regions.size, regions.max() + 1))


def _compute_weights(gray: Floats, lattice: Lattice, config: SegmentConfig) -> Indices:
    """Return contrast-sensitive Potts weights, relative to the mean squared gradient of the tile."""
    squares = np.zeros((len(lattice.edge_offsets), *gray.shape), np.float32)
    for square, offset in zip(squares, lattice.edge_offsets, strict=True):
        tail, head = get_endpoint_regions(gray.shape, offset)
        square[tail] = (gray[tail] - gray[head]) ** 2
    lengths, term = lattice.compute_lengths(lattice.edge_offsets), config.smoothness
    squares /= lengths**2
    factors = term.edge_share + (1 - term.edge_share) * np.exp(-squares / (4 * term.contrast * squares.mean() + 1e-12))
    weight = BOUNDARY_COST * config.colors.weight * term.weight / DEFAULT_SMOOTHNESS
    return np.asarray(np.rint(weight * factors / lengths), np.int32)
