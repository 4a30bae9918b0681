"""The time and bandwidth of each kernel in one real call."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from fuse.explain.explanation import Part
from fuse.explain.kernels import KernelInfo
from fuse.explain.text import quoted
from fuse.ir.index import hint
from fuse.runtime.clocks import NANOSECONDS, RUNS, WORK
from fuse.runtime.variant import Variant


class KernelTime(NamedTuple):
    kernel: KernelInfo
    runs: int
    seconds: float
    bytes_moved: float

    @property
    def bandwidth(self) -> float:
        """In bytes a second."""
        return self.bytes_moved / self.seconds


@dataclass(frozen=True, repr=False)
class Profile:
    result: Any
    seconds: float
    """Of the whole call, with Python, NumPy and any compiling."""
    kernels: list[KernelTime]
    """The slowest first."""

    def __repr__(self) -> str:
        share = sum(row.seconds for row in self.kernels) / self.seconds
        rows = (
            f"{row.seconds * 1e3:9.3f} {row.runs:7} {row.bandwidth / 1e9:6.1f}  {quoted(row.kernel.lines[-1])}"
            for row in self.kernels
        )
        return "\n".join([f"{self.seconds * 1e3:.3f} ms, {share:.0%} in kernels", "       ms    runs   GB/s", *rows])


def profile(function: Callable[..., Any], variants: Iterable[Variant], result: Any, seconds: float) -> Profile:
    rows = []
    for variant in variants:
        if variant.note and variant.clocks[:, RUNS].any():
            clocks = zip(variant.clocks.tolist(), variant.launches)
            for kernel in Part(function, variant.note).kernels:
                own = list(itertools.islice(clocks, len(kernel.kernel.loops)))
                runs, planned = own[0][0][RUNS], sum(hint(launch.work) for _, launch in own)
                # The arrays may be of other sizes than those traced, as the estimates of the work are.
                scale = sum(clock[WORK] for clock, _ in own) / planned if planned else runs
                spent = max(1, sum(clock[NANOSECONDS] for clock, _ in own)) / 1e9
                rows += [KernelTime(kernel, runs, spent, scale * kernel.bytes_moved)] * bool(runs)
    return Profile(result, seconds, sorted(rows, key=lambda row: -row.seconds))
