"""Programs that once killed the process or raised from inside the compiler."""

import mmap

import numpy as np
import pytest

from tests.differential import check, noise, same

N = 20_000


def test_kernel_is_loaded_beside_a_huge_array(jit):
    """With all gaps above the array used up but one page, code and constants may land over 2 GiB apart."""
    x = noise(0, N)
    jit(lambda x: x * 3 + 1)(x)
    huge, pages = np.empty(3 << 30, np.uint8), []
    while not pages or np.frombuffer(pages[-1], "u1").ctypes.data > huge.ctypes.data:
        pages.append(mmap.mmap(-1, 4096))
    pages[0].close()
    same(jit(lambda x: x * 2.5 + 1.25)(x), x * 2.5 + 1.25)


@pytest.mark.live_mode
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("weight", [lambda k: k**2, lambda k: 1 / k, lambda k: (k << 1) % 7 + 1])
def test_power_of_the_loop_index_before_a_branch(jit, strict, weight):
    def series(x):
        total = np.zeros_like(x)
        for k in range(1, 21):
            total += np.sin(k * x) / weight(k)
        return total if total.sum() > 0 else -total

    jit.strict = strict
    check(jit, series, lambda i: (noise(i, N),), calls=2, atol=1e-12)
