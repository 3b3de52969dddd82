"""The compiled form of each vector operation equals its Python body."""

import numba
import numpy as np
import pytest

from mrfcli.jit import _JIT_OPTIONS, as_pointers
from mrfcli.jit import vectors as simd


def apply_all_operations(lanes, first, second, output):
    a, b = simd.load(lanes, first, 1), simd.load(lanes, second, 2)
    pointer = as_pointers(output)
    simd.prefetch(pointer, 0)
    simd.store(pointer, 0, simd.where((a < b) & ~(a == 3) | (b > 90), a - b * 2, simd.maximum(a, b) + (b >> 1)))
    clipped = simd.minimum(simd.load_broadcast(lanes, first, 7), simd.full_like(a, 5))
    simd.store(pointer, 32, clipped + simd.broadcast_minimum(b))
    simd.store(pointer, 64, simd.multiply_fraction(simd.maximum(a, 0), (1 << simd.FRACTION_BITS) // 3))
    simd.store(pointer, 96, simd.count_lane_bits(simd.maximum(b, 0)))
    difference_count = simd.count_bits(simd.pack_mask(a != b))
    negative_bits = simd.pack_mask(a < 0)
    return simd.sum_lanes(a), simd.get_first_lane(b), simd.is_any_lane_set(a > 95), difference_count, negative_bits


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
@pytest.mark.parametrize("lanes", [simd.Lanes1(), simd.Lanes16(), simd.Lanes32()], ids=repr)
def test_operations_compiled_equal_interpreted(lanes, dtype):
    compiled = numba.njit(apply_all_operations, **_JIT_OPTIONS)
    for seed in range(20):
        first, second = np.random.default_rng(seed).integers(-100, 100, (2, 40)).astype(dtype)
        expected, actual = np.zeros((2, 128), dtype)
        assert compiled(lanes, first, second, actual) == apply_all_operations(lanes, first, second, expected)
        assert np.array_equal(actual, expected)


@pytest.mark.parametrize(("source", "target"), [(np.uint8, np.int16), (np.int16, np.int32), (np.int32, np.int16)])
def test_cast_like_equals_astype(source, target):
    @numba.njit
    def copy_vector(lanes, values, output):
        simd.store(output, 0, simd.cast_like(simd.load(lanes, values, 0), output))

    values = np.random.default_rng(0).integers(-(2**20), 2**20, 16).astype(source)
    actual = np.zeros(16, target)
    copy_vector(simd.Lanes16(), values, actual)
    assert np.array_equal(actual, values.astype(target))


def test_load_past_end_raises_with_bounds_checks():
    sum_from_second = numba.njit(boundscheck=True)(lambda lanes, array: simd.sum_lanes(simd.load(lanes, array, 1)))
    with pytest.raises(IndexError):
        sum_from_second(simd.Lanes32(), np.zeros(32, int))
