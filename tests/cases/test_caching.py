"""Compiled code is reused only where it is right, and keeps nothing else alive."""

import gc
import math
import weakref

import numpy as np

from tests.differential import check, grid, spread, twice


def test_equal_scalars_of_different_type_or_sign(jit):
    scalars = [1, True, 1.0, np.int8(1), 0.0, -0.0, math.nan]

    def f(x, s):
        return x * s, s

    check(jit, f, lambda i: (spread([True, False], i, "?"), scalars[i]), calls=7, signs=True)


def test_closures_from_one_factory(jit):
    def script(decorate):
        def build(op, constant):
            return decorate(lambda x: op(x, constant))

        recipes = [(np.add, -1), (np.add, -2), (np.multiply, -2), (np.divide, 0.0), (np.divide, -0.0)]
        functions = [build(*recipe) for recipe in recipes]
        for i in range(3):
            yield [f(grid(i)) for f in functions]

    twice(jit, script)


def test_many_scalar_values_and_shapes(jit):
    def f(x, rate, decay):
        return x - x * (rate * decay)

    check(jit, f, lambda i: (grid(i, 5 + i % 20), 1 / (i + 4), 0.5), calls=80)


def test_same_object_changed_between_calls(jit):
    def script(decorate):
        f = decorate(lambda x, gains: (x * gains[0]).sum(0))
        x, gains = grid(0, (6, 6)), [2.0]
        for i in range(6):
            x[3, 2] += 1
            if i == 3:
                gains[0] = 5.0
            if i == 4:
                x.resize((4, 9), refcheck=False)
            yield f(x, gains)

    twice(jit, script)


def test_discarded_functions_release_what_they_captured(jit):
    def use_once(seed):
        weights = grid(seed)
        check(jit, lambda x: x * weights + 1, lambda i: (grid(i),))
        return weakref.ref(weights)

    references = [use_once(seed) for seed in range(5, 9)]
    jit.release()
    gc.collect()
    assert not any(r() is not None for r in references), "a captured array is still referenced"
