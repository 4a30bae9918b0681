"""Expands folds into plain ones: partials where a folded axis is cut into tiles, two passes where needed.

A variance or an argmax reads its tile twice while it is in cache, so no fold has to carry a tuple.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from fuse.fusion.domains import natural_order
from fuse.ir.graph import CallSites
from fuse.ir.index import Index, ceil_div, compose, dense_strides, dot, minimum, product
from fuse.ir.ops import BOOL, DType
from fuse.ir.plan import TileAxis
from fuse.ir.program import Buffer
from fuse.ir.stage import Body, Load, Position, Stage

Formula: TypeAlias = Callable[[Body], int]


def expand_fold(stage: Stage, cuts: dict[int, TileAxis]) -> tuple[list[Stage], list[Stage]]:
    """The stages that run in each tile, and those that combine the tiles' results afterwards.

    `cuts` has the folded axes that are cut into tiles.
    """
    fold = _Fold(stage, cuts)
    match stage.combiner:
        case "deviance":
            _deviance(fold)
        case "argmax" | "argmin":
            _arg_extreme(fold, "maximum" if stage.combiner == "argmax" else "minimum")
        case combiner if cuts and combiner:
            partial = fold.in_tile(combiner, fold.element)
            fold.after(combiner, lambda body: fold.of_tile(body, partial), stage.store)
        case _:
            return [stage], []
    return fold.tile_stages, fold.later_stages


class _Fold:
    """Writes the stages that replace a fold. The later ones run over the same axes, but count tiles."""

    def __init__(self, stage: Stage, cuts: dict[int, TileAxis]) -> None:
        self.stage, self.cuts = stage, cuts
        self.tile_stages: list[Stage] = []
        self.later_stages: list[Stage] = []
        self.parallel = [axis for axis in stage.axes if axis.number not in stage.inner]
        self.counts = [ceil_div(stage.shape[number], tile.size) for number, tile in cuts.items()]
        self.later_shape = (*self.counts, *(axis.stop for axis in self.parallel))
        self.later_index = tuple(axis.expr for axis in replace(stage, shape=self.later_shape).axes)
        self.order = natural_order(stage.body, [axis.expr for axis in self.parallel])

    def element(self, body: Body) -> int:
        return body.include(self.stage.body)[-1]

    def sites(self, op: str) -> CallSites:
        return tuple(site for site in self.stage.sites if site.op == ("add" if op == "dot" else op))

    def _buffer(self, dtype: DType, counts: Sequence[Index]) -> Buffer:
        shape = (*counts, *(axis.stop for axis in self.parallel))
        order = [*range(len(counts)), *(len(counts) + k for k in self.order)]
        name = f"{self.stage.store.buffer.name}_{len(self.tile_stages) + len(self.later_stages)}"
        return Buffer(name, dtype, shape, dense_strides(shape, order))

    def in_tile(self, combiner: str, formula: Formula, is_last: bool = False) -> Load:
        """Fold the formula over a tile, and return where the result is."""
        body = Body()
        terms = body.finish(formula(body))
        index = (*(tile.number.expr for tile in self.cuts.values()), *(axis.expr for axis in self.parallel))
        is_result = is_last and not self.cuts
        store = self.stage.store if is_result else Load(self._buffer(terms[-1].dtype, self.counts), index)
        self.tile_stages.append(
            replace(self.stage, body=terms, store=store, combiner=combiner, sites=self.sites(combiner))
        )
        return store

    def of_tile(self, body: Body, partial: Load) -> int:
        return body.add(Load(partial.buffer, self.later_index))

    def after(self, combiner: str, formula: Formula, result: Load | None = None) -> Load:
        """Fold the formula over the tiles, and return where the result is."""
        body = Body()
        terms = body.finish(formula(body))
        outer = self.later_index[len(self.cuts) :]
        store = Load(self._buffer(terms[-1].dtype, []), outer)
        if result:
            moved = dict(zip((axis.number for axis in self.parallel), outer))
            at = [moved.get(number, 0) for number in range(len(self.stage.shape))]
            store = Load(result.buffer, compose(result.index, at))
        inner = tuple(range(len(self.cuts)))
        stage = Stage("fold", self.later_shape, terms, store, self.stage.line, inner, combiner, folds_partials=True)
        self.later_stages.append(replace(stage, sites=self.sites(combiner)))
        return store

    def count(self, body: Body, tiles: Sequence[Index] | None) -> int:
        """How many elements the fold takes from the given tile, or from all."""
        lengths = {number: self.stage.shape[number] for number in self.stage.inner}
        for (number, cut), tile in zip(self.cuts.items(), tiles or []):
            lengths[number] = minimum(cut.size, lengths[number] - tile * cut.size)
        return body.compute("cast", body.add(Position(product(lengths.values()))), dtype=self.stage.store.dtype)


def _deviance(fold: _Fold) -> None:
    """For any m, the sum of (x - mean)**2 over n elements is q + d*(2*r + n*d), where q sums (x - m)**2,
    r sums x - m and d is m - mean. With each tile's own mean for m, nothing cancels."""
    total = fold.in_tile("add", fold.element)

    def distance(body: Body) -> int:
        count = fold.count(body, [tile.number.expr for tile in fold.cuts.values()])
        mean = body.compute("divide", body.add(total), count)
        return body.compute("subtract", fold.element(body), mean, sites=fold.sites("subtract"))

    def square(body: Body) -> int:
        return body.compute("multiply", distance(body), distance(body), sites=fold.sites("multiply"))

    squares = fold.in_tile("add", square, is_last=True)
    if not fold.cuts:
        return
    residue = fold.in_tile("add", distance)
    whole = fold.after("add", lambda body: fold.of_tile(body, total))

    def share(body: Body) -> int:
        n, r = fold.count(body, fold.later_index), fold.of_tile(body, residue)
        mean = body.compute("divide", body.add(whole), fold.count(body, None))
        d = body.compute("subtract", body.compute("divide", fold.of_tile(body, total), n), mean)
        shift = body.compute("multiply", d, body.compute("multiply_add", n, d, body.compute("add", r, r)))
        # Rounding could take a constant tile's share just below zero.
        zero = body.number(0, total.dtype)
        return body.compute("maximum", body.compute("add", fold.of_tile(body, squares), shift), zero)

    fold.after("add", share, fold.stage.store)


def _arg_extreme(fold: _Fold, combiner: str) -> None:
    """The extreme value, then the least position that holds it."""
    dtype = fold.stage.store.dtype

    def place(body: Body, value: int, extreme: Load, position: int) -> int:
        found = body.compute("equal", value, body.add(extreme), dtype=BOOL)
        if extreme.dtype.kind == "f":
            found = body.compute("bitwise_or", found, body.compute("isnan", value, dtype=BOOL))
        return body.compute("where", found, position, body.number(np.iinfo(dtype).max, dtype))

    folded = [fold.stage.axes[number] for number in fold.stage.inner]
    offset = Position(dot([axis.expr for axis in folded], dense_strides([axis.stop for axis in folded])))
    best = fold.in_tile(combiner, fold.element)

    def own_place(body: Body) -> int:
        return place(body, fold.element(body), best, body.compute("cast", body.add(offset), dtype=dtype))

    first = fold.in_tile("minimum", own_place, is_last=True)
    if fold.cuts:
        overall = fold.after(combiner, lambda body: fold.of_tile(body, best))
        fold.after(
            "minimum",
            lambda body: place(body, fold.of_tile(body, best), overall, fold.of_tile(body, first)),
            fold.stage.store,
        )
