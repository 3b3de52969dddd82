"""Inpaint the missing samples of a (C, H, W) image, in place."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Mask
from mrfcli.imaging.resampling import downsample, upsample
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.denoise.config import PatchConfig
from mrfcli.tasks.denoise.nl_bayes.passes import inpaint_tile
from mrfcli.tasks.denoise.noise.impulses import ImpulseModel, find_impulses
from mrfcli.tasks.denoise.tiles import apply_to_tile, split_into_tiles

MIN_PATCH_FILL_FRACTION = 0.001  # fewer impulses get only the biharmonic inpainting
DESCENT_ITERATIONS = 12
DESCENT_STEP = np.float32(1 / 34)  # of gradient descent; the squared Laplacian's largest eigenvalue is 64


class FilledImage(NamedTuple):
    image: Floats  # in normalized units, with a volume's slices stacked
    is_inlier: Mask  # the samples that are neither missing nor impulses
    impulse_fraction: float
    steps: list[str]  # the names of the steps that ran, for the report


def fill_missing_samples(
    image: Floats, known: Mask, nodata: Mask, impulses: ImpulseModel, config: PatchConfig
) -> FilledImage:
    """Inpaint the impulses and the pixels that are not `known`: smoothly and then, except `nodata`, from patches."""
    is_impulse = find_impulses(image, known, impulses)
    impulse_fraction = float(np.count_nonzero(is_impulse) / is_impulse.size)
    is_inlier = known & ~is_impulse if impulse_fraction else np.broadcast_to(known, image.shape)
    del is_impulse
    for plane, plane_inliers in zip(image, is_inlier, strict=True):
        inpaint_biharmonic(plane, plane_inliers)
    has_missing = not (known | nodata).all()
    if config.search and (has_missing or impulse_fraction >= MIN_PATCH_FILL_FRACTION):
        inpaint_by_tiles(image, is_inlier | nodata, partial(inpaint_tile, config=config))
    steps = ["impulses", "fill"] if impulse_fraction else ["fill"] if has_missing else []
    return FilledImage(image, is_inlier, impulse_fraction, steps)


def inpaint_by_tiles(image: Floats, known: Mask, inpaint: Callable[[Floats, Mask], Floats]) -> None:
    """Apply `inpaint` to each tile with missing samples. Writes are deferred, so every halo has the old values."""
    tiles = [tile for tile in split_into_tiles(image.shape) if not known[tile.core].all()]
    results = map_parallel(lambda tile: apply_to_tile(inpaint, tile, image, known)[~known[tile.core]], tiles)
    for tile, values in zip(tiles, results, strict=True):
        image[tile.core][~known[tile.core]] = values


def inpaint_biharmonic(plane: Floats, known: Mask) -> None:
    """Interpolate the `known` samples of one (H, W) plane by a biharmonic surface, from coarse to fine."""
    if known.all() or not known.any():
        return
    known_fraction = downsample(known, 2)
    coarse = downsample(plane * known, 2) / np.maximum(known_fraction, np.float32(0.25))
    inpaint_biharmonic(coarse, known_fraction > 0)
    np.copyto(plane, upsample(coarse, 2, plane.shape), where=~known)
    descend = partial(_descend_biharmonic, minimum=float(plane.min()), maximum=float(plane.max()))
    inpaint_by_tiles(plane[None], known[None], descend)


def _descend_biharmonic(image: Floats, known: Mask, minimum: float, maximum: float) -> Floats:
    plane = image[0].copy()
    steps = ~known[0] * DESCENT_STEP
    for _ in range(DESCENT_ITERATIONS):
        plane -= steps * _compute_laplacian(_compute_laplacian(plane))
    return np.asarray(plane.clip(minimum, maximum)[None])


def _compute_laplacian(plane: Floats) -> Floats:
    padded = np.pad(plane, 1, "edge")
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * plane
