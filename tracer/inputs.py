"""Arrays from outside: the guards on their layout, and on the overlap of those that are written."""

from dataclasses import replace
from typing import Any

import numpy as np

from fuse.ir import ops
from fuse.ir.call import Disjoint, Equals, HasType, IsArray, Source
from fuse.ir.graph import Graph, Write
from fuse.ir.index import Index, Shape, dense_strides
from fuse.tracer.array import Array, Buffer
from fuse.tracer.layout import order_of, stride_order
from fuse.tracer.operands import is_supported
from fuse.tracer.recording import current, refuse, reject
from fuse.tracer.sizes import at_least, magnitude

LEAST_SYMBOLIC = 9
"""Shorter axes stay concrete, so that they can be unrolled."""


def is_plain(real: ops.Array) -> bool:
    steps = (stride for stride, length in zip(real.strides, real.shape) if length > 1)
    return is_supported(real.dtype) and real.flags.aligned and not any(step % real.itemsize for step in steps)


def admit_array(real: ops.Array, source: Source) -> Array:
    recording = current()
    if not is_plain(real):
        recording.guard(HasType(source, np.ndarray))
        recording.guard(Equals(recording.apply(is_plain, source), False))
        name = real.dtype.type.__name__ if real.dtype in ops.DTYPES else real.dtype
        refuse(f"uses an array that is {'unaligned' if is_supported(real.dtype) else f'of dtype {name}'}")
    place = recording.place(source)
    shape = tuple(_size((place, "length", axis), ("length", n), n) for axis, n in enumerate(real.shape))
    order = order_of(real)
    if real.transpose(order).flags.c_contiguous:
        strides = dense_strides(shape, order)
    else:
        steps = [stride // real.itemsize * (length > 1) for stride, length in zip(real.strides, real.shape)]
        strides = tuple(
            _size((place, "stride", axis), (source, axis), abs(step)) * (-1 if step < 0 else 1)
            for axis, step in enumerate(steps)
        )
    dtype = real.dtype
    recording.guards[IsArray, source] = IsArray(source, dtype, shape, strides)
    buffer = Buffer(recording.input(source, dtype, shape, strides), order, source)
    recording.buffers.append((buffer, real))
    recording.check_apart(buffer, is_written=False)
    if not real.size and real.ndim > 1:
        # `IsArray` ignores these strides, but they have a say in the order of a join.
        recording.guard(Equals(recording.apply(getattr, source, recording.held("strides")), real.strides))
        strides = tuple(stride // real.itemsize for stride in real.strides)
    return Array(buffer, dtype, strides)


def _size(place: Any, key: Any, value: int) -> Index:
    """A length or stride: a symbol, shared by all of one `key`, once it has been seen to change."""
    if current().history.has_changed(place, value) and value >= LEAST_SYMBOLIC:
        return current().symbol(key, value, LEAST_SYMBOLIC).expr
    return value


def admit_scalar(real: np.generic, source: Source) -> Array:
    current().guard(HasType(source, type(real)))
    return Array(Buffer(current().scalar_input(real, source, real.dtype), (), source), real.dtype, (), scalar=True)


def collect_writes() -> tuple[Write, ...]:
    """The final contents of each input that was written, which must be writeable and not overlap itself."""
    recording, writes = current(), []
    for buffer, real in recording.buffers:
        if buffer.version:
            assert buffer.input
            guard = recording.guards[IsArray, buffer.source]
            assert isinstance(guard, IsArray)
            recording.guards[IsArray, buffer.source] = replace(guard, writeable=real.flags.writeable)
            if not real.flags.writeable:
                reject("writes to a read-only array")
            if _may_overlap_itself(buffer, guard.strides):
                refuse("writes to an array whose elements may overlap")
            if buffer.contents() is not buffer.input:
                writes.append(Write(buffer.input, buffer.contents()))
    return tuple(writes)


def _may_overlap_itself(buffer: Buffer, strides: Shape) -> bool:
    span: Index = 1
    for axis in reversed(stride_order(Array(buffer, ops.BOOL, strides))):
        if buffer.shape[axis] not in (0, 1):
            if not at_least(magnitude(strides[axis]), span):
                return True
            span += magnitude(strides[axis]) * (buffer.shape[axis] - 1)
    return False


def guard_overlap(graph: Graph) -> None:
    """Require each written input to be apart from every other that the graph uses."""
    if not graph.writes:
        return
    recording, used = current(), set(graph.nodes)
    written = {write.target for write in graph.writes}
    arrays = [(b.source, real, b.input in written) for b, real in recording.buffers if b.source and b.input in used]
    for count, (source, real, is_written) in enumerate(arrays):
        for other, other_real, other_is_written in arrays[:count]:
            if is_written or other_is_written:
                if np.may_share_memory(real, other_real):
                    recording.guard(Equals(recording.apply(np.may_share_memory, source, other), True))
                    refuse("writes to an array that may overlap another")
                recording.guard(Disjoint(source, other))
        recording.check_limits()
