"""What imageio loses, which is why these formats use another library, and the formats that go through it."""

import struct
from pathlib import Path

import imagecodecs
import imageio.v3 as iio
import numpy as np
import pillow_heif
import pytest
import scenes
import tifffile
from PIL import Image, PngImagePlugin

from mrfcli.formats.images.reader import read_raster
from mrfcli.formats.images.writer import encode_raster
from mrfcli.imaging.raster import make_raster

RAMP = np.dstack([np.add(*np.indices((32, 48))) * gain for gain in (800, 500, 300)]).astype(np.uint16)
IDS = np.arange(12, dtype=np.uint8).reshape(3, 4) % 4


def read_with_imageio(name):
    return iio.imread(Path(name).read_bytes(), plugin="pillow")


@pytest.mark.parametrize(
    ("name", "encode", "tolerance"),
    [
        ("x.png", lambda: imagecodecs.png_encode(RAMP), 0),
        ("x.ppm", lambda: b"P6 48 32 65535\n" + RAMP.astype(">u2").tobytes(), 0),
        ("x.avif", lambda: imagecodecs.avif_encode(RAMP >> 6, 100, bitspersample=10), 64),
    ],
)
def test_read_raster_keeps_bit_depth_that_imageio_loses(shell, name, encode, tolerance):
    Path(name).write_bytes(encode())
    assert read_with_imageio(name).dtype == np.uint8
    assert abs(read_raster(Path(name)).values.astype(int) - RAMP).max() <= tolerance


def test_read_raster_keeps_heic_bit_depth_that_imageio_loses(shell):
    pillow_heif.from_bytes("RGB;16", (48, 32), RAMP.tobytes()).save("x.heic", quality=-1, chroma=444)
    assert read_with_imageio("x.heic").dtype == np.uint8
    assert abs(read_raster(Path("x.heic")).values.astype(int) - RAMP).mean() < 128


@pytest.mark.parametrize("name", ["x.png", "x.gif"])
def test_read_raster_keeps_palette_indices_that_imageio_loses(shell, name):
    image = Image.fromarray(IDS)
    image.putpalette(bytes(range(12)))
    image.save(name)
    assert read_with_imageio(name).shape[-1] == 3
    assert np.array_equal(read_raster(Path(name)).indices, IDS)


def test_read_raster_keeps_png_transparency_that_imageio_loses(shell):
    Image.fromarray(IDS).save("x.png", transparency=2)
    assert read_with_imageio("x.png").ndim == 2
    assert np.array_equal(read_raster(Path("x.png")).find_nodata()[..., 0], IDS == 2)


def test_read_raster_keeps_pgm_ids_that_imageio_rescales(shell):
    Path("x.pgm").write_bytes(b"P5 4 3 3\n" + IDS.tobytes())
    assert read_with_imageio("x.pgm").max() == 255
    assert np.array_equal(read_raster(Path("x.pgm")).indices, IDS)


def test_read_raster_keeps_tiff_axes_that_imageio_omits(shell):
    tifffile.imwrite("x.tif", np.zeros((5, 6, 7), np.uint8), imagej=True, metadata={"axes": "TYX"})
    assert "TYX" not in str(iio.immeta("x.tif", plugin="tifffile"))
    assert read_raster(Path("x.tif")).axes == "TYX"


@pytest.mark.parametrize("name", ["x.heic", "x.avif", "x.webp", "x.jpg"])
def test_read_raster_applies_orientation_once(shell, name):
    pillow_heif.register_heif_opener()
    stored, exif = (RAMP >> 8).astype(np.uint8), Image.Exif()
    exif[274] = 6
    Image.fromarray(stored).save(name, exif=exif.tobytes(), quality=95)
    raster = read_raster(Path(name))
    assert raster.metadata.is_lossy
    assert abs(raster.values.astype(int) - np.rot90(stored, -1)).mean() < 3


def test_encode_raster_writes_lossless_webp_with_alpha(shell):
    expected = scenes.make_texture((9, 12, 4))
    Path("x.webp").write_bytes(encode_raster(Path("x.webp"), make_raster(expected)))
    raster = read_raster(Path("x.webp"))
    assert np.array_equal(raster.to_stored_array(), expected)
    assert not raster.metadata.is_lossy


def test_encode_raster_copies_png_color_chunks(shell):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([9, 16, 0, 1]))
    chunks.add(b"gAMA", struct.pack(">I", 45455))
    Image.fromarray(IDS).save("x.png", pnginfo=chunks)
    content = encode_raster(Path("o.png"), read_raster(Path("x.png")))
    assert b"cICP\x09\x10\0\1" in content
    assert b"gAMA" + struct.pack(">I", 45455) in content


def test_read_raster_converts_hdr_color_box_to_cicp(shell):
    Path("x.avif").write_bytes(imagecodecs.avif_encode(RAMP >> 6, bitspersample=10, primaries=9, transfer=16))
    assert b"cICP\x09\x10\0\1" in encode_raster(Path("o.png"), read_raster(Path("x.avif")))
