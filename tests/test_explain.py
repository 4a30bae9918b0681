"""`explain` tells what a call does, and does nothing itself."""

import inspect
import logging
import xml.etree.ElementTree as ET

import numpy as np
import pytest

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


def sorted_between(x, log):
    y = np.exp(x) + 1
    log.append(y)
    z = np.sort(y * 2)
    return z / z.sum()  # <script>alert("&amp;")</script> \N


def test_text_groups_source_lines_by_kernel_with_their_traffic_and_gives_remedies():
    f = fuse.jit(sorted_between)
    f(grid(0, 1000), [])
    plan, (source, first) = f.explain(), inspect.getsourcelines(sorted_between)
    assert [[line.number - first for line in kernel.lines] for kernel in plan.kernels] == [[1], [3], [4]]
    assert (plan.kernels[0].bytes_moved, plan.kernels[0].eager_bytes) == (2 * 8000, 4 * 8000 + 8)
    assert "kernel 1: moves 16 kB where NumPy moves 32 kB" in str(plan)
    assert all(text.strip() in str(plan) for text in source[1:])
    assert [fallback.remedy.split()[0] for fallback in plan.fallbacks] == ["store", "nothing:"]


def test_picture_has_a_cluster_for_each_kernel_and_keeps_the_users_text_as_text(tmp_path):
    f = fuse.jit(sorted_between)
    f(grid(0, 1000), [])
    f.explain().save(tmp_path / "plan.svg")
    elements = list(ET.parse(tmp_path / "plan.svg").iter())
    texts = [element.text for element in elements if element.tag.endswith("}text")]
    assert sum(element.get("class") == "cluster" for element in elements) == 3
    assert {"kernel 1", "exp", "NumPy: sort", "add.reduce", "x: f64[1000]"} <= set(texts)
    tips = [value for element in elements for name, value in element.items() if name.endswith("}title")]
    assert any(tip.endswith('# <script>alert("&amp;")</script> \\N') for tip in tips)
    f.explain().save(tmp_path / "plan.html")
    assert "<svg" in (page := (tmp_path / "plan.html").read_text())
    assert "<script" not in page
    assert f.explain()._repr_html_() in page
    with pytest.raises(ValueError, match=r"plan\.png"):
        f.explain().save(tmp_path / "plan.png")


@pytest.mark.parametrize("key", ["<<b>x</b>>", 'a"] "b', "\\G\\", "\x01é"])
def test_any_key_can_name_an_array_in_the_picture(key):
    svg = fuse.jit(lambda table: table[key] + 1).explain({key: grid(0)}).svg()
    assert f"table[{key!r}]: f64[37]" in [element.text for element in ET.fromstring(svg).iter()]


def test_profile_makes_the_call_and_counts_each_kernels_runs_and_bytes():
    @fuse.jit
    def f(x, steps):
        for _ in range(steps):
            x *= 0.5
        return x.max()

    for length in (10_000, 20_000, 80_000):
        profile = f.profile(np.ones(length), 20)
        assert profile.result == 0.5**20
        rows = sorted((row.runs, round(row.bytes_moved / 8 / length)) for row in profile.kernels)
        assert rows == [(1, 1), (20, 40)]
        assert 0 < sum(row.seconds for row in profile.kernels) < profile.seconds
    assert "x *= 0.5" in str(profile)


def test_compiles_and_fallbacks_are_logged(caplog):
    with caplog.at_level(logging.DEBUG, "fuse"):
        fuse.jit(sorted_between)(grid(0, 1001), [])
    messages = [(record.levelname, record.getMessage()) for record in caplog.records]
    assert sum(level == "DEBUG" and "kernel(s) in" in text for level, text in messages) == 2
    assert [text.split(": ")[-1] for level, text in messages if level == "INFO"] == ["calls list.append"] * 2
