"""Programs that once killed the process or raised from inside the compiler."""

import mmap

import numpy as np
import pytest

from tests.differential import check, grid, noise, same

N = 20_000


def shuffled(x, rows=2):
    return x.reshape(rows, -1).T.ravel()


def stored_through(x):
    places = np.arange(x.size)
    for _ in range(12):
        places = shuffled(places)
    out = np.zeros_like(x)
    out[places] = x
    return out


def gathered_through(x):
    places = x.astype(int) % x.size
    for _ in range(12):
        places = shuffled(places)
    return x[places]


def only_views(x):
    view = x.reshape(4, -1) + 1
    whole = view
    for _ in range(30):
        view = view.reshape(2, 2, -1).T[::-1].T[:, :, ::-1].reshape(-1)[::-1].reshape(8, -1)[::-1, ::-1]
    view[1] = 7
    return whole


def chain(step, count):
    def f(x):
        for _ in range(count):
            x = step(x)
        return x

    return f


CHAINS = {
    "with arithmetic": chain(lambda x: shuffled(x) + 1, 10),
    "without": chain(shuffled, 25),
    "uneven": chain(lambda x: shuffled(shuffled(x, 3)[::-1], 4), 6),
    "rolled": chain(lambda x: np.roll(shuffled(x), 5), 10),
    "of a column": lambda x: chain(shuffled, 9)(np.repeat(x, 500)[::500]) + 1,
    "of large numbers": lambda x: chain(shuffled, 8)(np.arange(0, x.size << 29, 1 << 29)) + x,
    "stored through": stored_through,
    "gathered through": gathered_through,
    "only views": only_views,
}


@pytest.mark.parametrize("name", CHAINS)
def test_long_chain_of_reshapes_and_transposes(jit, name):
    check(jit, CHAINS[name], lambda i: (grid(i, 1032),), calls=1)


def test_long_chain_over_a_symbolic_length(jit):
    check(jit, chain(lambda x: shuffled(x) + 1, 7), lambda i: (grid(i, [16, 24, 1024, 100_000][i]),), calls=4)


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
