"""Streamed `segment`. A frame that fits in memory may use any mode; tiles take probabilities, classes and scribbles."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mrfcli.arrays import Array, Shape
from mrfcli.energy.grid import make_full_region
from mrfcli.energy.solution import EMPTY_SOLUTION
from mrfcli.errors import InputError, Option
from mrfcli.imaging.previews import make_label_palette
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.windows import make_placeholder
from mrfcli.runtime.context import get_context, limit_resources
from mrfcli.runtime.memory import MemoryEstimate
from mrfcli.runtime.tiling import Region, Tile, get_region_shape, iterate_blocks
from mrfcli.tasks.result import TaskResult
from mrfcli.tasks.segment import memory, tiles
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.grabcut import REFERENCE_PIXELS
from mrfcli.tasks.segment.data_terms.records import DataTerm
from mrfcli.tasks.segment.features import FeatureTransform, fit_feature_transform
from mrfcli.tasks.segment.inputs import FREE, NODATA, SegmentInputs, find_nodata_pixels, parse_frame_inputs
from mrfcli.tasks.segment.lattice import Lattice
from mrfcli.tasks.segment.modes import define_problem, predictions
from mrfcli.tasks.segment.networks.parsing import parse_scores
from mrfcli.tasks.segment.pipeline import Segmentation, count_labels, segment_raster
from mrfcli.tasks.segment.pyramid import PyramidLevel, make_level
from mrfcli.tasks.streaming import plan
from mrfcli.tasks.streaming.colors import ColorModel, Overview, assemble_overview, fit_color_model
from mrfcli.tasks.streaming.plan import Inputs
from mrfcli.tasks.streaming.scores import ScoreModel, ScoreSource, estimate_score_model

# By the number of spatial axes. A window is solved in blocks, so that the solver's memory does not grow with it.
BLOCK_PIXELS, BLOCK_HALOS, MAX_HALOS = {2: 512**2, 3: 64**3}, {2: 16, 3: 4}, {2: 256, 3: 32}
WINDOW_PIXEL_BYTES = 36  # besides the inputs
DENSE_CRF_HALO_SIGMAS, MIN_HALO_WIDTHS = 2, 3  # the latter in boundary widths
MAX_CLASS_BLOCK_PIXELS = 64  # larger blocks mix the classes, so the sample replaces the overview


class SharedSegmentModel(NamedTuple):
    sentinels: tuple[float, ...] | None
    transform: FeatureTransform
    mean_squared_gradient: float = 1
    scores: ScoreModel | None = None
    colors: ColorModel | None = None


@dataclass(frozen=True)
class StreamedSegment:
    config: SegmentConfig

    def make_output_header(self, inputs: Inputs) -> Raster:
        """The largest value of the dtype marks nodata, so it must hold every id besides."""
        header = inputs["image"].header
        is_wide = self._count_labels(inputs) > 255
        for name in inputs.keys() & {"scribbles", "probabilities"}:
            source = inputs[name].header.values
            is_wide |= (
                source.dtype.kind in "iu"
                and source.itemsize > 1
                and (name == "scribbles" or self._count_labels(inputs) == 2)
            )
        palette = inputs["scribbles"].header.palette if "scribbles" in inputs else None
        labels = header.make_scalar_map(make_placeholder(header.shape, np.uint16 if is_wide else np.uint8))
        return labels._replace(palette=None if is_wide else make_label_palette() if palette is None else palette)

    def _count_labels(self, inputs: Inputs) -> int:
        source = get_score_source(inputs)
        return max(source.channel_count if source else self.config.classes or 0, 2)

    def _count_input_bytes(self, inputs: Inputs) -> float:
        """Return the bytes of the inputs other than the image, per pixel of a frame."""
        byte_count = float(inputs["scribbles"].header.values.itemsize) if "scribbles" in inputs else 0
        if source := get_score_source(inputs):
            cell_bytes = source.channel_count * source.source.header.values.itemsize
            byte_count += cell_bytes * math.prod(source.shape) / inputs["image"].header.size.frame_pixel_count
        return byte_count

    def estimate_whole_memory(self, inputs: Inputs, header: Raster) -> MemoryEstimate:
        extra_bytes = int(self._count_input_bytes(inputs) * header.size.pixel_count)
        return memory.estimate_memory(self.config, header.size, self._count_labels(inputs), 0, extra_bytes)

    def count_joint_frames(self, header: Raster) -> int:
        return 1

    def solve_whole(self, inputs: Inputs, region: Region) -> tuple[Raster, TaskResult]:
        ndim = inputs["image"].header.spatial_ndim
        frame, window = region[:-ndim], region[-ndim:]
        raster = plan.read_frame_window(inputs["image"], frame, window).with_nodata(self.config.nodata)
        given = SegmentInputs(scribbles=read_scribbles(inputs, frame, window))
        if source := get_score_source(inputs):
            values = source.read_cells(frame, make_full_region(source.shape))
            is_indexed = source.source.header.indices is not None
            given = given._replace(probabilities=parse_scores(values, raster, self.config.network, True, is_indexed))
        return self._convert_frame(inputs, segment_raster(raster, given, self.config))

    def _convert_frame(self, inputs: Inputs, segmentation: Segmentation) -> tuple[Raster, TaskResult]:
        result, problem, nodata, *_ = segmentation
        counts = np.unique_counts(result.array[~nodata])
        pixels = dict.fromkeys(problem.ids, 0) | dict(zip(counts.values.tolist(), counts.counts.tolist(), strict=True))
        details = {**result.details, "pixels": pixels, "is_mask": problem.is_mask}
        return self._make_output(inputs, result._replace(details=details), nodata & (not problem.is_mask))

    def _make_output(self, inputs: Inputs, result: TaskResult, nodata: Array) -> tuple[Raster, TaskResult]:
        dtype = self.make_output_header(inputs).values.dtype
        if (max_id := max(result.details.get("pixels", [0]))) + bool(nodata.any()) > np.iinfo(dtype).max:
            raise InputError(f"the id {max_id} leaves no value for nodata in {dtype}; store the ids as uint16")
        return Raster(np.where(nodata, np.iinfo(dtype).max, result.array.astype(dtype))[..., None]), result

    def estimate_model(self, inputs: Inputs, frame: Region) -> tuple[Any, Shape]:
        config, header = self.config, inputs["image"].header
        if config.classes and len(inputs) > 1:
            raise InputError(t"{Option('classes')} finds its own labels, so it cannot be combined with other inputs")
        sample_tiles = [tile for _, tile in plan.read_image_sample(inputs["image"], frame, config.nodata)]
        sample = plan.join_tiles(sample_tiles).with_nodata(config.nodata)
        transform = fit_feature_transform(sample.values, sample.find_missing(), sample.is_color)
        model = SharedSegmentModel(sample.sentinels, transform)
        levels = (self._make_level(tile._replace(sentinels=sample.sentinels), model) for tile in sample_tiles)
        gradients = [level.measure_mean_squared_gradient(level.compute_edge_gradients()) for level in levels]
        model = model._replace(mean_squared_gradient=float(np.mean(gradients)))
        lattice, ndim = Lattice.from_voxel_size(header.voxel_size), header.spatial_ndim
        if not (source := get_score_source(inputs)):
            return model._replace(colors=self._fit_colors(inputs, frame, model, sample)), (BLOCK_HALOS[ndim],) * ndim
        scores = estimate_score_model(source, frame, config)
        has_dense_crf = scores.statistics.uncertainty > predictions.DENSE_CRF_UNCERTAINTIES[0]
        widths = DENSE_CRF_HALO_SIGMAS * config.dense.reach / predictions.REFERENCE_WIDTH if has_dense_crf else 0
        halo = lattice.to_pixel_counts(max(widths, MIN_HALO_WIDTHS) * scores.statistics.boundary_width)
        return model._replace(scores=scores), tuple(np.clip(halo, BLOCK_HALOS[ndim], MAX_HALOS[ndim]).tolist())

    def _fit_colors(self, inputs: Inputs, frame: Region, model: SharedSegmentModel, sample: Raster) -> ColorModel:
        config, header = self.config, inputs["image"].header
        shape, lattice = plan.get_frame_shape(header), Lattice.from_voxel_size(header.voxel_size)
        factors = lattice.choose_block_shape(shape, min(REFERENCE_PIXELS, get_context().available_bytes // 200))
        if config.classes and math.prod(factors) > MAX_CLASS_BLOCK_PIXELS:
            level = self._make_level(sample, model)
            no_seeds = np.empty((0, level.image.shape[-1] + 1), int)
            fitted = fit_color_model(Overview(level, level.image, no_seeds), header, config)
            bias = np.zeros((len(fitted.ids), *[1] * len(shape)), np.int32)  # the fitted one is for the sample's pixels
            return fitted._replace(term=fitted.term._replace(bias=bias, factors=shape))

        def read_level(core: Region) -> PyramidLevel:
            raster = self._read_image(inputs, frame, model, core)
            return self._make_level(raster, model, read_scribbles(inputs, frame, core))

        sides = plan.choose_core_shape(header, (1,) * len(shape), lambda box: 2 * self.count_window_bytes(inputs, box))
        cores = iterate_blocks(
            make_full_region(shape), (np.maximum(np.floor_divide(sides, factors), 1) * factors).tolist()
        )
        return fit_color_model(assemble_overview(shape, factors, cores, read_level), header, config)

    def count_window_bytes(self, inputs: Inputs, shape: Shape) -> float:
        """A third of the budget is left for the blocks that are being solved."""
        size = inputs["image"].header.size
        pixel_bytes = WINDOW_PIXEL_BYTES + size.channels * (size.itemsize + 2) + 1.5 * self._count_input_bytes(inputs)
        return 1.5 * pixel_bytes * math.prod(shape)

    def _read_image(self, inputs: Inputs, frame: Region, model: SharedSegmentModel, window: Region) -> Raster:
        return plan.apply_nodata(
            plan.read_frame_window(inputs["image"], frame, window), self.config.nodata, model.sentinels
        )

    def _make_level(self, raster: Raster, model: SharedSegmentModel, scribbles: Array | None = None) -> PyramidLevel:
        """The scribble labels of the result are the ids."""
        missing = raster.find_missing()
        nodata = find_nodata_pixels(missing, raster.is_color)
        regions = np.where(nodata, np.int16(NODATA), np.int16(FREE))
        ids = None if scribbles is None else np.where(nodata | (scribbles == 0), FREE, scribbles.astype(np.int32))
        lattice = Lattice.from_voxel_size(raster.voxel_size)
        return make_level(model.transform(raster.values, missing), regions, ids, self.config.smoothness, lattice)

    def solve_tile(self, inputs: Inputs, frame: Region, model: Any, tile: Tile) -> tuple[Raster, TaskResult]:
        config, source = self.config, get_score_source(inputs)
        if source:
            cells, window = source.align_window(tile.window)
            tile = tile._replace(window=window)
        raster = self._read_image(inputs, frame, model, tile.window)
        scribbles = read_scribbles(inputs, frame, tile.window)
        level = self._make_level(raster, model, scribbles)
        nodata = level.region_labels == NODATA
        if source and model.scores:
            scores, statistics = model.scores.parse_window(source.read_cells(frame, cells), config)
            nodata = nodata | scores.find_missing(nodata.shape)
        if nodata[tile.inner].all():
            return self._make_output(inputs, TaskResult(nodata[tile.inner], EMPTY_SOLUTION, ""), nodata[tile.inner])
        term: DataTerm
        details: dict[str, Any] = {}
        stages: tuple[str, ...] = ()
        if model.colors:
            ids = model.colors.ids
            seeds = None if level.scribble_labels is None else model.colors.convert_ids_to_labels(level.scribble_labels)
            level = make_level(level.image, level.region_labels, seeds, config.smoothness, level.lattice)
            term = model.colors.build_term(level, tile.window, config)
        else:
            given = SegmentInputs(scribbles if level.fixed_labels.max() >= 0 else None, probabilities=scores)
            problem = define_problem(parse_frame_inputs(raster, given, nodata, config), config)
            if (ids := problem.ids) != list(scores.ids):
                raise InputError("in tiles, the scribbles must hold only ids that the class map has")
            level = make_level(
                level.image, problem.region_labels, problem.scribble_labels, config.smoothness, level.lattice
            )
            level, term, stages = predictions.build_model_from_scores(level, scores, statistics, config)
            details = {"probabilities": scores.describe_input()}
        level = replace(level, mean_squared_gradient=model.mean_squared_gradient)

        context, ndim = get_context(), len(level.shape)
        solver_bytes = context.available_bytes // 3
        pixel_bytes = 2 * (memory.TASK_BYTES + memory.SOLVER_BYTES + 2 * memory.LABEL_BYTES * len(term.labels))
        block_pixels = min(BLOCK_PIXELS[ndim], solver_bytes // pixel_bytes)
        with limit_resources(min(context.thread_count, solver_bytes // (pixel_bytes * block_pixels))):
            solution = tiles.solve_in_tiles(
                level, term, lambda *_: [], config, block_pixels, tile.inner, BLOCK_HALOS[ndim]
            )
        labels, nodata = solution.labels[tile.inner], nodata[tile.inner]
        details["pixels"] = dict(zip(ids, count_labels(labels[~nodata], len(ids)).tolist(), strict=True))
        solution = replace(solution, stages=(*stages, *solution.stages), details={})
        return self._make_output(
            inputs, TaskResult(np.array(ids, np.uint32).take(labels), solution, "", details), nodata
        )


def get_score_source(inputs: Inputs) -> ScoreSource | None:
    return ScoreSource(inputs["probabilities"], inputs["image"].header) if "probabilities" in inputs else None


def read_scribbles(inputs: Inputs, frame: Region, window: Region) -> Array | None:
    if "scribbles" not in inputs:
        return None
    return plan.read_aligned_window(inputs["scribbles"], frame + window).reshape(get_region_shape(window))
