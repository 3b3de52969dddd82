"""Branch-and-MinCut (Lempitsky et al., 2008): minimize over many binary energies that share their edges.

A set of candidates is bounded by one cut on its aggregated energy, in which every cost is the minimum over the
members. The search is best first, and prunes the sets whose bound is not below the incumbent's energy. One network
serves all cuts, and reuses its flow from each to the next.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mrfcli.arrays import Costs, Mask
from mrfcli.energy.model import Energy
from mrfcli.energy.quantization.integer import quantize_energy
from mrfcli.energy.solution import Solution
from mrfcli.solvers.cuts.binary import BinaryCut
from mrfcli.solvers.driver import SolverDriver
from mrfcli.solvers.protocol import OPTIMAL, PASS_LIMIT, Progress, SolverRun, Termination

MAX_OPEN_SETS = 200_000  # while the heap is this large, the search is depth first
MAX_ALTERNATIONS = 20


class AggregatedEnergy(NamedTuple):
    unary: Costs  # (H, W, 2) integers
    constant: int


MinimizeAggregate = Callable[[AggregatedEnergy], float]  # by a cut


class CandidateFamily[Set](Protocol):
    """Sets of candidates. A singleton cannot be split, and its aggregated energy is its member's energy."""

    candidate_count: int

    def choose_initial_candidate(self) -> Set: ...

    def fit_candidate(self, mask: Mask, /) -> Set:
        """Return a single candidate that fits the segmentation `mask`."""

    def make_root_set(self, upper_bound: float, /) -> Set | None:
        """Return every candidate whose energy may be below `upper_bound`."""

    def split_set(self, candidates: Set, /) -> Sequence[Set]: ...

    def compute_cheap_bound(self, candidates: Set, /) -> float:
        """Return a lower bound that needs no cut."""

    def compute_cut_bound(self, candidates: Set, upper_bound: float, minimize: MinimizeAggregate, /) -> float:
        """Return a tighter lower bound from cuts. It may be -inf if the cuts would not reach `upper_bound`."""

    def aggregate_energy(self, candidates: Set, /) -> AggregatedEnergy: ...


class Incumbent[Set](NamedTuple):
    value: float
    candidate: Set
    mask: Mask


class BranchAndMinCut[Set]:
    def __init__(self, edges: Energy, family: CandidateFamily[Set]) -> None:
        """`edges` has two labels, integer weights and the Potts distance. Its unary costs are ignored."""
        self.edges = edges
        self.family = family
        self.cut_count = 0
        self._binary = BinaryCut(edges.topology, quantize_energy(edges), edges.get_dense_unary())
        self.incumbent = self._evaluate_candidate(family.choose_initial_candidate())

    def minimize_aggregate(self, aggregate: AggregatedEnergy) -> float:
        self.cut_count += 1
        self._binary.replace_unary(aggregate.unary)
        for _ in self._binary.cut.solve_in_steps():
            pass
        return aggregate.constant + self._binary.unary_minima.total + self._binary.compute_minimum()

    def _evaluate_candidate(self, candidate: Set) -> Incumbent[Set]:
        value = self.minimize_aggregate(self.family.aggregate_energy(candidate))
        return Incumbent(value, candidate, self._binary.cut.get_source_side())

    def build_incumbent_energy(self) -> Energy:
        """Return the incumbent's energy, with its constant added to the first pixel."""
        unary, constant = self.family.aggregate_energy(self.incumbent.candidate)
        unary = unary.astype(np.int64)
        unary[0, 0] += constant
        return self.edges.replace(unary=unary)

    def _make_progress(self, stage: str, bound: float | None = None, fraction_done: float = 0) -> Progress:
        return Progress(stage, lambda: self.incumbent.mask.astype(np.int32), self.incumbent.value, bound, fraction_done)

    def run_alternation(self) -> SolverRun:
        """Alternate between the best candidate for the mask and the best mask for the candidate."""
        for _ in range(MAX_ALTERNATIONS):
            yield self._make_progress("alternate")
            result = self._evaluate_candidate(self.family.fit_candidate(self.incumbent.mask))
            if result.value >= self.incumbent.value:
                return Termination("alternating gains nothing more")
            self.incumbent = result
        return PASS_LIMIT

    def run_branch_and_bound(self) -> SolverRun:
        yield from self.run_alternation()
        root = self.family.make_root_set(self.incumbent.value)
        tie_breakers = itertools.count(0, -1)  # the newest set first
        # Entries are (bound, tie breaker, whether the bound is from the set's own cut, set).
        heap = [] if root is None else [(self.family.compute_cheap_bound(root), next(tie_breakers), False, root)]
        stack: list[tuple[float, int, bool, Set]] = []
        root_bound = heap[0][0] if heap else 0
        while stack or (heap and heap[0][0] < self.incumbent.value):
            min_bound = min(entry[0] for entry in (*heap[:1], *stack))
            yield self._make_progress("branch-and-mincut", *self._measure_progress(min_bound, root_bound))
            entry = stack.pop() if stack else heapq.heappop(heap)
            for bound, is_cut_bound, candidates in self._expand_set(entry[0], *entry[2:]):
                if bound < self.incumbent.value and len(heap) < MAX_OPEN_SETS:
                    heapq.heappush(heap, (bound, next(tie_breakers), is_cut_bound, candidates))
                elif bound < self.incumbent.value:
                    stack.append((bound, 0, is_cut_bound, candidates))
        yield self._make_progress("branch-and-mincut", self.incumbent.value)
        return OPTIMAL

    def _measure_progress(self, bound: float, root_bound: float) -> tuple[float | None, float]:
        """Return the lower bound to report, and the fraction of the root's gap that `bound` closes."""
        if root_bound == -math.inf:
            return None, 0
        return int(min(bound, self.incumbent.value)), (bound - root_bound) / max(self.incumbent.value - root_bound, 1)

    def _expand_set(self, bound: float, is_cut_bound: bool, candidates: Set) -> list[tuple[float, bool, Set]]:
        """Return `candidates` with its cut bound if that is new and tighter, or else its subsets."""
        subsets = self.family.split_set(candidates)
        if not subsets:
            self.incumbent = min(self.incumbent, self._evaluate_candidate(candidates), key=lambda result: result.value)
        elif not is_cut_bound:
            cut_bound = self.family.compute_cut_bound(candidates, self.incumbent.value, self.minimize_aggregate)
            if cut_bound > bound:
                return [(cut_bound, True, candidates)]
        return [(max(bound, self.family.compute_cheap_bound(subset)), False, subset) for subset in subsets]

    def solve(self, exact: bool) -> Solution:
        driver = SolverDriver(lambda labels: self.build_incumbent_energy().evaluate(labels))
        termination = driver.run_solver(self.run_branch_and_bound() if exact else self.run_alternation())
        gap = None if driver.lower_bound is None else driver.best_energy - driver.lower_bound
        driver.details |= {"candidates": self.family.candidate_count, "cuts": self.cut_count, "gap": gap}
        return driver.build_solution("branch-and-mincut" if exact else "alternate", termination)
