"""The disk cache of compiled kernels.

Numba's own cache runs stale code after a callee in another file changes, fails on a damaged file, and has a race
between concurrent first runs. This one writes a file per kernel and signature atomically, in a directory named after
the hash of all kernel sources. After any failure, the kernel is compiled again.
"""

import hashlib
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from platformdirs import user_cache_path

from mrfcli.runtime import clock
from mrfcli.runtime.context import get_context
from mrfcli.runtime.files import open_atomic


@cache
def get_cache_directory() -> Path:
    digest = hashlib.sha256(f"{numba.__version__} {sys.version} {numba.config.BOUNDSCHECK}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if b"mrfcli.jit" in source or path.parent.name == "jit":
            digest.update(source)
    root = os.environ.get("MRFCLI_CACHE_DIR") or numba.config.CACHE_DIR or user_cache_path("mrfcli", False)
    return Path(root) / f"kernels-{digest.hexdigest()[:16]}"


class KernelCache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__name__}"

    def get_path(self, signature: Any, context: Any) -> Path:
        key = f"{signature} {context.codegen().magic_tuple()}"  # magic_tuple identifies the CPU
        return get_cache_directory() / f"{self.name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = zlib.decompress(self.get_path(signature, context).read_bytes())  # verifies zlib's checksum
        except OSError, zlib.error:
            if listener := get_context().progress:
                listener.on_compile()
            context.refresh()
            return None
        rtsys.initialize(context)  # enough for loading; context.refresh() takes 0.2 s
        return CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError), open_atomic(self.get_path(signature, compiled.target_context)) as stream:
            stream.write(zlib.compress(serialize.dumps(compiled._reduce()), 1))


class _ClockPauseListener(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        clock.begin_pause()

    def on_end(self, _: Any) -> None:
        clock.end_pause()


event.register("numba:compiler_lock", _ClockPauseListener())
