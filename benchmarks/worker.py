"""The inside of an engine's process: it holds one problem at a time and answers the harness's requests."""

import contextlib
import gc
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.engines import ENGINES, Array, Function, outputs
from benchmarks.problem import Problem
from benchmarks.timing import median_seconds


class Worker:
    def __init__(self, engine: str) -> None:
        self.engine = ENGINES[engine]()
        self.call: Function | None = None
        self.args: list[Any] = []

    def prepare(self, problem: Problem) -> tuple[float, list[Array]]:
        """The seconds of the first call, and the results of a later one, since that is the path to be timed."""
        function, arrays = problem.build()
        self.args = [self.engine.place(array) for array in arrays]
        start = time.perf_counter()
        self.call = self.engine.compile(function, self.args)
        self.call(*self.args)
        first_call = time.perf_counter() - start
        return first_call, [self.engine.fetch(output) for output in outputs(self.call(*self.args))]

    def measure(self) -> float:
        assert self.call, "no problem is prepared"
        return median_seconds(self.call, self.args)

    def apply(self, function: Function, *args: Any) -> Any:
        """Take a measurement that needs this process's environment."""
        return function(*args)

    def release(self) -> None:
        self.call, self.args = None, []
        gc.collect()


def serve(engine: str, connection: Connection) -> None:
    """Answer each `(method, args)` with `(value, None)` or `(None, error)`, until the harness goes away."""
    worker = None
    while True:
        method, args = connection.recv()
        try:
            if worker is None:
                worker = Worker(engine)
                gc.freeze()  # keeps the library's own objects out of every later collection
            connection.send((getattr(worker, method)(*args), None))
        except Exception as error:
            connection.send((None, f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        serve(sys.argv[1], Connection(int(sys.argv[2])))
