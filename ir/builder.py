"""Makes graph nodes, simplifying as it goes; equal nodes are one object."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from fuse.ir import ops
from fuse.ir.graph import (
    CallSite,
    Carried,
    Concat,
    Constant,
    Empty,
    Extern,
    Gather,
    Graph,
    Input,
    Iota,
    Line,
    Map,
    Mark,
    Node,
    Reduce,
    Repeat,
    Result,
    Scan,
    Scatter,
    View,
)
from fuse.ir.index import Counter, Index, Shape, complexity, dense_strides, dot, positions, product, total
from fuse.ir.interpret_events import raised_events
from fuse.ir.ops import BOOL, INT64, DType
from fuse.ir.overflow import ANY_LENGTH, compose_within

N = TypeVar("N", bound=Node)

MAX_INDEX_COMPLEXITY = 1500
"""Index expressions are not composed past this: each roll or reshape can double their length."""

MAX_CONCAT_PARTS = 8
"""A longer join becomes a store per part, so that no loop has to tell that many pieces apart."""


def uniform_value(node: Node) -> Any:
    """The NumPy scalar that fills the node, or None if it is not a broadcast constant."""
    source = node.args[0] if isinstance(node, View) else node
    return source.value[()] if isinstance(source, Constant) and not source.shape else None


class GraphBuilder:
    def __init__(self, locate: Callable[[], Line] = Line, first_serial: int = 0) -> None:
        self._locate, self._first_serial = locate, first_serial
        self._nodes: dict[object, Any] = {}
        self._made: set[Node] = set()
        self._updated: set[Node] = set()
        self._line: Line | None = None

    @contextmanager
    def at(self, line: Line) -> Iterator[None]:
        """Give new nodes this line, and not the one that is running."""
        before, self._line = self._line, line
        try:
            yield
        finally:
            self._line = before

    def __len__(self) -> int:
        return len(self._nodes)

    def latest(self, count: int) -> Iterator[Node]:
        return islice(reversed(self._nodes.values()), count)

    def __contains__(self, node: Node) -> bool:
        return node in self._made

    def _make(
        self,
        kind: type[N],
        dtype: DType,
        shape: Sequence[Index],
        args: Sequence[Node],
        *fields: Any,
        sites: Sequence[CallSite] = (),
    ) -> N:
        shape, args = tuple(shape), tuple(args)
        # Constants are told apart by their bits: 0.0 == -0.0, and NaN equals nothing.
        key = (kind, dtype, shape, args, fields[0].tobytes() if kind is Constant else fields)
        node: N | None = self._nodes.get(key)
        if node is None:
            serial = self._first_serial + len(self._nodes)
            node = self._nodes[key] = kind(
                dtype, shape, args, *fields, serial=serial, line=self._line or self._locate()
            )
            self._made.add(node)
        node.sites.extend([site for site in sites if site not in node.sites])
        return node

    def input(self, slot: int, dtype: DType, shape: Shape, strides: Shape | None = None) -> Input:
        return self._make(Input, dtype, shape, (), slot, dense_strides(shape) if strides is None else strides)

    def constant(self, value: Any, dtype: DType | None = None) -> Node:
        array = np.array(value, dtype, order="C")
        return self._make(Constant, array.dtype, array.shape, (), array)

    def full(self, shape: Shape, value: Any, dtype: DType) -> Node:
        return self.broadcast(self.constant(value, dtype), shape)

    def empty(self, shape: Shape, dtype: DType) -> Node:
        return self._make(Empty, dtype, shape, ())

    def iota(self, shape: Shape, index: Index) -> Node:
        """`index` is written in `positions(shape)`, as are the indices of `view` and `store`."""
        if isinstance(index, int):
            return self.full(shape, index, INT64)
        return self._make(Iota, INT64, shape, (), index)

    def index_of(self, node: Node) -> Index | None:
        """The index expression that an int64 node equals, if it is an iota or uniform."""
        if isinstance(node, Iota):
            return node.index
        value = uniform_value(node)
        return int(value) if value is not None and node.dtype == INT64 else None

    def map(self, op: str, args: Sequence[Node], dtype: DType | None = None, sites: Sequence[CallSite] = ()) -> Node:
        """The result has the type of the last operand unless `dtype` says otherwise."""
        dtype, shape = args[-1].dtype if dtype is None else dtype, args[0].shape
        values = [uniform_value(arg) for arg in args]
        is_known = all(value is not None for value in (values[:1] if op == "where" else values))
        # What warns must do so in every call.
        if is_known and not any(raised_events(site, values, dtype) for site in sites):
            if op == "where":
                return args[1 if values[0] else 2]
            return self.full(shape, ops.evaluate(op, values, dtype), dtype)
        return self._make(Map, dtype, shape, args, op, sites=sites)

    def mark(self, node: Node, is_example: bool = False, tag: int | None = None) -> Mark:
        return self._make(Mark, node.dtype, node.shape, [node], "copy", len(self) if tag is None else tag, is_example)

    def cast(self, node: Node, dtype: DType) -> Node:
        return node if node.dtype == dtype else self.map("cast", [node], dtype)

    def view(self, node: Node, shape: Shape, index: Sequence[Index]) -> Node:
        if 0 in shape:
            return self.empty(shape, node.dtype)
        index = tuple(0 if length == 1 else part for part, length in zip(index, node.shape, strict=True))
        # A new use of an array from before an update would force that update to copy it whole.
        inner = node.index if isinstance(node, View) and node.args[0] not in self._updated else None
        if inner is not None and complexity(inner) * complexity(index) < 50 * MAX_INDEX_COMPLEXITY:
            composed = compose_within(inner, index, node.args[0].shape)
            if composed is not None and complexity(composed) < MAX_INDEX_COMPLEXITY:
                node, index = node.args[0], composed
        if shape == node.shape and index == positions(shape):
            return node
        if isinstance(node, Iota) and complexity([node.index]) < MAX_INDEX_COMPLEXITY:
            values = compose_within([node.index], index, ANY_LENGTH)
            if values:
                return self.iota(shape, values[0])
        if isinstance(node, Constant) and node.shape and all(isinstance(part, int) for part in index):
            return self.full(shape, node.value[index], node.dtype)  # type: ignore[index]
        return self._make(View, node.dtype, shape, [node], index)

    def broadcast(self, node: Node, shape: Shape) -> Node:
        if node.shape == shape:
            return node
        return self.view(node, shape, positions(shape)[len(shape) - len(node.shape) :])

    def reshape(self, node: Node, shape: Shape) -> Node:
        """The same elements in C order."""
        if 0 in shape:
            return self.empty(shape, node.dtype)
        return self.view(node, shape, unravel(dot(positions(shape), dense_strides(shape)), node.shape))

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        first = parts[0]
        shape = (*first.shape[:axis], total(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
        parts = [part for part in parts if 0 not in part.shape]
        if len(parts) == 1:
            return parts[0]
        if 0 < len(parts) <= MAX_CONCAT_PARTS:
            return self._make(Concat, first.dtype, shape, parts, axis)
        joined = self.empty(shape, first.dtype)
        start: Index = 0
        for part in parts:
            index = [at + start if k == axis else at for k, at in enumerate(positions(part.shape))]
            joined, start = self.store(joined, index, part), start + part.shape[axis]
        return joined

    def gather(self, node: Node, indices: Sequence[Node]) -> Node:
        shape, known = indices[0].shape, [self.index_of(index) for index in indices]
        if 0 in shape or 0 in node.shape:
            return self.empty(shape, node.dtype)
        if None not in known:
            return self.view(node, shape, [part for part in known if part is not None])
        return self._make(Gather, node.dtype, shape, [node, *indices])

    def scatter(
        self,
        target: Node,
        indices: Sequence[Node],
        value: Node,
        combiner: str | None = None,
        sites: Sequence[CallSite] = (),
    ) -> Node:
        if 0 in value.shape or 0 in target.shape:
            return target
        self._updated.add(target)
        return self._make(Scatter, target.dtype, target.shape, [target, value, *indices], combiner, sites=sites)

    def store(self, target: Node, index: Sequence[Index], value: Node) -> Node:
        """`target` with `value` stored at `index`, which is written in `positions(value.shape)`."""
        return self.scatter(target, [self.iota(value.shape, part) for part in index], value)

    def reduce(self, combiner: str, node: Node, axes: Sequence[int], sites: Sequence[CallSite] = ()) -> Node:
        shape = tuple(length for k, length in enumerate(node.shape) if k not in axes)
        dtype = INT64 if combiner.startswith("arg") else node.dtype
        if 0 in node.shape:
            return self.full(shape, ops.identity(combiner if combiner in ops.OPS else "add", dtype), dtype)
        count = product(node.shape[k] for k in axes)
        # Twice as many short positions fit a vector.
        narrow = (
            np.dtype(np.int32) if combiner.startswith("arg") and isinstance(count, int) and count < 2**31 else dtype
        )
        return self.cast(self._make(Reduce, narrow, shape, [node], combiner, tuple(sorted(axes)), sites=sites), dtype)

    def scan(self, combiner: str, node: Node, axis: int, sites: Sequence[CallSite] = ()) -> Node:
        if 0 in node.shape or node.shape[axis] == 1:
            return node
        return self._make(Scan, node.dtype, node.shape, [node], combiner, axis, sites=sites)

    def extern(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Node],
        sites: Sequence[CallSite] = (),
    ) -> Extern:
        return self._make(Extern, BOOL, (), args, name, function, sites=sites)

    def result(self, extern: Extern, position: int, dtype: DType, shape: Shape, order: Sequence[int]) -> Node:
        return self._make(Result, dtype, shape, [extern], position, tuple(order))

    def repeat(self, body: Graph, counter: Counter, args: Sequence[Node]) -> Repeat:
        self._updated.update(args[write.target.slot] for write in body.writes)
        return self._make(Repeat, BOOL, (), args, body, counter)

    def carried(self, repeat: Repeat, slot: int) -> Node:
        return self._make(Carried, repeat.args[slot].dtype, repeat.args[slot].shape, [repeat], slot)


def unravel(offset: Index, shape: Shape) -> tuple[Index, ...]:
    """The index of element number `offset`, counted in C order."""
    index = []
    outer: Index = 0
    for axis, length in enumerate(shape):
        here = offset // product(shape[axis + 1 :])
        index.append(here - outer * length)
        outer = here
    return tuple(index)
