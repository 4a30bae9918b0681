"""What cannot be traced is refused, with its reason and line, before it has any effect."""

import collections
import functools
import time

import numpy as np
import pytest

from fuse.ir.call import Refusal
from fuse.tracer import recording
from fuse.tracer.trace import History, trace
from tests.differential import grid, raised, same

LOG = []
COUNTS = collections.defaultdict(int)


class Noisy:
    def __getattr__(self, name):
        LOG.append(name)
        return 1

    @functools.cached_property
    def cached(self):
        LOG.append("cached")


NOISY = Noisy()
LOGGING_UFUNC = np.frompyfunc(lambda a, b: LOG.append(a), 2, 1)


def hides_the_refusal(x):
    try:
        LOG.append(x)
    except BaseException:
        return x + 1
    finally:
        x += 1


def catches_an_error(x):
    try:
        return {}["missing"]
    except KeyError:
        return x


def imports(x):
    import os

    return os.getpid()


def rebinds_a_global(x):
    global LOG
    LOG = [x]


def sets_errstate(x):
    with np.errstate(divide="raise"):
        return 1 / x


def matches(x):
    match LOG:
        case []:
            return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (hides_the_refusal, "append"),
        (catches_an_error, "KeyError"),
        (imports, "imports"),
        (rebinds_a_global, "global"),
        (sets_errstate, "errstate"),
        (matches, "pattern"),
        (lambda x: print(x), "print"),
        (lambda x: x + time.time(), "time"),
        (lambda x: x + np.random.rand(), "rand"),
        (lambda x: x + COUNTS["key"], "defaultdict"),
        (lambda x: x + NOISY.anything, "anything"),
        (lambda x: NOISY.cached, "cached"),
        (lambda x: setattr(NOISY, "x", x), "setattr"),
        (lambda x: LOGGING_UFUNC(x, x), "object"),
        (lambda x: LOGGING_UFUNC.reduce(x), "calls Python"),
        (lambda x: x if x.sum() > 0 else -x, "value of an array"),
        (lambda x: f"{x}", "format"),
        (lambda x: x.__class__, "__class__"),
        (lambda x: x.strides, "strides"),
        (lambda x: x[x > 0], "mask"),
        (lambda x: lambda: x, "keeps a function"),
        (lambda x: x.astype(object), "object"),
        (lambda x: x + x[:2], "broadcast"),
        (lambda x: x.sum(axis="first"), "str"),
        (lambda x: np.sum(x, colour=1), "colour"),
        (lambda x: [x + k for k in range(10**7)], "range"),
    ],
)
def test_refusal_names_its_cause_and_changes_nothing(function, reason):
    LOG.clear()  # Collecting the tests reads attributes of NOISY.
    x = grid(0)
    refusal = trace(function, (x,), {}, History())
    assert isinstance(refusal, Refusal)
    assert reason in refusal.reason
    assert refusal.line.file == __file__
    assert not LOG and not COUNTS and not vars(NOISY)
    same(x, grid(0))


def test_refusal_points_at_the_line():
    refusal = trace(hides_the_refusal, (grid(0),), {}, History())
    assert refusal.line.number == hides_the_refusal.__code__.co_firstlineno + 2


def test_a_refusal_lasts_no_longer_than_its_cause(lenient_jit):
    class Model:
        @functools.cached_property
        def matrix(self):
            return np.eye(10)

    f, model = lenient_jit(lambda model, b: np.linalg.solve(model.matrix, np.tanh(b * 2) ** 2 + 1) / b.sum()), Model()
    outcomes = [raised(f, model, np.ones(length)) for length in (10, 11, 12, 10)]
    assert outcomes == [None, ValueError, ValueError, None]
    assert f.explain().mode == "replay"


def test_a_long_trace_is_given_up(monkeypatch):
    def forever(x):
        while True:
            x = x + 1

    monkeypatch.setattr(recording, "MAX_NODES", 100)
    assert "100 operations" in trace(forever, (grid(0),), {}, History()).reason


def test_a_fault_in_the_tracer_is_not_a_refusal_and_cannot_be_caught(monkeypatch):
    def f(rate):
        try:
            return max([rate], key=np.sqrt)
        except TypeError:
            return rate

    monkeypatch.setattr(recording.Recording, "input", None)
    with pytest.raises(TypeError, match="not callable"):
        trace(f, (1.0,), {}, History())
