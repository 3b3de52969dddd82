"""Split an array of any dimension into tiles with a halo.

A tile is only coordinates. It depends on the shape alone, can be sent to another process, and indexes an array in
memory or in a chunked store alike: `output[tile.core] = process(source[tile.window])[tile.inner]`.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

Region = tuple[slice, ...]  # with explicit starts and stops
Halo = int | Sequence[int | Sequence[int]]  # one width, or for each axis a width or (before, after)


class Tile(NamedTuple):
    core: Region  # the part of the array that this tile writes
    window: Region  # the part that it reads: the core and its halo

    @property
    def inner(self) -> Region:
        """The core, in the coordinates of the window."""
        return shift_region(self.core, [-part.start for part in self.window])


def split_range(count: int, max_length: int) -> list[tuple[int, int]]:
    """Return (start, stop) of the fewest equal parts of range(`count`) that are no longer than `max_length`."""
    part_count = -(-count // max(max_length, 1))
    return [(count * index // part_count, count * (index + 1) // part_count) for index in range(part_count)]


def make_tile(core: Region, halo: Halo, shape: Sequence[int]) -> Tile:
    """Return the tile whose window is `core` expanded by `halo` and clipped to `shape`."""
    window = []
    for part, width, length in zip(
        core, halo if isinstance(halo, Sequence) else [halo] * len(core), shape, strict=False
    ):
        before, after = width if isinstance(width, Sequence) else (width, width)
        window.append(slice(max(part.start - before, 0), min(part.stop + after, length)))
    return Tile(core, tuple(window))


def make_tiles(shape: Sequence[int], max_core_shape: Sequence[int], halo: Halo = 0) -> list[Tile]:
    """Return tiles whose cores partition the first len(`max_core_shape`) axes of `shape`, in row-major order."""
    cores = product(*map(split_range, shape, max_core_shape, strict=False))
    return [make_tile(tuple(slice(*bounds) for bounds in core), halo, shape) for core in cores]


def iterate_blocks(region: Region, block_shape: Sequence[int]) -> Iterator[Region]:
    """Yield the intersections of `region` with a grid of `block_shape` that starts at 0, in row-major order."""
    return product(
        *(
            [
                slice(max(start, part.start), min(start + size, part.stop))
                for start in range(part.start // size * size, part.stop, size)
            ]
            for part, size in zip(region, block_shape, strict=True)
        )
    )


def get_region_shape(region: Region) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in region)


def shift_region(region: Region, offsets: Sequence[int]) -> Region:
    return tuple(slice(part.start + offset, part.stop + offset) for part, offset in zip(region, offsets, strict=True))


def downscale_region(region: Region, factors: Sequence[int]) -> Region:
    """Return the blocks of size `factors` that `region` overlaps."""
    return tuple(
        slice(part.start // factor, -(-part.stop // factor)) for part, factor in zip(region, factors, strict=False)
    )
