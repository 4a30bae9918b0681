"""Times what could make the decorator a loss: programs that are awkward to compile, and data that makes NumPy warn."""

import dataclasses
from collections.abc import Sequence
from functools import partial

from benchmarks import tables
from benchmarks.cliffs import slow_programs
from benchmarks.cliffs.measure import time_slow_program, time_warning
from benchmarks.cliffs.warning_programs import WARNING
from benchmarks.engines import Function
from benchmarks.process import Conditions, in_fresh_process
from benchmarks.report import figure
from benchmarks.tables import Table
from benchmarks.workloads import SIZES


def _slow_row(name: str, conditions: Conditions) -> list[str]:
    conditions = dataclasses.replace(conditions, allocator="default")
    first_call, fuse, numpy, mode = in_fresh_process(conditions, time_slow_program, name)
    return [mode, figure(first_call * 1e3), figure(numpy * 1e6), figure(fuse * 1e6), f"{numpy / fuse:.2f}x"]


def _warning_row(function: Function, size: str, conditions: Conditions) -> list[str]:
    loud, silent, numpy = in_fresh_process(conditions, time_warning, function, size)
    return [figure(loud * 1e6), f"{silent / loud:.2f}x", f"{numpy / loud:.2f}x"]


def main(argv: Sequence[str] | None = None) -> None:
    slow = {f"slow {name}": partial(_slow_row, name) for name in slow_programs.WORKLOADS}
    warning = {f"warns {f.__name__} {n}": partial(_warning_row, f, n) for f in WARNING for n in SIZES}
    chosen = [
        Table(
            "Awkward programs, default allocator", ["mode", "first call ms", "numpy µs", "fuse µs", "vs numpy"], slow
        ),
        Table("Functions that warn in every call", ["fuse µs", "vs silent", "vs numpy"], warning),
    ]
    tables.run("cliffs", __doc__, chosen, argv)


if __name__ == "__main__":
    main()
