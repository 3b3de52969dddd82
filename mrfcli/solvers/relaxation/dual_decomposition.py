"""Dual decomposition by projected subgradients (Komodakis et al., 2007), for any terms.

Each edge and term belongs to one subproblem, which the paper calls a slave, and each node's unary costs are split
among its subproblems. The sum of their minima is a lower bound. A step raises a label's cost in the subproblems that
chose it and lowers it in the others, which preserves the sum. Step sizes follow Polyak's rule, with an adaptive target
level, and momentum damps the oscillation.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Indices, Labels
from mrfcli.energy.model import Energy
from mrfcli.energy.terms import Factors
from mrfcli.errors import NoSolutionError
from mrfcli.jit import kernel
from mrfcli.runtime.threads import map_parallel, map_ranges
from mrfcli.solvers import memory
from mrfcli.solvers.moves.local_search import IteratedConditionalModes, run_local_search
from mrfcli.solvers.protocol import NEAR_BOUND, OPTIMAL, PASS_LIMIT, STALLED, Progress, SolverRun, Termination
from mrfcli.solvers.relaxation.subproblems.edges import make_edge_subproblems
from mrfcli.solvers.relaxation.subproblems.terms import make_term_subproblems
from mrfcli.solvers.settings import SolverSettings

STAGE = "dual-decomposition"
MOMENTUM = 0.7
MAX_STALLED_ITERATIONS = 20  # without a higher bound, after which the target increase is halved
MIN_BOUND_INCREASE = 1e-3  # the fraction of the target increase that counts as a higher bound
PRIMAL_RECOVERY_INTERVAL = 10  # in iterations
OPTIMALITY_GAP = 1e-7
FLOAT_ERROR = 1e-12  # the relative error of the sum of the subproblems' minima
DRIFT_PER_SLOT = 1e-13  # relative to the largest step size
NODES_PER_TASK = 4096


class DualState(NamedTuple):
    """A *slot* is one node in one subproblem."""

    indptr: Indices  # node v has slots[indptr[v] : indptr[v + 1]]
    slots: Indices
    unary: Floats  # (slots, L): the dual variables, which sum to each node's unary costs less their minimum
    direction: Floats  # (slots, L)
    slot_labels: Labels  # the subproblems' minimizers
    majority_labels: Labels  # per node


class DualDecomposition:
    def __init__(self, energy: Energy) -> None:
        memory.check_decomposition_memory(energy)
        self.energy = energy
        self._drift = self._max_step_size = 0.0
        groups = make_edge_subproblems(energy)
        groups += [group for term in energy.terms for group in make_term_subproblems(term, energy)]
        nodes = np.concatenate([np.zeros(0, np.int64), *(group.nodes for group in groups)])
        slot_counts = np.bincount(nodes, minlength=energy.node_count)
        unary = energy.get_dense_unary().reshape(energy.node_count, -1).astype(np.float64)
        self.unary_minimum = float(unary.min(1).sum())
        self._state = DualState(
            indptr=np.concatenate([[0], slot_counts.cumsum()]),
            slots=np.argsort(nodes, kind="stable"),
            unary=(unary - unary.min(1, keepdims=True))[nodes] / slot_counts[nodes, None],
            direction=np.zeros((len(nodes), energy.label_count)),
            slot_labels=np.zeros(len(nodes), np.int32),
            majority_labels=unary.argmin(1).astype(np.int32),
        )
        self._tasks: list[Callable[[], float]] = []
        start = 0
        for group in groups:
            slots = slice(start, start + len(group.nodes))
            arrays = self._state.unary[slots], self._state.slot_labels[slots]
            self._tasks += [partial(task, *arrays) for task in group.tasks]
            start = slots.stop

    def minimize_subproblems(self) -> float:
        """Return the dual objective, less the drift that rounding may have caused."""
        return self.unary_minimum + math.fsum(map_parallel(lambda task: task(), self._tasks)) - self._drift

    def update_direction(self) -> tuple[float, int]:
        """Return the squared norm of the new direction, and the number of nodes on which subproblems disagree."""

        def update_range(start: int, stop: int) -> tuple[float, int]:
            return update_subgradients(self._state, np.zeros(self.energy.label_count), start, stop)

        norms, counts = zip(*map_ranges(update_range, self.energy.node_count, NODES_PER_TASK), strict=True)
        return math.fsum(norms), sum(counts)

    def take_step(self, step_size: float) -> None:
        unary, direction = self._state.unary, self._state.direction
        if step_size > 2 * self._max_step_size:  # rounding makes the sums of the dual variables drift in proportion
            self._max_step_size = step_size
            self._drift = DRIFT_PER_SLOT * step_size * len(unary)

        def update_range(start: int, stop: int) -> None:
            add_scaled_direction(unary[start:stop].ravel(), direction[start:stop].ravel(), step_size)

        map_ranges(update_range, len(unary), 4 * NODES_PER_TASK)

    @cached_property
    def _icm(self) -> IteratedConditionalModes:
        return IteratedConditionalModes(self.energy)

    def get_majority_labels(self) -> Labels:
        return self._state.majority_labels.reshape(self.energy.shape).copy()

    def recover_labels(self) -> Labels:
        """Return the majority labels, improved by ICM if that supports all of the energy's terms."""
        labels = self.get_majority_labels()
        supports_icm = all(isinstance(term, Factors) for term in self.energy.terms)
        return self._icm.improve_labels(labels) if supports_icm else labels


@kernel
def update_subgradients(state: DualState, votes: Floats, start: int, stop: int) -> tuple[float, int]:
    """Update the direction and the majority labels of the nodes from `start` to `stop`. `votes` is a work array."""
    indptr, all_slots, _, direction, slot_labels, majority_labels = state
    squared_norm = 0.0
    disagreement_count = 0
    for node in range(start, stop):
        slots = all_slots[indptr[node] : indptr[node + 1]]
        for label in range(len(votes)):
            votes[label] = 0
        for slot in slots:
            votes[slot_labels[slot]] += 1
        for slot in slots:
            if votes[slot_labels[slot]] > votes[majority_labels[node]]:
                majority_labels[node] = slot_labels[slot]
            for label in range(len(votes)):
                value = MOMENTUM * direction[slot, label] + (label == slot_labels[slot]) - votes[label] / len(slots)
                direction[slot, label] = value if abs(value) > 1e-9 else 0  # avoids slow subnormal numbers
                squared_norm += value * value
        disagreement_count += votes[majority_labels[node]] < len(slots)
    return squared_norm, disagreement_count


@kernel
def add_scaled_direction(unary: Floats, direction: Floats, step_size: float) -> None:
    for index in range(len(unary)):
        unary[index] += step_size * direction[index]


class SubgradientAscent:
    """The best `labels`, their energy `value`, the best `bound`, and the control of the step size."""

    def __init__(self, decomposition: DualDecomposition, start: Labels | None) -> None:
        self._decomposition = decomposition
        self.labels = decomposition.get_majority_labels() if start is None else start
        self.value = decomposition.energy.evaluate(self.labels)
        self.bound = -math.inf
        self._target_increase = math.inf  # Polyak's target level is this far above `bound`
        self._stalled_iterations = 0
        self._initial_gap = 0.0

    @property
    def _energy_scale(self) -> float:
        """The magnitude to which tolerances are relative. A constant in the unary costs does not change it."""
        return max(abs(self.bound - self._decomposition.unary_minimum), self._initial_gap)

    @property
    def _gap(self) -> float:
        return self.value - self.bound if self.value < math.inf else self._energy_scale or 1.0

    @property
    def _rounding_error(self) -> float:
        return FLOAT_ERROR * (abs(self.bound) + self._energy_scale)

    def _update_bound(self, dual: float) -> None:
        """Keep `dual` if it is the highest bound, and lower the target level if the bound has stalled."""
        min_increase = MIN_BOUND_INCREASE * min(self._target_increase, self.value - dual, abs(dual) + 1)
        self._stalled_iterations = 0 if dual > self.bound + min_increase else self._stalled_iterations + 1
        self.bound = max(self.bound, dual)
        self._initial_gap = self._initial_gap or min(self._gap, self._energy_scale or self._gap)
        self._target_increase = min(self._target_increase, self._gap)
        if self._stalled_iterations >= MAX_STALLED_ITERATIONS:
            self._stalled_iterations = 0
            self._target_increase /= 2

    def _check_termination(self, tolerance: float) -> Termination | None:
        max_gap = tolerance * self._energy_scale / 10
        if isinstance(self.value, int):
            if self._gap + self._rounding_error < 1 and self._target_increase <= max(max_gap, self._rounding_error):
                return OPTIMAL
        elif self._gap <= OPTIMALITY_GAP * self._energy_scale + self._rounding_error:
            return OPTIMAL
        if self._gap <= max_gap:
            return NEAR_BOUND
        return STALLED if self._target_increase <= max_gap / 10 else None

    def run(self, iterations: int, tolerance: float) -> SolverRun:
        decomposition = self._decomposition
        for iteration in range(iterations):
            if (dual := decomposition.minimize_subproblems()) == math.inf:
                raise NoSolutionError("every labeling is forbidden")
            squared_norm, disagreement_count = decomposition.update_direction()
            if not disagreement_count or iteration % PRIMAL_RECOVERY_INTERVAL == 0:
                labels = decomposition.recover_labels()
                if (value := decomposition.energy.evaluate(labels)) < self.value:
                    self.labels, self.value = labels, value
            self._update_bound(dual)
            fraction_done = min(tolerance * self._energy_scale / max(self._target_increase, 1e-300), 1) ** 0.3
            yield Progress(STAGE, self.labels.copy, self.value, self.bound - self._rounding_error, fraction_done)
            if (termination := self._check_termination(tolerance)) or not squared_norm:
                return termination or STALLED
            decomposition.take_step((self.bound + self._target_increase - dual) / squared_norm)
        return PASS_LIMIT


def run_dual_decomposition(energy: Energy, settings: SolverSettings, start: Labels | None = None) -> SolverRun:
    """Maximize the dual bound, then improve the recovered labels. The result is `start` if none of them is better."""
    ascent = SubgradientAscent(DualDecomposition(energy), start)
    termination: Termination = yield from ascent.run(settings.iterations, settings.tolerance)
    if not termination.optimal and ascent.labels is not start:
        yield from run_local_search(energy, settings, ascent.labels)
    return termination
