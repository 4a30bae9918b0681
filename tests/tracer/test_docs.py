"""docs/numpy.md lists exactly what the tracer handles."""

import re
from pathlib import Path

import numpy as np
import pytest

from fuse.tracer import externs, recording
from fuse.tracer.dispatch import IMPLEMENTATIONS
from fuse.tracer.functions.ufuncs import FORMULAS, is_op

PAGE = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text()
MODULES = {"": np, "linalg.": np.linalg, "lib.stride_tricks.": np.lib.stride_tricks, "ufunc.": np.ufunc}


def documented(heading):
    """The names in backticks in the table under a heading."""
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("|")]
    return {name for row in rows for span in re.findall("`([^`]+)`", row) for name in span.split()}


def names_in(table):
    return {f"{module}.{name}".removeprefix("numpy.") for module, names in table.items() for name in names.split()}


def test_fused_functions_are_listed():
    known = {id(key[1] if isinstance(key, tuple) else key) for key in IMPLEMENTATIONS}
    names = {
        prefix + name
        for prefix, module in MODULES.items()
        for name, value in vars(module).items()
        if id(value) in known
        and not name.startswith("_")
        and not (isinstance(value, type) and issubclass(value, np.generic))
    }
    assert documented("Fused") == names


def test_traced_methods_are_listed():
    names = {name for name, member in vars(np.ndarray).items() if any(member is key for key in IMPLEMENTATIONS)}
    assert documented("Array methods and attributes") == names | {method.__name__ for method in externs.METHODS}


def test_every_numeric_ufunc_is_fused():
    ufuncs = {value for value in vars(np).values() if isinstance(value, np.ufunc)}
    assert {u for u in ufuncs if not (is_op(u) or u in FORMULAS or u in IMPLEMENTATIONS)} == {np.isnat}


@pytest.mark.parametrize(
    ("heading", "table"), [("Run by NumPy between kernels", externs.EXTERNS), ("Constants only", externs.CONSTANT_ONLY)]
)
def test_functions_that_numpy_runs_are_listed(heading, table):
    assert documented(heading) == names_in(table)


def test_limits_are_stated():
    text = PAGE + (Path(__file__).parents[2] / "docs" / "live.md").read_text()
    for limits in (
        (recording.MAX_NODES, recording.MAX_GUARDS, recording.MAX_SECONDS),
        (recording.UNROLLED_NODES, recording.UNROLLED_GUARDS, recording.UNROLLED_SECONDS),
    ):
        assert "{:,} operations, {:,} Python values or {} s".format(*limits) in text
