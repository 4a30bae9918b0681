"""Native routines that recognise and make ndarrays.

Each takes a *layout*: the words `dtype, rank, *shape, *strides`, with strides in bytes.
"""

from typing import Any

import numpy as np

from fuse import internals
from fuse.codegen.builder import I32, Value
from fuse.internals import ALIGNED, ARRAY_FLAGS, WRITEABLE
from fuse.ir.ops import Array
from fuse.ir.program import POOLED_BYTES
from fuse.runtime import capi
from fuse.runtime.capi import call_python, imported, shared
from fuse.runtime.memory import HANDLER_CAPSULE, give_block, take_block
from fuse.runtime.native import WORD, Code, Routine, Variable


def _unpack(code: Code, layout: Value) -> tuple[Value, Value, Value, Value]:
    dtype, rank = code.fields(layout, 2)
    shape = layout + 2 * WORD
    return dtype, rank, shape, shape + rank * WORD


@Routine
def has_layout(code: Code, array: Value, layout: Value, mask: Value, flags: Value) -> Value:
    """Whether the object is exactly an ndarray of this layout, with these of the flags in `mask`."""
    code.is_hot = True
    dtype, rank, shape, strides = _unpack(code, layout)
    code.return_if(code.get(array, internals.OBJECT_TYPE).ne(code.word(capi.NDARRAY)))
    code.return_if(code.get(array, internals.ARRAY_RANK, I32).ne(rank))
    code.return_if((code.get(array, ARRAY_FLAGS, I32) & mask).ne(flags))
    own_dtype = code.get(array, internals.ARRAY_DTYPE)
    with code.when(own_dtype.ne(dtype), rare=True):
        # The first field is the type of the scalars, which tells `longlong` from `int64`.
        code.return_if(code.get(own_dtype, internals.PAYLOAD).ne(code.get(dtype, internals.PAYLOAD)))
        code.return_if((code.c(capi.EQUIVALENT_TYPES, own_dtype, dtype) & 0xFF).eq(0))
    own_shape, own_strides = code.get(array, internals.ARRAY_SHAPE), code.get(array, internals.ARRAY_STRIDES)
    empty, strays = Variable(code, 0), Variable(code, 0)
    with code.each(rank) as axis:
        at = axis * WORD
        length = code.get(shape, at)
        code.return_if(code.get(own_shape, at).ne(length))
        with code.when(length.eq(0), rare=True):
            empty.set(1)
        with code.when(code.get(own_strides, at).ne(code.get(strides, at)) & length.ne(1), rare=True):
            strays.set(1)
    return strays.get() <= empty.get()


@Routine
def array_at(code: Code, layout: Value, data: Value, flags: Value) -> Value:
    code.is_hot = True
    dtype, rank, shape, strides = _unpack(code, layout)
    return code.c(capi.NEW_FROM_DESCR, capi.NDARRAY, shared(code, dtype), rank, shape, strides, data, flags, 0)


@Routine
def new_array(code: Code, layout: Value, size: Value) -> Value:
    """An uninitialised array that owns its `size` bytes."""
    code.is_hot = True
    with code.when(size < POOLED_BYTES):
        code.ret(array_at(code, layout, 0, 0))
    block = take_block(code, size)
    with code.when(block.eq(0), rare=True):
        code.ret(code.c("PyErr_NoMemory"))
    array = array_at(code, layout, block, WRITEABLE)
    with code.when(array.eq(0), rare=True):
        give_block(code, block)
        code.ret(array)
    # What NumPy would have done under our handler, without the cost of switching handlers twice.
    code.put(array, ARRAY_FLAGS, code.get(array, ARRAY_FLAGS, I32) | internals.OWNS_DATA, I32)
    code.put(array, internals.ARRAY_HANDLER, shared(code, HANDLER_CAPSULE))
    code.c("PyTraceMalloc_Track", np.lib.tracemalloc_domain, block, size)
    return array


@Routine
def new_view(code: Code, layout: Value, data: Value, owner: Value) -> Value:
    """A read-only array that keeps the owner of its memory alive."""
    view = array_at(code, layout, data, 0)
    code.return_if(view.eq(0))
    code.return_if(code.status(capi.SET_BASE, view, shared(code, owner)).eq(0), view)
    code.c("Py_DecRef", view)
    return code.word(0)


def _copy_result(result: Any, destination: Array) -> Array:
    if np.shape(result) != destination.shape:
        raise ValueError(f"expected a result of shape {destination.shape}, not {np.shape(result)}")
    np.copyto(destination, result, casting="equiv")
    return destination


_COPY_RESULT = imported("copy_result", _copy_result)


@Routine
def adopt_array(code: Code, result: Value, layout: Value, size: Value) -> Value:
    """An extern's result, copied if its layout is another or if it is read-only, as a view of an argument is."""
    with code.when(has_layout(code, result, layout, ALIGNED | WRITEABLE, ALIGNED | WRITEABLE).ne(0)):
        code.ret(shared(code, result))
    destination = new_array(code, layout, size)
    code.return_if(destination.eq(0))
    copy = call_python(code, _COPY_RESULT, result, destination)
    code.c("Py_DecRef", destination)
    return copy
