"""Read the formats that Pillow supports, with their full bit depth, all frames, and their color metadata.

Pillow parses the header. imageio decodes the pixels, except where tests/formats/images/test_imageio.py shows a loss.
"""

import io
from collections.abc import Iterable
from typing import Any, BinaryIO, Literal

import numpy as np
from PIL import Image, ImageSequence, PngImagePlugin, UnidentifiedImageError
lazy import imagecodecs
lazy import imageio.v3 as iio
lazy import pillow_heif

from mrfcli.arrays import Array
from mrfcli.errors import InputError
from mrfcli.formats.images.exif import apply_orientation, encode_preserved_exif, get_orientation
from mrfcli.formats.limits import RasterSource
from mrfcli.imaging.raster import Metadata, Raster, RasterSize, make_raster, stack_rasters
from mrfcli.runtime import clock

PILLOW_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF")  # an allowlist: EPS runs a program
IMAGEIO_FORMATS = ("JPEG", "MPO", "BMP", "WEBP", "AVIF", "HEIF")
PNG_COLOR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")


def open_pillow_image(stream: BinaryIO) -> Any:
    stream.seek(4)
    formats: tuple[str, ...] = PILLOW_FORMATS
    if stream.read(4) == b"ftyp":  # the container of HEIC and AVIF
        with clock.exclude_time():
            pillow_heif.register_heif_opener()
        formats = ("AVIF", "HEIF")
    stream.seek(0)
    try:
        return Image.open(stream, formats=formats)
    except UnidentifiedImageError:
        raise InputError(f"is not an image in a known format ({', '.join(PILLOW_FORMATS)}, HEIC, PFM or NPY)") from None


def open_imageio(resource: bytes | BinaryIO, mode: Literal["r", "w"], **options: Any) -> Any:
    with clock.exclude_time():  # the first call imports imageio and all of Pillow's plugins
        return iio.imopen(resource, mode, plugin="pillow", **options)


def open_pillow_source(stream: BinaryIO, header: bytes, view: int = 0) -> RasterSource:
    """Open the file that starts with `header`. `view` selects a frame of an MPO, oriented like its first frame."""
    image = open_pillow_image(stream)
    first_orientation = get_orientation(image.getexif()) if view else None
    image.seek(view := view or image.tell())  # a HEIC's primary image need not be its first
    max_sample = _get_max_sample(image, header)
    frame_count = 1 if image.format in ("MPO", "HEIF") else getattr(image, "n_frames", 1)  # those are no series
    channels = 1 if image.mode in ("1", "L", "LA", "I", "I;16", "F") else 3
    itemsize = 4 if image.mode == "F" else 2 if max_sample > 255 else 1
    size = RasterSize(image.height, image.width, channels, frame_count, itemsize)

    def decode() -> Raster:
        icc_profile = None if image.mode == "CMYK" else image.info.get("icc_profile") or None
        stream.seek(0)
        data = stream.read()
        if image.format == "PNG" and max_sample > 255 and frame_count == 1:
            raster = make_raster(imagecodecs.png_decode(data))
        elif image.format == "HEIF" and max_sample > 255:
            raster = make_raster(np.array(pillow_heif.open_heif(data, convert_hdr_to_8bit=False)))
        elif image.format == "AVIF" and max_sample > 255 and frame_count == 1:
            samples = imagecodecs.avif_decode(data) * np.float32(65535 / max_sample)
            raster = make_raster(np.rint(samples).astype(np.uint16))
        elif image.format in IMAGEIO_FORMATS and image.mode in ("L", "RGB", "RGBA") and frame_count == 1:
            with open_imageio(data, "r") as file:
                raster = make_raster(file.read(index=view, writeable_output=False))
        elif image.format == "PPM" and max_sample > 255:
            raster = make_raster(_read_16_bit_pnm(stream, image, size))
        else:
            raster = decode_frames(image, range(view, view + frame_count), max_sample)
        exif = image.getexif()
        metadata = Metadata(
            icc_profile,
            _extract_png_color_chunks(data) if image.format == "PNG" else b"" if icc_profile else _encode_cicp(header),
            white_level=max_sample if image.format == "PPM" and max_sample not in (255, 65535) else None,
            png_text=str(image.info.get("mrfcli", "")),
            is_lossy=image.format in ("JPEG", "MPO", "AVIF", "HEIF") or (image.format == "WEBP" and b"VP8 " in data),
            dpi=validate_dpi(image.info.get("dpi", (0, 0))),
            exif=encode_preserved_exif(exif),
        )
        return apply_orientation(raster._replace(metadata=metadata), first_orientation or get_orientation(exif))

    return RasterSource(size, decode, needs_tiff=frame_count > 1)


def validate_dpi(dpi: Iterable[float]) -> tuple[float, float] | None:
    x_dpi, y_dpi = map(float, dpi)
    return (x_dpi, y_dpi) if 1 < x_dpi < 5e7 and 1 < y_dpi < 5e7 else None  # 5e7 is the limit of PNG's pHYs chunk


def _extract_png_color_chunks(png: bytes) -> bytes:
    chunks, offset = b"", 8
    while (chunk_type := png[offset + 4 : offset + 8]) not in (b"IDAT", b""):
        end = offset + 12 + int.from_bytes(png[offset : offset + 4])  # the length excludes itself, the type and the CRC
        chunks += png[offset:end] if chunk_type in PNG_COLOR_CHUNKS else b""
        offset = end
    return chunks


def _encode_cicp(header: bytes) -> bytes:
    """Return the primaries and transfer function of a HEIC or AVIF as a PNG chunk, if they are those of HDR or P3."""
    codes, chunk = header.partition(b"colrnclx")[2][1:4:2], io.BytesIO()  # two big-endian uint16
    if codes and (codes[0] in (9, 12) or codes[1] in (16, 18)):
        PngImagePlugin.putchunk(chunk, b"cICP", codes, b"\0\1")  # RGB, full range
    return chunk.getvalue()


def _get_max_sample(image: Any, header: bytes) -> int:
    """Return the stored value of white, which Pillow rescales to 255 or 65535."""
    if image.format == "PNG":
        return int(2 ** header[24] - 1)  # byte 24 is the bit depth
    if image.format == "HEIF":
        return int(2 ** image.info["bit_depth"] - 1)
    if image.format == "AVIF":  # the third byte of the av1C box has the flags high_bitdepth and twelve_bit
        return {0x40: 1023, 0x60: 4095}.get(int.from_bytes(header.partition(b"av1C")[2][2:3]) & 0x60, 255)
    if image.format == "PPM" and image.mode in ("L", "I", "RGB") and image.tile[0].codec_name != "raw":
        return int(image.tile[0].args[-1])
    return 65535 if image.format == "PPM" and image.mode == "I" else 255


def _read_16_bit_pnm(stream: BinaryIO, image: Any, size: RasterSize) -> Array:
    """Read the samples directly, since Pillow would rescale them and reduce color to 8 bits."""
    stream.seek(image.tile[0].offset)
    count = size.pixel_count * size.channels
    is_ascii = image.tile[0].codec_name == "ppm_plain"
    data = stream.read()
    samples = np.fromstring(data, np.uint16, sep=" ") if is_ascii else np.frombuffer(data, ">u2", count)
    shape = (size.height, size.width, 3) if size.channels == 3 else (size.height, size.width)
    return samples[:count].astype(np.uint16).reshape(shape)


def decode_frames(image: Any, frame_indices: Iterable[int], max_sample: int) -> Raster:
    frames = [_decode_frame(ImageSequence.Iterator(image)[index], max_sample) for index in frame_indices]
    return frames[0] if len(frames) == 1 else stack_rasters(frames, "T")


def _decode_frame(image: Any, max_sample: int) -> Raster:
    if image.mode == "1" and not image.has_transparency_data:
        return make_raster(np.asarray(image.convert("L")) > 0)
    if image.mode in ("I", "I;16", "F"):
        return make_raster(np.asarray(image).astype(np.float32 if image.mode == "F" else np.uint16))
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + ("A" if image.has_transparency_data else "")
    if image.mode == "L" and image.info.get("transparency", 256) <= max_sample:  # unless Pillow has rescaled it
        image.info["transparency"] = image.info["transparency"] * 255 // max_sample
    raster = make_raster(np.asarray(image if image.mode == mode else image.convert(mode)))
    if image.mode == "P":
        palette = np.array((image.getpalette() + [0] * 768)[:768], np.uint8)
        return raster._replace(indices=np.asarray(image), palette=palette.reshape(256, 3))
    if image.mode == "L" and max_sample != 255:
        return raster._replace(indices=np.rint(raster.values[..., 0] * (max_sample / 255)).astype(np.uint8))
    return raster
