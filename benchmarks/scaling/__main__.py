"""Shows how the first call and later calls grow with the program, and each workload's peak memory."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

from benchmarks import heat, tables
from benchmarks.engines import Function
from benchmarks.problem import Problem
from benchmarks.process import Conditions, in_fresh_process
from benchmarks.report import figure
from benchmarks.scaling.graphs import ELEMENTS, compare_graph
from benchmarks.scaling.memory import extra_bytes
from benchmarks.tables import Table
from benchmarks.workloads import WORKLOADS

STEPS, NODES, SIDE = (125, 250, 500, 1000), (1250, 2500, 5000, 10000), 150


def main(argv: Sequence[str] | None = None) -> None:
    stencils = {
        f"{spelling} {steps} steps": partial(_growth, heat.compare_steps, steps, (spelling, SIDE))
        for spelling in heat.SPELLINGS
        for steps in STEPS
    }
    graphs = {f"graph {n} nodes": partial(_growth, compare_graph, n, ()) for n in NODES}
    memory = {f"memory {name}": partial(_memory, Problem(name, "large")) for name in WORKLOADS}
    chosen = [
        Table(f"Stencil chains on a {SIDE} x {SIDE} grid", _growth_headings("step"), stencils),
        Table(f"Random elementwise graphs over {ELEMENTS:,} elements", _growth_headings("node"), graphs),
        Table("Peak memory beyond inputs and outputs, large size", ["numpy MiB", "fuse MiB", "fuse / numpy"], memory),
    ]
    tables.run("scaling", __doc__, chosen, argv)


def _growth_headings(unit: str) -> list[str]:
    return ["first call ms", f"first call µs/{unit}", f"later µs/{unit}", f"numpy µs/{unit}", "vs numpy"]


def _growth(measure: Function, count: int, args: Sequence[Any], conditions: Conditions) -> list[str]:
    result = in_fresh_process(conditions, measure, count, *args)
    per_unit = [figure(seconds / count * 1e6) for seconds in result]
    return [figure(result.first_call * 1e3), *per_unit, f"{result.speedup:.2f}x"]


def _memory(problem: Problem, conditions: Conditions) -> list[str]:
    # The tuned allocator would keep freed pages in the baseline, for the call to use unseen.
    conditions = dataclasses.replace(conditions, allocator="default")
    numpy, fuse = (in_fresh_process(conditions, extra_bytes, problem, is_jitted) for is_jitted in (False, True))
    return [figure(numpy / 2**20), figure(fuse / 2**20), f"{fuse / numpy:.3f}" if numpy else "-"]


if __name__ == "__main__":
    main()
