"""Read an image or volume of any supported format as an upright raster, checking its size before decoding it."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from mrfcli.arrays import Shape
from mrfcli.errors import InputError
from mrfcli.formats.images.pillow_io import open_pillow_image, open_pillow_source
from mrfcli.formats.limits import RasterSource, check_size, compute_raster_size
from mrfcli.formats.numpy_io import read_npy, read_npy_header
from mrfcli.formats.streams import convert_decoder_errors, open_input
from mrfcli.formats.volumes.itk import open_itk_source
from mrfcli.formats.volumes.slices import open_slice_source
from mrfcli.imaging.raster import Raster, from_array, infer_axes, record_inferred_axes, rename_axes, validate_axes
from mrfcli.imaging.windows import WindowedRaster, make_placeholder
from mrfcli.runtime.files import get_suffix, is_zarr_store
lazy from mrfcli.formats.images.tiff_reader import open_tiff_source
lazy from mrfcli.formats.stores.chunks import open_mapped_windows
lazy from mrfcli.formats.stores.ome_zarr import open_zarr_source
lazy from mrfcli.formats.volumes.nifti import open_nifti_source

NIFTI_SUFFIXES = (".nii", ".nii.gz")
ITK_SUFFIXES = (".nrrd", ".mha", ".nhdr", ".mhd", ".dcm")
JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
_OTHER_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".npy")
IMAGE_SUFFIXES = (*JPEG_SUFFIXES, *NIFTI_SUFFIXES, *ITK_SUFFIXES, *_OTHER_SUFFIXES, ".heic", ".heif", ".avif")
HEADER_BYTES = 4096

for _library in ("imagecodecs", "tifffile"):  # keep their log messages off stderr; they raise on real errors
    logging.getLogger(_library).addHandler(logging.NullHandler())


@contextmanager
def open_raster(
    path: Path, axes: str | None = None, expected_shape: Shape | None = (), view: int = 0
) -> Iterator[RasterSource]:
    """Open `path` and check its size. `axes` overrides the file's; for `expected_shape`, see `infer_axes`."""
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        if is_zarr_store(path):
            stack.enter_context(convert_decoder_errors(path, "Zarr store"))
            source = open_zarr_source(path, axes, expected_shape)
        elif path.is_dir() and (slices := _list_slices(path)):
            source = open_slice_source(path, slices, open_raster, axes, is_image=expected_shape is None)
        elif path.is_dir() or get_suffix(path) in ITK_SUFFIXES:
            source = stack.enter_context(open_itk_source(path, axes))
        else:
            stream = stack.enter_context(open_input(path, "image"))
            header = stream.read(HEADER_BYTES)
            stream.seek(0)
            if get_suffix(path) in NIFTI_SUFFIXES:
                source = open_nifti_source(stream, axes)
            elif header.startswith(b"\x93NUMPY"):
                source = _open_npy_source(stream, path.stat().st_size, axes, expected_shape)
            elif header[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):  # TIFF and BigTIFF, in both byte orders
                source = stack.enter_context(open_tiff_source(stream, axes, expected_shape))
            else:
                source = _override_axes(open_pillow_source(stream, header, view), axes)
        check_size(source.size, source.open_windows is not None)

        def decode() -> Raster:
            check_size(source.size)
            return source.decode()

        yield source._replace(decode=decode)


def _list_slices(directory: Path) -> list[Path]:
    """Return the images of `directory`, or [] if it has as many files that may be DICOM, which need no suffix."""
    images = [path for path in list_images(directory) if get_suffix(path) not in (*ITK_SUFFIXES, *NIFTI_SUFFIXES)]
    dicom_count = sum(
        bool(re.fullmatch(r"(\.(dcm|dicom|ima|\d+))?", get_suffix(path))) for path in directory.glob("[!.]*")
    )
    return images if len(images) > dicom_count else []


def _override_axes(source: RasterSource, axes: str | None) -> RasterSource:
    """Apply `axes` to a format with a fixed layout: Z makes its frames slices, and C makes its alpha a channel."""
    if not axes:
        return source
    names = rename_axes("TYX" if source.size.slice_count > 1 else "YX", axes.upper().rstrip("AC"))

    def decode() -> Raster:
        raster = source.decode()
        if raster.alpha is not None and axes.upper().endswith("C"):
            raster = raster._replace(values=raster.to_stored_array(), alpha=None, indices=None, palette=None)
        return raster._replace(axes=names + raster.axes[len(names) :])

    return source._replace(
        size=source.size._replace(depth=source.size.slice_count if "Z" in names else 1), decode=decode
    )


def _open_npy_source(stream: BinaryIO, file_size: int, axes: str | None, expected_shape: Shape | None) -> RasterSource:
    shape, dtype, order, offset = read_npy_header(stream)
    if not 2 <= len(shape) <= 5:
        raise InputError(f"has the shape {shape}; an image has two to five axes")
    stored_axes = validate_axes(axes, shape) if axes else infer_axes(shape, expected_shape)
    size = compute_raster_size(shape, stored_axes, dtype.itemsize)

    def open_windows() -> WindowedRaster:
        if not axes and expected_shape is None:
            record_inferred_axes(stored_axes, shape)
        interpret_array = partial(from_array, axes=axes or stored_axes)
        return open_mapped_windows(stream, offset, make_placeholder(shape, dtype), stored_axes, interpret_array, order)

    return RasterSource(
        size, lambda: from_array(read_npy(stream, file_size), axes, expected_shape), size.slice_count > 1, open_windows
    )


def read_raster(path: Path, axes: str | None = None, expected_shape: Shape | None = ()) -> Raster:
    with open_raster(path, axes, expected_shape) as source:
        return source.decode()


def read_header(path: Path) -> RasterSource | None:
    """Return the closed source of `path`, for its `size` and `needs_tiff`, or None if the file is unreadable."""
    with suppress(InputError), open_raster(path) as source:
        return source
    return None


def has_second_view(path: Path) -> bool:
    """Return whether `path` is a stereo MPO. In an ordinary camera's MPO, the second frame is a thumbnail."""
    with open_input(path, "image") as stream, warnings.catch_warnings(action="ignore"):
        if stream.read(2) != b"\xff\xd8" or (image := open_pillow_image(stream)).format != "MPO":
            return False
        return "Thumbnail" not in image.mpinfo[0xB002][1]["Attribute"]["MPType"]


def list_images(directory: Path) -> list[Path]:
    """Return the sorted image files in `directory`, without hidden files such as macOS's ._a.png."""
    paths = (path for path in directory.iterdir() if not path.name.startswith("."))
    return sorted(path for path in paths if get_suffix(path) in IMAGE_SUFFIXES and not path.is_dir())
