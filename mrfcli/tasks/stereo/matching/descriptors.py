"""Per-pixel descriptors and their matching costs: census with a gradient, and Birchfield-Tomasi."""

from itertools import product
from typing import Any

import numpy as np

from mrfcli.arrays import Array, Floats, Indices
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.jit.vectors import (
    Lanes1,
    Lanes32,
    Vector,
    count_lane_bits,
    full_like,
    get_first_lane,
    load,
    maximum,
    minimum,
    store,
    where,
)

SINGLE_LANE, LANES = Lanes1(), Lanes32()
CENSUS_RADIUS = 3
CENSUS_THRESHOLD = 0.6  # a neighbor must be darker by this many gray levels, which suppresses noise
_NEIGHBOR_OFFSETS = [offset for offset in product(range(-CENSUS_RADIUS, CENSUS_RADIUS + 1), repeat=2) if any(offset)]
# A census window has 24 neighbors: a full 5 x 5 square, or every other pixel of 7 x 7.
SQUARE_WINDOW = np.array([offset for offset in _NEIGHBOR_OFFSETS if max(map(abs, offset)) <= 2])
CHECKERBOARD_WINDOW = np.array([offset for offset in _NEIGHBOR_OFFSETS if sum(offset) % 2])

CENSUS_BITS = 24
CENSUS_MASK = (1 << CENSUS_BITS) - 1
BIT_COST, MAX_HAMMING_DISTANCE, MAX_GRADIENT_DIFFERENCE = 3, 12, 18
MAX_MATCHING_COST = BIT_COST * MAX_HAMMING_DISTANCE + MAX_GRADIENT_DIFFERENCE
OUT_OF_VIEW_COST = 30  # of a match outside the target image: between a correct match and a wrong one
NODATA = -1  # the descriptor of a pixel that matches as if it were out of view


def compute_census(gray: Floats, window: Indices) -> Array:
    """Return int32 descriptors: 7 bits of horizontal gradient, above one bit for each darker neighbor in `window`."""
    height, width = gray.shape
    padded = np.pad(gray, ((CENSUS_RADIUS,) * 2, (CENSUS_RADIUS, CENSUS_RADIUS + LANES.width)), "edge")
    descriptors = np.empty(gray.size + LANES.width, np.int32)
    thresholds = np.empty(width + LANES.width, np.float32)
    bit_patterns = padded.ravel().view(np.int32), thresholds.view(np.int32)
    fill_census_rows(padded, window @ (padded.shape[1], 1), thresholds, *bit_patterns, descriptors)
    return descriptors[: gray.size].reshape(height, width)


@inline_function
def encode_gradient(gradient: Any) -> Any:
    """Quantize `gradient` to 1..127, with finer steps near 0."""
    fine = min(max(gradient * np.float32(2.4), np.float32(-24)), np.float32(24))
    coarse = min(max(gradient * np.float32(0.6), np.float32(-39)), np.float32(39))
    return np.int32(fine + coarse + np.float32(64.5))


@kernel
def fill_census_rows(
    padded: Floats, offsets: Indices, thresholds: Floats, pixel_bits: Array, threshold_bits: Array, descriptors: Array
) -> None:
    """The `_bits` arrays are int32 views of `padded` and of the buffer `thresholds`, which order like the floats."""
    width = len(thresholds) - LANES.width
    output, thresholds = as_pointers(descriptors), as_pointers(thresholds)
    offsets, pixel_bits, threshold_bits = as_pointers(offsets), as_pointers(pixel_bits), as_pointers(threshold_bits)
    for row in range(len(padded) - 2 * CENSUS_RADIUS):
        pixels = as_pointers(padded[row + CENSUS_RADIUS])
        center, start = (row + CENSUS_RADIUS) * padded.shape[1] + CENSUS_RADIUS, row * width
        for x in range(width):
            output[start + x] = encode_gradient(pixels[CENSUS_RADIUS + x + 1] - pixels[CENSUS_RADIUS + x - 1])
            thresholds[x] = pixels[CENSUS_RADIUS + x] - np.float32(CENSUS_THRESHOLD)
        for x in range(0, width, LANES.width):
            bits, threshold = load(LANES, output, start + x), load(LANES, threshold_bits, x)
            for neighbor in range(CENSUS_BITS):
                is_darker = load(LANES, pixel_bits, center + offsets[neighbor] + x) < threshold
                bits = bits + bits - where(is_darker, full_like(bits, -1), 0)
            store(output, start + x, bits)


@inline_function
def combine_costs(hamming: Vector, first_gradient: Vector, second_gradient: Vector) -> Vector:
    """Return the truncated Hamming distance plus the truncated gradient difference. No intermediate exceeds 7 bits."""
    difference = maximum(first_gradient, second_gradient) - minimum(first_gradient, second_gradient)
    return BIT_COST * minimum(hamming, MAX_HAMMING_DISTANCE) + minimum(difference, MAX_GRADIENT_DIFFERENCE)


@inline_function
def compute_census_cost(first: Vector, second: Vector) -> Vector:
    cost = combine_costs(count_lane_bits((first ^ second) & CENSUS_MASK), first >> 24, second >> 24)
    return where((first | second) < 0, OUT_OF_VIEW_COST, cost)


@inline_function
def compute_pixel_cost(reference: Array, index: int, target: Array, target_index: int) -> int:
    cost = compute_census_cost(load(SINGLE_LANE, reference, index), load(SINGLE_LANE, target, target_index))
    return get_first_lane(cost)


def compute_intervals(image: Array, radius: float) -> Array:
    """Return (H, W, C, 3): each sample, and its interpolated minimum and maximum within `radius` along the row."""
    padded = np.pad(image, ((0, 0), (1, 1), (0, 0)), "edge").astype(np.float32)
    samples = np.stack([image + radius * (padded[:, :-2] - image), image, image + radius * (padded[:, 2:] - image)])
    return np.asarray(np.rint(np.stack([samples[1], samples.min(0), samples.max(0)], -1)), np.int16)


@inline_function
def compute_birchfield_tomasi_cost(first: Array, second: Array) -> int:
    """Sum the smaller distance from one pixel's value to the other's interval (Birchfield and Tomasi, 1998)."""
    if first[0, 0] == NODATA or second[0, 0] == NODATA:
        return OUT_OF_VIEW_COST
    cost = 0
    for channel in range(len(first)):
        first_distance = max(first[channel, 0] - second[channel, 2], second[channel, 1] - first[channel, 0])
        second_distance = max(second[channel, 0] - first[channel, 2], first[channel, 1] - second[channel, 0])
        cost += max(min(first_distance, second_distance), 0)
    return min(3 * cost // len(first), MAX_MATCHING_COST)
