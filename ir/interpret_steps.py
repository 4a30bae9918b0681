"""Runs stages, or a plan tile by tile, with NumPy."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fuse.ir import ops
from fuse.ir.index import Index
from fuse.ir.interpret_graph import CheckError, concrete, fold, index_values, scan, trips
from fuse.ir.ops import Array, as_tuple
from fuse.ir.plan import Kernel, Plan, TileLoop
from fuse.ir.program import Buffer, Call, Check, Repeated, Window
from fuse.ir.stage import Choose, Compute, Load, Number, Position, Stage, Stages


class Memory(dict[Buffer, Array]):
    """The array of each buffer. New memory holds a pattern that makes a premature read show."""

    def __init__(self, inputs: Sequence[Array], symbols: Mapping[str, int]) -> None:
        self.inputs, self.symbols = inputs, dict(symbols)

    def __missing__(self, buffer: Buffer) -> Array:
        if buffer.home == "input":
            return np.asarray(self.inputs[buffer.slot], buffer.dtype)
        size, *strides = concrete(
            [buffer.bytes, *(step * buffer.dtype.itemsize for step in buffer.strides)], self.symbols
        )
        raw = np.full(size, 1 if buffer.dtype == ops.BOOL else 0x5B, np.uint8)
        array = self[buffer] = np.ndarray(concrete(buffer.shape, self.symbols), buffer.dtype, raw, 0, strides)
        if buffer.value is not None:
            array[...] = buffer.value
        return array

    def window(self, window: Window) -> Array:
        base = self[window.buffer]
        first = as_strided(base, (2,), (concrete([window.offset], self.symbols)[0] * base.itemsize,))[1:]
        strides = [step * base.itemsize for step in concrete(window.strides, self.symbols)]
        return as_strided(first, concrete(window.shape, self.symbols), strides, writeable=False)


def run_tile_loop(loop: TileLoop, memory: Memory) -> None:
    counts = concrete([axis.tiles for axis in loop.axes], memory.symbols)
    # Backwards, since no tile may rely on an earlier one.
    for numbers in itertools.product(*(reversed(range(count)) for count in counts)):
        memory.symbols.update({axis.number.name: number for axis, number in zip(loop.axes, numbers)})
        for nest in loop.nests:
            box = [range(*concrete(bounds, memory.symbols)) for bounds in nest.ranges]
            for stage in nest.stages if all(box) else ():
                _run_stage(stage, box, memory)
        for buffer in loop.scratch:
            memory.pop(buffer, None)


def interpret(
    program: Stages | Plan,
    inputs: Sequence[Array],
    symbols: Mapping[str, int],
    run_loop: Callable[[TileLoop, Memory], None] = run_tile_loop,
) -> list[Array]:
    """Return the outputs; stores to inputs change `inputs`."""
    memory = Memory(inputs, symbols)

    def run(steps: Sequence[object]) -> None:
        for step in steps:
            match step:
                case Stage():
                    _run_stage(step, [range(length) for length in concrete(step.shape, memory.symbols)], memory)
                case Kernel():
                    for loop in step.loops:
                        run_loop(loop, memory)
                case Call():
                    results = as_tuple(step.function(*map(memory.window, step.args)))
                    memory.update({buffer: array for buffer, array in zip(step.results, results) if buffer})
                case Check() if not memory[step.buffer]:
                    raise CheckError
                case Repeated():
                    outer = {*memory, *step.reads}
                    for known in trips(step.counter, memory.symbols):
                        memory.symbols = known
                        run(step.steps)
                        for buffer in memory.keys() - outer:
                            del memory[buffer]

    with np.errstate(all="ignore"):
        run(program.steps)
    return [memory[buffer] for buffer in program.outputs]


def _run_stage(stage: Stage, box: Sequence[range], memory: Memory) -> None:
    if stage.kind != "update":
        return _run_box(stage, box, memory)
    for point in itertools.product(*(box[number] for number in stage.inner)):
        fixed = {number: range(at, at + 1) for number, at in zip(stage.inner, point)}
        _run_box(stage, [fixed.get(number, span) for number, span in enumerate(box)], memory)


def _run_box(stage: Stage, box: Sequence[range], memory: Memory) -> None:
    shape = [len(span) for span in box]

    def values(index: Index) -> Array:
        return index_values(index, shape, memory.symbols, memory, [span.start for span in box])

    def elements(load: Load) -> tuple[Array, ...]:
        index = tuple(map(values, load.index))
        if any((part < 0).any() for part in index):
            raise IndexError(f"{stage} reaches before the start of {load.buffer}")
        return index

    terms: list[Any] = []
    for term in stage.body:
        args = [terms[arg] for arg in term.args]
        match term:
            case Number():
                terms.append(term.value)
            case Position():
                terms.append(values(term.index))
            case Load():
                terms.append(memory[term.buffer][elements(term)])
            case Compute():
                terms.append(ops.evaluate(term.op, args, term.dtype))
            case Choose():
                terms.append(np.where(values(term.test) >= 0, *args))
    result, index = np.broadcast_to(terms[-1], shape), elements(stage.store)
    if stage.kind == "fold" and stage.combiner:
        first = tuple(0 if number in stage.inner else slice(None) for number in range(len(shape)))
        result, index = fold(stage.combiner, result, stage.inner), tuple(part[first] for part in index)
    elif stage.kind == "scan" and stage.combiner:
        result = scan(stage.combiner, result, stage.inner[0])
    memory[stage.store.buffer][index or ...] = result
