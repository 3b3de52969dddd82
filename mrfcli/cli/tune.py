"""The `tune` command."""

from pathlib import Path
from typing import Any

import click

from mrfcli.cli.batch import add_shared_options, collect_overrides, make_worker_config
from mrfcli.cli.options import PATH_TYPE, SectionedCommand, file_option
from mrfcli.cli.output import print_report, show_progress
lazy from mrfcli.jobs.tune.run import TuningBudget, tune_config


@click.command(
    cls=SectionedCommand,
    sections={"Common options": ("output", "time_limit", "keys"), "Settings": ("trials", "seed", "preset", "set")},
    epilog="\b\nExamples:\n  mrfcli tune examples.yaml -o tuned.yaml\n"
    "  mrfcli tune examples.yaml -o tuned.yaml --keys smoothness.weight,label_cost=0:5000",
)
@click.argument("job_file", metavar="JOBS.yaml", type=PATH_TYPE)
@file_option("-o", "--output", required=True, help="The tuned config, for -c. (.yaml)")
@click.option("--time-limit", type=click.FloatRange(0, 1e9), default=120, metavar="SECONDS", help="The total time.")
@click.option("--keys", multiple=True, metavar="KEY[=LOW:HIGH],...", show_default="by task", help="The keys to tune.")
@click.option("--trials", type=click.IntRange(1), default=400, metavar="N", help="Stop after about N trials.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="Seeds the split and search.")
@add_shared_options
def tune(job_file: Path, output: Path, keys: tuple[str, ...], **options: Any) -> None:
    """Learn a config from examples. It has the settings that score best on the jobs with ground truth."""
    budget = TuningBudget(options["time_limit"], options["trials"], options["seed"])
    with show_progress(options["quiet"]):
        report = tune_config(job_file, output, keys, collect_overrides(options), budget, make_worker_config(options))
    print_report(report, options["as_json"], options["quiet"])
