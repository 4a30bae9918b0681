"""Every private name and memory layout of another package that fuse relies on, and a test that they are as assumed.

Nothing is looked up on import, so a name that has moved costs a fallback and never an ImportError.
"""

import collections
import ctypes
import functools
import gc
import importlib
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from types import FrameType
from typing import Any

import numpy as np

# CPython

WORD = 8
OBJECT_TYPE = WORD
PAYLOAD = 2 * WORD
"""Where a float, a complex or a NumPy scalar keeps its value, and a tuple its length."""
TUPLE_ITEMS = 3 * WORD

NAMED_TUPLE_FIELD = type(vars(collections.namedtuple("Sample", "field"))["field"])


@functools.cache
def python_function(name: str, result: Any, *params: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


def slot(kind: type, name: str) -> int:
    """Where instances keep one of the `__slots__` of a class that derives straight from `object`."""
    return PAYLOAD + WORD * sorted(vars(kind)["__slots__"]).index(name)


def assign_local(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    python_function("PyFrame_LocalsToFast", None, ctypes.py_object, ctypes.c_int)(frame, 0)


def is_worker_process() -> bool:
    """Whether `multiprocessing` started this process."""
    process = sys.modules.get("multiprocessing.process")
    # A spawned process learns of its parent only after it has imported the main module.
    return bool(process and (process.parent_process() or hasattr(process.current_process(), "_inheriting")))


def when_worker_starts(function: Callable[[], object]) -> None:
    """In a child that was just forked: call the function if `multiprocessing` goes on to make a worker of it."""
    if register := getattr(sys.modules.get("multiprocessing.util"), "register_after_fork", None):
        register(function, lambda registered: registered())


# NumPy

NUMPY_LIBRARY = "_multiarray_umath"

# PyArrayObject_fields, in ndarraytypes.h.
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_STRIDES, _, ARRAY_DTYPE, ARRAY_FLAGS, _, _, ARRAY_HANDLER = range(
    PAYLOAD, PAYLOAD + 10 * WORD, WORD
)
OWNS_DATA, ALIGNED, WRITEABLE = 0x4, 0x100, 0x400

_NUMPY_ABI = 0x2000000
_NUMPY_API = {
    "PyArray_GetNDArrayCVersion": 0,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyArray_SetBaseObject": 282,
    "PyDataMem_GetHandler": 305,
}
"""Positions in the table of __multiarray_api.h, which are fixed for one ABI."""


def _numpy_core() -> Any:
    return importlib.import_module(f"numpy._core.{NUMPY_LIBRARY}")


def numpy_function(name: str) -> int:
    """The address of a function of NumPy's C API."""
    table = python_function("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    return int(table(_numpy_core()._ARRAY_API, None)[_NUMPY_API[name]])


def errstate_variable() -> ContextVar[object]:
    """Holds a new object for each floating-point error state, and nothing in the default state."""
    variable: ContextVar[object] = _numpy_core()._extobj_contextvar
    return variable


# SciPy and Numba. Whatever is not recognised, as nothing is before they are imported, is treated as any foreign call.


def special_ufunc(name: str) -> np.ufunc | None:
    return getattr(sys.modules.get("scipy.special._ufuncs"), name, None)


def is_dynamic_ufunc(function: Any) -> bool:
    return type(function) is getattr(sys.modules.get("numba.np.ufunc.dufunc"), "DUFunc", None)


def is_parallel_ufunc(ufunc: np.ufunc) -> bool:
    return any(type(part).__name__ == "_UFuncCleaner" for part in gc.get_referents(ufunc))


def numba_lock() -> Any:
    return importlib.import_module("numba.core.compiler_lock").global_compiler_lock


def numba_loops(function: Any) -> Iterable[Any]:
    """The `CompileResult` of each loop of a dynamic ufunc."""
    return list(function._dispatcher.overloads.values())


def numba_code(compiled: Any) -> tuple[str, str]:
    """The LLVM text of a `CompileResult`, and the name of its function there."""
    return str(compiled.library._get_module_for_linking()), compiled.fndesc.llvm_func_name


# llvmlite


def llvmlite_lock() -> Any:
    """The lock that llvmlite takes for each call, or None if it is not loaded."""
    with suppress(KeyError, AttributeError):
        return sys.modules["llvmlite.binding.ffi"].lib._lock._lock


def free_pass_manager(passes: Any) -> None:
    """llvmlite's own `close` finds a `_dispose` that frees nothing."""
    importlib.import_module("llvmlite.binding.newpassmanagers").NewPassManager._dispose(passes)
    passes.detach()


# The self-tests


def _require(holds: object, what: str) -> None:
    if not holds:
        raise RuntimeError(f"{what} is not as fuse expects")


def _word(owner: object, offset: int, kind: Any = ctypes.c_size_t) -> Any:
    _require(offset + ctypes.sizeof(kind) <= object.__sizeof__(owner), f"the size of a {type(owner).__name__}")
    return kind.from_address(id(owner) + offset).value


class _Slotted:
    __slots__ = ("b", "a")  # noqa: RUF023 (the test is that CPython sorts them)
    a: object


def check_objects() -> None:
    """Raises unless native code can read the objects of this CPython and this NumPy."""
    slotted = _Slotted()
    slotted.a = pair = (None, slotted.__class__)
    _require(_word(pair, OBJECT_TYPE) == id(tuple), "the layout of an object")
    _require(_word(slotted, slot(_Slotted, "a")) == id(pair), "the order of slots")
    _require((_word(pair, PAYLOAD), _word(pair, TUPLE_ITEMS + WORD)) == (2, id(_Slotted)), "the layout of a tuple")
    for number in (1.5, 2.5j, np.float32(3.5), np.int16(-4), np.complex64(5j), np.True_):
        value = np.asarray(number).tobytes()
        _require(ctypes.string_at(id(number) + PAYLOAD, len(value)) == value, "the layout of a scalar")

    _require(ctypes.PYFUNCTYPE(ctypes.c_uint)(numpy_function("PyArray_GetNDArrayCVersion"))() == _NUMPY_ABI, "the ABI")
    array, flags = np.empty((3, 5)), OWNS_DATA | ALIGNED | WRITEABLE
    handler = ctypes.PYFUNCTYPE(ctypes.py_object)(numpy_function("PyDataMem_GetHandler"))()
    words = {ARRAY_DATA: array.ctypes.data, ARRAY_DTYPE: id(array.dtype), ARRAY_HANDLER: id(handler)}
    _require(
        all(_word(array, offset) == value for offset, value in words.items())
        and _word(array, ARRAY_RANK, ctypes.c_int) == array.ndim
        and _word(array, ARRAY_FLAGS, ctypes.c_int) & flags == flags
        # NumPy keeps the strides right after the shape, which vouches for both pointers before either is followed.
        and _word(array, ARRAY_STRIDES) - _word(array, ARRAY_SHAPE) == array.ndim * WORD
        and tuple((ctypes.c_ssize_t * 4).from_address(_word(array, ARRAY_SHAPE))) == array.shape + array.strides,
        "the layout of an array",
    )
    outside = errstate_variable().get(None)
    with np.errstate(all="raise"):
        _require(errstate_variable().get(None) is not outside, "the variable of np.errstate")


def check_llvmlite() -> None:
    """Apart from `check_objects`, since importing llvmlite can wait for the first call."""
    importlib.import_module("llvmlite.binding")
    _require(llvmlite_lock(), "llvmlite's lock")
