"""The `stereo`, `segment`, `denoise` and `solve` commands, generated from the COMMANDS table."""

from functools import reduce
from typing import Any

import click
from msgspec import inspect

from mrfcli.cli.options import JSON_OPTION, PATH_TYPE, QUIET_OPTION, SectionedCommand, count_option
from mrfcli.cli.output import print_report, show_progress
from mrfcli.jobs.commands import COMMANDS, REPEATABLE_FLAGS, SOLVER_FLAGS, CommandSpec
from mrfcli.schema import flatten_fields, get_description, list_choices, strip_metadata
lazy from mrfcli.jobs.job import check_job_paths, make_job
lazy from mrfcli.jobs.run import run_job, run_job_on_cluster

_SOLVER_FLAG_METAVARS = {"solver": "NAME", "time_limit": "SECONDS", "max_memory": "SIZE"}


def make_solving_command(name: str) -> click.Command:
    spec = COMMANDS[name]
    sections = {
        "Common options": ("output", *spec.common_options, "preset"),
        "More inputs": tuple(spec.inputs),
        "More outputs": tuple(spec.outputs),
        "Settings": (*spec.flags, "config", "set"),
        "Solver": tuple(SOLVER_FLAGS),
    }
    parameters = _make_parameters(spec)
    if "image" in spec.arguments:
        text = "Run the tiles on this Dask cluster, which must share the files."
        parameters.append(click.Option(["--scheduler"], metavar="ADDRESS", help=text))
    epilog = f"\b\nExample:\n  {spec.example}"

    @click.command(name, SectionedCommand, params=parameters, sections=sections, help=spec.summary, epilog=epilog)
    @count_option("--threads", show_default="all cores", help="The thread count. It does not affect the result.")
    @JSON_OPTION
    @QUIET_OPTION
    def run(as_json: bool, quiet: bool, scheduler: str | None = None, **options: Any) -> None:
        job = make_job(name, options)
        check_job_paths([job])
        with show_progress(quiet):
            report = run_job_on_cluster(job, scheduler) if scheduler else run_job(job)[0]
        print_report(report, as_json, quiet)

    return run


def _make_parameters(spec: CommandSpec) -> list[click.Parameter]:
    main_output, *other_outputs = spec.outputs
    optional = spec.optional_arguments
    return [
        *(click.Argument([name], type=PATH_TYPE, required=name not in optional) for name in spec.arguments),
        _make_file_option(spec, main_output, "-o"),
        *(
            _make_config_option(spec, flag, (REPEATABLE_FLAGS.get(flag, flag),), metavar)
            for flag, metavar in spec.flags.items()
        ),
        *(_make_file_option(spec, name) for name in (*spec.inputs, *other_outputs)),
        click.Option(["-c", "--config"], type=PATH_TYPE, metavar="FILE", help="A YAML config; see 'mrfcli config'."),
        click.Option(["--set"], multiple=True, metavar="KEY=VALUE", help="Set any config key, such as solver.mu=0.5."),
        _make_config_option(spec, "preset", ("preset",), ""),
        *(
            _make_config_option(spec, flag, ("solver", key), _SOLVER_FLAG_METAVARS.get(flag, ""))
            for flag, key in SOLVER_FLAGS.items()
        ),
    ]


def _make_file_option(spec: CommandSpec, name: str, *short_flags: str) -> click.Option:
    option = (spec.inputs | spec.outputs)[name]
    return click.Option(
        [*short_flags, f"--{name.replace('_', '-')}"],
        type=PATH_TYPE,
        metavar="DIR" if name == "shapes" else "FILE",
        multiple=option.is_repeatable,
        required=name == "output" and spec.needs_output,
        help=f"{option.help} ({' '.join(option.suffixes)})" if option.suffixes else option.help,
    )


def _make_config_option(spec: CommandSpec, name: str, key: tuple[str, ...], metavar: str) -> click.Option:
    """Return the option for the config's `key`. It defaults to None, so that it overrides a file only if given."""
    field = flatten_fields(inspect.type_info(spec.config_type))[key]
    flag = name.replace("_", "-")
    default: Any = reduce(getattr, key, spec.config_type())
    text = get_description(field)
    if isinstance(strip_metadata(field), inspect.BoolType):
        text += f"  [default: {'on' if default else 'off'}]"
        return click.Option([f"--{flag}/--no-{flag}"], default=None, help=text)
    choices = list_choices(field)
    if choices and metavar:
        text += f" One of: {', '.join(choices)}."
    if name in REPEATABLE_FLAGS:
        return click.Option([f"--{flag}"], multiple=True, metavar=metavar, help=f"{text} Repeatable.")
    if default is not None:
        text += f"  [default: {default}]"
    value_type = click.Choice(choices) if choices else str
    return click.Option([f"--{flag}"], type=value_type, metavar=metavar or None, help=text)
