"""Rules that say, from an operation's actual operands, how closely its result must match NumPy's.

A rule takes the result and the operands. It returns a `Tolerance`, or None where no tight one can be stated.
"""

import math
from typing import NamedTuple

import numpy as np


class Tolerance(NamedTuple):
    ulp: float = 0
    atol: float = 0.0
    signs: bool = False


EXACT = Tolerance(signs=True)
EITHER_ZERO = Tolerance()
ELEMENTARY_ULP = 3 + 4
"""Our bound, and that of NumPy's own vectorised functions."""


def _parts(x):
    return np.concatenate([x.real.ravel(), x.imag.ravel()]) if x.dtype.kind == "c" else x.ravel()


def _has(kinds, *arrays):
    return any(x.dtype.kind in kinds for x in arrays)


def _is_finite(*arrays):
    return all(np.isfinite(x).all() for x in arrays)


def _has_negative_zero(*arrays):
    return any((np.signbit(_parts(x)) & (_parts(x) == 0)).any() for x in arrays if _has("fc", x))


def _multiples(x):
    """The finite magnitudes as multiples of their common power of two; infinite if that is below a sixteenth."""
    sizes = np.abs(_parts(x).astype("f8"))
    sizes = sizes[np.isfinite(sizes)]
    for scale in (1, 2, 4, 16):
        if not (sizes * scale % 1).any():
            return sizes * scale
    return np.array([np.inf])


def _largest(x):
    return max(_multiples(x).max(initial=0), 1) * (2 if _has("c", x) else 1)


def _fits(whole, result):
    return whole <= 2 ** np.finfo(result.dtype).nmant


def _within(result, ulp):
    return Tolerance(ulp, ulp * float(np.finfo(result.dtype).smallest_subnormal))


def exact(result, *operands):
    return EXACT


def real(result, *operands):
    return None if _has("c", result, *operands) else EXACT


def ordering(result, *operands):
    """Of two zeros, either may be the larger."""
    return EITHER_ZERO if _has("fc", result) and _has_negative_zero(result, *operands) else EXACT


def sign_bit(result, *operands):
    """The sign of a NaN means nothing."""
    return None if any(np.isnan(x).any() for x in operands) else EXACT


def cast(result, *operands):
    """A float that is out of an integer's range may become any value."""
    source = operands[-1]
    if _has("iu", result) and _has("f", source):
        info, wide = np.iinfo(result.dtype), source.astype("f8")
        return EXACT if ((wide > info.min - 1) & (wide < info.max)).all() else None
    return EXACT


def unconverted(result, *operands):
    """For statements that may cast any operand, or view it as another type."""
    return None if _has("iub", result) and _has("fc", *operands) and not _has("b", result) else EXACT


def looped(result, *operands):
    """Over many trips, a float that is stored among integers may leave their range."""
    stored = [result, *(x for x in operands if x.ndim)]
    return None if _has("iu", *stored) and np.result_type(*operands).kind in "fc" else EXACT


def summed(result, *operands):
    """Exact in any order when no partial sum can round."""
    if not _has("fc", result):
        return EXACT
    return ordering(result, *operands) if _fits(sum(_multiples(x).sum() for x in operands), result) else None


def contracted(result, *operands):
    """Exact in any order, with or without FMA, when no sum of products can round."""
    if not _has("fc", result):
        return EXACT
    first, second = operands[0], operands[-1]
    if not _is_finite(first, second) or not _fits(_multiples(first).sum() * _largest(second) * 2, result):
        return None
    return EXACT if _parts(result).all() else EITHER_ZERO


def multiplied(result, *operands):
    """One product for each element, which only for complex numbers may round otherwise."""
    if not _has("c", result):
        return EXACT
    is_exact = _is_finite(*operands) and _fits(_largest(operands[0]) * _largest(operands[-1]), result)
    return EXACT if is_exact else rounded(result, *operands)


def product(result, x):
    """Real factors are taken in NumPy's order. Others round once each, if no partial product leaves the range."""
    if result.dtype.char not in "eFD":
        return EXACT
    exponents = np.abs(np.log2(np.abs(x[x != 0]).astype("f8")))
    return _within(result, 4 * x.size) if exponents.sum() < -np.finfo(result.dtype).minexp else None


def rounded(result, *operands):
    """An elementary function. NumPy's complex ones are themselves accurate only for moderate operands."""
    if not _has("fc", result):
        return EXACT
    if _has("c", *operands) and not (_is_finite(result) and all(_largest(x) < 1000 for x in operands)):
        return None
    return _within(result, ELEMENTARY_ULP)


def real_rounded(result, *operands):
    return real(result, *operands) and rounded(result, *operands)


def exact_if_real(result, *operands):
    return real(result, *operands) or rounded(result, *operands)


def averaged(result, x):
    """An exact sum, then a division."""
    return summed(result, x) and _within(result, 2)


def positive_sum(result, x):
    """Rounded terms of one sign, which NumPy may add one by one."""
    if not _has("fc", result) or not contracted(result, x) or np.abs(x).max(initial=0) > 8:
        return None
    return _within(result, 2 * ELEMENTARY_ULP + math.ceil(x.size / max(result.size, 1)))


def normalised(result, x):
    """Rounded terms, each over the sum of those along the last axis."""
    return real(result, x) and positive_sum(result, x) and _within(result, 2 * ELEMENTARY_ULP + x.shape[-1])


def warns_alike(statement, operands):
    """Whether NumPy's warnings follow from the values, and not from the order of a sum or from the C library."""
    floats = [x for x in operands if _has("fc", x)]
    has_nan, has_inf = (any(test(x).any() for x in floats) for test in (np.isnan, np.isinf))
    if any(word in statement for word in ("sum(", "mean(", "trace(")):
        return not (has_nan and has_inf)
    return not (has_inf and any(word in statement for word in ("**", "power(")))


def loosest(tolerances):
    if None in tolerances:
        return None
    ulps, atols, signs = zip(*tolerances)
    return Tolerance(max(ulps), max(atols), all(signs))
