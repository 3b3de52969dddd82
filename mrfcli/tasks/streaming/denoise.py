"""Streamed `denoise`: one noise model per frame and band, estimated from the sample."""

import math
from typing import NamedTuple

import numpy as np

from mrfcli.arrays import Mask, Shape
from mrfcli.energy.solution import EMPTY_SOLUTION
from mrfcli.imaging.raster import Raster
from mrfcli.runtime.memory import MemoryEstimate
from mrfcli.runtime.tiling import Region, Tile
from mrfcli.tasks.denoise import memory
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.denoise.frame import HALOS, MAX_UNTILED_SAMPLES
from mrfcli.tasks.denoise.frame_model import FrameModel
from mrfcli.tasks.denoise.pipeline import denoise_raster, estimate_band_models, find_slice_axis
from mrfcli.tasks.result import TaskResult
from mrfcli.tasks.streaming import plan
from mrfcli.tasks.streaming.plan import Inputs


class SharedNoiseModel(NamedTuple):
    bands: list[FrameModel | None]
    sentinels: tuple[float, ...] | None


class StreamedDenoise(NamedTuple):
    config: DenoiseConfig

    def make_output_header(self, inputs: Inputs) -> Raster:
        header = inputs["image"].header
        metadata = header.metadata if header.indices is None else header.metadata._replace(nodata=None)
        axes = header.axes + "S" * (header.indices is not None and "S" not in header.axes)
        header = header._replace(indices=None, palette=None, masked=None, metadata=metadata, axes=axes)
        return header if self.config.nodata is None else header.with_nodata(self.config.nodata)

    def estimate_whole_memory(self, inputs: Inputs, header: Raster) -> MemoryEstimate:
        return memory.estimate_memory(self.config, header.size, header.is_color)

    def count_joint_frames(self, header: Raster) -> int:
        return memory.count_joint_frames(header.size)

    def solve_whole(self, inputs: Inputs, region: Region) -> tuple[Raster, TaskResult]:
        window = inputs["image"].read_window(region).with_nodata(self.config.nodata)
        return self._restore_window(window, _read_known(inputs, region), None)

    def estimate_model(self, inputs: Inputs, frame: Region) -> tuple[SharedNoiseModel, Shape]:
        regions, tiles = zip(*plan.read_image_sample(inputs["image"], frame, self.config.nodata), strict=True)
        sample = plan.join_tiles(tiles).with_nodata(self.config.nodata)
        known = np.concatenate([_read_known(inputs, frame + region)[(0,) * len(frame)] for region in regions], -2)
        halo = np.roll(HALOS[sample.spatial_ndim], find_slice_axis(tiles[0]) if sample.is_volume else 0)
        return SharedNoiseModel(estimate_band_models(sample, known, self.config), sample.sentinels), tuple(
            halo.tolist()
        )

    def count_window_bytes(self, inputs: Inputs, shape: Shape) -> float:
        header = inputs["image"].header
        size = header.size._replace(
            height=shape[-2], width=shape[-1], slice_count=(depth := math.prod(shape[:-2])), depth=depth
        )
        if size.pixel_count * (3 if header.is_color else 1) > MAX_UNTILED_SAMPLES:  # so that the estimate is monotonic
            return math.inf
        estimate = memory.estimate_memory(self.config, size, header.is_color)
        return estimate.task_bytes + estimate.solver_bytes

    def solve_tile(
        self, inputs: Inputs, frame: Region, model: SharedNoiseModel, tile: Tile
    ) -> tuple[Raster, TaskResult]:
        window = plan.read_frame_window(inputs["image"], frame, tile.window)
        window = plan.apply_nodata(window, self.config.nodata, model.sentinels)
        restored, result = self._restore_window(
            window, _read_known(inputs, frame + tile.window)[(0,) * len(frame)], model.bands
        )
        return restored.map_arrays(lambda array: array[tile.inner]), result._replace(warnings=())

    def _restore_window(
        self, window: Raster, known: Mask, models: list[FrameModel | None] | None
    ) -> tuple[Raster, TaskResult]:
        if not (
            known & ~window.find_missing().any(-1) if window.is_color else known & ~window.find_missing().all(-1)
        ).any():
            return window, TaskResult(window.values, EMPTY_SOLUTION, "")
        result = denoise_raster(window, known, self.config, models=models)
        return window._replace(values=result.array), result


def _read_known(inputs: Inputs, region: Region) -> Mask:
    known = plan.read_aligned_window(inputs["mask"], region) > 0 if "mask" in inputs else True
    return np.broadcast_to(known, [part.stop - part.start for part in region])
