"""Gives NumPy's warnings for events, from the user's line, and tells whether a filter would make one an error."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fuse.ir.events import PHRASES, SETTINGS, Event
from fuse.ir.graph import CallSite

Heard = list[tuple[CallSite, Event, str]]
"""Events, each with what NumPy said that it was doing, if it was NumPy that ran."""


class Message(NamedTuple):
    """The arguments of `warnings.warn_explicit`."""

    text: str
    category: type[Warning]
    file: str
    number: int
    module: str
    registry: dict[Any, Any]

    def is_error(self) -> bool:
        for action, text, category, module, number in warnings.filters:
            is_alike = _matches(text, self.text) and _matches(module, self.module) and number in (0, self.number)
            if is_alike and issubclass(self.category, category):
                return action == "error"
        return getattr(warnings, "defaultaction", None) == "error"


def _matches(pattern: Any, text: str) -> bool:
    return pattern is None or bool(pattern == text if isinstance(pattern, str) else pattern.match(text))


def events_set_to(action: str, settings: Mapping[str, object]) -> Event:
    return Event(sum(event.value for name, event in SETTINGS.items() if settings.get(name) == action))


def ambient_events() -> Event:
    """Those of which the present `np.errstate` warns."""
    return events_set_to("warn", np.geterr())


def only_warning() -> np.errstate:
    """The present state, but ignoring what kernels cannot do: raise, call, log, or notice an underflow."""
    settings: Any = {name: "warn" if event in ambient_events() else "ignore" for name, event in SETTINGS.items()}
    return np.errstate(under="ignore", **settings)


def messages(heard: Heard, ambient: Event) -> list[Message] | None:
    """In program order, each once for its call; None if only NumPy can tell."""
    found: dict[tuple[int, str], Message] = {}
    for site, events, name in sorted(heard, key=lambda entry: (entry[0].order, entry[1] if entry[0].name else 0)):
        wanted = (ambient | site.forced) & ~site.ignored
        if wanted and events & site.events & Event.UNSURE:
            return None
        for event in events & (wanted | Event.NOTICE):
            text = site.name if event == Event.NOTICE else f"{PHRASES[event]} encountered in {site.name or name}"
            module, shown = site.globals.get("__name__", "<string>"), site.globals.setdefault("__warningregistry__", {})
            found[site.order, text] = Message(text, RuntimeWarning, *site.line, module, shown)
    return list(found.values())


def parsed(line: str) -> tuple[Event, str]:
    """The event and the name in a line that NumPy writes under `np.errstate(all="log")`."""
    phrase, _, name = line.removeprefix("Warning: ").rstrip().partition(" encountered in ")
    return next(event for event in PHRASES if PHRASES[event] == phrase), name
