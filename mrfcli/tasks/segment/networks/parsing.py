"""Parse a classifier's output: infer whether it holds logits, probabilities or class ids, and on what scale."""

import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter

import numpy as np

from mrfcli.arrays import Array
from mrfcli.assumptions import choose_reading, record_assumption
from mrfcli.errors import InputError, Option
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.resampling import subsample
from mrfcli.metrics.labels import VOID_LABEL, find_voc_ids, pack_colors
from mrfcli.tasks.segment.config import MAX_CLASSES, PredictionFormatConfig
from mrfcli.tasks.segment.networks.layout import align_scores, find_constant_sum, list_axis_orders, sample_pixels
from mrfcli.tasks.segment.networks.scores import SAMPLE_COUNT, ClassScores

MAX_OVERSHOOT = 1.1  # resampling may push a probability this far outside its range
MAX_DISCRETE_LEVELS = 32
QUANTIZED_LOGIT_RANGE = 24  # nats


def parse_scores(
    array: Array, image: Raster, config: PredictionFormatConfig, is_canonical: bool = False, is_indexed: bool = False
) -> ClassScores:
    """Interpret `array`, which has the axis order of `image.values` if `is_canonical`, and ids if `is_indexed`.

    The masked entries of a masked array are nodata.
    """
    dtype = array.dtype
    if dtype.kind not in "buif" or not array.size:
        raise InputError(f"probabilities must be numbers, not {dtype} {array.shape}")
    mask = getattr(array, "mask", False)
    array = np.where(mask, np.float32("nan"), array) if np.any(mask) else np.asarray(array)
    by_order, label_axis = list_axis_orders(array, image, config, is_canonical)
    if list(by_order) == ["reversed"] and config.axis_order == "auto":
        record_assumption("network.axis_order", "reversed", "the shape of the probabilities is the image's in reverse")
    readings = {order: parse_values(values, dtype, config, is_indexed) for order, values in by_order.items()}
    lengths = (f"L={size}" if axis == label_axis else str(size) for axis, size in enumerate(array.shape))
    return align_scores(readings, image, config)._replace(shape_description=f"({', '.join(lengths)})")


def parse_values(values: Array, dtype: np.dtype, config: PredictionFormatConfig, is_indexed: bool) -> ClassScores:
    """Interpret (..., L) `values`, which were stored as `dtype`."""
    if values.shape[-1] > MAX_CLASSES:
        raise InputError(f"the probabilities have {values.shape[-1]} labels; the limit is {MAX_CLASSES}")
    conversions = []

    def convert(values: Array, function: Callable[[Array], Array]) -> Array:
        conversions.append(function)
        return function(values)

    is_rgb = values.shape[-1] == 3 and dtype.kind == "u"
    if is_rgb and not np.ptp(sample_pixels(values), axis=1).any():  # gray
        values = convert(values, itemgetter(np.s_[..., :1]))
    extrema = minimum, maximum = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    if math.isnan(maximum):
        raise InputError("every pixel of the probabilities is nodata")
    white = float(np.iinfo(dtype).max) if dtype in (np.uint8, np.uint16) else math.inf
    reason = f"the probabilities are {dtype} from {minimum:.4g} to {maximum:.4g}"
    kind: str = "classes" if config.kind == "auto" and is_indexed else config.kind
    if kind == "auto":
        kind = "probabilities" if config.scale and minimum >= 0 else _infer_kind(values, dtype, extrema, white)
        record_assumption("network.kind", kind, reason)
    if kind == "classes":
        values = _decode_colors(values) if values.shape[-1] == 3 and is_rgb else values
        levels = _list_levels(values)
        if levels.tolist() == [0, VOID_LABEL]:
            values, levels = convert(values, _binarize_mask), np.arange(2.0)
        ids = _choose_class_ids(levels)
        odds = config.confidence / (1 - config.confidence) * (len(ids) - 1)
        return ClassScores(values, kind, ids, math.log(odds), "", None, tuple(conversions))
    scale = config.scale or 1.0
    if kind == "probabilities":
        if not config.scale and maximum > MAX_OVERSHOOT:
            scale = choose_reading("network.scale", _weigh_scales(values, maximum, white), reason)
        if minimum < scale * (1 - MAX_OVERSHOOT) or maximum > scale * MAX_OVERSHOOT:
            raise InputError(t"{reason}, not from 0 to {scale:g}; give {Option('network.scale')}")
    elif dtype.kind in "iu" or config.scale:
        if not config.scale:
            scale = max(round((maximum - minimum) / QUANTIZED_LOGIT_RANGE), 1)
            record_assumption("network.scale", scale, f"{reason}, so they are quantized")
        values, scale = convert(values, partial(_dequantize, white // 2 + 1 if white < math.inf else 0, scale)), 1
    if values.shape[-1] > 1 and _lacks_background(values, kind, scale, config):
        values = convert(values, partial(_add_background, kind, scale))
    return ClassScores(values, kind, tuple(range(max(values.shape[-1], 2))), scale, "", None, tuple(conversions))


def _binarize_mask(values: Array) -> Array:
    return np.asarray(values / np.float32(VOID_LABEL) if values.dtype.kind == "f" else values != 0)


def _dequantize(zero: float, scale: float, values: Array) -> Array:
    return (values.astype(np.float32) - zero) / scale


def _add_background(kind: str, scale: float, values: Array) -> Array:
    best = values.max(-1, keepdims=True).astype(np.float32)
    return np.concatenate([0 * best if kind == "logits" else scale - best, values], -1)


def _infer_kind(values: Array, dtype: np.dtype, extrema: tuple[float, float], white: float) -> str:
    minimum, maximum = extrema
    is_negative = minimum < -(MAX_OVERSHOOT - 1) * max(maximum if maximum > 90 else 1, 1)
    if not is_negative and maximum <= MAX_OVERSHOOT and (dtype.kind == "f" or values.shape[-1] > 1):
        return "probabilities"
    sample = sample_pixels(values)
    if values.shape[-1] == 1:
        is_integral = dtype.kind != "f" or (minimum >= -1 and maximum > 1 and not (sample % 1).any())
        if is_integral and _is_class_map(values[..., 0], white):
            return "classes"
        return "logits" if is_negative else "probabilities"
    if minimum >= 0 and any(abs(find_constant_sum(values) / scale - 1) < 0.03 for scale in (100, 255, white)):
        return "probabilities"
    if dtype.kind != "u":
        return "logits"
    if values.shape[-1] == 3 and len(np.unique(sample @ [1 << 32, 1 << 16, 1])) <= MAX_DISCRETE_LEVELS:
        return "classes"
    return "logits" if np.median(sample.min(1)) > 0.1 * white else "probabilities"  # some sigmoid is usually near 0


def _is_class_map(plane: Array, white: float) -> bool:
    """Return whether the integers of `plane` are ids, and not samples of a continuous function."""
    rows = subsample(plane.reshape(-1, plane.shape[-1]), 4 * SAMPLE_COUNT, axis=0)
    levels, ranks = np.unique(np.nan_to_num(rows).astype(np.float64), return_inverse=True)
    top = levels[(levels != VOID_LABEL) & (levels != white)].max(initial=0)
    if (levels < -1).sum() > 1 or (len(levels) == 2 and levels[0] < -1):  # a void id is the only negative one
        return False
    steps = np.diff(ranks)
    if top <= MAX_DISCRETE_LEVELS or not (step_count := np.count_nonzero(steps)):
        return top <= MAX_DISCRETE_LEVELS or white == math.inf
    if abs(steps).sum() / step_count <= max(1.05, len(levels) / 8):  # neighbors have neighboring levels
        return len(levels) < 5 and top < white // 2
    # A ramp or noise has a level for one pixel. A class covers a region, or is a speckle on one.
    turns = steps[:, 1:] * steps[:, :-1]
    is_quantized = len(levels) > MAX_DISCRETE_LEVELS or _is_evenly_spaced(levels)
    is_transient = (turns != 0) & (steps[:, 1:] != -steps[:, :-1]) if is_quantized else turns > 0
    return bool(is_transient.sum() < step_count / 3 and (len(levels) <= MAX_DISCRETE_LEVELS or top < 0.78 * white))


def _is_evenly_spaced(levels: Array) -> bool:
    return len(levels) > 2 and bool(np.ptp(np.diff(levels)) <= 1 < np.diff(levels).min())


def _weigh_scales(values: Array, maximum: float, white: float) -> dict[int, float]:
    """Return the evidence for each value that may represent a probability of 1."""
    peak = (find_constant_sum(values) if values.shape[-1] > 1 else 0) or maximum
    scales = [
        scale
        for scale in (100, 255, 1000, 10_000, 65_535)
        if peak <= scale * (1.03 if white < math.inf else MAX_OVERSHOOT)
    ]
    if not scales or peak >= 0.9 * scales[0]:  # a classifier is confident somewhere
        return dict.fromkeys(scales[:1] or [1], 1)
    if white < math.inf:
        return dict.fromkeys([100, int(white)] if 50 < peak < 100 else [int(white)], 1)
    return dict.fromkeys(scales[:1] if peak > scales[0] / 2 else [math.ceil(peak), scales[0]], 1)


def _lacks_background(values: Array, kind: str, scale: float, config: PredictionFormatConfig) -> bool:
    """Return whether the channels are independent sigmoids, which are all low on the background."""
    if config.background != "auto" or not (sample := sample_pixels(values)).size:
        return config.background == "missing"
    second, best = np.sort(sample, 1)[:, -2:].T
    if kind == "logits":  # a softmax has any offset, but some label leads
        is_empty, threshold = (best < -2) & (second > 1.5 * best) & (best.max() > 2), 0.3
    elif find_constant_sum(values):  # one-hot masks, or a softmax with zeros where it is undefined
        is_empty, threshold = (best == 0) & np.isin(best, (0, scale)).all(), 0.15
    else:
        is_empty, threshold = best < best.max() / 4, 0.02
    if not is_empty.any():
        return False
    evidence = {"missing": float(is_empty.mean()), "included": threshold}
    reason = f"every channel of the probabilities is low at {is_empty.mean():.0%} of the pixels"
    return choose_reading("network.background", evidence, reason, threshold / 5) == "missing"


def _decode_colors(values: Array) -> Array:
    """Return the ids of RGB `values`: those of PASCAL VOC if it has all the colors, and otherwise the colors' ranks."""
    colors, ranks = np.unique(pack_colors(np.nan_to_num(values)), return_inverse=True)
    voc_ids = find_voc_ids(set(colors.tolist()))
    ids = np.array([voc_ids[color] for color in colors.tolist()], np.uint8)[ranks] if voc_ids else ranks
    return np.where(np.isnan(values[..., :1]), np.nan, ids[..., None]) if values.dtype.kind == "f" else ids[..., None]


def _list_levels(values: Array) -> Array:
    levels = np.unique(values).astype(np.float64)
    levels = levels[np.isfinite(levels)]
    if values.shape[-1] > 1 or (levels % 1).any():
        raise InputError("a class map must hold one integer per pixel")
    return levels


def list_class_ids(values: Array) -> list[int]:
    return [int(level) for level in _list_levels(values) if 0 <= level < 2**31 - 1 and level not in (VOID_LABEL, 65535)]


def _choose_class_ids(levels: Array) -> tuple[int, ...]:
    """Return at least two ids. Negative values are void; so are 255 and 65535, unless gray levels."""
    void_ids = () if _is_evenly_spaced(levels) else (VOID_LABEL, 65535)
    ids = {int(level) for level in levels if 0 <= level < 2**31 - 1 and level not in void_ids}
    if not 0 < len(ids) <= MAX_CLASSES:
        raise InputError(f"the class map has {len(ids)} ids other than void; it needs 1 to {MAX_CLASSES}")
    if len(ids) == 1:
        ids.add(1 if 0 in ids else 0)
    return tuple(sorted(ids))
