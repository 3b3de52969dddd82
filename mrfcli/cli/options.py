"""Option declarations that several commands share, and help that groups options under headings."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from mrfcli.cli.output import route_warnings

PATH_TYPE = click.Path(path_type=Path, readable=False)
JSON_OPTION = click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON object.")
QUIET_OPTION = click.option("-q", "--quiet", is_flag=True, callback=route_warnings, help="Print errors only.")

file_option = partial(click.option, type=PATH_TYPE, metavar="FILE")
directory_option = partial(click.option, type=PATH_TYPE, metavar="DIR")
count_option = partial(click.option, type=click.IntRange(1, 1024), metavar="N")


class SectionedCommand(click.Command):
    """A command whose help lists options under the headings of `sections`. Unlisted options come last."""

    def __init__(self, *arguments: Any, sections: Mapping[str, Iterable[str]], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option))
        remaining = {str(option.name): record for option in options if (record := option.get_help_record(ctx))}
        for heading, names in {**self.sections, "Running and reporting": list(remaining)}.items():
            if records := [remaining.pop(name) for name in names if name in remaining]:
                with formatter.section(heading):
                    formatter.write_dl(records)
