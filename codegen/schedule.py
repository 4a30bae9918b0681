"""Chooses how a nest runs: its vector axis, its loop order, and what is unrolled."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from fuse.codegen.work import Loop, Work
from fuse.ir.index import Atom, Axis, atoms, estimate, linear_part, stride, tests
from fuse.ir.stage import Load, Number, Position, Term, indices
from fuse.ir.target import Target

MAX_INTERLEAVE = 16
"""The longest stride that is read as whole vectors and shuffled, rather than gathered."""

SHORT_AXIS, MAX_UNROLLED_COST = 8, 500

PLAIN_SUM_STEPS = 32
"""The most additions in a row that an accumulator takes without carrying their rounding errors."""

LOOP_COST, GATHER_COST, SCATTER_COST = 4, 1.5, 2.5


@dataclass(frozen=True)
class Schedule:
    loops: tuple[Loop, ...]
    """Outermost first, without the unrolled ones."""
    unrolled: tuple[Loop, ...]
    vector: Axis | None
    lanes: int
    widening: int = 1
    """How many machine vectors the main loop takes at once, so that independent instructions interleave."""
    copies: dict[Axis, int] = field(default_factory=dict)
    """How many positions of other axes each trip takes."""
    compensates: bool = False


def length(loop: Loop) -> int:
    return max(1, min(estimate(loop.span), estimate(loop.axis.stop)))


def choose_schedule(work: Work, loops: Sequence[Loop], kind: str, target: Target) -> Schedule:
    schedule = cheapest(work, loops, kind, target, lambda _: math.inf)
    return _with_register_tile(work, schedule, kind, target)


def cheapest(
    work: Work, loops: Sequence[Loop], kind: str, target: Target, packing_cost: Callable[[Load], float]
) -> Schedule:
    """The best vector axis. `packing_cost` is that of making a load contiguous, for each tile."""
    depends = _dependences(work)
    candidates = _candidates(work, loops, kind, target)
    return min(candidates, key=lambda schedule: _cost(work, depends, schedule, packing_cost))


def _lanes(work: Work, target: Target) -> int:
    """A full vector of the narrowest floats, as long as the widest values then take no more than two."""
    types = [term.dtype for term in (*work.terms, *work.targets) if not isinstance(term, Number | Position)]
    sizes = [dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize for dtype in types]
    floats = [max(size, 4) for size, dtype in zip(sizes, types) if dtype.kind in "fc"]
    return target.vector_bytes // min(floats or [max(sizes)])


def _spread(work: Work, axis: Axis) -> float:
    """How far a step along the axis moves through memory; the loop that moves least goes innermost."""
    steps = [stride(load.address, axis) for load in (*work.loads, *work.targets, *work.targets)]
    moving = [MAX_INTERLEAVE if step is None else abs(estimate(step)) for step in steps if step != 0]
    return sum(math.log(step or 1) for step in moving) / len(moving) if moving else math.inf


def _candidates(work: Work, loops: Sequence[Loop], kind: str, target: Target) -> Iterator[Schedule]:
    by_spread = sorted(loops, key=lambda loop: -_spread(work, loop.axis))
    lanes = _lanes(work, target)
    for vector in [*reversed(by_spread), None]:
        if vector and vector.is_inner and kind != "fold":
            continue
        unrolled = _unrolled(work, by_spread, vector, kind)
        rest = [loop for loop in by_spread if loop is not vector and loop not in unrolled] + [vector] * bool(vector)
        parallel = [loop for loop in rest if loop and not loop.is_inner]
        inner = [loop for loop in rest if loop and loop.is_inner]
        order = [*(loop for loop in loops if loop.is_inner), *parallel] if kind == "update" else parallel + inner
        fitted = min(lanes, 1 << (length(vector) - 1).bit_length()) if vector else 1
        yield Schedule(tuple(order), tuple(unrolled), vector.axis if vector else None, fitted)


def _unrolled(work: Work, loops: Sequence[Loop], vector: Loop | None, kind: str) -> list[Loop]:
    """Short axes whose elements lie between those of a vector, or that choose among pieces."""
    chosen: list[Loop] = []
    cost = work.cost
    conditions = work.conditions()
    for loop in reversed(loops):
        is_whole = loop.start == 0 and loop.stop == loop.axis.stop
        if loop is vector or not is_whole or not isinstance(loop.stop, int) or (loop.is_inner and kind != "fold"):
            continue
        steps = [
            (stride(a.address, loop.axis), stride(a.address, vector.axis))
            for a in (*work.loads, *work.targets)
            if vector
        ]
        is_between = any(
            isinstance(own, int) and isinstance(step, int) and 0 < abs(own) < abs(step) <= MAX_INTERLEAVE
            for own, step in steps
        )
        is_useful = (loop.is_inner and loop.stop <= 4) or any(loop.axis in atoms(test) for test in conditions)
        is_wanted = is_between or (is_useful and loop.stop <= SHORT_AXIS)
        if is_wanted and cost * loop.stop <= MAX_UNROLLED_COST and kind != "update":
            chosen.append(loop)
            cost *= loop.stop
    return chosen


def _dependences(work: Work) -> list[set[Atom]]:
    found: list[set[Atom]] = []
    for term in (*work.terms, *work.targets):
        found.append({atom for index in indices(term) for atom in atoms(index)}.union(*(found[a] for a in term.args)))
    return found


def access_cost(load: Load, schedule: Schedule, is_store: bool = False) -> float:
    """Per vector."""
    if schedule.vector is None:
        return 1
    step = stride(load.address, schedule.vector)
    if step is None and not any(schedule.vector in atoms(a.args[0]) for a in atoms(load.address) if len(a.args) == 2):
        # Piecewise addresses are linear once the loop is split.
        cuts = [test for test in tests(load.address) if linear_part(test, schedule.vector)[0] != 0]
        step = 1 if cuts and linear_part(load.address, schedule.vector)[0] == 0 else None
    if isinstance(step, int) and abs(step) <= MAX_INTERLEAVE:
        return 1 if step in (0, 1) else 1 + abs(step)
    return schedule.lanes * (SCATTER_COST if is_store else GATHER_COST)


def _cost(work: Work, depends: list[set[Atom]], schedule: Schedule, packing_cost: Callable[[Load], float]) -> float:
    """Instructions per tile, given that each value is hoisted out of the loops it does not depend on."""
    trips = [1.0]
    for loop in schedule.loops:
        trips.append(trips[-1] * math.ceil(length(loop) / (schedule.lanes if loop.axis == schedule.vector else 1)))
    total = LOOP_COST * sum(trips[:-1])
    rows = [loop.axis for loop in schedule.loops if not loop.is_inner and loop.axis != schedule.vector]
    is_folded = any(loop.is_inner and loop.axis == schedule.vector for loop in schedule.loops)
    items: list[Term] = [*work.terms, *work.targets]
    for place, (term, axes) in enumerate(zip(items, depends)):
        depth = max((k + 1 for k, loop in enumerate(schedule.loops) if loop.axis in axes), default=0)
        count = trips[depth] * math.prod(length(loop) for loop in schedule.unrolled if loop.axis in axes)
        if not isinstance(term, Load):
            total += count * work.costs[place]
        elif place < len(work.terms):
            # A register tile shares a load among the rows that it does not depend on.
            count /= 4 if depth > len(rows) + 1 - is_folded and not axes.issuperset(rows) else 1
            total += min(count * access_cost(term, schedule), count + packing_cost(term))
        elif is_folded and schedule.vector not in axes:
            total += count * (2 + 3 * math.log2(schedule.lanes))
        else:
            total += count * access_cost(term, schedule, is_store=True)
    return total


def _with_register_tile(work: Work, schedule: Schedule, kind: str, target: Target) -> Schedule:
    vector = next((loop for loop in schedule.loops if loop.axis == schedule.vector), None)
    inner = [loop for loop in schedule.loops if loop.is_inner]
    others = [loop for loop in reversed(schedule.loops) if not loop.is_inner and loop is not vector]
    cost = work.cost * math.prod(length(loop) for loop in schedule.unrolled)
    is_plain = all(access_cost(access, schedule) == 1 for access in (*work.loads, *work.targets))
    widening = 1 if not is_plain or cost > 300 else 2 if target.registers < 32 else 4
    widening = max(1, widening // 2) if any(term.dtype.kind == "c" for term in work.terms) else widening
    while vector and widening > 1 and schedule.lanes * widening > min(64, length(vector)):
        widening //= 2
    loops, copies = schedule.loops, {}
    reusing = [loop for loop in others if cost <= 12 and kind == "fold" and _shares_operand(work, loop, inner)]
    if reusing and vector and vector.is_inner:
        widening = 1 if len(reusing) > 1 else min(2, widening)
        copies = {loop.axis: min(length(loop), 4 if target.registers >= 32 else 3) for loop in reusing[:2]}
    elif reusing and vector:
        rows = reusing[0]
        accumulators = (
            (target.registers - widening - 2) // len(work.statements) // (1 + (work.terms[-1].dtype.kind == "c"))
        )
        copies = {rows.axis: max(1, min(length(rows), 6 if widening > 1 else 12, accumulators // widening))}
        # The rows go innermost, so that the other operand's panel stays in cache across them.
        loops = (*(loop for loop in loops if not loop.is_inner and loop is not rows), rows, *inner)
    elif (
        kind == "map"
        and vector
        and (across := _crossing(work, schedule, others))
        and cost * schedule.lanes <= MAX_UNROLLED_COST
    ):
        copies = {across.axis: schedule.lanes}
        loops = (*(loop for loop in loops if loop not in (across, vector)), across, vector)
    elif kind == "scan" and others and not vector:
        copies = {others[0].axis: min(length(others[0]), 4)}
    elif kind == "fold" and inner and inner[-1] is not vector and cost <= 16:
        copies = {inner[-1].axis: min(length(inner[-1]), 4)}
    per_step = math.prod(copies.get(loop.axis, 1) for loop in inner) * (
        schedule.lanes * widening if vector in inner else 1
    )
    is_long = math.prod(map(length, inner)) > PLAIN_SUM_STEPS * per_step
    compensates = is_long or not all(isinstance(loop.span, int) for loop in inner)
    return replace(schedule, loops=loops, widening=widening if vector else 1, copies=copies, compensates=compensates)


def _crossing(work: Work, schedule: Schedule, others: Sequence[Loop]) -> Loop | None:
    """An axis along which a gathered operand is contiguous, so that squares of it can be read and turned."""
    gathered = [load for load in work.loads if access_cost(load, schedule) == schedule.lanes * GATHER_COST]
    long = (loop for loop in others if length(loop) >= schedule.lanes)
    return next((loop for loop in long if any(stride(load.address, loop.axis) == 1 for load in gathered)), None)


def _shares_operand(work: Work, loop: Loop, inner: Sequence[Loop]) -> bool:
    """Whether positions along the loop would all load the same values, as the rows of a product do."""
    is_product = any(statement.combiner == "dot" for statement in work.statements)
    for load in work.loads:
        axes = {atom for atom in atoms(load.address) if isinstance(atom, Axis)}
        if loop.axis not in axes and any(other.axis in axes for other in inner) and (is_product or len(axes) > 1):
            return True
    return False
