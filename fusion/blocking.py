"""Cuts a matrix product into tiles as BLAS would, where its neighbours leave both its rows and its columns free.

Its arithmetic hides its traffic, so tiles follow the register tile and the packed panel, not runs of memory.
"""

import math

from fuse.fusion.cost import REUSED_ROWS, accesses, largest_access, nanoseconds_per_point
from fuse.fusion.legality import Group, SharedAxis
from fuse.ir.index import estimate
from fuse.ir.stage import Stage
from fuse.ir.target import Target

ROWS = REUSED_ROWS // 2
"""Of a register tile."""

SHORT_SIDE = 16
"""With a side no longer than this, a product is bound by memory like any other stage."""

SLAB = 256
"""The least depth that repays a partial result."""

TILES_PER_CORE = 8


def product_blocks(group: Group, target: Target) -> list[tuple[SharedAxis, int]]:
    """The size of a tile along each axis, outermost first; nothing if the group is not mostly one such product.

    Rows come last, so that a core packs a panel of the right operand once and runs all down it.
    """
    stage = max(group.stages, key=lambda stage: stage.points)
    tied = {axis[stage].axis: axis for axis in group.axes if _is_exact(axis, stage)}
    if len(tied) < len(group.axes) or not _is_plain_product(stage):
        return []
    result, itemsize = accesses(stage)[-1], stage.store.dtype.itemsize
    (depth,), (row, column) = stage.inner, sorted(result.steps, key=lambda axis: -result.steps[axis])
    m, n, k = (estimate(stage.shape[axis]) for axis in (row, column, depth))
    if row not in tied or column not in tied or min(m, n, k + 1) <= SHORT_SIDE:
        return []

    # Partial results take no more memory than the larger operand.
    slabs = min(k // SLAB, largest_access([stage]) // result.bytes) if depth in tied and k >= 4 * SLAB else 1
    slabs -= slabs % target.cores if slabs > target.cores else 0
    deep = math.ceil(k / slabs)

    wide = target.vector_bytes // itemsize * target.registers // 8
    wanted = min(
        TILES_PER_CORE * target.cores, int(4 * stage.points * nanoseconds_per_point(stage, target) / target.grain)
    )
    panels = math.ceil(deep * n * itemsize / (0.75 * target.l2_bytes))
    if wanted > 1 and slabs * panels % target.cores and n >= max(m // 2, 2 * target.cores * wide):
        panels += -panels % target.cores
    columns = _evened(n, panels, wide)

    bands = max(wanted / slabs / math.ceil(n / columns), m * deep * itemsize / (target.l2_bytes / 4))
    rows = _evened(m, min(math.ceil(bands), m // (4 * ROWS) or 1), ROWS)
    return [*([(tied[depth], deep)] if slabs > 1 else []), (tied[column], columns), (tied[row], rows)]


def _is_exact(axis: SharedAxis, product: Stage) -> bool:
    """Whether the axis has one known length in every stage, and no halo."""
    length = product.shape[axis[product].axis]
    is_alike = all(stage.shape[tie.axis] == length and not (tie.before or tie.after) for stage, tie in axis.items())
    return isinstance(length, int) and is_alike


def _is_plain_product(stage: Stage) -> bool:
    is_matrix = len(stage.shape) == 3 and len(stage.inner) == 1 and all(len(a.steps) == 2 for a in accesses(stage))
    return stage.combiner == "dot" and is_matrix and len(stage.loads) == 2


def _evened(length: int, count: int, unit: int) -> int:
    """A whole number of units for about `count` tiles. The last has at least one, so that its end can overlap."""
    size = math.ceil(length / count / unit) * unit
    while 0 < length % size < unit and size < length:
        size += unit
    return size
