"""Integer expressions for dimensions and indices: polynomials over a few kinds of atom.

An `Index` is a plain int wherever it is constant, so concrete shapes cost nothing. Every operation
normalises its result, which makes `==` structural equality. Whether one index is below another is
asked with `is_nonnegative`, which may fail to prove a true fact and never proves a false one.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, Protocol, TypeAlias


class Atom:
    """A factor that the polynomial does not look into. Equal atoms have equal keys."""

    key: str
    args: tuple[Index, ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.key

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "expr"}

    @cached_property
    def expr(self) -> Expr:
        return Expr((((self,), 1),))

    @cached_property
    def varies(self) -> bool:
        """Whether the value can change from one element to the next."""
        return any(varies(arg) for arg in self.args)

    def rebuild(self, *args: Index) -> Index:
        raise NotImplementedError

    def bounds(self) -> tuple[Index, Index] | None:
        """The least and greatest value, in terms that do not vary."""
        raise NotImplementedError


class Symbol(Atom):
    """A run-time integer that is at least `least` (never negative); `hint` is a value it once had."""

    def __init__(self, name: str, hint: int, least: int = 0) -> None:
        self.name, self.hint, self.least, self.key = name, hint, least, name


class Counter(Symbol):
    """The number of trips that a repeat has finished, in `range(trips)`. It is fixed while a kernel runs.

    `depth` is the number of enclosing repeats, on whose counters `trips` may depend.
    """

    def __init__(self, name: str, trips: Index, depth: int) -> None:
        super().__init__(name, hint(trips) // 2)
        self.trips, self.depth = trips, depth


class Axis(Atom):
    """The position along axis `number` of a domain, in `range(start, stop)`."""

    varies = True

    def __init__(self, number: int, stop: Index, start: Index = 0) -> None:
        self.number, self.start, self.stop = number, start, stop
        self.key = f"i{number}[{start}:{stop}]"

    def __repr__(self) -> str:
        return f"i{self.number}"

    def bounds(self) -> tuple[Index, Index]:
        return self.start, self.stop - 1


class Quotient(Atom):
    """Floor division by a positive divisor that does not vary. A remainder is `x - x // d * d`."""

    def __init__(self, dividend: Index, divisor: Index) -> None:
        self.args, self.key = (dividend, divisor), f"(({_key(dividend)}) // ({_key(divisor)}))"

    def __repr__(self) -> str:
        return "(({}) // ({}))".format(*self.args)

    def rebuild(self, *args: Index) -> Index:
        return args[0] // args[1]

    def bounds(self) -> tuple[Index, Index] | None:
        span = bounds(self.args[0])
        return span and (span[0] // self.args[1], span[1] // self.args[1])


class Piecewise(Atom):
    """`args[1]` where `args[0] >= 0`, and `args[2]` elsewhere."""

    def __init__(self, test: Index, then: Index, otherwise: Index) -> None:
        self.args, self.key = (test, then, otherwise), f"({_key(then)} if {_key(test)} >= 0 else {_key(otherwise)})"

    def __repr__(self) -> str:
        return "({1} if {0} >= 0 else {2})".format(*self.args)

    def rebuild(self, *args: Index) -> Index:
        return piecewise(*args)

    def bounds(self) -> tuple[Index, Index] | None:
        test, then, otherwise = self.args
        first, second = _bounds_given(then, test), _bounds_given(otherwise, -1 - test)
        return first and second and (minimum(first[0], second[0]), maximum(first[1], second[1]))


class Named(Protocol):
    @property
    def name(self) -> str: ...


class Lookup(Atom):
    """The element of an integer buffer at the index `args`, known to be in `range(limit)`."""

    varies = True

    def __init__(self, buffer: Named, index: Sequence[Index], limit: Index) -> None:
        self.buffer, self.args, self.limit = buffer, tuple(index), limit
        self.key = f"{buffer.name}[{', '.join(map(_key, index))}]<{limit}@{id(buffer)}"

    def __repr__(self) -> str:
        return f"{self.buffer.name}{list(self.args)}"

    def rebuild(self, *args: Index) -> Index:
        return Lookup(self.buffer, args, self.limit).expr

    def bounds(self) -> tuple[Index, Index]:
        return 0, self.limit - 1


class Expr:
    """A sum of integer multiples of products of atoms, never constant."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self.strides: dict[Atom, Index | None] = {}
        """Those that have been asked for."""

    @cached_property
    def key(self) -> str:
        return self._format(lambda atom: atom.key)

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """Every atom at any depth, inner ones first."""
        found: dict[Atom, None] = {}
        for monomial, _ in self.terms:
            for atom in monomial:
                for arg in atom.args:
                    found.update(dict.fromkeys(atoms(arg)))
                found[atom] = None
        return tuple(found)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)

    def _format(self, show: Callable[[Atom], str]) -> str:
        parts = ["*".join([str(c)] * (c != 1 or not m) + [show(atom) for atom in m]) for m, c in self.terms]
        return " + ".join(parts).replace("-1*", "-").replace("+ -", "- ")

    def __repr__(self) -> str:
        return self._format(repr)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __add__(self, other: Index) -> Index:
        if isinstance(other, Expr):
            return _collect(self.terms + other.terms)
        if not other:
            return self
        monomial, constant = self.terms[-1]
        varying, constant = (self.terms, int(other)) if monomial else (self.terms[:-1], constant + int(other))
        return Expr((*varying, ((), constant)) if constant else varying)

    def __mul__(self, other: Index) -> Index:
        if isinstance(other, Expr):
            return _collect((_sorted(m + n), c * d) for m, c in self.terms for n, d in other.terms)
        if other in (0, 1):
            return self if other else 0
        return Expr(tuple((m, c * int(other)) for m, c in self.terms))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, divisor: Index) -> Index:
        return _quotient(self, divisor)

    def __rfloordiv__(self, dividend: Index) -> Index:
        return _quotient(dividend, self)

    def __mod__(self, divisor: Index) -> Index:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: Index) -> Index:
        return dividend - dividend // self * self


Index: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Index, ...]
Monomial: TypeAlias = tuple[Atom, ...]


def _key(index: Index) -> str:
    return index.key if isinstance(index, Expr) else str(index)


def _sorted(factors: Iterable[Atom]) -> Monomial:
    return tuple(sorted(factors, key=operator.attrgetter("key")))


def _collect(parts: Iterable[tuple[Monomial, int]]) -> Index:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in parts:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    constant = sums.pop((), 0)
    kept = [term for term in sums.items() if term[1]]
    if not kept:
        return constant
    if len(kept) > 1:
        kept.sort(key=lambda term: [atom.key for atom in term[0]])
    return Expr((*kept, ((), constant)) if constant else tuple(kept))


def terms(index: Index) -> tuple[tuple[Monomial, int], ...]:
    return index.terms if isinstance(index, Expr) else (((), int(index)),)


def atoms(index: Index) -> tuple[Atom, ...]:
    return index.atoms if isinstance(index, Expr) else ()


def varies(index: Index) -> bool:
    return any(atom.varies for atom in atoms(index))


def complexity(index: Sequence[Index]) -> int:
    """A measure of how long the expressions are; substituting one into another can double it."""
    return sum(len(part.key) for part in index if isinstance(part, Expr))


def total(parts: Iterable[Index]) -> Index:
    return _collect(term for part in parts for term in terms(part))


def product(parts: Iterable[Index]) -> Index:
    result: Index = 1
    for part in parts:
        result = result * part
    return result


def dot(index: Sequence[Index], strides: Sequence[Index]) -> Index:
    return total(position * stride for position, stride in zip(index, strides, strict=True))


def ceil_div(dividend: Index, divisor: Index) -> Index:
    return (dividend + divisor - 1) // divisor


def positions(shape: Sequence[Index]) -> tuple[Index, ...]:
    """The index of the current element of a domain: an axis for each dimension, or 0 where its length is 1."""
    return tuple(0 if length == 1 else Axis(number, length).expr for number, length in enumerate(shape))


def dense_strides(shape: Sequence[Index], order: Sequence[int] | None = None) -> Shape:
    """Element strides of a packed array whose axes lie in `order`, outermost first."""
    strides: list[Index] = [1] * len(shape)
    step: Index = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * (shape[axis] or 1)
    return tuple(strides)


def substitute(index: Index, values: Mapping[Any, Index]) -> Index:
    """Replace atoms, all at once, and simplify with the ranges of what replaces them."""
    if not isinstance(index, Expr) or not any(atom in values for atom in index.atoms):
        return index
    done: dict[Atom, Index] = {}

    def polynomial(part: Index) -> Index:
        return total(product(done[atom] for atom in m) * c for m, c in terms(part))

    for atom in index.atoms:
        if atom in values:
            done[atom] = values[atom]
        else:
            args = tuple(map(polynomial, atom.args))
            done[atom] = atom.expr if args == atom.args else atom.rebuild(*args)
    return polynomial(index)


def compose(index: Sequence[Index], at: Sequence[Index]) -> tuple[Index, ...]:
    """The index with axis number k replaced by `at[k]`."""
    values = {atom: at[atom.number] for part in index for atom in atoms(part) if isinstance(atom, Axis)}
    return tuple(substitute(part, values) for part in index)


def evaluate(index: Index, leaf: Callable[[Any, list[Any]], Any]) -> Any:
    """The value, an int or an array; `leaf(atom, args)` gives that of each symbol, axis and lookup."""
    done: dict[Atom, Any] = {}

    def polynomial(part: Index) -> Any:
        return sum(math.prod(done[atom] for atom in m) * c for m, c in terms(part))

    for atom in atoms(index):
        args = [polynomial(arg) for arg in atom.args]
        if isinstance(atom, Quotient):
            done[atom] = args[0] // (args[1] or 1)
        elif isinstance(atom, Piecewise):
            done[atom] = args[2] + (args[0] >= 0) * (args[1] - args[2])
        else:
            done[atom] = leaf(atom, args)
    return polynomial(index)


def hint(size: Index) -> int:
    """The value that a size had when it was traced."""
    return int(evaluate(size, lambda symbol, _: symbol.hint)) if isinstance(size, Expr) else size


def linear_part(index: Index, axis: Atom) -> tuple[Index, Index]:
    """`(step, rest)` with `index == step * axis + rest`; `rest` may still hold the axis inside an atom."""
    inside, outside = [], []
    for monomial, coefficient in terms(index):
        if axis in monomial and sum(atom.varies for atom in monomial) == 1:
            inside.append((tuple(atom for atom in monomial if atom != axis), coefficient))
        else:
            outside.append((monomial, coefficient))
    return (_collect(inside), _collect(outside)) if inside else (0, index)


def stride(index: Index, axis: Atom) -> Index | None:
    """How far the index moves with each step along the axis, or None if that is not one amount."""
    if not isinstance(index, Expr):
        return 0
    if axis not in index.strides:
        step, rest = linear_part(index, axis) if axis in index.atoms else (0, 0)
        index.strides[axis] = None if axis in atoms(rest) else step
    return index.strides[axis]


def bounds(index: Index) -> tuple[Index, Index] | None:
    """The least and greatest value over all axes and lookups, or None if they are unknown."""
    if not varies(index):
        return index, index
    low: Index = 0
    high: Index = 0
    for atom in sorted(atoms(index), key=_outermost_first):
        step, rest = linear_part(index, atom) if atom.varies else (0, index)
        if step == 0:
            continue
        span = atom.bounds()
        # Bound a remainder as a whole: its two terms apart would lose all precision.
        for dividend, divisor in _spellings(atom, index):
            copies = -step // divisor
            others = rest - dividend * copies
            if copies * divisor == -step and _varying_terms(others) < _varying_terms(rest):
                span, step, rest = (0, divisor - 1), copies, others
                break
        if span is None or not (is_nonnegative(step) or is_nonnegative(-step)):
            return None
        least, most = span if is_nonnegative(step) else span[::-1]
        low, high, index = low + step * least, high + step * most, rest
    return None if varies(index) else (low + index, high + index)


def _outermost_first(atom: Atom) -> tuple[int, int]:
    depth = sum(1 + len(atoms(arg)) for arg in atom.args)
    return -depth, -hint(atom.args[1]) if isinstance(atom, Quotient) else 0


def _varying_terms(index: Index) -> int:
    return len({atom for monomial, _ in terms(index) for atom in monomial if atom.varies})


def _spellings(atom: Atom, index: Index) -> Iterator[tuple[Index, Index]]:
    """The dividends and divisors that give a quotient: `x // 20` is also `(x // 4) // 5`."""
    if isinstance(atom, Quotient):
        for other in atoms(index):
            if isinstance(other, Quotient) and other != atom and other.args[0] == atom.args[0]:
                ratio, left = _divide_terms(atom.args[1], other.args[1])
                if left == 0:
                    yield other.expr, ratio
        yield atom.args[0], atom.args[1]


def _bounds_given(index: Index, test: Index) -> tuple[Index, Index] | None:
    """The bounds of an index where `test >= 0`."""
    span = bounds(index)
    if span and not varies(index - test):
        return maximum(span[0], index - test), span[1]
    if span and not varies(index + test):
        return span[0], minimum(span[1], index + test)
    return span


def is_nonnegative(index: Index) -> bool:
    if not isinstance(index, Expr):
        return index >= 0
    if varies(index):
        span = bounds(index)
        return span is not None and is_nonnegative(span[0])
    if hint(index) < 0:
        return False
    atom = min(index.atoms, key=_outermost_first)
    if isinstance(atom, Piecewise):
        return all(is_nonnegative(substitute(index, {atom: branch})) for branch in atom.args[1:])
    if isinstance(atom, Quotient):
        return _is_nonnegative_with_quotient(index, atom)
    if counters(index):
        least = over_trips(index, max(counters(index), key=lambda counter: counter.depth))
        if least:
            return is_nonnegative(least[0])
    shifted = substitute(index, {s: s.expr + s.least for s in index.atoms if isinstance(s, Symbol)})
    return all(coefficient >= 0 for _, coefficient in terms(shifted))


def counters(index: Index) -> list[Counter]:
    return [atom for atom in atoms(index) if isinstance(atom, Counter)]


def over_trips(index: Index, counter: Counter) -> tuple[Index, Index] | None:
    """The least and greatest value of a size over all trips, if they are known."""
    if any(isinstance(atom, Quotient) and counter in atoms(atom.args[1]) for atom in atoms(index)):
        return None  # A divisor may not vary.
    trip = Axis(-1 - counter.depth, counter.trips)
    return bounds(substitute(index, {counter: trip.expr}))


def greatest(size: Index) -> Index:
    """A bound on a size that holds on every trip of every repeat."""
    while counters(size):
        span = over_trips(size, max(counters(size), key=lambda counter: counter.depth))
        assert span, f"{size} has no known bound"
        size = span[1]
    return size


def _is_nonnegative_with_quotient(index: Expr, atom: Quotient) -> bool:
    dividend, divisor = atom.args
    rest = substitute(index, {atom: 0})
    step = substitute(index, {atom: 1}) - rest
    if rest + step * atom.expr != index:
        return False
    if is_nonnegative(step):
        if is_nonnegative(dividend) and is_nonnegative(rest):
            return True
        return is_nonnegative(rest * divisor + step * (dividend - divisor + 1))
    return is_nonnegative(-step) and is_nonnegative(rest * divisor + step * dividend)


def _quotient(dividend: Index, divisor: Index) -> Index:
    if divisor == 1 or dividend == 0:
        return dividend
    if dividend == divisor:
        return 1
    whole, rest = _divide_terms(dividend, divisor)
    span = bounds(rest)
    if span:
        guess = hint(span[0]) // max(1, hint(divisor))
        if is_nonnegative(span[0] - guess * divisor) and is_nonnegative((guess + 1) * divisor - 1 - span[1]):
            return whole + guess
    match terms(rest):
        case (((Quotient(args=(inner, first)),), 1),):
            return whole + inner // (first * divisor)
    # (a*f + b) // (d*f) is a // d when 0 <= b < f.
    for monomial, coefficient in terms(rest):
        factor = _collect([(tuple(atom for atom in monomial if not atom.varies), abs(coefficient))])
        if monomial and factor != 1 and is_nonnegative(factor - 1):
            smaller, left = _divide_terms(divisor, factor)
            high, low = _divide_terms(rest, factor)
            if left == 0 and is_nonnegative(low) and is_nonnegative(factor - 1 - low):
                return whole + high // smaller
    return whole + Quotient(rest, divisor).expr


def _divide_terms(dividend: Index, divisor: Index) -> tuple[Index, Index]:
    """`(whole, rest)` with `dividend == whole * divisor + rest`, by long division."""
    factors, scale = max(terms(divisor), key=lambda term: len(term[0]))
    whole = []
    for monomial, coefficient in terms(dividend):
        left = list(monomial)
        if all(monomial.count(atom) >= factors.count(atom) for atom in factors):
            for atom in factors:
                left.remove(atom)
            if coefficient % scale == 0 or not (monomial or factors):
                whole.append((tuple(left), coefficient // scale))
    quotient = _collect(whole)
    return quotient, dividend - quotient * divisor


def piecewise(test: Index, then: Index, otherwise: Index) -> Index:
    """`then` where `test >= 0`, else `otherwise`."""
    if then == otherwise or is_nonnegative(test):
        return then
    return otherwise if is_nonnegative(-1 - test) else Piecewise(test, then, otherwise).expr


def maximum(*parts: Index) -> Index:
    return reduce(lambda a, b: b if is_nonnegative(b - a) else piecewise(a - b, a, b), parts)


def minimum(*parts: Index) -> Index:
    return reduce(lambda a, b: b if is_nonnegative(a - b) else piecewise(b - a, a, b), parts)


def clamp(index: Index, length: Index) -> Index:
    """The nearest position in `range(length)`."""
    return 0 if length == 1 else piecewise(index, minimum(index, length - 1), 0)


def tests(index: Index) -> Iterator[Index]:
    """The conditions at which the index changes from one piece to another."""
    return (atom.args[0] for atom in atoms(index) if isinstance(atom, Piecewise))


def find_cuts(axis: Axis, conditions: Iterable[Index]) -> list[Index]:
    """The positions along the axis at which one of the conditions changes, in their likely order."""
    cuts = set()
    for test in conditions:
        step, rest = linear_part(test, axis)
        if isinstance(step, int) and step and not varies(rest):
            cuts.add(ceil_div(-rest, step) if step > 0 else rest // -step + 1)
    inside = [cut for cut in cuts if not is_nonnegative(axis.start - cut) and not is_nonnegative(cut - axis.stop)]
    return sorted(inside, key=lambda cut: (hint(cut), _key(cut)))


def find_cut(axis: Axis, conditions: Iterable[Index]) -> Index | None:
    """The middle one of those."""
    cuts = find_cuts(axis, conditions)
    return cuts[len(cuts) // 2] if cuts else None


def estimate(size: Index) -> int:
    """A size to plan for. Code for a symbolic length must suit a large one, whatever the first call had."""
    if isinstance(size, int):
        return size
    large = evaluate(size, lambda symbol, _: max(symbol.hint, 256) if symbol.least > 1 else symbol.hint)
    return int(max(large, hint(size), key=abs))


def is_multiple(index: Index, divisor: int) -> bool:
    """Whether the index is known to be a multiple of the divisor."""

    def holds(monomial: Monomial, coefficient: int) -> bool:
        pieces = (atom.args[1:] for atom in monomial if isinstance(atom, Piecewise))
        return coefficient % divisor == 0 or any(all(is_multiple(p * coefficient, divisor) for p in b) for b in pieces)

    return all(holds(*term) for term in terms(index))
