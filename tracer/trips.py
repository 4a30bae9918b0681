"""The record of a loop whose body is traced once for all its trips, and of how far to unroll it instead."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from fuse.ir.builder import GraphBuilder
from fuse.ir.graph import Input, Node
from fuse.ir.index import Counter, dense_strides

if TYPE_CHECKING:
    from fuse.tracer.array import Buffer, Order


class Split(NamedTuple):
    """How a loop's trips are traced: some one by one at each end, and the rest as a repeat of `period` trips."""

    ends: int
    period: int


SPLITS = (Split(0, 1), Split(1, 1), Split(2, 1), Split(2, 2), Split(3, 3))
"""Tried in turn. The ends settle first and last trips that differ; a period, arrays that swap names."""


@dataclass
class Site:
    """What the attempts to trace one call have learned about a loop in the source."""

    attempt: int = 0
    floats: set[str] = field(default_factory=set)
    """Variables that hold a Python float which changes from trip to trip."""
    steps: dict[Split | None, dict[str, int]] = field(default_factory=dict)
    """For each split that was tried, the variables that hold an int which changes, and by how much."""
    cycle: int = 1
    """Trips after which the body's decisions recur, as those on `k % 10` do."""

    @property
    def split(self) -> Split | None:
        if self.attempt >= len(SPLITS):
            return None
        return SPLITS[self.attempt]._replace(period=math.lcm(SPLITS[self.attempt].period, self.cycle))

    def unroll(self) -> None:
        self.attempt = len(SPLITS)


Sites = dict[Hashable, Site]


@dataclass(eq=False)
class Scope:
    """The graph of the whole call, or of the body of a repeat."""

    builder: GraphBuilder
    outer: Scope | None = None
    site: Site | None = None
    counter: Counter | None = None
    checks: dict[Node, None] = field(default_factory=dict)
    args: list[Node] = field(default_factory=list)
    """The outer scope's value for each input of the body."""
    buffers: dict[Buffer, Entered] = field(default_factory=dict)
    """Those from outside that the body uses."""

    def input(self, arg: Node, order: Order | None = None) -> Input:
        self.args.append(arg)
        return self.builder.input(len(self.args) - 1, arg.dtype, arg.shape, dense_strides(arg.shape, order))

    def imported(self, node: Node) -> Node:
        """A node of the outermost graph, as this one sees it."""
        return self.input(self.outer.imported(node)) if self.outer else node


class Entered(NamedTuple):
    """A buffer inside a repeat, and what it was before."""

    input: Input
    outer_input: Input | None
    version: int
