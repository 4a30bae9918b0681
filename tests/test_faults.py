"""Whatever fails inside fuse, the user gets NumPy's result, writes and effects, and one warning."""

import itertools
import os
import pkgutil
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import fuse
from fuse import internals, jitted
from fuse.runtime import disk_cache, platforms
from tests.differential import grid, same

ROOT = Path(__file__).parents[1]
N = 20_000


class Fault(Exception):
    pass


@pytest.fixture
def inject(monkeypatch):
    """Makes a function of fuse raise, from one of its calls on. Gives the list of the faults so far."""
    fuse.jit(lambda x: x, strict=True)(0)  # The runtime is linked.
    monkeypatch.setattr(disk_cache, "read", lambda key: None)
    monkeypatch.setattr(jitted, "_warned", set())

    def inject(stage, first=0):
        original, calls, faults = pkgutil.resolve_name(stage), itertools.count(), []

        def failing(*args, **kwargs):
            if next(calls) < first:
                return original(*args, **kwargs)
            faults.append(stage)
            raise Fault(stage)

        monkeypatch.setattr(stage, failing)
        return faults

    return inject


def replayed(x, log):
    x += 1.375
    return x * 2


def refused(x, log):
    x.view(np.matrix).fill(len(log))
    log.append(len(log))


def helper(x, log):
    x -= 0.625
    log.append(x[0])
    return x * x + 1


def live(x, log):
    for k in range(2):
        log.append(k)
        x += 2.125
        y = helper(x, log)
    return y + x


def generating(x, log):
    def steps():
        for _ in range(2):
            x[:] = x * 2 + 1.875
            log.append(x[1])
            yield x * x + 3

    return [log.append(len(log)) or step for step in steps()]


def loss(x, log):
    log.append(len(log))
    return (x * x * 1.125).sum()


ENTERING = ["fuse.runtime.library.builtin"]
GUARDING = [
    "fuse.tracer.trace._attempt",
    "fuse.runtime.guards.Guards.require",
    "fuse.runtime.assembler.Assembler.finish",
]
COMPILING = [
    "fuse.runtime.disk_cache.read",
    "fuse.pipeline.to_stages",
    "fuse.pipeline.make_plan",
    "fuse.pipeline.generate",
    "fuse.runtime.disk_cache.write",
    "fuse.runtime.loader.compile_object",
    "fuse.runtime.loader.Library",
]
SPLITTING = [
    "fuse.live.session.Session.__init__",
    "fuse.live.routine.Flow",
    "fuse.live.routine.Excerpt",
    "fuse.live.routine.variables_of",
    "fuse.live.routine.driver_code",
    "fuse.live.routine.Routine.add_breaks",
]
MODES = {
    "replay": (fuse.jit, replayed, replayed, ENTERING + GUARDING + COMPILING),
    "numpy": (lambda f: fuse.jit(lambda x, log: f(x, log)), refused, refused, ENTERING + GUARDING),
    "live": (fuse.jit, live, live, ENTERING + GUARDING + COMPILING + SPLITTING),
    "grad": (
        fuse.grad,
        lambda x, log: (x * x * 1.125).sum(),
        lambda x, log: x * 2.25,
        ENTERING + GUARDING + COMPILING,
    ),
    "grad with effects": (fuse.grad, loss, lambda x, log: log.append(len(log)) or x * 2.25, ENTERING + GUARDING),
    "vmap": (
        lambda f: fuse.vmap(f, (0, None)),
        lambda x, log: x * 2.875,
        lambda x, log: x * 2.875,
        ENTERING + GUARDING + COMPILING,
    ),
}


def history(f, size=N):
    """The result, the argument and the effects of each of three calls."""
    return [(f(x, log), x, log) for x, log in [(grid(seed, size), []) for seed in range(3)]]


def warned_history(f, size=N):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return history(f, size), [warning.category for warning in caught]


@pytest.mark.parametrize(("mode", "stage"), [(mode, stage) for mode in MODES for stage in MODES[mode][-1]])
def test_fault_in_any_stage_gives_numpys_answer_and_one_warning(inject, mode, stage):
    decorate, function, reference, _ = MODES[mode]
    faults, size = inject(stage), 40 if mode == "vmap" else N
    got, categories = warned_history(decorate(function), size)
    same(got, history(reference, size))
    assert faults and categories == [fuse.CompilerWarning]


@pytest.mark.parametrize("function", [live, generating])
@pytest.mark.parametrize("first", [1, 2])
@pytest.mark.parametrize(
    "stage", ["fuse.live.routine.driver_code", "fuse.runtime.library.builtin", "fuse.compiler.Variant"]
)
def test_fault_in_the_middle_of_a_live_call_repeats_no_effect(inject, stage, first, function):
    faults = inject(stage, first)
    got, categories = warned_history(fuse.jit(function))
    same(got, history(function))
    assert faults and categories == [fuse.CompilerWarning]


@pytest.mark.parametrize("stage", MODES["live"][-1])
def test_strict_function_raises_the_fault(inject, stage):
    inject(stage)
    with pytest.raises(Fault):
        history(fuse.jit(live, strict=True))


@pytest.mark.parametrize("stage", COMPILING)
def test_fault_in_compiling_a_twin_keeps_the_result_and_the_writes(inject, stage):
    def overflows(x, log):
        log[0] += 1
        return x * x * 1.0625

    f, x, count = fuse.jit(overflows), np.full(N, 1e200), np.zeros(1)
    f(np.ones(N), count)
    faults = inject(stage)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert all(np.isposinf(f(x, count)).all() for _ in range(3))
    assert faults and count[0] == 4 and [warning.category for warning in caught] == [fuse.CompilerWarning]


def test_filter_may_make_an_error_of_the_warning(inject):
    inject("fuse.live.routine.driver_code")
    f = fuse.jit(live)
    with pytest.raises(fuse.CompilerWarning):
        history(f)
    same(history(f), history(live))


def test_function_that_always_faults_stops_being_traced(inject):
    faults, f = inject("fuse.tracer.trace._attempt"), fuse.jit(replayed)
    with pytest.warns(fuse.CompilerWarning):
        for _ in range(2 * jitted.MAX_FAULTS):
            f(grid(0), [])
    assert len(faults) == jitted.MAX_FAULTS and "faults" in f.explain().reason


def test_callable_whose_attributes_raise_can_be_decorated():
    class Settings(dict):
        __getattr__ = dict.__getitem__

        def __call__(self, x):
            return x * self.scale

    with warnings.catch_warnings(action="ignore", category=fuse.CompilerWarning):
        same(fuse.jit(Settings(scale=2))(grid(0)), grid(0) * 2)


@pytest.mark.parametrize(
    "name", ["OBJECT_TYPE", "TUPLE_ITEMS", "PAYLOAD", *(name for name in vars(internals) if name.startswith("ARRAY_"))]
)
def test_self_test_notices_a_moved_field(monkeypatch, name):
    monkeypatch.setattr(internals, name, getattr(internals, name) + internals.WORD)
    assert "is not as fuse expects" in platforms.unsupported()


PROGRAM = """
import warnings, numpy as np, fuse
x = np.arange(50_000.0)
with warnings.catch_warnings(record=True, action="always") as caught:
    f, g = fuse.jit(lambda x: x * 2 + 1), fuse.grad(lambda x: (x * x).sum())
    assert all((f(x) == x * 2 + 1).all() and (g(x) == 2 * x).all() for _ in range(2))
try:
    strict = fuse.jit(lambda x: x * 2 + 1, strict=True)(x)[1]
except Exception:
    strict = "raises"
print([warning.category.__name__ for warning in caught], f.stats().kernel_calls, strict)
"""
FALLS_BACK, COMPILES = "['CompilerWarning'] 0 raises", "[] 2 3.0"


def outcome(prelude, directory, path=ROOT):
    environment = {**os.environ, "PYTHONPATH": str(path)}
    command = [sys.executable, "-c", f"import ctypes, os, sys\n{prelude}\n{PROGRAM}"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=directory, env=environment)
    if done.returncode == 77:
        pytest.skip("this kernel cannot deny executable memory")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


HOSTS = {
    "no llvmlite": ("sys.modules['llvmlite'] = None", FALLS_BACK),
    "no threadpoolctl": ("sys.modules['threadpoolctl'] = None", COMPILES),
    "moved name": ("import numpy._core._multiarray_umath as core; del core._extobj_contextvar", FALLS_BACK),
    # PR_SET_MDWE, as systemd's MemoryDenyWriteExecute sets it.
    "no executable memory": ("ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) and sys.exit(77)", FALLS_BACK),
    "no home": (
        "import pwd; pwd.getpwuid = {}.__getitem__\n"
        "for name in ('HOME', 'XDG_CACHE_HOME', 'FUSE_CACHE_DIR'): os.environ.pop(name, None)",
        COMPILES,
    ),
}


@pytest.mark.parametrize("host", HOSTS)
def test_awkward_host(host, tmp_path):
    prelude, expected = HOSTS[host]
    assert outcome(prelude, tmp_path) == expected
    assert not list(tmp_path.iterdir())


def test_import_from_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "fuse.zip", "w") as archive:
        for folder, _, names in os.walk(ROOT / "fuse", followlinks=True):
            for path in (Path(folder, name) for name in names if name.endswith(".py")):
                archive.write(path, path.relative_to(ROOT))
    assert outcome("import fuse; assert 'fuse.zip' in fuse.__file__", tmp_path, tmp_path / "fuse.zip") == COMPILES


@pytest.mark.parametrize("module", ["tracer.outside", "tracer.shadows", "tracer.trace", "live.frames", "live.session"])
def test_module_in_an_import_cycle_can_come_first(module):
    subprocess.run([sys.executable, "-c", f"import fuse.{module}"], check=True, cwd=ROOT)
