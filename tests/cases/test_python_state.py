"""Python state is current on every call, and side effects happen once."""

import random
import types

import numpy as np
import pytest

from tests.differential import grid, twice


def test_global_rebound_between_calls(jit):
    def script(decorate):
        global _rebound_scale
        f = decorate(lambda x: x * _rebound_scale)
        for i, _rebound_scale in enumerate([2, 2, 2, 3, 0.5, grid(7), 2]):
            yield f(grid(i, dtype="i4"))

    twice(jit, script)


def test_closure_variable_rebound_between_calls(jit):
    def script(decorate):
        f = decorate(lambda x: x + offset)
        for i, offset in enumerate([1.0, 1.0, 1.0, 2.0, -4.0]):  # noqa: B007 (f reads it)
            yield f(grid(i))

    twice(jit, script)


def test_nested_setting_read_by_a_callee(jit):
    def script(decorate):
        config = types.SimpleNamespace(layers=[{"gain": 2.0, "activation": np.abs}])

        def apply(x):
            layer = config.layers[0]
            return layer["activation"](x) * layer["gain"]

        f = decorate(lambda x: apply(x) + 1)
        for i, change in enumerate([{}, {}, {}, {"gain": 3.0}, {"activation": np.negative}]):
            config.layers[0].update(change)
            yield f(grid(i))

    twice(jit, script)


@pytest.mark.live_mode
def test_method_sees_current_attributes_of_self(jit):
    def script(decorate):
        class Layer:
            gain = 2.0

            @decorate
            def forward(self, x):
                self.last = x * self.gain
                return self.last + 1

        a, b = Layer(), Layer()
        for i in range(6):
            if i == 3:
                a.gain = 5.0
            if i == 4:
                Layer.gain = -1.0
            yield a.forward(grid(i)), b.forward(grid(i + 9)), a.last, b.last

    twice(jit, script)


@pytest.mark.live_mode
def test_generator_objects_advance(jit):
    def script(decorate):
        captured, passed = np.random.default_rng(1), np.random.default_rng(2)
        f = decorate(lambda x, rng: rng.permutation(x * 2) + captured.integers(0, 1000, 37))
        for i in range(4):
            yield f(grid(i), passed)
        yield captured.random(), passed.random()

    twice(jit, script)


@pytest.mark.live_mode
def test_standard_library_random_advances(jit):
    def script(decorate):
        f = decorate(lambda x: x[random.sample(range(37), 5)] + random.randrange(1000))
        saved = random.getstate()
        try:
            random.seed(3)
            for i in range(4):
                yield f(grid(i))
            yield random.random()  # compiling must not draw from this stream either
        finally:
            random.setstate(saved)

    twice(jit, script)


@pytest.mark.live_mode
def test_side_effects_happen_once_per_call(jit):
    def script(decorate):
        log, count = [], 0

        @decorate
        def f(x):
            nonlocal count
            count += 1
            y = x * 2
            log.append("middle")
            return y + 1 if y.sum() > 0 else y - 1

        for i in range(6):
            yield f(grid(i)), count, len(log)

    twice(jit, script)


def test_captured_buffer_rewritten_during_the_call(jit):
    def script(decorate):
        scratch = np.zeros(37)

        @decorate
        def f(x):
            first = x + scratch
            scratch[:] += 1  # no argument is involved in this write
            return first * (x + scratch)

        for i in range(4):
            yield f(grid(i)), scratch.copy()

    twice(jit, script)
