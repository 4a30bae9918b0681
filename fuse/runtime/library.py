"""Links the runtime's own native code, once a process, when it is first needed."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from fuse import internals
from fuse.codegen import builder
from fuse.ir.target import Target, named_target
from fuse.runtime import arrays, capi, clocks, disk_cache, entry, loader, memory, threads, watching, workers
from fuse.runtime.capi import immortal
from fuse.runtime.native import IMPORTS, Symbol

_EXPORTS = (
    entry.dispatch,
    entry.run_entries,
    capi.new_tuple,
    arrays.has_layout,
    arrays.new_array,
    arrays.new_view,
    arrays.adopt_array,
    clocks.timed_launch,
    watching.watched_launch,
    watching.has_events,
    watching.has_new_filters,
    workers.POOL,
    memory.BLOCKS,
    memory.count_forks,
    *memory.HANDLER_ROUTINES,
)
_FASTCALL_WITH_KEYWORDS = 0x80 | 0x2


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def runtime_text(target: Target) -> str:
    module = builder.Module(target)
    for symbol in _EXPORTS:
        symbol.declare(module)
    return str(module)


@functools.cache
def _link() -> dict[str, int]:
    internals.check_llvmlite()
    threads.get_num_threads()
    target = named_target("native")
    names = [symbol.name for symbol in _EXPORTS]
    imports = {name: find() for name, find in IMPORTS.items()}
    library = loader.load(disk_cache.OWN_CODE, lambda: runtime_text(target), target, names, imports)
    addresses = immortal(library).addresses
    internals.python_function("Py_IncRef", None, ctypes.py_object)(capi.IMMORTALS)
    memory.HANDLER.functions[:] = [addresses[routine.name] for routine in memory.HANDLER_ROUTINES]
    os.register_at_fork(after_in_child=lambda: ctypes.memset(addresses[workers.POOL.name], 0, workers.POOL.size))
    memory.watch_forks(addresses)
    return addresses


def address(symbol: Symbol) -> int:
    with loader.LLVM_LOCK:
        return _link()[symbol.name]


@functools.cache
def _definition(routine: Symbol) -> int:
    definition = _MethodDefinition(routine.name.encode(), address(routine), _FASTCALL_WITH_KEYWORDS)
    return ctypes.addressof(immortal(definition))


def builtin(routine: Symbol, owner: object) -> Callable[..., Any]:
    """The routine as a builtin method of `owner`."""
    new = internals.python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    method: Callable[..., Any] = new(_definition(routine), ctypes.py_object(owner), None)
    return method
