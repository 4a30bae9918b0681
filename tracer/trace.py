"""Traces one call of a function into a graph with guards, or says why it must run in NumPy."""

import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fuse.ir.call import Argument, Held, Refusal, Size, Trace, sources_of
from fuse.ir.graph import Graph, Line
from fuse.ir.index import counters
from fuse.tracer import functions, membrane  # noqa: F401 (importing the functions registers them)
from fuse.tracer.call_sites import USERS_CALL
from fuse.tracer.history import History
from fuse.tracer.inputs import collect_writes, guard_overlap
from fuse.tracer.loops import check_finished
from fuse.tracer.outside import Outside
from fuse.tracer.proxy import target_of
from fuse.tracer.recording import ACTIVE, Abandon, Purpose, Recording, UserGlobals, attempt, current, describe, retry
from fuse.tracer.results import Results
from fuse.tracer.trips import Site, Sites

__all__ = ["History", "trace", "trace_body"]


def trace(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    history: History,
    purpose: Purpose = "patient",
) -> Trace | Refusal:
    """Nothing outside changes, and no effect happens. An exception from here is a fault in the tracer."""

    def body() -> Any:
        given = [membrane.admit(value, Argument(k)) for k, value in enumerate((*args, *kwargs.values()))]
        current().is_local = True
        return attempt(membrane.admit_constant(function), *given[: len(args)], **dict(zip(kwargs, given[len(args) :])))

    code = getattr(function, "__code__", None)
    return trace_body(body, Line(code.co_filename, code.co_firstlineno) if code else Line(), history, purpose)


def trace_body(body: Callable[[], Any], line: Line, history: History, purpose: Purpose) -> Trace | Refusal:
    """`body` admits what it needs, runs the user's code and returns what that returned. It may be called many times."""
    sites: Sites = {}
    started, first = time.thread_time(), None
    while True:
        recording = Recording(history, line, sites, started, purpose)
        traced = _attempt(recording, body)
        if isinstance(traced, Trace):
            return traced
        if traced:
            first = first or traced
            # The refusal may be due to a loop's values being symbolic.
            finished = list(recording.counters.values()) if recording.is_patient else []
            rolled = [recording.scope.site] if recording.scope.site else finished
            rolled = ([] if traced.is_long else rolled) or _guarded_loops(traced, recording)
            if not rolled:
                return replace(traced if traced.is_error else first, guards=traced.guards)
            for site in rolled:
                site.unroll()


def _guarded_loops(refusal: Refusal, recording: Recording) -> list[Site]:
    """The loops whose counters the guards mention. A counter has no value yet when guards are checked."""
    sources = sources_of(Trace(refusal.guards, (), Graph(()), Held(None)))
    sizes = (source.size for source in sources if isinstance(source, Size))
    return [recording.counters[counter] for size in sizes for counter in counters(size)]


def _attempt(recording: Recording, body: Callable[[], Any]) -> Trace | Refusal | None:
    """None if the attempt is to be repeated."""
    token, offset = ACTIVE.set(recording), None
    try:
        with np.errstate(all="ignore"):
            traced = _record(recording, body)
        if recording.refusal is None and not recording.is_retried:
            return traced
    except Abandon as abandon:
        offset = _offset(abandon)
    except Exception as error:
        line, offset = _blame(error, recording.locate()), _offset(error)
        if line is None and recording.refusal is None and not recording.is_retried:
            raise
        recording.is_error |= recording.refusal is None
        recording.refusal = recording.refusal or (describe(error), line or Line())
    finally:
        ACTIVE.reset(token)
        _release(recording)
    if recording.is_retried:
        return None
    assert recording.refusal
    (reason, line), guards = recording.refusal, tuple(recording.guards.values())
    is_local, is_long = recording.is_local, recording.is_long
    return Refusal(guards, reason, line, recording.is_error, is_local=is_local, is_long=is_long, offset=offset)


def _record(recording: Recording, body: Callable[[], Any]) -> Trace:
    returned = body()
    if recording.scope.site:
        retry(recording.scope.site, unroll=True)  # A loop was left early.
    results = Results(returned)
    recording.is_local = False
    graph = Graph(tuple(results.outputs), collect_writes(), tuple(recording.scope.checks))
    guard_overlap(graph)
    if recording.compares_identity:
        membrane.guard_distinct()
    traced = Trace(tuple(recording.guards.values()), tuple(recording.inputs), graph, results.source)
    check_finished(traced)
    return traced


def _offset(error: BaseException) -> int | None:
    """Of the instruction that the outermost of the user's frames was running."""
    entry = error.__traceback__
    while entry and not isinstance(entry.tb_frame.f_globals, UserGlobals):
        entry = entry.tb_next
    return entry.tb_lasti if entry else None


def _blame(error: Exception, line: Line) -> Line | None:
    """The user's line that caused an exception, or None if the tracer's own code raised it."""
    is_users = False
    for frame, number in traceback.walk_tb(error.__traceback__):
        if isinstance(frame.f_globals, UserGlobals):
            is_users, line = True, Line(frame.f_code.co_filename, number)
        elif frame.f_globals.get("__name__", "").startswith("fuse."):
            is_users = frame.f_code is attempt.__code__
        elif frame.f_code.co_name == USERS_CALL:
            is_users = True
    return line if is_users or isinstance(error, RecursionError | MemoryError) else None


def _release(recording: Recording) -> None:
    """Let go of the caller's objects now: stand-ins refer to each other, and would hold them until a collection."""
    for found in recording.found.values():
        if isinstance(target := target_of(found.stand_in), Outside):
            target.value = None
    recording.found.clear()
    recording.found_by_id.clear()
    recording.buffers.clear()
