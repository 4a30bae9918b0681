"""The plugin that runs NumPy's own tests compiles their calls, reports failures and outlives a crash."""

import subprocess
import sys
from pathlib import Path

SAMPLE = """
import os
import numpy as np

def test_crash():
    os._exit(1)

def test_calls_operators_and_subscripts():
    x = np.frombuffer(bytearray(b"abc"), "u1")
    x[1:] = 7
    assert list(np.cumsum(x + 1)) == [98, 106, 114]

def test_refused_call_runs_once_in_numpy():
    x = np.frombuffer(bytearray(2), ">u2")
    np.add(x, 1, out=x)
    assert list(x) == [1]
"""


def test_calls_are_compiled_and_counted_after_a_crash(tmp_path):
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    script = f"from tests.numpy_suite.__main__ import run; run([{str(tmp_path)!r}], {str(tmp_path)!r}, [])"
    output = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert "1 failed, 2 passed" in output.stdout
    assert "4 NumPy calls: 4 went through fuse.jit, 3 ran compiled, and 3 of those ran kernels" in output.stdout
