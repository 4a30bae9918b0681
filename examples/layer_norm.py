"""Layer norm in plain NumPy as one kernel: prints the plan, the error against NumPy and the speed-up."""

import timeit

import numpy as np

import fuse


@fuse.jit
def layer_norm(x, gamma, beta, eps=1e-5):
    mean = x.mean(axis=-1, keepdims=True)
    centered = x - mean
    rstd = 1.0 / np.sqrt((centered * centered).mean(axis=-1, keepdims=True) + eps)
    return centered * rstd * gamma + beta, mean, rstd


def microseconds(function, args):
    return min(timeit.repeat(lambda: function(*args), number=20, repeat=10)) / 20 * 1e6


def main():
    rng = np.random.default_rng(0)
    args = [rng.standard_normal(shape, dtype=np.float32) for shape in [(512, 768), 768, 768]]
    eager = layer_norm.__wrapped__

    error = max(np.abs(ours - theirs).max() for ours, theirs in zip(layer_norm(*args), eager(*args)))
    print(layer_norm.explain())
    print(f"\nlargest difference from NumPy: {error:.1e}")

    before, after = microseconds(eager, args), microseconds(layer_norm, args)
    print(f"NumPy {before:.0f} µs, fused {after:.0f} µs: {before / after:.1f}x faster")


if __name__ == "__main__":
    main()
