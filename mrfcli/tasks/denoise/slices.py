"""Volumes: the correlation between slices, and the slices stacked into one 2-D image.

Odd slices are flipped vertically in the stack, so that the rows at each seam are neighbors in the volume.
"""

from collections.abc import Sequence

import numpy as np

from mrfcli.arrays import Array, Floats, Mask, Shape
from mrfcli.imaging.resampling import reduce_blocks, subsample
from mrfcli.tasks.denoise.nl_bayes.passes import PATCH_SHAPES

PLANAR_PATCH_SHAPES = tuple((1, *shape) for shape in PATCH_SHAPES)
VOLUME_PATCH_SHAPES = ((2, 4, 4), (4, 2, 4), (4, 4, 2))
MAX_THIN_SLICE_DISTANCE = 3.0  # thin slices differ less than pixels at this distance within a slice
MIN_SLICE_SIZE = 8
SAMPLE_COUNT = 1 << 20
FLAT_QUANTILE = 0.5  # of the in-plane gradients
MIN_CORRELATION, MAX_CORRELATION = 0.1, 0.9


def stack_slices(array: Array, shape: Shape) -> Array:
    """Reshape the last axes of `array` from `shape` (D, H, W) to (D * H, W). A 2-D `shape` changes nothing."""
    return array if len(shape) == 2 else _flip_odd_slices(array).reshape(*array.shape[:-3], -1, shape[-1])


def unstack_slices(stacked: Array, shape: Shape) -> Array:
    return stacked if len(shape) == 2 else _flip_odd_slices(stacked.reshape(*stacked.shape[:-2], *shape))


def _flip_odd_slices(volume: Array) -> Array:
    flipped = np.empty(volume.shape, volume.dtype)
    flipped[..., ::2, :, :] = volume[..., ::2, :, :]
    flipped[..., 1::2, :, :] = volume[..., 1::2, ::-1, :]
    return flipped


def choose_patch_shapes(ndim: int, is_alike: bool) -> Sequence[Shape]:
    return PATCH_SHAPES if ndim == 2 else VOLUME_PATCH_SHAPES if is_alike else PLANAR_PATCH_SHAPES


def _sample_slice_pairs(volume: Array) -> Array:
    """Return (2, C, N, H, W) pairs of adjacent slices of a (C, D, H, W) `volume`."""
    return np.stack([subsample(slices, SAMPLE_COUNT, axis=1) for slices in (volume[:, :-1], volume[:, 1:])])


def estimate_slice_correlation(volume: Floats) -> float:
    """Correlate the highest frequencies of adjacent slices of a (C, D, H, W) `volume`, in their flat regions."""
    if min(volume.shape[2:]) < MIN_SLICE_SIZE:
        return 0
    pairs = _sample_slice_pairs(volume).mean(1)
    high_pass = np.diff(np.diff(pairs, axis=2), axis=3)
    sums = pairs.sum(0)
    gradients = abs(np.diff(sums[:, 1:] + sums[:, :-1], axis=2)) + abs(np.diff(sums[..., 1:] + sums[..., :-1], axis=1))
    is_nonzero = (high_pass != 0).any(0)
    if not is_nonzero.any():
        return 0
    is_flat = is_nonzero & (gradients <= np.quantile(gradients[is_nonzero], FLAT_QUANTILE))
    first, second = high_pass[:, is_flat].astype(np.float64)
    sum_power, difference_power = (np.square(abs(values).mean()) for values in (first + second, first - second))
    correlation = round(float((sum_power - difference_power) / (sum_power + difference_power)), 2)
    return min(correlation, MAX_CORRELATION) if correlation >= MIN_CORRELATION else 0


def are_slices_alike(volume: Array, known: Mask) -> bool:
    """Compare squared differences between and within slices, on 4 x 4 block means, which have little noise."""
    if min(volume.shape[2:]) < MIN_SLICE_SIZE:
        return True
    pairs = np.where(_sample_slice_pairs(np.broadcast_to(known, volume.shape)), _sample_slice_pairs(volume), np.nan)
    pairs = pairs.mean(1, dtype=np.float64)
    first, second = reduce_blocks(pairs, (1, 1, 4, 4), np.add) / 16
    differences = first - second, np.diff(first, axis=1), np.diff(first, axis=2), np.diff(np.diff(pairs[0], axis=1)) / 2
    between, *within, noise = (
        np.nansum(np.square(values)) / max(np.isfinite(values).sum(), 1) for values in differences
    )
    return bool(between < np.mean(within) * MAX_THIN_SLICE_DISTANCE / 4 + noise / 16)
