"""Live mode for one decorated function: its routine, those of the helpers that it calls, and their time to compile."""

import functools
import inspect
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, MethodType
from typing import Any

from fuse.compiler import Cause, Compiler
from fuse.ir.graph import Line
from fuse.live.flow import can_be_split
from fuse.live.routine import Routine, Segment
from fuse.runtime.loader import LLVM_LOCK
from fuse.runtime.variant import Note
from fuse.tracer.libraries import replaced_attribute
from fuse.tracer.membrane import is_foreign
from fuse.tracer.outside import class_member

FREE_SECONDS, COMPILE_SHARE = 1.0, 0.25
"""One call compiles for this long, and beyond that for this share of its time. Later calls compile the rest."""
MAX_ROUTINES = 256

_LIBRARIES = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))


class Session:
    def __init__(self, function: Callable[..., Any], compiler: Compiler) -> None:
        self.function, self.compiler = function, compiler
        self._package = _package(function)
        self._routines: dict[tuple[int, int], Routine | None] = {}
        self._kept: list[object] = []
        """Everything whose id is in a key."""
        self._spent = self._began = 0.0
        self._wrappers: dict[Routine, Cause] = {}
        """Those of libraries, with what to report in place of their breaks."""
        self.driver: FunctionType | None = None
        """Of the decorated function, until any routine changes."""
        self._code: CodeType | None = None

    @functools.cached_property
    def is_possible(self) -> bool:
        used: set[Routine] = set()
        self.live(self.function, used)
        return bool(used)

    def start(self) -> Callable[..., Any]:
        """What to run for a call of the decorated function."""
        self._spent, function, driver = 0.0, self.function, self.driver
        if (
            driver
            and function.__code__ is self._code
            and function.__defaults__ is driver.__defaults__
            and function.__kwdefaults__ is driver.__kwdefaults__
        ):
            return driver
        made: FunctionType = self.live(function, set())
        # A bound method shows the attributes of its function.
        if type(function) is type(made) and type(getattr(made, "__func__", made)) is FunctionType:
            self.driver, self._code = made, function.__code__
        return made

    def live(self, function: Any, used: set[Routine]) -> Any:
        """The callable with its Python code replaced by a driver, if it has any that is the user's."""
        kind = type(function)
        if kind is FunctionType:
            key = id(function.__code__), id(function.__globals__)
            try:
                routine = self._routines[key] if key in self._routines else self._routine(function, key)
                if routine is None:
                    return function
                used.add(routine)
                return routine.live(function)
            except Exception as fault:
                if failed := self._routines.get(key):
                    failed.give_up(fault)
                else:
                    self.compiler.excuse(fault)
                    self._kept += function.__code__, function.__globals__
                    self._routines[key] = None
                return function
        if kind is functools.partial:
            return functools.partial(self.live(function.func, used), *function.args, **function.keywords)
        if kind is MethodType:
            return MethodType(self.live(function.__func__, used), function.__self__)
        call = class_member(kind, "__call__")
        return MethodType(self.live(call, used), function) if type(call) is FunctionType else function

    def _routine(self, function: FunctionType, key: tuple[int, int]) -> Routine | None:
        code = function.__code__
        with LLVM_LOCK:
            if key not in self._routines and len(self._routines) < MAX_ROUTINES:
                # A library's wrapper, such as `@np.errstate(...)`, is the only way to the function inside.
                inner = inspect.unwrap(
                    function, stop=lambda wrapper: type(vars(wrapper)["__wrapped__"]) is not FunctionType
                )
                is_ours = (self._is_users(function) or self._is_users(inner)) and can_be_split(code)
                self._kept += code, function.__globals__
                routine = self._routines[key] = Routine(self, code, function.__globals__) if is_ours else None
                if routine and not self._is_users(function):
                    line = Line(inner.__code__.co_filename, inner.__code__.co_firstlineno)
                    self._wrappers[routine] = Cause(line, "calls a library's decorator")
        return self._routines.get(key)

    def _is_users(self, function: FunctionType) -> bool:
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        is_library = function.__code__.co_filename.startswith(_LIBRARIES) and package != self._package
        return not is_library and not is_foreign(function)

    def may_compile(self) -> bool:
        is_in_time = self._spent < FREE_SECONDS + COMPILE_SHARE * (time.monotonic() - self._began - self._spent)
        return (self.compiler.is_strict or not self._spent or is_in_time) and not replaced_attribute()

    @contextmanager
    def compiling(self) -> Iterator[None]:
        start = time.monotonic()
        self._began = self._began if self._spent else start
        yield
        self._spent += time.monotonic() - start

    @property
    def _all_routines(self) -> list[Routine]:
        return list(filter(None, list(self._routines.values())))

    @property
    def _segments(self) -> list[Segment]:
        return [segment for routine in self._all_routines for _, segment in sorted(routine.segments.items())]

    @property
    def kernel_calls(self) -> int:
        return sum(s.kernel_calls for routine in self._all_routines for s in list(routine.all_segments.values()))

    def notes(self) -> list[Note]:
        """Of the segments that have kernels, in the order of the source."""
        return [variant.note for segment in self._segments for variant in segment.compiled.values() if variant.note]

    def breaks(self) -> list[tuple[Line, str]]:
        found = [self._wrappers.get(r, cause) for r in self._all_routines for _, cause in sorted(r.reasons.items())]
        return list(dict.fromkeys(found + [s.too_small for s in self._segments if s.too_small and not s.compiled]))


def _package(function: Any) -> str:
    function = function.func if type(function) is functools.partial else function
    return str(getattr(function, "__module__", "")).partition(".")[0]
