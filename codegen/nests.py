"""Writes one scheduled nest as loops: split where an index changes piece, unrolled, with masked ends."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, cycle, islice

from fuse.codegen.accumulators import Accumulator
from fuse.codegen.points import computed, watch
from fuse.codegen.registers import PLAIN_SUM_STEPS
from fuse.codegen.scalar.lockstep import LOCKSTEP
from fuse.codegen.schedule import Schedule, length
from fuse.codegen.streaming import Streaming, streaming
from fuse.codegen.vectors import Lanes, Vectors
from fuse.codegen.work import Loop, Statement, Work
from fuse.ir.index import (
    Axis,
    Index,
    find_cut,
    find_cuts,
    hint,
    is_multiple,
    is_nonnegative,
    maximum,
    minimum,
)
from fuse.ir.loops import Stream, Value
from fuse.ir.program import Buffer
from fuse.ir.stage import Choose, Load, Number

State = list[Value]
Trip = Callable[[Value, State], State]

MAX_CUT_DEPTH = 5
"""An axis is split into at most 2**this pieces; what is left is decided lane by lane."""

MAX_UNORDERED = 2
"""Each cut that may lie on either side of another is needed in both halves, and so doubles the code."""

WIDEST_BORDER = 8


class NestWriter:
    def __init__(self, vectors: Vectors, schedule: Schedule, kind: str, large: Mapping[Buffer, Value]) -> None:
        self.vectors, self.writer, self.schedule, self.kind = vectors, vectors.writer, schedule, kind
        self.large = large
        """When each buffer is large enough to be written past the cache."""
        self.streams: Mapping[Load, Stream] = {}
        self.accumulators: list[Accumulator] = []
        self.starts_scan = False
        self.folds_lanes = any(loop.is_inner and loop.axis == schedule.vector for loop in schedule.loops)
        self.parallel_levels = sum(not loop.is_inner for loop in schedule.loops) if kind in ("fold", "scan") else -1

    def write(self, work: Work) -> None:
        for loop in self.schedule.unrolled:
            work = work.repeated([{loop.axis: position} for position in range(length(loop))], loop.is_inner)
        self.vectors.changing = {target.buffer for target in work.targets}
        # A tile that has no part of a folded axis has no partial result either.
        self._if_any([loop for loop in self.schedule.loops if loop.is_inner], partial(self._level, 0, work), [])

    def _if_any(self, loops: Sequence[Loop], run: Callable[[State], State], state: State) -> State:
        """Run the code unless one of the loops is empty."""
        if not loops:
            return run(state)
        loop, rest = loops[0], partial(self._if_any, loops[1:], run)
        start, stop = self.vectors.first(loop.start), self.vectors.first(loop.stop)
        if _is_at_least(loop, 1):
            self.writer.assume_less(start, stop)
        return self.writer.loop(start, stop, None, state, lambda _, carried: rest(carried))

    def _level(self, level: int, work: Work, state: State) -> State:
        if level != self.parallel_levels:
            return self._axis(level, work, state)
        lanes = self.vectors.lanes
        if self.kind == "scan":
            self._axis(level, work, [self.writer.literal(0, t.dtype, lanes.width) for t in work.targets])
            return state
        folds = [statement for statement in work.statements if statement.combiner]
        self.accumulators = accumulators = [self._accumulator(statement, len(folds)) for statement in folds]
        final = iter(self._axis(level, work, [value for one in accumulators for value in one.start()]))
        results = [one.finish(list(islice(final, one.size)), self.folds_lanes) for one in accumulators]
        self.vectors.store({t: result for fold, result in zip(folds, results) for t in fold.targets}, self.streams)
        return state

    def _accumulator(self, fold: Statement, count: int) -> Accumulator:
        width = self.schedule.lanes if self.folds_lanes else self.vectors.lanes.width
        blocks = self.schedule.blocks if fold.combiner == "add" and fold.dtype.kind in "fc" else 1
        can_wait = fold.combiner == "dot" and count > LOCKSTEP
        return Accumulator(
            self.writer,
            self.schedule.target,
            fold.op,
            fold.dtype,
            width,
            blocks,
            can_wait,
            fold.sites,
            fold.is_real_product,
        )

    def _axis(self, level: int, work: Work, state: State) -> State:
        if level == len(self.schedule.loops):
            return self._point(work, state)
        whole = self.schedule.loops[level]
        is_vector = whole.axis == self.schedule.vector
        pieces = list(self._pieces(whole, work, is_vector, MAX_CUT_DEPTH))
        if self.kind == "scan" and whole.is_inner:
            self.starts_scan = True
            state = self._point(work.at({whole.axis: 0}), state)
            self.starts_scan = False
            pieces = [
                (loop._replace(start=maximum(loop.start, 1), least=loop.least - 1), piece) for loop, piece in pieces
            ]
        for loop, piece in pieces:
            run = partial(self._vector_loops if is_vector else self._scalar_loops, level, loop, piece)
            state = self._if_any([loop], run, state)
        return state

    def _pieces(self, loop: Loop, work: Work, is_vector: bool, depth: int) -> Iterator[tuple[Loop, Work]]:
        """Across lanes every piecewise index must be resolved; elsewhere, only choices between computations."""
        axis = loop.axis
        conditions = list(
            work.conditions() if is_vector else (c.test for c in work.choices() if not _is_border(c, work, axis))
        )
        cut = find_cut(axis, conditions) if depth else None
        if cut is None or sum(not _can_compare(cut, other) for other in find_cuts(axis, conditions)) > MAX_UNORDERED:
            yield loop, work
            return
        before = loop._replace(axis=Axis(axis.number, cut, axis.start), stop=minimum(loop.stop, cut), least=0)
        after = loop._replace(axis=Axis(axis.number, axis.stop, cut), start=maximum(loop.start, cut), least=0)
        for half in (before, after):
            yield from self._pieces(half, work.at({axis: half.axis.expr}), is_vector, depth - 1)

    def _may_overlap(self, loop: Loop, work: Work, step: int) -> bool:
        """Whether a last, partial step can be taken as a whole one that does some positions again, if one fits."""
        is_repeatable = self.kind != "update" and not any(load.buffer in self.vectors.changing for load in work.loads)
        return is_repeatable and not is_multiple(loop.stop - loop.start, step)

    def _unless_short(self, loop: Loop, step: int) -> Value:
        """The loop's stop, or its start if there is no room for one step."""
        writer, start, stop = self.writer, self.vectors.first(loop.start), self.vectors.first(loop.stop)
        if _is_at_least(loop, step):
            return stop
        return writer.op(
            "where", writer.less(writer.integer("subtract", stop, start), writer.literal(step)), start, stop
        )

    def _run(
        self,
        level: int,
        axis: Axis,
        work: Work,
        start: Value,
        stop: Value,
        step: int,
        state: State,
        overlaps: bool = False,
    ) -> State:
        def trip(counter: Value, carried: State) -> State:
            integer = self.writer.integer
            first = integer("minimum", counter, integer("subtract", stop, step)) if overlaps else counter
            if overlaps and axis.number == self.vectors.lanes.axis:
                self.vectors.lanes = Lanes(axis.number, step, repeated=integer("subtract", counter, first))
            self.vectors.counters[axis.number] = first
            return self._level(level + 1, work, carried)

        loop = self.schedule.loops[level]
        if loop.is_inner and any(one.blocks > 1 for one in self.accumulators):
            inside = math.prod(map(self._additions, self.schedule.loops[level + 1 :]))
            if inside <= PLAIN_SUM_STEPS // 2 and _longest(loop) * inside > 4 * step:
                size = PLAIN_SUM_STEPS // inside * step
                return self.writer.loop(start, stop, size, state, partial(self._block, trip, stop, step, size))
        return self.writer.loop(start, stop, step if _longest(loop) > step else None, state, trip)

    def _additions(self, loop: Loop) -> int:
        """The trips that the loop takes, with those that finish what its widest step leaves; at most a block's."""
        narrow = self.schedule.lanes if loop.axis == self.schedule.vector else 1
        wide = narrow * self.schedule.widening if narrow > 1 else self.schedule.copies.get(loop.axis, 1)
        whole, rest = divmod(min(_longest(loop), PLAIN_SUM_STEPS * wide), wide)
        return int(whole + math.ceil(rest / narrow))

    def _block(self, trip: Trip, stop: Value, step: int, size: int, first: Value, state: State) -> State:
        """A short plain sum, which is then added to the total."""
        exact, previous = self.accumulators, iter(state)
        self.accumulators = [replace(one, blocks=1) for one in exact]
        end = self.writer.integer("minimum", self.writer.integer("add", first, size), stop)
        sums = self.writer.loop(first, end, step, [one.start()[0] for one in exact], trip)
        self.accumulators = exact
        return [v for one, part in zip(exact, sums) for v in one.take([*islice(previous, one.size)], [part], None)]

    def _whole_steps(self, loop: Loop, start: Value, stop: Value, step: int) -> Value:
        """Where the last whole step from `start` ends."""
        integer = self.writer.integer
        if start is self.vectors.first(loop.start) and is_multiple(loop.stop - loop.start, step):
            return stop
        count = integer("floor_divide", integer("subtract", stop, start), step)
        end = integer("add", start, integer("multiply", count, step))
        if start is self.vectors.first(loop.start) and _is_at_least(loop, step):
            self.writer.assume_less(start, end)
        return end

    def _scalar_loops(self, level: int, loop: Loop, work: Work, state: State) -> State:
        start, stop = self.vectors.first(loop.start), self.vectors.first(loop.stop)
        copies = self.schedule.copies.get(self.schedule.loops[level].axis, 1)
        if copies > 1 and _longest(loop) >= copies:
            jammed = work.repeated([{loop.axis: loop.axis.expr + k} for k in range(copies)], loop.is_inner)
            overlaps = not loop.is_inner and self._may_overlap(loop, work, copies)
            end = self._unless_short(loop, copies) if overlaps else self._whole_steps(loop, start, stop, copies)
            state, start = self._run(level, loop.axis, jammed, start, end, copies, state, overlaps), end
        return state if start is stop else self._run(level, loop.axis, work, start, stop, 1, state)

    def _vector_loops(self, level: int, loop: Loop, work: Work, state: State) -> State:
        start, stop = self.vectors.first(loop.start), self.vectors.first(loop.stop)
        lanes, longest = self.schedule.lanes, _longest(loop)
        wide = lanes * self.schedule.widening
        while wide > max(lanes, longest):
            wide //= 2
        if not self.folds_lanes and longest < lanes:
            lanes = wide = 1 << (int(longest) - 1).bit_length()
        plan = streaming(loop, work, self.schedule, wide, self.large, self.vectors) if longest >= wide else Streaming()
        if plan.head:
            end = self.writer.integer("minimum", self.writer.integer("add", start, plan.head), stop)
            state, start = self._masked(level, loop, work, start, end, lanes, state), end
        widths = [wide] if longest >= wide else []
        if not plan.streams and _nearly_fills(loop, wide, lanes) and self._may_overlap(loop, work, wide):
            self.vectors.lanes = Lanes(loop.axis.number, wide)
            state, start, widths = self._run(level, loop.axis, work, start, stop, wide, state, overlaps=True), stop, []
        while plan.narrowest and widths[-1] > plan.narrowest:
            widths.append(min(lanes, widths[-1] // 2))
        for width in widths:
            end = stop if width == plan.narrowest else self._whole_steps(loop, start, stop, width)
            self.vectors.lanes, self.streams = Lanes(loop.axis.number, width), plan.streams
            if start is not end:
                state, start = self._run(level, loop.axis, work, start, end, width, state), end
        self.vectors.lanes, self.streams = Lanes(loop.axis.number, lanes), {}
        # After a head, an overlapping vector would fetch back a cache line that has just been streamed out.
        if start is not stop and not plan.head and is_multiple(loop.stop - loop.start, lanes):
            state = self._run(level, loop.axis, work, start, stop, lanes, state)
        elif start is not stop and not plan.head and _is_at_least(loop, lanes) and self._may_overlap(loop, work, lanes):
            state = self._run(level, loop.axis, work, start, stop, lanes, state, overlaps=True)
        elif start is not stop:
            state = self._masked(level, loop, work, start, stop, lanes, state)
        self.vectors.lanes = Lanes()
        return state

    def _masked(self, level: int, loop: Loop, work: Work, start: Value, stop: Value, lanes: int, state: State) -> State:
        def trip(counter: Value, carried: State) -> State:
            integer = self.writer.integer
            self.vectors.counters[loop.axis.number] = counter
            active = integer("minimum", integer("subtract", stop, counter), lanes)
            self.vectors.lanes = Lanes(loop.axis.number, lanes, active)
            return self._level(level + 1, work, carried)

        return self.writer.loop(start, stop, lanes if _longest(loop) > lanes else None, state, trip)

    def _point(self, work: Work, state: State) -> State:
        self.vectors.prefetch(work.ahead)
        value_at = computed(work, self.vectors)
        stored: dict[Load, Value] = {}
        following: State = []
        previous, accumulators = iter(state), iter(self.accumulators)
        for statement in work.statements:
            inputs = [value_at(place) for place in statement.values]
            if statement.combiner and self.kind == "fold":
                accumulator = next(accumulators)
                lanes = self.vectors.lanes.width
                mask = self.vectors.new_lanes() if self.folds_lanes else None
                inputs = [self.writer.splat(value, lanes) for value in inputs]
                following += accumulator.take(list(islice(previous, accumulator.size)), inputs, mask)
                continue
            if statement.combiner:
                last, combined = next(previous), partial(self._scanned, statement)
                inputs = inputs if self.starts_scan else list(accumulate(inputs, combined, initial=last))[1:]
                following.append(self.writer.splat(inputs[-1], last.lanes))
            stored.update(zip(statement.targets, cycle(inputs)))
        self.vectors.store(stored, self.streams)
        return following

    def _scanned(self, scan: Statement, total: Value, value: Value) -> Value:
        result = self.writer.op(scan.op, total, value)
        watch(scan.sites, [total, value], result, self.vectors)
        return result


def _can_compare(first: Index, second: Index) -> bool:
    return is_nonnegative(first - second) or is_nonnegative(second - first)


def _is_border(choice: Choose, work: Work, axis: Axis) -> bool:
    """Whether the choice only fills a few rows at one end with a constant, which a blend does well enough."""
    cut = find_cut(axis, [choice.test])
    is_near_end = cut is None or min(hint(cut - axis.start), hint(axis.stop - cut)) <= WIDEST_BORDER
    return is_near_end and any(isinstance(work.terms[arg], Number) for arg in choice.args)


def _nearly_fills(loop: Loop, wide: int, lanes: int) -> bool:
    """Whether what the wide steps leave of the axis would take as many vectors as one more of them."""
    left = loop.axis.stop % wide if isinstance(loop.axis.stop, int) else 0
    return not loop.is_inner and left > max(lanes, wide - lanes) and _is_at_least(loop, wide)


def _is_at_least(loop: Loop, count: int) -> bool:
    return is_nonnegative(loop.least - count) or is_nonnegative(loop.stop - loop.start - count)


def _longest(loop: Loop) -> float:
    sizes = (loop.stop - loop.start, loop.span, loop.axis.stop - loop.axis.start)
    return min((size for size in sizes if isinstance(size, int)), default=float("inf"))
