"""Functions made with `numba.vectorize`: each of their loops is an op that carries Numba's code, or an extern."""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fuse import internals
from fuse.ir import ops
from fuse.ir.graph import Node
from fuse.ir.ops import DType, UserOp
from fuse.tracer.array import Array
from fuse.tracer.call_sites import extern_sites, watched
from fuse.tracer.numba_code import Code, extract
from fuse.tracer.numbers import Number, kind_of
from fuse.tracer.recording import attempt, builder, current, refuse

_extracted: weakref.WeakKeyDictionary[Any, Code] = weakref.WeakKeyDictionary()


def is_vectorized(function: Any) -> bool:
    return internals.is_dynamic_ufunc(function)


def is_opaque(ufunc: np.ufunc) -> bool:
    """Whether Numba made the ufunc for `target="parallel"`, which hides its code and so whether it has effects."""
    return internals.is_parallel_ufunc(ufunc)


def resolve(function: Any, kinds: tuple[Any, ...], arguments: Sequence[Any], **options: Any) -> tuple[DType, ...]:
    """As `ufunc.resolve_dtypes`, after compiling a loop for the operands and `out` if an eager call would.

    The answer needs no guard: NumPy takes the first loop that fits, and Numba only adds loops at the end.
    """
    with suppress(TypeError):
        return tuple(function.ufunc.resolve_dtypes(kinds, **options))
    keywords = {} if options == {"casting": "same_kind"} else options
    attempt(function, *(_without_elements(value) for value in arguments if value is not None), **keywords)
    return tuple(attempt(function.ufunc.resolve_dtypes, kinds, **options))


def _without_elements(value: Any) -> Any:
    if isinstance(value, Array):
        return np.empty(0, value.dtype)
    return value.value if isinstance(value, Number) else value if type(value) is int else kind_of(value)()


def _code(function: Any, types: Sequence[DType]) -> Code:
    with internals.numba_lock():
        for compiled in internals.numba_loops(function):
            # Numba's types of numbers have NumPy's names.
            found = [str(kind) for kind in (*compiled.signature.args, compiled.signature.return_type)]
            if not compiled.objectmode and found[:-1] == [dtype.name for dtype in types[:-1]]:
                library = compiled.library
                if library not in _extracted:
                    _extracted[library] = extract(*internals.numba_code(compiled))
                is_plain = found[-1] == types[-1].name or found[-1].startswith("Literal")
                return _extracted[library] if is_plain else _extracted[library]._replace(text=None)
    return Code(None, is_pure=False)


def call_loop(function: Any, operands: Sequence[Node], active: Node, types: Sequence[DType]) -> Node:
    """The result where `active` is true. The function does not run elsewhere: it might never return."""
    code, name, graph = _code(function, types), function.__name__, builder()
    if not code.is_pure:
        refuse(f"calls {name}, whose Numba code may have effects or read memory that changes")

    def run(*values: Any) -> ops.Array:
        *args, where = np.broadcast_arrays(*values)
        out = np.zeros(where.shape, types[-1])
        if where.all():
            attempt(function.ufunc, *args, out=out, signature=tuple(types))
        else:
            out[where] = attempt(function.ufunc, *(arg[where] for arg in args), signature=tuple(types))
        return out

    if code.text is not None:
        return watched(UserOp(name, code.text, run, code.cost), [*operands, active], types[-1])
    extern = graph.extern(name, lambda *values: (run(*values),), [*operands, active], extern_sites())
    current().scope.checks[extern] = None
    return graph.result(extern, 0, types[-1], active.shape, range(len(active.shape)))
