"""An element that the function drops adds exactly 0 to every derivative, whatever was computed for it."""

import numpy as np
import pytest

import fuse
from fuse.ir.builder import GraphBuilder
from fuse.ir.graph import Map, ancestors
from fuse.ir.interpret_graph import evaluate_node
from fuse.transforms import matrices
from tests.transforms.differences import check_gradient, normal, scalar
from tests.transforms.test_rules import F8, gradients

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

KEPT = np.array([False, False, True, True, False, True])
X = np.array([-1.0, 0.0, 4.0, 0.25, np.nan, 9.0])


def hessian(f):
    return lambda x, *rest: fuse.vmap(fuse.vjp(lambda x: fuse.grad(f)(x, *rest), x)[1])(np.eye(len(x)))[0]


def test_elements_that_a_mask_drops_have_no_slope():
    assert fuse.grad(lambda x: np.log(x[x > 0]).sum())(np.array([0.0, 1, 2])).tolist() == [0, 1, 0.5]
    observed = np.array([np.nan, 1, 3])
    assert fuse.grad(lambda w: (w[0] * observed[~np.isnan(observed)]).sum())(np.ones(1)).tolist() == [4]
    assert fuse.grad(lambda x: np.nanvar(x))(observed).tolist() == [0, -1, 1]


def test_side_of_a_where_that_is_not_taken_has_no_slope():
    gradient = fuse.grad(lambda x: np.where(x > 0, np.sqrt(x), 0).sum())
    assert gradient(np.array([-1.0, 0, 4])).tolist() == [0, 0, 0.25]


def masked_store(y):
    y[~KEPT] = 0
    return y.sum()


def overwritten(y):
    y[:2], y[4] = 1, 1
    return y.sum()


def stored_twice(y):
    z = np.zeros(3)
    z[np.array([0, 1, 0, 1, 2, 2])] = y
    return z.sum()


def in_a_loop(y):
    total = 0.0
    for k in range(len(y)):
        total = total + np.where(KEPT[k], y[k], 0)
    return total


DROPS = {
    "where": lambda y: np.where(KEPT, y, 0).sum(),
    "select": lambda y: np.select([~KEPT], [0.0], y).sum(),
    "mask": lambda y: y[KEPT].sum(),
    "sum where": lambda y: y.sum(where=KEPT),
    "ufunc where": lambda y: np.multiply(y, 1, out=np.zeros(6), where=KEPT).sum(),
    "slices": lambda y: y[2:4].sum() + y[5],
    "long slice": lambda y: y[2:][np.array([0, 1, 3])].sum(),
    "gather": lambda y: y[np.array([5, 2, 3])].sum(),
    "join": lambda y: np.concatenate([y, y])[np.array([11, 2, 9])].sum(),
    "broadcast": lambda y: np.where(KEPT, y * np.full((4, 1), 0.25), 0).sum(),
    "fold": lambda y: np.stack([y, y]).mean(0)[KEPT].sum(),
    "nansum": lambda y: np.nansum(np.where(np.isinf(y), np.nan, y)),
    "fmax": lambda y: np.fmax(y, -100).sum(),
    "masked store": masked_store,
    "overwritten": overwritten,
    "stored twice": stored_twice,
    "unrolled loop": in_a_loop,
}


def awkward(x):
    return np.log(x) + x * np.sqrt(x) + x**1.5


@pytest.mark.parametrize("name", DROPS)
def test_dropped_element_adds_nothing_to_first_and_second_derivatives(name):
    def f(x):
        return DROPS[name](awkward(x))

    np.testing.assert_allclose(fuse.grad(f)(X), np.where(KEPT, 1 / X + 3 * X**0.5, 0), 1e-14)
    np.testing.assert_allclose(hessian(f)(X), np.diag(np.where(KEPT, 1.5 / X**0.5 - 1 / X**2, 0)), 1e-14)


def rooted_in_a_loop(x):
    for _ in range(len(x)):
        x = np.sqrt(x) * x
    return x


ROWS = {
    "var": lambda a: a.var(1),
    "std": lambda a: a.std(1),
    "prod": lambda a: a.prod(1),
    "max": lambda a: np.sin(a).max(1),
    "cumprod": lambda a: a.cumprod(1),
    "logaddexp scan": lambda a: np.logaddexp.accumulate(a, 1),
    "softmax": lambda a: np.exp(a) / np.exp(a).sum(1, keepdims=True),
    "sort": lambda a: np.sort(a * a),
    "unrolled loop": lambda a: rooted_in_a_loop(a.T).T,
    "vmap": lambda a: fuse.vmap(lambda row: np.sin(row @ row))(a),
    **{
        name: lambda a, name=name: getattr(np.linalg, name)(a.reshape(-1, 2, 2) + 3 * np.eye(2))
        for name in ("det", "inv")
    },
    "slogdet": lambda a: np.linalg.slogdet(a.reshape(-1, 2, 2))[1],
    "solve": lambda a: np.linalg.solve(a.reshape(-1, 2, 2) + 3 * np.eye(2), a[:, :2, None]),
}


@pytest.mark.parametrize("name", ROWS)
def test_dropped_row_adds_nothing_through_a_fold_or_a_loop(name):
    a = 1 + normal(3, 4) / 8
    a[0, 1] = np.nan
    want = fuse.grad(lambda a: np.sin(ROWS[name](a)).sum())(a[1:])
    found = fuse.grad(lambda a: np.sin(ROWS[name](a)[1:]).sum())(a)
    np.testing.assert_allclose(found, [np.zeros(4), *want], 1e-11, equal_nan=False)


def test_choices_drop_what_they_do_not_choose():
    x = np.array([0.0, 4])
    for f in (
        lambda x: np.maximum(np.log(x), -1).sum(),
        lambda x: np.clip(np.log(x), -1, 9).sum(),
        lambda x: np.log(x).max(),
        lambda x: np.maximum.accumulate(np.log(x))[-1],
        lambda x: (np.sqrt(x) * (x > 0)).sum(),
        lambda x: np.sqrt(x * (x > 0)).sum(),
    ):
        assert fuse.grad(f)(x).tolist() == [0, 0.25]


def test_tail_of_a_scan_is_dropped():
    assert fuse.grad(lambda x: x.cumprod()[1])(np.array([2, 3, np.nan, np.inf])).tolist() == [3, 2, 0, 0]


def test_dropped_singular_matrix_does_not_raise():
    found = fuse.grad(lambda a: np.linalg.slogdet(a)[1][1])(np.stack([np.ones((2, 2)), 2 * np.eye(2)]))
    np.testing.assert_array_equal(found, [np.zeros((2, 2)), np.eye(2) / 2])


def spoilt(rows, columns):
    data, kept = normal(rows, columns) / columns, np.arange(rows) % 3 > 0
    data[0], data[3, 1] = np.nan, np.inf
    return data, kept


def masked_fit(w, data, kept):
    return np.where(kept, np.sin(data @ w).T, 0).sum()


@pytest.mark.parametrize("shape", [(3,), (3, 4), (1100, 1000)], ids=["vector", "matrix", "BLAS"])
def test_dropped_rows_add_nothing_to_a_product(shape):
    w, (data, kept), gradient = normal(*shape), spoilt(9, shape[0]), fuse.grad(masked_fit)
    want = data[kept].T @ np.cos(data[kept] @ w)
    np.testing.assert_allclose(gradient(w, data, kept), want, 1e-10, 1e-14, equal_nan=False)
    data[1, 2] = np.nan
    found = fuse.grad(lambda w, data, kept: np.where(kept, (data @ w).T, 0).sum())(w, data, kept)
    assert np.isnan(found[2]).all()


def test_dropped_rows_add_nothing_to_batched_and_second_derivatives_of_a_product():
    w, (data, kept) = normal(2, 3), spoilt(9, 3)
    rows = data[kept]
    found = fuse.vmap(fuse.grad(masked_fit), (0, None, None))(w, data, kept)
    np.testing.assert_allclose(found, np.cos(w @ rows.T) @ rows, 1e-12)
    np.testing.assert_allclose(hessian(masked_fit)(w[0], data, kept), -rows.T * np.sin(rows @ w[0]) @ rows, 1e-12)


@pytest.mark.parametrize("place", [0, 1])
def test_product_by_blas_leaves_out_exactly_the_dropped_terms(place):
    b, random = GraphBuilder(), np.random.default_rng(place)
    pair = [
        random.choice([0, 0, 1, -2], (20, 20)) * 1.0,
        random.choice([*range(60), np.inf, -np.inf, np.nan], (20, 20)),
    ]
    left, right = pair[::-1] if place else pair
    terms = np.where([left[:, :, None], right][place] == 0, 0, left[:, :, None] * right)
    extern = matrices.matmul(b, b.constant(left), b.constant(right), place).args[0]
    np.testing.assert_array_equal(evaluate_node(extern, [left, right], (), {})[0], terms.sum(1))


def test_zero_in_a_given_cotangent_drops_its_element():
    assert fuse.vjp(lambda x: np.sqrt(x), np.array([0.0, 4]))[1](np.array([0.0, 1]))[0].tolist() == [0, 0.25]


def test_element_that_is_kept_keeps_a_slope_that_is_not_finite():
    found = fuse.grad(lambda x: np.where(x < 1, np.sqrt(x), 0).sum())(np.array([-1.0, 0, 4]))
    np.testing.assert_array_equal(found, [np.nan, np.inf, 0])


def last_overwritten(y):
    y[2] = 0
    return y


@pytest.mark.parametrize(
    "kept",
    [
        lambda y: y,
        lambda y: y[:2],
        lambda y: y[0],
        lambda y: y[np.array([1, 0, 0])],
        lambda y: np.where(np.eye(3) > 0, y, 0),
        last_overwritten,
    ],
)
def test_cotangent_that_happens_to_be_zero_does_not_hide_an_infinite_slope(kept):
    assert np.isnan(fuse.grad(lambda x: (kept(np.cbrt(x)) ** 3).sum())(np.array([0.0, 1, 2]))[0])


def test_cotangent_that_happens_to_be_zero_has_a_derivative():
    found = hessian(lambda x: np.where(x < 1, np.sin(x) ** 2, 0).sum())(np.array([0.0, 2]))
    assert found.tolist() == [[2, 0], [0, 0]]


def test_square_of_a_norm_is_smooth_at_zero():
    check_gradient(lambda x: np.linalg.norm(x) ** 2 + x.std() ** 2 + x.sum(), np.zeros(3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", [1.5, 3, 4, 7])
def test_square_of_any_norm_is_smooth_at_zero(order, dtype):
    assert fuse.grad(lambda x: np.linalg.norm(x, order) ** 2)(np.zeros(2, dtype)).tolist() == [0, 0]


def test_square_of_a_deviation_that_skips_elements_is_smooth_at_zero():
    for f in (lambda x: np.nanstd(x) ** 2, lambda x: np.std(x, where=x > 0) ** 2):
        assert fuse.grad(f)(np.array([1, 1, np.nan])).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: 2 * (x > 0) * np.sqrt(x), 0.5),
        (lambda x: np.sqrt(x) * (1 - (x == 0)), 0.25),
        (lambda x: np.where(x > 0, 2.0, 0) * np.sqrt(x), 0.5),
        (lambda x: x * (x > 0) / 2 * np.sqrt(x), 1.5),
        (lambda x: (2 * (x > 0))[None] * np.sqrt(x + np.zeros((3, 1))), 1.5),
    ],
)
def test_mask_drops_elements_after_arithmetic(f, slope):
    assert fuse.grad(lambda x: f(x).sum())(np.array([0.0, 4])).tolist() == [0, slope]


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda x: x * np.tanh(np.log1p(np.exp(x))), np.float32(100), 1),
        (lambda x: x * np.tanh(np.log1p(np.exp(x))), 800.0, 1),
        (lambda x: x * np.tanh(np.log(1 + np.exp(x))), 800.0, 1),
        (lambda x: 1 / (1 + 2 / np.exp(x)), -800.0, 0),
        (lambda x: 1 / (1 + 2 / 10**x), -800.0, 0),
        (lambda x: np.exp(-1 / x**2), 1e-200, 0),
        (lambda x: np.exp(-1 / x**4), 0.0, 0),
        (lambda x: np.exp(-(x**-2)), 1e-200, 0),
        (lambda x: 1 / (1 + x ** (x - 3)), 0.0, 0),
        (lambda x: 1 / (1 + x * x) ** 2, 1e200, 0),
        (lambda x: 1 / (1 + x * x * x), 1e200, 0),
    ],
)
def test_infinity_that_is_flattened_adds_nothing(f, x, slope):
    assert fuse.grad(lambda x: f(x).sum())(np.array([x])).tolist() == [slope]


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: 1 / np.log1p(np.exp(x)), 800.0),
        (lambda x: 1 / (1 + 1 / x), 0.0),
        (lambda x: 1 / (1 + 1 / np.expm1(x)), 0.0),
        (lambda x: np.tanh(1 / (1 + 1 / x)), 0.0),
        (lambda x: np.exp(-np.log(1 / x)), 0.0),
        (lambda x: np.exp(np.log(np.sinh(x))), 0.0),
        (lambda x: np.tanh(np.cbrt(x / (1 + x)) ** 3), 0.0),
    ],
)
def test_infinity_that_is_not_flattened_enough_does_not_pass_for_a_slope_of_zero(f, x):
    assert np.isnan(fuse.grad(lambda x: f(x).sum())(np.array([x]))).all()


def test_masked_logit_adds_nothing_to_the_slope_of_a_temperature():
    found = fuse.grad(lambda x: np.exp(x[0] * np.where([False, True], x, -np.inf)).sum())(np.ones(2))
    np.testing.assert_allclose(found, [np.e, np.e], 1e-15)


@pytest.mark.parametrize("scaled", [np.multiply, np.divide])
@pytest.mark.parametrize(
    "masked", [lambda x: np.where(KEPT, x, -np.inf), lambda x: x + np.where(KEPT, 0, -np.inf)], ids=["where", "sum"]
)
def test_masked_softmax_has_a_slope_in_its_temperature(masked, scaled):
    def f(x):
        logits = scaled(masked(x), x[0])
        weights = np.exp(logits - logits.max())
        return (weights / weights.sum() * np.arange(6)).sum() + np.logaddexp.accumulate(logits)[-1]

    check_gradient(f, np.linspace(0.5, 2, 6))


def test_function_that_drops_nothing_has_no_guards():
    b = GraphBuilder()
    x = b.input(0, F8, (5,))
    result = b.reduce("add", b.map("multiply", [b.map("sqrt", [x]), b.map("exp", [b.map("sin", [x])])]), [0])
    nodes = ancestors(gradients(b, result, b.constant(1, F8), [x]))
    assert "where" not in {node.op for node in nodes if isinstance(node, Map)}


def filtered(w, observed):
    """The state and the parameter both meet each observation, and a NaN is a gap."""
    state = w[1]
    for k in range(len(observed)):
        state = np.where(np.isnan(observed[k]), state, np.sin(state * observed[k] + w[0] * observed[k]))
    return state


def dropped_after(w, observed):
    y = w[0] * observed
    for _ in range(len(observed)):
        y = np.sin(y) * w[1]
    return np.nansum(y)


def dropped_inside(w, observed):
    y, total = np.sin(w[0] * observed), w[1]
    for k in range(len(observed)):
        total = total + np.where(np.isnan(observed[k]), 0, y[k] * w[1])
    return total


@pytest.mark.parametrize("f", [filtered, dropped_after, dropped_inside])
def test_dropped_element_adds_nothing_through_a_loop_that_stays_a_loop(f):
    w, observed = np.array([0.3, 1.2]), np.where(np.arange(100) % 7, normal(100), np.nan)
    first = fuse.grad(lambda w: f(w, observed))
    differentiated = check_gradient(lambda w: f(w, observed), w)
    assert "repeat" in differentiated.explain().format_graph()
    check_gradient(scalar(first), w)
