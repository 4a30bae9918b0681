"""Groups stages into kernels.

Every group has a phase, and every dependence between groups goes from an earlier phase to a later one.
Only neighbouring or equal phases merge, so no merge can make a cycle and none has to be searched for.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fuse.fusion.cost import accesses, largest_access, most_tiles, objection, outermost_first
from fuse.fusion.legality import Bond, Group, alone, bonds, join
from fuse.fusion.regions import Dependences, links
from fuse.ir.plan import Refused
from fuse.ir.program import Buffer, Call, Check, Repeated
from fuse.ir.stage import Stage, Step
from fuse.ir.target import Target

Part: TypeAlias = Group | Call | Check | Repeated[Step]

MAX_SIBLINGS = 4
"""How many earlier readers of an array a group tries to join."""


@dataclass(eq=False)
class _Unit:
    content: Part
    phase: int

    @property
    def steps(self) -> Sequence[Step]:
        return self.content.stages if isinstance(self.content, Group) else [self.content]


def partition(steps: Sequence[Step], dependences: Dependences, target: Target) -> tuple[list[Part], list[Refused]]:
    """The groups, calls and checks in an order that can run, and the reasons that they are no fewer."""
    state = _Partition(steps, dependences, target)
    for step in reversed(steps):
        state.join_consumers(step)
    state.join_all_producers()
    state.join_siblings()
    for unit in reversed(state.units()):
        unit.phase = min((other.phase for other in state.neighbours(unit, dependences.after)), default=1) - 1
    state.join_siblings()
    state.is_early = False
    state.join_all_producers()
    refusals = [r for (a, b), r in state.refusals.items() if state.unit[a] is not state.unit[b]]
    return [unit.content for unit in state.run_order()], list(dict.fromkeys(reversed(refusals)))


class _Partition:
    def __init__(self, steps: Sequence[Step], dependences: Dependences, target: Target) -> None:
        self.dependences, self.target = dependences, target
        self.unit: dict[Step, _Unit] = {}
        self.is_early = True
        self.refusals: dict[tuple[Step, Step], Refused] = {}
        self.weight: dict[Step, int] = {}
        """The largest array that a step or anything before it touches."""
        for step in steps:
            own = largest_access([step]) if isinstance(step, Stage) else 0
            self.weight[step] = max([own, *(self.weight[other] for other in dependences.before[step])])

    def units(self) -> list[_Unit]:
        number = self.dependences.number
        return sorted(set(self.unit.values()), key=lambda unit: (unit.phase, number[unit.steps[0]]))

    def neighbours(self, unit: _Unit, edges: dict[Step, dict[Step, None]]) -> list[_Unit]:
        found = dict.fromkeys(self.unit[other] for step in unit.steps for other in edges[step])
        return [other for other in found if other is not unit]

    def run_order(self) -> list[_Unit]:
        """As near to program order as the dependences allow, so that values live no longer than in NumPy.

        Checks wait until something needs them, so as not to come between a kernel and its finish.
        """
        number = self.dependences.number
        order: dict[_Unit, None] = {}
        pending = sorted(self.units(), key=lambda u: (not isinstance(u.content, Check), -number[u.steps[-1]]))
        while pending:
            waiting = [other for other in self.neighbours(pending[-1], self.dependences.before) if other not in order]
            if waiting:
                pending += reversed(waiting)
            elif (unit := pending.pop()) not in order:
                order[unit] = None
                followers = self.neighbours(unit, self.dependences.after)
                pending += [other for other in reversed(followers) if self._can_finish(other, order)]
        return list(order)

    def _can_finish(self, unit: _Unit, done: Container[_Unit]) -> bool:
        """A small map runs as soon as it can, since it may then be the finish of the kernel before it."""
        maps = [step for step in unit.steps if isinstance(step, Stage) and step.kind == "map"]
        is_small = len(maps) == len(unit.steps) and largest_access(maps) <= self.target.run_bytes
        return is_small and all(other in done for other in self.neighbours(unit, self.dependences.before))

    def join_consumers(self, step: Step) -> None:
        unit = self.unit[step] = _Unit(alone(step) if isinstance(step, Stage) else step, 0)
        consumers = self.neighbours(unit, self.dependences.after)
        if consumers:
            reason = self._join_nearest(unit, consumers, min, -1)
            for consumer in self.dependences.after[step] if isinstance(step, Stage) else ():
                why = reason or "it is needed earlier by another step"
                self.refusals[step, consumer] = Refused(step.line, consumer.line, why)

    def join_all_producers(self) -> None:
        for unit in self.units():
            if producers := self.neighbours(unit, self.dependences.before):
                self._join_nearest(unit, producers, max, 1)
            else:
                unit.phase = 0

    def _join_nearest(
        self, unit: _Unit, others: list[_Unit], nearest: Callable[[Iterable[int]], int], away: int
    ) -> str | None:
        """Merge with all the others in the nearest phase, or else stand one phase away and say why."""
        phase = nearest(other.phase for other in others)
        others = [other for other in others if other.phase == phase]
        unit.phase = phase + away
        groups = []
        for content in (other.content for other in (unit, *others)):
            if isinstance(content, Call):
                return f"NumPy runs {content.name}"
            if not isinstance(content, Group):
                return "a check must pass in between" if isinstance(content, Check) else "a loop runs in between"
            groups.append(content)
        return self._merge([unit, *others], [(g, bonds(groups[0], g, self.dependences)) for g in groups[1:]], phase)

    def join_siblings(self) -> None:
        """Merge groups of one phase that read the same array, so that it is read once."""
        readers: dict[tuple[int, Buffer], list[Stage]] = defaultdict(list)
        # Only a group's large arrays make it look for others, so a small group must come after those it can join.
        groups = [(unit, unit.content.stages) for unit in self.units() if isinstance(unit.content, Group)]
        for unit, stages in sorted(groups, key=lambda pair: -largest_access(pair[1])):
            shared = [(a.bytes, a.buffer, stage) for stage in stages for a in accesses(stage)[:-1] if a.steps]
            shared.sort(key=lambda entry: -entry[0])
            for buffer, stage in {b: s for size, b, s in reversed(shared) if 8 * size >= shared[0][0]}.items():
                for sibling in readers[unit.phase, buffer][-MAX_SIBLINGS:]:
                    self._join_sibling(stage, sibling, buffer)
            for buffer, stage in {b: s for _, b, s in shared}.items():
                readers[unit.phase, buffer].append(stage)

    def _join_sibling(self, stage: Stage, sibling: Stage, buffer: Buffer) -> None:
        ours, theirs = self.unit[stage], self.unit[sibling]
        first, second = (next(load for load in s.loads if load.buffer is buffer) for s in (stage, sibling))
        if ours is not theirs and (meeting := links([(first, second)])):
            assert isinstance(theirs.content, Group)
            self._merge([ours, theirs], [(theirs.content, [(stage, sibling, meeting)])], ours.phase)

    def _merge(self, units: list[_Unit], others: list[tuple[Group, list[Bond]]], phase: int) -> str | None:
        centre = units[0].content
        assert isinstance(centre, Group)
        merged = join(centre, others, self.dependences)
        parts = [centre, *(group for group, _ in others)]
        reason = self._defers(parts, merged) or self._hoists(parts, merged) or objection(merged, self.target)
        if reason is None:
            unit = _Unit(merged, phase)
            self.unit.update(dict.fromkeys(merged.stages, unit))
        return reason

    def _defers(self, parts: list[Group], merged: Group) -> str | None:
        """Small stages with coarser tiles might no longer join their large producer, so such merges come last."""
        if self.is_early and largest_access(merged.stages) < max(self.weight[stage] for stage in merged.stages):
            is_coarser = most_tiles(merged, self.target) < min(most_tiles(part, self.target) for part in parts)
            if is_coarser or len(merged.axes) < max(len(part.axes) for part in parts):
                return "it is better computed with the larger array that it comes from"
        if self.is_early and _loses_outer_axis(parts, merged):
            earlier = (other for stage in merged.stages for other in self.dependences.before[stage])
            if any(self.weight[step] >= largest_access(merged.stages) for step in earlier if step not in merged.stages):
                return "it is better computed with the array that it comes from"
        return None

    def _hoists(self, parts: list[Group], merged: Group) -> str | None:
        """Refuse to give up a large group's outer axis for the sake of something small that ignores it."""
        lightest = min(max(self.weight[stage] for stage in part.stages) for part in parts)
        if lightest < largest_access(merged.stages) and _loses_outer_axis(parts, merged):
            return "it is the same for every tile, so it is computed once"
        return None


def _loses_outer_axis(parts: list[Group], merged: Group) -> bool:
    """Whether the part with the largest array could no longer be tiled along its outermost axis."""
    main = max(parts, key=lambda group: largest_access(group.stages))
    stage = main.stages[0]
    return bool(main.axes) and outermost_first(main)[0][stage].axis not in [axis[stage].axis for axis in merged.axes]
