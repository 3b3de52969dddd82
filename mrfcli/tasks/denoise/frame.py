"""Restore one gray or color image or volume: compute its data term, build its energy and minimize it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mrfcli.arrays import Array, Mask
from mrfcli.energy.model import Energy
from mrfcli.energy.solution import Solution, merge_solutions
from mrfcli.energy.validation.arrays import MAX_LABELS
from mrfcli.imaging.resampling import subsample
from mrfcli.runtime.threads import map_parallel
from mrfcli.runtime.tiling import Tile, make_tiles
from mrfcli.solvers.memory import require_savable
from mrfcli.solvers.solve import solve
from mrfcli.tasks.denoise import binary
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.denoise.data_term import DenoiseDataTerm, compute_data_term
from mrfcli.tasks.denoise.energy import NOISY_PRECISION, PATCH_PRECISION, IntensityLevels, build_restoration_energy
from mrfcli.tasks.denoise.frame_model import BinaryModel, FrameModel, MultilevelModel, NoisyFrame, estimate_frame_model
from mrfcli.tasks.denoise.inpainting import FilledImage, fill_missing_samples
from mrfcli.tasks.denoise.mean_correction import balance_rounding
from mrfcli.tasks.denoise.noise.model import UNIFORM, NoiseLevelFunction
from mrfcli.tasks.denoise.noise.report import summarize_noise
from mrfcli.tasks.denoise.normalization import MAX_MAGNITUDE
from mrfcli.tasks.denoise.slices import stack_slices
from mrfcli.tasks.result import TaskResult

HALOS = {2: (48, 48), 3: (4, 48, 48)}  # of a window, by the number of spatial axes
MIN_SMOOTHNESS_SIGMA = 0.5  # in normalized units
STEPS_PER_SIGMA = 256  # finer labels would not improve the result
MAX_STEP_PER_SIGMA = 1 / 4
MEDIAN_SAMPLE_COUNT = 1 << 14
MAX_UNTILED_SAMPLES = 1 << 22  # a larger frame is solved in strips: tiles of full rows or slices
STRIP_SAMPLES = 1 << 19
STRIPS_REASON = f"an image of more than {MAX_UNTILED_SAMPLES:,} samples is solved in strips"


def restore_frame(frame: NoisyFrame, config: DenoiseConfig, keep_energy: bool = False) -> TaskResult:
    model, filled = estimate_frame_model(frame, config)
    return restore_window(frame, model, config, keep_energy, filled)


def restore_window(
    window: NoisyFrame,
    model: FrameModel,
    config: DenoiseConfig,
    keep_energy: bool = False,
    filled: FilledImage | None = None,
) -> TaskResult:
    """Restore a `window` with a known pixel. Beyond HALOS from its cut sides, it matches the restored frame.

    `filled` saves work if `model` was estimated from this very window.
    """
    frame = window.merge_equal_channels() if isinstance(model, BinaryModel) or model.plane_count == 1 else window
    if isinstance(model, BinaryModel) and frame.has_only_values(model.values):
        result = _restore_binary(frame, model, config)
    elif isinstance(model, MultilevelModel) and model.plane_count == len(frame.planes):
        result = _restore_multilevel(frame, model, filled, config, keep_energy)
    else:  # the sample from which `model` was estimated lacked this window's colors or levels
        return restore_frame(window, config, keep_energy)
    details = {**result.details, "change": _compute_rms_change(frame.planes, result.array, frame.known)}
    return result._replace(array=np.broadcast_to(result.array, window.planes.shape), details=details)


def uses_strips(sample_count: int, config: DenoiseConfig) -> bool:
    """Return whether to omit the edges between strips, which is invisible after NL-Bayes since they are so weak."""
    is_convex = config.smoothness.distance == "linear" and config.smoothness.cap is None
    is_exact = is_convex and config.solver.name in ("auto", "nested-cuts")
    return is_exact and config.patches.search > 0 and sample_count > MAX_UNTILED_SAMPLES


def _split_into_strips(planes: Array) -> list[Tile]:
    return make_tiles(planes.shape, (len(planes), STRIP_SAMPLES // planes[:, 0].size))


def _compute_rms_change(before: Array, after: Array, known: Mask) -> float:
    total = 0.0
    for strip in _split_into_strips(before):
        change = np.zeros(before[strip.core].shape)
        np.subtract(before[strip.core], after[strip.core], out=change, where=known[strip.core[1]], dtype=np.float64)
        total += np.square(change, out=change).sum()
    return float(f"{math.sqrt(total / len(before) / np.count_nonzero(known)):.4g}")


def _restore_binary(frame: NoisyFrame, model: BinaryModel, config: DenoiseConfig) -> TaskResult:
    bright = frame.planes[0] == model.values[1]
    energy = binary.build_ising_energy(bright, frame.known, model.flip_rate, model.slice_spacing)
    solution = solve(energy, config.solver)
    is_kept = binary.find_kept_pixels(bright, solution.labels > 0, frame.known, model.flip_rate)
    details = {"noise": "binary", "flip_rate": round(model.flip_rate, 6), "kept": round(float(is_kept.mean()), 4)}
    return TaskResult(np.where(is_kept, frame.planes, model.values[solution.labels]), solution, energy, details)


def _restore_multilevel(
    frame: NoisyFrame, model: MultilevelModel, filled: FilledImage | None, config: DenoiseConfig, keep_energy: bool
) -> TaskResult:
    extrema, normalization = frame.compute_extrema(), model.normalization
    planes, known, nodata, slice_spacing = frame.exclude_zeros() if model.has_holes else frame
    if filled is None:
        stacked_known, stacked_nodata = (stack_slices(mask, known.shape) for mask in (known, nodata))
        image = normalization.normalize(stack_slices(planes, known.shape), stacked_known)
        filled = fill_missing_samples(image, stacked_known, stacked_nodata, model.impulses, config.patches)
    term = compute_data_term(filled, known.shape, model, config)
    sigma = model.noise.sigma * config.strength if model.noise else 0
    if planes.dtype == np.uint8:  # the labels are the gray levels
        levels = IntensityLevels.from_range(0, 255, 1, config.levels)
    else:
        levels = _choose_levels(term.means, max(sigma, MIN_SMOOTHNESS_SIGMA), normalization.step, config.levels)
    if "keep_mean" in term.steps and levels.step == normalization.step:
        black_level = (min(float(extrema[0]), 0) - normalization.origin) / normalization.scale
        balance_rounding(term.means, planes, max(levels.origin, black_level), levels.step)
    details: dict[str, Any] = {**summarize_noise(term, model, nodata), "levels": levels.label_count}
    level_function = model.noise.level_function if model.noise else UNIFORM
    solution, energy = _minimize_energy(term, level_function, sigma, levels, config, keep_energy, slice_spacing)
    is_unchanged = None if sigma else term.is_inlier
    if sigma and planes.itemsize > 1:  # samples beyond the range of the labels keep their input values
        lower = max(levels.origin - levels.step, -MAX_MAGNITUDE / 2)
        upper = min(levels.origin + levels.step * levels.label_count, MAX_MAGNITUDE / 2)
        is_unchanged = term.is_inlier & ((term.means < lower) | (term.means > upper))
    del term

    values = normalization.denormalize(levels.origin + levels.step * np.arange(levels.label_count)).clip(*extrema)
    table = (np.rint(values) if normalization.is_integer else values).astype(planes.dtype)
    restored = table[solution.labels].reshape(planes.shape)
    restored = restored if is_unchanged is None else np.where(is_unchanged, planes, restored)
    if model.has_holes:
        restored[:, nodata] = planes[:, nodata]
    return TaskResult(restored, solution, energy, details)


def _choose_levels(means: Array, sigma: float, min_step: float, max_labels: int) -> IntensityLevels:
    """Cover the `means` around their median, as far as the step can stay below MAX_STEP_PER_SIGMA * `sigma`."""
    step = max(sigma / STEPS_PER_SIGMA, min_step)
    max_span = max(sigma * MAX_STEP_PER_SIGMA, step) * (MAX_LABELS - 2)
    minimum, maximum = float(means.min()), float(means.max())
    median = float(np.median(subsample(means, MEDIAN_SAMPLE_COUNT)))
    origin = math.floor(max(minimum, min(median - max_span / 8, maximum - max_span)) / step) * step
    return IntensityLevels.from_range(origin, min(maximum, origin + max_span + step), step, max_labels)


def _minimize_energy(
    term: DenoiseDataTerm,
    level_function: NoiseLevelFunction,
    sigma: float,
    levels: IntensityLevels,
    config: DenoiseConfig,
    keep_energy: bool,
    slice_spacing: float | None,
) -> tuple[Solution, Energy | str]:
    precision = PATCH_PRECISION if config.patches.search or not sigma else NOISY_PRECISION

    def build_energy(means: Array) -> Energy:
        sigmas = np.sqrt(level_function.evaluate(means.mean(0))) * np.float32(max(sigma, MIN_SMOOTHNESS_SIGMA))
        return build_restoration_energy(means, sigmas, precision, levels, config.smoothness, slice_spacing)

    if not uses_strips(term.means.size, config):
        energy = build_energy(term.means)
        if keep_energy:
            require_savable(energy)
        return solve(energy, config.solver), energy
    labels = np.empty(term.means.shape, np.int32)

    def solve_strip(strip: Tile) -> Solution:
        solution = solve(build_energy(term.means[strip.core]), config.solver)
        labels[strip.core] = solution.labels.reshape(labels[strip.core].shape)
        return replace(solution, labels=labels[:0])

    solutions = map_parallel(solve_strip, _split_into_strips(term.means))
    return merge_solutions(solutions, labels.reshape(-1, *labels.shape[2:]), "strips"), STRIPS_REASON
