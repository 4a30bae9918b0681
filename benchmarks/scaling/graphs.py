"""Random elementwise graphs of any number of nodes."""

import random
from typing import Any

import numpy as np

from benchmarks.alternation import Comparison, compare, load_compiler
from benchmarks.engines import Function

ELEMENTS = 1 << 14
VARIABLES = [f"v{k}" for k in range(16)]
# Each is two nodes, and keeps values within [-1, 1] without magnifying a rounding error.
UPDATES = ["({} + {}) * 0.5", "({} - {}) * 0.5", "np.maximum({}, -{})", "np.minimum(np.abs({}), {})"]


def random_function(nodes: int) -> Function:
    """Straight-line source, since a loop over a table of operations would measure the guards on that table."""
    rng = random.Random(0)
    lines = [f"{variable} = {rng.choice('xy')}" for variable in VARIABLES]
    # An update reads the value that it replaces, so no node is dead; fresh input keeps values from dying away.
    for step in range(nodes // 2):
        target, other = rng.sample(VARIABLES, 2)
        lines.append(f"{target} = {rng.choice(UPDATES).format(target, other if step % 2 else rng.choice('xy'))}")
    scope: dict[str, Any] = {"np": np}
    exec("\n    ".join(["def graph(x, y):", *lines, f"return {', '.join(VARIABLES)}"]), scope)
    function: Function = scope["graph"]
    return function


def compare_graph(nodes: int) -> Comparison:
    arrays = list(np.random.default_rng(0).uniform(-1, 1, (2, ELEMENTS)))
    load_compiler()
    return compare(random_function(nodes), arrays, samples=3, seconds=0.1)
