"""Run a vectorized kernel on the blocks of a grid: the even blocks in parallel, then the odd ones.

A block is a range of nodes. It is several times longer than the bandwidth, so concurrent blocks share no neighbor.
"""

from collections.abc import Callable, Generator

from mrfcli.flow.network import GridArcs, get_bandwidth
from mrfcli.jit.vectors import Lanes32
from mrfcli.runtime.threads import map_parallel
from mrfcli.runtime.tiling import split_range

BLOCK_NODES = 1 << 15  # so that a block stays in the cache between sweeps


def compute_margin(bandwidth: int) -> int:
    """Return the number of padding nodes that a grid needs at either end: whole vectors, more than `bandwidth`."""
    return (bandwidth // Lanes32().width + 1) * Lanes32().width


def split_blocks(arcs: GridArcs, bandwidth_count: int = 5) -> list[tuple[int, int]]:
    """Return (start, stop) of the blocks between the margins. `bandwidth_count`, at least 5, sets their length."""
    width = Lanes32().width
    margin = compute_margin(get_bandwidth(arcs))
    ranges = split_range((arcs.size - 2 * margin) // width, max(BLOCK_NODES, bandwidth_count * margin) // width)
    return [(margin + start * width, margin + stop * width) for start, stop in ranges]


def run_on_blocks(
    function: Callable[[int, int], int], blocks: list[tuple[int, int]], max_rounds: int
) -> Generator[None, None, tuple[int, bool]]:
    """Call `function(start, stop)` once per block and round. Return the sum of its results, and whether it converged.

    A block that returns 0 is skipped until an adjacent block returns more. It has converged when all are skipped.
    """
    pending = set(range(len(blocks)))
    total = 0
    for parity in (0, 1) * max_rounds:
        indices = [index for index in range(parity, len(blocks), 2) if index in pending]
        for index, count in zip(indices, map_parallel(lambda index: function(*blocks[index]), indices), strict=True):
            if count:
                pending.update(range(max(index - 1, 0), min(index + 2, len(blocks))))
            else:
                pending.remove(index)
            total += count
        if not pending:
            break
        yield
    return total, not pending
