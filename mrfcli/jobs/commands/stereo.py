"""Read the inputs of `stereo`, run the task, and declare its outputs."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from mrfcli.arrays import Array
from mrfcli.errors import InputError, Message, Option, Text, join_text
from mrfcli.formats.annotations.label_maps import encode_labels
from mrfcli.formats.calibration.reader import (
    StereoRig,
    ViewProperties,
    find_kitti_cameras,
    parse_rigs,
    read_calibration,
)
from mrfcli.formats.images.disparity import MAX_DEPTH_MILLIMETERS, check_disparity_range, encode_depth, encode_disparity
from mrfcli.formats.images.reader import has_second_view, open_raster
from mrfcli.formats.images.writer import check_encodable, encode_raster
from mrfcli.formats.limits import check_same_size
from mrfcli.formats.point_cloud import encode_ply
from mrfcli.imaging.previews import append_color_bar, render_heat_map, to_rgb
from mrfcli.imaging.raster import Raster
from mrfcli.jobs.commands.evaluate import make_disparity_scorer
from mrfcli.jobs.job import Job
from mrfcli.jobs.outcome import JobOutcome, LazyOutput
from mrfcli.runtime.memory import check_estimate
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.stereo.config import MAX_DISPARITIES, StereoConfig
from mrfcli.tasks.stereo.depth import Reconstruction
from mrfcli.tasks.stereo.memory import estimate_memory
from mrfcli.tasks.stereo.pair import StereoPair, prepare_pair, split_side_by_side
from mrfcli.tasks.stereo.pipeline import match_pair


def execute_job(job: Job) -> JobOutcome:
    assert isinstance(job.config, StereoConfig)
    config: StereoConfig = job.config
    left, right = _read_views(job, config)
    rigs = _read_rigs(job, config, left)
    if not config.refine.left_right and (names := [key for key in ("validity", "confidence") if job.get_output(key)]):
        raise InputError(t"{Option(names[0])} needs {Option('refine.left_right')}")
    if path := job.get_output("rectified"):
        check_encodable(path, left)
    score = make_disparity_scorer(job, job.inputs["left"][0], left.shape, config.truth_scale)
    pair = prepare_pair((left, right), config, rigs)
    left = pair.left
    config = replace(config, disparities=pair.given_range)
    if job.get_output("labels") or job.get_output("save_model"):  # so that label a is the disparity MIN + a
        config = replace(config, max_labels=MAX_DISPARITIES, resolution="full")
    if path := job.get_output("output"):
        _check_output_range(path, pair)
    result, scene = match_pair(pair, config, keep_energy="save_model" in job.outputs)
    result = result.flag_timeout()
    outputs = {
        "output": LazyOutput(lambda: result.array, partial(_encode_map, left)),
        "validity": LazyOutput(
            lambda: scene.confidence.valid * np.uint8(255),
            lambda path, array: encode_labels(path, left.make_scalar_map(array)),
        ),
        "confidence": LazyOutput(lambda: scene.confidence.confidence, partial(_encode_map, left)),
        "rectified": LazyOutput(lambda: left.values, lambda path, _: encode_raster(path, left._replace(masked=None))),
    }
    if scene.camera:
        unit = result.details["camera"].get("unit", 0)
        outputs["depth"] = LazyOutput(lambda: scene.depth, partial(_encode_depth, left, unit))
        outputs["point_cloud"] = LazyOutput(
            lambda: scene.points,
            lambda _, points: encode_ply(points, to_rgb(left.values, left.find_missing())[scene.point_mask]),
        )
        result = result._replace(warnings=(*result.warnings, *_collect_warnings(job, scene, unit)))
    return JobOutcome(result, outputs, lambda: _render_preview(result.array), score(result.array), left, config)


def _read_views(job: Job, config: StereoConfig) -> tuple[Raster, Raster]:
    def read_view(path: Path, view: int = 0) -> Raster:
        with open_raster(path, config.axes, None, view) as source:
            check_estimate(estimate_memory(config, source.size))
            return source.decode().with_nodata(config.nodata)

    (left_path,), right_path = job.inputs["left"], job.get_input("right")
    if config.side_by_side:
        if right_path:
            raise InputError(t"{Option('side_by_side')} takes one image, which contains both views")
        return split_side_by_side(read_view(left_path))
    if right_path is None and not has_second_view(left_path):
        raise InputError(t"{left_path}: is not a two-view MPO; give the right view too, or {Option('side_by_side')}")
    sources = [(left_path, 0), (right_path, 0) if right_path else (left_path, 1)]
    left, right = map_parallel(lambda source: read_view(*source), sources)
    check_same_size(right_path or left_path, right.shape, left_path, left.shape)
    return left, right


def _read_rigs(job: Job, config: StereoConfig, left: Raster) -> Mapping[str | None, StereoRig]:
    rigs: Mapping[str | None, StereoRig] = {}
    if job.get_input("calib"):
        cameras = find_kitti_cameras([*job.inputs["left"], *job.inputs.get("right", ())])
        rigs = parse_rigs(
            read_calibration(job.inputs["calib"]), ViewProperties(left.shape[-2:], left.is_color, cameras)
        )
    rig = next(iter(rigs.values()), StereoRig(None))
    depth_path = job.get_output("depth")
    if (depth_path or job.get_output("point_cloud")) and not rig.camera:
        raise InputError(
            t"{Option('depth')} and {Option('point_cloud')} need {Option('calib')}, with a focal length and a baseline"
        )
    if _is_png(depth_path) and rig.camera and not (config.unit or rig.millimeters_per_unit):
        raise InputError(
            t"{depth_path}: a PNG stores millimeters, but the unit of the baseline, {rig.camera.baseline:g}, is "
            t"ambiguous; give its length in millimeters as {Option('unit')}, such as 10 for centimeters"
        )
    return rigs


def _is_png(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".png"


def _encode_map(left: Raster, path: Path, values: Array) -> bytes:
    return encode_disparity(path, left.make_scalar_map(values, None if np.isfinite(values).all() else np.inf))


def _encode_depth(left: Raster, unit: float, path: Path, depth: Array) -> bytes:
    return encode_depth(path, left.make_scalar_map(depth * unit)) if _is_png(path) else _encode_map(left, path, depth)


def _render_preview(disparity: Array) -> Array:
    sample = disparity[::3, ::3]
    finite = sample[np.isfinite(sample)]
    minimum, maximum = np.quantile(finite if finite.size else 0, [0.002, 0.998])
    return append_color_bar(render_heat_map(disparity, minimum, maximum), minimum, maximum, "px")


def _check_output_range(path: Path, pair: StereoPair) -> None:
    """Check that `path` can store the given range, or else most sparse matches, since an estimate has margins."""
    matches = np.array(pair.given_range) if pair.given_range else pair.get_sparse_matches().disparity
    minimum, maximum = pair.given_range or (np.quantile(matches, [0.02, 0.98]) if matches.size else (0, 0))
    try:
        check_disparity_range(path, minimum, maximum)
    except InputError as error:
        texts: list[Text] = [error.message, *pair.get_sparse_matches().collect_range_warnings(pair.given_range)]
        raise InputError(join_text(". Also, ", texts)) from None


def _collect_warnings(job: Job, scene: Reconstruction, unit: float) -> Iterator[Message]:
    if job.get_output("point_cloud") and not scene.points.size:
        yield Message(t"the point cloud is empty: no valid pixel has a finite depth within {Option('max_depth')}")
    if _is_png(job.get_output("depth")) and (scene.depth * unit > MAX_DEPTH_MILLIMETERS).mean() > 0.9:
        yield Message(t"nearly all depths exceed the 65.5 m of a PNG, and are written as 0; check {Option('unit')}")
