"""Python's statements keep their meaning under `grad`, and no stored value loses its derivative unseen."""

import collections
import contextlib
import sys
import threading
import types
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.special

import fuse
from tests.transforms.differences import check_gradient, normal

STATE, BUFFER, CALLS, LAST = {}, np.zeros(3), 0, None
WINDOW = BUFFER[:2]
THIS = sys.modules[__name__]


class Holder:
    shared = []  # noqa: RUF012

    def __call__(self, t):
        return self.shared[-1][0] * t


def by_closure():
    box = {}
    return (lambda x: box.update(x=x)), lambda t: box["x"][0] * t


def keep(x):
    STATE["x"] = x


def assign(x):
    global LAST
    LAST = float(x[0])


def fill(x):
    BUFFER[:] = x


@pytest.mark.parametrize(
    ("store", "fetch"),
    [
        (keep, lambda t: STATE["x"][0] * t),
        (keep, lambda t: THIS.STATE["x"][0] * t),
        (keep, lambda t: globals()["STATE"]["x"][0] * t),
        (keep, lambda t, state=STATE: state["x"][0] * t),
        (keep, np.vectorize(lambda t: STATE["x"][0] * t)),
        (keep, lambda t, held=np.array([STATE]): held[0]["x"][0] * t),  # noqa: B008
        (assign, lambda t: LAST * t),
        (fill, lambda t: WINDOW[0] * t),
        (Holder.shared.append, Holder()),
        by_closure(),
    ],
)
def test_foreign_code_cannot_fetch_a_stored_value(store, fetch):
    def f(x):
        store(x)
        return scipy.integrate.quad(fetch, 0, 1)[0]

    with pytest.raises(fuse.TransformError, match="quad") as error:
        fuse.grad(f)(np.ones(3))
    assert error.value.line == (__file__, f.__code__.co_firstlineno + 2)


def test_write_is_not_missed_through_an_overlapping_array():
    def f(x, written, read):
        written[:] = x
        return read.sum()

    gradient = fuse.grad(f)
    assert gradient(np.ones(3), BUFFER, np.ones(2)).tolist() == [0, 0, 0]
    with pytest.raises(fuse.TransformError, match="overlap"):
        gradient(np.ones(3), BUFFER, WINDOW)


def test_values_may_be_logged_beside_foreign_code():
    log, last, recent = collections.defaultdict(list), types.SimpleNamespace(), collections.deque(maxlen=2)

    def line(t):
        return 2 * t

    def f(x):
        last.y = y = x * x
        log["y"].append(y)
        log["y"].append(y)
        recent.append(y.sum())
        y += 1
        return last.y.sum() * scipy.integrate.quad(line, 0, 1)[0]

    gradient = fuse.grad(f)
    np.testing.assert_allclose(gradient(np.array([1.0, 2])), [2, 4])
    assert last.y.tolist() == [2, 5] and log["y"][1] is last.y and list(recent) == [5]
    for explanation in (gradient.explain(), gradient.explain(np.ones(3))):
        assert explanation.mode == "live" and "not fused" in explanation.reason


def test_stores_to_outer_variables_and_imports_happen():
    count = 0

    def tick():
        global CALLS
        nonlocal count
        CALLS, count = CALLS + 1, count + 1

    def f(x):
        global CALLS, LAST
        nonlocal count
        import numpy.linalg
        from scipy.special import erf

        CALLS, count = 10, count + 1
        tick()
        LAST = []
        LAST.append(x * 2)
        return erf(x).sum() * CALLS + numpy.linalg.norm(THIS.LAST[0]) * (count % 2 + 1)

    x = normal(3)
    fuse.grad(f)(x)
    assert (CALLS, count, LAST[0].tolist()) == (11, 2, list(2 * x))
    check_gradient(f, x, is_compiled=False)


class Diverged(Exception):
    def __init__(self, at):
        super().__init__("diverged", at)
        self.at = at


def test_exceptions_come_out_as_themselves_after_the_cleanup():
    lock, ends = threading.Lock(), []

    def f(x, total):
        try:
            with lock:
                total += 1
                if x[0] < 0:
                    raise ValueError
                if x[0] < 1:
                    raise np.linalg.LinAlgError
                if x[0] < 2:
                    raise Diverged(x * 2) from None
                return undefined  # noqa: F821
        finally:
            ends.append(1)

    gradient, total = fuse.grad(f), np.zeros(1)
    for start, kind in [(-1, ValueError), (0, np.linalg.LinAlgError), (2, NameError), (1, Diverged)]:
        with pytest.raises(kind) as error:
            gradient(np.full(2, start + 0.5), total)
        assert error.type is kind and not lock.locked()
    assert type(error.value.at) is np.ndarray and error.value.args[1].tolist() == [3, 3]
    assert len(ends) == total[0] == 4


def test_handlers_run():
    def f(a):
        with contextlib.suppress(StopIteration), warnings.catch_warnings(category=RuntimeWarning):
            next(iter([]))
        with contextlib.suppress(KeyError):
            a = a * STATE["absent"]
        try:
            return np.linalg.cholesky(a @ a.T - np.eye(2)).sum()
        except (IndexError, np.linalg.LinAlgError) as error:
            return (a**2).sum() * len(str(error))

    check_gradient(f, 3 * np.eye(2), is_compiled=False)
    check_gradient(f, np.eye(2) / 3, is_compiled=False)


def test_value_in_an_exception_keeps_its_derivative(capsys):
    def f(x):
        try:
            with threading.Lock():
                raise Diverged(x * x)
        except Diverged as error:
            print(error)
            return error.at.sum()

    assert fuse.grad(f)(np.ones(1)).tolist() == [2]
    assert capsys.readouterr().out == "('diverged', array([1.]))\n"


def test_handler_cannot_swallow_a_lost_derivative():
    def f(x):
        try:
            return scipy.special.logsumexp(x)
        except BaseException:
            return 0.0

    with pytest.raises(fuse.TransformError, match="logsumexp"):
        fuse.grad(f)(np.ones(2))


def test_tests_and_labels_need_no_derivative():
    def f(a, labels):
        x = np.ones(3)
        while not np.allclose(x * x, a, 1e-14, 0):
            x = (x + a / x) / 2
        return x[labels == "b"].sum(), {len(labels)}

    gradient, aux = fuse.grad(f, has_aux=True)(np.full(3, 4.0), np.array(["a", "b", "b"]))
    np.testing.assert_allclose(gradient, [0, 0.25, 0.25])
    assert aux == {3}
    with pytest.raises(AttributeError, match="lenght"):
        fuse.grad(lambda x: x.lenght)(np.ones(2))


def test_foreign_code_writes_through_a_view_of_an_argument():
    def f(x, noise):
        np.random.default_rng(0).random(out=noise[1:])
        return x @ noise

    noise = np.zeros(3)
    assert fuse.grad(f)(np.ones(3), noise).tolist() == noise.tolist() == [0, *np.random.default_rng(0).random(2)]
