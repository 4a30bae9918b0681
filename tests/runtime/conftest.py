import pytest

from fuse.runtime.threads import get_num_threads, set_num_threads


@pytest.fixture(autouse=True, scope="package")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def threads():
    """Sets the thread count for one test."""
    before = get_num_threads()
    yield set_num_threads
    set_num_threads(before)
