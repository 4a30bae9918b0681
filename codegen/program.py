"""Turns a plan into a program: a function for each distinct tile loop, and a place for each temporary."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from fuse.codegen.builder import I64, PTR, Module
from fuse.codegen.emit import emit
from fuse.codegen.lower import lower
from fuse.codegen.storage import lay_out
from fuse.codegen.undo import overwritten
from fuse.fusion.cost import nanoseconds_per_point
from fuse.ir.index import Index, greatest, product, total
from fuse.ir.plan import Kernel, Plan, TileLoop
from fuse.ir.plan import Step as PlanStep
from fuse.ir.program import Buffer, Launch, Program, Repeated, Step
from fuse.ir.stage import reads, writes
from fuse.ir.target import Target

_PLACEHOLDER = "tile_loop"


def generate(plan: Plan, target: Target, is_thorough: bool = False) -> Program:
    """The thorough program has the same steps, but its kernels leave no event to the processor's flags."""
    module = Module(target)
    uses: list[Sequence[Buffer]] = []

    def generated(planned: Iterable[PlanStep]) -> Iterator[Step]:
        for step in planned:
            if isinstance(step, Kernel):
                yield from (launch(loop, module, is_thorough) for loop in step.loops)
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
    return Program(modules, steps, plan.outputs, offsets, size, len(plan.kernels), *overwritten(plan.steps))


def _bytes_on_any_trip(buffer: Buffer) -> Index:
    return product(map(greatest, buffer.shape)) * buffer.dtype.itemsize


def launch(loop: TileLoop, module: Module, is_thorough: bool = False) -> Launch:
    """Add the loop's function to the module, named by its text so that equal loops share one."""
    routine = lower(loop, module.target)
    function = module.function(_PLACEHOLDER, None, [PTR, I64, I64, PTR])
    # LLVM leaves spilled vectors unaligned, and one that straddles two pages slows its whole loop by half.
    function.attributes = f"alignstack({module.target.vector_bytes}) "
    has_twin = _can_run_again(loop)
    reports = emit(routine, function, "alone" if not has_twin else "twin" if is_thorough else "quick")
    function.name = f"{_PLACEHOLDER}_{hashlib.sha256(str(function).encode()).hexdigest()[:16]}"
    module.functions[function.name] = module.functions.pop(_PLACEHOLDER)
    params: tuple[Buffer | Index, ...] = (*routine.buffers, *(symbol.expr for symbol in routine.symbols))
    tiles = product(axis.tiles for axis in loop.axes)
    work, flagged = _nanoseconds(loop, module.target), reports.flagged if has_twin else ()
    return Launch(function.name, params, tiles, routine.scratch_bytes, work, tuple(reports.sites), flagged)


def _can_run_again(loop: TileLoop) -> bool:
    """Whether a second run would compute the same, because the first overwrites nothing that it has read."""
    read: set[Buffer] = set()
    for stage in loop.stages:
        read.update(load.buffer for load in stage.loads)
        if stage.store.buffer in read:
            return False
    return True


def _nanoseconds(loop: TileLoop, target: Target) -> Index:
    scale = 4096
    return total(product(s.shape) * round(scale * nanoseconds_per_point(s, target)) for s in loop.stages) // scale
