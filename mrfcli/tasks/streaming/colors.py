"""The color models of `--classes` and of scribbles, fitted once per frame and applied to each window.

As in memory, they are fitted on a coarse level of the whole frame, which is assembled here tile by tile.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Indices, Shape
from mrfcli.imaging.filters import dilate_mask, find_boundaries
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.resampling import sample_block_centers, subsample
from mrfcli.runtime.tiling import Region, downscale_region
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.grabcut import NARROW_BAND_RADIUS, GrabCut
from mrfcli.tasks.segment.data_terms.records import CoarseLabels, ColorTerm
from mrfcli.tasks.segment.data_terms.unary_costs import compute_sample_histograms, fit_mixture_costs
from mrfcli.tasks.segment.inputs import FREE, NODATA, SegmentInputs, parse_frame_inputs
from mrfcli.tasks.segment.lattice import Lattice
from mrfcli.tasks.segment.modes import MODES, define_problem
from mrfcli.tasks.segment.modes.classes import fit_gaussian_costs
from mrfcli.tasks.segment.pyramid import PyramidLevel, make_level

MAX_TILE_SEEDS = 1 << 14


class Overview(NamedTuple):
    level: PyramidLevel  # its scribble labels are ids
    centers: Array  # (..., C): the features at the center of each block
    seeds: Array  # (N, C + 1): the features and the id of scribbled pixels


class ColorModel(NamedTuple):
    ids: list[int]
    colors: Floats
    histograms: Floats  # (L, len(colors))
    term: ColorTerm  # its table is for the overview's palette

    def build_term(self, level: PyramidLevel, window: Region, config: SegmentConfig) -> ColorTerm:
        """Evaluate the models on the palette of `level`, whose colors have no weight in the fit."""
        colors = level.palette.colors
        fit_costs = fit_gaussian_costs if config.classes else fit_mixture_costs
        nats = fit_costs(np.vstack([colors, self.colors]), np.pad(self.histograms, ((0, 0), (len(colors), 0))), config)
        table = np.rint(nats[:, : len(colors)] * config.colors.weight).astype(np.int32)
        return self.term._replace(color_table=table, origin=tuple(part.start for part in window))

    def convert_ids_to_labels(self, scribble_ids: Indices) -> Indices:
        labels = np.full(scribble_ids.shape, FREE, np.int16)
        is_marked = np.isin(scribble_ids, self.ids)
        labels[is_marked] = np.searchsorted(self.ids, scribble_ids[is_marked])
        return labels


def assemble_overview(
    shape: Shape, factors: Shape, cores: Iterable[Region], read_level: Callable[[Region], PyramidLevel]
) -> Overview:
    """Downsample a frame of `shape` by `factors`, which must divide the starts of `cores`."""
    coarse_shape = tuple(-(-length // factor) for length, factor in zip(shape, factors, strict=True))
    arrays: list[Array] = []
    seeds = []
    for core in cores:
        level = read_level(core)
        coarse = level.downsample(factors)
        parts = (coarse.image, coarse.region_labels, coarse.fixed_labels, sample_block_centers(level.image, factors))
        arrays = arrays or [np.empty(coarse_shape + part.shape[len(shape) :], part.dtype) for part in parts]
        for array, part in zip(arrays, parts, strict=True):
            array[downscale_region(core, factors)] = part
        is_seed = level.fixed_labels >= 0
        seeds.append(
            subsample(
                np.column_stack([level.image[is_seed], level.fixed_labels[is_seed]]), MAX_TILE_SEEDS, axis=0
            ).copy()
        )
    image, regions, fixed, centers = arrays
    level = make_level(image, regions, np.maximum(fixed, FREE), level.smoothness, coarse.lattice)
    return Overview(replace(level, factors=factors), centers, np.concatenate(seeds))


def fit_color_model(overview: Overview, header: Raster, config: SegmentConfig) -> ColorModel:
    level = overview.level
    raster = Raster(level.image, "ZYXC"[-level.image.ndim :], spacing=header.spacing)
    inputs = SegmentInputs(scribbles=None if config.classes else level.fixed_labels.clip(0))
    problem = define_problem(parse_frame_inputs(raster, inputs, level.region_labels == NODATA, config), config)
    level = make_level(level.image, problem.region_labels, problem.scribble_labels, level.smoothness, level.lattice)
    level, term, _ = MODES[problem.mode].build_model(level, problem, config)
    assert isinstance(term, ColorTerm)
    labels = GrabCut(problem.ids, config).solve_cut(level, term.compute_costs(level, level.full_region))
    factors = overview.level.factors
    frozen = ~dilate_mask(find_boundaries(labels), (NARROW_BAND_RADIUS,) * labels.ndim)
    coarse = (
        None if config.classes or math.prod(factors) == 1 else CoarseLabels(labels.astype(np.int16), frozen, factors)
    )
    term = term._replace(factors=tuple(np.multiply(term.factors, factors).tolist()), coarse=coarse)
    model = ColorModel(problem.ids, np.empty(0), np.empty(0), term)

    # The block centers and the seeds form one column of pixels. In a volume, only scribbles are safe samples.
    is_sampled = (level.region_labels != NODATA) & bool(config.classes or not level.lattice.is_volume)
    pixels = np.concatenate([overview.centers[is_sampled], overview.seeds[:, :-1].astype(np.uint8)])[:, None]
    samples = np.concatenate([labels[is_sampled], np.full(len(overview.seeds), FREE)])[:, None]
    seed_labels = model.convert_ids_to_labels(np.r_[np.full(is_sampled.sum(), FREE), overview.seeds[:, -1]])[:, None]
    column = make_level(pixels, np.full(samples.shape, FREE, np.int16), seed_labels, level.smoothness, Lattice((1, 1)))
    histograms = compute_sample_histograms(column, samples, (1,), len(problem.ids))
    return model._replace(colors=column.palette.colors, histograms=histograms)
