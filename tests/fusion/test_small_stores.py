"""A small store costs no copy of its array, even before a step that can fail, and is put back if that step does."""

import math
import tracemalloc

import numpy as np
import pytest

import fuse
from tests.differential import check, noise

N = 200_000


def swing(x, v):
    for i in range(1, 40):
        x[i] = x[i - 1] + 0.1 * v[i - 1]
        v[i] = v[i - 1] - 0.001 * math.sqrt(x[i - 1])
    return x[39]


def hand_on(a, totals):
    for i in range(40):
        t = a[i]
        a[i] = 0.0
        a[i + 1] += 0.5 * t
        totals[:4] += t


def swap_ends(a, b):
    head = a[:8].copy()
    a[:8] = a[-8:]
    a[-8:] = head[::-1]
    b[:4] = head[::2]


def best_matches(cache, v):
    rows = cache.reshape(-1, 100)
    rows[7] = v[:100]
    scores = rows[:8] @ v[:100]
    return scores[np.argsort(scores)[-3:]]


def solve_corner(a, b):
    a[:4] += 1
    return np.linalg.solve(a[:4].reshape(2, 2), b[:2])


def look_up(a, b):
    a[3] += 1
    return b[a[:9].astype(int)]


@pytest.mark.parametrize("f", [swing, hand_on, swap_ends, best_matches, solve_corner, look_up])
def test_small_store_copies_no_whole_array(f):
    check(lambda f: fuse.jit(f, strict=True), f, lambda i: (noise(i, N), noise(9, N)), 1, ulp=64)
    fused, args = fuse.jit(f, strict=True), (noise(0, N), noise(1, N))
    fused(*args)
    assert fused.explain().mode == "replay"
    tracemalloc.start()
    try:
        fused(*args)
        assert tracemalloc.get_traced_memory()[1] < N
    finally:
        tracemalloc.stop()


def _with(array, values):
    array[: len(values)] = values
    return array


@pytest.mark.parametrize(
    ("f", "make", "error"),
    [
        (swing, lambda: (noise(0, N), _with(noise(1, N), [-30])), ValueError),
        (solve_corner, lambda: (_with(noise(0, N), [0, 1, 1, 3]), noise(1, N)), np.linalg.LinAlgError),
        (look_up, lambda: (_with(noise(0, N), [0, 0, 0, N - 1]), noise(1, N)), IndexError),
    ],
)
def test_store_before_a_failure_happens_once(f, make, error):
    def arguments(i):
        return make() if i == 1 else (noise(0, N), noise(1, N))

    check(lambda f: fuse.jit(f, strict=True), f, arguments, raises={1: error}, ulp=64)
