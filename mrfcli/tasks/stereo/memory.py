"""The memory that a stereo job needs, from the header of a view."""

from mrfcli.imaging.raster import RasterSize
from mrfcli.runtime.memory import MemoryEstimate
from mrfcli.solvers.memory import estimate_min_tile_bytes
from mrfcli.tasks.stereo.config import MAX_DISPARITIES, StereoConfig

# Per pixel of one view.
TASK_BYTES = 110
MIN_SOLVER_BYTES = 30
SOLVER_BYTES = 1400  # of TRW-S, for up to 64 labels
SEMI_GLOBAL_BYTES, SEMI_GLOBAL_LABEL_BYTES = 200, 6


def estimate_memory(config: StereoConfig, size: RasterSize) -> MemoryEstimate:
    """With `config.side_by_side`, `size` covers both views."""
    view_count = 2 if config.side_by_side else 1
    pixel_count = size.pixel_count // view_count
    task_bytes = 2 * size.byte_count // view_count + pixel_count * TASK_BYTES
    width = size.width // view_count
    first, last = config.disparities or (0, min(width, MAX_DISPARITIES) - 1)
    label_count = min(
        last - first + 1, config.max_labels if config.cost == "census" and config.refine.guide else MAX_DISPARITIES
    )
    tile_bytes = estimate_min_tile_bytes(size.height, width, label_count)
    solver_bytes = SOLVER_BYTES * max(label_count, 64) // 64
    if config.is_semi_global:
        solver_bytes = SEMI_GLOBAL_BYTES * config.refine.votes + SEMI_GLOBAL_LABEL_BYTES * label_count
    return MemoryEstimate(task_bytes, pixel_count * MIN_SOLVER_BYTES, pixel_count * solver_bytes, tile_bytes)
