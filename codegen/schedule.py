"""Chooses how a nest runs: its vector axis, its loop order, and which short axes are unrolled."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from fuse.codegen.work import Loop, Work
from fuse.ir.index import Atom, Axis, Piecewise, atoms, estimate, linear_part, stride
from fuse.ir.stage import Load, Number, Position, Term, indices
from fuse.ir.target import Target

MAX_INTERLEAVE = 16
"""The longest stride that is read as whole vectors and shuffled, rather than gathered."""

SHORT_AXIS, MAX_UNROLLED_COST = 8, 500

SPARE_REGISTERS = 4
"""For the operands of a matrix product."""

FOLDED_PRODUCT = 1.3
"""A matrix product with its lanes along the sum loads more for each multiply than one that broadcasts."""

LOOP_COST, SCAN_STEP_COST, GATHER_COST, SCATTER_COST, MASKED_STORE_COST = 4, 2, 2, 2.5, 2


@dataclass(frozen=True)
class Schedule:
    loops: tuple[Loop, ...]
    """Outermost first, without the unrolled ones."""
    unrolled: tuple[Loop, ...]
    vector: Axis | None
    lanes: int
    target: Target
    widening: int = 1
    """How many machine vectors the main loop takes at once, so that independent instructions interleave."""
    copies: dict[Axis, int] = field(default_factory=dict)
    """How many positions of other axes each trip takes."""
    blocks: float = 1
    """How many blocks of plain additions a sum would take."""
    cost: float = 0


def length(loop: Loop) -> int:
    return max(1, min(estimate(loop.span), estimate(loop.axis.stop)))


def known_length(loop: Loop) -> float:
    """That of an axis which every tile runs all through; infinite if it is cut or symbolic."""
    return loop.stop if isinstance(loop.stop, int) and (loop.start, loop.stop) == (0, loop.axis.stop) else math.inf


def choose_schedule(
    work: Work,
    loops: Sequence[Loop],
    kind: str,
    target: Target,
    packing_cost: Callable[[Load], float] = lambda _: math.inf,
) -> Schedule:
    """The best vector axis. `packing_cost` is that of making a load contiguous, for each tile."""
    depends = _dependences(work)
    candidates = _candidates(work, loops, kind, target)
    costed = (replace(schedule, cost=_cost(work, kind, depends, schedule, packing_cost)) for schedule in candidates)
    return min(costed, key=lambda schedule: schedule.cost)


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
    lanes, has_masks = _lanes(work, target), can_mask(work, target)
    for vector in [*reversed(by_spread), None]:
        if vector and vector.is_inner and (kind != "fold" or work.has_ordered_fold):
            continue
        unrolled = _unrolled(work, by_spread, vector, kind, target)
        rest = [loop for loop in by_spread if loop is not vector and loop not in unrolled] + [vector] * bool(vector)
        parallel = [loop for loop in rest if loop and not loop.is_inner]
        inner = [loop for loop in rest if loop and loop.is_inner]
        order = [*(loop for loop in loops if loop.is_inner), *parallel] if kind == "update" else parallel + inner
        fitted = min(lanes, _fitted(length(vector), has_masks)) if vector else 1
        yield Schedule(tuple(order), tuple(unrolled), vector.axis if vector else None, fitted, target)


def can_mask(work: Work, target: Target) -> bool:
    return all(target.has_masks(access.dtype.itemsize) for access in (*work.loads, *work.targets))


def _fitted(count: int, has_masks: bool) -> int:
    """The lanes for a short axis. Where a mask would mean a step for each lane, two vectors overlap instead."""
    return 1 << ((count - 1).bit_length() if has_masks else count.bit_length() - 1)


def _unrolled(work: Work, loops: Sequence[Loop], vector: Loop | None, kind: str, target: Target) -> list[Loop]:
    """Short axes whose elements lie between those of a vector, or that choose among pieces."""
    chosen: list[Loop] = []
    cost, carried = work.cost, 1.0
    # Each position of a long fold has its own running values, which must fit in registers.
    conditions, is_matrix = work.conditions(), _is_matrix_product(work, loops)
    longest = SHORT_AXIS if is_matrix else MAX_INTERLEAVE
    is_carrying = any(loop.is_inner and (loop is vector or known_length(loop) > longest) for loop in loops)
    if is_matrix and is_carrying and vector and vector.is_inner:
        return []
    registers = target.registers - SPARE_REGISTERS * is_matrix
    for loop in reversed(loops):
        count = known_length(loop)
        if loop is vector or cost * count > MAX_UNROLLED_COST or kind == "update" or (loop.is_inner and kind != "fold"):
            continue
        is_between = vector and any(_lies_between(a, loop.axis, vector.axis) for a in (*work.loads, *work.targets))
        is_useful = (loop.is_inner and count <= 4) or any(loop.axis in atoms(test) for test in conditions)
        more = count if is_carrying and not loop.is_inner else 1
        if (is_between or (is_useful and count <= SHORT_AXIS)) and carried * more <= registers:
            chosen.append(loop)
            cost, carried = cost * count, carried * more
    return chosen


def _lies_between(access: Load, axis: Axis, vector: Axis) -> bool:
    own, step = stride(access.address, axis), stride(access.address, vector)
    return isinstance(own, int) and isinstance(step, int) and 0 < abs(own) < abs(step) <= MAX_INTERLEAVE


def _dependences(work: Work) -> list[set[Atom]]:
    found: list[set[Atom]] = []
    for term in (*work.terms, *work.targets):
        found.append({atom for index in indices(term) for atom in atoms(index)}.union(*(found[a] for a in term.args)))
    return found


def access_cost(load: Load, schedule: Schedule, is_store: bool = False, has_neighbour: bool = False) -> float:
    """Per vector. An access shares its shuffles with those of the elements beside it."""
    if schedule.vector is None:
        return 1
    step = stride(load.address, schedule.vector)
    is_masked = any(loop.axis == schedule.vector and length(loop) < schedule.lanes for loop in schedule.loops)
    if step is None and linear_part(load.address, schedule.vector)[0] == 0:
        holders = [atom for atom in atoms(load.address) if any(schedule.vector in atoms(arg) for arg in atom.args)]
        # A piecewise address is linear once the loop is split.
        step = 1 if all(isinstance(atom, Piecewise) for atom in holders) else None
    if isinstance(step, int) and abs(step) <= MAX_INTERLEAVE:
        cost: float = 1 + MASKED_STORE_COST * (is_masked and is_store) if step in (0, 1) else 1 + abs(step)
    else:
        cost = schedule.lanes * (SCATTER_COST if is_store else GATHER_COST)
    across = crossing(load, schedule)
    if step is None or is_masked or not (has_neighbour or across):
        return cost
    side = min(schedule.lanes, schedule.target.block_lanes(load.dtype))
    # A fold or scan cannot end with a square that overlaps the last.
    left_over = length(across) % side / length(across) if across and across.is_inner else 0
    return min(cost, (1 - left_over) * (1.5 + math.log2(side)) + left_over * cost)


def crossing(access: Load, schedule: Schedule) -> Loop | None:
    """A loop along which each lane's elements are neighbours, so that squares of them can be moved and turned."""
    if schedule.vector is None or stride(access.address, schedule.vector) in (None, -1, 0, 1):
        return None
    long = (loop for loop in schedule.loops if loop.axis != schedule.vector and length(loop) >= schedule.lanes)
    return next((loop for loop in long if stride(access.address, loop.axis) == 1), None)


def _cost(
    work: Work, kind: str, depends: list[set[Atom]], schedule: Schedule, packing_cost: Callable[[Load], float]
) -> float:
    """Instructions per tile, given that each value is hoisted out of the loops it does not depend on."""
    trips = [1.0]
    for loop in schedule.loops:
        trips.append(trips[-1] * math.ceil(length(loop) / (schedule.lanes if loop.axis == schedule.vector else 1)))
    total = LOOP_COST * sum(trips[:-1]) + (SCAN_STEP_COST * trips[-1] if kind == "scan" else 0)
    rows = [loop.axis for loop in schedule.loops if not loop.is_inner and loop.axis != schedule.vector]
    is_folded = any(loop.is_inner and loop.axis == schedule.vector for loop in schedule.loops)
    items: list[Term] = [*work.terms, *work.targets]
    spots = {(item.buffer, item.address) for item in items if isinstance(item, Load)}

    def moving(access: Load, is_store: bool) -> float:
        is_unrolled = any(stride(access.address, loop.axis) == 1 for loop in schedule.unrolled)
        has_neighbour = is_unrolled or any((access.buffer, access.address + k) in spots for k in (-1, 1))
        return access_cost(access, schedule, is_store, has_neighbour)

    for place, (term, axes) in enumerate(zip(items, depends)):
        depth = max((k + 1 for k, loop in enumerate(schedule.loops) if loop.axis in axes), default=0)
        count = trips[depth] * math.prod(length(loop) for loop in schedule.unrolled if loop.axis in axes)
        if not isinstance(term, Load):
            total += count * work.costs[place]
        elif place < len(work.terms):
            # A register tile shares a load among the rows, or the vectors, that it does not depend on.
            if rows and depth > len(rows) + 1 - is_folded:
                count /= 4 if not axes.issuperset(rows) else 1 if schedule.vector in axes else 2
            total += min(count * moving(term, is_store=False), count + packing_cost(term))
        elif is_folded and schedule.vector not in axes:
            total += count * (2 + 3 * math.log2(schedule.lanes))
        else:
            total += count * moving(term, is_store=True)
    return total * (FOLDED_PRODUCT if is_folded and _is_matrix_product(work, schedule.loops) else 1)


def _is_matrix_product(work: Work, loops: Sequence[Loop]) -> bool:
    return work.statements[0].combiner == "dot" and sum(length(loop) >= 4 for loop in loops if not loop.is_inner) > 1
