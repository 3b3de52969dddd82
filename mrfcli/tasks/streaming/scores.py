"""Read a classifier's output window by window. Its format and its statistics are inferred once, from the sample."""

import math
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Array, Shape
from mrfcli.errors import InputError, Option
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.windows import WindowedRaster
from mrfcli.runtime.tiling import Region
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.lattice import Lattice
from mrfcli.tasks.segment.networks.parsing import list_class_ids, parse_values
from mrfcli.tasks.segment.networks.scores import ClassScores
from mrfcli.tasks.segment.networks.statistics import ScoreStatistics, measure_peak_margins, measure_scores
from mrfcli.tasks.streaming.plan import collect_sample, get_frame_shape


class ScoreSource(NamedTuple):
    """The last axes of `source` are spatial. The others, unless they are the image's time axes, are labels."""

    source: WindowedRaster
    image: Raster

    @property
    def shape(self) -> Shape:
        return self.source.header.shape[-self.image.spatial_ndim :]

    @property
    def time_ndim(self) -> int:
        time_shape = self.image.shape[: -len(self.shape)]
        return len(time_shape) * (self.source.header.shape[: -len(self.shape)][: len(time_shape)] == time_shape)

    @property
    def channel_count(self) -> int:
        header = self.source.header
        return math.prod(header.values.shape[self.time_ndim :]) // math.prod(self.shape) + (header.alpha is not None)

    def read_cells(self, frame: Region, cells: Region) -> Array:
        """Return the (..., L) values of `cells`, with NaN for nodata."""
        label_axes = self.source.header.shape[self.time_ndim : -len(cells)]
        window = self.source.read_window((*frame[: self.time_ndim], *(slice(0, size) for size in label_axes), *cells))
        values = window.values if window.indices is None else window.indices[..., None]
        values = values if window.alpha is None else np.concatenate([values, window.alpha[..., None]], -1)
        if (nodata := window._replace(alpha=None, sentinels=()).find_nodata()).any():
            values = np.where(nodata.all(-1, keepdims=True), np.float32("nan"), values)
        spatial_shape = window.shape[-len(cells) :]
        return np.moveaxis(values.reshape(-1, *spatial_shape, values.shape[-1]), 0, -2).reshape(*spatial_shape, -1)

    def align_window(self, window: Region) -> tuple[Region, Region]:
        """Return the cells that cover the pixels `window`, and the pixels that those cells cover."""
        cells, pixels = [], []
        for part, count, length in zip(window, self.shape, get_frame_shape(self.image), strict=True):
            cells.append(span := slice(part.start * count // length, -(-part.stop * count // length)))
            pixels.append(slice(round(span.start * length / count), round(span.stop * length / count)))
        return tuple(cells), tuple(pixels)


class ScoreModel(NamedTuple):
    template: ClassScores  # with no values
    statistics: ScoreStatistics

    def parse_window(self, values: Array, config: SegmentConfig) -> tuple[ClassScores, ScoreStatistics]:
        """A label that the sample lacks is added, or is kept from being pruned."""
        for convert in self.template.conversions:
            values = convert(values)
        scores = self.template._replace(values=values)
        if scores.kind == "classes":
            scores = scores._replace(ids=tuple(sorted({*scores.ids, *list_class_ids(values)})))
        scores = _add_biases(scores, config)
        peaks, shared = measure_peak_margins(scores), np.searchsorted(scores.ids, self.template.ids)
        peaks[shared] = np.maximum(peaks[shared], self.statistics.peak_margins)
        return scores, self.statistics._replace(peak_margins=peaks)


def _add_biases(scores: ClassScores, config: SegmentConfig) -> ClassScores:
    biases = config.dense.class_bias
    return scores._replace(biases=scores.expand_per_label(biases, 0, "dense.class_bias")) if biases else scores


def estimate_score_model(source: ScoreSource, frame: Region, config: SegmentConfig) -> ScoreModel:
    header, network = source.source.header, config.network
    cell_shape = np.divide(get_frame_shape(source.image), source.shape)
    is_proportional = np.ptp(cell_shape) * min(source.shape) <= 2 * cell_shape.max() or network.padding == "none"
    if (
        cell_shape.min() < 1
        or not is_proportional
        or network.padding in ("end", "center")
        or network.axis_order == "reversed"
    ):
        raise InputError(
            t"the probabilities have the shape {header.values.shape}; in tiles they need the image's axis order and "
            t"proportions, or {Option('network.padding', 'none')} if they were stretched"
        )

    def read_tile(cells: Region) -> Array | None:
        values = source.read_cells(frame, cells)
        return None if np.isnan(values).any(-1).all() else values

    if not (tiles := collect_sample(source.shape, 4 * source.channel_count, read_tile)):
        raise InputError("every pixel of the probabilities is nodata")
    dtype = (header.values if header.indices is None else header.indices).dtype
    scores = parse_values(np.concatenate(tiles, -3), dtype, network, header.indices is not None)
    if scores.kind == "classes" and source.channel_count > 1:
        raise InputError("in tiles, a class map must hold ids and not colors")
    shape = tuple(np.rint(cell_shape * scores.values.shape[:-1]).astype(int).tolist())
    statistics = measure_scores(
        _add_biases(scores, config), shape, Lattice.from_voxel_size(source.image.voxel_size).spacing
    )
    description = f"({', '.join(map(str, source.shape))}, L={source.channel_count})"
    return ScoreModel(scores._replace(values=np.empty(0), shape_description=description), statistics)
