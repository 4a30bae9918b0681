"""Rewrites a graph so that every scatter and repeat can update its target's memory, by adding the copies that takes."""

from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias, TypeVar

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder, uniform_value
from fuse.ir.index import positions

N = TypeVar("N", bound=g.Node)

LastUsers: TypeAlias = dict[g.Node, g.Node | None]
"""None for a node that is needed at the end."""

_HAS_STAGE = (g.Map, g.Concat, g.Gather, g.Scatter, g.Reduce, g.Scan, g.Carried)


def in_place_form(graph: g.Graph) -> g.Graph:
    """An equal graph in which nothing uses an array after it has been updated.

    Every output and check is a node with memory of its own, and each write is a chain of updates to its input.
    """
    order = _checks_first(graph)
    last_user: LastUsers = {arg: node for node in order for arg in node.args}
    last_user.update((output.node, None) for output in graph.outputs)
    last_user.update((write.node, None) for write in graph.writes)

    direct = {write: chain for write in graph.writes if (chain := _direct_chain(write, last_user))}
    direct_updates = {update for chain in direct.values() for update in chain}
    in_inputs = {*(version for version, _ in direct_updates), *(write.node for write in direct)}
    serials = count()
    new: dict[g.Node, g.Node] = {}

    def numbered(node: N, **fields: Any) -> N:
        return replace(node, serial=next(serials), **fields)

    def copy(node: g.Node, line: g.Line | None = None) -> g.Node:
        return g.Map(node.dtype, node.shape, (node,), "copy", serial=next(serials), line=line or node.line)

    checks, checked = [], set(graph.checks)
    for node in order:
        args = [new[arg] for arg in node.args]
        for place in targets(node):
            target = node.args[place]
            is_reusable = previous(target) and _is_last_use(target, node, last_user) and target not in in_inputs
            if not is_reusable and (target, node) not in direct_updates:
                args[place] = copy(args[place], node.line)
        if isinstance(node, g.Gather | g.Scatter):
            # An index is read where it is used, which may be after its array has been updated.
            for place in range(1 + isinstance(node, g.Scatter), len(args)):
                if isinstance(underlying(args[place]), g.Input | g.Scatter | g.Carried):
                    args[place] = copy(args[place])
        new[node] = numbered(node, args=tuple(args))
        if isinstance(node, g.Extern | g.Repeat) and node in checked:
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


def _checks_first(graph: g.Graph) -> list[g.Node]:
    """The nodes, with whatever can fail ahead of the stores to inputs, unless it needs one of them."""
    nodes, stored = graph.nodes, {node for write in graph.writes for _, node in _updates(write.node)}
    for node in nodes:
        if not stored.isdisjoint(node.args):
            stored.add(node)
    early = g.ancestors(node for node in (*graph.checks, *g.fallible(nodes)) if node not in stored)
    return list(dict.fromkeys([*early, *nodes]))


def underlying(node: g.Node) -> g.Node:
    while isinstance(node, g.View):
        node = node.args[0]
    return node


def targets(node: g.Node) -> list[int]:
    """Which of the node's operands it updates."""
    if isinstance(node, g.Repeat):
        return [write.target.slot for write in node.body.writes]
    return [0] * isinstance(node, g.Scatter)


def previous(node: g.Node) -> tuple[g.Node, g.Node] | None:
    """For an updated array, the version before and the node that updates it."""
    if isinstance(node, g.Carried):
        return node.args[0].args[node.slot], node.args[0]
    return (node.args[0], node) if isinstance(node, g.Scatter) else None


def _is_last_use(node: g.Node, user: g.Node, last_user: LastUsers) -> bool:
    return last_user[node] is user and (isinstance(user, g.Scatter) or user.args.count(node) == 1)


def _updates(node: g.Node) -> list[tuple[g.Node, g.Node]]:
    """Those that lead to this version of an array, the latest first."""
    chain = []
    while update := previous(node):
        chain.append(update)
        node = update[0]
    return chain


def _direct_chain(write: g.Write, last_user: LastUsers) -> list[tuple[g.Node, g.Node]]:
    """The updates of a write, if they can go straight to the caller's array; else nothing."""
    chain = _updates(write.node)
    is_direct = chain and chain[-1][0] is write.target and all(_is_last_use(*update, last_user) for update in chain)
    return chain if is_direct else []
