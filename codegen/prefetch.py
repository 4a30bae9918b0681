"""Chooses what a tile asks for on behalf of the next, so that memory is busy while the tile works in cache."""

from collections import defaultdict

from fuse.codegen.work import Element
from fuse.ir.index import atoms, estimate, hint, minimum, piecewise, product, stride, substitute
from fuse.ir.plan import Nest, TileLoop
from fuse.ir.stage import lookups
from fuse.ir.target import Target

POINTS_AHEAD = 32

LEAST_COST = 20
"""A lone nest that is cheaper than this keeps memory busy by itself."""


def prefetches(loop: TileLoop, target: Target) -> dict[Nest, list[Element]]:
    """Each large operand is fetched by the nest of its shape that has the most arithmetic to hide that behind."""
    ahead: dict[Nest, list[Element]] = defaultdict(list)
    ahead.update((nest, _scattered(nest, target)) for nest in loop.nests if nest.kind == "update")
    if not loop.axes or (len(loop.nests) == 1 and _keeps_memory_busy(loop.nests[0], target)):
        return ahead
    tiles = estimate(product(axis.tiles for axis in loop.axes))
    tile, seen = loop.axes[-1], {*loop.scratch, *loop.writes}
    for number, nest in enumerate(loop.nests):
        axes = nest.stages[0].axes
        tiled = next((axes[k] for k, (start, _) in enumerate(nest.ranges) if tile.number in atoms(start)), None)
        host = max((other for other in loop.nests[number:] if other.ranges == nest.ranges), key=_cost)
        for load in (load for stage in nest.stages for load in stage.loads):
            step = stride(load.address, tiled) if tiled else None
            if step and load.buffer not in seen and all(stride(load.address, axis) for axis in axes):
                seen.add(load.buffer)
                # Several passes over a small tile wait even for the last-level cache; a large one would be evicted.
                is_small = len(loop.nests) > 1 and estimate(load.buffer.bytes) <= tiles * target.l1_bytes
                near_bytes = target.l2_bytes if is_small else target.l3_bytes // 8
                # If a symbolic array turns out to fit in cache, each line is asked for as it is read anyway.
                distance = piecewise(load.buffer.bytes - near_bytes, step * tile.size, 0)
                if distance != 0 and host.stages[0].shape == nest.stages[0].shape:
                    ahead[host].append(Element(load.buffer, (load.address + distance,)))
    return ahead


def _scattered(nest: Nest, target: Target) -> list[Element]:
    """Where an update will store some points later, since a core waits for few such stores at once."""
    (stage,) = nest.stages
    store, axis = stage.store, stage.axes[stage.inner[-1]]
    if hint(store.buffer.bytes) <= 2 * target.l2_bytes or not lookups(store.index) or len(stage.axes) > 1:
        return []
    later = minimum(axis.expr + POINTS_AHEAD, axis.stop - 1)
    return [Element(store.buffer, (substitute(store.address, {axis: later}),))]


def _keeps_memory_busy(nest: Nest, target: Target) -> bool:
    """Rows shorter than a vector may be read under a mask, and such reads leave memory idle."""
    is_short = any(1 < estimate(size) < target.vector_bytes // 4 for size in nest.stages[0].shape[-1:])
    return _cost(nest) < LEAST_COST and not is_short


def _cost(nest: Nest) -> float:
    return sum(stage.cost for stage in nest.stages)
