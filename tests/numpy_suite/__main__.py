"""Runs the tests that ship inside NumPy with their NumPy calls going through `fuse.jit`. Options go on to pytest."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

MODULES = {
    "_core": "ufunc umath umath_complex indexing indexerrors item_selection numeric shape_base function_base einsum",
    "lib": "function_base shape_base arraypad twodim_base nanfunctions index_tricks stride_tricks type_check ufunclike",
}


def run(paths, root, options):
    """One worker process runs the tests, and is replaced if it crashes."""
    fixed = ["-p", "tests.numpy_suite.plugin", "-p", "no:cacheprovider", "-c", os.devnull, f"--rootdir={root}"]
    fixed += ["--import-mode=importlib", "--numprocesses=1", "--max-worker-restart=100", "-m", "not slow"]
    fixed += ["-W", "ignore", "-W", "error::RuntimeWarning", "--quiet", "--tb=short"]
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("FUSE_CACHE_DIR", cache)
        return pytest.main([*fixed, *map(str, paths), *options])


if __name__ == "__main__":
    root = Path(np.__file__).parent
    paths = [root / part / "tests" / f"test_{name}.py" for part, names in MODULES.items() for name in names.split()]
    sys.exit(run(paths, root, sys.argv[1:]))
