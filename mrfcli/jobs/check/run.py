"""Run the jobs of a job file without writing their outputs, and compare the results with its baseline."""

import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from msgspec import structs

from mrfcli.errors import InputError
from mrfcli.formats.images.writer import encode_raster
from mrfcli.imaging.raster import Metadata, make_raster
from mrfcli.jobs.batch.job_file import JobEntry, read_jobs
from mrfcli.jobs.batch.patterns import JobOptions
from mrfcli.jobs.batch.result_log import JobRecord
from mrfcli.jobs.batch.workers import WorkerConfig, start_workers, submit_and_collect
from mrfcli.jobs.check import baseline, comparison
from mrfcli.jobs.check.baseline import ArrayDigest, Provenance, ResultSnapshot, serialize_metadata
from mrfcli.jobs.defaults import flatten_config
from mrfcli.jobs.job import Job, check_job_paths
from mrfcli.runtime.files import write_file
from mrfcli.version import __version__
lazy from mrfcli.jobs.run import collect_outputs, get_model_arrays, run_job

OUTPUTS_WITHOUT_DIGEST = {"output", "labels", "trace"}  # a snapshot has fields for the first two; a trace has timings


def _take_snapshot(job: Job) -> JobRecord:
    """Run `job` in a worker, and return its report and snapshot."""
    report, outcome = run_job(job, write_outputs=False)
    names = job.outputs.keys() - OUTPUTS_WITHOUT_DIGEST
    arrays = {name: output.get_array() for name, output in collect_outputs(outcome).items() if name in names}
    if "save_model" in job.outputs:
        arrays["save_model"] = np.array([array.sum(dtype=np.float64) for array in get_model_arrays(outcome).values()])
    reference = outcome.reference_raster
    if reference and (text := serialize_metadata(reference.metadata)) != serialize_metadata(Metadata()):
        arrays["metadata"] = np.array(divmod(zlib.crc32(text.encode()), 1 << 16))  # two halves, exact in float32
    digests = {name: ArrayDigest.from_array(baseline.flatten_slices(array)) for name, array in arrays.items()}
    labels = outcome.result.solution.labels
    snapshot = ResultSnapshot.from_result(report["energy"], labels, outcome.result.array, report.get("scores", {}))
    return {"report": report, "snapshot": structs.replace(snapshot, outputs=digests, provenance=_make_provenance(job))}


def _make_provenance(job: Job) -> Provenance:
    hashes = {name: str([digest for _, digest in files]) for name, files in job.hash_inputs().items()}
    inputs = {name: f"{zlib.crc32(text.encode()):08x}" for name, text in hashes.items()}
    # The round trip through JSON makes the values comparable with those that are read from a baseline.
    values = json.loads(msgspec.json.encode(flatten_config(job.config)))
    defaults = json.loads(msgspec.json.encode(flatten_config(type(job.config)())))
    return Provenance(__version__, inputs, {key: value for key, value in values.items() if value != defaults[key]})


class RegressionCheck:
    """One run of `check`. The constructor validates the job file and reads the baseline."""

    def __init__(
        self, job_file: Path, overrides: JobOptions, update: bool, image_directory: Path | None, junit_path: Path | None
    ) -> None:
        self.baseline_path = job_file.with_name(f"{job_file.stem}.baseline.json")
        self._image_directory = image_directory or job_file.with_name(f"{job_file.stem}.differences")
        self._update = update
        self._entries = read_jobs(job_file, overrides, needs_output=False)
        self._jobs = [entry.job for entry in self._entries]
        check_job_paths(self._jobs, [job_file], filter(None, (self.baseline_path, junit_path)))
        self._expected = {} if update else baseline.read_baseline(self.baseline_path)
        if not update and (missing := [entry.name for entry in self._entries if entry.name not in self._expected]):
            raise InputError(f"{self.baseline_path}: has no baseline for {missing[0]}; record one with --update")

    def list_job_names(self) -> list[str]:
        """Return the names in the job file, followed by those that only the baseline has."""
        return list(dict.fromkeys((*(entry.name for entry in self._entries), *self._expected)))

    def run(self, worker_config: WorkerConfig) -> Iterator[JobRecord]:
        """Yield each job's record as it finishes. An update is written only if no job failed or violated a limit."""
        for name in self.list_job_names()[len(self._entries) :]:
            error = "it is in the baseline, but no longer a job; if that is intended, run --update"
            yield {"name": name, "status": "regressed", "command": "check", "error": error}
        snapshots = {}
        with start_workers(self._jobs, worker_config) as submit:
            for index, result in submit_and_collect(submit, _take_snapshot, [(job,) for job in self._jobs]):
                entry = self._entries[index]
                if "error" in result:
                    yield {"name": entry.name, "status": "failed", "command": entry.job.command} | result
                    continue
                record = self._compare_with_baseline(entry, result["snapshot"], result["report"])
                if "error" not in record:
                    snapshots[entry.name] = result["snapshot"]
                yield record
        if self._update and len(snapshots) == len(self._entries):
            baseline.write_baseline(self.baseline_path, snapshots)

    def _compare_with_baseline(self, entry: JobEntry, actual: ResultSnapshot, report: JobRecord) -> JobRecord:
        record = {"name": entry.name, "status": "recorded" if self._update else "passed", **report}
        errors = []
        image = None
        if expected := self._expected.get(entry.name):
            if errors := list(comparison.describe_changes(expected, actual, entry.expectations.tolerance)):
                image = comparison.render_difference_image(expected, actual)
            if errors and actual.provenance:
                errors.append(comparison.describe_provenance_change(expected.provenance, actual.provenance))
            if unrecorded := (actual.outputs or {}).keys() - {*(expected.outputs or {}), "metadata"}:
                warning = f"the baseline has no {', '.join(sorted(unrecorded))} to compare with; run --update"
                record["warnings"] = [*report["warnings"], warning]
        errors += comparison.describe_limit_violations(report, entry.expectations.limits)
        safe_name = re.sub(r"[^\w-]+", "_", entry.name)[-80:]
        image_path = self._image_directory / f"{safe_name}-{zlib.crc32(entry.name.encode(errors='replace')):08x}.png"
        if image is not None:
            write_file(image_path, encode_raster(image_path, make_raster(image)))
            record["picture"] = str(image_path)
        elif image_path.exists():
            image_path.unlink()  # left by a regression that has been fixed
        return record | ({"status": "regressed", "error": "; ".join(errors)} if errors else {})
