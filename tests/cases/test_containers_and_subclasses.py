"""Containers, calling conventions and other kinds of array keep their meaning."""

import collections
import dataclasses

import numpy as np
import pytest

from tests.differential import check, grid, raised, twice


def test_nested_containers_keep_type_and_order(jit):
    Pair = collections.namedtuple("Pair", "low high")

    def f(tree):
        first, second = tree.values()
        return {"z": Pair(first - second[0], [second[1] * 2, None]), "a": "text"}

    def make(i):
        one, two = ("b", "a") if i % 2 else ("a", "b")
        return ({one: grid(i), two: (grid(i + 5), grid(i + 9))},)

    check(jit, f, make, calls=4)


@pytest.mark.live_mode
def test_container_arguments_are_mutated(jit):
    @dataclasses.dataclass
    class State:
        value: np.ndarray
        steps: int

    def f(items, table, state):
        items.append(items[0] * 2)
        table["w"] = table["w"] - 1
        state.value, state.steps = state.value + items[0], state.steps + 1
        return State(state.value * 2, 0)

    check(jit, f, lambda i: ([grid(i)], {"w": grid(i + 5)}, State(grid(i + 9), i)))


@pytest.mark.partly_numpy
def test_keyword_default_and_variadic_arguments(jit):
    def script(decorate):
        @decorate
        def f(a, b=2.0, *rest, scale=1.0, **extra):
            return (a - b) * scale + sum(rest) + extra.get("bias", 0)

        for i in range(3):
            x, y = grid(i), grid(i + 9)
            yield f(x), f(x, y), f(b=x, a=y), f(x, y, x), f(x, scale=y), f(x, bias=y), raised(f)

    twice(jit, script)


@pytest.mark.partly_numpy
def test_masked_array_after_plain_array(jit):
    def make(i):
        x = grid(i)
        return (np.ma.array(x, mask=x > 2) if i >= 2 else x,)

    check(jit, lambda x: (x * 2 + 1, x.sum(), x.max()), make, calls=4)


@pytest.mark.partly_numpy
def test_uncommon_dtypes(jit):
    def make(i):
        n = grid(i, dtype="i8")
        spans = n.astype("m8[s]")
        spans[3] = np.timedelta64("NaT", "s")
        return ([n, spans, n.astype(object) * 10**30, n + 1j * n[::-1], n.astype(np.longdouble)][i],)

    check(jit, lambda x: (x + x * 2, x.max(), abs(x)), make, calls=5)
