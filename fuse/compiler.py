"""Turns one decorated function's traces into variants, and keeps its counts."""

import logging
import time
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fuse.errors import CompilerWarning
from fuse.ir.call import Refusal, Trace
from fuse.ir.graph import Line
from fuse.ir.program import Call, Check, Program
from fuse.ir.target import current_target
from fuse.programs import program_for, within_plan
from fuse.runtime.clocks import IS_ON
from fuse.runtime.variant import Note, Variant

_LOG = logging.getLogger("fuse")
_NOTHING = Program((), (), (), {}, 0, 0)


class Cause(NamedTuple):
    """Why something is not compiled."""

    line: Line
    reason: str


class Compiler:
    def __init__(self, name: str, line: Line, is_strict: bool) -> None:
        self.name, self.line, self.is_strict = name, line, is_strict
        self.traces = self.compilations = self.cache_hits = self.faults = 0
        self.variants: weakref.WeakSet[Variant] = weakref.WeakSet()
        self._is_timing = False

    def note(self, traced: Trace | Refusal, positional: int, keywords: tuple[str, ...]) -> Note:
        return Note(traced, current_target(), positional, keywords)

    def variant(self, traced: Trace, positional: int, keywords: tuple[str, ...]) -> Variant:
        note, target, program = self.note(traced, positional, keywords), current_target(), _NOTHING
        if traced.graph.nodes:
            traced, start = within_plan(traced), time.perf_counter()
            program, is_new = program_for(traced.graph, target)
            self.compilations += is_new
            self.cache_hits += not is_new
            action, milliseconds = "compiled" if is_new else "loaded", 1e3 * (time.perf_counter() - start)
            _LOG.debug("%s: %s %d kernel(s) in %.0f ms", self.name, action, program.kernels, milliseconds)
        variant = Variant(traced, program, target)
        variant.note = note._replace(traced=traced)
        variant.clocks[:, IS_ON] = self._is_timing
        self.variants.add(variant)
        return variant

    def log_fallback(self, action: str, cause: Cause) -> None:
        _LOG.info("%s %s at %s: %s", self.name, action, *cause)

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Run the kernels' clocks, from zero."""
        self._is_timing = True
        for variant in list(self.variants):
            variant.clocks[:], variant.clocks[:, IS_ON] = 0, True
        try:
            yield
        finally:
            self._is_timing = False
            for variant in list(self.variants):
                variant.clocks[:, IS_ON] = False

    def excuse(self, fault: Exception) -> str:
        """The failure boundary: the reason to give for what a fault keeps in NumPy. A strict function raises it.

        Only code that has no effect on the user's program may end here, so that NumPy can still do the whole job.
        """
        # A filter may have made an error of the warning from a boundary further in.
        if self.is_strict or isinstance(fault, CompilerWarning):
            raise fault
        self.faults += 1
        if self.faults == 1:
            warnings.warn_explicit(f"{self.name} runs in NumPy: {describe_fault(fault)}", CompilerWarning, *self.line)
        return describe_fault(fault)


def describe_fault(fault: Exception) -> str:
    return f"a fault in fuse ({type(fault).__name__}: {fault})"


def describe_failure(cause: Call | Check | None, default: Line) -> Cause:
    """Why a variant's run was abandoned."""
    if cause is None:
        return Cause(default, "np.errstate asks for floating-point errors to be handled")
    return Cause(
        cause.line, f"{cause.name} raised an error" if isinstance(cause, Call) else "a check on the data failed"
    )
