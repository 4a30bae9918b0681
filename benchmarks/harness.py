"""Runs the engines on each problem: checks their results, then times them in alternating rounds."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tqdm import tqdm

from benchmarks.accuracy import Reference
from benchmarks.problem import Problem
from benchmarks.process import Conditions, EngineError, EngineProcess
from benchmarks.timing import wait_until_idle


@dataclass
class Result:
    """One engine on one problem. Times are in seconds."""

    first_call: float | None = None
    rounds: list[float] = field(default_factory=list)
    status: str = "ok"  # or "wrong" or "failed"
    reason: str = ""

    @property
    def seconds(self) -> float | None:
        """The best round; a wrong result is no result."""
        return min(self.rounds) if self.status == "ok" else None


Results = dict[Problem, dict[str, Result]]


def run(problems: Sequence[Problem], engines: Sequence[str], rounds: int, conditions: Conditions) -> Results:
    results = {}
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(contextlib.closing(EngineProcess(name, conditions))) for name in engines]
        progress = stack.enter_context(tqdm(problems, unit="workload", leave=False, disable=None))
        for problem in progress:
            progress.set_description(f"{problem.workload} ({problem.size})")
            results[problem] = _compare(problem, processes, rounds)
    return results


def _compare(problem: Problem, processes: Sequence[EngineProcess], rounds: int) -> dict[str, Result]:
    reference = Reference(*problem.build())
    wait_until_idle()
    results = {process: Result() for process in processes}
    for process, result in results.items():
        with _recording_failure(result):
            result.first_call, arrays = process.ask("prepare", problem)
            if reason := reference.mismatch(arrays):
                result.status, result.reason = "wrong", reason
    for _ in range(rounds):
        for process, result in results.items():
            if result.status == "ok":
                with _recording_failure(result):
                    result.rounds.append(process.ask("measure"))
    for process, result in results.items():
        if process.child:
            with _recording_failure(result):
                process.ask("release")
    return {process.engine: result for process, result in results.items()}


@contextlib.contextmanager
def _recording_failure(result: Result) -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        result.status, result.reason = "failed", str(error)
