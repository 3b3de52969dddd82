"""Label one image or volume: build its mode's model on a region of interest, add the priors, and solve."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Indices, Mask, Shape
from mrfcli.energy.model import Energy, Term
from mrfcli.errors import InputError
from mrfcli.imaging.raster import Raster
from mrfcli.runtime.tiling import Region
from mrfcli.solvers.memory import NO_MODEL
from mrfcli.solvers.solve import solve
from mrfcli.tasks import priors
from mrfcli.tasks.result import TaskResult
from mrfcli.tasks.segment import tiles
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.features import compute_feature_image
from mrfcli.tasks.segment.inputs import CONSTRAINT_OPTIONS, FREE, SegmentInputs, SegmentProblem, has_global_prior
from mrfcli.tasks.segment.lattice import Lattice
from mrfcli.tasks.segment.memory import require_untiled
from mrfcli.tasks.segment.modes import MODES
from mrfcli.tasks.segment.modes.base import SegmentModel
from mrfcli.tasks.segment.pyramid import HARD_CONSTRAINT_COST, PyramidLevel, is_large_volume, make_level
from mrfcli.tasks.segment.roi import OrientedRoi, find_initial_region
from mrfcli.tasks.segment.superpixels import compute_superpixel_maps
lazy from mrfcli.tasks.segment.global_priors.search import search_global_prior

ENERGY_NOT_STORED = "it is stored only if the model will be saved"
MAX_UNCROPPED_PIXELS, CORRECTION_TILE_PIXELS = 1 << 19, 1 << 15  # in a correction


class FrameLabeling(NamedTuple):
    result: TaskResult  # with labels 0..L-1, not ids
    template: Mask | None = None  # the best template of a shape prior, at its position
    probabilities: Floats | None = None  # (..., L), if requested


def label_frame(
    raster: Raster, missing: Mask, inputs: SegmentInputs, problem: SegmentProblem, config: SegmentConfig
) -> FrameLabeling:
    """Label the frame by the problem's mode, and then correct the result where it contradicts a click or a scribble."""
    labeling = _label_by_mode(raster, missing, inputs, problem, config)
    first = labeling.result
    if problem.mode == "correction" or _obeys_prompts(first.solution.labels, problem):
        return labeling
    problem = problem._replace(mode="correction", previous=first.solution.labels, probabilities=None)
    result = _label_by_mode(raster, missing, inputs, problem, config).result
    return labeling._replace(result=result._replace(details=first.details, warnings=first.warnings))


def _obeys_prompts(labels: Indices, problem: SegmentProblem) -> bool:
    """Every mode but `pretrained` fixes the labels of the scribbles."""
    seeds = problem.scribble_labels
    if problem.mode == "pretrained" and seeds is not None and ((seeds != FREE) & (seeds != labels)).any():
        return False
    return all(labels[pixel] == label for pixel, label in problem.clicks)


def _label_by_mode(
    raster: Raster, missing: Mask, inputs: SegmentInputs, problem: SegmentProblem, config: SegmentConfig
) -> FrameLabeling:
    mode = MODES[problem.mode]
    lattice = Lattice.from_voxel_size(raster.voxel_size)
    roi = full_roi = OrientedRoi.from_shape(raster.shape)
    if has_global_prior(inputs, config) and problem.previous is None:
        level = _build_level(raster, missing, roi, problem, config)
        is_color = raster.is_color and raster.values.shape[-1] == 3
        return FrameLabeling(*search_global_prior(level, inputs, problem, config, is_color))
    if (
        mode.find_changed_region
        and math.prod(raster.shape) > MAX_UNCROPPED_PIXELS
        and not (inputs.keep_energy or config.has_global_terms)
    ):
        return FrameLabeling(
            _correct_region(raster, missing, mode.find_changed_region(problem, lattice), inputs, problem, config)
        )
    region = roi.region
    if raster.is_volume and mode.find_roi_mask:
        region = find_initial_region(mode.find_roi_mask(problem), lattice)
    while True:  # grow the region until no object touches its faces, judged by the coarse labels if there are any
        if raster.is_volume:
            roi = OrientedRoi.from_region(region, raster.values, lattice)
        cropped = roi.crop_problem(problem)
        model = mode.build_model(_build_level(raster, missing, roi, cropped, config), cropped, config)
        coarse = model.term.coarse
        if coarse is not None and (region := roi.grow_region(coarse.labels, problem.background, lattice)) != roi.region:
            continue
        if tiles.uses_tiles(model, config):
            model = model._replace(level=tiles.fix_gradient_scale(model.level))
        result = _solve_model(model, roi, inputs, problem.ids, config)
        if coarse is not None or (region := roi.grow_region(result.array, problem.background, lattice)) == roi.region:
            break
    probabilities = None
    if inputs.returns_probabilities and mode.compute_probabilities:
        probabilities = np.empty((*raster.shape, len(problem.ids)), np.float32)
        roi.extract_view(probabilities)[...] = np.moveaxis(mode.compute_probabilities(model, result.array), 0, -1)
    result = result._replace(solution=replace(result.solution, stages=(*model.stages, *result.solution.stages)))
    if roi != full_roi:
        result = _embed_result(result, roi, problem.background, inputs.keep_energy)
    return FrameLabeling(result, None, probabilities)


def _correct_region(
    raster: Raster, missing: Mask, region: Region, inputs: SegmentInputs, problem: SegmentProblem, config: SegmentConfig
) -> TaskResult:
    """Solve only the small tiles of `region` in which the model may differ from `problem.previous`."""
    assert problem.previous is not None
    roi = OrientedRoi.from_shape(raster.shape)._replace(region=region)
    if raster.is_volume:
        roi = OrientedRoi.from_region(region, raster.values, Lattice.from_voxel_size(raster.voxel_size))
    cropped = roi.crop_problem(problem)
    level, term, _ = MODES[problem.mode].build_model(
        _build_level(raster, missing, roi, cropped, config), cropped, config
    )
    make_terms = partial(_make_region_terms, level.shape, len(term.labels), roi, inputs, config)
    solution = tiles.solve_in_tiles(tiles.fix_gradient_scale(level), term, make_terms, config, CORRECTION_TILE_PIXELS)
    labels: Array = problem.previous.astype(np.int16)
    roi.extract_view(labels)[...] = solution.labels
    return TaskResult(labels, replace(solution, labels=labels), ENERGY_NOT_STORED)


def _build_level(
    raster: Raster, missing: Mask, roi: OrientedRoi, cropped: SegmentProblem, config: SegmentConfig
) -> PyramidLevel:
    values = raster.values[roi.region]
    find_samples = MODES[cropped.mode].find_window_samples
    is_sample = find_samples(cropped) if raster.is_volume and find_samples else None
    window_samples = None if is_sample is None or not is_sample.any() else roi.orient_array(values)[is_sample]
    image = compute_feature_image(values, missing[roi.region], raster.is_color, roi.orient_array, window_samples)
    lattice = roi.orient_lattice(Lattice.from_voxel_size(raster.voxel_size))
    return make_level(
        roi.orient_array(image), cropped.region_labels, cropped.scribble_labels, config.smoothness, lattice
    )


def _solve_model(
    model: SegmentModel, roi: OrientedRoi, inputs: SegmentInputs, ids: list[int], config: SegmentConfig
) -> TaskResult:
    level, term, _ = model
    make_region_terms = partial(_make_region_terms, level.shape, len(term.labels), roi, inputs, config)
    if is_large_volume(level.shape):
        if inputs.keep_energy:
            raise InputError(t"{NO_MODEL} {tiles.ENERGY_PER_TILE}")
        if tiles.uses_tiles(model, config):
            solution = tiles.solve_in_tiles(level, term, make_region_terms, config)
            if not config.connected or tiles.enforce_connectivity(solution.labels, level):
                return TaskResult(solution.labels, solution, tiles.ENERGY_PER_TILE)
        require_untiled(math.prod(level.shape), len(ids))
    terms = [
        *priors.make_constraint_terms(config, level.shape),
        *priors.make_label_terms(config, ids),
        *make_region_terms(level, level.full_region),
    ]
    energy = level.build_energy(term.compute_costs(level, level.full_region), config.is_constrained, term.labels)
    energy = energy.with_terms(terms)
    solution = solve(energy, config.solver)
    if len(term.labels) < len(ids):
        solution = replace(solution, labels=term.labels.astype(np.int32)[solution.labels])
        stored = _restore_pruned_labels(energy, term.labels, len(ids)) if inputs.keep_energy else ENERGY_NOT_STORED
        return TaskResult(solution.labels, solution, stored)
    if terms and (count := np.count_nonzero((solution.labels != level.fixed_labels) & (level.fixed_labels >= 0))):
        raise InputError(t"infeasible constraints: the priors relabel {count} pixels fixed by {CONSTRAINT_OPTIONS}")
    return TaskResult(solution.labels, solution, energy)


def _make_region_terms(
    shape: Shape,
    label_count: int,
    roi: OrientedRoi,
    inputs: SegmentInputs,
    config: SegmentConfig,
    tile: PyramidLevel,
    region: Region,
) -> list[Term]:
    """Return the terms of `tile`, which is `region` of a level of `shape`."""
    maps = [roi.extract_view(region_map)[region] for region_map in inputs.regions]
    if config.superpixels:
        fraction = math.prod(tile.shape) / math.prod(shape)
        maps += compute_superpixel_maps(tile, [max(round(count * fraction), 1) for count in config.superpixel_counts])
    maps = [np.where(tile.region_labels == FREE, region_map.astype(np.int64), -1) for region_map in maps]
    return priors.make_region_terms(maps, label_count, config.consistency)


def _restore_pruned_labels(energy: Energy, labels: Indices, label_count: int) -> Energy:
    unary = np.full((*energy.shape, label_count), HARD_CONSTRAINT_COST, np.int32)
    unary[..., labels] = energy.get_dense_unary()
    return Energy(unary, energy.weights, offsets=energy.to_arrays()["offsets"])


def _embed_result(result: TaskResult, roi: OrientedRoi, exterior_label: int, keep_energy: bool) -> TaskResult:
    """Extend `result` from `roi` to the whole volume."""
    labels = np.full(roi.volume_shape, exterior_label, result.array.dtype)
    roi.extract_view(labels)[...] = result.array
    energy = result.energy
    if isinstance(energy, Energy):
        energy = roi.embed_energy(energy, exterior_label) if keep_energy else ENERGY_NOT_STORED
    return TaskResult(labels, replace(result.solution, labels=labels, persistent=None), energy)
