"""A raster that is read one window at a time. A region has a slice for each canonical axis other than the channels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Shape
from mrfcli.energy.grid import make_full_region
from mrfcli.imaging.raster import Raster, find_channel_axis, from_stored_array
from mrfcli.imaging.resampling import reduce_blocks
from mrfcli.runtime.tiling import Region

OVERVIEW_SIDE = 512  # the longer side of a pyramid's last level is at most this


class WindowedRaster(NamedTuple):
    header: Raster  # the shape, dtype and metadata. Its arrays may be broadcast placeholders.
    read_window: Callable[[Region], Raster]
    buffer_bytes: int = 0  # the memory that reading takes besides the window

    @classmethod
    def from_raster(cls, raster: Raster) -> WindowedRaster:
        return cls(raster, lambda region: raster.map_arrays(lambda array: array[region]), raster.values.nbytes)

    @classmethod
    def from_stored_array(
        cls,
        placeholder: Array,
        axes: str,
        read_array: Callable[[Region], Array],
        interpret_array: Callable[[Array], Raster],
    ) -> WindowedRaster:
        """`read_array` takes a slice for each of `axes`, and `interpret_array` converts its result."""
        channel_axis = find_channel_axis(axes)
        pixel = placeholder[tuple(slice(None if axis == channel_axis else 1) for axis in range(len(axes)))]
        header = interpret_array(pixel.copy()).broadcast_to(from_stored_array(placeholder, axes).shape)
        return cls(header, lambda region: interpret_array(read_array(header.to_stored_region(region))))

    def map_rasters(self, transform: Callable[[Raster], Raster]) -> WindowedRaster:
        """Apply `transform` to the header and to each window."""
        return self._replace(
            header=transform(self.header), read_window=lambda region: transform(self.read_window(region))
        )

    def read_all(self) -> Raster:
        return self.read_window(make_full_region(self.header.shape))


def make_placeholder(shape: Shape, dtype: np.typing.DTypeLike) -> Array:
    """Return zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def halve_raster(raster: Raster) -> Raster:
    """Return the next level of a pyramid: half the rows and columns. Labels and data with nodata are not averaged."""
    half = raster.map_arrays(lambda array: array[(slice(None),) * (len(raster.shape) - 2) + np.s_[::2, ::2]])
    if not is_averaged(raster):
        return half
    means = reduce_blocks(raster.values, (*[1] * (len(raster.shape) - 2), 2, 2), np.add, np.float64) / 4
    return half._replace(values=(means if half.values.dtype.kind == "f" else np.rint(means)).astype(half.values.dtype))


def is_averaged(raster: Raster) -> bool:
    return raster.metadata.keeps_display_settings and raster.metadata.nodata is None


def count_pyramid_levels(shape: Shape) -> int:
    return 1 + ((max(shape[-2:]) - 1) // OVERVIEW_SIDE).bit_length()


def make_pyramid(raster: Raster) -> list[Raster]:
    levels = [raster]
    while len(levels) < count_pyramid_levels(raster.shape):
        levels.append(halve_raster(levels[-1]))
    return levels
