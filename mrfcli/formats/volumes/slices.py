"""Read a directory of numbered images as the slices of one volume."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise
from pathlib import Path

from mrfcli.assumptions import record_assumption
from mrfcli.errors import InputError
from mrfcli.formats.limits import RasterSource
from mrfcli.formats.streams import prefix_errors
from mrfcli.imaging.raster import Raster, rename_axes, stack_rasters

type SliceOpener = Callable[[Path], AbstractContextManager[RasterSource]]


def _sort_slices(paths: list[Path]) -> list[Path]:
    """Sort names that differ in one number, which must have a constant step."""
    parts = [re.split(r"(\d+)", path.name) for path in paths]  # the odd indices hold the numbers
    varying = [index for index, column in enumerate(zip(*parts, strict=False)) if len(set(column)) > 1]
    if len(set(map(len, parts))) > 1 or len(varying) != 1 or varying[0] % 2 == 0:
        raise InputError(
            "the image names must differ in one number only to be slices; for separate images, use mrfcli batch"
        )
    numbered = sorted((int(name[varying[0]]), path) for name, path in zip(parts, paths, strict=True))
    paths = [path for _, path in numbered]
    steps = [second - first for (first, _), (second, _) in pairwise(numbered)]
    if not 0 < min(steps) == max(steps):
        index = steps.index(0 if 0 in steps else max(steps))
        raise InputError(f"{paths[index + 1].name} follows {paths[index].name}; slices are missing or repeated")
    return paths


def open_slice_source(
    directory: Path, paths: list[Path], open_slice: SliceOpener, axes: str | None, is_image: bool
) -> RasterSource:
    """Open the images `paths` of `directory`. `is_image` is False for an input that takes its axes from the image."""
    with prefix_errors(directory):
        paths = _sort_slices(paths)
        axis = rename_axes("ZYX", axes and axes.upper().rstrip("AC")).replace("C", "Z")[0]
    if is_image and not axes:
        record_assumption("axes", "ZYX", f"{directory.name} holds {len(paths)} numbered images")
    with open_slice(paths[0]) as first:
        size = first.size

    def decode_slice(path: Path) -> Raster:
        with open_slice(path) as source:
            if source.size != size or size.slice_count > 1:
                raise InputError(f"a slice must be one image with the size, channels and bit depth of {paths[0].name}")
            return source.decode()

    def decode() -> Raster:
        raster = stack_rasters(list(map(decode_slice, paths)), axis)
        return raster._replace(metadata=raster.metadata._replace(ome=None))  # which describes a single plane

    return RasterSource(size._replace(slice_count=len(paths), depth=len(paths) if axis == "Z" else 1), decode, True)
