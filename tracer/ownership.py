"""Which of NumPy's new arrays are views of a temporary. Those do not own their data, and cannot be resized."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuse.tracer.array import Array

_ALWAYS = (np.isclose, np.linspace, np.tensordot, np.kron, np.cross, np.reshape, np.ndarray.reshape)


def note_views(function: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
    if _gives_view(function, args, kwargs):
        for array in result if isinstance(result, tuple | list) else (result,):
            if isinstance(array, Array) and not array.scalar and array.proxy is None:
                array.is_view = True


def _gives_view(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if function is np.roll:
        return kwargs.get("axis", args[2] if len(args) > 2 else None) is None
    if function is np.tile:
        repeats = kwargs.get("reps", args[-1] if args else 1)
        return any(count != 1 for count in (repeats if isinstance(repeats, tuple | list) else (repeats,)))
    if function is operator.getitem and type(args[1]) is tuple:
        return _moves_index_axes(args[1])
    if function == (operator.getitem, np.ogrid):
        return type(args[0]) is tuple
    return function in _ALWAYS


def _moves_index_axes(key: tuple[Any, ...]) -> bool:
    """NumPy gathers with the axes of index arrays first, and transposes if they belong after others."""
    places = [k for k, part in enumerate(key) if not (isinstance(part, slice) or part is None or part is ...)]
    return bool(places) and places[0] > 0 and places[-1] - places[0] == len(places) - 1
