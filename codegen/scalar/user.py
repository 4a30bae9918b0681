"""Emits a user's op: a loop over the lanes around Numba's code, for LLVM to vectorise if it can and to inline."""

from collections.abc import Sequence

import numpy as np

from fuse.codegen.builder import I32, I64, U8, Module, Value
from fuse.codegen.scalar.number import Complex, Number
from fuse.ir.ops import BOOL, USER_FUNCTION, DType, UserOp


def apply_user(op: UserOp, args: Sequence[Number], dtype: DType) -> Number:
    *parts, active = [part for arg in args for part in (arg if isinstance(arg, Complex) else [arg])]
    function, lanes = active.function, active.lanes
    # Numba takes a boolean as a byte, and a complex number as its two parts.
    values = [part.to(U8) if part.dtype == BOOL else part for part in parts]
    is_masked = not active.constant
    values += [active.to(U8)] if is_masked else []
    stored, count = (np.finfo(dtype).dtype, 2) if dtype.kind == "c" else (U8 if dtype == BOOL else dtype, 1)

    name = f"user_{op.digest}_{dtype}x{lanes}{'_masked' * is_masked}"
    if name not in function.module.linked:
        module = Module(function.target)
        _define(module, name, values, is_masked, stored, count)
        module.declarations[USER_FUNCTION] = op.code
        function.module.linked[name] = str(module)
    result = function.call(name, stored, values, lanes * count)
    if dtype.kind == "c":
        return Complex(*(result.shuffle(range(k, 2 * lanes, 2)) for k in range(2)))
    return result.to(dtype)


def _define(module: Module, name: str, values: Sequence[Value], is_masked: bool, dtype: DType, count: int) -> None:
    """Define a function of such values, whose result has `count` elements for each lane."""
    lanes = values[0].lanes
    function = module.function(name, dtype, [], lanes * count)
    function.params = [Value(function, value.dtype, lanes, f"%p{k}") for k, value in enumerate(values)]
    function.attributes = f'alwaysinline "prefer-vector-width"="{8 * module.target.vector_bytes}"'

    def spill(value: Value) -> Value:
        address = function.stack(value.lanes * value.dtype.itemsize)
        address.store(value)
        return address

    arrays, out = [spill(param) for param in function.params], spill(function.constant(0, dtype, lanes * count))
    no_exception = function.stack(8)

    def step(lane: Value) -> list[Value]:
        scalars = [array.at(lane, value.dtype).load(value.dtype) for array, value in zip(arrays, values)]
        with function.when(scalars.pop().ne(0) if is_masked else function.constant(True, BOOL)):
            function.call(USER_FUNCTION, I32, [out.at(lane * count, dtype), no_exception, *scalars])
            function.lines[-1] += " alwaysinline"
        return [lane + 1]

    function.loop([function.constant(0, I64)], lambda lane: lane < lanes, step)
    # Numba gives poison for a float that an integer cannot hold.
    function.ret(function.emit(dtype, lanes * count, f"freeze {out.load(dtype, lanes * count)}"))
