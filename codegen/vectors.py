"""Computes indices and moves vectors to and from memory, by the stride that each access has across lanes."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from fuse.codegen.builder import I32, U8
from fuse.codegen.schedule import MAX_INTERLEAVE
from fuse.codegen.shuffles import blocks_of, joined, picked, transposed
from fuse.codegen.writer import Writer
from fuse.ir.index import Atom, Axis, Index, Lookup, Piecewise, Symbol, atoms, stride, terms
from fuse.ir.loops import Literal, Place, Prefetch, Stream, Value, Write
from fuse.ir.ops import INT64, Array
from fuse.ir.program import Buffer
from fuse.ir.stage import Load
from fuse.ir.target import Target


class Lanes(NamedTuple):
    """The positions that a vector holds: `width` in a row along an axis, of which `active` exist."""

    axis: int | None = None
    width: int = 1
    active: Value | None = None
    repeated: Value | None = None
    """How many of the first lanes an earlier vector held too."""


class Vectors:
    def __init__(self, writer: Writer, target: Target) -> None:
        self.writer, self.target = writer, target
        self.symbols: dict[Symbol, Value] = {}
        self.parameters: dict[Symbol, Value] = {}
        self.counters: dict[int, Value] = {}
        """The position along each enclosing axis; for the vector axis, that of the first lane."""
        self.lanes = Lanes()
        self.changing: Collection[Buffer] = ()

    def index(self, index: Index) -> Value:
        """The value in every lane."""
        if (axis := self._vector_axis(index)) and (step := stride(index, axis)) is not None:
            ramp = self.writer.literal(np.arange(self.lanes.width))
            if isinstance(step, int):
                return self.writer.integer("add", self.first(index), self.writer.literal(ramp.value * step))
            return self.writer.integer(
                "add", self.first(index), self.writer.integer("multiply", ramp, self.first(step))
            )
        return self._polynomial(index, every_lane=True)

    def first(self, index: Index) -> Value:
        """The value in the first lane."""
        return self._polynomial(index, every_lane=False)

    def _vector_axis(self, index: Index) -> Axis | None:
        found = (atom for atom in atoms(index) if isinstance(atom, Axis) and atom.number == self.lanes.axis)
        return next(found, None) if self.lanes.width > 1 else None

    def _polynomial(self, index: Index, every_lane: bool) -> Value:
        def combined(op: str, values: list[Value]) -> Value:
            # Outer values first, so that their part is hoisted.
            result, *rest = sorted(values, key=lambda value: (value.lanes, value.depth))
            for value in rest:
                result = self.writer.integer(op, result, value)
            return result

        def term(monomial: Sequence[Atom], coefficient: int) -> Value:
            return combined(
                "multiply", [self.writer.literal(coefficient), *(self._atom(a, every_lane) for a in monomial)]
            )

        return combined("add", [term(*part) for part in terms(index)])

    def _atom(self, atom: Atom, every_lane: bool) -> Value:
        value = self.index if every_lane else self.first
        match atom:
            case Symbol():
                return self.symbols.get(atom) or self.parameters.setdefault(atom, Value(INT64, 1))
            case Axis():
                return (
                    self.index(atom.expr) if every_lane and self._vector_axis(atom.expr) else self.counters[atom.number]
                )
            case Lookup():
                return self.load([Load(cast(Buffer, atom.buffer), atom.args)])[0]
            case Piecewise(args=(test, then, otherwise)):
                return self.choose(value(test), value(then), value(otherwise))
        return self.writer.integer("floor_divide", *map(value, atom.args))

    def choose(self, test: Value, then: Value, otherwise: Value) -> Value:
        return self.writer.op("where", self.writer.less(test, self.writer.literal(0)), otherwise, then)

    def mask(self, owners: Sequence[int] | None = None) -> Value | None:
        """Which elements belong to an existing lane, given the lane of each or -1; None if all do."""
        width = self.lanes.width
        lanes = np.arange(width) if owners is None else np.where(np.less(owners, 0), width, owners)
        return self._below(lanes, self.lanes.active or self.writer.literal(width))

    def new_lanes(self) -> Value | None:
        """Which lanes exist and have not been seen before; None if all."""
        width, repeated = self.lanes.width, self.lanes.repeated
        if repeated is None:
            return self.mask()
        return self._below(np.arange(width)[::-1], self.writer.integer("subtract", width, repeated))

    def _below(self, numbers: Array, limit: Value) -> Value | None:
        # Narrow lanes take the fewest instructions to compare.
        narrow = np.dtype(np.int32)
        limit = (
            self.writer.literal(limit.value, narrow)
            if isinstance(limit, Literal)
            else self.writer.op("cast", limit, dtype=narrow)
        )
        mask = self.writer.less(self.writer.literal(numbers, narrow), limit)
        return None if isinstance(mask, Literal) and mask.value.all() else mask

    def place(self, buffer: Buffer, address: Index, mask: Value | None = None) -> Place:
        shift = _constant(address)
        return Place(buffer, self.first(address - shift), shift, mask)

    def _runs(self, accesses: Sequence[Load]) -> dict[tuple[Buffer, Index, int | None], dict[int, list[int]]]:
        """The accesses, grouped by the run of memory that holds all their lanes.

        A key is the buffer, the address of the first lane of the first access, and the stride, or None for
        a gather. It maps the distance from that address to the numbers of the accesses.
        """
        runs: dict[tuple[Buffer, Index, int | None], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        starts: dict[tuple[Buffer, Index], int] = {}
        for number in sorted(range(len(accesses)), key=lambda k: _constant(accesses[k].address)):
            buffer, address = accesses[number].buffer, accesses[number].address
            axis, shift = self._vector_axis(address), _constant(address)
            step = stride(address, axis) if axis else 0
            if not isinstance(step, int) or abs(step) > MAX_INTERLEAVE:
                runs[buffer, address, None][0].append(number)
                continue
            start = starts.get((buffer, address - shift), shift)
            start = starts[buffer, address - shift] = start if shift - start < abs(step) else shift
            runs[buffer, address - shift + start, step][shift - start].append(number)
        return runs

    def _side(self, buffer: Buffer) -> int:
        return min(self.lanes.width, self.target.block_lanes(buffer.dtype))

    def _squares(self, accesses: Sequence[Load], is_store: bool) -> Iterator[tuple[list[Place], dict[int, int]]]:
        """Accesses that are neighbours in each lane's own row of memory, so that they can be moved a row at a time.

        Yields the start of each lane's row, and for the number of each access its place in the row.
        """
        rows: dict[tuple[Buffer, Index], dict[int, int]] = defaultdict(dict)
        for number, access in enumerate(accesses):
            rows[access.buffer, access.address - _constant(access.address)][number] = _constant(access.address)
        for (buffer, base), shifts in rows.items():
            axis, side = self._vector_axis(base), self._side(buffer)
            step = stride(base, axis) if axis and not self.lanes.active else None
            # Interleaved stores are better as whole vectors, which can bypass the cache.
            if step is None or (isinstance(step, int) and abs(step) < (MAX_INTERLEAVE + 1 if is_store else side)):
                continue
            ordered, done = sorted(set(shifts.values())), -math.inf
            for shift in ordered:
                start = min(shift, ordered[-1] + 1 - side)
                columns = {number: at - start for number, at in shifts.items() if 0 <= at - start < side}
                if shift >= done and start >= ordered[0] and len({*columns.values()}) > (side - 1 if is_store else 1):
                    yield [self.place(buffer, base + start + step * k) for k in range(self.lanes.width)], columns
                    done = start + side

    def load(self, loads: Sequence[Load]) -> list[Value]:
        values: dict[Load, Value] = {}
        for places, columns in self._squares(loads, is_store=False):
            side = self._side(places[0].buffer)
            rows = [joined(self.writer, [self._read(place, side) for place in places[k::side]]) for k in range(side)]
            turned = transposed(self.writer, rows)
            values.update((loads[number], turned[column]) for number, column in columns.items())
        rest = [load for load in loads if load not in values]
        for (buffer, address, step), members in self._runs(rest).items():
            if step is None:
                found = {0: self._read(Place(buffer, self.index(address), 0, self.mask()), self.lanes.width)}
            elif step in (0, 1):
                place = self.place(buffer, address, self.mask() if step else None)
                found = {0: self._read(place, self.lanes.width if step else 1)}
            else:
                found = self._deinterleaved(buffer, address, step, members)
            values.update((rest[k], found[distance]) for distance, numbers in members.items() for k in numbers)
        return [values[load] for load in loads]

    def _read(self, place: Place, lanes: int) -> Value:
        return self.writer.read(place, lanes, place.buffer in self.changing)

    def _deinterleaved(self, buffer: Buffer, address: Index, step: int, distances: Collection[int]) -> dict[int, Value]:
        """Gaps between lanes are inside the array, so they may be read; what follows the last may not."""
        width, active = self.lanes.width, self.lanes.active
        if buffer.dtype == U8 and 1 < step <= 4 and 8 <= width <= 16 < step * width and not active:
            return self._bytes_in_words(buffer, address, step, distances)
        side = width if active else self._side(buffer)
        low, elements = _layout(step, distances, side)
        last = max(k for k, (_, lane) in enumerate(elements) if lane >= 0)
        starts = [k if active else min(k, last + 1 - side) for k in range(0, last + 1, side)]
        vectors = []
        for start in starts:
            mask = self.mask([lane for _, lane in elements[start : start + side]]) if active else None
            places = (self.place(buffer, address + low + start + step * k, mask) for k in range(0, width, side))
            vectors.append(joined(self.writer, [self._read(place, side) for place in places]))
        spots = {element: (k // side, k - starts[k // side]) for k, element in enumerate(elements) if element[1] >= 0}
        return {d: picked(self.writer, vectors, [spots[d, lane] for lane in range(side)]) for d in distances}

    def _bytes_in_words(
        self, buffer: Buffer, address: Index, step: int, distances: Collection[int]
    ) -> dict[int, Value]:
        """Such as the channels of pixels. With so few lanes they will be widened, and one shuffle can do that too."""
        writer, width = self.writer, self.lanes.width
        end = step * (width - 1) + max(distances) + 1
        starts = [min(step * lane, end - 16) for lane in range(0, width, 4)]
        source = joined(writer, [self._read(self.place(buffer, address + start), 16) for start in starts])
        firsts = [step * lane - starts[lane // 4] + lane // 4 * 16 for lane in range(width)]
        padded, zeros = [source, writer.literal(0, buffer.dtype, source.lanes)], [source.lanes] * 3
        spread = {d: writer.shuffle(padded, [k for first in firsts for k in (first + d, *zeros)]) for d in distances}
        return {d: writer.op("cast", writer.reinterpreted(v, I32), dtype=buffer.dtype) for d, v in spread.items()}

    def prefetch(self, accesses: Sequence[Load]) -> None:
        """Ask for the cache lines that vectors of the accesses cover."""
        for buffer, address, step in self._runs(accesses):
            for shift in range(
                0,
                1 if self.lanes.width == 1 else (step or 0) * self.lanes.width,
                Target.line_bytes // buffer.dtype.itemsize,
            ):
                self.writer.effect(Prefetch(self.place(buffer, address + shift)))

    def store(self, targets: Sequence[Load], values: Sequence[Value], streams: Mapping[Load, Stream]) -> None:
        width, rest = self.lanes.width, dict(enumerate(targets))
        for places, columns in self._squares(targets, is_store=True):
            side = self._side(places[0].buffer)
            sources = {column: self.writer.splat(values[number], width) for number, column in columns.items()}
            rows = [
                blocks_of(self.writer, row, side) for row in transposed(self.writer, [*map(sources.get, range(side))])
            ]
            for lane, place in enumerate(places):
                self.writer.effect(Write(place, rows[lane % side][lane // side]))
            rest = {number: target for number, target in rest.items() if number not in columns}
        numbers = list(rest)
        for (buffer, address, step), members in self._runs([*rest.values()]).items():
            last = {distance: numbers[places[-1]] for distance, places in members.items()}
            sources = {d: self.writer.splat(values[number], width if step != 0 else 1) for d, number in last.items()}
            if step is None:
                self.writer.effect(Write(Place(buffer, self.index(address), 0, self.mask()), sources[0]))
            elif step == 0:
                self.writer.effect(Write(self.place(buffer, address), sources[0]))
            else:
                self._interleave(buffer, address, step, sources, streams.get(targets[last[0]]))

    def _interleave(
        self, buffer: Buffer, address: Index, step: int, sources: Mapping[int, Value], stream: Stream | None
    ) -> None:
        width = self.lanes.width
        side = self._side(buffer) if 1 < step == len(sources) else width
        columns = [sources.get(distance, sources[0]) for distance in range(abs(step))]
        _, elements = _layout(step, sources, side)
        parts = [elements[start : start + side] for start in range(0, len(elements), side)]
        vectors = [picked(self.writer, columns, part) if max(part)[0] >= 0 else None for part in parts]
        if side < width:
            blocks = [b for row in zip(*(blocks_of(self.writer, v, side) for v in vectors if v)) for b in row]
            vectors = [joined(self.writer, blocks[k : k + width // side]) for k in range(0, len(blocks), width // side)]
        low, elements = _layout(step, sources, width)
        for start, vector in zip(range(0, len(elements), width), vectors):
            if vector:
                mask = self.mask([lane for _, lane in elements[start : start + width]])
                bypass = stream if mask is None and step > 0 else None
                self.writer.effect(Write(self.place(buffer, address + low + start, mask), vector, bypass))


def _layout(step: int, distances: Collection[int], width: int) -> tuple[int, list[tuple[int, int]]]:
    """Where a run starts, relative to its address, and the `(distance, lane)` of each element, or -1s."""
    low = min(0, step * (width - 1))
    elements = [(-1, -1)] * (abs(step) * width)
    for distance in distances:
        for lane in range(width):
            elements[step * lane + distance - low] = distance, lane
    return low, elements


def _constant(address: Index) -> int:
    monomial, coefficient = terms(address)[-1]
    return 0 if monomial else coefficient
