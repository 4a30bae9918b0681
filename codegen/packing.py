"""Copies an operand that a kernel reads many times into a tile's scratch, in the layout that its vectors want.

Each thread so makes its own copy, in its own cache, and keeps it for as long as its tiles need the same part.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from fuse.codegen.schedule import GATHER_COST, access_cost, choose_schedule, length
from fuse.codegen.work import Loop, flattened, work_of
from fuse.fusion.placement import aligned_rows
from fuse.ir.index import Axis, Index, atoms, ceil_div, compose, dense_strides, estimate, positions, product, stride
from fuse.ir.plan import Nest, TileLoop
from fuse.ir.program import Buffer
from fuse.ir.stage import Load, Stage, Term, lookups
from fuse.ir.target import Target

MIN_REUSE, MIN_REUSE_IN_CONFLICT, MIN_REUSE_TO_ALIGN = 4, 16, 48
"""How often each element must be read for a copy to pay: if it is strided, evicts itself, or is only unaligned."""

CONFLICT_BYTES = 1024
"""Rows that are a multiple of this apart share a few sets of the cache."""

MAX_CACHES = 4
"""The largest copy, in second-level caches."""


def with_packing(loop: TileLoop, target: Target) -> TileLoop:
    nests: list[Nest] = []
    copies: dict[object, Buffer] = {}
    for nest in loop.nests:
        packs: dict[Term, Term] = {}
        for load, axes in _worth_packing(nest, loop, target):
            copy, packed = copy_of(load, axes, nest, f"packed{len(copies)}", target)
            (stage,) = copy.stages
            buffer = copies.setdefault((stage.shape, stage.body, copy.ranges), stage.store.buffer)
            nests += [copy] * (buffer is stage.store.buffer)
            packs[load] = replace(packed, buffer=buffer)
        nests.append(with_loads(nest, packs) if packs else nest)
    return replace(loop, nests=tuple(nests), scratch=loop.scratch.union(copies.values()))


def with_loads(nest: Nest, loads: dict[Term, Term]) -> Nest:
    stages = (stage.rewritten(lambda term: loads.get(term, term), store=stage.store) for stage in nest.stages)
    return replace(nest, stages=tuple(stages))


def _axes(load: Load) -> list[Axis]:
    return sorted((atom for atom in atoms(load.address) if isinstance(atom, Axis)), key=lambda axis: axis.number)


def reuse_of(load: Load, nest: Nest, loop: TileLoop, target: Target) -> float:
    """How often a thread would read each element of its copy; zero if there can be none."""
    axes = _axes(load)
    spans = [max(1, min(estimate(span), estimate(whole))) for span, whole in zip(nest.spans, nest.stages[0].shape)]
    size = math.prod(spans[axis.number] for axis in axes)
    is_fixed = load.buffer not in loop.scratch and load.buffer not in loop.writes and not lookups(load.index)
    is_compact = estimate(product(axis.stop for axis in axes)) * load.dtype.itemsize <= estimate(load.buffer.bytes)
    if not (axes and is_fixed and is_compact and size * load.dtype.itemsize <= MAX_CACHES * target.l2_bytes):
        return 0
    tiles = 1.0
    if loop.axes and not any(loop.axes[-1].number in atoms(nest.ranges[axis.number][0]) for axis in axes):
        counts = [estimate(axis.tiles) for axis in loop.axes]
        tiles = max(1, min(counts[-1], math.prod(counts) / target.cores))
    return tiles * math.prod(spans) / size


def _worth_packing(nest: Nest, loop: TileLoop, target: Target) -> Iterator[tuple[Load, list[Axis]]]:
    """Each such load, with its axes in the order that the copy should have."""
    loads = (term for stage in nest.stages for term in stage.body if isinstance(term, Load))
    reuse = {load: times for load in loads if (times := reuse_of(load, nest, loop, target)) >= MIN_REUSE}
    if not reuse:
        return
    work, loops = work_of(nest)
    in_tile = math.prod(map(length, loops))
    costs = {flattened(load): GATHER_COST * in_tile / times for load, times in reuse.items()}
    schedule = choose_schedule(work, loops, nest.kind, target, lambda load: costs.get(load, math.inf))
    vector = next((one for one in loops if one.axis == schedule.vector), None)
    for load, times in reuse.items():
        # What unrolled positions share, they share in registers.
        times /= math.prod(length(one) for one in schedule.unrolled if one.axis not in _axes(load))
        if not vector or times < MIN_REUSE:
            continue
        depth = next((loops[axis.number] for axis in _axes(load) if loops[axis.number].is_inner), None)
        is_panel = nest.kind == "fold" and not vector.is_inner and depth and _repays_panel(load, depth, times)
        if vector.axis in _axes(load) and (is_panel or access_cost(load, schedule) > 1):
            yield load, _ending_with(vector.axis, load)
        elif depth and is_panel and len(loops) > 2 and _floods_cache(load, depth, target):
            yield load, _ending_with(depth.axis, load)


def _repays_panel(load: Load, depth: Loop, times: float) -> bool:
    return times >= (
        MIN_REUSE_IN_CONFLICT if _step_bytes(load, depth.axis) % CONFLICT_BYTES == 0 else MIN_REUSE_TO_ALIGN
    )


def _floods_cache(load: Load, depth: Loop, target: Target) -> bool:
    """Whether taking a few elements from each row would push the other operand's panel out of the first level."""
    return _step_bytes(load, depth.axis) > target.line_bytes and 3 * length(depth) * target.line_bytes > target.l1_bytes


def _ending_with(last: Axis, load: Load) -> list[Axis]:
    return sorted(_axes(load), key=lambda axis: (axis == last, -_step_bytes(load, axis)))


def _step_bytes(load: Load, axis: Axis) -> int:
    return abs(estimate(stride(load.address, axis) or 0)) * load.dtype.itemsize


def moved_load(load: Load, places: dict[Axis, Index], reader: Nest) -> Load:
    """The reader's load as another nest makes it, given where that nest is along each axis that the load uses."""
    return Load(load.buffer, compose(load.index, [places.get(axis, 0) for axis in reader.stages[0].axes]))


def copy_of(load: Load, axes: list[Axis], reader: Nest, suffix: str, target: Target) -> tuple[Nest, Load]:
    """The nest that copies what a tile's `reader` loads, and the reader's load of the copy."""
    shape = tuple(axis.stop for axis in axes)
    ranges = tuple(reader.ranges[axis.number] for axis in axes)
    spans, least = (tuple(sizes[axis.number] for axis in axes) for sizes in (reader.spans, reader.least))
    lanes = min(target.vector_bytes // load.dtype.itemsize, estimate(spans[-1]))
    in_vectors = (*spans[:-1], ceil_div(spans[-1], lanes) * lanes)
    padded = aligned_rows(in_vectors, range(len(spans)), load.dtype.itemsize, target)
    buffer = Buffer(f"{load.buffer.name}_{suffix}", load.dtype, padded, dense_strides(padded))
    source = moved_load(load, dict(zip(axes, positions(shape))), reader)
    store = Load(buffer, tuple(position - start for position, (start, _) in zip(positions(shape), ranges)))
    copy = Nest((Stage("map", shape, (source,), store, reader.stages[0].line),), ranges, spans, least)
    return copy, Load(buffer, tuple(axis.expr - start for axis, (start, _) in zip(axes, ranges)))
