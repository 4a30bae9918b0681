"""The compiler, top to bottom."""

from functools import partial

from fuse.codegen.packing import with_packing
from fuse.codegen.program import generate
from fuse.codegen.quotients import with_quotients
from fuse.codegen.staging import with_staging
from fuse.codegen.tables import with_tables
from fuse.fusion.plan import make_plan
from fuse.fusion.stages import to_stages
from fuse.ir.graph import Graph
from fuse.ir.plan import Plan
from fuse.ir.program import Program
from fuse.ir.target import Target
from fuse.ir.verify import verify_graph, verify_steps


def plan_graph(graph: Graph, target: Target) -> Plan:
    verify_graph(graph)
    stages = to_stages(graph)
    plan = make_plan(stages, target)
    for rewrite in (with_tables, with_packing, with_quotients, with_staging):
        plan = plan.with_loops(partial(rewrite, target=target))
    verify_steps(plan)
    return plan


def compile_graph(graph: Graph, target: Target, is_thorough: bool = False) -> Program:
    return generate(plan_graph(graph, target), target, is_thorough)
