"""Many steps of the 2-D heat equation, in the two ways that users spell them."""

import numpy as np

from benchmarks.alternation import Comparison, compare, load_compiler
from benchmarks.engines import Array
from benchmarks.workloads import heat_step


def functional(u: Array, steps: int) -> Array:
    for _ in range(steps):
        u = heat_step(u)
    return u


def in_place(u: Array, steps: int) -> None:
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


SPELLINGS = {"functional": functional, "in-place": in_place}


def compare_steps(steps: int, spelling: str, side: int) -> Comparison:
    function = SPELLINGS[spelling]
    grid = np.random.default_rng(0).random((side, side))
    load_compiler()
    return compare(lambda u: function(u, steps), [grid], samples=1, seconds=0.1)
