"""Python's builtins and standard functions, as the traced function may call them."""

import abc
import functools
import itertools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, FunctionType, UnionType
from typing import Any

import numpy as np

from fuse.tracer import calls, dispatch, loops, membrane, outside, proxy
from fuse.tracer.array import Array, Selection
from fuse.tracer.bytecode import is_introspective, loop_after
from fuse.tracer.intrinsics import SHADOWS as SHADOWS
from fuse.tracer.numbers import Number, Traced, as_size, compute, is_number, kind_of, pin
from fuse.tracer.present import GUESSING
from fuse.tracer.recording import MAX_NODES, attempt, current, refuse, reject, user_frame

_OPERATORS = (
    "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift iadd isub imul itruediv "
    "lt le gt ge eq ne neg pos abs invert not_ index getitem itemgetter"
)
_AGNOSTIC: list[Any] = [
    *(abs, all, any, bool, dict, divmod, enumerate, filter, format, frozenset, iter, list, map, pow, repr),
    *(round, set, slice, sorted, str, tuple, zip, functools.reduce, functools.partial),
    *(getattr(itertools, name) for name in dir(itertools) if not name.startswith("_")),
    *(getattr(operator, name) for name in _OPERATORS.split()),
]
"""These reach their arguments only through special methods, so they run as they are, on proxies."""

SHADOWS.update({function: function for function in _AGNOSTIC})


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return attempt(SHADOWS[function], *args, **kwargs)


def _shadow(function: Any) -> Callable[[Callable[..., Any]], Any]:
    return functools.partial(SHADOWS.setdefault, function)


def _kind(value: Any) -> type:
    if type(value) is map:
        refuse("inspects an iterator")  # It may stand for that of an array.
    return kind_of(proxy.target_of(value))


@_shadow(type)
def _type(value: Any, /) -> Any:
    if isinstance(proxy.target_of(value), outside.Method):
        refuse("inspects a method")
    return membrane.lift(_kind(value))


def _alternatives(classes: Any) -> list[Any]:
    parts = classes.__args__ if isinstance(classes, UnionType) else classes
    return [kind for part in parts for kind in _alternatives(part)] if isinstance(parts, tuple) else [classes]


@_shadow(issubclass)
def _issubclass(kind: Any, classes: Any, /) -> Any:
    kind, classes = membrane.lower((kind, classes))
    candidates = _alternatives(classes)
    for candidate in candidates:
        if type(candidate).__module__ not in ("builtins", "abc", "enum", "types", "numpy"):
            refuse("tests for a class that decides its own instances")
    answer = attempt(issubclass, kind, classes)
    # An abstract class may adopt another later, but never disowns one.
    is_open = not answer and any(isinstance(candidate, abc.ABCMeta) for candidate in candidates)
    return membrane.ask(issubclass, kind, current().held(kind), classes) if is_open else answer


@_shadow(isinstance)
def _isinstance(value: Any, classes: Any, /) -> Any:
    kind = _kind(value)
    claims_class = outside.class_member(kind, "__class__") is not vars(object)["__class__"]
    if (
        claims_class
        or kind in weakref.ProxyTypes
        or type(outside.class_member(kind, "__getattribute__")) is FunctionType
    ):
        refuse(f"tests the class of a {kind.__name__}, which may claim another")
    return _issubclass(_type(value), classes)


@_shadow(callable)
def _callable(value: Any, /) -> bool:
    if isinstance(target := proxy.target_of(value), outside.Outside):
        return bool(target.ask(callable))
    return any("__call__" in vars(base) for base in _kind(value).__mro__)


@_shadow(hasattr)
def _hasattr(value: Any, name: str, /) -> Any:
    target = proxy.target_of(value)
    if type(name) is not str:
        refuse("passes hasattr a name that is not a string")
    if type(value) is map:
        refuse("inspects an iterator")
    if isinstance(target, outside.Object):
        return target.has(name)
    return attempt(hasattr, _specimen(target) if isinstance(target, Traced) else value, name)


def _specimen(target: Traced) -> Any:
    """A real array or number with the same attributes. Its class has more, such as `__name__`."""
    if isinstance(target, Selection):
        return np.zeros((1,) * (target.values.ndim - len(target.masked_axes) + 1), target.values.dtype)
    if isinstance(target, Array) and not target.scalar:
        return np.zeros((1,) * target.ndim, target.dtype)
    return target.kind()


@_shadow(getattr)
def _getattr(value: Any, name: str, /, *default: Any) -> Any:
    if type(name) is not str or is_introspective(name) or len(default) > 1:
        refuse("reads a special attribute")
    return default[0] if default and not _hasattr(value, name) else attempt(getattr, value, name)


@_shadow(object.__setattr__)
def _initialise(instance: Any, name: str, value: Any, /) -> None:
    target = proxy.target_of(instance)
    if not isinstance(target, outside.Instance):
        refuse(f"assigns to the attribute {name} of an object from outside")
    target.assign(name, value, directly=True)


@_shadow(super)
def _super(*args: Any) -> Any:
    frame = user_frame()
    if not args and frame and frame.f_code.co_argcount and "__class__" in frame.f_code.co_freevars:
        args = frame.f_locals["__class__"], frame.f_locals.get(frame.f_code.co_varnames[0])
    if len(args) != 2 or not isinstance(start := membrane.lower(args[0]), type):
        refuse("calls super")
    return membrane.lift(outside.Super(start, args[1]))


SHADOWS[object.__init__] = lambda instance, /: None


@_shadow(len)
def _len(value: Any, /) -> Any:
    return proxy.operate("len", len, (value,)) if type(value) is proxy.Proxy else attempt(len, value)


def _is_called_by(frame: FrameType) -> bool:
    """Whether the frame itself made the present call, rather than a builtin that it called."""
    inner = sys._getframe()
    while inner.f_code is not proxy.Proxy.__call__.__code__ and inner.f_back:
        inner = inner.f_back
    return inner.f_back is frame


def _rolled(args: Sequence[Any]) -> Iterator[Any] | None:
    """The values of `range(*args)`, if the present call heads a `for` loop that can be traced once."""
    frame, ends = user_frame(), [proxy.target_of(arg) for arg in args]
    loop = frame and loop_after(frame)
    if frame and loop and _is_called_by(frame) and 1 <= len(ends) <= 3 and all(kind_of(end) is int for end in ends):
        start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
        return loops.rolled_range(frame, loop, as_size(start), as_size(stop), pin(step)) if pin(step) else None
    return None


@_shadow(reversed)
def _reversed(items: Any, /) -> Any:
    backwards = items[::-1] if type(items) is range else None
    return (backwards and _rolled((backwards.start, backwards.stop, backwards.step))) or attempt(reversed, items)


@_shadow(range)
def _range(*args: Any) -> Any:
    if values := _rolled(args):
        return values
    steps = attempt(range, *args)
    if steps[MAX_NODES:]:
        refuse(f"has a range of more than {MAX_NODES} steps")
    return steps


@_shadow(next)
def _next(iterator: Any, /, *default: Any) -> Any:
    try:
        return attempt(next, iterator, *default)
    except StopIteration:
        reject("raises StopIteration")


def _folding(function: Callable[..., Any], items: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Python's `sum` may add floats with compensation, so on numbers alone it is replayed as a whole."""
    items = attempt(list, items)
    targets = [proxy.target_of(item) for item in items]
    options = [proxy.target_of(option) for option in (*args, *kwargs.values())]
    if all(map(is_number, targets + options)) and any(kind_of(target) is float for target in targets + options):
        if any(isinstance(option, Number) for option in options):
            refuse(f"calls {function.__name__} with a start that may change")
        return membrane.lift(compute(lambda *values: function(values, *args, **kwargs), *targets))
    return attempt(function, items, *args, **kwargs)


SHADOWS.update({function: functools.partial(_folding, function) for function in (sum, math.prod, math.fsum)})


def _extreme(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Among NumPy scalars of one dtype, `max` and `min` need no branch: the first best one wins, whatever is NaN."""
    items = [proxy.target_of(arg) for arg in args]
    is_uniform = all(isinstance(a, Array) and a.scalar and a.dtype == items[0].dtype for a in items)
    if kwargs or len(items) < 2 or not is_uniform:
        return attempt(function, *args, **kwargs)
    best = items[0]
    for item in items[1:]:
        best = dispatch.call(np.where, item > best if function is max else item < best, item, best)[()]
    return membrane.lift(best)


SHADOWS.update({function: functools.partial(_extreme, function) for function in (max, min)})


def _converting(kind: type, /, *args: Any) -> Any:
    """`int`, `float` and `complex` keep a symbolic number symbolic."""
    if all(type(arg) is not proxy.Proxy for arg in args):
        return attempt(kind, *args)
    return calls.call_traced(kind, args, {})


SHADOWS.update({kind: functools.partial(_converting, kind) for kind in (int, float, complex)})


class _Errstate(outside.Object):
    """One that only warns or ignores, which the sites of the ops inside it record."""

    def __init__(self, settings: dict[str, str]) -> None:
        self._settings = settings

    @property
    def kind(self) -> type:
        return np.errstate

    def operate(self, name: str, function: Callable[..., Any], others: Sequence[Any]) -> None:
        if name == "enter":
            if hasattr(self, "_outer"):
                reject("enters an np.errstate twice")
            self._outer = current().errstate
            current().errstate = self._outer | self._settings
        elif name == "exit":
            current().errstate = self._outer
        else:
            refuse(f"applies __{name}__ to an np.errstate")


@_shadow(np.errstate)
def _errstate(**settings: Any) -> Any:
    attempt(np.errstate, **settings)
    # NumPy cannot answer for a gradient, which is silent where kernels cannot act, as under the caller's errstate.
    is_gradient = GUESSING.get() is not None
    actions = ("ignore", "warn", "raise", "call", "print", "log") if is_gradient else ("ignore", "warn")
    given = {name: v for name, v in settings.items() if v is not None and not (is_gradient and name == "call")}
    if "call" in given or any(type(action) is not str or action not in actions for action in given.values()):
        refuse("asks np.errstate to act on floating-point errors")
    chosen = dict.fromkeys(np.geterr() if "all" in given else (), given.pop("all", "")) | given
    if chosen.get("under") == "warn" and not is_gradient:
        refuse("asks np.errstate to report underflow")
    warned = {name for name, action in chosen.items() if action == "warn" and name != "under"}
    return membrane.lift(_Errstate({name: "warn" if name in warned else "ignore" for name in chosen}))
