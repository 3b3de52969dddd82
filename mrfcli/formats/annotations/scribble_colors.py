"""Recover scribble colors from an image, despite antialiasing, translucent markers, lossy compression and dithering.

The canvas is what the strokes were drawn on: the input image, a uniform color, or None for a transparent layer.
`is_marked` holds the candidate stroke pixels. A color distance is the largest absolute difference of any channel.
"""

import numpy as np

from mrfcli.arrays import Array, Floats, Mask
from mrfcli.energy.components import label_components
from mrfcli.errors import InputError
from mrfcli.imaging.filters import blur_binomial, dilate_mask
from mrfcli.imaging.previews import to_rgb
from mrfcli.imaging.raster import Raster

MIN_CONTRAST = 40  # the color distance of a stroke from the canvas
COLOR_TOLERANCE = 30  # the color distance within one scribble color
MAX_SCRIBBLE_COLORS = 32
MIN_COMPONENT_PIXELS = 9
MINOR_COLOR_FRACTION = 0.1  # a color with less than this fraction of another's pixels may be an artifact of it
MINOR_COLOR_TOLERANCE = 75

MasksByColor = dict[tuple[int, ...], Mask]


def extract_scribble_ids(raster: Raster, image: Array, is_lossy: bool) -> tuple[Array, Array]:
    """Return (H, W) ids, numbered from 1 in descending RGB order, and their (256, 3) palette."""
    colors = to_rgb(raster.values)
    if raster.alpha is not None and np.count_nonzero(raster.alpha) < 0.9 * raster.alpha.size:
        canvas = None
        is_marked = raster.alpha > raster.alpha.max() / 2
    else:
        canvas = _estimate_canvas(colors, to_rgb(image))
        is_marked = compute_color_distance(colors, canvas) > MIN_CONTRAST
        if is_lossy:
            is_marked[is_marked] = _is_outside_canvas_range(colors, canvas, is_marked)
        elif (opacity := _estimate_marker_opacity(colors, canvas, is_marked)) < 1:
            covered = canvas[is_marked].astype(np.float32)
            colors = colors.copy()
            colors[is_marked] = np.rint(covered + (colors[is_marked] - covered) / opacity).clip(0, 255)
        elif raster.palette is not None and raster.indices is not None:
            used_palette = raster.palette[np.bincount(raster.indices.ravel(), minlength=256) > 0]
            _unmark_quantization_errors(colors, canvas, is_marked, used_palette)
    if raster.palette is not None:
        colors = _remove_dithering(colors, is_marked)
    masks = _cluster_scribble_colors(colors, canvas, is_marked)
    if is_lossy or raster.palette is not None:
        masks = _merge_artifact_colors(masks)
    ids = np.zeros(is_marked.shape, np.uint8)
    palette = np.zeros((256, 3), np.uint8)
    for scribble_id, color in enumerate(sorted(masks, reverse=True), 1):
        ids[masks[color]] = scribble_id
        palette[scribble_id] = color
    return ids, palette


def compute_color_distance(first: Array, second: Array) -> Array:
    difference = np.maximum(first, second) - np.minimum(first, second)
    return np.asarray(np.maximum(np.maximum(difference[..., 0], difference[..., 1]), difference[..., 2]))


def _find_modal_color(colors: Array) -> Array:
    bins = (colors >> 3).astype(np.int32) @ np.array([1 << 10, 1 << 5, 1], np.int32)
    return np.quantile(colors[bins == np.bincount(bins).argmax()], 0.5, 0, method="lower")


def _estimate_canvas(colors: Array, image: Array) -> Array:
    """Return `image` or a uniform canvas of the modal color, whichever is closer to `colors`."""
    uniform = np.broadcast_to(_find_modal_color(colors[::3, ::3].reshape(-1, 3)), colors.shape)
    distances = (compute_color_distance(colors[::3, ::3], canvas[::3, ::3]) for canvas in (uniform, image))
    uniform_error, image_error = (np.minimum(distance, 2 * MIN_CONTRAST).mean() for distance in distances)
    return image if image_error < uniform_error else uniform


def _is_outside_canvas_range(colors: Array, canvas: Array, is_marked: Mask) -> Mask:
    """Test each marked pixel against the range of its 3 x 3 canvas neighborhood, which lossy compression blends."""
    rows, columns = np.nonzero(is_marked)
    padded = np.pad(canvas, ((1, 1), (1, 1), (0, 0)), "edge")
    neighbors = np.stack([padded[rows + dy, columns + dx] for dy, dx in np.ndindex(3, 3)])
    marked_colors = colors[is_marked]
    return compute_color_distance(marked_colors, marked_colors.clip(neighbors.min(0), neighbors.max(0))) > MIN_CONTRAST


def _estimate_marker_opacity(colors: Array, canvas: Array, is_marked: Mask) -> float:
    """Return less than 1 if the gradients within the strokes are a constant fraction of the canvas's."""
    rows, columns = np.nonzero(is_marked[:, 1:] & is_marked[:, :-1])
    observed, original = (rgb[rows, columns + 1].astype(np.int16) - rgb[rows, columns] for rgb in (colors, canvas))
    if np.count_nonzero(is_textured := abs(original) >= 6) < 20:
        return 1.0
    transmittance = float(np.median(observed[is_textured] / original[is_textured]))
    is_inlier = abs(observed - transmittance * original)[is_textured] <= 1.5
    return 1 - transmittance if 0.1 < transmittance < 0.8 and is_inlier.mean() > 0.3 else 1.0


def _unmark_quantization_errors(colors: Array, canvas: Array, is_marked: Mask, palette: Array) -> None:
    """Clear `is_marked` where `palette` explains the contrast. Dithering errors are isolated; strokes are connected."""

    def compute_excess_contrast(index: Mask | tuple[slice, ...]) -> Array:
        covered = canvas[index].reshape(-1, 3)
        quantization_error = np.full(len(covered), 255, np.uint8)
        for entry in palette:
            np.minimum(quantization_error, compute_color_distance(covered, entry), out=quantization_error)
        return np.asarray(compute_color_distance(colors[index].reshape(-1, 3), covered) - quantization_error)

    sample = (slice(None, None, 1 + max(is_marked.shape) // 150),) * 2
    dither_amplitude = float(np.quantile(compute_excess_contrast(sample), 0.7))
    excess = compute_excess_contrast(is_marked)
    is_marked[is_marked] = is_kept = excess > MIN_CONTRAST + 1.5 * dither_amplitude
    components = label_components(is_marked, diagonal=True)[0][is_marked]
    strong_counts = np.bincount(components, excess[is_kept] > 1.5 * (MIN_CONTRAST + dither_amplitude), minlength=1)
    if (compute_color_distance(colors[sample], canvas[sample]) > 0).mean() > 0.5:  # the canvas itself is quantized
        is_marked[is_marked] = strong_counts[components] >= MIN_COMPONENT_PIXELS


def _remove_dithering(colors: Array, is_marked: Mask) -> Array:
    """Replace dithered strokes by their local mean, which is the color that the palette lacked."""
    is_pair = is_marked[:, 1:] & is_marked[:, :-1]
    gradients = compute_color_distance(colors[:, 1:][is_pair], colors[:, :-1][is_pair])
    if not gradients.size or (gradients > COLOR_TOLERANCE).mean() < 0.05:
        return colors
    sums = blur_binomial(colors * is_marked[..., None].astype(np.float32), 8)[is_marked]
    result = colors.copy()
    result[is_marked] = np.rint(sums / blur_binomial(is_marked, 8)[is_marked, None])
    return result


def _cluster_scribble_colors(colors: Array, canvas: Array | None, is_marked: Mask) -> MasksByColor:
    """Repeatedly assign the modal color of the remaining stroke cores, with its antialiased edges, to a new mask."""
    components = label_components(is_marked, diagonal=True)[0][is_marked]
    colors = colors[is_marked]  # from here on, arrays have one entry per marked pixel
    covered = None if canvas is None else canvas[is_marked]
    contrast = np.full(len(colors), 255, np.uint8) if covered is None else compute_color_distance(colors, covered)
    max_contrast = np.zeros(components.max(initial=0) + 1, np.uint8)
    np.maximum.at(max_contrast, components, contrast)
    is_noise = (np.bincount(components, minlength=1) < MIN_COMPONENT_PIXELS) & (max_contrast < 2 * MIN_CONTRAST)
    remaining = ~is_noise[components]
    masks: MasksByColor = {}
    while np.count_nonzero(remaining) > (0.002 * len(colors) if masks else 0):
        if len(masks) == MAX_SCRIBBLE_COLORS:
            remedy = "draw opaque strokes on a transparent layer or on an unchanged copy of the image"
            raise InputError(f"has more than {MAX_SCRIBBLE_COLORS} colors; {remedy}")
        is_core = remaining & (contrast >= 0.85 * max_contrast[components])
        color = _find_modal_color(colors[is_core if is_core.any() else remaining])
        is_solid = remaining & (compute_color_distance(colors, color) <= COLOR_TOLERANCE)
        opacity = is_solid.astype(float)
        if covered is not None:
            is_connected = remaining & np.isin(components, components[is_solid])
            opacity = np.where(is_connected, _estimate_blend_opacity(colors, covered, color), 0)
        masks[tuple(color.tolist())] = mask = np.zeros_like(is_marked)
        mask[is_marked] = is_solid | (opacity > 0.5)
        remaining &= ~is_solid & (opacity == 0)
        is_fringe = remaining & dilate_mask(mask, 3)[is_marked]  # JPEG ringing, or an adjacent stroke
        if is_fringe.any() and not _is_separate_stroke(colors[is_fringe], np.count_nonzero(is_solid)):
            remaining &= ~is_fringe
    return masks


def _estimate_blend_opacity(colors: Array, covered: Array, stroke_color: Array) -> Floats:
    """Return the opacity at which `stroke_color` over `covered` gives `colors`, or 0 where no blend fits."""
    direction: Floats = stroke_color - covered.astype(np.float32)
    observed = colors - covered.astype(np.float32)
    opacity = ((observed * direction).sum(1) / np.maximum((direction * direction).sum(1), 1)).clip(0, 1)
    return np.where(abs(observed - opacity[:, None] * direction).max(1) <= COLOR_TOLERANCE, opacity, 0)


def _is_separate_stroke(colors: Array, neighbor_area: int | np.integer) -> bool:
    modal_count = np.count_nonzero(compute_color_distance(colors, _find_modal_color(colors)) == 0)
    return bool(modal_count > 0.8 * len(colors) and modal_count > 0.2 * neighbor_area)


def _merge_artifact_colors(masks: MasksByColor) -> MasksByColor:
    """Merge similar colors into the most frequent, and drop a minor color that mostly borders a major one."""
    merged: MasksByColor = {}
    for color, mask in sorted(masks.items(), key=lambda item: -np.count_nonzero(item[1])):
        area = np.count_nonzero(mask)
        major_colors = [other for other in merged if area < MINOR_COLOR_FRACTION * np.count_nonzero(merged[other])]
        for other in merged:
            tolerance = MINOR_COLOR_TOLERANCE if other in major_colors else 1.5 * COLOR_TOLERANCE
            if compute_color_distance(np.array(other), np.array(color)) <= tolerance:
                merged[other] |= mask
                break
        else:
            if not any(dilate_mask(merged[other], 4)[mask].mean() > 0.6 for other in major_colors):
                merged[color] = mask
    return merged
