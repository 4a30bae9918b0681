"""`grad`, `value_and_grad`, `vjp` and `vmap`, outside a trace and inside one."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from fuse.differentiated import Differentiated, Function, Transformed, code_of, line_of, wrap
from fuse.tracer.intrinsics import SHADOWS
from fuse.transforms.examples import Mapping
from fuse.transforms.trees import flatten


def _name(transformation: str, function: Function) -> str:
    if not callable(function):
        raise TypeError(f"fuse.{transformation} takes a function, not {type(function).__name__}")
    return f"{transformation}({getattr(function, '__name__', type(function).__name__)})"


@functools.lru_cache(64)
def _shared(call: Function, key: Hashable) -> Differentiated:
    """For calls that come with no object to keep their variants. The user's function is an argument, and is guarded."""
    return Differentiated(call)


def _traced_as(name: str, *first: Any) -> Callable[[Function], Function]:
    """Inside a trace, the function stands for the one of this name in `fuse.tracer.transforming`."""

    def shadow(*args: Any, **kwargs: Any) -> Any:
        from fuse.tracer import transforming

        return transforming.enter(getattr(transforming, name), *first, *args, **kwargs)

    def register(function: Function) -> Function:
        SHADOWS[function] = shadow
        return function

    return register


class Pullback:
    """Maps a cotangent of a function's result to a tuple with one for each argument. `vjp` makes it."""

    recorded: Hashable
    values: tuple[Any, ...]
    sizes: tuple[int, ...]

    @_traced_as("pull")
    def __call__(self, cotangent: Any) -> Any:
        return _shared(Pullback.__call__, self.recorded)(self, cotangent)


@_traced_as("differentiate")
def _differentiate(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return _shared(_differentiate, code_of(function))(function, *args, **kwargs)


@_traced_as("vjp", Pullback)
def _vjp(function: Function, /, *args: Any) -> Any:
    return _shared(_vjp, code_of(function))(function, *args)


@_traced_as("map_over")
def _map_over(function: Function, in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any) -> Any:
    mapping = Mapping(in_axes, out_axes, args, kwargs, lambda value: value, line_of(function))
    return mapping.looped(function, mapping.size(np.shape, operator.eq), np)


def _argnums(argnums: Any) -> int | tuple[int, ...]:
    try:
        return (
            tuple(map(operator.index, argnums))
            if isinstance(argnums, tuple | list | range)
            else operator.index(argnums)
        )
    except TypeError:
        raise TypeError(f"argnums must be an int or a sequence of ints, not {argnums!r}") from None


def _axes(axes: Any, name: str) -> Any:
    leaves, tree = flatten(axes, lambda value: value)
    if not all(isinstance(leaf, int | np.integer) and not isinstance(leaf, bool) for leaf in leaves):
        raise TypeError(f"{name} must be an int, None, or containers of those, not {axes!r}")
    return tree.filled(map(int, leaves))


def grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Transformed:
    """The compiled gradient of a function that returns one float, with respect to the arguments at `argnums`.

    With `has_aux` the function returns `(value, aux)`, and its gradient `(gradient, aux)`.
    """
    options = _argnums(argnums), bool(has_aux), False
    return wrap(Differentiated, _name("grad", function), _differentiate, function, *options)


def value_and_grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Transformed:
    """As `grad`, but the result is `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`."""
    options = _argnums(argnums), bool(has_aux), True
    return wrap(Differentiated, _name("value_and_grad", function), _differentiate, function, *options)


def vjp(function: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`(function(*primals), pullback)`, or with `has_aux`, `(result, pullback, aux)`."""
    _name("vjp", function)
    return _vjp(function, bool(has_aux), *primals)


def vmap(function: Function, in_axes: Any = 0, out_axes: Any = 0) -> Transformed:
    """The compiled function that applies `function` along `in_axes` of its arguments and stacks along `out_axes`."""
    options = _axes(in_axes, "in_axes"), _axes(out_axes, "out_axes")
    return wrap(Transformed, _name("vmap", function), _map_over, function, *options)


def _made_in_trace(call: Function, function: Any, *options: Any, check: Function) -> Any:
    from fuse.tracer import transforming

    return transforming.bound(call, function, *transforming.checked(check, options))


def _gradient_in_trace(with_value: bool, function: Any, argnums: Any = 0, has_aux: Any = False) -> Any:
    return _made_in_trace(_differentiate, function, argnums, check=lambda a: (_argnums(a), bool(has_aux), with_value))


SHADOWS[grad] = functools.partial(_gradient_in_trace, False)
SHADOWS[value_and_grad] = functools.partial(_gradient_in_trace, True)
SHADOWS[vjp] = lambda function, *primals, has_aux=False: SHADOWS[_vjp](function, bool(has_aux), *primals)
SHADOWS[vmap] = lambda function, in_axes=0, out_axes=0: _made_in_trace(
    _map_over, function, in_axes, out_axes, check=lambda i, o: (_axes(i, "in_axes"), _axes(o, "out_axes"))
)
