"""Chooses what each nest asks for ahead of time, so that memory is busy while the tile works in cache."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from fuse.codegen.work import Ahead
from fuse.ir.index import atoms, compose, estimate, hint, minimum, piecewise, product, stride, substitute
from fuse.ir.plan import Nest, TileLoop
from fuse.ir.stage import lookups
from fuse.ir.target import Target

POINTS_AHEAD, STEPS_AHEAD, VECTORS_AHEAD = 32, 16, 8

LEAST_COST = 20
"""A lone nest that is cheaper than this keeps memory busy by itself."""


def prefetches(loop: TileLoop, target: Target) -> dict[Nest, list[Ahead]]:
    ahead = {nest: [*_scattered(nest, target), *_panels(nest, target)] for nest in loop.nests}
    if strips := list(_strips(loop.nests[0], target)):
        ahead[loop.nests[0]] += strips
        if len(loop.nests) == 1:
            return ahead
    if loop.axes and not (len(loop.nests) == 1 and _keeps_memory_busy(loop.nests[0], target)):
        for host, wanted in _next_tile(loop, target):
            ahead[host].append(wanted)
    return ahead


def _next_tile(loop: TileLoop, target: Target) -> Iterator[tuple[Nest, Ahead]]:
    """Each large operand is fetched by the nests of its shape, in proportion to the arithmetic that hides that."""
    tile, seen = loop.axes[-1], {*loop.scratch, *loop.writes}
    tiles = estimate(product(axis.tiles for axis in loop.axes))
    for nest in loop.nests:
        axes = nest.stages[0].axes
        tiled = next((axes[k] for k, (start, _) in enumerate(nest.ranges) if tile.number in atoms(start)), None)
        alike = [other for other in loop.nests if (other.ranges, other.stages[0].axes) == (nest.ranges, axes)]
        # A fold down the tile's rows would ask out of order, and has misses enough of its own.
        in_order = [n for n in alike if not any(axes[k] == tiled for s in n.stages for k in s.inner)] or alike
        for load in (load for stage in nest.stages for load in stage.loads):
            step = stride(load.address, tiled) if tiled else None
            if not step or load.buffer in seen or not all(stride(load.address, axis) for axis in axes):
                continue
            seen.add(load.buffer)
            # Several passes over a small tile wait even for the last-level cache; a large one would be evicted.
            size, far_bytes = estimate(load.buffer.bytes), target.far_bytes
            is_small = len(alike) > 1 and max(map(_cost, alike)) >= LEAST_COST / 2 and size <= tiles * target.l1_bytes
            # If a symbolic array turns out to fit in cache, each line is asked for as it is read anyway.
            distance = piecewise(load.buffer.bytes - (target.l2_bytes if is_small else far_bytes), step * tile.size, 0)
            is_dense = estimate(product(nest.spans)) == estimate(step * tile.size) and not lookups(load.index)
            hosts = in_order if is_dense and size >= far_bytes else [max(alike, key=_cost)]
            origin = compose([load.address], [start for start, _ in nest.ranges])[0] if len(hosts) > 1 else 0
            for host, first, stop in _shares(hosts) if distance != 0 else ():
                start = origin + distance + distance * first // Ahead.PARTS
                yield host, Ahead(load.buffer, (load.address - origin, start, stop - first))


def _shares(nests: Sequence[Nest]) -> list[tuple[Nest, int, int]]:
    costs = list(accumulate(map(_cost, nests), initial=0.0))
    ends = [round(Ahead.PARTS * cost / costs[-1]) for cost in costs]
    return [(nest, first, stop) for nest, first, stop in zip(nests, ends, ends[1:]) if first < stop]


def _panels(nest: Nest, target: Target) -> Iterator[Ahead]:
    """A matrix product takes a line or two from each row of an operand, in steps too long for the hardware."""
    for stage in (stage for stage in nest.stages if stage.combiner == "dot" and stage.inner and len(stage.shape) > 2):
        for load in stage.loads:
            step = stride(load.address, stage.axes[stage.inner[-1]]) or 0
            is_far = estimate(step) * load.dtype.itemsize > 2 * target.line_bytes
            is_reused = any(stride(load.address, axis) == 0 for axis in stage.axes)
            if is_far and is_reused and estimate(load.buffer.bytes) >= target.l2_bytes // 2:
                yield Ahead(load.buffer, (load.address, STEPS_AHEAD * step, Ahead.PARTS))


def _strips(nest: Nest, target: Target) -> Iterator[Ahead]:
    """A fold down long rows takes a few lines from each in turn, which makes too many streams for the hardware."""
    distance = VECTORS_AHEAD * target.vector_bytes
    for stage in (stage for stage in nest.stages if stage.kind == "fold"):
        for load in (load for load in stage.loads if hint(load.buffer.bytes) >= target.far_bytes):
            steps = [estimate(stride(load.address, axis) or 0) for axis in stage.axes]
            rows = (span for k, span in enumerate(nest.spans) if steps[k] == 1 and k not in stage.inner)
            if all(steps) and any(estimate(span) * load.dtype.itemsize >= 4 * distance for span in rows):
                yield Ahead(load.buffer, (load.address, distance // load.dtype.itemsize, Ahead.PARTS))


def _scattered(nest: Nest, target: Target) -> Iterator[Ahead]:
    """Where an update will store some points later, since a core waits for few such stores at once."""
    stage = nest.stages[0]
    is_large = hint(stage.store.buffer.bytes) > 2 * target.l2_bytes
    if stage.kind == "update" and len(stage.axes) == 1 and is_large and lookups(stage.store.index):
        (axis,) = stage.axes
        later = minimum(axis.expr + POINTS_AHEAD, axis.stop - 1)
        yield Ahead(stage.store.buffer, (substitute(stage.store.address, {axis: later}), 0, Ahead.PARTS))


def _keeps_memory_busy(nest: Nest, target: Target) -> bool:
    """Rows shorter than a vector may be read under a mask, and such reads leave memory idle."""
    is_short = any(1 < estimate(size) < target.vector_bytes // 4 for size in nest.stages[0].shape[-1:])
    return _cost(nest) < LEAST_COST and not is_short


def _cost(nest: Nest) -> float:
    return sum(stage.cost for stage in nest.stages)
