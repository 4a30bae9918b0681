"""The base of the object that users call, which picks a variant and runs it without entering Python."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy import int64, zeros  # Bound now: native code would write into whatever a patched `np.zeros` gave.

from fuse.ir.program import Failure
from fuse.runtime import library
from fuse.runtime.entry import CALLS, KERNEL_CALLS, MISSED, DispatchState, Entry, dispatch, run_entries
from fuse.runtime.interpreter import LAST_USED
from fuse.runtime.variant import Variant

__all__ = ["MAX_VARIANTS", "MISSED", "Dispatcher"]

MAX_VARIANTS = 32
"""For one dispatcher; past it the least recently used is dropped."""


class _Unloaded:
    """Loads the runtime when its `__call__` is looked up, so that no frame of ours is left during the call."""

    def __init__(self, dispatcher: "Dispatcher") -> None:
        self._dispatcher = dispatcher

    @property
    def __call__(self) -> Callable[..., Any]:
        return self._dispatcher.load()


class Dispatcher(DispatchState):
    """Calling it runs the oldest variant whose guards hold, or else `miss`.

    `__call__` is a slot that holds a builtin, so a subclass must not define it.
    """

    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]
    last_variant: Variant | None
    """The variant whose guards held in the last call, if any."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._entries, self._counts, self.last_variant = function, (), zeros(2, int64), None
        self.__call__ = _Unloaded(self)

    def load(self) -> Callable[..., Any]:
        """Replace `__call__` as the first call begins, and give what is to answer that call."""
        self.__call__ = self.native_call()
        return self.__call__

    def native_call(self) -> Callable[..., Any]:
        return library.builtin(dispatch, self)

    @property
    def counted_calls(self) -> int:
        """Calls of this object; `run_variant` is not one."""
        return int(self._counts[CALLS])

    @property
    def kernel_calls(self) -> int:
        """The kernels of all runs that were completed."""
        return int(self._counts[KERNEL_CALLS])

    @property
    def variants(self) -> tuple[Variant, ...]:
        return tuple(entry.variant for entry in self._entries)

    def add_variant(self, variant: Variant, positional: int, keywords: tuple[str, ...]) -> None:
        """Try the variant, after those already added, on calls with this many arguments and these keywords."""
        variant.words[LAST_USED] = self.counted_calls
        entries = list(self._entries)
        if len(entries) >= MAX_VARIANTS:
            del entries[min(range(len(entries)), key=lambda k: entries[k].words[LAST_USED])]
        # Of two threads that add at once one may lose, which costs only another miss.
        self._entries = (*entries, Entry(variant, variant.words, positional, keywords))

    def remove_variants(self, *variants: Variant) -> None:
        self._entries = tuple(entry for entry in self._entries if entry.variant not in variants)

    def run_variant(self, variant: Variant, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Answer as a call would if this were the only variant, but return `MISSED` if its guards fail."""
        return _run_entries()(self, (Entry(variant, variant.words, len(args), tuple(kwargs)),), *args, **kwargs)

    def miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Answer a call to which no variant applies."""
        return self._function(*args, **kwargs)

    def abandoned(self, args: tuple[Any, ...], kwargs: dict[str, Any], cause: Failure | None) -> Any:
        """Answer a call in which a step failed, or, with no cause, one under an `np.errstate` that kernels ignore."""
        return self._function(*args, **kwargs)


@functools.cache
def _run_entries() -> Callable[..., Any]:
    return library.builtin(run_entries, None)
