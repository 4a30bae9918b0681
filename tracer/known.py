"""The values of traced arrays that Python may see, because no array from outside went into them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fuse.ir import ops
from fuse.ir.builder import uniform_value
from fuse.ir.graph import Constant, Empty, Extern, Input, Iota, Mark, Node, Repeat, View, ancestors
from fuse.ir.index import Counter, Symbol, atoms, hint, product
from fuse.ir.interpret_events import events_of
from fuse.ir.interpret_graph import evaluate_node
from fuse.tracer.array import Array
from fuse.tracer.numbers import Number, compute, from_size, pin_until_changed
from fuse.tracer.present import guessed, is_passing, value_of
from fuse.tracer.recording import current, refuse, reject

_MAX_NODES = 200
MAX_CONSTANT_SIZE = 1 << 16


def _leaves(root: Node) -> tuple[list[Input], list[Symbol]] | None:
    """The scalars and symbols that decide a node, or None if it takes more, or much work."""
    pending, seen = [root], {root}
    inputs: list[Input] = []
    symbols: dict[Symbol, None] = {}
    while pending:
        node = pending.pop()
        if isinstance(node, Input):
            if node not in current().scalars:
                return None
            inputs.append(node)
        if isinstance(node, Extern | Empty | Repeat | Mark) or len(seen) > _MAX_NODES:
            return None
        if hint(product(node.shape)) > MAX_CONSTANT_SIZE:
            return None
        index = node.index if isinstance(node, View) else (node.index,) if isinstance(node, Iota) else ()
        symbols.update((a, None) for part in (*node.shape, *index) for a in atoms(part) if isinstance(a, Symbol))
        pending.extend(arg for arg in node.args if arg not in seen)
        seen.update(node.args)
    return None if any(isinstance(symbol, Counter) for symbol in symbols) else (inputs, list(symbols))


def _run(node: Node, slots: Sequence[int] = (), names: Sequence[str] = (), *values: Any) -> ops.Array:
    """Raises where NumPy would warn, since nothing here can."""
    inputs: Any = dict(zip(slots, values))
    symbols, known = dict(zip(names, values[len(slots) :])), dict[Node, Any]()
    with np.errstate(all="ignore"):
        for part in ancestors([node]):
            args = [known[arg] for arg in part.args]
            known[part] = evaluate_node(part, args, inputs, symbols)
            if part.sites and any(events for _, events, _ in events_of(part, args, known[part], symbols)):
                raise FloatingPointError("NumPy warns of a value that Python needs")
    return np.array(known[node], order="C")


def _run_item(*args: Any) -> Any:
    return _run(*args).item()


def constant_value(a: Array) -> ops.Array | None:
    """The contents, if they are the same in every call."""
    node = a.node
    if isinstance(node, Constant):
        return node.value
    if node.dtype.kind in "biu" and is_passing():
        return np.array(value_of(node))
    with suppress(FloatingPointError):
        return _run(node) if _leaves(node) == ([], []) else None
    return None


def known_number(a: Array) -> Any:
    """The only element as a Python number, perhaps symbolic, or None if NumPy warns of it or an array decides it."""
    node, recording = a.node, current()
    if (value := uniform_value(node)) is not None:
        return value.item()
    if isinstance(node, Iota):
        return from_size(node.index)
    leaves = _leaves(node)
    if leaves is None:
        return None
    inputs, symbols = leaves
    args = [Number(recording.scalars[leaf], recording.inputs[leaf.slot]) for leaf in inputs]
    if isinstance(node, Input):
        number = compute(type(np.zeros((), node.dtype).item()), *args)
    elif inputs and recording.is_segment:
        return None
    else:
        function = partial(_run_item, node, [leaf.slot for leaf in inputs], [symbol.name for symbol in symbols])
        try:
            number = compute(function, *args, *(from_size(symbol.expr) for symbol in symbols))
        except FloatingPointError:
            return None
    return pin_until_changed(number) if isinstance(node, Input) and node.dtype.kind in "iu" else number


def as_number(a: Array) -> Any:
    if a.size != 1:
        reject("uses an array of several elements, or none, as one value")
    number = known_number(a)
    number = guessed(a.node) if number is None else number
    if number is None:
        refuse("Python needs the value of an array")
    return number
