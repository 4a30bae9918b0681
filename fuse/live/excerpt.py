"""Traces the steps from an entry up to the first break, by running a copy of them on stand-ins."""

import functools
import itertools
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from bytecode.instr import InstrLocation

from fuse.ir.call import Argument, Refusal, Source, Trace
from fuse.live.driver import UNBOUND, Exit
from fuse.live.flow import APPENDS, Flow, Step
from fuse.live.frames import is_data, may_be_read
from fuse.live.writer import Writer
from fuse.tracer import membrane
from fuse.tracer.array import Selection
from fuse.tracer.bytecode import SINGLETONS, identity_test, is_introspective
from fuse.tracer.clone import Globals
from fuse.tracer.history import History
from fuse.tracer.outside import Outside
from fuse.tracer.proxy import target_of
from fuse.tracer.recording import attempt, current, refuse, retry
from fuse.tracer.results import holds_outside, objection_to_returning, objects_in
from fuse.tracer.trace import trace_body

WORKING = ("BINARY_", "UNARY_", "COMPARE_OP", "STORE_SUBSCR", "STORE_SLICE", "CALL")
_TRACEABLE = (
    *WORKING,
    *APPENDS,
    *"BUILD_ UNPACK_ FORMAT_ POP_JUMP_ JUMP_ POP_TOP PUSH_NULL SWAP COPY NOP IS_OP CONTAINS_OP TO_BOOL".split(),  # noqa: SIM905
    *"LOAD_CONST LOAD_GLOBAL LOAD_DEREF LOAD_FAST LOAD_ATTR LOAD_METHOD STORE_FAST STORE_ATTR".split(),  # noqa: SIM905
    *"GET_ITER FOR_ITER END_FOR LIST_TO_TUPLE CONVERT_VALUE DELETE_SUBSCR".split(),  # noqa: SIM905
)
_TRUSTS_TOP = ("FOR_ITER", "LIST_TO_TUPLE", "CALL_INTRINSIC_1", "CALL_FUNCTION_EX")
_LOADS = ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF")


def is_traceable(step: Step) -> bool:
    if step.name in ("LOAD_ATTR", "LOAD_METHOD"):
        return not is_introspective(step.arg if isinstance(step.arg, str) else step.arg[-1])
    is_cell = "_FAST" in step.name and not isinstance(step.arg, str)
    return step.name.startswith(_TRACEABLE) and not is_cell and not isinstance(step.arg, CodeType)


def variables_of(frame: FrameType) -> dict[str, Any]:
    found = frame.f_locals
    variables = dict(found)
    if type(found) is dict:
        found.clear()  # The frame would keep this snapshot, and all in it, alive.
    return variables


class Stop(NamedTuple):
    """Why a trace failed: the steps that have to be left to Python for the next attempt to do better."""

    refusal: Refusal
    points: list[int]
    is_incidental: bool = False


class _Unread:
    """A value that is not admitted, and so not guarded, until it is used."""

    def __init__(self, value: Any, name: str = "", names: list[str] | None = None, first: int = 0) -> None:
        self.value, self.name, self.names, self.first = value, name, names, first

    def source(self) -> Source:
        """Has the driver offer the variable. Without a name it is the stack's value number `first`."""
        if self.names is None:
            return Argument(self.first)
        if self.name not in self.names:
            self.names.append(self.name)
        return current().argument(self.first + self.names.index(self.name), self.name)


def _read(value: Any) -> Any:
    if type(value) is not _Unread:
        return value
    if value.value is UNBOUND or value.names is None:
        refuse(f"reads the unbound variable {value.name}")
    return membrane.admit(value.value, value.source())


def _leave(state: tuple[Any, ...]) -> tuple[Any, ...]:
    return *state, variables_of(sys._getframe(1))


class Excerpt:
    def __init__(self, flow: Flow, entry: int, breaks: Container[int]) -> None:
        self.flow, self.entry = flow, entry
        self._given = frozenset().union(*(slot.makers for slot in flow.stacks[entry]))

        def stops(point: int) -> bool:
            return point in breaks or (flow.is_open(point) and self._trusts_given(point))

        self._points = sorted(flow.reach([entry], stops))
        self.inside = [point for point in self._points if not stops(point)]
        self.exit: Exit | None = None
        """Where the last trace ended."""
        self._blamed: list[int] = []
        self._is_incidental = False

    def _trusts_given(self, point: int) -> bool:
        """Whether the step takes the type of an operand for granted, which may be a stand-in from the entry's stack."""
        step = self.flow.steps[point]
        if step.name not in (*APPENDS, *_TRUSTS_TOP) or (step.name == "CALL_FUNCTION_EX" and not step.arg):
            return False
        depth = step.arg - step.effect() if step.name in APPENDS else 1
        return bool(self.flow.stacks[point][-depth].makers & self._given)

    def _floor(self) -> int:
        """How many slots at the bottom of the stack no step touches."""
        floor = len(self.flow.stacks[self.entry])
        for point in self.inside:
            step = self.flow.steps[point]
            reach = step.arg if step.name in ("COPY", "SWAP") else len(step.made()) - step.effect()
            floor = min(floor, len(self.flow.stacks[point]) - reach)
        return floor

    def _compares_identity(self, point: int) -> bool:
        """Whether the step is an `is` that stand-ins could get wrong."""
        steps = self.flow.steps
        right = [steps[p] for p in self.flow.stacks[point][-1].makers] if steps[point].name == "IS_OP" else []
        return not all(step.name == "LOAD_CONST" and type(step.arg) in SINGLETONS for step in right)

    def _code(self, names: Sequence[str]) -> CodeType:
        flow, out, inside = self.flow, Writer(self.flow), set(self.inside)
        out.items.append(flow.prologue[-1])
        out.emit("LOAD_FAST", ".state")
        out.spread(flow.stacks[self.entry], names)
        out.jump(out.labels[self.entry])
        for point in self._points:
            step, line = flow.steps[point], flow.line(point).number
            out.location = InstrLocation(line, line, point, point + 256)  # The column tells which step was running.
            out.place(out.labels[point])
            if point not in inside:
                out.emit("LOAD_CONST", point)
                out.emit("BUILD_TUPLE", out.copy_values(flow.stacks[point], above=1))
                out.emit("BUILD_TUPLE", 2)
                out.drop_below(flow.stacks[point])
                out.apply_constant(_leave)
                out.emit("RETURN_VALUE")
            elif step.name in _LOADS:
                out.emit("LOAD_FAST", getattr(step.arg, "name", step.arg))
                out.apply_constant(_read)
            elif self._compares_identity(point):
                for name, arg in identity_test(step.arg):
                    out.emit(name, arg)
            elif step.target is not None or step.loads_method:
                out.copy_step(point, binds_method=True)
            else:
                for instruction in step.instructions:
                    out.emit(instruction.name, instruction.arg)
        return out.finish([".state"], (), ())

    def trace(
        self,
        space: dict[str, Any],
        stack: Sequence[Any],
        variables: Mapping[str, Any],
        read: list[str],
        exits: Sequence[Exit],
        history: History,
    ) -> Trace | Stop:
        """The trace's arguments are the stack's values, then the variables in `read`, which this extends."""
        original = self.flow.code
        names = list(dict.fromkeys(self.flow.variables + original.co_cellvars + original.co_freevars))
        code = self._code(names)
        untouched = sum(slot.kind == "value" for slot in self.flow.stacks[self.entry][: self._floor()])

        def body() -> tuple[Any, ...]:
            self._blamed, self._is_incidental = [self.entry], False
            below = [_Unread(value, first=k) for k, value in enumerate(stack[:untouched])]
            below += [membrane.admit(stack[k], Argument(k)) for k in range(untouched, len(stack))]
            given = {name: _Unread(variables.get(name, UNBOUND), name, read, len(stack)) for name in names}
            self._blamed = []
            current().compares_identity |= any(map(self._compares_identity, self.inside))
            point, after, final = attempt(FunctionType(code, Globals(space)), (*below, *given.values()))
            if current().scope.site:
                retry(current().scope.site, unroll=True)
            changed = {name: final[name] for name in names if final[name] is not given[name]}
            for name in self._unneeded(point, space, after, final, changed):
                changed[name] = None
            self.exit, values = self._exit(point, below, after, changed)
            return exits.index(self.exit) if self.exit in exits else len(exits), *values

        traced = trace_body(body, self.flow.line(self.entry), history, "segment")
        if isinstance(traced, Trace):
            return traced
        if traced.offset is None:
            return Stop(traced, self._blamed, self._is_incidental)
        point = next(itertools.islice(code.co_positions(), traced.offset // 2, None))[2]
        assert point is not None
        loops = [head for head in self.inside if self._is_in_loop(point, head)] if traced.is_long else []
        # A comprehension is given its iterator, so Python must turn it because of some other break.
        is_incidental = self.flow.steps[point].name == "FOR_ITER" and ".0" in names and not traced.is_long
        # What a segment hands over need not be the very object that Python would have loaded.
        operands = self.flow.stacks[point][-2:] if self.flow.steps[point].name == "IS_OP" else ()
        loads = [
            p for slot in operands for p in slot.makers if p in self.inside and self.flow.steps[p].name == "LOAD_ATTR"
        ]
        return Stop(traced, loops[:1] or [*loads, point], is_incidental)

    def _is_in_loop(self, point: int, head: int) -> bool:
        stacks = self.flow.stacks
        return self.flow.steps[head].name == "FOR_ITER" and stacks[head][-1] in stacks[point]

    def _unneeded(
        self,
        point: int,
        space: dict[str, Any],
        stack: Sequence[Any],
        variables: dict[str, Any],
        changed: dict[str, Any],
    ) -> list[str]:
        """The changed variables that nothing reads again, not even through the frame, and so cost no store."""
        flow, code = self.flow, self.flow.code
        # Something with a finaliser may depend on one that holds an object from outside.
        dead = [
            name
            for name, value in changed.items()
            if name not in flow.live[point] and type(value) not in membrane.PLAIN and not holds_outside(value)
        ]
        if not dead:
            return []
        names = sorted(flow.live[point].union(code.co_cellvars, code.co_freevars))
        given = [*stack, *(variables[name] for name in names)]
        unread = [v for v in given if type(v) is _Unread and v.value is not UNBOUND and not is_data(v.value)]
        read = objects_in(given)
        objects: list[tuple[Any, Callable[[], Source]]] = [(v.value, v.source) for v in unread]
        objects += [(v.value, functools.partial(getattr, v, "source")) for v in read if isinstance(v, Outside)]
        return [] if may_be_read(flow, point, space, [v.kind for v in read], objects) else dead

    def _exit(
        self, point: int, before: Sequence[Any], after: Sequence[Any], changed: dict[str, Any]
    ) -> tuple[Exit, list[Any]]:
        flow = self.flow
        kept = count = 0
        for old, new in zip(flow.stacks[self.entry], flow.stacks[point]):
            if old.kind != new.kind or (old.kind == "value" and before[count] is not after[count]):
                break
            kept, count = kept + 1, count + (old.kind == "value")
        makers = [slot.makers for slot in flow.stacks[point][kept:] if slot.kind == "value"]
        stores = [p for p in self.inside if flow.steps[p].name == "STORE_FAST"]
        makers += [frozenset(p for p in stores if flow.steps[p].arg == name) for name in changed]
        values = [*after[count:], *changed.values()]
        for place, (value, points) in enumerate(zip(values, makers)):
            if reason := objection_to_returning(value):
                self._blamed = sorted(points.intersection(self.inside))
                # An iterator or a method in mid-statement is in the way only because of the break that follows.
                self._is_incidental = place < len(after) - count and not isinstance(target_of(value), Selection)
                refuse(reason)
        return Exit(point, kept, tuple(changed)), values
