"""What tiles of a group would cost: their least useful size, their footprint, and whether fusing pays."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fuse.fusion.legality import Group, SharedAxis
from fuse.ir.index import Axis, Index, atoms, estimate, product, stride
from fuse.ir.program import POOLED_BYTES, Buffer
from fuse.ir.stage import Load, Stage
from fuse.ir.target import Target

MAX_STAGES = 48
"""Bounds the time to plan and to compile one kernel."""

HALO_RATIO, PARTIALS_RATIO = 8, 32
"""How much larger a tile is than its halo, and what a fold reads than the partials it writes."""

CACHE_WAYS, STREAMS, PAGE_BYTES = 8, 16, 4096

FEW_PLANES, MOST_ARRAYS = 4, 8

MANY_RUNS, LONG_RUNS = 16, 64
"""An array is written in turns if it has this many runs, each shorter than this many of the target's."""

BYTES_PER_NANOSECOND = 64
"""What one core can read from the outer caches."""

REUSED_ROWS = 12
"""Rows of a product that share each load of the other operand: a whole number of register tiles."""


class Access(NamedTuple):
    buffer: Buffer
    bytes: int
    """How many the stage touches."""
    steps: dict[int, int]
    """The distance in bytes from one position to the next, for each axis that the address depends on."""


_accesses: WeakKeyDictionary[Stage, list[Access]] = WeakKeyDictionary()


def accesses(stage: Stage) -> list[Access]:
    if stage not in _accesses:
        found = []
        for load in (*stage.loads, stage.store):
            axes = [atom for atom in atoms(load.address) if isinstance(atom, Axis)]
            unit = load.dtype.itemsize
            # An irregular address is taken to move as the index that holds the axis does.
            steps = {
                axis.number: unit * max(1, abs(estimate(stride(load.address, axis) or _step_of(load, axis))))
                for axis in axes
            }
            touched = min(estimate(load.buffer.bytes), unit * estimate(product(axis.stop for axis in axes)))
            found.append(Access(load.buffer, touched, steps))
        _accesses[stage] = found
    return _accesses[stage]


def _step_of(load: Load, axis: Axis) -> Index:
    return next((step for part, step in zip(load.index, load.buffer.strides) if axis in atoms(part)), 1)


def nanoseconds_per_point(stage: Stage, target: Target) -> float:
    lanes = target.vector_bytes / max(term.dtype.itemsize for term in stage.body)
    if stage.is_sequential:
        lanes = 2
    whole = (access for access in accesses(stage)[:-1] if len(access.steps) == len(stage.shape) > 0)
    fetched = sum(min(*access.steps.values(), target.line_bytes) for access in whole)
    return max((1 if stage.combiner == "dot" else stage.cost + 2) / lanes / 7, fetched / BYTES_PER_NANOSECOND)


def extent(axis: SharedAxis) -> int:
    return max(estimate(stage.shape[tie.axis]) for stage, tie in axis.items())


def largest_access(stages: Sequence[Stage]) -> int:
    return max(access.bytes for stage in stages for access in accesses(stage))


def streaming_bytes(stages: Sequence[Stage], is_private: Callable[[Buffer], bool], target: Target) -> int:
    """The size of the largest result at which it and the stages' other arrays would fill the last-level cache."""
    touched = {a.buffer: a.bytes for stage in stages for a in accesses(stage) if not is_private(a.buffer)}
    largest = max(1, *(touched.get(stage.store.buffer, 0) for stage in stages))
    arrays = min(max(2, round(sum(touched.values()) / largest)), MOST_ARRAYS)
    return max(target.l3_bytes // arrays, POOLED_BYTES)


def steps_along(axis: SharedAxis) -> list[int]:
    """The steps in bytes along the axis of the accesses that matter, largest access first."""
    found = [(a.bytes, a.steps[tie.axis]) for s, tie in axis.items() for a in accesses(s) if tie.axis in a.steps]
    found.sort(reverse=True)
    return [step for size, step in found if 4 * size >= found[0][0]] or [1]


def outermost_first(group: Group) -> list[SharedAxis]:
    return sorted(group.axes, key=lambda axis: (-min(steps := steps_along(axis)), -steps[0]))


def reuses_operand(axis: SharedAxis) -> bool:
    """Whether a fold reads, for each position on this axis, all of a large operand that ignores the axis."""
    return any(
        stage.kind == "fold" and any(_reusing_axis(stage, access) == tie.axis for access in accesses(stage)[:-1])
        for stage, tie in axis.items()
    )


def _reusing_axis(stage: Stage, operand: Access) -> int | None:
    """Of the axes that the operand ignores, one is enough to share its loads: the innermost that is long."""
    steps = accesses(stage)[-1].steps
    ignored = [axis for axis in steps if axis not in operand.steps and len(operand.steps) > 1]
    return min(ignored, key=lambda k: (-min(REUSED_ROWS, estimate(stage.shape[k])), steps[k]), default=None)


def _rows_at_once(stage: Stage, step: int) -> int:
    """Rows that are whole pages apart compete for lines of the cache; a product's come from afar, a stream each."""
    if step % PAGE_BYTES == 0:
        return CACHE_WAYS
    return STREAMS if stage.combiner == "dot" and step >= PAGE_BYTES // 2 else PARTIALS_RATIO


def _stacks_planes(axis: SharedAxis) -> bool:
    """Whether the axis only chooses among a few results that are made from the same large operand."""
    return extent(axis) <= FEW_PLANES and all(
        any(tie.axis not in a.steps and len(a.steps) == len(stage.shape) - 1 > 0 for a in accesses(stage)[:-1])
        for stage, tie in axis.items()
    )


def least_tile(axis: SharedAxis, target: Target) -> int:
    if _stacks_planes(axis):
        return extent(axis)
    sizes = [target.run_bytes // min(steps_along(axis)), REUSED_ROWS * reuses_operand(axis), 1]
    for stage, tie in axis.items():
        sizes.append(HALO_RATIO * (tie.before + tie.after))
        if stage.kind == "fold" and tie.axis in stage.inner:
            count = {"deviance": 3, "argmax": 2, "argmin": 2}.get(stage.combiner or "", 1)
            partials = count * accesses(stage)[-1].bytes * estimate(stage.shape[tie.axis])
            sizes.append(_rows_at_once(stage, min(steps_along(axis))) * partials // largest_access(list(axis)))
    return min(max(sizes), extent(axis))


def most_tiles(group: Group, target: Target) -> float:
    return math.prod(extent(axis) / least_tile(axis, target) for axis in group.axes)


def _interleaves_cores(group: Group, target: Target) -> bool:
    """Whether a fold down an outer axis leaves only inner ones to share, on which a map writes too little.

    A core's prefetcher overshoots each run, into lines that its neighbour is writing.
    """
    axis, largest = outermost_first(group)[0], largest_access(group.stages)
    for stage in (stage for stage in group.stages if stage.kind == "map" and accesses(stage)[-1].bytes == largest):
        step = accesses(stage)[-1].steps.get(axis[stage].axis, largest)
        run = step * extent(axis)
        if MANY_RUNS * run <= largest and run < LONG_RUNS * target.run_bytes:
            return any(other.kind == "fold" for other in group.stages)
    return False


def objection(group: Group, target: Target) -> str | None:
    """Why the stages are better off in separate kernels, if they are."""
    if len(group.stages) > MAX_STAGES:
        return f"a kernel holds at most {MAX_STAGES} stages"
    tiles = most_tiles(group, target)
    is_symbolic = not all(isinstance(length, int) for stage in group.stages for length in stage.shape)
    work = sum(stage.points * nanoseconds_per_point(stage, target) for stage in group.stages)
    # What a stage reads all over again for each position on some axis is no part of one tile.
    own = (a.bytes for s in group.stages for a in accesses(s) if len(a.steps) == len(s.shape) or a is accesses(s)[-1])
    held = max(own) / tiles
    if work >= 2 * target.grain and group.axes and _interleaves_cores(group, target):
        return "the cores would take turns at short runs of one array"
    if (
        held <= target.l2_bytes / 2
        and tiles >= min(target.cores, work // target.grain)
        and (group.axes or not is_symbolic)
    ):
        return None
    if not group.axes:
        return "no axis can be tiled: each element needs all of a reduction, or elements far from its own"
    if held > target.l2_bytes / 2:
        return f"the smallest tile would hold {held / 1024:,.0f} KiB, too much for the cache"
    return "the tiles would be too few to share among the cores"
