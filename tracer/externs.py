"""Pure NumPy functions that have no lowering: run now if their operands are constant, else as extern nodes."""

import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuse.ir import ops
from fuse.ir.graph import Extern
from fuse.ir.index import Expr, Index, evaluate, hint
from fuse.ir.interpret_events import listening
from fuse.ir.interpret_graph import laid_out
from fuse.ir.ops import DType
from fuse.tracer import numbers, sizes
from fuse.tracer.array import Array, Measured, Order, Selection, fresh
from fuse.tracer.call_sites import extern_sites, filtered, from_users_line, noted
from fuse.tracer.dispatch import name_of
from fuse.tracer.known import constant_value, known_number
from fuse.tracer.layout import c_order, is_contiguous, order_of, stride_order
from fuse.tracer.marks import marks
from fuse.tracer.numbers import Number, Traced
from fuse.tracer.operands import as_array, as_dtype, from_real
from fuse.tracer.recording import builder, current, refuse

EXTERNS = {
    "numpy": "sort argsort partition argpartition lexsort searchsorted digitize interp median nanmedian percentile "
    "quantile nanpercentile nanquantile nanargmax nanargmin cov corrcoef isin unwrap i0 vander sort_complex "
    "block choose resize ediff1d cumulative_sum cumulative_prod",
    "numpy.fft": "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn fftshift ifftshift",
    "numpy.linalg": "solve inv pinv det slogdet cholesky qr svd svdvals eigh eigvalsh matrix_rank cond "
    "matrix_power multi_dot vector_norm matrix_norm",
}
"""The types and shapes of their results follow from those of their operands."""

CONSTANT_ONLY = {
    "numpy": "hanning hamming blackman bartlett kaiser logspace geomspace triu_indices tril_indices diag_indices "
    "nonzero flatnonzero argwhere unique delete insert unravel_index ravel_multi_index promote_types issubdtype "
    "broadcast_shapes",
    "numpy.fft": "fftfreq rfftfreq",
}
"""Traced only if no array from outside goes into them."""

DECLINABLE = {
    1: "sum prod max min amax amin any all argmax argmin ptp cumsum cumprod nansum nanprod nanmax nanmin nancumsum "
    "nancumprod mean var std nanmean nanvar nanstd average round around pad repeat concatenate stack vstack hstack",
    2: "dot inner tensordot cross kron take linspace",
    3: "clip select",
}
"""Fused functions and methods that become externs for an unusual argument, by how many leading ones are data."""

_DATA_OPERANDS = {
    **DECLINABLE,
    2: DECLINABLE[2] + " partition argpartition searchsorted digitize percentile quantile nanpercentile nanquantile "
    "cov corrcoef isin choose solve convolve correlate",
    5: "interp",
    sys.maxsize: "einsum gradient ediff1d",
}
"""How many leading arguments are data, if not one. The rest are options, whose values may decide the result's type."""
_DATA_KEYWORDS = (
    *("where", "initial", "weights", "mean", "min", "max", "a_min", "a_max", "constant_values", "kth", "v", "sorter"),
    *("period", "discont", "rcond", "rtol", "tol", "end_values", "stop", "choices", "default", "b"),
    *("bins", "q", "y", "fweights", "aweights", "test_elements", "to_begin", "to_end", "xp", "fp", "left", "right"),
)
_ACCEPT_ANY_LENGTH = (
    "sort argsort sort_complex median nanmedian percentile quantile nanpercentile nanquantile unwrap i0 vander resize "
    f"ediff1d cumulative_sum cumulative_prod cov corrcoef qr vector_norm count_nonzero {EXTERNS['numpy.fft']}"
)
NEVER_RAISE = {
    sys.maxsize: "lexsort block multi_dot convolve correlate einsum",
    3: "interp",
    2: "searchsorted isin cov corrcoef",
    1: f"partition argpartition digitize det slogdet {_ACCEPT_ANY_LENGTH} {DECLINABLE[1]}",
}
"""By how many leading arguments can hold any values at all, once the call has been accepted for their shapes."""

_LESSER_LENGTH = ("linalg.qr", "linalg.svd", "linalg.svdvals")
"""A result's length is the lesser of two, which no rehearsal would show."""

MAX_FOLDED_SIZE = 1 << 20


METHODS = (np.ndarray.argsort, np.ndarray.argpartition, np.ndarray.searchsorted)


DIFFERENTIABLE: dict[Any, Callable[..., Any]] = {}
"""Versions that have derivatives. One may return None for arguments that it does not cover."""


def is_pure(function: Any) -> bool:
    return function in METHODS or _is_listed(function, EXTERNS) or _is_listed(function, CONSTANT_ONLY)


def _is_listed(function: Any, table: dict[str, str]) -> bool:
    name = getattr(function, "__name__", None)
    return any(
        name in names.split() and getattr(sys.modules.get(m), name, None) is function for m, names in table.items()
    )


def can_replace(function: Any) -> bool:
    """Whether an extern can stand for a call of a fused function."""
    name = getattr(function, "__name__", "")
    is_listed = any(name in names.split() for names in DECLINABLE.values())
    return is_listed and function in (getattr(np, name), getattr(np.ndarray, name, None))


class _Slot(int):
    """The place of an extern's operand among the arguments of its function."""

    convert: Callable[[Any], Any]


def _slots(template: Any) -> list[_Slot]:
    if type(template) is slice:
        return _slots((template.start, template.stop, template.step))
    items = template.values() if type(template) is dict else template if type(template) in (list, tuple) else ()
    return [template] if type(template) is _Slot else [slot for item in items for slot in _slots(item)]


def _filler(template: Any) -> Callable[[Sequence[Any]], Any]:
    """The function that puts operands in the template's slots. It runs in every call, so it skips what has none."""
    kind = type(template)
    if not _slots(template):
        return lambda _: template
    if kind is _Slot:
        convert = template.convert
        return operator.itemgetter(template) if convert is np.asarray else lambda values: convert(values[template])
    if kind is slice:
        ends = _filler((template.start, template.stop, template.step))
        return lambda values: slice(*ends(values))
    if kind is dict:
        items = _filler(list(template.values()))
        return lambda values: dict(zip(template, items(values)))
    count = next((k for k, item in enumerate(template) if not _is_plain(item, k)), len(template))
    if kind is tuple and not _slots(rest := template[count:]):
        return lambda values: (*values[:count], *rest)
    fillers = list(map(_filler, template))
    return lambda values: kind([fill(values) for fill in fillers])


def _is_plain(item: Any, place: int) -> bool:
    """Whether the item is the operand in this place, as it is."""
    return type(item) is _Slot and item == place and item.convert is np.asarray


def _template(value: Any, operands: list[Array], is_option: bool = False) -> Any:
    """The arguments with a slot for each array and float, which go to `operands`. Options may decide shapes."""
    if type(value) is dict:
        return {name: _template(item, operands, is_option) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_template(item, operands, is_option) for item in value)
    if type(value) is slice:
        return slice(*_template((value.start, value.stop, value.step), operands))
    if isinstance(value, Expr):
        return sizes.pin(value)
    if isinstance(value, Number) and (is_option or value.kind is int):
        return numbers.pin(value)
    if is_option and isinstance(value, Measured):
        refuse("passes NumPy an option that comes from an array")
    is_option = is_option and isinstance(value, Array) and (value.dtype.kind in "biu" or not value.shape)
    if is_option and constant_value(value) is None:
        if value.shape or (number := known_number(value)) is None:
            refuse("passes NumPy an option that comes from an array")
        value = from_real(np.array(numbers.pin(number), value.dtype)[() if value.scalar else ...])
    if isinstance(value, Array | Selection | Number | Measured):
        slot = _Slot(len(operands))
        operands.append(as_array(value))
        slot.convert = np.ndarray.item
        if isinstance(value, Array):
            slot.convert = operator.itemgetter(()) if value.scalar else np.asarray
        return slot
    is_inert = isinstance(value, type) or (isinstance(value, np.ufunc) and getattr(np, value.__name__, None) is value)
    if isinstance(value, Traced | set) or (callable(value) and not is_inert):
        refuse(f"passes a {numbers.kind_of(value).__name__} to NumPy")
    return value


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call whose results are new arrays, or a tuple of them."""
    if marks().differentiated and function in DIFFERENTIABLE and (result := _differentiable(function, args, kwargs)):
        return result
    name, operands, count = name_of(function).removeprefix("numpy."), list[Array](), _data_operands(function)
    given = (*_template(args[:count], operands), *_template(args[count:], operands, is_option=True))
    keywords = {key: _template(value, operands, key not in _DATA_KEYWORDS) for key, value in kwargs.items()}
    is_method = getattr(function, "__objclass__", None) is np.ndarray
    is_scalars = is_method and isinstance(args[0], Array) and args[0].scalar
    run = _caller(getattr(args[0].dtype.type, function.__name__) if is_scalars else function, given, keywords)
    constants = [constant_value(a) for a in operands]
    if all(value is not None for value in constants):
        with listening() as heard:
            result = _rehearse(name, run, operands, constants)
        if not (heard and extern_sites()):
            return _admit_result(result)
    if _is_listed(function, CONSTANT_ONLY):
        refuse(f"calls {name_of(function)} on values that change, and the shape of its result may depend on them")
    with filtered("ignore"):
        may_raise = kwargs.get("kind") == "table" or _may_raise(function, given, operands, constants)
        return _extern(name, run, operands, constants, may_raise)


def _caller(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
    """The function of the operands that makes the call, given the templates of its arguments."""
    if not kwargs and all(map(_is_plain, args, range(len(args)))):
        return from_users_line(lambda *values: function(*values))
    positional, named = _filler(args), _filler(kwargs)
    return from_users_line(lambda *values: function(*positional(values), **named(values)))


def _data_operands(function: Any) -> int:
    name = getattr(function, "__name__", "")
    counts = (count for count, names in _DATA_OPERANDS.items() if name in names.split())
    return function.nin if isinstance(function, np.ufunc) else next(counts, 1)


def _may_raise(function: Any, args: Sequence[Any], operands: Sequence[Array], constants: Sequence[Any]) -> bool:
    """Whether a call could raise though its rehearsal does not, and so must run even if only its shape is used."""
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):
        libraries = (getattr(sys.modules.get(library), name, None) for library in ("numpy", "scipy.special"))
        return bool(function.signature) or not any(function is listed for listed in libraries)
    varying = [place for place, value in enumerate(constants) if value is None]
    if any(isinstance(length, Expr) for a in operands for length in a.shape):
        return name not in _ACCEPT_ANY_LENGTH.split() or varying != [0]
    count = next((count for count, names in NEVER_RAISE.items() if name in names.split()), 0)
    return not set(varying) <= set(_slots(args[:count]))


def _differentiable(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        inspect.signature(DIFFERENTIABLE[function]).bind(*args, **kwargs)
    except TypeError:
        return None
    return DIFFERENTIABLE[function](*args, **kwargs)


def update(name: str, function: Any, target: Array, /, *args: Any, **kwargs: Any) -> None:
    """Trace a call that changes only its first argument. NumPy works on a copy, which is then stored."""
    target.check_writeable()
    operands: list[Array] = []
    change = _caller(function, *_template(((target, *args), kwargs), operands))

    def run(first: ops.Array, *values: ops.Array) -> ops.Array:
        change(changed := np.array(first, order="C"), *values)
        return changed

    extern = _node(name, run, operands)
    target.store(builder().result(extern, 0, target.dtype, target.shape, range(target.ndim)))


def _node(name: str, run: Callable[..., Any], operands: Sequence[Array], may_raise: bool = True) -> Extern:
    extern = builder().extern(name, run, [a.node for a in operands], extern_sites())
    if may_raise:
        current().scope.checks[extern] = None
    noted(extern)
    return extern


def _admit_result(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple.__new__(type(result), map(_admit_result, result))
    if isinstance(result, np.ndarray) and result.size > MAX_FOLDED_SIZE:
        refuse(f"makes a constant of more than {MAX_FOLDED_SIZE} elements")
    return from_real(result) if isinstance(result, np.ndarray | np.generic) else result


def _rehearsal_operand(a: Array, value: ops.Array | None, size: Callable[[Index], int] = hint) -> ops.Array:
    """The constant value, or else one that every listed function accepts. A function that writes to it raises."""
    if value is None:
        shape = [size(length) for length in a.shape]
        value = np.broadcast_to(np.eye(*shape[-2:], dtype=a.dtype) if a.ndim > 1 else a.dtype.type(1), shape)
    stored = value[(*(slice(1 if stride == 0 else None) for stride in a.strides), ...)]
    return np.broadcast_to(laid_out(stored, stride_order(a)), value.shape)


def _rehearse(name: str, run: Callable[..., Any], operands: list[Array], constants: list[Any]) -> Any:
    made_up = list(map(_rehearsal_operand, operands, constants))
    result = run(*made_up)
    for part in ops.as_tuple(result):
        if isinstance(part, np.ndarray) and any(part is m or np.may_share_memory(part, m) for m in made_up):
            refuse(f"{name} does not return new arrays")
    return result


class _Expected(NamedTuple):
    dtype: DType
    order: Order
    lengths: list[int | tuple[int, int]]
    """Each is fixed, or is that of an operand's axis."""

    def shape(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(n if isinstance(n, int) else operands[n[0]].shape[n[1]] for n in self.lengths)


def _extern(name: str, run: Callable[..., Any], operands: list[Array], constants: list[Any], may_raise: bool) -> Any:
    try:
        example = _rehearse(name, run, operands, constants)
    except Exception:
        # Operands of other sizes may be accepted.
        _pin_lengths(operands)
        raise
    parts = ops.as_tuple(example)
    if not all(isinstance(part, np.ndarray | np.generic) for part in parts):
        refuse(f"{name} returns something other than arrays")
    if name.startswith("fft.") and any(n == 1 != m for n, m in zip(operands[0].shape, parts[0].shape)):
        refuse("pads an axis of length 1, whose stride then decides the result's order")
    if name == "pad" and order_of(parts[0]) != c_order(parts[0].ndim) and not is_contiguous(operands[0], "F"):
        refuse("pads a view with gaps, which NumPy would see as a packed array")
    lengths = None if name in _LESSER_LENGTH else _following_lengths(run, operands, constants, parts)
    if lengths is None:
        lengths = [list(part.shape) for part in parts]
        _pin_lengths(operands)
    expected = [_Expected(as_dtype(part.dtype), order_of(part), found) for part, found in zip(parts, lengths)]
    extern = _node(name, run, operands, may_raise)
    results = [
        fresh(builder().result(extern, k, e.dtype, e.shape(operands), e.order), e.order, isinstance(part, np.generic))
        for k, (e, part) in enumerate(zip(expected, parts))
    ]
    return tuple.__new__(type(example), results) if isinstance(example, tuple) else results[0]


def _pin_lengths(operands: list[Array]) -> None:
    for a in operands:
        for length in a.shape:
            sizes.pin(length)


def _following_lengths(
    run: Callable[..., Any], operands: list[Array], constants: list[Any], parts: Sequence[Any]
) -> list[list[int | tuple[int, int]]] | None:
    """Rehearse again with other sizes, to see which symbolic length each result's follows; None if one follows none."""
    places = {n: (k, axis) for k, a in enumerate(operands) for axis, n in enumerate(a.shape) if isinstance(n, Expr)}
    if not places:
        return None
    shifts = {symbol: 4 + k for k, symbol in enumerate([*current().symbols.values(), *current().counters])}

    def moved(length: Index) -> int:
        return int(evaluate(length, lambda symbol, _: symbol.hint + shifts[symbol]))

    try:
        others = ops.as_tuple(run(*(_rehearsal_operand(a, value, moved) for a, value in zip(operands, constants))))
    except (ValueError, IndexError):
        return None
    follows: dict[tuple[int, int], Any] = {(hint(length), moved(length)): place for length, place in places.items()}
    if len(follows) < len(places) or any(before == after for before, after in follows):
        return None  # The two rehearsals cannot tell these lengths apart.
    found: Any = [
        [n if n == m else follows.get((n, m)) for n, m in zip(p.shape, q.shape)] for p, q in zip(parts, others)
    ]
    return None if any(None in lengths for lengths in found) else found
