"""Infer how a classifier's output overlays the image: its label axis, its axis order and its padding."""

import math
from collections.abc import Callable

import numpy as np

from mrfcli.arrays import Array, Floats, Shape
from mrfcli.assumptions import choose_reading
from mrfcli.errors import InputError
from mrfcli.imaging.filters import blur_binomial
from mrfcli.imaging.intensity import normalize_to_uint8
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.resampling import downsample, resize_nearest
from mrfcli.runtime.tiling import Region
from mrfcli.tasks.segment.config import PredictionFormatConfig
from mrfcli.tasks.segment.networks.scores import SAMPLE_COUNT, ClassScores

MAX_ASPECT_DISTORTION = 1.3  # the maximum ratio between the aspect ratios of the image and a non-square score map
MIN_VARIATION_RATIO = 1.5  # values vary at least this much more along the label axis than along a spatial axis
GRID_SIDES = {2: 128, 3: 48}  # by dimension: the longest side of the grid on which edges are compared
DEFAULT_BONUS, MIN_MARGIN = 0.02, 0.01  # in units of correlation
COLOR_WEIGHT = 0.25  # of the labels' correlation with color, beside that of their boundaries with edges


def sample_pixels(values: Array) -> Floats:
    """Return the finite ones of about SAMPLE_COUNT pixels of (..., L) `values` on a regular grid, as (N, L)."""
    step = math.ceil((values[..., 0].size / SAMPLE_COUNT) ** (1 / (values.ndim - 1)))
    sample = values[(slice(None, None, step),) * (values.ndim - 1)].reshape(-1, values.shape[-1]).astype(np.float64)
    return np.asarray(sample[np.isfinite(sample).all(1)])


def find_constant_sum(values: Array) -> float:
    """Return the sum along the last axis if it is constant within 3% wherever it is nonzero, and otherwise 0."""
    sums = sample_pixels(values).sum(1)
    sums = sums[sums != 0]
    return float(np.median(sums)) if sums.size and 0 < 0.97 * sums.max() <= sums.min() else 0


def list_axis_orders(
    array: Array, image: Raster, config: PredictionFormatConfig, is_canonical: bool
) -> tuple[dict[str, Array], int]:
    """Return `array` in canonical order, labels last, for each possible `axis_order`; and its stored label axis.

    An array with no time axis applies to every time point. The label axis is `array.ndim` if there is none.
    """
    may_reverse = not is_canonical and (image.is_volume or image.metadata.geometry)  # a scan may be ZYX or XYZ
    labels_axis = "last" if is_canonical else config.labels_axis
    orders = ["same", "reversed"][: 2 if may_reverse else 1] if config.axis_order == "auto" else [config.axis_order]
    for frame in (image, image.get_frame(image.spatial_ndim)):
        ndim, squeezed = len(frame.shape), array
        while squeezed.ndim > ndim + 1 and len(squeezed) == 1:  # a batch axis
            squeezed = squeezed[0]
        axes = {"first": [0], "last": [ndim]}.get(labels_axis, range(ndim + 1) if squeezed.ndim > ndim else [ndim])
        squeezed = squeezed[..., None] if squeezed.ndim == ndim else squeezed
        if squeezed.ndim != ndim + 1:
            continue
        layouts: dict[int, dict[str, Array]] = {}
        for axis in axes if array.ndim > ndim else [ndim]:
            for order in orders:
                values = np.moveaxis(squeezed, axis, -1)
                values = values if order == "same" else np.moveaxis(values.T, 0, -1)
                values = values if is_canonical else frame.to_canonical_order(values)
                if values.shape[:-1] == frame.shape or (axis in (0, ndim) and _is_resized(values.shape[:-1], frame)):
                    layouts.setdefault(axis, {})[order] = values
        if layouts:
            axis = _choose_label_axis({axis: next(iter(each.values())) for axis, each in layouts.items()}, frame)
            return layouts[axis], axis + max(array.ndim - squeezed.ndim, 0)
    raise InputError(
        f"the probabilities have the shape {array.shape}, but the image has {image.stored_shape}; "
        "they need its proportions, at its size or a smaller one, and at most one label axis"
    )


def _is_resized(shape: Shape, frame: Raster) -> bool:
    """Return whether `shape` is square, or is `frame` downsampled by a similar stride per axis, within one pixel."""
    time_ndim = len(shape) - frame.spatial_ndim
    lengths, target = np.array(shape[time_ndim:]), frame.shape[time_ndim:]
    min_strides, max_strides = (target / np.maximum(lengths + error, 0.5) for error in (1, -1))
    is_proportional = (lengths <= target).all() and min_strides.max() <= MAX_ASPECT_DISTORTION * max_strides.min()
    return shape[:time_ndim] == frame.shape[:time_ndim] and bool(is_proportional or lengths.min() == lengths.max() > 1)


def _choose_label_axis(layouts: dict[int, Array], frame: Raster) -> int:
    layouts = {axis: values for axis, values in layouts.items() if values.shape[:-1] == frame.shape} or layouts
    layouts = {axis: values for axis, values in layouts.items() if values.shape[-1] == 1} or layouts
    axes = {name: axis for name, axis in (("first", 0), ("last", len(frame.shape))) if axis in layouts}
    if len(axes) < 2:
        return next(iter(axes.values() or layouts))
    evidence = {}
    for name, axis in axes.items():
        steps = abs(np.diff(sample_pixels(layouts[axis])))
        variation = math.log(steps.sum() / max(steps.size, 1) + 1e-30, MIN_VARIATION_RATIO)
        evidence[name] = variation + 1000 * bool(find_constant_sum(layouts[axis]))
    return axes[choose_reading("network.labels_axis", evidence, "the shape of the probabilities fits two label axes")]


def align_scores(by_order: dict[str, ClassScores], image: Raster, config: PredictionFormatConfig) -> ClassScores:
    """Choose the axis order, and remove the padding."""
    scores = _choose_by_image("network.axis_order", by_order, image, lambda _: True)
    shape = scores.values.shape[:-1]
    regions = _list_unpadded_regions(shape, image)
    cropped = {name: scores._replace(values=scores.values[region]) for name, region in regions.items()}
    if config.padding != "auto":
        return cropped[config.padding]

    def is_padding_empty(name: str) -> bool:
        labels = _compute_labels(scores, shape[-image.spatial_ndim :])
        is_padding = np.ones(labels.shape, bool)
        is_padding[regions[name][-labels.ndim :]] = False
        return bool(np.bincount(labels[is_padding]).max() > 0.98 * is_padding.sum())

    is_padded = sum(shape) - sum(cropped["end"].values.shape[:-1]) > 1  # one pixel is a stride's rounding
    return _choose_by_image("network.padding", cropped, image, is_padding_empty) if is_padded else scores


def _list_unpadded_regions(shape: Shape, image: Raster) -> dict[str, Region]:
    """Return, for each `padding`, the region of a score map of `shape` that covers `image`."""
    ndim = image.spatial_ndim
    scale = np.divide(shape[-ndim:], image.shape[-ndim:]).min()
    lengths = (*shape[:-ndim], *(max(round(scale * length), 1) for length in image.shape[-ndim:]))
    starts = np.subtract(shape, lengths) // 2
    center = tuple(map(slice, starts, starts + lengths, strict=True))
    return {"none": tuple(map(slice, shape)), "end": tuple(map(slice, lengths)), "center": center}


def _compute_labels(scores: ClassScores, shape: Shape) -> Array:
    """Return the most probable label of the first time point, resampled to `shape`."""
    frame = scores._replace(values=scores.values[(0,) * (scores.values.ndim - 1 - len(shape))])
    if frame.values[..., 0].size > math.prod(shape):
        frame = frame._replace(values=resize_nearest(frame.values, shape))
    return np.asarray(frame.compute_logits(shape, tuple(slice(0, length) for length in shape)).argmax(0))


def _choose_by_image(
    key: str, readings: dict[str, ClassScores], image: Raster, is_possible: Callable[[str], bool]
) -> ClassScores:
    """Return the reading whose labels best follow the edges and colors of `image`. The first is the default."""
    default, *others = readings
    if not others:
        return readings[default]
    frame = image.get_frame(ndim := image.spatial_ndim)
    factors = [math.ceil(length / GRID_SIDES[ndim]) for length in frame.shape]
    rows = [array.reshape(-1, *array.shape[-2:]) for array in (frame.values, frame.find_missing())]
    pixels = downsample(normalize_to_uint8(rows[0], missing=rows[1:])[0].reshape(frame.values.shape), factors)
    pixels = blur_binomial(pixels, (1,) * ndim)
    edges = np.concatenate([np.linalg.norm(np.diff(pixels, axis=axis), axis=-1).ravel() for axis in range(ndim)])
    edges -= edges.mean()
    colors = (pixels[..., :3] // 32).astype(np.intp) @ [1, 8, 64][: pixels.shape[-1]]
    evidence = {}
    for name in (default, *filter(is_possible, others)):
        labels = _compute_labels(readings[name], pixels.shape[:-1])
        steps = (blur_binomial(np.float32(1) * (np.diff(labels, axis=axis) != 0), (2,) * ndim) for axis in range(ndim))
        boundaries = np.concatenate([step.ravel() for step in steps])
        correlation = (edges * boundaries).mean() / (edges.std() * boundaries.std() + 1e-12)
        evidence[name] = float(correlation) + COLOR_WEIGHT * _correlate_categories(colors, labels)
    evidence[default] += DEFAULT_BONUS
    reason = "the probabilities were compared with the image's edges and colors"
    return readings[choose_reading(key, evidence, reason, MIN_MARGIN)]


def _correlate_categories(colors: Array, labels: Array) -> float:
    """Return the square root of Goodman and Kruskal's tau: how well `colors` predict `labels`, from 0 to 1."""
    counts = np.zeros((colors.max() + 1, labels.max() + 1))
    np.add.at(counts, (colors, labels), 1)
    by_chance = np.square(counts.sum(0)).sum() / labels.size
    by_color = (np.square(counts).sum(1) / counts.sum(1).clip(1)).sum()
    return math.sqrt(max(by_color - by_chance, 0) / max(labels.size - by_chance, 1))
