"""Run jobs in local processes or on a Dask cluster, behind one `submit` function."""

import importlib.metadata
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

lazy import psutil

from mrfcli.errors import InputError, format_error
from mrfcli.jobs.batch.result_log import JobRecord
from mrfcli.jobs.job import Job
from mrfcli.runtime import cgroups
from mrfcli.runtime.context import PROCESS_BYTES, count_usable_cores
from mrfcli.runtime.files import delete_temporary_files
from mrfcli.runtime.memory import MemoryEstimate, parse_size
from mrfcli.version import __version__
lazy from mrfcli.formats.images.reader import read_header

JobFunction = Callable[..., JobRecord]
SubmitFunction = Callable[..., Future[JobRecord]]

POLL_INTERVAL_SECONDS = 0.2
MAX_PENDING_JOBS = 256  # bounds the futures, so that memory does not grow with the number of jobs


class WorkerConfig(NamedTuple):
    worker_count: int | None  # None chooses by cores and memory
    scheduler_address: str | None
    log_message: Callable[[str], None]


def start_workers(jobs: Sequence[Job], config: WorkerConfig) -> AbstractContextManager[SubmitFunction]:
    """Return the scope of a cluster connection, or of as many local processes as suit `jobs`."""
    if config.scheduler_address:
        return connect_to_cluster(config.scheduler_address, config.log_message)
    return _start_process_pools(max(min(config.worker_count or _choose_worker_count(jobs), len(jobs)), 1))


def submit_and_collect(
    submit: SubmitFunction, function: JobFunction, arguments: Sequence[tuple[Any, ...]]
) -> Iterator[tuple[int, JobRecord]]:
    """Yield (index, function(*arguments[index])) in order of completion. The first argument of each call is its Job.

    A call that fails gives a record with an `error`, and does not stop the others.
    """
    for index, future in _complete_calls(submit, partial(_call_catching_errors, function), arguments):
        error = future.exception()
        yield (
            index,
            {"error": f"its worker died ({type(error).__name__}), possibly out of memory"}
            if error
            else future.result(),
        )


def map_on_cluster(
    submit: SubmitFunction, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]
) -> Iterator[Any]:
    """Yield the results in order of completion, and raise the first error. Dask retries the calls of a lost worker."""
    for _, future in _complete_calls(submit, function, arguments):
        if type(future.exception()).__name__ == "KilledWorker":
            raise ConnectionError("several workers died on one tile; lower --max-memory, or give the workers more")
        yield future.result()


def _complete_calls(
    submit: SubmitFunction, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]
) -> Iterator[tuple[int, Future[Any]]]:
    unsubmitted = enumerate(arguments)
    pending: dict[Future[Any], int] = {}
    while True:
        for index, call_arguments in islice(unsubmitted, MAX_PENDING_JOBS - len(pending)):
            pending[submit(function, *call_arguments)] = index
        if not pending:
            return
        # Poll, since Windows ignores Ctrl-C during a wait, and `wait` does not return for a cancelled future.
        wait(pending, POLL_INTERVAL_SECONDS, FIRST_COMPLETED)
        for future in [future for future in pending if future.done()]:
            if future.cancelled() or isinstance(future.exception(), CancelledError):
                raise ConnectionError("lost the connection to the cluster's scheduler; rerun the command to resume it")
            yield pending.pop(future), future


def _call_catching_errors(function: JobFunction, *arguments: Any) -> JobRecord:
    try:
        return function(*arguments)
    except Exception as error:
        return {"error": format_error(error)}


@contextmanager
def connect_to_cluster(address: str, log_message: Callable[[str], None]) -> Iterator[SubmitFunction]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask; install the cluster extra: pip install ".[cluster]"') from None
    try:
        client: Any = Client(address, timeout=10)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {address}: {format_error(error)}") from None
    with client:
        if not client.nthreads():
            log_message(f"Waiting for a worker to join the cluster at {address}")
            client.wait_for_workers(1)
        # A worker without mrfcli would exit on its first job, so query it with the standard library only.
        versions = client.run(importlib.metadata.version, "mrfcli", on_error="return")
        for worker, version in versions.items():
            if version != __version__:
                installed = f"mrfcli {version}" if isinstance(version, str) else "no mrfcli"
                raise InputError(f"--scheduler {address}: worker {worker} has {installed}; install {__version__} there")
        yield client.get_executor(pure=False).submit


@contextmanager
def _start_process_pools(worker_count: int) -> Iterator[SubmitFunction]:
    """Give each of `worker_count` threads a pool of one process, so that a killed process fails only its own job."""
    threads_per_worker = max(count_usable_cores() // worker_count, 1)
    local = threading.local()
    with ExitStack() as pools:

        def run_once(function: JobFunction, job: Job, *arguments: Any) -> JobRecord:
            if not hasattr(local, "pool"):
                pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialize_worker)
                local.pool = pools.enter_context(pool)
            job = replace(job, threads=job.threads or threads_per_worker)
            try:
                record: JobRecord = local.pool.submit(function, job, *arguments).result()
            except BrokenProcessPool:
                del local.pool
                raise
            return record

        def run_with_retry(*arguments: Any) -> JobRecord:
            with suppress(BrokenProcessPool):
                return run_once(*arguments)
            return run_once(*arguments)

        executor = ThreadPoolExecutor(worker_count)
        try:
            yield partial(executor.submit, run_with_retry)
        finally:
            executor.shutdown(cancel_futures=True)


def _initialize_worker() -> None:
    """Make the worker ignore Ctrl-C, which its parent handles, and exit when the parent exits or is killed."""

    def exit_worker(*_: object) -> None:
        delete_temporary_files()
        os._exit(1)

    def exit_after_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            exit_worker()

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, exit_worker)
    threading.Thread(target=exit_after_parent, daemon=True).start()


def _choose_worker_count(jobs: Sequence[Job]) -> int:
    """Return the core count, or less if that many copies of the largest job exceed the available memory."""
    core_count = count_usable_cores()
    available_bytes = min(psutil.virtual_memory().available, cgroups.read_memory_quota())
    if all(core_count * parse_size(job.config.solver.max_memory) <= available_bytes for job in jobs):
        return core_count
    return min(core_count, int(available_bytes) // max(map(estimate_job_bytes, jobs), default=1))


def estimate_job_bytes(job: Job) -> int:
    """Return the expected peak memory of `job`: its task's estimate if a header allows one, or else its limit."""
    limit = max(parse_size(job.config.solver.max_memory), 1)
    path = job.get_input("left") or job.get_input("image")
    if path is None or job.get_input("probabilities") or (header := read_header(path)) is None:
        return limit
    task_memory = importlib.import_module(f"mrfcli.tasks.{job.command}.memory")
    estimate: MemoryEstimate = task_memory.estimate_memory(job.config, header.size)
    return min(PROCESS_BYTES + estimate.task_bytes + estimate.solver_bytes, limit)
