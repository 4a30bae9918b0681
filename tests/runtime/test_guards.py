import operator
import pickle
import random
import types

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from fuse.codegen.builder import F64
from fuse.ir.call import Apply, Binds, Disjoint, Equals, HasType, Held, Holds, Is, IsArray, Size
from fuse.ir.index import Symbol, evaluate, maximum, minimum
from fuse.runtime.dispatcher import MISSED
from tests.runtime.handmade import N, Recorder, X, Y, holds, packed, run, variant

M, S, T = (Symbol(name, 3).expr for name in "mst")


def test_is_compares_identity():
    a, b = [], []
    assert holds([Is(X, Y)], a, a) and not holds([Is(X, Y)], a, b)
    assert holds([Is(X, Y, False)], a, b) and not holds([Is(X, Y, False)], a, a)
    assert holds([Is(X, Held(a))], a) and not holds([Is(X, Held(a))], b)


def test_has_type_refuses_a_subclass():
    assert holds([HasType(X, float)], 1.0)
    assert not holds([HasType(X, float)], np.float64(1))


def test_equals_tells_types_and_bits_apart():
    values = [1, True, 1.0, 0.0, -0.0, float("nan"), 0j, complex(0, -0.0), 2**70, "ab", "ac", b"ab", None, F64]
    values += [np.int8(1), np.float32(0.0), np.float32(-0.0), np.float64(0), np.float16("nan"), np.True_, slice(1, 2)]
    values += [(), (1, 0.0), (True, 0.0), (1, -0.0), (1, 0.0, 2), (1, ("ab",))]
    for j, value in enumerate(values):
        function = Recorder(variant([Equals(X, value)], Held(True)), 1)
        for k, other in enumerate(values):
            assert (function(pickle.loads(pickle.dumps(other))) is True) == (j == k), (value, other)


def test_is_array_checks_type_and_layout():
    guards, x = [IsArray(X, F64, (2, 3), (3, 1))], np.zeros((2, 3))
    assert holds(guards, x) and holds(guards, pickle.loads(pickle.dumps(x)))
    unaligned = np.zeros(49, np.uint8)[1:].view(F64).reshape(2, 3)
    others = [x.astype("f4"), x.astype("i8"), x.astype(">f8"), x.T, np.asfortranarray(x), x[None], x[:1], unaligned]
    for other in [*others, x.view(np.recarray), x.tolist(), None]:
        assert not holds(guards, other)


@pytest.mark.parametrize("required", [None, True, False])
@pytest.mark.parametrize("writeable", [True, False])
def test_is_array_checks_writeability_when_asked(required, writeable):
    x = np.zeros(2)
    x.flags.writeable = writeable
    assert holds([IsArray(X, F64, (2,), (1,), required)], x) == (required in (None, writeable))


def test_strides_that_are_never_taken_are_not_checked():
    guards = [IsArray(X, F64, (N, M), (M, 1))]
    assert holds(guards, np.zeros((4, 9))[:1, :3]) and holds(guards, np.zeros((4, 9))[:0, ::2])
    assert not holds(guards, np.zeros((4, 9))[:2, :3])
    assert holds([IsArray(X, F64, (N,), (Symbol("wide", 5, least=5).expr,))], np.zeros(4)[::-1][:1])


def test_lengths_and_strides_bind_symbols():
    sizes = variant([IsArray(X, F64, (N, M), (-S, T))], packed(*map(Size, (N, M, S, T))))
    assert run(sizes, np.zeros((4, 10))[::-1, ::2]) == (4, 5, 10, 2)
    uneven = as_strided(np.zeros(99), (4, 5), (-84, 16))
    for other in (np.zeros((4, 10)), np.zeros(4), np.float64(1), "text", uneven):
        assert run(sizes, other) is MISSED


def test_a_bound_symbol_is_compared():
    guards = [IsArray(X, F64, (N,), (1,)), IsArray(Y, F64, (N, 2 * N), (2 * N, 1))]
    assert holds(guards, np.zeros(3), np.zeros((3, 6)))
    assert not holds(guards, np.zeros(3), np.zeros((4, 8))) and not holds(guards, np.zeros(3), np.zeros((3, 7)))


def test_a_length_below_the_least_fails():
    guards = [IsArray(X, F64, (Symbol("n", 8, least=2).expr,), (1,))]
    assert [holds(guards, np.zeros(n)) for n in range(4)] == [False, False, True, True]


def test_binds_takes_ints_in_range():
    symbol = Symbol("k", 5, least=2)
    echo = variant([Binds(X, symbol)], Size(symbol.expr))
    assert [run(echo, k) for k in (2, 2**31)] == [2, 2**31]
    for other in (1, -1, 2**31 + 1, 2**80, True, 3.0, np.int64(3)):
        assert run(echo, other) is MISSED
    assert holds([Binds(X, symbol), Binds(Y, symbol)], 3, 3) and not holds([Binds(X, symbol), Binds(Y, symbol)], 3, 4)


BOUND = [Binds(X, *N.atoms), Binds(Y, *M.atoms)]


def test_holds_tests_the_sign():
    assert [holds([*BOUND, Holds(N - M)], 3, m) for m in (2, 3, 4)] == [True, True, False]


def test_sizes_are_evaluated_as_in_python():
    sizes = [N * M * 3 - N + 7, (N - 20) // 3, (N - 2 * M) // M, N % 4, maximum(N, M) * N, minimum(N * N, M + 9) // 2]
    function, rng = Recorder(variant(BOUND, packed(*map(Size, sizes)))), random.Random(0)
    for _ in range(300):
        values = {"n": rng.randrange(30), "m": rng.randrange(30)}
        expected = tuple(evaluate(size, lambda symbol, _, values=values: values[symbol.name]) for size in sizes)
        assert function(values["n"], values["m"]) == expected


def test_a_guard_that_overflows_fails():
    assert not holds([*BOUND, Holds(N * N * M * M)], 2**30, 2**30)


def test_an_unbound_symbol_is_an_error():
    with pytest.raises(ValueError, match="no guard binds n"):
        variant([Holds(N - 1)], Held(None))


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
def test_disjoint_agrees_with_numpy(signs):
    guards = [IsArray(X, F64, (N,), (S * signs[0],)), IsArray(Y, F64, (M,), (T * signs[1],)), Disjoint(X, Y)]
    function, rng, memory = Recorder(variant(guards, Held(True))), random.Random(1), np.zeros(16)
    for _ in range(500):
        a, b = (memory[rng.randrange(16) : rng.randrange(17) : rng.randint(1, 3)][::sign] for sign in signs)
        assert (function(a, b) is True) == (not np.may_share_memory(a, b))


def test_sources_read_current_state():
    config = types.SimpleNamespace(layers=[{"gain": 1}])
    layer = Apply(operator.getitem, (Apply(getattr, (Held(config), Held("layers"))), Held(0)))
    function = Recorder(variant([Equals(Apply(operator.getitem, (layer, Held("gain"))), 1)], layer), 0)
    assert function() is config.layers[0]
    for layers in ([{"gain": 2}], [{}], [], None):
        config.layers = layers
        assert function() is MISSED


def test_an_apply_is_evaluated_once_and_only_when_reached():
    seen = []
    read = Apply(lambda x: seen.append(x) or x, (X,))
    function = Recorder(variant([HasType(X, int), Equals(read, 5)], packed(read, read)), 1)
    assert (function(5), function("no"), seen) == ((5, 5), MISSED, [5])


def test_a_long_chain_of_applies():
    total = X
    for _ in range(5000):
        total = Apply(operator.add, (total, Held(1)))
    assert run(variant([], total), 1000) == 6000


def test_only_ordinary_exceptions_mean_a_miss():
    def throw(error):
        raise error

    guards = [Is(Apply(throw, (X,)), Held(None))]
    assert not holds(guards, ValueError())
    with pytest.raises(KeyboardInterrupt):
        holds(guards, KeyboardInterrupt())
    with pytest.raises(ValueError):
        run(variant([], Apply(throw, (X,))), ValueError())
