"""Run a job whose inputs do not fit in memory: open its files for windows, and replace its output at the end."""

import hashlib
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
lazy from tempfile import TemporaryDirectory

import numpy as np
lazy from filelock import FileLock, Timeout

from mrfcli.arrays import Shape
from mrfcli.errors import InputError, Option, WriteError
from mrfcli.formats.images.reader import ITK_SUFFIXES, NIFTI_SUFFIXES, open_raster, read_header
from mrfcli.formats.images.writer import TIFF_SUFFIXES, check_encodable, write_pyramid
from mrfcli.formats.limits import MAX_SAMPLES, RasterSource, check_same_size
from mrfcli.formats.streams import convert_decoder_errors
from mrfcli.imaging.raster import Raster
from mrfcli.imaging.windows import WindowedRaster
from mrfcli.jobs.job import Job, expand_input_path
from mrfcli.jobs.outcome import JobOutcome
from mrfcli.runtime.context import report_progress
from mrfcli.runtime.files import get_suffix, is_zarr_store, open_atomic, replace_directory, write_file
from mrfcli.runtime.memory import MemoryLimitError, require_memory
from mrfcli.tasks.streaming.plan import Inputs, exceeds_memory, find_whole_frame_key
from mrfcli.version import __version__
lazy from mrfcli.formats.annotations.aligned_inputs import ReferenceImage, check_same_geometry
lazy from mrfcli.formats.annotations.label_maps import read_mask
lazy from mrfcli.formats.annotations.scribbles import read_scribbles
lazy from mrfcli.jobs.batch.workers import connect_to_cluster, map_on_cluster
lazy from mrfcli.tasks.streaming.run import make_streamed_task, map_locally, reserve_buffers, stream_task

STREAMED_INPUTS = ("image", "probabilities", "scribbles", "mask")
DECODE_FACTOR = 4  # decoding or encoding a whole file takes up to this many times its samples
_WINDOWED_FORMAT = "use a tiled TIFF or an OME-Zarr"


def _inspect_job(job: Job) -> tuple[bool, str | None] | None:
    """Return whether `job` exceeds memory, and an option that rules out tiles; or None if its formats rule them out."""
    path, scores_path = job.get_input("image"), job.get_input("probabilities")
    if not (path and (is_zarr_store(path) or path.is_file())) or get_suffix(path) in (*ITK_SUFFIXES, *NIFTI_SUFFIXES):
        return None
    with open_raster(path, getattr(job.config, "axes", None), None) as source:
        size = source.size
    if (scores := scores_path and read_header(scores_path)) is None and scores_path:  # such as an .npz
        return None
    names = [name for name in (*job.inputs, *job.outputs) if name not in (*STREAMED_INPUTS, "config", "output")]
    key = names[0] if names else find_whole_frame_key(job.config, size)
    if key and size.pixel_count * size.channels > MAX_SAMPLES:
        raise InputError(t"{Option(key)} needs the whole image, but {path} exceeds the limit of 2^30 samples for that")
    return exceeds_memory(job.config, size, scores.size if scores else None), key


def is_too_large(job: Job) -> bool:
    return _inspect_job(job) == (True, None)


def execute_within_memory(job: Job, execute_whole: Callable[[Job], JobOutcome]) -> JobOutcome | None:
    """Call `execute_whole`, or return None if the job must be streamed."""
    if (inspection := _inspect_job(job)) == (True, None):
        return None
    try:
        return execute_whole(job)
    except MemoryLimitError as error:  # also after other inputs have added labels
        if inspection is None:
            raise
        if key := inspection[1]:
            raise InputError(t"{error}; {Option(key)} needs the whole image, so it rules out tiles") from None
    return None


def stream_job(job: Job, write_outputs: bool) -> JobOutcome:
    task, path = make_streamed_task(job.config), job.get_output("output") if write_outputs else None
    suffix = get_suffix(path) if path else ".zarr"
    with ExitStack() as stack:
        submit = job.scheduler and stack.enter_context(connect_to_cluster(job.scheduler, warnings.warn))
        inputs = stack.enter_context(open_inputs(job))
        stack.enter_context(reserve_buffers(inputs))
        if path and suffix not in (".zarr", ".npy", *TIFF_SUFFIXES):
            check_encodable(path, output := task.make_output_header(inputs))
            require_memory(DECODE_FACTOR * output.values.nbytes, "write a .tif or an .ome.zarr")
        map_calls: Any = partial(_map_on_workers, submit, job) if submit else partial(map_locally, inputs)
        try:
            directory = stack.enter_context(_open_work_directory(job, path))
            result, pyramid, levels = stream_task(task, job.config, inputs, directory, map_calls, suffix != ".zarr")
            report_progress("writing", 1)
            if path and suffix == ".zarr":
                pyramid.write_metadata(levels[0].header)
                replace_directory(pyramid.path, path)
            elif path:
                with open_atomic(path, directory) as stream:
                    write_pyramid(stream, path, levels)
        except ConnectionError:
            raise
        except OSError as error:
            raise WriteError(f"{path}: {error.strerror}; a rerun keeps the finished tiles") from None
    return JobOutcome(result, {}, lambda: result.array, None, inputs["image"].header)


def _map_on_workers(
    submit: Any, job: Job, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]
) -> Iterator[Any]:
    return map_on_cluster(submit, partial(_call_on_worker, job, function), calls)


def _call_on_worker(job: Job, function: Callable[..., Any], *arguments: Any) -> Any:
    with job.config.limit_resources(job.threads or 1), open_inputs(job) as inputs, reserve_buffers(inputs):
        return function(inputs, *arguments)


@contextmanager
def _open_work_directory(job: Job, output: Path | None) -> Iterator[Path]:
    """Yield a hidden directory beside `output`. After a failure it is kept, for a run with the same fingerprint."""
    if output is None:
        with TemporaryDirectory() as name:
            yield Path(name)
        return
    output = output.resolve()
    directory = output.with_name(f".{output.name}.partial")
    files = [file for name in STREAMED_INPUTS for path in job.inputs.get(name, ()) for file in expand_input_path(path)]
    versions = [
        (str(file.resolve()), (status := file.stat()).st_size, status.st_mtime_ns, status.st_ctime_ns) for file in files
    ]
    description = (__version__, job.command, job.config, sorted(job.inputs.keys() - {"config"}), versions)
    fingerprint = hashlib.sha256(repr(description).encode(errors="backslashreplace")).hexdigest().encode()
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(f"{directory}.lock").acquire(blocking=False)
    except Timeout:
        raise WriteError(f"{output}: another run is writing it") from None
    with lock:
        marker = directory / "fingerprint"
        if not (marker.exists() and marker.read_bytes() == fingerprint and (directory / "store").exists()):
            shutil.rmtree(directory, ignore_errors=True)
            write_file(marker, fingerprint)
        is_complete = False
        try:
            yield directory
            is_complete = True
        finally:
            if is_complete or not any(directory.glob("*.json")):
                marker.unlink(missing_ok=True)
                shutil.rmtree(directory, ignore_errors=True)
            with suppress(OSError):  # Windows removes it on release
                Path(f"{directory}.lock").unlink()


@contextmanager
def open_inputs(job: Job) -> Iterator[Inputs]:
    config: Any = job.config
    with ExitStack() as stack:

        def open_source(path: Path, axes: str | None, expected_shape: Shape | None) -> RasterSource:
            scope = ExitStack()  # closed without the job's errors, which it would attribute to the file
            stack.callback(scope.close)
            return scope.enter_context(open_raster(path, axes, expected_shape))

        (image_path,) = job.inputs["image"]
        with convert_decoder_errors(image_path, "image"):
            image = _open_windows(open_source(image_path, config.axes, None))
            if image.header.stored_shape != image.header.shape:
                raise InputError(f"in tiles, the axes must be in the order T, Z, Y, X, not {image.header.axes}")
        inputs = {"image": image.map_rasters(lambda raster: raster.with_spacing(config.spacing))}
        header = inputs["image"].header
        min_axis_count = 2 if job.command == "denoise" else header.spatial_ndim
        reference = ReferenceImage(image_path, header, min_axis_count)
        for name, path in ((key, file) for key in STREAMED_INPUTS[1:] for file in job.inputs.get(key, ())):
            with convert_decoder_errors(path, "image"):
                source = open_source(path, None, header.stored_shape)
                if name == "probabilities":
                    inputs[name] = _open_windows(source)
                elif source.size.channels > 1 or source.open_windows is None:
                    inputs[name] = _decode_annotation(job, path, image, reference, source)
                else:
                    inputs[name] = source.open_windows().map_rasters(_extract_ids)
                    shape = inputs[name].header.shape
                    check_same_size(path, shape, image_path, header.shape[-max(len(shape), min_axis_count) :])
            check_same_geometry(path, inputs[name].header, reference)
        yield inputs


def _open_windows(source: RasterSource) -> WindowedRaster:
    if source.open_windows:
        return source.open_windows()
    require_memory(DECODE_FACTOR * source.size.byte_count, _WINDOWED_FORMAT)
    return WindowedRaster.from_raster(source.decode())


def _decode_annotation(
    job: Job, path: Path, image: WindowedRaster, reference: ReferenceImage, source: RasterSource
) -> WindowedRaster:
    """Colored scribbles are told apart by comparing the whole file with the image."""
    byte_count = 3 * DECODE_FACTOR * source.size.pixel_count * source.size.itemsize
    require_memory(
        byte_count + image.header.values.nbytes * (job.command == "segment"),
        f"store {path.name} as a TIFF with one band",
    )
    if job.command == "denoise":
        return WindowedRaster.from_raster(Raster(read_mask(path, reference)[..., None]))
    scribbles = read_scribbles(
        path, reference._replace(raster=image.read_all()), getattr(job.config, "scribbles_encoding", None)
    )
    return WindowedRaster.from_raster(Raster(scribbles.ids[..., None], palette=scribbles.palette))


def _extract_ids(raster: Raster) -> Raster:
    """Return the stored numbers, with 0 for nodata."""
    ids = raster.values if raster.indices is None else raster.indices[..., None]
    if not any(ids.strides):  # the header's placeholder
        return raster._replace(values=ids)
    return raster._replace(
        values=np.where(raster._replace(sentinels=()).find_missing()[..., :1], ids.dtype.type(0), ids)
    )
