"""Reverse-mode differentiation: carries cotangents from results back to operands, one node at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder, uniform_value
from fuse.ir.index import Index, product
from fuse.transforms import drops, folds, matrices, views
from fuse.transforms.activity import active_nodes, active_slots
from fuse.transforms.drops import Cotangent
from fuse.transforms.errors import not_differentiable
from fuse.transforms.rewrite import Rewriter, body_inputs, loop_body, renamed
from fuse.transforms.scalars import CHOICES, FINITE_SLOPES, RULES, has_vertical_tangent, rules_of
from fuse.transforms.sums import summed
from fuse.transforms.tapes import taped
from fuse.transforms.terms import Term


class Pass:
    """One backward pass over `nodes`, which are in program order, to the `seeds` among their ancestors."""

    def __init__(self, builder: GraphBuilder, nodes: Sequence[g.Node], seeds: Sequence[g.Node], depth: int) -> None:
        """`depth` is the number of repeats around the nodes."""
        self._builder, self._nodes, self._seeds, self._depth = builder, nodes, set(seeds), depth
        self._active = active_nodes(nodes, seeds)
        self._absorbed = drops.absorbed_overflows(nodes)
        self._is_higher_order = any(map(drops.is_guard, nodes))
        """If so, the zeros of an earlier pass's cotangents drop elements too, and no mask of this pass shows them."""
        self._is_batched = _has_example(nodes)
        self._dense: dict[g.Node, Cotangent] = {}
        self._sparse: dict[g.Node, list[tuple[Sequence[g.Node], Cotangent]]] = defaultdict(list)
        """Parts to add at indices, kept apart so that reading an element costs one addition and not a whole array."""
        self._finals: dict[g.Node, dict[int, Cotangent]] = defaultdict(dict)
        """For each repeat, the cotangents of what it leaves in its slots."""
        self.replacements: dict[g.Node, g.Node] = {}
        """For a repeat, one that does the same and also records what its reverse needs."""

    def add(self, node: g.Node, d: g.Node) -> None:
        """Give a result its cotangent. A zero in it drops that element, as for one row of a Jacobian."""
        self._is_batched = self._is_batched or _has_example([d])
        self._add_by_value(node, d, uniform_value(d) is None)

    def _add_by_value(self, node: g.Node, d: g.Node, may_drop: bool) -> None:
        if node in self._active:
            self._add(node, Cotangent.of(self._builder, d, may_drop))

    def _add(self, node: g.Node, d: Cotangent) -> None:
        if node not in self._active or 0 in node.shape or uniform_value(d.value) == 0:
            return
        if isinstance(node, g.View) and (matrices.is_product(d.value) or matrices.is_dropping_product(d.value)):
            # Summed with others first, it would no longer be a contraction.
            self._view(node, d)
        else:
            self._dense[node] = self._dense[node].plus(self._builder, d) if node in self._dense else d

    def _add_at(self, node: g.Node, indices: Sequence[g.Node], d: Cotangent) -> None:
        if node in self._active:
            self._sparse[node].append((indices, d))

    def has(self, node: g.Node) -> bool:
        return node in self._dense or node in self._sparse

    def cotangent(self, node: g.Node) -> g.Node:
        return self._total(node).value

    def _total(self, node: g.Node) -> Cotangent:
        b = self._builder
        total = self._dense.get(node) or Cotangent.of(b, b.full(node.shape, 0, node.dtype), True)
        for indices, part in self._sparse.get(node, ()):
            used = total.used and b.scatter(total.used, indices, part.mask(b), "bitwise_or")
            total = Cotangent(b.scatter(total.value, indices, part.value, "add"), used)
        return total

    def run(self) -> None:
        for node in reversed(self._nodes):
            with self._builder.at(node.line):
                if isinstance(node, g.Repeat) and node in self._finals:
                    self._repeat(node, self._finals[node])
                elif self.has(node) and node not in self._seeds:
                    self._step(node, self._total(node))

    def _step(self, node: g.Node, d: Cotangent) -> None:
        b = self._builder
        if any(arg.dtype.kind == "c" and arg in self._active for arg in node.args):
            raise not_differentiable("through complex numbers", node.line)
        is_guarded = d.may_drop or node in self._absorbed
        match node:
            case g.Map():
                self._map(node, d, is_guarded)
            case g.View():
                self._view(node, d)
            case g.Concat(axis=axis):
                start: Index = 0
                for part in node.args:
                    piece = views.along(node.shape, axis, part.shape[axis], start)
                    self._add(part, Cotangent(b.view(d.value, *piece), d.used and b.view(d.used, *piece)))
                    start += part.shape[axis]
            case g.Gather(args=(source, *indices)):
                if dense := views.one_hot(b, d.value, indices, source.shape):
                    self._add(source, Cotangent(dense, views.one_hot(b, d.mask(b), indices, source.shape)))
                else:
                    self._add_at(source, indices, d)
            case g.Scatter():
                self._scatter(node, d)
            case g.Reduce(args=(source,)):
                spread = folds.of_reduction(b, node, d.value, is_guarded)
                if node.combiner in CHOICES:
                    self._add_by_value(source, spread, True)
                else:
                    self._add(source, Cotangent(spread, d.used and views.stretched(b, d.used, source.shape, node.axes)))
            case g.Scan(args=(source,)):
                spread = folds.of_scan(b, node, d.value, is_guarded)
                self._add_by_value(source, spread, d.may_drop or node.combiner in CHOICES)
            case g.Result(args=(g.Extern() as extern,)):
                if not matrices.is_stacked(extern):
                    raise not_differentiable(f"{extern.name}, which has no derivative rule", node.line)
                for place, arg in enumerate(extern.args):
                    if arg in self._active and (part_of := matrices.cotangent(b, node, d.value, place, is_guarded)):
                        self._add_by_value(arg, part_of, d.may_drop or extern.name == "linalg.cholesky")
            case g.Carried():
                self._finals[node.args[0]][node.slot] = d
            case _:
                raise not_differentiable("this operation", node.line)

    def _map(self, node: g.Map, d: Cotangent, is_guarded: bool) -> None:
        if node.op not in RULES:
            raise not_differentiable(f"{node.op}, which has no derivative rule", node.line)
        b = self._builder
        given, *terms = (Term(b, value) for value in (d.value, node, *node.args))
        is_steep = node in self._absorbed and node.op not in CHOICES | FINITE_SLOPES
        fraction = drops.as_fraction(d.value) if is_steep else None
        if node.op == "multiply" and not fraction:
            self._product(node, d, is_guarded)
            return
        for arg, rule in rules_of(node):
            if not rule or arg not in self._active:
                continue
            part, used = rule(given, *terms), d.used
            if fraction:
                # The huge slope goes first: `1 / (1 + exp(-x)) ** 2` underflows long before the gradient does.
                top, bottom = (Term(b, side) for side in fraction)
                part = rule(top, *terms) / bottom
            if node.op in CHOICES:
                weights = Term(b, used).cast(node.dtype) if used else given.like(1)
                used = rule(weights, *terms).test("not_equal", 0).node
            elif is_dropped := self._dropped(node, d):
                part = drops.guarded(part, is_dropped)
            self._add(arg, Cotangent(part.node, used))

    def _dropped(self, node: g.Map, d: Cotangent) -> Term | None:
        """Where the op's slope must not count, unless it can do no harm."""
        if node.op in FINITE_SLOPES or (node.op == "divide" and _is_plain_factor(node.args[1])):
            return None
        b = self._builder
        is_zero = Term(b, d.value).test("equal", 0)
        is_singular = has_vertical_tangent(node) or node.op in drops.LOGARITHMS
        if drops.is_norm(node) or (node in self._absorbed and not is_singular):
            return is_zero
        is_dropped = is_zero if d.may_drop else None
        if d.used and has_vertical_tangent(node) and not self._is_higher_order:
            # A cotangent that only happens to be 0 decides nothing here: `cbrt(x) ** 3` has slope 1 at 0.
            is_dropped = Term(b, d.used).apply("invert")
        if node not in self._absorbed:
            return is_dropped
        # What is absorbed is an infinite value, and not the infinite slope of a root or a logarithm at 0.
        is_far = Term(b, node.args[0]).test("not_equal", 0).apply("bitwise_or", Term(b, node).test("equal", np.inf))
        is_absorbed = is_zero.apply("bitwise_and", is_far)
        return is_absorbed.apply("bitwise_or", is_dropped) if is_dropped else is_absorbed

    def _product(self, node: g.Map, d: Cotangent, is_guarded: bool) -> None:
        b, (left, right) = self._builder, node.args
        given, pairs = Term(b, d.value), [(left, right), (right, left)]
        if left is right and not isinstance(left, g.View):
            given, pairs = given.doubled(), pairs[:1]
        for arg, factor in pairs:
            if arg not in self._active:
                continue
            is_contraction = matrices.is_product(node) and isinstance(d.value, g.View)
            mask, used = None if is_contraction else drops.mask_in(b, factor), d.used
            if mask and drops.is_cast_mask(factor):
                part = given
            elif is_guarded and not _is_plain_factor(factor):
                part = drops.times(given, Term(b, factor))
            else:
                part = given * Term(b, factor)
            if mask:
                part, used = part.where(Term(b, mask)), b.map("bitwise_and", [used, mask]) if used else mask
            self._add(arg, Cotangent(part.node, used))

    def _view(self, node: g.View, d: Cotangent) -> None:
        b, (source,) = self._builder, node.args
        axes = list(dict.fromkeys(axis for part in node.index for axis in views.axes_in([part])))
        total, (shape, index) = summed(b, d.value, axes, self._is_batched), views.on_axes(node.index, node.shape, axes)
        used = d.used and summed(b, d.used, axes)
        if not (dense := views.inverted(b, total, index, source.shape)):
            self._add_at(source, [b.iota(shape, part) for part in index], Cotangent(total, used))
        elif used or product(shape) != product(source.shape):
            mask = Cotangent(total, used).mask(b)
            self._add(source, Cotangent(dense, views.inverted(b, mask, index, source.shape)))
        else:
            self._add(source, Cotangent(dense))

    def _scatter(self, node: g.Scatter, d: Cotangent) -> None:
        b, parts = self._builder, folds.of_scatter(self._builder, node, d.value)
        if node.combiner is None:
            masks = folds.of_scatter(b, node, d.mask(b))
            self._add(node.args[1], Cotangent(parts[1], None if uniform_value(masks[1]) else masks[1]))
            self._add(node.args[0], Cotangent(parts[0], masks[0]))
        else:
            self._add_by_value(node.args[1], parts[1], d.may_drop or node.combiner in CHOICES)
            self._add_by_value(node.args[0], parts[0], d.may_drop or node.combiner in CHOICES)

    def _repeat(self, node: g.Repeat, finals: dict[int, Cotangent]) -> None:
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

        absorbed = drops.absorbed_overflows(
            nodes, {inputs[s]: self._absorbed[node.args[s]] for s in inputs if node.args[s] in self._absorbed}
        )

        # A cotangent that is zero, or drops nothing, after the last trip may not be so after an earlier one.
        needed = set(finals)
        dropping = {slot for slot in slots if slot not in finals or finals[slot].may_drop}
        while True:
            inner = Pass(forward.builder, nodes, [inputs[slot] for slot in slots], self._depth + 1)
            inner._is_batched, inner._absorbed = self._is_batched, absorbed
            for slot in slots:
                if slot in needed:
                    left = forward[written[slot]] if slot in written else inputs[slot]
                    inner._add_by_value(left, totals[slot], slot in dropping)
            inner.run()
            reached = {slot for slot in slots if inner.has(inputs[slot])}
            dropped = {slot for slot in slots if inner._total(inputs[slot]).may_drop}
            if reached <= needed and dropped <= dropping:
                break
            needed |= reached
            dropping |= dropped

        writes = [g.Write(totals[slot], inner.cotangent(inputs[slot])) for slot in slots if slot in needed]
        starts = [finals[s].value if s in finals else b.full(node.args[s].shape, 0, node.args[s].dtype) for s in slots]
        args = [*node.args, *starts]
        recorder, writes, tapes = taped(b, node, forward, inner.replacements, writes, trip, len(args))
        if recorder is not node:
            self.replacements[node] = recorder
        body = loop_body(writes)
        backward, changed = b.repeat(body, counter, [*args, *tapes]), {target.slot for target, _ in body.writes}
        for slot, start in zip(slots, starts):
            total = b.carried(backward, places[slot]) if places[slot] in changed else start
            self._add_by_value(node.args[slot], total, slot in dropped)


def _has_example(roots: Sequence[g.Node]) -> bool:
    return any(isinstance(node, g.Mark) and node.is_example for node in g.ancestors(roots))


def _is_plain_factor(node: g.Node) -> bool:
    """Whether 0 stays 0 when it is multiplied or divided by the node."""
    value = uniform_value(node)
    return value is not None and bool(np.isfinite(value) and value != 0)
