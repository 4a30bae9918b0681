"""Loops: structured SSA with explicit vectors, one step above LLVM."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from fuse.ir.graph import CallSite
from fuse.ir.index import Index, Symbol
from fuse.ir.ops import INT64, Array, DType
from fuse.ir.program import Buffer

KEPT = Buffer("kept", INT64, (1,), (1,))
"""The first word of scratch, if a routine has it: which run of tiles the rest was filled for, or zero."""


@dataclass(eq=False)
class Value:
    """A scalar or a vector. A bare `Value` is defined by a loop or is a parameter."""

    dtype: DType
    lanes: int
    depth: int = field(kw_only=True, default=0)
    """How many loops enclose its definition."""


@dataclass(eq=False)
class Literal(Value):
    value: Array
    """One number for all lanes, or one for each."""


@dataclass(eq=False)
class Operation(Value):
    op: str
    args: tuple[Value, ...]


@dataclass(eq=False)
class Shuffle(Value):
    """Lanes picked from the operands laid end to end; -1 leaves a lane unspecified."""

    args: tuple[Value, ...]
    picks: tuple[int, ...]


@dataclass(frozen=True)
class Place:
    """Consecutive elements from `offset + shift`, or one element for each lane of a vector offset.

    Where the mask is false, memory is not touched.
    """

    buffer: Buffer
    offset: Value
    shift: int
    mask: Value | None


@dataclass(eq=False)
class Read(Value):
    place: Place


class Stream(NamedTuple):
    """While the scalar `when` is true, a store may bypass the cache."""

    when: Value
    alignment: int
    """Its offset is then a multiple of this, or of its lanes if they are fewer."""


@dataclass(eq=False)
class Write:
    place: Place
    value: Value
    stream: Stream | None = None


@dataclass(eq=False)
class Prefetch:
    """A hint that the place, which need not exist, will be read."""

    place: Place


@dataclass(eq=False)
class Watch:
    """Reports the events that the site's op raises in making `result` from `args`, where the mask is true."""

    site: CallSite
    args: tuple[Value, ...]
    result: Value
    mask: Value | None = None
    is_fold: bool = False
    """Whether it adds any number of terms, or products of two, to the running sum `args[0]`."""


@dataclass(eq=False)
class For:
    """`for counter in range(start, stop, step)`; with no step, the body runs once if `start < stop`.

    `carried` start as `initial`, become `yielded` after each trip, and end as `results`.
    """

    counter: Value
    start: Value
    stop: Value
    step: int | None
    initial: tuple[Value, ...]
    carried: tuple[Value, ...]
    body: list[Instruction]
    yielded: tuple[Value, ...]
    results: tuple[Value, ...]
    is_entered: bool
    """Whether `start < stop` is known."""


Instruction: TypeAlias = Operation | Shuffle | Read | Write | Prefetch | Watch | For


@dataclass(frozen=True)
class Routine:
    """The code for the tiles from `first` up to `stop`."""

    first: Value
    stop: Value
    buffers: tuple[Buffer, ...]
    symbols: dict[Symbol, Value]
    scratch: dict[Buffer, Value]
    """Where each scratch buffer starts, in bytes."""
    scratch_bytes: Index
    body: list[Instruction]


def instructions(body: Iterable[Instruction]) -> Iterator[Instruction]:
    """In order, each loop followed by its own."""
    for step in body:
        yield step
        yield from instructions(step.body) if isinstance(step, For) else ()


def operands(instruction: Instruction) -> tuple[Value, ...]:
    """The values that an instruction uses, other than inside its body."""
    match instruction:
        case Operation() | Shuffle():
            return instruction.args
        case For():
            return (instruction.start, instruction.stop, *instruction.initial)
        case Watch():
            return (*instruction.args, instruction.result, *filter(None, [instruction.mask]))
    stored = (
        (instruction.value, instruction.stream and instruction.stream.when) if isinstance(instruction, Write) else ()
    )
    return tuple(value for value in (instruction.place.offset, instruction.place.mask, *stored) if value)
