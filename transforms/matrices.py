"""The externs that work on stacks of matrices. They batch without a loop, and have derivatives."""

from collections.abc import Sequence

import numpy as np

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder
from fuse.ir.index import Shape, positions
from fuse.ir.ops import quietly
from fuse.transforms.terms import Term
from fuse.transforms.views import stretched, transposed

FUNCTIONS = {
    "matmul": quietly(np.matmul),
    **{f"linalg.{name}": quietly(getattr(np.linalg, name)) for name in ("solve", "inv", "det", "slogdet", "cholesky")},
}
"""The operands of each have one dtype and the same leading axes."""


def is_stacked(extern: g.Node) -> bool:
    return isinstance(extern, g.Extern) and FUNCTIONS.get(extern.name) is extern.function


def is_product(node: g.Node) -> bool:
    """Whether the node multiplies two views, as the terms of a contraction do."""
    return isinstance(node, g.Map) and node.op == "multiply" and all(isinstance(arg, g.View) for arg in node.args)


def is_contraction(node: g.Node) -> bool:
    return isinstance(node, g.Reduce) and node.combiner == "dot" and is_product(node.args[0])


def call(b: GraphBuilder, name: str, operands: Sequence[g.Node], shape: Shape, position: int = 0) -> g.Node:
    extern = b.extern(name, FUNCTIONS[name], operands)
    return b.result(extern, position, operands[0].dtype, shape, range(len(shape)))


def matmul(b: GraphBuilder, left: g.Node, right: g.Node) -> g.Node:
    return call(b, "matmul", [left, right], (*left.shape[:-1], right.shape[-1]))


def solve(b: GraphBuilder, matrix: g.Node, right: g.Node) -> g.Node:
    return call(b, "linalg.solve", [matrix, right], right.shape)


def cotangent(b: GraphBuilder, result: g.Result, d: g.Node, place: int) -> g.Node | None:
    """That of the extern's operand number `place`, given that of one of its results."""
    extern = result.args[0]
    assert isinstance(extern, g.Extern)
    first, rank = extern.args[0], len(extern.args[0].shape)

    def t(node: g.Node) -> g.Node:
        return transposed(b, node, [*range(rank - 2), rank - 1, rank - 2])

    def times_inverse(scale: g.Node) -> g.Node:
        inverse = call(b, "linalg.inv", [first], first.shape)
        return b.map("multiply", [stretched(b, scale, first.shape, (rank - 2, rank - 1)), t(inverse)])

    match extern.name:
        case "matmul":
            return matmul(b, t(first), d) if place else matmul(b, d, t(extern.args[1]))
        case "linalg.solve":
            right = solve(b, t(first), d)
            return right if place else b.map("negative", [matmul(b, right, t(result))])
        case "linalg.inv":
            return b.map("negative", [matmul(b, matmul(b, t(result), d), t(result))])
        case "linalg.det":
            return times_inverse(b.map("multiply", [d, result]))
        case "linalg.slogdet":
            return times_inverse(d) if result.position else None
    # Cholesky's factor: symmetric, as the matrix is.
    inner = Term(b, matmul(b, t(result), d))
    *_, row, column = positions(first.shape)
    below = Term(b, b.iota(first.shape, row - column))
    lower = (inner * 0.5).where(below.test("equal", 0), inner.where(below.test("greater", 0)))
    full = solve(b, t(result), t(solve(b, t(result), lower.node)))
    return ((Term(b, full) + Term(b, t(full))) * 0.5).node
