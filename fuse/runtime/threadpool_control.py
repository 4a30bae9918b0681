"""Lets threadpoolctl see and limit the thread pool."""

import threadpoolctl

from fuse.internals import NUMPY_LIBRARY
from fuse.runtime.threads import MAX_THREADS, get_num_threads, set_num_threads


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """threadpoolctl looks only for shared libraries, and fuse has none.

    NumPy's core stands in, since it is always loaded and has no pool of its own.
    """

    user_api = internal_api = "fuse"
    filename_prefixes = (NUMPY_LIBRARY,)

    def get_num_threads(self) -> int:
        return get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        # Other pools take any number, and one call limits them all.
        set_num_threads(min(max(num_threads, 1), MAX_THREADS))

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
