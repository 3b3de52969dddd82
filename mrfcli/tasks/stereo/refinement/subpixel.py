"""Subpixel disparity by two Gauss-Newton steps on the photometric error (Lucas and Kanade, 1981).

The first step averages each pixel's own solution over a wide window, which removes the steps between integer labels.
The second averages only the corrections, so its windows follow each surface's slant. Windows exclude other surfaces.
The error is that of the horizontal derivatives, scaled to equal contrast, so it is invariant to exposure.
"""

from collections.abc import Sequence

import numpy as np

from mrfcli.arrays import Flags, Floats, Mask
from mrfcli.imaging.filters import dilate_mask, find_discontinuities
from mrfcli.jit import as_pointers, kernel
from mrfcli.runtime.threads import map_parallel, map_ranges
from mrfcli.runtime.tiling import make_tile
from mrfcli.tasks.stereo.refinement.postprocessing import PIXELS_PER_TASK, smooth_disparity

WINDOW_RADIUS = 3  # in samples
WIDE_SPACING = 2  # of the first step's samples
MARGIN = WINDOW_RADIUS * WIDE_SPACING  # columns with no terms, so that a window may wrap around to the next row
MAX_SURFACE_DISTANCE = 1.5  # from the disparity of a window's center
NOISE_VARIANCE = 30.0  # of the derivatives; pixels with a smaller squared gradient have less weight
RESIDUAL_PENALTY = 8.0  # a pixel's weight halves when its own correction is 1 / sqrt(this)
DAMPING = 2.5  # added to the sum of a window's weights, each of which is at most 1
BLOCK_SIZE = 1024  # pixels that stay in the L1 cache


def refine_subpixel(disparity: Floats, gray_images: Sequence[Floats], valid: Mask) -> Floats:
    """Return `disparity` corrected by the photometric error of the `valid` pixels that are not near a discontinuity."""
    left, right = map_parallel(_differentiate_rows, gray_images)
    left_contrast, right_contrast = (float(abs(image[::8]).mean(dtype=np.float64)) + 1e-3 for image in (left, right))
    right *= np.float32(left_contrast / right_contrast)
    is_usable = (valid & ~dilate_mask(find_discontinuities(disparity, MAX_SURFACE_DISTANCE), 2)).view(np.uint8)
    disparity = _run_gauss_newton_step(disparity, left, right, is_usable, is_first=True)
    return _run_gauss_newton_step(smooth_disparity(disparity), left, right, is_usable, is_first=False)


def _differentiate_rows(gray: Floats) -> Floats:
    derivative = np.zeros_like(gray)
    derivative[:, 2:-2] = 2 * (gray[:, 3:-1] - gray[:, 1:-3]) + (gray[:, 4:] - gray[:, :-4])
    return derivative


def _run_gauss_newton_step(disparity: Floats, left: Floats, right: Floats, is_usable: Flags, is_first: bool) -> Floats:
    result = np.empty_like(disparity)
    height, width = disparity.shape
    spacing = WIDE_SPACING if is_first else 1

    def update_rows(start: int, stop: int) -> None:
        tile = make_tile((slice(start, stop),), spacing * WINDOW_RADIUS, disparity.shape)
        surface, reference, target = (array[tile.window].ravel() for array in (disparity, left, right))
        mask = is_usable[tile.window].ravel()
        terms, sums = np.zeros((2, surface.size), np.float32), np.empty((2, surface.size), np.float32)
        fill_normal_equations(surface, reference, target, mask, width, is_first, terms[0], terms[1])
        sum_over_surface(surface, terms, spacing, sums)
        sum_over_surface(surface, sums, spacing * width, terms)
        numerator, denominator = terms.reshape(2, -1, width)[:, *tile.inner]
        if is_first:
            numerator -= denominator * disparity[start:stop]
        np.add(disparity[start:stop], numerator / (denominator + np.float32(DAMPING)), out=result[start:stop])

    map_ranges(update_rows, height, max(PIXELS_PER_TASK // width, 8 * MARGIN))
    return result


@kernel
def fill_normal_equations(
    disparity: Floats,
    left: Floats,
    right: Floats,
    is_usable: Flags,
    width: int,
    is_absolute: bool,
    numerators: Floats,
    denominators: Floats,
) -> None:
    """Fill the robustly weighted terms whose ratio is each pixel's correction, or if `is_absolute` its new disparity.

    All arrays are flat, and the outputs start as zeros.
    """
    count = len(disparity)
    disparity, left, right = as_pointers(disparity), as_pointers(left), as_pointers(right)
    is_usable, numerators, denominators = as_pointers(is_usable), as_pointers(numerators), as_pointers(denominators)
    for row in range(0, count, width):
        for x in range(MARGIN, width - MARGIN):  # the residuals and gradients, apart so that the next loop vectorizes
            pixel, target_x = row + x, np.float32(x) - disparity[row + x]
            if is_usable[pixel] and np.float32(2) <= target_x < np.float32(width - 3):
                column = np.int32(target_x)
                before, after = right[row + column], right[row + column + 1]
                numerators[pixel] = before + (target_x - np.float32(column)) * (after - before) - left[pixel]
                denominators[pixel] = np.float32(0.5) * (left[pixel + 1] - left[pixel - 1])
        for pixel in range(row, row + width):
            residual, gradient = numerators[pixel], denominators[pixel]
            variance = np.float32(RESIDUAL_PENALTY) * residual * residual + np.float32(NOISE_VARIANCE)
            weight = gradient / (gradient * gradient + variance)
            numerators[pixel] = weight * (residual + np.float32(is_absolute) * gradient * disparity[pixel])
            denominators[pixel] = weight * gradient


@kernel
def sum_over_surface(disparity: Floats, terms: Floats, stride: int, sums: Floats) -> None:
    """Sum both rows of `terms` over the pixels on the same surface within WINDOW_RADIUS multiples of `stride`."""
    count = len(disparity)
    disparity, first, second = as_pointers(disparity), as_pointers(terms[0]), as_pointers(terms[1])
    first_sums, second_sums = as_pointers(sums[0]), as_pointers(sums[1])
    for start in range(0, count, BLOCK_SIZE):
        stop = min(start + BLOCK_SIZE, count)
        for pixel in range(start, stop):
            first_sums[pixel] = second_sums[pixel] = 0
        for offset in range(-WINDOW_RADIUS * stride, WINDOW_RADIUS * stride + 1, stride):
            for pixel in range(max(start, -offset), min(stop, count - offset)):
                distance = abs(disparity[pixel + offset] - disparity[pixel])
                weight = np.float32(distance < np.float32(MAX_SURFACE_DISTANCE))
                first_sums[pixel] += weight * first[pixel + offset]
                second_sums[pixel] += weight * second[pixel + offset]
