"""Traced arrays: views of buffers whose contents are graph nodes, replaced by each store."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuse.ir.builder import uniform_value
from fuse.ir.call import Source
from fuse.ir.graph import Input, Node
from fuse.ir.index import Index, Shape, dense_strides, hint, positions, product
from fuse.ir.ops import DType
from fuse.ir.overflow import compose_within
from fuse.tracer.call_sites import scattered
from fuse.tracer.dispatch import call
from fuse.tracer.numbers import Traced
from fuse.tracer.recording import builder, current, refuse, reject, retry
from fuse.tracer.trips import Entered, Scope

Order = tuple[int, ...]
"""Axes as they lie in memory, outermost first."""

Region = tuple[Shape, tuple[Index, ...]] | None
"""A shape and the buffer's index at each of its positions; None is the whole buffer as it is."""


_MAX_RANK = 64


class Buffer:
    """A block of memory. Its latest store is held back, so that the next can replace it and a read can reuse it."""

    def __init__(self, node: Node, order: Order, source: Source | None = None) -> None:
        self.order, self.source = order, source
        self.input = node if source and isinstance(node, Input) else None
        self.version = 0
        self.scope = current().open_scopes[-1] if source else current().scope
        """The graph that its contents are in."""
        self._node = node
        self._latest: tuple[Region, Node] | None = None

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def owner(self) -> Buffer:
        """The buffer whose memory this is."""
        return self

    def contents(self) -> Node:
        """The contents with every store applied; for an input, a chain of scatters into it."""
        self._enter(current().scope)
        return self._settled()

    def _enter(self, scope: Scope) -> None:
        """Become an input of each repeat that has begun since the last use."""
        if self.scope is scope:
            return
        if scope.outer is None:
            retry(self.scope.site or scope.site)
        self._enter(scope.outer)
        inner = scope.input(self._settled(), self.order)
        scope.buffers[self] = Entered(inner, self.input, self.version)
        self.move_to(scope, inner, inner)

    def move_to(self, scope: Scope, node: Node, root: Input | None) -> None:
        """Move to another graph, in which the contents are `node` and updates are to `root`."""
        self.scope, self._node, self.input, self._latest = scope, node, root, None

    def _settled(self) -> Node:
        if self._latest:
            (region, value), self._latest = self._latest, None
            if region or self.input:
                value = self.scope.builder.store(self._node, region[1] if region else positions(self.shape), value)
            self._node = value
        return self._node

    def load(self, region: Region) -> Node:
        self._enter(current().scope)
        if self._latest and self._latest[0] == region:
            return self._latest[1]
        whole = self._latest[1] if self._latest and self._latest[0] is None else self.contents()
        return builder().view(whole, *region) if region else whole

    def _prepare_write(self) -> None:
        self._enter(current().scope)
        if self.source and not self.version:
            current().check_apart(self, is_written=True)

    def store(self, region: Region, value: Node) -> None:
        self._prepare_write()
        if region is None:
            self._node = self.input or self._node
        elif self._latest and self._latest[0] != region:
            self.contents()
        self._latest, self.version = (region, value), self.version + 1

    def scatter(self, indices: Sequence[Node], value: Node, combiner: str | None) -> None:
        self._prepare_write()
        self._node, self.version = scattered(self.contents(), indices, value, combiner), self.version + 1


class Origin(NamedTuple):
    """How NumPy makes a view: `function(parent, *args)`."""

    function: Callable[..., Any]
    parent: Array
    args: tuple[Any, ...] = ()


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Array]:
    def method(*operands: Any) -> Array:
        result: Array = call(ufunc, *(operands[::-1] if reflected else operands))
        return result

    return method


class Array(Traced):
    """An ndarray or, if `scalar`, a NumPy scalar. Strides count elements and only decide questions of layout."""

    def __init__(self, buffer: Buffer, dtype: DType, strides: Shape, scalar: bool = False) -> None:
        self.buffer, self.dtype, self.strides, self.scalar = buffer, dtype, strides, scalar
        self.shape = buffer.shape
        if len(self.shape) > _MAX_RANK or dtype.itemsize * math.prod(hint(n) or 1 for n in self.shape) >= 2**63:
            reject("makes an array that is too big")
        self.region: Region = None
        self.origin: Origin | None = None
        self.is_view = False
        """Whether NumPy's would be a view of a temporary, even if this one has no origin."""
        self.writeable = not scalar
        self.lens: tuple[str, DType] | None = None
        """The op ("real", "imag" or "bitcast") that gives this view's elements from the buffer's, and their dtype."""

    @property
    def kind(self) -> type:
        return self.dtype.type if self.scalar else np.ndarray

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Index:
        return product(self.shape)

    @property
    def node(self) -> Node:
        """The present contents."""
        node = self.buffer.load(self.region)
        return builder().map(self.lens[0], [node], self.dtype) if self.lens else node

    def view(self, shape: Shape, index: Sequence[Index], strides: Shape, origin: Origin) -> Array:
        """The view whose element at `positions(shape)` is this array's at `index`."""
        if self.scalar:
            refuse("takes a view of a NumPy scalar")
        lengths = (product(self.buffer.shape),) * len(self.buffer.shape)
        composed = compose_within(self.region[1], index, lengths) if self.region else tuple(index)
        index = refuse("a chain of views is too long to index") if composed is None else composed
        view = Array(self.buffer, self.dtype, strides)
        view.shape, view.origin, view.writeable, view.lens = shape, origin, self.writeable, self.lens
        view.region = None if shape == self.buffer.shape and index == positions(shape) else (shape, index)
        return view

    def check_writeable(self) -> None:
        if not self.writeable:
            reject("writes to a read-only array")

    def store(self, value: Node) -> None:
        """Replace the contents by a node of this shape and dtype."""
        self.check_writeable()
        if self.lens and self.lens[0] == "bitcast":
            value = builder().map("bitcast", [value], self.lens[1])
        elif self.lens:
            old = self.buffer.load(self.region)
            parts = [value if op == self.lens[0] else builder().map(op, [old], self.dtype) for op in ("real", "imag")]
            value = builder().map("complex", parts, old.dtype)
        self.buffer.store(self.region, value)

    # The operators are for the tracer's own formulas; the user's go through a proxy. `==` stays identity.
    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __floordiv__, __mod__ = _operator(np.floor_divide), _operator(np.remainder)
    __and__, __or__ = _operator(np.bitwise_and), _operator(np.bitwise_or)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __neg__, __invert__, __abs__ = _operator(np.negative), _operator(np.invert), _operator(np.absolute)
    __array_ufunc__ = None

    def __getitem__(self, key: Any) -> Array:
        part: Array = call(operator.getitem, self, key)
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        call(operator.setitem, self, key, value)


def fresh(node: Node, order: Order | None = None, scalar: bool = False) -> Array:
    """A new packed array, in C order unless told otherwise."""
    order = tuple(range(len(node.shape))) if order is None else order
    return Array(Buffer(node, order), node.dtype, dense_strides(node.shape, order), scalar)


def computed(node: Node, order: Order | None = None) -> Array:
    """A new array or, as NumPy's arithmetic gives when there are no axes, a scalar."""
    return fresh(node, order, scalar=not node.shape)


def require(condition: Array, failure: str) -> None:
    """Check at run time that a boolean array is true throughout."""
    node = condition.node
    value = uniform_value(node)
    if value is None and 0 not in node.shape:
        current().scope.checks[
            builder().reduce("bitwise_and", node, range(len(node.shape))) if node.shape else node
        ] = None
    elif value is not None and not value:
        reject(failure)


class Selection(Traced):
    """`values[mask]`, whose length depends on data. It is kept at full size; `mask` has the shape of `values`."""

    def __init__(self, values: Array, mask: Node, masked_axes: range) -> None:
        self.values, self.mask, self.masked_axes = values, mask, masked_axes

    @property
    def kind(self) -> type:
        return np.ndarray

    def matches(self, other: Selection) -> bool:
        return self.mask is other.mask and self.masked_axes == other.masked_axes


class Measured(Traced):
    """A Python float that comes from array data, as `float(x.sum())` does."""

    def __init__(self, array: Array) -> None:
        self.array = array

    @property
    def kind(self) -> type:
        return float
