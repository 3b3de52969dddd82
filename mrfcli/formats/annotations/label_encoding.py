"""Infer how an image encodes labels: as palette indices, gray levels, colors, or the coverage of one object.

`metrics.labels` later matches a result's ids to the truth's.
"""

from typing import Literal

import numpy as np

from mrfcli.arrays import Array, Mask
from mrfcli.assumptions import record_assumption
from mrfcli.errors import InputError, Option
from mrfcli.imaging.previews import to_rgb
from mrfcli.imaging.raster import Raster
lazy from mrfcli.formats.annotations.scribble_colors import compute_color_distance

MAX_ID_LEVELS = 32  # more gray levels than this may be intensities instead of ids
MIN_LOSSY_WHITE = 64  # a lossy image that is darker is all black

LabelEncoding = Literal["indices", "levels", "colors", "mask"]
LabelRole = Literal["labels", "truth", "result", "previous", "predictions", "scribbles"]


def classify_label_image(
    raster: Raster, role: LabelRole, image: Array | None = None, stated: LabelEncoding | None = None
) -> LabelEncoding:
    """Return the encoding of `raster`, unless the user `stated` it. Scribbles need the `image` that they annotate."""
    levels = get_gray_levels(raster)
    ids = levels if raster.indices is None else raster.indices
    stored: LabelEncoding = "indices" if raster.indices is not None else "colors" if levels is None else "levels"
    if stated:
        if (stated == "indices" and raster.indices is None) or (stated == "levels" and levels is None):
            raise InputError(t"{Option(f'{role}_encoding', stated)} does not fit the file, which holds {stored}")
        return stated
    encoding, reason = stored, ""
    if role == "scribbles" and image is not None:
        if ids is not None and (raster.metadata.is_lossy or not _are_scribble_ids(ids, raster, image)):
            encoding, reason = "colors", "has strokes on a canvas, not ids on a background of 0"
    elif role in ("truth", "result", "previous") and (_is_cutout(raster) or _is_soft_mask(raster, levels)):
        encoding, reason = "mask", "is a cut-out, or a mask that is antialiased or lossy"
    elif role == "previous" and (stored == "colors" or (raster.values.dtype.kind == "f" and raster.values.max() <= 1)):
        encoding, reason = "mask", "holds colors or fractions, which cannot be the ids of a result"
    elif stored == "indices" and levels is not None and (role == "predictions" or _is_paletted_mask(raster, levels)):
        encoding, reason = "levels", "has a palette of black, white and gray"
    if reason and role not in ("labels", "predictions"):  # network.kind describes predictions
        record_assumption(f"{role}_encoding", encoding, f"the {role} image {reason}")
    return encoding


def get_coverage(raster: Raster) -> Array:
    """Return how much of each pixel a mask covers: its alpha if it is a cut-out, or else its brightest channel."""
    if raster.alpha is not None and _is_cutout(raster):
        return raster.alpha
    levels = raster.values.max(-1)
    return np.where(raster._replace(sentinels=()).find_missing().all(-1), levels.dtype.type(0), levels)


def threshold_coverage(raster: Raster) -> Mask:
    coverage = get_coverage(raster)
    return np.asarray(coverage > max(coverage.max(), MIN_LOSSY_WHITE * raster.metadata.is_lossy) / 2)


def get_gray_levels(raster: Raster) -> Array | None:
    """Return the first channel if all channels are equal, and otherwise None."""
    first = raster.values[..., 0]
    return first if all((channel == first).all() for channel in np.moveaxis(raster.values, -1, 0)[1:]) else None


def has_transparency(raster: Raster) -> bool:
    return raster.alpha is not None and not (raster.alpha == raster.alpha.max()).all()


def _is_cutout(raster: Raster) -> bool:
    """Return whether alpha outlines the object, since the visible pixels are one color or a photo, and not labels."""
    if raster.alpha is None or not has_transparency(raster):
        return False
    if raster.indices is not None or not raster.values.any():  # a transparent index is a label like any other
        return not raster.values.any()
    colors = np.unique_values(raster.values[raster.alpha > raster.alpha.max() / 2].sum(-1))
    is_uniform = len(colors) == 1 and (raster.is_color or not np.ptp(raster.values))
    return is_uniform or len(colors) > (MAX_ID_LEVELS if raster.values.itemsize == 1 else 256)


def _is_soft_mask(raster: Raster, levels: Array | None) -> bool:
    """Return whether `raster` is one color on black, apart from compression artifacts or ramps between the two."""
    if raster.metadata.is_lossy:
        coverage = get_coverage(raster)
        colors = raster.values[coverage > max(coverage.max(), MIN_LOSSY_WHITE) / 4].astype(np.float32)
        return not colors.size or bool((abs(colors - np.median(colors, 0)).max(1) < coverage.max() / 4).mean() > 0.75)
    if levels is None or levels.dtype == bool or raster.metadata.geometry or levels.min() != 0:
        return False
    white = levels.max()
    is_gray = (levels > 0) & (levels < white)
    if not (0 < white <= 1 or white >= 128) or len(np.unique_values(levels[is_gray])) < MAX_ID_LEVELS:
        return False
    is_ramp = (np.roll(levels, 1, -1) != levels) | (np.roll(levels, 1, -2) != levels)  # labels form plateaus
    return bool(is_ramp[is_gray].mean() > 0.5 and (levels > 0.9 * white).sum() > (levels > 0.1 * white).sum() / 4)


def _is_paletted_mask(raster: Raster, levels: Array) -> bool:
    """Detect a mask or trimap, whose indices are arbitrary. In PASCAL VOC, level 128 is instead class 7's color."""
    if raster.indices is None or not np.isin(levels, (0, 128, 255)).all() or levels.max() != 255:
        return False
    return bool(raster.indices.max() <= 2 or np.array_equal(raster.indices, levels) or not (levels == 128).any())


def _are_scribble_ids(ids: Array, raster: Raster, image: Array) -> bool:
    """Return whether `ids` are labels with 0 for unmarked, and not antialiased strokes, `image` or a nonzero canvas."""
    if raster.alpha is not None:
        has_black_strokes = (raster.alpha[ids == 0] > 0).any() and not raster.alpha.all()
        if has_black_strokes or ids[raster.alpha == 0].any():
            return False
    values, counts = np.unique(ids[ids != 0], return_counts=True)
    zero_count = ids.size - counts.sum()
    has_black_pixels = zero_count and (raster.palette is None or not raster.palette[0].any())
    is_zero_unmarked = zero_count >= counts.max(initial=0) or (has_black_pixels and counts.max() < 0.8 * ids.size)
    if len(values) <= 2:
        return bool(is_zero_unmarked or (values.max(initial=0) < MAX_ID_LEVELS and raster.palette is None))
    # Strokes of different ids seldom touch, whereas the levels of a continuous-tone image always do.
    is_edge = ids[:, 1:] != ids[:, :-1]
    contact_count = np.count_nonzero(is_edge & (ids[:, 1:] != 0) & (ids[:, :-1] != 0))
    if not is_zero_unmarked or contact_count > 0.4 * np.count_nonzero(is_edge):
        return False
    copied_fraction = (compute_color_distance(to_rgb(raster.values), to_rgb(image)) == 0).mean()
    is_drawn_on_image = copied_fraction > 0.5 and zero_count / ids.size < 0.5
    return not is_drawn_on_image
