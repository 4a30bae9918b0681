"""Makes the plan: partitions the stages, places each group, and gathers small loops around main ones."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from fuse.fusion.legality import Group
from fuse.fusion.partition import partition
from fuse.fusion.placement import place
from fuse.fusion.regions import Dependences, Step, reads, writes
from fuse.ir.index import estimate
from fuse.ir.plan import Kernel, Plan, Refused, TileLoop
from fuse.ir.program import Buffer, Call, Check
from fuse.ir.stage import Stage, Stages
from fuse.ir.target import Target


def make_plan(stages: Stages, target: Target) -> Plan:
    refusals: list[Refused] = []
    loops = list(tile_loops(stages.steps, stages.outputs, target, refusals))
    return Plan(tuple(_kernels(loops)), stages.outputs, tuple(refusals))


def tile_loops(
    steps: Sequence[Step], results: Collection[Buffer], target: Target, refusals: list[Refused]
) -> Iterator[TileLoop | Call | Check]:
    """Loops that run the steps and leave the `results` in memory."""
    parts, refused = partition(steps, Dependences(steps), target)
    refusals += refused
    users: dict[Buffer, set[Step]] = defaultdict(set)
    for step in steps:
        for buffer in (*reads(step), *writes(step)):
            users[buffer].add(step)
    for part in parts:
        if not isinstance(part, Group):
            yield part
            continue
        members = set(part.stages)

        def is_private(buffer: Buffer, members: set[Stage] = members) -> bool:
            return buffer.home == "temporary" and buffer not in results and users[buffer] <= members

        loop, combines = place(part, is_private, target)
        yield loop
        if combines:
            for finish in tile_loops(combines, {stage.store.buffer for stage in members}, target, []):
                assert isinstance(finish, TileLoop)
                yield replace(finish, role="finish")


def _points(loop: TileLoop) -> int:
    return max(stage.points for stage in loop.stages)


def _kernels(steps: Sequence[TileLoop | Call | Check]) -> Iterator[Kernel | Call | Check]:
    """A loop of maps that only works on the folded results of the kernel before it is part of its finish;
    one that only prepares smaller temporaries for the loop after it is part of that one's set-up."""
    loops: list[TileLoop] = []
    folded: dict[Buffer, int] = {}
    for step in steps:
        if isinstance(step, TileLoop) and loops:
            main = next(loop for loop in loops if loop.role == "main")
            is_small = all(s.kind == "map" for s in step.stages) and any(
                _points(step) <= folded.get(buffer, 0) for buffer in step.reads
            )
            if step.role == "finish" or is_small:
                loops.append(replace(step, role="finish"))
                folded |= {b: estimate(b.bytes) // b.dtype.itemsize for b in step.writes}
                continue
            if main is loops[-1] and all(_prepares(loop, step) for loop in loops):
                loops = [*(replace(loop, role="setup") for loop in loops), step]
                folded = _folded(step)
                continue
        if loops:
            yield Kernel(tuple(loops))
        if isinstance(step, TileLoop):
            loops, folded = [step], _folded(step)
        else:
            loops = []
            yield step
    if loops:
        yield Kernel(tuple(loops))


def _folded(loop: TileLoop) -> dict[Buffer, int]:
    results = (stage.store.buffer for stage in loop.stages if stage.kind == "fold")
    return {buffer: estimate(buffer.bytes) // buffer.dtype.itemsize for buffer in results}


def _prepares(loop: TileLoop, main: TileLoop) -> bool:
    is_internal = all(buffer.home == "temporary" for buffer in loop.writes)
    return is_internal and all(stage.kind == "map" for stage in loop.stages) and _points(loop) < _points(main)
