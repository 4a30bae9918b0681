"""Five ufuncs of `scipy.special` fuse, with SciPy's types; SciPy runs the others."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special

from fuse.ir.ops import DTYPES, SPECIAL_COSTS
from tests.differential import noise, same


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.kind != "c"], ids=str)
def test_results_have_scipys_types(jit, dtype):
    def f(x):
        return special.erf(x), special.erfc(x), special.ndtr(x), special.expit(x), special.logit(x)

    x = noise(0, 37, low=0, high=1.5).astype(dtype)
    same(jit(f)(x), f(x), ulp=8)
    assert not jit(f).explain(x).fallbacks


@pytest.mark.parametrize("name", SPECIAL_COSTS)
def test_function_fuses_with_its_neighbours(jit, name):
    function = getattr(special, name)

    def f(x, out, p):
        function(x * 0.25, out=out)
        return out * function(p) + function(0.75)

    x, out, expected = noise(0), np.zeros(37), np.zeros(37)
    same((jit(f)(x, out, 0.6), out), (f(x, expected, 0.6), expected), ulp=8, atol=1e-15)
    explanation = jit(lambda x: x * function(x / 3)).explain(x)
    assert [kernel.ops for kernel in explanation.kernels] == [["divide", name, "multiply"]]


def test_scipy_runs_complex_operands_and_other_functions(jit):
    def f(x):
        return special.erf(x * 1j), special.erfcx(x)

    x = noise(0)
    same(jit(f)(x), f(x), ulp=0)
    assert len(jit(f).explain(x).fallbacks) == 2


def test_neither_scipy_nor_numba_is_imported():
    script = "import sys, fuse, numpy; fuse.jit(lambda x: numpy.exp(x) + 1, strict=True)(numpy.ones(9))"
    subprocess.run([sys.executable, "-c", f"{script}; assert not {{'scipy', 'numba'}} & set(sys.modules)"], check=True)
