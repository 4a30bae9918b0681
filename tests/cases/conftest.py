"""Provides `jit`, the decorator under test, and checks that each case ran kernels, in the mode that it should."""

import warnings

import pytest

import fuse

MARKS = {
    "partly_numpy": "some calls rightly run in NumPy (errors, odd arrays, overlap, errstate); others must run kernels",
    "live_mode": "effects, foreign calls or array values that steer Python need live mode",
}


class RecordingJit:
    """`fuse.jit`, remembering what it decorated: a decorator that always fell back would pass every comparison."""

    def __init__(self, strict):
        self.strict = strict
        self.functions = []
        self.released_kernel_calls = 0

    def __call__(self, function):
        decorated = fuse.jit(function, strict=self.strict)
        self.functions.append(decorated)
        return decorated

    def kernel_calls(self):
        return self.released_kernel_calls + sum(f.stats().kernel_calls for f in self.functions)

    def release(self):
        """Let go of the functions so far and keep their count, which a weak reference would lose with them."""
        self.released_kernel_calls = self.kernel_calls()
        self.functions.clear()


def pytest_configure(config):
    for name, meaning in MARKS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


@pytest.fixture
def jit(request):
    with warnings.catch_warnings():
        # These cases are about values, and tests/warning is about warnings.
        warnings.simplefilter("ignore", RuntimeWarning)
        yield RecordingJit(strict=not request.node.get_closest_marker("partly_numpy"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    # Checked here and not in the fixture's teardown, so that a case fails once, and as a failure and not an error.
    result = yield
    if isinstance(jit := item.funcargs.get("jit"), RecordingJit):
        assert jit.kernel_calls() > 0, "no kernel ran"
        if jit.strict and not item.get_closest_marker("live_mode"):
            assert not any(f.stats().calls and f.explain().mode == "live" for f in jit.functions), "it was not replayed"
    return result
