"""Read a TIFF with all its bands and pages, in the axes that its series declares."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
lazy import zarr

from mrfcli.arrays import Array, Shape
from mrfcli.errors import InputError
from mrfcli.formats.images.exif import Tag, apply_orientation, encode_preserved_exif, get_orientation
from mrfcli.formats.images.georeferencing import PIXEL_SCALE_TAG
from mrfcli.formats.images.pillow_io import decode_frames, open_pillow_image, validate_dpi
from mrfcli.formats.limits import RasterSource, check_real_dtype, compute_raster_size
from mrfcli.formats.stores.chunks import open_chunked_windows, open_mapped_windows
from mrfcli.imaging.geometry import MILLIMETERS_PER_UNIT, convert_spacing, convert_to_seconds
from mrfcli.imaging.intensity import infer_white_level
from mrfcli.imaging.raster import Metadata, Raster, from_stored_array, infer_axes, record_inferred_axes, validate_axes
from mrfcli.imaging.windows import WindowedRaster, make_placeholder
from mrfcli.runtime import clock
from mrfcli.runtime.tiling import Region
lazy from mrfcli.formats.images.ome import parse_ome_spacing

with clock.exclude_time():
    import tifffile

WHITE_IS_ZERO, GRAY, RGB, PALETTE, CMYK, YCBCR = 0, 1, 2, 3, 5, 6  # values of PhotometricInterpretation
ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA = 1, 2  # values of ExtraSamples
JPEG_COMPRESSION = 7
LOSSY_COMPRESSIONS = (6, JPEG_COMPRESSION, 34892)
GDAL_METADATA_TAG, GDAL_NODATA_TAG = 42112, 42113
GEO_TAGS = (PIXEL_SCALE_TAG, 33922, 34264, 34735, 34736, 34737, 50844)


@contextmanager
def open_tiff_source(stream: BinaryIO, axes: str | None, expected_shape: Shape | None) -> Iterator[RasterSource]:
    exif = Image.Exif()
    with suppress(Exception):  # tifffile may still read a file whose tags Pillow cannot parse
        exif.load_from_fp(stream)
    stream.seek(0)
    # The options stop tifffile from opening the other files that an OME-TIFF may name.
    with tifffile.TiffFile(stream, name="image", _multifile=False, is_mmstack=False, is_ndtiff=False) as file:
        images = _select_series(file)
        shape, axes = _infer_layout(images, axes, expected_shape)
        size = compute_raster_size(shape, axes, images[0].dtype.itemsize)
        is_georeferenced = any(code in images[0].keyframe.tags for code in GEO_TAGS)
        needs_tiff = size.slice_count > 1 or file.is_imagej or file.is_ome or is_georeferenced
        page = images[0].keyframe
        has_samples = page.photometric in (WHITE_IS_ZERO, GRAY, RGB, PALETTE) or page.compression == JPEG_COMPRESSION
        is_windowed = has_samples and np.min(page.bitspersample) >= 8 and shape == images[0].shape
        open_windows = partial(_open_tiff_windows, stream, file, images[0], axes, exif)
        decode = partial(_decode_tiff, stream, file, images, shape, axes, exif)
        yield RasterSource(
            size, decode, needs_tiff, open_windows if is_windowed and get_orientation(exif) == 1 else None
        )


def _open_tiff_windows(stream: BinaryIO, file: Any, series: Any, axes: str, exif: Image.Exif) -> WindowedRaster:
    page = series.keyframe
    described = _attach_metadata(Raster(np.empty(0)), file, page, exif)

    def interpret_array(array: Array) -> Raster:
        raster = _interpret_samples(array, axes, page)
        if page.photometric == PALETTE and not file.is_imagej:
            palette, indices = (page.colormap.T >> 8).astype(np.uint8), raster.values[..., 0]
            raster = raster._replace(values=palette[indices], is_color=True, indices=indices, palette=palette)
        return raster._replace(spacing=described.spacing, unit=described.unit, metadata=described.metadata)

    if series.dataoffset is not None:
        layout = make_placeholder(series.shape, series.dtype.newbyteorder(file.byteorder))
        windows = open_mapped_windows(stream, series.dataoffset, layout, axes, interpret_array)
    else:
        windows = _open_segment_windows(stream, file, series, axes, interpret_array)
    if (mask := _find_mask_series(file, windows.header.shape)) is None:
        return windows
    read_mask = _open_segment_windows(
        stream, file, mask, mask.axes, partial(from_stored_array, axes=mask.axes)
    ).read_window

    def read_window(region: Region) -> Raster:
        window = windows.read_window(region)
        return window._replace(masked=np.broadcast_to(read_mask(region).values == 0, window.values.shape))

    return windows._replace(read_window=read_window)


def _open_segment_windows(
    stream: BinaryIO, file: Any, series: Any, axes: str, interpret_array: Callable[[Array], Raster]
) -> WindowedRaster:
    for page in series.pages:  # tifffile would fill the tiles or strips that a truncated file lacks
        ends = np.add(page.dataoffsets, page.databytecounts)
        if (index := np.searchsorted(np.maximum.accumulate(ends), file.filehandle.size, "right")) < math.prod(
            page.keyframe.chunked
        ):
            raise InputError(f"is truncated: chunk {index} of page {page.index} is missing")
    return open_chunked_windows(zarr.open_array(series.aszarr(level=0), mode="r"), stream.name, axes, interpret_array)


def _find_mask_series(file: Any, shape: Shape) -> Any:
    """GDAL marks nodata with a mask page when no sample value is free for it."""
    return next((series for series in file.series if series.keyframe.is_mask and series.shape == shape), None)


def _select_series(file: Any) -> list[Any]:
    """Return the series other than thumbnails, overviews and masks. Several must be stackable."""
    images = [series for series in file.series if not (series.keyframe.is_reduced or series.keyframe.is_mask)]
    images = images or file.series[:1]
    if len({(series.shape, series.dtype) for series in images}) > 1 or (len(images) > 1 and file.is_ome):
        raise InputError(f"holds {len(images)} separate images; save each in its own file")
    if any(page is None for page in images[0].pages if file.is_ome):
        raise InputError("is one part of a multi-file OME-TIFF; save the data set as a single file")
    return images


def _infer_layout(images: list[Any], axes: str | None, expected_shape: Shape | None) -> tuple[Shape, str]:
    shape, file_axes = images[0].shape, images[0].axes
    if len(images) > 1:
        shape, file_axes = (len(images), *shape), "I" + file_axes
    if len(shape) < 2:
        return (1, *shape), "YX"
    if axes:
        return shape, validate_axes(axes, shape)
    if file_axes.endswith("QYX") and infer_axes(shape, expected_shape or ())[-1] == "C":
        file_axes = file_axes[:-3] + "YXC"  # by default, tifffile writes an (H, W, C) array as H pages
    if expected_shape is None and set(images[0].axes + file_axes) & set("IQ"):
        names = file_axes.replace("S", "C").lstrip("IQ")
        record_inferred_axes("TZ"[len(names) - len(shape) :] * (len(names) < len(shape)) + names, shape)
    return shape, file_axes


def _decode_tiff(stream: BinaryIO, file: Any, images: list[Any], shape: Shape, axes: str, exif: Image.Exif) -> Raster:
    page = images[0].keyframe
    has_lookup_table = file.is_imagej and page.photometric == PALETTE  # for display only: the indices are the data
    if has_lookup_table or _has_direct_samples(page):
        array = images[0].asarray() if len(images) == 1 else np.stack([series.asarray() for series in images])
        raster = _interpret_samples(array.reshape(shape), axes, page)
    else:
        raster = _decode_with_pillow(stream, images, shape, axes, get_orientation(exif))
    if (mask := _find_mask_series(file, raster.shape)) is not None:
        raster = raster._replace(masked=np.broadcast_to(~(mask.asarray() > 0)[..., None], raster.values.shape))
    return apply_orientation(_attach_metadata(raster, file, page, exif), get_orientation(exif))


def _attach_metadata(raster: Raster, file: Any, page: Any, exif: Image.Exif) -> Raster:
    is_description_generated = file.is_imagej or file.is_ome or file.is_shaped
    is_inverted = page.photometric == WHITE_IS_ZERO and _has_direct_samples(page)
    spacing, unit, metadata = _read_metadata(file, page)
    metadata = metadata._replace(
        exif=encode_preserved_exif(exif, (Tag.ImageDescription, Tag.Software) if is_description_generated else ()),
        black_level=2**page.bitspersample - 1 if is_inverted else None,
        colormap=page.colormap if file.is_imagej and page.photometric == PALETTE else None,
        is_lossy=page.compression in LOSSY_COMPRESSIONS,
    )
    return raster._replace(spacing=spacing, unit=unit, metadata=metadata)


def _has_direct_samples(page: Any) -> bool:
    """Return whether the samples need no color conversion, unlike a palette, CMYK, or fewer than 8 bits."""
    is_jpeg = page.photometric == YCBCR and page.compression == JPEG_COMPRESSION  # which decodes to RGB
    is_direct = is_jpeg or page.photometric in (WHITE_IS_ZERO, GRAY, RGB)
    if np.max(page.bitspersample) > 8 and not is_direct:
        raise InputError("has more than 8 bits per sample and is neither gray nor RGB; convert it to one of those")
    return bool(is_direct and np.min(page.bitspersample) >= 8)


def _interpret_samples(array: Array, axes: str, page: Any) -> Raster:
    check_real_dtype(array)
    extra_sample = page.extrasamples[-1] if page.extrasamples and "S" in axes else None
    is_color = page.photometric in (RGB, YCBCR) if "S" in axes else None if axes.endswith("C") else False
    raster = from_stored_array(array, axes, is_color, has_alpha=extra_sample in (ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA))
    if page.photometric == WHITE_IS_ZERO:
        if array.dtype.kind != "u":
            raise InputError(f"stores white as 0 in {array.dtype}, where no value is black; save it with 0 as black")
        raster = raster._replace(values=array.dtype.type(2**page.bitspersample - 1) - raster.values)
    if extra_sample == ASSOCIATED_ALPHA and raster.alpha is not None:  # undo the premultiplication
        white_level = infer_white_level(raster.alpha)
        alpha = raster.alpha[..., None]
        colors = raster.values * np.divide(white_level, alpha, out=np.zeros(alpha.shape), where=alpha > 0)
        colors = colors if array.dtype.kind == "f" else np.rint(colors).clip(0, white_level)
        raster = raster._replace(values=colors.astype(array.dtype))
    return raster


def _decode_with_pillow(stream: BinaryIO, images: list[Any], shape: Shape, axes: str, orientation: int) -> Raster:
    page_indices = [page.index for series in images for page in series.pages]
    max_sample = 2 ** int(np.max(images[0].keyframe.bitspersample)) - 1
    raster = decode_frames(open_pillow_image(stream), page_indices, max_sample)
    raster = apply_orientation(raster, {6: 8, 8: 6}.get(orientation, orientation))  # undo Pillow's own rotation
    pixel_shape = tuple(length for axis, length in zip(axes, shape, strict=True) if axis != "S")
    if math.prod(pixel_shape) != math.prod(raster.shape):
        raise InputError("has a page layout that cannot be decoded; save it with 8 or 16 bits of gray or RGB")
    alpha, indices = (None if plane is None else plane.reshape(pixel_shape) for plane in (raster.alpha, raster.indices))
    axes = axes.replace("S", "").replace("C", "E") + ("S" if "S" in raster.axes else "")
    return raster._replace(values=raster.values.reshape(*pixel_shape, -1), alpha=alpha, indices=indices, axes=axes)


def _copy_tags(page: Any, codes: tuple[int, ...]) -> tuple[Any, ...]:
    """Return the tags with these `codes`, in the form of tifffile's `extratags`."""
    tags = (page.tags[code] for code in codes if code in page.tags)
    values = (
        (tag, _encode_text(tag.value) if isinstance(tag.value, str) else np.ravel(tag.value).tolist()) for tag in tags
    )
    return tuple((tag.code, int(tag.dtype), len(value), value, True) for tag, value in values)


def _encode_text(text: str) -> bytes:
    """Drop GDAL's cached statistics, which describe the input's samples and not an output's."""
    return re.sub(r"""\s*<Item[^>]*\bname=["']STATISTICS_[^>]*?(/>|>[^<]*</Item>)""", "", text).encode()


def _read_metadata(file: Any, page: Any) -> tuple[dict[str, float], str, Metadata]:
    """Return the spacing, its unit, and the metadata that an output inherits."""
    x_ratio, y_ratio = page.tags.valueof("XResolution"), page.tags.valueof("YResolution")  # (pixels, units)
    has_resolution = all(ratio and all(ratio) for ratio in (x_ratio, y_ratio))
    spacing = {"X": x_ratio[1] / x_ratio[0], "Y": y_ratio[1] / y_ratio[0]} if has_resolution else {}
    unit = {2: "inch", 3: "cm"}.get(int(page.resolutionunit), "")
    imagej = file.imagej_metadata if file.is_imagej else None
    if imagej and ("unit" in imagej or "spacing" in imagej):
        spacing["Z"] = float(imagej.get("spacing", 1))  # ImageJ omits a spacing of 1
        unit = str(imagej.get("unit", unit))
        spacing, unit = convert_spacing(
            {axis: (size, str(imagej.get(f"{axis.lower()}unit", unit))) for axis, size in spacing.items()}
        )
    if imagej and "finterval" in imagej:
        spacing["T"] = convert_to_seconds(float(imagej["finterval"]), str(imagej.get("tunit", "s")))
    if file.is_ome:
        spacing, unit = parse_ome_spacing(file.ome_metadata)
    units_per_inch = MILLIMETERS_PER_UNIT["inch"] / MILLIMETERS_PER_UNIT.get(unit, math.inf)
    nodata = str(page.tags.valueof(GDAL_NODATA_TAG, "")).strip().replace(",", ".")
    metadata = Metadata(
        icc_profile=page.iccprofile if page.photometric != CMYK else None,  # CMYK was converted to RGB
        nodata=float(nodata) if nodata else None,
        value_tags=_copy_tags(page, (GDAL_METADATA_TAG,)),
        dpi=validate_dpi(units_per_inch / (spacing.get(axis) or math.inf) for axis in "XY"),
        resolution=(x_ratio, y_ratio, int(page.resolutionunit)) if has_resolution else None,
        geo_tags=_copy_tags(page, GEO_TAGS),
        imagej=imagej,
        ome=file.ome_metadata if file.is_ome else None,
    )
    if PIXEL_SCALE_TAG in page.tags:
        return dict(zip("XY", page.tags.valueof(PIXEL_SCALE_TAG), strict=False)), "", metadata
    return spacing, unit, metadata
