"""Binary images: an Ising model whose data term is the log-odds that a pixel was not flipped."""

import math

import numpy as np

from mrfcli.arrays import Mask
from mrfcli.energy.grid import EIGHT_CONNECTED
from mrfcli.energy.model import Energy
from mrfcli.imaging.filters import count_in_window
from mrfcli.tasks.denoise.energy import build_neighborhood
from mrfcli.tasks.denoise.noise.local import compute_input_weights
from mrfcli.tasks.denoise.noise.model import NoiseModel

COST_PER_NAT = 100
COUPLING = 50  # the weight of an edge of length 1
FLIP_MARGIN = 40  # a flip costs this much less than all edges of a pixel, so isolated flips are removed at any rate
COUNT_MARGIN = 0.003  # added to the flip rate in the check, for the sampling error of a few flips
MIN_FLIP_RATE, MIN_FLIP_COUNT = 0.001, 5  # fewer isolated pixels are treated as signal
MIN_UNIFORM_PIXELS = 1000
MAX_DOT_SPACING = 24  # pixels between the dots of a dotted line


def estimate_flip_rate(bright: Mask, known: Mask) -> float:
    """Return the fraction of pixels in a uniform neighborhood that differ from it, which excludes fine text."""
    for radius in (3, 2, 1):
        known_count = count_in_window(known, radius) - known
        bright_count = count_in_window(bright & known, radius) - (bright & known)
        is_uniform = known & (known_count > 0) & ((bright_count == 0) | (bright_count == known_count))
        if (uniform_count := np.count_nonzero(is_uniform)) >= MIN_UNIFORM_PIXELS:
            break
    is_isolated = is_uniform & (bright != (bright_count > 0))
    flips = np.count_nonzero(is_isolated & ~_find_dotted_lines(is_isolated))
    return float(flips / uniform_count) if flips >= max(MIN_FLIP_RATE * uniform_count, MIN_FLIP_COUNT) else 0.0


def _find_dotted_lines(mask: Mask) -> Mask:
    """Return the pixels of `mask` among four evenly spaced ones in a row or column, which noise rarely produces."""
    is_dotted = np.zeros_like(mask)
    for lines, output in ((mask, is_dotted), (mask.T, is_dotted.T)):
        for spacing in range(2, min(MAX_DOT_SPACING, (lines.shape[1] - 1) // 3) + 1):
            dots = [np.s_[:, index * spacing : lines.shape[1] - (3 - index) * spacing] for index in range(4)]
            is_run = lines[dots[0]] & lines[dots[1]] & lines[dots[2]] & lines[dots[3]]
            for dot in dots:
                output[dot] |= is_run
    return is_dotted


def build_ising_energy(bright: Mask, known: Mask, flip_rate: float, slice_spacing: float | None) -> Energy:
    log_odds = round(COST_PER_NAT * math.log(1 / min(max(flip_rate, 1e-6), 0.4) - 1))
    offsets, lengths = build_neighborhood(EIGHT_CONNECTED, slice_spacing)
    couplings = np.rint(np.divide(COUPLING, lengths)).astype(np.int16)
    flip_cost = min(log_odds, 2 * int(couplings.sum()) - FLIP_MARGIN) if flip_rate else log_odds
    unary = (np.stack([bright, ~bright], -1) & known[..., None]) * np.int16(flip_cost)
    return Energy(unary, np.broadcast_to(couplings, (*bright.shape[::-1], len(offsets))).T, offsets=offsets)


def find_kept_pixels(bright: Mask, restored: Mask, known: Mask, flip_rate: float) -> Mask:
    """Return the `known` pixels around which the changes from `bright` to `restored` are unlike independent flips."""
    noise = NoiseModel.make_white([flip_rate], 2)
    before = np.where(known, bright, restored)[None]
    weights = compute_input_weights(before, restored[None], noise, flip_rate + COUNT_MARGIN) if flip_rate else None
    return np.zeros_like(known) if weights is None else known & (weights > 0)
