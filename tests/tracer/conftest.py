"""The decorator under test, strict or not."""

import functools
import warnings

import pytest

import fuse


@pytest.fixture
def lenient_jit():
    """A decorator that may run a call in NumPy."""
    with warnings.catch_warnings():
        # NumPy warns about overflow and invalid values; kernels do not.
        warnings.simplefilter("ignore", RuntimeWarning)
        yield fuse.jit


@pytest.fixture
def jit(lenient_jit):
    """A decorator for which a refusal is an error."""
    return functools.partial(lenient_jit, strict=True)
