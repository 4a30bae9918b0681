"""Plans: stages grouped into kernels, each a parallel loop over tiles."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from fuse.ir.graph import Line
from fuse.ir.index import Index, Shape, Symbol
from fuse.ir.program import Buffer, Call, Check, Repeated, all_steps
from fuse.ir.stage import Stage


class TileAxis(NamedTuple):
    number: Symbol
    """Which tile along this axis is being computed."""
    size: Index
    tiles: Index


@dataclass(frozen=True, eq=False)
class Nest:
    """Stages of one shape that share a loop nest over the part of their domain that a tile needs."""

    stages: tuple[Stage, ...]
    ranges: tuple[tuple[Index, Index], ...]
    spans: Shape
    """The greatest length of each range."""
    least: Shape
    """No range is shorter than this in any tile."""

    @property
    def kind(self) -> str:
        """Maps can share a nest with folds; a scan or an update is alone."""
        return next((stage.kind for stage in self.stages if stage.kind != "map"), "map")

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(access.buffer for stage in self.stages for access in (*stage.loads, stage.store)))


@dataclass(frozen=True)
class TileLoop:
    """For every tile, in any order or at once, the nests in order."""

    axes: tuple[TileAxis, ...]
    nests: tuple[Nest, ...]
    scratch: frozenset[Buffer]
    """Buffers that live for one tile."""
    streaming_bytes: int
    """A result this large is better written past the cache."""
    role: Literal["setup", "main", "finish"] = "main"

    @property
    def stages(self) -> Iterator[Stage]:
        return (stage for nest in self.nests for stage in nest.stages)

    @property
    def in_registers(self) -> frozenset[Buffer]:
        """The scratch buffers that a single nest uses, and that are therefore never stored."""
        nests = Counter(buffer for nest in self.nests for buffer in nest.buffers)
        return frozenset(buffer for buffer in self.scratch if nests[buffer] == 1)

    @property
    def reads(self) -> list[Buffer]:
        found = (load.buffer for stage in self.stages for load in stage.loads)
        return [buffer for buffer in dict.fromkeys(found) if buffer not in self.scratch]

    @property
    def writes(self) -> list[Buffer]:
        found = (stage.store.buffer for stage in self.stages)
        return [buffer for buffer in dict.fromkeys(found) if buffer not in self.scratch]


@dataclass(frozen=True)
class Kernel:
    """One main loop. Set-up before it precomputes what no tile changes; a finish combines partials."""

    loops: tuple[TileLoop, ...]

    @property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for loop in self.loops for buffer in loop.reads))

    @property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for loop in self.loops for buffer in loop.writes))


Step: TypeAlias = "Kernel | Call | Check | Repeated[Step]"


class Refused(NamedTuple):
    """Why the value made at `line` is not computed in the kernel of its consumer at `consumer`."""

    line: Line
    consumer: Line
    reason: str

    def __str__(self) -> str:
        return f"{self.line} is not fused with {self.consumer}: {self.reason}"


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    outputs: tuple[Buffer, ...]
    refusals: tuple[Refused, ...]

    def with_loops(self, change: Callable[[TileLoop], TileLoop]) -> "Plan":
        def changed(step: Step) -> Step:
            if isinstance(step, Repeated):
                return step.with_steps(map(changed, step.steps))
            return Kernel(tuple(map(change, step.loops))) if isinstance(step, Kernel) else step

        return replace(self, steps=tuple(map(changed, self.steps)))

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in all_steps(self.steps) if isinstance(step, Kernel)]
