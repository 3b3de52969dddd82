"""Detect impulse noise in a (C, H, W) float32 image: salt and pepper, hot and dead pixels, and random values."""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Mask
from mrfcli.energy.grid import EIGHT_CONNECTED
from mrfcli.imaging.filters import count_in_window
from mrfcli.imaging.resampling import subsample
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.denoise.tiles import apply_by_tiles

DENSE_IMPULSE_FRACTION = 0.005  # of the samples
SIMILAR_FRACTION = 0.25  # of the value range: a sample this close to an extreme value is similar to it
ADJACENT_FRACTION = 0.1  # of the value range: clipped noise has many samples this close to an extreme, impulses few
MIN_PEAK_RATIO = 3  # of the samples at an extreme to those adjacent to it
MIN_IMPULSE_RATE, MIN_IMPULSE_COUNT = 0.0005, 10
LINE_RADIUS, MIN_LINE_COUNT = 5, 8  # a pixel is on a line if this many within that radius along it are set
PRIOR_COUNT = 6  # pseudo-observations with which a coarser context regularizes a rare one
SPIKE_QUANTILE = 0.985  # so up to about 1% of the pixels can be hot
SPIKE_HEIGHT = 4.5  # in units of that quantile of the peak heights
MIN_SPIKE_TO_DETAIL_RATIO = 1.5
# The point spread function makes the neighbors of a star glow. A spike's glow is below GLOW_SIGMAS times the noise,
# clamped to this range of fractions of its height.
MIN_GLOW, MAX_GLOW, GLOW_SIGMAS = 0.015, 0.07, 1.4

_subsample_rows = partial(subsample, max_size=1 << 20, axis=-2)


class ImpulseModel(NamedTuple):
    """The kinds of impulses to detect. The contexts and the heights that mark one are learned from each window."""

    extremes: tuple[float, float]  # the values of pepper and salt
    rates: tuple[tuple[float, float], ...]  # of pepper and salt, in each channel
    has_spikes: bool
    has_random_values: bool
    step: float  # of quantization


def estimate_impulse_model(image: Floats, known: Mask, step: float, config: DenoiseConfig) -> ImpulseModel:
    extremes = float(image.min()), float(image.max())
    if config.noise == "gaussian" or (config.noise == "auto" and not config.strength):
        return ImpulseModel(extremes, ((0, 0),) * len(image), False, False, step)
    rates = []
    for plane in image:
        pepper, salt = (_estimate_impulse_rate(plane, known, value, extremes[1] - extremes[0]) for value in extremes)
        # The rate of an extreme that fills the image, as white paper does, is assumed to equal the other's.
        rates.append(((salt or 0) if pepper is None else pepper, (pepper or 0) if salt is None else salt))
    return ImpulseModel(extremes, tuple(rates), config.sigma != 0, config.noise == "impulse", step)


def find_impulses(image: Floats, known: Mask, model: ImpulseModel) -> Mask:
    is_impulse = find_salt_and_pepper(image, known, model)
    if is_impulse.mean() < DENSE_IMPULSE_FRACTION:
        if model.has_random_values:
            is_impulse |= find_random_impulses(image, model.extremes[1] - model.extremes[0])
        if model.has_spikes:
            is_impulse |= find_spikes(image, model.step)
    is_impulse &= known
    return is_impulse if (known & ~is_impulse).any((1, 2)).all() else np.zeros_like(is_impulse)


def _get_shifted_view(padded: Array, padding: int, row_offset: int, column_offset: int) -> Array:
    height, width = (length - 2 * padding for length in padded.shape)
    return padded[padding + row_offset :, padding + column_offset :][:height, :width]


def find_salt_and_pepper(image: Floats, known: Mask, model: ImpulseModel) -> Mask:
    """Return the samples at the `model`'s extremes, except those that their context marks as signal."""
    extremes = model.extremes
    extent = extremes[1] - extremes[0]
    is_impulse = np.zeros(image.shape, bool)
    for plane, plane_impulses, rates in zip(image, is_impulse, model.rates, strict=True):
        for extreme, rate, opposite_rate in zip(extremes, rates, rates[::-1], strict=True):
            if rate:
                is_extreme = (plane == extreme) & known
                is_similar = _find_similar(plane, extreme, extent)
                plane_impulses |= is_extreme & ~_classify_true_extremes(is_extreme, is_similar, rate, opposite_rate)
    return is_impulse


def _find_similar(plane: Floats, extreme: float, extent: float) -> Mask:
    return (plane > extreme - SIMILAR_FRACTION * extent) & (plane < extreme + SIMILAR_FRACTION * extent)


def _estimate_impulse_rate(plane: Floats, known: Mask, extreme: float, extent: float) -> float | None:
    """Return the frequency of `extreme` among pixels with few similar neighbors, or None if those are too rare."""
    if np.count_nonzero((plane == extreme) & known) < max(MIN_IMPULSE_COUNT, MIN_IMPULSE_RATE * plane.size):
        return 0
    is_similar = _find_similar(plane, extreme, extent)
    neighbor_counts = _subsample_rows(count_in_window(is_similar, 3) - is_similar)
    first_quartile = np.searchsorted(np.bincount(neighbor_counts.ravel()).cumsum(), neighbor_counts.size / 4)
    is_isolated = (neighbor_counts <= min(first_quartile, 24)) & _subsample_rows(known)
    if is_isolated.mean() < 0.1:
        return None
    distances = abs(_subsample_rows(plane)[is_isolated] - extreme)
    extreme_count = np.count_nonzero(distances == 0)
    nonzero = distances[distances > 0]
    max_adjacent = np.clip(nonzero.min(initial=extent), ADJACENT_FRACTION * extent, SIMILAR_FRACTION * extent)
    adjacent_count = np.count_nonzero(nonzero <= max_adjacent)
    min_count = max(MIN_IMPULSE_COUNT, MIN_IMPULSE_RATE * distances.size, MIN_PEAK_RATIO * int(adjacent_count))
    return float(extreme_count / distances.size) if extreme_count >= min_count else 0


def _classify_true_extremes(is_extreme: Mask, is_similar: Mask, rate: float, opposite_rate: float) -> Mask:
    """Return where an extreme value is probably signal, by its frequency in each context (DUDE, Weissman et al., 2005).

    If a fraction p of a context is truly extreme, then rate + (1 - rate - opposite_rate) p is observed so. Such a
    sample is more likely signal than noise once p > rate / (1 - opposite_rate + rate). The contexts of lines and
    letters are thus learned from the image itself.
    """
    threshold = rate + (1 - rate - opposite_rate) * rate / (1 - opposite_rate + rate)
    line_code = _find_lines(is_similar) + np.uint8(2) * _find_lines(~is_similar)
    coarse_context = (count_in_window(is_similar, 3) - is_similar) // 4 * np.uint8(4) + line_code
    fine_context = coarse_context * np.uint16(256) + _encode_neighbors(is_similar)
    frequencies = np.full(1, rate)
    prior_count = PRIOR_COUNT / max(1 - rate - opposite_rate, 0.01) ** 2
    for context, context_count in ((coarse_context, 64), (fine_context, 64 * 256)):
        counts = np.bincount(_subsample_rows(context).ravel(), minlength=context_count) + prior_count
        extreme_counts = np.bincount(_subsample_rows(context)[_subsample_rows(is_extreme)], minlength=context_count)
        prior = frequencies.repeat(context_count // len(frequencies))
        frequencies = (extreme_counts.clip(1) - 1 + prior_count * prior) / (counts - 1)  # leaves the sample itself out
    margin = np.minimum(2 * np.sqrt(rate * (1 - rate) / counts), (1 - opposite_rate - threshold) / 2)
    return np.asarray((frequencies > threshold + margin)[fine_context])


def _encode_neighbors(mask: Mask) -> Array:
    """Pack the eight neighbors of each pixel into one byte."""
    padded = np.pad(mask.view(np.uint8), 1)
    code = np.zeros(mask.shape, np.uint8)
    for (row_offset, column_offset), sign in product(EIGHT_CONNECTED, (1, -1)):
        code += code + _get_shifted_view(padded, 1, sign * row_offset, sign * column_offset)
    return code


def _find_lines(mask: Mask) -> Mask:
    """Return the pixels that lie on a horizontal, vertical or diagonal line of `mask`, whatever their own value."""
    padded = np.pad(mask.view(np.uint8), LINE_RADIUS)
    max_count = np.zeros(mask.shape, np.uint8)
    steps = [step for step in range(-LINE_RADIUS, LINE_RADIUS + 1) if step]
    for row_offset, column_offset in EIGHT_CONNECTED:
        views = (_get_shifted_view(padded, LINE_RADIUS, step * row_offset, step * column_offset) for step in steps)
        np.maximum(max_count, sum(views), out=max_count)
    return max_count >= MIN_LINE_COUNT


def find_spikes(image: Floats, step: float) -> Mask:
    """Return hot pixels, and dead pixels that are darker than the rest of `image`. `step` is the quantization step."""
    is_impulse = np.zeros(image.shape, bool)
    if min(image.shape[1:]) < 3:
        return is_impulse
    heights = np.empty_like(image[:1])
    for (plane, plane_impulses), sign in product(zip(image, is_impulse, strict=True), (1, -1)):
        apply_by_tiles(heights, partial(_compute_peak_heights, sign=sign), plane[None])
        sample = subsample(heights, 1 << 18)
        noise_height = np.partition(sample, rank := int(SPIKE_QUANTILE * sample.size))[rank]
        if noise_height <= 0:  # the dots of a noise-free drawing are signal
            continue
        rows, columns = np.divmod(np.flatnonzero(heights > SPIKE_HEIGHT * max(noise_height, step)), plane.shape[1])
        is_spike = _classify_sharp_peaks(plane, rows, columns, sign)
        if sign < 0 and is_spike.any():
            is_spike &= plane[rows, columns] < np.quantile(_subsample_rows(plane), 1 - SPIKE_QUANTILE) - noise_height
        plane_impulses[rows[is_spike], columns[is_spike]] = True
    return is_impulse


def _compute_peak_heights(image: Floats, sign: int) -> Floats:
    """Return each pixel of `sign` * `image` minus the maximum of its eight neighbors."""
    padded = np.pad(sign * image[0], 1, "reflect")
    max_of_sides = np.maximum(padded[:, :-2], padded[:, 2:])
    max_of_three = np.maximum(max_of_sides, padded[:, 1:-1])
    max_neighbor = np.maximum(np.maximum(max_of_three[:-2], max_of_three[2:]), max_of_sides[1:-1])
    return np.asarray(padded[None, 1:-1, 1:-1] - max_neighbor)


def _classify_sharp_peaks(plane: Floats, rows: Array, columns: Array, sign: int) -> Mask:
    """Return whether each peak has a flat neighborhood without the glow of a star."""
    offsets = np.indices((5, 5)).reshape(2, -1) - 2
    last = np.reshape(plane.shape, (2, 1, 1)) - 1
    reflected = last - abs(last - abs(np.stack([rows, columns])[:, :, None] + offsets[:, None]))
    windows = sign * plane[*reflected]
    squared_distance = np.square(offsets).sum(0)
    peak = windows[:, squared_distance == 0][:, 0]
    inner_ring, outer_ring = windows[:, np.isin(squared_distance, (1, 2))], windows[:, squared_distance > 2]
    is_flat = peak - inner_ring.max(1) > MIN_SPIKE_TO_DETAIL_RATIO * np.ptp(inner_ring, 1)
    background = np.median(outer_ring, 1)
    glow = windows[:, squared_distance == 1].mean(1) - background
    height = peak - background
    return np.asarray(is_flat & (glow < np.clip(GLOW_SIGMAS * outer_ring.std(1), MIN_GLOW * height, MAX_GLOW * height)))


def find_random_impulses(image: Floats, extent: float) -> Mask:
    """Return the samples with a large rank-ordered absolute difference (ROAD, Garnett et al., 2005)."""
    road = np.empty_like(image)
    for plane, plane_road in zip(image[:, None], road[:, None], strict=True):
        apply_by_tiles(plane_road, _compute_road, plane)
    return np.asarray(road > 0.17 * extent + 2 * np.median(_subsample_rows(road)))


def _compute_road(image: Floats) -> Floats:
    """Sum the four smallest absolute differences between each pixel and its eight neighbors."""
    padded = np.pad(image[0], 1, "reflect")
    windows = np.stack([_get_shifted_view(padded, 1, row - 1, column - 1) for row, column in np.ndindex(3, 3)], -1)
    return np.asarray(np.sort(abs(windows - image[0, ..., None]))[None, ..., 1:5].sum(-1))
