"""Seeded operands: the edges of each type, and random values of every size."""

import numpy as np

from fuse.ir.ops import Array, DType


def edges(dtype: DType) -> Array:
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, 12, 100, info.bits - 1, info.bits, info.bits + 1, info.max // 2 + 1, info.max - 1]
        values = [*sizes, *(-size for size in sizes), info.max, info.min]
        return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)
    if dtype.kind == "c":
        return to_complex(*grid([_signed([0, 0.5, 1, 2, np.inf, np.nan], np.finfo(dtype).dtype)] * 2))
    info = np.finfo(dtype)
    small = [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.smallest_normal, info.eps, 0.1]
    near_one = [0.5 - info.epsneg / 2, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 2.5, 3, 6]
    large = [1 / info.eps - 0.5, 1 / info.eps + 1, info.max / 2, info.max, np.inf, np.nan]
    return _signed([*small, *near_one, *large], dtype)


def _signed(sizes: list[float], dtype: DType) -> Array:
    array = np.array(sizes, dtype)
    return np.concatenate([array, -array])


def to_complex(real: Array, imag: Array) -> Array:
    return np.stack([real, imag], axis=1).view(np.result_type(real, np.complex64)).ravel()


def grid(columns: list[Array]) -> list[Array]:
    return [column.ravel() for column in np.meshgrid(*columns)]


def random(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Half are any bits at all, and half are of everyday size."""
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if dtype.kind == "c":
        return to_complex(*(random(rng, np.finfo(dtype).dtype, count) for _ in range(2)))
    anything = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    everyday = rng.standard_normal(count) * 2.0 ** rng.integers(-3, 8, count)
    everyday = everyday.astype(dtype) if dtype.kind == "f" else everyday.astype(int).astype(dtype)
    chosen = np.where(rng.random(count) < 0.5, anything, everyday)
    # Signalling NaNs are left out: NumPy's own answers for them vary with the loop that it picks.
    return np.where(np.isnan(chosen), dtype.type(np.nan), chosen) if dtype.kind == "f" else chosen


def operands(dtypes: list[DType], count: int = 2000, seed: int = 0) -> list[Array]:
    """Every combination of edges, followed by `count` random values."""
    rng = np.random.default_rng(seed)
    columns = grid([edges(dtype)[:: 1 if len(dtypes) < 3 else -5] for dtype in dtypes])
    return [np.concatenate([column, random(rng, column.dtype, count)]) for column in columns]
