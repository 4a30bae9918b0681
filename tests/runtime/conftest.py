import pytest

from fuse.runtime.threads import get_num_threads, set_num_threads


@pytest.fixture
def threads():
    """Sets the thread count for one test."""
    before = get_num_threads()
    yield set_num_threads
    set_num_threads(before)
