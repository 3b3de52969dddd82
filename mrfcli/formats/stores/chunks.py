"""Read regions of a chunked array or of an uncompressed file with bounded memory."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mrfcli.arrays import Array, Shape
from mrfcli.errors import InputError, format_error
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.windows import WindowedRaster, make_placeholder
from mrfcli.runtime.tiling import Region, get_region_shape, iterate_blocks, shift_region

MAX_MAPPED_BYTES = 1 << 24  # mapped pages count as resident memory until they are unmapped
MAX_CONCURRENT_CHUNK_BYTES, CONCURRENT_CHUNKS = 1 << 22, 10  # Zarr decodes that many chunks at once


def open_chunked_windows(
    array: Any, name: object, axes: str, interpret_array: Callable[[Array], Raster]
) -> WindowedRaster:
    """Wrap a Zarr or Dask `array`. `name` is for error messages."""
    chunk_shape: Shape = getattr(array, "chunksize", None) or array.chunks
    chunk_bytes = math.prod(chunk_shape) * array.dtype.itemsize
    dtype = array.dtype.newbyteorder("=")

    def read_array(region: Region) -> Array:
        try:
            if chunk_bytes <= MAX_CONCURRENT_CHUNK_BYTES:
                return np.asarray(array[region], dtype)
        except Exception:  # decoders raise nearly every type; the loop below finds the chunk
            pass
        return _read_blocks(read_chunk, region, chunk_shape, dtype)

    def read_chunk(block: Region) -> Any:
        try:
            return np.asarray(array[block])
        except MemoryError:
            raise
        except Exception as error:
            index = "/".join(str(part.start // length) for part, length in zip(block, chunk_shape, strict=True))
            raise InputError(f"{name}: chunk {index} along {axes} is damaged ({format_error(error)})") from None

    windows = WindowedRaster.from_stored_array(make_placeholder(array.shape, dtype), axes, read_array, interpret_array)
    chunk_count = CONCURRENT_CHUNKS if chunk_bytes <= MAX_CONCURRENT_CHUNK_BYTES else 2
    return windows._replace(
        buffer_bytes=min(chunk_count * chunk_bytes, 2 * max(chunk_bytes, windows.header.values.nbytes))
    )


def open_mapped_windows(
    stream: BinaryIO,
    offset: int,
    layout: Array,
    axes: str,
    interpret_array: Callable[[Array], Raster],
    order: Any = "C",
) -> WindowedRaster:
    """Wrap the array with the shape and dtype of `layout` that starts at `offset` in `stream`."""
    if offset + layout.nbytes > Path(stream.name).stat().st_size:
        raise InputError(f"declares the shape {layout.shape}, which is more than the file holds")
    dtype = layout.dtype.newbyteorder("=")

    def map_file() -> Array:
        return np.memmap(stream, layout.dtype, "r", offset, layout.shape, order)

    def read_array(region: Region) -> Array:
        return _read_blocks(lambda block: map_file()[block], region, block_shape, dtype)

    block_shape = tuple(max(MAX_MAPPED_BYTES // stride, 1) for stride in map_file().strides)
    return WindowedRaster.from_stored_array(make_placeholder(layout.shape, dtype), axes, read_array, interpret_array)


def _read_blocks(read_block: Callable[[Region], Array], region: Region, block_shape: Shape, dtype: Any) -> Array:
    result = np.empty(get_region_shape(region), dtype)
    for block in iterate_blocks(region, block_shape):
        result[shift_region(block, [-part.start for part in region])] = read_block(block)
    return result
