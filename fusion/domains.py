"""Facts about one stage's domain, and the rewrites that make it a plain loop nest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fuse.ir.index import (
    Axis,
    Index,
    Quotient,
    atoms,
    bounds,
    compose,
    dense_strides,
    dot,
    estimate,
    is_nonnegative,
    positions,
    stride,
)
from fuse.ir.program import Buffer
from fuse.ir.stage import Load, Stage, Term, indices, reindexed


def natural_order(body: Sequence[Term], index: Sequence[Index]) -> tuple[int, ...]:
    """The memory order for a result stored at `index`: that of the largest operand that spans it."""
    best, order = 0, tuple(range(len(index)))
    axes = [next(iter(atoms(part)), None) for part in index]
    for load in body:
        if isinstance(load, Load) and estimate(load.buffer.bytes) > best:
            steps = [stride(load.address, axis) if axis else 1 for axis in axes]
            if all(steps):
                best = estimate(load.buffer.bytes)
                order = tuple(sorted(range(len(index)), key=[-abs(estimate(step or 0)) for step in steps].__getitem__))
    return order


def classified(stage: Stage) -> Stage:
    """A scatter as a map if no two points store to one element, else as an update."""
    address = dot(stage.store.index, dense_strides(stage.store.buffer.shape))
    steps = [(stride(address, axis) or 0, axis) for axis in stage.axes]
    reach: Index = 0
    for step, axis in sorted(steps, key=lambda pair: abs(estimate(pair[0]))):
        step = -step if estimate(step) < 0 else step
        if not is_nonnegative(step - reach - 1):
            break
        reach = reach + step * (axis.stop - 1)
    else:
        return stage

    def is_parallel(axis: Axis) -> bool:
        alone = (part for part in stage.store.index if [a for a in atoms(part) if a.varies] == [axis])
        return any(isinstance(step := stride(part, axis), int) and step for part in alone)

    inner = tuple(axis.number for axis in stage.axes if not is_parallel(axis))
    return replace(stage, kind="update", inner=inner) if inner else stage


def _are_apart(first: Load, second: Load) -> bool:
    for a, b in zip(map(bounds, first.index), map(bounds, second.index)):
        if a and b and (is_nonnegative(b[0] - a[1] - 1) or is_nonnegative(a[0] - b[1] - 1)):
            return True
    return False


def without_hazard(stage: Stage) -> list[Stage]:
    """The scatter, after a stage that computes its values if it could read what it has already stored."""
    store = stage.store
    own = (load for load in stage.loads if load.buffer is store.buffer)
    if all((load == store and stage.kind == "map") or _are_apart(load, store) for load in own):
        return [stage]
    index = positions(stage.shape)
    strides = dense_strides(stage.shape, natural_order(stage.body, index))
    values = Load(Buffer(f"{store.buffer.name}_new", store.dtype, stage.shape, strides), index)
    early = Stage("map", stage.shape, stage.body, values, stage.line, nodes=stage.nodes[1:])
    return [early, replace(stage, body=(values,), nodes=stage.nodes[:1])]


def refined(stage: Stage) -> Stage:
    """The stage with each axis that an address divides split in two, so that no division is left."""
    while split := _divided_axis(stage):
        number, factor = split
        shape = (*stage.shape[:number], stage.shape[number] // factor, factor, *stage.shape[number + 1 :])
        new = positions(shape)
        at = (*new[:number], new[number] * factor + new[number + 1], *new[number + 2 :])
        inner = tuple(k for k in range(len(shape)) if k - (k > number) in stage.inner)
        stage = stage.rewritten(partial(_moved, at=at), shape=shape, inner=inner)
    return stage


def _moved(term: Term, at: Sequence[Index]) -> Term:
    return reindexed(term, lambda index: compose([index], at)[0])


def _divided_axis(stage: Stage) -> tuple[int, Index] | None:
    for term in (*stage.body, stage.store):
        if any(isinstance(atom, Quotient) for part in indices(term) for atom in atoms(part)):
            for part in [term.address] if isinstance(term, Load) else indices(term):
                for atom in atoms(part):
                    for axis in stage.axes if isinstance(atom, Quotient) else ():
                        divisor = atom.args[1]
                        is_ordered = stage.kind != "update" and stage.is_sequential and axis.number in stage.inner
                        fits = axis.stop != divisor and axis.stop % divisor == 0 and not is_ordered
                        if fits and stride(atom.args[0], axis) in (1, -1):
                            return axis.number, divisor
    return None
