"""Expand one entry of a job file into the options of many jobs: file patterns, sweeps and name templates."""

import glob
import math
import os
import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path, PurePath
from typing import Any

from mrfcli.errors import InputError
from mrfcli.jobs.commands import CommandSpec
from mrfcli.jobs.job import expand_shorthands
from mrfcli.runtime.files import get_stem, is_zarr_store
from mrfcli.schema import SettingError, merge_layers

JobOptions = dict[str, Any]
TemplateFields = dict[str, str]  # the replacement of each {field} in a file name


class LiteralPath(str):
    """A path that was found on disk, so its `*` is not a wildcard and its braces are not a template."""


def match_pattern(pattern: str, directory: Path) -> dict[str, str]:
    """Return the paths that match `pattern` in `directory`, keyed by the wildcards' text without any suffix.

    A pattern that ends in a slash matches directories, such as DICOM series. Hidden files, such as the ._a.png that
    macOS creates, match no wildcard.
    """
    literals = re.split(r"\*+", PurePath(os.path.expanduser(pattern)).as_posix())  # noqa: PTH111 (never raises)
    regex = re.compile("([^/]*)".join(map(re.escape, literals)), re.IGNORECASE)
    paths: dict[str, str] = {}
    for path in sorted(glob.glob("*".join(map(glob.escape, literals)), root_dir=directory)):  # noqa: PTH207 (skips hidden files)
        match = regex.fullmatch(PurePath(path).as_posix())
        if match and ((directory / path).is_dir() == pattern.endswith("/") or is_zarr_store(directory / path)):
            wildcards = match.groups()[: -1 if pattern.endswith(".*") and len(literals) > 2 else None]
            name = "-".join(wildcards)
            name = name if literals[-1] or pattern.endswith("/") else get_stem(PurePath(name))
            if paths.setdefault(name, path) != path:
                both = f"{directory / paths[name]} and {directory / path}"
                raise InputError(f"{both} both have the name {name}, so their outputs would collide")
    return paths


def expand_job_options(
    spec: CommandSpec, options: JobOptions, directory: Path
) -> Iterator[tuple[JobOptions, JobOptions]]:
    """Yield the options of each job, and the values that the sweep gave to its keys other than the images."""
    path_keys = (*spec.file_keys, "name")
    for swept_options, values in _expand_sweep(options):
        sweep_fields = _make_sweep_fields(spec, values)
        sweep_values = {key: value for key, value in values.items() if key not in (*spec.arguments, "truth")}
        for job, pattern_fields in _expand_patterns(spec, swept_options, directory):
            source = PurePath(str(job.get(spec.arguments[0], "")))
            fields = {"name": get_stem(source), "stem": get_stem(source), "folder": source.parent.name}
            fields |= pattern_fields | sweep_fields
            yield (job | {key: _fill_template(key, job[key], fields) for key in path_keys if key in job}, sweep_values)


def count_jobs(spec: CommandSpec, options: JobOptions, directory: Path) -> int:
    """Count the jobs without building them, assuming that all points of the sweep match as many files as the first."""
    sweep = options.get("sweep") or {}
    if not isinstance(sweep, Mapping) or not all(isinstance(values, list) and values for values in sweep.values()):
        raise SettingError("sweep must give each key a list of values, as in {sigma: [10, 20]}", ("sweep",))
    first_options, _ = next(_expand_sweep(options))
    return math.prod(map(len, sweep.values())) * sum(1 for _ in _expand_patterns(spec, first_options, directory))


def _expand_sweep(options: JobOptions) -> Iterator[tuple[JobOptions, JobOptions]]:
    """Yield the options at each point of the sweep's Cartesian product, and the swept values."""
    fixed_options = dict(options)
    sweep = fixed_options.pop("sweep", None) or {}
    for point in product(*sweep.values()):
        values = dict(zip(sweep, point, strict=True))
        yield merge_layers(fixed_options, expand_shorthands({"set": values})), values


def _make_sweep_fields(spec: CommandSpec, values: JobOptions) -> TemplateFields:
    """Return `values` as text that is safe in a file name, under their dotted keys and the keys' last parts."""
    input_keys = {*spec.arguments, *spec.inputs, "config"}
    texts = {key: PurePath(str(value)).stem if key in input_keys else str(value) for key, value in values.items()}
    fields = {key: re.sub(r"[^\w.+-]+", "_", text).strip("_") for key, text in texts.items()}
    return {key.rpartition(".")[2]: text for key, text in fields.items()} | fields


def _expand_patterns(
    spec: CommandSpec, options: JobOptions, directory: Path
) -> Iterator[tuple[JobOptions, TemplateFields]]:
    """Yield a job per match of the first pattern. Each other pattern contributes its match with the same name."""
    keys = [key for key in (*spec.arguments, *spec.inputs) if type(options.get(key)) is str and "*" in options[key]]
    if not keys:
        yield options, {}
        return
    matches = {key: match_pattern(options[key], directory) for key in keys}
    first_key = keys[0]
    if not (first_paths := matches[first_key]):
        raise SettingError(f"{first_key}: no file matches {options[first_key]}", (first_key,))
    for key, paths in matches.items():
        if missing := first_paths.keys() - paths.keys():
            raise SettingError(f"{key}: {options[key]} has no match for {first_paths[min(missing)]}", (key,))
        if key in spec.arguments and (extra := paths.keys() - first_paths.keys()):
            raise SettingError(f"{first_key}: {options[first_key]} has no match for {paths[min(extra)]}", (first_key,))
    for name in first_paths:
        yield options | {key: LiteralPath(paths[name]) for key, paths in matches.items()}, {"name": name}


def _fill_template(key: str, value: Any, fields: TemplateFields) -> Any:
    def replace_field(match: re.Match[str]) -> str:
        if match[1] not in fields:
            raise SettingError(f"{key}: {match[0]} is not one of {', '.join(f'{{{name}}}' for name in fields)}", (key,))
        return fields[match[1]]

    if isinstance(value, list):
        return [_fill_template(key, item, fields) for item in value]
    if isinstance(value, LiteralPath):
        return str(value)
    return re.sub(r"\{([\w.-]+)\}", replace_field, value) if isinstance(value, str) else value
