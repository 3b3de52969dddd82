"""The methods of the portfolio, as iterators of time slices. Each primal method starts a slice from the incumbent."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from mrfcli.arrays import Labels
from mrfcli.energy.model import Energy
from mrfcli.runtime.context import get_context, is_past_deadline
from mrfcli.runtime.threads import map_parallel
from mrfcli.solvers.protocol import LOCAL_OPTIMUM, PASS_LIMIT, SolverRun
from mrfcli.solvers.search import annealing
from mrfcli.solvers.search.breakout import run_breakout
from mrfcli.solvers.search.neighborhoods import LargeNeighborhoodSearch
from mrfcli.solvers.search.schedule import PortfolioIncumbent, TimeSlice, TimeSlices
from mrfcli.solvers.search.tables import FactorTables, build_factor_tables, estimate_table_bytes
from mrfcli.solvers.settings import PRESET_EFFORTS, SolverSettings
lazy from mrfcli.solvers.moves.expansion import AlphaExpansion

SEED = 0
CHAIN_COUNT = 2  # independent of the thread count, so that the result is too
WORK_PER_SOLVER_CALL = 300_000  # the overhead of an iteration or a cut
CUT_WORK_PER_ELEMENT = 25  # per edge and per node
MIN_SLICE_WORK, MAX_SLICE_WORK = 4e6, 3e8
SLICE_GROWTH = 0.15  # the work of a search's next slice, as a fraction of all its work so far
MIN_BUCKET_LIMIT, MAX_BUCKET_LIMIT = 2**7, 2**19  # the range of `max_bucket_size`
LARGE_MODEL_NODES = 50_000
MIN_COOLING_RATIO = 12  # annealing's initial temperature over its final one
THOROUGH_WORK_PER_NODE = 10_000  # with this much effort per node, all search strategies run
MIN_SEARCHED_GAP = 0.005  # with less effort, the search stops at this relative gap

type SearchStrategy = Callable[[LargeNeighborhoodSearch, Labels], Labels]


def slice_dual_solver(start_run: Callable[[], SolverRun], iteration_work: float, min_iterations: int) -> TimeSlices:
    """Slice a solver that raises the lower bound. Each slice doubles its iteration count, up to MAX_SLICE_WORK."""
    run = start_run()
    iteration_work += WORK_PER_SOLVER_CALL
    total_iterations = 0
    while True:
        iterations = max(min(total_iterations, int(MAX_SLICE_WORK / iteration_work)), min_iterations)
        termination = None
        try:
            for _ in range(iterations):
                progress = next(run)
                yield None
        except StopIteration as end:
            termination = end.value
        total_iterations += iterations
        yield TimeSlice(iterations * iteration_work, progress.get_labels(), progress.lower_bound, termination)


def slice_expansion(energy: Energy, settings: SolverSettings, incumbent: PortfolioIncumbent) -> TimeSlices:
    """Run one pass of alpha-expansion per slice, or none if the last pass started from the same incumbent."""
    expansion = AlphaExpansion(energy, incumbent.labels)
    cut_work = CUT_WORK_PER_ELEMENT * (energy.weights.size + energy.node_count) + WORK_PER_SOLVER_CALL
    work = energy.label_count * cut_work
    start = None
    for pass_index in range(settings.passes):
        while incumbent.labels is start:
            yield TimeSlice(work)
        expansion.set_labels(start := incumbent.labels)
        yield from (None for _ in expansion.run(1))
        yield TimeSlice(work, expansion.labels, None, PASS_LIMIT if pass_index == settings.passes - 1 else None)


class StochasticSearch:
    """The search strategies and fusion. They share factor tables and chains, both of which are built on first use."""

    def __init__(self, energy: Energy, settings: SolverSettings) -> None:
        self._energy = energy
        self._chains: list[LargeNeighborhoodSearch] = []
        self._work = 0.0
        self.fits_in_memory = estimate_table_bytes(energy) <= get_context().available_bytes / 2
        effort = max(settings.effort, PRESET_EFFORTS["default"]) * 1e9
        self.is_thorough = energy.node_count * THOROUGH_WORK_PER_NODE <= effort

    @cached_property
    def tables(self) -> FactorTables:
        return build_factor_tables(self._energy)

    @cached_property
    def big_m(self) -> float:
        return self.tables.compute_big_m()

    @property
    def _slice_work(self) -> float:
        return min(max(SLICE_GROWTH * self._work, MIN_SLICE_WORK), MAX_SLICE_WORK)

    @property
    def _bucket_limit(self) -> float:
        return min(max(self._slice_work / self._energy.node_count / 8, MIN_BUCKET_LIMIT), MAX_BUCKET_LIMIT)

    def _interpolate_bucket_limit(self, fraction: float) -> float:
        return float(MIN_BUCKET_LIMIT * (self._bucket_limit / MIN_BUCKET_LIMIT) ** fraction)

    def _get_chains(self, labels: Labels) -> list[LargeNeighborhoodSearch]:
        if not self._chains:
            rngs = np.random.default_rng(SEED).spawn(CHAIN_COUNT)
            self._chains = [LargeNeighborhoodSearch(self.tables, labels, self.big_m, rng) for rng in rngs]
        return self._chains

    def evaluate_with_big_m(self, labels: Labels) -> float:
        if not self.fits_in_memory:
            return 0
        return self.tables.evaluate(self.tables.replace_forbidden_labels(labels), self.big_m)

    def fuse_labelings(self, current: Labels, proposal: Labels) -> Labels:
        """Fuse `proposal` into `current`, unless that would build the tables of a large model just for fusion."""
        if not (self._chains or (self.fits_in_memory and self._energy.node_count <= LARGE_MODEL_NODES)):
            return current
        first, second = map(self.tables.replace_forbidden_labels, (current, proposal))
        return self._get_chains(first)[0].fuse_labelings(first, second, self._bucket_limit).reshape(current.shape)

    def iterate_slices(self, incumbent: PortfolioIncumbent, strategy: SearchStrategy) -> TimeSlices:
        """In each slice, run `strategy` on all chains in parallel, and fuse their results."""
        while self.is_thorough or not incumbent.is_gap_within(MIN_SEARCHED_GAP):
            start = self.tables.replace_forbidden_labels(incumbent.labels)
            chains = self._get_chains(start)
            work_before = sum(chain.work for chain in chains)
            results = map_parallel(lambda chain: strategy(chain, start.copy()), chains)  # noqa: B023 (called at once)
            better, worse = sorted(results, key=lambda labels: self.tables.evaluate(labels, self.big_m))
            labels = chains[0].fuse_labelings(better, worse, self._bucket_limit)
            work = (sum(chain.work for chain in chains) - work_before) / CHAIN_COUNT
            self._work += work
            yield TimeSlice(work, labels.reshape(incumbent.labels.shape))
        yield TimeSlice(0, termination=LOCAL_OPTIMUM)

    def run_descent(self, chain: LargeNeighborhoodSearch, labels: Labels, slice_fraction: float = 1) -> Labels:
        """Optimize neighborhoods for `slice_fraction` of a slice, and until they cover 1 / CHAIN_COUNT of the nodes."""
        max_work = chain.work + slice_fraction * self._slice_work
        coverage = 0.0
        while (chain.work < max_work or coverage < 1 / CHAIN_COUNT) and not is_past_deadline():
            coverage += chain.optimize_neighborhood(labels, self._interpolate_bucket_limit(chain.rng.random()))
        return labels

    def anneal_and_descend(self, chain: LargeNeighborhoodSearch, labels: Labels) -> Labels:
        """Anneal from a temperature near a random cost gap, so that a random fraction of the nodes can change."""
        gaps = annealing.sample_cost_gaps(self.tables, labels, self.big_m)
        initial = annealing.sample_cost_scale(gaps, chain.rng) * math.exp(chain.rng.uniform(-1, 0.7))
        final = min(initial / MIN_COOLING_RATIO, float(np.quantile(gaps, 0.15)))
        work = max(self._slice_work, annealing.TEMPERATURE_COUNT * 4.0 * self.tables.unary.size)
        chain.work += work
        labels = annealing.run_annealing(self.tables, labels, (initial, final), work, chain.rng)
        return self.run_descent(chain, labels, 0.4)

    def break_out_and_descend(self, chain: LargeNeighborhoodSearch, labels: Labels) -> Labels:
        gaps = annealing.sample_cost_gaps(self.tables, labels, self.big_m)
        gap = annealing.sample_cost_scale(gaps, chain.rng) / 2
        chain.work += self._slice_work
        labels = run_breakout(self.tables, labels, gap, 2 * float(gaps.max()), self._slice_work, chain.rng)
        return self.run_descent(chain, labels, 0.2)

    def perturb_and_descend(self, chain: LargeNeighborhoodSearch, labels: Labels) -> Labels:
        """Optimize neighborhoods under decaying noise. Unlike single-node moves, these can cross hard constraints."""
        gaps = annealing.sample_cost_gaps(self.tables, labels, self.big_m)
        temperature = annealing.sample_cost_scale(gaps, chain.rng) / 2
        work_before = chain.work
        while (fraction := (chain.work - work_before) / (0.6 * self._slice_work)) < 1 and not is_past_deadline():
            max_bucket_size = self._interpolate_bucket_limit(chain.rng.random() / 2)
            chain.optimize_neighborhood(labels, max_bucket_size, temperature * (1 - fraction))
        return self.run_descent(chain, labels, 0.4)
