"""The derivative of each scalar op. Where one has no derivative, as at a tie, the choice is JAX's."""

import math

import numpy as np

from fuse.ir.builder import uniform_value
from fuse.transforms.terms import Rule, Term

LN2, LN10 = math.log(2), math.log(10)


def _sqrt(x: Term) -> Term:
    return x.apply("sqrt")


def _exp(x: Term) -> Term:
    return x.apply("exp")


def _by_sign(d: Term, x: Term) -> Term:
    return d.where(x.test("greater_equal", 0), -d)


def _share(d: Term, y: Term, ours: Term, theirs: Term) -> Term:
    """The operand that is the result gets all, or half if the other is too."""
    return (d * 0.5).where(theirs.test("equal", y), d).where(ours.test("equal", y))


def _first_if(comparison: str) -> tuple[Rule, Rule]:
    """For an op that skips NaN, and whose second operand wins a tie."""

    def wins(a: Term, b: Term) -> Term:
        return a.test(comparison, b).apply("bitwise_or", b.test("isnan"))

    return lambda d, y, a, b: d.where(wins(a, b)), lambda d, y, a, b: d.like(0).where(wins(a, b), d)


def _by_base(d: Term, y: Term, x: Term, p: Term) -> Term:
    exponent = uniform_value(p.node)
    if exponent is None:
        # The slope of x ** 0 is 0 even at x = 0, where the formula would give 0 * inf.
        is_flat = p.test("equal", 0).apply("bitwise_and", x.test("equal", 0))
        return d * (p * x.like(1).where(is_flat, x).apply("power", p - 1))
    if exponent in (0, 1):
        return d * float(exponent)
    return d * (p * (x if exponent == 2 else x * x if exponent == 3 else x.apply("power", p - 1)))


def _gaussian(scale: float, rate: float) -> Rule:
    return lambda d, y, x: d * (scale * _exp(-rate * x * x))


def _both(rule: Rule) -> tuple[Rule, Rule]:
    """For an op whose operands can change places."""
    return rule, lambda d, y, a, b: rule(d, y, b, a)


def _same(d: Term, *_: Term) -> Term:
    return d


def _scaled_down(d: Term, y: Term, x: Term) -> Term:
    return d.apply("ldexp", -x.apply("exponent", dtype=np.dtype(np.intc)))


RULES: dict[str, tuple[Rule | None, ...]] = {
    "add": (_same, _same),
    "subtract": (_same, lambda d, y, a, b: -d),
    "multiply": (lambda d, y, a, b: d * b, lambda d, y, a, b: d * a),
    "divide": (lambda d, y, a, b: d / b, lambda d, y, a, b: -(d / b) * y),
    "negative": (lambda d, y, x: -d,),
    "absolute": (lambda d, y, x: _by_sign(d, x),),
    "copysign": (lambda d, y, a, b: _by_sign((-d).where(b.test("signbit"), d), a), None),
    "where": (None, lambda d, y, c, a, b: d.where(c), lambda d, y, c, a, b: d.like(0).where(c, d)),
    "cast": (lambda d, y, x: d.cast(x.node.dtype),),
    **dict.fromkeys(["copy", "conjugate", "real"], (_same,)),
    **dict.fromkeys(["floor", "ceil", "trunc", "rint", "sign", "spacing", "imag"], (None,)),
    **dict.fromkeys(["maximum", "minimum"], _both(_share)),
    "fmax": _first_if("greater"),
    "fmin": _first_if("less"),
    "floor_divide": (None, None),
    "remainder": (_same, lambda d, y, a, b: -d * a.apply("floor_divide", b)),
    "fmod": (_same, lambda d, y, a, b: -d * ((a - y) / b).apply("rint")),
    "nextafter": (_same, None),
    "ldexp": (lambda d, y, x, n: d.apply("ldexp", n), None),
    "mantissa": (_scaled_down,),
    "sqrt": (lambda d, y, x: d * (0.5 / y),),
    "cbrt": (lambda d, y, x: d / (3 * y * y),),
    "power": (_by_base, lambda d, y, x, p: d * (y * x.where(x.test("not_equal", 0), 1).apply("log"))),
    "hypot": _both(lambda d, y, a, b: d * _cosine(a, y)),
    "exp": (lambda d, y, x: d * y,),
    "exp2": (lambda d, y, x: d * (y * LN2),),
    "expm1": (lambda d, y, x: d * _exp(x),),
    "log": (lambda d, y, x: d / x,),
    "log2": (lambda d, y, x: d / (x * LN2),),
    "log10": (lambda d, y, x: d / (x * LN10),),
    "log1p": (lambda d, y, x: d / (x + 1),),
    "logaddexp": _both(lambda d, y, a, b: d * _exp(_gap(a, y))),
    "logaddexp2": _both(lambda d, y, a, b: d * _gap(a, y).apply("exp2")),
    "sin": (lambda d, y, x: d * x.apply("cos"),),
    "cos": (lambda d, y, x: -d * x.apply("sin"),),
    "tan": (lambda d, y, x: d * (1 + y * y),),
    "arcsin": (lambda d, y, x: d / _sqrt((1 - x) * (1 + x)),),
    "arccos": (lambda d, y, x: -d / _sqrt((1 - x) * (1 + x)),),
    "arctan": (lambda d, y, x: d / (1 + x * x),),
    "arctan2": (lambda d, y, a, b: d * (b / (a * a + b * b)), lambda d, y, a, b: -d * (a / (a * a + b * b))),
    "sinh": (lambda d, y, x: d * x.apply("cosh"),),
    "cosh": (lambda d, y, x: d * x.apply("sinh"),),
    "tanh": (lambda d, y, x: d * ((1 - y) * (1 + y)),),
    "arcsinh": (lambda d, y, x: d / x.apply("hypot", 1),),
    "arccosh": (lambda d, y, x: d / (_sqrt(x - 1) * _sqrt(x + 1)),),
    "arctanh": (lambda d, y, x: d / ((1 - x) * (1 + x)),),
    "erf": (_gaussian(2 / math.sqrt(math.pi), 1),),
    "erfc": (_gaussian(-2 / math.sqrt(math.pi), 1),),
    "ndtr": (_gaussian(1 / math.sqrt(2 * math.pi), 0.5),),
    "expit": (lambda d, y, x: d * (y * (1 - y)),),
    "logit": (lambda d, y, x: d / (x * (1 - x)),),
}
"""For each operand, its cotangent from the result's cotangent `d`, the result `y` and the operands; None if zero."""


def _cosine(a: Term, y: Term) -> Term:
    """`a / y`, but a half where both sides are 0."""
    is_apart = y.test("not_equal", 0)
    return (a / y.where(is_apart, 1)).where(is_apart, 0.5)


def _gap(a: Term, y: Term) -> Term:
    """`a - y`, but 0 where both are the same infinity."""
    return a.like(0).where(a.test("isinf").apply("bitwise_and", a.test("equal", y)), a - y)
