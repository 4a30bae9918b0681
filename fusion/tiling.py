"""Chooses which of a group's shared axes are cut into tiles, and how long the tiles are."""

import math
from typing import NamedTuple

from fuse.fusion.cost import (
    GRAIN,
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
from fuse.ir.index import Index, Symbol, ceil_div, estimate, maximum
from fuse.ir.plan import TileAxis
from fuse.ir.program import Buffer
from fuse.ir.target import Target

LONG_RUN = 8 << 10
"""Bytes in a row that a tile should span if the second-level cache can hold it."""


class Cut(NamedTuple):
    tile: TileAxis
    ties: SharedAxis
    length: Index


def choose_tiles(group: Group, target: Target) -> list[Cut]:
    """Starting from the least useful tile, grow each axis from the innermost out while the tile fits in cache."""
    axes = outermost_first(group)
    sizes = [least_tile(axis) for axis in axes]
    work = sum(stage.points * nanoseconds_per_point(stage, target) for stage in group.stages)
    wanted = min(4 * target.cores, 2 * int(work // GRAIN * 2)) or 1
    for k in reversed(range(len(axes))):
        axis, per_position = axes[k], _footprint(group, axes, [*sizes[:k], 1, *sizes[k + 1 :]], k)
        in_l1, in_l2 = (int(budget / per_position) for budget in (target.l1_bytes * 0.7, target.l2_bytes / 2))
        desired = max(LONG_RUN // min(steps_along(axis)), 4 * REUSED_ROWS * reuses_operand(axis))
        others = math.prod(math.ceil(extent(a) / size) for j, (a, size) in enumerate(zip(axes, sizes)) if j != k)
        grown = min(max(in_l1, min(in_l2, desired)), extent(axis) // math.ceil(wanted / others))
        sizes[k] = max(sizes[k], grown)
        if work < GRAIN and in_l2 >= extent(axis):
            sizes[k] = extent(axis)

    cuts: list[Cut] = []
    for axis, size in zip(axes, sizes):
        length = maximum(*{stage.shape[tie.axis]: None for stage, tie in axis.items()})
        if size < extent(axis) or (axis is axes[0] and not isinstance(length, int)):
            size = _rounded(axis, size, isinstance(length, int), target)
            if size < extent(axis) or not isinstance(length, int):
                cuts.append(Cut(TileAxis(Symbol(f"tile{len(cuts)}", 0), size, ceil_div(length, size)), axis, length))
    return cuts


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
    unit = 64 if step < 4 * target.line_bytes and size >= 64 else REUSED_ROWS // 2 if reuses_operand(axis) else 1
    if step < 4 * target.line_bytes and 16 <= size < 64:
        unit = 16
    if is_known:
        size = math.ceil(extent(axis) / math.ceil(extent(axis) / size))
    return math.ceil(size / unit) * unit
