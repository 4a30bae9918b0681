"""Runs a graph with NumPy: the reference for what every later pass must compute."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from fuse.ir import graph as g
from fuse.ir import ops
from fuse.ir.index import Axis, Counter, Index, Symbol, evaluate
from fuse.ir.ops import Array


class CheckError(Exception):
    """A check that depends on the data failed."""


def interpret(graph: g.Graph, inputs: Sequence[Array], symbols: Mapping[str, int]) -> list[Array]:
    """Return the outputs, and apply the graph's writes to `inputs`."""
    values: dict[g.Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            values[node] = evaluate_node(node, [values[arg] for arg in node.args], inputs, symbols)
    if not all(isinstance(check, g.Extern | g.Repeat) or values[check] for check in graph.checks):
        raise CheckError
    for target, node in graph.writes:
        inputs[target.slot][...] = values[node]
    return [laid_out(values[node], order) for node, order in graph.outputs]


def laid_out(value: Array, order: Sequence[int]) -> Array:
    """A packed copy whose axes lie in `order`, outermost first."""
    return value.transpose(order).copy().transpose(np.argsort(order).tolist())


def index_values(
    index: Index, shape: Sequence[int], symbols: Mapping[str, int], memory: Any = None, origin: Sequence[int] = ()
) -> Array:
    """The index at every position of a box; `memory` maps the buffer of each lookup to its array."""
    grid = [steps + start for steps, start in zip_longest(np.indices(shape, sparse=True), origin, fillvalue=0)]

    def leaf(atom: Any, args: list[Any]) -> Any:
        if isinstance(atom, Symbol):
            return symbols[atom.name]
        return grid[atom.number] if isinstance(atom, Axis) else memory[atom.buffer][tuple(args)].astype(np.int64)

    return np.broadcast_to(np.asarray(evaluate(index, leaf), np.int64), shape)


def concrete(shape: Sequence[Index], symbols: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(int(index_values(length, (), symbols)) for length in shape)


def trips(counter: Counter, symbols: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """The values of the symbols on each trip of a repeat."""
    return ({**symbols, counter.name: trip} for trip in range(*concrete([counter.trips], symbols)))


def fold(combiner: str, value: Array, axes: Sequence[int]) -> Array:
    kept = [length for axis, length in enumerate(value.shape) if axis not in axes]
    # With the folded elements packed together, NumPy sums pairwise.
    rows = np.ascontiguousarray(np.moveaxis(value, axes, range(len(kept), value.ndim)).reshape(*kept, -1))
    if combiner.startswith("arg"):
        return np.asarray(getattr(np, combiner)(rows, -1))
    if combiner == "deviance":
        rows = (rows - rows.mean(-1, keepdims=True)) ** 2
    return np.asarray(getattr(np, combiner if combiner in ops.OPS else "add").reduce(rows, -1, value.dtype))


def scan(combiner: str, value: Array, axis: int) -> Array:
    return np.asarray(getattr(np, combiner).accumulate(value, axis, value.dtype))


def scatter(target: Array, index: Sequence[Array], value: Array, combiner: str | None) -> None:
    flat = tuple(np.ravel(part) for part in index)
    if not flat:
        target, flat = target[None], (np.zeros(value.size, int),)
    if combiner is None:
        target[flat] = value.ravel()
    else:
        getattr(np, combiner).at(target, flat, value.ravel())


def evaluate_node(node: g.Node, args: list[Any], inputs: Sequence[Array], symbols: Mapping[str, int]) -> Any:
    shape = concrete(node.shape, symbols)
    match node:
        case g.Input():
            return np.array(inputs[node.slot], node.dtype)
        case g.Constant():
            return node.value
        case g.Empty():
            return np.zeros(shape, node.dtype)
        case g.Iota():
            return index_values(node.index, shape, symbols)
        case g.Map():
            return ops.evaluate_aloud(node.op, args, node.dtype)
        case g.View():
            return np.broadcast_to(args[0][tuple(index_values(i, shape, symbols) for i in node.index)], shape)
        case g.Concat():
            return np.concatenate(args, node.axis)
        case g.Gather():
            return np.asarray(args[0][tuple(args[1:])])
        case g.Scatter():
            result = np.array(args[0])
            scatter(result, args[2:], args[1], node.combiner)
            return result
        case g.Reduce():
            return fold(node.combiner, args[0], node.axes)
        case g.Scan():
            return scan(node.combiner, args[0], node.axis)
        case g.Extern():
            return ops.as_tuple(node.function(*args))
        case g.Result():
            return args[0][node.position]
        case g.Repeat():
            state = [np.array(arg) for arg in args]
            for inner in trips(node.counter, symbols):
                interpret(node.body, state, inner)
            return state
        case g.Carried():
            return args[0][node.slot]
    raise TypeError(type(node))
