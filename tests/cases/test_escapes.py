"""No tracer is ever seen where a real array is expected."""

import numpy as np
import pytest

from tests.differential import check, grid, twice


def test_asarray_returns_the_argument_itself(jit):
    def f(x):
        early = x * 2
        a = np.asarray(x)
        a[3:9] += 1
        return early, x * 2, a, np.ascontiguousarray(early)

    check(jit, f, lambda i: (grid(i),))


def test_plain_buffer_filled_from_the_argument(jit):
    def f(x):
        padded = np.zeros(len(x) + 2)
        padded[1:-1] = x * 2
        padded[0] = x.max()
        total = alias = np.ones(len(x))
        total += x
        return padded[2:] - padded[:-2], total, alias, np.full(3, x.min())

    check(jit, f, lambda i: (grid(i),))


def test_isinstance_checks_see_numpy_types(jit):
    def f(x):
        y = x * 2 if isinstance(x, np.ndarray) else -x
        total = y.sum()
        return y, isinstance(y, np.ndarray), np.isscalar(total), isinstance(total, float), isinstance(total, np.ndarray)

    check(jit, f, lambda i: (grid(i),))


def test_exact_type_checks_see_numpy_types(jit):
    def f(x):
        y = x + 1
        return (y if type(y) is np.ndarray else -y), type(y.sum()).__name__

    check(jit, f, lambda i: (grid(i),))


@pytest.mark.live_mode
def test_buffer_protocol_and_library_routines(jit):
    def f(x):
        y = x * 2
        raw = memoryview(y).tobytes()
        return raw, np.unique(y) + 1, np.searchsorted(np.sort(y), x) * 2, np.vectorize(lambda v: max(v, 0.0))(y) + y

    check(jit, f, lambda i: (grid(i),))


@pytest.mark.live_mode
def test_values_stored_outside_are_real_arrays(jit):
    def script(decorate):
        history = []

        @decorate
        def f(x):
            y = x * 2
            history.append(y)
            return y.sum()

        for i in range(4):
            x = grid(i)
            yield f(x)
            x[:] = 0
        yield history

    twice(jit, script)
