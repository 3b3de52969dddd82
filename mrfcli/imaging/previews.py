"""Preview images, as (H, W, 3) uint8 arrays."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
lazy from PIL import Image, ImageDraw, ImageFont

from mrfcli.arrays import Array, Mask
from mrfcli.imaging.filters import dilate_mask, find_boundaries
from mrfcli.imaging.intensity import normalize_to_uint8
from mrfcli.imaging.raster import Raster

SLICE_VIEW_SIZE = 480  # pixels along the longest side of a volume
PANEL_MARGIN = 4
AIR_RANGE, SOFT_TISSUE_RANGE = (-1050, -850), (-160, 240)  # in Hounsfield units


def _parse_hex_colors(text: str) -> Array:
    return np.frombuffer(bytes.fromhex(text), np.uint8).reshape(-1, 3)


# Dark blue through green and yellow to red, with lightness that peaks in the middle.
_HEAT_MAP_COLORS = _parse_hex_colors("231750 3764e1 23c3dc 55f078 d7e637 fc8c23 c8280f 6e0505")
_FIRST_LABEL_COLORS = _parse_hex_colors("000000 e6194b 0082c8 3cb44b ffe119 911eb4 f58230 46f0f0")


def to_rgb(image: Array, missing: Mask | None = None) -> Array:
    """Convert the first three channels of `image`. `missing` samples are black, and CT has a soft-tissue window."""
    image = np.atleast_3d(image)[..., :3]
    if has_hounsfield_units(image):
        image = np.interp(np.nan_to_num(image), SOFT_TISSUE_RANGE, (0, 255)).round().astype(np.uint8)
    levels = normalize_to_uint8(image, missing=None if missing is None else [missing[..., :3]])[0]
    if missing is not None and missing.any():
        levels = levels * ~missing[..., :3]
    return levels[..., [0, 1, 0]] if levels.shape[2] == 2 else np.broadcast_to(levels, (*image.shape[:2], 3))


def has_hounsfield_units(image: Array) -> bool:
    """The histogram of a CT has a peak for air and one for soft tissue."""
    if image.shape[-1] > 1 or image.dtype.kind not in "if":
        return False
    bounds = (*AIR_RANGE, *SOFT_TISSUE_RANGE)
    air, between, tissue = np.histogram(image, bounds)[0] / np.diff(bounds)
    return bool(min(air, tissue) > 2 * between)


def render_heat_map(values: Array, low: float, high: float) -> Array:
    """Map `values` between `low` and `high` to colors. Non-finite values are black."""
    knots = np.linspace(0, 254, len(_HEAT_MAP_COLORS))
    colormap = np.stack([np.interp(range(256), knots, channel) for channel in _HEAT_MAP_COLORS.T], 1).astype(np.uint8)
    colormap[255] = 0
    index = ((values - np.float32(low)) * np.float32(254 / ((high - low) or 1))).clip(0, 254)
    return colormap.take(np.where(np.isfinite(values), index, 255).astype(np.uint8), 0)


def make_label_palette() -> Array:
    """Return 256 distinct colors, of which the first few have high contrast."""
    palette = (np.arange(256)[:, None] * (97, 57, 151) + (40, 120, 200)).astype(np.uint8)
    palette[: len(_FIRST_LABEL_COLORS)] = _FIRST_LABEL_COLORS
    return palette


def render_label_overlay(image: Array, labels: Array, palette: Array, untinted_label: int | None = None) -> Array:
    """Blend `image` with the color of each label except `untinted_label`, and draw the boundaries."""
    preview: Array = to_rgb(image) // 2 + (palette // 2).take(labels, 0, mode="wrap")
    if untinted_label is not None:
        preview[labels == untinted_label] = to_rgb(image)[labels == untinted_label]
    draw_outline(preview, labels, (255, 255, 255))
    return preview


def render_mask_overlay(image: Array, mask: Array) -> Array:
    """Dim `image` outside `mask`, and draw the boundary."""
    rgb = to_rgb(image)
    preview = np.where(mask[..., None], rgb, rgb // 4 + np.array([10, 20, 50], np.uint8))
    draw_outline(preview, mask, (255, 225, 25))
    return preview


def draw_outline(preview: Array, labels: Array, color: tuple[int, int, int]) -> None:
    preview[dilate_mask(find_boundaries(labels), max(labels.shape) // 1500)] = color


def extract_orthogonal_slices(array: Array, raster: Raster, point: Sequence[int]) -> Array:
    """Return a 2D view of `array`, whose first axes are those of `raster`. A series shows its middle frame.

    A volume gives three slices through `point`, side by side at their physical aspect ratio. The padding between them
    is 0, or True in a mask.
    """
    array = array[tuple(length // 2 for length in raster.shape[: -raster.spatial_ndim])]
    if not raster.is_volume:
        return np.asarray(array)
    extents = np.multiply(array.shape[:3], raster.voxel_size)
    sizes = np.maximum(np.rint(extents * (SLICE_VIEW_SIZE / extents.max())).astype(int), 1)
    indices = [np.arange(size) * length // size for size, length in zip(sizes, array.shape, strict=False)]
    order = [0, 1, 2]
    if raster.metadata.geometry:  # radiological convention: superior, anterior and the patient's right come first
        directions = raster.metadata.geometry.affine[2::-1, 2::-1] / raster.voxel_size
        order = list(max(permutations(order), key=lambda axes: abs(directions[range(3), axes]).sum()))
        for world_axis, axis in enumerate(order):
            indices[axis] = indices[axis][:: -1 if directions[world_axis, axis] > 0 else 1]
    panels = []
    for normal_axis in order:
        row_axis, column_axis = (axis for axis in order if axis != normal_axis)
        panel = array.transpose(normal_axis, row_axis, column_axis, *range(3, array.ndim))[point[normal_axis]]
        panel = panel[indices[row_axis]][:, indices[column_axis]]
        padding = sizes[order[:2]].max() - sizes[row_axis]
        margins = [(padding // 2, padding - padding // 2), (PANEL_MARGIN, PANEL_MARGIN), *[(0, 0)] * (panel.ndim - 2)]
        panels.append(np.pad(panel, margins, constant_values=array.dtype == bool))
    return np.hstack(panels)


def append_color_bar(heat_map: Array, low: float, high: float, unit: str) -> Array:
    """Return `heat_map` above a color bar that is labeled from `low` to `high`."""
    width = heat_map.shape[1]
    font_size = max(width // 60, 10)
    bar_top, text_top = font_size // 3, 5 * font_size // 3
    legend = Image.new("RGB", (width, 3 * font_size), "white")
    ramp = np.tile(np.linspace(0, 1, width), (font_size, 1))
    legend.paste(Image.fromarray(render_heat_map(ramp, 0, 1)), (0, bar_top))
    draw = ImageDraw.Draw(legend)
    font = ImageFont.load_default(font_size)
    for tick in np.linspace(0, 1, 5 if width >= 24 * font_size else 2).tolist():
        text = f"{low + tick * (high - low):.1f}" + (f" {unit}" if tick == 1 else "")
        x = tick * (width - 1)
        draw.line([(x, bar_top), (x, text_top)], "black")
        draw.text((x - tick * draw.textlength(text, font), text_top), text, "black", font)
    return np.vstack([heat_map, np.asarray(legend)])
