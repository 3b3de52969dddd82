"""The interface between a solver and `SolverDriver`.

A solver is a generator. It yields `Progress` at least a few times a second and returns a `Termination`. The driver
checks the deadline, records the trace, reports progress, and may abandon the solver after any yield.
"""

from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

from mrfcli.arrays import Costs, Indices, Labels, Mask


class Progress(NamedTuple):
    stage: str
    get_labels: Callable[[], Labels]  # computes the best labeling so far, on demand
    energy: float | None = None
    lower_bound: float | None = None
    fraction_done: float = 0  # an estimate for the progress bar, from 0 to 1
    is_final: bool = False  # the remaining work is negligible, so the deadline does not interrupt it
    is_exact: bool = False  # `energy` is that of the labels in the original model, so they need no evaluation


class Termination(NamedTuple):
    reason: str
    converged: bool = True
    details: Mapping[str, Any] = frozendict()
    optimal: bool = False
    persistent: Mask | None = None
    resume: ResumeFunction | None = None

    def combine_with(self, later: Termination) -> Termination:
        """Return the termination of this stage followed by `later`. A limit reached in this one takes precedence."""
        return later if self.converged else self


SolverRun = Generator[Progress, None, Termination]
StageRun = Generator[Progress, None, tuple[Termination, Progress]]  # also returns the last progress
# Continues from a run's final state after the energy's unary costs were changed in place. It takes the distinct
# edited nodes and their (n, L) costs, and returns None if a restart is better.
ResumeFunction = Callable[[Indices, Costs], SolverRun | None]

# The driver derives the reason for the first two from the final energy and bound.
OPTIMAL = Termination("", optimal=True)
NEAR_BOUND = Termination("")
LOCAL_OPTIMUM = Termination("no move changes a label")
STALLED = Termination("the bound stopped rising")
PASS_LIMIT = Termination("reached the limit on passes", converged=False)
TIME_LIMIT = Termination("reached the time limit", converged=False)


def relay_progress(run: SolverRun, transform: Callable[[Progress], Progress]) -> StageRun:
    """Yield `transform` of each progress of `run`. Return its termination and its last untransformed progress."""
    try:
        while True:
            progress = next(run)
            yield transform(progress)
    except StopIteration as end:
        return end.value, progress


def run_stage(run: SolverRun, reports_energy: bool = True) -> StageRun:
    """Relay `run` as a stage that others follow. Unless it `reports_energy`, omit its energy and lower bound."""

    def filter_progress(progress: Progress) -> Progress:
        return progress if reports_energy else progress._replace(energy=None, lower_bound=None, is_exact=False)

    termination, last_progress = yield from relay_progress(run, filter_progress)
    return termination._replace(resume=None), last_progress  # later stages invalidate its state
