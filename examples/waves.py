"""A wave passes through two slits: the whole time loop is one call, and the result is saved as a picture."""

import argparse
import time

import numpy as np
from matplotlib.figure import Figure

import fuse

COURANT = 0.5
"""Cells that a wave travels in a step."""


@fuse.jit(strict=True)
def simulate(is_open, wavelength, steps):
    """The height of the water, which is shaken along the left edge and held still wherever there is a wall."""
    before, now = np.zeros(is_open.shape, np.float32), np.zeros(is_open.shape, np.float32)
    for step in range(steps):
        inner = now[1:-1, 1:-1]
        curvature = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:] - 4 * inner
        before[1:-1, 1:-1] = (2 * inner - before[1:-1, 1:-1] + COURANT**2 * curvature) * is_open[1:-1, 1:-1]
        before[:, 0] = np.sin(2 * np.pi * COURANT * step / wavelength)
        before, now = now, before
    return now


def double_slit(size):
    is_open = np.ones((size, size), bool)
    from_middle = np.abs(np.arange(size) - (size - 1) / 2)
    is_open[np.abs(from_middle - size / 14) > size / 60, size // 6 : size // 6 + 3] = False
    return is_open


def plot(height, is_open, path):
    figure = Figure(figsize=(6.5, 5.5), layout="constrained")
    axes = figure.subplots()
    axes.set(title="A wave through two slits", facecolor="black", xticks=[], yticks=[])
    image = axes.imshow(np.ma.array(height, mask=~is_open), cmap="RdBu_r", vmin=-0.8, vmax=0.8)
    figure.colorbar(image, label="height", extend="both")
    figure.savefig(path, dpi=130)


def timed(function, *args):
    began = time.perf_counter()
    return function(*args), time.perf_counter() - began


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=600, help="cells along a side")
    parser.add_argument("--output", default="waves.png")
    options = parser.parse_args(argv)
    is_open = double_slit(options.size)
    args = is_open, options.size / 24, int(0.98 * options.size / COURANT)

    (_, first), (height, fused) = timed(simulate, *args), timed(simulate, *args)
    expected, eager = timed(simulate.__wrapped__, *args)
    print(f"{args[-1]} steps: NumPy {eager:.3f} s, fused {fused:.3f} s ({first:.3f} s with compiling)")
    print(f"largest difference from NumPy: {np.abs(height - expected).max():.1e}")
    plot(height, is_open, options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
