"""Every op compiles, for every kind of target, to code that calls no library."""

import re

import pytest

from fuse.codegen.builder import Module
from fuse.codegen.machine import compile_assembly
from fuse.ir.ops import DTYPES, OPS
from fuse.ir.target import AARCH64, Target
from tests.codegen.scalar.harness import add_kernel, loops

SSE2 = Target("x86_64-unknown-linux-gnu", "x86-64", frozenset({"sse2"}))


@pytest.mark.parametrize(("target", "lanes"), [(AARCH64, 1), (AARCH64, 4), (SSE2, 2)], ids=["a64", "neon", "sse2"])
def test_no_op_calls_a_library(target: Target, lanes: int) -> None:
    module = Module(target)
    for dtype in DTYPES:
        calls = [(op, *loop) for op in OPS for loop in loops(op, dtype)]
        for op, types, result in calls + [("cast", [dtype], result) for result in DTYPES]:
            add_kernel(module, f"kernel{len(module.functions)}", op, types, result, lanes)
    callees = re.findall(r"^\s+(?:bl|b|callq?|jmp)\s+([^.\s]\S*)", compile_assembly(str(module), target), re.MULTILINE)
    assert {name.partition(".")[0] for name in callees} == {"reduce_large_angles", "_exp_anywhere"}
