"""What earlier traces of one function saw, so that only what changes is made symbolic."""

from collections.abc import Hashable

_CHANGED = object()


class History:
    def __init__(self) -> None:
        self._first: dict[Hashable, object] = {}

    def copy(self) -> "History":
        other = History()
        other._first = dict(self._first)
        return other

    def has_changed(self, place: Hashable, value: object) -> bool:
        """Note the value of a size, stride or number, and say whether it ever had another."""
        if self._first.setdefault(place, value) != value:
            self._first[place] = _CHANGED
        return self._first[place] is _CHANGED
