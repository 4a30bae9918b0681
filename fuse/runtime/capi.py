"""What native code knows of the C interfaces of CPython and NumPy."""

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fuse.codegen.builder import Value
from fuse.runtime.native import WORD, Code, Import, Routine

T = TypeVar("T")

NUMPY_CORE = importlib.import_module("numpy._core._multiarray_umath")

OBJECT_TYPE = WORD
PAYLOAD = 2 * WORD
"""Where a float, a complex or a NumPy scalar keeps its value, and a tuple its length."""
TUPLE_ITEMS = 3 * WORD
EQUALITY = 2
"""`Py_EQ`."""

# PyArrayObject_fields, in ndarraytypes.h.
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_STRIDES, _, ARRAY_DTYPE, ARRAY_FLAGS, _, _, ARRAY_HANDLER = range(
    PAYLOAD, PAYLOAD + 10 * WORD, WORD
)
OWNS_DATA, ALIGNED, WRITEABLE = 0x4, 0x100, 0x400


@functools.cache
def python_function(name: str, result: Any, *params: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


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


def slot(kind: type, name: str) -> int:
    """Where instances keep one of the `__slots__` of a class that derives straight from `object`."""
    return PAYLOAD + WORD * sorted(vars(kind)["__slots__"]).index(name)


def _numpy_function(position: int) -> int:
    """The address at a position in the table of __multiarray_api.h."""
    table = python_function("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    return int(table(NUMPY_CORE._ARRAY_API, None)[position])


NEW_FROM_DESCR = Import("PyArray_NewFromDescr", lambda: _numpy_function(94))
EQUIVALENT_TYPES = Import("PyArray_EquivTypes", lambda: _numpy_function(182))
SET_BASE = Import("PyArray_SetBaseObject", lambda: _numpy_function(282))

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
