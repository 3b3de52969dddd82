"""SIMD vectors of integers or float32 for kernels, with the operators + - * >> & | ^ ~ and comparisons.

An auto-vectorized loop widens 16-bit sums, and needs alias checks and a remainder loop. These are explicit LLVM
vectors, which compile to AVX-512, AVX2, SSE or NEON. Arithmetic wraps, and a scalar operand is cast to the vector's
type. Floats have + - * only, with no fused multiply-add, so every CPU rounds identically. The Python body of each
function specifies its compiled form.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from mrfcli.arrays import Array
from mrfcli.jit.lowering import Call, register_lowering

Vector = Any  # an LLVM vector when compiled, and a small array when interpreted
FRACTION_BITS = 15  # of the fixed-point factor of `multiply_fraction`
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Lanes32(NamedTuple):
    """The class of a `lanes` argument fixes the vector length at compile time."""

    width: int = 32


class Lanes16(NamedTuple):
    width: int = 16


class Lanes8(NamedTuple):
    width: int = 8


class Lanes1(NamedTuple):
    width: int = 1


Lanes = Lanes32 | Lanes16 | Lanes8 | Lanes1


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype = dtype
        self.width = width
        element = ir.FloatType() if dtype == types.float32 else ir.IntType(getattr(dtype, "bitwidth", 1))
        self.llvm = ir.VectorType(element, width)
        super().__init__(f"vector({width} x {dtype})")


register_model(VectorType)(lambda manager, vector_type: models.PrimitiveModel(manager, vector_type, vector_type.llvm))


def _find_vector_type(first: Any, second: Any) -> Any:
    return next((operand for operand in (first, second) if isinstance(operand, VectorType)), None)


def _infer_load_type(lanes: Any, array: Any, index: Any) -> VectorType:
    return VectorType(array.dtype, lanes.instance_class().width)


def _emit_broadcast(call: Call, value_type: Any, value: Any, target: VectorType) -> Any:
    if isinstance(value_type, VectorType):
        return value
    scalar = call.context.cast(call.builder, value, value_type, target.dtype)
    first_lane = call.builder.insert_element(target.llvm(None), scalar, _INT32(0))
    return call.builder.shuffle_vector(first_lane, first_lane, ir.VectorType(_INT32, target.width)(None))


def _emit_operands(call: Call, *values: Any) -> list[Any]:
    """Return `values`, the last two arguments of `call`, with a scalar broadcast to the other's vector type."""
    target = _find_vector_type(*call.types[-2:])
    return [_emit_broadcast(call, *operand, target) for operand in zip(call.types[-2:], values, strict=True)]


def _emit_address(call: Call, array: Any, index: Any, vector_type: VectorType) -> Any:
    """Return the pointer to the vector at array[index]. The types of `call` must start with theirs."""
    context, builder, (array_type, index_type, *_) = call
    index = context.cast(builder, index, index_type, types.intp)
    if isinstance(array_type, types.Array):
        struct = context.make_array(array_type)(context, builder, array)
        array = struct.data
        if context.enable_boundscheck:
            for endpoint in (index, builder.add(index, index.type(vector_type.width - 1))):
                cgutils.do_boundscheck(context, builder, endpoint, struct.nitems)
    return builder.bitcast(builder.gep(array, [index]), vector_type.llvm.as_pointer())


def _emit_intrinsic(call: Call, name: str, result_type: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result_type, [value.type for value in values])
    return call.builder.call(cgutils.get_or_insert_function(call.builder.module, signature, f"llvm.{name}"), values)


def _emit_reduction(call: Call, operation: str, vector: Any) -> Any:
    element = vector.type.element
    return _emit_intrinsic(call, f"vector.reduce.{operation}.v{vector.type.count}{element}", element, vector)


def _emit_load(call: Call, lanes: Any, array: Any, index: Any, vector_type: VectorType | None = None) -> Any:
    vector_type = vector_type or _infer_load_type(*call.types)
    address = _emit_address(call._replace(types=call.types[1:]), array, index, vector_type)
    return call.builder.load(address, align=1, typ=vector_type.llvm)


@register_lowering(_infer_load_type, _emit_load)
def load(lanes: Lanes, array: Array, index: int) -> Vector:
    return array[index : index + lanes.width].copy()


def _emit_load_broadcast(call: Call, lanes: Any, array: Any, index: Any) -> Any:
    vector_type = _infer_load_type(*call.types)
    element = _emit_load(call, lanes, array, index, VectorType(vector_type.dtype, 1))
    return call.builder.shuffle_vector(element, element, ir.VectorType(_INT32, vector_type.width)(None))


@register_lowering(_infer_load_type, _emit_load_broadcast)
def load_broadcast(lanes: Lanes, array: Array, index: int) -> Vector:
    return np.full(lanes.width, array[index])


def _emit_prefetch(call: Call, array: Any, index: Any) -> Any:
    if not isinstance(call.types[0], types.Array):  # with bounds checks, `as_pointers` returns arrays
        address = _emit_address(call, array, index, VectorType(types.int8, 1))
        _emit_intrinsic(call, "prefetch.p0", ir.VoidType(), address, *map(_INT32, (0, 3, 1)))  # read, all levels, data
    return call.context.get_dummy_value()


@register_lowering(lambda array, index: types.none, _emit_prefetch)
def prefetch(array: Array, index: int) -> None:
    """Hint that array[`index`] will soon be read. `array` must come from `as_pointers`."""


def _emit_store(call: Call, array: Any, index: Any, vector: Any) -> Any:
    call.builder.store(vector, _emit_address(call, array, index, call.types[2]), align=1)
    return call.context.get_dummy_value()


@register_lowering(lambda array, index, vector: types.none if array.dtype == vector.dtype else None, _emit_store)
def store(array: Array, index: int, vector: Vector) -> None:
    array[index : index + len(vector)] = vector


@register_lowering(lambda vector, value: vector, lambda call, *operands: _emit_operands(call, *operands)[1])
def full_like(vector: Vector, value: int) -> Vector:
    return np.full_like(vector, value)


def _emit_extremum(call: Call, relation: str, *operands: Any) -> Any:
    first, second = _emit_operands(call, *operands)
    return call.builder.select(call.builder.icmp_signed(relation, first, second), first, second)


@register_lowering(_find_vector_type, lambda call, *operands: _emit_extremum(call, "<", *operands))
def minimum(first: Vector, second: Vector) -> Vector:
    return np.minimum(first, second)


@register_lowering(_find_vector_type, lambda call, *operands: _emit_extremum(call, ">", *operands))
def maximum(first: Vector, second: Vector) -> Vector:
    return np.maximum(first, second)


@register_lowering(
    lambda mask, if_true, if_false: _find_vector_type(if_true, if_false),
    lambda call, mask, *operands: call.builder.select(mask, *_emit_operands(call, *operands)),
)
def where(mask: Vector, if_true: Vector, if_false: Vector) -> Vector:
    return np.where(mask, if_true, if_false)


def _emit_sum_lanes(call: Call, vector: Any) -> Any:
    return _emit_reduction(call, "add", call.builder.sext(vector, ir.VectorType(_INT64, vector.type.count)))


@register_lowering(lambda vector: types.int64, _emit_sum_lanes)
def sum_lanes(vector: Vector) -> int:
    return int(vector.sum(dtype=np.int64))


def _emit_broadcast_minimum(call: Call, vector: Any) -> Any:
    return _emit_broadcast(call, call.types[0].dtype, _emit_reduction(call, "smin", vector), call.types[0])


@register_lowering(lambda vector: vector, _emit_broadcast_minimum)
def broadcast_minimum(vector: Vector) -> Vector:
    return np.full_like(vector, vector.min())


@register_lowering(lambda vector: vector.dtype, lambda call, vector: call.builder.extract_element(vector, _INT32(0)))
def get_first_lane(vector: Vector) -> int:
    return int(vector[0])


@register_lowering(lambda mask: types.boolean, lambda call, mask: _emit_reduction(call, "or", mask))
def is_any_lane_set(mask: Vector) -> bool:
    return bool(mask.any())


def _emit_pack_mask(call: Call, mask: Any) -> Any:
    return call.builder.zext(call.builder.bitcast(mask, ir.IntType(call.types[0].width)), _INT64)


@register_lowering(lambda mask: types.int64, _emit_pack_mask)
def pack_mask(mask: Vector) -> int:
    return sum(1 << int(lane) for lane in np.flatnonzero(mask))


def _emit_cast_like(call: Call, vector: Any, array: Any) -> Any:
    source = call.types[0]
    target = VectorType(call.types[1].dtype, source.width)
    extend = call.builder.sext if source.dtype.signed else call.builder.zext
    return (call.builder.trunc if target.dtype.bitwidth < source.dtype.bitwidth else extend)(vector, target.llvm)


@register_lowering(lambda vector, array: VectorType(array.dtype, vector.width), _emit_cast_like)
def cast_like(vector: Vector, array: Array) -> Vector:
    """Cast `vector` to the dtype of `array`. Both must hold integers."""
    return vector.astype(array.dtype)


def _emit_count_lane_bits(call: Call, vector: Any) -> Any:
    return _emit_intrinsic(call, f"ctpop.v{vector.type.count}{vector.type.element}", vector.type, vector)


@register_lowering(lambda vector: vector, _emit_count_lane_bits)
def count_lane_bits(vector: Vector) -> Vector:
    """Return the population count of each lane of `vector`. No lane may be negative."""
    return np.bitwise_count(vector).astype(vector.dtype)


@register_lowering(lambda word: types.int64, lambda call, word: call.builder.ctpop(word))
def count_bits(word: int) -> int:
    return int(word).bit_count()


def _emit_multiply_fraction(call: Call, *operands: Any) -> Any:
    builder = call.builder
    vector, fraction = _emit_operands(call, *operands)
    bit_width = vector.type.element.width
    wide_type = ir.VectorType(ir.IntType(2 * bit_width), vector.type.count)
    shift = FRACTION_BITS
    if bit_width == FRACTION_BITS + 1:
        # The high half of a product is one instruction on 16-bit lanes. On one wider lane, it crashes LLVM 20.
        vector = builder.add(vector, vector)
        shift = bit_width
    product = builder.mul(builder.zext(vector, wide_type), builder.zext(fraction, wide_type))
    return builder.trunc(builder.lshr(product, wide_type([shift] * wide_type.count)), vector.type)


@register_lowering(lambda vector, fraction: vector, _emit_multiply_fraction)
def multiply_fraction(vector: Vector, fraction: int) -> Vector:
    """Return floor(`vector` * `fraction` / 2**FRACTION_BITS), for vector >= 0 and fraction <= 2**FRACTION_BITS."""
    return (vector.astype(object) * int(fraction) >> FRACTION_BITS).astype(vector.dtype)


def _register_operator(name: str, infer_type: Callable[..., Any], on_integers: Any, on_floats: Any = None) -> None:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        instruction = on_floats if _find_vector_type(*signature.args).dtype == types.float32 else on_integers
        return instruction(builder, *_emit_operands(Call(context, builder, signature.args), *values))

    type_callable(getattr(operator, name))(lambda _: infer_type)
    for operand_types in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(getattr(operator, name), *operand_types)(emit)


def _infer_mask_type(first: Any, second: Any) -> Any:
    vector_type = _find_vector_type(first, second)
    return VectorType(types.boolean, vector_type.width) if vector_type is not None else None


for _name, _opcode in {"add": "add", "sub": "sub", "mul": "mul", "rshift": "ashr"}.items():
    _instructions = getattr(ir.IRBuilder, _opcode), getattr(ir.IRBuilder, f"f{_opcode}", None)
    _register_operator(_name, _find_vector_type, *_instructions)
    _register_operator(f"i{_name}", _find_vector_type, *_instructions)
for _name in ("and_", "or_", "xor"):
    _register_operator(_name, _find_vector_type, getattr(ir.IRBuilder, _name))
for _name, _relation in {"lt": "<", "gt": ">", "eq": "==", "ne": "!="}.items():
    _register_operator(_name, _infer_mask_type, lambda builder, a, b, op=_relation: builder.icmp_signed(op, a, b))
type_callable(operator.invert)(lambda _: lambda mask: mask if isinstance(mask, VectorType) else None)
lower_builtin(operator.invert, VectorType)(lambda context, builder, signature, values: builder.not_(values[0]))
