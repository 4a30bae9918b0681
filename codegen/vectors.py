"""Computes indices and moves vectors to and from memory, by the stride that each access has across lanes."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple, cast

import numpy as np

from fuse.codegen.builder import I32, U8
from fuse.codegen.schedule import MAX_INTERLEAVE
from fuse.codegen.shuffles import blocks_of, joined, picked, transposed
from fuse.codegen.work import Ahead
from fuse.codegen.writer import Writer
from fuse.ir.index import (
    Atom,
    Axis,
    Index,
    Lookup,
    Piecewise,
    Symbol,
    atoms,
    hint,
    is_nonnegative,
    stride,
    substitute,
    terms,
)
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
                (position,) = self.load([Load(cast(Buffer, atom.buffer), atom.args)])
                return position if position.dtype == INT64 else self.writer.op("cast", position, dtype=INT64)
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

    def _runs(self, accesses: Iterable[Load]) -> dict[tuple[Buffer, Index, int | None], dict[int, Load]]:
        """The accesses, grouped by the run of memory that holds all their lanes.

        A key is the buffer, the address of the first lane of the first access, and the stride, or None for
        a gather. It maps each distance from that address to its access.
        """
        runs: dict[tuple[Buffer, Index, int | None], dict[int, Load]] = defaultdict(dict)
        for (buffer, base), row in _rows(accesses).items():
            axis = self._vector_axis(base)
            step = stride(base, axis) if axis else 0
            step = step if isinstance(step, int) and abs(step) <= MAX_INTERLEAVE else None
            start = min(row)
            for shift, access in row.items():
                start = start if shift - start < abs(step or 0) else shift
                runs[buffer, base + start, step][shift - start] = access
        return runs

    def _side(self, buffer: Buffer) -> int:
        return min(self.lanes.width, self.target.block_lanes(buffer.dtype))

    def _squares(self, accesses: Iterable[Load], is_store: bool) -> Iterator[tuple[list[Place], dict[Load, int]]]:
        """Accesses that are neighbours in each lane's own row of memory, so that they can be moved a row at a time.

        Yields the start of each lane's row, and the accesses in order with their places in it.
        """
        for (buffer, base), row in _rows(accesses).items():
            axis, side = self._vector_axis(base), self._side(buffer)
            step = stride(base, axis) if axis and not self.lanes.active else None
            # Interleaved stores are better as whole vectors, which can bypass the cache.
            if step is None or (isinstance(step, int) and abs(step) < (MAX_INTERLEAVE + 1 if is_store else side)):
                continue
            done, last = min(row), max(row) + 1 - side
            for shift in row if last >= min(row) else ():
                start = min(shift, last)
                columns = {row[start + k]: k for k in range(side) if start + k in row}
                if shift >= done and len(columns) >= (side if is_store else 2):
                    yield [self.place(buffer, base + start + step * k) for k in range(self.lanes.width)], columns
                    done = start + side

    def load(self, loads: Sequence[Load]) -> list[Value]:
        values: dict[Load, Value] = {}
        for places, columns in self._squares(loads, is_store=False):
            side = self._side(places[0].buffer)
            rows = [joined(self.writer, [self._read(place, side) for place in places[k::side]]) for k in range(side)]
            turned = transposed(self.writer, rows)
            values.update((load, turned[column]) for load, column in columns.items())
        for (buffer, address, step), members in self._runs(load for load in loads if load not in values).items():
            assert step in (0, 1) or not buffer.period or is_nonnegative(buffer.period - 1 - address), "past a table"
            if step is None:
                places = self._scattered(buffer, address)
                found = {0: joined(self.writer, [self._read(place, place.offset.lanes) for place in places])}
            elif step in (0, 1):
                wrapped = address % buffer.period if buffer.period else address
                place = self.place(buffer, wrapped, self.mask() if step else None)
                found = {0: self._read(place, self.lanes.width if step else 1)}
            else:
                found = self._deinterleaved(buffer, address, step, members)
            values.update((load, found[distance]) for distance, load in members.items())
        return [values[load] for load in loads]

    def _scattered(self, buffer: Buffer, address: Index) -> list[Place]:
        """One place for all lanes, or one for each."""
        lanes, axis = self.lanes, self._vector_axis(address)
        if lanes.active or not axis or self.target.has_gathers(buffer.dtype):
            return [Place(buffer, self.index(address), 0, self.mask())]
        self.lanes = Lanes()
        places = [self.place(buffer, substitute(address, {axis: axis.expr + k})) for k in range(lanes.width)]
        self.lanes = lanes
        return places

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

    def prefetch(self, wanted: Sequence[Ahead]) -> None:
        """Ask for the cache lines that vectors would cover."""
        integer = self.writer.integer
        for origin, parts in dict.fromkeys(one.index[1:] for one in wanted):
            for buffer, address, step in self._runs(one for one in wanted if one.index[1:] == (origin, parts)):
                count = 1 if self.lanes.width == 1 else (step or 0) * self.lanes.width
                share = Fraction(hint(parts), Ahead.PARTS)
                offset = integer("floor_divide", self.first(address * share.numerator), share.denominator)
                offset = integer("add", offset, self.first(origin))
                for shift in range(0, math.ceil(count * share), Target.line_bytes // buffer.dtype.itemsize):
                    self.writer.effect(Prefetch(Place(buffer, offset, shift, None)))

    def store(self, stored: Mapping[Load, Value], streams: Mapping[Load, Stream]) -> None:
        width, rest = self.lanes.width, dict(stored)
        for places, columns in self._squares(stored, is_store=True):
            turned = transposed(self.writer, [self.writer.splat(stored[target], width) for target in columns])
            rows = [blocks_of(self.writer, row, len(columns)) for row in turned]
            for place, block in zip(places, (block for blocks in zip(*rows) for block in blocks)):
                self.writer.effect(Write(place, block))
            rest = {target: value for target, value in rest.items() if target not in columns}
        for (buffer, address, step), members in self._runs(rest).items():
            sources = {d: self.writer.splat(rest[target], width if step != 0 else 1) for d, target in members.items()}
            if step is None or (len(members) < abs(step) and not (self.target.has_fast_masks or self.lanes.active)):
                for distance, source in sources.items():
                    places = self._scattered(buffer, address + distance)
                    for place, part in zip(places, blocks_of(self.writer, source, width // len(places))):
                        self.writer.effect(Write(place, part))
            elif step == 0:
                self.writer.effect(Write(self.place(buffer, address), sources[0]))
            else:
                self._interleave(buffer, address, step, sources, streams.get(members[0]))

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
                self._write(self.place(buffer, address + low + start, mask), vector, bypass)

    def _write(self, place: Place, vector: Value, stream: Stream | None) -> None:
        """A known number of first lanes is stored in pieces, which is faster than under a mask."""
        is_on = place.mask.value if isinstance(place.mask, Literal) and not self.target.has_fast_masks else None
        if is_on is None or not is_on.shape or not is_on[: is_on.sum()].all():
            return self.writer.effect(Write(place, vector, stream))
        done, count = 0, int(is_on.sum())
        while done < count:
            size = 1 << (count - done).bit_length() - 1
            piece = self.writer.shuffle([vector], range(done, done + size))
            self.writer.effect(Write(replace(place, shift=place.shift + done, mask=None), piece))
            done += size


def _rows(accesses: Iterable[Load]) -> dict[tuple[Buffer, Index], dict[int, Load]]:
    """The accesses whose addresses differ by constants, in order and by that constant."""
    rows: dict[tuple[Buffer, Index], dict[int, Load]] = defaultdict(dict)
    for access in sorted(accesses, key=lambda access: _constant(access.address)):
        shift = _constant(access.address)
        rows[access.buffer, access.address - shift][shift] = access
    return rows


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
