"""Rearranges vectors that are made of blocks, doing the same in each: lanes move cheaply only within a block."""

from collections.abc import Sequence

from fuse.codegen.writer import Writer
from fuse.ir.loops import Value


def joined(writer: Writer, blocks: Sequence[Value]) -> Value:
    while len(blocks) > 1:
        blocks = [writer.shuffle(pair, range(2 * pair[0].lanes)) for pair in zip(blocks[::2], blocks[1::2])]
    return blocks[0]


def blocks_of(writer: Writer, value: Value, side: int) -> list[Value]:
    return [writer.shuffle([value], range(start, start + side)) for start in range(0, value.lanes, side)]


def _in_each_block(writer: Writer, sources: Sequence[Value], picks: Sequence[int]) -> Value:
    """The picks count through one block of each source; -1 leaves a lane unspecified."""
    side, width = len(picks), sources[0].lanes
    starts = range(0, width, side)
    return writer.shuffle(sources, [-1 if k < 0 else k // side * width + k % side + s for s in starts for k in picks])


def picked(writer: Writer, sources: Sequence[Value], picks: Sequence[tuple[int, int]]) -> Value:
    """In each block, the `(source, lane)` picks, merging in one source at a time."""
    side = len(picks)
    first, *others = dict.fromkeys(source for source, _ in picks if source >= 0)
    result, lanes = sources[first], [lane if source == first else -1 for source, lane in picks]
    for other in others:
        lanes = [side + lane if source == other else lanes[k] for k, (source, lane) in enumerate(picks)]
        result = _in_each_block(writer, [result, sources[other]], lanes)
        lanes = [k if lane >= 0 else -1 for k, lane in enumerate(lanes)]
    return result if others else _in_each_block(writer, [result], lanes)


def transposed(writer: Writer, rows: Sequence[Value]) -> Sequence[Value]:
    """In each block, the columns of the square that the rows make."""
    side = len(rows)
    zipped = [k // 2 + k % 2 * side for k in range(2 * side)]
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[: side // 2], rows[side // 2 :])
        rows = [_in_each_block(writer, pair, half) for pair in pairs for half in (zipped[:side], zipped[side:])]
    return rows
