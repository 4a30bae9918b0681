"""The description of a benchmark program."""

from collections.abc import Callable
from typing import NamedTuple


class Program(NamedTuple):
    function: Callable  # the one function a user would decorate; for a class, the unbound method
    make: Callable[..., tuple]  # make(seed, scale=1.0) returns fresh arguments
    rtol: float  # relative to the largest magnitude of each result array


def sized(default, scale, dims=1, least=8):
    """The length of one axis of a problem that grows along `dims` axes."""
    return max(least, round(default * scale ** (1 / dims)))
