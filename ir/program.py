"""A compiled graph as the runtime sees it: machine code, buffers, and the steps that use them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from fuse.ir.graph import CallSites, Line
from fuse.ir.index import Counter, Index, Shape, product
from fuse.ir.ops import Array, DType

S = TypeVar("S")
T = TypeVar("T")

POOLED_BYTES = 1024
"""A result of this size or more comes from the pool, aligned to 64; NumPy has a cache for smaller ones."""


SUSPECTED = 8


@dataclass(frozen=True, eq=False, repr=False)
class Buffer:
    """An array in memory. Strides count elements, and only an input's may leave gaps or be negative."""

    name: str
    dtype: DType
    shape: Shape
    strides: Shape
    home: Literal["input", "constant", "output", "result", "temporary"] = "temporary"
    """Who provides the memory: the caller, the program, a new ndarray, an extern, or the call's arena."""
    slot: int = 0
    """Which of the trace's inputs, for an input."""
    value: Array | None = None
    """The contents, for a constant."""
    period: int = 0
    """If there is one, the contents repeat after so many elements, and any vector fits from within the first period."""

    def __repr__(self) -> str:
        return self.name

    @property
    def bytes(self) -> Index:
        return product(self.shape) * self.dtype.itemsize


class Window(NamedTuple):
    """A strided view of a buffer; the offset and strides count elements."""

    buffer: Buffer
    offset: Index
    shape: Shape
    strides: Shape


class Region(NamedTuple):
    """A box in a buffer: the start and the stop along each axis, neither negative but perhaps past its end."""

    buffer: Buffer
    ends: tuple[tuple[Index, Index], ...]


@dataclass(frozen=True, eq=False)
class Launch:
    """Runs `void function(ptr params, i64 first, i64 stop, ptr scratch)` over all of `range(tiles)`.

    Disjoint ranges of tiles may run at once, each with scratch memory of its own, aligned to 64 bytes.
    The scratch's first word is zero, or else all of it is as an earlier range of the same launch left it.
    `params` points to a 64-bit word for each entry: a buffer's address or a size's value.
    """

    function: str
    params: tuple[Buffer | Index, ...]
    tiles: Index
    scratch_bytes: Index
    work: Index
    """An estimate of the nanoseconds that one thread would take."""
    sites: CallSites = ()
    """If there are any, `params` has two more words.

    The first points to a byte for each site, to which the kernel adds its events. The second has the events to look
    for, and shifted by `SUSPECTED`, those to look for at sites whose events raise the processor's flags.
    """
    flagged: CallSites = ()
    """Those whose events it leaves to the processor's flags. After a flag, its thorough twin must run too."""


@dataclass(frozen=True, eq=False)
class Call:
    """Calls Python with a read-only ndarray for each window. It returns an array, or a tuple of them.

    An unused result is None. If the function raises an `Exception`, the call is abandoned.
    """

    name: str
    function: Callable[..., Any]
    args: tuple[Window, ...]
    results: tuple[Buffer | None, ...]
    line: Line
    sites: CallSites = ()


@dataclass(frozen=True, eq=False)
class Check:
    """Abandons the call unless the buffer's one boolean is true."""

    buffer: Buffer
    line: Line


@dataclass(frozen=True, eq=False)
class Report:
    """The end of a run with events. It abandons the call if a warning would be an error, or only NumPy can give it."""

    line: Line


Failure: TypeAlias = Call | Check | Report


@dataclass(frozen=True, eq=False)
class Repeated(Generic[S]):
    """Runs its steps for each value of the counter, at least once."""

    counter: Counter
    steps: tuple[S, ...]
    reads: tuple[Buffer, ...]
    """The buffers from outside that the steps use."""
    writes: tuple[Buffer, ...]
    can_fail: bool
    line: Line

    def with_steps(self, steps: Iterable[T]) -> "Repeated[T]":
        return Repeated(self.counter, tuple(steps), self.reads, self.writes, self.can_fail, self.line)


Step: TypeAlias = "Launch | Call | Check | Repeated[Step]"


def all_steps(steps: Iterable[Any]) -> Iterator[Any]:
    """The steps in order, each repeat followed by its own."""
    for step in steps:
        yield step
        yield from all_steps(step.steps) if isinstance(step, Repeated) else ()


@dataclass(frozen=True)
class Program:
    modules: tuple[str, ...]
    """LLVM text that defines the launched functions."""
    steps: tuple[Step, ...]
    outputs: tuple[Buffer, ...]
    """By `Computed.position`; each is a distinct buffer whose home is "output" or "result"."""
    offsets: dict[Buffer, Index]
    """Where each temporary starts in the arena, in bytes: always a multiple of 64."""
    arena_bytes: Index
    kernels: int
    """A repeat's are counted once."""
    written_early: tuple[Region, ...] = ()
    """What it overwrites of its inputs before a step that can fail, and so must be able to put back."""
    written_late: tuple[Region, ...] = ()
    """The rest, which it must put back only if a warning is an error."""
