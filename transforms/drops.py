"""Keeps an element that the function drops from adding anything to a gradient, even if its slope is NaN or infinite.

A dropped element's cotangent is 0, so all that can go wrong is `0 * slope`. Each cotangent knows whether anything may
have been dropped, and only then is that product guarded: a function that drops nothing pays nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder, uniform_value
from fuse.ir.ops import BOOL
from fuse.transforms.rewrite import body_inputs
from fuse.transforms.terms import Term

_MAX_DEPTH = 8
"""How many ops back a pattern is searched for."""


class Cotangent(NamedTuple):
    value: g.Node
    used: g.Node | None = None
    """False where an element was dropped, and the value is 0. None if the function uses every element.

    Only an op with a vertical tangent reads the mask. Most programs never compute it.
    """

    @staticmethod
    def of(b: GraphBuilder, value: g.Node, may_drop: bool) -> Cotangent:
        """For where an exact mask would take a second scan, product or loop: every zero counts as dropped."""
        return Cotangent(value, Term(b, value).test("not_equal", 0).node if may_drop else None)

    @property
    def may_drop(self) -> bool:
        return self.used is not None

    def mask(self, b: GraphBuilder) -> g.Node:
        return self.used or b.full(self.value.shape, True, BOOL)

    def plus(self, b: GraphBuilder, other: Cotangent) -> Cotangent:
        value = b.map("add", [self.value, other.value])
        if self.used is None or other.used is None:
            return Cotangent(value)
        return Cotangent(value, self.used if self.used is other.used else b.map("bitwise_or", [self.used, other.used]))


def guarded(part: Term, is_dropped: Term) -> Term:
    """The part, with 0 for each NaN at a dropped element.

    Other values stay, because a cotangent that only happens to be 0 still has a derivative.
    """
    return part.like(0).where(is_dropped.apply("bitwise_and", part.test("isnan")), part)


def times(d: Term, slope: Term) -> Term:
    """`d * slope`, and 0 wherever `d` is 0. It stays a product, which a sum can fuse into a multiply-add."""
    is_dropped = d.test("equal", 0).apply("bitwise_and", slope.test("isfinite").apply("invert"))
    return d.apply("multiply", slope.like(0).where(is_dropped, slope))


def factors_of_times(node: g.Node) -> tuple[g.Node, g.Node] | None:
    """The operands of `times`, if it made the node."""
    match node:
        case g.Map(op="multiply", args=(d, g.Map(op="where", args=(is_dropped, zero, slope)))):
            match is_dropped:
                case g.Map(op="bitwise_and", args=(g.Map(op="equal", args=left), g.Map(op="invert", args=(right,)))):
                    is_test = isinstance(right, g.Map) and right.op == "isfinite" and right.args == (slope,)
                    if is_test and left == (d, zero) and uniform_value(zero) == 0:
                        return d, slope
    return None


def is_guard(node: g.Node) -> bool:
    """Whether `guarded` or `times` made the node."""
    match node:
        case g.Map(op="where", args=(g.Map(op="bitwise_and", args=(_, g.Map(op="isnan", args=(tested,)))), _, part)):
            return tested is part
    return factors_of_times(node) is not None


def as_fraction(d: g.Node) -> tuple[g.Node, ...] | None:
    """The numerator and the denominator of a cotangent that is a quotient, guarded or not."""
    quotient = d.args[-1] if is_guard(d) else d
    return quotient.args if isinstance(quotient, g.Map) and quotient.op == "divide" else None


def is_cast_mask(factor: g.Node) -> bool:
    """Whether the factor is booleans as 0 and 1."""
    source = factor.args[0] if isinstance(factor, g.View) else factor
    return isinstance(source, g.Map) and source.op == "cast" and source.args[0].dtype.kind == "b"


def mask_in(b: GraphBuilder, factor: g.Node, depth: int = _MAX_DEPTH) -> g.Node | None:
    """False where booleans make the factor 0, as in `x > 0`, `1 - (x == 0)` or `w * (x > 0)`."""
    match factor:
        case _ if not depth or uniform_value(factor) is not None:
            return None
        case _ if factor.dtype.kind == "b":
            return factor
        case g.View(args=(source,)):
            mask = mask_in(b, source, depth - 1)
            return mask and b.view(mask, factor.shape, factor.index)
        case g.Map(op="cast" | "negative" | "multiply" | "divide" as op):
            parts = factor.args[:1] if op == "divide" else dict.fromkeys(factor.args)
            masks = [mask for part in parts if (mask := mask_in(b, part, depth - 1))]
            return b.map("bitwise_and", masks) if len(masks) > 1 else next(iter(masks), None)
    return Term(b, factor).test("not_equal", 0).node if _is_made_of_booleans(factor, depth) else None


def _is_made_of_booleans(node: g.Node, depth: int) -> bool:
    """Whether only booleans and uniform constants decide the node's values."""
    if node.dtype.kind == "b" or uniform_value(node) is not None:
        return True
    return depth > 0 and isinstance(node, g.Map | g.View) and all(_is_made_of_booleans(a, depth - 1) for a in node.args)


class Growth(IntEnum):
    """How a value may become infinite."""

    NONE = 0
    SLOW = 1
    """At a pole, as an infinite constant, or as the logarithm of an overflow. Only an exponential decay outruns it."""
    FAST = 2
    """By the overflow of an exponential or a high power. Any decay outruns it."""


LOGARITHMS = ("log", "log2", "log10", "log1p")
_EXPONENTIALS = ("exp", "exp2", "expm1", "sinh", "cosh")
_UNBOUNDED = ("add", "subtract", "multiply", "negative", "absolute", "sqrt", "cbrt", "hypot", "cast", "copy", "where")
_EXPONENTIAL_TAILS = ("tanh", "expit", "erf", "erfc", "ndtr", "exp", "exp2", "expm1", "logaddexp", "logaddexp2")


def absorbed_overflows(nodes: Sequence[g.Node], inputs: Mapping[g.Node, Growth] | None = None) -> dict[g.Node, Growth]:
    """The nodes between an infinity and an op that is flat enough there, as in `1 / (1 + exp(-x))` or `exp(-1 / x)`.

    Their cotangent vanishes faster than their slopes grow. That is not so in `log(1 + exp(x))` or `1 / (1 + 1 / x)`,
    where 0 would be wrong. The `inputs` of a loop's body grow outside it.
    """
    growth = defaultdict(lambda: Growth.NONE, inputs or {})
    for node in nodes:
        growth[node] = max(growth[node], _growth(node, growth))
    needs: dict[g.Node, int] = {}
    """For each absorbed node, the least growth that the ops after it absorb."""
    for node in reversed(nodes):
        reached = _flat_in(node, growth)
        if node in needs:
            is_logarithm = isinstance(node, g.Map) and node.op in LOGARITHMS
            reached += [(arg, needs[node] + is_logarithm) for arg in node.args if arg is not _denominator(node)]
        for arg, need in reached:
            if growth[arg] >= need:
                needs[arg] = min(need, needs.get(arg, need))
    return {node: growth[node] for node in needs}


def _growth(node: g.Node, growth: Mapping[g.Node, Growth]) -> Growth:
    inherited = max((growth[arg] for arg in node.args), default=Growth.NONE)
    if bottom := _denominator(node):
        if _may_underflow(bottom):
            return Growth.FAST
        if growth[bottom] is Growth.FAST:
            # A sum with an exponential, as in a sigmoid or a softmax, is taken to stay away from 0.
            is_sum = isinstance(bottom, g.View | g.Reduce) or (isinstance(bottom, g.Map) and bottom.op == "add")
            return Growth.NONE if is_sum else Growth.SLOW
        return inherited if uniform_value(bottom) is not None else max(inherited, Growth.SLOW)
    match node:
        case g.Constant() if node.dtype.kind == "f" and np.isinf(node.value).any():
            return Growth.SLOW
        case g.Map(op=op) if op in _EXPONENTIALS or _is_above_square(node):
            return Growth.FAST
        case g.Map(op=op) if op in LOGARITHMS:
            return Growth.SLOW if inherited is Growth.FAST else Growth.NONE
        case g.Map(op=op) if op not in (*_UNBOUNDED, "power"):
            return Growth.NONE
        case g.Reduce() | g.Extern() | g.Repeat() if inherited is Growth.SLOW:
            # Otherwise every matrix product after a normalization would pay for guards.
            return Growth.NONE
    return inherited


def _denominator(node: g.Node) -> g.Node | None:
    match node:
        case g.Map(op="divide", args=(_, bottom)):
            return bottom
        case g.Map(op="power", args=(base, exponent)) if (uniform_value(exponent) or 0) < 0:
            return base
    return None


def _may_underflow(node: g.Node) -> bool:
    """Whether the node is a multiple of an exponential, which is 0 only by underflow."""
    match node:
        case g.Map(op="exp" | "exp2"):
            return True
        case g.Map(op="power", args=(base, _)):
            return _is_made_of_booleans(base, _MAX_DEPTH)
        case g.Map(op="where", args=(_, *sides)):
            return all(map(_may_underflow, sides))
        case g.View() | g.Map(op="multiply" | "negative" | "copysign" | "cast"):
            varying = {arg for arg in node.args if uniform_value(arg) is None}
            return len(varying) == 1 and _may_underflow(*varying)
    return False


def _is_above_square(node: g.Map) -> bool:
    """Whether the node is a power whose slope can overflow too. That of a square is finite."""
    if node.op == "power":
        exponent = uniform_value(node.args[1])
        return exponent is None or bool(exponent > 2)
    is_product = node.op == "multiply" and all(uniform_value(arg) is None for arg in node.args)
    return is_product and any(_has_square(arg, _MAX_DEPTH) for arg in node.args)


def _has_square(node: g.Node, depth: int) -> bool:
    match node:
        case g.Map(op="multiply", args=(left, right)) if left is right:
            return True
        case g.Map(op="add" | "subtract" | "multiply" | "negative") if depth:
            return any(_has_square(arg, depth - 1) for arg in node.args)
    return False


def _flat_in(node: g.Node, growth: Mapping[g.Node, Growth]) -> list[tuple[g.Node, int]]:
    """The operands in which the node is flat at infinity, each with the least growth that it absorbs."""
    match node:
        case g.Map(op="divide", args=(_, bottom)):
            return [(bottom, Growth.FAST)]
        case g.Map(op="power", args=(base, exponent)) if (uniform_value(exponent) or 0) <= 0:
            return [(base, Growth.FAST), (exponent, Growth.SLOW)]
        case g.Map(op="arctan" | "arctan2"):
            return [(arg, Growth.FAST) for arg in node.args]
        case g.Map(op=op) | g.Scan(combiner=op) if op in _EXPONENTIAL_TAILS:
            return [(arg, Growth.SLOW) for arg in node.args]
        case g.Repeat() if any(growth[arg] for arg in node.args):
            outer = {inner: node.args[slot] for slot, inner in body_inputs(node).items()}
            absorbed = absorbed_overflows(node.body.nodes, {inner: growth[arg] for inner, arg in outer.items()})
            return [(arg, growth[arg]) for inner, arg in outer.items() if inner in absorbed and growth[arg]]
    return []


def is_norm(node: g.Node) -> bool:
    """Whether the node is the p-th root of a sum of p-th powers. Its slopes are bounded, though a root's is not."""
    match node:
        case g.Map(op="sqrt", args=(total,)):
            return _is_sum_of_powers(total, 0.5, _MAX_DEPTH)
        case g.Map(op="power", args=(total, exponent)) if 0 < (root := uniform_value(exponent) or 0) < 1:
            return _is_sum_of_powers(total, root, _MAX_DEPTH)
    return False


def _is_sum_of_powers(node: g.Node, root: float, depth: int) -> bool:
    """Whether no term is negative, and each has a degree of at least `1 / root`."""
    match node:
        case _ if not depth:
            return False
        case g.Reduce(combiner="deviance"):
            return bool(root >= 0.5)
        case g.Map(op="multiply", args=(left, right)):
            return left is right and bool(root >= 0.5)
        case g.Map(op="power", args=(base, exponent)) if (degree := uniform_value(exponent) or 0) > 1:
            is_unsigned = degree % 2 == 0 or (isinstance(base, g.Map) and base.op == "absolute")
            # Both exponents are rounded.
            return bool(is_unsigned and root * degree >= 1 - 2 * np.finfo(node.dtype).eps)
        case g.Map(op="add"):
            return all(_is_sum_of_powers(arg, root, depth - 1) for arg in node.args)
        case g.Map(op="where", args=(_, *sides)):
            return all(uniform_value(side) is not None or _is_sum_of_powers(side, root, depth - 1) for side in sides)
        case g.View() | g.Reduce(combiner="add" | "dot") | g.Map(op="divide" | "cast"):
            return _is_sum_of_powers(node.args[0], root, depth - 1)
    return False
