"""The left-right check, speckle removal, occlusion filling and subpixel smoothing of a disparity map."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrfcli.arrays import Array, Flags, Floats, Indices, Mask, ensure_contiguous
from mrfcli.energy.components import find_root
from mrfcli.imaging.filters import dilate_mask, find_discontinuities
from mrfcli.jit import as_pointers, kernel
from mrfcli.runtime.threads import map_ranges

INVALID_DISPARITY = np.float32(1e6)
DISCONTINUITY_THRESHOLD = 1.5
SURFACE_TOLERANCE = 1.25  # disparities this close lie on one surface
SLOPE_PIXELS, SLOPE_ROWS = 14, 10  # the baseline of a border slope, and the radius of its median
SMOOTHING_RADIUS = 2
PIXELS_PER_TASK = 1 << 16


def find_depth_edges(disparity: Floats) -> Mask:
    return dilate_mask(find_discontinuities(disparity, DISCONTINUITY_THRESHOLD), 1)


def check_left_right(maps: Sequence[Floats], nodata: Sequence[Mask], side: int = 0) -> Mask:
    """Return where view `side` agrees with the other within a pixel. The right map is mirrored, but not its mask."""
    if nodata:
        masks = nodata[0], nodata[1][:, ::-1]
        maps = [np.where(mask, INVALID_DISPARITY, values) for mask, values in zip(masks, maps, strict=True)]
    disparity, target = (ensure_contiguous(maps[index], np.float32) for index in (side, 1 - side))
    is_consistent = np.empty(disparity.shape, bool)
    fill_consistency_mask(disparity, target, is_consistent)
    return is_consistent


@kernel
def fill_consistency_mask(disparity: Floats, target: Floats, mask: Mask) -> None:
    height, width = disparity.shape
    for y in range(height):
        for x in range(width):
            target_x = x - disparity[y, x] + 0.5
            mask[y, x] = 0 <= target_x < width and abs(target[y, width - 1 - int(target_x)] - disparity[y, x]) <= 1


def remove_speckles(disparity: Floats, valid: Mask, min_size: int) -> Mask:
    """Return `valid` without the components of fewer than `min_size` pixels. Neighbors within 1 are connected."""
    result = valid.copy()
    parent, size = np.zeros((2, valid.size), np.int32)
    flat = ensure_contiguous(disparity).ravel()
    clear_speckles(flat, result.ravel().view(np.uint8), valid.shape[1], min_size, parent, size)
    return result


@kernel
def clear_speckles(disparity: Floats, valid: Flags, width: int, min_size: int, parent: Indices, size: Indices) -> None:
    """Label the components by union-find, and clear the small ones in `valid`."""
    count = len(valid)
    disparity, valid, parent, size = as_pointers(disparity), as_pointers(valid), as_pointers(parent), as_pointers(size)
    for start in range(0, count, width):
        for pixel in range(start, start + width):
            left, above = pixel - 1, pixel - width
            joins_left = pixel > start and valid[pixel] and valid[left] and abs(disparity[pixel] - disparity[left]) <= 1
            parent[pixel] = parent[left] if joins_left else pixel
            joins_above = start and valid[pixel] and valid[above] and abs(disparity[pixel] - disparity[above]) <= 1
            if joins_above and parent[above] != parent[pixel]:
                first, second = find_root(parent, pixel), find_root(parent, above)
                parent[pixel] = parent[max(first, second)] = min(first, second)
    for pixel in range(count):  # a parent precedes its children
        parent[pixel] = parent[parent[pixel]]
        size[parent[pixel]] += 1
    for pixel in range(count):
        valid[pixel] &= size[parent[pixel]] >= min_size


def fill_occlusions(disparity: Array, valid: Mask) -> Floats:
    """Give each invalid pixel the smaller of its row's nearest `valid` disparities, since it is usually occluded.

    At the left border, which the other view does not cover, the surface is extrapolated along its slope.
    """
    filled = disparity.astype(np.float32, order="C")
    fill_rows(ensure_contiguous(valid), filled)
    first_valid = valid.argmax(1)[:, None]
    offsets = np.minimum(np.arange(first_valid.max()) - first_valid, 0)
    filled[:, : first_valid.max()] += _estimate_border_slopes(filled, first_valid)[:, None] * offsets
    return filled


def _estimate_border_slopes(disparity: Floats, first_valid: Indices) -> Floats:
    """Return each row's slope after `first_valid`, as the median over nearby rows with no discontinuity there."""
    columns = (first_valid + 2 + np.arange(2 * SLOPE_PIXELS)).clip(0, disparity.shape[1] - 1)
    segments = np.take_along_axis(disparity, columns, 1)
    slopes = (segments[:, SLOPE_PIXELS:] - segments[:, :SLOPE_PIXELS]).mean(1, dtype=np.float64) / SLOPE_PIXELS
    slopes[abs(np.diff(segments)).max(1) > SURFACE_TOLERANCE] = np.inf
    windows = np.sort(sliding_window_view(np.pad(slopes, SLOPE_ROWS, "edge"), 2 * SLOPE_ROWS + 1))
    counts = np.isfinite(windows).sum(1)
    return np.where(counts > 0, windows[np.arange(len(windows)), counts // 2], 0)


@kernel
def fill_rows(valid: Mask, disparity: Floats) -> None:
    height, width = valid.shape
    for y in range(height):
        gap_start = 0
        for x in range(width + 1):
            if x < width and not valid[y, x]:
                continue
            if gap_start < x and (gap_start or x < width):
                before = disparity[y, gap_start - 1] if gap_start else np.inf
                after = disparity[y, x] if x < width else np.inf
                for column in range(gap_start, x):
                    disparity[y, column] = min(before, after)
            gap_start = x + 1


def smooth_disparity(disparity: Floats) -> Floats:
    """Average each pixel with the opposite pairs of neighbors that lie on its surface, which preserves planes."""
    padded = ensure_contiguous(np.pad(disparity, SMOOTHING_RADIUS, "edge"), np.float32)
    smoothed = np.empty(disparity.shape, np.float32)
    pitch = padded.shape[1]
    window = product(range(-SMOOTHING_RADIUS, SMOOTHING_RADIUS + 1), repeat=2)
    offsets = np.array([y * pitch + x for y, x in window if (y, x) > (0, 0)])

    def smooth_range(start: int, stop: int) -> None:
        total, count = np.empty((2, disparity.shape[1]), np.float32)
        first_pixel = (start + SMOOTHING_RADIUS) * pitch + SMOOTHING_RADIUS
        smooth_rows(padded.ravel(), first_pixel, pitch, offsets, total, count, smoothed[start:stop])

    map_ranges(smooth_range, len(disparity), PIXELS_PER_TASK // disparity.shape[1])
    return smoothed


@kernel
def smooth_rows(
    padded: Floats, first_pixel: int, pitch: int, offsets: Indices, total: Floats, count: Floats, output: Floats
) -> None:
    padded, total, count = as_pointers(padded), as_pointers(total), as_pointers(count)
    max_curvature, max_slope = np.float32(2 * SURFACE_TOLERANCE), np.float32(4 * SURFACE_TOLERANCE)
    for y in range(output.shape[0]):
        row = first_pixel + y * pitch
        for x in range(output.shape[1]):
            total[x] = np.float32(0)
            count[x] = np.float32(1)
        for offset in offsets:
            for x in range(output.shape[1]):
                forward = padded[row + x + offset] - padded[row + x]
                backward = padded[row + x - offset] - padded[row + x]
                on_surface = (abs(forward + backward) <= max_curvature) & (abs(forward - backward) <= max_slope)
                total[x] += forward + backward if on_surface else np.float32(0)
                count[x] += np.float32(2) if on_surface else np.float32(0)
        for x in range(output.shape[1]):
            output[y, x] = padded[row + x] + total[x] / count[x]
