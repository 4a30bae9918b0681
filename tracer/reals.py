"""Real objects for the values of a passing trace, kept in step with them around each effect."""

from dataclasses import dataclass, field
from types import FunctionType, TracebackType
from typing import Any, NamedTuple

import numpy as np

from fuse.ir.graph import Node
from fuse.tracer import effects, membrane, outside, proxy
from fuse.tracer.array import Array, Measured
from fuse.tracer.layout import stride_order
from fuse.tracer.marks import differentiated_among
from fuse.tracer.numbers import Number, Traced, kind_of
from fuse.tracer.present import value_of
from fuse.tracer.reach import reachable
from fuse.tracer.recording import Abandon, Found, UserGlobals, builder, current, refuse


@dataclass
class _Twin:
    """A traced array, and the real one that other code has been given for it and may have kept."""

    array: Array
    real: Any
    version: int


@dataclass
class Escaped:
    twins: dict[int, _Twin] = field(default_factory=dict)
    """By the id of the traced array."""
    scalars: dict[int, Node] = field(default_factory=dict)
    """By the id of the real number."""
    exceptions: dict[int, BaseException] = field(default_factory=dict)
    """They keep their stand-ins until the call ends, since a handler may yet compute with them."""


def _all_twins() -> dict[int, _Twin]:
    return effects.once().escaped.twins


def admitted(value: Any) -> Any:
    recording = current()
    try:
        return bare(membrane.admit(value, recording.held(value)))
    except Abandon:
        if not isinstance(value, np.ndarray | np.generic):
            raise
    # An array that the tracer cannot hold, of labels say, is an object like any other.
    recording.refusal = None
    return membrane.lift(outside.Outside(value, recording.held(value)))


def bare(value: Any) -> Any:
    """The value without stand-ins for exceptions and their classes, which `raise` and `except` would not accept."""
    if type(value) is tuple:
        items = tuple(map(bare, value))
        return value if all(item is old for item, old in zip(items, value)) else items
    target = proxy.target_of(value)
    if not isinstance(target, outside.Outside):
        return value
    return (
        target.value
        if issubclass(target.value if issubclass(target.kind, type) else target.kind, BaseException)
        else value
    )


def _differ(first: Any, second: Any) -> bool:
    return bool(first.tobytes() != second.tobytes())


def write_back() -> None:
    """Bring the real arrays up to date, after taking the copies that the graph reads."""
    for buffer, real in current().buffers:
        assert buffer.input
        value_of(buffer.input)
        if buffer.version and _differ(contents := value_of(buffer.contents()), real):
            real[...] = contents
    for twin in _all_twins().values():
        if twin.version != twin.array.buffer.owner.version:
            twin.real[...], twin.version = value_of(twin.array.node), twin.array.buffer.owner.version


class Exposed(NamedTuple):
    """What real code could fetch of the values that have left the trace."""

    nodes: list[Node]
    twins: list[_Twin]


def exposed_by(root: Any) -> Exposed:
    escaped, written = effects.once().escaped, [pair for pair in current().buffers if pair[0].version]
    if not (escaped.twins or escaped.scalars or written):
        return Exposed([], [])
    reached = {id(value): value for value in reachable(root)}
    arrays = [value for value in reached.values() if issubclass(type(value), np.ndarray)]

    def is_seen(real: Any) -> bool:
        return any(np.may_share_memory(real, array) for array in arrays)

    twins = [twin for twin in escaped.twins.values() if is_seen(twin.real)] if arrays else []
    nodes = [escaped.scalars[key] for key in reached if key in escaped.scalars]
    nodes += (buffer.contents() for buffer, real in written if is_seen(real))
    return Exposed([*nodes, *(twin.array.node for twin in twins)], twins)


def take_array_changes(exposed: Exposed) -> None:
    """Let the traced function see what real code did to the real arrays."""
    changed = [twin for twin in exposed.twins if _differ(value_of(twin.array.node), twin.real)]
    for buffer, real in list(current().buffers):
        if _differ(value_of(buffer.contents()), real):
            buffer.store(None, builder().constant(real))
    for twin in changed:
        twin.array.store(builder().constant(twin.real))


class Reals:
    """The real objects for one use."""

    def __init__(self, is_result: bool = False) -> None:
        self.nodes: list[Node] = []
        self._is_result = is_result
        self._containers: list[tuple[Any, Any, list[Any]]] = []
        """Each list or dict, with its real copy and what that held at first."""

    def of(self, value: Any) -> Any:
        target = proxy.target_of(value)
        if isinstance(target, Number | outside.Outside):
            return target.value
        if isinstance(target, Array | Measured):
            real = self._array(target) if isinstance(target, Array) else float(self._array(target.array))
            if not isinstance(real, np.ndarray):
                effects.once().escaped.scalars[id(real)] = self.nodes[-1]
            # If it is kept outside and read again, it must still carry its derivative.
            recording = current()
            recording.found_by_id.setdefault(id(real), Found(real, recording.held(real), value))
            return real
        if isinstance(target, outside.Instance) and self._is_result:
            made = target.kind.__new__(target.kind)  # type: ignore[call-overload]
            for name, item in target.fields.items():
                object.__setattr__(made, name, self.of(item))
            return made
        if issubclass(type(value), tuple):
            return tuple.__new__(type(value), map(self.of, value))
        if type(value) in (list, dict):
            real = list(map(self.of, value)) if type(value) is list else {self.of(k): self.of(value[k]) for k in value}
            self._containers.append((value, real, _items(real)))
            return real
        if type(value) is set and self._is_result:
            return set(map(self.of, value))
        if type(value) is slice:
            return slice(*map(self.of, (value.start, value.stop, value.step)))
        if issubclass(type(value), BaseException):
            effects.once().escaped.exceptions[id(value)] = value
            return value
        is_users = type(value) is FunctionType and isinstance(value.__globals__, UserGlobals)
        is_plain = type(value) in (*membrane.PLAIN, TracebackType) or callable(value)
        if isinstance(target, Traced) or is_users or not is_plain:
            refuse(f"lets a {kind_of(target).__name__} escape")
        return value

    def finish_exceptions(self) -> None:
        """Replace the stand-ins in those that have escaped, and in their causes."""
        errors = list(effects.once().escaped.exceptions.values())
        for error in errors:
            for name, item in [("args", error.args), *vars(error).items()]:
                if _has_stand_in(item):
                    object.__setattr__(error, name, self.of(item))
            errors += (cause for cause in (error.__cause__, error.__context__) if cause and cause not in errors)

    def _array(self, a: Array) -> Any:
        self.nodes.append(a.node)
        whole = next((real for buffer, real in current().buffers if buffer is a.buffer and not a.origin), None)
        if whole is not None:
            return whole
        if twin := _all_twins().get(id(a)):
            return twin.real
        order = stride_order(a)
        copy = np.asarray(value_of(a.node)).transpose(order).copy().transpose(np.argsort(order).tolist())
        if a.scalar:
            return copy[()]
        _all_twins()[id(a)] = _Twin(a, copy, a.buffer.owner.version)
        return copy

    def carry_derivative(self, exposed: Exposed) -> bool:
        """Whether one of these is differentiated, or one of the values that could be fetched."""
        return bool(differentiated_among([*self.nodes, *exposed.nodes]))

    def take_changes(self) -> None:
        """Let the traced function see what real code did to the real lists and dicts."""
        for ours, real, before in self._containers:
            if list(map(id, before)) != list(map(id, _items(real))):
                ours.clear()
                if type(real) is list:
                    ours += map(admitted, real)
                else:
                    ours |= {key: admitted(item) for key, item in real.items()}


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def _has_stand_in(value: Any) -> bool:
    is_container = type(value) in (list, dict) or issubclass(type(value), tuple)
    return any(map(_has_stand_in, _items(value))) if is_container else type(value) is proxy.Proxy
