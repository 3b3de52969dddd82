"""File suffixes, and atomic writes."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import BinaryIO
lazy import shutil

from mrfcli.errors import WriteError

_temporary_files: set[Path] = set()


def get_suffix(path: PurePath) -> str:
    """Return the suffix in lower case. `.nii.gz` counts as one."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def is_zarr_store(path: Path) -> bool:
    return path.is_dir() and any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def get_stem(path: PurePath) -> str:
    return path.name[: len(path.name) - len(get_suffix(path))]


@contextmanager
def open_atomic(path: Path, directory: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` in one step, or not at all. Links are followed.

    The temporary file is in `directory`, which must be on the same file system, or else beside `path`.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_file = (directory or path.parent) / f"{_get_temporary_prefix(path)}{os.urandom(6).hex()}.tmp"
    _temporary_files.add(temporary_file)
    try:
        mode = path.stat().st_mode & 0o777 if path.exists() else None
        initial_mode = 0o666 if mode is None else mode & 0o600  # a private file stays private throughout
        with open(temporary_file, "xb", opener=lambda name, flags: os.open(name, flags, initial_mode)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())  # otherwise a crash could leave an empty file under the new name
        if mode is not None:
            temporary_file.chmod(mode)
        temporary_file.replace(path)
    finally:
        temporary_file.unlink(missing_ok=True)
        _temporary_files.discard(temporary_file)


def replace_directory(source: Path, path: Path) -> None:
    """Rename `source` to `path`. A directory cannot be replaced in one step, so the old one is first moved aside."""
    path = path.resolve()
    backup = path.with_name(f".{path.name}.old")
    if path.exists():
        shutil.rmtree(backup, ignore_errors=True)
        path.rename(backup)
    try:
        source.rename(path)
    finally:
        if backup.exists() and not path.exists():
            backup.rename(path)
    shutil.rmtree(backup, ignore_errors=True)


def write_file(path: Path, content: bytes) -> None:
    try:
        with open_atomic(path) as stream:
            stream.write(content)
    except OSError as error:
        raise WriteError(f"{path}: {error.strerror}") from None


def _get_temporary_prefix(path: Path) -> str:
    return f".mrfcli-{zlib.crc32(os.fsencode(path.name)):08x}-"


def delete_temporary_files() -> None:
    """Delete this process's unfinished outputs, before it exits without unwinding."""
    for temporary_file in list(_temporary_files):
        with suppress(OSError):
            temporary_file.unlink()


def delete_stale_temporary_files(paths: Iterable[Path], before: float) -> None:
    """Delete what a killed process left while it wrote one of `paths`. Files modified after `before` are in use."""
    targets = [path.resolve() for path in paths]
    prefixes = {(path.parent, _get_temporary_prefix(path)) for path in targets}
    for directory in {path.parent for path in targets}:
        for temporary_file in directory.glob(".mrfcli-*.tmp"):
            if (directory, temporary_file.name.rpartition("-")[0] + "-") in prefixes:
                with suppress(FileNotFoundError):
                    if temporary_file.stat().st_mtime <= before:
                        temporary_file.unlink()
