"""Standardises the columns of a data set that is larger than the memory of the Dask workers that do it."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from dask.distributed import Client, LocalCluster

import fuse

COLUMNS = 64


@fuse.jit(strict=True)
def moments(block):
    return block.mean(axis=0, dtype=np.float64), block.var(axis=0, dtype=np.float64)


@fuse.jit(strict=True)
def rescale(block, mean, deviation):
    return ((block - mean) / deviation).astype(block.dtype)


def write_block(path, rows):
    """Make up readings that drift from one file to the next, so that no file tells the whole story."""
    number, scales = int(path.stem), np.arange(1, COLUMNS + 1, dtype=np.float32)
    np.save(path, np.random.default_rng(number).random((rows, COLUMNS), np.float32) * scales + number)


def statistics(client, paths):
    """The mean and standard deviation of each column, over files of equal length."""
    per_file = client.gather(client.map(lambda path: moments(np.load(path)), paths, pure=False))
    means, variances = np.stack(per_file, axis=1)
    return means.mean(axis=0), np.sqrt(variances.mean(axis=0) + means.var(axis=0))


def standardize(client, paths):
    """Rewrite the files in two passes, in which a worker holds one of them at a time."""
    mean, deviation = statistics(client, paths)

    def rewrite(path):
        # Arrays that Dask has sent may be unaligned, which kernels do not take; their copies never are.
        np.save(path, rescale(np.load(path), mean.copy(), deviation.copy()))

    client.gather(client.map(rewrite, paths))


def demonstrate(client, folder, files, rows):
    paths = [folder / f"{number}.npy" for number in range(files)]
    client.gather(client.map(write_block, paths, rows=rows))
    memory = sum(worker["memory_limit"] for worker in client.scheduler_info()["workers"].values())
    print(f"{sum(path.stat().st_size for path in paths) / 1e6:.0f} MB of data, {memory / 1e6:.0f} MB for all workers")
    standardize(client, paths)
    mean, deviation = statistics(client, paths)
    print(f"means are now within {abs(mean).max():.0e} of 0, and deviations within {abs(deviation - 1).max():.0e} of 1")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=120, help="of 16 MB each, in a temporary folder")
    files = parser.parse_args().files
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="500MB", dashboard_address=None)
    with cluster, Client(cluster) as client, tempfile.TemporaryDirectory() as folder:
        demonstrate(client, Path(folder), files, rows=62_500)


if __name__ == "__main__":
    main()
