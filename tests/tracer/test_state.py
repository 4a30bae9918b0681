"""Whatever a function reads from outside is current on every call, and costs no trace that it need not."""

import abc
import collections
import dataclasses
import enum
import functools
import gc
import math
import types
import typing
import weakref

import numpy as np
import pytest

import fuse
from fuse.tracer.trace import History, trace
from tests.differential import check, grid, raised, same, twice

SCALE = 2.0


def scaled(x, gain=1.0, *, shift=0.0):
    return x * gain * SCALE + shift


def test_code_and_defaults_of_a_helper_are_current(jit, monkeypatch):
    def script(decorate):
        f = decorate(lambda x: scaled(x))
        with monkeypatch.context() as patch:
            yield f(grid(0))
            for name, value in [
                ("__defaults__", (3.0,)),
                ("__defaults__", (7, 4.0)),
                ("__kwdefaults__", {"shift": grid(1)}),
                ("__code__", (lambda x, gain, *, shift: x - gain * shift).__code__),
            ]:
                patch.setattr(scaled, name, value)
                yield f(grid(0))

    twice(jit, script)


def test_a_global_that_hides_a_builtin_is_seen(jit, monkeypatch):
    f, x = jit(lambda x: abs(x)), grid(0)
    same(f(x), np.abs(x))
    monkeypatch.setitem(globals(), "abs", np.negative)
    same(f(x), -x)


def test_a_class_made_by_exec_is_not_taken_for_a_builtin(jit):
    space = {}
    exec("class Settings: gain = 2.0", space)
    settings = space["Settings"]
    f = jit(lambda x: x * settings.gain)
    for settings.gain in (2.0, 3.0):
        same(f(grid(0)), grid(0) * settings.gain)


def test_fresh_lambdas_and_partials_share_a_trace(jit):
    f = jit(lambda x, inner, outer: outer(inner(x)))
    for gain in (1.5, 2.5, -3.0):
        got = f(grid(0), lambda v, offset=gain: v * gain + offset, functools.partial(scaled, shift=gain))  # noqa: B023
        same(got, scaled(grid(0) * gain + gain, shift=gain))
    assert f.stats().traces == 1


class Base:
    bias = 1.0

    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def __call__(self, x):
        return x * self.weight + self.bias


class Layer(Base):
    @property
    def gain(self):
        return self.bias * 2

    @staticmethod
    def activate(x):
        return np.maximum(x, 0)

    def __call__(self, x):
        return self.activate(super().__call__(x)) * self.gain + getattr(self, "extra", 0)


def test_objects_are_read_through_methods_properties_and_bases(jit, monkeypatch):
    def script(decorate):
        layers = [Layer(grid(1)), Layer(grid(2))]
        f = decorate(lambda x: functools.reduce(lambda h, layer: layer(h), layers, x))
        with monkeypatch.context() as patch:
            for change in [
                lambda: None,
                lambda: setattr(layers[0], "weight", grid(3)),
                lambda: patch.setattr(Base, "bias", 0.5),
                lambda: setattr(layers[1], "extra", 4),
                lambda: patch.setattr(Layer, "gain", property(lambda self: 3)),
                lambda: patch.setattr(Base, "__call__", lambda self, x: x - self.weight),
                lambda: layers.append(Base(0.5)),
            ]:
                change()
                yield f(grid(0))

    twice(jit, script)


@pytest.mark.parametrize("function", [Layer(0.5), Layer(0.5).__call__, functools.partial(scaled, gain=3), np.negative])
def test_any_callable_can_be_traced(jit, function):
    check(jit, function, lambda i: (grid(i),))


def test_collections_are_current(jit):
    def script(decorate):
        table, names = {"a": 1.0, "b": grid(1)}, {"a"}

        @decorate
        def f(x):
            parts = [x * value for name, value in table.items() if name in names]
            return sum(parts) + table.get("c", 0.5) + len(table), list(table)

        for change in [lambda: None, lambda: names.add("b"), lambda: table.update(c=3), lambda: table.pop("a")]:
            change()
            yield f(grid(0))

    twice(jit, script)


class Mode(enum.Enum):
    ADD, SUBTRACT = 1, 2


def test_flags_types_and_enums_choose_the_trace(jit):
    def f(x, mode, dtype, name):
        y = x + mode.value if mode is Mode.ADD else x - (mode == Mode.SUBTRACT)
        return y.astype(dtype), np.dtype(dtype).type is np.float32, name.upper() if name else None

    options = [(Mode.ADD, np.float32, "a"), (Mode.SUBTRACT, np.float32, "a"), (Mode.ADD, np.dtype("i4"), None)]
    check(jit, f, lambda i: (grid(i), *options[i]))


def test_identity_of_outside_objects_is_guarded(jit):
    f, a, b = jit(lambda x, p, q: x + (p is q) + 2 * (p == q)), Base(1), Base(1)
    for p, q in [(a, b), (a, a), (b, a), (b, b)]:
        same(f(grid(0), p, q), grid(0) + 3 * (p is q))


@dataclasses.dataclass(frozen=True)
class State:
    value: np.ndarray
    steps: int = 0
    notes: list = dataclasses.field(default_factory=list)

    def advanced(self):
        return State(self.value * SCALE, self.steps + 1)


class Point(typing.NamedTuple):
    x: np.ndarray
    y: float = 1.0


class Segment(collections.namedtuple("Segment", "start stop")):
    def length(self):
        return (self.stop - self.start) * SCALE


def test_records_go_in_and_come_out(jit):
    def f(state, point, segment):
        _, stop = segment
        made = types.SimpleNamespace(total=Layer(stop)(segment.length()))
        return state.advanced().advanced(), point._replace(y=point.x + point.y), Point(stop), made, point

    check(jit, f, lambda i: (State(grid(i), i), Point(grid(i + 1), i / 2), Segment(grid(i + 2), grid(i + 3))))


def test_a_changing_float_never_retraces(jit):
    def f(x, rate, scalar):
        return x * math.exp(-rate) / (1 - rate**2) + scalar * np.sqrt(rate), sum([rate, 0.1, 0.2]), divmod(rate, 0.3)

    g = jit(f)
    for k in range(1, 20):
        args = grid(k, dtype="f4"), 1 / (k + 1), np.float32(k)
        same(g(*args), f(*args))
    assert g.stats().traces == 1


def test_a_branch_on_a_number_guards_only_its_outcome(jit):
    def f(x, rate, scalar):
        return x * rate if rate > 0.5 and scalar > 0 else x

    g = jit(f)
    for k in range(10):
        args = grid(k), k / 9, np.float64(k + 1)
        same(g(*args), f(*args))
    assert g.stats().traces == 2


def test_an_exponent_that_changes_becomes_a_run_time_value(jit):
    g, x = jit(lambda x, p: x**p), abs(grid(0))
    for p in (1.5, 1.25, 1.75, 3.5, 2.25):
        same(g(x, p), x**p)
    assert g.stats().traces == 2
    same(g(np.array([-np.inf] * 37), 0.5), np.full(37, np.nan))


def test_a_changing_int_becomes_a_run_time_value(jit):
    def f(cache, new, position, step):
        cache[position : position + 2] = new
        return cache[: position + 2].sum(0) / (1 - 0.5**step) + step, position + 2

    g, mine, theirs = jit(f), np.zeros((40, 3)), np.zeros((40, 3))
    for k in range(1, 30):
        same(g(mine, grid(k, (2, 3)), k, k), f(theirs, grid(k, (2, 3)), k, k))
    same(mine, theirs)
    assert g.stats().traces == 2


def test_slices_by_a_changing_int_clamp_as_python_does(jit):
    def f(x, k):
        return x[k:] + 1, x[:k:2] + 1, x[k::-1] + 1, np.roll(x, k)

    positions = [3, 4, 0, -1, -5, 11, 12, 30, -12, -13, 5]
    check(jit, f, lambda i: (grid(i, 12), positions[i]), calls=len(positions))


def test_products_of_sizes_do_not_overflow(jit):
    check(jit, lambda x, n: (x[:n] + 1, n * n * n * n), lambda i: (grid(i), [2, 3, 4, 2**30][i]), calls=4)


def test_many_batch_lengths_need_few_traces(jit):
    def f(x, labels):
        centred = x - x.mean(0)
        return centred[np.arange(len(x)), labels] / x.shape[0], np.sort(x[1:], 0).reshape(-1, 2)

    g = jit(f)
    for n in range(9, 509):
        args = grid(n, (n, 4)), np.arange(n) % 4
        same(g(*args), f(*args), atol=1e-12)
    assert g.stats().traces <= 3


def test_changing_strides_become_symbols(jit):
    g = jit(lambda x: x * 2)
    for width in range(10, 30):
        x = grid(width, (5, width))[::-1, :4]
        same(g(x), x * 2)
    assert g.stats().traces == 2


def test_written_arguments_must_be_writeable_and_apart(lenient_jit):
    def f(a, b):
        a += 1
        return a * b

    def make(i):
        base = grid(i, 20)
        frozen = np.broadcast_to(base[:10], 10)
        repeated = np.lib.stride_tricks.as_strided(base, (10,), (0,))
        return [base[:10], base[5:15], frozen, repeated, base[:10]][i], base[10:]

    check(lenient_jit, f, make, calls=5, raises={2: ValueError})


def test_an_error_in_unused_python_arithmetic_is_still_raised(lenient_jit):
    f = lenient_jit(lambda x, d: [1 / d, x + 1][1])
    assert [raised(f, grid(0), d) for d in (1.0, 0.0, 2.0)] == [None, ZeroDivisionError, None]


def test_a_trace_keeps_no_argument_alive():
    layer, x = Layer(grid(1)), grid(0)
    references = [weakref.ref(value) for value in (layer, layer.weight, x)]
    gc.disable()
    try:
        traced = trace(Layer.__call__, (layer, x), {}, History())
        del layer, x
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
    assert traced.graph.outputs


def test_class_that_gains_a_truth_value_or_an_abstract_base_is_noticed(jit):
    def script(decorate):
        class Flag:
            pass

        abstract, flag = abc.ABCMeta("Abstract", (), {}), Flag()
        f = decorate(lambda x: (x + 1 if flag else x - 1) * (2 + isinstance(flag, abstract)))
        yield f(grid(0))
        Flag.__len__ = lambda self: 0
        yield f(grid(0))
        abstract.register(Flag)
        yield f(grid(0))

    twice(jit, script)


def test_update_in_place_of_an_attribute_or_item_is_no_effect_of_its_own(jit):
    class Body:
        shared = np.zeros(37)

        def __init__(self):
            self.x, self.parts = grid(0), {"v": grid(1)}

    def step(body):
        body.x += body.parts["v"]
        body.parts["v"] *= 0.5

    got, want, f = Body(), Body(), jit(step)
    for _ in range(3):
        f(got), step(want)
    same(vars(got), vars(want))

    def shadow(body):
        body.shared += 1

    with pytest.raises(fuse.FallbackError, match="assigns to the attribute shared"):
        jit(shadow)(got)
