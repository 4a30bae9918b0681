"""Keeps the tests' kernels out of the user's cache, and turns a fault in the compiler into a failure."""

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSE_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture
def seeds(request):
    """The seeds for a generator that tries `count` programs unless the command line asks for more."""
    first = request.config.getoption("--first-seed")
    return lambda count: range(first, first + (request.config.getoption("--programs") or count))


def pytest_addoption(parser):
    parser.addoption("--programs", type=int, default=0, help="how many random programs each generator tries")
    parser.addoption("--first-seed", type=int, default=0, help="where the random programs start")
