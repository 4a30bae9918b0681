"""Compares fuse with eager NumPy inside one process: checks the result, then times the two in turns."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy import Reference
from benchmarks.engines import Array, Function, Fuse, outputs
from benchmarks.timing import median_seconds, once_seconds, wait_until_idle

ROUNDS = 2

Binder = Callable[..., Function]  # from a function and its arrays to a call without arguments


class WrongResultError(Exception):
    """fuse does not return what NumPy does."""


class Comparison(NamedTuple):
    """Times in seconds."""

    first_call: float
    fuse: float
    numpy: float

    @property
    def speedup(self) -> float:
        return self.numpy / self.fuse


def jit(function: Function, strict: bool = True) -> Function:
    """Imports fuse only now, so that the harness's own process stays without it."""
    return Fuse().jit(function, strict=strict)


def compare(
    function: Function,
    arrays: Sequence[Array],
    samples: int,
    seconds: float,
    bind: Binder = functools.partial,
    strict: bool = True,
) -> Comparison:
    jitted = jit(function, strict)
    first_call = once_seconds(bind(jitted, *arrays))
    check(function, jitted, arrays, bind)
    return Comparison(first_call, *alternate([bind(jitted, *arrays), bind(function, *arrays)], samples, seconds))


def check(function: Function, jitted: Function, arrays: Sequence[Array], bind: Binder = functools.partial) -> None:
    """A function that returns nothing is judged by what it leaves in its arguments."""

    def effect(callee: Function, args: Sequence[Array]) -> tuple[Array, ...]:
        result = bind(callee, *args)()
        return tuple(args if result is None else map(np.asarray, outputs(result)))

    reference = Reference(lambda *args: effect(function, [arg.copy("K") for arg in args]), arrays)
    if reason := reference.mismatch(effect(jitted, arrays)):
        raise WrongResultError(reason)


def alternate(calls: Sequence[Function], samples: int, seconds: float) -> list[float]:
    """The best round of each call."""

    def measure(call: Function) -> float:
        wait_until_idle()
        return median_seconds(call, (), samples, seconds)

    rounds = [[measure(call) for call in calls] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds)]


def load_compiler() -> None:
    """Pay what a process pays only once, so that it is not counted against the next function."""
    jit(lambda x: x + 1)(np.ones(100))
