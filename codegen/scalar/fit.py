"""Derives the constants of the elementary functions: run this module to rewrite `coefficients.py`."""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp  # type: ignore[import-untyped]

from fuse.ir.ops import Array


class Fit(NamedTuple):
    """The polynomial P for which `head(x) + factor(x) * P(x ** power)` has the least relative error."""

    formula: str
    function: Callable[[Any], Any]
    head: Callable[[Any], Any]
    factor: Callable[[Any], Any]
    power: int
    interval: tuple[float, float]
    terms: tuple[int, int]
    """For float32 and float64."""
    float32_end: float | None = None
    """Where the interval ends for float32, if that is sooner."""
    unit: Callable[[Any], Any] | None = None
    """What the error is relative to, if not the function."""


def _odd(name: str, function: Callable[[Any], Any], end: float, terms: tuple[int, int]) -> Fit:
    return Fit(f"{name}(x) = x + x³ P(x²)", function, lambda x: x, lambda x: x**3, 2, (0, end), terms)


def _even(name: str, function: Callable[[Any], Any], end: float, terms: tuple[int, int]) -> Fit:
    return Fit(f"{name}(x) = 1 + x² P(x²)", function, lambda x: 1, lambda x: x**2, 2, (0, end), terms)


def _tail(name: str, rate: float, c: float, k: float, ends: tuple[float, float], terms: tuple[int, int]) -> Fit:
    """The slowly varying factor of `erfc(sqrt(rate) a)`. The `ends` are those of x, for float32 and float64."""

    def factor(x: Any) -> Any:
        a = k * (0.5 + x) / (0.5 - x)
        return mp.erfc(mp.sqrt(rate) * a) * mp.exp(rate * a * a) * (a + c) / c

    formula = f"{name} (1 + a/{c}) = 1 + (x + 1/2) P(x), where x + 1/2 = a/(a + {k}),"
    return Fit(formula, factor, lambda x: 1, lambda x: x + 0.5, 1, (-0.5, ends[1]), terms, ends[0])


FITS = {
    "EXP": Fit("exp(x) = 1 + x + x² P(x)", mp.exp, lambda x: 1 + x, lambda x: x**2, 1, (-0.347, 0.347), (5, 10)),
    "EXP2": Fit("2^x = 1 + x P(x)", lambda x: 2**x, lambda x: 1, lambda x: x, 1, (-0.5, 0.5), (6, 11)),
    "EXPM1": Fit("expm1(x) = x + x² P(x)", mp.expm1, lambda x: x, lambda x: x**2, 1, (-0.347, 0.347), (6, 11)),
    "LOG": Fit(
        "2 atanh(x) = 2x + x³ P(x²)", lambda x: 2 * mp.atanh(x), lambda x: 2 * x, lambda x: x**3, 2, (0, 0.2), (3, 7)
    ),
    "ATANH": Fit(
        "atanh(x) = x + x³/3 + x⁵ P(x²)", mp.atanh, lambda x: x + x**3 / 3, lambda x: x**5, 2, (0, 0.2), (3, 8)
    ),
    "COTH": _even("x coth", lambda x: x * mp.coth(x), 0.35, (3, 6)),
    "SIN": _odd("sin", mp.sin, 0.8, (3, 6)),
    "COS": _even("cos", mp.cos, 0.8, (4, 7)),
    "COT": _even("x cot", lambda x: x * mp.cot(x), 0.8, (4, 9)),
    "ASIN": _odd("asin", mp.asin, 0.5, (5, 12)),
    "ATAN": _odd("atan", mp.atan, 0.55, (6, 13)),
    "ERF": Fit("erf(x) = x + x P(x²)", mp.erf, lambda x: x, lambda x: x, 2, (0, 1), (7, 12)),
    "LOG_ERFC": Fit(
        "log2(erfc(1 + x)) = P(x)",
        lambda x: mp.log(mp.erfc(1 + x), 2),
        lambda x: 0,
        lambda x: 1,
        1,
        (0, 5),
        (7, 17),
        float32_end=3,
        # An error counts in erf in proportion to erfc. The lesser power keeps the far end from drifting.
        unit=lambda x: mp.erfc(1 + x) ** -0.9,
    ),
    "ERFC_TAIL": _tail("erfc(a) exp(a²)", 1, 9 / 16, 3, (0.283, 0.411), (10, 22)),
    "NORMAL_TAIL": _tail("2 ndtr(-a) exp(a²/2)", 0.5, 51 / 64, 4, (0.292, 0.415), (10, 22)),
}


def _minimax(basis: Array, goal: Array) -> Array:
    """Lawson's iteration: least squares, with more weight each time where the error was large."""
    norms, weights = np.abs(basis).max(axis=0), np.ones(len(goal))
    for _ in range(60):
        root = np.sqrt(weights)
        solution: Array = np.linalg.lstsq(basis / norms * root[:, None], goal * root)[0] / norms
        weights = weights * np.abs(basis @ solution - goal) + 1e-300
        weights /= weights.max()
    return solution


def solve(fit: Fit, terms: int, round_to: Callable[[float], Any]) -> tuple[list[Any], float]:
    """The coefficients and their error. Each is rounded in turn, and the later ones make up for it."""
    low, high = fit.interval
    high = fit.float32_end if fit.float32_end and round_to is np.float32 else high
    points = [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / 800) ** 2 for k in range(400)]
    units = np.array([(fit.unit or fit.function)(x) for x in points])
    goal = np.array([fit.function(x) - fit.head(x) for x in points]) / units
    basis = np.array([[fit.factor(x) * x ** (fit.power * k) for k in range(terms)] for x in points]) / units[:, None]
    found = np.array([mp.zero] * terms)
    for k in range(terms):
        for _ in range(2):  # The second pass removes the error of solving in float64.
            found[k:] += _minimax(basis[:, k:].astype(float), (goal - basis @ found).astype(float))
        found[k] = mp.mpf(float(round_to(float(found[k]))))
    return [round_to(float(c)) for c in found], float(np.abs(goal - basis @ found).max())


def main() -> None:
    lines = ['"""Constants written by `fit.py`. Polynomials are by item size, with the constant term first."""', ""]
    lines += ["from fractions import Fraction", "", "# fmt: off"]
    with mp.workprec(1300):
        for name, value in {"PI": mp.pi, "LN2": mp.log(2), "LN10": mp.log(10)}.items():
            lines.append(f'{name} = Fraction("{mp.nstr(value, 60)}")')
        digits = textwrap.wrap(f"{int(2 / mp.pi * 2**1216):x}", 104)
        lines += ["", "# The first 1216 bits of 2/π.", "TWO_OVER_PI = int(", *(f'    "{d}"' for d in digits)]
        lines[-1] += ", 16\n)"
    with mp.workprec(160):
        for name, fit in FITS.items():
            lines += ["", f"# {fit.formula} on {list(fit.interval)}", f"{name} = {{"]
            for terms, size in zip(fit.terms, (4, 8)):
                info: np.finfo[Any] = np.finfo(f"f{size}")
                found, error = solve(fit, terms, info.dtype.type)
                lines.append(f"    {size}: (  # relative error {error / info.eps:.2g} eps")
                lines += [*(" " * 8 + row for row in textwrap.wrap(", ".join(map(str, found)) + ",", 112)), "    ),"]
            lines.append("}")
    Path(__file__).with_name("coefficients.py").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
