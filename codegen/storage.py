"""Lays buffers out in one block of memory, reusing the space of those that are dead."""

from collections.abc import Callable, Collection, Sequence

from fuse.ir.index import Index, ceil_div, estimate, is_nonnegative
from fuse.ir.program import Buffer

ALIGNMENT = 64

SEARCHED = 16
"""How many of the most recently freed spaces are tried for a buffer."""


def lay_out(
    uses: Sequence[Collection[Buffer]], size_of: Callable[[Buffer], Index]
) -> tuple[dict[Buffer, Index], Index]:
    """The offset of each buffer and the total size in bytes, given the buffers that each step in turn uses."""
    last_use = {buffer: number for number, buffers in enumerate(uses) for buffer in buffers}
    spaces: dict[Buffer, tuple[Index, Index]] = {}
    free: list[tuple[Index, Index]] = []
    end: Index = 0
    for number, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in spaces:
                # An odd number of lines keeps equal offsets in two buffers out of the same cache set.
                size = (ceil_div(size_of(buffer), 2 * ALIGNMENT) * 2 + 1) * ALIGNMENT
                fitting = [space for space in free[-SEARCHED:] if is_nonnegative(space[1] - size)]
                if fitting:
                    spaces[buffer] = min(reversed(fitting), key=lambda space: estimate(space[1]))
                    free.remove(spaces[buffer])
                else:
                    spaces[buffer], end = (end, size), end + size
        free += [spaces[buffer] for buffer in dict.fromkeys(buffers) if last_use[buffer] == number]
    return {buffer: offset for buffer, (offset, _) in spaces.items()}, end
