"""Forms that have derivatives, for a few functions that are opaque externs unless they are being differentiated."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fuse.ir.index import Shape
from fuse.tracer import externs, sizes
from fuse.tracer.array import Array, computed
from fuse.tracer.dispatch import call
from fuse.tracer.functions.views import with_axis
from fuse.tracer.operands import as_array, as_flag, common_dtype, convert
from fuse.tracer.recording import builder, current, reject
from fuse.transforms import matrices


def _sort(a: Any, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    return call(np.take_along_axis, a, externs.call(np.argsort, a, axis, stable=True), axis)


def _median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if isinstance(axis, tuple | list) or (keepdims and axis is None):
        return None
    a, axis = with_axis(a, axis)
    count, ordered = a.shape[axis], _sort(a, axis)
    middle = ordered[(*[slice(None)] * axis, slice((count - 1) // 2, count // 2 + 1))]
    last = ordered[(*[slice(None)] * axis, slice(-1, None))]
    return call(np.mean, call(np.where, call(np.isnan, last), last, middle), axis, keepdims=keepdims)


def _stacked(name: str, operands: list[Array], core: Callable[[Shape], Shape], position: int = 0) -> Array:
    """`core` gives the last axes of the result from those of the last operand."""
    first, dtype = operands[0], common_dtype(operands)
    if min(a.ndim for a in operands) < 2 or not all(sizes.equal(a.shape[-2], first.shape[-1]) for a in operands):
        reject(f"calls {name} on matrices that do not fit")
    dtype = dtype if dtype.kind in "fc" else np.dtype(float)
    stack, rows = sizes.broadcast_shapes([a.shape[:-2] for a in operands]), first.shape[-1]
    nodes = [builder().broadcast(convert(a, dtype), (*stack, rows, a.shape[-1])) for a in operands]
    result = matrices.call(builder(), name, nodes, (*stack, *core(nodes[-1].shape[-2:])), position)
    current().scope.checks[result.args[0]] = None
    return computed(result)


def _solve(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    solution = _stacked("linalg.solve", [a, b[:, None] if b.ndim == 1 else b], tuple)
    return computed(solution[..., 0].node) if b.ndim == 1 else solution


def _of_matrix(name: str, core: Callable[[Shape], Shape], a: Any, *, position: int = 0) -> Array:
    return _stacked(name, [as_array(a)], core, position)


def _cholesky(a: Any, /, *, upper: Any = False) -> Array:
    a, is_upper = as_array(a), as_flag(upper)
    factor = _stacked("linalg.cholesky", [call(np.swapaxes, a, -1, -2) if is_upper and a.ndim > 1 else a], tuple)
    return computed(call(np.swapaxes, factor, -1, -2).node) if is_upper else factor


def _slogdet(a: Any) -> Any:
    parts = (_of_matrix("linalg.slogdet", lambda _: (), a, position=k) for k in (0, 1))
    return tuple.__new__(type(np.linalg.slogdet(np.eye(1))), parts)


externs.DIFFERENTIABLE.update(
    {
        np.sort: _sort,
        np.median: _median,
        np.linalg.solve: _solve,
        np.linalg.inv: functools.partial(_of_matrix, "linalg.inv", tuple),
        np.linalg.cholesky: _cholesky,
        np.linalg.det: functools.partial(_of_matrix, "linalg.det", lambda _: ()),
        np.linalg.slogdet: _slogdet,
    }
)
