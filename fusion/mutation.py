"""Rewrites a graph so that every scatter can update its target's memory, by adding the copies that takes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder, uniform_value
from fuse.ir.index import positions

N = TypeVar("N", bound=g.Node)

_HAS_STAGE = (g.Map, g.Concat, g.Gather, g.Scatter, g.Reduce, g.Scan)


def in_place_form(graph: g.Graph) -> g.Graph:
    """An equal graph in which nothing uses a scatter's target after the scatter.

    Checks come before any store to an input, every output and check is a node with memory of its own, and
    each write is a chain of scatters into its input.
    """
    early = g.ancestors(graph.checks)
    late = set(graph.nodes).difference(early)
    order = early + sorted(late, key=lambda node: node.serial)
    last_user: dict[g.Node, g.Node | None] = {arg: node for node in order for arg in node.args}
    last_user.update((output.node, None) for output in graph.outputs)
    last_user.update((write.node, None) for write in graph.writes)

    direct = {write: chain for write in graph.writes if (chain := _direct_chain(write, last_user, late))}
    in_inputs = {node for chain in direct.values() for node in chain}
    serials = count()
    new: dict[g.Node, g.Node] = {}

    def numbered(node: N, **fields: Any) -> N:
        return replace(node, serial=next(serials), **fields)

    def copy(node: g.Node, line: g.Line | None = None) -> g.Node:
        return g.Map(node.dtype, node.shape, (node,), "copy", serial=next(serials), line=line or node.line)

    checks, checked = [], set(graph.checks)
    for node in order:
        args = [new[arg] for arg in node.args]
        if isinstance(node, g.Scatter) and node not in in_inputs:
            target = node.args[0]
            if not (isinstance(target, g.Scatter) and last_user[target] is node and target not in in_inputs):
                args[0] = copy(args[0], node.line)
        if isinstance(node, g.Gather | g.Scatter):
            # An index is read where it is used, which may be after its array has been updated.
            for place in range(1 + isinstance(node, g.Scatter), len(args)):
                if isinstance(underlying(args[place]), g.Input | g.Scatter):
                    args[place] = copy(args[place])
        new[node] = numbered(node, args=tuple(args))
        if isinstance(node, g.Extern):
            checks.append(new[node])
        elif node in checked and not uniform_value(node):
            checks.append(new[node] if isinstance(node, g.Map | g.Reduce) else copy(new[node]))

    outputs: dict[g.Node, g.Output] = {}
    for node, layout in graph.outputs:
        owns = node.order == layout if isinstance(node, g.Result) else isinstance(node, _HAS_STAGE)
        result = new[node] if owns and node not in in_inputs and new[node] not in outputs else copy(new[node])
        outputs[result] = g.Output(result, layout)

    # All values are taken before any is stored: one may read the input that another replaces.
    values = {write: copy(new[write.node]) for write in graph.writes if write not in direct}
    writes = []
    for write in graph.writes:
        target, final = new[write.target], new[write.node]
        if write in values:
            builder = GraphBuilder(lambda final=final: final.line, next(serials))  # type: ignore[misc]
            final = builder.store(target, positions(target.shape), values[write])
            serials = count(next(serials) + len(builder))
        assert isinstance(target, g.Input)
        writes.append(g.Write(target, final))
    return g.Graph(tuple(outputs.values()), tuple(writes), tuple(checks))


def underlying(node: g.Node) -> g.Node:
    while isinstance(node, g.View):
        node = node.args[0]
    return node


def _scatters(node: g.Node) -> Iterator[g.Node]:
    while isinstance(node, g.Scatter):
        yield node
        node = node.args[0]


def _direct_chain(write: g.Write, last_user: dict[g.Node, g.Node | None], late: set[g.Node]) -> list[g.Node]:
    """The scatters of a write, if they can go straight to the caller's array; else nothing."""
    chain = list(_scatters(write.node))
    rooted = chain and chain[-1].args[0] is write.target
    return chain if rooted and all(last_user[node.args[0]] is node and node in late for node in chain) else []
