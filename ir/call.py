"""What surrounds a graph in one call: where its inputs come from, when it applies, and what is returned.

All of it is data, so that the runtime can replay a call without running the user's Python.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from fuse.ir.graph import Graph, Line
from fuse.ir.index import Index, Shape, Symbol
from fuse.ir.ops import DType


@dataclass(frozen=True, eq=False)
class Argument:
    """Argument number `position` of the call, counting keyword arguments after positional ones."""

    position: int


@dataclass(frozen=True, eq=False)
class Held:
    """An object that the trace itself keeps alive."""

    value: Any


@dataclass(frozen=True, eq=False)
class Apply:
    """The result of a call without side effects: an attribute read, a subscript, scalar arithmetic.

    Each `Apply` object is evaluated once a call, when first needed. If one raises among the guards or
    inputs, the trace does not apply.
    """

    function: Callable[..., Any]
    args: tuple[Source, ...]


def pack(*items: Any) -> tuple[Any, ...]:
    """The function to apply to make a tuple; the runtime does that without a call."""
    return items


@dataclass(frozen=True, eq=False)
class Size:
    """The Python int that an expression in bound symbols has."""

    size: Index


@dataclass(frozen=True, eq=False)
class Computed:
    """The ndarray for the graph's output number `position`. Only a trace's result may use it."""

    position: int


Source: TypeAlias = Argument | Held | Apply | Size | Computed
"""A recipe for a Python object."""


@dataclass(frozen=True)
class Is:
    """The two sources give the same object or, if `expected` is false, different ones."""

    source: Source
    other: Source
    expected: bool = True


@dataclass(frozen=True)
class HasType:
    """The object's type is exactly `kind`."""

    source: Source
    kind: type


@dataclass(frozen=True)
class Equals:
    """The object has exactly the type of `value` and equals it; floats must have the same bits."""

    source: Source
    value: Any


@dataclass(frozen=True)
class IsArray:
    """The object is exactly an ndarray, aligned and in native byte order, with this type and layout.

    A length that is a lone symbol, or a stride that is one or minus one, binds the symbol if no earlier
    guard has (lengths first), and checks its `least`. Strides count elements; those of axes of length 1,
    and of empty arrays, are not checked. `writeable` is checked unless it is None.
    """

    source: Source
    dtype: DType
    shape: Shape
    strides: Shape
    writeable: bool | None = None


@dataclass(frozen=True)
class Binds:
    """The object is exactly an int, from the symbol's `least` up to 2**31, and the symbol takes its value."""

    source: Source
    symbol: Symbol


@dataclass(frozen=True)
class Holds:
    """`size >= 0`."""

    size: Index


@dataclass(frozen=True)
class Disjoint:
    """The byte ranges that two arrays span, both already guarded by `IsArray`, do not meet."""

    source: Source
    other: Source


Guard: TypeAlias = Is | HasType | Equals | IsArray | Binds | Holds | Disjoint


@dataclass(frozen=True)
class Trace:
    """One way to answer a call: if the guards hold, in order, run the graph and build the result."""

    guards: tuple[Guard, ...]
    inputs: tuple[Source, ...]
    """By `Input.slot`: an array that `IsArray` has guarded, or else a scalar whose type has been guarded.

    A scalar is a NumPy scalar of the input's dtype, or a Python float for a float64 input.
    """
    graph: Graph
    result: Source


def sources_of(trace: Trace) -> Iterator[Source]:
    """Every source that a replay evaluates, once."""
    guarded = (getattr(guard, name, None) for guard in trace.guards for name in ("source", "other"))
    pending, seen = [*filter(None, guarded), *trace.inputs, trace.result], set()
    while pending:
        if (source := pending.pop()) not in seen:
            seen.add(source)
            pending += source.args if isinstance(source, Apply) else ()
            yield source


@dataclass(frozen=True)
class Refusal:
    """A call that cannot be replayed, nor can any other for which the guards hold."""

    guards: tuple[Guard, ...]
    reason: str
    line: Line
    is_error: bool = False
    """Whether the function is expected to raise an error."""
    lasting: bool = True
    """False if the guards do not capture the cause, so that the next call should be traced again."""
    is_local: bool = False
    """Whether the cause is one step of the function, so that live mode can compile the others."""
    is_long: bool = False
    """Whether the cause is a loop that unrolls into too much."""
    offset: int | None = None
    """Of the instruction that the traced function itself was running, if any."""
