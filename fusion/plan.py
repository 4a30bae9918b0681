"""Makes the plan: partitions the stages, places each group, and gathers small loops around main ones."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from fuse.fusion.cost import MAX_STAGES
from fuse.fusion.legality import Group
from fuse.fusion.partition import partition
from fuse.fusion.placement import place
from fuse.fusion.regions import Dependences
from fuse.ir import plan
from fuse.ir.index import estimate, product
from fuse.ir.plan import Kernel, Plan, Refused, TileLoop
from fuse.ir.program import Buffer, Call, Check, Repeated
from fuse.ir.stage import Stage, Stages, Step, reads, writes
from fuse.ir.target import Target


def make_plan(stages: Stages, target: Target) -> Plan:
    refusals: list[Refused] = []
    return Plan(_planned(stages.steps, stages.outputs, target, refusals), stages.outputs, tuple(refusals))


def _planned(
    steps: Sequence[Step], results: Collection[Buffer], target: Target, refusals: list[Refused]
) -> tuple[plan.Step, ...]:
    return tuple(_kernels(tile_loops(steps, results, target, refusals)))


def tile_loops(
    steps: Sequence[Step], results: Collection[Buffer], target: Target, refusals: list[Refused]
) -> Iterator[TileLoop | Call | Check | Repeated[plan.Step]]:
    """Loops that run the steps and leave the `results` in memory."""
    parts, refused = partition(steps, Dependences(steps), target)
    refusals += refused
    users: dict[Buffer, set[Step]] = defaultdict(set)
    for step in steps:
        for buffer in (*reads(step), *writes(step)):
            users[buffer].add(step)
    for part in parts:
        if isinstance(part, Repeated):
            yield part.with_steps(_planned(part.steps, part.reads, target, refusals))
            continue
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


def _kernels(steps: Iterable[TileLoop | Call | Check | Repeated[plan.Step]]) -> Iterator[plan.Step]:
    loops: list[TileLoop] = []
    for step in steps:
        if isinstance(step, TileLoop) and loops and _finishes(step, loops):
            loops.append(replace(step, role="finish"))
        elif isinstance(step, TileLoop) and all(_prepares(loop, step) for loop in loops):
            loops = [*(replace(loop, role="setup") for loop in loops), step]
        else:
            yield from [_kernel(loops)] if loops else []
            loops = [step] if isinstance(step, TileLoop) else []
            yield from [] if isinstance(step, TileLoop) else [step]
    yield from [_kernel(loops)] if loops else []


def _points(loop: TileLoop) -> int:
    return max(stage.points for stage in loop.stages)


def _is_maps(loop: TileLoop) -> bool:
    return all(stage.kind == "map" for stage in loop.stages)


def _finishes(loop: TileLoop, kernel: Sequence[TileLoop]) -> bool:
    """Whether the loop combines the kernel's partials, or only maps what was combined from them."""
    combined = {buffer for earlier in kernel if earlier.role == "finish" for buffer in earlier.writes}
    sizes = [estimate(product(buffer.shape)) for buffer in loop.reads if buffer in combined]
    return loop.role == "finish" or (_is_maps(loop) and _points(loop) <= max(sizes, default=0))


def _prepares(loop: TileLoop, main: TileLoop) -> bool:
    """Whether the loop only computes smaller temporaries, element by element."""
    return _is_maps(loop) and all(b.home == "temporary" for b in loop.writes) and _points(loop) < _points(main)


def _kernel(loops: Sequence[TileLoop]) -> Kernel:
    """Neighbouring loops of one tile each become one loop."""
    merged = list(loops[:1])
    for loop in loops[1:]:
        last = merged[-1]
        if last.axes or loop.axes or last.role != loop.role or len(last.nests) > MAX_STAGES:
            merged.append(loop)
        else:
            merged[-1] = replace(last, nests=last.nests + loop.nests, scratch=last.scratch | loop.scratch)
    return Kernel(tuple(merged))
