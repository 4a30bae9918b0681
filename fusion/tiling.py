"""Chooses which of a group's shared axes are cut into tiles, and how long the tiles are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fuse.fusion.blocking import product_blocks
from fuse.fusion.cost import (
    REUSED_ROWS,
    accesses,
    extent,
    least_tile,
    nanoseconds_per_point,
    outermost_first,
    reuses_operand,
    steps_along,
)
from fuse.fusion.legality import Group, SharedAxis
from fuse.ir.index import Index, Symbol, ceil_div, estimate, is_nonnegative, maximum
from fuse.ir.plan import TileAxis
from fuse.ir.program import Buffer
from fuse.ir.target import Target

LONG_RUN = 16
"""How many of the shortest useful runs of memory a tile should span, if the second-level cache can hold it."""

LONGEST_TILE_NS = 20_000_000
"""Ctrl-C waits for a tile to end."""


class Cut(NamedTuple):
    tile: TileAxis
    ties: SharedAxis
    length: Index


def choose_tiles(group: Group, target: Target) -> list[Cut]:
    """Starting from the least useful tile, grow each axis from the innermost out while the tile fits in cache."""
    if blocks := product_blocks(group, target):
        sized = [(axis, size, _length(axis)) for axis, size in blocks]
        return _numbered([(axis, size, length) for axis, size, length in sized if not is_nonnegative(size - length)])
    axes = outermost_first(group)
    sizes = [least_tile(axis, target) for axis in axes]
    work = sum(stage.points * nanoseconds_per_point(stage, target) for stage in group.stages)
    wanted = min(4 * target.cores, 2 * int(2 * work / target.grain)) or 1
    cuts: list[tuple[SharedAxis, int, Index]] = []
    for k, axis in reversed(list(enumerate(axes))):
        length = _length(axis)
        per_position = _footprint(group, axes, [*sizes[:k], 1, *sizes[k + 1 :]], k)
        in_l1, in_l2 = (int(budget / per_position) for budget in (target.l1_bytes * 0.7, target.l2_bytes / 2))
        # A symbolic outermost axis may have any length, so it is always cut, and finely enough for a short one.
        is_open = k == 0 and not isinstance(length, int)
        rows = REUSED_ROWS * (2 if is_open else 4) * reuses_operand(axis)
        is_folded = k > 0 and any(tie.axis in stage.inner for stage, tie in axis.items())
        run = extent(axis) if is_folded else LONG_RUN * target.run_bytes // min(steps_along(axis))
        size = max(in_l1, min(in_l2, max(run, rows)))
        if not is_open:
            others = math.prod(math.ceil(extent(axes[j]) / sizes[j]) for j in range(len(axes)) if j != k)
            size = min(in_l2 if work < target.grain else size, extent(axis) // math.ceil(wanted / others))
        share = math.prod(sizes[j] / extent(axes[j]) for j in range(len(axes)) if j != k) / extent(axis)
        size = min(size, int(LONGEST_TILE_NS / max(1e-9, work * share)))
        sizes[k] = _rounded(axis, max(sizes[k], size), isinstance(length, int), target)
        if k == 0 and not is_open and reuses_operand(axis) and extent(axis) > sizes[k]:
            sizes[k] = _balanced(extent(axis), sizes[k], others, target)
        if is_open or sizes[k] < extent(axis):
            cuts.insert(0, (axis, sizes[k], length))
    # The next tile should be the one that shares the most with this one.
    cuts.sort(key=lambda cut: _ignored_bytes(group, cut[0], target))
    return _numbered(cuts)


def _length(axis: SharedAxis) -> Index:
    return maximum(*{stage.shape[tie.axis]: None for stage, tie in axis.items()})


def _numbered(cuts: Sequence[tuple[SharedAxis, int, Index]]) -> list[Cut]:
    return [
        Cut(TileAxis(Symbol(f"tile{number}", 0), size, ceil_div(length, size)), axis, length)
        for number, (axis, size, length) in enumerate(cuts)
    ]


def _balanced(length: int, size: int, others: int, target: Target) -> int:
    """Of the sizes near this one, that which leaves the busiest core the least."""

    def busiest(size: int) -> int:
        return size * math.ceil(others * math.ceil(length / size) / target.cores)

    unit = REUSED_ROWS // 2
    near = range(size + unit, min(2 * size, length), unit) if size % unit == 0 else ()
    return min([size, *(other for other in near if busiest(other) < 0.95 * busiest(size))], key=busiest)


def _ignored_bytes(group: Group, axis: SharedAxis, target: Target) -> int:
    """The size of the largest operand beyond the cache that does not change along the axis."""
    ignored = (a.bytes for stage in group.stages for a in accesses(stage)[:-1] if axis[stage].axis not in a.steps)
    return max((size for size in ignored if size > target.l2_bytes / 2), default=0)


def _footprint(group: Group, axes: list[SharedAxis], sizes: list[int], along: int) -> float:
    """The bytes that a tile touches in the arrays that one of its axes runs through."""
    held: dict[Buffer, float] = {}
    for stage in group.stages:
        for access in accesses(stage):
            if axes[along][stage].axis in access.steps:
                ties = [(axis[stage].axis, size) for axis, size in zip(axes, sizes)]
                share = math.prod(min(1, size / estimate(stage.shape[k])) for k, size in ties if k in access.steps)
                held[access.buffer] = max(held.get(access.buffer, 0), access.bytes * share)
    return max(1, sum(held.values()))


def _rounded(axis: SharedAxis, size: int, is_known: bool, target: Target) -> int:
    """The size made a whole number of vectors or register tiles, and evened out over the axis."""
    step = min(steps_along(axis))
    if step < 4 * target.line_bytes and size >= 16:
        unit = 64 if size >= 64 else 16
    elif reuses_operand(axis):
        unit = REUSED_ROWS // 2
    else:
        unit = 8 if any(stage.kind == "scan" for stage in axis) else 1
    if is_known:
        count = math.ceil(extent(axis) / size)
        # Few tiles must also be shared evenly.
        count += -count % target.cores if target.cores < count < 16 * target.cores else 0
        size = math.ceil(extent(axis) / count)
    return math.ceil(size / unit) * unit
