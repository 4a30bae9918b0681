"""Turns a plan into a program: a function for each distinct tile loop, and a place for each temporary."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from fuse.codegen.builder import I64, PTR, Module
from fuse.codegen.emit import emit
from fuse.codegen.lower import lower
from fuse.codegen.storage import lay_out
from fuse.fusion.cost import nanoseconds_per_point
from fuse.ir.index import Index, greatest, product, total
from fuse.ir.plan import Kernel, Plan, TileLoop
from fuse.ir.plan import Step as PlanStep
from fuse.ir.program import Buffer, Launch, Program, Repeated, Step
from fuse.ir.stage import reads, writes
from fuse.ir.target import Target

_PLACEHOLDER = "tile_loop"


def generate(plan: Plan, target: Target) -> Program:
    module = Module(target)
    uses: list[Sequence[Buffer]] = []

    def generated(planned: Iterable[PlanStep]) -> Iterator[Step]:
        for step in planned:
            if isinstance(step, Kernel):
                yield from (launch(loop, module) for loop in step.loops)
                uses.extend([*loop.reads, *loop.writes] for loop in step.loops)
                continue
            uses.append([*reads(step), *writes(step)])
            if isinstance(step, Repeated):
                yield step.with_steps(generated(step.steps))
                uses.append(step.reads)
            else:
                yield step

    steps = tuple(generated(plan.steps))
    offsets, size = lay_out([[b for b in used if b.home == "temporary"] for used in uses], _bytes_on_any_trip)
    modules = (str(module),) if module.functions else ()
    return Program(modules, steps, plan.outputs, offsets, size, len(plan.kernels))


def _bytes_on_any_trip(buffer: Buffer) -> Index:
    return product(map(greatest, buffer.shape)) * buffer.dtype.itemsize


def launch(loop: TileLoop, module: Module) -> Launch:
    """Add the loop's function to the module, named by its text so that equal loops share one."""
    routine = lower(loop, module.target)
    function = module.function(_PLACEHOLDER, None, [PTR, I64, I64, PTR])
    # LLVM leaves spilled vectors unaligned, and one that straddles two pages slows its whole loop by half.
    function.attributes = f"alignstack({module.target.vector_bytes}) "
    emit(routine, function)
    function.name = f"{_PLACEHOLDER}_{hashlib.sha256(str(function).encode()).hexdigest()[:16]}"
    module.functions[function.name] = module.functions.pop(_PLACEHOLDER)
    params: tuple[Buffer | Index, ...] = (*routine.buffers, *(symbol.expr for symbol in routine.symbols))
    tiles = product(axis.tiles for axis in loop.axes)
    return Launch(function.name, params, tiles, routine.scratch_bytes, _nanoseconds(loop, module.target))


def _nanoseconds(loop: TileLoop, target: Target) -> Index:
    scale = 4096
    return total(product(s.shape) * round(scale * nanoseconds_per_point(s, target)) for s in loop.stages) // scale
