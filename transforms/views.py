"""Inverts views and gathers where it can, so that their cotangents are maps, which fuse, and not scatters."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder
from fuse.ir.index import (
    Axis,
    Index,
    Shape,
    atoms,
    compose,
    dense_strides,
    dot,
    estimate,
    is_nonnegative,
    linear_part,
    piecewise,
    positions,
    product,
    stride,
    varies,
)
from fuse.ir.ops import BOOL

_MAX_PERMUTED_AXES = 4


def axes_in(index: Sequence[Index]) -> list[int]:
    return sorted({atom.number for part in index for atom in atoms(part) if isinstance(atom, Axis)})


def on_axes(index: Sequence[Index], shape: Shape, axes: Sequence[int]) -> tuple[Shape, tuple[Index, ...]]:
    """The shape and the index with only these axes left."""
    kept = tuple(shape[axis] for axis in axes)
    at = dict(zip(axes, positions(kept)))
    return kept, compose(index, [at.get(axis, 0) for axis in range(len(shape))])


def without_broadcast(b: GraphBuilder, node: g.Node) -> tuple[g.Node, list[int]]:
    """The node without the axes along which it is known not to change, and the axes that are left."""
    at = positions(node.shape)
    axes = axes_in(node.index if isinstance(node, g.View) else at)
    return b.view(node, *on_axes(at, node.shape, axes)), axes


def stretched(b: GraphBuilder, folded: g.Node, shape: Shape, axes: Sequence[int]) -> g.Node:
    """The result of a fold over `axes`, repeated along them."""
    return b.view(folded, shape, [at for axis, at in enumerate(positions(shape)) if axis not in axes])


def along(shape: Shape, axis: int, length: Index, start: Index = 0, step: int = 1) -> tuple[Shape, list[Index]]:
    """The shape and the index of a slice of one axis."""
    sliced = (*shape[:axis], length, *shape[axis + 1 :])
    return sliced, [start + step * at if k == axis else at for k, at in enumerate(positions(sliced))]


def flipped(b: GraphBuilder, node: g.Node, axis: int) -> g.Node:
    return b.view(node, *along(node.shape, axis, node.shape[axis], node.shape[axis] - 1, -1))


def padded(b: GraphBuilder, node: g.Node, axis: int, before: Index, after: Index, fill: Any = 0) -> g.Node:
    first, last = (b.full(along(node.shape, axis, length)[0], fill, node.dtype) for length in (before, after))
    return b.concat([first, node, last], axis)


def transposed(b: GraphBuilder, node: g.Node, order: Sequence[int]) -> g.Node:
    shape = tuple(node.shape[axis] for axis in order)
    at = dict(zip(order, positions(shape)))
    return b.view(node, shape, [at[axis] for axis in range(len(shape))])


def is_one_to_one(index: Sequence[Index | None], shape: Shape) -> bool:
    """Whether no two positions are known to have the same index. A part that depends on data is None."""
    alone = [(part, axes[0]) for part in index if part is not None and len(axes := axes_in([part])) == 1]
    steps = {axis: stride(part, Axis(axis, shape[axis])) for part, axis in alone}
    return all(n == 1 or (isinstance(steps.get(axis), int) and steps[axis] != 0) for axis, n in enumerate(shape))


def inverted(b: GraphBuilder, d: g.Node, index: Sequence[Index], shape: Shape) -> g.Node | None:
    """An array of `shape` with `d` at `index` and zeros elsewhere, if that is cheap. The index uses all of d's axes."""
    return _unsliced(b, d, index, shape) or _unreshaped(b, d, index, shape)


def _unsliced(b: GraphBuilder, d: g.Node, index: Sequence[Index], shape: Shape) -> g.Node | None:
    """For transposes, flips, rolls, and slices that hold most of their source."""
    used = [axes_in([part]) for part in index]
    if (
        sorted(axis for axes in used for axis in axes) != list(range(len(d.shape)))
        or max(map(len, used), default=0) > 1
    ):
        return None
    if 2 * estimate(product(d.shape)) < estimate(product(shape)):
        return None
    inner = tuple(d.shape[axes[0]] if axes else 1 for axes in used)
    back: dict[int, Index] = {}
    starts = []
    for part, axes, length, whole, at in zip(index, used, inner, shape, positions(inner)):
        start = part
        if axes:
            axis = Axis(axes[0], length)
            step, start = linear_part(part, axis)
            shift = length - compose([part], [0] * len(d.shape))[0]
            if step in (1, -1) and not varies(start):
                back[axes[0]], start = (at, start) if step == 1 else (length - 1 - at, start - length + 1)
            elif length == whole and part == _rolled(axis.expr, shift, length):
                back[axes[0]], start = _rolled(at, length - shift, length), 0
            else:
                return None
        # A symbolic margin might be empty, which no part of a join may be.
        if not isinstance(start, int) or not isinstance(whole - length, int):
            return None
        starts.append(start)
    d = b.view(d, inner, [back[axis] for axis in range(len(d.shape))])
    for k, start in enumerate(starts):
        d = padded(b, d, k, start, shape[k] - inner[k] - start)
    return d


def _rolled(at: Index, shift: Index, length: Index) -> Index:
    return piecewise(at - shift, at - shift, at - shift + length)


def _unreshaped(b: GraphBuilder, d: g.Node, index: Sequence[Index], shape: Shape) -> g.Node | None:
    """For a reshape, with a transpose before it or after it."""
    if product(d.shape) != product(shape):
        return None
    axes = range(len(shape))
    for order in permutations(axes) if len(shape) <= _MAX_PERMUTED_AXES else [tuple(axes)]:
        strides = dense_strides(shape, order)
        address = dot(index, strides)
        steps = [stride(address, Axis(axis, length)) or 0 for axis, length in enumerate(d.shape)]
        ours = sorted(range(len(steps)), key=[-estimate(step) for step in steps].__getitem__)
        if address == dot(positions(d.shape), dense_strides(d.shape, ours)):
            packed = b.reshape(transposed(b, d, ours), tuple(shape[axis] for axis in order))
            return transposed(b, packed, [order.index(axis) for axis in axes])
    return None


def one_hot(b: GraphBuilder, d: g.Node, indices: Sequence[g.Node], shape: Shape) -> g.Node | None:
    """The cotangent of a gather that takes one element from each row, as a select over the whole source."""
    here, there = positions(d.shape), positions(shape)
    known = [b.index_of(index) for index in indices]
    sources = [known.index(at) if at != 0 and at in known else None for at in here]
    if not d.shape or any(n != 1 and (k is None or shape[k] != n) for k, n in zip(sources, d.shape)):
        return None
    back = [0 if k is None else there[k] for k in sources]
    result = b.view(d, shape, back)
    for k, index in enumerate(indices):
        if k not in sources and not is_nonnegative(1 - shape[k]):
            is_taken = b.map("equal", [b.iota(shape, there[k]), b.view(index, shape, back)], BOOL)
            result = b.map("where", [is_taken, result, b.full(shape, 0, d.dtype)])
    return result
