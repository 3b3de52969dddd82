"""Estimate everything that all windows of a frame share. `frame.restore_window` applies it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mrfcli.arrays import Array, Mask, Shape
from mrfcli.assumptions import record_assumption
from mrfcli.imaging.resampling import subsample
from mrfcli.tasks.denoise import binary
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.denoise.inpainting import FilledImage, fill_missing_samples
from mrfcli.tasks.denoise.noise.clipping import Clipping
from mrfcli.tasks.denoise.noise.estimation import estimate_noise, has_periodic_pattern
from mrfcli.tasks.denoise.noise.impulses import DENSE_IMPULSE_FRACTION, ImpulseModel, estimate_impulse_model
from mrfcli.tasks.denoise.noise.model import NoiseModel
from mrfcli.tasks.denoise.normalization import SAMPLE_COUNT, WHITE_LEVEL, Normalization, sample_known_values
from mrfcli.tasks.denoise.slices import (
    are_slices_alike,
    choose_patch_shapes,
    estimate_slice_correlation,
    stack_slices,
    unstack_slices,
)

MIN_SIGMA = 0.01
MIN_SIGMA_WITH_IMPULSES = 4.0  # dense impulses usually occur alone, so weaker noise is treated as detail
ROUNDING_SIGMA = 0.4  # in quantization steps: the noise that rounding to integers leaves anyway
GAP_QUANTILE = 0.001  # of the positive values: the upper end of the gap
MIN_GAP_LEVELS = 16  # a gap that could hold this many of the values above it is no quantization step


class NoisyFrame(NamedTuple):
    planes: Array  # (1, ...) or (3, ...)
    known: Mask  # pixels that are neither `known` nor `nodata` are inpainted
    nodata: Mask
    slice_spacing: float | None  # of a volume, in pixels; infinite between time points

    def merge_equal_channels(self) -> NoisyFrame:
        is_gray = all(((plane == self.planes[0]) | ~self.known).all() for plane in self.planes[1:])
        return self._replace(planes=self.planes[:1]) if is_gray else self

    def exclude_zeros(self) -> NoisyFrame:
        is_zero = (self.planes == 0).all(0) & self.known
        return self._replace(known=self.known & ~is_zero, nodata=self.nodata | is_zero)

    def compute_extrema(self) -> Array:
        samples = self.planes if self.known.all() else self.planes[:, self.known]
        return np.array([samples.min(), samples.max()])

    def has_only_values(self, values: Array) -> bool:
        planes = self.planes
        return len(planes) == 1 and bool(((planes == values[0]) | (planes == values[1]) | ~self.known).all())


class BinaryModel(NamedTuple):
    values: Array  # the dark and the bright one
    flip_rate: float
    slice_spacing: float | None  # infinite if the slices are unrelated, as pages are


class MultilevelModel(NamedTuple):
    plane_count: int  # 1 also for gray that is stored as color
    has_holes: bool  # whether 0 marks nodata
    is_periodic: bool  # a mosaic or a dither pattern, which is kept
    normalization: Normalization
    impulses: ImpulseModel
    clipping: Clipping
    noise: NoiseModel | None  # within a slice, before `strength`. Its sigma sets the step between labels.
    slice_correlation: float  # of the noise
    patch_shapes: Sequence[Shape]


type FrameModel = BinaryModel | MultilevelModel


def estimate_frame_model(frame: NoisyFrame, config: DenoiseConfig) -> tuple[FrameModel, FilledImage | None]:
    """Return the model of `frame`, which may be sample tiles joined along the rows, and its filled image for reuse."""
    frame = frame.merge_equal_channels()
    shape, extrema = frame.known.shape, frame.compute_extrema()
    is_alike = len(shape) == 3 and are_slices_alike(frame.planes, frame.known)
    if frame.has_only_values(extrema):
        masks = (stack_slices(mask, shape) for mask in (frame.planes[0] == extrema[1], frame.known))
        flip_rate = 0 if config.sigma == 0 else binary.estimate_flip_rate(*masks) * config.strength
        return BinaryModel(extrema, flip_rate, frame.slice_spacing if is_alike or len(shape) == 2 else math.inf), None
    if has_holes := config.nodata is None and len(frame.planes) == 1 and extrema[0] == 0 and _has_holes(frame):
        record_assumption("nodata", 0, "the image has regions of 0, far below all of its other values")
        frame = frame.exclude_zeros()
    planes, known, nodata = (stack_slices(array, shape) for array in (frame.planes, frame.known, frame.nodata))
    normalization = Normalization.from_planes(planes, known, may_compress=config.sigma is None)
    image = normalization.normalize(planes, known)
    if is_periodic := config.sigma is None and config.noise != "impulse" and has_periodic_pattern(image, known[None]):
        config = replace(config, sigma=0, noise="gaussian")  # the pattern hides the noise, and has no impulses
    impulses = estimate_impulse_model(image, known, normalization.step, config)
    filled = fill_missing_samples(image, known, nodata, impulses, config.patches)
    clipping = Clipping.from_samples(sample_known_values(image, filled.is_inlier))
    noise = _choose_noise_model(filled, clipping, normalization, config.sigma)
    correlation = estimate_slice_correlation(unstack_slices(image, shape)) if len(shape) == 3 else 0
    patch_shapes = choose_patch_shapes(len(shape), is_alike)
    return MultilevelModel(
        len(planes), has_holes, is_periodic, normalization, impulses, clipping, noise, correlation, patch_shapes
    ), filled


def _has_holes(frame: NoisyFrame) -> bool:
    """Return whether the zeros lie beyond a gap in the values and, unlike impulses, form regions."""
    samples = subsample(sample_known_values(frame.planes, frame.known), SAMPLE_COUNT // 16)
    positive = samples[samples > 0]
    is_float = positive.dtype.kind == "f"  # floats are all distinct, so any tail has many levels
    gap = float(np.quantile(positive, GAP_QUANTILE, method="lower")) if positive.size else 0
    if len(np.unique(positive[positive < 2 * gap])) < MIN_GAP_LEVELS + 2 * GAP_QUANTILE * positive.size * is_float:
        return False
    is_zero = (frame.planes[0] == 0) & frame.known
    is_pair = is_zero[..., 1:] & is_zero[..., :-1]
    square_count = np.count_nonzero(is_pair[..., 1:, :] & is_pair[..., :-1, :])
    return bool(square_count > 4 + is_zero.size * is_zero.mean() ** 3)  # independent zeros give the fourth power


def _choose_noise_model(
    filled: FilledImage, clipping: Clipping, normalization: Normalization, sigma: float | None
) -> NoiseModel | None:
    """Return white noise of the user's `sigma`, or else an estimate. Return None if the noise is negligible."""
    if sigma is not None:
        sigma = min(sigma / normalization.scale, 4 * WHITE_LEVEL)
        return NoiseModel.make_white([sigma**2] * len(filled.image), 2) if sigma > MIN_SIGMA else None
    noise = estimate_noise(filled.image, filled.is_inlier, clipping)
    min_sigma = MIN_SIGMA_WITH_IMPULSES if filled.impulse_fraction > DENSE_IMPULSE_FRACTION else MIN_SIGMA
    return noise.round_coefficients() if noise.sigma > max(min_sigma, ROUNDING_SIGMA * normalization.step) else None
