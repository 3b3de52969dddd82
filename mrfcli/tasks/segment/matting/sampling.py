"""Alpha in a wide unknown region: shared sampling (Gastal and Oliveira, 2010) as the prior of the matting Laplacian.

Each unknown pixel casts rays, and takes the first background and the first foreground color on each. Every pair of
them explains its color by some alpha. The pairs are averaged by how well they do, and the result counts as a prior
where they agree that the pixel is opaque or transparent. Colors are on the scale 0 to 255.
"""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Indices, Mask, ensure_contiguous
from mrfcli.jit import inline_function, kernel
from mrfcli.runtime.threads import map_ranges
from mrfcli.tasks.segment.matting.laplacian import find_window_members, make_windows, solve_alpha

UNKNOWN = -1  # in a trimap, beside 0 for the background and 1 for the foreground
RAY_COUNT = 6
PHASE_COUNT = 9  # the pixels of a 3 x 3 window rotate their rays differently
ANGLES = (
    2 * np.pi * (np.arange(RAY_COUNT) + 4 * np.arange(PHASE_COUNT)[:, None] % PHASE_COUNT / PHASE_COUNT) / RAY_COUNT
)
NOISE_VARIANCE = 9.0
# Factors on a pair's error: for distant samples, for a fractional alpha, and for one that contradicts the mask.
DISTANCE_PENALTY, FRACTION_PENALTY, MASK_PENALTY = 0.2, 8.0, 0.5
PRIOR_WEIGHT = 0.5  # relative to the Laplacian, at a variance of 0
PRIOR_VARIANCE_SCALE = 0.0018  # the weight falls exponentially with the variance
COVARIANCE_REGULARIZER = 0.01
CG_ITERATIONS = 100
ALPHA_CLIP_MARGIN = 0.06
HALO = 48  # rows around a tile
PIXELS_PER_TASK = 1 << 13


class MattingInputs(NamedTuple):
    image: Array  # (H, W, 3) levels
    trimap: Array  # (H, W) int8
    mask: Mask
    directions: Floats  # (PHASE_COUNT, RAY_COUNT, 2)


def make_matting_inputs(image: Array, trimap: Array, mask: Mask) -> MattingInputs:
    directions = np.stack([np.sin(ANGLES), np.cos(ANGLES)], -1).astype(np.float32)
    image = ensure_contiguous(np.broadcast_to(image, (*mask.shape, 3)))
    return MattingInputs(image, ensure_contiguous(trimap), ensure_contiguous(mask), directions)


def solve_unknown_region(inputs: MattingInputs, pixels: tuple[Array, ...], is_unknown: Mask) -> tuple[Floats, Floats]:
    """Return alpha and the foreground color at the `is_unknown` ones of `pixels`. The others are the boundary."""
    rows, columns = (coordinates[is_unknown] for coordinates in pixels)
    estimates = np.zeros((len(rows), 5), np.float32)

    def sample_pixels(start: int, stop: int) -> None:
        samples = np.empty((2, RAY_COUNT + 1, 4), np.float32)
        estimate_from_samples(inputs, rows[start:stop], columns[start:stop], samples, estimates[start:stop])

    map_ranges(sample_pixels, len(rows), PIXELS_PER_TASK)
    prior, weights = np.zeros((2, len(is_unknown)), np.float32)
    prior[is_unknown] = estimates[:, 3]
    certainty = np.exp(-np.minimum(estimates[:, 4] / PRIOR_VARIANCE_SCALE, 20))  # the cap avoids subnormal floats
    weights[is_unknown] = PRIOR_WEIGHT * certainty * np.square(2 * estimates[:, 3] - 1) ** 3
    start = np.where(is_unknown, 0.5, inputs.mask[pixels])
    colors = inputs.image[pixels].astype(np.float32)
    windows = make_windows(find_window_members(pixels, inputs.mask.shape), colors, COVARIANCE_REGULARIZER)
    alpha = solve_alpha(windows, start, prior, weights, is_unknown, CG_ITERATIONS)[is_unknown]
    alpha = ((alpha - ALPHA_CLIP_MARGIN) / (1 - 2 * ALPHA_CLIP_MARGIN)).clip(0, 1)
    own_weight = np.square(np.square(alpha))[:, None]  # a nearly opaque pixel keeps its own detail
    return alpha, own_weight * colors[is_unknown] + (1 - own_weight) * estimates[:, :3]


@inline_function
def cast_rays(inputs: MattingInputs, row: int, column: int, samples: Floats) -> tuple[int, int]:
    """Fill `samples[side]` with colors and distances, its last row with the minimum one; return the counts."""
    height, width = inputs.trimap.shape
    counts = (0, 0)
    samples[0, RAY_COUNT, 3] = samples[1, RAY_COUNT, 3] = np.inf
    for ray in range(RAY_COUNT):
        direction = inputs.directions[3 * (row % 3) + column % 3, ray]
        distance = 2.0
        found_sides = 0  # a bit for each
        while found_sides != 3:
            y, x = int(row + 0.5 + distance * direction[0]), int(column + 0.5 + distance * direction[1])
            if not (0 <= y < height and 0 <= x < width):
                break
            side = inputs.trimap[y, x]
            if side >= 0 and not found_sides >> side & 1:
                found_sides |= 1 << side
                for channel in range(3):
                    samples[side, counts[side], channel] = inputs.image[y, x, channel]
                samples[side, counts[side], 3] = distance
                samples[side, RAY_COUNT, 3] = min(samples[side, RAY_COUNT, 3], distance)
                counts = (counts[0] + 1 - side, counts[1] + side)
            distance = 1.1 * distance + 2
    return counts


@kernel
def estimate_from_samples(
    inputs: MattingInputs, rows: Indices, columns: Indices, samples: Floats, estimates: Floats
) -> None:
    """Write each pixel's foreground color, alpha and variance of alpha to its row of `estimates`."""
    for pixel in range(len(rows)):
        color, is_inside = inputs.image[rows[pixel], columns[pixel]], inputs.mask[rows[pixel], columns[pixel]]
        background_count, foreground_count = cast_rays(inputs, rows[pixel], columns[pixel], samples)
        estimate = estimates[pixel]
        for channel in range(3):
            estimate[channel] = color[channel]
        total = alpha_sum = square_sum = 0.0
        min_error, relative_error = np.inf, 1.0
        for pair in range(background_count * foreground_count):
            background, foreground = samples[0, pair // foreground_count], samples[1, pair % foreground_count]
            squared_offset, product, squared_length = 0.0, 0.0, 1.0
            for channel in range(3):
                offset, line = color[channel] - background[channel], foreground[channel] - background[channel]
                squared_offset += offset * offset
                product += offset * line
                squared_length += line * line
            alpha = min(max(product / squared_length, 0.0), 1.0)
            detour = background[3] / samples[0, RAY_COUNT, 3] + foreground[3] / samples[1, RAY_COUNT, 3] - 2
            error = squared_offset - alpha * (2 * product - alpha * squared_length) + NOISE_VARIANCE
            error *= (1 + DISTANCE_PENALTY * detour) * (1 + FRACTION_PENALTY * alpha * (1 - alpha))
            error *= 1 + MASK_PENALTY * abs(alpha - is_inside)
            weight = 1 / (error * error * error * error)
            total += weight
            alpha_sum += weight * alpha
            square_sum += weight * alpha * alpha
            if error < min_error:
                min_error, relative_error = error, error / squared_length
                for channel in range(3):
                    estimate[channel] = foreground[channel]
        estimate[3] = alpha_sum / total if total else 1.0 * is_inside
        estimate[4] = relative_error + (max(square_sum / total - estimate[3] ** 2, 0.0) if total else 1.0)
