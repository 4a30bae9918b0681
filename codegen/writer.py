"""Writes Loops code, making each value once and in the outermost loop where its operands are known."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from fuse.ir.graph import CallSite
from fuse.ir.loops import For, Instruction, Literal, Operation, Place, Read, Shuffle, Value, Watch, operands
from fuse.ir.ops import BOOL, INT64, DType

V = TypeVar("V", Operation, Shuffle, Read)

_INTEGER_OPS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "minimum": min,
    "maximum": max,
}


@dataclass
class _Block:
    floor: int
    """The depth out of which no load may move: further out, its address may not exist."""
    body: list[Instruction] = field(default_factory=list)
    known: dict[object, Any] = field(default_factory=dict)


def known_int(value: Value) -> int | None:
    return int(value.value) if isinstance(value, Literal) and not value.value.shape else None


class Writer:
    def __init__(self) -> None:
        self._blocks = [_Block(0)]
        self._literals: dict[object, Literal] = {}
        self.body = self._blocks[0].body

    def literal(self, value: Any, dtype: DType = INT64, lanes: int = 1) -> Literal:
        array = np.asarray(value, dtype)
        lanes = array.size if array.shape else lanes
        array = array.reshape(()) if array.size == 1 else array
        return self._literals.setdefault((dtype, lanes, array.tobytes()), Literal(dtype, lanes, array))

    def _once(self, value: V, key: object, floor: int = 0) -> V:
        value.depth = max(floor, *(arg.depth for arg in operands(value)))
        block = self._blocks[value.depth]
        if key not in block.known:
            block.known[key] = value
            block.body.append(value)
        found: V = block.known[key]
        return found

    def op(self, op: str, *args: Value, dtype: DType | None = None) -> Value:
        """Scalar operands are broadcast. The result has the last operand's type unless `dtype` says otherwise."""
        dtype, lanes = dtype or args[-1].dtype, max(arg.lanes for arg in args)
        args = tuple(self.splat(arg, lanes) for arg in args)
        # Only index arithmetic moves across a guard: other values would fill registers far from their use.
        floor = 0 if lanes == 1 and dtype.kind in "ib" else self._blocks[-1].floor
        return self._once(Operation(dtype, lanes, op, args), (op, dtype, args), floor)

    def reinterpreted(self, value: Value, dtype: DType) -> Value:
        """The same bytes as lanes of another size."""
        lanes = value.lanes * value.dtype.itemsize // dtype.itemsize
        return self._once(Operation(dtype, lanes, "bitcast", (value,)), (dtype, value), self._blocks[-1].floor)

    def integer(self, op: str, first: Value | int, second: Value | int) -> Value:
        """An operation on int64, done now if it can be."""
        a, b = (self.literal(x) if isinstance(x, int) else x for x in (first, second))
        x, y = known_int(a), known_int(b)
        if x is not None and y is not None:
            return self.literal(_INTEGER_OPS[op](x, y), INT64, max(a.lanes, b.lanes))
        if (op, y) in (("add", 0), ("subtract", 0), ("multiply", 1), ("floor_divide", 1)):
            return a
        return b if (op, x) in (("add", 0), ("multiply", 1)) else self.op(op, a, b)

    def less(self, first: Value, second: Value) -> Value:
        if isinstance(first, Literal) and isinstance(second, Literal):
            return self.literal(first.value < second.value, BOOL, max(first.lanes, second.lanes))
        return self.op("less", first, second, dtype=BOOL)

    def splat(self, value: Value, lanes: int) -> Value:
        return value if value.lanes == lanes else self.shuffle([value], [0] * lanes)

    def shuffle(self, args: Sequence[Value], picks: Sequence[int]) -> Value:
        first, picks = args[0], tuple(picks)
        if len(args) == 1 and isinstance(first, Literal):
            value = first.value[list(picks)] if first.value.shape else first.value
            return self.literal(value, first.dtype, len(picks))
        if picks == tuple(range(first.lanes)):
            return first
        shuffle = Shuffle(first.dtype, len(picks), tuple(args), picks)
        return self._once(shuffle, (shuffle.args, picks), self._blocks[-1].floor)

    def read(self, place: Place, lanes: int, may_change: bool) -> Value:
        value = Read(place.buffer.dtype, lanes, place)
        if may_change:
            return self._once(value, value, len(self._blocks) - 1)
        return self._once(value, (place, lanes), self._blocks[-1].floor)

    def watch(
        self, site: CallSite, args: Sequence[Value], result: Value, mask: Value | None = None, is_fold: bool = False
    ) -> None:
        """It stays inside every guard, since what does not run raises nothing."""
        watch = Watch(site, tuple(args), result, mask if result.lanes > 1 else None, is_fold)
        block = self._blocks[max(self._blocks[-1].floor, *(value.depth for value in operands(watch)))]
        if block.known.setdefault((site, result, watch.mask), watch) is watch:
            block.body.append(watch)

    def effect(self, instruction: Instruction) -> None:
        self._blocks[-1].body.append(instruction)

    def assume_less(self, start: Value, stop: Value) -> None:
        self._blocks[-1].known[start, stop] = True

    def loop(
        self,
        start: Value,
        stop: Value,
        step: int | None,
        initial: Sequence[Value],
        body: Callable[[Value, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """A loop, or with no step a guard, out of which loads are not hoisted."""
        first, last = known_int(start), known_int(stop)
        if first is not None and last is not None and (step is None or last - first <= step):
            return list(body(start, list(initial)) if first < last else initial)
        is_entered = None not in (first, last) or any((start, stop) in block.known for block in self._blocks)
        if is_entered and step is None:
            return list(body(start, list(initial)))
        depth = len(self._blocks)
        counter = Value(INT64, 1, depth=depth)
        carried = tuple(Value(value.dtype, value.lanes, depth=depth) for value in initial)
        self._blocks.append(_Block(self._blocks[-1].floor if step else depth))
        self.assume_less(start, stop)
        yielded = tuple(body(counter, list(carried)))
        results = tuple(Value(value.dtype, value.lanes, depth=depth - 1) for value in initial)
        inside = self._blocks.pop().body
        self.effect(For(counter, start, stop, step, tuple(initial), carried, inside, yielded, results, is_entered))
        return list(results)

    def scope(self, body: Callable[[], object]) -> None:
        """Code whose loads are not shared with, or moved before, anything outside it."""
        outer, known = self._blocks[-1], self._blocks[-1].known
        floor, outer.floor, outer.known = outer.floor, len(self._blocks) - 1, dict(known)
        body()
        outer.floor = floor
        outer.known = {key: value for key, value in outer.known.items() if not isinstance(value, Read)}
