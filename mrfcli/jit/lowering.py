"""Functions that compile directly to LLVM instructions."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.extending import lower_builtin, type_callable


class Call(NamedTuple):
    """A call site that is being compiled."""

    context: Any  # Numba's target context
    builder: Any  # llvmlite's IR builder
    types: Any  # the Numba type of each argument


def register_lowering[Function: Callable[..., Any]](infer_type: Any, emit: Any) -> Callable[[Function], Function]:
    """Decorate a function with a compiled form, which its Python body specifies.

    `infer_type(*argument_types)` returns the result's type, and `emit(call, *arguments)` its LLVM value.
    """

    def decorator(function: Function) -> Function:
        type_callable(function)(lambda _: infer_type)
        lower_builtin(function, types.VarArg(types.Any))(
            lambda context, builder, signature, values: emit(Call(context, builder, signature.args), *values)
        )
        return function

    return decorator
