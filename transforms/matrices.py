"""The externs that work on stacks of matrices. They batch without a loop, and have derivatives."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder
from fuse.ir.index import Shape, positions
from fuse.ir.ops import Array
from fuse.transforms.cofactors import cofactors
from fuse.transforms.drops import factors_of_times, guarded
from fuse.transforms.terms import Term
from fuse.transforms.views import stretched, transposed


def _matmul_dropping(place: int, left: Array, right: Array) -> Array:
    """The product, without the terms in which operand number `place` is 0."""
    result: Array = np.matmul(left, right)
    if not np.isnan(result.max(initial=0)):
        return result
    d, x = (right.mT, left.mT) if place else (left, right)
    result = np.asarray(np.matmul(d, np.where(np.isfinite(x), x, 0)))
    # Products of zeros and ones count the terms of each kind that were just left out.
    terms = [(np.nan, d != 0, np.isnan(x))]
    terms += [(s * t * np.inf, s * d > 0, x == t * np.inf) for s in (1, -1) for t in (1, -1)]
    for value, rows, columns in terms:
        if columns.any():
            result[np.matmul(rows, columns, dtype=np.float32) > 0] += value
    return np.swapaxes(result, -1, -2) if place else result


FUNCTIONS = {
    "matmul": np.matmul,
    "cofactors": cofactors,
    **{f"linalg.{name}": getattr(np.linalg, name) for name in ("solve", "inv", "det", "slogdet", "cholesky")},
}
"""The operands of each have one dtype and the same leading axes."""

_DROPPING = [partial(_matmul_dropping, place) for place in (0, 1)]


def is_stacked(extern: g.Node) -> bool:
    return isinstance(extern, g.Extern) and extern.function in (FUNCTIONS.get(extern.name), *_DROPPING)


def is_product(node: g.Node) -> bool:
    """Whether the node multiplies two views, as the terms of a contraction do."""
    return isinstance(node, g.Map) and node.op == "multiply" and all(isinstance(arg, g.View) for arg in node.args)


def is_dropping_product(node: g.Node) -> bool:
    """The same for a product in which a zero of the first view wins."""
    factors = factors_of_times(node)
    return factors is not None and all(isinstance(factor, g.View) for factor in factors)


def is_contraction(node: g.Node) -> bool:
    return isinstance(node, g.Reduce) and node.combiner == "dot" and is_product(node.args[0])


def call(b: GraphBuilder, name: str, operands: Sequence[g.Node], shape: Shape, position: int = 0) -> g.Node:
    extern = b.extern(name, FUNCTIONS[name], operands)
    return b.result(extern, position, operands[0].dtype, shape, range(len(shape)))


def matmul(b: GraphBuilder, left: g.Node, right: g.Node, dropping: int | None = None) -> g.Node:
    """A zero in operand number `dropping` makes its term 0, whatever the other factor is."""
    shape = (*left.shape[:-1], right.shape[-1])
    extern = b.extern("matmul", FUNCTIONS["matmul"] if dropping is None else _DROPPING[dropping], [left, right])
    return b.result(extern, 0, left.dtype, shape, range(len(shape)))


def solve(b: GraphBuilder, matrix: g.Node, right: g.Node) -> g.Node:
    return call(b, "linalg.solve", [matrix, right], right.shape)


def cotangent(b: GraphBuilder, result: g.Result, d: g.Node, place: int, may_drop: bool) -> g.Node | None:
    """That of the extern's operand number `place`, given that of one of its results."""
    extern = result.args[0]
    assert isinstance(extern, g.Extern)
    first, rank = extern.args[0], len(extern.args[0].shape)
    core = (rank - 2, rank - 1)
    on_left, on_right = (0, 1) if may_drop else (None, None)

    def t(node: g.Node) -> g.Node:
        return transposed(b, node, [*range(rank - 2), rank - 1, rank - 2])

    def wide(scalars: g.Node) -> Term:
        return Term(b, stretched(b, scalars, first.shape, core))

    def unless_dropped(part: g.Node) -> g.Node:
        """A matrix of the stack is dropped if all that comes of it is."""
        if not may_drop:
            return part
        is_zero = Term(b, d).test("equal", 0).node
        is_dropped = b.reduce("bitwise_and", is_zero, core) if len(d.shape) == rank else is_zero
        return guarded(Term(b, part), Term(b, stretched(b, is_dropped, part.shape, core))).node

    *_, row, column = positions(first.shape)
    below = Term(b, b.iota(first.shape, row - column))

    def lower_triangle(node: g.Node) -> g.Node:
        """With half of the diagonal."""
        return (Term(b, node) * 0.5).where(below.test("equal", 0), Term(b, node).where(below.test("greater", 0))).node

    match extern.name:
        case "matmul":
            part = matmul(b, t(first), d, on_right) if place else matmul(b, d, t(extern.args[1]), on_left)
            if extern.function is _DROPPING[place]:
                return guarded(Term(b, part), Term(b, extern.args[place]).test("equal", 0)).node
            return part
        case "linalg.solve":
            right = unless_dropped(solve(b, t(first), d))
            return right if place else b.map("negative", [matmul(b, right, t(result), on_left)])
        case "linalg.inv":
            return b.map("negative", [matmul(b, matmul(b, t(result), d, on_right), t(result), on_left)])
        case "linalg.det":
            return unless_dropped((wide(d) * Term(b, call(b, "cofactors", [first], first.shape))).node)
        case "cofactors":
            # A derivative is linear in each direction, and the same for any order of them.
            directions = [arg for k, arg in enumerate(extern.args) if k not in (0, place)]
            return unless_dropped(call(b, "cofactors", [first, *directions, d], first.shape))
        case "linalg.slogdet" if result.position:
            # A singular matrix has no derivative, but `inv` would raise for the whole stack.
            is_regular = wide(result).test("isfinite")
            regular = Term(b, first).where(is_regular, below.test("equal", 0).cast(first.dtype))
            inverse = Term(b, t(call(b, "linalg.inv", [regular.node], first.shape)))
            return unless_dropped((wide(d) * inverse.where(is_regular, np.nan)).node)
        case "linalg.cholesky":
            # NumPy reads only the lower triangle, where each element also stands for its mirror image.
            full = solve(b, t(result), t(solve(b, t(result), lower_triangle(matmul(b, t(result), d)))))
            return unless_dropped(lower_triangle(b.map("add", [full, t(full)])))
    return None
