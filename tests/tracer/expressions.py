"""Uses of NumPy that must be traced, by family. `x` and `y` are alike and have three axes; `k` holds indices."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def stored(target, key, value):
    target[key] = value
    return target


def updated(target, key, ufunc, value):
    part = target[key]
    target[key] = ufunc(part, value, out=part)
    return target


def after(function, target, *args, **kwargs):
    function(target, *args, **kwargs)
    return target


FAMILIES = {
    "operators": [
        lambda x, y, k: (x + y, x * 2, 2.5 - x, x / y, x // y, x % 3, -x, +x, abs(x), divmod(x, y)),
        lambda x, y, k: (
            x < y,
            x >= 1,
            x == 0.5,
            x != 2,
            x[0] + y,
            x[:, :1] * y[:1],
            np.add(x, [1]),
            x + np.float32(2),
        ),
        lambda x, y, k: (x**2, x**1, x**0, x**2.0, abs(x) ** 0.5, x**-1.0, 2.0**x, np.power(x, 2), x.max() ** 2),
        lambda x, y, k: (x[0, 0, 0] * 2, x[0, 0, 0] + y, x[0, 0, 0] / y[0, 0, 0], x[0, 0, 0, ...] + 1, np.add(1, 2.0)),
    ],
    "ufunc formulas": [
        lambda x, y, k: (np.square(x), np.logical_and(x, y), np.logical_or(x, 0), np.logical_not(x)),
        lambda x, y, k: (np.fabs(x), np.deg2rad(x), np.degrees(x), np.heaviside(x, y), np.modf(x), np.frexp(x)),
        lambda x, y, k: (np.float_power(x, 2), np.reciprocal(x), np.ldexp(x, 3), np.lcm(k, k[::-1] - 2)),
        lambda x, y, k: (np.add(x, y, dtype=np.float64), np.add(x, y, order="F"), np.multiply.outer(x[0], k)),
        lambda x, y, k: (np.add(x, y, out=x.copy(), where=x > y), np.sqrt(x, np.empty(x.shape)), np.sin(2)),
    ],
    "elementwise": [
        lambda x, y, k: (np.where(x > y, x, 0), np.where(x, 1.5, y[0]), np.select([x > 1, y > 1], [x, 2], y)),
        lambda x, y, k: (np.clip(x, 0, 1), x.clip(y[0], 2.5), np.clip(x, None, y), x.clip(min=1), np.clip(x, 1, 1000)),
        lambda x, y, k: (np.round(x), x.round(1), np.round(x * 10, -1), np.fix(x)),
        lambda x, y, k: (np.nan_to_num(x / y), np.nan_to_num(x / y, nan=1, posinf=2), np.isposinf(x / y)),
        lambda x, y, k: (np.isclose(x, y), np.isclose(x, 1, atol=2), np.isclose(x / y, x / y, equal_nan=True)),
        lambda x, y, k: (np.angle(x), np.angle(x + 1j * y, deg=True), x.real, x.imag, x.conj(), (x * 1j).imag),
        lambda x, y, k: (np.polyval([1, 2.5, 3], x), np.polyval(y[0, 0], x), np.sinc(x)),
    ],
    "creation": [
        lambda x, y, k: (np.zeros(x.shape, x.dtype), np.ones(3, "i2"), np.full((2, 3), 2.5, order="F"), np.zeros(())),
        lambda x, y, k: (np.zeros_like(x), np.ones_like(x, bool), np.full_like(x, 2.5), np.full(x.shape, y[0, 0])),
        lambda x, y, k: (
            np.arange(len(x)),
            np.arange(x.size, 2, -3),
            np.arange(1, 3, 0.3),
            np.arange(2, 9, dtype="f4"),
        ),
        lambda x, y, k: (np.linspace(0, 1, 7), np.linspace(-1, 2.5, x.size + 2, endpoint=False, retstep=True)),
        lambda x, y, k: (np.eye(len(x)), np.eye(3, 4, 1, int), np.identity(2), np.tri(3, k=-1), np.indices(x.shape)),
        lambda x, y, k: (np.tril(x), np.triu(x, 1), np.diag(x[0, 0], -1), np.diag(x[0]), np.meshgrid(k, x[0, 0])),
        lambda x, y, k: (
            np.array(x),
            np.asarray(x),
            np.asarray(x, "c16"),
            np.ascontiguousarray(x),
            np.copy(x),
            x.copy(),
        ),
        lambda x, y, k: (np.array([x[0, 0, 0], 1]), np.array([x, y]), np.array([[1, 2.5], (x.max(), True)], "c8")),
        lambda x, y, k: (x.astype("c8"), x.astype(x.dtype, copy=False), np.complex64(x.max()), x.dtype.type(1)),
        lambda x, y, k: (np.asfortranarray(x), np.array(x, ndmin=5), np.hanning(5), np.triu_indices(3, 1)),
    ],
    "grids": [
        lambda x, y, k: (np.mgrid[: len(x), 1:7:2], np.ogrid[-1:1:7j, 0:2:0.3], np.mgrid[0:1:5j], np.ogrid[0.5:3]),
        lambda x, y, k: (np.r_[0, x[0, 0], 2.5], np.r_[x, y], np.c_[x[0], y[0, :, 0]], np.c_[x, y], x[np.s_[1:, 0]]),
    ],
    "views": [
        lambda x, y, k: (x[0], x[-1, 1:], x[::-1, ..., ::2], x[:, None, -3:9], x[5:1:-2], x[3:1], x[...], x[0, 0, -1]),
        lambda x, y, k: (x.T, x.transpose(1, 0, 2), x.mT, np.swapaxes(x, 0, 1), np.moveaxis(x, 0, -1), (x * 2).T),
        lambda x, y, k: (x.reshape(-1), x.reshape(len(x), -1), x.reshape(-1, x.shape[2]), x.reshape(-1, order="F")),
        lambda x, y, k: (
            x.ravel(),
            x.ravel("F"),
            x.ravel("K"),
            x.flatten(),
            (x * 2).reshape(-1, 1),
            x[::2].reshape(-1),
        ),
        lambda x, y, k: (x[:1].squeeze(0), x[:, :1].squeeze(), np.expand_dims(x, (0, -1)), np.atleast_3d(x[0, 0])),
        lambda x, y, k: (np.broadcast_to(x[0, 0], x.shape), np.broadcast_to(x, (2, *x.shape)) * 2, np.atleast_2d(k)),
        lambda x, y, k: (np.flip(x), np.flip(x, 1), np.flipud(x), np.rot90(x), np.rot90(x, 2), np.rot90(x, -1, (1, 2))),
        lambda x, y, k: (x.diagonal(), np.diagonal(x, 1, 2, 0), np.trace(x), sliding_window_view(x, 2, 1) * 2),
        lambda x, y, k: (x.shape, x.size, x.ndim, x.nbytes, len(x), x.dtype, list(x[:2]), [*reversed(x[:2, 0, 0])]),
    ],
    "joins": [
        lambda x, y, k: (np.concatenate([x, y]), np.concatenate((x, y[:, :1] * 1.5), 1), np.concatenate([x, k], None)),
        lambda x, y, k: (
            np.stack([x, y]),
            np.stack([x, y], -1),
            np.hstack([x, y]),
            np.vstack([k, k]),
            np.dstack([k, k]),
        ),
        lambda x, y, k: (np.column_stack([k, k]), np.append(x, 1), np.hstack([1.5, k]), np.stack([x[0]] * 10, 1)),
        lambda x, y, k: (np.split(x, [1, 2], 1), np.array_split(x, 3, -1), np.split(np.hstack([x, y]), 2, 1)),
        lambda x, y, k: (
            np.roll(x, 1),
            np.roll(x, -1, 0),
            np.roll(x, (1, 23), (1, 2)),
            np.repeat(x, 2, 1),
            x.repeat(3),
        ),
        lambda x, y, k: (np.tile(x, 2), np.tile(k, (2, 3)), np.tile(x, 1), np.pad(x, 1), np.unstack(x[:2])),
        lambda x, y, k: [np.pad(x[0], ((1, 0), (1, 1)), mode) for mode in ("edge", "wrap", "reflect", "symmetric")],
        lambda x, y, k: (np.pad(x[0], (1, 2), constant_values=((1, 0), (0, 1))), np.pad(k, [0, 30], "edge")),
    ],
    "reductions": [
        lambda x, y, k: (x.sum(), x.sum(0), x.sum((0, 2), keepdims=True), x[:2].prod(0), x.sum(1, "c16"), x.sum(())),
        lambda x, y, k: (x.max(), x.min(1), np.amax(x, -1, keepdims=True), x.any(0), np.all(x), np.count_nonzero(x, 1)),
        lambda x, y, k: (x.sum(1, where=y > 0), x.max(0, where=y > 0, initial=1), np.ptp(x, 0), np.add.reduce(x)),
        lambda x, y, k: (
            x.argmax(),
            x.argmin(1),
            np.argmax(x, 0, keepdims=True),
            np.nanmax(x, 1),
            np.nansum(x / y > 0),
        ),
        lambda x, y, k: (
            x.cumsum(),
            np.cumsum(x, 1),
            x[:2].cumprod(0),
            np.maximum.accumulate(x, 2),
            np.nancumsum(x, 0),
        ),
        lambda x, y, k: (np.subtract.accumulate(x), np.subtract.reduce(x, 1), np.logical_xor.reduce(x, 2)),
    ],
    "statistics": [
        lambda x, y, k: (x.mean(), x.mean(1), x.var(0), x.std((1, 2), ddof=1, keepdims=True), x.var()),
        lambda x, y, k: (
            x.mean(1, where=y > 0),
            x.var(where=y > 0),
            np.average(x, 1),
            np.average(x, 2, abs(y[0, 0]) + 1),
        ),
        lambda x, y, k: [f(np.where(y > 3, np.nan, x), 1) for f in (np.nanmean, np.nanvar, np.nanstd, np.nansum)],
        lambda x, y, k: [np.linalg.norm(x), *(np.linalg.norm(x, order, 1) for order in (None, 0, 1, 3, np.inf))],
        lambda x, y, k: (np.diff(x), np.diff(x, 2, 0), np.diff(x, prepend=0), np.trapezoid(x, dx=0.5, axis=1)),
        lambda x, y, k: (np.gradient(x), np.gradient(x, 0.5, axis=1), np.trapezoid(x, y[0, 0])),
        lambda x, y, k: [
            f(x.ravel(), y[0, 0, :2], m) for f in (np.convolve, np.correlate) for m in ("full", "same", "valid")
        ],
    ],
    "products": [
        lambda x, y, k: (x @ y.mT, x[0] @ y[0, 0], x[0, :, 0] @ y, x[0, 0] @ y[0, 0], x[:, None] @ y.mT),
        lambda x, y, k: (np.dot(x[0], y[0].T), x.dot(y[0, 0]), np.dot(x, y.mT), np.inner(x, y[0]), np.vdot(x, y)),
        lambda x, y, k: (
            np.tensordot(x, y, ([0, 2], [0, 2])),
            np.tensordot(x, y, 3),
            np.vecdot(x, y),
            np.outer(x[0], k),
        ),
        lambda x, y, k: (np.einsum("bij,bkj->bik", x, y), np.einsum("...j,...j", x, y), np.einsum("ijk->j", x)),
        lambda x, y, k: (np.einsum("ab,cb,cd", x[0], y[0], x[0]), np.einsum("ii", x[0] @ y[0].T), np.kron(x[0], y[0])),
        lambda x, y, k: (np.cross(x[..., [0, 1, 0]], y[..., [1, 0, 0]]), np.einsum("ijk,ijk->i", x, y, optimize=True)),
    ],
    "gathers": [
        lambda x, y, k: (x[k], x[:, k], x[..., k], x[k, k], x[k, :, k], x[0, :, k], x[k[:, None], k], x[[0, -1]]),
        lambda x, y, k: (x[None, k, ..., k, k], x[:, k, ..., k], x[k, None, k], x[k, 0, 1], x[np.ix_(k, k)], x[True]),
        lambda x, y, k: (x[k[0]] * 2, x[k[0], k[1], 0], x[np.arange(len(x)), 0], x[:2][np.array([True, False])]),
        lambda x, y, k: (np.take(x, k), x.take(k, 1), x.take(k * 9, 2, mode="wrap"), x.take(k * 9, mode="clip")),
        lambda x, y, k: (np.take_along_axis(x, y.argsort(1, "stable"), 1), np.bincount(abs(k), minlength=4)),
        lambda x, y, k: (
            x[y > 0].sum(),
            (x[y > 0] * y[y > 0]).mean(),
            x[y[:, 0, 0] != 9].max(),
            x[y[..., 0] > 0].sum(0),
        ),
    ],
    "stores": [
        lambda x, y, k: (
            stored(x.copy(), 0, 1),
            stored(x * 1, (..., slice(1, None)), y[..., :-1]),
            stored(x + y, ..., 2.5),
        ),
        lambda x, y, k: (
            stored(x.copy(), k, y[0]),
            stored(x.copy().T[::-1], (k, 0), 1),
            stored(x.copy(), (0, 0, k), k > 0),
        ),
        lambda x, y, k: (
            stored(x.copy(), y > 0, 1),
            stored(x.copy(), y > 0, y[y > 0]),
            stored(x * 1, y[..., 0] > 0, y[0, 0]),
        ),
        lambda x, y, k: (
            updated(x.copy(), k, np.add, y[0]),
            updated(x.copy(), (0, slice(1, None)), np.multiply, y[0, 1:]),
        ),
        lambda x, y, k: (after(np.add.at, x.copy(), k, y[0]), after(np.maximum.at, x.copy(), (k, k), y[0, 0])),
        lambda x, y, k: (after(np.copyto, x.copy(), y[0], where=y > 0), after(np.fill_diagonal, x[0].copy(), 1)),
        lambda x, y, k: (
            stored((x + 1j).imag, 0, 2),
            stored(x.copy().reshape(-1), slice(1, None, 3), 1),
            np.max(x, 0, out=y[0].copy()),
        ),
    ],
    "externs": [
        lambda x, y, k: (np.sort(x * 2, 1) + 1, np.argsort(x, kind="stable"), np.median(x, 0), np.median(x)),
        lambda x, y, k: (np.fft.fft(x) * 2, np.fft.rfft(x.real, axis=0), np.fft.fftshift(x), np.fft.ifftshift(x, 1)),
        lambda x, y, k: (
            np.interp(x, [0, 1, 2], [3, 1, 2.5]),
            np.searchsorted(np.sort(k), x),
            np.quantile(x * 1.0, [0.25, 1]),
        ),
        lambda x, y, k: (
            np.linalg.solve(np.eye(2) * 99 + x[0, :2, :2], y[0, :2]),
            np.linalg.slogdet(x[:, :2, :2] + np.eye(2) * 99),
        ),
    ],
    "python numbers": [
        lambda x, y, k: (
            float(x.max()) * 2 + 1,
            x * math.sqrt(abs(x).max()),
            x / math.sqrt(len(x)),
            (x * 1.0).max().item(),
        ),
        lambda x, y, k: (
            x.reshape(int(np.prod(x.shape)), 1) * 2,
            int(np.ceil(len(x) / 2)),
            np.finfo(np.float32).eps * x,
        ),
    ],
}
