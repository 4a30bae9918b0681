"""The mark by which the tracer knows a decorated function, so that it can trace through a nested call."""

from collections.abc import Callable
from typing import Any


class Decorated:
    """Calling one means the same as calling `__wrapped__`, which may be a bound method."""

    __wrapped__: Callable[..., Any]
