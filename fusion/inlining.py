"""Decides which values are recomputed wherever they are read, and which are kept as stages."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fuse.fusion.mutation import targets
from fuse.ir import graph as g
from fuse.ir import ops
from fuse.ir.builder import MAX_INDEX_COMPLEXITY, uniform_value
from fuse.ir.index import Axis, Index, atoms, complexity, estimate, product
from fuse.ir.overflow import ANY_LENGTH, compose_within
from fuse.ir.stage import is_ordered

KEEPING_COST = 9
"""What a store and a separate loop cost, per element, in the units of `Op.cost`."""

SHIFT_COST = 2
"""What reading a kept value at an offset adds to the load: it is unaligned, and takes a halo."""

MAX_BODY_COST = 400
"""LLVM's time grows faster than the length of a loop body, so bodies are cut near this cost."""

MAX_READS = 64

LANES = 4
"""The fewest that a vector has."""

STORED = (g.Input, g.Result, g.Scatter, g.Reduce, g.Scan, g.Carried, g.Repeat)


class Read(NamedTuple):
    """A stage's use of a value, were the value inlined."""

    at: tuple[Index, ...]
    evaluations: float
    serial: int
    """When the stage runs."""
    body_cost: float
    """What has been inlined into the stage so far."""


def size(node: g.Node) -> int:
    return max(1, estimate(product(node.shape)))


def own_cost(node: g.Node) -> float:
    if not isinstance(node, g.Map):
        return 0 if isinstance(node, g.View | g.Constant) else 1
    last = node.args[-1]
    return ops.cost(node.op, last.dtype if last.dtype.kind == "c" else node.dtype, uniform_value(last))


def slowdown(fold: g.Reduce | g.Scan) -> float:
    """How much more its operand costs when inlined. One that runs in order can vectorise only across its rows."""
    if isinstance(fold, g.Reduce):
        return max(1, LANES / size(fold)) if is_ordered(fold.combiner, fold.dtype) else 1
    return max(1, LANES * estimate(fold.shape[fold.axis]) / size(fold))


class Inlining:
    def __init__(self, nodes: Sequence[g.Node], kept: set[g.Node]) -> None:
        """Adds to `kept` the values at which long chains are cut."""
        self._cost: dict[g.Node, float] = {}
        """Of computing one element from stored values."""
        self.deadline: dict[g.Node, float] = {}
        """The serial of the first update that overwrites memory which the value, if inlined, would read."""
        overwritten = {node.args[place]: node.serial for node in nodes for place in targets(node)}
        users = Counter(arg for node in nodes for arg in set(node.args))
        share: dict[g.Node, float] = {}
        for node in nodes:
            # A value's cost is divided among its users, so that a diamond counts it once.
            share[node] = own_cost(node) + sum(share[arg] / users[arg] for arg in set(node.args))
            if isinstance(node, g.Map) and share[node] > MAX_BODY_COST:
                kept.add(node)
            if isinstance(node, STORED) or node in kept:
                share[node] = 0
                self._cost[node], self.deadline[node] = 1, overwritten.get(node, math.inf)
                continue
            costs = [self._cost[arg] for arg in set(node.args)]
            if isinstance(node, g.View) and size(node) > size(node.args[0]):
                costs = [min(costs[0], 1)]  # What is broadcast is cheap, or will be kept itself.
            elif isinstance(node, g.Concat):
                costs = [max(costs)]
            self._cost[node] = min(own_cost(node) + sum(costs), MAX_BODY_COST)
            deadlines = (self.deadline[arg] for arg in node.args)
            self.deadline[node] = min((serial for serial in deadlines if serial > node.serial), default=math.inf)

    def keeps(self, node: g.Node, reads: Sequence[Read]) -> bool:
        if any(read.serial > self.deadline[node] for read in reads):
            return True
        if isinstance(node, g.View | g.Concat | g.Gather) and any(_is_tangled(node, read.at) for read in reads):
            return True
        if isinstance(node, g.View | g.Iota) and any(read_through(node, read.at) is None for read in reads):
            return True
        if not isinstance(node, g.Map | g.Concat | g.Gather):
            return False
        cost = self._cost[node]
        if len(reads) > MAX_READS or (cost > KEEPING_COST and any(r.body_cost > 2 * MAX_BODY_COST for r in reads)):
            return True
        if size(node) == 1:
            # A single value is hoisted out of each loop that reads it.
            return (len(reads) - 1) * cost > MAX_BODY_COST / 4
        repeats = sum(read.evaluations for read in reads) / size(node)
        shifted = min(repeats, len(reads)) if len({read.at for read in reads}) > 1 else 0
        return (repeats - 1) * cost > KEEPING_COST + repeats + SHIFT_COST * shifted


def read_through(node: g.View | g.Iota, at: Sequence[Index]) -> tuple[Index, ...] | None:
    """Where a view reads its operand, or an iota's value alone; None if that could overflow."""
    if isinstance(node, g.Iota):
        return compose_within([node.index], at, ANY_LENGTH)
    return compose_within(node.index, at, node.args[0].shape)


def _is_tangled(node: g.Node, index: Sequence[Index]) -> bool:
    """Whether reading at this index makes expressions too long, or a join's parts alternate within a loop."""
    if isinstance(node, g.Concat):
        found: Iterable[object] = atoms(index[node.axis])
        return sum(isinstance(atom, Axis) for atom in found) > 1 or complexity(index) > MAX_INDEX_COMPLEXITY
    return complexity(index) > MAX_INDEX_COMPLEXITY
