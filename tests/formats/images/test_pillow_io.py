"""Bit depths, color modes and metadata that a default Pillow read would lose."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import scenes
from PIL import Image, ImageCms

from mrfcli.formats.annotations.label_maps import read_label_ids
from mrfcli.formats.images.reader import read_raster

RGB_8_BIT = scenes.make_texture((9, 12, 3))
RGBA_16_BIT = np.random.default_rng(0).integers(65536, size=(9, 12, 4)).astype(np.uint16)
IDENTITY_OPTIONS = "--sigma 0 --noise gaussian"
CHANNEL_SELECTIONS = [0, slice(2), slice(3), slice(4)]


def encode_chunk(chunk_type, data):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def encode_gray_png(width, height, bit_depth, rows, extra_chunks=b""):
    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bit_depth, 0, 0, 0, 0))
    pixels = encode_chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + header + extra_chunks + pixels + encode_chunk(b"IEND", b"")


@pytest.mark.parametrize("channels", CHANNEL_SELECTIONS)
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_png_round_trips_16_bits_and_alpha(shell, channels, suffix):
    expected = RGBA_16_BIT[..., channels].copy()
    Path("in.png").write_bytes(imagecodecs.png_encode(expected))
    shell(f"denoise in.png -o middle.{suffix} {IDENTITY_OPTIONS}")
    shell(f"denoise middle.{suffix} -o out.png {IDENTITY_OPTIONS}")
    assert np.array_equal(imagecodecs.png_decode(Path("out.png").read_bytes()), expected)


@pytest.mark.parametrize("channels", CHANNEL_SELECTIONS)
def test_jpeg_output_rejects_16_bits(shell, channels):
    Path("in.png").write_bytes(imagecodecs.png_encode(RGBA_16_BIT[..., channels].copy()))
    assert "cannot hold" in shell.run_expecting_error("denoise in.png -o out.jpg")


@pytest.mark.parametrize("name", ["in.png", "in.tif", "in.jpg"])
def test_icc_profile_is_preserved(shell, name):
    expected = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    scenes.save_image(name, RGB_8_BIT, icc_profile=expected)
    shell(f"denoise {name} -o out{name}")
    assert read_raster(Path(f"out{name}")).metadata.icc_profile == expected


@pytest.mark.parametrize(("name", "mode"), [("a.gif", "P"), ("a.jpg", "CMYK"), ("a.tif", "CMYK"), ("a.bmp", "P")])
def test_read_raster_converts_palette_and_cmyk_to_rgb(shell, name, mode):
    scenes.save_image(name, Image.fromarray(RGB_8_BIT).convert(mode))
    actual = read_raster(Path(name))
    with Image.open(name) as image:
        assert np.array_equal(actual.values, image.convert("RGB"))
    assert actual.alpha is None


@pytest.mark.parametrize(
    ("name", "content"), [("a.png", encode_gray_png(4, 1, 4, b"\x00\x01\x37")), ("a.pgm", b"P5 4 1 9 \x00\x01\x03\x07")]
)
def test_read_label_ids_does_not_rescale_low_bit_depths(shell, name, content):
    Path(name).write_bytes(content)
    assert read_label_ids(Path(name)).tolist() == [[0, 1, 3, 7]]


def test_png_size_limit_is_checked_from_header(shell):
    Path("huge.png").write_bytes(encode_gray_png(40_000, 30_000, 8, b""))
    assert "exceeds limit of 178956970 pixels" in shell.run_expecting_error("denoise huge.png -o out.png")


@pytest.mark.parametrize("name", ["in.png", "in.jpg", "in.tif", "16.png", "16.tif"])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_dpi_is_preserved(shell, name, suffix):
    scenes.save_image(name, RGBA_16_BIT[..., 0] if "16" in name else RGB_8_BIT, dpi=(600, 300))
    shell(f"denoise {name} -o out.{suffix}")
    with Image.open(f"out.{suffix}") as image:
        assert [round(float(value)) for value in image.info["dpi"]] == [600, 300]


def test_png_preserves_gamma_and_transparent_gray_level(shell):
    chunks = encode_chunk(b"gAMA", struct.pack(">I", 70_000)) + encode_chunk(b"tRNS", b"\0\x0f")
    Path("in.png").write_bytes(encode_gray_png(2, 1, 4, b"\0\x3f", chunks))
    shell(f"denoise in.png -o out.png {IDENTITY_OPTIONS}")
    with Image.open("out.png") as image:
        assert (np.asarray(image).tolist(), image.info["gamma"]) == ([[[51, 255], [255, 0]]], 0.7)


@pytest.fixture(params=[(suffix, maxval) for suffix in ("pgm", "ppm") for maxval in (15, 4095)], ids=str)
def pnm_path(shell, request):
    suffix, maxval = request.param
    magic, channels = {"pgm": ("P5", 1), "ppm": ("P6", 3)}[suffix]
    samples = np.random.default_rng(0).integers(maxval, size=12 * channels).astype(">u2" if maxval > 255 else "u1")
    path = Path(f"x.{suffix}")
    path.write_bytes(f"{magic}\n4 3\n{maxval}\n".encode() + samples.tobytes())
    return path


def test_pnm_round_trips_with_its_maxval(shell, pnm_path):
    shell(f"denoise {pnm_path} {IDENTITY_OPTIONS} -o o{pnm_path.suffix}")
    assert Path(f"o{pnm_path.suffix}").read_bytes() == pnm_path.read_bytes()


def test_pnm_type_follows_output_suffix(shell, pnm_path):
    shell(f"denoise {pnm_path} --sigma 0 -o other.ppm")
    assert Path("other.ppm").read_bytes().startswith(b"P6")


def test_pbm_output_rejects_gray_levels(shell, pnm_path):
    assert "cannot hold" in shell.run_expecting_error(f"denoise {pnm_path} -o o.pbm")
