"""Contractions. Each is a sum over the product of two broadcast views, with the summed axes last."""

import string
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuse.ir.graph import CallSite, Node, Reduce
from fuse.ir.index import Index, counters, positions, product
from fuse.ir.ops import BOOL
from fuse.ir.target import current_target
from fuse.tracer import externs, sizes
from fuse.tracer.array import Array, computed, fresh
from fuse.tracer.call_sites import extern_sites, fold_sites, noted, reported_as, watched, watched_cast
from fuse.tracer.dispatch import call, implements
from fuse.tracer.functions.joins import stack
from fuse.tracer.functions.ufuncs import cast, widened
from fuse.tracer.functions.views import moveaxis, ravel, reshaped
from fuse.tracer.layout import miniature, order_of
from fuse.tracer.operands import as_array, as_axes, as_dtype, as_int, as_items, as_ndarray, one_or_many
from fuse.tracer.recording import attempt, builder, refuse, reject
from fuse.transforms import matrices
from fuse.transforms.views import without_broadcast

Labels = Sequence[Hashable]


class _Factor(NamedTuple):
    node: Node
    labels: Labels


def _arranged(factor: _Factor, labels: Labels, lengths: dict[Hashable, Index]) -> Node:
    """The factor with an axis for each label, in this order."""
    shape = tuple(lengths[label] for label in labels)
    at = dict(zip(labels, positions(shape)))
    return builder().view(factor.node, shape, [at[label] for label in factor.labels])


def _by_blas(
    factors: Sequence[_Factor], kept: Labels, lengths: dict[Hashable, Index], sites: Sequence[CallSite]
) -> Node | None:
    """The contraction as a stack of matrix products that NumPy runs, if they are large enough to gain by that."""
    (first, left), (_, right) = factors
    batch = [label for label in kept if label in left and label in right]
    rows, columns = ([label for label in kept if label in own and label not in batch] for own in (left, right))
    depth = [label for label in dict.fromkeys([*left, *right]) if label not in kept]
    m, n, k = (product(lengths[label] for label in group) for group in (rows, columns, depth))
    is_plain = first.dtype.char in "fdFD" and all(label in left and label in right for label in depth)
    tests = (
        [(k * n, size), (k, side), (n, side), (m, count)]
        for count, side, size in current_target().blas_thresholds(first.dtype)
    )
    if not is_plain or not any(all(sizes.at_least(*test) for test in some) for some in tests):
        return None
    stack = tuple(lengths[label] for label in batch)
    a = builder().reshape(_arranged(factors[0], [*batch, *rows, *depth], lengths), (*stack, m, k))
    b = builder().reshape(_arranged(factors[1], [*batch, *depth, *columns], lengths), (*stack, k, n))
    result = matrices.matmul(builder(), a, b)
    result.args[0].sites.extend(sites)
    noted(result.args[0])
    labels = [*batch, *rows, *columns]
    return _arranged(_Factor(builder().reshape(result, tuple(map(lengths.__getitem__, labels))), labels), kept, lengths)


def by_blas_if_large(node: Node) -> Node:
    """The node, or BLAS's version of it if it is a contraction that a transformation has made large."""
    if not matrices.is_contraction(node) or any(map(counters, node.args[0].shape)):
        return node
    assert isinstance(node, Reduce)
    (terms,) = node.args
    factors = [_Factor(*without_broadcast(builder(), factor)) for factor in terms.args]
    kept = [axis for axis in range(len(terms.shape)) if axis not in node.axes]
    lengths: dict[Hashable, Index] = dict(enumerate(terms.shape))
    is_spanned = all(n == 1 or any(axis in f.labels for f in factors) for axis, n in lengths.items())
    wanted = [axis for axis in kept if lengths[axis] != 1]
    large = _by_blas(factors, wanted, lengths, node.sites) if is_spanned else None
    return builder().reshape(large, node.shape) if large else node


def _contract(factors: Sequence[_Factor], kept: Labels, lengths: dict[Hashable, Index]) -> _Factor:
    labels = list(dict.fromkeys([*kept, *(label for factor in factors for label in factor.labels)]))
    if len(factors) == 2 and (large := _by_blas(factors, kept, lengths, extern_sites())):
        return _Factor(large, kept)
    views = [_arranged(factor, labels, lengths) for factor in factors]
    multiply, add = ("bitwise_and", "bitwise_or") if views[0].dtype == BOOL else ("multiply", "dot")
    node = watched(multiply, views) if len(views) == 2 else views[0]
    if len(labels) > len(kept):
        combiner, axes = add if len(views) == 2 or add != "dot" else "add", range(len(kept), len(labels))
        node = noted(builder().reduce(combiner, node, axes, fold_sites("add", node.dtype, "dot")))
    elif len(views) == 2 and node.dtype.kind in "fc":
        node = builder().map("add", [node, builder().full(node.shape, 0, node.dtype)])  # As any sum, it is never -0.
    return _Factor(node, kept)


def contraction(operands: Sequence[Array], labels: Sequence[Labels], kept: Labels, example: Any) -> Array:
    """The einsum with these labels, typed and laid out like NumPy's `example`. Axes of length 1 stretch."""
    dtype = as_dtype(example.dtype)
    lengths: dict[Hashable, Index] = {}
    for a, its in zip(operands, labels):
        for label, length in zip(its, a.shape):
            (lengths[label],) = sizes.broadcast_shapes([(lengths.get(label, 1),), (length,)])
    factors = [_Factor(builder().cast(cast(a, dtype).node, widened(dtype)), its) for a, its in zip(operands, labels)]
    while len(factors) > 2:
        needed = {*kept, *(label for factor in factors[2:] for label in factor.labels)}
        shared = [label for label in dict.fromkeys([*factors[0].labels, *factors[1].labels]) if label in needed]
        factors[:2] = [_contract(factors[:2], shared, lengths)]
    return computed(watched_cast(_contract(factors, kept, lengths).node, dtype), order_of(example))


def _batch(count: int) -> list[Hashable]:
    """Labels for leading axes, which line up from the right."""
    return list(range(-count, 0))


def _generalised(ufunc: Any, a: Array, b: Array, first: str, second: str) -> Array:
    """A ufunc whose operands end in axes with these labels, and which sums over `k`."""
    example = attempt(ufunc, miniature(a), miniature(b))
    batches = [_batch(a.ndim - len(first)), _batch(b.ndim - len(second))]
    labels = [[*batches[0], *first], [*batches[1], *second]]
    with reported_as(ufunc.__name__):
        return contraction([a, b], labels, [*max(batches, key=len), *(first + second).replace("k", "")], example)


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    a, b = as_array(x1), as_array(x2)
    return _generalised(np.matmul, a, b, "ik"[-a.ndim :], "kj"[: b.ndim])


def _conjugated(x: Any) -> Any:
    return call(np.conjugate, x) if as_array(x).dtype.kind == "c" else as_array(x)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Array:
    return _generalised(np.vecdot, moveaxis(_conjugated(x1), axis, -1), moveaxis(x2, axis, -1), "k", "k")


implements(np.matvec)(lambda a, b, /: _generalised(np.matvec, as_array(a), as_array(b), "ik", "k"))
implements(np.vecmat)(lambda a, b, /: _generalised(np.vecmat, _conjugated(a), as_array(b), "k", "kj"))


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    pair = as_items(axes) if isinstance(axes, list | tuple) else [range(-as_int(axes), 0), range(as_int(axes))]
    if len(pair) != 2:
        refuse("tensordot needs the axes of two arrays")
    left, right = as_axes(one_or_many(pair[0]), a.ndim), as_axes(one_or_many(pair[1]), b.ndim)
    if not left:
        refuse("contracts over no axes, where the sign of a zero depends on NumPy's route to BLAS")
    if not sizes.same_shape(tuple(a.shape[k] for k in left), tuple(b.shape[k] for k in right)):
        reject(f"shapes {sizes.show(a.shape)} and {sizes.show(b.shape)} are not aligned")
    partner = dict(zip(right, left))
    labels = [list(range(a.ndim)), [partner.get(k, a.ndim + k) for k in range(b.ndim)]]
    kept = [label for label in labels[0] + labels[1] if label not in left]
    example = np.empty((0,) * len(kept), np.result_type(a.dtype, b.dtype))
    with reported_as("dot"):
        return fresh(contraction([a, b], labels, kept, example).node)


def _summed_over(a: Array, b: Array, axis: int) -> Any:
    if not a.shape or not b.shape:
        refuse("takes a dot product with a scalar")
    return computed(tensordot(a, b, (-1, max(axis, -b.ndim))).node)


@implements(np.dot, method="dot")
def dot(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    with reported_as("dot"):
        return computed(matmul(a, b).node) if a.ndim == b.ndim == 2 else _summed_over(a, b, -2)


implements(np.inner)(lambda a, b, /: _summed_over(as_array(a), as_array(b), -1))
implements(np.outer)(lambda a, b: ravel(a)[:, None] * ravel(b)[None, :])


@implements(np.vdot)
def vdot(x1: Any, x2: Any, /) -> Any:
    a, b = _conjugated(x1), as_array(x2)
    with reported_as(None):
        # Axes that are not flattened can share tiles with their neighbours.
        return computed(tensordot(a, b, a.ndim).node) if a.shape and a.shape == b.shape else dot(ravel(a), ravel(b))


def _subscripts(text: str, ndim: int) -> list[Hashable]:
    before, dots, after = text.partition("...")
    return [*before, *_batch(ndim - len(before + after) if dots else 0), *after]


@implements(np.einsum)
def einsum(subscripts: Any, /, *operands: Any, optimize: Any = False) -> Any:
    if type(subscripts) is not str:
        refuse("calls einsum with lists of labels")
    arrays = [as_ndarray(operand) for operand in operands]
    example = attempt(np.einsum, subscripts, *map(miniature, arrays), optimize=optimize)
    terms, arrow, output = subscripts.replace(" ", "").partition("->")
    labels = [_subscripts(term, a.ndim) for term, a in zip(terms.split(","), arrays)]
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in string.ascii_letters if terms.count(letter) == 1))
    with reported_as("matmul" if optimize is not False and len(arrays) > 1 else None):
        result = contraction(arrays, labels, _subscripts(output, example.ndim), example)
    if len(arrays) == 1 and result.ndim == len(set(labels[0])):
        refuse("takes a view with einsum")
    if optimize is not False and len(arrays) > 1:
        # The optimiser's path, and so its result's layout and type, depend on sizes.
        if not example.flags.c_contiguous or len(arrays) > 2 or len({a.dtype for a in arrays}) > 1:
            return externs.call(np.einsum, subscripts, *arrays, optimize=optimize)
        result.scalar = isinstance(example, np.generic)
        result.writeable = not result.scalar
    return result


@implements(np.cross, np.linalg.cross)
def cross(a: Any, b: Any, /, *, axis: Any = -1) -> Array:
    u, v = moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    if u.shape[-1] != 3 or v.shape[-1] != 3:
        refuse("takes a cross product in other than three dimensions")
    parts = [u[..., j] * v[..., k] - u[..., k] * v[..., j] for j, k in [(1, 2), (2, 0), (0, 1)]]
    return moveaxis(fresh(stack(parts, -1).node), -1, axis)


@implements(np.kron)
def kron(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    if a.ndim != b.ndim or not a.shape:
        refuse("takes a Kronecker product of arrays of different ranks")
    spread = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * a.ndim]
    return reshaped(spread, tuple(m * n for m, n in zip(a.shape, b.shape)))
