"""Sums a cotangent over the axes along which its value was broadcast, in the form that fuses best."""

from collections.abc import Sequence

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder
from fuse.ir.index import positions
from fuse.transforms.matrices import is_product
from fuse.transforms.views import axes_in, on_axes, transposed

_MAX_DEPTH = 4


def summed(b: GraphBuilder, d: g.Node, kept: Sequence[int]) -> g.Node:
    """The sum over all other axes, with the `kept` ones in this order."""
    axes = [axis for axis in range(len(d.shape)) if axis not in kept]
    if all(d.shape[axis] == 1 for axis in axes):
        return b.view(d, *on_axes(positions(d.shape), d.shape, kept))
    if is_product(d):
        # A contraction has its summed axes last, and is computed in the order in which it is stored.
        terms = b.map("multiply", [transposed(b, factor, [*kept, *axes]) for factor in d.args])
        return b.reduce("dot", terms, range(len(kept), len(d.shape)))
    total = _factored(b, d, axes, _MAX_DEPTH) or b.reduce("add", d, axes)
    return transposed(b, total, [sorted(kept).index(axis) for axis in kept])


def _factored(b: GraphBuilder, d: g.Node, axes: Sequence[int], depth: int) -> g.Node | None:
    """The sum with a factor that is the same in all terms taken outside, if there is one.

    Such a factor usually comes from another sum, for which this one then need not wait.
    """
    if not isinstance(d, g.Map) or not depth:
        return None
    if d.op in ("add", "negative"):
        parts = [_factored(b, arg, axes, depth - 1) for arg in d.args]
        return b.map(d.op, [part for part in parts if part]) if all(parts) else None
    for place in (1, 0) if d.op == "multiply" else ():
        factor, rest = d.args[place], d.args[1 - place]
        if isinstance(factor, g.View) and set(axes).isdisjoint(axes_in(factor.index)):
            kept = [axis for axis in range(len(d.shape)) if axis not in axes]
            total = _factored(b, rest, axes, depth - 1) or b.reduce("add", rest, axes)
            return b.map("multiply", [total, b.view(factor, *on_axes(positions(d.shape), d.shape, kept))])
    return None
