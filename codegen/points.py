"""Computes the terms of one trip of a nest.

Each step of a long formula waits for the one before, so one register at a time would leave the core idle. Where a
trip has several calls of one function, they are therefore made as one call on a wider vector.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import chain

from fuse.codegen.registers import is_long_formula
from fuse.codegen.scalar.lockstep import LOCKSTEP
from fuse.codegen.shuffles import blocks_of, joined
from fuse.codegen.vectors import Vectors
from fuse.codegen.work import Work
from fuse.ir.graph import CallSites
from fuse.ir.loops import Value
from fuse.ir.ops import UserOp
from fuse.ir.stage import Choose, Compute, Load, Number, Position, Term


def computed(work: Work, vectors: Vectors) -> Callable[[int], Value]:
    """Gives the value of the term at a place. Later terms wait, so that they hold no registers yet."""
    loads = {place: term for place, term in enumerate(work.terms) if isinstance(term, Load)}
    values = dict(zip(loads, vectors.load(list(loads.values()))))
    batches = _batches(work, vectors, values)
    in_products = {place for statement in work.statements if statement.is_real_product for place in statement.values}

    def value_at(wanted: int) -> Value:
        while wanted not in values:
            batch = next(batches)
            term = work.terms[batch[0]]
            args = [_harmless(work.terms[p], [values[arg] for arg in work.terms[p].args], vectors) for p in batch]
            if len(batch) > 1:
                wide = [same[0] if same[0].lanes == 1 else joined(vectors.writer, same) for same in zip(*args)]
                values.update(zip(batch, blocks_of(vectors.writer, _value(term, wide, vectors), vectors.lanes.width)))
            elif batch[0] not in loads:
                values[batch[0]] = _value(term, args[0], vectors)
            for place, operands in zip(batch, args):
                if isinstance(done := work.terms[place], Compute) and not (
                    place in in_products and done.op == "multiply"
                ):
                    watch(done.sites, operands, values[place], vectors, is_fused=done.op == "multiply_add")
        return values[wanted]

    return value_at


def watch(sites: CallSites, args: Sequence[Value], result: Value, vectors: Vectors, is_fused: bool = False) -> None:
    """A multiply-add has the sites of both its steps, and a quotient has an operand more than its division."""
    writer = vectors.writer
    for site in sites:
        own, made = args[:2] if site.op == "divide" else args, result
        if is_fused:
            product = writer.op("multiply", *args[:2])
            own, made = (args[:2], product) if site.op == "multiply" else ([product, args[2]], result)
        writer.watch(site, [writer.splat(arg, made.lanes) for arg in own], made, vectors.mask())


def _harmless(term: Term, args: list[Value], vectors: Vectors) -> list[Value]:
    """Lanes that do not exist hold zeros, and whatever is made of those would raise false flags."""
    is_delicate = isinstance(term, Compute) and term.op in ("divide", "sqrt", "power", "log", "log2", "log10")
    if not is_delicate or not (mask := vectors.mask()):
        return args
    place, writer = int(term.op == "divide"), vectors.writer  # type: ignore[union-attr]
    if args[place].lanes > 1:
        args[place] = writer.op("where", mask, args[place], writer.literal(1, args[place].dtype))
    return args


def _in_order(work: Work) -> list[int]:
    """A product of loads comes just before its use, as a list of them that is summed would not fit in registers."""
    used = {arg for term in work.terms for arg in term.args}
    late = {
        place
        for place, term in enumerate(work.terms)
        if place in used and term.args and work.costs[place] <= 1 and not any(work.terms[a].args for a in term.args)
    }
    ordered = (
        (*(a for a in term.args if a in late), place) for place, term in enumerate(work.terms) if place not in late
    )
    return list(dict.fromkeys(chain.from_iterable(ordered)))


def _batches(work: Work, vectors: Vectors, values: dict[int, Value]) -> Iterator[list[int]]:
    """The places of the terms, in an order that can run. `values` must gain those of each batch before the next."""
    width = vectors.lanes.width
    room = {
        place: LOCKSTEP * vectors.target.vector_bytes // (width * term.dtype.itemsize)
        for place, (term, cost) in enumerate(zip(work.terms, work.costs))
        if is_long_formula(term, cost) and width > 1
    }
    if sum(count > 1 for count in room.values()) < 2:
        yield from ([place] for place in _in_order(work))
        return
    for level in _levels(work, room):
        alike: dict[object, list[int]] = defaultdict(list)
        for place in (place for place in level if place in room):
            term = work.terms[place]
            alike[_likeness(term, [values[arg] for arg in term.args])].append(place)
        for places in alike.values():
            is_vector = any(values[arg].lanes > 1 for arg in work.terms[places[0]].args)
            while places:
                count = 1 << min(len(places), max(1, room[places[0]] * is_vector)).bit_length() - 1
                yield places[:count]
                places = places[count:]
        yield from ([place] for place in level if place not in room)


def _levels(work: Work, long: Container[int]) -> list[list[int]]:
    """The places, by how many long formulas lead up to and include each."""
    depths: list[int] = []
    levels: dict[int, list[int]] = defaultdict(list)
    for place, term in enumerate(work.terms):
        depths.append(max((depths[arg] for arg in term.args), default=0) + (place in long))
        levels[depths[-1]].append(place)
    return [levels[depth] for depth in sorted(levels)]


def _likeness(term: Term, args: Sequence[Value]) -> object:
    """Calls can join if their scalar operands are the same, and none would be hoisted further than the others."""
    assert isinstance(term, Compute)
    return term.op, term.dtype, *((arg.dtype, arg.depth) if arg.lanes > 1 else arg for arg in args)


def _value(term: Term, args: list[Value], vectors: Vectors) -> Value:
    writer = vectors.writer
    match term:
        case Number():
            return writer.literal(term.value, term.dtype)
        case Position():
            return vectors.index(term.index)
        case Choose():
            return vectors.choose(vectors.index(term.test), *args)
    assert isinstance(term, Compute)
    if isinstance(term.op, UserOp) and max(arg.lanes for arg in args) > 1 and (mask := vectors.mask()):
        # The lanes past the end hold values on which the user's function might never return.
        args[-1] = writer.op("bitwise_and", args[-1], mask)
    return writer.op(term.op, *args, dtype=term.dtype)
