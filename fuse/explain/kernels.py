"""Describes one kernel: its source lines, operations, arrays, traffic and code."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fuse.codegen.builder import Module
from fuse.codegen.lower import lower
from fuse.codegen.machine import compile_assembly
from fuse.codegen.program import launch
from fuse.codegen.work import work_of
from fuse.explain import traffic
from fuse.ir.graph import Line, Node
from fuse.ir.index import Shape
from fuse.ir.ops import DType
from fuse.ir.plan import Kernel
from fuse.ir.printer import format_routine, format_type
from fuse.ir.stage import Compute
from fuse.ir.target import Target
from fuse.runtime.loader import LLVM_LOCK


class ArrayInfo(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    """Each length is an int, or an expression in symbols such as `s0`."""

    @property
    def nbytes(self) -> int:
        return traffic.nbytes(self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"{self.name}: {format_type(self.dtype, self.shape)}"


@dataclass(frozen=True)
class KernelInfo:
    inputs: list[ArrayInfo]
    outputs: list[ArrayInfo]
    """What the kernel leaves in memory for the caller or for later steps."""
    trips: int
    """How often the native loops around it run it."""
    kernel: Kernel = field(repr=False)
    target: Target = field(repr=False)

    @cached_property
    def nodes(self) -> list[Node]:
        return list(dict.fromkeys(node for loop in self.kernel.loops for stage in loop.stages for node in stage.nodes))

    @property
    def lines(self) -> list[Line]:
        stages = (stage for loop in self.kernel.loops for stage in loop.stages)
        return sorted({node.line for node in self.nodes if node.args} | {stage.line for stage in stages})

    @property
    def bytes_moved(self) -> int:
        return traffic.fused_bytes(self.kernel)

    @property
    def eager_bytes(self) -> int:
        return traffic.eager_bytes(self.nodes)

    @cached_property
    def ops(self) -> list[str]:
        """NumPy's name for each operation, once for each time that the kernel's code computes it."""
        names = []
        for nest in (nest for loop in self.kernel.loops for nest in loop.nests):
            work, _ = work_of(nest)
            computed = (term.op for term in work.terms if isinstance(term, Compute))
            names += ["divide" if op == "quotient" else op for op in computed if op != "moderate_reciprocal"]
            suffix = "accumulate" if nest.kind == "scan" else "reduce"
            folds = [statement.combiner for statement in work.statements if statement.combiner]
            names += [name if name == "dot" else f"{name}.{suffix}" for name in folds]
        return names

    @property
    def tiling(self) -> str:
        loop = next(loop for loop in self.kernel.loops if loop.role == "main")
        nest = max(loop.nests, key=lambda nest: nest.stages[0].points)
        tiles = " x ".join(str(axis.tiles) for axis in loop.axes)
        nests = f"{len(loop.nests)} loop nest{'s' * (len(loop.nests) > 1)}"
        return f"{f'{tiles} tiles' if tiles else '1 tile'} of {list(nest.spans)}, {nests} in each"

    @property
    def loops(self) -> str:
        return "\n\n".join(format_routine(lower(loop, self.target)) for loop in self.kernel.loops)

    @cached_property
    def llvm(self) -> str:
        module = Module(self.target)
        for loop in self.kernel.loops:
            launch(loop, module)
        return str(module)

    @cached_property
    def assembly(self) -> str:
        with LLVM_LOCK:
            return compile_assembly(self.llvm, self.target)
