"""The derivatives of a determinant, of any order, for stacks of matrices that may be singular."""

import numpy as np

from fuse.ir.ops import Array


def cofactors(a: Array, *directions: Array) -> Array:
    """The gradient of `det(a)`, differentiated once more along each of the directions."""
    result = np.full(a.shape, np.nan, a.dtype)
    is_left = np.asarray(np.isfinite([a, *directions]).all((0, -2, -1)))
    if not directions:
        det = np.asarray(np.linalg.det(a))
        is_regular = is_left & (abs(det) >= np.finfo(a.dtype).tiny)
        result[is_regular] = det[is_regular][:, None, None] * np.linalg.inv(a[is_regular]).mT
        is_left &= ~np.isfinite(result).all((-2, -1))
    if is_left.any():
        left = [m[is_left].astype(float) for m in (a, *directions)]
        # Scales that suit the matrix could leave a direction badly scaled.
        result[is_left] = _without_inverse(*left).real if directions else _equilibrated(*left)
    return result


def _equilibrated(a: Array) -> Array:
    """The SVD's error is relative to the largest element, so powers of two first bring each row and column near 1."""
    exponents = np.where(a == 0, -np.inf, np.frexp(a)[1])
    rows = _largest(exponents, -1)
    columns = _largest(exponents - rows, -2)
    total = rows.sum(-2, keepdims=True) + columns.sum(-1, keepdims=True)
    return np.asarray(np.ldexp(_without_inverse(np.ldexp(a, -rows - columns)), total - rows - columns))


def _largest(exponents: Array, axis: int) -> Array:
    """A line of zeros counts as the smallest line, so that it magnifies no rounding error."""
    largest = exponents.max(axis, keepdims=True)
    is_zero = np.isinf(largest)
    smallest = largest.min((-2, -1), keepdims=True, where=~is_zero, initial=0)
    return np.asarray(np.where(is_zero, smallest, largest), np.intc)


def _without_inverse(a: Array, *directions: Array) -> Array:
    """The SVD makes the matrix diagonal, and there each minor is a product of singular values."""
    if len(directions) > 1:
        return _on_circle(a, *directions)
    u, values, vh = np.linalg.svd(a)
    eye = np.eye(a.shape[-1], dtype=bool)
    others = np.where(eye, 1, values[:, None, :])
    if directions:
        turned = u.conj().mT @ directions[0] @ vh.conj().mT
        minors = np.where(eye, 0, _products_of_others(others))
        core = np.where(eye, minors @ turned.diagonal(0, 1, 2)[:, :, None], -minors * turned.mT)
    else:
        core = np.where(eye, others.prod(-1, keepdims=True), 0)
    result: Array = np.linalg.det(u @ vh)[:, None, None] * (u.conj() @ core @ vh.conj())
    return result


def _products_of_others(x: Array) -> Array:
    before, after = (np.insert(terms[..., :-1], 0, 1, -1).cumprod(-1) for terms in (x, x[..., ::-1]))
    return np.asarray(before * after[..., ::-1])


def _on_circle(a: Array, direction: Array, *rest: Array) -> Array:
    """Cauchy's formula, which n points make exact for a polynomial of degree below n."""
    n = a.shape[-1]
    size, length = (abs(m).max((1, 2), keepdims=True) for m in (a, direction))
    radius = np.where(size, size, 1) / np.where(length, n * length, 1)
    steps = [radius * np.exp(2j * np.pi * k / n) for k in range(n)]
    return np.asarray(sum(_without_inverse(a + step * direction, *rest) / step for step in steps) / n)
