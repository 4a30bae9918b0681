"""A pytest plugin that loads test modules through `routing`, and reports how many of their calls ran compiled."""

import collections
import faulthandler
import fnmatch
import sys

import pytest

from tests.numpy_suite import routing

EXPLAINED = {
    "counts references to an object that compiled variants hold": [
        "TestIndexing::test_small_regressions",
        "TestCreationFuncs::test_for_reference_leak",
        "TestBincount::test_dtype_reference_leaks",
    ],
    "wants the same last bits from a fused sum and from one that NumPy runs": [
        "TestNonarrayArgs::test_*_with_mean_keyword_keepdims_false",
        "TestNonarrayArgs::test_*_with_mean_keyword_where_nontrivial",
    ],
    "wants the same last bits from our sine and from NumPy's, which answers where `out` overlaps": [
        "TestSpecialFloats::test_sincos_overlaps",
    ],
}
"""The tests that are expected to fail, by the reason."""

TIMEOUT = 120
"""Seconds. A test that hangs ends its worker, as a crash does."""

_totals = collections.Counter()


class RoutedModule(pytest.Module):
    def _getobj(self):
        name = "routed_" + "_".join(self.path.with_suffix("").parts[-3:])
        module = sys.modules[name] = routing.load(self.path, name, self.config.getoption("--traces"))
        return module


def pytest_addoption(parser):
    parser.addoption(
        "--traces", type=int, default=10, help="how often each expression is traced before NumPy takes over"
    )


def pytest_pycollect_makemodule(module_path, parent):
    return RoutedModule.from_parent(parent, path=module_path)


def pytest_collection_modifyitems(items):
    for item in items:
        for reason, patterns in EXPLAINED.items():
            if any(fnmatch.fnmatchcase(item.nodeid.partition("[")[0], f"*{pattern}") for pattern in patterns):
                item.add_marker(pytest.mark.xfail(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    routing.counts.clear()
    faulthandler.dump_traceback_later(TIMEOUT, exit=True, file=sys.__stderr__)
    try:
        return (yield)
    finally:
        faulthandler.cancel_dump_traceback_later()
        item.user_properties.append(("fuse", dict(routing.counts)))


def pytest_runtest_logreport(report):
    if report.when == "call":
        _totals.update(dict(report.user_properties).get("fuse", {}))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(
        f"{_totals['calls']} NumPy calls: {_totals['decorated']} went through fuse.jit, "
        f"{_totals['replayed']} ran compiled, and {_totals['kernels']} of those ran kernels"
    )
