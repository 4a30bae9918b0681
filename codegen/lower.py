"""Lowers a tile loop to Loops: the loop over tiles, its scratch memory, and each nest in turn."""

from collections import Counter
from functools import partial

from fuse.codegen.nests import NestWriter
from fuse.codegen.registers import with_register_tile
from fuse.codegen.storage import lay_out
from fuse.codegen.sweeps import scheduled_sweeps
from fuse.codegen.vectors import Vectors
from fuse.codegen.writer import Writer
from fuse.ir.index import is_nonnegative
from fuse.ir.loops import Routine, Value
from fuse.ir.ops import BOOL, INT64
from fuse.ir.plan import TileLoop
from fuse.ir.program import Buffer
from fuse.ir.target import Target


def lower(loop: TileLoop, target: Target) -> Routine:
    writer = Writer()
    vectors = Vectors(writer, target)
    first, stop = Value(INT64, 1), Value(INT64, 1)
    sweeps = list(scheduled_sweeps(loop, target))
    offsets, size = lay_out([[b for b in sweep.buffers if b in loop.scratch] for sweep, _ in sweeps], lambda b: b.bytes)
    scratch = {buffer: vectors.first(offset) for buffer, offset in offsets.items()}
    streams = _streams(loop, vectors, target)

    def tile(number: Value, _: list[Value]) -> list[Value]:
        for axis in loop.axes[:0:-1]:
            count = vectors.first(axis.tiles)
            outer = writer.integer("floor_divide", number, count)
            vectors.symbols[axis.number] = writer.integer("subtract", number, writer.integer("multiply", outer, count))
            number = outer
        vectors.symbols.update({axis.number: number for axis in loop.axes[:1]})
        for (work, _, kind), schedule in sweeps:
            nest = NestWriter(vectors, with_register_tile(work, schedule, kind, target), kind, streams, target)
            writer.scope(partial(nest.write, work))
        return []

    writer.assume_less(first, stop)
    writer.loop(first, stop, 1 if loop.axes else None, [], tile)
    buffers = tuple(dict.fromkeys([*loop.reads, *loop.writes]))
    return Routine(first, stop, buffers, vectors.parameters, scratch, size, writer.body)


def _streams(loop: TileLoop, vectors: Vectors, target: Target) -> dict[Buffer, Value]:
    """For each buffer that the loop only writes, whether it is so large that it would only evict other data."""
    streams: dict[Buffer, Value] = {}
    writers = Counter(stage.store.buffer for stage in loop.stages)
    for buffer in loop.writes:
        # A temporary is about to be read, so it is worth keeping in cache for as long as it fits.
        excess = buffer.bytes - target.streaming_bytes * (2 if buffer.home == "temporary" else 1)
        if buffer.home != "input" and buffer not in loop.reads and writers[buffer] == 1:
            if is_nonnegative(excess):
                streams[buffer] = vectors.writer.literal(True, BOOL)
            elif not isinstance(excess, int):
                streams[buffer] = vectors.writer.less(vectors.writer.literal(-1), vectors.first(excess))
    return streams
