"""Nodes with Python's operators, so that a rule reads as its formula."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from fuse.ir.builder import GraphBuilder, uniform_value
from fuse.ir.graph import Node, View
from fuse.ir.index import estimate, product
from fuse.ir.ops import BOOL, DType


@dataclass(frozen=True, eq=False)
class Term:
    """All operands have this term's shape; a Python number takes its dtype too."""

    builder: GraphBuilder
    node: Node

    def _lifted(self, value: Operand) -> Node:
        return value.node if isinstance(value, Term) else self.builder.full(self.node.shape, value, self.node.dtype)

    def like(self, value: Operand) -> Term:
        return Term(self.builder, self._lifted(value))

    def apply(self, op: str, *others: Operand, dtype: DType | None = None) -> Term:
        nodes = [self.node, *map(self._lifted, others)]
        return Term(self.builder, self.builder.map(op, nodes, dtype or self.node.dtype))

    def cast(self, dtype: DType) -> Term:
        return Term(self.builder, self.builder.cast(self.node, dtype))

    def doubled(self) -> Term:
        """A broadcast value is doubled before it is broadcast."""
        node = self.node
        if not isinstance(node, View) or estimate(product(node.args[0].shape)) >= estimate(product(node.shape)):
            return self * 2
        return Term(
            self.builder, self.builder.view((Term(self.builder, node.args[0]) * 2).node, node.shape, node.index)
        )

    def test(self, op: str, *others: Operand) -> Term:
        return self.apply(op, *others, dtype=BOOL)

    def where(self, condition: Term, otherwise: Operand = 0) -> Term:
        """This term where the condition holds."""
        return Term(self.builder, self.builder.map("where", [condition.node, self.node, self._lifted(otherwise)]))

    def __mul__(self, other: Operand) -> Term:
        if uniform_value(self.node) == 1:
            return self.like(other)
        return self if uniform_value(self._lifted(other)) == 1 else self.apply("multiply", other)

    def __add__(self, other: Operand) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Term:
        return self.apply("subtract", other)

    def __truediv__(self, other: Operand) -> Term:
        return self.apply("divide", other)

    def __rsub__(self, other: Operand) -> Term:
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self.apply("negative")

    __radd__, __rmul__ = __add__, __mul__


Operand: TypeAlias = Term | float
Rule: TypeAlias = Callable[..., Term]
