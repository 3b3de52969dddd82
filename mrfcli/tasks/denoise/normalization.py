"""Normalize an image of any dtype and units to the denoiser's scale, whose white level is about 255.

Multiplicative noise becomes additive by asinh(sample / knee), a logarithm that is linear below the knee.
"""

from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Mask
from mrfcli.imaging.intensity import compute_robust_range, infer_white_level
from mrfcli.imaging.resampling import subsample
from mrfcli.tasks.denoise.noise.dct_blocks import sample_blocks

WHITE_LEVEL = 255
SAMPLE_COUNT, RANGE_SAMPLE_COUNT = 1 << 20, 1 << 18
MAX_MAGNITUDE = 1e5 * WHITE_LEVEL  # of normalized values; beside larger ones, float32 would not resolve typical ones
LOG_SCALE = 0.02  # the relative change per normalized unit, as at the middle gray of an 8-bit photo
BLOCK_SIZE, BLOCK_COUNT, BIN_COUNT = 8, 1000, 8
# Ratios between the brightness bins. Noise is multiplicative if sigma / mean is about constant over some range.
MAX_RELATIVE_SIGMA_RATIO, MIN_MEAN_RATIO = 1.6, 2.0
HIGH_RANGE_MEAN_RATIO, HIGH_RANGE_SIGMA_RATIO = 16, 8  # beyond both, a linear scale cannot resolve the shadows' noise


class Normalization(NamedTuple):
    """An input sample, or with a `knee` its asinh, equals origin + scale * its normalized value."""

    origin: float
    scale: float
    is_integer: bool  # whether the input samples are integers
    knee: float = 0

    @classmethod
    def from_planes(cls, planes: Array, known: Mask, may_compress: bool) -> Normalization:
        """Compress (C, H, W) `planes` if their noise is multiplicative, or stretch them if their range is small."""
        if planes.dtype == np.uint8:
            return cls(0, 1, True)
        if may_compress and (knee := _estimate_knee(planes, known)):
            return cls(0, LOG_SCALE, planes.dtype.kind != "f", knee)
        rows = subsample(np.moveaxis(planes, 0, -1), RANGE_SAMPLE_COUNT, axis=0)
        missing = subsample(np.broadcast_to(~known[..., None], (*known.shape, len(planes))), RANGE_SAMPLE_COUNT, axis=0)
        low, high = compute_robust_range(rows, missing)
        extent, white_level = high - low or 1.0, infer_white_level(np.array([low, high]).astype(planes.dtype))
        return cls(low, (white_level if white_level / 4 < extent else extent) / WHITE_LEVEL, planes.dtype.kind != "f")

    @property
    def step(self) -> float:
        """The input's quantization step in normalized units, or 0 for floats and logarithms."""
        return 1 / self.scale if self.is_integer and not self.knee else 0.0

    def normalize(self, planes: Array, known: Mask) -> Floats:
        """Return float32 planes, with each plane's median in the pixels that are not `known`."""
        normalized = np.empty(planes.shape, np.float32)
        is_complete = known.all()
        for plane, output in zip(planes, normalized, strict=True):
            if (self.origin, self.scale) != (0, 1):
                plane = np.where(known, plane, np.float64(self.origin))
                plane = np.arcsinh(plane / self.knee) if self.knee else plane
                plane -= self.origin
                plane /= self.scale
                plane.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE, out=plane)
            output[...] = plane
            if not is_complete:
                output[~known] = np.quantile(sample_known_values(output[None], known), 0.5, method="nearest")
        return normalized

    def denormalize(self, values: Floats | float) -> Floats:
        values = np.multiply(values, self.scale, dtype=np.float64) + self.origin
        return np.asarray(np.sinh(values) * self.knee if self.knee else values)

    def compute_slope(self, values: Floats) -> Floats:
        """Return the derivative of `denormalize`, which converts a sigma to the input's units."""
        return np.asarray(self.scale * (np.hypot(self.denormalize(values), self.knee) if self.knee else 1.0))


def _estimate_knee(planes: Array, known: Mask) -> float:
    """Return the brightness above which sigma is proportional to brightness, or 0 if it grows more slowly."""
    pixels, known_fraction = sample_blocks(planes, known[None], BLOCK_SIZE, BLOCK_COUNT)
    pixels = pixels[:, known_fraction == 1].astype(np.float64)
    if pixels.shape[1] < 8 * BIN_COUNT:
        return 0
    differences = abs(np.diff(np.diff(pixels, axis=2))).mean(0).reshape(pixels.shape[1], -1)
    means, sigmas = pixels.mean((0, 2, 3)), np.sort(differences)[:, differences.shape[1] // 2] / 1.35
    bins = np.array_split(np.argsort(means, kind="stable"), BIN_COUNT)
    means, sigmas = np.transpose([(np.median(means[indices]), np.quantile(sigmas[indices], 0.25)) for indices in bins])
    if not (sigmas.all() and sigmas[0] < means[0] < means[-1] / MIN_MEAN_RATIO):
        return 0
    ratios = sigmas / means
    is_multiplicative = ratios.max() < MAX_RELATIVE_SIGMA_RATIO * ratios.min()
    has_high_range = means[-1] > HIGH_RANGE_MEAN_RATIO * means[0] and sigmas[-1] > HIGH_RANGE_SIGMA_RATIO * sigmas[0]
    return float(np.float32(sigmas[0] / np.median(ratios))) if is_multiplicative or has_high_range else 0


def sample_known_values(planes: Array, known: Mask) -> Array:
    known = np.broadcast_to(known, planes.shape)
    samples: Array = subsample(planes, SAMPLE_COUNT, axis=1)[subsample(known, SAMPLE_COUNT, axis=1)]
    return samples if samples.size else planes[known]
