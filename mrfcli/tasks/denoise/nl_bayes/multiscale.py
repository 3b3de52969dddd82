"""Multiscale NL-Bayes: denoise each level of a pyramid, and take the low frequencies from the coarser levels.

A patch is too small to separate low-frequency noise from shading, except at a lower resolution (Facciolo et al., 2017).
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mrfcli.arrays import Floats
from mrfcli.runtime.context import report_progress
from mrfcli.runtime.threads import map_parallel
from mrfcli.runtime.tiling import Tile
from mrfcli.tasks.denoise.config import PatchConfig
from mrfcli.tasks.denoise.nl_bayes.padded_tile import Shape
from mrfcli.tasks.denoise.nl_bayes.passes import denoise_tile
from mrfcli.tasks.denoise.noise.model import NoiseModel
from mrfcli.tasks.denoise.tiles import apply_to_tile, split_into_tiles

MIN_LEVEL_SIZE = 24  # pixels
BLUR_PASSES = 2


def denoise_nl_bayes(
    image: Floats, relative_variance: Floats, noise: NoiseModel, config: PatchConfig, patch_shapes: Sequence[Shape]
) -> Floats:
    """Filter a (C, ...) `image`, in which each pixel has `relative_variance` times the variance of `noise`."""
    pyramid, variance_maps, noise_models = [image], [relative_variance[None]], [noise]
    while len(pyramid) < config.scales and min(pyramid[-1].shape[-2:]) >= 2 * MIN_LEVEL_SIZE:
        pyramid.append(downsample_by_two(pyramid[-1]))
        variance_maps.append(downsample_by_two(variance_maps[-1]))
        noise_models.append(noise_models[-1].downsample((-2, -1)))
    estimates = [np.empty_like(level) for level in pyramid]
    tasks = [(scale, tile) for scale, level in enumerate(pyramid) for tile in split_into_tiles(level.shape)]

    def run_task(index: int) -> None:
        scale, tile = tasks[index]
        report_progress("patches", index / len(tasks))
        denoise = partial(denoise_tile, noise=noise_models[scale], config=config, patch_shapes=patch_shapes)
        estimates[scale][tile.core] = apply_to_tile(denoise, tile, pyramid[scale], variance_maps[scale])

    map_parallel(run_task, range(len(tasks)))
    pyramid.clear()
    while len(estimates) > 1:
        _replace_low_frequencies(estimates[-2], estimates.pop())
    return estimates[0]


def downsample_by_two(planes: Floats) -> Floats:
    """Average 2 x 2 blocks of the last two axes, dropping an odd last row or column."""
    height, width = (length // 2 * 2 for length in planes.shape[-2:])
    rows = planes[..., :height:2, :] + planes[..., 1:height:2, :]
    return (rows[..., :width:2] + rows[..., 1:width:2]) * np.float32(1 / 4)


def _upsample_low_frequencies(planes: Floats) -> Floats:
    """Low-pass filter the last two axes, and interpolate each from n to 2 n + 2 samples."""
    for axis in (-2, -1):
        lines = np.moveaxis(planes, axis, 0)
        lines = lines[np.arange(-1 - BLUR_PASSES, len(lines) + 2 + BLUR_PASSES).clip(0, len(lines) - 1)]
        for _ in range(BLUR_PASSES):
            lines = (lines[:-2] + lines[2:] + 2 * lines[1:-1]) * np.float32(1 / 4)
        upsampled = np.empty((2 * len(lines) - 4, *lines.shape[1:]), np.float32)
        upsampled[::2] = np.float32(0.75) * lines[1:-1] + np.float32(0.25) * lines[:-2]
        upsampled[1::2] = np.float32(0.75) * lines[1:-1] + np.float32(0.25) * lines[2:]
        planes = np.moveaxis(upsampled, 0, axis)
    return planes


def _replace_low_frequencies(fine: Floats, coarse: Floats) -> None:
    """Add the low frequencies of `coarse` - `fine` to `fine`. Both are overwritten."""
    for fine_plane, coarse_plane in zip(fine[:, None], coarse[:, None], strict=True):
        coarse_plane -= downsample_by_two(fine_plane)

    def correct_tile(tile: Tile) -> None:
        rows, columns = (slice(part.start // 2, part.stop // 2 + 1) for part in tile.window[-2:])
        correction = _upsample_low_frequencies(coarse[*tile.core[:-2], rows, columns])
        covered = slice(2 * rows.start, 2 * rows.stop), slice(2 * columns.start, 2 * columns.stop)
        inner_rows, inner_columns = Tile(tile.core[-2:], covered).inner
        fine[tile.core] += correction[..., inner_rows, inner_columns]

    map_parallel(correct_tile, split_into_tiles(fine.shape))
