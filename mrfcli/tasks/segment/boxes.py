"""Several boxes: segment each as one object, with the inputs that refer to the other objects as its background."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from mrfcli.arrays import Shape
from mrfcli.errors import InputError, Option
from mrfcli.runtime.tiling import Region
from mrfcli.solvers.memory import NO_MODEL
from mrfcli.tasks.priors import clip_box
from mrfcli.tasks.segment.config import ScribbleRoleConfig, SegmentConfig
from mrfcli.tasks.segment.inputs import SegmentInputs, to_pixel

ENERGY_PER_BOX = "each box has its own energy"


def split_by_box(
    inputs: SegmentInputs, config: SegmentConfig, shape: Shape
) -> Iterator[tuple[int, SegmentInputs, SegmentConfig]]:
    """Yield each box's id, inputs and config. The largest comes first, since smaller objects tend to lie in front."""
    if inputs.keep_energy:
        raise InputError(t"{NO_MODEL} {ENERGY_PER_BOX}")
    if inputs.has_color_ids or inputs.shapes is not None or config.points or config.strokes != ScribbleRoleConfig():
        raise InputError(
            t"several boxes cannot be combined with {Option('shapes')}, points, strokes.object, strokes.background or "
            t"color scribbles; mark the object of box N with the scribble id N, and the background with a larger id"
        )
    regions = dict(enumerate((clip_box(box, shape) for box in config.boxes), 1))
    ids = sorted(regions, key=lambda box_id: math.prod(span.stop - span.start for span in regions[box_id]))
    pixels = {click: to_pixel(click, shape) for click in config.clicks}
    owners = {click: min(ids, key=lambda key: _measure_distance(pixels[click], regions[key])) for click in pixels}
    for box_id in reversed(ids):
        clicks = tuple(click for click in config.clicks if owners[click] == box_id)
        others = (*config.background_clicks, *(click for click in config.clicks if owners[click] != box_id))
        scribbles, previous = inputs.scribbles, inputs.previous
        box_inputs = inputs._replace(
            scribbles=None if scribbles is None else np.uint8(2) * (scribbles != 0) - (scribbles == box_id),
            previous=None if previous is None else previous == box_id,
            series_ids=frozenset(),
        )
        yield box_id, box_inputs, replace(config, box=config.boxes[box_id - 1], clicks=clicks, background_clicks=others)


def _measure_distance(pixel: Shape, region: Region) -> int:
    return sum(max(span.start - index, index + 1 - span.stop, 0) for index, span in zip(pixel, region, strict=True))
