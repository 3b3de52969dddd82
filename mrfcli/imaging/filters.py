"""Linear, morphological and window filters. Those that take one value per axis work in any dimension."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from mrfcli.arrays import Array, Floats, Mask
from mrfcli.energy.grid import get_endpoint_regions, make_axis_offsets
from mrfcli.runtime.tiling import Region


def expand_per_axis(value: int | Sequence[int]) -> Sequence[int]:
    """Return one value per axis. A scalar applies to the rows and columns of a 2D image."""
    return value if isinstance(value, Sequence) else (value, value)


def slice_axis(array: Array, axis: int, start: int | None, stop: int | None = None, step: int | None = None) -> Array:
    """Return the view [`start`:`stop`:`step`] of `array` along a non-negative `axis`."""
    return array[(*[slice(None)] * axis, slice(start, stop, step))]


def sort_axes_by_stride(array: Array, axis_count: int) -> list[int]:
    return sorted(range(axis_count), key=lambda axis: -abs(array.strides[axis]))


def blur_gaussian(image: Floats, sigma: float) -> Floats:
    """Blur the first two axes of `image`, with symmetric padding."""
    radius = int(3.5 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    taps = (taps / taps.sum()).astype(image.dtype)
    for _ in range(2):
        padded = np.pad(image, [(radius, radius)] + [(0, 0)] * (image.ndim - 1), "symmetric")
        total = np.zeros_like(image)
        for shift, tap in enumerate(taps):
            total += tap * padded[shift : shift + len(image)]
        image = total.swapaxes(0, 1)
    return image


def blur_binomial(image: Array, passes: int | Sequence[int] = 4) -> Floats:
    """Average adjacent pixels an even number of times. Four `passes` give 1 4 6 4 1, about a Gaussian of sigma 1."""
    passes = expand_per_axis(passes)
    result = np.pad(image, [(count // 2,) * 2 for count in passes] + [(0, 0)] * (image.ndim - len(passes)), "edge")
    result = result.astype(np.uint16 if image.dtype == np.uint8 else np.float32)
    for iteration in range(max(passes)):
        for axis in (axis for axis, count in enumerate(passes) if iteration < count):
            result = slice_axis(result, axis, 1) + slice_axis(result, axis, 0, -1)
    return np.asarray(result * np.float32(0.5 ** sum(passes)))


def compute_softmax(logits: Floats) -> Floats:
    """Return the softmax along the first axis. No result is subnormal, which would slow down later products."""
    values = logits - logits.max(0)
    np.exp(np.maximum(values, np.float32(-50), out=values), out=values)
    return np.divide(values, values.sum(0), out=values)


def dilate_mask(mask: Mask, radius: int | Sequence[int]) -> Mask:
    """Dilate `mask` with a box that extends `radius` pixels from its center."""
    for axis, axis_radius in enumerate(expand_per_axis(radius)):
        dilated = mask.copy(order="K")
        for shift in range(1, axis_radius + 1):
            head, tail = slice_axis(dilated, axis, shift), slice_axis(dilated, axis, 0, -shift)
            head |= slice_axis(mask, axis, 0, -shift)
            tail |= slice_axis(mask, axis, shift)
        mask = dilated
    return mask


def find_boundaries(labels: Array) -> Mask:
    """Mark the pixels whose neighbor along some axis has a different label."""
    is_boundary = np.zeros(labels.shape, bool)
    for offset in make_axis_offsets(labels.ndim):
        tail, head = get_endpoint_regions(labels.shape, offset)
        is_different = labels[tail] != labels[head]
        is_boundary[tail] |= is_different
        is_boundary[head] |= is_different
    return is_boundary


def find_bounding_box(mask: Mask) -> Region | None:
    """Return the smallest region that contains every True pixel, or None if `mask` has none."""
    region = []
    for _ in range(mask.ndim):
        if not (occupied := np.flatnonzero(mask.reshape(len(mask), -1).any(1))).size:
            return None
        region.append(slice(int(occupied[0]), int(occupied[-1]) + 1))
        mask = np.asarray(mask[region[-1]].any(0))
    return tuple(region)


def find_discontinuities(values: Array, threshold: float) -> Mask:
    """Mark the pixels that differ from their upper or left neighbor by more than `threshold`."""
    is_discontinuous = np.zeros(values.shape, bool)
    is_discontinuous[:, 1:] |= abs(np.diff(values, axis=1)) > threshold
    is_discontinuous[1:] |= abs(np.diff(values, axis=0)) > threshold
    return is_discontinuous


def find_border_label(labels: Array) -> int:
    """Return the most frequent label on the border of `labels`."""
    faces = [labels.take((0, -1), axis).ravel() for axis in range(labels.ndim)]
    return int(np.bincount(np.concatenate(faces)).argmax())


def find_nonzero(mask: Mask) -> tuple[Array, ...]:
    """Return the coordinates that `np.nonzero` does, but in memory order, which is several times faster."""
    order = sort_axes_by_stride(mask, mask.ndim)
    coordinates = np.unravel_index(np.flatnonzero(mask.transpose(order)), [mask.shape[axis] for axis in order])
    return tuple(coordinates[axis] for axis in np.argsort(order))


def count_in_window(mask: Mask, radius: int) -> Array:
    """Count the True pixels in the square window around each pixel. Counts are uint8, so `radius` is at most 7."""
    counts = np.pad(mask.view(np.uint8), radius)
    for _ in range(2):
        counts = reduce(np.add, (counts[shift:][: len(counts) - 2 * radius] for shift in range(2 * radius + 1))).T
    return counts


def compute_window_extrema(values: Array, radius: int) -> tuple[Array, Array]:
    """Return the minimum and the maximum of the square window around each pixel."""
    minimum = maximum = np.pad(values, radius, "edge")
    for _ in range(2):
        shifts = [slice(shift, len(minimum) - 2 * radius + shift) for shift in range(2 * radius + 1)]
        minimum = reduce(np.minimum, (minimum[shift] for shift in shifts)).T
        maximum = reduce(np.maximum, (maximum[shift] for shift in shifts)).T
    return minimum, maximum


def compute_window_mean(values: Array, radius: int) -> Floats:
    """Return the mean of the square window around each pixel, with edge padding."""
    size = 2 * radius + 1
    sums = np.pad(values.astype(np.float32), ((radius + 1, radius),) * 2, "edge").cumsum(0)
    sums = (sums[size:] - sums[:-size]).cumsum(1)
    return np.asarray((sums[:, size:] - sums[:, :-size]) / np.float32(size**2))
