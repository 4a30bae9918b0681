import dataclasses
import gc
import os
import signal
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fuse.ir.target import current_target
from fuse.runtime import disk_cache
from fuse.runtime.loader import compilations, load_module
from tests.runtime.handmade import in_new_process, resident_bytes, run, scale_text, scale_variant


@pytest.fixture
def cache(tmp_path, monkeypatch):
    run(scale_variant(), np.ones(1), 1.0)  # The runtime's own library stays out of this cache.
    gc.collect()
    monkeypatch.setenv("FUSE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


def compiles(addend):
    """How many compiles it takes to run a kernel, which is then unloaded."""
    before = compilations()
    assert run(scale_variant(addend), np.ones(2), 2.0).tolist() == [2 + addend] * 2
    gc.collect()
    return compilations() - before


def test_equal_texts_share_a_library_until_its_last_variant_goes(cache):
    first, second = scale_variant(0.25), scale_variant(0.25)
    library = weakref.ref(load_module(scale_text(0.25), current_target()))
    del first
    assert library() is not None
    del second
    assert library() is None


def test_the_code_of_a_discarded_variant_is_unmapped(cache):
    def is_executable(address):
        regions = (line.split()[:2] for line in Path("/proc/self/maps").read_text().splitlines())
        spans = ([int(end, 16) for end in span.split("-")] for span, permissions in regions if "x" in permissions)
        return any(start <= address < stop for start, stop in spans)

    library = load_module(scale_text(0.75), current_target())
    (address,) = library.addresses.values()
    assert is_executable(address)
    del library
    assert not is_executable(address)


def test_the_disk_saves_a_compile_for_the_same_text_and_target(cache):
    assert [compiles(0.5), compiles(0.5), compiles(1.5)] == [1, 0, 1]
    load_module(scale_text(0.5), dataclasses.replace(current_target(), cpu="generic"))
    assert len(files(cache)) == 3


def test_the_cache_is_private(cache):
    compiles(0.5)
    assert not any(path.stat().st_mode & 0o077 for path in cache.rglob("*"))
    files(cache)[0].chmod(0o666)
    assert [compiles(0.5), compiles(0.5)] == [1, 0]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]])
def test_a_damaged_file_is_a_miss_and_is_replaced(cache, damage):
    compiles(0.5)
    (path,) = files(cache)
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(0.5), compiles(0.5)] == [1, 0]


def test_the_file_of_another_kernel_is_a_miss(cache):
    compiles(0.5), compiles(1.5)
    first, second = files(cache)
    contents = first.read_bytes()
    second.replace(first)
    second.write_bytes(contents)
    second.chmod(0o600)
    assert [compiles(0.5), compiles(1.5)] == [1, 1]


def test_a_directory_that_cannot_be_written_is_a_miss(cache):
    cache.write_text("a file is in the way, which stops even the superuser")
    assert [compiles(0.5), compiles(0.5)] == [1, 1]


def test_a_full_disk_is_a_miss_and_leaves_nothing(cache):
    source = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print(run(scale_variant(), np.ones(1), 2.0))
"""
    assert in_new_process(source, PYTHONDONTWRITEBYTECODE="1") == "[2.]"
    assert files(cache) == []


def test_racing_processes_leave_a_cache_that_serves_the_next(cache):
    source = """
from fuse.runtime.loader import compilations
print(sum(run(scale_variant(k), np.ones(1), 2.0)[0] for k in range(10)), compilations())
"""
    with ThreadPoolExecutor(3) as pool:
        assert [output.split()[0] for output in pool.map(in_new_process, [source] * 3)] == ["65.0"] * 3
    assert in_new_process(source) == "65.0 0"


def test_the_least_recently_used_files_are_evicted(cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "CACHE_BYTES", 256 * 3500)
    keys = [bytes([0, k]) for k in range(4)]
    for key in keys[:3]:
        disk_cache.write(key, bytes(1000))
    for age, path in enumerate(sorted(files(cache))):
        os.utime(path, (age, age))
    disk_cache.read(keys[0])
    disk_cache.write(keys[3], bytes(1000))
    disk_cache.write(bytes([0, 9]), bytes(5000))
    assert [key[1] for key in keys if disk_cache.read(key)] == [0, 2, 3] and len(files(cache)) == 3


def test_a_fork_may_come_while_another_thread_compiles(cache):
    stop = threading.Event()

    def keep_compiling():
        addend = 0
        while not stop.is_set():
            scale_variant(addend := addend + 1)

    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pool.submit(keep_compiling)
        children = []
        for _ in range(6):
            if not (child := os.fork()):
                try:
                    signal.alarm(60)
                    os._exit(int(run(scale_variant(-1), np.ones(1), 8.0)[0]))
                finally:
                    os._exit(99)
            children.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        stop.set()
    assert children == [7] * 6


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's count of resident pages")
def test_memory_is_flat_over_discarded_variants(cache):
    def churn(count):
        for k in range(count):
            # Some are compiled, the rest are linked anew from the disk.
            assert run(scale_variant(k % 200), np.ones(1), 1.0)[0] == 1 + k % 200
            if k % 100 == 99:
                gc.collect()
        return resident_bytes()

    before = churn(300)
    assert churn(2000) - before < 2 << 20
