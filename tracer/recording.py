"""The state of one trace: its graph, its guards, and the one way to give it up."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from fuse.ir.builder import GraphBuilder
from fuse.ir.call import Apply, Argument, Equals, Guard, Held, Size, Source
from fuse.ir.graph import Input, Line, Map, Node, Reduce
from fuse.ir.index import Counter, Index, Shape, Symbol, counters, hint, product
from fuse.ir.ops import DType
from fuse.tracer.history import History
from fuse.tracer.trips import SPLITS, Scope, Site, Sites

if TYPE_CHECKING:
    from fuse.tracer.array import Buffer

MAX_NODES = 60_000
MAX_GUARDS = 5_000
MAX_SECONDS = 5
"""Of the tracing thread's own processor time."""
MAX_SCALAR_SECONDS, FEW_ELEMENTS, LATEST_NODES = 0.7, 8, 500


class Abandon(BaseException):
    """Unwinds the traced function; the reason is kept by the recording, where nothing can swallow it."""


class UserGlobals(dict[str, Any]):
    """The globals of a traced function. A frame that has them is the user's."""


def user_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and not isinstance(frame.f_globals, UserGlobals):
        frame = frame.f_back
    return frame


class Found(NamedTuple):
    """An object from outside, where it was first found, and what stands for it in the traced function."""

    value: Any
    source: Source
    stand_in: Any


class Recording:
    is_segment = False
    """Whether Python can take over where the trace stops, so that stopping is cheap."""

    def __init__(self, history: History, line: Line, sites: Sites, started: float) -> None:
        self.history, self.sites = history, sites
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
        self.is_error = False
        self.refusal: tuple[str, Line] | None = None
        self._line, self._started = line, started
        self._sources: dict[Hashable, Source] = {}
        self._places: dict[Source, int] = {}
        self._slots: dict[Source, int] = {}

    def locate(self) -> Line:
        frame = user_frame()
        return Line(frame.f_code.co_filename, frame.f_lineno) if frame else self._line

    def check_limits(self) -> None:
        if self.closed_nodes + len(self.scope.builder) > MAX_NODES:
            refuse(f"the trace has more than {MAX_NODES} operations")
        if len(self.guards) > MAX_GUARDS:
            refuse(f"the trace depends on more than {MAX_GUARDS} Python values")
        seconds = time.thread_time() - self._started
        if seconds > MAX_SECONDS:
            refuse(f"tracing took more than {MAX_SECONDS} seconds")
        if seconds > MAX_SCALAR_SECONDS and not self._has_large_values():
            refuse(f"tracing took more than {MAX_SCALAR_SECONDS} seconds, on a few elements at a time")

    def _has_large_values(self) -> bool:
        """Whether any of the latest operations is on enough elements to repay a long compile."""
        computed = (node for node in self.scope.builder.latest(LATEST_NODES) if isinstance(node, Map | Reduce))
        return any(hint(product(node.args[0].shape)) >= FEW_ELEMENTS for node in computed)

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
        self.guards.setdefault(guard, guard)

    def held(self, value: Any) -> Source:
        key: Any = (type(value), value) if type(value) in (int, str) else id(value)
        return self._intern(key, Held(value), repr(value) if type(value) in (float, tuple) else key)

    def size(self, size: Any) -> Source:
        return self._intern((Size, size), Size(size), size)

    def apply(self, function: Callable[..., Any], *args: Source) -> Source:
        return self._intern((function, args), Apply(function, args), (function, *map(self.place, args)))

    def _intern(self, key: Hashable, source: Source, path: Hashable) -> Source:
        source = self._sources.setdefault(key, source)
        self._places[source] = hash(path)
        return source

    def place(self, source: Source) -> int:
        """A name for a source that is the same in the next trace."""
        return source.position if isinstance(source, Argument) else self._places.get(source, 0)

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
