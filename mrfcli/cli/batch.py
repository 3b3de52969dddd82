"""The `batch` and `check` commands, and the options that they share with `tune`."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import click
lazy from tqdm import tqdm

from mrfcli.cli.options import (
    JSON_OPTION,
    PATH_TYPE,
    QUIET_OPTION,
    SectionedCommand,
    count_option,
    directory_option,
    file_option,
)
from mrfcli.cli.output import ExitCode
from mrfcli.jobs.batch.result_log import JobRecord
from mrfcli.solvers.settings import Preset
lazy from mrfcli.formats.reports.junit import encode_junit
lazy from mrfcli.jobs.batch.run import compute_dataset_scores, plan_batch, run_batch
lazy from mrfcli.jobs.batch.workers import WorkerConfig
lazy from mrfcli.jobs.check.run import RegressionCheck
lazy from mrfcli.runtime.files import write_file

MAX_TABLE_ROWS = 40  # with more jobs, the table lists only those that failed or regressed
_REPORTED_KEYS = ("name", "status", "command", "energy", "seconds", "scores", "tallies", "error", "picture", "warnings")
_JOB_TABLE_SCORES = ("bad_1.0", "iou", "psnr")
_STEREO_SCORES = ("bad_1.0", "visible_bad_1.0", "bad_2.0", "bad_3.0", "visible_bad_3.0", "d1")
_DATASET_TABLE_SCORES = (*_STEREO_SCORES, "iou", "error_rate", "psnr", "ssim")
_COLUMN_FORMATS = {"energy": ",.10g", "seconds": ".2f"}


def add_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        count_option("-j", "--jobs", "workers", show_default="by cores and memory", help="Worker processes."),
        count_option("--threads", show_default="cores per worker", help="Threads per job."),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, which must share the files."),
        click.option("--preset", type=click.Choice(get_args(Preset)), help="The preset of every job."),
        click.option("--set", multiple=True, metavar="KEY=VALUE", help="Set a config key in every job."),
        JSON_OPTION,
        QUIET_OPTION,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def collect_overrides(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the command line's `options` that apply to every job."""
    return {key: options[key] for key in ("config", "box", "preset", "set", "threads") if options.get(key)}


def make_worker_config(options: Mapping[str, Any]) -> WorkerConfig:
    def log_message(message: str) -> None:
        if not options["quiet"]:
            click.echo(message, err=True)

    return WorkerConfig(options["workers"], options["scheduler"], log_message)


def _parse_shard(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"{text} is not I/N with I from 1 to N.")
    return int(match[1]), int(match[2])


@click.command(
    cls=SectionedCommand,
    sections={
        "For a directory": ("output", "command", "box", "cutouts", "annotations"),
        "Settings": ("preset", "config", "set"),
        "Resuming and distributing": ("force", "log", "shard", "scheduler"),
    },
    epilog="\b\nExamples:\n  mrfcli batch jobs.yaml\n  mrfcli batch scans/ --command denoise -o clean/\n"
    "  mrfcli batch products/ --box 5%,5%,95%,95% --cutouts -o out/\n"
    "  mrfcli batch MiddEval3/trainingQ -o disparities/",
)
@click.argument("source", metavar="JOBS.yaml|DIR", type=PATH_TYPE)
@directory_option("-o", "--output", help="The output directory.")
@click.option("--command", type=click.Choice(["stereo", "segment", "denoise"]), show_default="stereo", help="The task.")
@click.option("--box", metavar="X0,Y0,X1,Y1", help="Segment every image with this box, such as 5%,5%,95%,95%.")
@click.option("--cutouts", is_flag=True, help="Also write NAME_cutout.png for each mask.")
@file_option("--annotations", help="Also write one COCO JSON file for all masks.")
@file_option("-c", "--config", help="A YAML config for every job.")
@click.option("--shard", callback=_parse_shard, metavar="I/N", help="Run only shard I of N, counted from 1.")
@file_option("--log", show_default="JOBS.results.jsonl", help="One JSON line per job; a rerun resumes from it.")
@click.option("--force", is_flag=True, help="Rerun completed jobs.")
@add_shared_options
def batch(source: Path, output: Path | None, command: str | None, config: Path | None, **options: Any) -> None:
    """Run the jobs of a job file or a directory. A rerun skips the completed jobs."""
    overrides = collect_overrides(options | {"config": config and config.absolute()})
    if options["annotations"]:
        overrides["annotations"] = options["annotations"].absolute()
    if (options["box"] or options["cutouts"] or options["annotations"]) and source.is_dir():
        command = command or "segment"
    plan = plan_batch(source, output, command, overrides, options["shard"], options["log"], options["cutouts"])
    worker_config = make_worker_config(options)
    if plan.unused_files:
        worker_config.log_message(f"Warning: not used by any job: {', '.join(plan.unused_files)}")
    job_names = [entry.name for entry in plan.entries]
    records = _collect_records(run_batch(plan, worker_config, options["force"]), job_names, options["quiet"])
    extra = {"data_set": compute_dataset_scores(plan.entries, records), "left_out": plan.unused_files}
    _report_and_exit("batch", records, f"The reports are in {plan.log_path}", options, **extra)


@click.command(
    cls=SectionedCommand,
    sections={"Common options": ("update", "junit", "differences"), "Settings": ("preset", "set")},
    epilog="\b\nExamples:\n  mrfcli check jobs.yaml --update\n  mrfcli check jobs.yaml --junit report.xml",
)
@click.argument("job_file", metavar="JOBS.yaml", type=PATH_TYPE)
@click.option("--update", is_flag=True, help="Record the results as the baseline, JOBS.baseline.json.")
@file_option("--junit", help="Also write the report as JUnit XML.")
@directory_option("--differences", show_default="JOBS.differences", help="The directory for difference images.")
@add_shared_options
def check(job_file: Path, update: bool, junit: Path | None, differences: Path | None, **options: Any) -> None:
    """Compare the results of a job file with its baseline. Exits with 3 if a result changed."""
    suite = RegressionCheck(job_file, collect_overrides(options), update, differences, junit)
    records = _collect_records(suite.run(make_worker_config(options)), suite.list_job_names(), options["quiet"])
    if junit:
        write_file(junit, encode_junit(job_file.stem, records))
    is_rejected = update and any("error" in record for record in records)
    footer = "The baseline was not changed" if is_rejected else f"The baseline is {suite.baseline_path}"
    _report_and_exit("check", records, footer, options)


def _collect_records(finished: Iterable[JobRecord], job_names: Sequence[str], quiet: bool) -> list[JobRecord]:
    """Return the records in the order of `job_names`, and print each warning and error as it arrives."""
    records = {}
    for record in tqdm(finished, total=len(job_names), unit="job", leave=False, disable=quiet or None):
        name = record["name"]
        records[name] = {key: record[key] for key in _REPORTED_KEYS if record.get(key, []) != []}
        lines = [] if quiet else [f"Warning: {name}: {warning}" for warning in record.get("warnings", ())]
        if "error" in record:
            prefix = "Error" if record["status"] == "failed" else "Regression"
            suffix = f"; see {record['picture']}" if "picture" in record else ""
            lines.append(f"{prefix}: {name}: {record['error']}{suffix}")
        if lines:
            with tqdm.external_write_mode():
                click.echo("\n".join(lines), err=True)
    return [records[name] for name in job_names]


def _report_and_exit(command: str, records: list[JobRecord], footer: str, options: JobRecord, **extra: Any) -> None:
    counts = Counter(record["status"] for record in records)
    if options["as_json"]:
        jobs = [{key: value for key, value in record.items() if key != "tallies"} for record in records]
        click.echo(json.dumps({"command": command, "counts": counts, "jobs": jobs, **extra}))
    elif not options["quiet"]:
        listed = [record for record in records if len(records) <= MAX_TABLE_ROWS or "error" in record]
        _print_table(["job", "status", *_COLUMN_FORMATS, "score"], "<<>><", list(map(_format_job_row, listed)))
        click.echo(f"{', '.join(f'{count} {status}' for status, count in counts.items()) or 'No jobs'}. {footer}")
        _print_table(["data set", "images", "scores"], "<><", list(map(_format_dataset_row, extra.get("data_set", []))))
    if counts["regressed"] or counts["failed"]:
        raise click.exceptions.Exit(ExitCode.REGRESSION if counts["regressed"] else ExitCode.FAILED)


def _format_scores(scores: Mapping[str, float], names: Sequence[str]) -> str:
    return ", ".join(f"{name} {scores[name]:.4g}" for name in names if name in scores)


def _format_job_row(record: JobRecord) -> list[str]:
    metrics = [format(record[key], spec) if key in record else "" for key, spec in _COLUMN_FORMATS.items()]
    return [record["name"], record["status"], *metrics, _format_scores(record.get("scores", {}), _JOB_TABLE_SCORES)]


def _format_dataset_row(group: JobRecord) -> list[str]:
    name = " ".join([group["command"], *(f"{key}={value}" for key, value in group["setting"].items())])
    image_count = f"{group['images']} of {group['images'] + group['failed']}" if group["failed"] else group["images"]
    return [name, str(image_count), _format_scores(group["scores"], _DATASET_TABLE_SCORES)]


def _print_table(header: list[str], alignments: str, rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows) if rows else ():
        cells = (f"{cell:{alignment}{width}}" for cell, alignment, width in zip(row, alignments, widths, strict=True))
        click.echo("  ".join(cells).rstrip())
