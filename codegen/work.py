"""What one point of a loop nest does, and the rewrites of it: merging stages, unrolling, collapsing axes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple, cast

from fuse.ir.graph import CallSites
from fuse.ir.index import Axis, Index, Lookup, atoms, is_multiple, linear_part, substitute, tests
from fuse.ir.ops import DType
from fuse.ir.plan import Nest
from fuse.ir.program import Buffer
from fuse.ir.stage import Body, Choose, Load, Term, indices, is_ordered, lookups, merged, reindexed, term_costs


@dataclass(frozen=True)
class Element(Load):
    """A load whose one index is its address."""

    @cached_property
    def address(self) -> Index:
        return self.index[0]


class Ahead(Element):
    """What to prefetch. An index `(address, origin, parts)` stands for `origin + address * parts // PARTS`.

    With fewer than all the parts, a nest asks for only a share of the memory that its loops run through.
    """

    PARTS = 8


def flattened(term: Term) -> Term:
    return Element(term.buffer, (term.address,)) if isinstance(term, Load) else term


class Statement(NamedTuple):
    """Stores its one value to each target, or with a combiner, folds its values into them or scans one into each."""

    values: tuple[int, ...]
    targets: tuple[Element, ...]
    combiner: str | None
    sites: CallSites = ()

    @property
    def op(self) -> str:
        return "add" if self.combiner == "dot" else str(self.combiner)

    @property
    def is_real_product(self) -> bool:
        return self.combiner == "dot" and self.dtype.kind == "f"

    @property
    def dtype(self) -> DType:
        return self.targets[0].dtype


class Loop(NamedTuple):
    axis: Axis
    start: Index
    stop: Index
    span: Index
    is_inner: bool
    least: Index


@dataclass(frozen=True)
class Work:
    """All terms are computed before any statement stores."""

    terms: tuple[Term, ...]
    statements: tuple[Statement, ...]
    ahead: tuple[Ahead, ...] = ()

    @staticmethod
    def of(body: Body, statements: Sequence[Statement], ahead: Iterable[Ahead] = ()) -> Work:
        terms, places = body.needed([value for statement in statements for value in statement.values])
        moved = (s._replace(values=tuple(places[value] for value in s.values)) for s in statements)
        return Work(terms, tuple(moved), tuple(ahead))

    def without(self, unstored: Collection[Buffer]) -> Work:
        body = Body()
        body.include(self.terms)
        kept = (s._replace(targets=tuple(t for t in s.targets if t.buffer not in unstored)) for s in self.statements)
        return Work.of(body, [statement for statement in kept if statement.targets], self.ahead)

    @cached_property
    def targets(self) -> list[Element]:
        return [target for statement in self.statements for target in statement.targets]

    @cached_property
    def loads(self) -> list[Load]:
        direct = [term for term in self.terms if isinstance(term, Load)]
        return direct + lookups(part for term in (*self.terms, *self.targets) for part in indices(term))

    @cached_property
    def costs(self) -> list[float]:
        return term_costs(self.terms)

    @cached_property
    def cost(self) -> float:
        return sum(self.costs) + len(self.targets)

    @property
    def has_ordered_fold(self) -> bool:
        return any(is_ordered(statement.combiner, statement.dtype) for statement in self.statements)

    def indices(self, ignored: Collection[Load] = ()) -> Iterator[Index]:
        yield from (load.address for load in (*self.loads, *self.targets, *self.ahead) if load not in ignored)
        yield from (part for term in self.terms if not isinstance(term, Load) for part in indices(term))

    def choices(self) -> list[Choose]:
        return [term for term in self.terms if isinstance(term, Choose)]

    def conditions(self) -> list[Index]:
        """All that decide between two computations or two pieces of an index."""
        return [choice.test for choice in self.choices()] + [test for index in self.indices() for test in tests(index)]

    def at(self, values: Mapping[Axis, Index]) -> Work:
        return self.repeated([values], is_inner=False)

    def repeated(self, copies: Sequence[Mapping[Axis, Index]], is_inner: bool) -> Work:
        """The work of several points at once. Along an inner axis, their values join the same folds."""
        body = Body()
        made: list[list[Statement]] = []
        ahead: dict[Ahead, None] = {}
        for values in copies:
            change = partial(reindexed, change=cache(partial(substitute, values=values)))
            places = body.include(self.terms, change)
            made.append([_moved(statement, places, change) for statement in self.statements])
            ahead.update((cast(Ahead, change(wanted)), None) for wanted in self.ahead)
        statements = []
        for same in zip(*made):
            if is_inner and same[0].combiner:
                targets = tuple(dict.fromkeys(target for one in same for target in one.targets))
                statements.append(
                    same[0]._replace(values=tuple(v for one in same for v in one.values), targets=targets)
                )
            else:
                statements += same
        return Work.of(body, statements, ahead)


def _moved(statement: Statement, places: Sequence[int], change: Callable[[Term], Term]) -> Statement:
    targets = tuple(cast(Element, change(target)) for target in statement.targets)
    return statement._replace(values=tuple(places[value] for value in statement.values), targets=targets)


def work_of(nest: Nest) -> tuple[Work, list[Loop]]:
    """The nest's stages as one body, in which a value passes to its readers without a load."""
    body = Body()
    known: dict[Term, int] = {}
    targets: dict[tuple[int, str | None], list[Element]] = {}
    sites: dict[tuple[int, str | None], CallSites] = {}
    for stage in nest.stages:
        value = body.include(stage.body, flattened, known)[-1]
        target = cast(Element, flattened(stage.store))
        if stage.kind == "map":
            known[stage.store] = value
        for earlier in targets.values():
            if target in earlier:
                earlier.remove(target)
        combiner = stage.combiner if stage.kind in ("fold", "scan") else None
        targets.setdefault((value, combiner), []).append(target)
        sites[value, combiner] = merged(sites.get((value, combiner), ()), stage.sites)
    statements = [Statement((v,), tuple(found), how, sites[v, how]) for (v, how), found in targets.items() if found]
    inner = {number for stage in nest.stages for number in stage.inner}
    axes = nest.stages[0].axes
    loops = [Loop(axis, *nest.ranges[k], nest.spans[k], k in inner, nest.least[k]) for k, axis in enumerate(axes)]
    return Work.of(body, statements), loops


def collapsed(work: Work, loops: list[Loop]) -> tuple[Work, list[Loop]]:
    """Make one loop of each pair of axes that every index runs through as if they were one."""
    for outer in loops:
        for inner in loops:
            is_whole = (inner.start, inner.stop) == (0, inner.axis.stop)
            if outer is not inner and outer.is_inner == inner.is_inner and is_whole and _continue(work, outer, inner):
                length = inner.stop
                axis = Axis(inner.axis.number, outer.axis.stop * length)
                start, stop, span, least = (n * length for n in (outer.start, outer.stop, outer.span, outer.least))
                both = Loop(axis, start, stop, span, inner.is_inner, least)
                others = [both if loop is inner else loop for loop in loops if loop is not outer]
                return collapsed(work.at({outer.axis: 0, inner.axis: axis.expr}), others)
    return work, loops


def _continue(work: Work, outer: Loop, inner: Loop) -> bool:
    tables = (load for load in work.loads if load.buffer.period and load.address == inner.axis.expr)
    for index in work.indices({load for load in tables if is_multiple(inner.stop, load.buffer.period)}):
        long, rest = linear_part(index, outer.axis)
        short, rest = linear_part(rest, inner.axis)
        if long != short * inner.stop:
            return False
        # A lookup's own address is among the indices.
        outside = substitute(rest, {atom: 0 for atom in atoms(rest) if isinstance(atom, Lookup)})
        if outer.axis in atoms(outside) or inner.axis in atoms(outside):
            return False
    return True
