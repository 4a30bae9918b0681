"""How many threads a kernel may use."""

import ctypes
import math
import operator
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fuse.internals import is_worker_process, when_worker_starts
from fuse.runtime.capi import shared_word

MAX_THREADS = 256

_limit = ctypes.c_int64(0)
"""Zero until it is first set or asked for."""
THREAD_LIMIT = shared_word("thread_limit", _limit)


def set_num_threads(count: int) -> None:
    """Let kernels use up to `count` threads, the calling one included. Results do not depend on it."""
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {count!r}")
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    _limit.value = operator.index(count)


def get_num_threads() -> int:
    """The most threads that a kernel may use.

    By default that is `FUSE_NUM_THREADS`, else `OMP_NUM_THREADS`, else 1 in a process that `multiprocessing` started,
    else the CPUs that the process may use.
    """
    if not _limit.value:
        _limit.value = default_threads()
    return _limit.value


def default_threads() -> int:
    if setting := os.environ.get("FUSE_NUM_THREADS", "").strip():
        if not (setting.isdecimal() and 1 <= int(setting) <= MAX_THREADS):
            raise ValueError(f"FUSE_NUM_THREADS must be an integer from 1 to {MAX_THREADS}, not {setting!r}")
        return int(setting)
    # OpenMP's variable lists a count for each level of nesting. It is not ours, so a bad one is ignored.
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if setting.isdecimal() and int(setting):
        return min(int(setting), MAX_THREADS)
    if is_worker_process():
        return 1  # Its siblings want the other cores.
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, MAX_THREADS, *cpu_quotas(Path("/")))


def _restore_default() -> None:
    set_num_threads(default_threads())


def cpu_quotas(root: Path) -> Iterator[int]:
    """The CPUs' worth of time that each control group around this process allows, under either version."""
    groups = []
    with suppress(OSError):
        groups = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    for _, controllers, name in groups:
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            # No limit is spelt "max" or -1, or by having no file.
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)


if sys.platform != "win32":
    # A forked worker chooses its own default, as a spawned one would.
    os.register_at_fork(after_in_child=lambda: when_worker_starts(_restore_default))
