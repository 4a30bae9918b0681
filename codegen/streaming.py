"""Decides which stores bypass the cache. They must be aligned, and should leave no cache line to plain stores."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from fuse.codegen.schedule import Schedule, can_mask, length
from fuse.codegen.vectors import Vectors
from fuse.codegen.work import Loop, Work
from fuse.codegen.writer import known_int
from fuse.ir.index import Index, is_multiple, is_nonnegative, stride, substitute
from fuse.ir.loops import Stream, Value
from fuse.ir.ops import BOOL
from fuse.ir.plan import TileLoop
from fuse.ir.program import Buffer
from fuse.ir.stage import Load
from fuse.ir.target import Target

NARROWEST_BYTES = 16

OPEN_LINES = 4
"""How many half-written cache lines a core can hold back until they are whole."""

SHORTEST_UNMASKED = 16_384

SHORTEST_PEELED = 3
"""In the target's runs. A short row cannot repay its ends, where streamed and plain stores share cache lines."""


class Streaming(NamedTuple):
    """How one run of a vector loop streams."""

    streams: Mapping[Load, Stream] = {}
    head: Value | None = None
    """How many positions must run first for the rest to be aligned."""
    narrowest: int | None = None
    """If there is one, the end of the run streams too, in ever narrower vectors down to this many lanes."""


def streaming_margins(loop: TileLoop) -> dict[Buffer, Index]:
    """For each buffer that the loop only writes, by how many bytes it is so large that it would only evict others."""
    writers, reads = Counter(stage.store.buffer for stage in loop.stages), loop.reads
    return {
        # A temporary is about to be read, so it is worth keeping in cache for as long as it fits.
        buffer: buffer.bytes - loop.streaming_bytes * (2 if buffer.home == "temporary" else 1)
        for buffer in loop.writes
        if buffer.home != "input" and buffer not in reads and writers[buffer] == 1
    }


def large_results(loop: TileLoop, vectors: Vectors) -> dict[Buffer, Value]:
    """Whether each buffer that may have such a margin has one."""
    large: dict[Buffer, Value] = {}
    for buffer, margin in streaming_margins(loop).items():
        if is_nonnegative(margin):
            large[buffer] = vectors.writer.literal(True, BOOL)
        elif not isinstance(margin, int):
            large[buffer] = vectors.writer.less(vectors.writer.literal(-1), vectors.first(margin))
    return large


def streaming(
    loop: Loop, work: Work, schedule: Schedule, wide: int, large: Mapping[Buffer, Value], vectors: Vectors
) -> Streaming:
    starts: dict[Load, Index] = {
        t: substitute(t.address, {loop.axis: loop.start}) for t in work.targets if t.buffer in large
    }
    aligned = {t: Stream(large[t.buffer], _alignment(t, start)) for t, start in starts.items()}
    in_lines = {t: stream for t, stream in aligned.items() if stream.alignment >= min(wide, _line(t))}
    dense = [t for t in starts if stride(t.address, loop.axis) == 1]
    if not dense or schedule.loops[-1].axis != schedule.vector or loop.is_inner:
        return Streaming(in_lines)
    first, count = dense[0], loop.stop - loop.start
    is_long = length(loop) * first.dtype.itemsize >= SHORTEST_PEELED * vectors.target.run_bytes
    rows = [] if schedule.copies else schedule.loops[-2:-1]
    narrowest = min(schedule.lanes, *(_alignment(t, index) for t in dense for index in (starts[t], count)))
    if len(dense) - len(in_lines) > OPEN_LINES:
        return Streaming(in_lines)
    if all(narrowest * t.dtype.itemsize >= NARROWEST_BYTES for t in dense) and (
        is_long or any(all(stride(t.address, row.axis) == count for t in dense) for row in rows)
    ):
        return Streaming({t: aligned[t] for t in dense}, narrowest=narrowest)
    # Without masks, a head and a tail are moved lane by lane, which only a far longer run repays.
    if first in in_lines or not is_long or not (can_mask(work, schedule.target) or length(loop) >= SHORTEST_UNMASKED):
        return Streaming(in_lines)
    writer, when, unit = vectors.writer, large[first.buffer], min(wide, _line(first))
    head = writer.op("bitwise_and", vectors.first(-starts[first]), writer.literal(unit - 1))
    head = head if known_int(when) else writer.op("where", when, head, writer.literal(0))
    # The head is there only when the first buffer streams, so it serves only those that stream just then.
    alike = (t for t in dense if t.dtype.itemsize == first.dtype.itemsize and large[t.buffer] is when)
    return Streaming({t: Stream(when, unit) for t in alike if is_multiple(starts[t] - starts[first], unit)}, head)


def _line(target: Load) -> int:
    return Target.line_bytes // target.dtype.itemsize


def _alignment(target: Load, index: Index) -> int:
    """The greatest power of two, up to the elements in a cache line, that divides the index."""
    return max(1 << k for k in range(_line(target).bit_length()) if is_multiple(index, 1 << k))
