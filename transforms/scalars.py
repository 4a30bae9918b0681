"""The derivative of each scalar op. Where one has no derivative, as at a tie, the choice is JAX's."""

import math
from typing import Any

import numpy as np

from fuse.ir.builder import uniform_value
from fuse.ir.graph import Map, Node
from fuse.transforms.terms import Rule, Term

LN2, LN10 = math.log(2), math.log(10)


def _sqrt(x: Term) -> Term:
    return x.apply("sqrt")


def _exp(x: Term) -> Term:
    return x.apply("exp")


def _limits(x: Term) -> "np.finfo[Any]":
    return np.finfo(x.node.dtype)


def _is_within(x: Term, bound: float) -> Term:
    return x.apply("absolute").test("less", bound)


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
    if exponent in (0, 1):
        return d * float(exponent)
    if exponent is not None and _has_exact_predecessor(exponent):
        return d * (p * (x if exponent == 2 else x * x if exponent == 3 else x.apply("power", p - 1)))
    # The slope of x ** 0 is 0 even at x = 0, where the formula would give 0 * inf.
    is_flat = p.test("equal", 0).apply("bitwise_and", x.test("equal", 0))
    at_limits = p * x.like(1).where(is_flat, x).apply("power", p - 1)
    # The power would multiply the rounding error of p - 1 by log(x), so y / x is better wherever y has all its digits.
    is_normal = _is_within(y, math.inf).apply("bitwise_and", _is_within(y, _limits(y).tiny).apply("invert"))
    is_ordinary = is_normal.apply("bitwise_and", x.test("not_equal", 0))
    is_small = _is_within(p, 1)
    return d * (y * p.where(is_small, 1) / x * p.like(1).where(is_small, p)).where(is_ordinary, at_limits)


def _has_exact_predecessor(x: np.floating[Any]) -> bool:
    return bool(np.isfinite(x)) and math.fsum([x, -1, -(x - 1)]) == 0


def _by_exponent(d: Term, y: Term, x: Term, p: Term) -> Term:
    is_flat = x.test("equal", 0).apply("bitwise_or", x.test("equal", math.inf).apply("bitwise_and", y.test("equal", 0)))
    return d * (y * x.like(1).where(is_flat, x).apply("log"))


def _gaussian(scale: float, rate: float) -> Rule:
    def rule(d: Term, y: Term, x: Term) -> Term:
        # The exponential would multiply the rounding error of the square by the square. A short head's is exact.
        grid = 2.0 ** ((_limits(x).nmant - 11) // 2)
        head, square = (x * grid).apply("rint") * (1 / grid), x * x
        error = ((head * head - square) + (x - head) * (x + head)).where(_is_within(x, 64))
        return d * (_exp(-rate * square) * (scale - scale * rate * error))

    return rule


def _one_minus_square(x: Term) -> Term:
    """The product is accurate near 1, but its derivative is not near 0."""
    return (1 - x * x).where(_is_within(x, 0.5), (1 - x) * (1 + x))


def _tanh(d: Term, y: Term, x: Term) -> Term:
    """Far out `1 - y * y` has no digits left."""
    rise = 1 + y.apply("absolute")
    return d * (1 - y * y).where(_is_within(y, 0.5), _exp(-2 * x.apply("absolute")) * (rise * rise))


def _arctan(d: Term, y: Term, x: Term) -> Term:
    is_moderate = _is_within(x, 1 / _limits(x).eps)
    return d / (1 + x * x).where(is_moderate, x) / x.like(1).where(is_moderate, x)


def _softmax(exponential: str, log_base: float) -> tuple[Rule, Rule]:
    """For the logarithm of a sum. Far out the result has lost the digits that tell the shares."""

    def shares(a: Term, b: Term) -> tuple[Term, Term]:
        gap = a.like(0).where(a.test("isinf").apply("bitwise_and", a.test("equal", b)), a - b)
        is_first = gap.test("greater_equal", 0)
        # The exponential would multiply the gap's rounding error by the gap, so Knuth's two-sum finds that error.
        of_b = a - gap
        error = ((a - (gap + of_b)) + (of_b - b)).where(_is_within(a - b, 2048)) * log_base
        ratio = (-gap).where(is_first, gap).apply(exponential) * (1 + (-error).where(is_first, error))
        greater = 1 / (1 + ratio)
        return greater.where(is_first, ratio * greater), (ratio * greater).where(is_first, greater)

    return lambda d, y, a, b: d * shares(a, b)[0], lambda d, y, a, b: d * shares(a, b)[1]


def _polar(a: Term, b: Term) -> tuple[Term, Term, Term, Term]:
    """The sides over their hypotenuse; then the hypotenuse times a scale that keeps it normal, and that scale."""
    limits, longer = _limits(a), a.apply("absolute").apply("maximum", b.apply("absolute"))
    scale = a.like(1).where(longer.test("less", limits.max / 2), 0.5)
    scale = a.like(1 / limits.eps).where(longer.test("less", limits.tiny), scale)
    length = (a * scale).apply("hypot", b * scale)
    first, second = (x.apply("sign").where(x.test("isinf"), x * scale / length) for x in (a, b))
    return first, second, length, scale


def _hypot(place: int) -> Rule:
    return lambda d, y, a, b: d * a.like(0.5).where(_polar(a, b)[2].test("equal", 0), _polar(a, b)[place])


def _arctan2(place: int) -> Rule:
    def rule(d: Term, y: Term, a: Term, b: Term) -> Term:
        sine, cosine, length, scale = _polar(a, b)
        return d * ((-sine if place else cosine) / length * scale)

    return rule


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
    "divide": (lambda d, y, a, b: d / b, lambda d, y, a, b: -(d * y) / b),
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
    "power": (_by_base, _by_exponent),
    "hypot": (_hypot(0), _hypot(1)),
    "exp": (lambda d, y, x: d * y,),
    "exp2": (lambda d, y, x: d * (y * LN2),),
    "expm1": (lambda d, y, x: d * _exp(x),),
    "log": (lambda d, y, x: d / x,),
    "log2": (lambda d, y, x: d * (1 / LN2) / x,),
    "log10": (lambda d, y, x: d * (1 / LN10) / x,),
    "log1p": (lambda d, y, x: d / (x + 1),),
    "logaddexp": _softmax("exp", 1),
    "logaddexp2": _softmax("exp2", LN2),
    "sin": (lambda d, y, x: d * x.apply("cos"),),
    "cos": (lambda d, y, x: -d * x.apply("sin"),),
    "tan": (lambda d, y, x: d * (1 + y * y),),
    "arcsin": (lambda d, y, x: d / _sqrt(_one_minus_square(x)),),
    "arccos": (lambda d, y, x: -d / _sqrt(_one_minus_square(x)),),
    "arctan": (_arctan,),
    "arctan2": (_arctan2(0), _arctan2(1)),
    "sinh": (lambda d, y, x: d * x.apply("cosh"),),
    "cosh": (lambda d, y, x: d * x.apply("sinh"),),
    "tanh": (_tanh,),
    "arcsinh": (lambda d, y, x: d / x.apply("hypot", 1),),
    "arccosh": (lambda d, y, x: d / (_sqrt(x - 1) * _sqrt(x + 1)),),
    "arctanh": (lambda d, y, x: d / _one_minus_square(x),),
    "erf": (_gaussian(2 / math.sqrt(math.pi), 1),),
    "erfc": (_gaussian(-2 / math.sqrt(math.pi), 1),),
    "ndtr": (_gaussian(1 / math.sqrt(2 * math.pi), 0.5),),
    "expit": (lambda d, y, x: d * (y * (-x).apply("expit")),),
    "logit": (lambda d, y, x: d / (x * (1 - x)),),
}
"""For each operand, its cotangent from the result's cotangent `d`, the result `y` and the operands; None if zero."""

CHOICES = frozenset(["where", "maximum", "minimum", "fmax", "fmin"])
"""The ops that drop an operand."""

FINITE_SLOPES = frozenset(
    ["add", "subtract", "negative", "absolute", "copysign", "cast", "copy", "conjugate", "real", "nextafter", "ldexp"]
)
"""The ops whose rules turn a cotangent of 0 into 0, whatever the operands."""


def rules_of(node: Map) -> list[tuple[Node, Rule | None]]:
    """Each rule with the node whose cotangent it gives."""
    match node:
        case Map(op="divide", args=(part, Map(op="add", args=terms))) if terms.count(part) == 1:
            # In a / (a + c), the slopes through the two a's cancel once c is small beside a.
            rest = terms[1 - terms.index(part)]

            def by_part(d: Term, y: Term, a: Term, b: Term) -> Term:
                return d * (1 - y).where(y.test("less", 0.5), Term(d.builder, rest) / b) / b

            return [(part, by_part), (rest, RULES["divide"][1])]
    return list(zip(node.args, RULES[node.op], strict=True))


def has_vertical_tangent(node: Map) -> bool:
    """Whether the op can have an infinite slope at a finite value."""
    if node.op == "power":
        exponent = uniform_value(node.args[1])
        return exponent is None or bool(0 < exponent < 1)
    return node.op in ("sqrt", "cbrt", "arcsin", "arccos", "arccosh")
