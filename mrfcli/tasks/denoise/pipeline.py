"""Denoise a raster in independent parts: the color channels together and each other band alone.

A part is one time point, or a few consecutive images that are alike, which are restored as a volume.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from mrfcli.arrays import Array, Mask
from mrfcli.energy.solution import merge_solutions
from mrfcli.errors import InputError, Message, Option
from mrfcli.imaging.raster import Raster
from mrfcli.runtime.context import get_context, limit_resources
from mrfcli.runtime.memory import require_memory, reserve_memory
from mrfcli.runtime.threads import map_parallel
from mrfcli.runtime.tiling import split_range
from mrfcli.solvers.memory import NO_MODEL, OMIT_SAVE_MODEL
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.denoise.frame import STRIPS_REASON, restore_frame, restore_window, uses_strips
from mrfcli.tasks.denoise.frame_model import FrameModel, NoisyFrame, estimate_frame_model
from mrfcli.tasks.denoise.memory import THREAD_BYTES, count_joint_frames, estimate_memory
from mrfcli.tasks.denoise.slices import are_slices_alike
from mrfcli.tasks.result import TaskResult

MAX_PARALLEL_PART_SAMPLES = 1 << 18  # smaller parts get one thread each; a larger one uses all threads
PARTS_REASON = "each time point and each band has its own"
UNCHANGED_WARNING = Message(t"no noise was found, so the image is unchanged; give {Option('sigma')} if it is noisy")
MIN_WARNING_KEPT_FRACTION = 0.05

BandModels = Sequence[FrameModel | None] | None


def denoise_raster(
    raster: Raster, known: Mask | None, config: DenoiseConfig, keep_energy: bool = False, models: BandModels = None
) -> TaskResult:
    """Return the restored `raster.values`. Pixels that are NaN, infinite or not `known` are inpainted.

    With `keep_energy`, a job whose energy could not be saved is rejected before it is solved. `models`, from
    `estimate_band_models`, are for a `raster` that is a window of a larger frame.
    """
    part_size = math.prod(raster.shape[-raster.spatial_ndim :]) * (3 if raster.is_color else 1)
    known = np.broadcast_to(True if known is None else known, raster.shape)
    with reserve_memory(estimate_memory(config, raster.size, raster.is_color)):
        if keep_energy:
            _check_savable(raster.values, part_size, config)
        is_parallel = part_size * count_joint_frames(raster.size) <= MAX_PARALLEL_PART_SAMPLES
        context = get_context()
        with limit_resources(min(context.thread_count, max(context.available_bytes // THREAD_BYTES, 1))):
            result = _restore_parts(raster, known, config, keep_energy, is_parallel, models)
    may_be_unchanged = config.sigma == 0 or config.strength == 0 or result.details.get("missing") or not known.all()
    if (kept := result.details["kept"]) >= MIN_WARNING_KEPT_FRACTION:
        warning = f"{kept:.0%} of the image is unchanged, since its fine structure does not look like noise"
        return result._replace(warnings=(warning,))
    return result._replace(warnings=() if result.details["change"] or may_be_unchanged else (UNCHANGED_WARNING,))


def _check_savable(values: Array, part_size: int, config: DenoiseConfig) -> None:
    if part_size < values.size or uses_strips(part_size, config):
        raise InputError(t"{NO_MODEL} {PARTS_REASON if part_size < values.size else STRIPS_REASON}")
    if values.itemsize == 1:
        require_memory(3 * part_size * min(config.levels, 256) * 4, OMIT_SAVE_MODEL)


def find_slice_axis(volume: Raster) -> int:
    """Return the spatial axis with the largest voxel size."""
    return int(np.argmax(np.divide(volume.voxel_size, min(volume.voxel_size)).round(2)))


def _put_slices_first(raster: Raster, array: Array) -> Array:
    first_axis = len(raster.shape) - raster.spatial_ndim
    return np.moveaxis(array, first_axis + find_slice_axis(raster), first_axis) if raster.is_volume else array


def _list_bands(raster: Raster) -> list[slice]:
    bands = [slice(band, band + 1) for band in range(raster.values.shape[-1])]
    return [slice(3), *bands[3:]] if raster.is_color else bands


def _make_frame_getter(raster: Raster, known: Mask) -> Callable[[tuple[Any, ...]], NoisyFrame]:
    """Return a function from the index of a part, which ends with its band, to its frame."""
    values, nodata, known = (_put_slices_first(raster, array) for array in (raster.values, raster.find_nodata(), known))
    slice_spacing = max(raster.voxel_size) / min(raster.voxel_size) if raster.is_volume else None

    def get_frame(index: tuple[Any, ...]) -> NoisyFrame:
        planes = np.moveaxis(values[index], -1, 0)
        part_nodata = nodata[index].any(-1)
        part_known = known[index[:-2]] & ~part_nodata
        if planes.dtype.kind == "f":
            part_known &= np.isfinite(planes).all(0)
        is_series = part_known.ndim > raster.spatial_ndim
        return NoisyFrame(planes, part_known, part_nodata, math.inf if is_series else slice_spacing)

    return get_frame


def estimate_band_models(sample: Raster, known: Mask, config: DenoiseConfig) -> list[FrameModel | None]:
    """Return the model of each band of one time point, or None for a band with no known pixel."""
    frames = map(_make_frame_getter(sample, known), ((..., band) for band in _list_bands(sample)))
    return [estimate_frame_model(frame, config)[0] if frame.known.any() else None for frame in frames]


def _restore_parts(
    raster: Raster, known: Mask, config: DenoiseConfig, keep_energy: bool, parallel: bool, models: BandModels
) -> TaskResult:
    restored = raster.values.copy()
    output, bands, get_frame = (
        _put_slices_first(raster, restored),
        _list_bands(raster),
        _make_frame_getter(raster, known),
    )

    def split_series(index: tuple[int, ...], start: int, stop: int, band: slice) -> list[tuple[Any, ...]]:
        joint = (*index, slice(start, stop), ..., band)
        is_joint = stop - start > 1 and are_slices_alike(*get_frame(joint)[:2])
        return [joint] if is_joint else [(*index, time, ..., band) for time in range(start, stop)]

    parts = [(*index, ..., band) for index in raster.list_frame_indices() for band in bands]
    is_single = len(parts) == 1
    if (joint_count := count_joint_frames(raster.size)) > 1:
        groups = product(np.ndindex(raster.shape[:-3]), split_range(raster.shape[-3], joint_count), bands)
        parts = [part for index, (start, stop), band in groups for part in split_series(index, start, stop, band)]

    def restore_part(index: tuple[Any, ...]) -> TaskResult | None:
        _, part_known, part_nodata, _ = frame = get_frame(index)
        if not part_known.any():
            return None
        model = models[bands.index(index[-1])] if models else None
        result = restore_window(frame, model, config) if model else restore_frame(frame, config, keep_energy)
        is_writable = ~part_nodata
        if raster.metadata.nodata is not None:  # a pixel keeps its input if its new value would be read as nodata
            is_writable &= (result.array != raster.metadata.nodata).any(0) | ~part_known
        np.copyto(np.moveaxis(output[index], -1, 0), result.array, where=is_writable)
        if frame.slice_spacing == math.inf:  # stack the labels by time point, as those of separate parts are
            labels = result.solution.labels.reshape(-1, *part_known.shape).swapaxes(0, 1)
            result = result._replace(solution=replace(result.solution, labels=labels.reshape(-1, labels.shape[-1])))
        return result._replace(array=restored, energy=result.energy if is_single else PARTS_REASON)

    results = list(filter(None, map_parallel(restore_part, parts) if parallel else map(restore_part, parts)))
    if not results:
        raise InputError("every pixel is missing, nodata or transparent, so there is nothing to restore from")
    return results[0] if is_single else _merge_results(results)


def _merge_results(results: list[TaskResult]) -> TaskResult:
    """Concatenate the labels, and report the details of the noisiest part with statistics over all parts."""
    labels = np.concatenate([result.solution.labels for result in results])
    solution = merge_solutions([replace(result.solution, labels=labels[:0]) for result in results], labels, "parts")
    details = dict(max((result.details for result in results), key=lambda details: details.get("sigma", 0)))
    details["part_sigmas"] = [result.details.get("sigma", 0) for result in results]
    for key in ("missing", "kept"):
        details[key] = round(float(np.mean([result.details.get(key, 0) for result in results])), 6)
    details["change"] = float(f"{math.sqrt(np.mean([result.details['change'] ** 2 for result in results])):.4g}")
    return results[0]._replace(solution=solution, details=details)
