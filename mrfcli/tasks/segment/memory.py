"""The memory that a segmentation needs, from the header of its image."""

from mrfcli.errors import InputError, Option
from mrfcli.imaging.raster import RasterSize
from mrfcli.runtime.memory import MemoryEstimate, require_memory
from mrfcli.solvers.memory import NOT_PAIRWISE, OMIT_SAVE_MODEL, estimate_min_tile_bytes
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.pyramid import MAX_UNTILED_VOXELS

# Per pixel that is solved at once.
TASK_BYTES = 40
LABEL_BYTES = 8  # per label
REGION_BYTES = 50  # per region map
CONSTRAINT_BYTES = 60
COLOR_PRIOR_BYTES = 50
TILED_SOLVER_BYTES = 50
SOLVER_BYTES = 115  # higher-order terms rule out tiles
BYTES_PER_SERIES_PIXEL = 7  # the results of all time points
INSTANCE_BYTES = 80  # per pixel of the frame
INSTANCE_SOLVER_BYTES, INSTANCE_TILE_PIXELS = 900, 320_000  # per pixel of one tile, with its halo
VOXEL_BYTES = 16  # per voxel of a volume, however small its region of interest
PRETRAINED_BYTES = 1_400_000_000  # PyTorch, and SAM 2.1 tiny while it embeds an image of any size


def estimate_memory(
    config: SegmentConfig, size: RasterSize, label_count: int = 0, region_map_count: int = 0, extra_bytes: int = 0
) -> MemoryEstimate:
    """The last three parameters are known once the other inputs have been read; `extra_bytes` is their size."""
    if config.instances:
        solver_bytes = INSTANCE_SOLVER_BYTES * min(size.frame_pixel_count, INSTANCE_TILE_PIXELS)
        task_bytes = size.byte_count + extra_bytes + INSTANCE_BYTES * size.frame_pixel_count
        return MemoryEstimate(task_bytes, solver_bytes, solver_bytes)
    if config.superpixels:
        region_map_count += len(config.superpixel_counts)
    pixel_bytes = TASK_BYTES + LABEL_BYTES * (label_count or config.classes or 2) + REGION_BYTES * region_map_count
    pixel_bytes += (CONSTRAINT_BYTES if config.is_constrained else 0) + (COLOR_PRIOR_BYTES if config.color_prior else 0)
    task_bytes = size.byte_count + extra_bytes + (PRETRAINED_BYTES if config.pretrained else 0)
    solved_count = size.frame_pixel_count
    if size.depth > 1:
        task_bytes += solved_count * VOXEL_BYTES
        solved_count = min(solved_count, MAX_UNTILED_VOXELS)
    min_solver_bytes = SOLVER_BYTES if config.has_global_terms or region_map_count else TILED_SOLVER_BYTES
    tile_bytes = estimate_min_tile_bytes(size.height, solved_count // size.height, label_count or config.classes or 2)
    return MemoryEstimate(
        task_bytes + solved_count * pixel_bytes,
        solved_count * min_solver_bytes,
        solved_count * SOLVER_BYTES,
        tile_bytes,
    )


def check_savable(config: SegmentConfig, size: RasterSize, label_count: int, has_regions: bool) -> None:
    """Raise unless the energy can be written as a dense pairwise model."""
    if config.has_global_terms or config.superpixels or has_regions:
        raise InputError(NOT_PAIRWISE)
    if size.depth > 1:
        require_memory(size.frame_pixel_count * (LABEL_BYTES * label_count + VOXEL_BYTES), OMIT_SAVE_MODEL)


def require_untiled(pixel_count: int, label_count: int) -> None:
    """Raise unless a large volume fits whose higher-order terms rule out tiles."""
    pixel_bytes = TASK_BYTES + LABEL_BYTES * label_count + CONSTRAINT_BYTES + SOLVER_BYTES
    require_memory(pixel_count * pixel_bytes, t"omit {Option('connected')} and the label costs")
