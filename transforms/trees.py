"""Nested tuples, lists and dicts, taken apart into their leaves and put together again."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

Opener = Callable[[Any], Any]
"""Gives the plain container that a value stands for, or else the value."""


class Tree(NamedTuple):
    """The containers without their leaves. A leaf's `kind` is None; the value None is a container of nothing."""

    kind: type | None
    keys: tuple[Any, ...] = ()
    children: tuple["Tree", ...] = ()

    @property
    def size(self) -> int:
        return 1 if self.kind is None else sum(child.size for child in self.children)

    def filled(self, leaves: Iterable[Any]) -> Any:
        return self._filled(iter(leaves))

    def _filled(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = [child._filled(leaves) for child in self.children]
        if issubclass(self.kind, tuple):
            return tuple.__new__(self.kind, items)
        if issubclass(self.kind, dict):
            return self.kind(zip(self.keys, items))
        return items if self.kind is list else None

    def spread(self, prefix: Any, opened: Opener, whole: bool = False) -> list[Any] | None:
        """For each leaf, what stands at or above its place in `prefix`; None if the containers differ.

        With `whole`, nothing may stand above a leaf.
        """
        prefix = opened(prefix)
        entries = _entries(prefix)
        if entries is None or (prefix is None and not whole):
            return None if whole and self.kind else [prefix] * self.size
        if self.kind is None or entries.keys() != set(self.keys):
            return None
        parts = [child.spread(entries[key], opened, whole) for key, child in zip(self.keys, self.children)]
        return None if any(part is None for part in parts) else [item for part in parts for item in part or ()]


def _entries(value: Any) -> dict[Any, Any] | None:
    if type(value) is list or issubclass(type(value), tuple):
        return dict(enumerate(value))
    return value if type(value) in (dict, OrderedDict) else {} if value is None else None


def flatten(value: Any, opened: Opener) -> tuple[list[Any], Tree]:
    value = opened(value)
    entries = _entries(value)
    if entries is None:
        return [value], Tree(None)
    parts = [flatten(item, opened) for item in entries.values()]
    return [leaf for leaves, _ in parts for leaf in leaves], Tree(
        type(value), tuple(entries), tuple(t for _, t in parts)
    )
