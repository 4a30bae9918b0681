"""What reading a decorated function from an instance gives."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from fuse.tracer.decorated import Decorated

if TYPE_CHECKING:
    from fuse.explain.explanation import Explanation
    from fuse.explain.profile import Profile
    from fuse.jitted import Jitted, Stats

P = ParamSpec("P")
R = TypeVar("R")


class Method(functools.partial[Any], Decorated, Generic[P, R]):
    """A decorated function bound to an object."""

    if TYPE_CHECKING:
        func: Jitted[..., R]

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        is_last_call = self.func.counted_calls and not args and not kwargs
        return self.func.explain(*(() if is_last_call else self.args), *args, **kwargs)

    def profile(self, /, *args: P.args, **kwargs: P.kwargs) -> Profile:
        return self.func.profile(*self.args, *args, **kwargs)

    def stats(self) -> Stats:
        return self.func.stats()

    @property
    def __self__(self) -> object:
        return self.args[0]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `inspect` takes it for a bound method, and not for a partial."""
        return types.MethodType

    @property
    def __func__(self) -> Any:
        return self.func

    @property
    def __annotations__(self) -> dict[str, Any]:  # type: ignore[override]
        return self.func.__annotations__

    @property
    def __wrapped__(self) -> Callable[..., R]:  # type: ignore[override]
        return types.MethodType(self.func.__wrapped__, self.__self__)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Method) and self.__wrapped__ == other.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.func.__name__)
