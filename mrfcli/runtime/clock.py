"""A clock that excludes imports and kernel compilation, for reports and time limits."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_pause_count = 0
_pause_start = 0.0
_paused_seconds = 0.0


def get_time() -> float:
    with _lock:
        return (_pause_start if _pause_count else time.perf_counter()) - _paused_seconds


def begin_pause() -> None:
    """Stop the clock until `end_pause`. Pauses nest, and may come from several threads."""
    global _pause_count, _pause_start
    with _lock:
        if not _pause_count:
            _pause_start = time.perf_counter()
        _pause_count += 1


def end_pause() -> None:
    global _pause_count, _paused_seconds
    with _lock:
        _pause_count -= 1
        if not _pause_count:
            _paused_seconds += time.perf_counter() - _pause_start


@contextmanager
def exclude_time() -> Iterator[None]:
    """Stop the clock inside the block, such as a deferred import."""
    begin_pause()
    try:
        yield
    finally:
        end_pause()
