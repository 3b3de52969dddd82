"""The decorators that compile kernels. Only this package uses Numba's options and private interfaces.

Kernels allocate nothing, so they run without reference counts, which would dominate short functions.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba import types
from numba.extending import overload

from mrfcli.jit.cache import KernelCache
from mrfcli.jit.lowering import Call, register_lowering

_JIT_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE_OPTIONS = _JIT_OPTIONS | {"no_cpython_wrapper": True, "forceinline": True}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from Python. It releases the GIL and is cached on disk."""
    compiled: Any = numba.njit(nogil=True, **_JIT_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def inline_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` inline into the kernels that call it. Called from Python, it runs interpreted."""
    return specialize_by_type(lambda *_: function)(function)


def specialize_by_type[Function: Callable[..., Any]](choose: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorate an inline function whose compiled body is `choose` of the Numba types of its arguments."""

    def decorator(function: Function) -> Function:
        overload(function, jit_options=_INLINE_OPTIONS, strict=False)(choose)
        return function

    return decorator


def _get_pointer_type(value_type: Any) -> Any:
    if isinstance(value_type, types.Array) and value_type.ndim == 1 and not numba.config.BOUNDSCHECK:
        return types.CPointer(value_type.dtype)
    if isinstance(value_type, types.BaseNamedTuple):
        return types.BaseTuple.from_types(list(map(_get_pointer_type, value_type)), value_type.instance_class)
    return value_type


def _emit_pointers(call: Call, value_type: Any, value: Any) -> Any:
    result_type = _get_pointer_type(value_type)
    if result_type == value_type:
        return value
    if isinstance(value_type, types.Array):
        return call.context.make_array(value_type)(call.context, call.builder, value).data
    fields = [_emit_pointers(call, field, call.builder.extract_value(value, i)) for i, field in enumerate(value_type)]
    return call.context.make_tuple(call.builder, result_type, fields)


@register_lowering(_get_pointer_type, lambda call, state: _emit_pointers(call, call.types[0], state))
def as_pointers[State](state: State) -> State:
    """Return `state`, a flat array or a named tuple of them, as raw pointers: no negative indices and no lengths.

    With NUMBA_BOUNDSCHECK=1 the arrays stay arrays, and every access is checked.
    """
    return state
