"""`explain` tells what a call does, and does nothing itself."""

import numpy as np

import fuse
from benchmarks.workloads import layer_norm
from tests.differential import grid, same


def test_kernel_lists_its_ops_arrays_tiling_and_code():
    args = grid(0, (300, 768), "f4"), grid(1, 768, "f4"), grid(2, 768, "f4")
    plan = fuse.jit(layer_norm).explain(*args)
    (kernel,) = plan.kernels
    assert (plan.mode, plan.temporaries, plan.fallbacks, plan.refusals) == ("replay", [], [], [])
    assert kernel.ops.count("add.reduce") == 2
    assert {array.name for array in kernel.inputs} == {"x", "gamma", "beta", "eps"}
    assert sorted(array.shape for array in kernel.outputs) == [(300, 1), (300, 1), (300, 768)]
    assert "tiles of" in kernel.tiling
    assert " x float>" in kernel.llvm
    assert "sqrt" in kernel.assembly
    assert "reduce(" in plan.format_graph()
    assert "in scratch" in plan.format_plan()
    assert "multiply(" in kernel.loops
    assert len(str(plan).splitlines()) == 6


def test_explaining_changes_no_argument_and_no_counter():
    def update(x):
        x += 1

    f, x = fuse.jit(update), grid(0)
    assert [array.name for array in f.explain(x).kernels[0].outputs] == ["x"]
    f.explain(grid(0, 50))
    same(x, grid(0))
    assert f.stats() == (0, 0, 0, 0, 0)
    f(x)
    assert f.explain().kernels[0].inputs[0].shape == (37,)


def test_function_with_effects_gives_the_mode_and_reason_without_running():
    log = []

    def noisy(x):
        log.append(x)

    plan = fuse.jit(noisy).explain(grid(0))
    assert (plan.mode, plan.kernels, log) == ("live", [], [])
    assert plan.fallbacks[0].line == (__file__, noisy.__code__.co_firstlineno + 1)
    assert "append" in str(plan)


def test_no_arguments_reports_the_last_call():
    f = fuse.jit(lambda x: x + x)
    for x, mode in 2 * [(grid(0), "replay"), (np.array(["a"]), "numpy")]:
        f(x)
        assert f.explain().mode == mode
    with np.errstate(all="raise"):
        f(grid(0))
    assert "errstate" in f.explain().reason


def test_refused_fusion_names_both_lines_and_the_reason():
    def f(x):
        e = np.exp(x)
        total = e.sum()
        return x / total

    plan, first = fuse.jit(f).explain(grid(0, 1_000_000)), f.__code__.co_firstlineno
    (refusal,) = plan.refusals
    assert (len(plan.kernels), refusal.line.number - first, refusal.consumer.number - first) == (2, 2, 3)
    assert "all of a reduction" in refusal.reason
    assert str(refusal) in str(plan)


def test_each_new_trace_says_what_changed():
    settings = {"mode": "a"}

    def f(x, n, rate=0.5):
        return (x[:n] if settings["mode"] == "a" else x) * rate

    g = fuse.jit(f)
    for args in [(grid(0, 20), 3), (grid(0, 30), 3), (grid(0, 30, "f4"), 3), (grid(0, 30, "f4"), 4)]:
        g(*args)
    g(args[0], 99)
    settings["mode"] = "b"
    g(*args)
    g(*args, rate=0.1)
    assert g.explain().retraces == [
        "x was f64[20], now f64[s0]",
        "x was f64[s0], now f32[s0]",
        "n was 3, now any int",
        "s0 - s1 >= 0 no longer holds; s1 - 2 >= 0 no longer holds",
        "settings['mode'] was 'a', now 'b'",
        "the form of the call was (2 positional), now (2 positional, rate=)",
    ]
    assert "traced again because n was 3" in str(g.explain())
