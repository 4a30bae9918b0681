"""Notices a replaced attribute of a library that the compiler itself runs on. Importing this loads no tracer."""

import builtins
import cmath
import functools
import inspect
import itertools
import math
import operator
from types import ModuleType

import numpy as np

_UNUSED = {
    *("print", "open", "input", "help", "exit", "quit", "breakpoint", "copyright", "credits", "license", "display"),
    *("load", "save", "savez", "savez_compressed", "loadtxt", "savetxt", "genfromtxt", "fromfile", "memmap"),
}
"""Shells, debuggers and tests often replace these, and no program depends on them."""


def _attributes(owner: object) -> list[tuple[str, object]]:
    if isinstance(owner, np.finfo):
        inspect.getmembers(owner)  # Its cached properties become entries.
    public = [(name, value) for name, value in vars(owner).items() if not name.startswith("_")]
    return [(name, value) for name, value in public if name not in _UNUSED and type(value) is not ModuleType]


_MODULES = (np, np.linalg, math, cmath, operator, functools, itertools, builtins)
_OWNERS = {
    **{module.__name__: module for module in _MODULES},
    **{f"numpy.finfo({name!r})": np.finfo(name) for name in ("f2", "f4", "f8")},
    "numpy.iinfo": np.iinfo,
}
_UFUNC_METHODS: list[tuple[str, object]] = [(name, None) for name in ("reduce", "accumulate", "outer", "at")]
"""A ufunc has an entry for one only while it is patched."""
_ORIGINALS = [
    *((name, vars(owner), _attributes(owner)) for name, owner in _OWNERS.items()),
    *((f"numpy.{name}", vars(f), _UFUNC_METHODS) for name, f in vars(np).items() if type(f) is np.ufunc and f.nin == 2),
]


def replaced_attribute() -> str | None:
    """The name of one that is not what it was when fuse was imported. Meanwhile nothing may be compiled."""
    for owner, space, attributes in _ORIGINALS:
        for name, value in attributes:  # No builtin is called, since any may be the one.
            if space.get(name) is not value:
                return f"{owner}.{name}"
    return None
