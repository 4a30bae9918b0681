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


def _odd(name: str, function: Callable[[Any], Any], end: float, terms: tuple[int, int]) -> Fit:
    return Fit(f"{name}(x) = x + x³ P(x²)", function, lambda x: x, lambda x: x**3, 2, (0, end), terms)


def _even(name: str, function: Callable[[Any], Any], end: float, terms: tuple[int, int]) -> Fit:
    return Fit(f"{name}(x) = 1 + x² P(x²)", function, lambda x: 1, lambda x: x**2, 2, (0, end), terms)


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
    points = [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / 800) ** 2 for k in range(400)]
    goal = np.array([1 - fit.head(x) / fit.function(x) for x in points])
    basis = np.array([[fit.factor(x) / fit.function(x) * x ** (fit.power * k) for k in range(terms)] for x in points])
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
