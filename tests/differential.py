"""Inputs and comparisons for testing that a decorated function behaves like the plain one under NumPy 2."""

import dataclasses
import functools
import os
import signal
import threading
import time
import traceback
import types
import warnings

import numpy as np

TIMEOUT = 120  # seconds; only there to turn a hang into a failure


def grid(seed, shape=37, dtype="f8"):
    """Small integers or eighths: short sums of products are exact in any order."""
    rng = np.random.default_rng(seed)
    kind = np.dtype(dtype).kind
    if kind == "b":
        return rng.random(shape) < 0.5
    whole = rng.integers(0 if kind == "u" else -60, 61, shape)
    return (whole / 8 if kind == "f" else whole).astype(dtype)


def noise(seed, shape=37, dtype="f8", low=0.5, high=2.0):
    """Floats that use the whole mantissa."""
    return np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)


def spread(values, shift, dtype="f8", size=67):
    """The values repeated, so that each lands in a vector body and near a tail."""
    return np.resize(np.roll(np.array(values, dtype), shift), size)


def pairs(values, shift, dtype="f8"):
    """Two arrays holding every ordered pair of the values."""
    v = np.roll(np.array(values, dtype), shift)
    return np.repeat(v, len(v)), np.tile(v, len(v))


def same(got, want, ulp=4, atol=0.0, signs=False, at="result"):
    """Same Python type, dtype, shape and values. NaN and inf must match exactly."""
    assert type(got) is type(want), f"{at}: type {type(got)}, expected {type(want)}"
    again = functools.partial(same, ulp=ulp, atol=atol, signs=signs)
    if isinstance(want, np.ma.MaskedArray):
        again(np.ma.getmaskarray(got), np.ma.getmaskarray(want), at=at + ".mask")
        again(got.filled(0), want.filled(0), at=at)
    elif isinstance(want, (np.ndarray, np.generic, float, complex)):
        g, w = np.asarray(got), np.asarray(want)
        assert g.dtype == w.dtype, f"{at}: dtype {g.dtype}, expected {w.dtype}"
        assert g.shape == w.shape, f"{at}: shape {g.shape}, expected {w.shape}"
        g, w = g.ravel(), w.ravel()
        with np.errstate(all="ignore"):
            ok = g == w
            if w.dtype.kind in "fcmM":
                ok |= np.isnan(g) & np.isnan(w)
            if w.dtype.kind in "fc" and (ulp or atol):
                bound = ulp * np.finfo(w.dtype).eps * np.abs(w) + atol
                ok |= np.isfinite(g) & np.isfinite(w) & (np.abs(g - w) <= bound)
            if w.dtype.kind == "f" and signs:
                ok &= np.isnan(w) | (np.signbit(g) == np.signbit(w))
        bad = np.flatnonzero(~ok)[:4]
        assert not bad.size, f"{at}: at {bad} got {g[bad]}, expected {w[bad]}"
    elif isinstance(want, dict):
        assert list(got) == list(want), f"{at}: keys {list(got)}, expected {list(want)}"
        for key in want:
            again(got[key], want[key], at=f"{at}[{key!r}]")
    elif isinstance(want, (list, tuple)):
        assert len(got) == len(want), f"{at}: length {len(got)}, expected {len(want)}"
        for k, (g, w) in enumerate(zip(got, want)):
            again(g, w, at=f"{at}[{k}]")
    elif dataclasses.is_dataclass(want) or isinstance(want, types.SimpleNamespace):
        again(vars(got), vars(want), at=at)
    else:
        assert got == want, f"{at}: got {got!r}, expected {want!r}"


def arrays_in(tree):
    if isinstance(tree, np.ndarray):
        return [tree]
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, (list, tuple)):
        return [a for item in tree for a in arrays_in(item)]
    return []


def relations(tree):
    """Which arrays are writeable, which are one object and which share memory."""
    found = arrays_in(tree)
    return [(a.flags.writeable, [(a is b, np.shares_memory(a, b)) for b in found[:k]]) for k, a in enumerate(found)]


def raised(f, *args):
    """The type of the exception that the call raises, or None."""
    try:
        f(*args)
    except Exception as error:
        return type(error)
    return None


def check(jit, f, make, calls=3, raises=None, **tolerance):
    """Compare ``jit(f)`` with ``f`` on ``make(0) .. make(calls - 1)``, cold then warm.

    ``make(i)`` builds a fresh argument tuple. ``raises`` maps ``i`` to the exception
    type of that call. Results, arguments, the buffers behind them and alias relations
    are compared, and every result is compared again after the last call.
    """
    g, kept = jit(f), []
    for i in 2 * list(range(calls)):
        want_args, got_args = make(i), make(i)
        want = got = None
        if raises and i in raises:
            assert raised(f, *want_args) is raises[i], f"call {i}: the case is wrong"
            error = raised(g, *got_args)
            assert error is raises[i], f"call {i}: raised {error}, expected {raises[i]}"
        else:
            want, got = f(*want_args), g(*got_args)
        same(got, want, at=f"call {i} result", **tolerance)
        same(got_args, want_args, at=f"call {i} arguments", **tolerance)
        for a, b in zip(arrays_in(got_args), arrays_in(want_args)):
            if isinstance(b.base, np.ndarray):
                same(a.base, b.base, at=f"call {i} underlying buffer", **tolerance)
        assert relations((got_args, got)) == relations((want_args, want)), (
            f"call {i}: identity, shared memory or writeability differs"
        )
        kept.append((got, want))
    for got, want in kept:
        same(got, want, at="an earlier result", **tolerance)


def twice(jit, script, **tolerance):
    """Run a generator ``script(decorator)`` plain and jitted; compare what it yields."""
    want = list(script(lambda f: f))
    assert len(want) >= 3, "the case is wrong"
    same(list(script(jit)), want, **tolerance)


def in_threads(*jobs):
    """Start the jobs together and re-raise the first failure."""
    gate, errors = threading.Barrier(len(jobs)), []

    def run(job):
        try:
            gate.wait(TIMEOUT)
            job()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=(job,), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + TIMEOUT
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
        assert not thread.is_alive(), "a thread hung"
    if errors:
        raise errors[0]


def in_children(*jobs):
    """Run each job in its own forked child (in this process where there is no fork)."""
    if not hasattr(os, "fork"):
        for job in jobs:
            job()
        return
    pids, outcomes = [], []
    for job in jobs:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if pid == 0:
            status = 1
            try:
                job()
                status = 0
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        pids.append(pid)
    deadline = time.monotonic() + TIMEOUT
    for pid in pids:
        while not (done := os.waitpid(pid, os.WNOHANG))[0] and time.monotonic() < deadline:
            time.sleep(0.01)
        if not done[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        outcomes.append(os.waitstatus_to_exitcode(done[1]) if done[0] else "hung")
    assert outcomes == [0] * len(jobs), f"children ended with {outcomes}"


def warned(f, *args):
    """What a call returns, and the category, text, file and line of each warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = f(*args)
    return result, [(w.category, str(w.message), w.filename, w.lineno) for w in caught]


def texts(f, *args):
    """The text of each warning that a call gives."""
    return [text for _, text, _, _ in warned(f, *args)[1]]
