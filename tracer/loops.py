"""Traces `for k in range(...)` once, with a symbolic k, so that code does not grow with the number of trips.

That is right only if every trip does the same. So each decision about k must hold for all its values, and the
variables that a trip reads must be left as it found them, but for the contents of arrays. Anything else
abandons the trace, and the next attempt traces more of the loop's trips one by one.
"""

from collections.abc import Iterator
from types import FrameType
from typing import Any

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder
from fuse.ir.call import Size, Trace, sources_of
from fuse.ir.index import Counter, Index, ceil_div, counters, hint
from fuse.tracer import membrane, sizes
from fuse.tracer.array import Buffer
from fuse.tracer.bytecode import Loop
from fuse.tracer.marks import check_no_example
from fuse.tracer.numbers import MAX_SIZE, from_size
from fuse.tracer.present import is_passing
from fuse.tracer.recording import current, retry
from fuse.tracer.trips import Scope, Site
from fuse.tracer.variables import Tallies, Variables, measure_floats

LEAST_ROLLED = 17
"""Fewer trips are traced one by one, which lets them fuse with each other."""


def rolled_range(frame: FrameType, loop: Loop, start: Index, stop: Index, step: int) -> Iterator[Any] | None:
    """The values of the loop's variable, or None if every trip is to be traced."""
    recording = current()
    if is_passing() or max(abs(hint(start)), abs(hint(stop)), abs(step)) >= MAX_SIZE:
        return None
    site = recording.sites.setdefault((frame.f_code, frame.f_lasti), Site())
    count = ceil_div(stop - start if step > 0 else start - stop, abs(step))
    if not site.split or recording.compares_identity or not (counters(count) or sizes.at_least(count, LEAST_ROLLED)):
        return None
    ends, period = site.split
    trips = (count - 2 * ends) // period
    if not sizes.at_least(trips, 1):
        return None
    last = sizes.pin(count - ends - trips * period)

    def values(first: Index, number: int) -> Iterator[Any]:
        return (membrane.lift(from_size(start + (first + k) * step)) for k in range(number))

    def run() -> Iterator[Any]:
        yield from values(0, ends)
        measure_floats(frame, site)
        tallies = Tallies(frame, loop, site)
        counter = _open(site, trips)
        tallies.set(counter.expr)
        before = Variables(frame, loop)
        yield from values(ends + counter.expr * period, period)
        tallies.check(counter.expr + 1)
        tallies.set(counter.expr)
        _close(counter, before.successors(Variables(frame, loop), site))
        tallies.set(trips)
        yield from values(count - last, last)

    return run()


def _open(site: Site, trips: Index) -> Counter:
    recording = current()
    counter = Counter(f"k{len(recording.counters)}", trips, len(recording.open_scopes) - 1)
    recording.counters[counter] = site
    recording.scope = Scope(GraphBuilder(recording.locate), recording.scope, site, counter)
    return counter


def _close(counter: Counter, successors: dict[Buffer, Buffer]) -> None:
    """`successors` gives, for each buffer whose variables now name a new one, that new buffer."""
    recording = current()
    scope = recording.scope
    if scope.counter is not counter:
        retry(scope.site, unroll=True)  # An inner loop was left early.
    assert scope.outer
    finals = {old: new.contents() for old, new in successors.items() if old in scope.buffers or old.contents()}
    finals |= {b: b.contents() for b, entry in scope.buffers.items() if b.version != entry.version and b not in finals}
    writes = {
        b: g.Write(scope.buffers[b].input, node) for b, node in finals.items() if node is not scope.buffers[b].input
    }
    body = g.Graph((), tuple(writes.values()), tuple(scope.checks))
    check_closed(body)
    recording.scope = outer = scope.outer
    recording.closed_nodes += len(scope.builder)
    repeat = outer.builder.repeat(body, counter, scope.args)
    outer.checks.update({repeat: None} if body.checks else {})
    for buffer, entry in scope.buffers.items():
        initial = scope.args[entry.input.slot]
        final = outer.builder.carried(repeat, entry.input.slot) if buffer in writes else initial
        if buffer in successors:
            # The old buffer stays behind: a name for it may mean the value before the first trip, or before the last.
            successors[buffer].move_to(outer, final, None)
        else:
            buffer.move_to(outer, final, entry.outer_input)


def check_closed(graph: g.Graph) -> None:
    """Give up the attempt if the current scope's graph uses what a finished loop left behind."""
    recording = current()
    check_no_example(graph)
    if not recording.counters:
        return
    for node in graph.nodes:
        if node not in recording.scope.builder:
            retry(*recording.counters.values(), unroll=True)
        index = node.index if isinstance(node, g.View) else [node.index] if isinstance(node, g.Iota) else []
        for size in (*node.shape, *index, *([node.counter.trips] if isinstance(node, g.Repeat) else [])):
            recording.check_running(size)


def check_finished(trace: Trace) -> None:
    """Give up the attempt if Python is to compute something for one trip of a loop, or could tell trips apart."""
    recording = current()
    if recording.compares_identity and recording.counters:
        retry(*recording.counters.values(), unroll=True)
    check_closed(trace.graph)
    for source in sources_of(trace) if recording.counters else ():
        if isinstance(source, Size):
            recording.check_running(source.size)
