"""Counts the bytes that a kernel reads and writes, and those that NumPy would for the same operations."""

import math
from collections.abc import Iterable

from fuse.fusion.mutation import underlying
from fuse.ir import graph as g
from fuse.ir.index import Axis, Shape, atoms, hint
from fuse.ir.ops import DType
from fuse.ir.plan import Kernel
from fuse.ir.program import Buffer


def nbytes(dtype: DType, shape: Shape) -> int:
    """At the sizes that were traced."""
    return dtype.itemsize * math.prod(map(hint, shape))


def fused_bytes(kernel: Kernel) -> int:
    """Each loop reads an array once and writes it once; a tile's scratch stays in cache."""
    moved: dict[tuple[int, Buffer, bool], int] = {}
    for number, loop in enumerate(kernel.loops):
        for stage in loop.stages:
            for place, access in enumerate((stage.store, *stage.loads)):
                if (buffer := access.buffer) not in loop.scratch:
                    lengths = tuple(atom.stop for atom in atoms(access.address) if isinstance(atom, Axis))
                    key, whole = (number, buffer, place == 0), nbytes(buffer.dtype, buffer.shape)
                    moved[key] = min(whole, moved.get(key, 0) + nbytes(buffer.dtype, lengths))
    return sum(moved.values())


def eager_bytes(nodes: Iterable[g.Node]) -> int:
    """NumPy reads the operands and writes the result of each operation. It makes views and casts on the way."""
    total = 0
    for node in nodes:
        if isinstance(node, g.Scatter):
            total += 2 * _stored(node.args[1])
        elif node.args and not isinstance(node, g.View) and getattr(node, "op", "") not in ("cast", "copy"):
            total += nbytes(node.dtype, node.shape) + sum(map(_stored, set(node.args)))
    return total


def _stored(node: g.Node) -> int:
    return min(nbytes(part.dtype, part.shape) for part in (node, underlying(node)))
