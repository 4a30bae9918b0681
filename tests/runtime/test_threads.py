import os

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fuse.runtime.threads import MAX_THREADS, cpu_quotas, default_threads, get_num_threads


@pytest.fixture
def environment(monkeypatch):
    for name in ("FUSE_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(12)), raising=False)
    monkeypatch.setattr("fuse.runtime.threads.cpu_quotas", lambda root: [])
    return monkeypatch


def test_the_count_can_be_set(threads):
    threads(np.int64(5))
    assert get_num_threads() == 5


@pytest.mark.parametrize(
    ("count", "error"),
    [
        (0, ValueError),
        (-1, ValueError),
        (MAX_THREADS + 1, ValueError),
        (2.0, TypeError),
        ("2", TypeError),
        (True, TypeError),
    ],
)
def test_a_bad_count_is_refused(threads, count, error):
    with pytest.raises(error, match="number of threads"):
        threads(count)


def test_threadpoolctl_sees_and_limits_the_pool(threads):
    threads(5)
    assert [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "fuse"] == [5]
    for limits, api, expected in [(1, None, 1), (3, "fuse", 3), (1, "blas", 5), (9999, "fuse", MAX_THREADS)]:
        with threadpool_limits(limits, api):
            assert get_num_threads() == expected
        assert get_num_threads() == 5


def test_the_default_comes_from_the_most_specific_setting(environment):
    assert default_threads() == 12
    environment.setattr("fuse.runtime.threads.cpu_quotas", lambda root: [20, 6])
    assert default_threads() == 6
    for setting, expected in [("many", 6), ("0", 6), ("9999", MAX_THREADS), ("8,2", 8)]:
        environment.setenv("OMP_NUM_THREADS", setting)
        assert default_threads() == expected
    environment.setenv("FUSE_NUM_THREADS", "3")
    assert default_threads() == 3


@pytest.mark.parametrize("setting", ["0", "-2", "two", "1.5", "9999"])
def test_a_bad_variable_is_an_error(environment, setting):
    environment.setenv("FUSE_NUM_THREADS", setting)
    with pytest.raises(ValueError, match=f"FUSE_NUM_THREADS .* not '{setting}'"):
        default_threads()


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [3]),
        ("0::/", {"cpu.max": "50000 100000"}, [1]),
        (
            "3:cpu,cpuacct:/a\n2:memory:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "20", "cpu,cpuacct/cpu.cfs_period_us": "5"},
            [4],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_quotas_are_read_from_control_groups(tmp_path, groups, files, expected):
    assert list(cpu_quotas(tmp_path)) == []
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cpu_quotas(tmp_path)) == expected
