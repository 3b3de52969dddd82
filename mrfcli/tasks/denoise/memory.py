"""The memory that a denoising job needs, from the header of its image."""

from mrfcli.imaging.raster import RasterSize
from mrfcli.runtime.memory import MemoryEstimate
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.denoise.frame import uses_strips

# Per sample of the part that is restored at once: the color channels or one band.
PART_BYTES = 21
STACK_BYTES = 6  # in addition, for the stacked copy of several slices
ENERGY_BYTES = 30  # this and the next, unless the part is solved in tiles
SOLVER_BYTES = 80
THREAD_BYTES = 70_000_000  # for the tile of one thread
MAX_JOINT_FRAMES, MAX_JOINT_PIXELS = 8, 1 << 24


def count_joint_frames(size: RasterSize) -> int:
    """Return the maximum number of time points that are restored together."""
    frame_count = size.slice_count if size.depth == 1 else 1
    return max(min(frame_count, MAX_JOINT_FRAMES, MAX_JOINT_PIXELS // size.frame_pixel_count), 1)


def estimate_memory(config: DenoiseConfig, size: RasterSize, is_color: bool | None = None) -> MemoryEstimate:
    """A header does not tell `is_color`; three channels are then taken for color."""
    sample_count = size.pixel_count * size.channels
    is_color = size.channels == 3 if is_color is None else is_color
    part_size = size.frame_pixel_count * count_joint_frames(size) * (3 if is_color else 1)
    # The input, the result, its file and two masks; with several parts, also their labels.
    task_bytes = sample_count * (3 * size.itemsize + (10 if part_size < sample_count else 2)) + part_size * PART_BYTES
    task_bytes += part_size * STACK_BYTES * (size.slice_count > 1)
    if uses_strips(part_size, config):
        return MemoryEstimate(task_bytes, THREAD_BYTES, THREAD_BYTES)
    return MemoryEstimate(task_bytes + part_size * ENERGY_BYTES, part_size * SOLVER_BYTES, part_size * SOLVER_BYTES)
