"""Saves the parts of its arguments that a run will overwrite, and puts them back if the run is abandoned."""

from typing import Any

from fuse.ir.ops import Array
from fuse.runtime.reporting import may_raise

Saved = list[tuple[Array, Array]]
"""Views, each with a copy of what it held before the run."""


def save(saved: Saved, *regions: tuple[Array, *tuple[int, ...]]) -> None:
    """A region is an array, and then the start and the stop along each axis."""
    for array, *ends in regions:
        key: Any = (*(slice(max(start, 0), max(stop, 0)) for start, stop in zip(ends[::2], ends[1::2])), ...)
        saved.append((view := array[key], view.copy("K")))


def save_under_error_filter(saved: Saved, *regions: tuple[Array, *tuple[int, ...]]) -> None:
    if may_raise():
        save(saved, *regions)


def restore(saved: Saved) -> None:
    for view, contents in saved:
        view[...] = contents
