"""Segment an image, a volume or a time series into a mask or a label map. Time points are independent."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Array, Mask
from mrfcli.energy.solution import merge_solutions
from mrfcli.errors import InputError, Message
from mrfcli.imaging.raster import Raster
from mrfcli.metrics.labels import find_unique_ids
from mrfcli.runtime.context import report_progress
from mrfcli.runtime.memory import reserve_memory
from mrfcli.runtime.threads import map_ranges
from mrfcli.solvers.memory import NO_MODEL
from mrfcli.tasks.result import TaskResult
from mrfcli.tasks.segment.boxes import ENERGY_PER_BOX, split_by_box
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.inputs import (
    NODATA,
    SegmentInputs,
    SegmentProblem,
    check_input_shapes,
    find_nodata_pixels,
    parse_frame_inputs,
)
from mrfcli.tasks.segment.labeling import label_frame
from mrfcli.tasks.segment.memory import BYTES_PER_SERIES_PIXEL, check_savable, estimate_memory
from mrfcli.tasks.segment.modes import MODES, define_problem
lazy from mrfcli.tasks.segment.modes.instances import label_instances

CHUNK_PIXELS = 1 << 18
BYTES_PER_PROBABILITY = 16  # while the refined probabilities are computed
ENERGY_PER_FRAME = "each time point has its own energy"


class Segmentation(NamedTuple):
    result: TaskResult
    problem: SegmentProblem  # of the first time point, with the ids of all
    nodata: Mask
    template: Array | None = None  # the best template of a shape prior, at its position
    probabilities: Array | None = None  # (..., L), refined; NaN at nodata

    @property
    def nodata_id(self) -> int | None:
        """The result's value at nodata, or None if there is no nodata or it is 0, as in a mask and in instances."""
        has_no_id = self.problem.is_mask or self.problem.mode == "instances"
        return None if has_no_id or not self.nodata.any() else _choose_nodata_id(self.problem)


def _choose_nodata_id(problem: SegmentProblem) -> int:
    return 0 if problem.is_mask else 255 if max(problem.ids) < 255 else max(65535, max(problem.ids) + 1)


def segment_raster(raster: Raster, inputs: SegmentInputs, config: SegmentConfig) -> Segmentation:
    raster = raster.with_spacing(config.spacing)
    check_input_shapes(inputs, raster.shape, raster.spatial_ndim)
    indices = raster.list_frame_indices()
    if indices == [()]:
        return _segment_frame(raster, inputs, config, inputs.count_bytes())
    if inputs.keep_energy:
        raise InputError(t"{NO_MODEL} {ENERGY_PER_FRAME}")
    if (previous := inputs.previous) is not None and previous.shape == raster.shape and previous.max() > 1:
        inputs = inputs._replace(series_ids=frozenset(find_unique_ids(previous[~raster.find_missing().any(-1)])))
    series_bytes = inputs.count_bytes() + BYTES_PER_SERIES_PIXEL * math.prod(raster.shape) + raster.values.nbytes
    segmentations = []
    for time_point, index in enumerate(indices):
        report_progress("time points", time_point / len(indices))
        frame = raster.get_frame(raster.spatial_ndim, index)
        try:
            frame_inputs = inputs.select_frame(index, raster.shape)
            current = _segment_frame(frame, frame_inputs, config, series_bytes - frame.values.nbytes)
        except InputError as error:
            raise InputError(t"at time point {time_point}: {error}") from None
        # Release the frame's energy and fixed labels.
        problem = current.problem._replace(region_labels=current.problem.region_labels[:0].copy(), scribble_labels=None)
        segmentations.append(current._replace(result=current.result._replace(energy=ENERGY_PER_FRAME), problem=problem))
    return _stack_frames(segmentations, raster)


def _segment_frame(raster: Raster, inputs: SegmentInputs, config: SegmentConfig, extra_bytes: int) -> Segmentation:
    if len(config.boxes) > 1 and not config.instances:
        return _segment_boxes(raster, inputs, config, extra_bytes)
    missing = raster.find_missing()
    nodata = find_nodata_pixels(missing, raster.is_color)
    if config.instances:
        with reserve_memory(estimate_memory(config, raster.size, extra_bytes=extra_bytes)):
            result = label_instances(raster, inputs, nodata, config)
        problem = SegmentProblem("instances", [0], False, np.zeros(0, np.int16), None, None, None, (), False)
        return Segmentation(result, problem, nodata)
    problem = define_problem(parse_frame_inputs(raster, inputs, nodata, config), config)
    label_count = len(problem.ids)
    if inputs.returns_probabilities and MODES[problem.mode].compute_probabilities:
        extra_bytes += BYTES_PER_PROBABILITY * nodata.size * label_count
    with reserve_memory(estimate_memory(config, raster.size, label_count, len(inputs.regions), extra_bytes)):
        if inputs.keep_energy:
            check_savable(config, raster.size, label_count, bool(inputs.regions))
        result, template, probabilities = label_frame(raster, missing, inputs, problem, config)

    labels = result.solution.labels
    nodata = problem.region_labels == NODATA
    has_nodata = bool(nodata.any())
    counts = count_labels(labels[~nodata] if has_nodata else labels, label_count)
    nodata_id = _choose_nodata_id(problem) if has_nodata else 0
    ids = _look_up_ids(labels, np.array(problem.ids, np.min_scalar_type(max(*problem.ids, nodata_id))))
    if has_nodata:
        ids[nodata] = nodata_id
    if probabilities is not None:
        probabilities[nodata] = np.nan
    details = {**result.details, **_describe_frame(raster, problem, counts)}
    result = result._replace(array=ids, details=details, warnings=result.warnings + _collect_warnings(problem, counts))
    return Segmentation(result, problem, nodata, template, probabilities)


def _segment_boxes(raster: Raster, inputs: SegmentInputs, config: SegmentConfig, extra_bytes: int) -> Segmentation:
    ids = list(range(len(config.boxes) + 1))
    labels = np.zeros(raster.shape, np.int32)
    solutions = []
    warnings: list[Message] = []
    for box_id, box_inputs, box_config in split_by_box(inputs, config, raster.shape):
        result, problem, nodata, *_ = _segment_frame(raster, box_inputs, box_config, extra_bytes + labels.nbytes)
        labels[result.array > 0] = box_id
        solutions.append(replace(result.solution, labels=labels[:0]))
        warnings += [Message(t"box {box_id}: {warning}") for warning in result.warnings]
    problem = problem._replace(ids=ids, is_mask=False)
    details = _describe_frame(raster, problem, count_labels(labels[~nodata], len(ids)))
    array = np.where(nodata, _choose_nodata_id(problem), labels)
    array = array.astype(np.min_scalar_type(max(ids[-1], array.max())))
    solution = merge_solutions(solutions, labels, "boxes")
    return Segmentation(TaskResult(array, solution, ENERGY_PER_BOX, details, tuple(warnings)), problem, nodata)


def _look_up_ids(labels: Array, table: Array) -> Array:
    ids = np.empty(labels.shape, table.dtype)
    rows = CHUNK_PIXELS // ids[0].size
    map_ranges(lambda start, stop: table.take(labels[start:stop], out=ids[start:stop], mode="wrap"), len(ids), rows)
    return ids


def count_labels(labels: Array, label_count: int) -> Array:
    if label_count <= 4:  # faster than bincount, which converts the labels to int64
        return np.array([np.count_nonzero(labels == label) for label in range(label_count)])
    return np.sum([np.bincount(chunk, minlength=label_count) for chunk in np.array_split(labels.ravel(), 16)], 0)


def _describe_frame(raster: Raster, problem: SegmentProblem, counts: Array) -> dict[str, Any]:
    """Return the report's entries, given the pixel `counts` of the labels."""
    details: dict[str, Any] = {"labels_used": [problem.ids[label] for label in np.flatnonzero(counts)]}
    if raster.is_volume:
        voxels = dict(zip(map(str, problem.ids), counts.tolist(), strict=True))
        details["spacing"] = [float(f"{length:.6g}") for length in raster.voxel_size]
        details["unit"] = raster.unit or None
        details["voxels"] = voxels
        details["volumes"] = {key: float(f"{count * raster.voxel_volume:.8g}") for key, count in voxels.items()}
    if problem.probabilities is not None:
        details["probabilities"] = problem.probabilities.describe_input()
    if roles := problem.scribble_roles:
        details["paints"] = {role.color: "object" if role.is_object else "background" for role in roles}
    return details


def _collect_warnings(problem: SegmentProblem, counts: Array) -> tuple[str | Message, ...]:
    check_result = MODES[problem.mode].check_result
    if check_result and (warning := check_result(problem, counts)):
        return (warning,)
    return ("every pixel got the same label",) if np.count_nonzero(counts) == 1 < len(counts) else ()


def _stack_frames(frames: list[Segmentation], raster: Raster) -> Segmentation:
    """Report entries that differ between time points become lists."""
    results = [frame.result for frame in frames]
    problem = frames[0].problem._replace(ids=sorted(set().union(*(frame.problem.ids for frame in frames))))
    labels = np.stack([result.solution.labels for result in results]).reshape(raster.shape)
    solutions = [replace(result.solution, labels=labels[:0]) for result in results]
    nodata = np.stack([frame.nodata for frame in frames]).reshape(raster.shape)
    ids = np.stack([result.array for result in results]).reshape(raster.shape)
    details = dict(results[0].details)
    if problem.mode == "instances":
        details["instances"] = [result.details["instances"] for result in results]
    else:
        details["labels_used"] = sorted(set().union(*(result.details["labels_used"] for result in results)))
    for key in details.keys() & {"voxels", "volumes"}:
        details[key] = {
            name: [result.details[key].get(name, 0) for result in results] for name in map(str, problem.ids)
        }
    warnings = tuple(dict.fromkeys(warning for result in results for warning in result.warnings))
    refined = [frame.probabilities for frame in frames if frame.probabilities is not None]
    probabilities = np.stack(refined).reshape(*raster.shape, -1) if refined else None
    result = TaskResult(ids, merge_solutions(solutions, labels, "time_points"), ENERGY_PER_FRAME, details, warnings)
    return Segmentation(result, problem, nodata, None, probabilities)
