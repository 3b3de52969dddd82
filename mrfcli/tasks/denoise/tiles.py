"""Process a (C, ...) image or volume in cache-sized tiles with a halo. Every tile has all channels."""

from collections.abc import Callable

import numpy as np

from mrfcli.arrays import Array, Floats, Shape
from mrfcli.runtime.threads import map_parallel
from mrfcli.runtime.tiling import Tile, make_tiles

# By the number of spatial axes.
TILE_SHAPES = {2: (320, 512), 3: (32, 96, 128)}
HALOS = {2: (10, 10), 3: (3, 6, 6)}
MIN_SPLIT_LENGTHS = {2: 120, 3: 18}  # of the first spatial axis
MIN_TILE_SIZE = 8  # the longer side of a patch


def split_into_tiles(shape: Shape) -> list[Tile]:
    """Return tiles with an even count along the first spatial axis, unless it is short, to balance two cores."""
    channel_count, length, *_ = shape
    ndim = len(shape) - 1
    max_length, *other_lengths = TILE_SHAPES[ndim]
    part_count = 1 if length < MIN_SPLIT_LENGTHS[ndim] else 2 * -(-length // (2 * max_length))
    return make_tiles(shape, (channel_count, -(-length // part_count), *other_lengths), (0, *HALOS[ndim]))


def apply_to_tile(function: Callable[..., Floats], tile: Tile, *images: Array) -> Floats:
    """Return the core of `function` applied to the windows of `images`, which are mirrored up to MIN_TILE_SIZE."""
    windows = [image[tile.window] for image in images]
    deficits = [(0, max(MIN_TILE_SIZE - length, 0)) for length in windows[0].shape[-2:]]
    if min(windows[0].shape[-2:]) < MIN_TILE_SIZE:
        windows = [np.pad(window, [(0, 0)] * (window.ndim - 2) + deficits, "symmetric") for window in windows]
    return function(*windows)[tile.inner]


def apply_by_tiles(output: Floats, function: Callable[[Floats], Floats], image: Floats) -> None:
    """Set `output` to `function`(`image`), for a cheap filter whose radius is within the halo."""

    def fill_tile(tile: Tile) -> None:
        output[tile.core] = apply_to_tile(function, tile, image)

    if image.size <= TILE_SHAPES[2][0] * TILE_SHAPES[2][1]:
        output[...] = function(image)
    else:
        map_parallel(fill_tile, split_into_tiles(image.shape))
