"""FastPD (Komodakis et al., 2007) and PD1, PD2, PD3a, PD3b and PD3c in one loop. `fastpd_kernels` has the mathematics.

FastPD is PD3a that reuses its flows and visits only the tiles that changed. Here every variant does both.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from mrfcli.arrays import Costs, Indices, Labels, Mask, allocate_aligned_zeros
from mrfcli.energy.distance import compute_off_diagonal_range
from mrfcli.flow.maxflow import MaxFlowSolver
from mrfcli.flow.network import make_empty_network
from mrfcli.runtime.threads import map_parallel
from mrfcli.solvers.pairwise import fastpd_kernels as kernels
from mrfcli.solvers.pairwise.packed import PackedEnergy
from mrfcli.solvers.protocol import LOCAL_OPTIMUM, PASS_LIMIT, Progress, SolverRun, Termination

MIN_PARALLEL_ARCS = 1 << 14  # with fewer, the thread overhead exceeds the speedup
MAX_TASKS = 16


class FastPD:
    def __init__(self, packed: PackedEnergy, variant: int, labels: Costs, candidates: Mask | None = None) -> None:
        """Start from the packed `labels` (all equal for PD1), with the messages of `packed` as the duals.

        `candidates`[label, tile] limits where nodes may take each label. It grows wherever a move reaches its border.
        """
        self.packed = packed
        layout, blocks, dtype = packed.layout, packed.blocks, packed.dtype
        min_distance = int(compute_off_diagonal_range(packed.costs.distance)[0]) if variant == kernels.PD1 else 0
        # This exceeds the total excess. `packed` must have the headroom for it.
        infinity = 2 * packed.node_count * packed.costs.ceiling if variant == kernels.PD3B else 0
        anchor, load = (allocate_aligned_zeros(len(packed.model.weights), dtype) for _ in range(2))
        current_unary = allocate_aligned_zeros(layout.node_count, dtype)
        scratch = np.zeros(blocks.lanes.width, dtype)
        self.state = kernels.FastPDState(
            variant, min_distance, infinity, labels, current_unary, anchor, load, scratch, packed.costs.ceiling
        )
        self.flow = MaxFlowSolver(make_empty_network(layout.flow_arcs, dtype))
        self._kernel_arguments = blocks, packed.model, self.state, self.flow.network
        self._candidates = candidates
        self._all_tiles = np.ones(packed.tile_count, bool)
        parts = [np.arange(start, stop) for start, stop in layout.separators + layout.parts]
        # The paper's approximate primal function. It never increases, and under PD2 and PD3a it is the energy.
        self.total_height = sum(map_parallel(self._synchronize_state, parts))
        self._min_parallel_blocks = MIN_PARALLEL_ARCS * len(blocks.node) // max(len(blocks.edge), 1) + 1
        self._sources = np.empty(layout.node_count + 1, np.int32)
        # A tile can contain sources for a label only if it changed after that label's last c-iteration.
        self._timestamp = 0
        self._changed_at = np.zeros(packed.tile_count, np.int32)
        self._expanded_at = [-1] * blocks.label_count

    def _synchronize_state(self, block_ids: Indices) -> int:
        return kernels.synchronize_state(self.packed.blocks, self.packed.model, self.state, block_ids)

    def get_labels(self) -> Labels:
        return self.packed.unpack_labels(self.state.labels)

    def edit_tiles(self, tiles: Mask, apply_edit: Callable[[], object]) -> None:
        """Let `apply_edit` change the costs, labels and duals within `tiles`. The next run starts from them only."""
        block_ids = self.packed.find_blocks(tiles)
        self.total_height -= self._synchronize_state(block_ids)
        apply_edit()
        self.total_height += self._synchronize_state(block_ids)
        self._expanded_at = [self._timestamp] * len(self._expanded_at)
        self._timestamp += 1
        self._changed_at[tiles] = self._timestamp
        if self._candidates is not None:
            self._candidates[:, tiles] = True

    def find_adjacent_tiles(self, nodes: Indices) -> Mask:
        """Return the mask of the tiles that contain `nodes` (layout indices) or their neighbors."""
        tiles = np.zeros(self.packed.tile_count, bool)
        kernels.mark_adjacent_tiles(self.flow.network, nodes, self.packed.layout.tile, self.packed.lane_bits, tiles)
        return tiles

    def _copy_kernel_arguments(self) -> kernels.KernelArguments:
        """Return the kernels' arguments with a separate scratch vector, for one thread."""
        blocks, model, state, network = self._kernel_arguments
        return blocks, model, state._replace(scratch=state.scratch.copy()), network

    def _split_evenly(self, block_count: int) -> list[int]:
        """Return the bounds of the parallel tasks on `block_count` blocks."""
        task_count = min(1 << (block_count // self._min_parallel_blocks).bit_length(), MAX_TASKS)
        return [block_count * task // task_count for task in range(task_count + 1)]

    def _build_network(self, block_ids: Indices, label: int, source_count: int) -> int:
        """Build the blocks' network, append their sources to the first `source_count`, and return the new count."""
        unused = self._sources[source_count:]
        is_allowed = self._all_tiles if self._candidates is None else self._candidates[label]
        if len(block_ids) < self._min_parallel_blocks:
            return source_count + kernels.build_network(*self._kernel_arguments, block_ids, label, is_allowed, unused)

        def build_part(part: Indices) -> Indices:
            sources = np.empty(len(part) * self.packed.blocks.lanes.width + 1, np.int32)
            return sources[: kernels.build_network(*self._copy_kernel_arguments(), part, label, is_allowed, sources)]

        bounds = self._split_evenly(len(block_ids))
        new_sources = np.concatenate(
            map_parallel(build_part, [block_ids[start:stop] for start, stop in pairwise(bounds)])
        )
        unused[: len(new_sources)] = new_sources
        return source_count + len(new_sources)

    def _commit_flow(self, block_ids: Indices, label: int) -> int:
        if len(block_ids) < self._min_parallel_blocks:
            return kernels.commit_flow(*self._kernel_arguments, block_ids, label)

        def commit_part(part: Indices) -> int:
            return kernels.commit_flow(*self._copy_kernel_arguments(), part, label)

        part_starts = block_ids.searchsorted([start for start, _ in self.packed.layout.parts])
        nearest_parts = abs(np.subtract.outer(self._split_evenly(len(block_ids))[1:-1], part_starts)).argmin(1)
        bounds = [part_starts[0], *part_starts[nearest_parts], len(block_ids)]
        change = commit_part(block_ids[: bounds[0]])  # the separators
        return change + sum(map_parallel(commit_part, [block_ids[start:stop] for start, stop in pairwise(bounds)]))

    def _list_candidate_blocks(self, label: int) -> Indices:
        """Return the blocks whose nodes may take `label`, and their neighbors, in sweep order."""
        blocks = self.packed.blocks
        if self._candidates is None:
            return np.arange(len(blocks.node))
        is_adjacent = np.zeros(len(self.packed.layout.tile), bool)
        block_ids = np.empty(len(blocks.node), np.int64)
        return block_ids[: kernels.list_adjacent_blocks(blocks, self._candidates[label], is_adjacent, block_ids)]

    def run_c_iteration(self, label: int) -> Iterator[None]:
        """Let any set of nodes take `label`. The network is built only on the tiles that the source side reaches."""
        built_tiles = self._changed_at > self._expanded_at[label]
        if not (built_tiles if self._candidates is None else built_tiles & self._candidates[label]).any():
            self._expanded_at[label] = self._timestamp
            return
        block_ids = self._list_candidate_blocks(label)
        block_tiles = self.packed.blocks.tile.take(block_ids)
        built_blocks = new_blocks = block_ids[built_tiles.take(block_tiles)]
        source_count = 0
        while True:
            source_count = self._build_network(new_blocks, label, source_count)
            source_side = yield from self.flow.solve_from_sources(self._sources[:source_count])
            if not source_side.size:
                break
            changed_tiles = self.find_adjacent_tiles(source_side)
            missing_tiles = changed_tiles & ~built_tiles
            if not missing_tiles.any():
                break
            source_count = len(source_side)
            self._sources[:source_count] = source_side
            self.flow.reset_source_side(source_side)
            built_tiles |= missing_tiles
            new_blocks = block_ids[missing_tiles.take(block_tiles)]
            built_blocks = block_ids[built_tiles.take(block_tiles)]
        self.total_height += self._commit_flow(built_blocks, label)
        self._timestamp += 1
        self._expanded_at[label] = self._timestamp
        if source_side.size:
            self.flow.reset_source_side(source_side)
            self._changed_at[changed_tiles] = self._timestamp
            if self._candidates is not None:
                self._timestamp += 1
                self._changed_at[changed_tiles & ~self._candidates[label]] = self._timestamp
                self._candidates[label] |= changed_tiles
        yield

    def run(self, stage: str, passes: int, min_relative_gain: float = 0, tracks_energy: bool = True) -> SolverRun:
        """Cycle through the labels until none changes, or a pass lowers the energy by at most `min_relative_gain`."""
        label_count = self.packed.blocks.label_count
        for _ in range(passes):
            previous_height = self.total_height
            for label in range(label_count):
                for _ in self.run_c_iteration(label):
                    energy = self.packed.dequantize_energy(self.total_height) if tracks_energy else None
                    yield Progress(stage, self.get_labels, energy, fraction_done=label / label_count)
            if self._changed_at.max() <= min(self._expanded_at):
                return LOCAL_OPTIMUM
            if min_relative_gain and previous_height - self.total_height <= min_relative_gain * self.total_height:
                return Termination(f"a pass gained less than {min_relative_gain:.3%}")
        return PASS_LIMIT
