"""The `eval` command, and the scorers for the other commands' `--truth`, which is validated before the solve."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mrfcli.arrays import Floats, Mask, Shape
from mrfcli.assumptions import collect_assumptions, record_assumption
from mrfcli.errors import InputError, Option
from mrfcli.formats.annotations.aligned_inputs import ReferenceImage, read_aligned_input
from mrfcli.formats.annotations.label_maps import decode_label_map, read_mask
from mrfcli.formats.images.disparity import KITTI_SCALE, read_disparity
from mrfcli.formats.images.reader import read_raster
from mrfcli.formats.images.writer import encode_raster
from mrfcli.formats.limits import check_same_size
from mrfcli.formats.volumes.slicer import restore_extent
from mrfcli.imaging.raster import Raster, make_raster
from mrfcli.jobs.job import Job, check_job_paths, find_visibility_mask
from mrfcli.metrics.labels import LabelMap, score_labels
from mrfcli.metrics.scores import Scores, score_disparity, score_image
from mrfcli.runtime.files import write_file
from mrfcli.schema import convert_to_type
from mrfcli.tasks.config import Nodata, Spacing

# The tasks to which each option of `eval` applies.
OPTION_TASKS = {
    "truth_scale": ["stereo"],
    "truth_white": ["denoise"],
    "axes": ["segment", "denoise"],
    "spacing": ["segment"],
    "background": ["segment"],
    "instances": ["segment"],
    "truth_encoding": ["segment"],
    "result_encoding": ["segment"],
    "nodata": ["segment", "denoise"],
}

type Scorer[Result] = Callable[[Result], Scores | None]  # returns None if the job has no ground truth


def make_disparity_scorer(job: Job, reference_path: Path, shape: Shape, scale: float | None) -> Scorer[Floats]:
    if (truth_path := job.get_input("truth")) is None:
        return lambda _: None
    return _load_disparity_scorer(truth_path, job.get_input("visible"), scale, reference_path, np.ones(shape, bool))


def make_label_scorer(job: Job, reference: ReferenceImage) -> Scorer[LabelMap]:
    if (truth_path := job.get_input("truth")) is None:
        return lambda _: None
    encoding = getattr(job.config, "truth_encoding", None)
    truth = decode_label_map(truth_path, read_aligned_input(truth_path, reference), "truth", encoding)
    return lambda result: score_labels(result, truth, ~result.void, reference.raster.voxel_size)


def make_image_scorer(job: Job, reference: ReferenceImage) -> Scorer[Raster]:
    if (truth_path := job.get_input("truth")) is None:
        return lambda _: None
    truth = _read_comparable_image(truth_path, reference, getattr(job.config, "axes", None))
    truth = truth.with_nodata(getattr(job.config, "nodata", None))
    white_level = getattr(job.config, "truth_white", None)
    return lambda result: score_image(result, truth, np.ones(truth.shape, bool), white_level)


def _load_disparity_scorer(
    truth_path: Path, visible_path: Path | None, scale: float | None, reference_path: Path, mask: Mask
) -> Callable[[Floats], Scores]:
    truth = read_disparity(truth_path, scale)
    if scale is None and not np.array_equal(truth, stored := read_disparity(truth_path, 1)):
        scale = KITTI_SCALE if stored.max(initial=0, where=np.isfinite(stored)) > KITTI_SCALE else 1
        record_assumption("truth_scale", scale, f"{truth_path.name} holds 16-bit integers")
        truth = stored / scale
    is_kitti = truth_path.absolute().parent.name.startswith(("disp_occ", "disp_noc"))
    check_same_size(truth_path, truth.shape, reference_path, mask.shape)
    visible = None
    if visible_path:  # Middlebury's is white where visible; KITTI's is a ground truth without the occluded pixels
        is_disparity = is_kitti or len(np.unique(read_raster(visible_path).values)) > 256
        visible = read_mask(visible_path, only_brightest=not is_disparity)
        check_same_size(visible_path, visible.shape, reference_path, mask.shape)

    def score_result(result: Floats) -> Scores:
        scores = score_disparity(result, truth, mask, visible)
        return scores._replace(tallies={**scores.tallies, "is_kitti": is_kitti})

    return score_result


def _read_comparable_image(path: Path, reference: ReferenceImage, axes: str | None) -> Raster:
    """Read an image to compare with `reference`. Explicit `axes` apply to both."""
    if axes is None or reference.raster.metadata.geometry:
        return read_aligned_input(path, reference)
    image = read_raster(path, axes)
    check_same_size(path, image.shape, reference.path, reference.raster.shape)
    return image


def _read_ground_truth(path: Path, axes: str | None, task: str) -> Raster:
    raster = read_raster(path, axes)
    if task == "segment" and axes is None and raster.values.shape[-1] > 4 and raster.axes.endswith("C"):
        return read_raster(path, expected_shape=raster.values.shape)  # labels have no channels other than RGBA
    return raster


def evaluate_files(
    task: str, result_path: Path, truth_path: Path, mask_path: Path | None, error_map: Path | None, **options: Any
) -> dict[str, Any]:
    """Return the report of `eval`. `options` has the keys of OPTION_TASKS."""
    for key, tasks in OPTION_TASKS.items():
        if options[key] is not None and task not in tasks:
            raise InputError(t"{Option(key)} applies to {' and '.join(tasks)}, not to {task}")
    if error_map and error_map.suffix.lower() != ".png":
        raise InputError(f"{error_map}: the error map must end in .png")
    check_job_paths([], filter(None, (result_path, truth_path, mask_path)), filter(None, [error_map]))
    with collect_assumptions() as assumptions:
        scores = _score_files(task, result_path, truth_path, mask_path, options)
    if error_map:
        write_file(error_map, encode_raster(error_map, make_raster(scores.render_error_map())))
    return {"command": "eval", "scores": scores.values, "assumptions": [each._asdict() for each in assumptions]}


def _score_files(
    task: str, result_path: Path, truth_path: Path, mask_path: Path | None, options: dict[str, Any]
) -> Scores:
    def read_scored_mask(image: ReferenceImage) -> Mask:
        return read_mask(mask_path, image, only_brightest=True) if mask_path else np.ones(image.raster.shape, bool)

    if task == "stereo":
        disparity = read_disparity(result_path)
        mask = read_scored_mask(ReferenceImage(result_path, make_raster(disparity)))
        visible_path = None if mask_path else find_visibility_mask(truth_path)
        return _load_disparity_scorer(truth_path, visible_path, options["truth_scale"], result_path, mask)(disparity)
    voxel_size: Spacing = convert_to_type({"spacing": options["spacing"]}, dict[str, Spacing])["spacing"]
    nodata: Nodata = convert_to_type({"nodata": options["nodata"]}, dict[str, Nodata])["nodata"]
    raster = _read_ground_truth(truth_path, options["axes"], task).with_spacing(voxel_size)
    if raster.metadata.geometry and raster.metadata.geometry.is_cropped:
        raster = restore_extent(raster, read_raster(result_path))
    truth = ReferenceImage(truth_path, raster if nodata is None else raster.with_nodata(nodata))
    if task == "denoise":
        image = _read_comparable_image(result_path, truth, options["axes"]).with_nodata(nodata)
        return score_image(image, truth.raster, read_scored_mask(truth), options["truth_white"])
    result = decode_label_map(result_path, read_aligned_input(result_path, truth), "result", options["result_encoding"])
    result = result._replace(background_id=options["background"], has_instances=options["instances"])
    expected = decode_label_map(truth_path, truth.raster, "truth", options["truth_encoding"])
    return score_labels(result, expected, read_scored_mask(truth) & ~result.void, truth.raster.voxel_size)
