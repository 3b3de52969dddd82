"""The three tasks as functions from arrays to an array. Each has a `run_` variant that returns all of its `Outputs`."""

from __future__ import annotations  # so that help() shows `ArrayLike`, not its expansion

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.api.options import document_options
from mrfcli.api.streaming import stream_if_too_large
from mrfcli.arrays import Array, Floats, Mask
from mrfcli.assumptions import collect_assumptions
from mrfcli.energy.model import Energy
from mrfcli.energy.solution import Solution
from mrfcli.errors import InputError, Message, Option
from mrfcli.formats.calibration.reader import Calibration, FilePath, ViewProperties, parse_rigs, read_calibration
from mrfcli.imaging.raster import Raster, as_raster
from mrfcli.runtime import clock
from mrfcli.tasks.config import TaskConfig, resolve_config
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.denoise.pipeline import denoise_raster
from mrfcli.tasks.result import TaskResult
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.inputs import SegmentInputs
from mrfcli.tasks.segment.matting import cutout
from mrfcli.tasks.segment.networks.parsing import parse_scores
from mrfcli.tasks.segment.pipeline import Segmentation, segment_raster
from mrfcli.tasks.stereo.config import StereoConfig
from mrfcli.tasks.stereo.depth import Reconstruction
from mrfcli.tasks.stereo.pair import prepare_pair, split_side_by_side
from mrfcli.tasks.stereo.pipeline import match_pair
from mrfcli.tasks.unused_options import list_unused_option_warnings
lazy from mrfcli.formats.annotations.label_maps import fill_trimap


@dataclass(frozen=True, repr=False)
class Outputs:
    """The outputs of a task.

    Attributes
    ----------
    array : array
        The return value of `stereo`, `segment` or `denoise`.
    report : dict
        The command's JSON report, with `energy`, `lower_bound`, `warnings` and `config`.
    solution : Solution
        The solver's labels before any refinement, with its bound and trace.
    energy : Energy or None
        The energy that was minimized, if there was a single one.
    valid : mask or None
        For `stereo`: the textured pixels that pass the left-right consistency check.
    confidence : float32 or None
        For `stereo`: from 0 to 1.
    rectified : array or None
        For `stereo`: the left view, aligned with the other outputs.
    depth : float32 or None
        For `stereo` with `calib`: in the unit of the calibration's baseline, and inf where unknown.
    points, point_mask : (N, 3) float32 and a mask, or None
        For `stereo` with `calib`: the camera coordinates of the valid pixels within `max_depth`, and those pixels.
    probabilities : float32 or None
        For `segment` with `probabilities`: the refined ones, with the labels on the last axis.
    cutout : array or None
        For `segment`: the image with an alpha channel last, transparent outside the object.
    """

    array: Array
    report: dict[str, Any]
    solution: Solution
    energy: Energy | None
    probabilities: Floats | None = None
    _scene: Reconstruction | None = None  # computes the properties below on first use
    _make_cutout: Callable[[], Array] | None = None

    @cached_property
    def cutout(self) -> Array | None:
        return self._make_cutout() if self._make_cutout else None

    @property
    def valid(self) -> Mask | None:
        return self._scene.confidence.valid if self._scene else None

    @property
    def confidence(self) -> Floats | None:
        return self._scene.confidence.confidence if self._scene else None

    @property
    def rectified(self) -> Array | None:
        return self._scene.left.to_stored_array() if self._scene else None

    @property
    def depth(self) -> Floats | None:
        return self._scene.depth if self._scene and self._scene.camera else None

    @property
    def points(self) -> Floats | None:
        return self._scene.points if self._scene and self._scene.camera else None

    @property
    def point_mask(self) -> Mask | None:
        return self._scene.point_mask if self._scene and self._scene.camera else None

    def __repr__(self) -> str:
        return f"Outputs(array={self.array.dtype} {self.array.shape}, solution={self.solution!r})"


def _run_task[Config: TaskConfig](
    command: str,
    task: Callable[[Config], TaskResult],
    config: Config,
    threads: int | None,
    input_names: Sequence[str] = (),
) -> Outputs:
    start_time = clock.get_time()
    with config.limit_resources(threads), collect_assumptions() as assumptions:
        result = task(config).flag_timeout()
    unused = list_unused_option_warnings(config, input_names)
    result = result._replace(assumptions=assumptions, warnings=(*result.warnings, *unused))
    report = result.make_report(command, config, clock.get_time() - start_time, Option.format_keyword)
    energy = result.energy if isinstance(result.energy, Energy) else None
    return Outputs(result.array, report, result.solution, energy)


def _warn_and_get_array(outputs: Outputs) -> Array:
    for warning in outputs.report["warnings"]:
        warnings.warn(warning, stacklevel=3)
    return outputs.array


@document_options(StereoConfig)
def stereo(
    left: ArrayLike,
    right: ArrayLike | None = None,
    *,
    calib: Calibration | FilePath | Sequence[FilePath] | None = None,
    threads: int | None = None,
    **options: Any,
) -> Array:
    """Match the two views of a stereo pair.

    Parameters
    ----------
    left, right : (H, W) or (H, W, C)
        With `side_by_side=True`, `left` holds both.
    calib : the result of `read_calibration`, a path, or a list of paths
        Rectifies the views, and gives `run_stereo` its `depth` and `points`.
    threads : int
        The default is every core. The result does not depend on it.
    **options
        The keys that `mrfcli config stereo` lists, with a dict for a section, such as `disparities=(0, 63)`,
        `preset="fast"` or `smoothness={"weight": 10}`.

    Returns
    -------
    (H, W) float32
        The disparity d of the left view, where left(x) matches right(x - d).

    Examples
    --------
    >>> left = np.random.default_rng(0).integers(256, size=(40, 60), dtype=np.uint8)
    >>> disparity = mrfcli.stereo(left, np.roll(left, -3, axis=1), disparities=(0, 7))
    >>> round(float(np.median(disparity)))
    3
    """
    return _warn_and_get_array(run_stereo(left, right, calib=calib, threads=threads, **options))


def run_stereo(
    left: ArrayLike,
    right: ArrayLike | None = None,
    *,
    calib: Calibration | FilePath | Sequence[FilePath] | None = None,
    threads: int | None = None,
    **options: Any,
) -> Outputs:
    """Like `stereo`, with the same parameters, but returns its `Outputs`. Warnings are in their report.

    Examples
    --------
    >>> left = np.random.default_rng(0).integers(256, size=(40, 60), dtype=np.uint8)
    >>> outputs = mrfcli.run_stereo(left, np.roll(left, -3, axis=1), disparities=(0, 7))
    >>> outputs.valid.shape, outputs.report["disparities"]
    ((40, 60), [0, 7])
    """
    matches = []

    def match_views(config: StereoConfig) -> TaskResult:
        if config.side_by_side == (right is not None):
            raise InputError(t"give either left and right, or one image and {Option('side_by_side')}")
        raster = as_raster("left", left, config.axes).with_nodata(config.nodata)
        views = (
            split_side_by_side(raster)
            if right is None
            else (raster, as_raster("right", right, config.axes).with_nodata(config.nodata))
        )
        rigs = None
        if calib is not None:
            calibration = calib if isinstance(calib, Calibration) else read_calibration(calib)
            rigs = parse_rigs(calibration, ViewProperties(views[0].shape[-2:], raster.is_color))
        matches.append(match_pair(prepare_pair(views, config, rigs), config))
        result = matches[0].result
        if rigs and config.unit:
            warning = Message(t"{Option('unit')} only scales a depth PNG; `depth` is in the calibration's unit")
            return result._replace(warnings=(*result.warnings, warning))
        return result

    input_names = [] if calib is None else ["calib"]
    outputs = _run_task("stereo", match_views, resolve_config(StereoConfig, options), threads, input_names)
    return replace(outputs, _scene=matches[0].reconstruction)


@document_options(SegmentConfig)
def segment(
    image: ArrayLike,
    *,
    scribbles: ArrayLike | None = None,
    trimap: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
    previous: ArrayLike | None = None,
    regions: Sequence[ArrayLike] = (),
    shapes: Sequence[ArrayLike] | None = None,
    shape_costs: ArrayLike | None = None,
    threads: int | None = None,
    **options: Any,
) -> Array:
    """Segment an image into an object and its background, or into classes.

    Parameters
    ----------
    image : (H, W) or (H, W, C), or as `axes` says
        For a volume, give `axes="ZYX"` and `spacing=(z, y, x)`. The other inputs and the result have the same axes.
    scribbles : (H, W) integers
        The label id of each scribbled pixel, and 0 elsewhere.
    trimap : (H, W)
        Black is background, white is object, and gray is unknown.
    probabilities : (H, W, L) or (L, H, W), or (H, W) for the object or for ids
        Probabilities, logits or a map of classes, at the image's size or a smaller one.
    previous : (H, W) integers
        An earlier result, which `scribbles` correct locally. Alone, it is a rough mask to refine.
    regions : list of (H, W) integers
        Maps whose regions should each have one label.
    shapes, shape_costs : list of 2-D masks; (H, W)
        Templates of the object, and the cost of positioning one at each pixel.
    threads : int
        The default is every core. The result does not depend on it.
    **options
        The keys that `mrfcli config segment` lists, with a dict for a section, such as `box=(x0, y0, x1, y1)`,
        `classes=3` or `connected=True`.

    Returns
    -------
    (H, W) integers
        0 and 255 for an object against its background, and otherwise each pixel's id.

    Examples
    --------
    >>> image = np.zeros((30, 30), np.uint8)
    >>> image[10:20, 10:20] = 200
    >>> mask = mrfcli.segment(image, box=(5, 5, 24, 24))
    >>> int((mask == 255).sum())
    100
    """
    inputs = _make_segment_inputs(scribbles, trimap, previous, regions, shapes, shape_costs)
    return _warn_and_get_array(_run_segment(image, inputs, probabilities, threads, options))


def run_segment(
    image: ArrayLike,
    *,
    scribbles: ArrayLike | None = None,
    trimap: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
    previous: ArrayLike | None = None,
    regions: Sequence[ArrayLike] = (),
    shapes: Sequence[ArrayLike] | None = None,
    shape_costs: ArrayLike | None = None,
    threads: int | None = None,
    **options: Any,
) -> Outputs:
    """Like `segment`, with the same parameters, but returns its `Outputs`. Warnings are in their report.

    Examples
    --------
    >>> outputs = mrfcli.run_segment(np.eye(20).repeat(2, 1).cumsum(1), classes=2)
    >>> outputs.report["lower_bound"] == outputs.report["energy"]
    True
    """
    inputs = _make_segment_inputs(scribbles, trimap, previous, regions, shapes, shape_costs)
    return _run_segment(image, inputs._replace(returns_probabilities=True), probabilities, threads, options)


def _make_segment_inputs(
    scribbles: ArrayLike | None,
    trimap: ArrayLike | None,
    previous: ArrayLike | None,
    regions: Sequence[ArrayLike],
    shapes: Sequence[ArrayLike] | None,
    shape_costs: ArrayLike | None,
) -> SegmentInputs:
    if shapes is not None and any(np.ndim(mask) != 2 for mask in shapes):
        raise InputError("shapes must be a list of 2-D masks")
    return SegmentInputs(
        scribbles=None if scribbles is None else _fill_masked(scribbles, False),
        trimap=None if trimap is None else fill_trimap(np.asarray(trimap), np.ma.getmask(trimap)),
        previous=None if previous is None else _fill_masked(previous, False),
        regions=[_fill_masked(region_map, np.int8(-1)) for region_map in regions],
        shapes=None if shapes is None else {str(i): _fill_masked(mask, False) > 0 for i, mask in enumerate(shapes)},
        shape_costs=None if shape_costs is None else _fill_masked(shape_costs, np.inf),
    )


def _fill_masked(array: Any, value: ArrayLike) -> Array:
    """Replace the masked entries of `array` by `value`. Unlike `np.ma.filled`, widen the dtype if that needs it."""
    return np.where(array.mask, value, array) if np.ma.is_masked(array) else np.asarray(array)


def _run_segment(
    image: ArrayLike, inputs: SegmentInputs, scores: ArrayLike | None, threads: int | None, options: dict[str, Any]
) -> Outputs:
    probabilities = make_rgba = None

    def segment_image(config: SegmentConfig) -> TaskResult:
        nonlocal probabilities, make_rgba
        if config.scribbles_encoding or config.previous_encoding or config.truth_encoding:
            raise InputError("the keys that end in _encoding apply to files; an array holds its labels as they are")
        arrays = dict(inputs.list_pixel_arrays(), image=image, probabilities=scores, shapes=inputs.shapes)
        if streamed := stream_if_too_large(config, arrays):
            return streamed
        raster = as_raster("image", image, config.axes).with_nodata(config.nodata)
        aligned = inputs.map_pixel_arrays(lambda array: _arrange_like_raster(array, raster))
        if scores is not None:
            aligned = aligned._replace(probabilities=parse_scores(np.asanyarray(scores), raster, config.network))
        segmentation = segment_raster(raster, aligned, config)
        make_rgba = partial(_make_cutout, raster, segmentation, aligned, config, threads)
        if segmentation.probabilities is not None:
            probabilities = raster.make_multichannel_map(segmentation.probabilities).to_stored_array()
        return segmentation.result._replace(array=raster.make_scalar_map(segmentation.result.array).to_stored_array())

    given = inputs._asdict() | {"probabilities": scores, "regions": inputs.regions or None}
    input_names = [name for name, value in given.items() if value is not None]
    if inputs.returns_probabilities:  # `run_segment`, whose outputs include the cut-out
        input_names.append("cutout")
    outputs = _run_task("segment", segment_image, resolve_config(SegmentConfig, options), threads, input_names)
    return replace(outputs, probabilities=probabilities, _make_cutout=make_rgba)


def _make_cutout(
    image: Raster, segmentation: Segmentation, inputs: SegmentInputs, config: SegmentConfig, threads: int | None
) -> Array:
    with config.limit_resources(threads):
        rgba = cutout.ensure_alpha(image)
        return cutout.make_cutout_raster(rgba, cutout.make_cutout(rgba, segmentation, inputs, config)).to_stored_array()


def _arrange_like_raster(array: Array, raster: Raster) -> Array:
    """Transpose `array`, which has the stored axes of `raster` or of one of its frames, to the canonical order."""
    for reference in (raster, raster.get_frame(raster.spatial_ndim)):
        if array.shape[: len(reference.shape)] == reference.stored_shape:
            return reference.to_canonical_order(array)
    return array


@document_options(DenoiseConfig)
def denoise(image: ArrayLike, *, mask: ArrayLike | None = None, threads: int | None = None, **options: Any) -> Array:
    """Remove noise, and fill missing pixels.

    Parameters
    ----------
    image : (H, W) or (H, W, C), or as `axes` says
    mask : (H, W)
        0 marks a missing pixel, as NaN in the image does.
    threads : int
        The default is every core. The result does not depend on it.
    **options
        The keys that `mrfcli config denoise` lists, with a dict for a section, such as `sigma=25` or `strength=1.2`.

    Returns
    -------
    array
        With the image's shape, type and alpha.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(128, 10, (48, 48)).astype(np.uint8)
    >>> bool(mrfcli.denoise(noisy).std() < 3)
    True
    """
    return _warn_and_get_array(run_denoise(image, mask=mask, threads=threads, **options))


def run_denoise(
    image: ArrayLike, *, mask: ArrayLike | None = None, threads: int | None = None, **options: Any
) -> Outputs:
    """Like `denoise`, with the same parameters, but returns its `Outputs`. Warnings are in their report.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(128, 10, (48, 48)).astype(np.uint8)
    >>> mrfcli.run_denoise(noisy).report["converged"]
    True
    """

    def denoise_image(config: DenoiseConfig) -> TaskResult:
        if streamed := stream_if_too_large(config, {"image": image, "mask": mask}):
            return (
                streamed._replace(array=np.ma.masked_array(streamed.array, image.mask))
                if hasattr(image, "mask")
                else streamed
            )
        raster = as_raster("image", image, config.axes).with_nodata(config.nodata)
        is_valid = None if mask is None else _arrange_like_raster(np.ma.filled(mask, 0) != 0, raster)
        if is_valid is not None and (is_valid.ndim < 2 or is_valid.shape != raster.shape[-is_valid.ndim :]):
            raise InputError(f"mask must have the image's shape {raster.stored_shape}, not {is_valid.shape}")
        result = denoise_raster(raster.with_spacing(config.spacing), is_valid, config)
        array = raster.with_values(result.array, raster.alpha).to_stored_array()
        return result._replace(array=np.ma.masked_array(array, image.mask) if hasattr(image, "mask") else array)

    return _run_task("denoise", denoise_image, resolve_config(DenoiseConfig, options), threads)
