"""The tile axes that a group of stages can share without changing any result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from fuse.fusion.regions import Dependences, Links
from fuse.ir.index import stride
from fuse.ir.stage import Stage


class Tie(NamedTuple):
    """A stage's axis that follows a tile axis, and how far before and after the tile the stage is computed."""

    axis: int
    before: int = 0
    after: int = 0


SharedAxis: TypeAlias = dict[Stage, Tie]

Bond: TypeAlias = tuple[Stage, Stage, Links]
"""A stage of one group, a stage of another, and the axes on which they meet."""


@dataclass(frozen=True, eq=False)
class Group:
    """Stages in program order, and every axis along which they could be tiled together."""

    stages: tuple[Stage, ...]
    axes: tuple[SharedAxis, ...]


def alone(stage: Stage) -> Group:
    whole = stage.inner if stage.is_sequential or stage.folds_partials else ()
    # Steps depend only on a buffer's last writer, so a store to a diagonal would tie earlier rows to later columns.
    diagonal = [axis for axis in stage.axes if sum(stride(part, axis) == 1 for part in stage.store.index) > 1]
    free = (axis.number for axis in stage.axes if axis.number not in whole and axis not in diagonal)
    return Group((stage,), tuple({stage: Tie(number)} for number in free))


def bonds(first: Group, second: Group, dependences: Dependences) -> list[Bond]:
    """The dependences between two groups, either way, each written from the first group's side."""
    found = []
    for ours in first.stages:
        for theirs in second.stages:
            if theirs in dependences.after[ours]:
                found.append((ours, theirs, dependences.edge(ours, theirs).links))
            elif theirs in dependences.before[ours]:
                found.append((ours, theirs, {(b, a): v for (a, b), v in dependences.edge(theirs, ours).links.items()}))
    return found


def join(centre: Group, others: Sequence[tuple[Group, Sequence[Bond]]], dependences: Dependences) -> Group:
    """One group of all the stages. The others have no dependences among themselves.

    With no shared axis left the group is still right: it has a single tile.
    """
    members = [*centre.stages, *(stage for group, _ in others for stage in group.stages)]
    stages = tuple(sorted(members, key=dependences.number.__getitem__))
    axes = []
    taken: set[int] = set()
    for axis in centre.axes:
        partners = [next((p for p in _partners(axis, *other) if id(p) not in taken), None) for other in others]
        if all(partners):
            numbers = {stage: tie.axis for part in (axis, *partners) if part for stage, tie in part.items()}
            if shared := with_halos(stages, numbers, dependences):
                axes.append(shared)
                taken.update(map(id, partners))
    return Group(stages, tuple(axes))


def _partners(axis: SharedAxis, other: Group, between: Sequence[Bond]) -> Iterator[SharedAxis]:
    """The other group's axes that meet this one in every bond, the tightest first."""
    found = []
    for partner in other.axes:
        spans = [links.get((axis[ours].axis, partner[theirs].axis)) for ours, theirs, links in between]
        if all(spans):
            found.append((sum(span[1] - span[0] for span in spans if span), partner))
    return (partner for _, partner in sorted(found, key=lambda pair: pair[0]))


def with_halos(stages: Sequence[Stage], numbers: dict[Stage, int], dependences: Dependences) -> SharedAxis | None:
    """The stages tied on the given axes, or None if that would take a halo where memory is updated."""
    ties: SharedAxis = {}
    for stage in reversed(stages):
        before = after = 0
        is_exact = stage.store.buffer in dependences.updated
        for consumer, tie in ties.items():
            if consumer in dependences.after[stage]:
                assert isinstance(consumer, Stage)
                edge = dependences.edge(stage, consumer)
                low, high = edge.links[numbers[stage], tie.axis]
                before, after = max(before, tie.before - low), max(after, tie.after + high)
                if edge.exact and (low, high) != (0, 0):
                    return None
                is_exact |= edge.exact
        if is_exact and (before or after):
            return None
        ties[stage] = Tie(numbers[stage], before, after)
    return ties
