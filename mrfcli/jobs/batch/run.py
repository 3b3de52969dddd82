"""Plan and run a batch, skipping the jobs whose outputs are up to date."""

import glob
import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from mrfcli.errors import InputError
from mrfcli.formats.yaml_file import YamlDocument
from mrfcli.jobs.batch.annotations import gather_annotations, redirect_annotations
from mrfcli.jobs.batch.job_file import JobEntry, parse_job_entries, read_jobs
from mrfcli.jobs.batch.patterns import JobOptions
from mrfcli.jobs.batch.result_log import JobRecord, open_result_log, read_completed_records
from mrfcli.jobs.batch.workers import WorkerConfig, start_workers, submit_and_collect
from mrfcli.jobs.job import Job, check_job_paths, flatten_paths, hash_file
from mrfcli.runtime.files import delete_stale_temporary_files
from mrfcli.version import __version__
lazy from mrfcli.jobs.datasets import find_directory_jobs, find_unused_files
lazy from mrfcli.jobs.run import run_job
lazy from mrfcli.metrics.aggregation import aggregate_scores


class BatchPlan(NamedTuple):
    entries: list[JobEntry]
    log_path: Path
    resume_log_paths: list[Path]  # the unsharded log and those of all shards
    unused_files: list[str]  # in an input directory
    all_entries: list[JobEntry]  # of all shards


def plan_batch(
    source: Path,
    output: Path | None,
    command: str | None,
    overrides: JobOptions,
    shard: tuple[int, int] | None,
    log_path: Path | None,
    cutouts: bool,
) -> BatchPlan:
    """Validate all jobs of `source`, a job file or a directory. The `shard` (I, N) keeps every Nth, from the Ith."""
    unused_files: list[str] = []
    if source.is_dir():
        if output is None:
            raise InputError("an input directory needs -o DIR for its outputs")
        jobs = find_directory_jobs(source.absolute(), output.absolute(), command, cutouts)
        entries = parse_job_entries(YamlDocument(source, {"jobs": jobs}, {}), output.absolute(), overrides)
        unused_files = find_unused_files(source, output, [entry.job for entry in entries])
        log_path = log_path or output / "results.jsonl"
    elif output or command or cutouts:
        raise InputError("-o, --command and --cutouts need an input directory; a job file names outputs and commands")
    else:
        entries = read_jobs(source, overrides)
        log_path = log_path or source.with_name(f"{source.stem}.results.jsonl")
    shard_logs = log_path.parent.glob(f"{glob.escape(log_path.stem)}.*-of-*{glob.escape(log_path.suffix)}")
    resume_log_paths = [log_path, *sorted(shard_logs)]
    shard_number, shard_count = shard or (1, 1)
    if shard:
        log_path = log_path.with_suffix(f".{shard_number}-of-{shard_count}{log_path.suffix}")
    check_job_paths([entry.job for entry in entries], [source], [log_path])
    shard_entries = list(map(redirect_annotations, entries[shard_number - 1 :: shard_count]))
    return BatchPlan(shard_entries, log_path, resume_log_paths, unused_files, entries)


def run_batch(plan: BatchPlan, worker_config: WorkerConfig, force: bool) -> Iterator[JobRecord]:
    """Yield the record of each job as it finishes, and append it to the result log."""
    jobs = [entry.job for entry in plan.entries]
    failed_names = set()
    with open_result_log(plan.log_path, worker_config.log_message) as append_record:
        start_time = time.time()
        completed = {} if force else read_completed_records(plan.resume_log_paths)
        arguments = [(entry.job, completed.get(entry.name, ())) for entry in plan.entries]
        with start_workers(jobs, worker_config) as submit:
            for index, result in submit_and_collect(submit, _run_or_skip_job, arguments):
                record = {"name": plan.entries[index].name, "status": "failed", "command": jobs[index].command} | result
                if record["status"] != "skipped":  # a skipped job keeps its earlier record, which has the report
                    append_record(record)
                if record["status"] == "failed":
                    failed_names.add(record["name"])
                yield record
        gather_annotations(plan.all_entries, failed_names)
        outputs = [path for job in jobs for path in flatten_paths(job.outputs)]
        delete_stale_temporary_files([*outputs, plan.log_path], start_time)


def _run_or_skip_job(job: Job, completed: Sequence[JobRecord]) -> JobRecord:
    """Run `job` in a worker, unless a `completed` record has the hashes of its inputs, config and current outputs."""
    output_names = {name: [path.name for path in paths] for name, paths in job.outputs.items()}
    dependencies = [__version__, job.command, msgspec.to_builtins(job.config), job.hash_inputs(), output_names]
    fingerprint = hashlib.sha256(json.dumps(dependencies, sort_keys=True).encode()).hexdigest()[:32]

    def compute_hashes() -> JobRecord:
        return {"job": fingerprint, "outputs": [hash_file(path) for path in flatten_paths(job.outputs)]}

    for record in completed if job.outputs else ():
        if record["receipt"].get("job") == fingerprint and record["receipt"] == compute_hashes():
            return record | {"status": "skipped"}
    return {"status": "done", **run_job(job)[0], "receipt": compute_hashes()}


def compute_dataset_scores(entries: Sequence[JobEntry], records: Sequence[JobRecord]) -> list[JobRecord]:
    """Aggregate the scores per command and sweep point. Failed jobs are counted, since omitting them biases scores."""
    groups: dict[tuple[str, ...], list[tuple[JobEntry, JobRecord]]] = {}
    for entry, record in zip(entries, records, strict=True):
        if entry.job.get_input("truth"):
            groups.setdefault((entry.job.command, *map(str, entry.sweep_values.items())), []).append((entry, record))
    rows = []
    for group in groups.values():
        scores = [(record["scores"], record["tallies"]) for _, record in group if "tallies" in record]
        entry, _ = group[0]
        row = {"command": entry.job.command, "setting": entry.sweep_values, "images": len(scores)}
        rows.append(row | {"failed": len(group) - len(scores), "scores": aggregate_scores(scores)})
    return rows
