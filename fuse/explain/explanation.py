"""What a call does, in terms a user can act on: its mode, kernels, temporaries, fallbacks and refused fusions."""

from __future__ import annotations

import html
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from fuse.explain.kernels import ArrayInfo, KernelInfo
from fuse.explain.naming import Names, why_traced
from fuse.explain.remedies import remedy
from fuse.explain.text import report
from fuse.ir import call
from fuse.ir.graph import Line
from fuse.ir.index import hint
from fuse.ir.plan import Kernel, Refused, Step
from fuse.ir.printer import format_graph, format_steps
from fuse.ir.program import Buffer, Call, Repeated
from fuse.ir.stage import reads
from fuse.pipeline import plan_graph
from fuse.runtime.variant import Note

if TYPE_CHECKING:
    from fuse.live.session import Session


class Fallback(NamedTuple):
    """Something that is not compiled: one function, one step of Python, or the whole call."""

    line: Line
    reason: str

    @property
    def remedy(self) -> str:
        return remedy(self.reason)

    def __str__(self) -> str:
        return f"{self.line}: {self.reason}"


def _with_trips(steps: Iterable[Step], trips: int = 1) -> Iterator[tuple[Step, int]]:
    for step in steps:
        yield step, trips
        yield from _with_trips(step.steps, trips * hint(step.counter.trips)) if isinstance(step, Repeated) else ()


class Part:
    """The plan of one trace: of a whole call, or of a segment in live mode."""

    def __init__(self, function: Callable[..., Any], note: Note) -> None:
        assert isinstance(note.traced, call.Trace) and note.target
        self.trace, self._names = note.traced, Names(function, note)
        self.plan = plan = plan_graph(self.trace.graph, note.target)
        steps = list(_with_trips(plan.steps))
        readers: dict[Buffer, set[int]] = {}
        for number, (step, _) in enumerate(steps):
            for buffer in step.reads if isinstance(step, Kernel) else reads(step):
                readers.setdefault(buffer, set()).add(number)
        places = {buffer: place for place, buffer in enumerate(plan.outputs)}
        kept: dict[Buffer, None] = {}
        self.kernels: list[KernelInfo] = []
        for number, (step, trips) in enumerate(steps):
            if isinstance(step, Kernel):
                written = step.writes
                inputs = [b for b in step.reads if b not in written or b.home == "input" or b in kept]
                outputs = [b for b in written if b.home != "temporary" or readers.get(b, set()) - {number}]
                outputs.sort(key=lambda buffer: places.get(buffer, len(places)))
                arrays = [*map(self.describe, inputs)], [*map(self.describe, outputs)]
                self.kernels.append(KernelInfo(*arrays, trips, step, note.target))
                kept.update((buffer, None) for buffer in written if buffer.home == "temporary")
            elif isinstance(step, Call):
                kept.update((buffer, None) for buffer in step.results if buffer and buffer not in plan.outputs)
        self.temporaries = [*map(self.describe, kept)]
        self.externs = [(step.line, f"NumPy runs {step.name}") for step, _ in steps if isinstance(step, Call)]

    def describe(self, buffer: Buffer) -> ArrayInfo:
        label = self._names.of(self.trace.inputs[buffer.slot]) if buffer.home == "input" else buffer.name
        return ArrayInfo(label, buffer.dtype, buffer.shape)


@dataclass(frozen=True, repr=False)
class Explanation:
    name: str
    mode: Literal["replay", "live", "numpy"]
    parts: list[Part]
    fallbacks: list[Fallback]
    retraces: list[str]
    """Why each of the function's traces after the first was needed."""

    @property
    def reason(self) -> str | None:
        """Why the call is not replayed as a whole, if it is not."""
        return None if self.mode == "replay" else str(self.fallbacks[0])

    @property
    def kernels(self) -> list[KernelInfo]:
        return [kernel for part in self.parts for kernel in part.kernels]

    @property
    def temporaries(self) -> list[ArrayInfo]:
        """Arrays in memory that are neither inputs nor results. A tile's scratch is not among them."""
        return [array for part in self.parts for array in part.temporaries]

    @property
    def refusals(self) -> list[Refused]:
        return [refused for part in self.parts for refused in part.plan.refusals]

    def format_graph(self) -> str:
        return "\n\n".join(format_graph(part.trace.graph) for part in self.parts)

    def format_plan(self) -> str:
        return "\n\n".join(format_steps(part.plan) for part in self.parts)

    def __repr__(self) -> str:
        return "\n".join(report(self))

    def svg(self) -> str:
        """The picture, which needs the extra `picture`."""
        from fuse.explain.picture import svg

        return svg(self)

    def html(self) -> str:
        """The picture and the text."""
        text = f"<pre>{html.escape(repr(self))}</pre>"
        return f'<div style="display:flex;flex-wrap:wrap;gap:2em;overflow:auto">{self.svg()}{text}</div>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture to an `.svg` file, or the picture and the text to an `.html` file."""
        path = Path(path)
        if path.suffix not in (".svg", ".html"):
            raise ValueError(f"an explanation is saved as .svg or .html, not as {path.name!r}")
        head = f'<!doctype html><meta charset="utf-8"><title>{html.escape(self.name)}</title>'
        path.write_text(self.svg() if path.suffix == ".svg" else head + self.html(), encoding="utf-8")

    def _repr_html_(self) -> str | None:
        return self.html() if find_spec("pygraphviz") else None


def explanation(
    name: str, function: Callable[..., Any], note: Note, earlier: Sequence[Note], session: Session | None
) -> Explanation:
    """`earlier` are the function's latest traces, oldest first; `session` is what live mode knows of such calls."""
    mode: Literal["replay", "live", "numpy"]
    if isinstance(refusal := note.traced, call.Trace):
        mode, notes, causes = "replay", [note], list[tuple[Line, str]]()
    elif refusal.is_local and session:
        notes, breaks = session.notes(), session.breaks()
        mode = "live" if notes else "numpy"
        causes = [(refusal.line, refusal.reason)] * (not breaks or not refusal.guards) + breaks
    else:
        mode = "live" if refusal.is_local and not refusal.is_error else "numpy"
        notes, causes = [], [(refusal.line, refusal.reason)]
    parts = [Part(function, one) for one in notes]
    causes += [extern for part in parts for extern in part.externs]
    retraces = [why_traced(*pair) for pair in pairwise(Names(function, one) for one in earlier)]
    return Explanation(name, mode, parts, [Fallback(*cause) for cause in dict.fromkeys(causes)], retraces)
