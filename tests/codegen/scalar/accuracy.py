"""Measures the error of the real elementary functions; run as a module, it prints the table of docs/accuracy.md."""

import argparse
import functools

import numpy as np
from mpmath import mp

from fuse.ir.ops import OPS, Array, DType
from fuse.ir.target import Target, named_target
from tests.codegen.scalar.harness import TARGETS, run
from tests.codegen.scalar.samples import operands

BINARY = ["arctan2", "hypot", "power", "logaddexp", "logaddexp2"]
FUNCTIONS = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"]
FUNCTIONS += [f"{arc}{name}{h}" for h in ("", "h") for arc in ("", "arc") for name in ("sin", "cos", "tan")] + BINARY

SPECIAL = {
    "erf": mp.erf,
    "erfc": mp.erfc,
    "ndtr": mp.ncdf,
    "expit": lambda x: 1 / (1 + mp.exp(-x)),
    "logit": lambda x: mp.log(x / (1 - x)),
}


def wider(dtype: DType) -> DType:
    return np.dtype({"e": "d", "f": "d", "d": "g", "F": "D", "D": "G"}[dtype.char])


@functools.lru_cache(maxsize=1)
def _by_mpmath(op: str, operands: bytes) -> Array:
    """A function of SciPy's, in long double, of float64 operands. SciPy itself gives the limits and signed zeros."""
    x = np.frombuffer(operands)
    exact = OPS[op].reference(x).astype(np.longdouble)
    with mp.workprec(120):
        for k in np.flatnonzero((x > 0) & (x < 1) if op == "logit" else (x != 0) & (np.abs(x) < 800)):
            mantissa, exponent = mp.frexp(SPECIAL[op](mp.mpf(float(x[k]))))
            high = float(mantissa)
            exact[k] = np.ldexp(np.longdouble(high) + float(mantissa - high), max(exponent, -2000))
    return exact


def _exact(op: str, wide: list[Array]) -> Array:
    if op not in SPECIAL or wide[0].dtype.char == "d":
        return OPS[op].reference(*wide)
    return _by_mpmath(op, wide[0].astype(float).tobytes())


def _hard_operands(op: str, dtype: DType, rng: np.random.Generator, count: int) -> list[list[Array]]:
    """Sets of operands around the places where the formulas change or lose digits."""
    info = np.finfo(dtype)
    unit, other = rng.uniform(-1, 1, (2, count))
    near_one = 1 + unit * 2.0 ** rng.uniform(-info.nmant, 0, count)
    exponents = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, count)
    any_size = 2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp, count)
    if op == "power":
        bases = [unit + 1, near_one, any_size, 1.5 + unit / 50]
        return [*([x, exponents / np.log2(x)] for x in bases), [unit * 4, np.rint(other * 40)]]
    if op in BINARY:
        return [[unit, other], [unit * any_size, other * any_size], [unit * 40, other]]
    if op == "logit":
        return [[x] for x in (np.abs(unit), near_one / 2, near_one, any_size, 0.5 + unit / 8)]
    if op in SPECIAL:
        tails = exponents * np.log(2) if op == "expit" else unit * np.sqrt(1.7 * info.maxexp)
        return [[x] for x in (unit, unit * 3, unit * 7, unit * 20, near_one, tails)]
    right_angles = np.rint(2.0 ** rng.uniform(0, 30, count)) * (np.pi / 2)
    sets = [unit, unit * 4, near_one, -near_one, exponents, exponents * np.log(2), right_angles, right_angles + unit]
    return [[x] for x in sets]


def samples(op: str, dtype: DType, count: int, seed: int = 0) -> list[Array]:
    with np.errstate(all="ignore"):
        sets = _hard_operands(op, dtype, np.random.default_rng(seed), count)
        sets.append(operands([dtype] * len(sets[0]), 2 * count, seed))
        return [np.concatenate(column).astype(dtype) for column in zip(*sets)]


def ulp_errors(op: str, args: list[Array], actual: Array) -> Array:
    """Against a wider type. A wrong NaN, a wrong sign of zero or a wrong exact zero counts as infinite."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        wide = [np.asarray(arg, wider(actual.dtype)) for arg in args]
        exact = _exact(op, wide)
        # An overflow counts as the power of two that follows the largest float.
        top = np.ldexp(exact.dtype.type(1), info.maxexp)
        found, goal = np.clip(actual.astype(exact.dtype), -top, top), np.clip(exact, -top, top)
        size = np.abs(goal)
        if op.startswith("logaddexp"):
            # The sum of the larger operand and a term below 1 may cancel, so the largest of the three sets the unit.
            size = np.maximum(size, np.abs(np.clip(np.maximum(*wide), -top, top)))
            size = np.fmax(size, np.abs(exact - np.maximum(*wide)))
        unit = np.ldexp(top / top, np.frexp(np.clip(size, info.smallest_normal, info.max))[1] - 1 - info.nmant)
        errors = np.where(np.isnan(exact) & np.isnan(actual), 0, np.abs(found - goal) / unit)
        wrong = np.isnan(errors) | (np.isinf(exact) & (actual != exact))
        if not op.startswith("logaddexp"):
            wrong |= ((exact == 0) & (actual != 0)) | ((np.signbit(actual) != np.signbit(exact)) & ~np.isnan(exact))
        return np.where(wrong, np.inf, errors)


def worst_error(op: str, dtype: DType, target: Target, count: int, seed: int = 0) -> tuple[float, list[float]]:
    """The largest error in ULP, and the operands that give it."""
    args = samples(op, dtype, count, seed)
    errors = ulp_errors(op, args, run(op, args, dtype, target, target.vector_bytes // dtype.itemsize))
    return float(errors.max()), [float(arg[errors.argmax()]) for arg in args]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200_000, help="operands in each of a function's sets")
    parser.add_argument("functions", nargs="*", default=[*FUNCTIONS, *SPECIAL])
    options = parser.parse_args()
    columns = [(np.dtype(char), name) for char in "fd" for name in TARGETS]
    print("| Function |", " | ".join(f"{dtype} {name}" for dtype, name in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for op in options.functions:
        # mpmath, the reference for SciPy's functions in float64, is slow.
        counts = {dtype: options.count // (20 if op in SPECIAL and dtype.char == "d" else 1) for dtype, _ in columns}
        errors = [worst_error(op, dtype, named_target(name), counts[dtype])[0] for dtype, name in columns]
        print(f"| `{op}` |", " | ".join(f"{error:.2f}" for error in errors), "|", flush=True)


if __name__ == "__main__":
    main()
