"""Decisions about sizes that may be symbolic: each is made for this call, and guarded for later ones."""

import math
from collections.abc import Sequence

from fuse.ir.call import Holds
from fuse.ir.index import (
    Counter,
    Index,
    Quotient,
    Shape,
    atoms,
    counters,
    hint,
    is_nonnegative,
    over_trips,
    substitute,
    terms,
)
from fuse.tracer.recording import current, reject, retry


def at_least(size: Index, bound: Index) -> bool:
    excess = size - bound
    if isinstance(excess, int):
        return excess >= 0
    answer = hint(excess) >= 0
    fact = _on_every_trip(excess if answer else -1 - excess)
    if not is_nonnegative(fact):
        # Of the guards that differ by a constant, only the strongest is kept.
        key = (Holds, fact - dict(terms(fact)).get((), 0))
        known = current().guards.get(key)
        if not isinstance(known, Holds) or hint(fact) < hint(known.size):
            current().guards[key] = Holds(fact)
    return answer


def _on_every_trip(fact: Index) -> Index:
    """A size that, if it is not negative, shows that `fact` is not on any trip of the loops that are running."""
    current().check_running(fact)
    while counters(fact):
        counter = max(counters(fact), key=lambda counter: counter.depth)
        span = over_trips(fact, counter)
        if span is None or hint(span[0]) < 0:
            _retry_by_cycles(fact, counter)
            retry(current().counters[counter])
        fact = span[0]
    return fact


def _retry_by_cycles(size: Index, counter: Counter) -> None:
    """If the size recurs every few trips, give up the attempt for one that repeats that many as a whole."""
    site = current().counters[counter]
    cycle = math.lcm(*(d for atom in atoms(size) if isinstance(atom, Quotient) and isinstance(d := atom.args[1], int)))
    if site.split and site.cycle == 1 < cycle and substitute(size, {counter: counter.expr + cycle}) == size:
        site.cycle = cycle * site.split.period
        retry()


def equal(first: Index, second: Index) -> bool:
    return first == second or (at_least(first, second) and at_least(second, first))


def same_shape(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(map(equal, first, second))


def pin(size: Index) -> int:
    """The size as a plain int, which later calls must match."""
    current().check_running(size)
    for counter in counters(size):
        _retry_by_cycles(size, counter)
        retry(current().counters[counter], unroll=True)
    if not isinstance(size, int):
        current().check_steady((current().locate(), str(size)), hint(size))
    equal(size, hint(size))
    return hint(size)


def magnitude(size: Index) -> Index:
    return size if at_least(size, 0) else -size


def length(size: Index) -> Index:
    """A size for an axis, 0 if negative. Lengths 0 and 1 behave unlike all others, so are never symbolic."""
    return size if at_least(size, 2) else int(at_least(size, 1))


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    result: list[Index] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and not equal(size, result[axis]):
                reject(f"shapes {' and '.join(map(show, shapes))} do not broadcast")
    return tuple(result)


def show(shape: Shape) -> str:
    return str(tuple(map(hint, shape)))
