"""The `eval` command."""

from pathlib import Path
from typing import Any

import click

from mrfcli.cli.options import JSON_OPTION, PATH_TYPE, QUIET_OPTION, file_option
from mrfcli.cli.output import print_report
lazy from mrfcli.jobs.commands.evaluate import evaluate_files

_ENCODINGS = click.Choice(["indices", "levels", "colors", "mask"])
_EXAMPLE = "mrfcli eval stereo disparity.pfm truth.png --truth-scale 4 --error-map errors.png"


@click.command("eval", epilog=f"\b\nExample:\n  {_EXAMPLE}")
@click.argument("task", type=click.Choice(["stereo", "segment", "denoise"]))
@click.argument("result", type=PATH_TYPE)
@click.argument("truth", type=PATH_TYPE)
@file_option("--mask", help="Score only the pixels that are white in this mask.")
@click.option(
    "--truth-scale",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="S",
    show_default="256 for 16 bits, else 1",
    help="Stereo: the ground truth stores S times the disparity.",
)
@click.option(
    "--truth-white", type=click.FloatRange(0, 1e30, min_open=True), metavar="W", help="Denoise: the peak value of PSNR."
)
@click.option("--background", type=click.IntRange(0), metavar="ID", help="Segment: the result's id to score as 0.")
@click.option("--instances/--no-instances", default=None, help="Segment: whether ids are objects, not classes.")
@click.option("--axes", metavar="ZYX", help="The axes of the arrays, if the files do not specify them.")
@click.option("--spacing", metavar="Z,Y,X", help="The voxel size, for surface distances.")
@click.option("--nodata", metavar="VALUE|none", help="The ground truth's nodata value, which is not scored.")
@click.option("--truth-encoding", type=_ENCODINGS, help="Segment: where the ground truth's labels are.")
@click.option("--result-encoding", type=_ENCODINGS, help="Segment: where the result's labels are.")
@file_option("--error-map", "--preview", help="An image of the errors. (.png)")
@JSON_OPTION
@QUIET_OPTION
def evaluate(task: str, result: Path, truth: Path, mask: Path | None, error_map: Path | None, **options: Any) -> None:
    """Score a result against the ground truth. The metrics are those of the public benchmarks."""
    as_json, quiet = options.pop("as_json"), options.pop("quiet")
    print_report(evaluate_files(task, result, truth, mask, error_map, **options), as_json, quiet)
