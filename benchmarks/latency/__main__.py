"""Measures, in fresh processes, how long fuse makes its user wait: import, first calls, new shapes and long loops."""

import dataclasses
import statistics
import tempfile
from collections.abc import Sequence
from functools import partial

from benchmarks import heat, tables
from benchmarks.latency import probes
from benchmarks.process import Conditions, in_fresh_process
from benchmarks.report import figure
from benchmarks.tables import Table
from benchmarks.workloads import WORKLOADS

HEAT_STEPS, HEAT_SIDES = 1000, (150, 1000)
BATCHED = ("layer_norm", "softmax", "standardize_columns", "mlp_block")


def main(argv: Sequence[str] | None = None) -> None:
    chosen = [
        Table("Import", ["numpy ms", "fuse adds ms", "fuse / numpy"], {"import": _import}),
        Table(
            f"First calls of the {len(WORKLOADS)} workloads, medium size",
            ["process's very first ms", "median ms", "slowest ms", "slowest"],
            {"first call, empty cache": _first_calls, "first call, warm cache": _warm_first_calls},
        ),
        Table(
            f"{len(probes.LENGTHS)} batch lengths",
            ["traces", "compilations"],
            {f"lengths {name}": partial(_lengths, name) for name in BATCHED},
        ),
        Table(
            "Kernels for any size against kernels for one, medium size",
            ["specialised µs", "symbolic µs", "symbolic / specialised"],
            {f"symbolic {name}": partial(_symbolic, name) for name in WORKLOADS},
        ),
        Table(
            f"{HEAT_STEPS:,} steps of the heat equation in place",
            ["first call ms", "later ms", "numpy ms", "vs numpy"],
            {f"heat {side}x{side}": partial(_heat, side) for side in HEAT_SIDES},
        ),
    ]
    tables.run("latency", __doc__, chosen, argv)


def _milliseconds(*seconds: float) -> list[str]:
    return [figure(value * 1e3) for value in seconds]


def _import(conditions: Conditions) -> list[str]:
    numpy, fuse = in_fresh_process(conditions, probes.import_seconds)
    return [*_milliseconds(numpy, fuse), f"{fuse / numpy:.2f}"]


def _first_calls(conditions: Conditions) -> list[str]:
    very_first, *seconds = in_fresh_process(conditions, probes.first_calls)
    slowest, name = max(zip(seconds, WORKLOADS))
    return [*_milliseconds(very_first, statistics.median(seconds), slowest), name]


def _warm_first_calls(conditions: Conditions) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="fuse-benchmark-") as cache:
        conditions = dataclasses.replace(conditions, cache=cache)
        in_fresh_process(conditions, probes.first_calls)
        return _first_calls(conditions)


def _lengths(workload: str, conditions: Conditions) -> list[str]:
    return [str(count) for count in in_fresh_process(conditions, probes.compilations_over_lengths, workload)]


def _symbolic(workload: str, conditions: Conditions) -> list[str]:
    if not (seconds := in_fresh_process(conditions, probes.specialised_and_symbolic, workload)):
        return ["-", "-", "compiles each size"]
    specialised, symbolic = seconds
    return [figure(specialised * 1e6), figure(symbolic * 1e6), f"{symbolic / specialised:.2f}"]


def _heat(side: int, conditions: Conditions) -> list[str]:
    result = in_fresh_process(conditions, heat.compare_steps, HEAT_STEPS, "in-place", side)
    return [*_milliseconds(*result), f"{result.speedup:.2f}x"]


if __name__ == "__main__":
    main()
