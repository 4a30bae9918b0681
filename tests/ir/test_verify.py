"""Each verifier accepts what the compiler makes and rejects what a faulty pass might."""

from dataclasses import replace

import numpy as np
import pytest

from fuse.codegen.lower import lower
from fuse.fusion.stages import to_stages
from fuse.ir import loops
from fuse.ir.builder import GraphBuilder
from fuse.ir.graph import Graph, Output
from fuse.ir.index import Symbol, positions
from fuse.ir.printer import format_graph, format_routine, format_steps
from fuse.ir.target import AARCH64
from fuse.ir.verify import MalformedError, verify_graph, verify_routine, verify_steps
from fuse.pipeline import plan_graph

F32, F64 = np.dtype("f4"), np.dtype("f8")
SHAPE = (Symbol("s0", 20, 9).expr, 12)


def returning(node):
    return Graph((Output(node, tuple(range(len(node.shape)))),))


def centred():
    b = GraphBuilder()
    x = b.input(0, F32, SHAPE)
    return returning(b.map("subtract", [x, b.view(b.reduce("maximum", x, [1]), SHAPE, positions(SHAPE)[:1])]))


def test_each_ir_prints_with_its_symbolic_dimensions():
    graph = centred()
    assert format_graph(graph).splitlines() == [
        "%0: f32[s0, 12] = input(slot=0, strides=(12, 1))",
        "%1: f32[s0] = reduce(%0, combiner=maximum, axes=(1,))",
        "%2: f32[s0, 12] = view(%1, index=(i0,))",
        "%3: f32[s0, 12] = map(%0, %2, op=subtract)",
        "return %3",
    ]
    assert format_steps(to_stages(graph)).splitlines() == [
        "t1[i0] = fold maximum over (i1) of in0[i0, i1]   in [s0, 12]",
        "out0[i0, i1] = v0   in [s0, 12]",
        "  v0: f32 = subtract(in0[i0, i1], t1[i0])",
        "return out0",
    ]
    text = format_routine(lower(plan_graph(graph, AARCH64).kernels[0].loops[0], AARCH64))
    assert ("s0" in text, "f32x4 = maximum(" in text) == (True, True)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda b, x: b.map("add", [x, b.input(1, F32, (12,))]), "broadcasts implicitly"),
        (lambda b, x: b.map("add", [x, b.input(1, F64, SHAPE)]), "casts implicitly"),
        (lambda b, x: b.view(x, (3,), positions(SHAPE)), "axis that it does not have"),
        (lambda b, x: b.reduce("subtract", x, [0]), "cannot fold"),
        (lambda b, x: b.concat([x, b.input(1, F32, (3, 13))], 0), "do not fit"),
        (lambda b, x: b.gather(x, [x, x]), "mistyped index"),
    ],
)
def test_malformed_graph_is_rejected(make, complaint):
    builder = GraphBuilder()
    with pytest.raises(MalformedError, match=complaint):
        verify_graph(returning(make(builder, builder.input(0, F32, SHAPE))))


def test_stages_out_of_order_are_rejected():
    stages = to_stages(centred())
    verify_steps(stages)
    with pytest.raises(MalformedError, match="a later step makes"):
        verify_steps(replace(stages, steps=stages.steps[::-1]))


def test_value_used_outside_its_loop_is_rejected():
    routine = lower(plan_graph(centred(), AARCH64).kernels[0].loops[0], AARCH64)
    verify_routine(routine)
    counter = next(step for step in routine.body if isinstance(step, loops.For)).counter
    with pytest.raises(MalformedError, match="out of scope"):
        verify_routine(
            replace(routine, body=[*routine.body, loops.Operation(counter.dtype, 1, "negative", (counter,))])
        )
