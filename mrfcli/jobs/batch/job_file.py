"""Read a job file, and expand and validate all its entries before any job runs."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, field

from mrfcli.errors import InputError
from mrfcli.formats.yaml_file import YamlDocument, read_yaml
from mrfcli.jobs.batch.patterns import JobOptions, count_jobs, expand_job_options
from mrfcli.jobs.commands import COMMANDS
from mrfcli.jobs.job import Job, expand_shorthands, list_job_keys, make_job
from mrfcli.schema import SettingError, Settings, convert_to_type, merge_layers

MAX_JOBS = 200_000
NonNegativeTolerance = Annotated[float, Meta(ge=0)]


class Tolerance(Settings, frozen=True):
    labels: Annotated[float, Meta(ge=0, le=1)] = 0  # the fraction of labels, and of result values, that may differ
    values: NonNegativeTolerance = 0  # absolute, on each result value
    energy: NonNegativeTolerance = 1e-9  # relative
    scores: NonNegativeTolerance = 1e-6  # absolute, in each score's unit


class MetricRange(Settings, frozen=True):
    min: float | None = None
    max: float | None = None


class Expectations(Settings, frozen=True):
    """The keys of an entry that are not options of its command: its name, and the criteria of `check`."""

    name: str | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    limits: dict[str, float | MetricRange] = field(default_factory=dict)


class _JobFileSchema(Settings, frozen=True):
    jobs: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    defaults: dict[str, Any] | None = None
    version: Literal[1, "1"] = 1


class JobEntry(NamedTuple):
    name: str
    job: Job
    expectations: Expectations
    sweep_values: JobOptions


def read_jobs(path: Path, overrides: JobOptions, needs_output: bool = True) -> list[JobEntry]:
    return parse_job_entries(read_yaml(path), path.absolute().parent, overrides, needs_output)


def parse_job_entries(
    document: YamlDocument, directory: Path, overrides: JobOptions, needs_output: bool = True
) -> list[JobEntry]:
    """Return the jobs of `document`, with paths relative to `directory`. `overrides` take precedence over the file."""
    try:
        job_file: _JobFileSchema = convert_to_type(document.data, _JobFileSchema)
    except SettingError as error:
        raise InputError(t"{document.get_location(error.key)}: {error}") from None
    merged_options = []
    job_count = 0
    for index, options in enumerate(job_file.jobs):  # counting is much faster than building, so it comes first
        with _add_error_location(document, job_file, index):
            options = _merge_option_layers(job_file.defaults or {}, options, overrides)
            merged_options.append(options)
            job_count += count_jobs(COMMANDS[options["command"]], options, directory)
            _check_job_count(job_count)
    entries = []
    name_counts: Counter[str] = Counter()
    for index, options in enumerate(merged_options):
        with _add_error_location(document, job_file, index):
            for entry in _expand_entries(options, directory, needs_output):
                name_counts[entry.name] += 1
                occurrence = name_counts[entry.name]
                entries.append(entry._replace(name=f"{entry.name} ({occurrence})") if occurrence > 1 else entry)
                _check_job_count(len(entries))
    return entries


def _check_job_count(job_count: int) -> None:
    if job_count > MAX_JOBS:
        raise InputError(f"there are more than {MAX_JOBS:,} jobs; split them into several files")


@contextmanager
def _add_error_location(document: YamlDocument, job_file: _JobFileSchema, index: int) -> Iterator[None]:
    """Prefix an InputError with the line of its key, in the job at `index` or in the defaults."""
    try:
        yield
    except InputError as error:
        key = getattr(error, "key", ())
        is_default = key and key[0] not in job_file.jobs[index] and key[0] in (job_file.defaults or {})
        location = document.get_location(("defaults", *key) if is_default else ("jobs", str(index), *key))
        raise InputError(t"{location}: {error}") from None


def _merge_option_layers(defaults: JobOptions, options: JobOptions, overrides: JobOptions) -> JobOptions:
    """Merge the layers of a job's options, without the `defaults` that only other commands accept."""
    defaults, options, overrides = map(expand_shorthands, (defaults, options, overrides))
    command = options.get("command", defaults.get("command"))
    if not isinstance(command, str) or command not in COMMANDS:
        raise SettingError(f"command must be one of {', '.join(COMMANDS)}, not {command}", ("command",))
    all_keys = {key for spec in COMMANDS.values() for key in list_job_keys(spec)}
    ignored_keys = all_keys.difference(list_job_keys(COMMANDS[command]))
    layers = [{key: value for key, value in defaults.items() if key not in ignored_keys}, options, overrides]
    for layer in layers:
        if not isinstance(layer.get("tolerance", {}), Mapping):
            layer["tolerance"] = dict.fromkeys(("labels", "energy"), layer["tolerance"])
    return {key: value for key, value in merge_layers(*layers).items() if key not in ("json", "quiet")}


def _expand_entries(entry_options: JobOptions, directory: Path, needs_output: bool) -> Iterator[JobEntry]:
    command = entry_options.pop("command")
    for options, sweep_values in expand_job_options(COMMANDS[command], entry_options, directory):
        check_options = {key: options.pop(key) for key in Expectations.__struct_fields__ if key in options}
        expectations: Expectations = convert_to_type(check_options, Expectations)
        job = make_job(command, options, directory, needs_output)
        main_path = job.get_output("output") or job.inputs[COMMANDS[command].arguments[0]][0]
        yield JobEntry(expectations.name or _make_portable_name(main_path, directory), job, expectations, sweep_values)


def _make_portable_name(path: Path, directory: Path) -> str:
    """Return a name for `path` that does not depend on where `directory` is checked out."""
    path, directory = (Path(os.path.normpath(each)) for each in (path, directory))
    if path.is_relative_to(directory):
        return path.relative_to(directory).as_posix()
    return f"{path.parent.name}/{path.name}"
