"""A shape prior whose candidates are all templates at all translations that keep them inside the image.

A candidate's energy adds `hamming_cost` for each pixel that differs from its template, and a constant: its location
cost. If edges are the only evidence, the constant also subtracts the cost of its outline under the mean edge weights.
Outlines on image edges are then preferred, and small or empty ones are not.
"""

import math
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Floats, Indices, Mask
from mrfcli.energy.evaluation import sum_exactly
from mrfcli.errors import InputError, Option
from mrfcli.runtime.context import is_past_deadline
from mrfcli.runtime.threads import map_parallel
from mrfcli.solvers.cuts.branch_and_mincut import AggregatedEnergy, MinimizeAggregate
from mrfcli.tasks.segment.global_priors import outline_bounds
from mrfcli.tasks.segment.global_priors.templates import Template, TemplateTree

MAX_AMBIGUITY_FOR_CUT = 1.0  # in outline lengths; the cut of a more ambiguous set rarely improves on its cheap bound
MIN_CANDIDATES_FOR_CUT = 4


class CandidateSet(NamedTuple):
    members: Indices  # (3, N): the template index, and the row and the column of its center
    lower_bounds: Floats  # (N,)
    minima: list[int]  # with `maxima`, the bounding box of `members`: a node of the tree and a rectangle of centers
    maxima: list[int]

    @classmethod
    def from_members(cls, members: Indices, lower_bounds: Floats) -> CandidateSet:
        return cls(members, lower_bounds, members.min(1).tolist(), members.max(1).tolist())


class ShapeFamily:
    def __init__(
        self,
        tree: TemplateTree,
        base_costs: Costs,
        weights: Costs,
        hamming_cost: int,
        is_edge_only: bool,
        location_costs: Floats | None,
    ) -> None:
        """The (H, W, 2) `base_costs` are common to all candidates. (H, W) `location_costs` are integers or inf."""
        self.tree = tree
        self._hamming_cost = hamming_cost
        self._location_costs = location_costs
        self._shape: tuple[int, ...] = base_costs.shape[:2]
        self._outside_costs = base_costs + np.array([0, hamming_cost], base_costs.dtype)  # outside the template
        self._outlines = map_parallel(outline_bounds.make_outline_lookups, [entry.mask for entry in tree.templates])
        mean_weights = np.rint(weights.mean((1, 2))) if is_edge_only else np.zeros(len(weights))
        uniform_flows = outline_bounds.compute_uniform_flows(mean_weights.astype(np.int64), hamming_cost)
        self._constants = np.array([-uniform_flows[outline.crossings[:, 0]].sum() for outline in self._outlines])
        self.candidate_count = sum(math.prod(self._count_translations(template)) for template in tree.templates)
        self._dtype = np.int32 if (hamming_cost + 4 * int(weights.max())) * base_costs.size < 2**31 else np.int64
        self._lower_bounds = self._compute_lower_bounds(base_costs, weights)

    def _count_translations(self, template: Template) -> tuple[int, int]:
        return self._shape[0] - template.mask.shape[0] + 1, self._shape[1] - template.mask.shape[1] + 1

    def _sum_lookups(self, index: int, prefix_sums: Costs, flow_tables: Costs | None = None) -> Floats:
        """Return, for each translation of template `index`, its constant plus the sum of its table entries."""
        template, outline = self.tree.templates[index], self._outlines[index]
        totals = np.zeros(self._count_translations(template), self._dtype)
        outline_bounds.accumulate_lookups(prefix_sums, outline.run_ends, totals)
        if flow_tables is not None:
            outline_bounds.accumulate_lookups(flow_tables, outline.crossings, totals)
        result: Floats = totals + float(self._constants[index])
        if self._location_costs is not None:
            result += self._location_costs[template.center[0] :, template.center[1] :][: len(totals), : totals.shape[1]]
        return result

    def _compute_lower_bounds(self, base_costs: Costs, weights: Costs) -> list[Floats | None]:
        """Return each template's bound at every translation. Past the deadline it is None, except for the first."""
        limit = self._hamming_cost + 8 * int(weights.max())
        object_costs = (base_costs[..., 1] - base_costs[..., 0]).clip(-limit, limit).astype(self._dtype)
        prefix_sums = outline_bounds.make_prefix_sum_tables(object_costs.clip(-self._hamming_cost, self._hamming_cost))
        flow_tables = outline_bounds.make_flow_tables(weights, object_costs, self._hamming_cost)
        constant = sum_exactly(self._outside_costs.min(2))

        def bound_template(index: int) -> Floats | None:
            is_skipped = index > 0 and is_past_deadline()
            return None if is_skipped else self._sum_lookups(index, prefix_sums, flow_tables) + constant

        return map_parallel(bound_template, range(len(self._outlines)))

    def _select_best_translation(self, index: int, costs: Floats) -> tuple[float, CandidateSet]:
        corner = np.unravel_index(costs.argmin(), costs.shape)
        member = np.array([index, *np.add(corner, self.tree.templates[index].center)])[:, None]
        return float(costs[corner]), CandidateSet.from_members(member, np.full(1, -np.inf))

    def choose_initial_candidate(self) -> CandidateSet:
        bounded = [(index, bounds) for index, bounds in enumerate(self._lower_bounds) if bounds is not None]
        cost, candidate = min((self._select_best_translation(*entry) for entry in bounded), key=itemgetter(0))
        if cost == np.inf:
            raise InputError(t"{Option('shape_costs')} is infinite at every position where a template fits")
        return candidate

    def fit_candidate(self, mask: Mask) -> CandidateSet:
        costs = np.where(mask, -self._hamming_cost, self._hamming_cost).astype(self._dtype)
        prefix_sums = outline_bounds.make_prefix_sum_tables(costs)

        def fit_template(index: int) -> tuple[float, CandidateSet]:
            return self._select_best_translation(index, self._sum_lookups(index, prefix_sums))

        return min(map_parallel(fit_template, range(len(self._outlines))), key=itemgetter(0))[1]

    def make_root_set(self, upper_bound: float) -> CandidateSet | None:
        members, bounds = [], []
        for index, (template, known_bounds) in enumerate(zip(self.tree.templates, self._lower_bounds, strict=True)):
            costs = np.full(self._count_translations(template), -np.inf) if known_bounds is None else known_bounds
            rows, columns = np.nonzero(costs < upper_bound)
            centers = rows + template.center[0], columns + template.center[1]
            members.append(np.stack([np.full(len(rows), index), *centers], dtype=np.int32))
            bounds.append(costs[rows, columns])
        return CandidateSet.from_members(np.hstack(members), np.concatenate(bounds)) if any(map(len, bounds)) else None

    def _estimate_ambiguity(self, candidates: CandidateSet) -> list[int]:
        """Count, to first order, the pixels on which `candidates` disagree by template, by row and by column."""
        (first, top, left), (last, bottom, right) = candidates.minima, candidates.maxima
        by_template, per_row, per_column = self.tree.get_cluster(first, last).ambiguity
        return [by_template + (last > first), per_row * (bottom - top), per_column * (right - left)]

    def split_set(self, candidates: CandidateSet) -> list[CandidateSet]:
        """Bisect the most ambiguous of the template, row and column axes."""
        members, lower_bounds, minima, maxima = candidates
        if minima == maxima:
            return []
        axis = int(np.argmax(self._estimate_ambiguity(candidates)))
        split = (minima[axis] + maxima[axis] + 1) // 2 if axis else self.tree.find_split_index(minima[0], maxima[0])
        is_upper = members[axis] >= split
        return [CandidateSet.from_members(members[:, half], lower_bounds[half]) for half in (~is_upper, is_upper)]

    def compute_cheap_bound(self, candidates: CandidateSet) -> float:
        return float(candidates.lower_bounds.min())

    def compute_coverage(self, candidates: CandidateSet) -> tuple[Mask, Mask]:
        """Return the union and the intersection of all templates and translations in the box of `candidates`."""
        (first, top, left), (last, bottom, right) = candidates.minima, candidates.maxima
        cluster = self.tree.get_cluster(first, last)
        corner = np.array([top, left]) - self.tree.shape // 2

        def sweep_mask(mask: Mask, combine: np.ufunc) -> Mask:
            swept = _sweep_rows(_sweep_rows(mask, bottom - top, combine).T, right - left, combine).T
            start, stop = corner.clip(0), np.minimum(corner + swept.shape, self._shape)
            coverage = np.zeros(self._shape, bool)
            visible = swept[tuple(map(slice, start - corner, stop - corner, strict=True))]
            coverage[tuple(map(slice, start, stop, strict=True))] = visible
            return coverage

        return sweep_mask(cluster.union, np.logical_or), sweep_mask(cluster.intersection, np.logical_and)

    def compute_cut_bound(self, candidates: CandidateSet, upper_bound: float, minimize: MinimizeAggregate) -> float:
        outline_length = sum(self.tree.get_cluster(candidates.minima[0], candidates.maxima[0]).ambiguity[1:])
        is_ambiguous = sum(self._estimate_ambiguity(candidates)) > MAX_AMBIGUITY_FOR_CUT * outline_length
        if is_ambiguous or len(candidates.lower_bounds) < MIN_CANDIDATES_FOR_CUT:
            return -np.inf
        return minimize(self.aggregate_energy(candidates))

    def aggregate_energy(self, candidates: CandidateSet) -> AggregatedEnergy:
        union, intersection = self.compute_coverage(candidates)
        unary = self._outside_costs.copy()
        unary[..., 0] += intersection * np.int32(self._hamming_cost)
        unary[..., 1] -= union * np.int32(self._hamming_cost)
        templates, rows, columns = candidates.members
        location_costs = 0 if self._location_costs is None else self._location_costs[rows, columns]
        return AggregatedEnergy(unary, int((self._constants[templates] + location_costs).min()))


def _sweep_rows(mask: Mask, max_shift: int, combine: np.ufunc) -> Mask:
    """Combine the copies of `mask` shifted down by 0 to `max_shift` rows, in a logarithmic number of steps."""
    total_shift = 0
    while total_shift < max_shift:
        shift = min(total_shift + 1, max_shift - total_shift)
        padding = np.zeros((shift, mask.shape[1]), bool)
        mask = combine(np.vstack([mask, padding]), np.vstack([padding, mask]))
        total_shift += shift
    return mask
