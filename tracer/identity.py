"""Answers `is` for values such as numbers and strings, whose stand-ins do not share the real objects' identity."""

import operator
from typing import Any

import numpy as np

from fuse.ir.call import Held, Is, Source
from fuse.tracer import effects, proxy
from fuse.tracer.numbers import Number, Traced, kind_of, with_source
from fuse.tracer.recording import current, refuse

BY_VALUE = (int, float, complex, str, bytes, range, np.generic, np.dtype)
"""Guards hold these to a value or a type, and not to one object."""
SHARED_INTS = range(-5, 257)
"""CPython has one object for each."""


def is_same(first: Any, second: Any) -> bool:
    return bool(effects.tried(lambda: _is_same(first, second), operator.is_, (first, second)))


def _is_same(first: Any, second: Any) -> bool:
    a, b = proxy.target_of(first), proxy.target_of(second)
    kind = kind_of(a)
    if kind is not kind_of(b) or kind is bool or not issubclass(kind, BY_VALUE):
        return first is second
    if issubclass(kind, np.dtype):
        return _is_same_dtype(a.value, b.value)
    if not isinstance(a, Traced) and not isinstance(b, Traced) and kind not in (float, complex):
        if a != b or (kind is int and a in SHARED_INTS):
            return bool(a == b)
        if kind in (str, bytes) and len(a) < 2:
            refuse("compares short strings by identity")  # Their stand-ins cannot be told from constants.
    (value, source), (other, other_source) = _real(first), _real(second)
    current().guard(Is(source, other_source, value is other))
    return value is other


def _real(stand_in: Any) -> tuple[Any, Source]:
    """The object that Python would have, if it comes from outside or is a constant."""
    for found in current().found.values():
        if found.stand_in is stand_in:
            return found.value, found.source
    # Such an int may be a length, of which NumPy makes a new object each time.
    if type(stand_in) in (proxy.Proxy, int):
        refuse("compares a computed number by identity")
    return stand_in, Held(stand_in)


def _is_same_dtype(first: Any, second: Any) -> bool:
    """Equal dtypes are one object unless one is a copy, as those of unpickled arrays are."""
    if first != second:
        return False
    recording = current()
    for found in list(recording.found.values()):
        value, source = found.value, found.source
        if type(value) is np.ndarray:
            value, source = value.dtype, recording.apply(getattr, source, recording.held("dtype"))
        if isinstance(value, np.dtype):
            shared = np.dtype(value.char)
            recording.guard(Is(source, recording.held(shared), value is shared))
            if value is not shared:
                recording.is_local = False  # A segment would hand Python the shared dtype as well.
                refuse("compares a copied dtype by identity")
    return True


def guard_unequal(first: Any, second: Any) -> None:
    """For numbers that `==` found unequal: a container would still match a NaN with the very same object."""
    if first is second or not all(kind_of(n) in (float, complex) for n in (first, second)):
        return
    if all(isinstance(n, Number) or (not isinstance(n, Traced) and n != n) for n in (first, second)):
        (value, source), (other, other_source) = with_source(first), with_source(second)
        is_one = value is other or source is other_source
        current().guard(Is(source, other_source, is_one))
        if is_one:
            refuse("may compare a NaN by identity")
