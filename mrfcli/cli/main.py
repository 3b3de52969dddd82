"""The entry point, which turns every expected error into one line on stderr and an exit code."""

import atexit
import gc
import io
import os
import signal
import sys
from typing import Any, NoReturn

import click

from mrfcli.cli.batch import batch, check
from mrfcli.cli.edit import edit
from mrfcli.cli.evaluate import evaluate
from mrfcli.cli.output import ExitCode
from mrfcli.cli.setup import config, warmup
from mrfcli.cli.solving import make_solving_command
from mrfcli.cli.tune import tune
from mrfcli.errors import InputError, MrfError, format_error
from mrfcli.jobs.commands import COMMANDS
from mrfcli.runtime.files import delete_temporary_files
from mrfcli.version import __version__


class ErrorReportingGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            message = f"{error.format_message()} See '{(error.ctx or ctx).command_path} --help'."
            _exit_with_error(message, ExitCode.BAD_INPUT)
        except InputError as error:
            _exit_with_error(format_error(error), ExitCode.BAD_INPUT)
        except BrokenPipeError:
            raise
        except (MrfError, MemoryError, OSError) as error:
            _exit_with_error(format_error(error), ExitCode.FAILED)


def _exit_with_error(message: str, exit_code: ExitCode) -> NoReturn:
    click.echo(f"Error: {' '.join(message.split())}", err=True)
    raise click.exceptions.Exit(exit_code)


@click.group(
    "mrfcli",
    cls=ErrorReportingGroup,
    commands=[*map(make_solving_command, COMMANDS), edit, evaluate, batch, check, tune, config, warmup],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True},
    epilog=f"\b\nExample:\n  {COMMANDS['stereo'].example}",
)
@click.version_option(__version__, message="mrfcli %(version)s")
def cli() -> None:
    """Label images by minimizing Markov random field energies."""


def _exit_on_signal(signal_number: int, _: object) -> NoReturn:
    """Exit without unwinding the stack, which would wait for other threads, which may be compiling."""
    delete_temporary_files()
    if "multiprocessing" in sys.modules:
        for worker in sys.modules["multiprocessing"].active_children():
            worker.terminate()
    os.write(2, b"\nInterrupted.\n")
    os._exit(128 + signal_number)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # OpenBLAS's idle threads busy-wait, competing with the kernels
    # Importing NumPy and Numba creates many permanent objects. Scanning them for reference cycles, during the imports
    # and at exit, would take a fifth of a short run.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _exit_on_signal)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a file name may have characters that the encoding lacks
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="mrfcli")
