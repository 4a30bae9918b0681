"""The compiler, top to bottom."""

from dataclasses import replace

from fuse.codegen.packing import with_packing
from fuse.codegen.program import generate
from fuse.fusion.plan import make_plan
from fuse.fusion.stages import to_stages
from fuse.ir.graph import Graph
from fuse.ir.plan import Kernel, Plan
from fuse.ir.program import Program
from fuse.ir.target import Target


def plan_graph(graph: Graph, target: Target) -> Plan:
    plan = make_plan(to_stages(graph), target)
    return replace(plan, steps=tuple(with_packing(s, target) if isinstance(s, Kernel) else s for s in plan.steps))


def compile_graph(graph: Graph, target: Target) -> tuple[Plan, Program]:
    plan = plan_graph(graph, target)
    return plan, generate(plan, target)
