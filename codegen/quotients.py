"""Where a loop would only wait for the divider and its divisors repeat, has the multipliers take half of its work."""

from collections.abc import Iterator
from dataclasses import replace

from fuse.codegen.packing import copy_of, reuse_of
from fuse.ir import ops
from fuse.ir.index import atoms, estimate, stride
from fuse.ir.plan import Nest, TileLoop
from fuse.ir.stage import Body, Compute, Load, Number, Stage, Term, term_costs
from fuse.ir.target import Target

SHORTEST_ROW, LEAST_REUSE = 64, 128
"""In elements; and how many quotients each reciprocal must serve."""


def with_quotients(loop: TileLoop, target: Target) -> TileLoop:
    """Only for AVX2, where it has been measured to pay."""
    if target.vector_bytes != 32 or not target.has_fma:
        return loop
    rewritten = [list(_rewritten(nest, loop, number, target)) for number, nest in enumerate(loop.nests)]
    tables = [table.stages[0].store.buffer for nests in rewritten for table in nests[:-1]]
    return replace(loop, nests=tuple(nest for nests in rewritten for nest in nests), scratch=loop.scratch.union(tables))


def _lone_division(stage: Stage) -> Compute | None:
    """The stage's division, if that is all it does. In float64, whose division is slower, it may also add once."""
    computed = [(term, cost) for term, cost in zip(stage.body, term_costs(stage.body)) if isinstance(term, Compute)]
    others = [term for term, cost in computed if term.op != "divide" or cost < ops.OPS["divide"].cost]
    dtype = stage.store.dtype
    is_light = len(others) <= (dtype.char == "d") and all(t.op in ("add", "subtract", "multiply") for t in others)
    if stage.kind == "map" and dtype.char in "fd" and is_light and len(computed) == len(others) + 1:
        return next(term for term, _ in computed if term not in others)
    return None


def _rewritten(nest: Nest, loop: TileLoop, number: int, target: Target) -> Iterator[Nest]:
    """The nest, after one that makes a table of the reciprocals if they change along its rows."""
    stage, *rest = nest.stages
    division = None if rest else _lone_division(stage)
    row = next((axis for axis in stage.axes if stride(stage.store.address, axis) == 1), None)
    if division and row and (length := min(estimate(nest.spans[row.number]), estimate(row.stop))) >= SHORTEST_ROW:
        divisor = stage.body[division.args[1]]
        if isinstance(divisor, Load) and row in atoms(divisor.address):
            if stride(divisor.address, row) == 1 and reuse_of(divisor, nest, loop, target) >= LEAST_REUSE:
                axes = [*(axis for axis in stage.axes if axis != row and axis in atoms(divisor.address)), row]
                table, reciprocal = copy_of(divisor, axes, nest, f"reciprocal{number}", target)
                (copy,) = table.stages
                inverse = Compute("moderate_reciprocal", divisor.dtype, (0,))
                yield replace(table, stages=(replace(copy, body=(*copy.body, inverse)),))
                stage = _with_quotient(stage, division, reciprocal)
        elif isinstance(divisor, Load | Number) and length >= LEAST_REUSE:
            stage = _with_quotient(stage, division, None)
    yield replace(nest, stages=(stage, *rest))


def _with_quotient(stage: Stage, division: Compute, reciprocal: Term | None) -> Stage:
    body = Body()
    places = body.include(stage.body)
    a, b = (places[arg] for arg in division.args)
    inverse = body.add(reciprocal) if reciprocal else body.compute("moderate_reciprocal", b)
    quotient = body.compute("quotient", a, b, inverse, sites=division.sites)
    return replace(stage, body=body.finish(body.include(stage.body, known={division: quotient})[-1]))
