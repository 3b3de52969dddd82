"""The resources of the running job: its threads, deadline, memory budget and progress listener.

An interface opens the context with `limit_resources`. The code below reads it from a context variable, which worker
threads inherit, so no signature carries it. The record is immutable: a `ContextScope` replaces it for a block.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cached_property
from numbers import Integral
from typing import NamedTuple, Protocol

from mrfcli.errors import InputError
from mrfcli.runtime import cgroups, clock

PROCESS_BYTES = 200_000_000  # Python with its libraries and kernels


class ProgressListener(Protocol):
    def on_progress(self, stage: str, fraction: float, details: str) -> None: ...

    def on_compile(self) -> None: ...


class ThreadPool:
    """Worker threads that start on first use, since a small job needs none. The calling thread counts as one."""

    def __init__(self, threads: int | None) -> None:
        self._threads = threads

    @cached_property
    def thread_count(self) -> int:
        return self._threads or count_usable_cores()

    @cached_property
    def executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.thread_count - 1)

    def close(self) -> None:
        if "executor" in vars(self):
            self.executor.shutdown()


class ExecutionContext(NamedTuple):
    pool: ThreadPool | None = None  # None runs everything on the calling thread
    deadline: float = math.inf  # in terms of `clock.get_time`
    memory_limit: int = 1 << 62  # in bytes
    reserved_bytes: int = 0  # the part of `memory_limit` that enclosing steps use
    progress: ProgressListener | None = None
    sufficient_bytes: int = 0  # a limit that all steps of the task fit in, for a rejection to state

    @property
    def thread_count(self) -> int:
        return self.pool.thread_count if self.pool else 1

    @property
    def remaining_seconds(self) -> float:
        return self.deadline - clock.get_time()

    @property
    def available_bytes(self) -> int:
        return self.memory_limit - self.reserved_bytes


_current = ContextVar("context", default=ExecutionContext())  # noqa: B039 (the record is immutable)
get_context = _current.get


class ContextScope:
    """Makes `context` the current one inside a `with` block, and closes its pool afterward if that is new."""

    def __init__(self, context: ExecutionContext) -> None:
        self._context = context

    def __enter__(self) -> None:
        self._token = _current.set(self._context)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
        if self._context.pool and self._context.pool is not _current.get().pool:
            self._context.pool.close()


def limit_resources(
    threads: int | None = None, time_limit: float | None = None, max_bytes: int | None = None, is_job: bool = False
) -> ContextScope:
    """Return the scope of a job or a solve. A limit of None is inherited; with no enclosing pool, all cores are used.

    `max_bytes` covers a job's whole process, and otherwise only the solver's arrays.
    """
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise InputError(f"threads is {threads!r}, but must be an integer, at least 1")
    pool, deadline, memory_limit, reserved_bytes, progress, sufficient_bytes = get_context()
    if threads is not None or pool is None:
        pool = ThreadPool(threads)
    if time_limit is not None:
        deadline = min(deadline, clock.get_time() + time_limit)
    if max_bytes is not None:
        reserved_bytes = PROCESS_BYTES if is_job else 0
        # The process counts for at most 40% of the limit, so that a small limit still leaves room for arrays.
        memory_limit = max_bytes + max(reserved_bytes - max_bytes * 2 // 5, 0)
    return ContextScope(ExecutionContext(pool, deadline, memory_limit, reserved_bytes, progress, sufficient_bytes))


def count_usable_cores() -> int:
    return max(math.ceil(min(os.process_cpu_count() or 1, cgroups.read_core_quota())), 1)


def is_past_deadline() -> bool:
    context = get_context()
    return context.deadline < math.inf and context.remaining_seconds <= 0


def report_progress(stage: str, fraction: float, details: str = "") -> None:
    if listener := get_context().progress:
        listener.on_progress(stage, fraction, details)
