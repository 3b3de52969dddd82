"""The interface of a streamed task, and the choice of its tiles and of its sample. Both depend on the memory limit."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from mrfcli.arrays import Array, Shape
from mrfcli.assumptions import collect_assumptions
from mrfcli.errors import InputError
from mrfcli.formats.limits import MAX_SAMPLES
from mrfcli.imaging.nodata import match_sentinels
from mrfcli.imaging.raster import Raster, RasterSize
from mrfcli.imaging.windows import WindowedRaster
from mrfcli.runtime.context import get_context
from mrfcli.runtime.memory import MemoryEstimate, require_memory
from mrfcli.runtime.tiling import Region, Tile
from mrfcli.tasks.config import TaskConfig
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.result import TaskResult
from mrfcli.tasks.segment.config import SegmentConfig
lazy from mrfcli.tasks.denoise.memory import estimate_memory as estimate_denoise_memory
lazy from mrfcli.tasks.segment.memory import BYTES_PER_SERIES_PIXEL
lazy from mrfcli.tasks.segment.memory import estimate_memory as estimate_segment_memory

Inputs = Mapping[str, WindowedRaster]  # by option name, with "image"

WHOLE_FRAME_KEYS = (
    *("box", "clicks", "background_clicks", "pretrained", "color_prior", "superpixels", "connected", "points", "tight"),
    *("label_cost", "label_subsets", "cooccurrence"),
)
MIN_CORE_SIDES = {2: 64, 3: 16}
MAX_CORE_PIXELS = 1 << 23  # larger tiles are hardly faster, and a rerun repeats the one that was interrupted
SAMPLE_TILE_COUNT = 16
SAMPLE_TILE_SHAPES = {2: (256, 256), 3: (16, 64, 64)}
SAMPLE_PIXEL_BYTES = 150
GOLDEN_RATIO = (1 + 5**0.5) / 2


class StreamedTask(Protocol):
    """A frame is one time point. Its region has slices of length 1 for the leading axes. Instances are pickled."""

    def make_output_header(self, inputs: Inputs) -> Raster: ...

    def estimate_whole_memory(self, inputs: Inputs, header: Raster) -> MemoryEstimate:
        """Of `solve_whole` on a part of the image with this `header`."""

    def count_joint_frames(self, header: Raster) -> int: ...

    def solve_whole(self, inputs: Inputs, region: Region) -> tuple[Raster, TaskResult]:
        """Solve complete frames, exactly as in memory."""

    def estimate_model(self, inputs: Inputs, frame: Region) -> tuple[Any, Shape]:
        """Return what all tiles of a frame share, which must hold no pixels, and the halo that they need."""

    def count_window_bytes(self, inputs: Inputs, shape: Shape) -> float: ...

    def solve_tile(self, inputs: Inputs, frame: Region, model: Any, tile: Tile) -> tuple[Raster, TaskResult]: ...


def exceeds_memory(config: TaskConfig, size: RasterSize, score_size: RasterSize | None) -> bool:
    """Return whether a job on an image of `size`, with probabilities of `score_size`, must be streamed."""
    if isinstance(config, SegmentConfig):
        label_count, extra_bytes = 0, BYTES_PER_SERIES_PIXEL * size.pixel_count * (size.slice_count > size.depth)
        if score_size:
            label_count = max(score_size.channels * score_size.slice_count // size.slice_count, 2)
            extra_bytes += score_size.byte_count
        estimate = estimate_segment_memory(config, size, label_count, 0, extra_bytes)
    else:
        assert isinstance(config, DenoiseConfig)
        estimate = estimate_denoise_memory(config, size)
    return size.pixel_count * size.channels > MAX_SAMPLES or not is_within_budget(estimate)


def find_whole_frame_key(config: TaskConfig, size: RasterSize | None = None) -> str | None:
    """Return a key of `config` that rules out tiles. A series of `size` can still be solved frame by frame."""
    if config.solver.time_limit is not None:
        return "time_limit"
    if size and size.slice_count > size.depth:
        return None
    return next(
        (key for key in WHOLE_FRAME_KEYS if getattr(config, key, None)), "certify" if config.solver.certify else None
    )


def is_within_budget(estimate: MemoryEstimate) -> bool:
    return estimate.task_bytes + estimate.min_solver_bytes + estimate.max_tile_bytes <= get_context().available_bytes


def get_frame_shape(header: Raster) -> Shape:
    return header.shape[-header.spatial_ndim :]


def choose_core_shape(header: Raster, halo: Shape, count_bytes: Callable[[Shape], float]) -> Shape:
    """Return the largest powers of two whose window fits in memory. The axis with the most halos in it is halved."""
    shape = get_frame_shape(header)
    core = [1 << (length - 1).bit_length() for length in shape]
    while True:
        window = tuple(np.minimum(np.add(core, np.multiply(halo, 2)), shape).tolist())
        axes = [axis for axis, side in enumerate(core) if side > MIN_CORE_SIDES[len(shape)]]
        if not axes:
            require_memory(int(count_bytes(window)), "use an input with smaller chunks or fewer channels")
        if not axes or (count_bytes(window) <= get_context().available_bytes and math.prod(core) <= MAX_CORE_PIXELS):
            return tuple(core)
        core[max(axes, key=lambda axis: core[axis] / halo[axis])] //= 2


def read_frame_window(source: WindowedRaster, frame: Region, window: Region) -> Raster:
    """Read `window` of `frame`, without the leading axes. An input with fewer axes applies to all frames."""
    region = (frame + window)[-len(source.header.shape) :]
    return source.read_window(region).get_frame(len(window))


def read_aligned_window(source: WindowedRaster, region: Region) -> Array:
    """Read the one channel of scribbles or of a mask."""
    return source.read_window(region[-len(source.header.shape) :]).values[..., 0]


def collect_sample(shape: Shape, pixel_bytes: int, read_tile: Callable[[Region], Any]) -> list[Any]:
    """Return `read_tile` of equal tiles that are spread over `shape`. It returns None for a tile with no data."""
    tile_shape = np.minimum(SAMPLE_TILE_SHAPES[len(shape)], shape)
    max_pixels = get_context().available_bytes // (SAMPLE_PIXEL_BYTES + 4 * pixel_bytes)
    while SAMPLE_TILE_COUNT * tile_shape.prod() > max_pixels and tile_shape.max() > 4 * MIN_CORE_SIDES[3]:
        tile_shape[tile_shape.argmax()] //= 2
    count = int(np.clip(max_pixels // tile_shape.prod(), 1, SAMPLE_TILE_COUNT))
    sample: list[Any] = []
    for region in _iterate_sample_tiles(shape, tuple(tile_shape.tolist())):
        with collect_assumptions():  # discarded: the tile may be too small to infer anything from
            item = read_tile(region)
        sample += [] if item is None else [item]
        if len(sample) == count:
            break
    return sample


def _iterate_sample_tiles(shape: Shape, tile_shape: Shape) -> Iterator[Region]:
    """Yield every tile once, with the stride of a Fibonacci lattice, so that each prefix is spread evenly."""
    grid = [-(-length // side) for length, side in zip(shape, tile_shape, strict=True)]
    count = math.prod(grid)
    stride = next(step for step in range(round(count / GOLDEN_RATIO), 2 * count) if math.gcd(step, count) == 1)
    for step in range(count):
        cell = np.unravel_index((count // 2 + step * stride) % count, grid)
        starts = np.minimum(np.multiply(cell, tile_shape), np.subtract(shape, tile_shape)).tolist()
        yield tuple(slice(start, start + side) for start, side in zip(starts, tile_shape, strict=True))


def read_image_sample(image: WindowedRaster, frame: Region, nodata: float | str | None) -> list[tuple[Region, Raster]]:
    def read_tile(region: Region) -> tuple[Region, Raster] | None:
        tile = read_frame_window(image, frame, region)
        is_sentinel = nodata is None and tile.values.itemsize > 1 and match_sentinels(tile.values).all()
        return None if is_sentinel or tile.with_nodata(nodata).find_missing().all() else (region, tile)

    size = image.header.size
    if not (sample := collect_sample(get_frame_shape(image.header), size.channels * size.itemsize, read_tile)):
        raise InputError("every pixel is nodata or transparent")
    return sample


def join_tiles(tiles: Sequence[Raster]) -> Raster:
    """Concatenate equal tiles along their rows."""
    names = [name for name in ("values", "alpha", "indices", "masked") if getattr(tiles[0], name) is not None]
    axis = len(tiles[0].shape) - 2
    arrays: dict[str, Any] = {name: np.concatenate([getattr(tile, name) for tile in tiles], axis) for name in names}
    return tiles[0]._replace(**arrays)


def apply_nodata(window: Raster, nodata: float | str | None, sentinels: tuple[float, ...] | None) -> Raster:
    """Add the `sentinels` of the sample, which a window that has nothing else cannot infer."""
    window = window.with_nodata(nodata)
    return (
        window._replace(sentinels=(*window.sentinels, *sentinels))
        if sentinels and window.sentinels is not None
        else window
    )
