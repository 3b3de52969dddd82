"""The one policy for what an input does not state, such as its axes, its nodata value or the meaning of its numbers.

1. What the user or the file states decides. The caller checks that first.
2. Otherwise `choose_reading` infers it, where the evidence is plain, and records an assumption for the report.
3. Otherwise it raises an error that names the readings and the config key that chooses among them.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from mrfcli.errors import InputError, Option, join_text


class Assumption(NamedTuple):
    key: str  # the config key that overrules it
    value: object  # what was inferred, as that key would state it
    reason: str  # the input and the evidence


_assumptions: ContextVar[list[Assumption] | None] = ContextVar("assumptions", default=None)


@contextmanager
def collect_assumptions() -> Iterator[list[Assumption]]:
    """Yield a list that holds, after the block, its distinct assumptions in an order independent of the threads."""
    assumptions: list[Assumption] = []
    token = _assumptions.set(assumptions)
    try:
        yield assumptions
    finally:
        _assumptions.reset(token)
        assumptions[:] = sorted({repr(assumption): assumption for assumption in assumptions}.values(), key=repr)


def record_assumption(key: str, value: object, reason: str) -> None:
    if (assumptions := _assumptions.get()) is not None:
        assumptions.append(Assumption(key, value, reason))


def choose_reading[Reading](key: str, evidence: Mapping[Reading, float], reason: str, min_margin: float = 1) -> Reading:
    """Return the reading whose `evidence` exceeds every other one's by `min_margin`, and record it under `key`.

    `evidence` has the readings that are possible. `reason` names the input and what was observed in it.
    """
    best = max(evidence, key=evidence.__getitem__)
    plausible = [reading for reading, score in evidence.items() if score > evidence[best] - min_margin]
    if len(plausible) > 1:
        options = join_text(" or ", [t"{Option(key, reading)}" for reading in plausible])
        raise InputError(t"{reason}, which is ambiguous; give {options}")
    record_assumption(key, best, reason)
    return best
