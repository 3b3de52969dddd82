"""Check allocations against the context's memory budget before they are made."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from mrfcli.errors import InputError, Option, Text
from mrfcli.runtime.context import ContextScope, get_context

_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*(?:([KMGT])(i?))?B?\s*", re.IGNORECASE)


class MemoryEstimate(NamedTuple):
    """The memory that a task needs, computed from its config and the headers of its inputs."""

    task_bytes: int  # the inputs, outputs and intermediate arrays that stay allocated while the solver runs
    min_solver_bytes: int = 0  # with the smallest tiles
    solver_bytes: int = 0  # with no tiling
    max_tile_bytes: int = 0  # the most that the smallest tile may add to `min_solver_bytes`, depending on the pixels


class MemoryLimitError(InputError):
    """`byte_count` more bytes do not fit. The message also counts those that are reserved already."""

    def __init__(self, byte_count: int, remedy: Text) -> None:
        self.byte_count = byte_count
        total = max(byte_count + get_context().reserved_bytes, get_context().sufficient_bytes)
        size = f"{math.ceil(total / 1e8) / 10}GB" if total > 1e9 else f"{math.ceil(total / 1e6)}MB"
        super().__init__(
            t"this needs about {size} of memory, more than {Option('max_memory')} allows; raise it, or {remedy}"
        )


@lru_cache(16)
def parse_size(size: str | int) -> int:
    """Return the bytes in `size`: 4GB is 4 * 1000**3, and 4GiB is 4 * 1024**3."""
    match = _SIZE.fullmatch(str(size))
    if not match or len(match[1]) > 20:
        raise ValueError(f"max_memory is {size!r}, not a size such as 500MB or 4GB")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " KMGT".index((prefix or " ").upper()))


def require_memory(byte_count: int, remedy: Text = "use a smaller model") -> None:
    """Raise MemoryLimitError unless `byte_count` more bytes fit."""
    if byte_count > get_context().available_bytes:
        raise MemoryLimitError(byte_count, remedy)


def check_estimate(estimate: MemoryEstimate, remedy: Text = "use a smaller image") -> None:
    if (min_bytes := estimate.task_bytes + estimate.min_solver_bytes) > get_context().available_bytes:
        raise MemoryLimitError(min_bytes + estimate.max_tile_bytes, remedy)


def reserve_memory(estimate: MemoryEstimate, remedy: Text = "use a smaller image") -> ContextScope:
    """Check `estimate`, and return a scope in which its `task_bytes` are not available to the solver."""
    check_estimate(estimate, remedy)
    context = get_context()
    reserved_bytes = context.reserved_bytes + estimate.task_bytes
    sufficient_bytes = reserved_bytes + estimate.min_solver_bytes + estimate.max_tile_bytes
    return ContextScope(context._replace(reserved_bytes=reserved_bytes, sufficient_bytes=sufficient_bytes))
