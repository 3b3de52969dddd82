"""Prepare two rasters for matching: convert and align them, and compute their descriptors and sparse matches."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from mrfcli.arrays import Array, Floats, Mask, ensure_contiguous
from mrfcli.assumptions import record_assumption
from mrfcli.errors import InputError, Message, Option
from mrfcli.formats.calibration.reader import StereoRig
from mrfcli.imaging.filters import dilate_mask
from mrfcli.imaging.intensity import compute_robust_range, normalize_to_uint8, to_gray
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.resampling import downsample
from mrfcli.imaging.warping import make_warp_map, warp_image
from mrfcli.jit import kernel
from mrfcli.runtime.memory import MemoryEstimate, check_estimate
from mrfcli.runtime.threads import map_parallel
from mrfcli.tasks.stereo.alignment import Misalignment, PointMatches, estimate_misalignment, find_point_matches
from mrfcli.tasks.stereo.config import MAX_DISPARITIES, StereoConfig
from mrfcli.tasks.stereo.matching.descriptors import CHECKERBOARD_WINDOW, NODATA, SQUARE_WINDOW, compute_census
from mrfcli.tasks.stereo.matching.sparse import SparseMatches, find_sparse_matches
from mrfcli.tasks.stereo.memory import estimate_memory
from mrfcli.tasks.stereo.rectification import choose_rig, rectify_views

MIN_MISALIGNMENT = 0.7  # rows; correcting less gains no more than resampling loses
MAX_MISALIGNMENT_FRACTION = 0.02  # of the longer side; a larger correction gets a warning
MAX_BLACK_LEVEL = 1


class StereoLevel(NamedTuple):
    """Both views at one resolution, the left one first."""

    factor: int  # of the downsampling
    images: Sequence[Array]  # (H, W, C), from 0 to 255
    nodata: Sequence[Mask]  # the pixels that are excluded from matching; empty if there are none
    descriptors: Sequence[Array]  # census
    gray_images: Sequence[Floats]

    def downsample(self, factor: int) -> StereoLevel:
        """Return a coarser level. It has less noise, so its census window can be wider at the same error from slant."""
        images = map_parallel(lambda image: downsample(image, factor), self.images)
        return _build_level(factor, images, [downsample(mask, factor) > 0 for mask in self.nodata], CHECKERBOARD_WINDOW)


class StereoPair(NamedTuple):
    left: Raster  # rectified
    rig: StereoRig | None
    full: StereoLevel
    get_coarse_level: Callable[[int], StereoLevel]  # by its factor; computed on the first call, as is the next field
    get_sparse_matches: Callable[[], SparseMatches]
    missing: Mask | None  # the nodata of the left input, which gets no disparity
    given_range: tuple[int, int] | None  # by the config or the calibration
    disparity_range: tuple[int, int]  # inclusive
    memory: MemoryEstimate
    details: dict[str, Any]  # for the report
    warnings: list[str | Message]


class LoadedViews(NamedTuple):
    left: Raster
    level: StereoLevel
    missing: Mask | None
    matches: PointMatches | None


def split_side_by_side(raster: Raster) -> tuple[Raster, Raster]:
    width = raster.shape[-1] // 2
    if raster.is_stack or not width:
        raise InputError(t"{Option('side_by_side')} needs one image that contains both views")
    left = raster.map_arrays(lambda array: array[:, :width].copy())
    return left, raster.map_arrays(lambda array: array[:, -width:].copy())


def prepare_pair(
    rasters: Sequence[Raster], config: StereoConfig, rigs: Mapping[str | None, StereoRig] | None = None
) -> StereoPair:
    """`rigs` are the readings of the calibration, if there is one."""
    if rasters[0].is_stack or rasters[1].is_stack:
        raise InputError("each view must be a single image, not a stack")
    shape = rasters[0].shape
    if rasters[1].shape != shape:
        raise InputError(f"the views differ in size: {shape} and {rasters[1].shape}")
    memory = estimate_memory(structs.replace(config, side_by_side=False), rasters[0].size)
    check_estimate(memory)
    load_views = lru_cache(1)(lambda rectifiers: _load_views(rectify_views(rasters, rectifiers), config))
    rig = choose_rig(rigs, config, shape, lambda rectifiers: load_views(rectifiers).matches) if rigs else None
    left, full, missing, matches = load_views(rig.rectifiers if rig else ())
    details: dict[str, Any] = {}
    if rig and rig.camera:
        unit = config.unit or rig.millimeters_per_unit
        details = {"camera": rig.camera._asdict() | ({"unit": unit} if unit else {}), "rectified": bool(rig.rectifiers)}
    warnings: list[str | Message] = []
    if (misalignment := matches and estimate_misalignment(matches, shape)) and _is_significant(misalignment, config):
        if config.align:
            full = _align_right_view(full, misalignment)
            details["alignment"] = misalignment.to_report()
        if misalignment.max_offset > (MAX_MISALIGNMENT_FRACTION * max(shape) if config.align else 2):
            warnings.append(_format_misalignment_warning(misalignment.max_offset, config.align, rig is not None))
    get_level = cache(full.downsample)
    get_matches = cache(lambda: find_sparse_matches([(1, full.descriptors), (2, get_level(2).descriptors)]))
    limits = rig.disparity_range if rig else None
    disparity_range = config.disparities or _choose_range(limits, get_matches, shape[1])
    given_range = disparity_range if config.disparities or limits else None
    return StereoPair(
        left, rig, full, get_level, get_matches, missing, given_range, disparity_range, memory, details, warnings
    )


def _load_views(rasters: Sequence[Raster], config: StereoConfig) -> LoadedViews:
    images, missing = _convert_to_uint8(rasters)
    level = _build_level(1, *_mask_borders(images, missing, config.nodata is None), SQUARE_WINDOW)
    matches = find_point_matches(level.gray_images, level.descriptors)
    return LoadedViews(rasters[0], level, missing[0] if missing else None, matches)


def _is_significant(misalignment: Misalignment, config: StereoConfig) -> bool:
    """Where speed matters, and the coarse level may suffice, an offset in the corners alone is tolerated."""
    return (misalignment.max_offset if config.resolution == "full" else misalignment.mean_offset) >= MIN_MISALIGNMENT


def _choose_range(
    limits: tuple[int, int] | None, get_matches: Callable[[], SparseMatches], width: int
) -> tuple[int, int]:
    """Return a calibration's `limits`. If they exceed half the `width`, as in ETH3D, they only clip the estimate."""
    if limits is None or 2 * limits[1] >= width:
        estimate = get_matches().estimate_range() or (0, min(width // 4, 255))
        return tuple(np.clip(estimate, *limits).tolist()) if limits else estimate
    if limits[1] - limits[0] >= MAX_DISPARITIES:
        raise InputError(t"the calibration's range is wider than {MAX_DISPARITIES}; give {Option('disparities')}")
    return limits


def _format_misalignment_warning(offset: float, is_corrected: bool, is_calibrated: bool) -> Message:
    correction = "; a shift and a rotation were corrected" if is_corrected else ""
    problem = f"matches lie up to {offset:.0f} rows apart, so the pair is not rectified{correction}"
    if is_calibrated:
        return Message(f"{problem}, but the rig may have moved, or the calibration may be for another rig")
    return Message(t"{problem}, but only {Option('calib')} can correct lens distortion")


def _convert_to_uint8(rasters: Sequence[Raster]) -> tuple[list[Array], list[Mask]]:
    """Return uint8 images, both gray or both color, and their nodata masks, or [] if no pixel is nodata."""
    missing = [raster.find_missing() for raster in rasters]
    images = [raster.values for raster in rasters]
    if any(image.dtype != np.uint8 for image in images):
        images = normalize_to_uint8(*_equalize_ranges(images, missing), missing=missing)
    if images[0].shape != images[1].shape or images[0].shape[2] not in (1, 3):
        images = [np.rint(to_gray(image))[..., None].astype(np.uint8) for image in images]
    nodata = (
        [reduce(np.logical_or, np.moveaxis(mask, 2, 0)) for mask in missing]
        if any(mask.any() for mask in missing)
        else []
    )
    if any(mask.all() for mask in nodata):
        raise InputError("every pixel of a view is nodata or transparent")
    return images, nodata


def _equalize_ranges(images: Sequence[Array], missing: Sequence[Mask]) -> Sequence[Array]:
    """Map the right view onto the left one's range if they differ as bit depths do, such as 12 and 16 in uint16."""
    (low, high), (right_low, right_high) = map(compute_robust_range, images, missing, strict=True)
    if not (low < high and right_low < right_high) or 0.5 < (gain := (high - low) / (right_high - right_low)) < 2:
        return images
    return [images[0].astype(np.float32), ((images[1].astype(np.float64) - right_low) * gain + low).astype(np.float32)]


def _mask_borders(
    images: Sequence[Array], missing: Sequence[Mask], infers_borders: bool
) -> tuple[Sequence[Array], Sequence[Mask]]:
    """Return `images` with their `missing` pixels and black borders filled in, and the masks of those pixels."""
    nodata = list(missing or np.zeros((2, *images[0].shape[:2]), bool))
    for side, image in enumerate(images):
        if infers_borders and (border := _find_black_border(image, nodata[side])) is not None:
            record_assumption("nodata", 0, "a view has a solid black border, as rectification leaves")
            nodata[side] = nodata[side] | border
    if any(mask.all() for mask in nodata):
        nodata = list(missing)
    if not any(mask.any() for mask in nodata):
        return images, []
    return map_parallel(lambda side: _fill_nodata(images[side], nodata[side]), (0, 1)), nodata


def _find_black_border(image: Array, nodata: Mask) -> Mask | None:
    """Return the margin that rectification leaves: solid black that starts at an edge, and its blended pixels."""
    edges = np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]
    if np.concatenate([(image[edge].max(1) <= MAX_BLACK_LEVEL) & ~nodata[edge] for edge in edges]).mean() < 0.03:
        return None
    border = np.zeros(image.shape[:2], bool)
    has_content = np.logical_or.reduce([image[..., channel] > MAX_BLACK_LEVEL for channel in range(image.shape[2])])
    is_solid_black = ~dilate_mask(has_content, 1)
    for rotation in range(4):
        np.rot90(border, rotation)[...] |= np.logical_and.accumulate(np.rot90(is_solid_black, rotation), 1)
    return dilate_mask(border, 2) if border.any() and not border.all() else None


def _fill_nodata(image: Array, nodata: Mask) -> Array:
    """Repeat the adjacent data of each row into `nodata`, so that its boundary is not matched as an edge."""
    filled = image.copy()
    repeat_adjacent_pixels(ensure_contiguous(nodata), filled)
    return filled


@kernel
def repeat_adjacent_pixels(nodata: Mask, image: Array) -> None:
    height, width, channel_count = image.shape
    for y in range(height):
        source = 0
        while source < width - 1 and nodata[y, source]:
            source += 1
        for x in range(width):
            if not nodata[y, x]:
                source = x
                continue
            for channel in range(channel_count):
                image[y, x, channel] = image[y, source, channel]


def _to_gray(image: Array) -> Floats:
    return to_gray(image) if image.shape[2] > 1 else image[..., 0].astype(np.float32)


def _build_level(factor: int, images: Sequence[Array], nodata: Sequence[Mask], window: Array) -> StereoLevel:
    gray_images = map_parallel(_to_gray, images)
    descriptors = map_parallel(lambda gray: compute_census(gray, window), gray_images)
    for census, mask in zip(descriptors, nodata, strict=False):
        census[mask] = NODATA
    return StereoLevel(factor, images, nodata, descriptors, gray_images)


def _align_right_view(level: StereoLevel, misalignment: Misalignment) -> StereoLevel:
    left_nodata, right_nodata = level.nodata or (np.zeros(misalignment.shape, bool), None)
    right, right_nodata = warp_image(
        level.images[1], right_nodata, make_warp_map(misalignment.shape, misalignment.map_coordinates)
    )
    return _build_level(1, [level.images[0], right], [left_nodata, right_nodata], SQUARE_WINDOW)
