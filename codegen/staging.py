"""Gathers a large result's odd rows in scratch, from where a tile's worth can be streamed out as one aligned run."""

import math
from dataclasses import replace

from fuse.codegen.schedule import MAX_INTERLEAVE, known_length
from fuse.codegen.streaming import NARROWEST_BYTES, streaming_margins
from fuse.codegen.work import collapsed, work_of
from fuse.ir.index import dense_strides, estimate, hint, product, stride
from fuse.ir.plan import Nest, TileLoop
from fuse.ir.program import Buffer
from fuse.ir.stage import Load, Stage
from fuse.ir.target import Target

LONGEST_STAGED = 6
"""In the target's runs. A map does better to stream a longer row itself, from its first whole cache line."""


def with_staging(loop: TileLoop, target: Target) -> TileLoop:
    """Only where folds take passes of their own. Maps alone hide plain stores behind their arithmetic."""
    if not any(nest.kind == "fold" for nest in loop.nests):
        return loop
    large = {buffer for buffer, margin in streaming_margins(loop).items() if hint(margin) >= 0}
    nests: list[Nest] = []
    scratch = set(loop.scratch)
    for nest in loop.nests:
        odd = [stage for stage in nest.stages if stage.store.buffer in large and _has_odd_rows(stage, nest, target)]
        staged = {stage: _in_scratch(stage, nest) for stage in odd}
        nests.append(replace(nest, stages=tuple(replace(s, store=staged[s]) if s in odd else s for s in nest.stages)))
        if odd:
            nests.append(replace(nest, stages=tuple(replace(stage, body=(staged[stage],)) for stage in odd)))
        scratch.update(place.buffer for place in staged.values())
    return replace(loop, nests=tuple(nests), scratch=frozenset(scratch))


def _has_odd_rows(stage: Stage, nest: Nest, target: Target) -> bool:
    """Whether the nest would write rows that follow each other, but share a piece too small to stream."""
    itemsize = stage.store.dtype.itemsize
    if stage.kind != "map" or estimate(product(nest.spans)) * itemsize > target.l2_bytes // 4:
        return False
    work, loops = collapsed(*work_of(nest))
    (address,) = (store.address for store in work.targets if store.buffer is stage.store.buffer)
    steps = {stride(address, loop.axis): known_length(loop) for loop in loops}
    count = steps.get(1, math.inf)
    is_short = count * itemsize < LONGEST_STAGED * target.run_bytes or nest.kind == "fold"
    # The shortest rows are interleaved in registers, and so stored as whole vectors.
    return count > MAX_INTERLEAVE and count in steps and count * itemsize % NARROWEST_BYTES != 0 and is_short


def _in_scratch(stage: Stage, nest: Nest) -> Load:
    store = stage.store
    order = sorted(stage.axes, key=lambda axis: -estimate(stride(store.address, axis) or 0))
    strides = dense_strides(nest.spans, [axis.number for axis in order])
    buffer = Buffer(f"{store.buffer.name}_staged", store.dtype, nest.spans, strides)
    return Load(buffer, tuple(axis.expr - start for axis, (start, _) in zip(stage.axes, nest.ranges)))
