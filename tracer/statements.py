"""Copies a function for a passing trace, in which its handlers, imports and stores to outer variables take effect."""

import builtins
import dis
import functools
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias

from fuse.ir.graph import Line
from fuse.tracer import bytecode, effects, reals
from fuse.tracer.reach import nested_code
from fuse.tracer.recording import Abandon, UserGlobals, current

_STORES = ("STORE_GLOBAL", "DELETE_GLOBAL")
_UNSET = object()

Place: TypeAlias = CellType | tuple[dict[str, Any], str]


def _get(place: Place) -> Any:
    try:
        return place.cell_contents if isinstance(place, CellType) else place[0].get(place[1], _UNSET)
    except ValueError:
        return _UNSET


def _set(place: Place, value: Any) -> None:
    if not isinstance(place, CellType):
        place[0].pop(place[1], None) if value is _UNSET else place[0].update({place[1]: value})
    elif value is _UNSET:
        del place.cell_contents
    else:
        place.cell_contents = value


class _Link:
    """A global or a closure's variable, and its copy in the trace. Python reports a store to neither."""

    def __init__(self, real: Place, ours: Place) -> None:
        self.real, self.ours = real, ours
        self._real_value = self._our_value = _UNSET
        self.refresh()

    def refresh(self) -> None:
        if (value := _get(self.real)) is not self._real_value:
            self._real_value, self._our_value = value, value if value is _UNSET else reals.admitted(value)
            _set(self.ours, self._our_value)

    def publish(self, made: "reals.Reals") -> None:
        # A list or dict that the trace made changes unseen.
        if (value := _get(self.ours)) is not self._our_value or type(value) in (list, dict):
            self._our_value, self._real_value = value, value if value is _UNSET else made.of(value)
            _set(self.real, self._real_value)


class _Globals(UserGlobals):
    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(__builtins__={"__import__": self._import})
        self.real = real
        self.links: dict[str, _Link] = {}

    def link(self, name: str) -> None:
        if name not in self.links:
            self.links[name] = _Link((self.real, name), (self, name))

    def __missing__(self, name: str) -> Any:
        with effects.refusals_as_errors():
            self.link(name)
            return self[name] if name in self else reals.admitted(vars(builtins)[name])

    def _import(self, name: str, _globals: Any, _locals: Any, names: Any, level: int) -> Any:
        return reals.admitted(__import__(name, self.real, None, names, level))


class _Survey(NamedTuple):
    code: CodeType
    stored: set[str]
    obstacle: tuple[str, Line] | None


@functools.lru_cache(256)
def _survey(outermost: CodeType, file: str) -> _Survey:
    stored, obstacle = set(), None
    for code in nested_code(outermost):
        for step in dis.get_instructions(code):
            if step.opname in _STORES:
                stored.add(step.argval)
            elif step.opname != "IMPORT_NAME" and (reason := bytecode.objection(step, code, frozenset())):
                number = step.positions and step.positions.lineno
                obstacle = obstacle or (reason, Line(file, number or code.co_firstlineno))
    return _Survey(bytecode.with_traced_identity(outermost), stored, obstacle)


class Namespaces:
    """The outer variables of one trace. Functions that share a real one share its copy."""

    def __init__(self) -> None:
        self._globals: dict[int, _Globals] = {}
        self._cells: dict[int, _Link] = {}

    def _links(self) -> list[_Link]:
        return [*self._cells.values(), *(link for space in self._globals.values() for link in space.links.values())]

    def publish(self) -> "reals.Reals":
        """Carry out the traced function's stores."""
        made = reals.Reals()
        for link in self._links():
            link.publish(made)
        return made

    def refresh(self) -> None:
        """Let the traced function see the stores of real code."""
        for link in self._links():
            link.refresh()

    def _cell(self, real: CellType) -> Any:
        if id(real) not in self._cells:
            self._cells[id(real)] = _Link(real, CellType())
        return self._cells[id(real)].ours

    def copy(self, function: FunctionType) -> FunctionType:
        recording = current()
        code, stored, obstacle = _survey(function.__code__, function.__code__.co_filename)
        if obstacle:
            recording.refusal = obstacle
            raise Abandon
        space = self._globals.setdefault(id(function.__globals__), _Globals(function.__globals__))
        for name in stored:
            space.link(name)
        defaults = tuple(map(reals.admitted, function.__defaults__ or ()))
        copy = FunctionType(
            code, space, function.__name__, defaults, tuple(map(self._cell, function.__closure__ or ()))
        )
        copy.__kwdefaults__ = {name: reals.admitted(value) for name, value in (function.__kwdefaults__ or {}).items()}
        return copy
