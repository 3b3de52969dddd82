"""The driver of the max-flow kernels: for a whole network, for a list of sources, or only near a change."""

import sys
from collections.abc import Generator, Iterator
from itertools import count as count_from

import numpy as np

from mrfcli.arrays import Indices
from mrfcli.flow.diffusion import diffuse_excess
from mrfcli.flow.network import NODES_PER_TASK, UNREACHED, FlowNetwork, GridArcs, reverse_network
from mrfcli.flow.partitions import PartitionSolver
from mrfcli.flow.push_relabel import list_sources, reset_depths
from mrfcli.flow.repair import block_boundary, invalidate_region, propagate_depths
from mrfcli.runtime.threads import map_ranges
lazy from mrfcli.flow.sweeps import maximize_by_sweeps

VOLUME_DIFFUSION_ROUNDS = 4  # more than an image's one round, since far more of a volume's nodes are near the cut
MIN_SWEEP_NODES = 1 << 18
MIN_SOURCES_PER_CANCELLATION = 1000  # if diffusion cancels fewer, the sources are far from the deficits
STALL_PHASES = 48
REVERSED_PHASES = 3
REGION_GROWTH = 4
MAX_REGION_FRACTION = 1 / 8  # of the network; a larger change is solved as a whole


class MaxFlowSolver:
    """A resumable solver: callers may change the network's residuals and excesses, and solve again.

    Each `solve_*` method is a generator that yields often. When it ends, the nodes whose depth is below UNREACHED are
    the smallest source side of a minimum cut.
    """

    def __init__(self, network: FlowNetwork, is_volume: bool = False) -> None:
        self.network = network
        self._is_volume = is_volume
        self._size = len(network.excess)
        self._phases = PartitionSolver(network)
        self._is_new = True

    def solve_in_steps(self) -> Iterator[None]:
        """Solve from all nodes with excess."""
        network = self.network
        is_new, self._is_new = self._is_new, False
        if not is_new:
            network.depth.fill(UNREACHED)
        cancellations = yield from diffuse_excess(network, VOLUME_DIFFUSION_ROUNDS if self._is_volume else 1)
        sources = self._list_sources()
        may_sweep = is_new and self._is_volume and self._size >= MIN_SWEEP_NODES and isinstance(network.arcs, GridArcs)
        if may_sweep and cancellations * MIN_SOURCES_PER_CANCELLATION < len(sources):
            if (yield from maximize_by_sweeps(network)):
                return
            sources = self._list_sources()
        for max_phases in count_from(STALL_PHASES, STALL_PHASES):  # the limit grows, which guarantees termination
            if (yield from self._phases.maximize_flow(sources, max_phases, is_sorted=True)) is not None:
                return
            self._merge_sources()
            sources = self._list_sources()

    def solve_from_sources(self, sources: Indices) -> Generator[None, None, Indices]:
        """Solve, and return the source side as a view that is valid until the next call.

        `sources` must list each node with excess once, and every depth must be UNREACHED.
        """
        return self._phases.maximize_flow(sources, sys.maxsize)  # type: ignore[return-value]  # it cannot stall

    def solve_incrementally(self, changed: Indices) -> Iterator[None]:
        """Repair a solved network after the excess of the distinct nodes `changed` has changed. See `repair`."""
        region, boundary, boundary_depths = np.empty((3, self._size + 1), np.int32)
        count = len(changed)
        region[:count] = changed
        while count <= MAX_REGION_FRACTION * self._size:
            count = invalidate_region(self.network, region, count, REGION_GROWTH * count)
            boundary_count = block_boundary(self.network, region[:count], boundary, boundary_depths)
            yield from self._phases.maximize_flow(region[:count], sys.maxsize, may_split=False)
            if propagate_depths(self.network, boundary, boundary_depths[:boundary_count]):
                return
        yield from self.solve_in_steps()

    def reset_source_side(self, source_side: Indices) -> None:
        reset_depths(self.network.depth, source_side)

    def _list_sources(self) -> Indices:
        def list_range(start: int, stop: int) -> Indices:
            sources = np.empty(stop - start + 1, np.int32)
            return sources[: list_sources(self.network.excess, start, stop, sources)]

        parts = map_ranges(list_range, self._size, NODES_PER_TASK)
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int32), *parts])

    def _merge_sources(self) -> None:
        """Run a few phases on the reversed network, in which the sources move to the deficits and merge on the way.

        A phase lets a deficit exhaust only the nearest sources, so one that needs many small ones takes many phases.
        """
        reverse_network(self.network)
        partition = self._phases.make_partition(self._list_sources())._replace(max_depth=UNREACHED)
        while partition.max_depth and partition.phase_count < REVERSED_PHASES:
            partition = self._phases.advance_phases(partition, REVERSED_PHASES)
        reverse_network(self.network)
