"""The description of a benchmark program."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Program(NamedTuple):
    function: Callable  # the one function a user would decorate; for a class, the unbound method
    make: Callable[..., tuple]  # make(seed, scale=1.0) returns fresh arguments
    rtol: float  # relative to the largest magnitude of each result array

    def check(self, got, want):
        """Raises unless the results have the same types and shapes, and values within the tolerance."""
        if type(got) is not type(want):
            raise AssertionError(f"a {type(got).__name__} in place of a {type(want).__name__}")
        if isinstance(want, dict | list | tuple):
            for key in want if isinstance(want, dict) else range(max(len(got), len(want))):
                self.check(got[key], want[key])
        else:
            atol = self.rtol * np.max(np.abs(want), initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=atol, strict=True)


def sized(default, scale, dims=1, least=8):
    """The length of one axis of a problem that grows along `dims` axes."""
    return max(least, round(default * scale ** (1 / dims)))
