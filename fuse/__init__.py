"""Makes NumPy functions fast on the CPU: add `@fuse.jit` and change nothing else."""

import contextlib

from fuse.errors import CompilerWarning, FallbackError
from fuse.jitted import Jitted, Stats, jit
from fuse.runtime.threads import get_num_threads, set_num_threads
from fuse.transformed import grad, value_and_grad, vjp, vmap
from fuse.transforms.errors import TransformError

# Without a working threadpoolctl nobody can ask it about the pool, so nothing is lost.
with contextlib.suppress(ImportError, AttributeError):
    from fuse.runtime import threadpool_control  # noqa: F401

__all__ = [
    "CompilerWarning",
    "FallbackError",
    "Jitted",
    "Stats",
    "TransformError",
    "get_num_threads",
    "grad",
    "jit",
    "set_num_threads",
    "value_and_grad",
    "vjp",
    "vmap",
]
