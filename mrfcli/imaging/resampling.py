"""Downsampling, upsampling, interpolation and subsampling, in any dimension.

A block is the box of `factors` fine pixels that corresponds to one coarse pixel. Trailing axes are channels.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mrfcli.arrays import Array, Floats, Indices, Shape
from mrfcli.energy.grid import make_full_region
from mrfcli.imaging.filters import expand_per_axis, slice_axis, sort_axes_by_stride
from mrfcli.runtime.tiling import Region, downscale_region


def subsample(array: Array, max_size: int, axis: int | None = None) -> Array:
    """Return a strided view for statistics, which has about `max_size` elements (at most twice as many) or fewer.

    With no `axis` the array is flattened, and the stride is odd so that it does not alias with an even row length.
    """
    if axis is None:
        return np.reshape(array, -1)[:: array.size // max_size | 1]
    return slice_axis(array, axis % array.ndim, 0, step=1 + array.size // max_size)


def reduce_blocks(image: Array, factors: Sequence[int], combine: np.ufunc, dtype: type | None = None) -> Array:
    """Reduce each block with `combine`. Incomplete blocks at the border are padded with their last pixel."""
    for axis in sort_axes_by_stride(image, len(factors)):
        total = slice_axis(image, axis, 0, step=factors[axis]).astype(dtype or image.dtype)
        for shift in range(1, factors[axis]):
            part = slice_axis(image, axis, shift, step=factors[axis])
            covered, padded = slice_axis(total, axis, 0, part.shape[axis]), slice_axis(total, axis, part.shape[axis])
            combine(covered, part, out=covered)
            combine(padded, slice_axis(image, axis, -1), out=padded)
        image = total
    return image


def downsample(image: Array, factor: int | Sequence[int]) -> Floats:
    """Return the float32 mean of each block."""
    factors = expand_per_axis(factor)
    if max(factors) == 1:
        return image.astype(np.float32, copy=False)
    return np.asarray(reduce_blocks(image, factors, np.add, np.float32) / np.float32(math.prod(factors)))


def sample_block_centers(image: Array, factors: Sequence[int]) -> Array:
    axes = zip(image.shape, factors, strict=False)
    centers = (np.minimum(np.arange(0, length, factor) + factor // 2, length - 1) for length, factor in axes)
    return image[np.ix_(*centers)]


def resize_nearest(image: Array, shape: Shape, region: Region | None = None) -> Array:
    """Resize the first axes of `image` to `shape` by nearest-neighbor interpolation, and return `region` of that."""
    for axis, pixels in enumerate(region or make_full_region(shape)):
        source_indices = (2 * np.r_[pixels] + 1) * image.shape[axis] // (2 * shape[axis])
        image = image.take(source_indices, axis)
    return image


def upsample(image: Array, factor: int | Sequence[int], shape: Shape) -> Array:
    """Repeat each pixel over its block, and crop the result to `shape`."""
    return upsample_region(image, expand_per_axis(factor), make_full_region(shape))


def upsample_region(image: Array, factors: Sequence[int], region: Region) -> Array:
    """Compute only `region` of the result of `upsample`."""
    image = image[downscale_region(region, factors)]
    for axis, factor in reversed(list(enumerate(factors))):  # the last axis is the slowest, so it goes first
        start = region[axis].start % factor
        image = slice_axis(image.repeat(factor, axis), axis, start, start + region[axis].stop - region[axis].start)
    return image


def to_block_coordinates(pixels: Array, factor: float, block_count: int) -> Array:
    """Convert coordinates of `pixels` along one axis so that the center of block i is at i, and clip to the centers."""
    return np.asarray(((pixels + 0.5) / factor - 0.5).clip(0, block_count - 1))


def compute_linear_weights(pixels: slice, factor: float, block_count: int) -> tuple[Indices, Floats]:
    """For each of `pixels` along one axis, return the block center at or before it, and the weight of the next one."""
    coordinates = to_block_coordinates(np.arange(pixels.start, pixels.stop, pixels.step), factor, block_count)
    lower = coordinates.astype(np.intp)
    return lower, (coordinates - lower).astype(np.float32)


def interpolate_region(
    image: Array, factors: Sequence[float], region: Region, convert: Callable[[Array], Array] = np.asarray
) -> Array:
    """Compute `region` of `image` upsampled by linear interpolation between block centers. Signed integers are rounded.

    `convert` is applied first, to the coarse pixels that `region` needs. It must return the spatial axes last.
    """
    if all(factor == 1 for factor in factors):
        return convert(image[region])
    axis_weights = list(map(compute_linear_weights, region, factors, image.shape, strict=False))
    source = convert(image[tuple(slice(lower[0], lower[-1] + 2) for lower, _ in axis_weights)])
    result = source.astype(np.float32)
    for trailing_ndim, (lower, weights) in enumerate(reversed(axis_weights)):
        axis = result.ndim - 1 - trailing_ndim
        increments = np.diff(result, axis=axis, append=slice_axis(result, axis, -1)).take(lower - lower[0], axis)
        increments *= weights.reshape(-1, *[1] * trailing_ndim)
        result = np.add(increments, result.take(lower - lower[0], axis), out=increments)
    return np.rint(result, out=result).astype(source.dtype) if source.dtype.kind == "i" else result
