"""What native code knows of the C interfaces of CPython and NumPy."""

import ctypes
import functools
from typing import TypeVar

import numpy as np

from fuse.codegen.builder import Value
from fuse.internals import TUPLE_ITEMS, errstate_variable, numpy_function
from fuse.runtime.native import WORD, Code, Import, Routine

T = TypeVar("T")

EQUALITY = 2
"""`Py_EQ`."""


@functools.cache
def c_address(name: str) -> int:
    """The address of a function of CPython or of the C library."""
    return ctypes.c_size_t.from_buffer(ctypes.pythonapi[name]).value


IMMORTALS: list[object] = []
"""Linking the runtime leaks a reference to this list."""


def immortal(value: T) -> T:
    """Keep an object for good: arrays and threads can outlast the module that made it."""
    IMMORTALS.append(value)
    return value


def imported(name: str, value: object) -> Import:
    """The symbol by which native code refers to a Python object."""
    return Import(name, lambda: id(immortal(value)))


def shared_word(name: str, word: ctypes.c_int64) -> Import:
    """The symbol by which native code reads a setting."""
    return Import(name, lambda: ctypes.addressof(immortal(word)))


def _numpy_import(name: str) -> Import:
    return Import(name, lambda: numpy_function(name))


NEW_FROM_DESCR = _numpy_import("PyArray_NewFromDescr")
EQUIVALENT_TYPES = _numpy_import("PyArray_EquivTypes")
SET_BASE = _numpy_import("PyArray_SetBaseObject")

ERRSTATE = Import("errstate", lambda: id(immortal(errstate_variable())))
NDARRAY, NONE = imported("ndarray", np.ndarray), imported("none", None)


def shared(code: Code, value: Value | Import) -> Value:
    """A new reference to the object."""
    code.c("Py_IncRef", value)
    return code.word(value)


def call_python(code: Code, function: Import, *args: Value | Import) -> Value:
    stack = code.local(WORD * len(args))
    code.fill(stack, *args)
    return code.c("PyObject_Vectorcall", function, stack, len(args), 0)


@Routine
def new_tuple(code: Code, items: Value, count: Value) -> Value:
    result = code.c("PyTuple_New", count)
    code.return_if(result.eq(0))
    with code.each(count) as k:
        code.put(result, k * WORD + TUPLE_ITEMS, shared(code, code.get(items, k * WORD)))
    return result
