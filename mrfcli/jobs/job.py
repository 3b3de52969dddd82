"""The job record: built from a command line or a job file's entry, and validated before anything runs."""

import difflib
import hashlib
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from mrfcli.errors import InputError
from mrfcli.formats.volumes.headers import list_data_files
from mrfcli.formats.yaml_file import parse_yaml_value, read_yaml
from mrfcli.jobs.commands import COMMANDS, REPEATABLE_FLAGS, SOLVER_FLAGS, CommandSpec, FileOption
from mrfcli.runtime.files import get_suffix, is_zarr_store
from mrfcli.schema import SettingError, convert_to_type, merge_layers
from mrfcli.tasks.config import TaskConfig, resolve_config
lazy from mrfcli.formats.stores.ome_zarr import is_ome_zarr

PathsByOption = dict[str, tuple[Path, ...]]
_ThreadCount = Annotated[int, Meta(ge=1, le=1024)] | None


@dataclass(frozen=True)
class Job:
    command: str
    inputs: PathsByOption
    outputs: PathsByOption
    config: TaskConfig
    threads: int | None = None
    scheduler: str | None = None  # the address of a Dask cluster for the job's tiles

    def with_absolute_paths(self) -> Job:
        inputs, outputs = (
            {name: tuple(map(Path.absolute, paths)) for name, paths in group.items()}
            for group in (self.inputs, self.outputs)
        )
        return replace(self, inputs=inputs, outputs=outputs)

    def get_input(self, name: str) -> Path | None:
        return self.inputs.get(name, (None,))[0]

    def get_output(self, name: str) -> Path | None:
        return self.outputs.get(name, (None,))[0]

    def hash_inputs(self) -> dict[str, list[tuple[str, str | None]]]:
        """Return the name and content hash of each input file, by option. `config` stands in for the config file."""
        return {
            name: [(file.name, hash_file(file)) for path in paths for file in expand_input_path(path)]
            for name, paths in self.inputs.items()
            if name != "config"
        }


def hash_file(path: Path) -> str | None:
    if is_zarr_store(path):
        digests = [(file.relative_to(path).as_posix(), hash_file(file)) for file in expand_input_path(path)]
        return hashlib.sha256(repr(digests).encode()).hexdigest()[:32]
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:32]
    except OSError:
        return None


def expand_input_path(path: Path) -> list[Path]:
    """Return the files of an input: a directory's entries, a detached header and its data files, or `path` alone."""
    if is_zarr_store(path):
        return sorted(filter(Path.is_file, path.rglob("*", recurse_symlinks=True)))
    return sorted(path.iterdir()) if path.is_dir() else [path, *list_data_files(path)]


def flatten_paths(paths_by_option: PathsByOption) -> list[Path]:
    return [path for paths in paths_by_option.values() for path in paths]


def make_job(command: str, options: Mapping[str, Any], base_directory: Path = Path(), needs_output: bool = True) -> Job:
    """Build a job from `options`, keyed by argument and option names, with paths relative to `base_directory`."""
    spec = COMMANDS[command]
    given = {key: value for key, value in options.items() if value not in (None, (), [])}
    valid_keys = list_job_keys(spec)
    if unknown := given.keys() - valid_keys:
        key = min(unknown)
        closest_key = difflib.get_close_matches(key, valid_keys, 1, 0)[0]
        raise SettingError(f"unknown key {key}; did you mean {closest_key}?", (key,))
    required = (*spec.arguments, "output") if spec.needs_output and needs_output else spec.arguments
    if missing := [key for key in required if key not in given and key not in spec.optional_arguments]:
        raise InputError(f"{command} needs {missing[0]}")
    inputs = _pop_paths(given, dict.fromkeys((*spec.arguments, "config"), FileOption("")) | spec.inputs, base_directory)
    outputs = _pop_paths(given, spec.outputs, base_directory)
    if command == "stereo" and "truth" in inputs and (visibility_mask := find_visibility_mask(inputs["truth"][0])):
        inputs.setdefault("visible", (visibility_mask,))
    if (model := given.get("pretrained")) and (base_directory / str(model)).is_dir():  # otherwise a name on the hub
        given["pretrained"] = str(base_directory / str(model))
    threads: int | None = convert_to_type({"threads": given.pop("threads", None)}, dict[str, _ThreadCount])["threads"]
    return Job(command, inputs, outputs, _resolve_job_config(spec, given, *inputs.get("config", ())), threads)


def find_visibility_mask(truth: Path) -> Path | None:
    """Return the non-occlusion mask (Middlebury, ETH3D) or non-occluded ground truth (KITTI) for `truth`, or None."""
    candidates = []
    if truth.parent.name.startswith("disp_occ"):
        candidates = [truth.parent.with_name(truth.parent.name.replace("occ", "noc")) / truth.name]
    elif truth.stem in ("disp0GT", "disp0", "disp2", "disp"):
        candidates = [truth.with_name(name) for name in ("mask0nocc.png", "nonocc.png", "occl.png")]
    return next(filter(Path.is_file, candidates), None)


def list_job_keys(spec: CommandSpec) -> list[str]:
    return [*spec.file_keys, *spec.config_type.__struct_fields__, *spec.flags, *SOLVER_FLAGS, "set", "threads"]


def _pop_paths(given: dict[str, Any], file_options: Mapping[str, FileOption], base_directory: Path) -> PathsByOption:
    """Remove the `file_options` from `given`, and return their validated paths."""
    paths = {}
    for key, option in file_options.items():
        if (value := given.pop(key, None)) is None:
            continue
        names = value if option.is_repeatable and isinstance(value, list | tuple) else [value]
        if not all(isinstance(name, str | Path) and "\0" not in str(name) for name in names):
            raise SettingError(f"{key} must be a file name; quote one that starts with {{", (key,))
        paths[key] = tuple(base_directory / os.path.expanduser(name) for name in names)  # noqa: PTH111 (never raises)
        if option.suffixes and (invalid := [path for path in paths[key] if get_suffix(path) not in option.suffixes]):
            suffixes = ", ".join(option.suffixes)
            raise SettingError(f"{invalid[0]}: {key.replace('_', '-')} must end in one of {suffixes}", (key,))
    return paths


def _resolve_job_config(spec: CommandSpec, options: dict[str, Any], config_path: Path | None = None) -> TaskConfig:
    """Return the config file's values overridden by `options`. An error in the file gets its line number."""
    overrides = expand_shorthands(options)
    document = read_yaml(config_path) if config_path else None
    try:
        return resolve_config(spec.config_type, document.data if document else {}, overrides)
    except SettingError as error:
        if document and error.key in document.line_numbers and not _contains_key(overrides, error.key):
            raise InputError(t"{document.get_location(error.key)}: {error}") from None
        raise


def _contains_key(data: Any, key: tuple[str, ...]) -> bool:
    return not key or (isinstance(data, Mapping) and key[0] in data and _contains_key(data[key[0]], key[1:]))


def expand_shorthands(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` with `set` and the flags spelled as in a config, so that layers can be merged."""
    others = {key: value for key, value in options.items() if key != "set" and "." not in key}
    dotted = _parse_assignments({key: value for key, value in options.items() if "." in key})
    for flag, key in REPEATABLE_FLAGS.items():
        if flag != key and (value := others.pop(flag, None)):
            is_one_point = not isinstance(value, list | tuple) or (isinstance(value, list) and str(value[0]).isdigit())
            others[key] = [*others.get(key, ()), *([value] if is_one_point else value)]
    return merge_layers(*map(_nest_solver_flags, (*_parse_assignments(options.get("set") or {}), *dotted, others)))


def _nest_solver_flags(options: Mapping[str, Any]) -> dict[str, Any]:
    others = {key.replace("-", "_"): value for key, value in options.items()}
    section = others.pop("solver") if isinstance(others.get("solver"), Mapping) else {}
    flags = {key: value for flag, key in SOLVER_FLAGS.items() if (value := others.pop(flag, None)) is not None}
    return others | ({"solver": section | flags} if section or flags else {})


def _parse_assignments(assignments: Any) -> Iterator[dict[str, Any]]:
    """Yield {"a": {"b": "1"}} for `a.b=1`. `assignments` is such a string, a list of them, or a mapping."""
    if not isinstance(assignments, Mapping):
        texts = [assignments] if isinstance(assignments, str) else list(assignments)
        if invalid := [text for text in texts if not isinstance(text, str) or "=" not in text]:
            raise SettingError(f"set takes KEY=VALUE, not {invalid[0]}", ("set",))
        pairs = (text.split("=", 1) for text in texts)
        assignments = {key.strip(): parse_yaml_value(value, f"--set {key}") for key, value in pairs}
    for key, value in assignments.items():
        yield reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value)


def _get_file_identity(path: Path) -> object:
    """Return a key that is equal for all paths to one file, including links, whether or not the file exists."""
    real_path = Path(os.path.realpath(path))  # also resolves missing directories, as in new/../a.png
    try:
        status = real_path.stat()
    except OSError:
        name = os.path.normcase(real_path)  # folds case on Windows, but not on macOS
        return unicodedata.normalize("NFC", name).casefold() if sys.platform == "darwin" else name
    return status.st_dev, status.st_ino


def check_job_paths(jobs: Sequence[Job], extra_inputs: Iterable[Path] = (), extra_outputs: Iterable[Path] = ()) -> None:
    """Raise InputError if a job's input is missing, or an output is an input, another output, or no regular file."""
    inputs = [path for job in jobs for path in flatten_paths(job.inputs)]
    if missing := [path for path in inputs if not path.exists()]:
        raise InputError(f"{missing[0]}: no such file")
    input_files = [
        *extra_inputs,
        *(file for path in inputs for file in ([path] if is_zarr_store(path) else expand_input_path(path))),
    ]
    input_by_directory = {parent: path for path in input_files for parent in path.resolve().parents}
    stores = {path.resolve(): path for path in inputs if is_zarr_store(path)}
    input_by_identity = {_get_file_identity(path): path for path in input_files}
    outputs = [(path, path) for path in extra_outputs]  # each with its source: the first input of its job
    outputs += [(path, path) for path in {job.get_output("annotations") for job in jobs} if path]  # jobs share these
    for job in jobs:
        outputs += [(path, flatten_paths(job.inputs)[0]) for path in flatten_paths(job.outputs | {"annotations": ()})]
    source_by_identity: dict[object, Path] = {}
    for path, source in outputs:
        identity = _get_file_identity(path)
        if identity in input_by_identity:
            raise InputError(f"{path}: this output would overwrite the input {input_by_identity[identity]}")
        if other_source := source_by_identity.get(identity):
            sources = "" if source == other_source else f", from {other_source} and {source}"
            raise InputError(f"{path}: two outputs would be written to this file{sources}")
        real_path = path.resolve()
        if overlapping := (get_suffix(path) == ".zarr" and input_by_directory.get(real_path)) or next(
            filter(None, map(stores.get, real_path.parents)), None
        ):
            raise InputError(
                f"{path}: this output would {'contain' if path.is_dir() else 'be inside'} the input {overlapping}"
            )
        if get_suffix(path) == ".zarr":
            if path.exists() and not is_ome_zarr(path):
                raise InputError(f"{path}: exists and is not an OME-Zarr image, so it is not replaced")
        elif path.exists() and not path.is_file():
            raise InputError(f"{path}: is not a regular file, so it cannot be an output")
        if not (ancestor := next(filter(Path.exists, path.absolute().parents))).is_dir():
            raise InputError(f"{path}: {ancestor} is not a directory")
        source_by_identity[identity] = source
