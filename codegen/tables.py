"""Repeats in scratch the operands that are the same for every short row, so that a nest can run the rows as one.

No vector is then cut short by the end of a row, and stores stay aligned.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fuse.codegen.packing import moved_load, reuse_of, with_loads
from fuse.codegen.registers import MAX_LANES
from fuse.codegen.work import collapsed, work_of
from fuse.ir.index import Axis, atoms, dense_strides, estimate, positions, product, stride
from fuse.ir.plan import Nest, TileLoop
from fuse.ir.program import Buffer
from fuse.ir.stage import Load, Stage
from fuse.ir.target import Target

SHORT_ROW = 12
"""In vectors. Past this, finding the place in the table costs more than the end of a row does."""

LEAST_REUSE = 32


def with_tables(loop: TileLoop, target: Target) -> TileLoop:
    tables: list[Nest] = []
    nests = []
    for nest in loop.nests:
        for row, loads in reversed(list(_short_rows(nest, target))):
            if any(reuse_of(load, nest, loop, target) < LEAST_REUSE for load in loads):
                continue
            made = {load: _table(load, row, nest, len(tables) + k) for k, load in enumerate(loads)}
            rewritten = with_loads(nest, {load: repeated for load, (_, repeated) in made.items()})
            if _joins_rows(rewritten, row):
                tables, nest = [*tables, *(table for table, _ in made.values())], rewritten
                break
        nests.append(nest)
    scratch = loop.scratch.union(table.stages[0].store.buffer for table in tables)
    return replace(loop, nests=(*tables, *nests), scratch=scratch)


def _short_rows(nest: Nest, target: Target) -> Iterator[tuple[list[Axis], list[Load]]]:
    """Each set of innermost axes that makes a short row, with the loads that depend on no other axis."""
    stage = nest.stages[0]
    loads = list(dict.fromkeys(term for one in nest.stages for term in one.body if isinstance(term, Load)))
    main = next((a for a in (stage.store, *loads) if all(stride(a.address, axis) for axis in stage.axes)), None)
    if not main or nest.kind not in ("map", "fold"):
        return
    axes = sorted(stage.axes, key=lambda axis: -abs(estimate(stride(main.address, axis) or 0)))
    for first in reversed(range(1, len(axes))):
        outer, row = set(axes[:first]), axes[first:]
        size = product(axis.stop for axis in row) * main.dtype.itemsize
        if not isinstance(size, int) or size > SHORT_ROW * target.vector_bytes or size % (4 * target.vector_bytes) == 0:
            return
        if alike := [x for x in loads if outer.isdisjoint(atoms(x.address)) and set(row) & set(atoms(x.address))]:
            yield row, alike


def _period(row: Sequence[Axis]) -> int:
    return estimate(product(axis.stop for axis in row))


def _joins_rows(nest: Nest, row: Sequence[Axis]) -> bool:
    _, loops = collapsed(*work_of(nest))
    return any(loop.axis.number == row[-1].number and estimate(loop.span) > _period(row) for loop in loops)


def _table(load: Load, row: Sequence[Axis], reader: Nest, number: int) -> tuple[Nest, Load]:
    """The nest that fills a table, and the reader's load of it."""
    shape = (1 + math.ceil(MAX_LANES / _period(row)), *(axis.stop for axis in row))
    buffer = Buffer(f"{load.buffer.name}_table{number}", load.dtype, shape, dense_strides(shape), period=_period(row))
    source = moved_load(load, dict(zip(row, positions(shape)[1:])), reader)
    stage = Stage("map", shape, (source,), Load(buffer, positions(shape)), reader.stages[0].line)
    return Nest((stage,), tuple((0, n) for n in shape), shape, shape), Load(buffer, (0, *(a.expr for a in row)))
