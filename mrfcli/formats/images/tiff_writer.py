"""Write a TIFF of the same variant as the input: baseline, GeoTIFF, ImageJ or OME."""

import io
import math
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from mrfcli.arrays import Array, Shape
from mrfcli.energy.grid import make_full_region
from mrfcli.formats.images.exif import TEXT_TAGS, Directory, Tag, parse_exif
from mrfcli.formats.images.ome import describe_ome_image, encode_ome_xml
from mrfcli.formats.images.tiff_reader import GDAL_NODATA_TAG
from mrfcli.imaging.raster import Metadata, Raster, find_channel_axis
from mrfcli.imaging.windows import WindowedRaster, count_pyramid_levels, make_pyramid
from mrfcli.runtime import clock
from mrfcli.runtime.tiling import iterate_blocks

with clock.exclude_time():
    import tifffile

TILE_SHAPE = (512, 512)
MASK_PAGE = 4  # the value of both NewSubfileType and PhotometricInterpretation
_IMAGEJ_DTYPES = (np.uint8, np.uint16, np.int16, np.float32)
_IMAGEJ_SHAPE_KEYS = {"ImageJ", "images", "channels", "slices", "frames", "hyperstack"}
_IMAGEJ_DISPLAY_KEYS = {"min", "max", "mode", "LUTs", "Ranges", "Labels", "cf", "c0", "c1", "vunit"}

WriteOptions = dict[str, Any]  # keyword arguments of tifffile's `write`


def encode_tiff(raster: Raster, is_ome: bool = False) -> bytes:
    buffer = io.BytesIO()
    is_large_map = raster.metadata.geo_tags and not raster.is_stack and count_pyramid_levels(raster.shape) > 1
    if (is_ome and not raster.metadata.ome) or (is_large_map and raster.masked is None):
        write_tiled_tiff(buffer, list(map(WindowedRaster.from_raster, make_pyramid(raster))), is_ome)
        return buffer.getvalue()
    raster = _add_imagej_spacing(raster)
    metadata = raster.metadata
    if metadata.black_level is not None:
        raster = raster._replace(values=raster.values.dtype.type(metadata.black_level) - raster.values)
    array = raster.to_stored_array()
    exif = parse_exif(metadata.exif)
    # Only Pillow writes the Exif and GPS directories.
    if (Directory.Exif in exif or Directory.GPSInfo in exif) and _can_write_with_pillow(raster):
        dpi_option = {"dpi": metadata.dpi} if metadata.dpi else {}
        Image.fromarray(array).save(buffer, "TIFF", exif=exif, icc_profile=metadata.icc_profile, **dpi_option)
        return buffer.getvalue()
    is_imagej = _can_write_imagej(raster)
    options = _make_sample_options(raster, array.shape)
    options |= _make_description_options(raster, array.shape, exif, options["planarconfig"])
    if metadata.black_level is not None:
        options["photometric"] = "miniswhite"
    if metadata.colormap is not None and is_imagej:
        options |= {"photometric": None, "colormap": metadata.colormap}
    with tifffile.TiffWriter(buffer, imagej=is_imagej, ome=False, bigtiff=array.nbytes > 4e9 and not is_imagej) as file:
        file.write(array, iccprofile=metadata.icc_profile, **options, **_make_tag_options(metadata, exif))
        if raster.masked is not None and not (is_imagej or metadata.ome):
            file.write(~raster.masked.all(-1), photometric=MASK_PAGE, subfiletype=MASK_PAGE, metadata=None)
    return buffer.getvalue()


def write_tiled_tiff(stream: BinaryIO, levels: Sequence[WindowedRaster], is_ome: bool = False) -> None:
    """Write a pyramid as compressed tiles: a stack as OME-TIFF, and an image with overviews as GDAL reads them."""
    header = levels[0].header
    is_ome = bool(is_ome or header.is_stack or header.metadata.ome)
    has_samples = header.is_color or header.alpha is not None or (header.values.shape[-1] > 1 and not is_ome)
    axes = header.with_ome_axes().axes
    header = header._replace(axes=axes.replace("C", "") + "S" * has_samples if has_samples or not is_ome else axes)
    page_ndim = 2 + has_samples

    def get_stored_shape(level: WindowedRaster) -> Shape:
        return tuple(part.stop for part in header.to_stored_region(make_full_region(level.header.shape)))

    def iterate_tiles(level: WindowedRaster) -> Iterator[Array]:
        for page in np.ndindex(get_stored_shape(level)[:-page_ndim]):
            index = dict(zip(header.axes, page, strict=False))
            leading = tuple(slice(index[name], index[name] + 1) for name in "TZ" if name in index)
            for block in iterate_blocks(make_full_region(level.header.shape[-2:]), TILE_SHAPE):
                tile = level.read_window(leading + block).as_volumes()[0, 0]
                yield tile if has_samples else tile[..., index.get("C", 0)]

    options = _make_sample_options(header, get_stored_shape(levels[0]))
    if header.palette is not None and header.values.dtype == np.uint8 and not is_ome:
        options |= {"photometric": "palette", "colormap": header.palette.T.astype(np.uint16) * 257}
    options |= {"tile": TILE_SHAPE, "compression": "zlib", "compressionargs": {"level": 1}, "buffersize": 1 << 22}
    tags = _make_tag_options(header.metadata, parse_exif(header.metadata.exif))
    first: WriteOptions = tags | {"iccprofile": header.metadata.icc_profile, "metadata": None}
    if is_ome:
        first |= {"subifds": len(levels) - 1, "metadata": describe_ome_image(header)}
    overview = {
        "subfiletype": 1,
        "metadata": None,
        "extratags": [tag for tag in tags["extratags"] if tag[0] == GDAL_NODATA_TAG],
    }
    with tifffile.TiffWriter(stream, ome=is_ome, bigtiff=header.values.nbytes > 2e9) as file:
        for level in levels:
            layout: WriteOptions = {"shape": get_stored_shape(level), "dtype": header.values.dtype}
            file.write(iterate_tiles(level), **layout, **options, **(first if level is levels[0] else overview))


def _add_imagej_spacing(raster: Raster) -> Raster:
    """Give a raster from another format TIFF's axis order, and record its voxel size as ImageJ metadata."""
    metadata = raster.metadata
    is_tiff_order = raster.axes.replace("S", "").replace("C", "").endswith("YX") and not metadata.geometry
    has_tiff_spacing = metadata.imagej or metadata.ome or metadata.resolution
    if is_tiff_order and (has_tiff_spacing or not raster.is_volume or not raster.spacing):
        return raster
    axes = ("ZYX" if raster.is_volume else "YX").rjust(len(raster.shape), "T")
    if raster.is_color or raster.alpha is not None:
        axes += "S"
    elif raster.values.shape[-1] > 1:
        axes = axes.replace("YX", "CYX")
    *depth, height, width = raster.voxel_size
    imagej = {"unit": raster.unit or "pixel", "spacing": depth[0] if depth else 1}
    imagej |= {"finterval": raster.spacing["T"]} if "T" in raster.spacing else {}
    return raster._replace(axes=axes, metadata=metadata._replace(imagej=imagej, resolution=(1 / width, 1 / height, 1)))


def _can_write_with_pillow(raster: Raster) -> bool:
    metadata = raster.metadata
    has_special_tags = metadata.geo_tags or metadata.imagej or metadata.ome or metadata.black_level
    if has_special_tags or metadata.nodata is not None or raster.masked is not None:
        return False
    if raster.axes == "YXS":
        return raster.values.dtype == np.uint8 and raster.is_color and raster.values.shape[2] == 3
    return raster.axes == "YX" and raster.values.dtype in (np.uint8, np.uint16, np.float32)


def _can_write_imagej(raster: Raster) -> bool:
    is_imagej_order = "".join(axis for axis in "TZCYXS" if axis in raster.axes) == raster.axes
    is_imagej_dtype = raster.values.dtype in ((np.uint8,) if "S" in raster.axes else _IMAGEJ_DTYPES)
    return raster.metadata.imagej is not None and is_imagej_order and is_imagej_dtype and raster.alpha is None


def _make_sample_options(raster: Raster, shape: Shape) -> WriteOptions:
    """Store a trailing channel axis, or an S axis before YX, as samples of one page, and other channels as pages."""
    axis = find_channel_axis(raster.axes)
    if axis is None or shape[axis] <= 1 or not (axis == len(shape) - 1 or raster.axes[axis:] == "SYX"):
        return {"photometric": "minisblack", "planarconfig": None}
    extra_bands = ["unspecified"] * (raster.values.shape[-1] - (3 if raster.is_color else 1))
    return {
        "photometric": "rgb" if raster.is_color else "minisblack",
        "planarconfig": "contig" if axis == len(shape) - 1 else "separate",
        "extrasamples": (extra_bands or None) if raster.alpha is None else [*extra_bands, "unassalpha"],
    }


def _make_description_options(raster: Raster, shape: Shape, exif: Image.Exif, planarity: str | None) -> WriteOptions:
    """Fill ImageDescription with ImageJ metadata, OME-XML, the axes of a stack, or the input's text."""
    metadata = raster.metadata
    if metadata.imagej is not None and _can_write_imagej(raster):
        dropped_keys = _IMAGEJ_SHAPE_KEYS | (set() if metadata.keeps_display_settings else _IMAGEJ_DISPLAY_KEYS)
        imagej = {key: value for key, value in metadata.imagej.items() if key not in dropped_keys}
        return {"metadata": imagej | {"axes": raster.axes}}
    page_ndim = 3 if planarity else 2
    if metadata.ome and ("S" in raster.axes or (raster.alpha is None and not planarity)):
        return {"description": encode_ome_xml(raster, math.prod(shape[:-page_ndim])), "metadata": None}
    if len(shape) > page_ndim:
        return {"metadata": {"axes": raster.axes[:-1] + "S" if planarity == "contig" else raster.axes}}
    description = exif.get(Tag.ImageDescription)
    return {"metadata": None, "description": description.encode() if isinstance(description, str) else None}


def _make_tag_options(metadata: Metadata, exif: Image.Exif) -> WriteOptions:
    texts = {tag: exif[tag].encode() for tag in TEXT_TAGS if isinstance(exif.get(tag), str)}
    software = texts.pop(Tag.Software, None)
    texts.pop(Tag.ImageDescription, None)
    tags = [*metadata.geo_tags, *metadata.value_tags, *((int(tag), "s", 0, text, True) for tag, text in texts.items())]
    if metadata.nodata is not None:
        tags.append((GDAL_NODATA_TAG, "s", 0, f"{metadata.nodata:.17g}", True))
    *resolution, unit = metadata.resolution or ((*metadata.dpi, 2) if metadata.dpi else (1, 1, 1))  # 2: inch, 1: none
    return {"extratags": tags, "resolution": resolution, "resolutionunit": unit, "software": software}
