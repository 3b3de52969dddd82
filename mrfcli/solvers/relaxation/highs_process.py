"""A pool of subprocesses that run highs_script.py. Each solves one program at a time."""

import atexit
import math
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from mrfcli.runtime import clock

HIGHS_BYTES = 50_000_000  # resident in an idle process


class HighsProcess:
    def __init__(self) -> None:
        command = [sys.executable, "-P", str(Path(__file__).with_name("highs_script.py"))]
        self._process = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.responses: queue.Queue[Any] = queue.Queue()
        self._reader = threading.Thread(target=self._read_responses, daemon=True)
        self._reader.start()
        self.is_alive = self.responses.get()[0] == "ready"

    def _read_responses(self) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self.responses.put(pickle.load(self._process.stdout))
        self.is_alive = False
        self.responses.put(("its process ended", None, -math.inf))

    def send_request(self, *request: object) -> None:
        with suppress(OSError):  # the reader thread reports that the process exited
            pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def measure_resident_bytes(self) -> int:
        with suppress(psutil.Error):  # on Windows, a virtual environment's Python starts the real one
            return sum(process.memory_info().rss for process in (self._process, *self._process.children()))
        return 0

    def close(self) -> None:
        self.is_alive = False
        with suppress(OSError):
            self._process.stdin.close()
        with suppress(psutil.Error):
            self._process.kill()
        self._process.wait()
        self._reader.join()
        self._process.stdout.close()


_idle_processes: dict[int, list[HighsProcess]] = {}  # by process id, since a fork must not share its parent's


@contextmanager
def acquire_process() -> Iterator[HighsProcess]:
    """Yield an idle or a new process. It returns to the pool unless it was killed or its memory has doubled."""
    idle = _idle_processes.setdefault(os.getpid(), [])
    try:
        process = idle.pop()
    except IndexError:
        with clock.exclude_time():
            process = HighsProcess()
    try:
        yield process
        if process.is_alive and process.measure_resident_bytes() < 2 * HIGHS_BYTES:
            idle.append(process)
            return
    except BaseException:
        process.close()
        raise
    process.close()


@atexit.register
def _close_idle_processes() -> None:
    for process in _idle_processes.pop(os.getpid(), []):
        process.close()
