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


@workload(lambda rng, n: (rows(rng, n // 2, 640), rows(rng, n // 2, 640)))
def distillation_loss(student, teacher, temperature=2.0):
    def log_softmax(x):
        x = x / temperature
        x = x - x.max(axis=1, keepdims=True)
        return x - np.log(np.exp(x).sum(axis=1, keepdims=True))

    target = log_softmax(teacher)
    return (np.exp(target) * (target - log_softmax(student))).sum(axis=1).mean()


@workload(lambda rng, n: (rows(rng, n // 2, 384), rows(rng, n // 2, 384), normal(rng, 384)))
def rms_norm_backward(dy, x, weight):
    scale = 1 / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6)
    g = dy * weight
    return scale * (g - x * scale**2 * (g * x).mean(axis=-1, keepdims=True)), (dy * x * scale).sum(axis=0)


@workload(lambda rng, n: tuple(normal(rng, 6, math.isqrt(n // 8), 48) for _ in range(3)))
def windowed_attention(q, k, v, window=32):
    position = np.arange(q.shape[1])
    is_near = np.abs(position[:, None] - position) <= window
    scores = np.where(is_near, q @ k.transpose(0, 2, 1) * 0.144, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights @ v / weights.sum(axis=-1, keepdims=True)


@workload(lambda rng, n: tuple(normal(rng, n // 3) for _ in range(3)))
def lion_step(param, grad, momentum, lr=1e-4):
    return param - lr * (np.sign(0.9 * momentum + 0.1 * grad) + 0.1 * param), 0.99 * momentum + 0.01 * grad


@workload(lambda rng, n: (rng.integers(0, 256, (side := math.isqrt(n // 4), side + 9, 3), dtype=np.uint8),))
def rgb_to_ycbcr(image):
    r, g, b = (image[..., k].astype(np.float32) for k in range(3))
    y = 0.299 * r + 0.587 * g + 0.114 * b
    return np.stack([y, 128 + 0.564 * (b - y), 128 + 0.713 * (r - y)], axis=-1)


@workload(lambda rng, n: tuple(workloads.square(rng, n // 3) for _ in range(3)))
def acoustic_wave(now, before, speed):
    def second(a, b, c, d, e):
        return (-a + 16 * b - 30 * c + 16 * d - e) / 12

    n = len(now) - 4
    down = second(*(now[k : n + k, 2:-2] for k in range(5)))
    across = second(*(now[2:-2, k : n + k] for k in range(5)))
    return 2 * now[2:-2, 2:-2] - before[2:-2, 2:-2] + speed[2:-2, 2:-2] ** 2 * (down + across)


@workload(lambda rng, n: (rng.uniform(250, 310, n // 4), rng.uniform(5e4, 1e5, n // 4), rng.uniform(0.1, 1, n // 4)))
def moist_air(temperature, pressure, humidity):
    vapour = humidity * 611.2 * np.exp(17.67 * (temperature - 273.15) / (temperature - 29.65))
    return temperature * (1e5 / pressure) ** 0.286, 0.622 * vapour / (pressure - vapour)


@workload(lambda rng, n: (normal(rng, n // 150, 3), normal(rng, 50, 3), rng.random(50, np.float32)))
def spheres_distance(points, centres, radii):
    return (np.linalg.norm(points[:, None] - centres, axis=-1) - radii).min(axis=1)


@workload(lambda rng, n: (normal(rng, n // 180, 90, dtype=np.float64), normal(rng, n // 180, dtype=np.float64)))
def feature_correlations(X, y):
    X, y = X - X.mean(axis=0), y - y.mean()
    return (X * y[:, None]).sum(axis=0) / np.sqrt((X * X).sum(axis=0) * (y * y).sum())


@workload(lambda rng, n: (normal(rng, n // 720, 360, dtype=np.float64) / 200,))
def bond_prices(shocks, rate=0.03):
    return np.exp(-np.cumsum(rate + shocks, axis=1) / 12).sum(axis=1)


@workload(lambda rng, n: tuple(normal(rng, n // 12, 3, dtype=np.float64) for _ in range(3)))
def boris_push(velocity, electric, magnetic, dt=0.01):
    v, t = velocity + dt / 2 * electric, dt / 2 * magnetic
    s = 2 * t / (1 + (t * t).sum(axis=1, keepdims=True))
    return v + np.cross(v + np.cross(v, t), s) + dt / 2 * electric


@workload(lambda rng, n: (rows(rng, n, 896),))
def block_quantize(weights):
    blocks = weights.reshape(len(weights), -1, 32)
    scales = np.abs(blocks).max(axis=-1, keepdims=True) / 7
    return np.rint(blocks / scales) * scales, scales


@workload(lambda rng, n: (normal(rng, max(1, n // 16000), 40, 200, 2), rng.random((40, 1), np.float32)))
def log_spectrogram(bins, gains):
    decibels = 10 * np.log10((bins**2).sum(axis=-1) * gains + 1e-10)
    return np.maximum(decibels, decibels.max(axis=(1, 2), keepdims=True) - 80)
