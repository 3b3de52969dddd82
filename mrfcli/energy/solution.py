"""The result of minimizing an energy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Labels, Mask

OPTIMALITY_TOLERANCE = 1e-6  # the largest relative gap at which a float energy is reported as optimal


class TracePoint(NamedTuple):
    seconds: float
    stage: str
    energy: float | None
    lower_bound: float | None


@dataclass(frozen=True, repr=False)
class Solution:
    """The result of `minimize`.

    Attributes
    ----------
    labels : int32, in the grid's shape or one per node
    energy : int or float
        The energy of `labels`.
    lower_bound : int, float or None
        No labeling has a lower energy.
    converged : bool
        False if the time limit or the iteration limit stopped the solver.
    solver, stages, stop_reason : str
        The requested solver, the algorithms that ran, and why they stopped.
    trace : tuple of (seconds, stage, energy, lower bound)
    details : mapping
        Statistics that are specific to the solver.
    persistent : mask or None
        Set by qpbo: the nodes whose label is the same in every optimum.
    """

    labels: Labels
    energy: float
    lower_bound: float | None
    converged: bool
    solver: str
    stages: tuple[str, ...]
    stop_reason: str
    trace: tuple[TracePoint, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    persistent: Mask | None = None

    def __repr__(self) -> str:
        summary = f"energy={self.energy!r}, lower_bound={self.lower_bound!r}, labels={self.labels.shape}"
        return f"Solution({summary}, solver={self.solver!r}, stop_reason={self.stop_reason!r})"

    @property
    def ratio(self) -> float | None:
        """energy / lower_bound: the energy is at most this many times the optimum."""
        if self.lower_bound == self.energy:
            return 1.0
        return self.energy / self.lower_bound if self.lower_bound and self.lower_bound > 0 else None


EMPTY_SOLUTION = Solution(np.empty(0, np.int32), 0, 0, True, "", (), "")  # of a part with no data


@dataclass(frozen=True)
class BatchSolution:
    """The result of `minimize_batch`.

    Attributes
    ----------
    labels : int32, (B, *the shape of one model's labels)
    energy : (B,), int64 for integer costs and otherwise float64
    converged : bool
        False if the time limit or the iteration limit stopped the solver on any model.

    Examples
    --------
    >>> mrfcli.minimize_batch([[[[0, 5], [4, 3]]], [[[9, 0], [4, 3]]]], weights=2).energy.tolist()
    [4, 3]
    """

    labels: Labels
    energy: Costs
    converged: bool


def describe_stop_reason(energy: float, bound: float | None, event: str, integral: bool) -> str:
    """Return the stop reason. Only this makes claims about the gap. `event` is any other cause of the stop, or ""."""
    if bound is None:
        return event or "the solver finished, but rounding allows no bound"
    gap = energy - bound
    magnitude = min(abs(energy), abs(bound))
    if gap <= (0 if integral else OPTIMALITY_TOLERANCE * magnitude):
        return "proved optimal"
    if event:
        return event
    if gap < magnitude and energy * bound > 0:
        return f"the energy is within {_round_up(100 * gap / magnitude):g}% of the bound"
    return f"the energy is at most {_round_up(gap):g} above the optimum"


def _round_up(value: float) -> float:
    """Round `value` up to two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit


def merge_solutions(parts: Sequence[Solution], labels: Labels, name: str) -> Solution:
    """Return the solution of a sum of `parts` with disjoint nodes. details[`name`] is their count."""
    energy = sum(part.energy for part in parts)
    bounds = [part.lower_bound for part in parts if part.lower_bound is not None]
    bound = sum(bounds) if len(bounds) == len(parts) else None
    worst = min(parts, key=lambda part: part.converged)
    event = worst.stop_reason if bound is None or not worst.converged else ""
    trace = (TracePoint(sum(part.trace[-1].seconds for part in parts), worst.stages[-1], energy, bound),)
    reason = describe_stop_reason(energy, bound, event, isinstance(energy, int))
    details = {name: len(parts)}
    return Solution(labels, energy, bound, worst.converged, worst.solver, worst.stages, reason, trace, details)
