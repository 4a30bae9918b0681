"""The functions of `scipy.special` that fuse: the error function, its relatives, and the logistic pair."""

from collections.abc import Mapping, Sequence

from fuse.codegen.builder import Value
from fuse.codegen.scalar.coefficients import ERF, ERFC_TAIL, LOG_ERFC, NORMAL_TAIL
from fuse.codegen.scalar.exponential import exp2, negligible_exponent, saturation, unrounded_parts
from fuse.codegen.scalar.floats import (
    absolute,
    at_least,
    at_most,
    clamp,
    copysign,
    fma,
    polynomial,
    power_of_two,
    scale,
)
from fuse.codegen.scalar.logarithm import log_of_pair
from fuse.codegen.scalar.pairs import Pair, ordered_sum, product, residual


def erf(x: Value) -> Value:
    size = absolute(x)
    # Past the end of the fit, the result rounds to 1.
    large = 1 - exp2(polynomial(at_most(size - 1, 3 if x.dtype.itemsize == 4 else 5), LOG_ERFC))
    return (size < 1).select(fma(x, polynomial(x * x, ERF), x), copysign(large, x))


def _tail(x: Value, rate: float, c: float, k: float, table: Mapping[int, Sequence[float]]) -> tuple[Value, Value]:
    """`m` and a whole `n` with `m * 2**n = exp(-rate x²) c / (|x| + c) (1 + t P(t - 1/2))`, for `t = |x| / (|x| + k)`.

    The last factor stays near 1, so the polynomial's rounding hardly counts. Only the last step rounds at full size.
    """
    size = at_most(absolute(x), (0.9 * saturation(x) / rate) ** 0.5)
    t = size / (size + k)
    p = t * polynomial(t - 0.5, table)
    divisor = ordered_sum(x.like(c), size)  # Exact in either order, since `c` has few bits.
    ratio = c / divisor.high
    shortfall = fma(-ratio, divisor.low, residual(-ratio, divisor.high, c))
    exponent = product(size * -rate, size)
    n, r, rest = unrounded_parts(exponent.high, fma(shortfall, 1 / c, exponent.low))
    return fma(ratio, r + fma(p, r + rest, p + rest), ratio), n


def erfc(x: Value) -> Value:
    tail = scale(*_tail(x, 1, 9 / 16, 3, ERFC_TAIL))
    return (x < 0).select(2 - tail, tail)


def ndtr(x: Value) -> Value:
    """Has a fit of its own, because the tail would magnify the rounding of `x / sqrt(2)`."""
    m, n = _tail(x, 0.5, 51 / 64, 4, NORMAL_TAIL)
    tail = scale(m, n - 1)
    return (x > 0).select(1 - tail, tail)


def expit(x: Value) -> Value:
    """`1 / (1 + exp(-x))`, with the larger term of the sum scaled to about 1 so that nothing overflows."""
    n, r, t = unrounded_parts(clamp(-x, saturation(x)))
    small = power_of_two(-at_most(absolute(n), 2 * negligible_exponent(x)))
    head = ordered_sum(x.like(1), small)
    return scale(1 / (head.high + fma((n < 0).select(small, 1), r + t, head.low)), -at_least(n, 0))


def logit(x: Value) -> Value:
    return log_of_pair(Pair(x, x.like(0)) / ordered_sum(x.like(1), -x))
