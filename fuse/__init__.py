"""Makes NumPy functions fast on the CPU: add `@fuse.jit` and change nothing else."""

from fuse.errors import CompilerWarning, FallbackError
from fuse.jitted import Jitted, Stats, jit
from fuse.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "CompilerWarning",
    "FallbackError",
    "Jitted",
    "Stats",
    "get_num_threads",
    "jit",
    "set_num_threads",
]
