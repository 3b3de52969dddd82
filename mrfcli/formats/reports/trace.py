"""Energy and lower bound over time, as CSV or as a PNG plot."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mrfcli.energy.solution import TracePoint
from mrfcli.formats.images.writer import encode_raster
from mrfcli.imaging.raster import make_raster

PLOT_SIZE = (900, 540)
LEFT, TOP, RIGHT, BOTTOM = 120, 50, 860, 480  # the plot area
CURVE_COLORS = {"energy": (200, 60, 40), "lower_bound": (30, 100, 200)}


def encode_trace(path: Path, trace: Sequence[TracePoint]) -> bytes:
    if path.suffix.lower() == ".png":
        return encode_raster(path, make_raster(np.asarray(_plot_trace(trace))))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([TracePoint._fields, *trace])
    return text.getvalue().encode()


def _plot_trace(trace: Sequence[TracePoint]) -> Image.Image:
    curves = {}
    for name in CURVE_COLORS:
        points = ((point.seconds, getattr(point, name)) for point in trace)
        curves[name] = [(seconds, value) for seconds, value in points if value is not None and abs(value) < np.inf]
    values = [value for curve in curves.values() for _, value in curve]
    min_value = min(values)
    value_range = (max(values) - min_value) or 1
    duration = trace[-1].seconds or 1
    image = Image.new("RGB", PLOT_SIZE, "white")
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(14)

    def to_pixel(seconds: float, value: float) -> tuple[float, float]:
        return LEFT + (RIGHT - LEFT) * seconds / duration, BOTTOM - (BOTTOM - TOP) * (value - min_value) / value_range

    for fraction in np.linspace(0, 1, 5).tolist():
        x, y = to_pixel(fraction * duration, min_value + fraction * value_range)
        draw.line([(LEFT, y), (RIGHT, y)], "lightgray")
        draw.line([(x, TOP), (x, BOTTOM)], "lightgray")
        draw.text((LEFT - 8, y), f"{min_value + fraction * value_range:,.8g}", "black", font, "rm")
        draw.text((x, BOTTOM + 8), f"{fraction * duration:.3g} s", "black", font, "mt")
    for index, (name, curve) in enumerate(curves.items()):
        draw.text((LEFT + 120 * index, TOP - 28), name.replace("_", " "), CURVE_COLORS[name], font)
        if curve:  # not every solver has a lower bound
            draw.line([to_pixel(*point) for point in curve], CURVE_COLORS[name], 2)
            draw.circle(to_pixel(*curve[-1]), 4, CURVE_COLORS[name])
    return image
