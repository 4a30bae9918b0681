"""Cuts a matrix product into tiles as BLAS would, where its neighbours leave both its rows and its columns free.

Its arithmetic hides its traffic, so tiles follow the register tile and the packed panel, not runs of memory.
"""

import math

from fuse.fusion.cost import REUSED_ROWS, accesses, largest_access, nanoseconds_per_point
from fuse.fusion.legality import Group, SharedAxis
from fuse.ir.index import estimate, hint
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

    deep = _slab(stage, depth, target) if depth in tied else None
    slabs = math.ceil(k / (deep or k))
    wide = target.vector_bytes // itemsize * target.registers // 8
    work = stage.points * nanoseconds_per_point(stage, target)
    wanted = min(TILES_PER_CORE * target.cores, int(4 * work / target.grain))

    panels = math.ceil((deep or k) * n * itemsize / (0.75 * target.l2_bytes))
    if wanted > 1 and slabs * panels % target.cores and n >= max(hint(stage.shape[row]) // 2, 2 * target.cores * wide):
        panels += -panels % target.cores
    columns = _evened(n, panels, wide)

    bands = max(wanted / slabs / math.ceil(n / columns), m * (deep or k) * itemsize / (target.l2_bytes / 4))
    rows = _evened(m, min(math.ceil(bands), m // (4 * ROWS) or 1), ROWS)
    return [(tied[axis], size) for axis, size in ((depth, deep), (column, columns), (row, rows)) if size]


def _slab(stage: Stage, depth: int, target: Target) -> int | None:
    """How much of the depth a tile takes, if not all. Partial results take no more memory than the larger operand."""
    length, result = stage.shape[depth], accesses(stage)[-1]
    most = largest_access([stage]) // result.bytes
    if not all(isinstance(stage.shape[axis], int) for axis in result.steps):
        return None
    if not isinstance(length, int):
        is_worth_it = result.bytes <= target.l1_bytes or hint(length) >= 4 * SLAB
        return max(2 * SLAB, estimate(length) // max(1, most)) if is_worth_it else None
    count = min(length // SLAB, most) if length >= 4 * SLAB else 1
    count -= count % target.cores if count > target.cores else 0
    return math.ceil(length / count) if count > 1 else None


def _is_exact(axis: SharedAxis, product: Stage) -> bool:
    """Whether the axis has one length in every stage, and no halo."""
    length = product.shape[axis[product].axis]
    return all(stage.shape[tie.axis] == length and not (tie.before or tie.after) for stage, tie in axis.items())


def _is_plain_product(stage: Stage) -> bool:
    is_matrix = len(stage.shape) == 3 and len(stage.inner) == 1 and all(len(a.steps) == 2 for a in accesses(stage))
    return stage.combiner == "dot" and is_matrix and len(stage.loads) == 2


def _evened(length: int, count: int, unit: int) -> int:
    """A whole number of units for about `count` tiles. The last has at least one, so that its end can overlap."""
    size = math.ceil(length / count / unit) * unit
    while 0 < length % size < unit and size < length:
        size += unit
    return size
