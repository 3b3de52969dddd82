"""The user's inputs to a segmentation, their validation, and the labeling problem that they define."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Array, Indices, Mask, Shape
from mrfcli.errors import InputError, Option
from mrfcli.imaging.filters import find_nonzero
from mrfcli.imaging.intensity import infer_white_level
from mrfcli.imaging.raster import Raster
from mrfcli.tasks.priors import clip_box
from mrfcli.tasks.segment.config import MAX_CLASSES, SegmentConfig
from mrfcli.tasks.segment.networks.scores import ClassScores
from mrfcli.tasks.segment.scribble_roles import BACKGROUND, OBJECT, ScribbleRole, ScribbleSet

FREE, NODATA = -1, -2  # in a map of fixed labels: an unconstrained pixel, and a pixel with no data
PER_PIXEL_FIELDS = ("scribbles", "trimap", "shape_costs", "previous")
CONSTRAINT_OPTIONS = t"{Option('box')}, {Option('trimap')} or {Option('scribbles')}"


class SegmentInputs(NamedTuple):
    """The inputs besides the image. Arrays have the image's shape, except `shapes` and `probabilities`."""

    scribbles: Array | None = None  # ids, with 0 for unmarked
    trimap: Array | None = None
    probabilities: ClassScores | None = None
    regions: Sequence[Array] = ()
    shapes: Mapping[str, Mask] | None = None
    shape_costs: Array | None = None
    previous: Array | None = None  # the ids of a previous result, or a mask
    scribble_colors: Mapping[int, str] = frozendict()  # id -> "#rrggbb"
    has_color_ids: bool = False  # the scribble ids were generated from colors, so their values mean nothing
    previous_roles: Sequence[ScribbleRole] = ()  # recorded by the run that made `previous`
    returns_probabilities: bool = False  # also compute the refined probabilities
    keep_energy: bool = False  # the energy will be saved
    series_ids: frozenset[int] = frozenset()  # the ids of `previous` at all time points, if it has several

    def make_scribble_set(self, used_ids: Sequence[int]) -> ScribbleSet:
        return ScribbleSet(self.scribbles, used_ids, self.scribble_colors, self.has_color_ids)

    def list_pixel_arrays(self) -> list[tuple[str, Array]]:
        """Return (field name, array) of each input that has one value per pixel."""
        arrays = [(name, array) for name in PER_PIXEL_FIELDS if (array := getattr(self, name)) is not None]
        return arrays + [("regions", array) for array in self.regions]

    def map_pixel_arrays(self, apply: Callable[[Array], Array]) -> SegmentInputs:
        arrays: dict[str, Any] = {name: apply(array) for name, array in self.list_pixel_arrays() if name != "regions"}
        return self._replace(**arrays, regions=list(map(apply, self.regions)))

    def count_bytes(self) -> int:
        score_bytes = 0 if self.probabilities is None else self.probabilities.values.nbytes
        return score_bytes + sum(array.nbytes for _, array in self.list_pixel_arrays())

    def select_frame(self, index: tuple[int, ...], series_shape: Shape) -> SegmentInputs:
        """Return the inputs of the time point `index`. An input with no time axis applies to every time point."""
        scores = self.probabilities
        if scores is not None and scores.values.ndim > len(series_shape):
            scores = scores.map_values(lambda values: values[index])
        inputs = self.map_pixel_arrays(lambda array: array[index] if array.shape == series_shape else array)
        return inputs._replace(probabilities=scores)


class Click(NamedTuple):
    pixel: Shape  # an index into the image's array, so with x last
    label: int  # OBJECT or BACKGROUND


class FrameInputs(NamedTuple):
    """The validated inputs of one time point, from which a mode defines its labels."""

    raster: Raster
    inputs: SegmentInputs
    nodata: Mask
    region_labels: Indices  # per pixel: the label that the box or the trimap fixes, FREE or NODATA
    scribbles: ScribbleSet  # cleared at nodata
    scribble_pixels: tuple[Indices, ...]  # the coordinates of the marked pixels
    requires_mask: bool  # a box, a trimap, a click or a binary prior is given
    clicks: Sequence[Click]  # those on the object first


class SegmentProblem(NamedTuple):
    """The labels 0..L-1 of one time point and the constraints on them."""

    mode: str  # a key of `modes.MODES`
    ids: list[int]  # the output value of each label
    is_mask: bool  # the labels are BACKGROUND and OBJECT
    region_labels: Indices  # per pixel: the label that the box or the trimap fixes, FREE or NODATA
    scribble_labels: Indices | None  # per pixel: the label that a scribble fixes, or FREE
    probabilities: ClassScores | None
    previous: Indices | None  # the labels of the previous result
    scribble_roles: Sequence[ScribbleRole]  # to be recorded in the output mask
    is_clustering: bool  # the ids number color clusters, and name no object
    clicks: Sequence[Click] = ()  # they fix no label; `labeling` corrects a result that contradicts them
    background: int = BACKGROUND  # the label of what resembles no scribble
    image_shape: Shape = ()  # before any cropping


def check_input_shapes(inputs: SegmentInputs, shape: Shape, spatial_ndim: int) -> None:
    for name, array in inputs.list_pixel_arrays():
        if array.shape not in (shape, shape[-spatial_ndim:]) or array.dtype.kind not in "buif":
            raise InputError(f"{name} must be numbers of the image's shape {shape}, not {array.dtype} {array.shape}")


def has_global_prior(inputs: SegmentInputs, config: SegmentConfig) -> bool:
    return inputs.shapes is not None or config.color_prior is not None


def find_nodata_pixels(missing: Mask, is_color: bool) -> Mask:
    """A color needs all of its channels; of other bands, one is enough."""
    return np.asarray(reduce(np.logical_or if is_color else np.logical_and, np.moveaxis(missing, -1, 0)))


def parse_frame_inputs(raster: Raster, inputs: SegmentInputs, nodata: Mask, config: SegmentConfig) -> FrameInputs:
    """Apply the checks that all modes share, and rasterize the box and the trimap."""
    if nodata.ndim > 2:
        _check_volume_options(inputs, config)
    if config.tight and not config.box:
        raise InputError(t"{Option('tight')} needs {Option('box')}")
    clicks = _parse_clicks(config, nodata)
    has_region = bool(config.box or clicks) or inputs.trimap is not None
    requires_mask = has_region or config.is_constrained or has_global_prior(inputs, config)
    region_labels = _make_region_labels(inputs.trimap, nodata.shape, config)
    if inputs.probabilities is not None:
        if requires_mask and (count := len(inputs.probabilities.ids)) != 2:
            raise InputError(
                f"a box, a trimap, a click or a binary prior needs the probabilities of two labels, not {count}"
            )
        nodata = nodata | inputs.probabilities.find_missing(nodata.shape)
    if nodata.all():
        raise InputError("every pixel is nodata or transparent, so there is nothing to segment")
    if nodata.any():
        region_labels[nodata] = NODATA
        if inputs.scribbles is not None:
            inputs = inputs._replace(scribbles=np.where(nodata, 0, inputs.scribbles))
    pixels = () if inputs.scribbles is None else find_nonzero(inputs.scribbles != 0)
    used_ids = [] if inputs.scribbles is None else _list_scribble_ids(inputs.scribbles[pixels])
    return FrameInputs(
        raster, inputs, nodata, region_labels, inputs.make_scribble_set(used_ids), pixels, requires_mask, clicks
    )


def to_pixel(point: Sequence[int], shape: Shape) -> Shape:
    """Convert a click's X,Y or X,Y,Z to an index into an array of `shape`."""
    text = ",".join(map(str, point))
    if len(point) != len(shape):
        raise InputError(f"the click {text} must be X,Y in an image, and X,Y,Z in a volume")
    if not all(0 <= index < length for index, length in zip(point[::-1], shape, strict=True)):
        raise InputError(
            f"the click {text} lies outside the image, which is {' x '.join(map(str, shape[::-1]))} pixels"
        )
    return tuple(point[::-1])


def _parse_clicks(config: SegmentConfig, nodata: Mask) -> list[Click]:
    for point in config.clicks:
        if nodata[to_pixel(point, nodata.shape)] or point in config.background_clicks:
            raise InputError(f"the click {','.join(map(str, point))} lies on nodata or on a background click")
    points = ((OBJECT, config.clicks), (BACKGROUND, config.background_clicks))
    return [Click(to_pixel(point, nodata.shape), label) for label, group in points for point in group]


def _check_volume_options(inputs: SegmentInputs, config: SegmentConfig) -> None:
    options = {
        Option("shapes"): inputs.shapes,
        Option("color_prior"): config.color_prior,
        Option("tight"): config.tight,
        "points": config.points,
    }
    if unsupported := [option for option, value in options.items() if value]:
        raise InputError(t"{unsupported[0]} has no 3-D form; for a volume, use {CONSTRAINT_OPTIONS}")


def _make_region_labels(trimap: Array | None, shape: Shape, config: SegmentConfig) -> Indices:
    labels = np.full(shape, FREE, np.int16)
    if trimap is not None:
        white = infer_white_level(trimap)
        labels[trimap < 0.3 * white] = BACKGROUND
        labels[trimap > 0.85 * white] = OBJECT
        if (labels == BACKGROUND).all():
            raise InputError(
                "the trimap is all background; use black for background, gray (128) for unknown and white for object"
            )
    if config.box:
        for axis, span in enumerate(clip_box(config.boxes[0], shape)):
            view = labels.swapaxes(0, axis)
            view[: span.start] = view[span.stop :] = BACKGROUND
    return labels


def _list_scribble_ids(values: Array) -> list[int]:
    ids = np.unique(values)
    if not ids.size:
        raise InputError("the scribbles mark no pixel")
    if len(ids) > MAX_CLASSES or not 0 < ids[0] <= ids[-1] < 2**16 or (ids % 1).any():
        raise InputError(f"scribbles must hold at most {MAX_CLASSES} ids from 1 to 65535, with 0 for unmarked")
    return list(map(int, ids))
