"""The cut-out: the segmented object on a transparent background."""

import numpy as np

from mrfcli.arrays import Array, Mask
from mrfcli.errors import InputError
from mrfcli.imaging.filters import find_border_label
from mrfcli.imaging.intensity import infer_white_level
from mrfcli.imaging.raster import Raster
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.inputs import FREE, SegmentInputs, SegmentProblem
from mrfcli.tasks.segment.pipeline import Segmentation
lazy from mrfcli.tasks.segment.matting.alpha import estimate_mattes
lazy from mrfcli.tasks.segment.matting.sampling import UNKNOWN


def select_object_mask(segmentation: Segmentation, inputs: SegmentInputs, config: SegmentConfig) -> Mask:
    """Return the object's pixels. If no label denotes the object, it is all but the most frequent border label."""
    labels, problem = segmentation.result.array, segmentation.problem
    is_multiclass = problem.is_clustering or (problem.probabilities is not None and len(problem.ids) > 2)
    if problem.is_mask:
        is_object = labels == problem.ids[-1]
    elif (name := config.strokes.object) is not None:
        if (object_id := inputs.make_scribble_set(problem.ids).find_id(name)) not in problem.ids:
            raise InputError(f"strokes.object is {name}, but the labels are {', '.join(map(str, problem.ids))}")
        is_object = labels == object_id
    elif config.box or config.instances:
        is_object = labels > 0
    elif inputs.has_color_ids or is_multiclass or 1 not in problem.ids:
        is_object = labels != find_border_label(labels)
    else:
        is_object = labels == 1
    return np.asarray(is_object & ~segmentation.nodata)


def ensure_alpha(image: Raster) -> Raster:
    """Add an opaque alpha channel to `image` if it has none."""
    if image.alpha is not None:
        return image
    values = image.values * np.uint8(255) if image.values.dtype == bool else image.values
    white_level = infer_white_level(values[:0] if values.dtype.kind == "u" else values[~image.find_missing()])
    white_level = min(white_level, np.iinfo(values.dtype).max) if values.dtype.kind in "iu" else white_level
    alpha = np.broadcast_to(values.dtype.type(white_level), image.shape)
    metadata = image.metadata._replace(nodata=None)  # nodata becomes transparent instead
    return image.with_values(values, alpha)._replace(metadata=metadata)


def make_cutout(image: Raster, segmentation: Segmentation, inputs: SegmentInputs, config: SegmentConfig) -> Array:
    """Return `image` with alpha last. Colors outside the object are zeroed, so dropping alpha cannot reveal them."""
    assert image.alpha is not None
    mask = select_object_mask(segmentation, inputs, config)
    nodata = segmentation.nodata
    cutout = np.zeros((*mask.shape, image.values.shape[-1] + 1), image.values.dtype)
    for channel, plane in enumerate((*np.moveaxis(image.values, -1, 0), image.alpha)):
        np.copyto(cutout[..., channel], plane, where=mask)
    if config.soft_edge and _is_photo(image):
        white_level = infer_white_level(image.values[:0] if cutout.dtype.kind == "u" else image.values[~nodata])
        trimap = _make_trimap(segmentation.problem, mask) if config.edge_width is None else None
        mattes = estimate_mattes(image.values, white_level, mask, ~nodata, config.edge_width, trimap)
        for pixels, alpha, colors in mattes:
            values = np.column_stack([colors, alpha * image.alpha[pixels]]) * (alpha > 0)[:, None]
            cutout[pixels] = np.rint(values).clip(0, white_level) if cutout.dtype.kind == "u" else values
    return cutout


def _make_trimap(problem: SegmentProblem, mask: Mask) -> Array | None:
    """Return the user's trimap with the scribbles and the nodata known, or None in other modes."""
    if problem.mode != "trimap":
        return None
    is_unknown = problem.region_labels == FREE
    if problem.scribble_labels is not None:
        is_unknown &= problem.scribble_labels == FREE
    return np.where(is_unknown, np.int8(UNKNOWN), mask)


def _is_photo(image: Raster) -> bool:
    """Return False for maps, scans and micrographs, whose values are measurements that matting must not change."""
    metadata = image.metadata
    is_measurement = metadata.geo_tags or metadata.imagej or metadata.ome or metadata.geometry
    channel_count, dtype_codes = (3, "BHfd") if image.is_color else (1, "B")  # deeper gray comes from an instrument
    has_photo_format = image.values.shape[-1] == channel_count and image.values.dtype.char in dtype_codes
    return has_photo_format and not (image.is_stack or is_measurement)


def make_cutout_raster(image: Raster, cutout: Array) -> Raster:
    """Give `cutout` the metadata of `image`. A GeoTIFF also gets a mask, as GDAL reads alpha only in some dtypes."""
    masked = np.broadcast_to(cutout[..., -1:] == 0, image.values.shape) if image.metadata.geo_tags else None
    return image.with_values(cutout[..., :-1], cutout[..., -1])._replace(masked=masked)
