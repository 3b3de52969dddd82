"""Streamed `segment --instances`, in which an object that crosses tiles gets one id.

Each tile numbers its objects from 1. For an object that continues across a side of its core, it records a link: one
pixel of the object beyond that side. Two objects are joined if each one's link lies in the other.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mrfcli.arrays import Array, Shape
from mrfcli.energy.grid import make_full_region
from mrfcli.energy.solution import EMPTY_SOLUTION
from mrfcli.errors import InputError, Option
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.windows import make_placeholder
from mrfcli.runtime.tiling import Region, Tile, iterate_blocks
from mrfcli.tasks.result import TaskResult
from mrfcli.tasks.segment.inputs import SegmentInputs, find_nodata_pixels
from mrfcli.tasks.segment.lattice import Lattice
from mrfcli.tasks.segment.memory import estimate_memory
from mrfcli.tasks.segment.modes.instances import label_instances
from mrfcli.tasks.segment.pipeline import Segmentation
from mrfcli.tasks.streaming import plan
from mrfcli.tasks.streaming.plan import Inputs
from mrfcli.tasks.streaming.scores import ScoreModel, estimate_score_model
from mrfcli.tasks.streaming.segment import StreamedSegment, get_score_source, read_scribbles

HALOS = {2: 64, 3: 16}  # without `instance_radius`
HALO_RADII = 6
SCAN_SHAPE = (16, 512, 512)


class SharedInstanceModel(NamedTuple):
    scores: ScoreModel | None
    keeps_ids: bool  # the markers have distinct ids, so tiles agree without joining


class StreamedInstances(StreamedSegment):
    def make_output_header(self, inputs: Inputs) -> Raster:
        header = inputs["image"].header
        return header.make_scalar_map(make_placeholder(header.shape, np.uint32))

    def _convert_frame(self, inputs: Inputs, segmentation: Segmentation) -> tuple[Raster, TaskResult]:
        return Raster(segmentation.result.array.astype(np.uint32)[..., None]), segmentation.result

    def estimate_model(self, inputs: Inputs, frame: Region) -> tuple[SharedInstanceModel, Shape]:
        header, radius, source = inputs["image"].header, self.config.instance_radius, get_score_source(inputs)
        shape, marker_ids = plan.get_frame_shape(header), {0}
        if not source and "scribbles" not in inputs:
            raise InputError(
                t"{Option('instances')} needs {Option('probabilities')}, or markers in {Option('scribbles')}"
            )
        for block in iterate_blocks(make_full_region(shape), SCAN_SHAPE[-len(shape) :]):
            if len(marker_ids) > 2 or (markers := read_scribbles(inputs, frame, block)) is None:
                break
            marker_ids.update(np.unique(markers).tolist())
        model = SharedInstanceModel(
            estimate_score_model(source, frame, self.config) if source else None, len(marker_ids) > 2
        )
        halo = HALO_RADII * radius if radius else HALOS[len(shape)]
        return model, Lattice.from_voxel_size(header.voxel_size).to_pixel_counts(halo)

    def count_window_bytes(self, inputs: Inputs, shape: Shape) -> float:
        size = inputs["image"].header.size._replace(height=math.prod(shape), width=1, slice_count=1, depth=1)
        estimate = estimate_memory(self.config, size, 2, 0, int(2 * self._count_input_bytes(inputs) * size.pixel_count))
        return estimate.task_bytes + estimate.solver_bytes

    def solve_tile(self, inputs: Inputs, frame: Region, model: Any, tile: Tile) -> tuple[Raster, TaskResult]:
        given = SegmentInputs()
        if source := get_score_source(inputs):
            cells, window = source.align_window(tile.window)
            tile = tile._replace(window=window)
            given = SegmentInputs(
                probabilities=model.scores.parse_window(source.read_cells(frame, cells), self.config)[0]
            )
        raster = plan.read_frame_window(inputs["image"], frame, tile.window).with_nodata(self.config.nodata)
        nodata = find_nodata_pixels(raster.find_missing(), raster.is_color)
        markers = read_scribbles(inputs, frame, tile.window)
        if nodata.all() or (markers is not None and not markers[~nodata].any()):
            result = TaskResult(np.zeros(raster.shape, np.uint32), EMPTY_SOLUTION, "")
        else:
            result = label_instances(raster, given._replace(scribbles=markers), nodata, self.config)
        if model.keeps_ids and markers is not None:
            ids = np.unique(markers[(markers != 0) & ~nodata])  # the components of a single id were numbered
            core, details = (result.array > 0) * ids[0] if len(ids) == 1 else result.array, {}
            core = core[tile.inner]
        else:
            core, count, links = number_core_objects(result.array, tile)
            details = {"instances": count, "links": links}
        return Raster(core.astype(np.uint32)[..., None]), TaskResult(core, result.solution, "", details)


def number_core_objects(ids: Array, tile: Tile) -> tuple[Array, int, list[list[int]]]:
    """Renumber the window's `ids` in the core. Return them, their count, and the links as [id, *pixel in the frame]."""
    is_used = np.bincount(ids[tile.inner].ravel(), minlength=int(ids.max()) + 1) > 0
    is_used[0] = False
    ids = (is_used.cumsum(dtype=np.uint32) * is_used)[ids]
    links = []
    for axis, (span, length) in enumerate(zip(tile.inner, ids.shape, strict=True)):
        for inside, outside in ((span.start, span.start - 1), (span.stop - 1, span.stop)):
            if not 0 <= outside < length:
                continue
            inner, outer = (
                ids[(*tile.inner[:axis], slice(index, index + 1), *tile.inner[axis + 1 :])]
                for index in (inside, outside)
            )
            crossing = np.where(inner == outer, inner, 0)
            origin = [part.start for part in tile.core]
            origin[axis] = tile.window[axis].start + outside
            for object_id in np.setdiff1d(crossing, 0).tolist():
                pixels = np.argwhere(crossing == object_id)
                center = pixels[np.square(pixels - pixels.mean(0)).sum(1).argmin()]
                links.append([object_id, *(center + origin).tolist()])
    return ids[tile.inner], int(is_used.sum()), links


def join_objects(
    cores: Sequence[Region], counts: Sequence[int], links: Sequence[list[list[int]]], read_ids: Callable[[Array], Array]
) -> list[Array]:
    """Return, per tile, the table from its ids to those of the frame. `read_ids` takes (N, ndim) pixels."""
    offsets = np.cumsum([0, *counts])
    core_shape: Shape = tuple(part.stop for part in cores[0])
    grid_shape = [-(-part.stop // side) for part, side in zip(cores[-1], core_shape, strict=True)]
    pairs = [np.zeros((2, 0), np.int64)]
    for offset, rows in zip(offsets, map(np.array, links), strict=False):
        if rows.size:
            neighbors = np.ravel_multi_index(tuple((rows[:, 1:] // core_shape).T), grid_shape)
            ids = read_ids(rows[:, 1:])
            pairs.append(np.stack([offset + rows[:, 0], offsets[neighbors] + ids])[:, ids > 0])
    edges = np.concatenate(pairs, 1)
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), (offsets[-1] + 1,) * 2).tocsr()
    components = connected_components(graph.multiply(graph.T), directed=False)[1].astype(np.uint32)
    return [np.insert(components[start + 1 : stop + 1], 0, 0) for start, stop in pairwise(offsets)]
