"""Finds the regions of its inputs that a plan overwrites, so that a call which is abandoned can put them back."""

from collections.abc import Iterator, Sequence

from fuse.ir.index import Index, bounds, counters, maximum, over_trips
from fuse.ir.plan import Kernel, Step
from fuse.ir.program import Call, Check, Region, Repeated, all_steps


def overwritten(steps: Sequence[Step]) -> tuple[tuple[Region, ...], tuple[Region, ...]]:
    """The regions that are written before a step that can fail has run for the last time, and the others."""
    failing = (k for k, step in enumerate(steps, 1) if any(isinstance(s, Call | Check) for s in all_steps([step])))
    count = max(failing, default=0)
    early = dict.fromkeys(_regions(steps[:count]))
    return tuple(early), tuple(dict.fromkeys(region for region in _regions(steps[count:]) if region not in early))


def _regions(steps: Sequence[Step | Repeated[Step]]) -> Iterator[Region]:
    kernels = (step for step in all_steps(steps) if isinstance(step, Kernel))
    for store in (stage.store for kernel in kernels for loop in kernel.loops for stage in loop.stages):
        if store.buffer.home == "input":
            spans = (_span(part) or (0, length - 1) for part, length in zip(store.index, store.buffer.shape))
            yield Region(store.buffer, tuple((maximum(first, 0), maximum(last + 1, 0)) for first, last in spans))


def _span(index: Index) -> tuple[Index, Index] | None:
    """The least and greatest value, over all positions and all trips."""
    span = bounds(index)
    while span and (running := [*counters(span[0]), *counters(span[1])]):
        innermost = max(running, key=lambda counter: counter.depth)
        low, high = (over_trips(end, innermost) for end in span)
        span = low and high and (low[0], high[1])
    return span
