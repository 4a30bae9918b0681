"""Asks NumPy whether it accepts the kinds of a call's arguments, so that no traced function repeats its checks."""

from contextlib import suppress
from typing import Any

import numpy as np

from fuse.ir.index import hint
from fuse.tracer.array import Array
from fuse.tracer.call_sites import filtered
from fuse.tracer.numbers import Traced, kind_of
from fuse.tracer.operands import is_weak
from fuse.tracer.recording import describe, reject

_MOST_AXES = 8


class _NoExampleError(Exception):
    """An argument has no small stand-in."""


def _example(value: Any) -> Any:
    """Something of the same kind, with which no call takes long. Its values and lengths are not the call's."""
    if isinstance(value, Array) and value.ndim <= _MOST_AXES:
        ones = np.ones([1 + (hint(length) > 1) for length in value.shape], value.dtype)
        return ones[()] if value.scalar else ones
    if type(value) is int:
        return max(-2, min(value, 2))
    if is_weak(value):
        return value if type(value) is bool else kind_of(value)(1)
    if isinstance(value, Traced | range) or (type(value) in (list, tuple) and len(value) > _MOST_AXES):
        raise _NoExampleError
    return type(value)(map(_example, value)) if type(value) in (list, tuple) else value


def check_signature(function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
    """Only a TypeError counts: any other may be due to the examples."""
    is_method = getattr(function, "__objclass__", None) in (np.ndarray, np.ufunc)
    if not callable(function) or not (is_method or str(getattr(function, "__module__", "")).startswith("numpy")):
        return
    with suppress(Exception), filtered("ignore"):
        examples, named = list(map(_example, args)), {name: _example(value) for name, value in kwargs.items()}
        try:
            getattr(examples[0], function.__name__)(*examples[1:], **named) if is_method else function(
                *examples, **named
            )
        except TypeError as error:
            reject(describe(error))
