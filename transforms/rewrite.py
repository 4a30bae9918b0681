"""Makes nodes again with other operands or other sizes."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder
from fuse.ir.index import Atom, Axis, Counter, Index, Shape, atoms, positions, substitute


class Rewriter:
    """Carries nodes into a builder. `done` maps old nodes to new ones, and may be given some to start with."""

    def __init__(
        self, builder: GraphBuilder, sizes: Mapping[Atom, Index] | None = None, depth: int = 0, is_silent: bool = False
    ) -> None:
        """`sizes` replaces symbols and counters; `depth` is the number of repeats around the new nodes.

        Silent nodes have no call sites, and so never warn.
        """
        self.builder, self._sizes, self._depth, self._is_silent = builder, sizes or {}, depth, is_silent
        self.done: dict[g.Node, g.Node] = {}

    def run(
        self,
        nodes: Iterable[g.Node],
        aliases: Mapping[g.Node, g.Node] | None = None,
        finish: Callable[[g.Node], g.Node] = lambda node: node,
    ) -> None:
        """Rewrite these nodes; any other stays as it is. An alias is an old node that is to stand for another."""
        aliases, pending = aliases or {}, list(nodes)[::-1]
        wanted = set(pending)
        while pending:
            node = pending[-1]
            args = (aliases[node],) if node in aliases else node.args
            if node in self.done:
                pending.pop()
            elif waiting := [arg for arg in args if arg in wanted and arg not in self.done]:
                pending += waiting[::-1]
            else:
                with self.builder.at(node.line):
                    new = [self[arg] for arg in args]
                    self.done[node] = new[0] if node in aliases else finish(self._rebuilt(node, new))

    def __getitem__(self, node: g.Node) -> g.Node:
        return self.done.get(node, node)

    def shape(self, shape: Shape) -> Shape:
        return tuple(substitute(length, self._sizes) for length in shape)

    def input(self, node: g.Input) -> g.Input:
        return self.builder.input(node.slot, node.dtype, self.shape(node.shape))

    def _index(self, index: Index, shape: Shape) -> Index:
        # An axis knows its length, so it must change in the same step as the sizes do.
        at = positions(shape)
        axes = {atom: at[atom.number] for atom in atoms(index) if isinstance(atom, Axis)}
        return substitute(index, {**self._sizes, **axes}) if self._sizes else index

    def _rebuilt(self, node: g.Node, args: Sequence[g.Node]) -> g.Node:
        b, shape, sites = self.builder, self.shape(node.shape), () if self._is_silent else node.sites
        match node:
            case _ if not self._sizes and node in b and tuple(args) == node.args:
                return node
            case g.Input():
                return self.input(node)
            case g.Constant():
                return b.constant(node.value)
            case g.Empty():
                return b.empty(shape, node.dtype)
            case g.Iota():
                return b.iota(shape, self._index(node.index, shape))
            case g.Mark():
                return b.mark(args[0], node.is_example, node.tag)
            case g.Map():
                return b.map(node.op, args, node.dtype, sites)
            case g.View():
                return b.view(args[0], shape, [self._index(part, shape) for part in node.index])
            case g.Concat():
                return b.concat(args, node.axis)
            case g.Gather():
                return b.gather(args[0], args[1:])
            case g.Scatter():
                return b.scatter(args[0], args[2:], args[1], node.combiner, sites)
            case g.Reduce():
                return b.reduce(node.combiner, args[0], node.axes, sites)
            case g.Scan():
                return b.scan(node.combiner, args[0], node.axis, sites)
            case g.Extern():
                return b.extern(node.name, node.function, args, sites)
            case g.Result():
                assert isinstance(args[0], g.Extern)
                return b.result(args[0], node.position, node.dtype, shape, node.order)
            case g.Repeat():
                return self._repeat(node, args)
            case g.Carried():
                assert isinstance(args[0], g.Repeat)
                return b.carried(args[0], node.slot)
        raise TypeError(type(node))

    def _repeat(self, node: g.Repeat, args: Sequence[g.Node]) -> g.Node:
        if not self._sizes and node in self.builder:
            return self.builder.repeat(node.body, node.counter, args)
        counter = renamed(node.counter, substitute(node.counter.trips, self._sizes), self._depth)
        inner = Rewriter(GraphBuilder(), {**self._sizes, node.counter: counter.expr}, self._depth + 1, self._is_silent)
        inner.run(node.body.nodes)
        writes = tuple(g.Write(inner.input(target), inner[value]) for target, value in node.body.writes)
        return self.builder.repeat(g.Graph((), writes, tuple(inner[c] for c in node.body.checks)), counter, args)


def renamed(counter: Counter, trips: Index, depth: int) -> Counter:
    """Counters are equal if their names are, so a new one needs a name unlike the old and unlike those around it."""
    return Counter(f"{counter.name}r{depth}", trips, depth)


def loop_body(writes: Sequence[g.Write], checks: Iterable[g.Node] = ()) -> g.Graph:
    """The body of a repeat, with whatever can fail in it among its checks."""
    writes = [write for write in writes if write.node is not write.target]
    found = g.fallible(g.ancestors(write.node for write in writes))
    return g.Graph((), tuple(writes), tuple(dict.fromkeys([*checks, *found])))


def body_inputs(repeat: g.Repeat) -> dict[int, g.Input]:
    return {node.slot: node for node in repeat.body.nodes if isinstance(node, g.Input)}


def spread_over_trips(
    repeat: g.Repeat, slots: Iterable[int], reach: Callable[[list[g.Node], list[g.Node]], set[g.Node]]
) -> set[int]:
    """The slots that get a property on some trip; `reach(nodes, seeds)` gives the nodes that get it from the seeds."""
    found, inputs, nodes = set(slots), body_inputs(repeat), repeat.body.nodes
    while True:
        reached = reach(nodes, [inputs[slot] for slot in found if slot in inputs])
        more = {target.slot for target, value in repeat.body.writes if value in reached} - found
        if not more:
            return found
        found |= more
