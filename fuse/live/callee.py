"""Decides whether a call that is a break runs its callee's driver, which costs about a microsecond a call."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fuse.live.routine import Routine, Segment

TRIAL_CALLS, LAST_TRIAL = 32, 2**14
"""A trial that runs no kernel is repeated whenever the calls have doubled; if it met no array work, only so long."""
_NEVER = sys.maxsize


class Callee:
    def __init__(self, routine: Routine, point: int) -> None:
        self.routine, self.point = routine, point
        self.used: set[Routine] = set()
        self._calls, self._review, self._is_live = 0, TRIAL_CALLS, True

    def live(self, function: Any) -> Any:
        self._calls += 1
        if self._calls >= self._review:
            self._reconsider()
        return self.routine.session.live(function, self.used) if self._is_live else function

    def _reconsider(self) -> None:
        if not self._is_live:
            self._is_live, self._review = True, self._calls + TRIAL_CALLS
            return
        segments = self._segments()
        reached = [segment for segment in segments if segment.counted_calls]
        if any(segment.kernel_calls for segment in reached):
            self._review = _NEVER
        elif reached or (segments and self._calls < LAST_TRIAL):
            # A segment without variants is still waiting for time to compile.
            self._is_live, self._review = not all(segment.variants for segment in reached), 2 * self._calls
        else:
            self._is_live, self._review = False, _NEVER
            self.routine.callees.pop(self.point, None)
            self.routine.outdate()

    def _segments(self) -> list[Segment]:
        """Of the routines that the call has run, directly or not."""
        found, pending = set(), list(self.used)
        while pending:
            if (routine := pending.pop()) not in found:
                found.add(routine)
                pending += [other for callee in list(routine.callees.values()) for other in list(callee.used)]
        return [segment for routine in found for segment in list(routine.segments.values())]
