"""The result of a task, and its JSON report."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from mrfcli.arrays import Array
from mrfcli.assumptions import Assumption
from mrfcli.energy.model import Energy
from mrfcli.energy.solution import Solution
from mrfcli.errors import Message, Option
from mrfcli.runtime.context import is_past_deadline
from mrfcli.solvers.protocol import TIME_LIMIT
from mrfcli.tasks.config import TaskConfig
from mrfcli.version import __version__

TIME_LIMIT_WARNING = "the time limit was exceeded, so this is the best result found so far"


class TaskResult(NamedTuple):
    array: Array  # the output, after any refinement
    solution: Solution
    energy: Energy | str  # the one that `solution` minimizes, or the reason that there is no single one
    details: Mapping[str, Any] = frozendict()  # for the report
    warnings: tuple[str | Message, ...] = ()
    assumptions: Sequence[Assumption] = ()

    def flag_timeout(self) -> TaskResult:
        """Mark the result as not converged if the deadline has passed. Call it last: any step may stop early."""
        if not is_past_deadline():
            return self
        solution = replace(self.solution, converged=False, stop_reason=TIME_LIMIT.reason)
        return self._replace(solution=solution, warnings=(*self.warnings, TIME_LIMIT_WARNING))

    def make_report(
        self, command: str, config: TaskConfig, seconds: float, format_option: Callable[[Option], str], **extra: Any
    ) -> dict[str, Any]:
        solution = self.solution
        report = {
            "command": command,
            "version": __version__,
            "solver": solution.solver,
            "stages": solution.stages,
            "stop_reason": solution.stop_reason,
            "converged": solution.converged,
            "energy": solution.energy,
            "lower_bound": solution.lower_bound,
            "ratio": solution.ratio,
            **solution.details,
            **self.details,
            **extra,
            "assumptions": [assumption._asdict() for assumption in self.assumptions],
            "warnings": [Message(warning).format(format_option) for warning in self.warnings],
            "seconds": round(seconds, 4),
            "config": msgspec.to_builtins(config),
        }
        return {key: to_json_value(value) for key, value in report.items()}


def to_json_value(value: Any) -> Any:
    """Convert `value` recursively to built-in types, with None for NaN and infinity."""
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
