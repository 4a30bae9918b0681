"""Turns a graph into stages.

A pass from consumers to producers finds where each value is read and whether it is kept; a pass back
writes each value into the bodies that read it, once per index.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from fuse.fusion.domains import classified, natural_order, refined, without_hazard
from fuse.fusion.inlining import STORED, Inlining, Read, own_cost, read_through, size, slowdown
from fuse.fusion.mutation import in_place_form, previous, targets
from fuse.ir import graph as g
from fuse.ir.index import (
    Axis,
    Index,
    Lookup,
    Shape,
    clamp,
    compose,
    dense_strides,
    dot,
    estimate,
    positions,
    product,
    stride,
)
from fuse.ir.overflow import compose_within
from fuse.ir.program import Buffer, Call, Check, Repeated, Window
from fuse.ir.stage import Body, Choose, Compute, Load, Position, Stage, Stages, Step

At: TypeAlias = tuple[Index, ...]


@dataclass(eq=False)
class _Draft:
    """A stage whose body is still being written. Axes of length 1 are left out of its domain."""

    serial: int
    shape: Shape
    at: At
    cost: float = 0
    body: Body = field(default_factory=Body)
    operands: dict[tuple[g.Node, At], list[tuple[g.Node, At]]] = field(default_factory=dict)
    places: dict[tuple[g.Node, At], int] = field(default_factory=dict)
    store_index: At = ()


def to_stages(graph: g.Graph, inputs: Sequence[Buffer] = ()) -> Stages:
    """`inputs` are the buffers of a repeat's body."""
    return _Translation(in_place_form(graph), inputs).run()


class _Translation:
    def __init__(self, graph: g.Graph, inputs: Sequence[Buffer]) -> None:
        self.graph, self.nodes, self.inputs = graph, graph.nodes, inputs
        self.updated = {node.args[place] for node in self.nodes for place in targets(node)}
        self.checks = set(graph.checks)
        self.kept = {*self.updated, *self.checks, *(output.node for output in graph.outputs)}
        self.inlining = Inlining(self.nodes, self.kept)
        self.reads: dict[g.Node, dict[tuple[_Draft, At], float]] = defaultdict(dict)
        self.drafts: dict[g.Node, _Draft] = {}
        self.buffers: dict[g.Node, Buffer] = {}
        self.results: dict[g.Node, list[g.Result]] = defaultdict(list)
        self.steps: list[Step] = []

    def run(self) -> Stages:
        for number, (node, order) in enumerate(self.graph.outputs):
            home = "result" if isinstance(node, g.Result) else "output"
            self.buffers[node] = Buffer(f"out{number}", node.dtype, node.shape, dense_strides(node.shape, order), home)  # type: ignore[arg-type]
        for node in reversed(self.nodes):
            self._find_reads(node)
        for node in self.nodes:
            self._write(node)
        return Stages(tuple(self.steps), tuple(self.buffers[output.node] for output in self.graph.outputs))

    def _find_reads(self, node: g.Node) -> None:
        if (update := previous(node)) and node in self.buffers:
            self.buffers.setdefault(update[0], self.buffers[node])
        match node:
            case g.Input() if self.inputs:
                self.buffers[node] = self.inputs[node.slot]
            case g.Repeat():
                self.kept.update(node.args)
            case g.Carried():
                pass
            case g.Input():
                self.buffers[node] = Buffer(f"in{node.slot}", node.dtype, node.shape, node.strides, "input", node.slot)
            case g.Constant() if node.shape or node in self.kept:
                self.buffers[node] = replace(_packed(node), home="constant", value=node.value)
            case g.Result():
                self.buffers.setdefault(node, replace(_packed(node, node.order), home="result"))
                self.results[node.args[0]].append(node)
            case g.Extern():
                self.kept.update(arg for arg in node.args if not self._is_window(arg, node))
            case g.Reduce() | g.Scan():
                self._read_all(node.args[0], self._draft(node, node.args[0].shape), slowdown(node))
            case g.Scatter():
                draft = self._draft(node, node.args[1].shape)
                draft.store_index = self._index(node.args[2:], node.shape, draft.at)
                self._read_all(node.args[1], draft)
            case _:
                self._inline_or_keep(node)

    def _inline_or_keep(self, node: g.Node) -> None:
        reads = self.reads[node]
        uses = [Read(at, evaluations, draft.serial, draft.cost) for (draft, at), evaluations in reads.items()]
        if node in self.kept or (uses and self.inlining.keeps(node, uses)):
            draft = self._draft(node, node.shape)
            reads = {(draft, draft.at): size(node)} if 0 not in node.shape else {}
        for (draft, at), evaluations in reads.items():
            draft.cost += own_cost(node)
            draft.operands[node, at] = operands = self._operands(node, at)
            for arg, index in operands:
                share = size(arg) / size(node) if isinstance(node, g.Concat) else 1
                self.reads[arg].setdefault((draft, index), evaluations * share)

    def _draft(self, node: g.Node, shape: Shape) -> _Draft:
        domain = tuple(length for length in shape if length != 1)
        axes = iter(positions(domain))
        self.drafts[node] = _Draft(node.serial, domain, tuple(0 if length == 1 else next(axes) for length in shape))
        return self.drafts[node]

    def _read_all(self, node: g.Node, draft: _Draft, weight: float = 1) -> None:
        self.reads[node][draft, draft.at] = weight * estimate(product(draft.shape))

    def _operands(self, node: g.Node, at: At) -> list[tuple[g.Node, At]]:
        match node:
            case g.View():
                return [(node.args[0], compose(node.index, at))]
            case g.Gather():
                return [(node.args[0], self._index(node.args[1:], node.args[0].shape, at))]
            case g.Concat(axis=axis):
                return [
                    (part, (*at[:axis], clamp(at[axis] - start, part.shape[axis]), *at[axis + 1 :]))
                    for part, start in zip(node.args, _starts(node))
                ]
        return [(arg, at) for arg in node.args]

    def _index(self, nodes: tuple[g.Node, ...], limits: Shape, start: At) -> At:
        """The index that integer arrays give; one that depends on data is kept, and looked up."""
        index: list[Index] = []
        for array, limit in zip(nodes, limits, strict=True):
            node, at = array, start
            while isinstance(node, g.View) and (inner := read_through(node, at)) is not None:
                node, at = node.args[0], inner
            if limit == 1 or isinstance(node, g.Empty):
                index.append(0)
            elif isinstance(node, g.Iota) and (position := compose_within([node.index], at, (limit,))):
                index += position
            elif isinstance(node, g.Constant) and not node.shape:
                index.append(int(node.value))
            else:
                index.append(Lookup(self._index_buffer(self._narrowest(node)), at, limit).expr)
        return tuple(index)

    def _narrowest(self, node: g.Node) -> g.Node:
        """Positions are kept as they were before they were widened, if nothing writes there."""
        is_cast = isinstance(node, g.Map) and node.op == "cast" and node.args[0].dtype == np.uint32
        return (
            node.args[0] if is_cast and isinstance(node.args[0], g.Map) and node.args[0] not in self.updated else node
        )

    def _index_buffer(self, node: g.Node) -> Buffer:
        self.kept.add(node)
        if isinstance(node, g.Constant):
            return replace(_packed(node), home="constant", value=node.value)
        if isinstance(node, g.Result):
            return self.buffers.setdefault(node, replace(_packed(node, node.order), home="result"))
        return self.buffers.setdefault(node, _packed(node))

    def _is_window(self, node: g.Node, extern: g.Extern) -> bool:
        """Whether the extern can be handed a strided view of memory that exists anyway."""
        if not isinstance(node, g.View) or not isinstance(node.args[0], STORED) or node in self.kept:
            return False
        axes = [Axis(number, length) for number, length in enumerate(node.shape)]
        is_affine = all(stride(part, axis) is not None for part in node.index for axis in axes)
        return is_affine and self.inlining.deadline[node] > extern.serial

    def _window(self, node: g.Node) -> Window:
        if node in self.buffers:
            return Window(self.buffers[node], 0, node.shape, self.buffers[node].strides)
        assert isinstance(node, g.View)
        buffer = self.buffers[node.args[0]]
        address = dot(node.index, buffer.strides)
        strides = tuple(stride(address, Axis(number, length)) or 0 for number, length in enumerate(node.shape))
        return Window(buffer, compose([address], [0] * len(strides))[0], node.shape, strides)

    def _write(self, node: g.Node) -> None:
        if isinstance(node, g.Extern):
            results = {result.position: self.buffers[result] for result in self.results[node]}
            buffers = tuple(results.get(position) for position in range(max(results, default=-1) + 1))
            windows = tuple(map(self._window, node.args))
            self.steps.append(Call(node.name, node.function, windows, buffers, node.line, tuple(node.sites)))
            return
        if isinstance(node, g.Repeat):
            inputs = tuple(self.buffers[arg] for arg in node.args)
            steps, changed = to_stages(node.body, inputs).steps, tuple(inputs[place] for place in targets(node))
            self.steps.append(Repeated(node.counter, steps, inputs, changed, bool(node.body.checks), node.line))
            return
        if update := previous(node):
            self.buffers[node] = self.buffers[update[0]]
        if node in self.drafts:
            self._finish(node, self.drafts[node])
        if node in self.checks:
            self.steps.append(Check(self.buffers[node], node.line))
        for draft, at in self.reads[node]:
            stored = node in self.buffers
            draft.places[node, at] = draft.body.add(Load(self.buffers[node], at)) if stored else _term(node, draft, at)

    def _finish(self, node: g.Node, draft: _Draft) -> None:
        is_unspecified = all(isinstance(part, g.Empty) for part in node.args or [node]) and not isinstance(node, STORED)
        if 0 in node.shape or (is_unspecified and (not isinstance(node, g.Map) or node.op == "copy")):
            self.buffers.setdefault(node, _packed(node))
            return
        body, at, nodes = draft.body, draft.at, (node, *(part for part, _ in draft.operands))
        if isinstance(node, g.Scatter):
            store = Load(self.buffers[node], draft.store_index)
            stage = Stage(
                "map", draft.shape, body.finish(draft.places[node.args[1], at]), store, node.line, nodes=nodes
            )
            self.steps += [refined(part) for part in _with_combiner(without_hazard(classified(stage)), node)]
            return
        inner = node.axes if isinstance(node, g.Reduce) else (node.axis,) if isinstance(node, g.Scan) else ()
        terms = body.finish(draft.places[node.args[0], at] if isinstance(node, STORED) else _term(node, draft, at))
        index = tuple(part for k, part in enumerate(at) if not (isinstance(node, g.Reduce) and k in inner))
        buffer = self.buffers.setdefault(node, _packed(node, natural_order(terms, index)))
        stage = Stage("map", draft.shape, terms, Load(buffer, index), node.line, nodes=nodes)
        if isinstance(node, g.Reduce | g.Scan):
            numbers = tuple(axis.number for axis in stage.axes if axis.expr in [at[k] for k in inner])
            kind = "fold" if isinstance(node, g.Reduce) else "scan"
            stage = replace(stage, kind=kind, inner=numbers, combiner=node.combiner, sites=tuple(node.sites))  # type: ignore[arg-type]
        self.steps.append(refined(stage))


def _with_combiner(stages: list[Stage], scatter: g.Scatter) -> list[Stage]:
    """The stages of a scatter, with the last one merging into what its target holds."""
    if scatter.combiner is None:
        return stages
    *others, last = stages
    body = Body()
    value = body.include(last.body)[-1]
    merged = body.compute(scatter.combiner, body.add(last.store), value, sites=tuple(scatter.sites))
    return [*others, replace(last, body=body.finish(merged))]


def _packed(node: g.Node, order: tuple[int, ...] | None = None) -> Buffer:
    return Buffer(f"t{node.serial}", node.dtype, node.shape, dense_strides(node.shape, order))


def _starts(node: g.Concat) -> list[Index]:
    starts: list[Index] = [0]
    for part in node.args[:-1]:
        starts.append(starts[-1] + part.shape[node.axis])
    return starts


def _term(node: g.Node, draft: _Draft, at: At) -> int:
    body = draft.body
    args = tuple(draft.places[operand] for operand in draft.operands[node, at])
    match node:
        case g.Constant():
            return body.number(node.value, node.dtype)
        case g.Empty():
            return body.number(0, node.dtype)
        case g.Iota():
            return body.add(Position(compose([node.index], at)[0]))
        case g.Map() if node.op != "copy":
            return body.add(Compute(node.op, node.dtype, args, tuple(node.sites)))
        case g.Concat():
            place = args[0]
            for part, start in zip(args[1:], _starts(node)[1:]):
                place = body.add(Choose(at[node.axis] - start, node.dtype, (part, place)))
            return place
    return args[0]
