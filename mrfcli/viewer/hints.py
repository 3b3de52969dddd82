"""What the user has drawn, and its conversion to the inputs of `segment`."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from mrfcli.arrays import Array, Shape
from mrfcli.errors import InputError
from mrfcli.tasks.segment.config import SegmentConfig

OBJECT_ID, BACKGROUND_ID = 1, 2  # in the scribbles
Point = tuple[float, ...]  # in array order, so with x last


@dataclass(frozen=True)
class Hints:
    clicks: tuple[Point, ...] = ()
    background_clicks: tuple[Point, ...] = ()
    rectangles: tuple[tuple[Point, ...], ...] = ()  # the vertices of each
    stroke_indices: bytes = b""  # the flat indices of the painted pixels, as intp
    stroke_ids: bytes = b""  # the id of each

    @classmethod
    def from_arrays(cls, clicks: Array, background_clicks: Array, rectangles: list[Array], scribbles: Array) -> Hints:
        points = [tuple(map(tuple, array.tolist())) for array in (clicks, background_clicks, *rectangles)]
        indices = np.flatnonzero(scribbles != 0)
        ids = scribbles.flat[indices].clip(max=BACKGROUND_ID).astype(np.uint8)
        return cls(points[0], points[1], tuple(points[2:]), indices.tobytes(), ids.tobytes())

    def get_strokes(self) -> tuple[Array, Array]:
        return np.frombuffer(self.stroke_indices, np.intp), np.frombuffer(self.stroke_ids, np.uint8)

    def is_correction(self, earlier: Hints) -> bool:
        """Return whether these hints only add clicks and strokes to `earlier`, without changing the mode."""
        gains_stroke_id = len(set(self.stroke_ids)) > len(set(earlier.stroke_ids))
        return (
            self.rectangles == earlier.rectangles
            and (bool(earlier.clicks or earlier.rectangles) or not gains_stroke_id)
            and set(self.clicks) >= set(earlier.clicks)
            and set(self.background_clicks) >= set(earlier.background_clicks)
            and bool(np.isin(earlier.get_strokes()[0], self.get_strokes()[0]).all())
        )

    def _list_boxes(self, shape: Shape) -> list[Array]:
        """Return (2, ndim) inclusive corners. A volume has one box around all rectangles, unbounded where flat."""
        groups = [np.concatenate(self.rectangles)] if self.rectangles and len(shape) > 2 else self.rectangles
        last_pixel = np.subtract(shape, 1)
        boxes = [np.rint([np.min(group, 0), np.max(group, 0)]).clip(0, last_pixel).astype(int) for group in groups]
        boxes = [box for box in boxes if np.count_nonzero(box[0] < box[1]) >= 2]
        return [np.where(box[0] < box[1], box, [0 * last_pixel, last_pixel]) for box in boxes]

    def make_inputs(self, config: SegmentConfig, shape: Shape) -> tuple[SegmentConfig, Array | None]:
        """Return `config` with the boxes and the clicks inside `shape`, and the scribbles, if there are any."""
        boxes = self._list_boxes(shape)
        indices, ids = self.get_strokes()
        pixels = np.transpose(np.unravel_index(indices, shape))
        clicks, background_clicks = (_to_clicks(points, shape) for points in (self.clicks, self.background_clicks))
        if not (boxes or clicks):
            if not len(object_pixels := pixels[ids == OBJECT_ID]):
                raise InputError("Click or paint on the object, or draw a box around it.")
            # A click makes the result a mask, and makes strokes on the background optional.
            clicks = _to_clicks((object_pixels[len(object_pixels) // 2],), shape)
        if len(boxes) > 1:  # as for a click, the nearest box owns an object stroke, and the smallest breaks ties
            order = np.argsort([np.prod(box[1] - box[0]) for box in boxes])
            distances = [abs(pixels - pixels.clip(*boxes[index])).sum(1) for index in order]
            ids = np.where(ids == OBJECT_ID, order[np.argmin(distances, 0)], len(boxes)) + 1
        scribbles = np.zeros(shape, np.min_scalar_type(len(boxes) + 1))
        scribbles.flat[indices] = ids
        corners = tuple(tuple(box[:, ::-1].ravel().tolist()) for box in boxes)
        config = replace(config, box=corners or None, clicks=clicks, background_clicks=background_clicks)
        return config, scribbles if len(indices) else None


def _to_clicks(points: tuple[Point, ...], shape: Shape) -> tuple[tuple[int, ...], ...]:
    pixels = np.rint(np.reshape(points, (-1, len(shape)))).astype(int)
    return tuple(map(tuple, pixels[((pixels >= 0) & (pixels < shape)).all(1), ::-1].tolist()))
