"""Sparse matching: reliable matches in a sample of the rows, which give the disparity range and diagnostics.

The search includes the full resolution, so it also finds the thin objects that the coarse level misses.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Indices, Mask
from mrfcli.errors import Message, Option
from mrfcli.tasks.stereo.config import MAX_DISPARITIES
from mrfcli.tasks.stereo.matching.patch_search import PatchMatcher

VERTICAL_PATCH = np.array(list(product((-3, 0, 3), (-1, 1))))  # row and column offsets
HORIZONTAL_PATCH = np.array([(0, column) for column in range(-7, 8, 3)])
SAMPLED_ROW_COUNT = 64
MIN_ROW_STEP = 8  # so that the patches of two sampled rows share no pixel
COLUMN_STEP = 2
MAX_COST, MAX_COST_RATIO = 24, 0.8  # of a distinctive match: per descriptor, and relative to the second best
SEARCH_FRACTION = 0.45  # of the width, in each direction
MIN_MATCH_FRACTION = 0.004  # of the sampled pixels


class SparseMatches(NamedTuple):
    coordinates: Indices  # (P, 2): rows and columns in the left view, at full resolution like all fields
    disparity: Indices
    radii: Indices  # (P, 2): the half height and half width of the region that each match represents

    def estimate_range(self) -> tuple[int, int] | None:
        if not self.disparity.size:
            return None
        # Points at infinity have disparity 0, so the range includes negative values only if many matches do.
        has_negative = (self.disparity < -1).mean() > 0.01
        values = self.disparity if has_negative else self.disparity.clip(0)
        minimum, maximum = int(values.min()), int(values.max())
        margin = 3 + (maximum - minimum) // 6
        start = minimum - margin if has_negative else max(minimum - 2 * margin, 0)  # far walls often lack texture
        return start, min(maximum + margin, start + MAX_DISPARITIES - 1)

    def collect_range_warnings(self, given: tuple[int, int] | None) -> list[str | Message]:
        if (estimated := self.estimate_range()) is None:
            return []
        outside = 0 if given is None else np.mean((self.disparity < given[0] - 2) | (self.disparity > given[1] + 2))
        is_negative = (self.disparity < 0).mean() > 0.8 and (self.disparity > 2).mean() < 0.01
        if is_negative and (given is None or outside > 0.5):
            return [f"nearly all disparities are negative ({estimated[0]}:{estimated[1]}); the views may be swapped"]
        if given is not None and outside > 0.1:
            problem = f"{outside:.0%} of the matches lie outside the range {given[0]}:{given[1]}"
            return [Message(t"{problem}; try {Option('disparities', estimated)}")]
        return []


def find_sparse_matches(levels: Sequence[tuple[int, Sequence[Array]]]) -> SparseMatches:
    """Match `levels` of (downsampling factor, both descriptors), finest first. Coarser ones tolerate more noise."""
    parts = [_match_vertical_patches(factor, *descriptors) for factor, descriptors in levels]
    if any(part.disparity.size for part in parts):
        parts.append(_match_horizontal_patches(*levels[0][1]))
    return SparseMatches(*map(np.concatenate, zip(*parts, strict=True)))


def _match_grid(left: Array, right: Array, patch: Indices, steps: tuple[int, int]) -> tuple[Indices, Indices, Mask]:
    """Return a (rows, columns, 2) grid, its disparities, and which are distinctive and left-right consistent."""
    matcher = PatchMatcher(left, right, patch)
    radii = (0, min(int(SEARCH_FRACTION * left.shape[1]), MAX_DISPARITIES))
    grid = matcher.make_grid(*steps)
    centers = grid.reshape(-1, 2)
    forward = matcher.find_matches(centers, centers, radii)
    valid = forward.is_distinctive(MAX_COST, MAX_COST_RATIO)
    targets = forward.coordinates[valid]
    backward = PatchMatcher(right, left, patch).find_matches(targets, targets, radii)
    valid[valid] = abs(backward.coordinates[:, 1] - centers[valid, 1]) <= 1
    return grid, (centers[:, 1] - forward.coordinates[:, 1]).reshape(grid.shape[:2]), valid.reshape(grid.shape[:2])


def _match_vertical_patches(factor: int, left: Array, right: Array) -> SparseMatches:
    """Match narrow patches in few rows, which finds tall objects however thin they are."""
    row_step = max(len(left) // SAMPLED_ROW_COUNT, MIN_ROW_STEP)
    centers, disparity, valid = _match_grid(left, right, VERTICAL_PATCH, (row_step, COLUMN_STEP))
    valid = _find_supported_matches(disparity, valid, row_step)
    valid &= valid.sum() > MIN_MATCH_FRACTION * valid.size
    radii = np.tile([2 * row_step * factor, 6], (int(valid.sum()), 1))
    return SparseMatches(centers[valid] * factor + factor // 2, disparity[valid] * factor, radii)


def _match_horizontal_patches(left: Array, right: Array) -> SparseMatches:
    """Match one-row patches in many rows, which finds objects wide enough for three consecutive patches."""
    steps = max(len(left) // (4 * SAMPLED_ROW_COUNT), 3), max(left.shape[1] // 48, 16)
    centers, disparity, valid = _match_grid(left, right, HORIZONTAL_PATCH, steps)
    agrees_with_next = valid[:, 1:] & valid[:, :-1] & (abs(np.diff(disparity)) <= 1)
    keep = np.zeros_like(valid)
    keep[:, 1:-1] = agrees_with_next[:, 1:] & agrees_with_next[:, :-1]
    return SparseMatches(centers[keep], disparity[keep], np.tile(2 * np.array(steps), (int(keep.sum()), 1)))


def _find_supported_matches(disparity: Indices, valid: Mask, row_step: int) -> Mask:
    """Return the `valid` matches whose surface continues along their row, and in the rows above and below."""
    height, width = disparity.shape

    def require_neighbor(mask: Mask, offsets: Sequence[tuple[int, int]], tolerance: float) -> Mask:
        padded = np.pad(np.where(mask, disparity, np.inf), ((1, 1), (2, 2)), constant_values=np.inf)
        neighbors = (padded[1 + row :][:height, 2 + column :][:, :width] for row, column in offsets)
        return np.asarray(mask & np.any([abs(neighbor - disparity) <= tolerance for neighbor in neighbors], 0))

    in_run = require_neighbor(valid, [(0, -1), (0, 1)], 1)
    above, below = ([(row, column) for column in range(-2, 3)] for row in (-1, 1))
    max_slant = 1 + 0.4 * row_step  # that of a road surface
    is_tall = require_neighbor(in_run, above, max_slant) & require_neighbor(in_run, below, max_slant)
    # A surface that spans only two sampled rows must be wide instead.
    in_two_rows = require_neighbor(in_run, above + below, max_slant)
    is_wide = require_neighbor(in_two_rows, [(0, -2)], 1) & require_neighbor(in_run, [(0, 2)], 1)
    return is_tall | require_neighbor(is_wide, [(0, -1), (0, 1)], 1)
