"""Workloads unlike the reference ones in shape and size, which show whether the speed carries over to other code."""

import functools
import math

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import normal, rows

WORKLOADS = {}
workload = functools.partial(workloads.workload, suite=WORKLOADS)


@workload(lambda rng, n: (normal(rng, max(1, n // 4800), 48, 10, 10), normal(rng, 48), normal(rng, 48)))
def group_norm(x, gamma, beta, groups=6):
    n, c, h, w = x.shape
    g = x.reshape(n, groups, c // groups, h, w)
    g = (g - g.mean(axis=(2, 3, 4), keepdims=True)) / np.sqrt(g.var(axis=(2, 3, 4), keepdims=True) + 1e-5)
    return g.reshape(n, c, h, w) * gamma.reshape(1, c, 1, 1) + beta.reshape(1, c, 1, 1)


@workload(lambda rng, n: (normal(rng, 37, n // 50),))
def log_softmax_columns(x):
    shifted = x - x.max(axis=0)
    return shifted - np.log(np.exp(shifted).sum(axis=0))


@workload(lambda rng, n: (normal(rng, side := round(math.cbrt(n / 3)), side + 2, side + 5, dtype=np.float64),))
def laplacian_3d(u, h=0.5):
    p = np.pad(u, 1)
    along_x = p[2:, 1:-1, 1:-1] + p[:-2, 1:-1, 1:-1]
    along_y = p[1:-1, 2:, 1:-1] + p[1:-1, :-2, 1:-1]
    along_z = p[1:-1, 1:-1, 2:] + p[1:-1, 1:-1, :-2]
    return (along_x + along_y + along_z - 6 * u) / h**2


@workload(lambda rng, n: (normal(rng, height := math.isqrt(n // 7), height * 16 // 9, 3),))
def blur_rgb(image):
    taps = [1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16]
    h, w, _ = image.shape
    across = sum(tap * image[:, k : w - 4 + k] for k, tap in enumerate(taps))
    return sum(tap * across[k : h - 4 + k] for k, tap in enumerate(taps))


@workload(lambda rng, n: (normal(rng, n // 13, 3, 3), normal(rng, n // 13, 3), normal(rng, 3)))
def rigid_transforms(rotations, points, shift):
    return np.einsum("nij,nj->ni", rotations, points) + shift


@workload(lambda rng, n: tuple(normal(rng, n // 11, 3) for _ in range(3)))
def triangle_normals(a, b, c):
    normals = np.cross(b - a, c - a)
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


@workload(lambda rng, n: (normal(rng, math.isqrt(n), 24), normal(rng, math.isqrt(n) // 2 + 1, 24)))
def pairwise_distances(a, b):
    squared = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    return np.sqrt(np.maximum(squared, 0))


@workload(
    lambda rng, n: (
        rng.integers(0, 5000, (max(1, n // 5000), 19)),
        normal(rng, 5000, 200),
        normal(rng, 19, 200),
        normal(rng, 200),
    )
)
def embedding_layer_norm(tokens, table, positions, gamma):
    x = table[tokens] + positions
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * gamma


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


@workload(
    lambda rng, n: (
        *(normal(rng, max(1, n // 1500), width) for width in (40, 96, 96)),
        normal(rng, 40, 384) / 6,
        normal(rng, 96, 384) / 10,
        normal(rng, 384),
    )
)
def lstm_cell(x, h, c, w, u, bias):
    i, f, g, o = np.split(x @ w + h @ u + bias, 4, axis=1)
    c = _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
    return _sigmoid(o) * np.tanh(c), c


@workload(lambda rng, n: (rows(rng, n * 2 // 3, 331),))
def standardize_all(x):
    return np.clip((x - x.mean()) / x.std(), -3, 3)


@workload(lambda rng, n: (normal(rng, n // 3, dtype=np.float64),))
def moving_average(x, window=20):
    total = np.cumsum(x)
    return (total[window:] - total[:-window]) / window


@workload(lambda rng, n: tuple(normal(rng, *shape, dtype=np.float64) for shape in [(n // 90, 57), (57,), (n // 90,)]))
def regression_gradient(X, w, y):
    return X.T @ (X @ w - y) / len(y) + 0.01 * w


@workload(lambda rng, n: (normal(rng, max(1, n // 5000), 26, 26, 6), normal(rng, 6)))
def relu_max_pool(x, bias):
    n, h, w, c = x.shape
    return np.maximum(x + bias, 0).reshape(n, h // 2, 2, w // 2, 2, c).max(axis=(2, 4))
