"""The graph: a pure program over whole arrays, in a dozen kinds of node.

Casts and broadcasts are explicit. Shapes are part of each node's type, so needing a shape is never a
use of a node. `fuse.ir.builder` makes nodes; nothing else should.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fuse.ir.events import NO_EVENT, Event
from fuse.ir.index import Counter, Index, Shape
from fuse.ir.ops import Array, DType


class Line(NamedTuple):
    """A place in the user's source."""

    file: str = "<unknown>"
    number: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


@dataclass(frozen=True, eq=False, repr=False)
class CallSite:
    """A place at which NumPy would warn: one op within one call that the user's function makes."""

    op: str
    events: Event
    """Those that the op can raise, less the ignored ones."""
    name: str = ""
    """What NumPy says it was doing, or the whole text of a notice. An extern with none speaks for itself."""
    line: Line = field(default_factory=Line)
    order: int = 0
    """The place of the call among all of the trace's."""
    ignored: Event = NO_EVENT
    forced: Event = NO_EVENT
    """Those that an `np.errstate` in the function ignores, and reports, whatever its caller has set."""
    globals: dict[str, Any] = field(default_factory=dict)
    """Of the user's function. Python looks there for the module's name, and for the warnings that it has shown."""


CallSites = tuple[CallSite, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    dtype: DType
    shape: Shape
    args: tuple[Node, ...]
    serial: int = field(kw_only=True)
    """The place in program order, which is always after the node's operands."""
    line: Line = field(kw_only=True)
    sites: list[CallSite] = field(kw_only=True, default_factory=list)
    """Where it warns, if it is computed at all. The list grows when the function asks for an equal node again."""

    def __repr__(self) -> str:
        return f"%{self.serial}"


@dataclass(frozen=True, eq=False, repr=False)
class Input(Node):
    """The array or scalar that the call supplies as input `slot`. Strides count elements."""

    slot: int
    strides: Shape


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Node):
    """A C-ordered array that the program itself holds; most have no dimensions."""

    value: Array


@dataclass(frozen=True, eq=False, repr=False)
class Empty(Node):
    """An array of unspecified contents."""


@dataclass(frozen=True, eq=False, repr=False)
class Iota(Node):
    """The int64 value of an index expression at each position: a range, or a size used as a number."""

    index: Index


@dataclass(frozen=True, eq=False, repr=False)
class Map(Node):
    """A scalar operation on operands of this node's shape."""

    op: str


@dataclass(frozen=True, eq=False, repr=False)
class Mark(Map):
    """A copy that equals no other node, so that a transformation can tell what depends on one of its arguments."""

    tag: int
    is_example: bool
    """Whether it stands for every example of a batch, in which case no finished graph may hold it."""


@dataclass(frozen=True, eq=False, repr=False)
class View(Node):
    """`args[0][index]` at each position: any slice, transpose, broadcast, reshape, roll or repeat."""

    index: tuple[Index, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Concat(Node):
    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Node):
    """`args[0][args[1], args[2], ...]`, with one int64 index of this node's shape per axis, all in range."""


@dataclass(frozen=True, eq=False, repr=False)
class Scatter(Node):
    """A copy of `args[0]` in which each element of `args[1]` is stored at `args[2], args[3], ...`.

    Elements are stored in C order, so the last wins, or are merged with what is there by `combiner`.
    A store to a slice is a scatter whose indices are iotas.
    """

    combiner: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Node):
    """A fold over `axes`, which the result lacks.

    `combiner` is an op with an identity, or one of `SPECIAL_FOLDS`.
    """

    combiner: str
    axes: tuple[int, ...]


SPECIAL_FOLDS = {
    "dot": "a sum that need only be as accurate as BLAS",
    "deviance": "the sum of squared distances from the mean, of real floats",
    "argmax": "the first position of the greatest value or of a NaN, counted in C order over the folded axes",
    "argmin": "the same for the least value",
}


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Node):
    """Every step of a sequential fold along `axis` by any binary op; the first is the first element."""

    combiner: str
    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Extern(Node):
    """A pure call that NumPy runs on read-only operands. It has no value itself; `Result`s read it.

    `function` returns an array, or a tuple of them, that nothing else refers to, typed as the results say, in any
    layout. If its data can make it raise, it is among the graph's checks, and so runs even if no result is used.
    """

    name: str
    function: Callable[..., Any]


@dataclass(frozen=True, eq=False, repr=False)
class Result(Node):
    """Array number `position` from the extern `args[0]`, packed with its axes in `order`, outermost first."""

    position: int
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Repeat(Node):
    """Runs `body` for each value of `counter`, at least once. It has no value itself; `Carried`s read it.

    The body's input number k is `args[k]`, as the writes of earlier trips have left it. The body has no
    outputs. If it has checks, the repeat is among the checks of its own graph.
    """

    body: Graph
    counter: Counter


@dataclass(frozen=True, eq=False, repr=False)
class Carried(Node):
    """What the last trip of the repeat `args[0]` leaves in its input number `slot`, which the body writes."""

    slot: int


class Output(NamedTuple):
    """A new array for the caller, packed with its axes in `order`, outermost first."""

    node: Node
    order: tuple[int, ...]


class Write(NamedTuple):
    """The final contents of an input that the program changes: usually a chain of scatters into it."""

    target: Input
    node: Node


@dataclass(frozen=True)
class Graph:
    outputs: tuple[Output, ...]
    writes: tuple[Write, ...] = ()
    checks: tuple[Node, ...] = ()
    """Externs, repeats that hold checks, and 0-d booleans that must be true.

    If one fails the call is abandoned, and every input is as it was.
    """

    @property
    def nodes(self) -> list[Node]:
        """The nodes that the results need, in program order."""
        return ancestors([*(o.node for o in self.outputs), *(n for w in self.writes for n in w), *self.checks])


def ancestors(roots: Iterable[Node], skips: Callable[[Node], bool] | None = None) -> list[Node]:
    """The roots and all that they depend on, in program order. The search does not enter a node that it `skips`."""
    found, pending = set(), list(roots)
    while pending:
        node = pending.pop()
        if node not in found and not (skips and skips(node)):
            found.add(node)
            pending.extend(node.args)
    return sorted(found, key=lambda node: node.serial)


def fallible(nodes: Iterable[Node]) -> list[Node]:
    """The externs, and the repeats that hold checks."""
    return [node for node in nodes if isinstance(node, Extern) or (isinstance(node, Repeat) and node.body.checks)]
