"""The `config` and `warmup` commands."""

from typing import get_args

import click

from mrfcli.cli.options import QUIET_OPTION
from mrfcli.cli.output import show_progress
from mrfcli.jobs.commands import COMMANDS
from mrfcli.solvers.settings import Preset
lazy from mrfcli.jit.cache import get_cache_directory
lazy from mrfcli.jobs.defaults import format_default_config
lazy from mrfcli.jobs.warmup import compile_all_kernels


@click.command(epilog="\b\nExample:\n  mrfcli config stereo > stereo.yaml")
@click.argument("command", type=click.Choice(list(COMMANDS)))
@click.option("--preset", type=click.Choice(get_args(Preset)), default="default", help="The preset to print.")
def config(command: str, preset: str) -> None:
    """Print a command's defaults as commented YAML."""
    click.echo(format_default_config(COMMANDS[command].config_type, preset))


@click.command(epilog="\b\nExample:\n  MRFCLI_CACHE_DIR=.kernels mrfcli warmup")
@QUIET_OPTION
def warmup(quiet: bool) -> None:
    """Compile and cache every kernel, so that no later run compiles one."""
    with show_progress(quiet):
        compile_all_kernels()
    if not quiet:
        click.echo(f"Kernels are cached in {get_cache_directory()}")
