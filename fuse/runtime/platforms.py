"""Whether native code can run here. It assumes Linux's C library and the objects of an ordinary 64-bit CPython."""

import platform
import sys

from fuse import internals
from fuse.internals import PAYLOAD


def unsupported() -> str | None:
    """Why functions must run in NumPy on this platform, if they must."""
    if sys.implementation.name != "cpython":
        return f"fuse needs CPython, not {sys.implementation.name}"
    if (system := platform.system()) != "Linux":
        return f"fuse needs Linux, not {system}"
    if (machine := platform.machine()) not in ("x86_64", "aarch64"):
        return f"fuse needs an x86-64 or AArch64 processor, not {machine}"
    # The header of an object has another size in 32-bit, free-threaded and reference-tracing builds.
    if object.__basicsize__ != PAYLOAD:
        return "fuse needs an ordinary 64-bit build of CPython, with the GIL"
    try:
        internals.check_objects()
    except Exception as error:
        return f"fuse does not support this build of NumPy or Python ({type(error).__name__}: {error})"
    return None
