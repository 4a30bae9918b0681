"""Writes an explanation as text: the user's lines by kernel, then what is not compiled."""

from __future__ import annotations

import linecache
import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fuse.ir.graph import Line

if TYPE_CHECKING:
    from fuse.explain.explanation import Explanation
    from fuse.explain.kernels import KernelInfo

MAX_LINES = 24
"""Of source, for each kernel."""


def amount(size: float) -> str:
    power = min(3, (len(str(int(size))) - 1) // 3)
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB')[power]}"


def quoted(line: Line) -> str:
    """With its source, where Python has that."""
    return f"{os.path.basename(line.file)}:{line.number}  {linecache.getline(*line).strip()}".rstrip()


def _kernel(number: int, kernel: KernelInfo) -> Iterator[str]:
    trips = f", on each of {kernel.trips:,} trips" * (kernel.trips > 1)
    yield f"kernel {number}: moves {amount(kernel.bytes_moved)} where NumPy moves {amount(kernel.eager_bytes)}{trips}"
    lines = kernel.lines
    yield from (f"  | {quoted(line)}" for line in lines[:MAX_LINES])
    yield from [f"  | and {len(lines) - MAX_LINES} more lines"] * (len(lines) > MAX_LINES)
    rows = {
        "reads": ", ".join(map(repr, kernel.inputs)) or "nothing",
        "writes": ", ".join(map(repr, kernel.outputs)),
        "ops": ", ".join(op + f" x{count}" * (count > 1) for op, count in Counter(kernel.ops).items()) or "none",
        "tiling": kernel.tiling,
    }
    yield from (f"  {label:<7}{text}" for label, text in rows.items())


def report(plan: Explanation) -> Iterator[str]:
    count, size = len(plan.kernels), sum(array.nbytes for array in plan.temporaries)
    if count or plan.mode == "replay":
        temporaries = f"{amount(size)} of temporaries" if plan.temporaries else "no temporaries"
        yield f"{plan.name}: {plan.mode} mode, {count} kernel{'s' * (count != 1)}, {temporaries}"
    else:
        yield f"{plan.name}: runs in {'NumPy' if plan.mode == 'numpy' else 'live mode'}, because of {plan.reason}"
    for number, kernel in enumerate(plan.kernels, 1):
        yield from _kernel(number, kernel)
    yield from ["not compiled"] * bool(plan.fallbacks)
    for fallback in plan.fallbacks:
        yield f"  | {quoted(fallback.line)}\n  cause  {fallback.reason}\n  remedy {fallback.remedy}"
    yield from map(str, plan.refusals)
    yield from (f"traced again because {reason}" for reason in plan.retraces)
