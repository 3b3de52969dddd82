"""The neighborhoods of a pixel or a voxel, and their lengths under anisotropic spacing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Shape
from mrfcli.energy.grid import EIGHT_CONNECTED

Offsets = tuple[tuple[int, ...], ...]

SIX_CONNECTED = ((0, 0, 1), (0, 1, 0), (1, 0, 0))
THICK_SLICE_SPACING = 2.0  # over the finest spacing; such an axis is not blurred
BLOCK_GROWTH_FACTOR = 1.05  # per step of the search for a block's side


class Lattice(NamedTuple):
    spacing: tuple[float, ...]  # per axis, normalized so that the finest is 1

    @classmethod
    def from_voxel_size(cls, sizes: Sequence[float]) -> Lattice:
        """Round `sizes`, so that the last digits of a header do not affect the result."""
        return cls(tuple(round(size / min(sizes), 3) for size in sizes))

    @property
    def is_volume(self) -> bool:
        return len(self.spacing) == 3

    @property
    def edge_offsets(self) -> Offsets:
        """The half-neighborhood of the energy, and of geodesic paths."""
        return SIX_CONNECTED if self.is_volume else EIGHT_CONNECTED

    def compute_lengths(self, offsets: Offsets) -> Floats:
        """Return the lengths of `offsets` with shape (K, 1, ...), to broadcast against one array per offset."""
        lengths = np.linalg.norm(np.multiply(offsets, self.spacing), axis=1).astype(np.float32)
        return np.asarray(lengths.reshape(-1, *[1] * len(self.spacing)))

    @property
    def blur_passes(self) -> list[int]:
        passes = 2 if self.is_volume else 4
        return [passes if size < THICK_SLICE_SPACING else 0 for size in self.spacing]

    def to_pixel_counts(self, length: float) -> Shape:
        """Convert `length` to a pixel count of at least 1 per axis."""
        return tuple(max(round(length / size), 1) for size in self.spacing)

    def choose_block_shape(self, shape: Shape, max_count: float) -> Shape:
        """Return the smallest nearly cubic block that divides `shape` into at most `max_count` blocks."""
        side = 1.0
        while math.prod(np.maximum(np.divide(shape, self.to_pixel_counts(side)), 1)) > max(max_count, 1):
            side *= BLOCK_GROWTH_FACTOR
        return self.to_pixel_counts(side)

    def downsample(self, factors: Shape) -> Lattice:
        return Lattice.from_voxel_size(np.multiply(self.spacing, factors).tolist())
