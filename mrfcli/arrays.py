"""Array types, named by meaning, and aligned allocation."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Costs = NDArray[Any]  # integer or float
Flags = NDArray[np.uint8]
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.signedinteger[Any]]
Labels = NDArray[np.int32]
Mask = NDArray[np.bool_]
Shape = tuple[int, ...]

CACHE_LINE_BYTES = 64
MIN_ALIGNED_BYTES = 1 << 16  # aligning a smaller array takes more time than it saves


def allocate_aligned_zeros(count: int, dtype: DTypeLike) -> Array:
    """Return `count` zeros that start on a cache line, so that no aligned vector spans two lines."""
    size = count * np.dtype(dtype).itemsize
    if size < MIN_ALIGNED_BYTES:
        return np.zeros(count, dtype)
    memory = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype)


def ensure_contiguous(array: Array, dtype: DTypeLike | None = None) -> Array:
    """Return `array`, or a C-contiguous, writable copy: Numba would compile a kernel again for any other layout."""
    is_usable = array.flags.carray and type(array) is np.ndarray and (dtype is None or array.dtype == dtype)
    return array if is_usable else np.array(array, dtype, order="C")
