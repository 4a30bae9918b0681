"""What a call does, in terms a user can act on: its mode, kernels, temporaries and refused fusions."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from fuse.codegen.builder import Module
from fuse.codegen.lower import lower
from fuse.codegen.machine import compile_assembly
from fuse.codegen.program import launch
from fuse.codegen.work import work_of
from fuse.ir import call
from fuse.ir.call import Fallback
from fuse.ir.index import Shape, hint
from fuse.ir.ops import DType
from fuse.ir.plan import Kernel, Refused
from fuse.ir.printer import format_graph, format_routine, format_steps, format_type
from fuse.ir.program import Buffer, Call, all_steps
from fuse.ir.stage import Compute, reads
from fuse.ir.target import Target
from fuse.naming import Names, why_traced
from fuse.pipeline import plan_graph
from fuse.runtime.loader import LLVM_LOCK
from fuse.runtime.variant import Note

if TYPE_CHECKING:
    from fuse.live.session import Session


class ArrayInfo(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    """Each length is an int, or an expression in symbols such as `s0`."""

    @property
    def nbytes(self) -> int:
        """At the sizes that were traced."""
        return self.dtype.itemsize * math.prod(map(hint, self.shape))

    def __repr__(self) -> str:
        return f"{self.name}: {format_type(self.dtype, self.shape)}"


@dataclass(frozen=True)
class KernelInfo:
    inputs: list[ArrayInfo]
    outputs: list[ArrayInfo]
    """What the kernel leaves in memory for the caller or for later steps."""
    kernel: Kernel = field(repr=False)
    target: Target = field(repr=False)

    @cached_property
    def ops(self) -> list[str]:
        """NumPy's name for each operation, once for each time that the kernel's code computes it."""
        names = []
        for nest in (nest for loop in self.kernel.loops for nest in loop.nests):
            work, _ = work_of(nest, ())
            names += [term.op for term in work.terms if isinstance(term, Compute)]
            suffix = "accumulate" if nest.kind == "scan" else "reduce"
            folds = [statement.combiner for statement in work.statements if statement.combiner]
            names += [name if name == "dot" else f"{name}.{suffix}" for name in folds]
        return names

    @property
    def tiling(self) -> str:
        loop = next(loop for loop in self.kernel.loops if loop.role == "main")
        nest = max(loop.nests, key=lambda nest: nest.stages[0].points)
        tiles = " x ".join(str(axis.tiles) for axis in loop.axes)
        nests = f"{len(loop.nests)} loop nest{'s' * (len(loop.nests) > 1)}"
        return f"{f'{tiles} tiles' if tiles else '1 tile'} of {list(nest.spans)}, {nests} in each"

    @property
    def loops(self) -> str:
        return "\n\n".join(format_routine(lower(loop, self.target)) for loop in self.kernel.loops)

    @cached_property
    def llvm(self) -> str:
        module = Module(self.target)
        for loop in self.kernel.loops:
            launch(loop, module)
        return str(module)

    @cached_property
    def assembly(self) -> str:
        with LLVM_LOCK:
            return compile_assembly(self.llvm, self.target)

    def __str__(self) -> str:
        counts = {op: self.ops.count(op) for op in self.ops}
        rows = {
            "reads": ", ".join(map(repr, self.inputs)) or "nothing",
            "writes": ", ".join(map(repr, self.outputs)),
            "ops": ", ".join(op if count == 1 else f"{op} x{count}" for op, count in counts.items()) or "none",
            "tiling": self.tiling,
        }
        return "\n".join(f"  {label:<7}{text}" for label, text in rows.items())


@dataclass(frozen=True, repr=False)
class Explanation:
    name: str
    mode: Literal["replay", "live", "numpy"]
    fallbacks: list[Fallback]
    kernels: list[KernelInfo] = field(default_factory=list)
    temporaries: list[ArrayInfo] = field(default_factory=list)
    """Arrays in memory that are neither inputs nor results. A tile's scratch is not among them."""
    refusals: list[Refused] = field(default_factory=list)
    format_graph: Callable[[], str] = str
    format_plan: Callable[[], str] = str
    retraces: list[str] = field(default_factory=list)
    """Why each of the function's traces after the first was needed."""

    @property
    def reason(self) -> str | None:
        """Why the call is not replayed as a whole, if it is not."""
        return None if self.mode == "replay" else str(self.fallbacks[0])

    def _lines(self) -> Iterator[str]:
        if self.mode == "numpy":
            yield f"{self.name}: runs in NumPy, because of {self.reason}"
            return
        count, size = len(self.kernels), sum(array.nbytes for array in self.temporaries)
        temporaries = f"{size:,} bytes of temporaries" if self.temporaries else "no temporaries"
        yield f"{self.name}: {self.mode} mode, {count} kernel{'s' * (count != 1)}, {temporaries}"
        for number, kernel in enumerate(self.kernels, 1):
            yield f"kernel {number}\n{kernel}"
        yield from map(str, [*self.fallbacks, *self.refusals])

    def __repr__(self) -> str:
        return "\n".join([*self._lines(), *(f"traced again because {reason}" for reason in self.retraces)])


def explanation(
    name: str, function: Callable[..., Any], note: Note, earlier: Sequence[Note], session: "Session | None"
) -> Explanation:
    """`earlier` are the function's latest traces, oldest first; `session` is what live mode knows of such calls."""
    retraces = [why_traced(*pair) for pair in pairwise(Names(function, one) for one in earlier)]
    if isinstance(refusal := note.traced, call.Trace):
        return replace(_compiled(name, function, note), retraces=retraces)
    cause = Fallback(refusal.line, refusal.reason)
    if not refusal.is_local or not session:
        is_live = refusal.is_local and not refusal.is_error
        return Explanation(name, "live" if is_live else "numpy", [cause], retraces=retraces)
    parts = [_compiled(name, function, one) for one in session.notes()]
    breaks = session.fallbacks()
    fallbacks = [cause] * (not breaks or not refusal.guards) + breaks
    return Explanation(
        name,
        "live" if parts else "numpy",
        list(dict.fromkeys([*fallbacks, *(one for part in parts for one in part.fallbacks)])),
        [kernel for part in parts for kernel in part.kernels],
        [array for part in parts for array in part.temporaries],
        [refused for part in parts for refused in part.refusals],
        lambda: "\n\n".join(part.format_graph() for part in parts),
        lambda: "\n\n".join(part.format_plan() for part in parts),
        retraces,
    )


def _compiled(name: str, function: Callable[..., Any], note: Note) -> Explanation:
    names, trace, target = Names(function, note), note.traced, note.target
    assert isinstance(trace, call.Trace) and target

    def describe(buffer: Buffer) -> ArrayInfo:
        label = names.of(trace.inputs[buffer.slot]) if buffer.home == "input" else buffer.name
        return ArrayInfo(label, buffer.dtype, buffer.shape)

    plan = plan_graph(trace.graph, target)
    steps = list(all_steps(plan.steps))
    readers: dict[Buffer, set[int]] = {}
    for number, step in enumerate(steps):
        for buffer in step.reads if isinstance(step, Kernel) else reads(step):
            readers.setdefault(buffer, set()).add(number)
    kernels, places = [], {buffer: place for place, buffer in enumerate(plan.outputs)}
    temporaries: dict[Buffer, None] = {}
    for number, step in enumerate(steps):
        if isinstance(step, Kernel):
            written, read = step.writes, step.reads
            inputs = [b for b in read if b not in written or b.home == "input" or b in temporaries]
            outputs = [b for b in written if b.home != "temporary" or readers.get(b, set()) - {number}]
            outputs.sort(key=lambda buffer: places.get(buffer, len(places)))
            kernels.append(KernelInfo([*map(describe, inputs)], [*map(describe, outputs)], step, target))
            temporaries.update((buffer, None) for buffer in written if buffer.home == "temporary")
        elif isinstance(step, Call):
            temporaries.update((buffer, None) for buffer in step.results if buffer and buffer not in plan.outputs)
    return Explanation(
        name,
        "replay",
        list(dict.fromkeys(Fallback(step.line, f"NumPy runs {step.name}") for step in steps if isinstance(step, Call))),
        kernels,
        [describe(buffer) for buffer in temporaries],
        list(plan.refusals),
        lambda: format_graph(trace.graph),
        lambda: format_steps(plan),
    )
