"""Keeps an engine in a process of its own, with the method's environment, suspended except while it is asked."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

T = TypeVar("T")

TIMEOUT = 600  # seconds; only there to turn a hang into a failure

# With glibc's defaults, every large fresh output is paid for in page faults. These settings spare all engines that.
TUNED_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    "MALLOC_TOP_PAD_": str(256 << 20),
    "MALLOC_ARENA_MAX": "1",
}
# These would hold OpenBLAS to the kernels of another CPU.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
THREAD_COUNTS = ("FUSE_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
CACHE_DIRECTORIES = ("FUSE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")


class EngineError(Exception):
    """An engine raised, died or hung."""


@dataclass(frozen=True)
class Conditions:
    """What every engine runs under."""

    allocator: str = "tuned"
    threads: int | None = None
    cache: str | None = None  # a directory that outlives the process; by default each starts with an empty one

    def environment(self, cache: str) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if name not in (*BLAS_OVERRIDES, *TUNED_ALLOCATOR)}
        if self.allocator == "tuned":
            env |= TUNED_ALLOCATOR
        if self.threads:
            env |= dict.fromkeys(THREAD_COUNTS, str(self.threads))
        return env | {name: os.path.join(self.cache or cache, name.lower()) for name in CACHE_DIRECTORIES}


class EngineProcess:
    """Starts at the first request, and again at the next one after a crash."""

    def __init__(self, engine: str, conditions: Conditions) -> None:
        self.engine, self.conditions = engine, conditions
        self.child: subprocess.Popen[bytes] | None = None

    def ask(self, method: str, *args: Any) -> Any:
        """Call a method of the process's `Worker`."""
        child = self.child or self._start()
        try:
            _signal(child, signal.SIGCONT)
            self.connection.send((method, args))
            if not self.connection.poll(TIMEOUT):
                self.close()
                raise EngineError(f"no answer in {TIMEOUT} s")
            value, error = self.connection.recv()
        except (EOFError, OSError):
            self.close()
            raise EngineError(f"the process died with status {child.returncode}") from None
        # Thread pools spin after their last job, on the cores that the next engine needs.
        _signal(child, signal.SIGSTOP)
        if error:
            raise EngineError(error)
        return value

    def close(self) -> None:
        if self.child:
            _signal(self.child, signal.SIGKILL)
            self.child.wait()
            self.child = None
            self.connection.close()
            self.cache.cleanup()

    def _start(self) -> subprocess.Popen[bytes]:
        self.cache = tempfile.TemporaryDirectory(prefix="fuse-benchmark-", ignore_cleanup_errors=True)
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:
            self.child = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", self.engine, str(theirs.fileno())],
                cwd=Path(__file__).parents[1],
                env=self.conditions.environment(self.cache.name),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Signals then reach the engine's compiler processes too, and if the harness is killed the system
                # ends the suspended group.
                process_group=0,
            )
        if self.conditions.threads and hasattr(os, "sched_setaffinity"):
            # XLA has no setting for its thread count: it goes by affinity.
            os.sched_setaffinity(self.child.pid, sorted(os.sched_getaffinity(0))[: self.conditions.threads])
        return self.child


def in_fresh_process(conditions: Conditions, function: Callable[..., T], *args: Any) -> T:
    """Call an importable function in a process that has not loaded fuse yet."""
    with contextlib.closing(EngineProcess("numpy", conditions)) as process:
        return cast(T, process.ask("apply", function, *args))


def _signal(child: subprocess.Popen[bytes], number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, number)
