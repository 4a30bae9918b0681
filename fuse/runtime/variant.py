"""One way to answer a call, assembled for the register machine: guards, allocations, steps and the result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from fuse.internals import ARRAY_DATA, PAYLOAD
from fuse.ir.call import Refusal, Size, Trace, pack
from fuse.ir.events import EXCEPTIONS, Event
from fuse.ir.graph import CallSite
from fuse.ir.index import Expr, Index, hint
from fuse.ir.ops import Array
from fuse.ir.program import (
    POOLED_BYTES,
    SUSPECTED,
    Buffer,
    Call,
    Check,
    Launch,
    Program,
    Region,
    Repeated,
    Report,
    Step,
    Window,
    all_steps,
)
from fuse.ir.target import Target
from fuse.runtime.arrays import adopt_array, new_array, new_view
from fuse.runtime.assembler import Assembler, Operand
from fuse.runtime.clocks import CLOCK, timed_launch
from fuse.runtime.guards import Guards
from fuse.runtime.interpreter import ABANDON, AMBIENT, CHOOSER, KERNEL_COUNT, RAISE, REFUSE, Op
from fuse.runtime.loader import load_module
from fuse.runtime.native import WORD
from fuse.runtime.reporting import may_raise, reporter, run_extern
from fuse.runtime.watching import (
    CLOCK_ADDRESS,
    COMPILE,
    FORCED,
    SOUGHT_OFFSET,
    THOROUGH,
    WATCHED,
    WATCHER,
    has_events,
    has_new_filters,
    watched_launch,
)

ARENA_SLACK = 256
STACK_ARENA_BYTES = 4096


class Note(NamedTuple):
    """What a variant was made from, kept so that it can be explained."""

    traced: Trace | Refusal
    target: Target | None = None
    positional: int = 0
    keywords: tuple[str, ...] = ()
    types: tuple[type, ...] | None = None
    """Of the arguments, if the call may run in live mode."""


Twins = Callable[[Callable[[Program], None]], None]
"""Compiles the thorough program and hands it to the function, unless the compiler fails."""


class Variant:
    """A trace with its compiled program, or a refusal. It keeps its machine code loaded."""

    note: Note | None = None

    @overload
    def __init__(self, trace: Refusal, /) -> None: ...
    @overload
    def __init__(self, trace: Trace, program: Program, target: Target, twins: Twins | None = None, /) -> None: ...
    def __init__(
        self,
        trace: Trace | Refusal,
        program: Program | None = None,
        target: Target | None = None,
        twins: Twins | None = None,
    ) -> None:
        self.launches = _launches(program) if program else []
        self.clocks = np.zeros((len(self.launches), len(CLOCK)), np.int64)
        asm = Assembler()
        guards = Guards(asm)
        for guard in trace.guards:
            guards.require(guard)
        if isinstance(trace, Refusal):
            asm.on_failure(REFUSE)
            asm.fail()
        else:
            assert program is not None and target is not None
            inputs = [asm.source(source) for source in trace.inputs]
            watchers = _watchers(self.launches, self.clocks, asm, target, twins)
            records = (asm.data(w if s.flagged else c) for s, w, c in zip(self.launches, watchers, self.clocks))
            kernels = dict(zip(self.launches, zip(_loaded(program, target, asm.kept), records)))
            _Steps(guards, program, inputs, kernels).assemble()
            asm.emit(Op.RETURN, asm.source(trace.result))
            asm.words[KERNEL_COUNT] = program.kernels
        self.words = asm.finish()
        self._kept = asm.kept

    def run_instead(self, chooser: Callable[[], Callable[..., Any]]) -> None:
        """Have a refused call run what this returns, and not the undecorated function."""
        self._kept.append(chooser)
        self.words[CHOOSER] = id(chooser)


def _launches(program: Program) -> list[Launch]:
    return [step for step in all_steps(program.steps) if isinstance(step, Launch)]


def _loaded(program: Program, target: Target, kept: list[Any]) -> list[int]:
    """The address of each launch's kernel, which lasts as long as `kept`."""
    libraries = [load_module(text, target) for text in dict.fromkeys(program.modules)]
    kept += libraries
    addresses = {name: address for library in libraries for name, address in library.addresses.items()}
    return [addresses[step.function] for step in _launches(program)]


def _watchers(launches: Sequence[Launch], clocks: Array, asm: Assembler, target: Target, twins: Twins | None) -> Array:
    """What `watched_launch` keeps of each launch."""
    watchers, kept = np.zeros((len(launches), len(WATCHER)), np.int64), list[Any]()

    def install(thorough: Program) -> None:
        watchers[:, THOROUGH] = _loaded(thorough, target, kept)

    def compile_twins() -> None:
        assert twins
        twins(install)
        if not watchers[:, THOROUGH].all():
            watchers[:, [WATCHED, FORCED]] = 0

    for watcher, clock, launch in zip(watchers, clocks, launches):
        if launch.flagged:
            watcher[[CLOCK_ADDRESS, COMPILE]] = asm.data(clock), asm.held(compile_twins)
            watcher[SOUGHT_OFFSET] = (len(launch.params) + 1) * WORD
            for site in launch.flagged:
                watcher[WATCHED] |= int(site.events & EXCEPTIONS)
                watcher[FORCED] |= int(site.events & site.forced)
    return watchers


class _Steps:
    """Assembles a program, which leaves its outputs in the assembler."""

    def __init__(
        self, guards: Guards, program: Program, inputs: Sequence[Operand], kernels: Mapping[Launch, tuple[int, int]]
    ) -> None:
        """`kernels` has the addresses of each launch's code, and of its watcher or, if it needs none, its clock."""
        self.asm, self.program, self.inputs, self.kernels = guards.assembler, program, inputs, kernels
        self.arrays = guards.arrays
        self.owners: dict[Buffer, Operand] = {}
        """The object that holds each buffer's memory, temporaries apart."""
        self.arena = self.arena_owner = 0
        self.sites: list[CallSite | None] = []
        """Of each byte in which kernels report events."""
        self.first_byte: dict[Launch, int] = {}
        self.found = self.heard = 0
        """The address of those bytes, and the list of the externs' events."""

    def assemble(self) -> None:
        asm, program = self.asm, self.program
        asm.on_failure(RAISE)
        steps = list(all_steps(program.steps))
        self.last_user = {buffer: step for step in steps for buffer in _buffers(step)}
        # A repeat reads its buffers again after their last step, so they are kept to the end.
        self.lasting = {*program.outputs, *(b for step in steps if isinstance(step, Repeated) for b in step.reads)}
        # Everything is allocated first, so that running out of memory changes no argument.
        for buffer in dict.fromkeys([*program.outputs, *self.last_user]):
            self._provide(buffer)
        if program.offsets:
            self._allocate_arena()
        sites = self._prepare_reports(steps)
        saved = self._prepare_undo(sites)
        self._run_all(program.steps)
        if sites:
            self._report(sites[0], saved)
        asm.outputs = [self.owners[buffer] for buffer in program.outputs]

    def _prepare_reports(self, steps: Sequence[Step]) -> list[CallSite]:
        """Returns every site of the program."""
        asm = self.asm
        for step in (step for step in steps if isinstance(step, Launch)):
            self.first_byte[step] = len(self.sites)
            self.sites += [*step.sites, *[None] * (-len(step.sites) % WORD)]
        if words := len(self.sites) // WORD:
            self.found = asm.compute(Op.LIST, words, *[0] * words, registers=1 + words)
        if any(isinstance(step, Call) for step in steps):
            self.heard = asm.own("PyList_New", 0)
        return [site for step in steps if isinstance(step, Launch | Call) for site in step.sites]

    def _prepare_undo(self, sites: Sequence[CallSite]) -> Operand:
        """Returns what holds the saved regions."""
        asm, early, late = self.asm, self.program.written_early, self.program.written_late if sites else ()
        if any(site.events & Event.UNSURE for site in sites):
            early, late = early + late, ()
        if not early and not late:
            return asm.held(())
        saved = asm.own("PyList_New", 0)
        asm.emit(Op.ON_ABANDON, asm.held(_restore), saved)
        self._save(saved, early)
        if late:
            with asm.when(asm.call(has_new_filters)), asm.when(asm.call("PyLong_AsLong", asm.apply(may_raise, []))):
                self._save(saved, late)
        return saved

    def _save(self, saved: Operand, regions: Sequence[Region]) -> None:
        for view in map(self._region, regions):
            contents = self.asm.apply(np.ndarray.copy, [view, self.asm.held("K")])
            self.asm.expect(0, "PyList_Append", saved, self.asm.apply(pack, [view, contents]))

    def _region(self, region: Region) -> Operand:
        asm = self.asm
        slices = (
            asm.own("PySlice_New", *(asm.source(Size(end)) for end in span), 0)
            if any(isinstance(end, Expr) for end in span)
            else asm.held(slice(*span))
            for span in region.ends
        )
        return asm.own("PyObject_GetItem", self.owners[region.buffer], asm.apply(pack, [*slices, asm.held(...)]))

    def _report_words(self, launch: Launch) -> list[Operand]:
        events = EXCEPTIONS.value if any(site.forced for site in launch.sites) else AMBIENT
        return [
            self.asm.add(self.found, self.first_byte[launch]),
            self.asm.multiply_add(events, 1 + (1 << SUSPECTED), 0),
        ]

    def _report(self, first: CallSite, saved: Operand) -> None:
        asm, regions = self.asm, len(self.program.written_early + self.program.written_late)
        with asm.when(asm.call(has_events, self.found, len(self.sites) // WORD, self.heard)):
            found = asm.own("PyBytes_FromStringAndSize", self.found, len(self.sites))
            ambient, heard = asm.own("PyLong_FromSsize_t", AMBIENT), self.heard or asm.held(())
            stands = asm.apply(reporter(self.sites, regions), [found, ambient, heard, saved])
            asm.on_failure(asm.held(Report(first.line)) + ABANDON)
            asm.emit(Op.EQUAL, stands, asm.held(True))

    def _run_all(self, steps: Sequence[Step]) -> None:
        asm = self.asm
        for number, step in enumerate(steps):
            if number:
                asm.expect(0, "PyErr_CheckSignals")
            self._run(step)
            asm.on_failure(RAISE)
            for buffer in dict.fromkeys(_buffers(step)):
                if buffer.home == "result" and self.last_user[buffer] is step and buffer not in self.lasting:
                    asm.drop(self.owners[buffer])

    def _provide(self, buffer: Buffer) -> None:
        match buffer.home:
            case "input":
                self.owners[buffer] = self.inputs[buffer.slot]
            case "constant":
                self.owners[buffer] = self.asm.held(_laid_out(buffer))
            case "output":
                self.owners[buffer] = self.asm.own(new_array, *self._description(buffer))

    def _description(self, buffer: Buffer) -> tuple[Operand, Operand]:
        return self.asm.layout(buffer.dtype, buffer.shape, buffer.strides), self.asm.size(buffer.bytes)

    def _allocate_arena(self) -> None:
        size = self.program.arena_bytes
        # Python may keep a window for longer than the call, so then the arena has to be an object.
        exposed = any(isinstance(step, Call) for step in all_steps(self.program.steps))
        if isinstance(size, int) and size <= STACK_ARENA_BYTES and not exposed:
            self.arena = self.asm.reserve(size + ARENA_SLACK)
        else:
            arena = Buffer("arena", np.dtype(np.uint8), (size + POOLED_BYTES,), (1,))
            self.arena_owner = self.asm.own(new_array, *self._description(arena))
            self.arena = self.asm.once(Op.LOAD, self.arena_owner, ARRAY_DATA)

    def _address(self, buffer: Buffer) -> Operand:
        if buffer.home == "temporary":
            return self.asm.add(self.arena, self.asm.size(self.program.offsets[buffer]))
        owner = self.owners[buffer]
        if buffer.home == "input" and owner not in self.arrays:
            return self.asm.add(owner, PAYLOAD)
        return self.asm.once(Op.LOAD, owner, ARRAY_DATA)

    def _word(self, param: Buffer | Index) -> Operand:
        return self._address(param) if isinstance(param, Buffer) else self.asm.size(param)

    def _view(self, window: Window) -> Operand:
        asm, buffer = self.asm, window.buffer
        data = asm.add(self._address(buffer), asm.size(window.offset * buffer.dtype.itemsize))
        layout = asm.layout(buffer.dtype, window.shape, window.strides)
        return asm.own(new_view, layout, data, self.owners.get(buffer, self.arena_owner))

    def _run(self, step: Step) -> None:
        asm = self.asm
        match step:
            case Launch(_, params, tiles, scratch_bytes, work):
                kernel, record = self.kernels[step]
                task = asm.array([kernel, *map(asm.size, (tiles, scratch_bytes, work))])
                words = asm.array([*map(self._word, params), *(self._report_words(step) if step.sites else ())])
                asm.expect(1, watched_launch if step.flagged else timed_launch, task, words, record, AMBIENT)
            case Repeated():
                with asm.repeat(step.counter):
                    self._run_all(step.steps)
                    asm.expect(0, "PyErr_CheckSignals")
            case Check(buffer):
                asm.on_failure(asm.held(step) + ABANDON)
                asm.emit(Op.AT_LEAST, asm.compute(Op.LOAD_BYTE, self._address(buffer), 0), 1)
            case Call(_, function, args, results):
                asm.on_failure(asm.held(step) + ABANDON)
                views = [self._view(window) for window in args]
                returned = asm.apply(run_extern, [self.heard, asm.held(step.sites), asm.held(function), *views])
                for position, result in enumerate(results):
                    if result is not None:
                        item = asm.own("PySequence_GetItem", returned, position)
                        self.owners[result] = asm.own(adopt_array, item, *self._description(result))
                        asm.drop(item)
                asm.drop(returned, *views)


def _restore(saved: list[tuple[Array, Array]]) -> None:
    """Give each view what it held before the run."""
    for view, contents in saved:
        view[...] = contents


def _buffers(step: Step) -> Iterator[Buffer]:
    match step:
        case Launch(params=params):
            yield from (param for param in params if isinstance(param, Buffer))
        case Check(buffer):
            yield buffer
        case Call(args=args, results=results):
            yield from (window.buffer for window in args)
            yield from filter(None, results)


def _laid_out(constant: Buffer) -> Array:
    """A constant's value, with the buffer's strides."""
    value = np.asarray(constant.value, constant.dtype)
    strides = tuple(hint(stride) * value.itemsize for stride in constant.strides)
    if value.strides == strides and value.flags.aligned:
        return value
    copy: Array = np.ndarray(tuple(map(hint, constant.shape)), value.dtype, strides=strides)
    copy[...] = value
    return copy
