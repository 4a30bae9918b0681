"""Chooses what a tile asks for on behalf of the next, so that memory is busy while the tile works in cache."""

import os
from collections import defaultdict

from fuse.codegen.work import Element
from fuse.ir.index import Axis, atoms, estimate, stride
from fuse.ir.plan import Nest, TileLoop
from fuse.ir.target import Target


def prefetches(loop: TileLoop, target: Target) -> dict[Nest, list[Element]]:
    """Each large operand is fetched by the nest of its shape that has the most arithmetic to hide that behind."""
    ahead: dict[Nest, list[Element]] = defaultdict(list)
    if not loop.axes or len(loop.nests) < int(os.environ.get("PF_NESTS", 2)):
        return ahead
    tile, seen = loop.axes[-1], {*loop.scratch, *loop.writes}
    for number, nest in enumerate(loop.nests):
        axes = nest.stages[0].axes
        tiled = next((axes[k] for k, (start, _) in enumerate(nest.ranges) if tile.number in atoms(start)), None)
        for load in (load for stage in nest.stages for load in stage.loads if load.buffer not in seen):
            size = load.buffer.bytes
            is_large = not isinstance(size, int) or size >= int(
                os.environ.get("PF_MIN", target.l2_bytes * target.cores)
            )
            step = stride(load.address, tiled) if tiled else None
            if is_large and step and all(stride(load.address, axis) for axis in axes) and load.buffer not in seen:
                seen.add(load.buffer)
                alike = [
                    other
                    for other in loop.nests[number:]
                    if (other.stages[0].shape, other.ranges) == (nest.stages[0].shape, nest.ranges)
                ]
                host = max(alike, key=lambda other: sum(stage.cost for stage in other.stages))
                ahead[host].append(
                    Element(load.buffer, (load.address + step * tile.size * int(os.environ.get("PF_DIST", 1)),))
                )
    return ahead
