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
def jit(lenient_jit, monkeypatch):
    """A decorator for which any call that is not replayed is an error."""
    monkeypatch.setattr(fuse.Jitted, "_session", lambda *_: None)
    return functools.partial(lenient_jit, strict=True)
