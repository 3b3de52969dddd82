"""A color-weighted median that moves discontinuities onto color edges, against the foreground fattening of windows."""

from itertools import product

import numpy as np

from mrfcli.arrays import Array, Floats, Indices, Mask, ensure_contiguous
from mrfcli.jit import kernel
from mrfcli.runtime.threads import map_ranges
from mrfcli.tasks.stereo.refinement.postprocessing import find_depth_edges

TAPS = np.array(list(product(range(-6, 7, 3), repeat=2)))  # row and column offsets
INVALID_WEIGHT = 0.5  # of a pixel that failed the left-right check
COLOR_SCALE = 8.0  # the mean difference per channel at which a neighbor's weight falls to 1 / e


def apply_weighted_median(disparity: Floats, image: Array, valid: Mask) -> Floats:
    """Filter the pixels of `disparity` next to a discontinuity, guided by the (H, W, C) uint8 `image`."""
    disparity, image = ensure_contiguous(disparity), ensure_contiguous(image, np.uint8)
    pixels = np.flatnonzero(find_depth_edges(disparity))
    filtered = disparity.copy()
    color_weights = np.exp(np.arange(256 * image.shape[2]) / (-COLOR_SCALE * image.shape[2])).astype(np.float32)
    pixel_weights = np.where(valid, np.float32(1), np.float32(INVALID_WEIGHT))
    bins = np.rint(disparity - disparity.min()).astype(np.int32)
    bin_count = bins.max() + 1

    def filter_range(start: int, stop: int) -> None:
        histogram = np.zeros((2, bin_count), np.float32)
        filter_pixels(
            disparity, bins, image, pixel_weights, color_weights, pixels[start:stop], TAPS, histogram, filtered
        )

    map_ranges(filter_range, len(pixels), 1 << 13)
    return filtered


@kernel
def filter_pixels(
    disparity: Floats,
    bins: Indices,
    image: Array,
    pixel_weights: Floats,
    color_weights: Floats,
    pixels: Indices,
    taps: Indices,
    histogram: Floats,
    output: Floats,
) -> None:
    """Filter `pixels`. The buffer `histogram` holds each bin's weight and weighted sum, and is zero between pixels."""
    height, width, channel_count = image.shape
    for pixel in pixels:
        y, x = divmod(pixel, width)
        min_bin = max_bin = bins[y, x]
        total = 0.0
        for tap in range(len(taps)):
            row, column = y + taps[tap, 0], x + taps[tap, 1]
            if 0 <= row < height and 0 <= column < width:
                color_distance = np.int32(0)
                for channel in range(channel_count):
                    color_distance += abs(np.int32(image[row, column, channel]) - np.int32(image[y, x, channel]))
                weight = color_weights[color_distance] * pixel_weights[row, column]
                index = bins[row, column]
                histogram[0, index] += weight
                histogram[1, index] += weight * disparity[row, column]
                min_bin, max_bin = min(min_bin, index), max(max_bin, index)
                total += weight
        cumulative = 0.0
        for index in range(min_bin, max_bin + 1):
            if cumulative < total / 2 <= cumulative + histogram[0, index] and abs(index - bins[y, x]) > 1:
                output[y, x] = histogram[1, index] / histogram[0, index]
            cumulative += histogram[0, index]
            histogram[0, index] = histogram[1, index] = 0
