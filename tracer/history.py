"""What earlier traces of one function saw, so that only what changes is made symbolic."""

from collections.abc import Hashable

_CHANGED = object()


class History:
    def __init__(self) -> None:
        self._first: dict[Hashable, object] = {}
        self._values: dict[Hashable, set[Hashable]] = {}

    def copy(self) -> "History":
        other = History()
        other._first = dict(self._first)
        return other

    def has_changed(self, place: Hashable, value: object) -> bool:
        """Note the value of a size, stride or number, and say whether it ever had another."""
        if self._first.setdefault(place, value) != value:
            self._first[place] = _CHANGED
        return self._first[place] is _CHANGED

    def count(self, place: Hashable, value: Hashable) -> int:
        """Note a value that a trace is held to, and say how many there have been at this place."""
        values = self._values.setdefault(place, set())
        values.add(value)
        return len(values)
