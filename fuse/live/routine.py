"""What is known of one function in live mode: where it breaks, its segments, and the driver that uses them."""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Callable, Container, Generator, Iterable
from types import CellType, CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from fuse.compiler import Cause, describe_failure
from fuse.ir.call import Apply, Equals, Guard, Held, Trace
from fuse.ir.graph import Graph, Line
from fuse.ir.program import Failure
from fuse.live.callee import Callee
from fuse.live.driver import TABLE, UNBOUND, Exit, Offer, Resume, driver_code
from fuse.live.excerpt import WORKING, Excerpt, Stop, is_traceable, variables_of
from fuse.live.flow import CALLS, Flow
from fuse.profit import can_pay, for_sizes_like_these, saving
from fuse.runtime.dispatcher import MISSED, Dispatcher
from fuse.runtime.entry import CALLS as USES
from fuse.runtime.entry import TailCall
from fuse.runtime.loader import LLVM_LOCK
from fuse.runtime.variant import Variant
from fuse.tracer.history import History

if TYPE_CHECKING:
    from fuse.live.session import Session

FREE_TRACES, LEAST_REST = 24, 1000
"""Once it has been traced this often, a segment rests between traces: for this many uses, or as many as it has had."""
FREE_FAILURES = 8
"""Past this many, a segment whose runs fail more than one time in four is left to Python."""
_ELSEWHERE = -1
"""In place of an exit's number: the driver is out of date, and the result follows."""


class Segment(Dispatcher):
    """The compiled ways on from one entry."""

    def __init__(self, routine: Routine, entry: int) -> None:
        super().__init__(print)
        self.routine, self.entry = routine, entry
        self.names: list[str] = []
        self.exits: list[Exit] = []
        self.compiled: dict[Exit, Variant] = {}
        """The newest variant with kernels for each exit."""
        self.too_small: Cause | None = None
        self._working: weakref.WeakSet[Variant] = weakref.WeakSet()
        self._may_idle = routine.flow.is_in_loop(entry)
        """Whether a trace without array work is forgiven: a loop's first trip often has none."""
        self._width = sum(slot.kind == "value" for slot in routine.flow.stacks[entry])
        self._history = History()
        self._traces = self._failures = 0

    def miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        routine, result, variant = self.routine, None, None
        if routine.has_failed:
            return None
        # The driver that the call moves to is built before anything runs. Afterwards, a fault would leave no way on.
        try:
            frame = _driver_frame()
            # An old driver may offer too few variables, and then its miss says nothing about the variants.
            is_new_case = self.entry in routine.segments and len(args) == self._width + len(self.names)
            if is_new_case and routine.session.may_compile():
                stack, variables = args[: self._width], variables_of(frame)
                with LLVM_LOCK, routine.session.compiling():
                    variant = self._learn(stack, variables)
                    if self._traces >= FREE_TRACES and not routine.session.compiler.is_strict:
                        self._start_rest()
                    if variant in self._working and not routine.is_current(frame.f_code):
                        routine.resumed(self._exit.point, {*variables, *self._exit.names})
        except Exception as fault:
            routine.give_up(fault)
            return None
        if variant:
            result = self.run_variant(variant, (*stack, *(variables.get(n, UNBOUND) for n in self.names)), {})
        result = None if result is MISSED else result
        if routine.is_current(frame.f_code):
            return result
        routine.session.driver = None  # Another thread may have stored this one after it went out of date.
        if result is None:
            try:
                routine.resumed(self.entry, variables_of(frame))
            except Exception as fault:
                routine.give_up(fault)
                return None
        return _ELSEWHERE, result

    def _start_rest(self) -> None:
        """Decline natively, for a while, whatever no compiled variant takes."""
        self.remove_variants(*(variant for variant in self.variants if variant not in self._working))
        if self.entry in self.routine.segments:
            uses = Apply(operator.getitem, (Held(self._counts.data), Held(USES)))
            end = self.counted_calls + max(self.counted_calls, LEAST_REST)
            resting = _declining((Equals(Apply(operator.lt, (uses, Held(end))), True),))
            self.add_variant(self.routine.session.compiler.variant(resting, 0, ()), self._width + len(self.names), ())

    def _learn(self, stack: tuple[Any, ...], variables: dict[str, Any]) -> Variant | None:
        routine, compiler, count = self.routine, self.routine.session.compiler, len(self.names)
        self._traces += 1
        try:
            traced = self._traced(stack, variables)
            keywords = (*(f"operand {k}" for k in range(self._width)), *self.names)
            variant = compiler.variant(traced, 0, keywords) if traced else None
        except Exception as fault:
            routine.retire(self.entry, Cause(routine.flow.line(self.entry), compiler.excuse(fault)))
            return None
        if traced and variant:
            earlier = self.variants if len(self.names) > count else ()
            self.remove_variants(*earlier)
            for one in (*earlier, variant):
                self.add_variant(one, len(keywords), ())
            if traced.graph.nodes:
                self.compiled[self._exit] = variant
                self._working.add(variant)
        if len(self.names) > count:
            routine.outdate()
        return variant

    def _traced(self, stack: tuple[Any, ...], variables: dict[str, Any]) -> Trace | None:
        """Traces, and adds breaks, until the trace reaches one."""
        routine, compiler = self.routine, self.routine.session.compiler
        while self.entry in routine.segments:
            excerpt, names = Excerpt(routine.flow, self.entry, routine.breaks), list(self.names)
            compiler.traces += 1
            traced = excerpt.trace(routine.space, stack, variables, names, self.exits, self._history)
            if isinstance(traced, Stop):
                refusal = traced.refusal
                line = refusal.line if refusal.offset is not None or not traced.points else None
                if not routine.add_breaks(traced.points, "" if traced.is_incidental else refusal.reason, line):
                    routine.reasons[self.entry], self.names = Cause(refusal.line, refusal.reason), names
                    return _declining(refusal.guards)
                continue
            assert excerpt.exit
            routine.add_breaks([excerpt.exit.point])
            pays = saving(traced) > 0 or (compiler.is_strict and bool(traced.graph.nodes))
            if not pays and not can_pay(traced) and not self.compiled:
                if not self._may_idle:
                    routine.retire(self.entry)
                self._may_idle = False
                return None
            if not pays and traced.graph.nodes:
                self.too_small = Cause(traced.graph.nodes[-1].line, "its arrays are too small to gain")
            self.names, self._exit = names, excerpt.exit
            if pays and excerpt.exit not in self.exits:
                self.exits.append(excerpt.exit)
                routine.outdate()
            return traced if pays else _declining(for_sizes_like_these(traced.guards))
        return None

    def abandoned(self, args: tuple[Any, ...], kwargs: dict[str, Any], cause: Failure | None) -> Any:
        self._failures += 1
        if self._failures > FREE_FAILURES + self.counted_calls // 4:
            try:
                self._leave_to_python(cause)
            except Exception as fault:
                self.routine.give_up(fault)
        return None

    def _leave_to_python(self, cause: Failure | None) -> None:
        routine = self.routine
        failure = describe_failure(cause, routine.flow.line(self.entry))
        with LLVM_LOCK:
            calls = [p for p in routine.flow.stacks if routine.flow.steps[p].name in CALLS and cause]
            if routine.add_breaks([p for p in calls if routine.flow.line(p) == failure.line], failure.reason):
                self.remove_variants(*self.variants)
                self._failures = 0
            else:
                routine.retire(self.entry, failure)


def _declining(guards: tuple[Guard, ...]) -> Trace:
    return Trace(guards, (), Graph(()), Held(None))


def _driver_frame() -> FrameType:
    frame = sys._getframe(1)
    while TABLE not in frame.f_code.co_freevars:
        assert frame.f_back
        frame = frame.f_back
    return frame


def _follow_generator(result: Any) -> Generator[Any, Any, Any]:
    result = yield from result
    while type(result) is TailCall:
        result = yield from result()
    return result


def _generate(driver: FunctionType, /, *args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
    generator: Any = _follow_generator(driver(*args, **kwargs))
    generator.__name__, generator.__qualname__ = driver.__name__, driver.__qualname__
    return generator  # type: ignore[no-any-return]


class Built(NamedTuple):
    code: CodeType
    table: CellType
    """The last cell of a driver's closure."""
    has_offers: bool
    """Without any, a call never moves to another driver."""


class Routine:
    def __init__(self, session: Session, code: CodeType, space: dict[str, Any]) -> None:
        self.session, self.space, self.flow = session, space, Flow(code)
        flow = self.flow
        self.breaks = {flow.open_before(p) for p in flow.stacks if self._always_breaks(p)}
        """Steps that only Python runs."""
        self.reasons: dict[int, Cause] = {}
        self.segments: dict[int, Segment] = {}
        """By entry: the point after each break, for as long as a segment there may pay."""
        self.all_segments: dict[int, Segment] = {}
        self.callees: dict[int, Callee] = {}
        self.has_failed = False
        self._reached: set[int] = set()
        self._codes: dict[Resume | None, Built] = {}
        self._made: dict[FunctionType, FunctionType] = {}
        self._is_global = "<locals>" not in code.co_qualname
        handlers = {step.handler.target for p in flow.stacks if (step := flow.steps[p]).handler}
        self._add_entries([flow.start, *handlers])
        self._add_entries(p for point in self.breaks for p in flow.following(point))

    def _always_breaks(self, point: int) -> bool:
        """Each trip of a `while` is a segment, since the number of trips is rarely the same twice."""
        flow, step = self.flow, self.flow.steps[point]
        is_while = step.target is not None and step.target <= point and flow.steps[step.target].name != "FOR_ITER"
        in_handler = any(flow.steps[m].handler for s in flow.stacks[point] if s.kind == "private" for m in s.makers)
        return (is_while or not is_traceable(step)) and (flow.is_open(point) or not in_handler)

    def add_breaks(self, points: Iterable[int], reason: str = "", line: Line | None = None) -> bool:
        """Leave these steps to Python from now on. False if that is nothing new."""
        flow = self.flow
        pending = [flow.open_before(point) for point in points]
        is_new = not self.breaks.issuperset(pending)
        for point in pending if reason else ():
            self._note(point, Cause(line or flow.line(point), reason))
        while pending:
            if (point := pending.pop()) in self._reached:
                continue
            self._reached.add(point)
            self.breaks.add(point)
            self.retire(point)
            if flow.steps[point].name in CALLS:
                self.callees[point] = Callee(self, point)
            # A loop's iterator cannot leave a trace, so the loops around a break are Python's as well.
            starts = [m for slot in flow.stacks[point] for m in slot.makers if flow.steps[m].name == "GET_ITER"]
            pending += [p for m in starts if flow.steps[m + 1].name == "FOR_ITER" for p in (m, m + 1)]
            pending += [m - 1 for m in starts if flow.steps[m - 1].name in CALLS and flow.is_open(m - 1)]
            self._add_entries(flow.following(point))
            self.outdate()
        return is_new

    def _note(self, point: int, cause: Cause) -> None:
        if self.reasons.setdefault(point, cause) is cause:
            self.session.compiler.log_fallback("leaves compiled code", cause)

    def _add_entries(self, points: Iterable[int]) -> None:
        flow = self.flow
        for point in flow.open_from(points) - self.all_segments.keys() - self.breaks:
            inside = flow.reach([point], self.breaks.__contains__) - self.breaks
            if any(flow.steps[p].name.startswith(WORKING) for p in inside):
                self.segments[point] = self.all_segments[point] = Segment(self, point)
                self.outdate()

    def retire(self, entry: int, reason: Cause | None = None) -> None:
        """Stop offering at an entry. Another way on from there may pay, so the next branch gets entries."""
        flow = self.flow
        if segment := self.segments.pop(entry, None):
            segment.remove_variants(*segment.variants)
            if reason:
                self._note(entry, reason)
            for point in flow.reach([entry], lambda p: p in self.breaks or len(flow.following(p)) > 1):
                if point not in self.breaks and len(flow.following(point)) > 1:
                    self._add_entries(flow.following(point))
            self.outdate()

    def give_up(self, fault: Exception) -> None:
        """After a fault, run the plain function. Drivers that are running find every offer declined."""
        compiler = self.session.compiler
        if not compiler.is_strict:
            with LLVM_LOCK:
                self.has_failed, self.segments, self.callees = True, {}, {}
                for segment in self.all_segments.values():
                    segment.remove_variants(*segment.variants)
                self.outdate()
        self._note(self.flow.start, Cause(self.flow.line(self.flow.start), compiler.excuse(fault)))

    def outdate(self) -> None:
        self._codes, self.session.driver = {}, None

    def is_current(self, code: CodeType) -> bool:
        return any(code is built.code for built in list(self._codes.values()))

    def live(self, function: FunctionType) -> Callable[..., Any]:
        """What to call in place of a function that has this routine's code."""
        if not self.segments and not self.callees:
            return function
        (code, table, has_offers), driver = self.driver(), self._made.get(function)
        if not driver or driver.__code__ is not code:
            driver = FunctionType(code, self.space, function.__name__, None, (*(function.__closure__ or ()), table))
            driver.__qualname__ = function.__qualname__
            if self._is_global:  # A nested function, and what it holds, must die when it would.
                self._made = {function: driver}
        if driver.__defaults__ is not function.__defaults__ or driver.__kwdefaults__ is not function.__kwdefaults__:
            driver.__defaults__, driver.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return functools.partial(_generate, driver) if has_offers and self.flow.is_generator else driver

    def driver(self, resume: Resume | None = None) -> Built:
        if found := self._codes.get(resume):
            return found
        with LLVM_LOCK:
            table: list[Any] = [self._capture]

            def place(function: Callable[..., Any]) -> int:
                table.append(function)
                return len(table) - 1

            offers = {p: Offer(place(s.native_call()), (*s.names,), (*s.exits,)) for p, s in self.segments.items()}
            callees = {point: place(callee.live) for point, callee in list(self.callees.items())}
            code = driver_code(self.flow, offers, callees, resume)
            found = self._codes[resume] = Built(code, CellType(tuple(table)), bool(offers))
            return found

    def resumed(self, point: int, bound: Container[str]) -> tuple[Built, tuple[str, ...]]:
        """The driver that starts at a point where these variables have values, and those that it takes."""
        names = tuple(name for name in self.flow.variables if name in bound and name not in self.flow.code.co_cellvars)
        return self.driver(Resume(point, names)), names

    def _capture(self, state: tuple[int, Any, tuple[Any, ...], tuple[CellType, ...]]) -> TailCall:
        """A call's move to a newer driver, which empties the list of values as it starts."""
        point, result, stack, cells = state
        code, variables = self.flow.code, variables_of(sys._getframe(1))
        result = result[1] if result[0] == _ELSEWHERE else result
        if result:
            exit = self.all_segments[point].exits[result[0]]
            kept = sum(slot.kind == "value" for slot in self.flow.stacks[point][: exit.kept])
            split = len(result) - len(exit.names)
            point, stack = exit.point, (*stack[:kept], *result[1:split])
            variables.update(zip(exit.names, result[split:]))
        (resumed, table, _), names = self.resumed(point, variables)
        instance = variables.get(code.co_varnames[0]) if "__class__" in code.co_freevars and code.co_argcount else None
        driver = FunctionType(resumed, self.space, closure=(*cells, table))
        return TailCall(driver, instance, [(*stack, *(variables[name] for name in names))])
