"""Sums a cotangent over the axes along which its value was broadcast, in the form that fuses best."""

import math
from collections.abc import Callable, Sequence

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder
from fuse.ir.index import positions
from fuse.transforms.drops import factors_of_times, times
from fuse.transforms.matrices import is_dropping_product, is_product
from fuse.transforms.terms import Term
from fuse.transforms.views import axes_in, on_axes, transposed

_MAX_DEPTH = 4


def summed(b: GraphBuilder, d: g.Node, kept: Sequence[int], is_batched: bool = False) -> g.Node:
    """The sum over all other axes, with the `kept` ones in this order. For a mask, whether any is true."""
    axes = [axis for axis in range(len(d.shape)) if axis not in kept]
    if all(d.shape[axis] == 1 for axis in axes):
        return b.view(d, *on_axes(positions(d.shape), d.shape, kept))
    if d.dtype.kind == "b":
        return transposed(b, b.reduce("bitwise_or", d, axes), [sorted(kept).index(axis) for axis in kept])
    dropping = factors_of_times(d)
    is_matrix = dropping is not None and _is_matrix_product(dropping, is_batched)
    if is_matrix or is_product(d) or is_dropping_product(d):
        # A contraction has its summed axes last, and is computed in the order in which it is stored.
        left, right = (transposed(b, factor, [*kept, *axes]) for factor in dropping or d.args)
        inner = range(len(kept), len(d.shape))
        if is_matrix:
            return _dropping_contraction(b, left, right, inner)
        terms = times(Term(b, left), Term(b, right)).node if dropping else b.map("multiply", [left, right])
        return b.reduce("dot", terms, inner)
    total = _factored(b, d, axes, _MAX_DEPTH) or b.reduce("add", d, axes)
    return transposed(b, total, [sorted(kept).index(axis) for axis in kept])


def _is_matrix_product(factors: Sequence[g.Node], is_batched: bool) -> bool:
    """Whether each factor is repeated along some axis, or may be once the examples of a batch are stacked."""
    every = axes_in(positions(factors[0].shape))
    repeated = [isinstance(factor, g.View) and axes_in(factor.index) != every for factor in factors]
    return any(repeated) if is_batched else all(repeated)


def _dropping_contraction(b: GraphBuilder, d: g.Node, x: g.Node, inner: Sequence[int]) -> g.Node:
    """The sum of `times(d, x)` as a plain product, because a test in each term would more than double its time.

    What is not finite in `x` is left out. Where such an element counts, its row and column of the result are known
    without a second product, and their crossing is made NaN.
    """
    shape, at = d.shape, positions(d.shape)

    def mapped(view: g.Node, function: Callable[[Term], Term]) -> g.Node:
        source, index = (view.args[0], view.index) if isinstance(view, g.View) else (view, at)
        return b.view(function(Term(b, source)).node, shape, index)

    def varying(node: g.Node) -> list[int]:
        return axes_in(node.index if isinstance(node, g.View) else at)

    def anywhere(masks: Sequence[g.Node], along: Sequence[int]) -> g.Node:
        """Whether all the masks hold at some place along these axes, repeated to the shape of the terms."""
        axes = sorted({axis for mask in masks for axis in varying(mask)})
        found, *others = (b.view(mask, *on_axes(at, shape, axes)) for mask in masks)
        found = b.map("bitwise_and", [found, *others]) if others else found
        folded = [k for k, axis in enumerate(axes) if axis in along]
        found = b.reduce("bitwise_or", found, folded) if folded else found
        return b.view(found, shape, [at[axis] for axis in axes if axis not in along])

    is_bad = mapped(x, lambda source: source.test("isfinite").apply("invert"))
    meets_bad = anywhere([is_bad], [axis for axis in varying(x) if axis not in varying(d)])
    rows = anywhere([mapped(d, lambda source: source.test("not_equal", 0)), meets_bad], inner)
    outer = on_axes(at, shape, range(len(shape) - len(inner)))
    is_spoilt = b.map("bitwise_and", [b.view(mask, *outer) for mask in (rows, anywhere([is_bad], inner))])
    finite = mapped(x, lambda source: source.where(source.test("isfinite")))
    total = Term(b, b.reduce("dot", b.map("multiply", [d, finite]), inner))
    return (total * total.like(math.nan).where(Term(b, is_spoilt), 1)).node


def _factored(b: GraphBuilder, d: g.Node, axes: Sequence[int], depth: int) -> g.Node | None:
    """The sum with a factor that is the same in all terms taken outside, if there is one.

    Such a factor usually comes from another sum, for which this one then need not wait.
    """
    if not isinstance(d, g.Map) or not depth:
        return None
    if d.op in ("add", "negative"):
        parts = [_factored(b, arg, axes, depth - 1) for arg in d.args]
        return b.map(d.op, [part for part in parts if part]) if all(parts) else None
    for place in {"multiply": (1, 0), "divide": (1,)}.get(d.op, ()):
        factor, rest = d.args[place], d.args[1 - place]
        if isinstance(factor, g.View) and set(axes).isdisjoint(axes_in(factor.index)):
            kept = [axis for axis in range(len(d.shape)) if axis not in axes]
            total = _factored(b, rest, axes, depth - 1) or b.reduce("add", rest, axes)
            return b.map(d.op, [total, b.view(factor, *on_axes(positions(d.shape), d.shape, kept))])
    return None
