"""Gradients through loops, branches on values and effects, and the errors for what has none."""

import logging
import math
import random

import numpy as np
import pytest
import scipy.special

import fuse
from tests.transforms.differences import check_gradient, normal


def heat(u, rate):
    for step in range(1000):
        u[1:-1] += 0.1 * np.tanh(rate) * (u[2:] - 2 * u[1:-1] + u[:-2]) + 1e-3 * np.sin(u[1:-1] + step)
    return (u * u).sum()


def history(start, forcing):
    u = np.zeros((len(forcing) + 1, len(start)))
    u[0] = start
    for t in range(len(forcing)):
        u[t + 1] = np.tanh(np.roll(u[t], 1) * forcing[t])
    return u.sum()


def nested(x, w):
    total = 0.0
    for i in range(20):
        for j in range(i + 1):
            x = np.sin(x + w[i] * w[j])
        total = total + (x[: i + 2] ** 2).sum()
    return total


def swaps(a, b):
    for _ in range(41):
        a, b = b, np.sin(a) + 0.5 * b
    return a.sum()


LOOPS = {heat: [(30,), ()], history: [(6,), (50, 6)], nested: [(24,), (20,)], swaps: [(5,), (5,)]}


@pytest.mark.parametrize("f", LOOPS)
def test_rolled_loop_has_a_rolled_gradient(f):
    differentiated = check_gradient(f, *(normal(*shape, seed=k) for k, shape in enumerate(LOOPS[f])))
    assert "repeat" in differentiated.explain().format_graph()


def test_loop_that_fills_rows_records_rows_only():
    explanation = fuse.grad(history, (0, 1)).explain(normal(6), normal(500, 6))
    assert max(array.nbytes for array in explanation.temporaries) <= 501 * 6 * 8


def test_loop_has_second_derivatives_and_batches():
    gradient = fuse.grad(swaps)
    check_gradient(lambda a, b: (gradient(a, b) ** 2).sum(), normal(5), normal(5, seed=1))
    rows, b = normal(3, 5), normal(5)
    np.testing.assert_allclose(fuse.vmap(gradient, (0, None))(rows, b), [gradient(a, b) for a in rows], 1e-12)


def test_trip_count_and_lengths_become_symbolic():
    differentiated = fuse.value_and_grad(history, (0, 1))
    for n in (20, 30, 41, 52):
        check_gradient(history, normal(n - 10), normal(n, n - 10), differentiated=differentiated)
    assert differentiated.stats().traces == 2


def branches(x):
    if x.sum() > 0:
        return (x**2).sum()
    return np.sin(x).sum() if float(x[0]) < -1 else x[int(abs(x[1]))] * x[0]


def test_each_path_is_compiled_once():
    differentiated = fuse.value_and_grad(branches, [0])
    for shift in (0, 0.01, 0.02):
        for x in ([1.0, 2, 3], [-3.0, 1, -1], [-0.5, -2.2, -1], [-0.5, -1.2, -1]):
            check_gradient(branches, np.array(x) + shift, differentiated=differentiated)
    assert differentiated.stats().traces == 4


def root(a):
    x = a
    while abs(x * x - a) > 1e-12 * a:
        x = (x + a / x) / 2
    return x


def test_while_loop_is_right_after_the_traces_run_out(monkeypatch):
    monkeypatch.setattr("fuse.jitted.FREE_TRACES", 2)
    gradient = fuse.grad(root)
    for a in (2.0, 100.0, 1e4, 1e6, 2.1):
        assert gradient(a) == pytest.approx(0.5 / a**0.5, rel=1e-9)
    assert gradient.stats().traces == 2


def test_branching_gradient_works_inside_jit_and_vmap():
    rows = np.array([[1.0, 2, 3], [-3, 1, -1]])
    gradient, want = fuse.grad(branches), [2 * rows[0], np.cos(rows[1])]
    step = fuse.jit(lambda x: gradient(x * 1) * 2)
    np.testing.assert_allclose([step(row) / 2 for row in rows], want)
    np.testing.assert_allclose(fuse.vmap(gradient)(rows), want)
    np.testing.assert_allclose(fuse.grad(lambda x: fuse.vmap(branches)(x).sum())(rows), want)


def test_effects_happen_once_in_each_call(capsys, caplog):
    rng, twin, seen = np.random.default_rng(0), np.random.default_rng(0), []

    def noisy(x):
        order = np.arange(4)
        rng.shuffle(order)
        loss = (x * rng.normal(size=4) * order).sum()
        print(f"loss {loss:.3f}", "%.1f" % loss)  # noqa: UP031
        logging.getLogger(__name__).warning("at %s", loss)
        seen.append(loss)
        return seen[-1]

    differentiated = fuse.value_and_grad(noisy)
    for count in (1, 2, 3):
        value, gradient = differentiated(normal(4))
        np.testing.assert_allclose(gradient, twin.permutation(4) * twin.normal(size=4))
        assert capsys.readouterr().out == f"loss {value:.3f} {value:.1f}\n"
        assert (len(seen), len(caplog.records), seen[-1]) == (count, count, value)


def test_foreign_code_may_see_values_that_are_not_differentiated():
    def f(x, data):
        items = [0, 1, 2]
        random.Random(1).shuffle(items)
        picked = x[x > 0]
        return picked[0] * len(picked) + (x * scipy.special.gamma(data)).sum() + x[items[0]] * len(np.unique(data))

    data = np.array([1.0, 3, 3])
    check_gradient(lambda x: f(x, data), np.array([-1.0, 2, 3]), is_compiled=False)


@pytest.mark.parametrize("prints", [False, True])
def test_writes_to_other_arguments_happen_once(prints):
    def f(x, total):
        total += x
        if prints:
            print(total[0])
        return (total * total).sum()

    total = np.ones(3)
    assert fuse.grad(f)(np.ones(3), total).tolist() == [4, 4, 4]
    assert total.tolist() == [2, 2, 2]


KEPT = []


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: scipy.special.gamma(x).sum(), "gamma"),
        (lambda x: scipy.special.logsumexp(x), "logsumexp"),
        (lambda x: math.fsum(x), "value of an array"),
        (lambda x: KEPT.append(x) or np.unique(KEPT).sum(), "unique"),
        (lambda x: np.percentile(x, 30), "percentile"),
        (lambda x: np.unique(x).sum(), "unique"),
        (lambda x: abs(x * 1j).sum(), "complex"),
        (lambda x: (x.view(np.int64) + 1).view(float).sum(), "another dtype"),
        (lambda x: x, "one real float"),
        (lambda x: x.argmax(), "one real float"),
    ],
)
def test_error_names_the_line(f, words):
    with pytest.raises(fuse.TransformError, match=words) as error:
        fuse.grad(f)(np.array([1.0, 2, 3]))
    assert error.value.line == (__file__, f.__code__.co_firstlineno)


def test_numba_function_is_not_differentiated():
    twice = pytest.importorskip("numba").vectorize(["f8(f8)"])(lambda x: 2 * x)
    with pytest.raises(fuse.TransformError, match="test_control_flow"):
        fuse.grad(lambda x: twice(x).sum())(np.ones(3))


def test_users_errors_keep_their_type():
    def f(x, index):
        if x[0] < 0:
            raise KeyError("negative")
        return x[index].sum()

    gradient = fuse.grad(f)
    assert gradient(np.ones(2), np.array([1, 1])).tolist() == [0, 2]
    with pytest.raises(IndexError):
        gradient(np.ones(2), np.array([1, 2]))
    with pytest.raises(KeyError):
        gradient(-np.ones(2), np.array([1, 1]))
    with pytest.raises(ValueError, match="broadcast"):
        fuse.grad(lambda x: (x + np.ones(3)).sum())(np.ones(2))
    with pytest.raises(np.linalg.LinAlgError):
        fuse.grad(lambda x: np.linalg.inv(x).sum())(np.zeros((2, 2)))
