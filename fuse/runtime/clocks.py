"""Times launches, for a profile."""

from fuse.codegen.builder import Value
from fuse.runtime.native import WORD, Code, Routine
from fuse.runtime.workers import launch, now

CLOCK = range(4)
IS_ON, NANOSECONDS, RUNS, WORK = CLOCK


@Routine
def timed_launch(code: Code, task: Value, params: Value, clock: Value) -> Value:
    code.is_hot = True
    with code.when(code.get(clock, IS_ON * WORD).eq(0)):
        code.ret(launch(code, task, params))
    start, status = now(code), launch(code, task, params)
    for field, amount in ((NANOSECONDS, now(code) - start), (RUNS, 1), (WORK, code.fields(task, 4)[-1])):
        code.put(clock, field * WORD, code.get(clock, field * WORD) + amount)
    return status
