"""The table of cases, with the variations that matter in each family."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.sweep.case import DTYPES, FALLBACK, LAYOUTS, SIZES, STYLES, Case, Shape

# Operands: matrices x, y, z and mask; t, shaped like x.T; row and column; vectors v and w; the 3-D cube;
# indices i into v, bins below 100, picks of rows and labels of columns. Cases are separated by " ;; " or a new line.
FLOAT_FAMILIES = {
    "reduction": """
        cube.sum(axis=1) ;; cube.max(axis=(0, 2)) ;; x.std(axis=0) ;; x.var(axis=1) ;; x.mean() ;; np.ptp(x, axis=1)
        (x > 0.95).any() ;; (x > 0.5).any() ;; (x > 0).all(axis=0) ;; np.nanmean(x, axis=0)""",
    "view": """
        x.T ;; x.T.copy() ;; x + t.T ;; x.copy() ;; x[::-1] + y ;; x[:, ::-1].copy() ;; v[::-1] * w ;; v[::2] + v[1::2]
        x[::3, ::3].copy() ;; x.T.ravel() ;; cube.transpose(2, 0, 1).copy() ;; x * row + column""",
    "join": """
        np.concatenate([x, y]) ;; np.concatenate([x, y], axis=1) ;; np.stack([x, y]) ;; np.stack([v, w], axis=-1)
        np.roll(v, 5) ;; np.roll(x, 1, axis=0) ;; np.roll(x, 1, axis=1) ;; np.pad(x, 1) ;; np.pad(x, 2, mode='edge')
        np.pad(x, 2, mode='reflect') ;; np.repeat(v, 3) ;; np.repeat(x, 2, axis=0) ;; np.tile(x, (1, 2))""",
    "gather": """
        v[i] ;; np.take(v, bins) ;; x[picks] ;; x[:, labels] ;; x[np.arange(len(x)), labels] ;; v[i] * w + 1
        np.take_along_axis(x, labels[:, None], axis=1)""",
    "scatter": """
        np.add.at(v, i, w) ;; np.maximum.at(v, bins, w) ;; v[i] = w
        np.bincount(bins, minlength=100) ;; np.bincount(bins, v, minlength=100)""",
    "mask": """
        np.where(mask, x, y) ;; np.where(x > 0.5, x, 0) ;; x[mask].sum() ;; x[mask] = 0 ;; x[mask] += 1
        np.copyto(x, y, where=mask) ;; x.sum(where=mask)""",
    "store": """
        x[:] = y ;; x[:] = 0 ;; x[1:-1, 1:-1] = y[2:, 2:] ;; x[:, 0] = 1 ;; x[:, ::2] = y[:, ::2] ;; x += y ;; x += row
        x -= 0.01 * y ;; v[1:] = v[:-1] ;; np.multiply(y, z, out=x) ;; x[1:-1] = (x[2:] + x[:-2]) / 2""",
    "everyday": """
        np.clip(x, 0.3, 0.6) ;; np.round(x, 2) ;; x**2 ;; x**3 ;; x**-1.5 ;; 1 / (1 + np.exp(-x)) ;; np.diff(v)
        np.diff(x, axis=0) ;; np.gradient(v) ;; np.trapezoid(v) ;; np.linalg.norm(v) ;; np.linalg.norm(x, axis=1)
        np.nan_to_num(x) ;; np.isclose(x, y) ;; np.polyval([1.0, 2.0, 3.0], v) ;; np.average(v, weights=w) ;; np.tril(x)
        np.select([x < 0.3, x < 0.6], [x, y]) ;; np.zeros_like(x) ;; np.ones_like(x) ;; v + np.linspace(0, 1, len(v))
        np.sinc(x) ;; np.trace(x) ;; np.ldexp(v, bins) ;; (x * 255).astype(np.uint8) ;; x.astype(np.float16)
        (x * 255).astype(np.uint32)""",
    FALLBACK: "np.bincount(bins) ;; np.bincount(bins, v) ;; x[mask]",
    "extern": """
        np.sort(v) ;; np.sort(x * y, axis=1) + 1 ;; np.argsort(x, axis=1) ;; x - np.median(x, axis=0)
        np.count_nonzero(mask) ;; mask.argmax() ;; mask.argmax(axis=1)""",
}
# Those whose loops depend most on the width and the layout.
SHAPE_SENSITIVE = (
    "x * y + z ;; np.exp(x) * row ;; x.sum(axis=0) ;; x.sum(axis=1) ;; x.argmax(axis=1) ;; x.cumsum(axis=1)"
)


def all_cases() -> list[Case]:
    return [*_ufuncs(), *_folds(), *_families(), *_variations(), *_products()]


def _cases(family: str, codes: str, dtypes: str, sizes: Sequence[str] = tuple(SIZES), **more: Any) -> Iterator[Case]:
    lines = [code.strip() for line in codes.strip().splitlines() for code in line.split(";;")]
    return (Case(family, *choice, **more) for choice in itertools.product(lines, dtypes.split(), sizes))


def _ufuncs() -> Iterator[Case]:
    ufuncs = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}
    for name, ufunc in sorted(ufuncs.items()):
        loops = {loop.partition("->")[0] for loop in ufunc.types}
        dtypes = [dtype for dtype, code in DTYPES.items() if np.dtype(code).char * ufunc.nin in loops]
        call = f"np.{name}({{}}{' + 1' * (name == 'arccosh')}{', y' * (ufunc.nin - 1)})"
        yield from _cases("ufunc", call.format("x"), " ".join(dtypes), ["large"])
        # A small call costs much the same for every dtype, so one stands for all, as it does in a chain.
        typical = next((dtype for dtype in ("f32", "i32") if dtype in dtypes), "")
        yield from _cases("ufunc", call.format("x"), typical, ["small"])
        yield from _cases("chain", call.format("np.maximum(x, z)") + "[0]" * (ufunc.nout > 1) + " * z", typical)
    yield from _cases("ufunc", "x / y ;; x // 3 ;; x % 3 ;; x.astype(np.float32)", "u8 i32 i64")
    yield from _cases("chain", "x * y + z", " ".join(DTYPES))


def _folds() -> Iterator[Case]:
    for axis in (None, 0, 1):
        yield from _cases("reduction", f"x.sum(axis={axis})", "bool u8 i64 f32 f64 c64")
        yield from _cases("reduction", f"x.max(axis={axis})", "u8 i32 f16 f32 f64")
        yield from _cases("arg-reduction", f"x.argmax(axis={axis})", "bool " * (axis == 0) + "i32 f32")
        yield from _cases("arg-reduction", f"x.argmin(axis={axis})", "f64")
        yield from _cases("scan", f"x.cumsum(axis={axis})", "i64 f32 f64")
    for axis in (0, 1):
        yield from _cases("reduction", f"(x + 0.53).prod(axis={axis})", "f64")
        yield from _cases("scan", f"(x + 0.53).cumprod(axis={axis}) ;; np.maximum.accumulate(x, axis={axis})", "f64")


def _families() -> Iterator[Case]:
    for family, codes in FLOAT_FAMILIES.items():
        yield from _cases(family, codes, "f64")
    yield from _cases("view", "x.T.copy() ;; x + t.T ;; x[:, ::-1].copy()", "bool u8 f32")


def _variations() -> Iterator[Case]:
    for width in (7, 33, 1001):
        yield from _cases("width", SHAPE_SENSITIVE, "f32", width=width)
    short = "x.sum(axis=1) ;; x.argmax(axis=0) ;; x.cumsum(axis=1) ;; x.T.copy() ;; np.concatenate([x, y], axis=1)"
    for width in (3, 10):
        yield from _cases("width", short, "bool u8 f32", ["large"], width=width)
    yield from _cases("width", "np.exp(x).sum(axis=0) ;; np.stack([*x.T], axis=1)", "f32", ["large"], width=12)
    for layout in filter(None, LAYOUTS):
        yield from _cases("layout", f"{SHAPE_SENSITIVE} ;; x += y", "f32", layout=layout)
    for style in STYLES:
        yield from _cases("call", "-x ;; x * row + column", "f32", ["small"], style=style)


def _products() -> Iterator[Case]:
    def product(code: str, size: str, *shapes: Shape, dtypes: str = "f32 f64") -> Iterator[Case]:
        return _cases("product", code, dtypes, [size], shapes=shapes)

    for n in (8, 32, 64, 128, 256, 512, 1024):
        yield from product("a @ b", "small" if n <= 32 else "large", (n, n), (n, n))
    yield from product("a @ b", "large", (32, 512), (512, 256))
    yield from product("a.T @ b", "large", (2000, 128), (2000, 128))
    yield from product("a @ b", "large", (128, 128), (128, 128), dtypes="i32 f16 c64")
    yield from _cases("product", "x @ row ;; column[:, 0] @ x ;; v @ w ;; np.outer(column, row)", "f32 f64")
    yield from _cases("product", "np.einsum('ij,ij->i', x, y) ;; x.T @ (x @ row)", "f64")
    for size, n in SIZES.items():
        tall, side = n // 16, 20 if size == "small" else 333
        yield from product("a @ b", size, (tall, 16), (16, 16))
        yield from product("a @ b", size, (16, tall), (tall, 16))
        yield from product("a @ b", size, (n // 3, 3), (3, 3))
        yield from product("a.T @ a", size, (tall, 16))
        yield from product("a @ b.T ;; a.T @ b ;; np.maximum(a @ b + 1, 0)", size, (side, side), (side, side))
        yield from product("a @ b", size, (n // 9, 3, 3), (n // 9, 3, 3))
        yield from product("np.einsum('nij,nj->ni', a, b)", size, (n // 9, 3, 3), (n // 9, 3))
        yield from product("a @ b ;; np.einsum('bij,bkj->bik', a, b)", size, *[(max(1, n // 4096), 32, 32)] * 2)
