"""Proves that a composed index fits the 64 bits in which kernels evaluate it."""

import math
from collections.abc import Sequence

from fuse.ir.index import (
    Atom,
    Axis,
    Counter,
    Index,
    Lookup,
    Piecewise,
    Quotient,
    Shape,
    Symbol,
    atoms,
    compose,
    estimate,
    hint,
    terms,
)

MAX_GROWTH = 512
"""A guard holds each symbolic length to this many times its estimate."""
MAX_BOUND_INT = 2**31
"""The greatest value of a symbol that stands for a Python int."""
MAX_MAGNITUDE = 2**56
"""Leaves room in 64 bits for lanes past the end of a loop."""
MAX_COEFFICIENT = 2**14
"""In lengths of the indexed axis. A length times its stride is within the address space, which has 48 bits."""
ANY_LENGTH = (MAX_MAGNITUDE // MAX_COEFFICIENT,)
"""For `compose_within`, where the expression is a number and no stride will scale it."""


def compose_within(index: Sequence[Index], at: Sequence[Index], lengths: Shape) -> tuple[Index, ...] | None:
    """As `compose`, or None unless kernels can evaluate the result, as an index into axes of these lengths.

    Each reshape of a transpose multiplies the coefficients, though the values stay small. Kernels add and multiply
    modulo 2**64, which is exact for a result that fits. So it is enough that coefficients fit, once they are scaled
    by a stride, and that what is divided or compared does.
    """
    composed = compose(index, at)
    for part, length in zip(composed, lengths, strict=True):
        limit = MAX_COEFFICIENT * max(hint(length), 1)
        if any(abs(coefficient) > limit for _, coefficient in terms(part)) or not _operands_fit(part):
            return None
    return composed


def _operands_fit(index: Index) -> bool:
    """Whether each dividend and test fits. One without a division in it is part of a position in a real array."""
    found: dict[Atom, int] = {}
    for atom in atoms(index):
        if isinstance(atom, Quotient | Piecewise):
            is_nested = any(isinstance(inner, Quotient) and inner.varies for inner in atoms(atom.args[0]))
            if is_nested and _magnitude(atom.args[0], found) > MAX_MAGNITUDE:
                return False
    return True


def _magnitude(index: Index, found: dict[Atom, int]) -> int:
    """A bound on the absolute value, in every call that the guards admit. `found` has those of atoms so far."""
    for atom in atoms(index):
        if atom not in found:
            found[atom] = _atom_magnitude(atom, found)
    return sum(abs(c) * math.prod(found[atom] for atom in monomial) for monomial, c in terms(index))


def _atom_magnitude(atom: Atom, found: dict[Atom, int]) -> int:
    match atom:
        case Counter():
            return _magnitude(atom.trips, found)
        case Symbol():
            return MAX_GROWTH * estimate(atom.expr) if atom.least > 1 else max(MAX_BOUND_INT, MAX_GROWTH * atom.hint)
        case Axis():
            return _magnitude(atom.stop, found)
        case Lookup():
            return _magnitude(atom.limit, found)
        case Quotient(args=(dividend, divisor)):
            return _magnitude(dividend, found) // (divisor if isinstance(divisor, int) else 1) + 1
    return max(_magnitude(branch, found) for branch in atom.args[1:])
