"""Turns one decorated function's traces into variants, and keeps its counts."""

import warnings

from fuse.errors import CompilerWarning
from fuse.ir.call import Fallback, Refusal, Trace
from fuse.ir.graph import Line
from fuse.ir.program import Call, Check, Program
from fuse.ir.target import current_target
from fuse.programs import program_for, within_plan
from fuse.runtime.variant import Note, Variant

_NOTHING = Program((), (), (), {}, 0, 0)


class Compiler:
    def __init__(self, name: str, line: Line, is_strict: bool) -> None:
        self.name, self.line, self.is_strict = name, line, is_strict
        self.traces = self.compilations = self.cache_hits = 0
        self._has_warned = False

    def note(self, traced: Trace | Refusal, positional: int, keywords: tuple[str, ...]) -> Note:
        return Note(traced, current_target(), positional, keywords)

    def variant(self, traced: Trace, positional: int, keywords: tuple[str, ...]) -> Variant:
        note, target, program = self.note(traced, positional, keywords), current_target(), _NOTHING
        if traced.graph.nodes:
            traced = within_plan(traced)
            program, is_new = program_for(traced.graph, target)
            self.compilations += is_new
            self.cache_hits += not is_new
        variant = Variant(traced, program, target)
        variant.note = note._replace(traced=traced)
        return variant

    def excuse(self, fault: Exception) -> str:
        """The reason to give for what a fault in the compiler keeps in NumPy. A strict function raises it."""
        if self.is_strict:
            raise fault
        reason = f"a fault in fuse ({type(fault).__name__}: {fault})"
        if not self._has_warned:
            self._has_warned = True
            warnings.warn_explicit(f"{self.name} runs in NumPy: {reason}", CompilerWarning, *self.line)
        return reason


def describe_failure(cause: Call | Check | None, default: Line) -> Fallback:
    """Why a variant's run was abandoned."""
    if cause is None:
        return Fallback(default, "np.errstate asks for floating-point errors to be handled")
    return Fallback(
        cause.line, f"{cause.name} raised an error" if isinstance(cause, Call) else "a check on the data failed"
    )
