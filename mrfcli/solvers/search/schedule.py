"""Schedule the time slices of several methods, and keep the best labeling and lower bound that any of them finds.

The next slice goes to the method with the least work since its last improvement. A fraction of its total work is added,
so that no method starves. The schedule ends when the gap is closed, or when every method has run and `effort` was spent
since the last significant improvement. Work is counted in steps, never in seconds, so results are reproducible.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mrfcli.arrays import Labels
from mrfcli.energy.model import Energy
from mrfcli.energy.solution import OPTIMALITY_TOLERANCE
from mrfcli.solvers.protocol import NEAR_BOUND, Progress, SolverRun, Termination
from mrfcli.solvers.settings import SolverSettings

TOTAL_WORK_WEIGHT = 0.25
MIN_GAP_REDUCTION = 0.05  # a higher bound is significant if it closes this fraction of the gap,
MAX_BOUNDING_EFFORT_FACTOR = 10  # and its method has done at most this multiple of the effort
NO_IMPROVEMENT = Termination("")  # the driver reports the remaining gap


class TimeSlice(NamedTuple):
    work: float
    labels: Labels | None = None
    bound: float | None = None
    termination: Termination | None = None  # set in a method's last slice


type TimeSlices = Iterator[TimeSlice | None]  # None lets the driver check the deadline within a slice


@dataclass
class ScheduledMethod:
    stage: str
    slices: TimeSlices
    priority_weight: float = 1  # a method with a higher one is scheduled less often
    next_work: float = 0  # the estimated work of the next slice
    total_work: float = 0
    work_since_improvement: float = 0
    is_due: bool = True  # it has not run since the last significant improvement

    def compute_priority(self) -> float:
        work = self.work_since_improvement + self.next_work + TOTAL_WORK_WEIGHT * self.total_work
        return self.priority_weight * work

    def record_slice(self, work: float) -> None:
        self.total_work += work
        self.work_since_improvement += work
        self.next_work = work
        self.is_due = False


class PortfolioIncumbent:
    """The best labels and bound so far. `penalize` ranks infeasible labelings; `fuse` improves its first argument."""

    def __init__(
        self, energy: Energy, labels: Labels, penalize: Callable[[Labels], float], fuse: Callable[..., Labels]
    ) -> None:
        self._energy = energy
        self._penalize = penalize
        self._fuse = fuse
        self._unary_minimum = float(energy.get_dense_unary().min(-1).sum(dtype=float))
        self.labels, self._rank = labels, self._compute_rank(labels)
        self.bound: float | None = None

    def _compute_rank(self, labels: Labels) -> tuple[float, float]:
        value = self._energy.evaluate(labels)
        return value, self._penalize(labels) if value == math.inf else 0

    @property
    def value(self) -> float:
        return self._rank[0]

    @property
    def gap(self) -> float:
        return math.inf if self.bound is None else self.value - self.bound

    @property
    def energy_scale(self) -> float:
        """The magnitude to which tolerances are relative. A constant in the unary costs does not inflate it."""
        return min(abs(self.value), abs(self.value - self._unary_minimum))

    def is_gap_within(self, tolerance: float) -> bool:
        is_proven = self._energy.is_integral and self.gap < 0.999
        return self.value < math.inf and (self.gap <= tolerance * self.energy_scale or is_proven)

    def update_bound(self, bound: float | None) -> bool:
        """Keep `bound` if it is higher, and return whether that reduced the gap significantly."""
        old_gap = self.gap
        if bound is not None and (self.bound is None or bound > self.bound):
            self.bound = bound
        return self.gap < (1 - MIN_GAP_REDUCTION) * old_gap

    def update_labels(self, labels: Labels | None, tolerance: float) -> bool:
        """Fuse `labels` with the incumbent, and return whether the energy or the penalty fell significantly."""
        old_value, old_penalty = self._rank
        if labels is not None and (labels != self.labels).any():
            worse = labels
            if (rank := self._compute_rank(labels)) < self._rank:
                worse = self.labels
                self.labels, self._rank = labels, rank
            fused = self._fuse(self.labels, worse)
            if fused is not self.labels and (rank := self._compute_rank(fused)) < self._rank:
                self.labels, self._rank = fused, rank
        if self.value == math.inf:
            return self._rank[1] < old_penalty / 1.01
        return old_value - self.value > tolerance * self.energy_scale

    def make_progress(self, stage: str, fraction_done: float = 0) -> Progress:
        value = self.value if self.value < math.inf else None
        return Progress(stage, self.labels.copy, value, self.bound, min(fraction_done, 1))


def run_schedule(best: PortfolioIncumbent, methods: Sequence[ScheduledMethod], settings: SolverSettings) -> SolverRun:
    active = list(methods)
    effort = settings.effort * 1e9
    stalled_work = 0.0  # of all methods, since the last significant improvement
    termination = NO_IMPROVEMENT
    while not best.is_gap_within(max(settings.tolerance / 10, OPTIMALITY_TOLERANCE / 10)):
        runnable = [method for method in active if method.is_due or stalled_work + method.next_work < effort]
        if not runnable:
            return termination
        method = min(runnable, key=ScheduledMethod.compute_priority)
        while (time_slice := next(method.slices)) is None:
            yield best.make_progress(method.stage, stalled_work / effort if effort else 0)
        method.record_slice(time_slice.work)
        stalled_work += time_slice.work
        has_higher_bound = best.update_bound(time_slice.bound)
        has_lower_energy = best.update_labels(time_slice.labels, settings.tolerance)
        if has_lower_energy or (has_higher_bound and method.total_work <= MAX_BOUNDING_EFFORT_FACTOR * effort):
            method.work_since_improvement = stalled_work = 0
            for due_method in active if has_lower_energy else [method]:
                due_method.is_due = True
        if time_slice.termination is not None:
            active.remove(method)
            termination = termination if time_slice.termination.converged else time_slice.termination
        if time_slice.work:
            progress = best.make_progress(method.stage, stalled_work / effort if effort else 0)
            yield progress._replace(is_final=best.is_gap_within(OPTIMALITY_TOLERANCE))
    return NEAR_BOUND._replace(optimal=best.is_gap_within(OPTIMALITY_TOLERANCE))
