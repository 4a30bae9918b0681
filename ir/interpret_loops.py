"""Runs a routine one instruction at a time with NumPy, checking that every access is inside its buffer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fuse.ir import loops, ops
from fuse.ir.ops import Array
from fuse.ir.program import Buffer


def interpret(routine: loops.Routine, tiles: int, memory: Mapping[Buffer, Array], symbols: Mapping[str, int]) -> None:
    values: dict[loops.Value, Array] = {routine.first: np.array([0]), routine.stop: np.array([tiles])}
    values.update({value: np.array([symbols[symbol.name]]) for symbol, value in routine.symbols.items()})

    kept = np.zeros(1, np.int64)

    def get(value: loops.Value) -> Array:
        return np.broadcast_to(value.value, value.lanes) if isinstance(value, loops.Literal) else values[value]

    def locate(place: loops.Place, lanes: int) -> tuple[Array, Array, Array]:
        """The buffer as one run of memory, the positions in it that the place touches, and their lanes."""
        run, origin = _as_run(kept if place.buffer is loops.KEPT else memory[place.buffer])
        offsets = get(place.offset) + (np.arange(lanes) if place.offset.lanes == 1 else 0) + place.shift + origin
        active = get(place.mask) if place.mask else np.ones(lanes, bool)
        if ((offsets < 0) | (offsets >= len(run)))[active].any():
            raise IndexError(f"an access at {offsets[active]} is outside {place.buffer}")
        return run, offsets[active], active

    def block(body: Sequence[loops.Instruction]) -> None:
        for step in body:
            match step:
                case loops.Operation():
                    values[step] = ops.evaluate(step.op, [np.array(get(arg)) for arg in step.args], step.dtype)
                case loops.Shuffle():
                    values[step] = np.concatenate([get(arg) for arg in step.args])[list(step.picks)]
                case loops.Read():
                    run, offsets, active = locate(step.place, step.lanes)
                    values[step] = np.zeros(step.lanes, step.dtype)
                    values[step][active] = run[offsets]
                case loops.Write():
                    run, offsets, active = locate(step.place, step.value.lanes)
                    if step.stream and get(step.stream.when) and offsets[0] % min(step.stream.alignment, len(offsets)):
                        raise IndexError(f"a streamed store at {offsets[0]} in {step.place.buffer} is not aligned")
                    run[offsets] = get(step.value)[active]
                case loops.For():
                    start, stop = get(step.start).item(), get(step.stop).item()
                    state = [get(value) for value in step.initial]
                    for counter in range(start, stop, step.step or max(1, stop - start)):
                        values.update(zip([step.counter, *step.carried], [np.array([counter]), *state]))
                        block(step.body)
                        state = [get(value) for value in step.yielded]
                    values.update(zip(step.results, state))

    block(routine.body)


def _as_run(array: Array) -> tuple[Array, int]:
    """All the memory that the array spans, and where its first element is in that."""
    reaches = [(length - 1) * step // array.itemsize for length, step in zip(array.shape, array.strides)]
    forwards: Any = tuple(slice(None, None, -1 if reach < 0 else 1) for reach in reaches)
    run = as_strided(array[(*forwards, ...)], (1 + sum(map(abs, reaches)),), (array.itemsize,))
    return run, -sum(reach for reach in reaches if reach < 0)
