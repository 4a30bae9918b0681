"""Copies an operand that a kernel reads many times into the layout that its vectors want."""

import math
from dataclasses import replace
from functools import partial

from fuse.codegen.schedule import GATHER_COST, access_cost, choose_schedule, length
from fuse.codegen.work import flattened, work_of
from fuse.fusion.placement import aligned_rows
from fuse.fusion.plan import tile_loops
from fuse.ir.index import Axis, atoms, compose, dense_strides, estimate, positions, product, stride
from fuse.ir.plan import Kernel, Nest, Plan, Step, TileLoop
from fuse.ir.program import Buffer, Repeated
from fuse.ir.stage import Load, Stage, Term, lookups
from fuse.ir.target import Target

MIN_REUSE, MIN_REUSE_TO_ALIGN, MIN_REUSE_BEYOND_CACHE = 4, 48, 256
"""How often each element must be read for a copy to pay: if it is strided, only unaligned, or large."""


def with_packing(plan: Plan, target: Target) -> Plan:
    def packed(step: Step) -> Step:
        if isinstance(step, Repeated):
            return step.with_steps(map(packed, step.steps))
        return _packing(step, target) if isinstance(step, Kernel) else step

    return replace(plan, steps=tuple(map(packed, plan.steps)))


def _packing(kernel: Kernel, target: Target) -> Kernel:
    loops: list[TileLoop] = []
    for loop in kernel.loops:
        copies: list[Stage] = []
        nests = tuple(_packed(nest, loop, copies, target) for nest in loop.nests)
        for setup in tile_loops(copies, {stage.store.buffer for stage in copies}, target, []):
            assert isinstance(setup, TileLoop)
            loops.append(replace(setup, role="setup"))
        loops.append(replace(loop, nests=nests))
    return Kernel(tuple(loops))


def _axes(load: Load) -> list[Axis]:
    return sorted((atom for atom in atoms(load.address) if isinstance(atom, Axis)), key=lambda axis: axis.number)


def _packed(nest: Nest, loop: TileLoop, copies: list[Stage], target: Target) -> Nest:
    points = nest.stages[0].points
    reuse: dict[Load, float] = {}
    for load in (term for stage in nest.stages for term in stage.body if isinstance(term, Load)):
        size = estimate(product(axis.stop for axis in _axes(load)))
        is_fixed = load.buffer not in loop.scratch and load.buffer not in loop.writes and not lookups(load.index)
        is_compact = size * load.dtype.itemsize <= estimate(load.buffer.bytes)
        fits_cache = size * load.dtype.itemsize <= 2 * target.l2_bytes
        least = MIN_REUSE if fits_cache else MIN_REUSE_BEYOND_CACHE
        if is_fixed and is_compact and _axes(load) and points >= least * size:
            reuse[load] = points / size
    if not reuse:
        return nest
    work, loops = work_of(nest, ())
    in_tile = math.prod(map(length, loops))
    costs = {flattened(load): GATHER_COST * in_tile / times for load, times in reuse.items()}
    schedule = choose_schedule(work, loops, nest.kind, target, lambda load: costs.get(load, math.inf))
    vector = next((one for one in loops if one.axis == schedule.vector), None)
    packs: dict[Term, Term] = {}
    for load, times in reuse.items():
        if vector and vector.axis in _axes(load):
            is_panel = (
                nest.kind == "fold" and not vector.is_inner and any(loops[a.number].is_inner for a in _axes(load))
            )
            if access_cost(load, schedule) > 1 or (is_panel and times >= MIN_REUSE_TO_ALIGN):
                packs[load] = _pack(load, vector.axis, nest.stages[0], copies, target)
    change = partial(_replaced, packs=packs)
    return replace(nest, stages=tuple(stage.rewritten(change, store=stage.store) for stage in nest.stages))


def _replaced(term: Term, packs: dict[Term, Term]) -> Term:
    return packs.get(term, term)


def _pack(load: Load, vector: Axis, reader: Stage, copies: list[Stage], target: Target) -> Load:
    """Add the stage that copies what the load reads, with the vector axis innermost, and return the new load."""
    others = [axis for axis in _axes(load) if axis != vector]
    axes = [*sorted(others, key=lambda axis: -abs(estimate(stride(load.address, axis) or 0))), vector]
    shape = tuple(axis.stop for axis in axes)
    padded = aligned_rows(shape, range(len(shape)), load.dtype.itemsize, target)
    buffer = Buffer(f"{load.buffer.name}_packed{len(copies)}", load.dtype, padded, dense_strides(padded))
    moved = dict(zip(axes, positions(shape)))
    source = Load(load.buffer, compose(load.index, [moved.get(axis, 0) for axis in reader.axes]))
    copy = next((stage for stage in copies if (stage.shape, stage.body) == (shape, (source,))), None)
    if copy is None:
        copies.append(copy := Stage("map", shape, (source,), Load(buffer, positions(shape)), reader.line))
    return Load(copy.store.buffer, tuple(axis.expr for axis in axes))
