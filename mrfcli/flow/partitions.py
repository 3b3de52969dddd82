"""Run the phases of `push_relabel`: on isolated partitions of a large network in parallel, and then on the whole.

A partition is a range of nodes. Separators of BLOCKED nodes, each as long as the bandwidth, isolate it.
"""

from collections.abc import Generator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Indices
from mrfcli.flow.network import BLOCKED, FlowNetwork, get_bandwidth
from mrfcli.flow.push_relabel import INITIAL_MAX_DEPTH, append_inactive_sources, run_phases
from mrfcli.runtime.threads import map_parallel

MIN_PARALLEL_SOURCES = 512  # with fewer, starting a thread's task costs more than it saves
PARTITION_NODES = 1 << 17
PARTITION_BANDWIDTHS = 64
MIN_PARTITION_BANDWIDTHS = 16


class Partition(NamedTuple):
    buffers: Indices  # its columns of the solver's (3, n) buffers; the first row is the queue
    length: int  # of the queue
    max_depth: int  # 0 once the flow is maximal
    phase_count: int = 0


class PartitionSolver:
    """Runs the phases of `push_relabel`, and owns their buffers."""

    def __init__(self, network: FlowNetwork) -> None:
        self.network = network
        self._size = size = len(network.excess)
        self._inactive = np.zeros(size, np.uint8)
        self._buffers = np.empty((3, size + size // PARTITION_NODES + 2), np.int32)  # a spare entry per partition

    def maximize_flow(
        self, sources: Indices, max_phases: int, is_sorted: bool = False, may_split: bool = True
    ) -> Generator[None, None, Indices | None]:
        """Return the source side as a view of the queue, or None if a partition needs more than `max_phases`."""
        active, is_stalled = sources, False
        if may_split and len(sources) >= MIN_PARALLEL_SOURCES and (count := self._choose_partition_count()) > 1:
            sorted_sources = sources if is_sorted else np.sort(sources, kind="stable")
            active, is_stalled = yield from self._maximize_partitions(sorted_sources, count, max_phases)
        whole = self.make_partition(active)
        while not is_stalled and (whole := self.advance_phases(whole, max_phases)).max_depth:
            is_stalled = whole.phase_count >= max_phases
            yield
        length = append_inactive_sources(self._inactive, sources, whole.buffers[0], whole.length)
        return None if is_stalled else whole.buffers[0, :length]

    def make_partition(self, sources: Indices, start: int = 0, stop: int | None = None) -> Partition:
        buffers = self._buffers[:, start:stop]
        buffers[0, : len(sources)] = sources
        return Partition(buffers, len(sources), INITIAL_MAX_DEPTH)

    def advance_phases(self, partition: Partition, max_phases: int) -> Partition:
        buffers, length, max_depth, phase_count = partition
        if not max_depth:
            return partition
        queue, work, next_work = buffers[0], buffers[1], buffers[2]
        arrays = queue, work, next_work, work.view(np.float32)
        return Partition(
            buffers, *run_phases(self.network, self._inactive, *arrays, length, max_depth, phase_count, max_phases)
        )

    def _choose_partition_count(self) -> int:
        """Return an even count, or 1 if the network is too small or its bandwidth too large to partition."""
        bandwidth = get_bandwidth(self.network.arcs)
        count = 2 * max(self._size // (2 * max(PARTITION_NODES, PARTITION_BANDWIDTHS * bandwidth)), 1)
        return (
            1
            if self._size < PARTITION_NODES // 2 or self._size // count < MIN_PARTITION_BANDWIDTHS * bandwidth
            else count
        )

    def _maximize_partitions(
        self, sources: Indices, count: int, max_phases: int
    ) -> Generator[None, None, tuple[Indices, bool]]:
        """Solve from the sorted `sources`. Return the separators and reached nodes, and whether a partition stalled."""
        bandwidth = get_bandwidth(self.network.arcs)
        bounds = [self._size * index // count for index in range(count + 1)]
        if count == 2:  # the work is near the ends of runs of consecutive sources; the separator must avoid a margin
            run_ends = np.flatnonzero(np.diff(sources) > 1)
            median = sources[run_ends[len(run_ends) // 2] if len(run_ends) else len(sources) // 2]
            bounds[1] = min(int(median), self._size - 2 * bandwidth)
        separators = np.add.outer(bounds[1:-1], np.arange(bandwidth))
        self.network.depth[separators] = BLOCKED
        partitions = []
        for index, (start, stop) in enumerate(pairwise(bounds)):
            first, last = sources.searchsorted(np.array([start + bandwidth if index else 0, stop], np.int32))
            partitions.append(self.make_partition(sources[first:last], start + index, stop + index + 1))
        while any(part.max_depth and part.phase_count < max_phases for part in partitions):
            partitions = map_parallel(lambda part: self.advance_phases(part, max_phases), partitions)
            yield
        reached = np.concatenate([separators.ravel(), *(part.buffers[0, : part.length] for part in partitions)])
        return reached, any(part.max_depth for part in partitions)
