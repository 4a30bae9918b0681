"""Turns a plan into a program: a function for each distinct tile loop, and a place for each temporary."""

import hashlib

from fuse.codegen.builder import I64, PTR, Module
from fuse.codegen.emit import emit
from fuse.codegen.lower import lower
from fuse.codegen.storage import lay_out
from fuse.fusion.cost import nanoseconds_per_point
from fuse.fusion.regions import reads, writes
from fuse.ir.index import Index, product, total
from fuse.ir.plan import Kernel, Plan, TileLoop
from fuse.ir.program import Buffer, Launch, Program, Step
from fuse.ir.target import Target

_PLACEHOLDER = "tile_loop"


def generate(plan: Plan, target: Target) -> Program:
    module = Module(target)
    steps: list[Step] = []
    uses: list[list[Buffer]] = []
    for step in plan.steps:
        if isinstance(step, Kernel):
            steps += [launch(loop, module) for loop in step.loops]
            uses += [[*loop.reads, *loop.writes] for loop in step.loops]
        else:
            steps.append(step)
            uses.append([*reads(step), *writes(step)])
    offsets, size = lay_out([[buffer for buffer in used if buffer.home == "temporary"] for used in uses])
    modules = (str(module),) if module.functions else ()
    return Program(modules, tuple(steps), plan.outputs, offsets, size, len(plan.kernels))


def launch(loop: TileLoop, module: Module) -> Launch:
    """Add the loop's function to the module, named by its text so that equal loops share one."""
    routine = lower(loop, module.target)
    function = module.function(_PLACEHOLDER, None, [PTR, I64, I64, PTR])
    emit(routine, function)
    function.name = f"{_PLACEHOLDER}_{hashlib.sha256(str(function).encode()).hexdigest()[:16]}"
    module.functions[function.name] = module.functions.pop(_PLACEHOLDER)
    params: tuple[Buffer | Index, ...] = (*routine.buffers, *(symbol.expr for symbol in routine.symbols))
    tiles = product(axis.tiles for axis in loop.axes)
    return Launch(function.name, params, tiles, routine.scratch_bytes, _nanoseconds(loop, module.target))


def _nanoseconds(loop: TileLoop, target: Target) -> Index:
    scale = 4096
    return total(product(s.shape) * round(scale * nanoseconds_per_point(s, target)) for s in loop.stages) // scale
