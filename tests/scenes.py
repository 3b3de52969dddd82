"""Small synthetic images with known ground truth."""

from pathlib import Path

import numpy as np
from PIL import Image

from mrfcli.imaging.filters import blur_gaussian

ROOT = Path(__file__).parents[1]
SAMPLE_DATA = ROOT / "sample_data"
BOX = (14, 6, 66, 54)  # encloses the disc of `make_disc`


def save_image(name, pixels, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(name, **options)


def load_image(name):
    with Image.open(name) as image:
        return np.array(image)


def add_noise(pixels, sigma, seed=0):
    noise = np.random.default_rng(seed).normal(0, sigma, pixels.shape)
    return np.rint(pixels + noise).clip(0, 255).astype(np.uint8)


def make_texture(shape, seed=0):
    values = blur_gaussian(np.random.default_rng(seed).random(shape), 1)
    return np.rint((values - values.min()) / np.ptp(values) * 255).astype(np.uint8)


def make_stereo_pair(disparity=6, shape=(60, 160)):
    """Return views in which left(x) matches right(x - `disparity`), for a scalar or a per-pixel `disparity`."""
    texture = make_texture((shape[0], shape[1] + 200))
    source_columns = np.arange(shape[1]) + 100 - np.broadcast_to(disparity, shape)
    left = [np.interp(columns, range(len(row)), row) for columns, row in zip(source_columns, texture, strict=True)]
    return np.rint(left).astype(np.uint8), texture[:, 100:-100].copy()


def make_disc(sigma=8, zoom=1):
    """Return a noisy orange disc on blue, and its mask."""
    rows, columns = np.indices((60 * zoom, 80 * zoom)) / zoom
    mask = np.hypot(rows - 30, columns - 40) < 20
    return add_noise(np.where(mask[..., None], (200, 130, 60), (70, 110, 160)), sigma), mask


def make_scribbles(inside=1, outside=2):
    """Return a scribble with the id `inside` in the disc of `make_disc`, and one with the id `outside` beside it."""
    scribbles = np.zeros((60, 80), np.uint8)
    scribbles[30, 32:48] = inside
    scribbles[10:50, 5] = outside
    return scribbles


def make_step_image(shape=(48, 64)):
    rows, columns = np.indices(shape)
    return (60 + 50 * (rows > shape[0] // 2) + 80 * (columns > shape[1] // 3)).astype(np.uint8)


def make_cells(shape=(160, 160)):
    """Return blurred discs with intensities up to about 1, on black."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices(shape)
    centers = rng.integers(10, np.subtract(shape, 10), (14, 2))
    return blur_gaussian(sum(rng.uniform(0.3, 1) * (np.hypot(rows - y, columns - x) < 9) for y, x in centers), 1.5)


def compute_psnr(actual, expected, white=255):
    """Return the PSNR of `actual`, whose white level is `white`, against the 8-bit `expected`."""
    return 10 * np.log10(255**2 / np.mean((actual * (255 / white) - expected) ** 2 + 1e-12))


def make_layered_pair(shape=(160, 320), pole_width=5, pole_disparity=44):
    """Render a slanted wall, occluded by a box, and both occluded by a thin pole.

    Return both views, the left view's disparity, and the mask of its pixels that are visible in the right view.
    """
    height, width = shape
    rows, columns = np.indices(shape)
    box = (abs(rows - height / 2) < height / 4) & (abs(columns - 0.4 * width) < width / 8)
    pole = abs(columns - 0.8 * width - 0.25) < pole_width / 2
    layers = [(columns >= 0, 5 + 6 * rows // height, 0), (box, 20, 60), (pole, pole_disparity, 120)]
    left, right, left_disparity, right_disparity = np.zeros((4, *shape))
    for seed, (mask, disparity, brightness) in enumerate(layers):
        texture = make_texture(shape, seed) // 2 + brightness
        right_pixels = rows[mask], ((columns - disparity) % width)[mask]
        left[mask] = right[right_pixels] = texture[mask]
        left_disparity[mask] = right_disparity[right_pixels] = np.broadcast_to(disparity, shape)[mask]
    right_columns = (columns - left_disparity).astype(int)
    is_visible = (right_columns >= 0) & (right_disparity[rows, right_columns] == left_disparity)
    return add_noise(left, 1, 1), add_noise(right, 1, 2), left_disparity, is_visible


def make_ball(radius=10):
    """Return a noisy (Z, Y, X) scan of a ball, its mask, and scribbles on one slice."""
    z, y, x = np.indices((30, 38, 46))
    distance = np.sqrt((z - 15) ** 2 + (y - 19) ** 2 + (x - 22) ** 2)
    mask = distance < radius
    scribbles = np.select([distance < 4, distance.round() == 14], [1, 2]) * (z == 15)
    return add_noise(90 + 60 * mask, 10), mask, scribbles.astype(np.uint8)
