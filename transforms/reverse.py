"""Reverse-mode differentiation: carries cotangents from results back to operands, one node at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder, uniform_value
from fuse.ir.index import Index, dense_strides, dot, positions
from fuse.ir.ops import BOOL, INT64
from fuse.transforms import folds, matrices, views
from fuse.transforms.activity import active_nodes, active_slots
from fuse.transforms.errors import not_differentiable
from fuse.transforms.rewrite import Rewriter, body_inputs, loop_body, renamed
from fuse.transforms.scalars import RULES
from fuse.transforms.sums import summed
from fuse.transforms.tapes import taped
from fuse.transforms.terms import Term


class Pass:
    """One backward pass over `nodes`, which are in program order, to the `seeds` among their ancestors."""

    def __init__(self, builder: GraphBuilder, nodes: Sequence[g.Node], seeds: Sequence[g.Node], depth: int) -> None:
        """`depth` is the number of repeats around the nodes."""
        self._builder, self._nodes, self._seeds, self._depth = builder, nodes, set(seeds), depth
        self._active = active_nodes(nodes, seeds)
        self._dense: dict[g.Node, g.Node] = {}
        self._sparse: dict[g.Node, list[tuple[Sequence[g.Node], g.Node]]] = defaultdict(list)
        """Parts to add at indices, kept apart so that reading an element costs one addition and not a whole array."""
        self._finals: dict[g.Node, dict[int, g.Node]] = defaultdict(dict)
        """For each repeat, the cotangents of what it leaves in its slots."""
        self.replacements: dict[g.Node, g.Node] = {}
        """For a repeat, one that does the same and also records what its reverse needs."""

    def add(self, node: g.Node, d: g.Node) -> None:
        if node not in self._active or 0 in node.shape or uniform_value(d) == 0:
            return
        if isinstance(node, g.View) and matrices.is_product(d):
            # Summed with others first, it would no longer be a contraction.
            self._view(node, d)
        else:
            self._dense[node] = self._builder.map("add", [self._dense[node], d]) if node in self._dense else d

    def _add_at(self, node: g.Node, indices: Sequence[g.Node], d: g.Node) -> None:
        if node in self._active:
            self._sparse[node].append((indices, d))

    def has(self, node: g.Node) -> bool:
        return node in self._dense or node in self._sparse

    def cotangent(self, node: g.Node) -> g.Node:
        total = self._dense.get(node) or self._builder.full(node.shape, 0, node.dtype)
        for indices, part in self._sparse.get(node, ()):
            total = self._builder.scatter(total, indices, part, "add")
        return total

    def run(self) -> None:
        for node in reversed(self._nodes):
            with self._builder.at(node.line):
                if isinstance(node, g.Repeat) and node in self._finals:
                    self._repeat(node, self._finals[node])
                elif self.has(node) and node not in self._seeds:
                    self._step(node, self.cotangent(node))

    def _step(self, node: g.Node, d: g.Node) -> None:
        b = self._builder
        if any(arg.dtype.kind == "c" and arg in self._active for arg in node.args):
            raise not_differentiable("through complex numbers", node.line)
        match node:
            case g.Map():
                self._map(node, d)
            case g.View():
                self._view(node, d)
            case g.Concat(axis=axis):
                start: Index = 0
                for part in node.args:
                    self.add(part, b.view(d, *views.along(node.shape, axis, part.shape[axis], start)))
                    start += part.shape[axis]
            case g.Gather(args=(source, *indices)):
                if dense := views.one_hot(b, d, indices, source.shape):
                    self.add(source, dense)
                else:
                    self._add_at(source, indices, d)
            case g.Scatter():
                self._scatter(node, d)
            case g.Reduce():
                self.add(node.args[0], folds.of_reduction(b, node, d))
            case g.Scan():
                self.add(node.args[0], folds.of_scan(b, node, d))
            case g.Result(args=(g.Extern() as extern,)):
                if not matrices.is_stacked(extern):
                    raise not_differentiable(f"{extern.name}, which has no derivative rule", node.line)
                for place, arg in enumerate(extern.args):
                    if arg in self._active and (part_of := matrices.cotangent(b, node, d, place)):
                        self.add(arg, part_of)
            case g.Carried():
                self._finals[node.args[0]][node.slot] = d
            case _:
                raise not_differentiable("this operation", node.line)

    def _map(self, node: g.Map, d: g.Node) -> None:
        if node.op not in RULES:
            raise not_differentiable(f"{node.op}, which has no derivative rule", node.line)
        terms = [Term(self._builder, value) for value in (d, node, *node.args)]
        if node.op == "multiply" and node.args[0] is node.args[1] and not isinstance(node.args[0], g.View):
            self.add(node.args[0], (terms[0].doubled() * terms[2]).node)
            return
        for arg, rule in zip(node.args, RULES[node.op], strict=True):
            if rule and arg in self._active:
                self.add(arg, rule(*terms).node)

    def _view(self, node: g.View, d: g.Node) -> None:
        b, (source,) = self._builder, node.args
        used = list(dict.fromkeys(axis for part in node.index for axis in views.axes_in([part])))
        d, (shape, index) = summed(b, d, used), views.on_axes(node.index, node.shape, used)
        if dense := views.inverted(b, d, index, source.shape):
            self.add(source, dense)
        else:
            self._add_at(source, [b.iota(shape, part) for part in index], d)

    def _scatter(self, node: g.Scatter, d: g.Node) -> None:
        b, (target, value, *indices) = self._builder, node.args

        def picked(whole: g.Node) -> Term:
            return Term(b, b.gather(whole, indices) if indices else b.broadcast(whole, value.shape))

        to_target, to_value = d, picked(d)
        if node.combiner is None:
            to_target = b.scatter(d, indices, to_value.like(0).node)
            if not views.is_one_to_one([b.index_of(index) for index in indices], value.shape):
                # Of several values for one element, only the last arrives.
                turns = b.iota(value.shape, dot(positions(value.shape), dense_strides(value.shape)))
                last = picked(b.scatter(b.full(node.shape, 0, INT64), indices, turns))
                to_value = to_value.where(last.test("equal", Term(b, turns)))
        elif node.combiner == "subtract":
            to_value = -to_value
        elif node.combiner in folds.EXTREMES:
            stays, arrives = (b.map("equal", pair, BOOL) for pair in ([target, node], [value, picked(node).node]))
            ties = b.scatter(b.cast(stays, node.dtype), indices, b.cast(arrives, node.dtype), "add")
            share = Term(b, d) / Term(b, ties)
            to_target, to_value = share.where(Term(b, stays)).node, picked(share.node).where(Term(b, arrives))
        elif node.combiner != "add":
            raise not_differentiable(f"{node.combiner}.at", node.line)
        self.add(value, to_value.node)
        self.add(target, to_target)

    def _repeat(self, node: g.Repeat, finals: dict[int, g.Node]) -> None:
        """A second repeat takes the trips in reverse, with a further slot for the cotangent of each of the first's."""
        b, written = self._builder, {target.slot: value for target, value in node.body.writes}
        counter = renamed(node.counter, node.counter.trips, self._depth)
        trip = counter.trips - 1 - counter.expr
        forward = Rewriter(GraphBuilder(lambda: node.line), {node.counter: trip}, self._depth + 1)
        forward.run(node.body.nodes)
        inputs = {slot: forward.input(old) for slot, old in body_inputs(node).items()}
        slots = sorted(active_slots(node, self._active) & inputs.keys())
        nodes = g.ancestors(forward[value] for value in written.values())
        places = {slot: len(node.args) + k for k, slot in enumerate(slots)}
        totals = {s: forward.builder.input(places[s], inputs[s].dtype, inputs[s].shape) for s in slots}

        # A cotangent that is zero after the last trip may not be after an earlier one.
        needed = set(finals)
        while True:
            inner = Pass(forward.builder, nodes, [inputs[slot] for slot in slots], self._depth + 1)
            for slot in slots:
                if slot in needed:
                    inner.add(forward[written[slot]] if slot in written else inputs[slot], totals[slot])
            inner.run()
            reached = {slot for slot in slots if inner.has(inputs[slot])}
            if reached <= needed:
                break
            needed |= reached

        writes = [g.Write(totals[slot], inner.cotangent(inputs[slot])) for slot in slots if slot in needed]
        starts = [finals.get(slot) or b.full(node.args[slot].shape, 0, node.args[slot].dtype) for slot in slots]
        args = [*node.args, *starts]
        recorder, writes, tapes = taped(b, node, forward, inner.replacements, writes, trip, len(args))
        if recorder is not node:
            self.replacements[node] = recorder
        body = loop_body(writes)
        backward, changed = b.repeat(body, counter, [*args, *tapes]), {target.slot for target, _ in body.writes}
        for slot, start in zip(slots, starts):
            self.add(node.args[slot], b.carried(backward, places[slot]) if places[slot] in changed else start)
