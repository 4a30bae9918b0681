"""Calls of ufuncs: NumPy picks the loop, and the loop is an op of the IR or a formula over those."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fuse.internals import special_ufunc
from fuse.ir.builder import uniform_value
from fuse.ir.events import possible_events
from fuse.ir.graph import Iota, Node
from fuse.ir.index import Shape, product
from fuse.ir.ops import BOOL, INT64, OPS, SPECIAL_COSTS, DType
from fuse.tracer import externs, numbers, vectorized
from fuse.tracer.array import Array, Selection, computed, fresh, require
from fuse.tracer.call_sites import only_where, reported_as, selected, watched
from fuse.tracer.dispatch import call, implements
from fuse.tracer.layout import elementwise_order, named_order
from fuse.tracer.numbers import Number, kind_of
from fuse.tracer.operands import as_array, as_dtype, broadcast_into, convert, is_weak, operand
from fuse.tracer.recording import attempt, builder, current, refuse, reject
from fuse.tracer.sizes import at_least, broadcast_shapes

COMPARISONS = {
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
}
LOGICAL: dict[Any, np.ufunc] = {
    np.logical_and: np.bitwise_and,
    np.logical_or: np.bitwise_or,
    np.logical_xor: np.bitwise_xor,
    np.logical_not: np.invert,
}
FLOAT32 = np.dtype(np.float32)


def is_op(ufunc: np.ufunc) -> bool:
    return ufunc.__name__ in OPS and OPS[ufunc.__name__].reference is ufunc


def _is_special(ufunc: np.ufunc) -> bool:
    """Whether this is one of SciPy's ufuncs that is an op. If SciPy was never imported, it cannot be."""
    name = ufunc.__name__
    return name in SPECIAL_COSTS and special_ufunc(name) is ufunc


def primitive(op: str, *args: Array, dtype: DType | None = None) -> Array:
    """An op of the IR on arrays that already have one shape and the right types."""
    return computed(watched(op, [a.node for a in args], dtype))


def cast(a: Array, dtype: DType) -> Array:
    return a if a.dtype == dtype else fresh(convert(a, dtype), elementwise_order([a], a.ndim), a.scalar)


def widened(dtype: DType) -> DType:
    """The type in which NumPy does the arithmetic of `dtype`."""
    return FLOAT32 if dtype == np.float16 else dtype


def _where(condition: Array, then: Any, otherwise: Any) -> Array:
    chosen: Array = call(np.where, condition, then, otherwise)
    return chosen


def _scaled_by(convert_angle: np.ufunc) -> Callable[[Array], Array]:
    return lambda x: cast(cast(x, widened(x.dtype)) * convert_angle(widened(x.dtype).type(1)), x.dtype)


def _modf(x: Array) -> tuple[Array, Array]:
    whole = call(np.trunc, x)
    with reported_as(None):
        return call(np.copysign, _where(call(np.isinf, x), 0, x - whole), x), whole


def _lcm(a: Array, b: Array) -> Any:
    if a.dtype.kind == "i":
        # C promotes narrow integers before it takes their magnitudes, so the least one keeps its size.
        unsigned = np.dtype(f"u{a.dtype.itemsize}")
        return cast(_lcm(cast(abs(a), unsigned), cast(abs(b), unsigned)), a.dtype)
    with reported_as(None):
        return a // call(np.gcd, a, b) * b


FORMULAS: dict[Any, Callable[..., Any]] = {
    np.positive: lambda x: x,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x if x.dtype.kind == "f" else externs.call(np.reciprocal, fresh(selected(x.node))),
    np.fabs: abs,
    np.float_power: lambda x, y: primitive("power", x, y),
    np.divmod: lambda x, y: (x // y, x % y),
    np.modf: _modf,
    np.frexp: lambda x: (primitive("mantissa", x), primitive("exponent", x, dtype=np.dtype(np.intc))),
    np.lcm: _lcm,
    np.heaviside: lambda x, at_zero: _where(call(np.equal, x, 0), at_zero, _where(x < 0, 0, call(np.sign, x))),
    **{angle: _scaled_by(angle) for angle in (np.deg2rad, np.radians, np.rad2deg, np.degrees)},
    **{name: lambda *xs, op=op: call(op, *(cast(x, BOOL) for x in xs)) for name, op in LOGICAL.items()},
}


@functools.cache
def _power_takes_roots(dtype: DType) -> bool:
    """Whether this NumPy's `power` takes a square root for the exponent 0.5; that differs at -inf and -0."""
    return bool(np.isnan(np.power(np.full(2, -np.inf, dtype), 0.5)[0]))


def _power(base: Node, exponent: Node, takes_roots: bool) -> Node:
    value, graph = uniform_value(exponent), builder()
    if value == 2 and base.dtype.kind != "c":
        # An integer scalar's power wraps in silence, unlike its product.
        return watched("multiply", [base, base]) if base.dtype.kind == "f" else graph.map("multiply", [base, base])
    if value == 1 and base.dtype.kind != "c":
        return base
    if value == -1 and base.dtype.kind == "f":
        return watched("divide", [graph.full(base.shape, 1, base.dtype), base])
    if not (takes_roots and base.dtype.kind == "f" and _power_takes_roots(base.dtype)) or value not in (None, 0.5):
        return watched("power", [base, exponent])
    if value == 0.5:
        return watched("sqrt", [base])
    # A root is what the power is, but for the NaN at -inf and the sign of a zero.
    x, is_root = fresh(base), call(np.equal, fresh(exponent), 0.5)
    result = fresh(watched("power", [_where(is_root & call(np.equal, x, -np.inf), -1, x).node, exponent]))
    return _where(is_root, call(np.copysign, result, x), result).node


def settle_exponent(exponent: Any) -> Any:
    """A constant if the exponent has never changed, or is one that NumPy treats specially."""
    exponent = numbers.pin_until_changed(exponent)
    if isinstance(exponent, Number) and any(numbers.compute(operator.eq, exponent, k) for k in (2, 0.5, -1)):
        return numbers.pin(exponent)
    return exponent


def _compare_mixed(ufunc: np.ufunc, first: Node, second: Node) -> Node:
    """An int64 against a uint64, in either order."""
    signed, if_negative = (first, ufunc(-1, 0)) if first.dtype.kind == "i" else (second, ufunc(0, -1))
    as_unsigned = [fresh(builder().cast(node, np.dtype(np.uint64))) for node in (first, second)]
    return _where(fresh(signed) < 0, if_negative, call(ufunc, *as_unsigned)).node


def _shifted_range(ufunc: np.ufunc, nodes: Sequence[Node]) -> Node | None:
    """The sum or difference of ranges and small constants, kept a range so that indexing by it is a view."""
    if ufunc not in (np.add, np.subtract) or not any(isinstance(node, Iota) for node in nodes):
        return None
    first, second = map(builder().index_of, nodes)
    if first is None or second is None or len(f"{first}{second}") > 60:
        return None
    if any(isinstance(index, int) and abs(index) >= 2**31 for index in (first, second)):
        return None
    return builder().iota(nodes[0].shape, first + second if ufunc is np.add else first - second)


def _is_integer_array(value: Any) -> bool:
    return isinstance(value, Array) and value.dtype.kind in "iu"


def _has_no_stride(value: Any, other: Any, shape: Shape) -> bool:
    """Whether NumPy's inner loop steps through an operand by 0. It joins short runs in a buffer instead."""
    if not isinstance(value, Array) or not value.shape:
        return True
    moves = [length != 1 and stride != 0 for length, stride in zip(value.shape, value.strides)]
    run = product(shape[len(shape) - moves[::-1].index(True) :] if any(moves) else shape)
    if run == 1 or not any(moves):
        return run != 1
    # It weighs a longer run against the number of operands that it would copy.
    worth = run * (3 if isinstance(other, Array) and other.size not in (1, product(shape)) else 2)
    return at_least(worth, np.getbufsize() + 1) or at_least(worth, product(shape) + 1)


def _converted(operands: list[Any], types: Sequence[DType]) -> Iterator[Node]:
    """NumPy casts operands ahead of the loop, and warns of that as a cast, up to the first that needs a buffer.

    One without axes never does.
    """
    casts = [(a.dtype, dtype) for a, dtype in zip(operands, types) if isinstance(a, Array)]
    is_ahead = current().reporting.mask is None and any(possible_events("cast", *pair, [None]) for pair in casts)
    for value, dtype in zip(operands, types):
        if is_ahead and isinstance(value, Array) and value.dtype != dtype:
            is_ahead = value.ndim < 2 and at_least(np.getbufsize(), product(value.shape))
        yield convert(value, dtype, is_own_call=is_ahead or (isinstance(value, Array) and not value.shape))


def _loop(
    ufunc: np.ufunc, operands: list[Any], types: Sequence[DType], shape: Shape, needed: Node | None
) -> list[Node]:
    """The results of one of NumPy's loops, whose operand and result types are `types`, at least where `needed`."""
    if ufunc in COMPARISONS and all(kind_of(v) is int or _is_integer_array(v) for v in operands):
        for k, value in enumerate(operands):
            if kind_of(value) is int and types[k].kind in "iu" and not numbers.fits(value, types[k]):
                sign = 1 if numbers.compute(operator.gt, value, 0) else -1
                return [builder().full(shape, ufunc(0, sign) if k else ufunc(sign, 0), BOOL)]
    nodes = list(_converted(operands, types))
    if ufunc is np.power and types[1].kind == "i" and 0 not in shape:
        require(fresh(nodes[1]) >= 0, "raises an integer to a negative power")
    nodes = [builder().broadcast(node, shape) for node in nodes]
    if vectorized.is_vectorized(ufunc):
        active = builder().broadcast(needed or builder().constant(True), shape)
        return [vectorized.call_loop(ufunc, nodes, active, types)]
    if ufunc is np.power:
        # NumPy's loop looks at an exponent that is the same throughout, and its scalars' operators do not.
        takes_roots = current().reporting.name != "scalar power" and _has_no_stride(operands[1], operands[0], shape)
        return [_power(nodes[0], nodes[1], takes_roots)]
    if ufunc in COMPARISONS and types[0] != types[1]:
        return [_compare_mixed(ufunc, *nodes)]
    if is_op(ufunc) or (_is_special(ufunc) and types[0].kind == "f"):
        shifted = _shifted_range(ufunc, nodes) if types[-1] == INT64 else None
        return [shifted or watched(ufunc.__name__, nodes, types[-1])]
    if ufunc in FORMULAS:
        results = FORMULAS[ufunc](*map(fresh, nodes))
    else:
        results = externs.call(ufunc, *(fresh(selected(node)) for node in nodes))
    return [a.node for a in (results if ufunc.nout > 1 else [results])]


def _promoting_type(value: Any) -> Any:
    return value.dtype if isinstance(value, Array) else BOOL if type(value) is bool else kind_of(value)


@implements(np.ufunc.__call__)
def apply(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    _selected: Node | None = None,
) -> Any:
    if vectorized.is_opaque(ufunc):
        refuse(f"calls {ufunc.__name__}, a parallel Numba ufunc that may have effects")
    if ufunc.signature:
        return externs.call(ufunc, *args)
    outs = args[ufunc.nin :] or (out if isinstance(out, tuple) else (None,) * ufunc.nout if out is None else (out,))
    if len(args) < ufunc.nin or (out is not None and len(args) > ufunc.nin) or len(outs) != ufunc.nout:
        reject(f"calls {ufunc.__name__} with the wrong number of operands")
    if any(isinstance(arg, Selection) for arg in args) and where is True:
        given = [*args[: ufunc.nin], *filter(None, outs)]
        kept = next(arg.mask for arg in args if isinstance(arg, Selection))
        return on_selections(functools.partial(apply, ufunc, dtype=dtype, casting=casting, _selected=kept), given)
    operands = [operand(arg) for arg in args[: ufunc.nin]]
    if ufunc is np.power:
        operands[1] = settle_exponent(operands[1])
    if all(map(is_weak, operands)):
        operands = [as_array(value) for value in operands] if dtype is None else operands
    given = [a for a in outs if a is not None]
    if not all(isinstance(a, Array) and not a.scalar for a in given):
        refuse("passes an `out` that is not an array")
    mask = [] if where is True else [as_array(where)]
    if mask and (mask[0].dtype != BOOL or len(given) < ufunc.nout):
        refuse("passes a `where` that is not boolean, or has no `out`")

    options = {} if dtype is None else {"signature": (None,) * ufunc.nin + (as_dtype(dtype),) * ufunc.nout}
    kinds = (*map(_promoting_type, operands), *(a and a.dtype for a in outs))
    if casting == "equiv" and any(kind in (int, float, complex) for kind in kinds if isinstance(kind, type)):
        # `resolve_dtypes` crashes on this.
        refuse("passes a Python number to a ufunc under the casting rule equiv")
    if vectorized.is_vectorized(ufunc):
        if mask:
            refuse("passes `where` to a ufunc of Numba's, which NumPy may reject")
        resolved = vectorized.resolve(ufunc, kinds, [*operands, *outs], casting=casting, **options)
    else:
        resolved = attempt(ufunc.resolve_dtypes, kinds, casting=casting, **options)
    # The loops that compare signed with unsigned integers take `longlong`, which does not show in their results.
    types = [as_dtype(t.str if t.char in "qQ" and ufunc in COMPARISONS else t) for t in resolved]
    arrays = [a for a in (*operands, *given, *mask) if isinstance(a, Array)]
    shape = broadcast_shapes([a.shape for a in arrays])

    results = []
    needed = broadcast_into(mask[0].node, shape) if mask else _selected
    with reported_as(ufunc.__name__), only_where(needed):
        nodes = _loop(ufunc, operands, types, shape, _selected)
        nodes = [node if a is None else convert(fresh(node), a.dtype) for node, a in zip(nodes, outs)]
    for node, target in zip(nodes, outs):
        if target is None:
            target = computed(
                node, elementwise_order(arrays, len(shape)) if order == "K" else named_order(order, len(shape))
            )
        else:
            node = broadcast_into(node, target.shape)
            target.store(select(mask[0].node, node, target) if mask else node)
        results.append(target)
    return tuple(results) if ufunc.nout > 1 else results[0]


def select(mask: Node, value: Node, target: Array) -> Node:
    """The target's contents, with the value where the mask is true."""
    return builder().map(
        "where", [broadcast_into(mask, target.shape), broadcast_into(value, target.shape), target.node]
    )


def on_selections(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Apply an elementwise function to scalars and to selections by one mask."""
    first = next(arg for arg in args if isinstance(arg, Selection))
    for arg in args:
        if not (first.matches(arg) if isinstance(arg, Selection) else is_weak(arg) or not as_array(arg).shape):
            refuse("combines an array with a selection by a boolean mask")
    result = function(*(arg.values if isinstance(arg, Selection) else arg for arg in args))
    if not isinstance(result, Array):
        refuse("takes several results from a selection by a boolean mask")
    return first if result is first.values else Selection(result, first.mask, first.masked_axes)
