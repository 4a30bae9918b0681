import ctypes
import pickle
import random
import tracemalloc

import numpy as np
import pytest

from fuse.ir.call import Binds
from fuse.ir.program import POOLED_BYTES
from fuse.runtime import library
from fuse.runtime.memory import BLOCKS, LEAST_POOL_BYTES, POOL_BLOCKS, POOL_BYTES
from tests.runtime.handmade import N, Recorder, X, buffer, in_new_process, variant


@pytest.fixture
def allocate():
    """Makes an output of so many bytes, which no kernel touches."""
    return Recorder(variant([Binds(X, *N.atoms)], outputs=[buffer("output", N, dtype=np.uint8)]), 1)


def pooled():
    """The number of free blocks, and their bytes."""
    return tuple((ctypes.c_int64 * 2).from_address(library.address(BLOCKS)))


@pytest.mark.parametrize("size", [1, POOLED_BYTES - 1, POOLED_BYTES, 100_000, 5 << 20])
def test_an_output_is_an_ordinary_array(allocate, size):
    array, pattern = allocate(size), np.arange(size).astype(np.uint8)
    assert array.base is None and array.flags == pattern.flags
    assert size < POOLED_BYTES or array.ctypes.data % 64 == 0
    array[:] = pattern
    array.resize(3 * size, refcheck=False)
    np.testing.assert_array_equal(array, np.pad(pattern, (0, 2 * size)))
    array.resize(size // 2, refcheck=False)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(array)), pattern[: size // 2])
    array.__setstate__(pattern.__reduce__()[2])
    np.testing.assert_array_equal(array, pattern)


def test_numpy_keeps_its_own_allocator(allocate):
    name = np._core.multiarray.get_handler_name
    assert (name(allocate(10_000)), name(np.empty(10_000))) == ("fuse", "default_allocator")


def test_the_last_block_freed_is_reused_for_a_nearby_size(allocate):
    first, second = allocate(1_000_000), allocate(1_000_000)
    addresses = [second.ctypes.data, first.ctypes.data]
    del first, second
    unlike = [allocate(500_000), allocate(2_000_000)]
    alike = [allocate(950_000), allocate(1_000_100)]
    assert [array.ctypes.data for array in alike] == addresses
    assert not {array.ctypes.data for array in unlike} & set(addresses)


def test_live_outputs_never_overlap(allocate):
    rng, live = random.Random(0), {}
    for _ in range(3000):
        mark = rng.randrange(150)
        assert np.all(live.pop(mark, mark) == mark)
        if rng.random() < 0.5:
            live[mark] = allocate(int(2 ** rng.uniform(9, 17)))
            live[mark][:] = mark


def test_the_pool_holds_three_large_outputs_and_is_bounded(allocate):
    def addresses(count, size):
        return {array.ctypes.data for array in [allocate(size) for _ in range(count)]}

    assert addresses(3, 128 << 20) == addresses(3, 128 << 20)
    addresses(7, 100 << 20)
    before = pooled()
    assert POOL_BYTES // 2 < before[1] <= POOL_BYTES
    allocate(POOL_BYTES + 1)
    assert pooled() == before
    addresses(2 * POOL_BLOCKS, 2048)
    assert pooled() == (POOL_BLOCKS, POOL_BLOCKS * 2048)


def test_the_pool_is_small_where_malloc_is_told_to_give_memory_back():
    source = """
from tests.runtime.test_memory import pooled
function, x = Recorder(scale_variant()), np.ones(1 << 17)
[function(x, 1.0) for _ in range(40)]
print(pooled()[1])
"""
    assert int(in_new_process(source, MALLOC_TRIM_THRESHOLD_="65536")) == LEAST_POOL_BYTES


def test_large_outputs_start_at_different_offsets_in_their_pages(allocate):
    assert len({array.ctypes.data % 4096 for array in [allocate(3_333_333) for _ in range(4)]}) == 4


def test_tracemalloc_sees_outputs(allocate):
    tracemalloc.start()
    try:
        allocate(1 << 20)
        current, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert current < 1 << 19 and peak >= 1 << 20


def test_arrays_and_running_kernels_outlive_the_interpreter():
    source = """
import builtins, threading
function, x = Recorder(scale_variant(work=10**6)), np.ones(10**5)
sys.kept = builtins.kept = np.kept = cycle = [function(x, 2.0)]
cycle.append(cycle)
def forever():
    while True:
        function(x, 1.0)
threading.Thread(target=forever, daemon=True).start()
print(cycle[0][0])
"""
    assert in_new_process(source) == "2.0"


IN_NEW_PROCESS = """
import os, resource, time
from tests.runtime.test_memory import pooled
function = Recorder(scale_variant())

def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)

def threads():
    return len(os.listdir("/proc/self/task"))
"""


def test_idle_blocks_are_freed_with_no_further_call_and_the_reaper_ends():
    source = """
before = threads()
for _ in range(2):
    function(np.ones(1 << 17), 1.0)
    wait_until(lambda: pooled() == (0, 0) and threads() == before)
print(pooled())
"""
    assert in_new_process(IN_NEW_PROCESS + source, FUSE_NUM_THREADS="1") == "(0, 0)"


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
@pytest.mark.parametrize(("is_warm", "size"), [(False, 1 << 10), (True, 1 << 20)])
def test_no_block_is_kept_under_a_limit(limit, is_warm, size):
    source = f"""
x = np.ones({size})
{is_warm} and [function(x, 1.0), function(x, 1.0)]
resource.setrlimit(resource.{limit}, (1 << 40, -1))
function(x, 1.0)
print(pooled())
"""
    assert in_new_process(IN_NEW_PROCESS + source) == "(0, 0)"


def test_a_fork_meets_no_reaper_and_each_process_starts_its_own():
    source = """
os.register_at_fork(before=lambda: (wait_until(lambda: threads() == 1), print(pooled(), flush=True)))
function(np.ones(1 << 17), 1.0)
child = os.fork()
function(np.ones(1 << 17), 1.0)
wait_until(lambda: pooled() == (0, 0))
print(os.waitpid(child, 0)[1]) if child else os._exit(0)
"""
    # Hooks run in reverse, so the one that looks is registered before the runtime is linked.
    look, _, rest = source.strip().partition("\n")
    output = in_new_process(f"import os\n{look}\n{IN_NEW_PROCESS}\n{rest}", FUSE_NUM_THREADS="1", OMP_NUM_THREADS="1")
    assert output.split("\n") == ["(0, 0)", "0"]
