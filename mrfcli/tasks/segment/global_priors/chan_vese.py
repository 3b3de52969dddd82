"""The Chan-Vese (2001) energy: a pixel's cost is its squared distance from the gray level of its region."""

from itertools import product
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Costs, Mask
from mrfcli.solvers.cuts.branch_and_mincut import AggregatedEnergy, MinimizeAggregate

GRAY_LEVELS = np.arange(256)
NODATA_LEVEL = 256  # has zero cost
MAX_INTERVAL_FOR_CUT = 8  # wider intervals are split without a cut


class LevelIntervals(NamedTuple):
    """A set of candidates: the inclusive interval of each region's gray level."""

    background: tuple[int, int]
    object: tuple[int, int]


class ChanVeseFamily:
    def __init__(self, gray: Array, base_costs: Costs, area_cost: int) -> None:
        """`gray` holds 8-bit levels or NODATA_LEVEL. The (H, W, 2) `base_costs` are common to all candidates."""
        self._gray = gray.astype(np.intp)
        self._base_costs = base_costs if base_costs.any() else None
        self._base_bound = int(base_costs.min(2).sum(dtype=np.int64))
        self._area_cost = area_cost
        self._histogram = np.bincount(gray.ravel(), minlength=256)[:NODATA_LEVEL]
        self._level_range = int(gray.min()), int(np.flatnonzero(self._histogram)[-1])
        self._is_symmetric = self._base_costs is None and not area_cost  # then the object is the brighter region
        level_count = self._level_range[1] - self._level_range[0] + 1
        self.candidate_count = level_count * (level_count + 1) // 2 if self._is_symmetric else level_count**2
        self._corner_energies: dict[LevelIntervals, float] = {}

    def _make_candidate(self, background: int, foreground: int) -> LevelIntervals:
        if self._is_symmetric and foreground < background:
            background, foreground = foreground, background
        return LevelIntervals((background, background), (foreground, foreground))

    def choose_initial_candidate(self) -> LevelIntervals:
        """Fit the labels that the base costs prefer or, if they prefer none, a threshold at the mean gray level."""
        if self._base_costs is not None:
            object_gain = self._base_costs[..., 0] - self._base_costs[..., 1]
            if object_gain.any():
                return self.fit_candidate(object_gain > 0 if (object_gain > 0).any() else object_gain == 0)
        return self.fit_candidate(self._gray > self._histogram @ GRAY_LEVELS / self._histogram.sum())

    def fit_candidate(self, mask: Mask) -> LevelIntervals:
        object_histogram = np.bincount(self._gray[mask], minlength=256)[:NODATA_LEVEL]
        means = [
            round(float(counts @ GRAY_LEVELS / counts.sum())) if counts.any() else self._level_range[0]
            for counts in (self._histogram - object_histogram, object_histogram)
        ]
        return self._make_candidate(*means)

    def make_root_set(self, upper_bound: float) -> LevelIntervals:
        return LevelIntervals(self._level_range, self._level_range)

    def split_set(self, candidates: LevelIntervals) -> list[LevelIntervals]:
        """Bisect the wider interval. The halves share the midpoint if they can, so that they share corner cuts."""
        region = max(LevelIntervals._fields, key=lambda name: np.diff(getattr(candidates, name))[0])
        low, high = getattr(candidates, region)
        middle = (low + high) // 2
        halves = ((low, middle), (middle if middle > low else high, high)) if low < high else ()
        subsets = [candidates._replace(**{region: half}) for half in halves]
        return [subset for subset in subsets if not self._is_symmetric or subset.object[1] >= subset.background[0]]

    def _compute_cost_table(self, candidates: LevelIntervals) -> Costs:
        """Return the (256, 2) minimum cost over `candidates` of each gray level and label."""
        distances = np.stack([GRAY_LEVELS - GRAY_LEVELS.clip(*interval) for interval in candidates], 1)
        return np.asarray(distances**2 + (0, self._area_cost)).astype(np.int32)

    def compute_cheap_bound(self, candidates: LevelIntervals) -> float:
        return int(self._histogram @ self._compute_cost_table(candidates).min(1)) + self._base_bound

    def compute_cut_bound(self, candidates: LevelIntervals, upper_bound: float, minimize: MinimizeAggregate) -> float:
        """Bound `candidates` by cuts at their four corners, which is much tighter than a cut of the aggregated energy.

        Between two levels d apart, a pixel's cost is at most d**2 / 4 below the chord through its costs at them.
        With the chords as costs, the minimum energy is concave in the levels, so it is lowest at a corner.
        """
        width = max(high - low for low, high in candidates)
        if width > MAX_INTERVAL_FOR_CUT:
            return -np.inf
        max_chord_error = self._gray.size * (width**2 // 4)
        corner_bounds = []
        for levels in product(*candidates):
            corner = self._make_candidate(*levels)
            cheap_bound = self.compute_cheap_bound(corner)
            if corner not in self._corner_energies and cheap_bound - max_chord_error < upper_bound:
                self._corner_energies[corner] = minimize(self.aggregate_energy(corner))
            corner_bounds.append(self._corner_energies.get(corner, cheap_bound))
        return min(corner_bounds) - max_chord_error

    def aggregate_energy(self, candidates: LevelIntervals) -> AggregatedEnergy:
        unary = np.pad(self._compute_cost_table(candidates), ((0, 1), (0, 0))).take(self._gray, 0)
        return AggregatedEnergy(unary if self._base_costs is None else unary + self._base_costs, 0)
