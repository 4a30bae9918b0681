"""Stages: `out[index] = fold(combiner, axes, body)` over an explicit domain, run in order on buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from fuse.ir import ops
from fuse.ir.graph import CallSites, Line, Node
from fuse.ir.index import Axis, Index, Lookup, Shape, atoms, dot, estimate, is_nonnegative, product
from fuse.ir.ops import INT64, DType
from fuse.ir.program import Buffer, Call, Check, Repeated


@dataclass(frozen=True)
class Number:
    dtype: DType
    bits: bytes
    args: tuple[()] = ()

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]


@dataclass(frozen=True)
class Position:
    """The value of an index expression."""

    index: Index
    dtype: DType = INT64
    args: tuple[()] = ()


@dataclass(frozen=True)
class Load:
    buffer: Buffer
    index: tuple[Index, ...]
    args: tuple[()] = ()

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @cached_property
    def address(self) -> Index:
        return dot(self.index, self.buffer.strides)


@dataclass(frozen=True)
class Compute:
    op: str
    dtype: DType
    args: tuple[int, ...]
    sites: CallSites = field(default=(), compare=False)


@dataclass(frozen=True)
class Choose:
    """`args[0]` where `test >= 0`, else `args[1]`. Both are safe to compute everywhere."""

    test: Index
    dtype: DType
    args: tuple[int, ...]


Term: TypeAlias = Number | Position | Load | Compute | Choose
"""One scalar of a body. Its `args` are the places of earlier terms."""


def indices(term: Term) -> tuple[Index, ...]:
    match term:
        case Position(index=index) | Choose(test=index):
            return (index,)
        case Load():
            return term.index
    return ()


def lookups(index: Iterable[Index]) -> list[Load]:
    """The loads that computing an index takes."""
    found = (atom for part in index for atom in atoms(part) if isinstance(atom, Lookup))
    return [Load(cast(Buffer, atom.buffer), atom.args) for atom in found]


def term_costs(terms: Sequence[Term]) -> list[float]:
    """In the units of `Op.cost`."""

    def cost(term: Term) -> float:
        if not isinstance(term, Compute):
            return not isinstance(term, Number)
        if isinstance(term.op, ops.UserOp):
            return term.op.row.cost
        last = terms[term.args[-1]]
        return ops.cost(
            term.op,
            last.dtype if last.dtype.kind == "c" else term.dtype,
            last.value if isinstance(last, Number) else None,
        )

    return [cost(term) for term in terms]


def merged(first: CallSites, second: CallSites) -> CallSites:
    return tuple(dict.fromkeys(first + second))


def is_ordered(combiner: str | None, dtype: DType) -> bool:
    """Whether a fold keeps its order. Partial products overflow, or reach zero, where the whole one never does."""
    return combiner == "multiply" and dtype.kind in "fc"


class Body:
    """Collects terms, each once."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self._places: dict[Term, int] = {}

    def add(self, term: Term) -> int:
        match term:
            case Choose(test=test) if is_nonnegative(test):
                return term.args[0]
            case Choose(test=test) if is_nonnegative(-1 - test):
                return term.args[1]
            case Position(index=int(value)):
                return self.number(value, INT64)
            case Load(buffer=Buffer(value=np.ndarray() as table)) if all(isinstance(i, int) for i in term.index):
                return self.number(table.flat[cast(int, term.address)], term.dtype)
        place = self._places.setdefault(term, len(self.terms))
        if place == len(self.terms):
            self.terms.append(term)
        elif isinstance(term, Compute) and term.sites:
            self.terms[place] = replace(term, sites=merged(cast(Compute, self.terms[place]).sites, term.sites))
        return place

    def number(self, value: Any, dtype: DType) -> int:
        return self.add(Number(dtype, np.asarray(value, dtype).tobytes()))

    def compute(self, op: str, *args: int, dtype: DType | None = None, sites: CallSites = ()) -> int:
        return self.add(Compute(op, dtype or self.terms[args[-1]].dtype, args, sites))

    def include(
        self, terms: Sequence[Term], change: Callable[[Term], Term] = lambda term: term, known: Mapping[Term, int] = {}
    ) -> list[int]:
        """Add another body's terms, each passed through `change` unless it is `known`; return their places."""
        places: list[int] = []
        for term in terms:
            if term.args:
                args = tuple(places[arg] for arg in term.args)
                is_compute = isinstance(term, Compute)
                term = Compute(term.op, term.dtype, args, term.sites) if is_compute else replace(term, args=args)  # type: ignore[arg-type, union-attr]
            places.append(known[term] if term in known else self.add(change(term)))
        return places

    def needed(self, roots: Sequence[int]) -> tuple[tuple[Term, ...], dict[int, int]]:
        """The terms that the roots need, and the new place of each."""
        live = set(roots)
        for place in range(max(roots), -1, -1):
            if place in live:
                live.update(self.terms[place].args)
        places = {old: new for new, old in enumerate(sorted(live))}
        if len(live) == len(self.terms):
            return tuple(self.terms), places
        kept = (self.terms[old] for old in places)
        return tuple(replace(t, args=tuple(places[a] for a in t.args)) if t.args else t for t in kept), places  # type: ignore[arg-type]

    def finish(self, root: int) -> tuple[Term, ...]:
        return self.needed([root])[0]


def reindexed(term: Term, change: Callable[[Index], Index]) -> Term:
    match term:
        case Position():
            return Position(change(term.index))
        case Load():
            return type(term)(term.buffer, tuple(map(change, term.index)))
        case Choose():
            return Choose(change(term.test), term.dtype, term.args)
    return term


@dataclass(frozen=True, eq=False)
class Stage:
    """At each point of `shape`, the last term of `body` goes to the element that `store` names.

    A map stores it. A fold stores the combination over the `inner` axes. A scan stores every step along its
    one inner axis. An update stores in C order along its inner axes, and its body may read what earlier
    points stored. The other axes are parallel.
    """

    kind: Literal["map", "fold", "scan", "update"]
    shape: Shape
    body: tuple[Term, ...]
    store: Load
    line: Line
    inner: tuple[int, ...] = ()
    combiner: str | None = None
    folds_partials: bool = False
    nodes: tuple[Node, ...] = ()
    """Those of the graph that it computes, for `explain`."""
    sites: CallSites = ()
    """Of the combiner."""

    def __repr__(self) -> str:
        return f"<stage {self.store.buffer}>"

    @property
    def is_sequential(self) -> bool:
        """Whether its inner axes must be run through in order."""
        return self.kind in ("scan", "update") or is_ordered(self.combiner, self.store.dtype)

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(Axis(number, length) for number, length in enumerate(self.shape))

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        direct = [term for term in self.body if isinstance(term, Load)]
        hidden = lookups(part for term in (*self.body, self.store) for part in indices(term))
        return tuple(dict.fromkeys(direct + hidden))

    @cached_property
    def points(self) -> int:
        return estimate(product(self.shape))

    @cached_property
    def cost(self) -> float:
        """Per point, in the units of `Op.cost`."""
        return 1 + sum(term_costs(self.body))

    def rewritten(self, change: Callable[[Term], Term], **fields: Any) -> Stage:
        """The stage with `change` applied to every term and to the store."""
        body = Body()
        terms = body.finish(body.include(self.body, change)[-1])
        return replace(self, **{"body": terms, "store": change(self.store), **fields})


Step: TypeAlias = "Stage | Call | Check | Repeated[Step]"


def reads(step: Stage | Call | Check | Repeated[Any]) -> Sequence[Buffer]:
    if isinstance(step, Stage):
        return list(dict.fromkeys(load.buffer for load in step.loads))
    if isinstance(step, Call):
        return [window.buffer for window in step.args]
    return [step.buffer] if isinstance(step, Check) else step.reads


def writes(step: Stage | Call | Check | Repeated[Any]) -> Sequence[Buffer]:
    if isinstance(step, Stage):
        return [step.store.buffer]
    if isinstance(step, Call):
        return [buffer for buffer in step.results if buffer]
    return [] if isinstance(step, Check) else step.writes


def can_fail(step: object) -> bool:
    return isinstance(step, Call | Check) or (isinstance(step, Repeated) and step.can_fail)


@dataclass(frozen=True)
class Stages:
    """A graph as steps that run in order."""

    steps: tuple[Step, ...]
    outputs: tuple[Buffer, ...]
