"""The values that nodes have in the call being traced, for a differentiated function that branches on them."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fuse.ir import graph as g
from fuse.ir import ops
from fuse.ir.index import Axis, compose, hint, stride
from fuse.ir.interpret_events import events_of
from fuse.ir.interpret_graph import evaluate_node
from fuse.ir.warn import Heard
from fuse.tracer.recording import Recording, builder, current, describe, reject
from fuse.transforms.matrices import is_contraction, is_product


class Passing(Recording):
    """The recording of a trace that answers only the present call, so that values can steer it unchecked."""


@dataclass
class Guessing:
    """Permission to follow a branch on a value, from a caller that will try again if the value changes."""

    has_guessed: bool = False


GUESSING: ContextVar[Guessing | None] = ContextVar("guessing", default=None)

_values: WeakKeyDictionary[Recording, dict[g.Node, Any]] = WeakKeyDictionary()


def is_passing() -> bool:
    return isinstance(current(), Passing)


def can_guess() -> bool:
    return is_passing() or (GUESSING.get() is not None and current().scope.site is None)


def guessed(node: g.Node) -> Any:
    """The Python value of one bool or int, checked on each later call; None if that is not possible here."""
    if not can_guess() or node.dtype.kind not in "biu":
        return None
    if is_passing():
        return value_of(node).item()
    if any(isinstance(n, g.Mark) and n.is_example for n in g.ancestors([node], _known().__contains__)):
        return None
    permission, b = GUESSING.get(), builder()
    assert permission
    permission.has_guessed = True
    try:
        value = value_of(node).item()
    except Exception as error:
        reject(describe(error))
    current().scope.checks[b.map("equal", [b.reshape(node, ()), b.constant(value, node.dtype)], ops.BOOL)] = None
    return value


def _known() -> dict[g.Node, Any]:
    return _values.setdefault(current(), {})


def forget_values() -> None:
    """A recording is in cycles, and would keep every intermediate array until a collection."""
    _known().clear()


def value_of(root: g.Node) -> Any:
    """For a node of the outermost graph. The array may be shared, and must not be changed."""
    recording, known = current(), _known()
    symbols = {symbol.name: symbol.hint for symbol in recording.symbols.values()}

    def value(node: g.Node) -> Any:
        if node in known:
            return known[node]
        if isinstance(node, g.Input):
            source = recording.inputs[node.slot]
            reals = (real for buffer, real in recording.buffers if buffer.source is source)
            return np.array(recording.scalars[node] if node in recording.scalars else next(reals), node.dtype)
        if isinstance(node, g.Reduce) and is_contraction(node):
            axes = list(range(len(node.args[0].shape)))
            left, right = (known[factor] for factor in node.args[0].args)
            return np.asarray(np.einsum(left, axes, right, axes, [k for k in axes if k not in node.axes]))
        args = [value(arg) for arg in node.args]
        window = _window(node, args[0]) if isinstance(node, g.View) else None
        return evaluate_node(node, args, (), symbols) if window is None else window

    # The terms of a contraction are too many to keep, so a product is computed only for a reader that needs it.
    for node in g.ancestors([root], known.__contains__):
        if not is_product(node):
            known[node] = value(node)
    return value(root)


def present_events(node: g.Node) -> Heard:
    """The terms of a contraction are too many to compute, and so are looked at only after a result that shows one."""
    if is_product(node) and all(site.name != "multiply" for site in node.sites):
        return []
    if is_contraction(node) and not np.isfinite(value_of(node)).all():
        return _events_of(node.args[0]) + _events_of(node)
    return [] if is_contraction(node) else _events_of(node)


def _events_of(node: g.Node) -> Heard:
    symbols = {symbol.name: symbol.hint for symbol in current().symbols.values()}
    return events_of(node, [value_of(arg) for arg in node.args], value_of(node), symbols)


def _window(node: g.View, source: ops.Array) -> ops.Array | None:
    """The view without a copy, if strides can express it."""
    steps = [[stride(part, Axis(k, length)) for part in node.index] for k, length in enumerate(node.shape)]
    if any(step is None for row in steps for step in row):
        return None
    key: Any = (*(slice(hint(start), None) for start in compose(node.index, [0] * len(steps))), ...)
    strides = [sum(hint(step or 0) * size for step, size in zip(row, source.strides)) for row in steps]
    return np.lib.stride_tricks.as_strided(source[key], [*map(hint, node.shape)], strides, writeable=False)
