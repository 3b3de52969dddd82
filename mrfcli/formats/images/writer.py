"""Encode a raster in the format that a path's suffix names. A format that cannot hold its values is rejected."""

import io
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, PngImagePlugin
lazy import imagecodecs

from mrfcli.arrays import Array
from mrfcli.errors import InputError
from mrfcli.formats.images.pillow_io import open_imageio
from mrfcli.formats.images.reader import ITK_SUFFIXES, JPEG_SUFFIXES, NIFTI_SUFFIXES
from mrfcli.formats.numpy_io import encode_npy, write_npy_windows
from mrfcli.formats.volumes.itk import encode_itk_image, import_simpleitk
from mrfcli.imaging.raster import Metadata, Raster
from mrfcli.imaging.windows import WindowedRaster
from mrfcli.runtime.files import get_suffix
lazy from mrfcli.formats.images.tiff_writer import encode_tiff, write_tiled_tiff
lazy from mrfcli.formats.volumes.nifti import encode_nifti

TIFF_SUFFIXES = (".tif", ".tiff")
_PILLOW_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"format": "PNG", "compress_level": 1},  # higher levels often take longer than the solve
    ".bmp": {"format": "BMP"},
    ".webp": {"format": "WEBP", "lossless": True, "exact": True, "method": 1, "quality": 25},  # quality is effort here
    **{suffix: {"format": "JPEG", "quality": 95, "subsampling": 0} for suffix in JPEG_SUFFIXES},
    **{suffix: {"format": "PPM"} for suffix in (".pfm", ".pbm")},
}
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
_MAX_WEBP_LENGTH = 16383
_MAX_DPI = 65535  # in formats other than PNG


def check_encodable(path: Path, raster: Raster) -> None:
    suffix = get_suffix(path)
    if suffix in ITK_SUFFIXES:
        import_simpleitk(path)
    if suffix in (*TIFF_SUFFIXES, ".npy", ".zarr", *NIFTI_SUFFIXES, *ITK_SUFFIXES):
        return
    dtype, channels = raster.values.dtype, raster.values.shape[-1]
    if raster.is_stack or channels not in (1, 3):
        content = f"{np.prod(raster.shape[:-2])} slices" if raster.is_stack else f"{channels} channels"
        raise InputError(f"{path}: {suffix} cannot hold {content}; write a .tif, a .nii.gz or a .npy")
    if suffix == ".pbm":
        holds_values = dtype == np.bool_ or (dtype == np.uint8 and bool(np.isin(raster.values, (0, 255)).all()))
    elif suffix in (".png", ".pgm", ".ppm"):
        holds_values = dtype in (bool, np.uint8, np.uint16)
    else:
        holds_values = dtype in ((np.float32,) if suffix == ".pfm" else (bool, np.uint8))
    holds_color = channels == 1 or suffix not in (".pfm", ".pbm", ".pgm")
    if not (holds_values and holds_color and (raster.alpha is None or suffix in (".png", ".webp"))):
        alpha = "" if raster.alpha is None else " with alpha"
        content = f"{'color' if channels == 3 else 'gray'} {dtype} pixels{alpha}"
        raise InputError(f"{path}: {suffix} cannot hold {content}; write a .tif")
    if suffix == ".webp" and max(raster.shape) > _MAX_WEBP_LENGTH:
        raise InputError(f"{path}: .webp holds at most {_MAX_WEBP_LENGTH} pixels along each axis; write a .png")
    if raster.metadata.icc_profile and suffix not in (".png", ".webp", *JPEG_SUFFIXES):
        raise InputError(f"{path}: {suffix} cannot hold the image's color profile; write a .png or a .tif")


def is_ome_tiff(path: Path) -> bool:
    return path.stem.lower().endswith(".ome")


def describe_output_losses(paths: Iterable[Path], image: Raster | None) -> list[str]:
    """Return a warning for each of `paths` at which other programs would misplace a result of `image`."""
    geometry = image and image.metadata.geometry
    if not geometry or geometry.nifti_header or geometry.shear_factor > 1 - 1e-6:
        return []
    problem = "the voxels are sheared, as by gantry tilt, which ITK ignores in NIfTI; a .nrrd keeps the shear"
    return [f"{path}: {problem}" for path in paths if get_suffix(path) in NIFTI_SUFFIXES]


def encode_raster(path: Path, raster: Raster) -> bytes:
    check_encodable(path, raster)
    suffix = get_suffix(path)
    if suffix in NIFTI_SUFFIXES:
        return encode_nifti(raster, is_compressed=suffix.endswith(".gz"))
    if suffix in ITK_SUFFIXES:
        return encode_itk_image(path, raster)
    if suffix == ".npy":
        return encode_npy(raster._replace(axes=raster.axes.replace("SYX", "YXS")).to_stored_array())
    if suffix in TIFF_SUFFIXES:
        return encode_tiff(raster, is_ome_tiff(path))
    array = raster._replace(axes="YX").to_stored_array()
    metadata = raster.metadata
    if suffix in (".pgm", ".ppm"):
        return _encode_pnm(array, suffix, metadata.white_level)
    if suffix == ".png" and array.dtype != bool and raster.palette is None:
        return _encode_png(array, metadata)
    options: dict[str, Any] = _PILLOW_SAVE_OPTIONS[suffix] | ({"exif": metadata.exif} if metadata.exif else {})
    if metadata.dpi and (suffix == ".png" or max(metadata.dpi) <= _MAX_DPI):
        options["dpi"] = metadata.dpi
    options |= {"icc_profile": metadata.icc_profile} if metadata.icc_profile else {}
    if suffix != ".png":
        with open_imageio(buffer := io.BytesIO(), "w", extension=suffix) as file:
            file.write(array > 0 if suffix == ".pbm" else array, is_batch=False, **options)
        return buffer.getvalue()
    image = Image.fromarray(array)  # imageio cannot write a palette
    if raster.palette is not None:
        image.putpalette(raster.palette.tobytes())  # all 256 entries, or Pillow drops the indices' high bits
    if (nodata := _get_transparent_value(array, metadata)) is not None:
        options["transparency"] = nodata if array.ndim == 2 else (nodata,) * 3
    image.save(buffer := io.BytesIO(), **options)
    return _insert_png_chunks(buffer.getvalue(), metadata.png_color_chunks)


def write_pyramid(stream: BinaryIO, path: Path, levels: Sequence[WindowedRaster]) -> None:
    """Write a TIFF or a .npy window by window. Other formats are encoded from the whole first level."""
    if get_suffix(path) in TIFF_SUFFIXES:
        write_tiled_tiff(stream, levels, is_ome_tiff(path))
    elif get_suffix(path) == ".npy":
        write_npy_windows(stream, levels[0])
    else:
        stream.write(encode_raster(path, levels[0].read_all()))


def _get_transparent_value(array: Array, metadata: Metadata) -> int | None:
    """Return the nodata value if a tRNS chunk can hold it, which needs unsigned gray or RGB without alpha."""
    if metadata.nodata is None or array.dtype.kind != "u" or array.shape[2:] not in ((), (3,)):
        return None
    return int(metadata.nodata) if 0 <= metadata.nodata <= np.iinfo(array.dtype).max else None


def _encode_pnm(array: Array, suffix: str, white_level: int | None) -> bytes:
    """Encode a binary PGM or PPM whose maxval is the input's `white_level`."""
    array = array * np.uint8(255) if array.dtype == bool else array
    if white_level and array.dtype == np.uint8:  # undo the reader's rescaling to 255
        array = np.rint(array * (white_level / 255)).astype(np.uint8)
    if suffix == ".ppm" and array.ndim == 2:
        array = np.dstack([array] * 3)
    header = f"P{array.ndim + 3}\n{array.shape[1]} {array.shape[0]}\n{white_level or np.iinfo(array.dtype).max}\n"
    return header.encode() + array.astype(array.dtype.newbyteorder(">")).tobytes()


def _encode_png(array: Array, metadata: Metadata) -> bytes:
    """Encode with the Up filter and run-length coding: four times as fast as adaptive filtering, and smaller."""
    png = bytes(imagecodecs.png_encode(np.ascontiguousarray(array), level=1, filter="up", strategy="rle"))
    chunks = io.BytesIO()
    if metadata.icc_profile:
        PngImagePlugin.putchunk(chunks, b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc_profile))
    if metadata.png_text:
        PngImagePlugin.putchunk(chunks, b"tEXt", b"mrfcli\0" + metadata.png_text.encode())
    if metadata.dpi:
        pixels_per_meter = np.rint(np.divide(metadata.dpi, 0.0254)).astype(">u4")
        PngImagePlugin.putchunk(chunks, b"pHYs", pixels_per_meter.tobytes(), b"\1")
    if metadata.exif:
        PngImagePlugin.putchunk(chunks, b"eXIf", metadata.exif.removeprefix(b"Exif\0\0"))
    if (nodata := _get_transparent_value(array, metadata)) is not None:
        PngImagePlugin.putchunk(chunks, b"tRNS", np.full(array.shape[2:] or 1, nodata, ">u2").tobytes())
    return _insert_png_chunks(png, metadata.png_color_chunks + chunks.getvalue())


def _insert_png_chunks(png: bytes, chunks: bytes) -> bytes:
    return png[:_PNG_HEADER_BYTES] + chunks + png[_PNG_HEADER_BYTES:]
