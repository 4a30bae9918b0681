"""Integer operations wrap, round and divide by zero as in NumPy."""

import numpy as np

from tests.differential import check, pairs, spread


def test_division_and_remainder_signs(jit):
    def f(a, b):
        return a // b, a % b, np.fmod(a, b), divmod(a, b), a // 4, a % 4, a // -3

    check(jit, f, lambda i: pairs([-9 - i, -4, -1, 1, 3, 8 + i], i, "i4"))


def test_integer_division_by_zero_gives_zero(jit):
    def f(a, b):
        return a // b, a % b, np.fmod(a, b), a % 0, a / b

    check(jit, f, lambda i: pairs([0, 1, 5 + i, 100], i, ["i8", "u1", "i4"][i]))


def test_intermediates_wrap_before_widening(jit):
    def f(a, b):
        return (a + b).astype("i8"), (a * b) // 3, (a + b) / 2, a + 1 > a, a - b < a

    def make(i):
        info = np.iinfo(["u1", "i1", "i2", "i4", "i8"][i])
        return pairs([info.min, 3, info.max // 2 + 1, info.max], i, info.dtype)

    check(jit, f, make, calls=5)


def test_shift_counts_at_and_past_the_width(jit):
    def make(i):
        dtype = ["i1", "u1", "i4", "i8"][i]
        bits = np.iinfo(dtype).bits
        values = np.array([1, 100, -100, -1, 77]).astype(dtype)
        return spread(values, i, dtype), spread([0, 1, bits - 1, bits, bits + 1, 100], i, dtype)

    check(jit, lambda a, n: (a << n, a >> n, a << 64, a >> 64), make, calls=4)


def test_comparisons_across_signedness_are_exact(jit):
    def f(u, s, small):
        return u > s, u == s, u > -1, small < 1000, small == 256

    def make(i):
        return (
            spread([0, 2**63, 2**63 - 1, 2**64 - 1], i, "u8"),
            spread([-1, 2**63 - 1, 0], i, "i8"),
            spread([0, -24, 127], i, "i1"),
        )

    check(jit, f, make)


def test_integer_power_is_exact_and_wraps(jit):
    check(jit, lambda a, n: (a**n, a**2, a**0), lambda i: pairs([0, 1, 3, 7 + i, 39], i, "i8"))
