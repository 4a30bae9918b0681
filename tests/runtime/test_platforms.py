import platform
import subprocess
import sys

import pytest

from fuse.runtime import platforms


def test_this_platform_is_supported():
    assert platforms.unsupported() is None


@pytest.mark.parametrize(
    ("owner", "name", "value", "reason"),
    [
        (sys.implementation, "name", "pypy", "CPython, not pypy"),
        (platform, "system", lambda: "Windows", "Linux, not Windows"),
        (platform, "system", lambda: "Darwin", "Linux, not Darwin"),
        (platform, "machine", lambda: "riscv64", "processor, not riscv64"),
        (platforms, "PAYLOAD", 32, "with the GIL"),
    ],
)
def test_another_platform_is_named(monkeypatch, owner, name, value, reason):
    monkeypatch.setattr(owner, name, value)
    assert platforms.unsupported().endswith(reason)


def test_importing_needs_neither_llvm_nor_the_c_interface_of_python():
    source = "import ctypes, sys, numpy; del ctypes.pythonapi; sys.modules['llvmlite'] = None; import fuse"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_elsewhere_functions_run_in_numpy_with_one_warning():
    source = """
import numpy as np, os, pathlib, platform, random, sys, threading, threadpoolctl
sys.platform, platform.system = "win32", lambda: "Windows"
del os.register_at_fork, os.geteuid
import fuse
f, g = fuse.jit(lambda x: x + 1), fuse.jit(lambda x: x * 3)
print(g(f(np.ones(2))), f.explain().mode, f.stats().traces)"""
    done = subprocess.run([sys.executable, "-W", "always", "-c", source], capture_output=True, text=True)
    assert done.stdout == "[6. 6.] numpy 0\n"
    assert done.stderr.startswith("<string>:6: CompilerWarning: fuse needs Linux") and done.stderr.count("Warning") == 1
