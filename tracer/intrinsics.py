"""The table of functions that a traced function calls in the tracer's version. Entering one loads no tracer."""

from collections.abc import Callable
from typing import Any

SHADOWS: dict[Any, Callable[..., Any]] = {}
"""Each takes and returns values as the traced function sees them."""
