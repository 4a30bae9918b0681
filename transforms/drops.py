"""Keeps an element that the function drops from adding anything to a gradient, even if its slope is NaN or infinite.

A dropped element's cotangent is 0, so all that can go wrong is `0 * slope`. Each cotangent knows whether anything may
have been dropped, and only then is that product guarded: a function that drops nothing pays nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder, uniform_value
from fuse.ir.ops import BOOL
from fuse.transforms.rewrite import body_inputs
from fuse.transforms.terms import Term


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


def mask_in(b: GraphBuilder, factor: g.Node) -> g.Node | None:
    """The booleans that a factor was cast from, as in `x * (x > 0)`."""
    source = factor.args[0] if isinstance(factor, g.View) else factor
    if not (isinstance(source, g.Map) and source.op == "cast" and source.args[0].dtype.kind == "b"):
        return None
    return b.view(source.args[0], factor.shape, factor.index) if isinstance(factor, g.View) else source.args[0]


_EXPONENTIALS = ("exp", "exp2", "expm1", "sinh", "cosh", "power")
_UNBOUNDED = ("add", "subtract", "multiply", "negative", "absolute", "sqrt", "cbrt", "hypot", "cast", "copy", "where")
_SATURATING = ("tanh", "arctan", "arctan2", "expit", "erf", "erfc", "ndtr", "exp", "exp2", "expm1", "logaddexp")


def absorbed_overflows(nodes: Sequence[g.Node], inputs: Iterable[g.Node] = ()) -> set[g.Node]:
    """The nodes between an exponential and an op that is flat at infinity, as in `1 / (1 + exp(-x))`.

    Their slopes are infinite only by overflow, and the cotangent vanishes faster than they grow. That is not so in
    `log(1 + exp(x))`, where 0 would be wrong. The `inputs` of a loop's body come from exponentials outside it.
    """
    huge = set(inputs)
    for node in nodes:
        if _is_exponential(node) or not huge.isdisjoint(_grows_with(node, huge)):
            huge.add(node)
    absorbed: set[g.Node] = set()
    for node in reversed(nodes):
        absorbed.update(huge.intersection(node.args if node in absorbed else _flat_in(node, huge)))
    return absorbed


def _is_exponential(node: g.Node) -> bool:
    if not isinstance(node, g.Map) or node.op not in _EXPONENTIALS:
        return False
    exponent = uniform_value(node.args[-1])
    return exponent is None or bool(exponent > 2)


def _grows_with(node: g.Node, huge: set[g.Node]) -> Sequence[g.Node]:
    match node:
        case g.Map(op="divide", args=(top, bottom)):
            return () if bottom in huge else (top,)
        case g.Map(op=op) if op not in (*_UNBOUNDED, "power"):
            return ()
    return node.args


def _flat_in(node: g.Node, huge: set[g.Node]) -> Sequence[g.Node]:
    match node:
        case g.Map(op="divide"):
            return node.args[1:]
        case g.Map(op="power", args=(base, exponent)):
            return () if (uniform_value(exponent) or 0) > 0 else (base,)
        case g.Map(op=op) if op in _SATURATING:
            return node.args
        case g.Repeat() if node in huge:
            outer = {inner: node.args[slot] for slot, inner in body_inputs(node).items() if node.args[slot] in huge}
            absorbed = absorbed_overflows(node.body.nodes, outer)
            return [arg for inner, arg in outer.items() if inner in absorbed]
    return ()


def is_norm(node: g.Node) -> bool:
    """Whether the node is the root of a sum of squares. Its slopes are bounded, though that of a root is not."""
    return isinstance(node, g.Map) and node.op == "sqrt" and _is_sum_of_squares(node.args[0], 8)


def _is_sum_of_squares(node: g.Node, depth: int) -> bool:
    match node:
        case _ if not depth:
            return False
        case g.Reduce(combiner="deviance"):
            return True
        case g.Map(op="multiply", args=(left, right)):
            return left is right
        case g.Map(op="power", args=(_, exponent)):
            return bool(uniform_value(exponent) == 2)
        case g.Map(op="add"):
            return all(_is_sum_of_squares(arg, depth - 1) for arg in node.args)
        case g.View() | g.Reduce(combiner="add" | "dot") | g.Map(op="divide" | "cast"):
            return _is_sum_of_squares(node.args[0], depth - 1)
    return False
