"""A color prior in which each label's GMM is any non-empty subset of the Gaussian components fitted to the image."""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Floats, Mask
from mrfcli.solvers.cuts.branch_and_mincut import AggregatedEnergy, MinimizeAggregate
from mrfcli.tasks.segment.data_terms.gmm import GaussianMixture, Palette

MAX_RELATIVE_NLL = 40.0  # in nats above a color's most likely component
MAX_UNDECIDED_FOR_CUT = 3  # with more undecided memberships, a cut rarely prunes the set
MAX_CACHED_TABLES = 1000
HARD_CONSTRAINT_COST = 1 << 20  # a larger difference of base costs fixes a pixel's label


class ComponentSubsets(NamedTuple):
    """The subsets that contain all `included` components and any `undecided` ones. Both fields are bit masks."""

    included: int
    undecided: int = 0


SubsetPair = tuple[ComponentSubsets, ComponentSubsets]  # a set of candidates: (background, object)


class MixtureFamily:
    def __init__(self, palette: Palette, mixture: GaussianMixture, base_costs: Costs, cost_per_nat: float) -> None:
        """The (H, W, 2) `base_costs` are common to all candidates. Components are renumbered by descending weight."""
        self._palette = palette
        self._base_costs = base_costs
        self._base_bound = int(base_costs.min(2).sum(dtype=np.int64))
        self._cost_per_nat = cost_per_nat
        order = np.argsort(-mixture.weights, kind="stable")
        self._weights = mixture.weights[order]
        relative_nll = mixture.component_costs[order] - mixture.component_costs.min(0)
        self._densities = np.exp(-np.minimum(relative_nll, MAX_RELATIVE_NLL))
        self._components_by_density = np.argsort(-self._densities, 0, kind="stable")
        self._all_components = (1 << len(order)) - 1
        self.candidate_count = self._all_components**2
        self._tables: dict[ComponentSubsets, Costs] = {}
        object_gain = (base_costs[..., 0].astype(np.int64) - base_costs[..., 1]) // HARD_CONSTRAINT_COST
        is_background, is_object = object_gain < -1, object_gain > 0
        self._histograms = [*map(palette.compute_histogram, (is_background, is_object, ~is_background & ~is_object))]

    def _compute_cost_table(self, subsets: ComponentSubsets) -> Costs:
        """Return each color's minimum cost over `subsets`: add components by density while they raise the mean."""
        if subsets not in self._tables:
            bits = 1 << np.arange(len(self._weights))
            included, undecided = (self._weights * (bits & mask > 0) for mask in subsets)
            density_sum: Floats = (included[:, None] * self._densities).sum(0)
            weight_sum = np.full_like(density_sum, included.sum())
            for component in self._components_by_density if subsets.undecided else ():
                density = np.take_along_axis(self._densities, component[None], 0)[0]
                weight = undecided[component] * (density * weight_sum >= density_sum)
                density_sum += weight * density
                weight_sum += weight
            if len(self._tables) > MAX_CACHED_TABLES:
                self._tables.clear()
            costs = np.log(weight_sum / density_sum) * self._cost_per_nat
            self._tables[subsets] = np.floor(costs + 0.5 + 1e-9).astype(np.int32)
        return self._tables[subsets]

    def choose_initial_candidate(self) -> SubsetPair:
        *fixed, free = self._histograms
        background, foreground = (self._select_components(counts if counts.any() else free) for counts in fixed)
        return background, foreground

    def fit_candidate(self, mask: Mask) -> SubsetPair:
        background, foreground = map(self._palette.compute_histogram, (~mask, mask))
        return self._select_components(background), self._select_components(foreground)

    def _select_components(self, histogram: Floats) -> ComponentSubsets:
        """Add or remove one component at a time until the cost of `histogram` is a local minimum."""
        current = ComponentSubsets(self._all_components)
        while True:
            toggled = (current.included ^ 1 << index for index in range(len(self._weights)))
            neighbors = [ComponentSubsets(included) for included in toggled if included]
            best = min([current, *neighbors], key=lambda subset: (histogram * self._compute_cost_table(subset)).sum())
            if best == current:
                return best
            current = best

    def make_root_set(self, upper_bound: float) -> SubsetPair:
        return ComponentSubsets(0, self._all_components), ComponentSubsets(0, self._all_components)

    def split_set(self, candidates: SubsetPair) -> list[SubsetPair]:
        """Branch on the undecided component with the largest weight, which is the lowest bit."""
        lowest_bits = [(bits & -bits, label) for label, (_, bits) in enumerate(candidates) if bits]
        if not lowest_bits:
            return []
        bit, label = min(lowest_bits)
        included, undecided = candidates[label]
        branches = ComponentSubsets(included | bit, undecided ^ bit), ComponentSubsets(included, undecided ^ bit)
        return [(candidates[0], branch) if label else (branch, candidates[1]) for branch in branches if any(branch)]

    def compute_cheap_bound(self, candidates: SubsetPair) -> float:
        background, foreground = map(self._compute_cost_table, candidates)
        tables = background, foreground, np.minimum(background, foreground)
        color_bound = sum((counts * table).sum() for counts, table in zip(self._histograms, tables, strict=True))
        return int(color_bound) + self._base_bound

    def compute_cut_bound(self, candidates: SubsetPair, upper_bound: float, minimize: MinimizeAggregate) -> float:
        if sum(subsets.undecided.bit_count() for subsets in candidates) > MAX_UNDECIDED_FOR_CUT:
            return -np.inf
        return minimize(self.aggregate_energy(candidates))

    def aggregate_energy(self, candidates: SubsetPair) -> AggregatedEnergy:
        table = np.stack(list(map(self._compute_cost_table, candidates)), 1)
        return AggregatedEnergy(table.take(self._palette.bins, 0) + self._base_costs, 0)

    def describe_candidate(self, candidate: SubsetPair) -> dict[str, list[int]]:
        return {
            name: [index for index in range(len(self._weights)) if subset.included >> index & 1]
            for name, subset in zip(("background", "object"), candidate, strict=True)
        }
