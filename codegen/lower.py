"""Lowers a tile loop to Loops: the loop over tiles, its scratch memory, and each sweep in turn."""

from collections.abc import Sequence
from functools import partial

from fuse.codegen.nests import NestWriter
from fuse.codegen.registers import with_register_tile
from fuse.codegen.schedule import Schedule
from fuse.codegen.storage import lay_out
from fuse.codegen.streaming import large_results
from fuse.codegen.sweeps import Sweep, scheduled_sweeps
from fuse.codegen.vectors import Vectors
from fuse.codegen.writer import Writer
from fuse.ir.index import atoms
from fuse.ir.loops import KEPT, Routine, Value, Write
from fuse.ir.ops import BOOL, INT64
from fuse.ir.plan import TileLoop
from fuse.ir.target import Target


def lower(loop: TileLoop, target: Target) -> Routine:
    writer = Writer()
    vectors = Vectors(writer, target)
    first, stop = Value(INT64, 1), Value(INT64, 1)
    lasting: list[tuple[Sweep, Schedule]] = []
    others: list[tuple[Sweep, Schedule]] = []
    for sweep, schedule in scheduled_sweeps(loop, target):
        (lasting if _outlasts_tile(sweep, loop) else others).append((sweep, schedule))
    kept = [buffer for sweep, _ in lasting for buffer in sweep.buffers if buffer in loop.scratch]
    kept = [KEPT, *kept] if kept else []
    uses = [[buffer for buffer in sweep.buffers if buffer in loop.scratch] for sweep, _ in others]
    offsets, size = lay_out([kept, *uses, kept], lambda buffer: buffer.bytes)
    scratch = {buffer: vectors.first(offset) for buffer, offset in offsets.items()}
    large = large_results(loop, vectors)

    def write(sweeps: Sequence[tuple[Sweep, Schedule]], *_: object) -> list[Value]:
        for (work, _loops, kind), schedule in sweeps:
            nest = NestWriter(vectors, with_register_tile(work, schedule, kind), kind, large)
            writer.scope(partial(nest.write, work))
        return []

    def tile(whole: Value, _: list[Value]) -> list[Value]:
        number = whole
        for axis in loop.axes[:0:-1]:
            count = vectors.first(axis.tiles)
            outer = writer.integer("floor_divide", number, count)
            vectors.symbols[axis.number] = writer.integer("subtract", number, writer.integer("multiply", outer, count))
            number = outer
        vectors.symbols.update({axis.number: number for axis in loop.axes[:1]})
        if lasting:
            key = writer.integer("add", writer.integer("subtract", whole, vectors.symbols[loop.axes[-1].number]), 1)
            is_stale = writer.op("not_equal", writer.read(vectors.place(KEPT, 0), 1, may_change=True), key, dtype=BOOL)
            writer.loop(writer.literal(0), writer.op("cast", is_stale, dtype=INT64), None, [], partial(write, lasting))
            writer.effect(Write(vectors.place(KEPT, 0), key))
        return write(others)

    writer.assume_less(first, stop)
    writer.loop(first, stop, 1 if loop.axes else None, [], tile)
    buffers = tuple(dict.fromkeys([*loop.reads, *loop.writes]))
    return Routine(first, stop, buffers, vectors.parameters, scratch, size, writer.body)


def _outlasts_tile(sweep: Sweep, loop: TileLoop) -> bool:
    """Whether the sweep fills scratch with the same values for every tile along the last axis.

    Scratch has one writer, so such a sweep can go before all the others.
    """
    bounds = (end for one in sweep.loops for end in (one.start, one.stop))
    return (
        bool(loop.axes)
        and all(target.buffer in loop.scratch for target in sweep.work.targets)
        and {*loop.scratch, *loop.writes}.isdisjoint(load.buffer for load in sweep.work.loads)
        and not any(loop.axes[-1].number in atoms(index) for index in (*bounds, *sweep.work.indices()))
    )
