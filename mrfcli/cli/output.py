"""Terminal output: progress on stderr, and the report on stdout."""

import json
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import click
lazy from tqdm import tqdm

from mrfcli.runtime.context import ContextScope, get_context


class ExitCode(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    REGRESSION = 3


_SOLVER_ROW_KEYS = {"solver", "stages", "stop_reason", "converged"}  # summarized in one row
_KEYS_OMITTED_FROM_SUMMARY = {"command", "version", "warnings", "assumptions", "config", "tallies", *_SOLVER_ROW_KEYS}
_KEYS_WITH_ROW_PER_ENTRY = {"scores", "noise_model", "settings"}


class _ProgressDisplay:
    """Announces compilation once, and keeps a progress bar if stderr is a terminal."""

    def __init__(self) -> None:
        self._has_compiled = False
        self.bar: Any = None
        if sys.stderr.isatty():
            bar_format = "{desc:12} {percentage:3.0f}%|{bar:20}| {elapsed}{postfix}"
            self.bar = tqdm(desc="starting", total=1, leave=False, miniters=0, bar_format=bar_format)

    def on_compile(self) -> None:
        if self._has_compiled:
            return
        self._has_compiled = True
        message = "Compiling kernels for this machine; later runs load them from the cache."
        if self.bar is None:
            click.echo(message, err=True)
        else:
            self.bar.write(message, file=sys.stderr)

    def on_progress(self, stage: str, fraction: float, details: str) -> None:
        if self.bar is not None:
            self.bar.set_description_str(stage, refresh=False)
            self.bar.set_postfix_str(details, refresh=False)
            self.bar.update(fraction - self.bar.n)


@contextmanager
def show_progress(quiet: bool) -> Iterator[None]:
    display = None if quiet else _ProgressDisplay()
    try:
        with ContextScope(get_context()._replace(progress=display)):
            yield
    finally:
        if display and display.bar is not None:
            display.bar.close()


def route_warnings(context: click.Context, _: click.Parameter, quiet: bool) -> bool:
    """The callback of --quiet. Until the command ends, print each Python warning as one line, or not at all."""

    def show_warning(message: Warning | str, *_: object) -> None:
        if not quiet:
            click.echo(f"Warning: {' '.join(str(message).split())}", err=True)

    context.with_resource(warnings.catch_warnings())
    warnings.showwarning = show_warning  # type: ignore[assignment]
    return quiet


def print_report(report: Mapping[str, Any], as_json: bool, quiet: bool) -> None:
    for warning in () if quiet else report.get("warnings", ()):
        click.echo(f"Warning: {warning}", err=True)
    if as_json:
        click.echo(json.dumps(report, allow_nan=False))
    elif not quiet:
        rows = {"solver": f"{' + '.join(report['stages'])}: {report['stop_reason']}"} if "stages" in report else {}
        for key, value in report.items():
            if key not in _KEYS_OMITTED_FROM_SUMMARY and value not in (None, []):
                entries = value if key in _KEYS_WITH_ROW_PER_ENTRY else {key: value}
                rows |= {name: _format_value(entry) for name, entry in entries.items()}
        assumed = [("assumed", "{key}={value}: {reason}".format_map(each)) for each in report.get("assumptions", ())]
        for key, text in (*rows.items(), *assumed):
            click.echo(f"{key.replace('_', ' '):{max(map(len, rows))}}  {text}")


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_format_value(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e6 else f"{value:,.6g}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if type(value) is int else str(value)
