"""Decorated functions under Dask, xarray, pandas, multiprocessing and joblib."""

import os
import re
import subprocess
import sys
from pathlib import Path

import cloudpickle
import dask
import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.distributed import Client, LocalCluster

import fuse
from examples import standardize

ROOT = Path(__file__).parents[1]
X = np.random.default_rng(0).standard_normal((120, 50))


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 2, "memory_limit": "400MB"}
    with LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def shifted():
    """Local, so that it is sent by value; strict, so that a worker that ran it in NumPy would fail."""
    offset = 0.5
    return fuse.jit(lambda x: x * 2 - x.max(axis=-1, keepdims=True) + offset, strict=True)


def on_workers(x, chunks):
    """The array, in chunks that are made where they are used: those that Dask sends may be unaligned."""
    return da.from_array(x, chunks).map_blocks(np.copy)


def test_cloudpickle_sends_a_local_function_with_its_closure(shifted):
    expected = shifted(X)
    copy = cloudpickle.loads(cloudpickle.dumps(shifted))
    np.testing.assert_array_equal(copy(X), expected)
    assert copy.stats().kernel_calls == 1


def test_map_blocks(client, shifted):
    result = on_workers(X, (25, -1)).map_blocks(shifted)
    np.testing.assert_array_equal(result.compute(), shifted.__wrapped__(X), strict=True)


def test_map_blocks_on_threads(shifted):
    result = on_workers(X, (10, -1)).map_blocks(shifted, meta=X[:0]).compute(scheduler="threads", num_workers=4)
    np.testing.assert_array_equal(result, shifted.__wrapped__(X))
    assert (shifted.stats().kernel_calls, shifted.stats().traces) == (12, 1)


def test_map_overlap(client):
    def laplacian(u):
        return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u

    result = da.from_array(X, (60, 25)).map_overlap(fuse.jit(laplacian, strict=True), depth=1, boundary="periodic")
    np.testing.assert_array_equal(result.compute(), laplacian(X))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_apply_ufunc(client, shifted, is_lazy):
    data = xr.DataArray(on_workers(X, (-1, 25)) if is_lazy else X, {"time": np.arange(120)}, ("time", "place"))
    options = {"input_core_dims": [["time"]], "output_core_dims": [["time"]], "dask": "parallelized"}
    got, want = (xr.apply_ufunc(f, data, output_dtypes=[float], **options) for f in (shifted, shifted.__wrapped__))
    xr.testing.assert_identical(got.compute(), want.compute())


def test_dask_workers_use_one_thread_for_each_task(client):
    assert list(client.run(fuse.get_num_threads).values()) == [1, 1]


def test_the_example_standardises_more_data_than_the_workers_can_hold(client, tmp_path):
    workers = client.run(os.getpid)
    standardize.demonstrate(client, tmp_path, files=52, rows=62_500)
    paths = list(tmp_path.iterdir())
    assert sum(path.stat().st_size for path in paths) > 2 * 400e6
    assert client.run(os.getpid) == workers, "a worker was restarted for its memory"
    column = np.concatenate([np.load(path, "r")[:, 7] for path in paths], dtype=float)
    np.testing.assert_allclose([column.mean(), column.std()], [0, 1], atol=1e-6)
    for path in paths:
        path.unlink()


@pytest.mark.parametrize(
    ("wrap", "assert_same"),
    [
        (lambda x: pd.Series(x[:, 0], index=range(120, 0, -1), name="a"), pd.testing.assert_series_equal),
        (lambda x: pd.DataFrame(x).add_prefix("c"), pd.testing.assert_frame_equal),
        (lambda x: xr.DataArray(x, {"time": np.arange(120)}, ("time", "place")), xr.testing.assert_identical),
        (lambda x: xr.Dataset({"a": (("time", "place"), x)}), xr.testing.assert_identical),
        (lambda x: da.from_array(x, 40), lambda a, b: np.testing.assert_equal((type(a), a.name), (type(b), b.name))),
    ],
    ids=["Series", "DataFrame", "DataArray", "Dataset", "dask"],
)
def test_other_libraries_objects_keep_their_meaning(wrap, assert_same):
    def scores(x):
        # pandas and xarray skip the NaN, and pandas has another `ddof`, so NumPy's meaning would show.
        return np.tanh((x - x.mean()) / x.std())

    decorated, data = fuse.jit(scores), wrap(np.where(X > 2, np.nan, X))
    decorated(X)
    for _ in range(2):
        assert_same(decorated(data), scores(data))


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib(shifted, backend):
    def task(x):
        return shifted(x), fuse.get_num_threads()

    results, threads = zip(*joblib.Parallel(2, backend=backend)(map(joblib.delayed(task), np.split(X, 4))))
    np.testing.assert_array_equal(np.concatenate(results), shifted.__wrapped__(X))
    assert set(threads) == {max(joblib.cpu_count() // 2, 1) if backend == "loky" else fuse.get_num_threads()}


SCRIPT = """
import multiprocessing, os, sys
import numpy as np, fuse

os.sched_getaffinity = lambda pid: range(8)

@fuse.jit(strict=True)
def double(x):
    return x * 2

double(np.ones(3))

if __name__ == "__main__":
    fuse.set_num_threads(4)
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print(np.sum(pool.map(double, [np.ones(3)] * 4)), pool.apply(fuse.get_num_threads), fuse.get_num_threads())
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_workers_run_a_function_of_the_script_on_one_thread_each(method, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, tmp_path / "script.py", method]
    done = subprocess.run(command, env={**environment, "PYTHONPATH": str(ROOT)}, capture_output=True, timeout=120)
    assert (done.stdout, done.stderr) == (b"24.0 1 4\n", b"")


def test_the_code_in_the_manual_runs_kernels():
    names = {}
    with dask.config.set(scheduler="threads"):
        for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL):
            exec(block, names)
    assert names["softmax"].stats().kernel_calls >= 8 and names["smooth"].stats().kernel_calls >= 4
