"""Turns one decorated function's traces into variants, and keeps its counts."""

import logging
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from fuse.errors import CompilerWarning
from fuse.ir.call import Refusal, Trace
from fuse.ir.graph import Graph, Line
from fuse.ir.program import Call, Failure, Program, Report
from fuse.ir.target import Target, current_target
from fuse.programs import program_for, within_plan
from fuse.runtime.clocks import IS_ON
from fuse.runtime.loader import LLVM_LOCK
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
            traced = within_plan(traced)
            program, is_new = self._program(traced.graph, target)
            self.compilations += is_new
            self.cache_hits += not is_new
        variant = Variant(traced, program, target, partial(self._compile_twins, traced.graph, target))
        variant.note = note._replace(traced=traced)
        variant.clocks[:, IS_ON] = self._is_timing
        self.variants.add(variant)
        return variant

    def _program(self, graph: Graph, target: Target, is_thorough: bool = False) -> tuple[Program, bool]:
        start = time.perf_counter()
        program, is_new = program_for(graph, target, is_thorough)
        action, milliseconds = "compiled" if is_new else "loaded", 1e3 * (time.perf_counter() - start)
        purpose = " that find where NumPy warns" if is_thorough else ""
        _LOG.debug("%s: %s %d kernel(s)%s in %.0f ms", self.name, action, program.kernels, purpose, milliseconds)
        return program, is_new

    def _compile_twins(self, graph: Graph, target: Target, install: Callable[[Program], None]) -> None:
        try:
            with LLVM_LOCK:
                install(self._program(graph, target, is_thorough=True)[0])
        except Exception as fault:
            self.excuse(fault)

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


def describe_failure(cause: Failure | None, default: Line) -> Cause:
    """Why a variant's run was abandoned."""
    if cause is None:
        return Cause(default, "np.errstate asks for floating-point errors to be handled")
    if isinstance(cause, Report):
        return Cause(cause.line, "a warning is an error, or only NumPy can give it")
    return Cause(
        cause.line, f"{cause.name} raised an error" if isinstance(cause, Call) else "a check on the data failed"
    )
