"""Batching: gives each node that depends on an example a new first axis, over all the examples."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder
from fuse.ir.index import Index, compose, positions
from fuse.ir.ops import Array, as_tuple
from fuse.transforms import matrices
from fuse.transforms.rewrite import Rewriter, body_inputs, loop_body, spread_over_trips


class Batcher:
    def __init__(self, builder: GraphBuilder, size: Index, depth: int) -> None:
        """`size` is not 0; `depth` is the number of repeats around the nodes."""
        self._builder, self._size, self._depth = builder, size, depth
        self._shared = Rewriter(builder, depth=depth)
        """For the nodes that are the same for every example."""
        self._batched_slots: dict[g.Node, set[int]] = {}
        self.batched: dict[g.Node, g.Node] = {}

    def run(self, nodes: Iterable[g.Node]) -> None:
        """The nodes are in program order, and `batched` already holds those that stand for examples."""
        for node in nodes:
            if node in self.batched:
                continue
            with self._builder.at(node.line):
                if not any(arg in self.batched for arg in node.args):
                    self._shared.run([node])
                elif isinstance(node, g.Carried):
                    (repeat,), slots = node.args, self._batched_slots[node.args[0]]
                    new = self.batched[repeat]
                    assert isinstance(new, g.Repeat)
                    place = self.batched if node.slot in slots else self._shared.done
                    place[node] = self._builder.carried(new, node.slot)
                else:
                    self.batched[node] = self._rule(node)

    def whole(self, node: g.Node) -> g.Node:
        """The node's values for all examples."""
        return self.batched.get(node) or self._builder.broadcast(self._shared[node], (self._size, *node.shape))

    def either(self, node: g.Node) -> g.Node:
        return self.batched.get(node) or self._shared[node]

    def check(self, node: g.Node) -> g.Node:
        """A check that holds if this one does for every example."""
        new = self.either(node)
        return self._builder.reduce("bitwise_and", new, [0]) if new.shape else new

    def _rule(self, node: g.Node) -> g.Node:
        b, shape = self._builder, (self._size, *node.shape)
        match node:
            case g.Extern() if not matrices.is_stacked(node):
                function = partial(_for_each, node.function, [arg in self.batched for arg in node.args])
                return b.extern(node.name, function, [self.either(arg) for arg in node.args], node.sites)
            case g.Result():
                extern = self.batched[node.args[0]]
                assert isinstance(extern, g.Extern)
                return b.result(extern, node.position, node.dtype, shape, range(len(shape)))
            case g.Repeat():
                return self._repeat(node)
            case g.Gather() if node.args[0] not in self.batched:
                return b.gather(self.either(node.args[0]), [self.whole(index) for index in node.args[1:]])
        args = [self.whole(arg) for arg in node.args]
        match node:
            case g.Mark() if node.is_example:
                return b.mark(args[0], is_example=True)
            case g.Map():
                return b.map(node.op, args, node.dtype, node.sites)
            case g.View():
                example, *at = positions(shape)
                return b.view(args[0], shape, [example, *compose(node.index, at)])
            case g.Concat():
                return b.concat(args, node.axis + 1)
            case g.Gather():
                return b.gather(args[0], [b.iota(shape, positions(shape)[0]), *args[1:]])
            case g.Scatter():
                examples = b.iota(args[1].shape, positions(args[1].shape)[0])
                return b.scatter(args[0], [examples, *args[2:]], args[1], node.combiner, node.sites)
            case g.Reduce():
                return b.reduce(node.combiner, args[0], [axis + 1 for axis in node.axes], node.sites)
            case g.Scan():
                return b.scan(node.combiner, args[0], node.axis + 1, node.sites)
            case g.Extern():
                return b.extern(node.name, node.function, args, node.sites)
        raise TypeError(type(node))

    def _repeat(self, node: g.Repeat) -> g.Node:
        slots = self._batched_slots[node] = _slots(node, self.batched.__contains__)
        inner = Batcher(GraphBuilder(), self._size, self._depth + 1)
        for slot, old in body_inputs(node).items():
            if slot in slots:
                inner.batched[old] = inner._builder.input(slot, old.dtype, (self._size, *old.shape))
        inner.run(node.body.nodes)
        writes = []
        for target, value in node.body.writes:
            new = inner.either(target)
            assert isinstance(new, g.Input)
            writes.append(g.Write(new, inner.whole(value) if target.slot in slots else inner.either(value)))
        args = [self.whole(arg) if slot in slots else self.either(arg) for slot, arg in enumerate(node.args)]
        return self._builder.repeat(loop_body(writes, map(inner.check, node.body.checks)), node.counter, args)


def _slots(repeat: g.Repeat, is_batched: Callable[[g.Node], bool]) -> set[int]:
    return spread_over_trips(repeat, (k for k, arg in enumerate(repeat.args) if is_batched(arg)), _dependants)


def _dependants(nodes: Iterable[g.Node], seeds: Iterable[g.Node]) -> set[g.Node]:
    found, slots = set(seeds), {}
    for node in nodes:
        if not found.isdisjoint(node.args):
            if isinstance(node, g.Repeat):
                slots[node] = _slots(node, found.__contains__)
            if not isinstance(node, g.Carried) or node.slot in slots[node.args[0]]:  # type: ignore[index]
                found.add(node)
    return found


def _for_each(function: Callable[..., Any], mapped: Sequence[bool], *args: Array) -> tuple[Array, ...]:
    count = len(args[mapped.index(True)])
    results = [function(*(a[k, ...] if is_mapped else a for a, is_mapped in zip(args, mapped))) for k in range(count)]
    return tuple(map(np.stack, zip(*map(as_tuple, results))))
