"""The loop that runs a solver. It checks the deadline, records the trace, reports progress and checks feasibility."""

import math
from collections.abc import Callable
from typing import Any

from mrfcli.arrays import Labels
from mrfcli.energy.solution import Solution, TracePoint, describe_stop_reason
from mrfcli.errors import NoSolutionError
from mrfcli.runtime import clock
from mrfcli.runtime.context import get_context, is_past_deadline, report_progress
from mrfcli.solvers.protocol import TIME_LIMIT, Progress, SolverRun, Termination

RepairFunction = Callable[[Labels], Labels]


class SolverDriver:
    """Runs one or more solvers on the same energy, and keeps the best labels and the best lower bound."""

    def __init__(
        self, evaluate: Callable[[Labels], float], repair: RepairFunction | None = None, is_integral: bool = True
    ) -> None:
        """`repair` is applied to labels whose energy is inf. `is_integral` says that all energies are integers."""
        self._evaluate = evaluate
        self._repair = repair
        self._is_integral = is_integral
        self.labels: Labels | None = None
        self.best_energy = math.inf
        self.is_exact = False  # whether the last run solved the original model, with no cost rounded or clamped
        self.lower_bound: float | None = None
        self.details: dict[str, Any] = {}
        self._trace: list[TracePoint] = []
        self._start_time = clock.get_time()

    def run_solver(self, run: SolverRun, keep_labels: bool = True) -> Termination:
        progress = None
        try:
            while True:
                progress = next(run)
                self._record_progress(progress, keep_labels)
                is_optimal = progress.energy is not None and progress.energy == progress.lower_bound
                if is_past_deadline() and not (progress.is_final or is_optimal):
                    break
            termination = TIME_LIMIT
        except StopIteration as end:
            termination = end.value
        self.details.update(termination.details)
        if keep_labels and progress is not None:
            self.is_exact = progress.is_exact
            self.update_incumbent(progress.get_labels(), progress.energy if progress.is_exact else None)
        return termination

    def _record_progress(self, progress: Progress, keep_labels: bool) -> None:
        if progress.lower_bound is not None and (self.lower_bound is None or progress.lower_bound > self.lower_bound):
            self.lower_bound = progress.lower_bound
        energy = progress.energy if keep_labels else None
        if self.labels is not None:
            energy = min(self.best_energy, math.inf if energy is None else energy)
        point = TracePoint(clock.get_time() - self._start_time, progress.stage, energy, self.lower_bound)
        if not self._trace or self._trace[-1][1:] != point[1:]:
            self._trace.append(point)
        if get_context().progress:
            values = {"energy": energy, "bound": self.lower_bound}
            details = ", ".join(f"{name} {value:,.8g}" for name, value in values.items() if value is not None)
            report_progress(progress.stage, progress.fraction_done, details)

    def update_incumbent(self, labels: Labels, value: float | None = None) -> None:
        value = self._evaluate(labels) if value is None else value
        if value == math.inf and self._repair:
            labels = self._repair(labels)
            value = self._evaluate(labels)
        if self.labels is None or value < self.best_energy:
            self.labels, self.best_energy = labels, value

    def build_solution(self, solver: str, termination: Termination) -> Solution:
        if self.labels is None or self.best_energy == math.inf:
            suffix = f" ({termination.reason})" if termination.reason else ""
            raise NoSolutionError(f"solver {solver} found no labeling that avoids every forbidden entry{suffix}")
        energy = self.best_energy
        bound = None if self.lower_bound is None else min(self.lower_bound, energy)
        if self._is_integral and bound is not None and math.ceil(bound) == energy:  # no integer lies between them
            bound = energy
        stages = tuple(dict.fromkeys(point.stage for point in self._trace))
        trace = (*self._trace, TracePoint(clock.get_time() - self._start_time, stages[-1], energy, bound))
        reason = describe_stop_reason(energy, bound, termination.reason, self._is_integral)
        converged, persistent = termination.converged, termination.persistent
        return Solution(self.labels, energy, bound, converged, solver, stages, reason, trace, self.details, persistent)
