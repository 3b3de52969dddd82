"""Rectify a pair by its calibration, and check the calibration against the pair.

A calibration file often does not state its lens model, or whether the views are raw. Matching points share a row only
under the right *reading* of it.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Floats, Shape
from mrfcli.assumptions import choose_reading, record_assumption
from mrfcli.errors import InputError, Option
from mrfcli.formats.calibration.reader import StereoRig
from mrfcli.imaging.camera import Rectifier
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.warping import make_warp_map, warp_image
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.stereo.alignment import PointMatches
from mrfcli.tasks.stereo.config import StereoConfig

MAX_CACHED_PIXELS = 1 << 22  # of a view whose rectification map is kept for the next frame
OFFSET_NOISE = 0.1  # rows; smaller offsets are about equally likely
MIN_SIGNIFICANCE = 3  # in standard errors
MAX_OFFSET, MAX_OFFSET_FRACTION = 2, 0.004  # of the median match: in rows, or of the longer side if that is more


class Reading(NamedTuple):
    lens: str | None  # None if the file states it
    is_raw: bool


def rectify_views(views: Sequence[Raster], rectifiers: Sequence[Rectifier]) -> Sequence[Raster]:
    """Warp `views`, dropping their georeferencing. Pixels outside a camera's field of view are black and masked."""

    def rectify_view(side: int) -> Raster:
        view = views[side]
        compute_map = _compute_map if view.size.pixel_count <= MAX_CACHED_PIXELS else _compute_map.__wrapped__
        missing = view.find_missing()
        coordinates = compute_map(rectifiers[side], view.shape)
        values, nodata = warp_image(view.values, np.asarray(missing.any(2)) if missing.any() else None, coordinates)
        values[nodata] = 0
        masked = np.broadcast_to(nodata[..., None], values.shape)
        metadata = view.metadata._replace(nodata=None, geo_tags=())
        return view.with_values(values, None)._replace(masked=masked, metadata=metadata)

    return map_parallel(rectify_view, (0, 1)) if rectifiers else views


@lru_cache(maxsize=4)  # both views under two lens models
def _compute_map(rectifier: Rectifier, shape: Shape) -> Floats:
    return make_warp_map(shape, rectifier.compute_source_coordinates)


def choose_rig(
    rigs: Mapping[str | None, StereoRig],
    config: StereoConfig,
    shape: Shape,
    find_matches: Callable[[tuple[Rectifier, ...]], PointMatches | None],
) -> StereoRig:
    """Return the reading of `rigs`, one per lens model, under which the rows align, or raise InputError if none does.

    `find_matches` matches the views after warping them by the given rectifiers.
    """
    if config.lens and config.lens not in rigs and None not in rigs:
        raise InputError(t"{Option('lens', config.lens)} contradicts the calibration's {next(iter(rigs))} lenses")
    rigs = {None: rigs[config.lens]} if config.lens in rigs else rigs
    readings = {
        Reading(lens if len(rigs) > 1 else None, is_raw): rig if is_raw else rig._replace(rectifiers=())
        for is_raw in ((True, False) if config.rectify is None else (config.rectify,))
        for lens, rig in rigs.items()
    }
    first = next(iter(readings))
    measured = next((rig.rectifiers for rig in readings.values() if find_matches(rig.rectifiers)), None)
    if measured is None or (matches := find_matches(measured)) is None:
        if first.lens:
            record_assumption("lens", first.lens, "the calibration states no lens model, and too few points match")
        return readings[first]
    offsets = {reading: _measure_offsets(matches, measured, rig.rectifiers) for reading, rig in readings.items()}
    losses = {reading: np.log(OFFSET_NOISE + values) for reading, values in offsets.items()}
    best = min(losses, key=lambda reading: losses[reading].mean())
    offset = float(np.median(offsets[best]))
    if offset > max(MAX_OFFSET, MAX_OFFSET_FRACTION * max(shape)) and config.rectify is None:
        offset = min(float(np.median(values)) for reading, values in offsets.items() if reading.is_raw)
        raise InputError(
            t"the calibration does not fit the views: with it, matching points lie {offset:.1f} rows apart; "
            t"recalibrate the rig, or give {Option('rectify', True)} to use it anyway"
        )
    # The evidence against a reading is the paired t statistic of its losses.
    differences = {reading: values - losses[best] for reading, values in losses.items()}
    evidence = {key: -loss.mean() * len(loss) ** 0.5 / (loss.std() + 0.1) for key, loss in differences.items()}
    raw_evidence = max((score for reading, score in evidence.items() if reading.is_raw), default=-np.inf)
    is_raw = bool(raw_evidence > -MIN_SIGNIFICANCE)  # a calibration describes raw views, unless they plainly are not
    reason = f"matching points then lie {offset:.2f} rows apart"
    if not is_raw and config.rectify is None:
        record_assumption("rectify", False, f"the views are rectified already: {reason}")
    lens = first.lens
    if lens and is_raw:
        scores = {key.lens: score for key, score in evidence.items() if key.is_raw}
        reason = f"the calibration's 4 distortion coefficients may be a pinhole's or a fisheye's; {reason}"
        lens = choose_reading("lens", scores, reason, MIN_SIGNIFICANCE)
    return readings[Reading(lens, is_raw)]


def _measure_offsets(matches: PointMatches, measured: Sequence[Rectifier], rectifiers: Sequence[Rectifier]) -> Floats:
    """Return the row offsets under `rectifiers`, in input pixels, of `matches` that were found under `measured`."""
    points: list[Floats] = [matches.left.T.astype(np.float64), matches.right.T]
    for side, rectifier in enumerate(measured):
        points[side] = np.array(rectifier.compute_source_coordinates(*points[side]))
    left, right = points
    if not rectifiers:
        return np.asarray(abs(right[0] - left[0]))
    rows = rectifiers[0].compute_rectified_coordinates(*left)[0]
    columns = rectifiers[1].compute_rectified_coordinates(*right)[1]
    offsets = np.hypot(*(np.array(rectifiers[1].compute_source_coordinates(rows, columns)) - right))
    return np.asarray(np.nan_to_num(offsets, nan=1e3))
