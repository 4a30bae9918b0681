"""Reduces an angle of any size to a number of quarter turns and a remainder within about π/4."""

import functools
import math
from fractions import Fraction

import numpy as np

from fuse.codegen.builder import F64, I64, PTR, U8, U64, Module, Value
from fuse.codegen.scalar.coefficients import PI, TWO_OVER_PI
from fuse.codegen.scalar.floats import bits, fma, rounder
from fuse.codegen.scalar.pairs import Pair, exact_sum, ordered_sum, product, residual, split_constant
from fuse.codegen.scalar.rarities import any_outside
from fuse.ir.ops import DType

_LARGE = {4: 2.0**16, 8: 2.0**24}
"""By item size, where three floats stop being enough digits of π/2."""

_TABLE_BITS, _WINDOW_BITS, _CHUNK_BITS = 1216, 192, 48
_WINDOW = np.dtype(f"V{_WINDOW_BITS // 8}")
"""The builder takes raw bytes for an unsigned integer of their size."""


@functools.cache
def _quarter_turn(dtype: DType) -> list[float]:
    """Three floats that add up to π/2."""
    parts: list[float] = []
    for _ in range(3):
        parts.append(float(dtype.type(float(PI / 2 - sum(map(Fraction, parts))))))
    return parts


def _reduce_large(x: Value) -> tuple[Value, Pair]:
    """Payne and Hanek's method, for one float64: only a window of the bits of 2/π matters modulo 4."""
    function, word = x.function, bits(x)
    # x = mantissa * 256**(exponent >> 3), so the window starts at a whole byte.
    exponent = (word >> 52 & 0x7FF) - 1075
    mantissa = (word & (1 << 52) - 1 | 1 << 52) << (exponent & 7)
    # A quarter of 2/π leaves the product two bits before its point.
    table = function.table("two_over_pi", list((TWO_OVER_PI >> 2).to_bytes(168, "little")), U8)
    address = table.at((_TABLE_BITS - _WINDOW_BITS) // 8 - (exponent >> 3))
    window = function.emit(_WINDOW, 1, f"load i{_WINDOW_BITS}, {address}, align 1")
    turns = window * mantissa.bitcast(U64).to(_WINDOW)
    quadrant = ((turns >> _WINDOW_BITS - 3).to(I64) + 1) >> 1
    # The fraction, taken as signed, in chunks that floats hold exactly.
    tops = [((turns << 2 + k * _CHUNK_BITS) >> _WINDOW_BITS - 64).to(U64) for k in range(3)]
    high, middle, low = (
        (top >> 64 - _CHUNK_BITS).to(I64).to(F64) * 2.0 ** (-_CHUNK_BITS * k)
        for k, top in enumerate([tops[0].bitcast(I64), *tops[1:]], 1)
    )
    fraction = exact_sum(high, middle) + low
    angle = fraction * Pair(*map(x.like, split_constant(PI / 2, x)))
    return quadrant, ordered_sum(angle.high, angle.low)


def _large_angle_function(module: Module) -> str:
    """`f(data, count)` turns `count` angles into as many high parts, low parts and quadrants, in place."""
    name = "reduce_large_angles"
    if name not in module.functions:
        function = module.function(name, None, [PTR, I64])
        function.linkage = "internal"
        data, count = function.params

        def step(lane: Value) -> list[Value]:
            quadrant, angle = _reduce_large(data.at(lane, F64).load(F64))
            for k, value in enumerate([angle.high, angle.low, quadrant]):
                data.at(lane + count * k, F64).store(value)
            return [lane + 1]

        function.loop([count.like(0)], lambda lane: lane < count, step)
        function.ret()
    return name


def _with_large_lanes(size: Value, usual: list[Value]) -> list[Value]:
    """`usual` holds the quadrant, the remainder and perhaps its low part; lanes that are too large get new ones."""
    function, lanes, limit = size.function, size.lanes, _LARGE[size.dtype.itemsize]

    def compute() -> list[Value]:
        data = function.stack(3 * 8 * lanes)
        large = (size > limit) & (size < math.inf)
        data.store(large.select(size, limit).to(F64))
        function.call(_large_angle_function(function.module), None, [data, function.constant(lanes, I64)])
        high, low, quadrant = (data.at(k * lanes, F64).load(kind, lanes) for k, kind in enumerate([F64, F64, I64]))
        rounded = high.to(size.dtype)
        found = [quadrant.to(usual[0].dtype), rounded, (high - rounded.to(F64) + low).to(size.dtype)]
        return [large.select(new, old) for new, old in zip(found, usual)]

    return function.replace_when(any_outside(size, 0, limit), usual, compute)


def _begin(size: Value) -> tuple[Value, Value, Value]:
    """The count of quarter turns, in an integer's low bits and as a float, and an exact first remainder."""
    shifted = fma(size, 2 / math.pi, rounder(size))
    n = shifted - rounder(size)
    return bits(shifted), n, residual(n, -_quarter_turn(size.dtype)[0], size)


def reduce(size: Value) -> tuple[Value, Value]:
    """For an angle that is not negative. Only the low two bits of the quadrant count."""
    quadrant, n, r = _begin(size)
    _, second, third = _quarter_turn(size.dtype)
    quadrant, r = _with_large_lanes(size, [quadrant, fma(n, -third, residual(n, -second, r))])
    return quadrant, r


def reduce_to_pair(size: Value) -> tuple[Value, Pair]:
    quadrant, n, r = _begin(size)
    _, second, third = _quarter_turn(size.dtype)
    rest = product(n, -second)
    angle = Pair(rest.high, fma(n, -third, rest.low)) + r
    quadrant, high, low = _with_large_lanes(size, [quadrant, angle.high, angle.low])
    return quadrant, Pair(high, low)
