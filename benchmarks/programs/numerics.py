"""Iterative solvers, fractals and filters."""

import logging

import numpy as np
from scipy import signal, sparse

from benchmarks.programs.program import Program, sized

log = logging.getLogger(__name__)


def _screened_poisson(u, k):
    out = (4 + k) * u
    out[1:] -= u[:-1]
    out[:-1] -= u[1:]
    out[:, 1:] -= u[:, :-1]
    out[:, :-1] -= u[:, 1:]
    return out


def conjugate_gradients(b, k, tol=1e-9, max_iter=1000):
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rs = np.vdot(r, r)
    for i in range(max_iter):
        ap = _screened_poisson(p, k)
        alpha = rs / np.vdot(p, ap)
        x += alpha * p
        r -= alpha * ap
        rs_new = np.vdot(r, r)
        if np.sqrt(rs_new) < tol:
            log.debug("converged after %d iterations", i + 1)
            return x
        p = r + (rs_new / rs) * p
        rs = rs_new
    raise RuntimeError(f"no convergence in {max_iter} iterations")


def make_conjugate_gradients(seed, scale=1.0):
    n = sized(110, scale, 2)
    return np.random.default_rng(seed).normal(size=(n, n)), 0.05


def mandelbrot(xmin, xmax, ymin, ymax, width, height, max_iter=40):
    c = np.linspace(xmin, xmax, width)[None, :] + 1j * np.linspace(ymin, ymax, height)[:, None]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=int)
    for _ in range(max_iter):
        inside = np.abs(z) <= 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts[inside] += 1
    return counts


def make_mandelbrot(seed, scale=1.0):
    shift = np.random.default_rng(seed).uniform(-0.05, 0.05)
    return -2.1 + shift, 0.7 + shift, -1.2, 1.2, sized(240, scale, 2), sized(200, scale, 2)


def pagerank(sources, targets, damping=0.85, tol=1e-12):
    nodes, index = np.unique(np.concatenate([sources, targets]), return_inverse=True)
    src, dst = np.split(index, 2)
    n = len(nodes)
    degree = np.bincount(src, minlength=n)
    dangling = np.nonzero(degree == 0)[0]
    links = sparse.csr_array((1 / degree[src], (dst, src)), shape=(n, n))
    rank, change = np.full(n, 1 / n), np.inf
    while change > tol:
        new = damping * (links @ rank + rank[dangling].sum() / n) + (1 - damping) / n
        change = np.abs(new - rank).sum()
        rank = new
    return nodes, rank


def make_pagerank(seed, scale=1.0):
    rng, n = np.random.default_rng(seed), sized(15000, scale)
    return rng.integers(0, n, 4 * n), (n * rng.random(4 * n) ** 2).astype(np.int64)


def kalman_filter(measurements, dt, process_noise=0.1, sensor_noise=0.5):
    F = np.eye(4)
    F[0, 2] = F[1, 3] = dt
    H, Q, R = np.eye(2, 4), process_noise * dt * np.eye(4), sensor_noise**2 * np.eye(2)
    x, P = np.zeros(4), 10 * np.eye(4)
    track = []
    for z in measurements:
        x = F @ x
        P = F @ P @ F.T + Q
        if not np.isnan(z).any():
            K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
            x = x + K @ (z - H @ x)
            P = (np.eye(4) - K @ H) @ P
        track.append(x)
    return np.array(track), P


def make_kalman_filter(seed, scale=1.0):
    rng, n = np.random.default_rng(seed), sized(500, scale)
    z = np.cumsum(rng.normal(0.1, 0.1, (n, 2)), axis=0) + rng.normal(0, 0.5, (n, 2))
    z[rng.random(n) < 0.05] = np.nan
    return z, 0.1


def band_powers(eeg, fs, segment=256):
    if eeg.ndim != 2:
        raise ValueError(f"expected (channels, samples), got {eeg.shape}")
    eeg = eeg - eeg.mean(axis=0)
    eeg = signal.sosfiltfilt(signal.butter(4, [1, 45], "bandpass", fs=fs, output="sos"), eeg)
    frames = np.lib.stride_tricks.sliding_window_view(eeg, segment, axis=1)[:, :: segment // 2]
    psd = (np.abs(np.fft.rfft(frames * np.hanning(segment))) ** 2).mean(axis=1)
    freqs = np.fft.rfftfreq(segment, 1 / fs)
    bands = {"delta": (1, 4), "theta": (4, 8), "alpha": (8, 13), "beta": (13, 30)}
    total = psd.sum(axis=1)
    return {name: psd[:, (freqs >= lo) & (freqs < hi)].sum(axis=1) / total for name, (lo, hi) in bands.items()}


def make_band_powers(seed, scale=1.0):
    return np.random.default_rng(seed).normal(size=(16, sized(16000, scale, least=300))), 250.0


PROGRAMS = {
    "conjugate_gradients": Program(conjugate_gradients, make_conjugate_gradients, 1e-8),
    "mandelbrot": Program(mandelbrot, make_mandelbrot, 0.0),
    "pagerank": Program(pagerank, make_pagerank, 1e-9),
    "kalman_filter": Program(kalman_filter, make_kalman_filter, 1e-10),
    "band_powers": Program(band_powers, make_band_powers, 1e-9),
}
