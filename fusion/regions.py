"""Which steps depend on which, and which region of one stage a tile of another touches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from fuse.ir.index import Axis, Index, Lookup, atoms, bounds, find_cut, maximum, minimum, substitute, tests
from fuse.ir.program import Buffer
from fuse.ir.stage import Load, Stage, Step, can_fail, reads, writes

Links: TypeAlias = dict[tuple[int, int], tuple[int, int]]
"""`(a, b): (low, high)` means that the second stage at position p of its axis b touches only what the first
touches from `p + low` to `p + high` of its axis a."""


class Edge(NamedTuple):
    links: Links
    exact: bool
    """Whether memory is updated between the two, so that neither may compute beyond its own tile."""


class Dependences:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.number = {step: number for number, step in enumerate(steps)}
        self.before: dict[Step, dict[Step, None]] = {step: {} for step in steps}
        self.after: dict[Step, dict[Step, None]] = {step: {} for step in steps}
        self.updated: set[Buffer] = set()
        self._edges: dict[tuple[Stage, Stage], Edge] = {}
        writer: dict[Buffer, Step] = {}
        readers: dict[Buffer, list[Step]] = defaultdict(list)
        fallible: list[Step] = []
        for step in steps:
            earlier = [writer[buffer] for buffer in (*reads(step), *writes(step)) if buffer in writer]
            for buffer in reads(step):
                readers[buffer].append(step)
            for buffer in writes(step):
                if buffer.home == "input" and buffer not in writer:
                    earlier += fallible  # What fails first leaves nothing to put back.
                if buffer.home == "input" or buffer in writer or readers[buffer]:
                    self.updated.add(buffer)
                earlier += readers.pop(buffer, [])
                writer[buffer] = step
            if can_fail(step):
                fallible.append(step)
            for other in earlier:
                if other is not step:
                    self.before[step][other] = self.after[other][step] = None

    def edge(self, first: Stage, second: Stage) -> Edge:
        if (first, second) not in self._edges:
            pairs = [(first.store, other) for other in (*second.loads, second.store)]
            pairs += [(load, second.store) for load in first.loads]
            pairs = [(a, b) for a, b in pairs if a.buffer is b.buffer]
            exact = first.kind == "update" or any(a.buffer in self.updated for a, _ in pairs)
            self._edges[first, second] = Edge(links(pairs), exact)
        return self._edges[first, second]


def links(pairs: Iterable[tuple[Load, Load]]) -> Links:
    """The links that hold for every pair of accesses to one buffer."""
    common: Links | None = None
    for first, second in pairs:
        found: Links = {}
        for ours, theirs in zip(first.index, second.index):
            for a, (a_low, a_high) in _anchors(ours):
                for b, (b_low, b_high) in _anchors(theirs):
                    low, high = b_low - a_high, b_high - a_low
                    if isinstance(low, int) and isinstance(high, int):
                        found[a, b] = low, high
        if common is not None:
            found = {k: (min(v[0], common[k][0]), max(v[1], common[k][1])) for k, v in found.items() if k in common}
        common = found
    return common or {}


def _anchors(part: Index) -> list[tuple[int, tuple[Index, Index]]]:
    """Each axis that the index stays near, with the least and greatest distance."""
    if any(isinstance(atom, Lookup) for atom in atoms(part)):
        return []
    spans = ((atom.number, _distance(part, atom)) for atom in atoms(part) if isinstance(atom, Axis))
    return [(number, span) for number, span in spans if span]


def _distance(part: Index, axis: Axis) -> tuple[Index, Index] | None:
    cut = find_cut(axis, tests(part))
    if cut is None:
        return bounds(part - axis.expr)
    halves = Axis(axis.number, cut, axis.start), Axis(axis.number, axis.stop, cut)
    first, second = (_distance(substitute(part, {axis: half.expr}), half) for half in halves)
    return first and second and (minimum(first[0], second[0]), maximum(first[1], second[1]))
