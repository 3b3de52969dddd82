"""The result log of a batch: one JSON line per job, from which a rerun resumes."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

lazy from filelock import FileLock, Timeout

from mrfcli.errors import InputError, WriteError
from mrfcli.runtime.files import open_atomic

JobRecord = dict[str, Any]

_RESUME_KEYS = ("receipt", "scores", "tallies")  # `receipt` holds the hashes of a completed job
_LINE_PREFIX = b'{"name": "'
_STATUS_SEPARATOR = b'", "status": "'


def _read_records(path: Path) -> Iterator[JobRecord]:
    """Yield the records in `path`, skipping a line that a killed run left incomplete."""
    with suppress(FileNotFoundError), path.open("rb") as stream:
        for line in stream:
            with suppress(ValueError):
                if _is_record(record := json.loads(line)):
                    yield record


def read_completed_records(paths: Iterable[Path]) -> dict[str, list[JobRecord]]:
    """Return, by job name, the resume keys of its last record in each log where that record is a success."""
    completed: dict[str, list[JobRecord]] = {}
    for path in paths:
        summaries = {}
        for record in _read_records(path):
            summaries[record["name"]] = {key: record[key] for key in _RESUME_KEYS if key in record}
        for name, summary in summaries.items():
            if isinstance(summary.get("receipt"), dict):
                completed.setdefault(name, []).append(summary)
    return completed


def _encode_line(record: JobRecord) -> bytes:
    return json.dumps(record, allow_nan=False).encode() + b"\n"


@contextmanager
def open_result_log(path: Path, log_message: Callable[[str], None]) -> Iterator[Callable[[JobRecord], None]]:
    """Yield a function that appends a record. Before and after, the log is compacted to each job's last record.

    The log is locked, so a concurrent batch waits and then skips the completed jobs.
    """

    def append_record(record: JobRecord) -> None:
        try:
            stream.write(_encode_line(record))
        except OSError as error:
            raise WriteError(f"{path}: {error.strerror}") from None

    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_lock_log(path.resolve(), log_message))
            if not _is_result_log(path):
                raise InputError(f"{path}: is not the log of a batch; name another with --log")
            _compact_log(path)
            stream = path.open("ab", buffering=0)
        except OSError as error:
            raise WriteError(f"{path}: {error.strerror}; name another log with --log") from None
        with stream:
            yield append_record
        with suppress(OSError):
            _compact_log(path)


@contextmanager
def _lock_log(path: Path, log_message: Callable[[str], None]) -> Iterator[None]:
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log_message(f"Waiting for another batch that writes {path}")
        lock.acquire()
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release
            Path(lock.lock_file).unlink()
        lock.release()


def _is_record(record: object) -> bool:
    """Return whether `record` starts with the keys that `run_batch` writes first."""
    return (
        isinstance(record, dict)
        and list(record)[:3] == ["name", "status", "command"]
        and isinstance(record["name"], str)
        and record["status"] in ("done", "failed")
    )


def _is_truncated_record(line: bytes) -> bool:
    name_end = line.find(b'", ')
    after_name = line[name_end:] if name_end >= 0 else b""
    return (
        not line.endswith(b"\n")
        and _LINE_PREFIX.startswith(line[: len(_LINE_PREFIX)])
        and _STATUS_SEPARATOR.startswith(after_name[: len(_STATUS_SEPARATOR)])
    )


def _is_result_log(path: Path) -> bool:
    """Return whether `path` is missing or has only records, complete or truncated. Other files must not be replaced."""
    with suppress(FileNotFoundError), path.open("rb") as stream:
        for line in stream:
            try:
                is_valid = _is_record(json.loads(line))
            except ValueError, RecursionError:
                is_valid = not line.strip() or _is_truncated_record(line)
            if not is_valid:
                return False
    return True


def _compact_log(path: Path) -> None:
    last_indices = set({record["name"]: index for index, record in enumerate(_read_records(path))}.values())
    records = enumerate(_read_records(path))
    with open_atomic(path) as stream:
        stream.writelines(_encode_line(record) for index, record in records if index in last_indices)
