"""Every band, slice and frame of a file reaches the task, and a bad file gets a one-line error."""

from pathlib import Path

import numpy as np
import pytest
import scenes
import tifffile
from PIL import Image

import mrfcli
from mrfcli.formats.images.reader import read_raster

DISC, MASK = scenes.make_disc()
LAYOUTS = ["contig", "separate", "pages", "npy"]


def matches_mask(labels):
    """Compare up to a swap of the two classes."""
    return abs(((labels == labels.flat[-1]) == MASK).mean() - 0.5) > 0.49


def save_bands(band_count, layout):
    """Save noise with a different scale in each band, and the disc only in the faintest, which is the last."""
    values = np.random.default_rng(0).normal(100, 5, (*MASK.shape, band_count))
    values[..., -1] += 40 * MASK
    values = (values * np.geomspace(100, 1, band_count)).astype(np.float32)
    stored = values if layout in ("contig", "npy") else np.moveaxis(values, 2, 0)
    if layout == "npy":
        np.save("x.npy", stored)
    elif layout == "pages":
        tifffile.imwrite("x.tif", stored, imagej=True, metadata={"axes": "CYX"})
    else:
        tifffile.imwrite("x.tif", stored, photometric="minisblack", planarconfig=layout)
    return "x.npy" if layout == "npy" else "x.tif", stored.shape


@pytest.mark.parametrize("band_count", [2, 4, 5, 13])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("options", ["--classes 2", "--box 14,6,66,54"])
def test_segment_uses_last_band(shell, band_count, layout, options):
    name, _ = save_bands(band_count, layout)
    shell(f"segment {name} {options} -o o.npy --preview p.png")
    assert matches_mask(np.load("o.npy"))


@pytest.mark.parametrize("band_count", [2, 4, 5, 13])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_denoise_restores_last_band_in_stored_layout(shell, band_count, layout):
    name, expected_shape = save_bands(band_count, layout)
    shell(f"denoise {name} -o o.tif --preview p.png")
    actual = tifffile.imread("o.tif")
    assert actual.shape == expected_shape
    last_band = actual[..., -1] if layout in ("contig", "npy") else actual[-1]
    assert last_band[:8].std() < 2


@pytest.mark.parametrize("band_count", [2, 4, 5, 13])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_png_output_rejects_spectral_bands(shell, band_count, layout):
    name, _ = save_bands(band_count, layout)
    assert "channels" in shell.run_expecting_error(f"denoise {name} -o o.png")


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png"])
def test_read_raster_keeps_every_frame(shell, name):
    frames = [Image.fromarray(scenes.add_noise(scenes.make_step_image((60, 80)), 10, seed)) for seed in range(3)]
    frames[0].save(name, save_all=True, append_images=frames[1:])
    shell(f"denoise {name} -o o.npy")
    assert np.load("o.npy").shape[:3] == (3, 60, 80)


def test_segment_labels_all_slices_from_one_annotation():
    stack = np.stack([scenes.add_noise(DISC[..., 0], 5, seed) for seed in range(6)])
    scribbles = np.zeros((6, 60, 80), np.uint8)
    scribbles[2] = scenes.make_scribbles()
    assert matches_mask(mrfcli.segment(stack, scribbles=scribbles))
    assert matches_mask(mrfcli.segment(stack, box=scenes.BOX))


def test_npy_with_ambiguous_shape_requires_axes(shell):
    np.save("x.npy", np.moveaxis(DISC, 2, 0))
    assert "--axes" in shell.run_expecting_error("segment x.npy --classes 2 -o o.npy")


def test_axes_option_resolves_ambiguous_shape(shell):
    np.save("x.npy", np.moveaxis(DISC, 2, 0))
    shell("segment x.npy --classes 2 --axes CYX -o o.npy")
    assert matches_mask(np.load("o.npy"))
    assert mrfcli.denoise(np.load("x.npy"), axes="ZYX").shape == (3, 60, 80)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2, 3)])
@pytest.mark.parametrize(
    "command",
    [
        "stereo 'é à b.png'",
        "denoise",
        "denoise --noise impulse",
        "segment --classes 2",
        "segment --box 0,0,0,0 --tight --connected --superpixels",
        "segment --color-prior chan-vese",
    ],
)
def test_commands_accept_tiny_images_with_non_ascii_names(shell, shape, command):
    scenes.save_image("é à b.png", np.random.default_rng(0).integers(256, size=shape).astype(np.uint8))
    shell(f"{command} 'é à b.png' -o 'new directory/ü.tif' --preview p.png")
    assert read_raster(Path("new directory/ü.tif")).shape[:2] == shape[:2]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.gif"])
def test_read_raster_names_truncated_file(shell, name):
    scenes.save_image(name, scenes.make_texture((64, 64)))
    content = Path(name).read_bytes()
    for length in (0, 10, len(content) // 2):
        Path(name).write_bytes(content[:length])
        assert name in shell.run_expecting_error(f"denoise {name} -o out.png")


@pytest.mark.parametrize("name", ["imageio:chelsea.png", "a.zip/b.png", "http://localhost/a.png"])
def test_read_raster_treats_every_name_as_local_path(shell, name):
    assert "no such file" in shell.run_expecting_error(f"denoise {name} -o out.png")
