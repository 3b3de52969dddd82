"""The validity mask and the confidence of a disparity map."""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Costs, Floats, Mask, ensure_contiguous
from mrfcli.imaging.filters import compute_window_mean
from mrfcli.jit import as_pointers, kernel
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.stereo.matching.descriptors import NODATA, compute_pixel_cost
from mrfcli.tasks.stereo.refinement.postprocessing import find_depth_edges, remove_speckles

SHIFT = 3  # pixels of disparity, per 1,000 pixels of width
TEXTURE_RADIUS = 10
MIN_TEXTURE_MARGIN = 3.0
MARGIN_SCALE = 12.0  # the margin at which the confidence reaches 1 - 1 / e
INVALID_COST = 255  # of a match that is out of view or nodata


class DisparityConfidence(NamedTuple):
    valid: Mask
    confidence: Floats


def compute_shifted_costs(left: Array, right: Array, disparity: Floats, shift: int) -> Costs:
    """Return the census cost of each pixel of the `left` descriptors at `disparity` + `shift`."""
    costs = np.empty(left.shape, np.uint8)
    left, right = ensure_contiguous(left), ensure_contiguous(right)
    fill_shifted_costs(left, right, ensure_contiguous(disparity, np.float32), shift, costs)
    return costs


@kernel
def fill_shifted_costs(left: Array, right: Array, disparity: Floats, shift: int, costs: Costs) -> None:
    height, width = left.shape
    for y in range(height):
        reference, target = as_pointers(left[y]), as_pointers(right[y])
        for x in range(width):
            right_x = x - shift - disparity[y, x] + 0.5
            is_visible = 0 <= right_x < width and target[int(right_x)] != NODATA
            costs[y, x] = compute_pixel_cost(reference, x, target, int(right_x)) if is_visible else INVALID_COST


def estimate_confidence(left: Array, right: Array, disparity: Floats, is_consistent: Mask) -> DisparityConfidence:
    """Rate each pixel by its *margin*: the increase of its window's mean cost when the disparities are shifted.

    Without texture, as in a clear sky, the margin is 0, and the views agree only because of the smoothness term.
    """
    shift = SHIFT * max(round(left.shape[1] / 1000), 1)
    costs, *shifted_costs = map_parallel(
        lambda offset: compute_shifted_costs(left, right, disparity, offset).astype(np.float32), (0, -shift, shift)
    )
    is_usable = is_consistent & (costs != INVALID_COST)
    margins = [(shifted - costs) * (is_usable & (shifted != INVALID_COST)) for shifted in shifted_costs]
    windows = [(margins[0], 4), (margins[1], 4), ((margins[0] + margins[1]) / 2, TEXTURE_RADIUS * shift // SHIFT)]
    lower_margin, upper_margin, wide_margin = map_parallel(lambda window: compute_window_mean(*window), windows)
    del windows
    has_texture = wide_margin > MIN_TEXTURE_MARGIN * compute_window_mean(is_consistent, TEXTURE_RADIUS)
    # Real texture shows in every window that overlaps it, so smaller components are noise that matched by chance.
    valid = is_consistent & remove_speckles(np.zeros_like(wide_margin), has_texture, (2 * TEXTURE_RADIUS + 1) ** 2)
    support = compute_window_mean(is_consistent & ~find_depth_edges(disparity), 4)
    distinctiveness = 1 - np.exp(-np.minimum(lower_margin, upper_margin).clip(0) / np.float32(MARGIN_SCALE))
    return DisparityConfidence(valid, np.asarray(distinctiveness * support**2 * valid, np.float32).clip(0, 1))
