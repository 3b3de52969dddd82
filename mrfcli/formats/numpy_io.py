"""NumPy's .npy and .npz files. Nothing is unpickled, and a declared shape must fit in the file."""

import io
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from mrfcli.arrays import Array, Shape
from mrfcli.energy.grid import make_full_region
from mrfcli.errors import InputError
from mrfcli.formats.streams import open_input
from mrfcli.imaging.windows import WindowedRaster
from mrfcli.runtime.memory import require_memory
from mrfcli.runtime.tiling import get_region_shape, iterate_blocks

WRITTEN_BYTES = 1 << 24  # at once


def read_npy_header(stream: IO[bytes]) -> tuple[Shape, np.dtype[Any], str, int]:
    """Return the shape, the dtype, the memory order and the offset of the data."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    if dtype.kind not in "buif":
        raise InputError(f"holds {dtype}, not numbers")
    offset = stream.tell()
    stream.seek(0)
    return shape, dtype, "F" if is_fortran else "C", offset


def read_npy(stream: IO[bytes], file_size: int) -> Array:
    shape, dtype, *_ = read_npy_header(stream)
    if math.prod(shape) * dtype.itemsize > file_size:
        raise InputError(f"declares the shape {shape}, which is more than the file holds")
    return npy.read_array(stream, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)


def read_npz(path: Path, copy_count: int = 0) -> dict[str, Array]:
    """Read all arrays, if they fit in memory with `copy_count` more copies of each one other than `unary`."""
    with open_input(path, ".npz file") as stream, zipfile.ZipFile(stream) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        require_memory(sum(size if name == "unary.npy" else (1 + copy_count) * size for name, size in sizes.items()))
        return {name.removesuffix(".npy"): read_npy(archive.open(name), size) for name, size in sizes.items()}


def encode_npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def write_npy_windows(stream: IO[bytes], source: WindowedRaster) -> None:
    """Write the stored array of `source`, a band of rows at a time."""
    header = source.header._replace(axes=source.header.axes.replace("SYX", "YXS"))
    if header.values.shape[-1] > 1 and not set(header.axes) & set("SC"):
        header = header._replace(axes=header.axes + "C")
    shape = get_region_shape(header.to_stored_region(make_full_region(header.shape)))
    descriptor = npy.dtype_to_descr(header.values.dtype)
    npy.write_array_header_1_0(stream, {"descr": descriptor, "fortran_order": False, "shape": shape})
    offset, row_axis = stream.tell(), header.axes.index("Y")
    row_count = max(WRITTEN_BYTES // header.values[(0,) * (len(header.shape) - 1)].nbytes, 1)
    for band in iterate_blocks(
        make_full_region(header.shape), (*[1] * (len(header.shape) - 2), row_count, header.shape[-1])
    ):
        array = source.read_window(band)._replace(axes=header.axes).to_stored_array()
        start = np.array([part.start for part in header.to_stored_region(band)])
        for page in np.ndindex(array.shape[:row_axis]):
            index = np.ravel_multi_index(tuple(start + (page + (0,) * (len(shape) - row_axis))), shape)
            stream.seek(offset + int(index) * array.itemsize)
            stream.write(array[page].tobytes())


def write_npz(stream: IO[bytes], arrays: dict[str, Array]) -> None:
    np.savez(stream, allow_pickle=False, **arrays)
