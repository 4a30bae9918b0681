"""Computes indices and moves vectors to and from memory, by the stride that each access has across lanes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

import numpy as np

from fuse.codegen.schedule import MAX_INTERLEAVE
from fuse.codegen.writer import Writer
from fuse.ir.index import Atom, Axis, Index, Lookup, Piecewise, Symbol, atoms, stride, terms
from fuse.ir.loops import Literal, Place, Prefetch, Value, Write
from fuse.ir.ops import INT64
from fuse.ir.program import Buffer
from fuse.ir.stage import Load
from fuse.ir.target import Target


class Lanes(NamedTuple):
    """The positions that a vector holds: `width` in a row along an axis, of which `active` exist."""

    axis: int | None = None
    width: int = 1
    active: Value | None = None


class Vectors:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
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
        width, active = self.lanes.width, self.lanes.active
        lanes = np.arange(width) if owners is None else np.where(np.less(owners, 0), width, owners)
        limit = active or self.writer.literal(width)
        # Narrow lanes take the fewest instructions to compare.
        narrow = np.dtype(np.int32)
        limit = (
            self.writer.literal(limit.value, narrow)
            if isinstance(limit, Literal)
            else self.writer.op("cast", limit, dtype=narrow)
        )
        mask = self.writer.less(self.writer.literal(lanes, narrow), limit)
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

    def _layout(self, step: int, distances: Collection[int]) -> tuple[int, list[tuple[int, int]]]:
        """Where a run starts, relative to its address, and the `(distance, lane)` of each element, or -1s."""
        width = self.lanes.width
        low = min(0, step * (width - 1))
        elements = [(-1, -1)] * (abs(step) * width)
        for distance in distances:
            for lane in range(width):
                elements[step * lane + distance - low] = distance, lane
        return low, elements

    def _picked(self, sources: Sequence[Value], picks: Sequence[tuple[int, int]]) -> Value:
        """A vector of the `(source, lane)` picks, merging in one source at a time."""
        width = len(picks)
        first, *others = dict.fromkeys(source for source, _ in picks if source >= 0)
        result, lanes = sources[first], [lane if source == first else -1 for source, lane in picks]
        for other in others:
            lanes = [width + lane if source == other else lanes[k] for k, (source, lane) in enumerate(picks)]
            result = self.writer.shuffle([result, sources[other]], lanes)
            lanes = [k if lane >= 0 else -1 for k, lane in enumerate(lanes)]
        return result if others else self.writer.shuffle([result], lanes)

    def load(self, loads: Sequence[Load]) -> list[Value]:
        values: dict[int, Value] = {}
        runs = self._runs(loads)
        turned: dict[tuple[Buffer, Index], Value] = {}
        for (buffer, address, step), members in runs.items():
            if step is None:
                neighbours = [(buffer, address + k) for k in range(self.lanes.width)]
                if (buffer, address) not in turned and all((*key, None) in runs for key in neighbours):
                    turned.update(zip(neighbours, self._transposed(buffer, address)))
                found = {0: turned.get((buffer, address)) or self._gather(buffer, address)}
            elif step == 0:
                found = {0: self.writer.read(self.place(buffer, address), 1, buffer in self.changing)}
            else:
                found = self._deinterleaved(buffer, address, step, members)
            values.update((number, found[distance]) for distance, numbers in members.items() for number in numbers)
        return [values[number] for number in range(len(loads))]

    def _read(self, place: Place) -> Value:
        return self.writer.read(place, self.lanes.width, place.buffer in self.changing)

    def _gather(self, buffer: Buffer, address: Index) -> Value:
        return self._read(Place(buffer, self.index(address), 0, self.mask()))

    def _transposed(self, buffer: Buffer, address: Index) -> list[Value]:
        """The vectors at `address`, `address + 1` and so on, from a square of memory read row by row, if it is one."""
        axis, width = self._vector_axis(address), self.lanes.width
        step = stride(address, axis) if axis else None
        if step is None or self.lanes.active:
            return []
        rows = [self._read(self.place(buffer, address + step * lane)) for lane in range(width)]
        for _ in range(width.bit_length() - 1):
            pairs = list(zip(rows[::2], rows[1::2]))
            rows = [self.writer.shuffle(pair, range(odd, 2 * width, 2)) for odd in (0, 1) for pair in pairs]
        return rows

    def _deinterleaved(self, buffer: Buffer, address: Index, step: int, distances: Collection[int]) -> dict[int, Value]:
        if step == 1:
            return {0: self._read(self.place(buffer, address, self.mask()))}
        width = self.lanes.width
        low, elements = self._layout(step, distances)
        last = max(k for k, (_, lane) in enumerate(elements) if lane >= 0)
        # Gaps between lanes are inside the array, so they may be read; what follows the last may not.
        is_whole = self.lanes.active is None and last + 1 >= width
        size = 16 // buffer.dtype.itemsize
        size = size if is_whole and width < size <= last + 1 <= 2 * size else width
        starts = [min(start, last + 1 - size) if is_whole else start for start in range(0, last + 1, size)]
        vectors = []
        for start in starts:
            mask = None if is_whole else self.mask([lane for _, lane in elements[start : start + width]])
            vectors.append(
                self.writer.read(self.place(buffer, address + low + start, mask), size, buffer in self.changing)
            )
        spots = {element: (k // size, k - starts[k // size]) for k, element in enumerate(elements) if element[1] >= 0}
        picks = {d: [spots[d, lane] for lane in range(width)] for d in distances}
        if size > width:
            return {d: self.writer.shuffle(vectors, [k * size + at for k, at in picks[d]]) for d in distances}
        return {d: self._picked(vectors, picks[d]) for d in distances}

    def prefetch(self, accesses: Sequence[Load]) -> None:
        """Ask for the cache lines that vectors of the accesses cover."""
        for buffer, address, step in self._runs(accesses):
            for shift in range(0, (step or 0) * self.lanes.width, Target.line_bytes // buffer.dtype.itemsize):
                self.writer.effect(Prefetch(self.place(buffer, address + shift)))

    def store(self, targets: Sequence[Load], values: Sequence[Value], streams: Sequence[Value | None]) -> None:
        """`streams` is, for each target, when it may bypass the cache."""
        width = self.lanes.width
        for (buffer, address, step), members in self._runs(targets).items():
            last = {distance: numbers[-1] for distance, numbers in members.items()}
            sources = {
                distance: self.writer.splat(values[number], width if step != 0 else 1)
                for distance, number in last.items()
            }
            if step is None:
                self.writer.effect(Write(Place(buffer, self.index(address), 0, self.mask()), sources[0]))
            elif step == 0:
                self.writer.effect(Write(self.place(buffer, address), sources[0]))
            else:
                low, elements = self._layout(step, members)
                for start in range(0, len(elements), width):
                    part = elements[start : start + width]
                    if any(lane >= 0 for _, lane in part):
                        vector = self._picked([sources.get(d, sources[0]) for d in range(abs(step))], part)
                        mask = self.mask([lane for _, lane in part])
                        bypass = streams[last[0]] if mask is None and step > 0 else None
                        self.writer.effect(Write(self.place(buffer, address + low + start, mask), vector, bypass))


def _constant(address: Index) -> int:
    monomial, coefficient = terms(address)[-1]
    return 0 if monomial else coefficient
