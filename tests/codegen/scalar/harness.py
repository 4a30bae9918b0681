"""Compiles one scalar operation into a loop over arrays, and runs it."""

import ctypes
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import pytest

from fuse.codegen.builder import I32, I64, PTR, U8, Module, Value
from fuse.codegen.machine import compile_object, target_machine
from fuse.codegen.scalar.apply import apply
from fuse.codegen.scalar.number import Complex, Number
from fuse.ir.ops import BOOL, DTYPES, OPS, SPECIAL_COSTS, Array, DType
from fuse.ir.target import Target, named_target

TARGETS = ["native", "x86-64-v3", "x86-64"]

_library_names = (f"scalar{k}" for k in itertools.count())


def runnable_target(name: str) -> Target:
    try:
        return named_target(name)
    except ValueError as error:
        pytest.skip(str(error))


def _load(address: Value, dtype: DType, lanes: int) -> Number:
    if dtype.kind == "c":
        both = address.load(np.finfo(dtype).dtype, 2 * lanes)
        return Complex(*(both.shuffle(range(k, 2 * lanes, 2)) for k in (0, 1)))
    return address.load(U8, lanes).ne(0) if dtype == BOOL else address.load(dtype, lanes)


def _store(address: Value, x: Number) -> None:
    if isinstance(x, Complex):
        lanes = x.real.lanes
        x = x.real.shuffle([k // 2 + k % 2 * lanes for k in range(2 * lanes)], x.imag)
    address.store(x.to(U8) if x.dtype == BOOL else x)


def add_kernel(module: Module, name: str, op: str, args: Sequence[Any], dtype: DType, lanes: int) -> None:
    """Define `name(count, out, *inputs)`. Each of `args` is an input's dtype, or a NumPy scalar for a constant."""
    function = module.function(name, None, [I64, PTR, *[PTR] * len(args)])
    count, out, *inputs = function.params

    def operand(arg: Any, address: Value, index: Value) -> Number:
        if isinstance(arg, np.dtype):
            return _load(address.at(index, arg), arg, lanes)
        if arg.dtype.kind == "c":
            return Complex(*(function.constant(part, part.dtype, lanes) for part in (arg.real, arg.imag)))
        return function.constant(arg, arg.dtype, lanes)

    def step(index: Value) -> list[Value]:
        _store(out.at(index, dtype), apply(op, [operand(*pair, index) for pair in zip(args, inputs)], dtype))
        return [index + lanes]

    function.loop([count.like(0)], lambda index: index < count, step)
    function.ret()


@functools.cache
def _engine() -> Any:
    target_machine(named_target("native"))
    return llvm.create_lljit_compiler()


def run_all(calls: Sequence[tuple[str, Sequence[Any], DType]], target: Target, lanes: int) -> list[Array]:
    """The compiled value of each `(op, args, dtype)`. Operands are 1-D arrays, or NumPy scalars for constants."""
    module = Module(target)
    builder = llvm.JITLibraryBuilder()
    for k, (op, args, dtype) in enumerate(calls):
        add_kernel(module, f"kernel{k}", op, [arg.dtype if arg.ndim else arg for arg in args], dtype, lanes)
        builder.export_symbol(f"kernel{k}")
    library = builder.add_object_img(compile_object(str(module), target)).link(_engine(), next(_library_names))
    results = []
    for k, (_, args, dtype) in enumerate(calls):
        count = max(arg.size for arg in args)
        padded = count + -count % lanes
        arrays = [np.empty(padded, dtype), *(np.resize(arg, padded) for arg in args)]
        kernel = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))(library[f"kernel{k}"])
        kernel(padded, *(array.ctypes.data for array in arrays))
        results.append(arrays[0][:count])
    return results


def run(op: str, args: Sequence[Any], dtype: DType, target: Target, lanes: int) -> Array:
    return run_all([(op, args, dtype)], target, lanes)[0]


def loops(op: str, dtype: DType) -> list[tuple[list[DType], DType]]:
    """The operand types and result type of each loop that `op` has for `dtype`, casts aside."""
    ufunc = OPS[op].reference
    if isinstance(ufunc, np.ufunc):
        signatures = {tuple(map(np.dtype, types.replace("->", ""))) for types in ufunc.types}
        usable = [types for types in signatures if types[0] == dtype and set(types) <= set(DTYPES)]
        return [([*args], result) for *args, result in usable if op == "ldexp" or len(set(args)) == 1]
    if op in SPECIAL_COSTS:
        return [([dtype], dtype)] * (dtype.char in "fd")
    part = np.zeros(0, dtype).real.dtype
    return {
        "where": [([BOOL, dtype, dtype], dtype)],
        "real": [([dtype], part)],
        "imag": [([dtype], part)],
        "copy": [([dtype], dtype)],
        "multiply_add": [([dtype] * 3, dtype)],
        "complex": [([dtype] * 2, np.result_type(dtype, np.complex64))] * (dtype.kind == "f"),
        "mantissa": [([dtype], dtype)] * (dtype.kind == "f"),
        "exponent": [([dtype], I32)] * (dtype.kind == "f"),
    }.get(op, [])
