"""Lowers a tile loop to Loops: the loop over tiles, its scratch memory, and each nest in turn."""

from functools import partial

from fuse.codegen.nests import NestWriter
from fuse.codegen.registers import with_register_tile
from fuse.codegen.storage import lay_out
from fuse.codegen.streaming import large_results
from fuse.codegen.sweeps import scheduled_sweeps
from fuse.codegen.vectors import Vectors
from fuse.codegen.writer import Writer
from fuse.ir.loops import Routine, Value
from fuse.ir.ops import INT64
from fuse.ir.plan import TileLoop
from fuse.ir.target import Target


def lower(loop: TileLoop, target: Target) -> Routine:
    writer = Writer()
    vectors = Vectors(writer, target)
    first, stop = Value(INT64, 1), Value(INT64, 1)
    sweeps = list(scheduled_sweeps(loop, target))
    offsets, size = lay_out([[b for b in sweep.buffers if b in loop.scratch] for sweep, _ in sweeps], lambda b: b.bytes)
    scratch = {buffer: vectors.first(offset) for buffer, offset in offsets.items()}
    large = large_results(loop, vectors)

    def tile(number: Value, _: list[Value]) -> list[Value]:
        for axis in loop.axes[:0:-1]:
            count = vectors.first(axis.tiles)
            outer = writer.integer("floor_divide", number, count)
            vectors.symbols[axis.number] = writer.integer("subtract", number, writer.integer("multiply", outer, count))
            number = outer
        vectors.symbols.update({axis.number: number for axis in loop.axes[:1]})
        for (work, _, kind), schedule in sweeps:
            nest = NestWriter(vectors, with_register_tile(work, schedule, kind, target), kind, large)
            writer.scope(partial(nest.write, work))
        return []

    writer.assume_less(first, stop)
    writer.loop(first, stop, 1 if loop.axes else None, [], tile)
    buffers = tuple(dict.fromkeys([*loop.reads, *loop.writes]))
    return Routine(first, stop, buffers, vectors.parameters, scratch, size, writer.body)
