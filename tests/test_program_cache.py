"""A cached program serves an equal graph in any function or process, and nothing else."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fuse
from tests.differential import grid, same


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def was_compiled(function, *args):
    decorated = fuse.jit(function, strict=True)
    same(decorated(*args), function(*args))
    assert decorated.stats().compilations + decorated.stats().cache_hits == 1
    return decorated.stats().compilations == 1


def test_equal_graph_is_found_and_any_difference_is_not():
    x = grid(0, (9, 9))
    assert was_compiled(lambda a: a[1:] * 0.0, x)
    assert not was_compiled(lambda b: b[1:] * 0.0, x)
    for function in (lambda a: a[1:] * -0.0, lambda a: a[:-1] * 0.0, lambda a: a[1:] + 0.0):
        assert was_compiled(function, x)
    for other in (x.T, x.astype("f4"), x[:8]):
        assert was_compiled(lambda a: a[1:] * 0.0, other)


def test_cached_program_calls_this_traces_own_externs_and_names_its_lines():
    x = grid(0, (9, 9))
    assert was_compiled(lambda a: np.sort(a + 1, axis=0), x)
    assert not was_compiled(lambda a: np.sort(a + 1, axis=1), x)
    for _ in range(2):
        scope = {}
        exec(compile("f = lambda a, k: a[k] + 1", name := f"file{_}.py", "exec"), scope)
        f = fuse.jit(scope["f"])
        with pytest.raises(IndexError):
            f(x, np.array([9]))
        assert f.explain().fallbacks[0].line.file == name
    assert f.stats().cache_hits == 1


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-9] + b"\1" * 9])
def test_damaged_program_is_compiled_again(cache, damage):
    assert was_compiled(lambda a: a * 3, grid(0))
    for file in filter(Path.is_file, cache.rglob("*")):
        file.write_bytes(damage(file.read_bytes()))
    assert was_compiled(lambda a: a * 3, grid(0))
    assert not was_compiled(lambda a: a * 3, grid(0))


def test_another_processor_is_a_miss(monkeypatch):
    if "avx2" not in fuse.compiler.current_target().features:
        pytest.skip("needs a processor with AVX2")
    assert was_compiled(lambda a: a * 5, grid(0))
    monkeypatch.setenv("FUSE_TARGET", "x86-64")
    assert was_compiled(lambda a: a * 5, grid(0))


def test_later_process_compiles_nothing_unless_the_compiler_has_changed(tmp_path):
    shutil.copytree(Path(fuse.__file__).parent, tmp_path / "fuse", ignore=shutil.ignore_patterns("__pycache__"))
    code = """if True:
        import numpy as np, fuse, fuse.runtime.loader as loader
        f = fuse.jit(lambda x: np.exp(x).sum(1))
        print(f(np.zeros((2, 3))), f.stats().compilations, loader.compilations() > 0)"""

    def run():
        return subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout

    assert [run(), run()] == ["[3. 3.] 1 True\n", "[3. 3.] 0 False\n"]
    with (tmp_path / "fuse" / "fusion" / "cost.py").open("a") as source:
        source.write("\n")
    assert run() == "[3. 3.] 1 True\n"
