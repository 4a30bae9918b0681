"""Compares a frame's variables before and after a trip of a loop, to tell whether the next would do the same."""

from collections.abc import Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from fuse.internals import assign_local
from fuse.ir.index import Index
from fuse.tracer import membrane, outside, proxy
from fuse.tracer.array import Array, Buffer, Measured
from fuse.tracer.bytecode import Loop
from fuse.tracer.numbers import MAX_SIZE, Number, as_size, is_number, kind_of, with_source
from fuse.tracer.operands import as_array
from fuse.tracer.recording import current, retry
from fuse.tracer.trips import Site

_MAX_STEP = 2**20


def _assign(frame: FrameType, name: str, value: Any) -> None:
    assign_local(frame, name, membrane.lift(value))


def _numbers(frame: FrameType, names: Iterable[str], kind: type) -> dict[str, Any]:
    known = frame.f_locals
    values = {name: proxy.target_of(known[name]) for name in sorted(names) if name in known}
    return {name: value for name, value in values.items() if is_number(value) and kind_of(value) is kind}


def measure_floats(frame: FrameType, site: Site) -> None:
    """Turn the floats that change, such as a running time, into values of the graph."""
    for name, value in _numbers(frame, site.floats, float).items():
        _assign(frame, name, Measured(as_array(value)[()]))


class Tallies:
    """The int variables that grow by the same step on each trip, and so follow from the number of trips."""

    def __init__(self, frame: FrameType, loop: Loop, site: Site) -> None:
        self._frame, self._site = frame, site
        self._steps = site.steps.setdefault(site.split, {})
        ints = _numbers(frame, loop.reads, int).items()
        self._ints = {name: value for name, value in ints if abs(with_source(value)[0]) < MAX_SIZE}
        self._starts = {name: as_size(value) for name, value in self._ints.items() if name in self._steps}

    def set(self, trips: Index) -> None:
        for name, start in self._starts.items():
            _assign(self._frame, name, start + self._steps[name] * trips)

    def check(self, trips: Index) -> None:
        """Give up the attempt unless each is where this many trips should leave it, and no other int has changed."""
        after = _numbers(self._frame, self._ints, int)
        steps = {name: with_source(after[name])[0] - with_source(self._ints[name])[0] for name in after}
        if found := {
            name: step for name, step in steps.items() if name not in self._steps and 0 < abs(step) < _MAX_STEP
        }:
            self._steps.update(found)
            retry()
        for name, start in self._starts.items():
            if name not in after or as_size(after[name]) != start + self._steps[name] * trips:
                retry(self._site)


class Variables:
    """Everything that the body of a loop can read through local names, flattened."""

    def __init__(self, frame: FrameType, loop: Loop) -> None:
        self._containers: dict[int, tuple[int, Any, list[Any]]] = {}
        """With their parts, and numbered as they are met, so that sharing among them shows."""
        known = frame.f_locals
        self.values = {name: list(self._leaves(known[name])) for name in sorted(loop.reads) if name in known}

    def _leaves(self, root: Any) -> Iterator[Any]:
        pending = [root]
        while pending:
            value = proxy.target_of(pending.pop())
            parts = _parts(value)
            if parts is None:
                yield _leaf(value)
                continue
            is_new = id(value) not in self._containers
            yield type(value), len(parts)
            if not isinstance(value, tuple | slice | Measured):
                yield self._containers.setdefault(id(value), (len(self._containers), value, parts))[0]
            pending += parts if is_new else []

    def successors(self, after: "Variables", site: Site) -> dict[Buffer, Buffer]:
        """For each buffer that a new one has replaced under all its names, that new one."""
        pairs: set[tuple[Buffer, Buffer]] = set()
        floats = {name for name, old in self.values.items() if _is_float(old) and after.values.get(name) != old}
        if floats - site.floats:
            site.floats |= floats
            retry()
        for name in self.values.keys() | after.values.keys():
            old_leaves, new_leaves = self.values.get(name, []), after.values.get(name, [])
            if len(old_leaves) != len(new_leaves):
                retry(site)
            for old, new in zip(old_leaves, new_leaves):
                if isinstance(old, Array) and isinstance(new, Array) and _can_follow(old, new):
                    pairs.add((old.buffer, new.buffer))
                elif old != new:
                    retry(site)
        for (_, old, parts), (_, new, _) in zip(self._containers.values(), after._containers.values()):
            # A container that has been replaced may live on elsewhere, with what only the first trip put in it.
            if old is not new and list(map(id, parts)) != list(map(id, _parts(old) or ())):
                retry(site)
        moved = {old: new for old, new in pairs if old is not new}
        scope = current().scope
        is_one_to_one = len(pairs) == len({old for old, _ in pairs}) == len({new for _, new in pairs})
        are_new = all(new.scope is scope and new not in scope.buffers for new in moved.values())
        if not is_one_to_one or not are_new or any(old.source for old in moved):
            retry(site)
        return moved


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, tuple) or type(value) in (list, set, frozenset):
        return list(value)
    if type(value) is dict:
        return [*value, *value.values()]
    if type(value) is slice:
        return [value.start, value.stop, value.step]
    if type(value) is FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or () if _is_set(cell)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), *cells]
    if isinstance(value, Measured):
        return [value.array]
    if isinstance(value, outside.Method) and isinstance(value.function, partial):
        return [value.function.func, *value.function.args]
    return [value.kind, value.fields] if isinstance(value, outside.Instance) else None


def _is_set(cell: CellType) -> bool:
    try:
        return cell.cell_contents is not cell
    except ValueError:
        return False


def _leaf(value: Any) -> Any:
    """Something that equals another leaf only if the two behave alike."""
    if isinstance(value, Number):
        return value.kind, value.source
    if type(value) in membrane.PLAIN:
        return type(value), repr(value) if type(value) in (float, complex) else value
    if isinstance(value, type | CodeType):
        return id(value)
    if isinstance(value, outside.Outside) or (isinstance(value, Array) and value.buffer.owner is value.buffer):
        return value
    return object()  # An iterator, say, may have moved on, and nothing shows it.


def _is_float(leaves: list[Any]) -> bool:
    return len(leaves) == 1 and isinstance(leaves[0], tuple) and leaves[0][0] is float


def _can_follow(old: Array, new: Array) -> bool:
    """Two views of one buffer are different objects, however alike, and the caller can tell."""
    return old is new or (old.buffer is not new.buffer and _description(old) == _description(new))


def _description(a: Array) -> tuple[Any, ...]:
    return a.dtype, a.shape, a.strides, a.region, a.lens, a.scalar, a.writeable, a.buffer.shape, a.buffer.order
