"""Neighborhoods of a grid, as lists of offsets with one of each opposite pair. In an image they are (row, column)."""

from collections.abc import Sequence

import numpy as np

from mrfcli.arrays import Indices
from mrfcli.runtime.tiling import Region

Offset = Sequence[int] | Indices

FOUR_CONNECTED = ((0, 1), (1, 0))
EIGHT_CONNECTED = (*FOUR_CONNECTED, (1, 1), (1, -1))


def make_axis_offsets(ndim: int) -> Indices:
    """Return a unit offset per axis, the last axis first: 4-connectivity in an image, 6-connectivity in a volume."""
    return np.eye(ndim, dtype=np.int64)[::-1].copy()


def make_full_region(shape: Sequence[int]) -> Region:
    return tuple(slice(0, length) for length in shape)


def get_endpoint_regions(shape: Sequence[int], offset: Offset) -> tuple[Region, Region]:
    """Return the regions of the tails and of the heads of the edges with `offset`. `shape` may have trailing axes."""
    axes = [(size, int(shift)) for size, shift in zip(shape, offset, strict=False)]
    tail = tuple(slice(max(0, -shift), max(0, size - max(0, shift))) for size, shift in axes)
    head = tuple(slice(max(0, shift), max(0, size - max(0, -shift))) for size, shift in axes)
    return tail, head


def list_border_regions(shape: Sequence[int], offset: Offset) -> list[Region]:
    """Return slabs whose union is the nodes whose edge with `offset` leaves the grid."""
    return [
        (*[slice(None)] * axis, slice(max(0, size - shift), None) if shift > 0 else slice(-shift))
        for axis, (size, shift) in enumerate(zip(shape, map(int, offset), strict=True))
        if shift
    ]
