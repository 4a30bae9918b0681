"""The state of one trace: its graph, its guards, and the one way to give it up."""

from __future__ import annotations

import itertools
import operator
import sys
import time
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn

import numpy as np

from fuse.ir.builder import GraphBuilder
from fuse.ir.call import Apply, Argument, Equals, Guard, Held, Is, Size, Source
from fuse.ir.graph import Input, Line, Node
from fuse.ir.index import Counter, Index, Shape, Symbol, counters
from fuse.ir.ops import DType
from fuse.tracer.bytecode import is_in_loop
from fuse.tracer.history import History
from fuse.tracer.trips import SPLITS, Scope, Site, Sites

if TYPE_CHECKING:
    from fuse.tracer.array import Buffer

MAX_NODES = 60_000
MAX_GUARDS = 5_000
MAX_SECONDS = 5
"""Of the tracing thread's own processor time."""
UNROLLED_NODES, UNROLLED_GUARDS, UNROLLED_SECONDS = 800, 1000, 0.3
"""Past any of these a loop is not unrolled further: live mode compiles one trip instead."""
UNROLLED_ITEMS = 64
"""Of a collection from outside, or rows of an array."""
MAX_GUARDED_VALUES = 4
"""A segment is held to a value only until it has seen this many; then the step that needs it is left to Python."""


class Abandon(BaseException):
    """Unwinds the traced function; the reason is kept by the recording, where nothing can swallow it."""


class UserGlobals(dict[str, Any]):
    """The globals of a traced function. A frame that has them is the user's."""

    real: dict[str, Any]


def user_frame(below: FrameType | None = None) -> FrameType | None:
    frame = below.f_back if below else sys._getframe(1)
    while frame and not isinstance(frame.f_globals, UserGlobals):
        frame = frame.f_back
    return frame


def _user_frames() -> Iterator[FrameType]:
    frame = None
    while frame := user_frame(frame):
        yield frame


class Found(NamedTuple):
    """An object from outside, where it was first found, and what stands for it in the traced function."""

    value: Any
    source: Source
    stand_in: Any


class Reporting(NamedTuple):
    """How NumPy would warn of the ops that are being traced."""

    name: str | None = ""
    """That of the call which they are part of; empty if each is a call of its own, and None if NumPy is silent."""
    order: int = 0
    mask: Node | None = None
    """Where NumPy computes them, if not everywhere."""


Purpose = Literal["call", "patient", "segment"]
"""A patient trace of a call unrolls up to the limits. Where a segment's stops, Python takes over at little cost."""


class Recording:
    def __init__(
        self, history: History, line: Line, sites: Sites, started: float, purpose: Purpose = "patient"
    ) -> None:
        self.history, self.sites = history, sites
        self.is_segment, self.is_patient = purpose == "segment", purpose == "patient"
        self.scope = Scope(GraphBuilder(self.locate))
        self.counters: dict[Counter, Site] = {}
        """Of every repeat so far."""
        self.closed_nodes = 0
        self.is_retried = False
        self.guards: dict[Hashable, Guard] = {}
        self.inputs: list[Source] = []
        self.scalars: dict[Node, Any] = {}
        """The present value of each scalar input."""
        self.buffers: list[tuple[Buffer, Any]] = []
        """The buffer of each array input, with the real array."""
        self.symbols: dict[Hashable, Symbol] = {}
        self.found: dict[Source, Found] = {}
        self.found_by_id: dict[int, Found] = {}
        self.compares_identity = False
        self.errstate: dict[str, str] = {}
        """What the function's own `np.errstate` blocks have set."""
        self.reporting, self.call_numbers = Reporting(), itertools.count()
        self.is_error = self.is_long = False
        self.is_local = False
        """Whether a refusal now would be due to a step of the function."""
        self.refusal: tuple[str, Line] | None = None
        self._line, self.started = line, started
        self._sources: dict[Hashable, Source] = {}
        self._places: dict[Source, int] = {}
        self._slots: dict[Source, int] = {}

    def locate(self) -> Line:
        frame = user_frame()
        return Line(frame.f_code.co_filename, frame.f_lineno) if frame else self._line

    def note_sites(self, node: Node) -> None:
        """The node may warn. Its program sees to that."""

    def check_limits(self) -> None:
        nodes, guards = self.closed_nodes + len(self.scope.builder), len(self.guards)
        seconds = time.thread_time() - self.started
        if nodes <= UNROLLED_NODES and guards <= UNROLLED_GUARDS and seconds <= UNROLLED_SECONDS:
            return
        if not self.is_patient and any(map(is_in_loop, _user_frames())):
            self.is_long = True
            refuse("a loop's trips differ, and are too many to unroll")
        for amount, limit, unit in (
            (nodes, MAX_NODES, "operations"),
            (guards, MAX_GUARDS, "Python values"),
            (seconds, MAX_SECONDS, "seconds"),
        ):
            if amount > limit:
                self.is_local = False
                refuse(f"the trace takes more than {limit} {unit}")

    @property
    def open_scopes(self) -> list[Scope]:
        """Innermost first."""
        scopes = [self.scope]
        while scopes[-1].outer:
            scopes.append(scopes[-1].outer)
        return scopes

    def check_running(self, size: Index) -> None:
        """Give up the attempt if the size is that of one trip of a loop that has ended."""
        for counter in counters(size):
            if counter not in [scope.counter for scope in self.open_scopes]:
                retry(self.counters[counter])

    def guard(self, guard: Guard) -> None:
        if self.is_segment and isinstance(guard, Equals):
            self.check_steady(self.place(guard.source), guard.value)
        elif self.is_segment and isinstance(guard, Is) and isinstance(guard.other, Held):
            self.check_steady(self.place(guard.source), id(guard.other.value))
        self.guards.setdefault(guard, guard)

    def check_items(self, count: int) -> None:
        if count > UNROLLED_ITEMS and not self.is_patient:
            refuse(f"takes more than {UNROLLED_ITEMS} items one by one")

    def check_steady(self, place: Hashable, value: Hashable) -> None:
        if self.is_segment and self.history.count(place, value) > MAX_GUARDED_VALUES:
            refuse("Python needs a value that keeps changing")

    def check_apart(self, buffer: Buffer, is_written: bool) -> None:
        """End a segment at the step that would make it write to one of two inputs that may overlap."""
        if self.is_segment:
            real = next(real for other, real in self.buffers if other is buffer)
            others = (real for other, real in self.buffers if other is not buffer and (is_written or other.version))
            if any(np.may_share_memory(real, other) for other in others):
                refuse("writes to an array that may overlap another")

    def argument(self, position: int, name: str) -> Source:
        """An argument whose position may be another in the next trace."""
        return self._intern((Argument, position), Argument(position), name)

    def held(self, value: Any) -> Source:
        key: Any = (type(value), value) if type(value) in (int, str) else id(value)
        return self._intern(key, Held(value), repr(value) if type(value) in (float, tuple) else key)

    def size(self, size: Any) -> Source:
        return self._intern((Size, size), Size(size), size)

    def apply(self, function: Callable[..., Any], *args: Source) -> Source:
        return self._intern((function, args), Apply(function, args), (function, *map(self.place, args)))

    def entry(self, space: dict[str, Any], name: str) -> Source:
        """A variable of a module."""
        return self.apply(operator.getitem, self.held(space), self.held(sys.intern(name)))

    def _intern(self, key: Hashable, source: Source, path: Hashable) -> Source:
        source = self._sources.setdefault(key, source)
        self._places[source] = hash(path)
        return source

    def place(self, source: Source) -> int:
        """A name for a source that is the same in the next trace."""
        return self._places.get(source, source.position if isinstance(source, Argument) else 0)

    def evaluate(self, function: Callable[..., Any], *args: tuple[Any, Source]) -> tuple[Any, Source]:
        """Call a pure function on values that have sources, giving its result and that result's source."""
        values, sources = zip(*args)
        try:
            return function(*values), self.apply(function, *sources)
        except Exception as error:
            self.guard(Equals(self.apply(_raises, self.held(function), *sources), True))
            reject(describe(error))

    def input(self, source: Source, dtype: DType, shape: Shape = (), strides: Shape = ()) -> Input:
        if source not in self._slots:
            self._slots[source] = len(self.inputs)
            self.inputs.append(source)
        return self.open_scopes[-1].builder.input(self._slots[source], dtype, shape, strides)

    def scalar_input(self, value: Any, source: Source, dtype: DType) -> Input:
        node = self.input(source, dtype)
        self.scalars[node] = value
        return node

    def symbol(self, key: Hashable, hint: int, least: int) -> Symbol:
        """The symbol for `key`. The caller's next guard must bind a new one."""
        return self.symbols.setdefault(key, Symbol(f"s{len(self.symbols)}", hint, least))


ACTIVE: ContextVar[Recording] = ContextVar("recording")
current = ACTIVE.get


def builder() -> GraphBuilder:
    return current().scope.builder


def refuse(reason: str) -> NoReturn:
    """Give up the trace: this call runs as the undecorated function."""
    recording = current()
    recording.refusal = recording.refusal or (reason, recording.locate())
    raise Abandon


def retry(*sites: Site | None, unroll: bool = False) -> NoReturn:
    """Give up this attempt, for one that traces more of these loops' trips one by one."""
    recording = current()
    if not recording.is_retried and not recording.refusal:
        recording.is_retried = True
        for site in filter(None, sites):
            site.attempt = len(SPLITS) if unroll else site.attempt + 1
    raise Abandon


def reject(reason: str) -> NoReturn:
    """Give up the trace because NumPy or Python would raise an error here."""
    recording = current()
    recording.is_error |= recording.refusal is None
    refuse(reason)


def attempt(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call Python or NumPy on the user's values. What it raises is the user's error, not the tracer's."""
    return function(*args, **kwargs)


def describe(error: BaseException) -> str:
    return f"raises {type(error).__name__}: {error}"


def _raises(function: Callable[..., Any], *args: Any) -> bool:
    try:
        function(*args)
    except Exception:
        return True
    return False
