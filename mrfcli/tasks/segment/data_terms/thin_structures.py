"""Recover structures that are too thin to appear on a coarse level: spokes, stems, whiskers and narrow gaps."""

import math

import numpy as np

from mrfcli.arrays import Costs, Floats, Labels, Mask, Shape
from mrfcli.energy.components import label_components
from mrfcli.imaging.filters import blur_binomial, dilate_mask, find_nonzero
from mrfcli.imaging.resampling import downsample, reduce_blocks, upsample
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.records import ColorTerm
from mrfcli.tasks.segment.inputs import FREE
from mrfcli.tasks.segment.pyramid import PyramidLevel

MIN_COLOR_MARGIN, MIN_COARSE_COLOR_MARGIN = 4.5, 3.0  # nats over all other labels: without and with coarse labels
MAX_THIN_DENSITY = 0.75  # the fraction of its neighborhood that a thin structure may fill
MIN_BLOCK_SIZE = 3  # pixels; the density is measured on blocks
MAX_ADJACENT_FRACTION = 0.3  # a component with more of its pixels next to the label's region is only its rim
MIN_LENGTH_BLOCKS = 10


def add_thin_structures(level: PyramidLevel, term: ColorTerm, config: SegmentConfig) -> ColorTerm:
    """Return `term` with only its color costs at thin structures. A volume's colors are too ambiguous for that."""
    if level.lattice.is_volume:
        return term
    if term.coarse is None:
        labels = term.compute_costs(level, level.full_region).argmin(0).astype(np.int32)
        mask = _find_thin_structures(level, term.color_table, MIN_COLOR_MARGIN * config.colors.weight, labels, (1, 1))
    else:
        margin = MIN_COARSE_COLOR_MARGIN * config.colors.weight
        mask = _find_thin_structures(level, term.color_table, margin, term.coarse.labels, term.coarse.factors)
    return term._replace(thin_mask=mask)


def _find_thin_structures(level: PyramidLevel, table: Costs, margin: float, labels: Labels, factors: Shape) -> Mask:
    """Return the long, thin components that touch a label's region and have its colors by at least `margin`.

    `table` has the (L, bins) color costs. `labels` and the result are downsampled by `factors`.
    """
    sorted_costs = np.sort(table, 0)
    bin_labels = np.where(sorted_costs[1] - sorted_costs[0] >= margin, table.argmin(0), -1)
    color_labels = bin_labels.astype(np.int16).take(level.palette.bins)
    is_candidate = (color_labels >= 0) & (color_labels != upsample(labels.astype(np.int16), factors, level.shape))
    is_candidate &= level.fixed_labels == FREE
    block_size = max(*factors, MIN_BLOCK_SIZE)
    is_thin = np.zeros(level.shape, bool)
    for label in np.unique(color_labels[is_candidate][::7]):
        mask = is_candidate & (color_labels == label)
        is_thick = blur_binomial(downsample(mask, block_size)) > MAX_THIN_DENSITY
        mask &= ~upsample(dilate_mask(is_thick, 3), block_size, level.shape)
        pixels = find_nonzero(mask)
        components = label_components(mask, diagonal=True)[0][pixels]
        blocks = (pixels[0] // factors[0], pixels[1] // factors[1])
        adjacent_counts = np.bincount(components, dilate_mask(labels == label, 2)[blocks])
        is_kept = (adjacent_counts > 0) & (adjacent_counts <= MAX_ADJACENT_FRACTION * np.bincount(components))
        is_kept &= _estimate_lengths(components, pixels, len(is_kept)) >= MIN_LENGTH_BLOCKS * block_size
        is_thin[pixels] = is_kept[components]
    return dilate_mask(reduce_blocks(is_thin, factors, np.maximum), 1)


def _estimate_lengths(components: Labels, pixels: tuple[Labels, ...], count: int) -> Floats:
    """Return the length of the line segment that has the same spatial variance as each component."""
    sizes = np.bincount(components, minlength=count).clip(1)
    variances = (
        np.bincount(components, np.square(coordinates, dtype=float), count) / sizes
        - (np.bincount(components, coordinates, count) / sizes) ** 2
        for coordinates in pixels
    )
    return np.asarray(math.sqrt(12) * np.sqrt(np.maximum(sum(variances), 0)))
