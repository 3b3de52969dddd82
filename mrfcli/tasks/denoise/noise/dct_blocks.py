"""Square blocks sampled from the whole image, with their discrete cosine transforms."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrfcli.arrays import Array, Floats, Mask, Shape
from mrfcli.tasks.denoise.noise.model import NoiseModel, transform_colors

PIXELS_PER_COUNT = 1 << 19  # the requested number of blocks is added again for each such number of pixels
NOISE_FREQUENCY = 0.8  # above it, white noise usually exceeds detail
MAX_GAUSSIAN_KURTOSIS = 4.0
MIN_WHITENESS = 0.77  # of most blocks of white noise
MIN_KNOWN_FRACTION = 0.5  # of a block's pixels


@cache
def make_dct_matrix(size: int) -> Floats:
    """Return the orthonormal DCT-II matrix, with one frequency per row."""
    matrix = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size) * math.sqrt(2 / size)
    matrix[0] /= math.sqrt(2)
    return np.asarray(matrix, np.float32)


@cache
def compute_radial_frequencies(size: int) -> Floats:
    """Return the frequency of each coefficient of a block, where 1 is the Nyquist frequency."""
    return np.asarray(np.hypot(*np.indices((size, size))).ravel() / size)


def compute_block_spectrum(noise: NoiseModel, size: int) -> Floats:
    """Return the (planes, size**2) variances of the coefficients of a block of `noise`."""
    padding = (noise.covariance.shape[-1] + 1) // 2 - size
    weights = np.array([np.pad(np.correlate(row, row, "full"), padding) for row in make_dct_matrix(size)])
    return np.asarray(weights @ noise.covariance @ weights.T).reshape(-1, size**2)


def average_band(power: Floats, min_frequency: float, max_frequency: float) -> Floats:
    """Average the last axis of `power`, which has a block's coefficients, over a range of frequencies."""
    frequencies = compute_radial_frequencies(math.isqrt(power.shape[-1]))
    in_range = (frequencies >= min_frequency) & (frequencies < max_frequency)
    return np.asarray(power @ (in_range / in_range.sum()).astype(np.float32))


class DctBlocks(NamedTuple):
    pixels: Floats  # (channels, blocks, size, size)
    coefficients: Floats  # (planes, blocks, size**2)

    @classmethod
    def from_image(cls, image: Floats, known: Mask, size: int, count: int) -> DctBlocks:
        pixels, known_fraction = sample_blocks(image, known, size, count)
        blocks = cls.from_pixels(pixels)
        blocks.coefficients[..., 1:] /= np.sqrt(known_fraction)[:, None]  # inpainted pixels have no noise
        return blocks

    @classmethod
    def from_pixels(cls, pixels: Floats) -> DctBlocks:
        dct = make_dct_matrix(pixels.shape[-1])
        return cls(pixels, (dct @ transform_colors(pixels) @ dct.T).reshape(len(pixels), -1, dct.size))

    @property
    def brightness(self) -> Floats:
        return np.asarray(self.coefficients[0, :, 0] / (self.pixels.shape[-1] * math.sqrt(len(self.pixels))))

    def drop_constant_borders(self) -> DctBlocks:
        """Drop blocks with a constant side, which overlap a margin or a saturated area, if over a quarter remain."""
        sides = np.concatenate([self.pixels[:, :, [0, -1]], self.pixels[..., [0, -1]].swapaxes(2, 3)], 2)
        keep = (sides != sides[..., :1]).any((0, 3)).all(1)
        return DctBlocks(self.pixels[:, keep], self.coefficients[:, keep]) if 4 * keep.sum() > len(keep) else self

    def compute_power(self, min_frequency: float, max_frequency: float = 2) -> Floats:
        """Return the (planes, blocks) mean square of the coefficients in a range of frequencies."""
        return average_band(np.square(self.coefficients), min_frequency, max_frequency)

    def compute_whiteness(self) -> Floats:
        """Return about 1 for a block of white Gaussian noise, and less for a sloped spectrum or for sparse details."""
        low, high = (self.compute_power(*band).mean(0) for band in ((0.45, NOISE_FREQUENCY), (NOISE_FREQUENCY, 2)))
        squares = np.square(np.diff(self.pixels[0]), dtype=np.float64).reshape(len(low), -1)
        inverse_kurtosis = squares.mean(1) ** 2 / (np.square(squares).mean(1) + 1e-30)
        flatness = np.minimum(low, high) / (np.maximum(low, high) + 1e-12)
        return np.asarray(flatness * np.minimum(MAX_GAUSSIAN_KURTOSIS * inverse_kurtosis, 1))


def sample_blocks(image: Array, known: Mask, size: int, count: int) -> tuple[Array, Floats]:
    """Return about `count` blocks and their known fractions. Constant and mostly missing blocks show no noise."""
    if min(known.shape[-2:]) < size:
        return np.zeros((len(image), 0, size, size), np.float32), np.zeros(0, np.float32)
    windows = sliding_window_view(image, (size, size), (-2, -1))
    corners = _make_sampling_lattice(windows.shape[1:-2], count * min(1 + image[0].size // PIXELS_PER_COUNT, 8))
    pixels = windows[:, *corners]
    known_fraction = sliding_window_view(known, (size, size), (-2, -1))[:, *corners].mean((0, 2, 3), np.float32)
    is_usable = (known_fraction > MIN_KNOWN_FRACTION) & (pixels != pixels[..., :1, :1]).any((0, 2, 3))
    return pixels[:, is_usable], known_fraction[is_usable]


def _make_sampling_lattice(shape: Shape, count: int) -> tuple[Any, ...]:
    """Return about `count` positions with an odd step, so that they do not align with JPEG's 8 x 8 blocks."""
    step = math.ceil((math.prod(shape) / count) ** (1 / len(shape)) - 0.5) | 1
    lattice = np.meshgrid(*(np.arange(0, length, step) for length in shape), indexing="ij")
    stride = -(-lattice[0].size // (2 * count))  # above 1 for a long, thin image
    return tuple(positions.ravel()[::stride] for positions in lattice)
