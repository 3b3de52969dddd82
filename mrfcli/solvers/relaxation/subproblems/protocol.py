"""The interface between dual decomposition and its subproblems."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices, Labels
from mrfcli.energy.terms.groups import RaggedArray
from mrfcli.runtime.tiling import split_range

SLOTS_PER_TASK = 2048

SubproblemTask = Callable[[Floats, Labels], float]


class SubproblemGroup(NamedTuple):
    """Subproblems of one kind. A *slot* is one node in one subproblem.

    A task takes the group's (slots, L) `unary` costs, writes its slots' optimal `labels`, and returns their energy.
    """

    nodes: Indices  # per slot
    tasks: list[SubproblemTask]


def make_batched_group(slots: RaggedArray, solve: Callable[..., float]) -> SubproblemGroup:
    """Return tasks that call solve(start, stop, unary, labels) on ranges of subproblems, whose nodes are `slots`."""
    slot_stops = [stop for _, stop in split_range(int(slots.indptr[-1]), SLOTS_PER_TASK)]
    bounds = np.unique(np.searchsorted(slots.indptr, [0, *slot_stops])).tolist()
    return SubproblemGroup(slots.members, [partial(solve, start, stop) for start, stop in pairwise(bounds)])
