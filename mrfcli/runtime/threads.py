"""Run kernels on the context's threads.

Work is split by its size alone, never by the thread count, so results do not depend on that count.
"""

from collections import deque
from collections.abc import Callable, Iterable
from contextvars import copy_context
from functools import partial
from typing import Any

from mrfcli.runtime.context import ContextScope, get_context
from mrfcli.runtime.tiling import split_range


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function` of each item, in the order of `items`. The calling thread works too."""
    context = get_context()
    items = list(items)
    if context.pool is None or len(items) < 2:
        return [function(item) for item in items]
    queue = deque((index, partial(function, item)) for index, item in enumerate(items))
    results: dict[int, Result] = {}

    def drain_queue() -> None:
        while True:
            try:
                index, task = queue.popleft()
            except IndexError:
                return
            results[index] = task()

    def run_worker() -> None:
        with ContextScope(context._replace(pool=None)):  # nested calls run serially, so the pool cannot deadlock
            drain_queue()

    worker_count = min(context.thread_count, len(items)) - 1
    futures = [context.pool.executor.submit(copy_context().run, run_worker) for _ in range(worker_count)]
    try:
        drain_queue()
    finally:
        queue.clear()  # after an error or Ctrl-C, workers start no new task
    for future in futures:
        if not future.cancel():
            future.result()
    # A cancelled future stays queued while the pool is busy, so `results` must not keep the arrays alive.
    return [results.pop(index) for index in range(len(results))]


def map_ranges[Result](function: Callable[[int, int], Result], count: int, max_length: int) -> list[Result]:
    """Return `function(start, stop)` of each part of range(`count`), computed in parallel."""
    if 0 < count <= max_length:
        return [function(0, count)]
    return map_parallel(lambda bounds: function(*bounds), split_range(count, max_length))


def run_both[First, Second](first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    results: list[Any] = map_parallel(lambda function: function(), (first, second))
    return results[0], results[1]
