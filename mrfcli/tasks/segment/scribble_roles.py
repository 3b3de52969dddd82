"""Decide which scribble ids mark the object, and which the background."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
lazy from PIL import ImageColor

from mrfcli.arrays import Array, Indices
from mrfcli.assumptions import record_assumption
from mrfcli.energy.components import label_components
from mrfcli.errors import InputError, Option
from mrfcli.imaging.filters import find_nonzero
from mrfcli.imaging.raster import Raster
from mrfcli.tasks.segment.config import SegmentConfig

BACKGROUND, OBJECT = 0, 1
MIN_REGION_OVERLAP = 0.2  # an id with this fraction of its pixels on a label of the box or the trimap has that role
MIN_PREVIOUS_OVERLAP = 0.75  # an id with this fraction on one label of the previous mask has the opposite role
SAMPLES_PER_AXIS = 8
MIN_RELATIVE_VARIANCE = 1e-4  # of the scribbles of one id, over the variance of the image


class ScribbleSet(NamedTuple):
    ids: Array | None  # per pixel, with 0 for unmarked
    used_ids: Sequence[int]  # in ascending order
    colors: Mapping[int, str]
    has_color_ids: bool  # the ids were generated from the colors

    def find_id(self, name: int | str) -> int | None:
        """Return `name` if it is an id, or else the used id whose color is nearest to it, if any is near."""
        if isinstance(name, int):
            return name
        try:
            target = np.array(ImageColor.getrgb(name)[:3])
        except ValueError:
            raise InputError(f'strokes: {name} is neither an id nor a color such as "#ff0000"') from None
        keys = [key for key in self.colors if key in self.used_ids]
        distances = {key: abs(target - ImageColor.getrgb(self.colors[key])).max() for key in keys}
        return min((key for key in keys if distances[key] < 128), key=distances.__getitem__, default=None)


class ScribbleRole(NamedTuple):
    """Stored in an output mask. Old strokes agree with it and new ones contradict it, so overlap cannot tell roles."""

    color: str
    is_object: bool
    pixel_index: int  # the flat index of one pixel of this color


def record_roles(scribbles: ScribbleSet, roles: Mapping[int, int]) -> list[ScribbleRole]:
    records = []
    for scribble_id, role in roles.items():
        pixels = np.flatnonzero(scribbles.ids == scribble_id)
        records.append(ScribbleRole(scribbles.colors[scribble_id], role == OBJECT, int(pixels[len(pixels) // 2])))
    return records


def assign_roles(
    scribbles: ScribbleSet,
    region_labels: Indices,
    config: SegmentConfig,
    previous: Indices | None = None,
    recorded: Sequence[ScribbleRole] = (),
) -> dict[int, int]:
    """Map each id to OBJECT or BACKGROUND. If only one role is configured or inferred, the other ids get the other."""
    ids = scribbles.used_ids
    configured = {OBJECT: config.strokes.object, BACKGROUND: config.strokes.background}
    names = {role: name for role, name in configured.items() if name is not None}
    if not ids or (not names and not scribbles.has_color_ids and set(ids) <= {1, 2}):
        return {key: OBJECT if key == 1 else BACKGROUND for key in ids}
    roles = {key: role for role, name in names.items() for key in ids if key == scribbles.find_id(name)}
    if not names:
        roles = _infer_from_regions(scribbles, region_labels) | _infer_from_recorded_roles(scribbles, recorded)
        if previous is not None and not roles:
            roles = _infer_from_previous_mask(scribbles, previous)
        elif config.box and len(ids) == 1 and not roles:  # the box already marks the background
            return {ids[0]: OBJECT}
    remaining = {OBJECT, BACKGROUND} - set(names or roles.values())
    if len(roles) < len(ids) and (len(remaining) != 1 or not roles):
        listed = ", ".join(scribbles.colors[key] if scribbles.has_color_ids else str(key) for key in ids)
        raise InputError(
            t"cannot determine which of the scribbles {listed} mark the object; "
            t"specify {Option('strokes.object', '...')} or {Option('strokes.background', '...')}"
        )
    return {key: roles[key] if key in roles else min(remaining) for key in ids}


def find_background_id(
    scribbles: ScribbleSet, pixels: tuple[Indices, ...], raster: Raster, config: SegmentConfig
) -> int:
    """Return the id that takes what resembles no scribble: the one whose positions and colors span most of `raster`."""
    assert scribbles.ids is not None
    if (name := config.strokes.background) is not None:
        if (configured := scribbles.find_id(name)) is None or configured not in scribbles.used_ids:
            raise InputError(f"strokes.background is {name}, but no scribble has that id or color")
        return configured
    axes = (np.linspace(0, length - 1, SAMPLES_PER_AXIS).round().astype(int) for length in raster.shape)
    grid = tuple(axis.ravel() for axis in np.meshgrid(*axes))
    ids = scribbles.ids[pixels]
    positions = [np.transpose(points) * raster.voxel_size for points in (pixels, grid)]
    colors = [np.nan_to_num(raster.values[points].astype(np.float64), posinf=0, neginf=0) for points in (pixels, grid)]

    def measure_distance(seeds: Array, samples: Array) -> float:
        """Return the mean logarithm of the distance from `seeds` to `samples`, in standard deviations of `seeds`."""
        variance = seeds.var(0).sum() + MIN_RELATIVE_VARIANCE * samples.var(0).sum() or 1
        return float(np.log1p(np.square(samples - seeds.mean(0)).sum(1) / variance).mean())

    distances = {
        key: raster.spatial_ndim * measure_distance(positions[0][ids == key], positions[1])
        + measure_distance(colors[0][ids == key], colors[1])
        for key in reversed(scribbles.used_ids)
    }
    background = min(distances, key=distances.__getitem__)
    record_assumption("strokes.background", background, "these scribbles span the most positions and colors")
    return background


def _infer_from_regions(scribbles: ScribbleSet, region_labels: Indices) -> dict[int, int]:
    labels = {key: region_labels[scribbles.ids == key] for key in scribbles.used_ids}
    pairs = product(labels, (BACKGROUND, OBJECT))
    return {key: role for key, role in pairs if (labels[key] == role).mean() > MIN_REGION_OVERLAP}


def _infer_from_recorded_roles(scribbles: ScribbleSet, recorded: Sequence[ScribbleRole]) -> dict[int, int]:
    """Reuse the role of each color that still covers its recorded pixel."""
    assert scribbles.ids is not None
    ids = {role: scribbles.find_id(role.color) for role in recorded if 0 <= role.pixel_index < scribbles.ids.size}
    return {
        key: int(role.is_object) for role, key in ids.items() if key and scribbles.ids.flat[role.pixel_index] == key
    }


def _infer_from_previous_mask(scribbles: ScribbleSet, previous: Indices) -> dict[int, int]:
    """A correction stroke contradicts the label under it. Return no roles if that does not tell the ids apart.

    A stroke that straddles the boundary fits either role, so the other strokes of its id decide, or else the other id.
    """
    assert scribbles.ids is not None
    roles = {}
    for key in scribbles.used_ids:
        strokes = label_components(scribbles.ids == key, diagonal=True)[0]
        indices = strokes[pixels := find_nonzero(strokes > 0)] - 1
        sizes, object_counts = np.bincount(indices), np.bincount(indices, previous[pixels])
        is_one_sided = np.maximum(object_counts, sizes - object_counts) > MIN_PREVIOUS_OVERLAP * sizes
        overlap = object_counts[is_one_sided].sum() / sizes[is_one_sided].sum() if is_one_sided.any() else 0.5
        if max(overlap, 1 - overlap) > MIN_PREVIOUS_OVERLAP:
            roles[key] = int(overlap < 0.5)
    return roles if len(set(roles.values())) == len(roles) and len(scribbles.used_ids) <= 2 else {}
