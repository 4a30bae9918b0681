"""A line of NumPy as a case: the names that it uses choose its operands."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.alternation import Comparison, compare
from benchmarks.engines import Array, Function
from benchmarks.timing import MIN_SAMPLES, MIN_SECONDS

Shape = tuple[int, ...]

FALLBACK = "fallback"  # the family that may run in NumPy, since the sizes of its results depend on data
ALLOWANCE = 1e-6  # seconds by which a call may be slower than NumPy's
SAMPLES, SECONDS = 3, 0.001
SIZES = {"small": 1000, "large": 2_000_000}
DTYPES = {
    "bool": "?", "u8": "u1", "i32": "i4", "i64": "i8", "f16": "f2", "f32": "f4", "f64": "f8", "c64": "c8", "c128": "c16"
}  # fmt: skip
LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "": lambda a: a,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "misaligned": lambda a: np.concatenate([a.flat[:1], a.ravel()])[1:].reshape(a.shape),
}
# The parameters of the function, and the call that is timed.
STYLES = {
    "": ("{names}", "f({names})"),
    "keyword": ("{names}", "f({keywords})"),
    "method": ("self, {names}", "model.f({names})"),
    "dict": ("params", "f(params)"),
}


def is_slower(result: Comparison) -> bool:
    return result.fuse > result.numpy + ALLOWANCE


class Case(NamedTuple):
    family: str
    code: str  # an expression, or statements that update the operands
    dtype: str
    size: str
    width: int = 0  # by default the matrices are about square
    layout: str = ""
    style: str = ""
    shapes: tuple[Shape, ...] = ()  # of `a` and `b`

    @property
    def name(self) -> str:
        shapes = ["x".join(map(str, shape)) for shape in self.shapes]
        width = f"width {self.width}" if self.width else ""
        details = filter(None, [self.dtype, *shapes, width, self.layout, self.style, self.size])
        return f"{self.family}: {self.code} ({', '.join(details)})"

    def measure(self) -> Comparison:
        operands = self._operands()
        function, bind = self._function(list(operands)), self._binder(operands)
        is_strict = self.family not in (FALLBACK, "extern")
        timed = functools.partial(compare, function, list(operands.values()), bind=bind, strict=is_strict)
        quick = timed(SAMPLES, SECONDS)
        # A millisecond is enough to see a gain, but not to tell a loss from a tie.
        return timed(MIN_SAMPLES, MIN_SECONDS) if is_slower(quick) else quick

    def _operands(self) -> dict[str, Array]:
        width = self.width or math.isqrt(SIZES[self.size]) // 8 * 8 + 8
        rows = max(2, SIZES[self.size] // width)
        matrix, n = (rows, width), rows * width
        shapes = {"x": matrix, "y": matrix, "z": matrix, "t": (width, rows), "row": (width,), "column": (rows, 1)}
        shapes |= {"v": (n,), "w": (n,), "cube": (max(2, n // 200), 10, 20), **dict(zip("ab", self.shapes))}
        bounded = {"i": (n, n), "bins": (100, n), "picks": (rows, rows), "labels": (width, rows), "mask": (2, matrix)}
        operands = {}
        for name in compile(self.code, "<case>", "exec").co_names:
            if name in shapes:
                values = _values(name, self.dtype, math.prod(shapes[name]))
                operands[name] = LAYOUTS[self.layout](values.reshape(shapes[name]).copy())
            elif name in bounded:
                bound, shape = bounded[name]
                operands[name] = _generator(name).integers(0, bound, shape, dtype=bool if name == "mask" else int)
        return operands

    def _function(self, names: list[str]) -> Function:
        try:
            compile(self.code, "<case>", "eval")
            body = [f"return {self.code}"]
        except SyntaxError:
            body = [self.code]
        if self.style == "dict":
            body = [*(f"{name} = params[{name!r}]" for name in names), *body]
        parameters = STYLES[self.style][0].format(names=", ".join(names))
        scope: dict[str, Any] = {"np": np}
        exec(f"def f({parameters}): {'; '.join(body)}", scope)
        function: Function = scope["f"]
        return function

    def _binder(self, operands: dict[str, Array]) -> Callable[..., Function]:
        keywords = ", ".join(f"{name}={name}" for name in operands)
        call = STYLES[self.style][1].format(names=", ".join(operands), keywords=keywords)

        def bind(function: Function, *arrays: Array) -> Function:
            params = dict(zip(operands, arrays))
            scope = {"f": function, "model": type("Model", (), {"f": function})(), "params": params, **params}
            bound: Function = eval(f"lambda: {call}", scope)
            return bound

        return bind


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng(list(name.encode()))


@functools.lru_cache(maxsize=32)
def _values(name: str, dtype: str, count: int) -> Array:
    """Inside the domain of nearly every function, so that results are finite."""
    rng, kind = _generator(name), np.dtype(DTYPES[dtype]).kind
    if kind in "biu":
        values: Array = rng.integers(*((0, 2) if kind == "b" else (1, 8)), count)
    else:
        values = rng.uniform(0.1, 0.9, 2 * count).view(complex) if kind == "c" else rng.uniform(0.1, 0.9, count)
    return values.astype(DTYPES[dtype])
