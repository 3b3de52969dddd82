"""Alpha matting: estimate alpha and the foreground color in a strip around the boundary of a binary mask.

A pixel is I = a F + (1 - a) B, where F and B are close to the local mean colors of the foreground and background.
Alpha has two priors. One projects I onto the line from B to F, and has more weight where F and B are uniform and
distinct. The other is the mask, blurred to match the local blur of the image's edge. Alpha minimizes its weighted
squared distance from both, plus the matting Laplacian (Levin, Lischinski and Weiss, 2008), which requires alpha to be
an affine function of the color in each 3 x 3 window. Colors are on the scale 0 to 255, and N counts the strip's pixels.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Floats, Indices, Mask, Shape
from mrfcli.imaging.filters import blur_binomial, dilate_mask, find_nonzero
from mrfcli.imaging.resampling import downsample, reduce_blocks, upsample
from mrfcli.runtime.context import get_context
from mrfcli.runtime.tiling import Tile, make_tile
from mrfcli.tasks.segment.matting import sampling
from mrfcli.tasks.segment.matting.block_means import BlockGrid
from mrfcli.tasks.segment.matting.laplacian import (
    WINDOW_AREA,
    WINDOW_WEIGHT,
    find_window_members,
    make_windows,
    solve_alpha,
)

MIN_EDGE_WIDTH = 9  # in pixels on each side of the boundary
EDGE_WIDTH_FRACTION = 0.008  # of the image diagonal
BLOCKS_PER_EDGE_WIDTH = 3  # local means are computed on blocks of this size
INTERIOR_EXPONENT = 10  # pixels count toward F or B by this power of the blurred mask, so interior pixels dominate
NOISE_SIGMA = 8.0
PROJECTION_WEIGHT = 0.007  # relative to the Laplacian, per unit of the projection's precision
MASK_PRIOR_WEIGHT = 1.0  # relative to the Laplacian, where the blurred mask is 0 or 1
MASK_PRIOR_FLOOR = 0.15  # the fraction of that weight that also applies at intermediate values
BLOCK_BLUR_PASSES = (0, 2, 6, 16)
BLUR_PENALTY = 1.04  # multiplies the error of each wider blur, so that an ambiguous edge stays sharp
SOFTMIN_EXPONENT = 30  # a blur's weight is (minimum error / its error) to this power
COVARIANCE_REGULARIZER = 30.0
CG_ITERATIONS = 8
ALPHA_CLIP_MARGIN = 0.04  # alpha this close to 0 or 1 is clipped
SOFTNESS_PASSES = 32  # of blur over the blocks, to average the fraction below along the strip
MIN_SOFT_FRACTION = 0.5  # of the strip's pixels with a fractional alpha, from which it is widened
MAX_WIDENINGS = 2  # each doubles the width
HALO_BLOCKS = 8
PIXEL_BYTES = 500  # per pixel of a tile that is all strip
RESERVED_BYTES = 100  # per pixel of the image: the segmentation and the outputs


class Matte(NamedTuple):
    pixels: tuple[Indices, Indices]  # the rows and columns at which alpha was estimated
    alpha: Floats
    colors: Floats  # the foreground colors, in the image's units


class LocalColorModel(NamedTuple):
    mean: Floats  # (N, C)
    variance: Floats  # (N,), summed over the channels


def estimate_mattes(
    image: Array, white_level: float, mask: Mask, is_valid: Mask, edge_width: float | None, trimap: Array | None
) -> Iterator[Matte]:
    """Yield mattes, of which later ones override earlier ones.

    They cover the unknown region of `trimap`, or else `edge_width` around the boundary of `mask`. With neither, the
    strip has a default width, and a wider one wherever alpha is fractional across most of it.
    """
    if trimap is not None:
        yield from _estimate_unknown_region(image, white_level, mask, trimap)
        return
    width = edge_width or max(MIN_EDGE_WIDTH, EDGE_WIDTH_FRACTION * math.hypot(*mask.shape))
    block_size = max(round(width / BLOCKS_PER_EDGE_WIDTH), 1)
    region = is_valid
    for _ in range(1 if edge_width else 1 + MAX_WIDENINGS):
        is_strip, is_fractional = np.zeros((2, *mask.shape), bool)
        for matte in _estimate_strip(image, white_level, mask, is_valid, block_size, region):
            is_strip[matte.pixels] = True
            is_fractional[matte.pixels] = abs(matte.alpha - 0.5) < 0.4
            yield matte
        strip, fractional = (downsample(flags, block_size) for flags in (is_strip, is_fractional))
        is_soft = blur_binomial(fractional, SOFTNESS_PASSES) > MIN_SOFT_FRACTION * blur_binomial(strip, SOFTNESS_PASSES)
        if not (is_soft := is_soft & (strip > 0)).any():
            break
        region = upsample(dilate_mask(is_soft, 2 * BLOCKS_PER_EDGE_WIDTH), block_size, mask.shape)
        block_size *= 2


def _estimate_strip(
    image: Array, white_level: float, mask: Mask, is_valid: Mask, block_size: int, region: Mask
) -> Iterator[Matte]:
    """Yield the matte within BLOCKS_PER_EDGE_WIDTH blocks of the boundary of `mask`, inside `region`."""
    for tile in _make_row_tiles(mask.shape, block_size, HALO_BLOCKS * block_size):
        window = tile.window
        is_near = dilate_mask(reduce_blocks(region[window], (block_size, block_size), np.maximum), HALO_BLOCKS)
        matte = _estimate_matte(image[window], white_level, mask[window], is_valid[window], block_size, is_near)
        yield _crop_matte(matte._replace(pixels=(matte.pixels[0] + window[0].start, matte.pixels[1])), tile, region)


def _make_row_tiles(shape: Shape, block_size: int, halo: int) -> list[Tile]:
    """Return tiles of whole blocks of rows that fit the memory budget."""
    max_rows = (get_context().available_bytes - RESERVED_BYTES * math.prod(shape)) // (PIXEL_BYTES * shape[1])
    step = shape[0] if max_rows >= shape[0] else max(max_rows // block_size * block_size - 2 * halo, halo)
    return [make_tile((slice(start, start + step),), halo, shape) for start in range(0, shape[0], step)]


def _crop_matte(matte: Matte, tile: Tile, region: Mask) -> Matte:
    rows, columns = matte.pixels
    is_kept = (rows >= tile.core[0].start) & (rows < tile.core[0].stop) & region[matte.pixels]
    return Matte((rows[is_kept], columns[is_kept]), matte.alpha[is_kept], matte.colors[is_kept])


def _estimate_unknown_region(image: Array, white_level: float, mask: Mask, trimap: Array) -> Iterator[Matte]:
    region = trimap == sampling.UNKNOWN
    levels = image if image.dtype == np.uint8 else np.nan_to_num(image.astype(np.float32) * (255 / white_level))
    inputs = sampling.make_matting_inputs(levels, trimap, mask)
    for tile in _make_row_tiles(mask.shape, 1, sampling.HALO):
        rows, columns = find_nonzero(dilate_mask(region[tile.window], 2))
        rows = rows + tile.window[0].start
        if (is_unknown := region[rows, columns]).any():
            alpha, colors = sampling.solve_unknown_region(inputs, (rows, columns), is_unknown)
            pixels = rows[is_unknown], columns[is_unknown]
            colors = np.where(alpha[:, None] < 1, colors[:, : image.shape[2]] * (white_level / 255), image[pixels])
            yield _crop_matte(Matte(pixels, alpha, colors), tile, region)


def _estimate_matte(
    image: Array, white_level: float, mask: Mask, is_valid: Mask, block_size: int, blocks: Mask
) -> Matte:
    """Estimate the matte near the boundary of `mask` in `blocks`, using only the `is_valid` pixels of `image`."""
    coverage = downsample(mask, block_size)
    has_background = reduce_blocks(~mask & is_valid, (block_size, block_size), np.maximum)
    is_boundary = dilate_mask(coverage > 0, 1) & dilate_mask(has_background, 1) & blocks
    pixels = find_nonzero(upsample(dilate_mask(is_boundary, BLOCKS_PER_EDGE_WIDTH), block_size, mask.shape) & is_valid)
    is_unknown = dilate_mask(is_boundary, BLOCKS_PER_EDGE_WIDTH - 1)[pixels[0] // block_size, pixels[1] // block_size]
    colors = image[pixels].astype(np.float32) * np.float32(255 / white_level)
    is_inside = mask[pixels]

    grid = BlockGrid(pixels, block_size, coverage.shape, passes=4 * BLOCKS_PER_EDGE_WIDTH)
    members = find_window_members(pixels, mask.shape)
    foreground, background, prior, weights = _estimate_priors(colors, is_inside, members, grid, coverage)
    windows = make_windows(members, colors, COVARIANCE_REGULARIZER)
    alpha = solve_alpha(windows, np.where(is_unknown, prior, is_inside), prior, weights, is_unknown, CG_ITERATIONS)
    alpha = ((alpha - ALPHA_CLIP_MARGIN) / (1 - 2 * ALPHA_CLIP_MARGIN)).clip(0, 1)[:, None]

    # The residual of the compositing equation is foreground detail, in proportion to alpha.
    foreground = foreground + alpha * (colors - alpha * foreground - (1 - alpha) * background)
    foreground = np.where(alpha < 1, foreground * np.float32(white_level / 255), image[pixels])
    return Matte((pixels[0][is_unknown], pixels[1][is_unknown]), alpha[is_unknown, 0], foreground[is_unknown])


def _blur_mask(is_inside: Mask, members: Indices, grid: BlockGrid, coverage: Floats) -> Floats:
    """Return (K, N) versions of the mask: unblurred, then increasingly blurred over pixels, then over blocks."""
    masks = [is_inside.astype(np.float32)]
    for _ in range(2):
        masks.append(masks[-1].copy())
        masks[-1][members[:, WINDOW_AREA // 2]] = masks[-2].take(members) @ np.full(WINDOW_AREA, WINDOW_WEIGHT)
    block_masks = np.stack([blur_binomial(coverage, passes) for passes in BLOCK_BLUR_PASSES], -1)
    return np.stack([*masks, *grid.interpolate_at_pixels(block_masks).T])


def _estimate_priors(
    colors: Floats, is_inside: Mask, members: Indices, grid: BlockGrid, coverage: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return F, B, the weighted mean of the two priors on alpha, and the sum of their weights."""
    masks = _blur_mask(is_inside, members, grid, coverage)
    foreground = _fit_local_colors(grid, colors, is_inside * (masks[-2] + 1e-3) ** INTERIOR_EXPONENT)
    background = _fit_local_colors(grid, colors, ~is_inside * (1 - masks[-2] + 1e-3) ** INTERIOR_EXPONENT)
    mask_prior = _blend_blurred_masks(masks, grid, foreground.mean - background.mean, colors - background.mean)
    mask_weight = np.float32(MASK_PRIOR_WEIGHT) * (MASK_PRIOR_FLOOR + np.square(np.square(2 * mask_prior - 1)))
    projection, projection_weight = _project_colors(colors, foreground, background)
    weight = projection_weight + mask_weight
    prior = (projection_weight * projection + mask_weight * mask_prior) / weight
    return foreground.mean, background.mean, prior, weight


def _fit_local_colors(grid: BlockGrid, colors: Floats, weights: Array) -> LocalColorModel:
    moments = grid.compute_local_mean(np.column_stack([colors, _dot_rows(colors, colors)]), weights)
    mean = moments[:, :-1]
    return LocalColorModel(mean, np.maximum(moments[:, -1] - _dot_rows(mean, mean), 0))


def _dot_rows(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", first, second))


def _blend_blurred_masks(masks: Floats, grid: BlockGrid, line: Floats, offset: Floats) -> Floats:
    """Blend the `masks` with the lowest local compositing error, given `line` = F - B and `offset` = I - B.

    A sharp edge therefore stays sharp, however textured its sides are.
    """
    errors = _dot_rows(offset, offset) - 2 * masks * _dot_rows(offset, line) + masks**2 * _dot_rows(line, line)
    errors = np.ascontiguousarray(grid.compute_local_mean(np.ascontiguousarray(errors.T)).T)
    penalties = np.float32(BLUR_PENALTY) ** np.arange(len(masks), dtype=np.float32)[:, None]
    errors = (errors + np.float32(NOISE_SIGMA**2)) * penalties
    weights = np.maximum(errors.min(0) / errors, 0.1) ** SOFTMIN_EXPONENT  # the floor avoids slow subnormal floats
    return np.asarray((weights * masks).sum(0) / weights.sum(0))


def _project_colors(colors: Floats, foreground: LocalColorModel, background: LocalColorModel) -> tuple[Floats, Floats]:
    """Return the position of each of `colors` on the line from B to F, and the weight of that estimate of alpha."""
    line, offset = foreground.mean - background.mean, colors - background.mean
    squared_length = _dot_rows(line, line) + np.float32(1e-3)
    alpha = (_dot_rows(offset, line) / squared_length).clip(0, 1)
    residual = offset - alpha[:, None] * line
    variance = _dot_rows(residual, residual) + alpha * foreground.variance + (1 - alpha) * background.variance
    variance += np.float32(NOISE_SIGMA**2)
    return alpha, np.minimum(np.float32(PROJECTION_WEIGHT) * squared_length / variance, 1)
