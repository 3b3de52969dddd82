"""Run a streamed task into a work directory, from which a rerun resumes.

The directory holds the output as a Zarr pyramid, and a JSON summary of each finished tile, written after its chunks.
"""

import math
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, json

from mrfcli.arrays import Array, Shape
from mrfcli.assumptions import Assumption, collect_assumptions, record_assumption
from mrfcli.energy.grid import make_full_region
from mrfcli.energy.solution import Solution, describe_stop_reason
from mrfcli.errors import InputError, Message, Option
from mrfcli.formats.limits import MAX_SAMPLES
from mrfcli.formats.stores.ome_zarr import CHUNK_SHAPES, ZarrPyramid
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.windows import WindowedRaster, halve_raster
from mrfcli.runtime.context import ContextScope, get_context, report_progress
from mrfcli.runtime.files import write_file
from mrfcli.runtime.memory import MemoryEstimate, reserve_memory
from mrfcli.runtime.tiling import Region, downscale_region, get_region_shape, iterate_blocks, make_tile, split_range
from mrfcli.tasks.config import TaskConfig
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.result import TaskResult, to_json_value
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.streaming import plan
from mrfcli.tasks.streaming.plan import Inputs, StreamedTask
lazy from mrfcli.tasks.streaming.denoise import StreamedDenoise
lazy from mrfcli.tasks.streaming.instances import StreamedInstances, join_objects
lazy from mrfcli.tasks.streaming.segment import StreamedSegment

# Yields function(inputs, *arguments) for each of the arguments, in any order. It may run them in other processes.
CallMapper = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterator[Any]]

ENERGY_PER_TILE = "data that exceeds the memory limit is solved in parts"
LIBRARY_BYTES = 60_000_000  # Zarr, its codecs and its threads
OVERVIEW_CHUNKS = 4  # per side of the window that one call halves


class TileSummary(Struct):
    energy: int | float
    lower_bound: int | float | None
    converged: bool
    stop_reason: str
    stages: tuple[str, ...]
    details: dict[str, Any]
    warnings: list[str]
    assumptions: list[Assumption]
    checksum: int


class StreamedResult(NamedTuple):
    result: TaskResult  # its array is the pyramid's last level of the first slice, and its labels are tile checksums
    pyramid: ZarrPyramid
    levels: list[WindowedRaster]


def make_streamed_task(config: TaskConfig) -> StreamedTask:
    if isinstance(config, DenoiseConfig):
        return StreamedDenoise(config)
    assert isinstance(config, SegmentConfig)
    return StreamedInstances(config) if config.instances else StreamedSegment(config)


def reserve_buffers(inputs: Inputs) -> AbstractContextManager[None]:
    """Return the scope in which tiles are chosen and solved."""
    buffer_bytes = sum(source.buffer_bytes for source in inputs.values())
    return reserve_memory(
        MemoryEstimate(buffer_bytes + min(LIBRARY_BYTES, get_context().available_bytes // 8)),
        "use a TIFF or an OME-Zarr with smaller chunks",
    )


def map_locally(inputs: Inputs, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    for arguments in calls:
        with ContextScope(get_context()._replace(progress=None)):
            result = function(inputs, *arguments)
        yield result


def stream_task(
    task: StreamedTask, config: TaskConfig, inputs: Inputs, directory: Path, map_calls: CallMapper, is_paged: bool
) -> StreamedResult:
    """Call it within `reserve_buffers`. `is_paged` makes chunks of single slices, for an output that is written so."""
    header = inputs["image"].header
    output, ndim, shape = task.make_output_header(inputs), header.spatial_ndim, plan.get_frame_shape(header)
    pyramid = ZarrPyramid(directory / "store", output)
    chunk_shape = (1, *CHUNK_SHAPES[2])[-ndim:] if is_paged else CHUNK_SHAPES[ndim]
    if regions := _split_into_whole_frames(task, inputs):
        pyramid.create_arrays(chunk_shape)
        parts: list[tuple[Any, ...]] = [(task.solve_whole, (region,), pyramid, region) for region in regions]
        summaries = _solve_parts("time points", map_calls, parts, directory, 0)
    else:
        if key := plan.find_whole_frame_key(config):
            raise InputError(t"{Option(key)} needs the whole image, which exceeds {Option('max_memory')}; raise it")
        summaries, core_shape = [], None
        frames = list(iterate_blocks(make_full_region(header.shape[:-ndim]), (1,) * (len(header.shape) - ndim)))
        for index, frame in enumerate(frames):
            report_progress("sampling", index / len(frames))
            ((model, halo, assumptions),) = map_calls(_estimate_model, [(task, frame)])
            for assumption in assumptions:
                record_assumption(*assumption)
            core_shape = core_shape or plan.choose_core_shape(header, halo, partial(task.count_window_bytes, inputs))
            chunk_shape = tuple(map(min, chunk_shape, core_shape, strict=True))
            target = pyramid if getattr(model, "keeps_ids", True) else ZarrPyramid(directory / "objects", output)
            pyramid.create_arrays(chunk_shape)
            target.create_arrays(chunk_shape)
            cores = list(iterate_blocks(make_full_region(shape), core_shape))
            parts = [
                (task.solve_tile, (frame, model, make_tile(core, halo, shape)), target, frame + core) for core in cores
            ]
            summaries += _solve_parts("tiles", map_calls, parts, directory, len(summaries), (index, len(frames)))
            if target is not pyramid:
                _renumber_objects(map_calls, target, pyramid, frame, cores, summaries[-len(cores) :])
    result, output = _merge_summaries(summaries, config, output, is_tiled=not regions)
    for level in range(1, pyramid.level_count):
        block_shape = (
            *[1] * (len(header.shape) - ndim),
            *chunk_shape[:-2],
            *(OVERVIEW_CHUNKS * side for side in chunk_shape[-2:]),
        )
        blocks = iterate_blocks(make_full_region(pyramid.get_shape(level - 1)), block_shape)
        _run_with_progress("overviews", map_calls, _halve_block, [(pyramid, level, block) for block in blocks])
    levels = [pyramid.open_level(level, output) for level in range(pyramid.level_count)]
    first_slice = (*[slice(0, 1)] * (len(header.shape) - 2), *make_full_region(levels[-1].header.shape[-2:]))
    thumbnail = levels[-1].read_window(first_slice).values[(0,) * (len(header.shape) - 2)]
    return StreamedResult(result._replace(array=thumbnail[..., 0]), pyramid, levels)


def _split_into_whole_frames(task: StreamedTask, inputs: Inputs) -> list[Region]:
    """Return groups of consecutive frames that fit in memory, or [] if one frame does not."""
    header = inputs["image"].header
    frame = make_full_region(plan.get_frame_shape(header))
    *outer_shape, frame_count = header.shape[: -len(frame)] or (1,)
    for count in range(task.count_joint_frames(header), 0, -1):
        regions = [
            (*(slice(index, index + 1) for index in outer), slice(*bounds), *frame)[-len(header.shape) :]
            for outer in np.ndindex(*outer_shape)
            for bounds in split_range(frame_count, count)
        ]
        part = header.map_arrays(lambda array: array[regions[-1]])  # noqa: B023 (called at once)
        if part.values.size <= MAX_SAMPLES and plan.is_within_budget(task.estimate_whole_memory(inputs, part)):
            return regions
    return []


def _solve_parts(
    stage: str,
    map_calls: CallMapper,
    parts: Sequence[tuple[Any, ...]],
    directory: Path,
    start: int,
    group: tuple[int, int] = (0, 1),
) -> list[TileSummary]:
    """Solve those of `parts`, numbered from `start`, that have no summary yet."""
    paths = [directory / f"{index}.json" for index in range(start, start + len(parts))]
    calls = [(*part, path) for part, path in zip(parts, paths, strict=True) if not path.exists()]
    _run_with_progress(stage, map_calls, _solve_part, calls, group)
    return [json.decode(path.read_bytes(), type=TileSummary) for path in paths]


def _renumber_objects(
    map_calls: CallMapper,
    source: ZarrPyramid,
    target: ZarrPyramid,
    frame: Region,
    cores: list[Region],
    summaries: list[TileSummary],
) -> None:
    """Copy the objects of `frame`, which `source` numbers per tile. The first summary gets their count."""
    counts, links = ([summary.details.pop(key) for summary in summaries] for key in ("instances", "links"))
    array, time = source.open_array(0), [part.start for part in frame]
    tables = join_objects(
        cores, counts, links, lambda pixels: array.vindex[(*(np.full(len(pixels), index) for index in time), *pixels.T)]
    )
    summaries[0].details["instances"] = max(int(table.max()) for table in tables)
    calls = [(source, target, frame + core, table) for core, table in zip(cores, tables, strict=True)]
    _run_with_progress("objects", map_calls, _copy_ids, calls)


def _copy_ids(_inputs: Inputs, source: ZarrPyramid, target: ZarrPyramid, region: Region, table: Array) -> None:
    target.write_window(0, region, Raster(table[source.open_array(0)[region]][..., None]))


def _run_with_progress(
    stage: str,
    map_calls: CallMapper,
    function: Callable[..., None],
    calls: Sequence[tuple[Any, ...]],
    part: tuple[int, int] = (0, 1),
) -> None:
    """`part` is the index and the count of equal groups of calls, of which `calls` is one."""
    start_time = time.monotonic()
    for count, _ in enumerate(map_calls(function, calls), 1):
        seconds = (time.monotonic() - start_time) / count * (len(calls) * (part[1] - part[0]) - count)
        report_progress(stage, (part[0] + count / len(calls)) / part[1], f"{timedelta(seconds=round(seconds))} left")


def _estimate_model(inputs: Inputs, task: StreamedTask, frame: Region) -> tuple[Any, Shape, list[Assumption]]:
    with collect_assumptions() as assumptions:
        model, halo = task.estimate_model(inputs, frame)
    return model, halo, assumptions


def _solve_part(
    inputs: Inputs,
    solve: Callable[..., tuple[Raster, TaskResult]],
    arguments: tuple[Any, ...],
    pyramid: ZarrPyramid,
    region: Region,
    path: Path,
) -> None:
    with collect_assumptions() as assumptions:
        window, result = solve(inputs, *arguments)
    shape = get_region_shape(region)
    alpha = None if window.alpha is None else window.alpha.reshape(shape)
    pyramid.write_window(0, region, Raster(window.values.reshape(*shape, -1), alpha=alpha))
    solution, checksum = result.solution, zlib.crc32(np.ascontiguousarray(window.values).data)
    warnings = [Message(warning).format(Option.format_flag) for warning in result.warnings]
    energy, bound, details, assumptions = to_json_value(
        [solution.energy, solution.lower_bound, dict(result.details), assumptions]
    )
    summary = TileSummary(
        energy,
        bound,
        solution.converged,
        solution.stop_reason,
        solution.stages,
        details,
        warnings,
        assumptions,
        checksum,
    )
    write_file(path, json.encode(summary))


def _halve_block(_inputs: Inputs, pyramid: ZarrPyramid, level: int, block: Region) -> None:
    window = halve_raster(pyramid.open_level(level - 1, pyramid.header).read_window(block))
    pyramid.write_window(level, downscale_region(block, (*[1] * (len(block) - 2), 2, 2)), window)


def _merge_summaries(
    summaries: list[TileSummary], config: TaskConfig, output: Raster, is_tiled: bool
) -> tuple[TaskResult, Raster]:
    """Return the result, and `output` with a nodata value if any pixel has no label. Only whole frames give a bound."""
    for assumption in {
        (each.key, repr(each.value)): each for summary in summaries for each in summary.assumptions
    }.values():
        record_assumption(*assumption)
    solved = [summary for summary in summaries if summary.stages] or summaries
    worst = min(solved, key=lambda summary: summary.converged)
    bounds = [summary.lower_bound for summary in solved if summary.lower_bound is not None and not is_tiled]
    energy, bound = sum(summary.energy for summary in solved), sum(bounds) if len(bounds) == len(solved) else None
    event = worst.stop_reason if not worst.converged else "solved tile by tile" if is_tiled else ""
    checksums = np.array([divmod(summary.checksum, 1 << 16) for summary in summaries], np.int32)
    reason = describe_stop_reason(energy, bound, event, isinstance(energy, int))
    details: dict[str, Any] = {"tiles" if is_tiled else "time_points": len(summaries)}
    solution = Solution(
        checksums, energy, bound, worst.converged, config.solver.name, worst.stages, reason, (), details
    )
    details = dict(max((summary.details for summary in solved), key=lambda details: details.get("sigma", 0)))
    for key in details.keys() & {"missing", "kept", "change"}:
        details[key] = round(float(np.mean([summary.details.get(key, 0) for summary in solved])), 6)
    if counts_by_frame := [summary.details["instances"] for summary in summaries if "instances" in summary.details]:
        details["instances"] = counts_by_frame if len(counts_by_frame) > 1 else counts_by_frame[0]
    if details.pop("pixels", None) is not None:
        counts: Counter[str] = Counter()
        for summary in solved:
            counts.update(summary.details["pixels"])
        details["labels_used"] = sorted(int(key) for key, count in counts.items() if count)
        details.pop("volumes", None), details.pop("voxels", None)
        if output.is_volume:
            details["voxels"] = dict(counts)
            details["volumes"] = {key: count * output.voxel_volume for key, count in counts.items()}
        if details.pop("is_mask", False):
            output = output._replace(palette=None)
        elif counts.total() < math.prod(output.shape):
            output = output.with_nodata(np.iinfo(output.values.dtype).max)
    warnings = tuple(dict.fromkeys(warning for summary in summaries for warning in summary.warnings))
    return TaskResult(checksums, solution, ENERGY_PER_TILE, details, warnings), output
