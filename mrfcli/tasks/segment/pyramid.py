"""An image or a volume and its fixed labels at one resolution, with the contrast-sensitive Potts term on it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from mrfcli.arrays import Array, Costs, Floats, Indices, Mask, Shape, ensure_contiguous
from mrfcli.energy.grid import get_endpoint_regions, make_full_region
from mrfcli.energy.model import Energy
from mrfcli.imaging.edges import compute_contrast_weights, compute_squared_gradients
from mrfcli.imaging.filters import blur_binomial, dilate_mask
from mrfcli.imaging.resampling import downsample, reduce_blocks, sample_block_centers
from mrfcli.runtime.tiling import Region
from mrfcli.tasks.segment.config import BoundaryTermConfig
from mrfcli.tasks.segment.data_terms.gmm import Palette
from mrfcli.tasks.segment.inputs import FREE, NODATA
from mrfcli.tasks.segment.lattice import THICK_SLICE_SPACING, Lattice, Offsets

MAX_UNTILED_VOXELS = 1 << 22
HARD_CONSTRAINT_COST = 1 << 30  # of every label but a pixel's fixed one
# The configured smoothness is tuned for photos. Volumes have weaker edges and smaller objects.
VOLUME_WEIGHT_FACTOR, VOLUME_CONTRAST_FACTOR = 0.3, 0.4


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """Create one with `make_level`, and change its weights with `dataclasses.replace`."""

    image: Array  # (..., C) uint8
    region_labels: Indices  # as in `SegmentProblem`
    scribble_labels: Indices | None
    fixed_labels: Indices  # `region_labels`, overridden by `scribble_labels`
    valid: Mask | None  # the pixels that have data; None for all
    lattice: Lattice
    get_palette: Callable[[], Palette]  # memoized, so that `replace` does not discard the palette
    factors: Shape  # the downsampling from the input, per axis
    smoothness: BoundaryTermConfig
    weight_factor: float  # on `smoothness.weight`; coarser levels inherit it
    contrast_factor: float  # on `smoothness.contrast`
    smoothness_scale: float = 1.0  # a further factor on the edge weights, which compensates for downsampling
    mean_squared_gradient: float | None = None  # overrides the measured one, so that all tiles share a scale

    @property
    def shape(self) -> Shape:
        return self.region_labels.shape

    @property
    def full_region(self) -> Region:
        return make_full_region(self.shape)

    @property
    def palette(self) -> Palette:
        return self.get_palette()

    def downsample(self, factors: Shape, smoothness_scale: float = 1) -> PyramidLevel:
        """Return a coarser level, or this one if all `factors` are 1. Scribbles of any width are preserved."""
        if max(factors) == 1:
            return self
        scribbles = None if self.scribble_labels is None else reduce_blocks(self.scribble_labels, factors, np.maximum)
        regions = sample_block_centers(self.region_labels, factors)
        if self.valid is not None:  # the mean color of a block that is partly nodata includes fill values
            is_partial = ~reduce_blocks(self.valid, factors, np.minimum)
            if scribbles is not None:
                is_partial &= scribbles == FREE
            regions = np.where(regions == NODATA, reduce_blocks(self.region_labels, factors, np.maximum), regions)
            regions = regions if is_partial.mean() > 0.99 else np.where(is_partial, NODATA, regions)
        image = np.rint(downsample(self.image, factors)).astype(np.uint8)
        level = make_level(image, regions, scribbles, self.smoothness, self.lattice.downsample(factors))
        factors = tuple(np.multiply(self.factors, factors).tolist())
        return replace(level, factors=factors, weight_factor=self.weight_factor, smoothness_scale=smoothness_scale)

    def sample_region(self, region: Region, factors: Shape) -> PyramidLevel:
        """Return `region` as a downsampled level with a palette of its own. Large blocks are only sampled."""
        steps = tuple(max(step for step in range(1, factor // 3 + 2) if factor % step == 0) for factor in factors)
        index = tuple(slice(span.start, span.stop, step) for span, step in zip(region, steps, strict=True))
        scribbles = (
            None if self.scribble_labels is None else reduce_blocks(self.scribble_labels[region], steps, np.maximum)
        )
        level = make_level(
            self.image[index], self.region_labels[index], scribbles, self.smoothness, self.lattice.downsample(steps)
        )
        return replace(level, factors=steps).downsample(tuple(np.floor_divide(factors, steps).tolist()))

    def crop(self, region: Region) -> PyramidLevel:
        return replace(
            self,
            image=ensure_contiguous(self.image[region]),
            region_labels=ensure_contiguous(self.region_labels[region]),
            scribble_labels=None if self.scribble_labels is None else self.scribble_labels[region],
            fixed_labels=ensure_contiguous(self.fixed_labels[region]),
            valid=None if self.valid is None else self.valid[region],
            get_palette=lambda: self.palette.crop_region(region),
        )

    def blur(self, planes: Array) -> Floats:
        return blur_binomial(planes, self.lattice.blur_passes)

    def dilate_free_region(self, radius: float) -> Mask:
        """Return the pixels within `radius` reference pixels of those that the box or the trimap leaves free."""
        return dilate_mask(self.region_labels == FREE, self.lattice.to_pixel_counts(radius * self.smoothness_scale))

    @cached_property
    def _path_gradients(self) -> Floats:
        gradients = np.sqrt(compute_squared_gradients(self.blur(self.image), self.lattice.edge_offsets))
        return gradients / np.float32(self._average_over_edges(gradients, self.lattice.edge_offsets) or 1)

    def compute_path_costs(self, length_cost: float, gradient_threshold: float) -> Floats:
        """Return each path edge's cost: `length_cost` * length + max(gradient / its mean - `gradient_threshold`, 0)."""
        excess = np.maximum(self._path_gradients - np.float32(gradient_threshold), 0)
        return np.asarray(excess + np.float32(length_cost) * self.lattice.compute_lengths(self.lattice.edge_offsets))

    def find_valid_edges(self, offsets: Offsets) -> Mask:
        """Return the (len(offsets), ...) mask of the edges that have data at both endpoints."""
        is_valid = np.zeros((len(offsets), *self.shape), bool)
        for plane, offset in zip(is_valid, offsets, strict=True):
            tail, head = get_endpoint_regions(self.shape, offset)
            plane[tail] = True if self.valid is None else self.valid[tail] & self.valid[head]
        return is_valid

    def _average_over_edges(self, values: Floats, offsets: Offsets, subset: Any = ...) -> float:
        if self.valid is None:
            return float(values[subset].mean(dtype=np.float64))
        is_valid = self.find_valid_edges(offsets)[subset]
        return float(values[subset].sum(dtype=np.float64, where=is_valid) / max(is_valid.sum(), 1))

    def compute_edge_gradients(self) -> Floats:
        """Return the squared color difference along each edge of the energy."""
        image = self.blur(self.image) if self.lattice.is_volume else self.image
        return compute_squared_gradients(image, self.lattice.edge_offsets)

    def measure_mean_squared_gradient(self, squares: Floats) -> float:
        """Return the mean of `squares` per squared edge length, omitting the edges that cross thick slices."""
        offsets = self.lattice.edge_offsets
        lengths = self.lattice.compute_lengths(offsets).ravel()
        means = [
            self._average_over_edges(squares[index : index + 1], (offsets[index],), np.s_[:, ::3]) / lengths[index] ** 2
            for index in np.flatnonzero(lengths < THICK_SLICE_SPACING)
        ]
        return float(np.mean(means)) or 1.0

    @cached_property
    def edge_weights(self) -> Costs:
        """A boundary costs its length or area, so an edge's weight is proportional to its cross-section, 1 / length."""
        offsets = self.lattice.edge_offsets
        squares = self.compute_edge_gradients()
        mean_square = self.mean_squared_gradient or self.measure_mean_squared_gradient(squares)
        scale = mean_square * self.smoothness.contrast * self.contrast_factor
        weight = self.smoothness.weight * self.smoothness_scale * self.weight_factor
        dtype = np.int16 if weight < 2**15 else np.int32

        def weigh_edges(plane: Floats, length: float) -> Costs:
            edge_scale = scale * min(length, THICK_SLICE_SPACING) ** 2
            return compute_contrast_weights(plane, edge_scale, weight / length, self.smoothness.edge_share, dtype)

        lengths = self.lattice.compute_lengths(offsets).ravel().tolist()
        weights = np.stack(list(map(weigh_edges, squares, lengths, strict=True)))
        return weights if self.valid is None else weights * self.find_valid_edges(offsets)

    def build_energy(self, costs: Costs, is_constrained: bool = False, labels: Indices | None = None) -> Energy:
        """Return the Potts energy with the (L, ...) unary `costs` of `labels`, by default 0..L-1.

        Every label costs 0 at nodata. With `is_constrained` only BACKGROUND does, so nodata cannot connect an object.
        """
        unary = np.empty((*self.shape, len(costs)), np.int32)
        is_free = self.fixed_labels == FREE
        for index, label in enumerate(range(len(costs)) if labels is None else labels.tolist()):
            penalties = (self.fixed_labels != label) * np.int32(HARD_CONSTRAINT_COST)
            unary[..., index] = np.where(is_free, costs[index], penalties)
        if self.valid is not None:
            unary[~self.valid, : 1 if is_constrained else None] = 0
        return Energy(unary, self.edge_weights, offsets=self.lattice.edge_offsets)


def is_large_volume(shape: Shape) -> bool:
    return len(shape) == 3 and math.prod(shape) > MAX_UNTILED_VOXELS


def make_level(
    image: Array, regions: Indices, scribbles: Indices | None, smoothness: BoundaryTermConfig, lattice: Lattice
) -> PyramidLevel:
    if not is_large_volume(regions.shape):  # copying a large transposed volume takes longer than solving it
        image, regions = ensure_contiguous(image), ensure_contiguous(regions)
        scribbles = None if scribbles is None else ensure_contiguous(scribbles)
    fixed = regions
    if scribbles is not None:
        fixed = regions.astype(np.result_type(regions, scribbles), order="K")
        np.copyto(fixed, scribbles, where=scribbles != FREE)
    valid = regions != NODATA if regions.min() == NODATA else None
    get_palette = cache(lambda: Palette(image, valid))
    factors = (1,) * regions.ndim
    weight, contrast = (VOLUME_WEIGHT_FACTOR, VOLUME_CONTRAST_FACTOR) if lattice.is_volume else (1, 1)
    return PyramidLevel(
        image, regions, scribbles, fixed, valid, lattice, get_palette, factors, smoothness, weight, contrast
    )
