"""Each rule gives the true slope, as mpmath finds it, at extreme and awkward points."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import fuse
from fuse.ir import ops
from fuse.ir.builder import GraphBuilder
from fuse.transforms.scalars import RULES
from tests.transforms.differences import check_gradient, normal, scalar
from tests.transforms.test_rules import gradients, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ULPS = 8
DTYPES = [np.dtype("f4"), np.dtype("f8")]


def logistic(x):
    return 1 / (1 + mp.exp(-x))


def bell(x):
    return mp.exp(-x * x) / mp.sqrt(mp.pi)


def share(a, b):
    return (1 + mp.sign(a - b)) / 2


def side(x):
    return 1 if x >= 0 else -1


SLOPES = {
    **dict.fromkeys(["copy", "cast", "conjugate", "real"], lambda x: [1]),
    **dict.fromkeys(["floor", "ceil", "trunc", "rint", "sign", "spacing", "imag"], lambda x: [0]),
    "add": lambda a, b: [1, 1],
    "subtract": lambda a, b: [1, -1],
    "multiply": lambda a, b: [b, a],
    "divide": lambda a, b: [1 / b, -a / b**2],
    "negative": lambda x: [-1],
    "absolute": lambda x: [side(x)],
    "copysign": lambda a, b: [side(a) * side(b), 0],
    "maximum": lambda a, b: [share(a, b), share(b, a)],
    "minimum": lambda a, b: [share(b, a), share(a, b)],
    "fmax": lambda a, b: [a > b, a <= b],
    "fmin": lambda a, b: [a < b, a >= b],
    "floor_divide": lambda a, b: [0, 0],
    "remainder": lambda a, b: [1, -mp.floor(a / b)],
    "fmod": lambda a, b: [1, -int(a / b)],
    "nextafter": lambda a, b: [1, 0],
    "mantissa": lambda x: [mp.ldexp(1, -mp.frexp(x)[1])],
    "sqrt": lambda x: [0.5 / mp.sqrt(x)],
    "cbrt": lambda x: [1 / (3 * mp.cbrt(x * x))],
    "power": lambda x, p: [p * x**p / x, x**p * mp.log(x)],
    "hypot": lambda a, b: [a / mp.hypot(a, b), b / mp.hypot(a, b)],
    "exp": lambda x: [mp.exp(x)],
    "exp2": lambda x: [2**x * mp.ln2],
    "expm1": lambda x: [mp.exp(x)],
    "log": lambda x: [1 / x],
    "log2": lambda x: [1 / (x * mp.ln2)],
    "log10": lambda x: [1 / (x * mp.ln10)],
    "log1p": lambda x: [1 / (1 + x)],
    "logaddexp": lambda a, b: [logistic(a - b), logistic(b - a)],
    "logaddexp2": lambda a, b: [logistic((a - b) * mp.ln2), logistic((b - a) * mp.ln2)],
    "sin": lambda x: [mp.cos(x)],
    "cos": lambda x: [-mp.sin(x)],
    "tan": lambda x: [mp.sec(x) ** 2],
    "arcsin": lambda x: [1 / mp.sqrt(1 - x * x)],
    "arccos": lambda x: [-1 / mp.sqrt(1 - x * x)],
    "arctan": lambda x: [1 / (1 + x * x)],
    "arctan2": lambda a, b: [b / (a * a + b * b), -a / (a * a + b * b)],
    "sinh": lambda x: [mp.cosh(x)],
    "cosh": lambda x: [mp.sinh(x)],
    "tanh": lambda x: [mp.sech(x) ** 2],
    "arcsinh": lambda x: [1 / mp.sqrt(x * x + 1)],
    "arccosh": lambda x: [1 / mp.sqrt(x * x - 1)],
    "arctanh": lambda x: [1 / (1 - x * x)],
    "erf": lambda x: [2 * bell(x)],
    "erfc": lambda x: [-2 * bell(x)],
    "ndtr": lambda x: [bell(x / mp.sqrt(2)) / mp.sqrt(2)],
    "expit": lambda x: [logistic(x) * logistic(-x)],
    "logit": lambda x: [1 / (x * (1 - x))],
}


def points(dtype, count):
    """Both ends of the range, the places where squares and exponentials leave it, and the neighbours of 1."""
    limits = np.finfo(dtype)
    tiny, most, eps = float(limits.tiny), float(limits.max), float(limits.eps)
    sizes = [tiny * eps * 3, tiny / 7, tiny * 5, tiny**0.5 / 3, eps / 3, 0.1, 1 - eps, 1, 1 + eps, 3, 20.3]
    sizes += [np.log(most) * 0.99, 1 / eps, most**0.5 * 3, most * 0.6]
    if count == 1:
        sizes += [np.pi / 2, np.pi, 0.5, 40, np.log(most) ** 0.5 * 0.97, np.log(most) * 0.49, 800, most]
        sizes += list(np.exp(np.random.default_rng(0).uniform(-4, 4, 40)))
    values = [0, *sizes, *(-size for size in sizes)]
    return [np.array(column, dtype) for column in zip(*itertools.product(values, repeat=count))]


def is_near(found, true, dtype, ulps=ULPS):
    limits = np.finfo(dtype)
    if abs(true) > float(limits.max):
        return found == np.inf * float(mp.sign(true))
    return abs(mp.mpf(float(found)) - true) <= ulps * float(limits.eps) * max(abs(true), mp.mpf(float(limits.tiny)))


@pytest.fixture(autouse=True)
def precision():
    with mp.workprec(200):
        yield


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("op", sorted(RULES.keys() - {"where", "ldexp"}))
def test_scalar_rule_is_accurate_wherever_the_value_is_finite(op, dtype):
    b, arrays = GraphBuilder(), points(dtype, len(RULES[op]))
    is_finite = np.isfinite(ops.evaluate(op, arrays, dtype))
    arrays = [a[is_finite] for a in arrays]
    inputs = [b.input(k, dtype, a.shape) for k, a in enumerate(arrays)]
    found = run(gradients(b, b.map(op, inputs), b.full(arrays[0].shape, 1, dtype), inputs), arrays)
    wrong, checked = [], 0
    for point, ours in zip(zip(*arrays), zip(*found)):
        try:
            slopes = SLOPES[op](*(mp.mpf(float(x)) for x in point))
        except ZeroDivisionError:
            continue
        for place, (value, true) in enumerate(zip(ours, map(mp.mpmathify, slopes))):
            checked += 1
            # In p * x ** (p - 1), a subnormal power has been rounded before p multiplies it.
            is_coarse = op == "power" and abs(true) < float(np.finfo(dtype).tiny) and 1 < abs(point[1]) < 1000
            ulps = ULPS + (abs(float(point[1])) if is_coarse else 0)
            if not isinstance(true, mp.mpc) and not is_near(value, true, dtype, ulps):
                wrong.append((*map(float, point), place, float(value), mp.nstr(true, 9)))
    assert checked > 10 and not wrong, (len(wrong), wrong[:: len(wrong) // 7 + 1])


def elementwise_slope(f):
    return fuse.grad(lambda x: f(x).sum())


def derivative(f, x, order):
    with mp.workprec(1200):
        return mp.diff(f, mp.mpf(float(x)), order, h=mp.ldexp(1, -300))


COMPILED = {
    "tanh": (np.tanh, mp.tanh, [1e-10, 0.4, 0.6, 20, -40]),
    "expit": (special.expit, logistic, [1, 40, -40, 80]),
    "sinc": (np.sinc, mp.sincpi, [0, 1e-30, 1e-9, -1e-4, 0.1, 0.31, 0.33, 1, 2]),
    "softplus": (lambda x: np.logaddexp(0, x), lambda x: mp.log1p(mp.exp(x)), [0, 40, -40, 80]),
    "arcsin": (np.arcsin, mp.asin, [1e-10, 0.999]),
    "arctanh": (np.arctanh, mp.atanh, [1e-10, 0.999]),
    "arctan": (np.arctan, mp.atan, [1e-10, 1e10]),
    "erf": (special.erf, mp.erf, [1e-10, 8.7]),
    "power": (lambda x: x**0.1, None, [1e-15, 1e15]),
    "cube": (lambda x: x**3, lambda x: x**3, [-1e10, 1e-10]),
    "reciprocal": (lambda x: x**-1, lambda x: 1 / x, [-1e10, 1e-10]),
    "ldexp": (lambda x: np.ldexp(x * x, 100), lambda x: mp.ldexp(x * x, 100), [1e-10]),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", COMPILED)
def test_compiled_first_and_second_derivatives_are_accurate(name, dtype):
    f, exact, at = COMPILED[name]
    x, exact = np.array(at, dtype), exact or (lambda x: x ** mp.mpf(float(dtype.type(0.1))))
    for order in (1, 2):
        f = elementwise_slope(f)
        for point, found in zip(x, f(x)):
            assert is_near(found, derivative(exact, point, order), dtype, ULPS * order), (order, point, found)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: 1 / (1 + np.exp(-x)),
        lambda x: np.exp(-x - 1600) / (1 + np.exp(-x - 1600)),
        lambda x: x / (1 + np.exp(-x)),
        lambda x: 1 / np.cosh(x) ** 2,
        lambda x: (1 + np.exp(-x)) ** -1,
        lambda x: 1 / (1 + 10**-x),
        lambda x: x[0] / (1 + x[1] * np.exp(-x)),
        lambda x: np.exp(-np.exp(-x)),
        lambda x: 1 / np.exp(-x).sum(),
    ],
)
def test_overflow_that_the_function_absorbs_leaves_a_slope_of_zero(f, dtype):
    x = np.full(2, -800, dtype)
    assert elementwise_slope(f)(x).tolist() == [0, 0]
    assert elementwise_slope(elementwise_slope(f))(x).tolist() == [0, 0]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "f",
    [
        lambda m, x: 1 / (1 + m.exp(-x)),
        lambda m, x: 1 / m.cosh(x),
        lambda m, x: x / (2 + 3 * m.exp(-x)),
        lambda m, x: m.exp(x) / (1 + m.exp(x)),
    ],
)
def test_quotient_of_an_exponential_has_its_tiny_slope(f, dtype):
    x = np.log(np.finfo(dtype).max) * np.array([-0.3, -0.6, -0.95, 0.6], dtype)
    for point, found in zip(x, elementwise_slope(lambda x: np.where(x < 800, f(np, x), 0))(x)):
        assert is_near(found, derivative(functools.partial(f, mp), point, 1), dtype), (point, found)


def test_share_of_a_sum_has_both_slopes():
    check_gradient(scalar(lambda a, c: a / (a + c) + c / (a + c) ** 2 + a / (a + a)), normal(9), normal(9, seed=1))


def test_loop_absorbs_an_overflow_from_before_it():
    def f(x):
        odds, total = np.exp(-x), 0.0
        for k in range(1, len(x)):
            total = total + 1 / (1 + x[0] * odds[k])
        return total

    gradient = fuse.grad(f)
    assert gradient(np.array([1.0] + [-800] * 40)).tolist() == [0] * 41
    assert "repeat" in gradient.explain().format_graph()


def test_overflow_that_reaches_the_result_is_not_passed_off_as_flat():
    assert np.isnan(fuse.grad(lambda x: np.log(1 + np.exp(x)))(800.0))


def test_slopes_at_awkward_points():
    singular = np.array([[1.0, 2], [2, 4]])
    np.testing.assert_allclose(fuse.grad(lambda a: np.linalg.det(a))(singular), [[4, -2], [-2, 1]], 1e-14)
    gradient = fuse.grad(lambda x: np.logaddexp(x[0], x[1]))
    assert gradient(np.full(2, -1e30)).tolist() == gradient(np.full(2, -np.inf)).tolist() == [0.5, 0.5]
    assert gradient(np.array([-np.inf, 3])).tolist() == [0, 1]


def softmax(x):
    return [1 / mp.fsum(mp.exp(other - own) for other in x) for own in x]


def others(x):
    return [mp.fprod(x[:k] + x[k + 1 :]) for k in range(len(x))]


FOLDS = {
    "prod": (np.prod, others, [1e-30, 1e30, 0, 1e-5]),
    "cumprod": (lambda x: x.cumprod()[-1], others, [1e-30, 1e30, 3, 1e-5]),
    "var": (np.var, lambda x: [2 * (v - mp.fsum(x) / 4) / 4 for v in x], [1e6, 1e6 + 1, 1e6 + 3, 1e6 + 8]),
    "logaddexp": (lambda x: np.logaddexp.accumulate(x)[-1], softmax, [-1e30, 0, -60, 1]),
    "hypot": (lambda x: np.hypot.accumulate(x)[-1], lambda x: [v / mp.norm(x) for v in x], [1e30, 2e30, 1, 3e29]),
    "max": (np.max, lambda x: [0, 0.5, 0, 0.5], [-np.inf, 3e38, 1e-44, 3e38]),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", FOLDS)
def test_fold_is_accurate(name, dtype):
    f, slopes, at = FOLDS[name]
    x = np.array(at, dtype)
    for found, true in zip(fuse.grad(lambda x: f(x))(x), slopes([mp.mpf(float(v)) for v in x]), strict=True):
        assert is_near(found, true, dtype), (found, true)


def leibniz(a):
    """The determinant as a polynomial, whose derivatives need no inverse."""
    n = a.shape[-1]
    orders = np.array(list(itertools.permutations(range(n))))
    signs = np.linalg.det(np.eye(n)[orders])
    return functools.reduce(np.multiply, [a[..., k, orders[:, k]] for k in range(n)]) @ signs


@pytest.mark.parametrize("n", [1, 2, 4])
def test_determinant_has_three_derivatives_at_every_rank(n):
    a = np.stack([np.rint(3 * normal(n, rank)) @ np.rint(3 * normal(rank, n, seed=1)) for rank in range(n + 1)])
    ours, polynomial = np.linalg.det, leibniz
    for _ in range(3):
        ours, polynomial = fuse.grad(scalar(ours)), fuse.grad(scalar(polynomial))
        want = polynomial(a)
        np.testing.assert_allclose(ours(a), want, 0, 1e-13 * max(1, abs(want).max()))


@pytest.mark.parametrize("rows", [[1, 1, 1], [1e-10, 1, 1e10]])
@pytest.mark.parametrize("columns", [[1, 1, 1], [1e-10, 1, 1e10]])
def test_singular_matrix_has_accurate_cofactors_at_any_scale(rows, columns):
    scales = np.outer(rows, columns)
    found = fuse.grad(lambda a: np.linalg.det(a))(np.arange(1.0, 10).reshape(3, 3) * scales)
    np.testing.assert_allclose(found * scales, [[-3, 6, -3], [6, -12, 6], [-3, 6, -3]], 1e-13)


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_line_of_zeros_does_not_magnify_the_error_of_small_cofactors(axes):
    a = np.array([[0.0, 0, 0], [4, 5, 6], [7, 8, 9]]).transpose(axes) * 1e-30
    found = fuse.grad(lambda a: np.linalg.det(a))(a).transpose(axes)
    np.testing.assert_allclose(found * 1e60, [[-3, 6, -3], [0, 0, 0], [0, 0, 0]], 0, 1e-13)


def test_determinant_that_underflows_has_cofactors():
    found = fuse.grad(lambda a: np.linalg.det(a))(np.array([[1.0, 2], [3, 4]]) * 1e-200)
    np.testing.assert_allclose(found * 1e200, [[4, -3], [-2, 1]], 1e-14)


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_has_slopes_only_in_the_triangle_that_it_reads(upper):
    f, a = scalar(lambda a: np.linalg.cholesky(a, upper=upper)), normal(2, 3, 3) + 6 * np.eye(3)
    (gradient,) = check_gradient(f, a)(a)[1]
    assert not (np.tril(gradient, -1) if upper else np.triu(gradient, 1)).any()
    check_gradient(scalar(fuse.grad(f)), a)
