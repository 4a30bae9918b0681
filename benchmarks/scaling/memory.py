"""The memory that a call takes beyond its inputs and outputs, from Linux's count of resident pages."""

import re
from pathlib import Path

from benchmarks.alternation import check, jit, load_compiler
from benchmarks.engines import outputs
from benchmarks.problem import Problem


def extra_bytes(problem: Problem, is_jitted: bool) -> int:
    """Of the first call, since later ones reuse pooled blocks; so what compiling the function takes counts too."""
    function, arrays = problem.build()
    call = function
    if is_jitted:
        load_compiler()
        call = jit(function)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of building the inputs
    baseline = _peak_bytes()
    size = sum(output.nbytes for output in outputs(call(*arrays)))
    extra = _peak_bytes() - baseline - size
    if is_jitted:
        check(function, call, arrays)
    return max(int(extra), 0)


def _peak_bytes() -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024
