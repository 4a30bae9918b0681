"""The running values of a fold: how they start, take in vectors, and become one result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from fuse.codegen.registers import PLAIN_BLOCKS
from fuse.codegen.shuffles import blocks_of
from fuse.codegen.writer import Writer
from fuse.ir import ops
from fuse.ir.graph import CallSites
from fuse.ir.loops import Operation, Value
from fuse.ir.ops import BOOL, DType
from fuse.ir.stage import is_ordered
from fuse.ir.target import Target

_RELATIONS = {"maximum": "greater", "minimum": "less"}


@dataclass(frozen=True)
class Accumulator:
    """Its state is one value or, if it compensates, a sum and the sum of the errors made in rounding it."""

    writer: Writer
    target: Target
    op: str
    dtype: DType
    lanes: int
    blocks: float
    can_wait: bool
    """Whether others keep the core busy while it adds its products one after another."""
    sites: CallSites = ()
    is_product: bool = False
    """Whether its terms are watched only by their factors, as they are never computed on their own."""

    @property
    def compensates(self) -> bool:
        return self.blocks > PLAIN_BLOCKS

    @property
    def size(self) -> int:
        return 1 + self.compensates

    def identity(self, lanes: int) -> Value:
        return self.writer.literal(ops.identity(self.op, self.dtype), self.dtype, lanes)

    def start(self) -> list[Value]:
        return [self.identity(self.lanes)] * self.size

    def take(self, state: Sequence[Value], values: Sequence[Value], mask: Value | None) -> list[Value]:
        factors = [factor for value in values for factor in _factors(value) or [value]] if self.is_product else None
        if mask:
            values = [self.writer.op("where", mask, value, self.identity(mask.lanes)) for value in values]
        steps = [[part] for v in values for part in self._parts(v)] if is_ordered(self.op, self.dtype) else [values]
        for step in steps:
            before, state = state[0], self._with(state, step)
            for site in self.sites:
                self.writer.watch(site, [before, *(factors or step)], state[0], is_fold=self.op == "add")
        return list(state)

    def _with(self, state: Sequence[Value], values: Sequence[Value]) -> list[Value]:
        """Combine the values among themselves first: only the last step waits for the previous trip."""
        op = self.writer.op
        products = list(filter(None, map(_factors, values)))
        if self.op == "add" and self.dtype.kind == "f" and len(products) == len(values):
            factors = [pair for a, b in products for pair in zip(self._parts(a), self._parts(b))]
            is_chained = (len(factors) == 1 or self.can_wait) and not self.compensates
            value = state[0] if is_chained else op("multiply", *factors.pop(0))
            for a, b in factors:
                value = op("multiply_add", a, b, value)
            if is_chained:
                return [value]
        else:
            parts = [part for value in values for part in self._parts(value)]
            is_narrow = self.lanes * self.dtype.itemsize <= self.target.vector_bytes and not self.target.keeps_nans
            if self.op in _RELATIONS and self.dtype.char in "fd" and len(parts) > 1 and is_narrow:
                return [self._extreme(parts, state[0])]
            value = _tree(partial(op, self.op), parts)
        total = op(self.op, state[0], value)
        if not self.compensates:
            return [total]
        absorbed = op("subtract", total, state[0])
        error = op("add", op("subtract", state[0], op("subtract", total, absorbed)), op("subtract", value, absorbed))
        return [total, op("add", state[1], error)]

    def finish(self, state: Sequence[Value], across_lanes: bool) -> Value:
        op, value = self.writer.op, state[0]
        if self.compensates:
            # An infinite sum has no meaningful error.
            value = op("where", op("isfinite", state[1], dtype=BOOL), op("add", value, state[1]), value)
        whole = value
        while across_lanes and value.lanes > 1:
            value = op(self.op, *self._parts(value, value.lanes // 2))
        for site in self.sites if value is not whole else ():
            self.writer.watch(site, [whole], value)
        return value

    def _parts(self, value: Value, lanes: int | None = None) -> list[Value]:
        lanes = lanes or self.lanes
        if value.lanes <= lanes:
            return [self.writer.splat(value, lanes)]
        return blocks_of(self.writer, value, lanes)

    def _extreme(self, values: list[Value], previous: Value) -> Value:
        """A plain comparison loses a NaN in its first operand, so all the values are searched for one together."""
        op = self.writer.op

        def better(a: Value, b: Value) -> Value:
            return op("where", op(_RELATIONS[self.op], a, b, dtype=BOOL), a, b)

        has_nan = _tree(partial(op, "bitwise_or"), [op("isnan", value, dtype=BOOL) for value in values])
        return op("where", has_nan, self.writer.literal(math.nan, self.dtype), better(_tree(better, values), previous))


def _factors(value: Value) -> tuple[Value, ...] | None:
    return value.args if isinstance(value, Operation) and value.op == "multiply" else None


def _tree(combine: Callable[[Value, Value], Value], values: list[Value]) -> Value:
    while len(values) > 1:
        pairs = [combine(a, b) for a, b in zip(values[::2], values[1::2])]
        values = pairs + values[2 * len(pairs) :]
    return values[0]
