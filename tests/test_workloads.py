"""Each reference workload is as few kernels as it can be, holds no large temporary, and is right."""

import numpy as np
import pytest

import fuse
from benchmarks.workloads import SIZES, WORKLOADS
from fuse.codegen.machine import compile_assembly
from fuse.ir.target import AARCH64
from tests.differential import same
from tests.random_graphs import runnable_targets

TWO_PASSES = {"standardize_columns", "batch_norm_relu"}


def problem(name, size):
    function, make_args = WORKLOADS[name]
    return function, make_args(np.random.default_rng(0), size)


def check(function, args):
    got, want = fuse.jit(function, strict=True)(*args), function(*args)
    for ours, theirs in zip(*(result if isinstance(result, tuple) else [result] for result in (got, want))):
        scale = np.abs(theirs).max() * np.finfo(theirs.dtype).eps if theirs.dtype.kind == "f" else 0
        same(ours, theirs, ulp=0, atol=64 * scale)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", WORKLOADS)
def test_plan_and_values(name, size):
    function, args = problem(name, SIZES[size])
    plan = fuse.jit(function).explain(*args)
    assert (plan.mode, plan.fallbacks) == ("replay", [])
    assert 1 <= len(plan.kernels) <= 1 + (name in TWO_PASSES)
    given, partials = (sum(array.nbytes for array in arrays) for arrays in (args, plan.temporaries))
    assert partials <= (2 * given if name == "n_body" else given / 8)
    check(function, args)


@pytest.mark.parametrize("name", WORKLOADS)
def test_lesser_targets_give_the_same_values(name, monkeypatch):
    for target in runnable_targets()[1:-1]:
        monkeypatch.setenv("FUSE_TARGET", target.cpu)
        check(*problem(name, 100_003))


@pytest.mark.parametrize("name", WORKLOADS)
def test_bits_do_not_depend_on_the_thread_count(name):
    function, args = problem(name, SIZES["medium"])
    decorated, default, results = fuse.jit(function, strict=True), fuse.get_num_threads(), []
    try:
        for count in (1, 2, 5):
            fuse.set_num_threads(count)
            results.append(decorated(*args))
    finally:
        fuse.set_num_threads(default)
    same(results[1:], [results[0]] * 2, ulp=0)


@pytest.mark.parametrize("name", WORKLOADS)
def test_aarch64_code_compiles_to_vectors(name, monkeypatch):
    monkeypatch.setattr("fuse.compiler.current_target", lambda: AARCH64)
    function, args = problem(name, SIZES["medium"])
    code = "".join(compile_assembly(kernel.llvm, AARCH64) for kernel in fuse.jit(function).explain(*args).kernels)
    assert ".4s" in code or ".2d" in code
