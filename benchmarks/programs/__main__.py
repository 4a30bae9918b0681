"""Times whole programs against NumPy, each in a fresh process with an empty cache, at their own size and a tiny one."""

import functools
import statistics
from collections.abc import Sequence

from benchmarks import tables
from benchmarks.alternation import ROUNDS, jit
from benchmarks.engines import Function
from benchmarks.process import Conditions, in_fresh_process
from benchmarks.programs import PROGRAMS
from benchmarks.programs.program import Program
from benchmarks.report import figure
from benchmarks.timing import once_seconds, wait_until_idle

TINY = 0.02
SAMPLES = 11


def _median(program: Program, function: Function, scale: float) -> float:
    """Arguments are made afresh, outside the timing, since many programs change theirs."""
    wait_until_idle()
    calls = [program.make(0, scale) for _ in range(SAMPLES)]
    return statistics.median(once_seconds(function, *args) for args in calls)


def measure(name: str, scale: float) -> tuple[float, float, float, str]:
    """The first call, later calls and NumPy's, in seconds, and the mode."""
    program = PROGRAMS[name]
    program.function(*program.make(0, scale))
    jitted = jit(program.function, strict=False)
    first = once_seconds(jitted, *program.make(0, scale))
    for seed in (1, 2, 0):
        program.check(jitted(*program.make(seed, scale)), program.function(*program.make(seed, scale)))
    rounds = [[_median(program, f, scale) for f in (jitted, program.function)] for _ in range(ROUNDS)]
    fused, eager = map(min, zip(*rounds))
    return first, fused, eager, jitted.explain().mode


def main(argv: Sequence[str] | None = None) -> None:
    speedups: list[tuple[float, float]] = []

    def row(name: str, conditions: Conditions) -> list[str]:
        first, fused, eager, mode = in_fresh_process(conditions, measure, name, 1.0)
        _, tiny_fused, tiny_eager, _ = in_fresh_process(conditions, measure, name, TINY)
        speedups.append((eager / fused, tiny_eager / tiny_fused))
        return [mode, figure(eager * 1e3), f"{first - eager:.2f}", *(f"{ratio:.2f}x" for ratio in speedups[-1])]

    headings = ["mode", "numpy ms", "first call adds s", "vs numpy", f"at {TINY:.0%} of the size"]
    rows = {name: functools.partial(row, name) for name in PROGRAMS}
    tables.run("programs", __doc__, [tables.Table("Whole programs", headings, rows)], argv)
    print("\nGeometric means:", " and ".join(f"{statistics.geometric_mean(part):.2f}x" for part in zip(*speedups)))


if __name__ == "__main__":
    from benchmarks.programs import __main__ as importable  # The other processes find `measure` by its module's name.

    importable.main()
