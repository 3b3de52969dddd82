"""Run a task in tiles from Python, on NumPy, Zarr or Dask arrays that exceed the memory limit."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mrfcli.arrays import Shape
from mrfcli.errors import InputError
from mrfcli.formats.limits import check_same_size, compute_raster_size
from mrfcli.imaging.raster import as_raster, from_array, infer_axes, record_inferred_axes, validate_axes
from mrfcli.imaging.windows import WindowedRaster
from mrfcli.tasks.result import TaskResult
from mrfcli.tasks.streaming.plan import exceeds_memory, find_whole_frame_key
lazy from mrfcli.formats.stores.chunks import open_chunked_windows
lazy from mrfcli.tasks.streaming.run import make_streamed_task, map_locally, reserve_buffers, stream_task


def stream_if_too_large(config: Any, arrays: Mapping[str, Any]) -> TaskResult | None:
    """Return the result, with the whole output as its array, or None if the job is to be solved in memory."""
    arrays = {name: array for name, array in arrays.items() if array is not None}
    is_supported = arrays.keys() <= {"image", "probabilities", "scribbles", "mask"}
    if not (is_supported and all(2 <= getattr(array, "ndim", 0) <= 5 for array in arrays.values())):
        return None
    shape = arrays["image"].shape
    try:
        size = compute_raster_size(
            shape, validate_axes(config.axes or infer_axes(shape), shape), arrays["image"].dtype.itemsize
        )
    except InputError:  # the in-memory path reports it
        return None
    scores = arrays.get("probabilities")
    score_size = (
        None
        if scores is None
        else compute_raster_size(scores.shape, infer_axes(scores.shape, ()), scores.dtype.itemsize)
    )
    if not exceeds_memory(config, size, score_size) or find_whole_frame_key(config, size):
        return None
    image = _open_array("image", arrays.pop("image"), config.axes, None)
    header = (image := image.map_rasters(lambda raster: raster.with_spacing(config.spacing))).header
    if header.stored_shape != header.shape:
        raise InputError(f"in tiles, the image's axes must be in the order T, Z, Y, X, not {header.axes}")
    inputs = {"image": image} | {name: _open_array(name, array, None, header.shape) for name, array in arrays.items()}
    for name in arrays.keys() - {"probabilities"}:
        check_same_size(name, arrays[name].shape, "the image", header.shape[-arrays[name].ndim :])
        inputs[name] = _open_array(name, arrays[name], "TZYX"[-arrays[name].ndim :], None)
    with TemporaryDirectory() as directory, reserve_buffers(inputs):
        task, map_calls = make_streamed_task(config), partial(map_locally, inputs)
        result, _, levels = stream_task(task, config, inputs, Path(directory), map_calls, is_paged=False)
        return result._replace(array=levels[0].read_all().to_stored_array())


def _open_array(name: str, array: Any, axes: str | None, expected_shape: Shape | None) -> WindowedRaster:
    if not getattr(array, "chunks", None):
        axes = axes or (expected_shape and infer_axes(array.shape, expected_shape)) or None
        return WindowedRaster.from_raster(as_raster(name, array, axes))._replace(buffer_bytes=0)
    is_stated, axes = bool(axes), axes or infer_axes(array.shape, expected_shape)
    if not is_stated and expected_shape is None:
        record_inferred_axes(axes, array.shape)
    return open_chunked_windows(array, name, validate_axes(axes, array.shape), partial(from_array, axes=axes))
