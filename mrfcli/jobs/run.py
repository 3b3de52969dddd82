"""Run one job: call its command's `execute_job`, write the output files, and build the report."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any
lazy from tempfile import TemporaryDirectory

from mrfcli.arrays import Array
from mrfcli.assumptions import collect_assumptions
from mrfcli.errors import InputError, Option, WriteError
from mrfcli.formats.annotations.label_maps import encode_labels
from mrfcli.formats.images.writer import describe_output_losses, encode_raster
from mrfcli.formats.numpy_io import encode_npy, write_npz
from mrfcli.formats.reports.trace import encode_trace
from mrfcli.imaging.raster import Raster, make_raster
from mrfcli.jobs.job import Job
from mrfcli.jobs.outcome import JobOutcome, LazyOutput
from mrfcli.jobs.streaming import execute_within_memory, is_too_large, stream_job
from mrfcli.runtime import clock
from mrfcli.runtime.files import get_suffix, open_atomic, replace_directory
from mrfcli.runtime.threads import map_parallel
from mrfcli.solvers.memory import NO_MODEL
from mrfcli.tasks.unused_options import list_unused_option_warnings
lazy from mrfcli.formats.stores.ome_zarr import write_ome_zarr
lazy from mrfcli.jobs.batch.workers import connect_to_cluster, map_on_cluster


def run_job(job: Job, write_outputs: bool = True) -> tuple[dict[str, Any], JobOutcome]:
    """Run `job` in its own execution context, and return its report and outcome."""
    execute_job: Callable[[Job], JobOutcome] = import_module(f"mrfcli.jobs.commands.{job.command}").execute_job
    start_time = clock.get_time()
    with job.config.limit_resources(job.threads), collect_assumptions() as assumptions:
        outcome = execute_within_memory(job, execute_job)
        if outcome is None:
            outcome = stream_job(job, write_outputs)
        elif write_outputs:
            _write_outputs(job, outcome)
    seconds = clock.get_time() - start_time
    scores = outcome.scores
    extra = {} if scores is None else {"scores": scores.values, "tallies": dict(scores.tallies)}
    unused = list_unused_option_warnings(job.config, [*job.inputs, *job.outputs])
    losses = describe_output_losses(job.outputs.get("output", ()), outcome.reference_raster)
    result = outcome.result._replace(assumptions=assumptions, warnings=(*outcome.result.warnings, *unused, *losses))
    return result.make_report(job.command, outcome.config or job.config, seconds, Option.format_flag, **extra), outcome


def run_job_on_cluster(job: Job, address: str) -> dict[str, Any]:
    """Return the report of `job`. Its tiles run on the workers; if it fits in memory, it runs whole on one."""
    job = job.with_absolute_paths()
    with job.config.limit_resources(None):
        is_streamed = is_too_large(job)
    if is_streamed:
        return run_job(replace(job, scheduler=address))[0]
    with connect_to_cluster(address, warnings.warn) as submit:
        reports: list[dict[str, Any]] = list(map_on_cluster(submit, _compute_report, [(job,)]))
    return reports[0]


def _compute_report(job: Job) -> dict[str, Any]:
    return run_job(job)[0]


def collect_outputs(outcome: JobOutcome) -> dict[str, LazyOutput]:
    """Return the outputs that every command has, and those of `outcome`, by option name."""
    solution = outcome.result.solution
    reference = outcome.reference_raster

    def encode_solver_labels(path: Path, labels: Array) -> bytes:
        if path.suffix.lower() == ".npy":  # keeps the axis order of the saved model
            return encode_npy(labels)
        if reference is not None and reference.shape == labels.shape:
            return encode_labels(path, reference.make_scalar_map(labels))
        return encode_labels(path, Raster(labels[..., None]))

    return {
        "preview": LazyOutput(outcome.render_preview, lambda path, array: encode_raster(path, make_raster(array))),
        "labels": LazyOutput(lambda: solution.labels, encode_solver_labels),
        "trace": LazyOutput(lambda: solution.labels, lambda path, _: encode_trace(path, solution.trace)),
        **outcome.outputs,
    }


def get_model_arrays(outcome: JobOutcome) -> dict[str, Array]:
    if isinstance(energy := outcome.result.energy, str):
        raise InputError(t"{NO_MODEL} {energy}")
    return energy.to_arrays()


def _write_outputs(job: Job, outcome: JobOutcome) -> None:
    """Write all outputs to temporary files, and only then rename them, so that a failure replaces no file."""
    outputs = collect_outputs(outcome)
    requested = {path: outputs[name] for name, paths in job.outputs.items() for path in paths if name != "save_model"}
    store = next((path for path in requested if get_suffix(path) == ".zarr"), None)
    requested = {path: output for path, output in requested.items() if path != store}
    contents = map_parallel(lambda path: requested[path].encode(path, requested[path].get_array()), requested)
    path = job.get_output("save_model")
    try:
        with ExitStack() as temporary_files:
            if path:
                write_npz(temporary_files.enter_context(open_atomic(path)), get_model_arrays(outcome))
            for path, content in zip(requested, contents, strict=True):
                stream = temporary_files.enter_context(open_atomic(path))
                stream.write(content)
                stream.flush()
            if (path := store) and outcome.output_raster:
                (parent := path.resolve().parent).mkdir(parents=True, exist_ok=True)
                with TemporaryDirectory(".tmp", ".mrfcli-", parent) as directory:
                    write_ome_zarr(Path(directory, "store"), outcome.output_raster)
                    replace_directory(Path(directory, "store"), path)
    except OSError as error:
        raise WriteError(f"{path}: {error.strerror}") from None
