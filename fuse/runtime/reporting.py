"""Turns the events of a finished run into warnings, unless only NumPy can do what the filters ask."""

import contextvars
import functools
import warnings
from collections.abc import Callable, Sequence, Sized
from types import SimpleNamespace
from typing import Any

import numpy as np

from fuse.ir.events import Event
from fuse.ir.graph import CallSite, CallSites
from fuse.ir.warn import Heard, Message, messages, parsed

HARMLESS_FILTERS: list[Any] = [None]
"""A copy of the last `warnings.filters` that made no `RuntimeWarning` an error."""

_LISTENER: contextvars.ContextVar[tuple[Heard, CallSites]] = contextvars.ContextVar("listener")


def _hear(line: str) -> None:
    heard, sites = _LISTENER.get()
    heard += ((site, *parsed(line)) for site in sites)


_LOGGING = contextvars.Context()
_LOGGING.run(np.seterr, all="log", under="ignore")
_LOGGING.run(np.seterrcall, SimpleNamespace(write=_hear))


def run_extern(heard: Heard, sites: CallSites, function: Callable[..., Any], *operands: Any) -> Any:
    """Its events wait for the end of the run, which may yet be abandoned. `np.errstate` would take longer."""
    context = _LOGGING.copy()
    context.run(_LISTENER.set, (heard, sites))
    result = context.run(function, *operands)
    return result if isinstance(result, tuple) else (result,)


def may_raise() -> bool:
    """Whether the filters could make one of NumPy's warnings an error."""
    filters = list(warnings.filters)
    errors = (category for action, _, category, _, _ in filters if action == "error")
    if getattr(warnings, "defaultaction", None) == "error" or any(issubclass(RuntimeWarning, c) for c in errors):
        return True
    HARMLESS_FILTERS[:] = filters
    return False


def reporter(sites: Sequence[CallSite | None], regions: int) -> Callable[[bytes, int, Heard, Sized], bool]:
    """The function that ends a run with events, and says whether the run stands.

    `sites` has the site of each byte. The run can be abandoned only if it has saved all the `regions` that it writes.
    """

    def in_kernels(found: bytes) -> Heard:
        return [(site, event, "") for site, bits in zip(sites, found) if site for event in Event(bits)]

    @functools.lru_cache(8)
    def of_kernels(found: bytes, ambient: int) -> list[Message] | None:
        return messages(in_kernels(found), Event(ambient))

    def report(found: bytes, ambient: int, heard: Heard, saved: Sized) -> bool:
        due = messages(in_kernels(found) + heard, Event(ambient)) if heard else of_kernels(found, ambient)
        if due is None:
            return False
        is_strict = warnings.filters != HARMLESS_FILTERS and may_raise()
        if is_strict and len(saved) == regions and any(map(Message.is_error, due)):
            return False
        for message in due:
            warnings.warn_explicit(*message)
        return True

    return report
