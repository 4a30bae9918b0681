"""Random elementwise graphs of any number of nodes."""

import random

import numpy as np

from benchmarks.alternation import Comparison, compare, load_compiler
from benchmarks.engines import Array, Function

ELEMENTS = 1 << 14
LIVE_VALUES = 16
# Each is two nodes, and keeps values within [-1, 1] without magnifying a rounding error.
UPDATES: list[Function] = [
    lambda a, b: (a + b) * 0.5,
    lambda a, b: (a - b) * 0.5,
    lambda a, b: np.maximum(a, -b),
    lambda a, b: np.minimum(np.abs(a), b),
]


def compare_graph(nodes: int) -> Comparison:
    rng = random.Random(0)
    program = [(rng.choice(UPDATES), *rng.sample(range(LIVE_VALUES), 2)) for _ in range(nodes // 2)]

    def graph(x: Array, y: Array) -> tuple[Array, ...]:
        values = [x, y] * (LIVE_VALUES // 2)
        # An update reads the value that it replaces, so no node is dead; fresh input keeps values from dying away.
        for step, (update, target, source) in enumerate(program):
            values[target] = update(values[target], values[source] if step % 2 else (x, y)[source % 2])
        return tuple(values)

    load_compiler()
    return compare(graph, list(np.random.default_rng(0).uniform(-1, 1, (2, ELEMENTS))), samples=3, seconds=0.1)
