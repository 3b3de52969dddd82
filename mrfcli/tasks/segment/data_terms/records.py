"""Data terms in a compact form, from which the unary costs of any region of a large image can be computed."""

from typing import NamedTuple, Protocol

import numpy as np

from mrfcli.arrays import Costs, Indices, Labels, Mask, Shape
from mrfcli.imaging.resampling import interpolate_region, upsample_region
from mrfcli.runtime.tiling import Region, shift_region
from mrfcli.tasks.segment.pyramid import PyramidLevel

FROZEN_COST = 1000  # of differing from the coarse labels outside the narrow band around their boundaries


class CoarseLabels(NamedTuple):
    """The solution on a level that is downsampled by `factors`."""

    labels: Labels
    frozen: Mask  # where the full resolution keeps these labels
    factors: Shape


class DataTerm(Protocol):
    @property
    def labels(self) -> Indices:
        """The labels that have costs. The others are pruned."""

    @property
    def coarse(self) -> CoarseLabels | None: ...

    def compute_costs(self, level: PyramidLevel, region: Region) -> Costs:
        """Return the (len(labels), ...) unary costs in `region` of `level`."""


class ZeroTerm(NamedTuple):
    """No preference between BACKGROUND and OBJECT."""

    labels: Indices = np.arange(2)
    coarse: None = None

    def compute_costs(self, level: PyramidLevel, region: Region) -> Costs:
        return np.zeros((2, *level.region_labels[region].shape), np.int32)


class ColorTerm(NamedTuple):
    """A cost per label and palette bin, plus a spatial bias."""

    color_table: Costs  # (L, bins)
    bias: Costs  # (L, ...), downsampled by `factors`
    factors: Shape
    coarse: CoarseLabels | None = None
    thin_mask: Mask | None = None  # where only the color costs apply; at the resolution of `coarse`, if there is one
    origin: Shape | None = None  # of the level within the arrays above, if it is only a window

    @property
    def labels(self) -> Indices:
        return np.arange(len(self.color_table))

    def compute_costs(self, level: PyramidLevel, region: Region) -> Costs:
        costs: Costs = self.color_table.take(level.palette.bins[region], 1)
        coarse = self.coarse
        region = shift_region(region, self.origin) if self.origin else region
        factors = (1,) * len(region) if coarse is None else coarse.factors
        is_biased = True if self.thin_mask is None else ~upsample_region(self.thin_mask, factors, region)
        if coarse is not None:
            frozen = upsample_region(np.where(coarse.frozen, coarse.labels, -1).astype(np.int16), factors, region)
        for label, plane in enumerate(costs):
            np.add(plane, interpolate_region(self.bias[label], self.factors, region), out=plane, where=is_biased)
            if coarse is not None:
                plane += ((frozen >= 0) & (frozen != label) & is_biased) * np.int32(FROZEN_COST)
        return costs
