"""Index expressions keep their values through simplification, and nothing false is proved about them."""

import random

import numpy as np
import pytest

from fuse.ir.builder import unravel
from fuse.ir.index import (
    Axis,
    Counter,
    Symbol,
    bounds,
    clamp,
    dense_strides,
    dot,
    find_cut,
    greatest,
    is_multiple,
    is_nonnegative,
    maximum,
    piecewise,
    positions,
    product,
)
from fuse.ir.interpret_graph import concrete, index_values
from fuse.ir.overflow import compose_within

S, T = Symbol("s", 20, 2).expr, Symbol("t", 30, 3).expr
K = Counter("k", S, 0).expr

OPERATIONS = [
    (lambda a, b, c, d: a + b, None),
    (lambda a, b, c, d: a - b, None),
    (lambda a, b, c, d: a * d + b, None),
    (lambda a, b, c, d: a // d, None),
    (lambda a, b, c, d: a % d, None),
    (lambda a, b, c, d: piecewise(a, b, c), lambda a, b, c, d: np.where(a >= 0, b, c)),
    (lambda a, b, c, d: clamp(a, d), lambda a, b, c, d: np.clip(a, 0, d - 1)),
    (lambda a, b, c, d: maximum(a, b), lambda a, b, c, d: np.maximum(a, b)),
]


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_keep_their_values_and_bounds(seed):
    r = random.Random(seed)
    for _ in range(300):
        symbols = {"s": r.randint(2, 6), "t": r.randint(3, 7)}
        symbols["k"] = r.randrange(symbols["s"])
        shape = tuple(r.choice([S, T, 3, 4, 6, S * 2, T - 1, S * T, S - K]) for _ in range(2))
        box = concrete(shape, symbols)
        pool = [(e, index_values(e, box, symbols)) for e in (*positions(shape), S, T, K, 1, 2, -3)]
        for _ in range(6):
            operands, values = zip(*r.choices(pool, k=3))
            divisor = r.choice([2, 3, 4, 6, S, T, T - 1, S * T, 2 * S])
            symbolic, numeric = r.choice(OPERATIONS)
            index, want = symbolic(*operands, divisor), (numeric or symbolic)(*values, *concrete([divisor], symbols))
            assert (index_values(index, box, symbols) == want).all(), index
            low, high = concrete(bounds(index), symbols) if bounds(index) else (want.min(), want.max())
            assert low <= want.min() <= want.max() <= high, index
            assert want.min() >= 0 or not is_nonnegative(index), index
            assert not (want % 2).any() or not is_multiple(index, 2), index
            pool.append((index, want))


@pytest.mark.parametrize("shape", [(6, 5, 4), (S, T, 4), (S - 1, T - 2, 3)])
def test_reshape_leaves_no_division_in_an_address(shape):
    (flat,) = positions((product(shape),))
    index = unravel(flat, shape)
    assert dot(index, dense_strides(shape)) == flat
    assert [bounds(part) for part in index] == [(0, length - 1) for length in shape]
    assert unravel(dot(positions(shape), dense_strides(shape)), shape) == positions(shape)


def test_cut_is_where_a_condition_changes_inside_the_axis():
    axis = Axis(0, S + 10)
    assert [find_cut(axis, [test]) for test in (axis.expr - 3, S - axis.expr, axis.expr + 1)] == [3, S + 1, None]


def test_counter_is_bounded_by_its_trips():
    assert is_nonnegative(S - K - 1)
    assert not is_nonnegative(S - K - 2)
    assert (greatest(S - K), greatest(K + 2)) == (S, S + 1)


@pytest.mark.parametrize(("half", "symbols"), [(512, {}), (2**20, {}), (S, {"s": 2**17})])
def test_composition_stops_before_64_bits_would_give_another_answer(half, symbols):
    (i,) = index = positions((2 * half,))
    shuffle, (length,) = (i % 2 * half + i // 2,), concrete((2 * half,), symbols)
    expected, count = np.arange(length), 0
    while (index := compose_within(shuffle, index, (2 * half,))) is not None:
        expected, count = expected % 2 * (length // 2) + expected // 2, count + 1
        np.testing.assert_array_equal(index_values(index[0], (length,), symbols), expected)
    assert count >= 1
