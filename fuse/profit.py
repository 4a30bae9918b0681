"""Estimates what a trace saves over plain NumPy, so that one which would be slower is never used."""

import functools
from collections.abc import Sequence
from types import FunctionType

from fuse.ir import graph as g
from fuse.ir import ops
from fuse.ir.call import Apply, Guard, Holds, IsArray, Trace, pack, sources_of
from fuse.ir.index import Expr, Shape, hint, product

# All in nanoseconds.
ARRAY_CALL, WITH_SCALAR, REDUCTION_CALL, SCALAR_CALL, PER_ELEMENT = 450, 450, 1200, 40, 0.1
"""What NumPy spends on a call, and on an element for each unit of an op's cost, beyond what a kernel does."""
ENTRY, GUARD, APPLY, OUTPUT, EXTERN, IN_PYTHON, INTERPRETED = 120, 10, 20, 70, 1800, 300, 20_000

GROWTH = 2
"""A verdict against compiling holds until a length has grown this much."""

_COMPUTED = (g.Map, g.Reduce, g.Scan, g.Gather, g.Scatter, g.Concat)


def saving(trace: Trace) -> float:
    applies = sum(_cost(source.function) for source in sources_of(trace) if isinstance(source, Apply))
    return _saving(trace.graph) - ENTRY - GUARD * len(trace.guards) - applies - OUTPUT * len(trace.graph.outputs)


def _cost(function: object) -> int:
    if isinstance(function, functools.partial):
        return INTERPRETED
    return IN_PYTHON if isinstance(function, FunctionType) and function is not pack else APPLY


def _saving(graph: g.Graph) -> float:
    saved = 0.0
    for node in graph.nodes:
        if isinstance(node, g.Repeat):
            saved += hint(node.counter.trips) * _saving(node.body)
        elif isinstance(node, g.Extern):
            saved -= EXTERN
        elif isinstance(node, _COMPUTED):
            shape = _domain(node)
            call = REDUCTION_CALL if isinstance(node, g.Reduce) else ARRAY_CALL if shape else SCALAR_CALL
            call += WITH_SCALAR * any(isinstance(arg, g.View) and not arg.args[0].shape for arg in node.args)
            cost = ops.cost(node.op, node.dtype) if isinstance(node, g.Map) else 1
            saved += call + PER_ELEMENT * cost * hint(product(shape))
    return saved


def _domain(node: g.Node) -> Shape:
    return (node.args[1] if isinstance(node, g.Scatter) else node.args[0] if isinstance(node, g.Reduce) else node).shape


def can_pay(trace: Trace) -> bool:
    """Whether the same code might pay on larger arrays. With one element or none, its work may not even show."""
    shapes = [guard.shape for guard in trace.guards if isinstance(guard, IsArray)]
    is_hidden = any(shape and hint(product(shape)) <= 1 for shape in shapes)
    return is_hidden or any(isinstance(node, _COMPUTED) and _domain(node) for node in trace.graph.nodes)


def for_sizes_like_these(guards: Sequence[Guard]) -> tuple[Guard, ...]:
    """The guards under which a verdict against compiling stands."""
    arrays = [(place, guard) for place, guard in enumerate(guards, 1) if isinstance(guard, IsArray)]
    lengths = dict.fromkeys(n for _, guard in arrays for n in guard.shape if isinstance(n, Expr))
    return *guards[: arrays[-1][0] if arrays else None], *(Holds(GROWTH * hint(n) - n) for n in lengths)
