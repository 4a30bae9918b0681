"""The decorator under test, in one place."""

import functools
import warnings

import pytest

from tests.tracer.replay import Replayed


@pytest.fixture
def lenient_jit():
    """A decorator that may run a call in NumPy."""
    with warnings.catch_warnings():
        # NumPy warns about overflow and invalid values; kernels do not.
        warnings.simplefilter("ignore", RuntimeWarning)
        yield Replayed


@pytest.fixture
def jit(lenient_jit):
    """A decorator for which a refusal is an error."""
    return functools.partial(lenient_jit, strict=True)
