"""Resume FastPD from its labels and duals after a local edit of the unary costs.

Under a metric, its moves suffice. Under other distances they are weak, so TRW-S first runs around the edit, with all
other labels fixed.
"""

from collections.abc import Callable

import numpy as np

from mrfcli.arrays import Costs, Flags, Indices, Mask
from mrfcli.energy.distance import get_distance, is_metric
from mrfcli.jit import as_pointers, kernel
from mrfcli.solvers.pairwise.fastpd import FastPD
from mrfcli.solvers.pairwise.layout import BlockGraph
from mrfcli.solvers.pairwise.packed import PackedEnergy, PackedModel
from mrfcli.solvers.pairwise.trws import NO_MARKS, allocate_scratch, choose_message_method, list_all_rows
from mrfcli.solvers.pairwise.trws_kernels import decode_labels, sweep_blocks
from mrfcli.solvers.protocol import Progress, ResumeFunction, SolverRun
from mrfcli.solvers.settings import SolverSettings

MAX_EDITED_FRACTION = 1 / 40  # of the nodes; beyond it the solver restarts, since local solves drift from the optimum
LOCAL_ITERATIONS = 8


def make_fastpd_resume(
    stage: str, get_solver: Callable[[], FastPD], settings: SolverSettings, edited_count: int = 0
) -> ResumeFunction:
    """Return a function that resumes `get_solver()`, built on demand. Earlier edits changed `edited_count` nodes."""

    def resume_run(nodes: Indices, unary: Costs) -> SolverRun | None:
        solver = get_solver()
        is_small = edited_count + len(nodes) <= MAX_EDITED_FRACTION * solver.packed.node_count
        return run_after_edit(solver, nodes, unary) if is_small and solver.packed.costs.allows_unary_edits else None

    def run_after_edit(solver: FastPD, nodes: Indices, unary: Costs) -> SolverRun:
        packed = solver.packed
        tiles = packed.find_tiles(nodes)
        solver.edit_tiles(tiles, lambda: packed.update_unary(nodes, unary))
        if nodes.size and not is_metric(packed.costs.distance):
            _run_local_trws(solver, solver.find_adjacent_tiles(_get_tile_nodes(packed, tiles)))
        termination = yield from solver.run(stage, settings.passes, settings.tolerance / 10)
        is_clamped = solver.state.current_unary.max() >= packed.costs.ceiling  # then the true cost may be higher
        is_exact = packed.costs.is_exact and not is_clamped
        energy = packed.dequantize_energy(solver.total_height)
        yield Progress(stage, solver.get_labels, energy, is_final=True, is_exact=is_exact)
        resume = make_fastpd_resume(stage, lambda: solver, settings, edited_count + len(nodes))
        return termination._replace(resume=resume)

    return resume_run


def _get_tile_nodes(packed: PackedEnergy, tiles: Mask) -> Indices:
    first_nodes = packed.blocks.node[packed.find_blocks(tiles)]
    return np.add.outer(first_nodes, range(packed.blocks.lanes.width)).astype(np.int32).ravel()


def _run_local_trws(solver: FastPD, tiles: Mask) -> None:
    """Run TRW-S on `tiles`, and keep its labels unless they increase the energy."""
    packed, labels = solver.packed, solver.state.labels
    block_ids = packed.find_blocks(tiles)
    nodes = _get_tile_nodes(packed, tiles)
    dilated_tiles = solver.find_adjacent_tiles(nodes)
    is_free = np.zeros(len(labels), np.uint8)
    is_free[nodes] = True

    def run_sweeps() -> None:
        blocks, message_blocks = packed.blocks.select_blocks(block_ids), packed.message_blocks.select_blocks(block_ids)
        scratch = allocate_scratch(packed)
        visited = list_all_rows(packed)
        method = choose_message_method(packed)
        for sweep in range(2 * LOCAL_ITERATIONS):
            set_boundary_messages(blocks, packed.model, labels, is_free, sweep == 0)
            sweep_blocks(
                message_blocks,
                packed.model,
                scratch,
                visited,
                NO_MARKS,
                0,
                len(block_ids),
                sweep % 2 == 0,
                method,
                True,
            )
        decode_labels(message_blocks, packed.model, scratch, visited, labels, 0, len(block_ids))

    old_labels, old_energy = labels[nodes], solver.total_height
    solver.edit_tiles(dilated_tiles, run_sweeps)
    if solver.total_height > old_energy:
        solver.edit_tiles(dilated_tiles, lambda: labels.put(nodes, old_labels))


@kernel
def set_boundary_messages(blocks: BlockGraph, model: PackedModel, labels: Costs, is_free: Flags, reset: bool) -> None:
    """Set each message from a fixed node to the edge's costs given its label. With `reset`, set the others to 0."""
    block_count = len(blocks.node)
    blocks, model = as_pointers(blocks), as_pointers(model)
    for block in range(block_count):
        for arc in range(blocks.first_arc[block], blocks.stop_arc[block]):
            for lane in range(blocks.lanes.width):
                neighbor = blocks.neighbor[arc] + lane
                if is_free[neighbor] and not reset:
                    continue
                weight = 0 if is_free[neighbor] else model.weights[blocks.edge[arc] + lane]
                for label in range(blocks.label_count):
                    distance = get_distance(model.distance.tables, blocks.table[arc], 0, label, labels[neighbor])
                    model.messages[blocks.message[arc] + label * blocks.stride + lane] = weight * distance
