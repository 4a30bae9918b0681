"""Joins neighbouring nests that differ only in short axes, so that a point such as (x, y, z) stays in registers."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import NamedTuple

from fuse.codegen.prefetch import prefetches
from fuse.codegen.registers import PLAIN_SUM_STEPS
from fuse.codegen.schedule import MAX_INTERLEAVE, MAX_UNROLLED_COST, Schedule, choose_schedule, known_length, length
from fuse.codegen.work import Loop, Statement, Work, collapsed, work_of
from fuse.ir import ops
from fuse.ir.graph import CallSites
from fuse.ir.index import Axis
from fuse.ir.plan import TileLoop
from fuse.ir.program import Buffer
from fuse.ir.stage import Body, Compute, Term
from fuse.ir.target import Target


class Sweep(NamedTuple):
    """One pass over a tile."""

    work: Work
    loops: list[Loop]
    kind: str

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(access.buffer for access in (*self.work.loads, *self.work.targets)))


def scheduled_sweeps(loop: TileLoop, target: Target) -> Iterator[tuple[Sweep, Schedule]]:
    ahead, in_registers = prefetches(loop, target), loop.in_registers
    sweeps = []
    for nest in loop.nests:
        work, loops = work_of(nest)
        sweeps.append(Sweep(replace(work.without(in_registers), ahead=tuple(ahead[nest])), loops, nest.kind))
    users = Counter(buffer for sweep in sweeps for buffer in sweep.buffers if buffer in loop.scratch)
    for run, joint in _runs(sweeps):
        apart = [_scheduled(sweep, target) for sweep in run]
        if joint:
            inside = Counter(buffer for sweep in run for buffer in sweep.buffers)
            work = joint.work.without({buffer for buffer in inside if inside[buffer] == users[buffer]})
            together = _scheduled(joint._replace(work=work), target)
            apart = [together] if together[1].cost < sum(schedule.cost for _, schedule in apart) else apart
        yield from apart


def _scheduled(sweep: Sweep, target: Target) -> tuple[Sweep, Schedule]:
    if sweep.kind == "scan":
        sweep = _unrolled(sweep, lambda loop: loop.is_inner and _is_short(loop)) or sweep
    if sweep.kind != "update":
        sweep = Sweep(*collapsed(sweep.work, sweep.loops), sweep.kind)
    return sweep, choose_schedule(*sweep, target)


def _runs(sweeps: Sequence[Sweep]) -> Iterator[tuple[list[Sweep], Sweep | None]]:
    """The sweeps in runs that are as long as possible, and for each run of several, the sweep that does it all."""
    if len(sweeps) == 1 or not any(_is_short(loop) for sweep in sweeps for loop in sweep.loops):
        yield from (([sweep], None) for sweep in sweeps)
        return
    run, joint = [sweeps[0]], _unrolled(sweeps[0])
    for sweep in sweeps[1:]:
        unrolled = _unrolled(sweep)
        if joint and unrolled and (longer := _joined(joint, unrolled)):
            run, joint = [*run, sweep], longer
        else:
            yield run, joint if len(run) > 1 else None
            run, joint = [sweep], unrolled
    yield run, joint if len(run) > 1 else None


def _is_short(loop: Loop) -> bool:
    return known_length(loop) <= MAX_INTERLEAVE


def _unrolled(sweep: Sweep, is_short: Callable[[Loop], bool] = _is_short) -> Sweep | None:
    """The sweep without its short loops, and with the others numbered from zero."""
    work, short = sweep.work, [loop for loop in sweep.loops if is_short(loop)]
    if sweep.kind == "update" or work.cost * math.prod(map(length, short)) > MAX_UNROLLED_COST:
        return None
    long = [loop for loop in sweep.loops if not is_short(loop)]
    if sweep.kind == "scan" and any(loop.is_inner for loop in long):
        return None
    if len(long) > 1 and any(statement.combiner == "dot" for statement in work.statements):
        return None  # A matrix product gains more from its register tile.
    for loop in short:
        work = work.repeated([{loop.axis: position} for position in range(length(loop))], loop.is_inner)
    loops = [loop._replace(axis=Axis(number, loop.axis.stop)) for number, loop in enumerate(long)]
    work = work.at({old.axis: new.axis.expr for old, new in zip(long, loops)})
    if any(loop.is_inner for loop in loops):
        return Sweep(work, loops, "fold")
    return Sweep(_scanned(work) if sweep.kind == "scan" else _folded(work), loops, "map")


def _scanned(work: Work) -> Work:
    """The work with each scan, all of whose values are at hand, written out."""
    body = Body()
    places = body.include(work.terms)
    statements = []
    for statement in work.statements:
        combine = partial(body.compute, statement.op, sites=statement.sites)
        running = accumulate((places[value] for value in statement.values), combine)
        statements += [Statement((v,), (target,), None) for v, target in zip(running, statement.targets, strict=True)]
    return Work.of(body, statements, work.ahead)


def _folded(work: Work) -> Work:
    """The work with each fold, all of whose values are at hand, written out."""
    body = Body()
    places = body.include(work.terms)
    statements = []
    for statement in work.statements:
        values = [places[value] for value in statement.values]
        if statement.combiner and statement.op == "add":
            # The identity decides the sign of a sum of zeros.
            values.insert(0, body.number(ops.identity("add", statement.dtype), statement.dtype))
        combined = partial(reduce, partial(_combined, body, statement.op, statement.sites))
        sums = [combined(values[k : k + PLAIN_SUM_STEPS]) for k in range(0, len(values), PLAIN_SUM_STEPS)]
        statements.append(Statement((combined(sums),), statement.targets, None))
    return Work.of(body, statements, work.ahead)


def _combined(body: Body, op: str, sites: CallSites, total: int, value: int) -> int:
    term = body.terms[value]
    if op == "add" and term.dtype.kind == "f" and isinstance(term, Compute) and term.op == "multiply":
        return body.compute("multiply_add", *term.args, total, sites=term.sites + sites)
    return body.compute(op, total, value, sites=sites)


def _joined(first: Sweep, second: Sweep) -> Sweep | None:
    """Both in one pass, if each point of the second needs only what the same point of the first makes."""
    ours, theirs = ([(loop.axis, loop.start, loop.stop) for loop in sweep.loops] for sweep in (first, second))
    if first.kind != "map" or ours != theirs:
        return None
    body = Body()
    places = body.include(first.work.terms)
    statements = [s._replace(values=(places[s.values[0]],)) for s in first.work.statements]
    known: dict[Term, int] = {target: s.values[0] for s in statements for target in s.targets}
    places = body.include(second.work.terms, known=known)
    statements += [s._replace(values=tuple(places[value] for value in s.values)) for s in second.work.statements]
    work = Work.of(body, statements, (*first.work.ahead, *second.work.ahead))
    early, late = ({target.buffer for target in sweep.work.targets} for sweep in (first, second))
    in_place = {target for s in work.statements if not s.combiner for target in s.targets}
    is_apart = early.isdisjoint(late) and all(x.buffer not in early | late or x in in_place for x in work.loads)
    return second._replace(work=work) if is_apart and work.cost <= MAX_UNROLLED_COST else None
