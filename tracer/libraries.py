"""Notices a replaced attribute of a library that the compiler itself runs on. Importing this loads no tracer."""

import builtins
import cmath
import functools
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


def _attributes(module: ModuleType) -> list[tuple[str, object]]:
    public = [(name, value) for name, value in vars(module).items() if not name.startswith("_")]
    return [(name, value) for name, value in public if name not in _UNUSED and type(value) is not ModuleType]


_ORIGINALS = [
    (module.__name__, vars(module), _attributes(module))
    for module in (np, np.linalg, math, cmath, operator, functools, itertools, builtins)
]


def replaced_attribute() -> str | None:
    """The name of one that is not what it was when fuse was imported. Meanwhile nothing may be compiled."""
    for module, space, attributes in _ORIGINALS:
        for name, value in attributes:  # No builtin is called, since any may be the one.
            if space.get(name) is not value:
                return f"{module}.{name}"
    return None
