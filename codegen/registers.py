"""Chooses how many points one trip of a nest's innermost loop takes, so that its registers are put to use."""

import math
from collections.abc import Sequence
from dataclasses import replace

from fuse.codegen.builder import F32
from fuse.codegen.scalar.lockstep import LOCKSTEP
from fuse.codegen.schedule import MAX_UNROLLED_COST, Schedule, access_cost, crossing, length
from fuse.codegen.work import Loop, Work
from fuse.ir import ops
from fuse.ir.index import Axis, atoms, substitute
from fuse.ir.stage import Compute, Term
from fuse.ir.target import Target

PLAIN_SUM_STEPS, PLAIN_BLOCKS = 32, 4
"""The most additions in a block of a sum, and the most blocks that are added without their rounding errors."""

MAX_LANES = 64
STENCIL_ROWS = 4
NARROW_CHAINS = {"exp", "log"}
LIGHT_COST, HEAVY_COST = 16, 300
"""A light body waits on its loads and its accumulator; a heavy one has enough to do without being widened."""


def with_register_tile(work: Work, schedule: Schedule, kind: str) -> Schedule:
    target = schedule.target
    vector = next((loop for loop in schedule.loops if loop.axis == schedule.vector), None)
    inner = [loop for loop in schedule.loops if loop.is_inner]
    others = [loop for loop in reversed(schedule.loops) if not loop.is_inner and loop is not vector]
    cost = work.cost * math.prod(map(length, schedule.unrolled))
    if vector and cost <= HEAVY_COST:
        schedule = replace(schedule, widening=_widening(work, schedule, vector, target))

    is_light_fold = kind == "fold" and cost <= LIGHT_COST
    sharing = [loop for loop in others if is_light_fold and _shares_operand(work, loop, inner)]
    turned = [access for access in (*work.loads, *work.targets) if crossing(access, schedule)]
    across = crossing(turned[0], schedule) if turned and kind != "update" else None
    side = min(schedule.lanes, target.block_lanes(turned[0].dtype)) if turned else 1
    if sharing and vector:
        schedule = _sharing_loads(work, schedule, sharing, vector, target)
    elif across and vector and cost * side <= MAX_UNROLLED_COST:
        last = (across, vector) if kind == "map" else ()
        loops = (*(loop for loop in schedule.loops if loop not in last), *last)
        # Each step of a scan waits for the last, so it takes two vectors to keep busy.
        widening = 2 if kind == "scan" and length(vector) % (2 * schedule.lanes) == 0 else schedule.widening
        schedule = replace(schedule, loops=loops, widening=widening, copies={across.axis: side})
    elif kind == "map" and vector and others and cost <= HEAVY_COST and _overlaps(work, others[0]):
        schedule = replace(
            schedule, widening=max(1, schedule.widening // STENCIL_ROWS), copies=_copies(others[:1], STENCIL_ROWS)
        )
    elif vector and vector.is_inner and others and _has_idle_ends(work, schedule, vector, cost):
        schedule = replace(schedule, widening=1, copies=_copies(others[:1], LOCKSTEP))
    elif kind == "scan" and others and not vector:
        schedule = replace(schedule, copies=_copies(others[:1], 4))
    elif is_light_fold and inner and inner[-1] is not vector:
        # Several sums are as independent as several rows, and leave no registers for both.
        is_crowded = len(work.statements) * schedule.widening >= target.registers // 2
        schedule = replace(schedule, copies=_copies(inner[-1:], 1 if is_crowded else 4))

    per_trip = math.prod(schedule.copies.get(loop.axis, 1) for loop in inner)
    per_trip *= schedule.lanes * schedule.widening if vector in inner else 1
    points = math.prod(length(loop) if isinstance(loop.span, int) else math.inf for loop in inner)
    return replace(schedule, blocks=points / (PLAIN_SUM_STEPS * per_trip))


def _copies(loops: Sequence[Loop], most: int) -> dict[Axis, int]:
    return {loop.axis: max(1, min(length(loop), most)) for loop in loops}


def _registers_per_value(work: Work) -> int:
    return 2 if any(term.dtype.kind == "c" for term in work.terms) else 1


def is_long_formula(term: Term, cost: float) -> bool:
    return isinstance(term, Compute) and not isinstance(term.op, ops.UserOp) and cost >= ops.OPS["exp"].cost


def _has_idle_ends(work: Work, schedule: Schedule, vector: Loop, cost: float) -> bool:
    """Whether much of each row would go through a long formula a register at a time."""
    wide = LOCKSTEP * schedule.lanes
    is_short = length(vector) < 4 * wide and length(vector) % wide != 0
    return is_short and cost * LOCKSTEP <= HEAVY_COST and any(map(is_long_formula, work.terms, work.costs))


def _is_narrow_chain(work: Work) -> bool:
    """Whether all the long formulas are ones whose steps wait for each other and keep few values alive."""
    computed = [term for term in work.terms if isinstance(term, Compute)]
    costly = {term.op for term in computed if ops.cost(term.op, F32) > ops.cost("divide", F32)}
    return bool(costly) and costly <= NARROW_CHAINS and _registers_per_value(work) == 1


def _widening(work: Work, schedule: Schedule, vector: Loop, target: Target) -> int:
    """Four registers for each value, or eight for a narrow chain, unless shuffles would multiply beyond 16 bytes."""
    widening = (4 if target.vector_bytes > 16 else 2) // _registers_per_value(work)
    if target.vector_bytes == 32 and _is_narrow_chain(work) and length(vector) >= 32 * schedule.lanes:
        widening *= 2
    # What a fold stores once, after its loop, is no reason to narrow that.
    is_matrix = all(statement.combiner == "dot" for statement in work.statements) and not schedule.unrolled
    for access in (*work.loads, *(() if is_matrix else work.targets)):
        if access_cost(access, schedule) > 1:
            widening = max(1, min(widening, 16 // (access.dtype.itemsize * schedule.lanes)))
    while widening > 1 and schedule.lanes * widening > min(MAX_LANES, length(vector)):
        widening //= 2
    return widening


def _sharing_loads(work: Work, schedule: Schedule, sharing: Sequence[Loop], vector: Loop, target: Target) -> Schedule:
    """A block of accumulators, as in the kernel of a matrix product."""
    if vector.is_inner:
        widening = 1 if len(sharing) > 1 else min(2, schedule.widening)
        return replace(
            schedule,
            widening=widening,
            copies=_copies(sharing[:2], 4 if target.registers >= 32 or len(sharing) == 1 else 3),
        )
    rows, widening = sharing[0], min(schedule.widening, target.registers // 8 // _registers_per_value(work))
    # Beyond a plain product, each sum's operand takes a register of its own on the way.
    spare = 2 if all(statement.combiner == "dot" for statement in work.statements) else 2 + 2 * widening
    free = (target.registers - widening - spare) // len(work.statements) // _registers_per_value(work)
    # The rows go innermost, so that the other operand's panel stays in cache across them.
    loops = sorted(schedule.loops, key=lambda loop: (loop.is_inner, loop is rows))
    most = max(1, min(6 if widening > 1 else 12, free // widening))
    # Evened out, since the last trip overlaps the one before.
    copies = math.ceil(length(rows) / math.ceil(length(rows) / most))
    return replace(schedule, widening=widening, loops=tuple(loops), copies={rows.axis: copies})


def _shares_operand(work: Work, loop: Loop, inner: Sequence[Loop]) -> bool:
    """Whether positions along the loop would all load the same values, as the rows of a product do."""
    is_product = any(statement.combiner == "dot" for statement in work.statements)
    for load in work.loads:
        axes = {atom for atom in atoms(load.address) if isinstance(atom, Axis)}
        if loop.axis not in axes and any(other.axis in axes for other in inner) and (is_product or len(axes) > 1):
            return True
    return False


def _overlaps(work: Work, loop: Loop) -> bool:
    """Whether neighbouring rows compute much the same values, as those of a stencil do."""
    addresses = {load.address for load in work.loads}
    if not any(
        loop.axis in atoms(a) and substitute(a, {loop.axis: loop.axis.expr + 1}) in addresses for a in addresses
    ):
        return False
    return work.repeated([{loop.axis: loop.axis.expr + k} for k in range(2)], is_inner=False).cost < 1.7 * work.cost
