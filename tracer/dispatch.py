"""The table from the functions that users call to the code that traces them."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fuse.tracer.recording import refuse

F = TypeVar("F", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
"""By function, operator, attribute of `np.ndarray`, or `(operator.getitem, object)`.

`np.ufunc.__call__` stands for every ufunc.
"""


def implements(*functions: Any, method: str = "") -> Callable[[F], F]:
    """Register the code for some functions and, by name, for methods or attributes of arrays."""

    def register(implementation: F) -> F:
        for function in (*functions, *(getattr(np.ndarray, name) for name in method.split())):
            IMPLEMENTATIONS[function] = implementation
        return implementation

    return register


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call of a function that is in the table, or of a ufunc."""
    implementation = IMPLEMENTATIONS.get(function)
    if implementation is None:
        implementation, args = IMPLEMENTATIONS[np.ufunc.__call__], (function, *args)
    try:
        return implementation(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        # No frame was entered, so the arguments did not fit the signature.
        refuse(f"calls {name_of(function)} with arguments that are not traced ({error})")


def name_of(function: Any) -> str:
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", getattr(function, "__name__", type(function).__name__))
    return name if module in (None, "builtins") else f"{module}.{name}"
