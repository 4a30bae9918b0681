"""Turns LLVM text into code in this process: from memory, else from the disk cache, else by compiling."""

import ctypes
import functools
import hashlib
import itertools
import mmap
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fuse.codegen.builder import LINKED
from fuse.codegen.machine import compile_object, feature_flags
from fuse.internals import llvmlite_lock
from fuse.ir.target import Target
from fuse.runtime import disk_cache

LLVM_LOCK = threading.RLock()
"""Held while llvmlite is imported or used, and around a fork, so that no child inherits half-done work."""

_LIBRARIES_PER_LINKER = 64
_LINKER_BYTES = 1 << 20
_EXPORTED = re.compile(r"^define (?!\s*(?:internal|private)\b)[^@\n]*@([\w.$-]+)\(", re.MULTILINE)
_NUMBA_HELPER = re.compile(r"^declare [^@\n]*@(numba_\w+)\(", re.MULTILINE)

_loaded: weakref.WeakValueDictionary[bytes, "Library"] = weakref.WeakValueDictionary()
_serials = itertools.count()
_compilations = 0


class Library:
    """Linked code, which is freed with this object."""

    def __init__(self, image: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        import llvmlite.binding as llvm

        _check_executable_memory(len(image))
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        names = tuple(exports)
        for name in names:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        serial = next(_serials)
        linker = _linker(serial // _LIBRARIES_PER_LINKER)
        tracker = builder.link(linker, f"fuse{serial}")
        self.addresses: dict[str, int] = {name: tracker[name] for name in names}
        # The finaliser holds both, so the collector cannot free the linker first. At exit, threads may still run.
        weakref.finalize(self, _unload, tracker, linker).atexit = False


def _check_executable_memory(size: int) -> None:
    """Raises OSError if the host will not provide it, where LLVM would abort the process."""
    with mmap.mmap(-1, size + _LINKER_BYTES, mmap.MAP_PRIVATE) as pages:
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(pages)))
        if ctypes.CDLL(None, use_errno=True).mprotect(start, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError(ctypes.get_errno(), "the host denies executable memory")


def _unload(tracker: Any, linker: Any) -> None:
    tracker.close()


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps a record of every library that it ever held, so each is retired after a number of them."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps each section by itself, and aborts if code and constants land over 2 GiB apart.
    return llvm.create_lljit_compiler(use_jit_link=True)


def compilations() -> int:
    """How many modules this process has compiled with LLVM, rather than found in a cache."""
    return _compilations


def load_module(text: str, target: Target) -> Library:
    """The library of the functions that the text defines."""
    own, _, linked = text.partition(LINKED)
    imports = {name: _registered_address(name) for name in _NUMBA_HELPER.findall(linked)}
    return load(text.encode(), lambda: text, target, _EXPORTED.findall(own), imports)


def _registered_address(name: str) -> int:
    """Numba tells LLVM where its C helpers are; the system's linker cannot see them."""
    import llvmlite.binding as llvm

    return int(llvm.address_of_symbol(name))


def load(
    identity: bytes, text: Callable[[], str], target: Target, exports: Iterable[str], imports: Mapping[str, int]
) -> Library:
    """The library for `text()`, which is called only on a miss; `identity` must determine it."""
    global _compilations
    with LLVM_LOCK:
        import llvmlite

        compiler = (llvmlite.__version__, target.triple, target.cpu, feature_flags(target))
        key = hashlib.sha256(repr(compiler).encode() + identity).digest()
        library = _loaded.get(key)
        if library is None:
            image = disk_cache.read(key)
            if image is None:
                image = compile_object(text(), target)
                _compilations += 1
                disk_cache.write(key, image)
            library = _loaded[key] = Library(image, exports, imports)
        return library


_held_for_fork: list[Any] = []


def _before_fork() -> None:
    LLVM_LOCK.acquire()
    # llvmlite takes a lock of its own for each call, also those that finalisers and other packages make.
    if lock := llvmlite_lock():
        lock.acquire()
        _held_for_fork.append(lock)


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    LLVM_LOCK.release()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
