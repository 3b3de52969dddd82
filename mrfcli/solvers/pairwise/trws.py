"""TRW-S, sequential tree-reweighted message passing: any pairwise energy, with a nondecreasing lower bound."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Costs, Indices, Labels, Mask, allocate_aligned_zeros
from mrfcli.energy.model import Energy
from mrfcli.runtime.context import is_past_deadline
from mrfcli.runtime.threads import map_parallel
from mrfcli.runtime.tiling import split_range
from mrfcli.solvers.pairwise import trws_kernels as kernels
from mrfcli.solvers.pairwise.layout import Ranges, is_single_node
from mrfcli.solvers.pairwise.packed import PackedEnergy
from mrfcli.solvers.protocol import NEAR_BOUND, OPTIMAL, PASS_LIMIT, STALLED, Progress, SolverRun, Termination
from mrfcli.solvers.settings import SolverSettings

# By the number of nodes in a block: the radius from which the lower envelope of parabolas is faster than BANDED.
MIN_PARABOLAS_RADIUS = {1: 4, 32: 96}
FINE_SCALE = 16  # with coarser messages, rounding lowers the bound
OPERATIONS_PER_CALL = 1 << 25  # between kernel calls, Python handles Ctrl-C and the deadline
MIN_PARALLEL_CELLS = 1 << 17  # of a sweep; with fewer, the thread overhead exceeds the speedup
NO_MARKS = kernels.CandidateMarks(np.zeros(0, np.uint8), 0, 0)


class SweepTask(NamedTuple):
    """A part or a separator, which one thread sweeps."""

    ranges: Ranges  # one per kernel call
    scratch: kernels.MessageScratch


def choose_message_method(packed: PackedEnergy) -> int:
    distance, label_count = packed.model.distance, packed.blocks.label_count
    if distance.power and not distance.radius:
        return kernels.POTTS
    if distance.power == 1:
        return kernels.LINEAR
    if distance.power == 2 and distance.radius >= MIN_PARABOLAS_RADIUS[packed.blocks.lanes.width]:
        max_edge_cost = int(packed.model.weights.max(initial=0)) * distance.slope * label_count**2
        if (max_edge_cost + 8 * packed.costs.ceiling) * label_count < 2**62:  # the hull's products fit in int64
            return kernels.PARABOLAS
    return kernels.BANDED


def allocate_scratch(packed: PackedEnergy) -> kernels.MessageScratch:
    blocks, dtype = packed.message_blocks, packed.dtype
    belief, cavity_cost = (allocate_aligned_zeros(blocks.row_count * blocks.lanes.width, dtype) for _ in range(2))
    lane_indices = np.arange(blocks.lanes.width, dtype=dtype)
    max_value = (1 << (8 * dtype.itemsize - 1)) - 1
    hull = np.empty(blocks.row_count + 16, np.int64)  # and `fraction`, whose cache line no other thread may share
    return kernels.MessageScratch(belief, cavity_cost, hull, lane_indices, hull[-8:], max_value)


def list_all_rows(packed: PackedEnergy) -> kernels.VisitedRows:
    row_count = packed.message_blocks.row_count
    return kernels.VisitedRows(np.arange(row_count), np.array([0, row_count]), 0)


def measure_convergence(bounds: list[int], stall_threshold: float) -> tuple[bool, float]:
    """Return whether `bounds`, 0 and then one per iteration, have stalled, and the estimated fraction of the work."""
    iteration = len(bounds) - 1
    window = max(iteration // 4, 1)
    increase = bounds[-1] - bounds[-1 - window]
    min_increase = stall_threshold * window * max(bounds[-1], 0)
    fraction_done = min(min_increase / max(increase, 1), 1) ** 0.5  # the increase decays as 1 / iteration^2
    return iteration > 2 and increase <= min_increase, fraction_done


class TRWS:
    def __init__(self, packed: PackedEnergy) -> None:
        self.packed = packed
        self.bound = 0
        self.labels: Costs = packed.make_zero_labels()  # the best so far
        self.energy: int | None = None  # of `labels`
        self._decoded_labels = packed.make_zero_labels()
        self._is_decoded = False
        self._method = choose_message_method(packed)
        self._visited = list_all_rows(packed)
        blocks, layout = packed.message_blocks, packed.layout
        window = 1 if self._method == kernels.LINEAR else min(2 * packed.model.distance.radius + 1, blocks.label_count)
        max_blocks = OPERATIONS_PER_CALL * len(blocks.node) // max(len(blocks.edge) * blocks.label_count * window, 1)

        def make_task(first: int, end: int) -> SweepTask:
            ranges = [(first + start, first + stop) for start, stop in split_range(end - first, max_blocks)]
            return SweepTask(ranges, allocate_scratch(packed))

        self._parts = [make_task(*part) for part in layout.parts]
        separator_blocks = layout.parts[0][0]
        is_parallel = separator_blocks * packed.blocks.lanes.width * blocks.label_count >= MIN_PARALLEL_CELLS
        separators = layout.separators if is_parallel or not separator_blocks else [(0, separator_blocks)]
        self._separators = [make_task(*separator) for separator in separators]

    def _sweep_task(
        self, directions: tuple[bool, ...], marks: kernels.CandidateMarks, is_bounding: bool, task: SweepTask
    ) -> int:
        """Return the last sweep's contribution to the bound. Past the deadline it is incomplete, and so not a bound."""
        arguments = self.packed.message_blocks, self.packed.model, task.scratch, self._visited
        for forward in directions:
            bound = 0
            for start, stop in task.ranges if forward else reversed(task.ranges):
                if not is_past_deadline():
                    bound += kernels.sweep_blocks(*arguments, marks, start, stop, forward, self._method, is_bounding)
        return bound

    def run_iteration(self, is_bounding: bool = True, marks: kernels.CandidateMarks = NO_MARKS) -> int:
        """Run a forward and a backward sweep. Return their bound, which is only an estimate unless `is_bounding`.

        A bounding iteration visits all labels again, after `prune_labels`.
        """
        if is_bounding and self._visited.tile_stride:
            self._visited = list_all_rows(self.packed)
        if self._separators:
            map_parallel(partial(self._sweep_task, (True,), marks, is_bounding), self._separators)
            bound = sum(map_parallel(partial(self._sweep_task, (True, False), marks, is_bounding), self._parts))
            bound += sum(map_parallel(partial(self._sweep_task, (False,), marks, is_bounding), self._separators))
        else:
            bound = self._sweep_task((True, False), marks, is_bounding, self._parts[0])
        if is_bounding and not is_past_deadline():
            self.bound = max(self.bound, bound)
        self._is_decoded = False
        return bound

    def prune_labels(self, candidates: Mask) -> None:
        """Let the sweeps of a grid, and decoding, visit only the `candidates`[label, tile]."""
        if self._method in (kernels.POTTS, kernels.LINEAR) and not is_single_node(self.packed.blocks.lanes):
            indptr = np.concatenate([[0], candidates.sum(0).cumsum()])
            self._visited = kernels.VisitedRows(candidates.T.nonzero()[1].copy(), indptr, 1)

    def _decode(self, task: SweepTask) -> int:
        arguments = self.packed.message_blocks, self.packed.model, task.scratch, self._visited, self._decoded_labels
        return sum(kernels.decode_labels(*arguments, start, stop) for start, stop in task.ranges)

    def update_labels(self) -> None:
        """Decode a labeling from the messages, and keep it if it is the best so far."""
        if not self._is_decoded:
            self._is_decoded = True
            energy = sum(sum(map_parallel(self._decode, tasks)) for tasks in (self._separators, self._parts) if tasks)
            if self.energy is None or energy <= self.energy:
                self.energy = energy
                self.labels, self._decoded_labels = self._decoded_labels, self.labels

    def get_best_labels(self) -> Labels:
        self.update_labels()
        return self.packed.unpack_labels(self.labels)

    def make_progress(self, fraction_done: float) -> Progress:
        energy = None if self.energy is None else self.packed.dequantize_energy(self.energy)
        return Progress("trws", self.get_best_labels, energy, self.packed.dequantize_bound(self.bound), fraction_done)

    def check_gap(self, max_gap: float) -> Termination | None:
        if self.energy is None:
            return None
        if self.packed.dequantize_energy(self.energy) <= self.packed.dequantize_energy(self.bound):
            return OPTIMAL
        return NEAR_BOUND if self.energy - self.bound <= max_gap * self.bound else None

    def run(self, iterations: int, max_gap: float, stall_threshold: float) -> SolverRun:
        """Iterate until the gap is within `max_gap`, or the bound increases by at most `stall_threshold` per iteration.

        Both are fractions of the bound above the sum of the unary minima, so adding a constant changes no result.
        """
        next_decode = 1 if max_gap >= 1 else 2
        bounds = [0]
        for iteration in range(1, iterations + 1):
            self.run_iteration()
            bounds.append(self.bound)
            is_stalled, fraction_done = measure_convergence(bounds, stall_threshold)
            if iteration in (next_decode, iterations) or is_stalled:
                next_decode += max(iteration // 2, 2)
                self.update_labels()
            yield self.make_progress(fraction_done)
            if termination := self.check_gap(max_gap):
                return termination
            if is_stalled:
                return STALLED
        return PASS_LIMIT


def run_trws(energy: Energy, settings: SolverSettings) -> SolverRun:
    return _run_from_stored_messages(PackedEnergy(energy, min_scale=FINE_SCALE), settings)


def _run_from_stored_messages(packed: PackedEnergy, settings: SolverSettings) -> SolverRun:
    def resume_run(nodes: Indices, unary: Costs) -> SolverRun:
        packed.update_unary(nodes, unary)
        return _run_from_stored_messages(packed, settings)

    termination = yield from TRWS(packed).run(settings.iterations, settings.tolerance, settings.tolerance / 100)
    return termination._replace(resume=resume_run if packed.costs.allows_unary_edits else None)
