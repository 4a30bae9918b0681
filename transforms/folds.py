"""The cotangents of the operands of a reduction, a scan or a scatter."""

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder
from fuse.ir.index import Counter, counters, dense_strides, dot, positions, product
from fuse.ir.ops import BOOL, INT64
from fuse.transforms.drops import times
from fuse.transforms.errors import not_differentiable
from fuse.transforms.rewrite import loop_body
from fuse.transforms.scalars import CHOICES, RULES
from fuse.transforms.terms import Rule, Term
from fuse.transforms.views import along, flipped, is_one_to_one, padded, stretched, transposed


def of_reduction(b: GraphBuilder, node: g.Reduce, d: g.Node, may_drop: bool) -> g.Node:
    x = Term(b, node.args[0])

    def wide(folded: Term) -> Term:
        return Term(b, stretched(b, folded.node, x.node.shape, node.axes))

    def summed(terms: Term) -> Term:
        return Term(b, b.reduce("add", terms.node, node.axes))

    given, scaled = Term(b, d), times if may_drop else Term.__mul__
    if node.combiner in CHOICES:
        is_best = x.test("equal", wide(Term(b, node)))
        return wide(given / summed(x.like(1).where(is_best))).where(is_best).node
    if node.combiner == "deviance":
        count = b.cast(b.iota((), product(x.node.shape[axis] for axis in node.axes)), node.dtype)
        return scaled(wide(given * 2), x - wide(summed(x) / Term(b, b.broadcast(count, node.shape)))).node
    if node.combiner == "multiply":
        return scaled(wide(given), Term(b, _product_of_others(b, x.node, node.axes))).node
    assert node.combiner in ("add", "dot")
    return wide(given).node


def _product_of_others(b: GraphBuilder, x: g.Node, axes: tuple[int, ...]) -> g.Node:
    """What comes before each element times what comes after it; dividing the whole product would fail at a zero."""
    order = [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes]
    moved, last = transposed(b, x, order), len(order) - len(axes)
    rows = b.reshape(moved, (*moved.shape[:last], product(moved.shape[last:])))

    def before(terms: g.Node) -> g.Node:
        return b.scan("multiply", _delayed(b, terms, last, 1), last)

    others = b.map("multiply", [before(rows), flipped(b, before(flipped(b, rows, last)), last)])
    return transposed(b, b.reshape(others, moved.shape), [order.index(axis) for axis in range(len(order))])


def _delayed(b: GraphBuilder, x: g.Node, axis: int, first: float) -> g.Node:
    return padded(b, b.view(x, *along(x.shape, axis, x.shape[axis] - 1)), axis, 1, 0, first)


def of_scan(b: GraphBuilder, node: g.Scan, d: g.Node, may_drop: bool) -> g.Node:
    axis, shape = node.axis, node.shape
    if node.combiner == "add":
        return flipped(b, b.scan("add", flipped(b, d, axis), axis), axis)
    earlier, later = (along(shape, axis, shape[axis] - 1, start) for start in (0, 1))
    step = [Term(b, b.view(*view)) for view in ((node, *later), (node, *earlier), (node.args[0], *later))]
    by_total, by_element = (rule(step[0].like(1), *step).node for rule in RULES[node.combiner] if rule)

    def scaled(total: Term, slope: Term) -> Term:
        if node.combiner in CHOICES:
            return times(slope, total)
        return times(total, slope) if may_drop else total * slope

    return scaled(Term(b, _backwards(b, d, by_total, axis, scaled)), Term(b, padded(b, by_element, axis, 1, 0, 1))).node


def _backwards(b: GraphBuilder, d: g.Node, factors: g.Node, axis: int, scaled: Rule) -> g.Node:
    """Solves `r[i] = d[i] + factors[i] * r[i + 1]` along the axis."""
    depth = max((counter.depth + 1 for length in d.shape for counter in counters(length)), default=0)
    counter, inner = Counter("step", factors.shape[axis], depth), GraphBuilder(lambda: d.line)
    totals, weights = (inner.input(slot, d.dtype, node.shape) for slot, node in enumerate((d, factors)))
    here, following = (along(d.shape, axis, 1, counter.trips - counter.expr - k) for k in (1, 0))
    gain = scaled(Term(inner, inner.view(totals, *following)), Term(inner, inner.view(weights, *here))).node
    updated = inner.store(totals, here[1], inner.map("add", [inner.view(totals, *here), gain]))
    return b.carried(b.repeat(loop_body([g.Write(totals, updated)]), counter, [d, factors]), 0)


def of_scatter(b: GraphBuilder, node: g.Scatter, d: g.Node) -> tuple[g.Node, g.Node]:
    """Those of the target and of the value."""
    target, value, *indices = node.args

    def picked(whole: g.Node) -> Term:
        return Term(b, b.gather(whole, indices) if indices else b.broadcast(whole, value.shape))

    to_target, to_value = d, picked(d)
    if node.combiner is None:
        to_target = b.scatter(d, indices, to_value.like(0).node)
        if not is_one_to_one([b.index_of(index) for index in indices], value.shape):
            # Of several values for one element, only the last arrives.
            turns = b.iota(value.shape, dot(positions(value.shape), dense_strides(value.shape)))
            last = picked(b.scatter(b.full(node.shape, 0, INT64), indices, turns))
            to_value = to_value.where(last.test("equal", Term(b, turns)))
    elif node.combiner == "subtract":
        to_value = -to_value
    elif node.combiner in CHOICES:
        stays, arrives = (b.map("equal", pair, BOOL) for pair in ([target, node], [value, picked(node).node]))
        ties = b.scatter(b.cast(stays, node.dtype), indices, b.cast(arrives, node.dtype), "add")
        share = Term(b, d) / Term(b, ties)
        to_target, to_value = share.where(Term(b, stays)).node, picked(share.node).where(Term(b, arrives))
    elif node.combiner != "add":
        raise not_differentiable(f"{node.combiner}.at", node.line)
    return to_target, to_value.node
