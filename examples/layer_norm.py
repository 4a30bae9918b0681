"""Layer norm and its gradients in plain NumPy, one kernel each: prints the plans, the errors and the speed-ups."""

import timeit

import numpy as np

import fuse


@fuse.jit
def layer_norm(x, gamma, beta, eps=1e-5):
    mean = x.mean(axis=-1, keepdims=True)
    centered = x - mean
    rstd = 1.0 / np.sqrt((centered * centered).mean(axis=-1, keepdims=True) + eps)
    return centered * rstd * gamma + beta, mean, rstd


@fuse.jit
def layer_norm_backward(dy, x, gamma, mean, rstd):
    """The gradients for `x`, `gamma` and `beta`, from that for the output and the forward pass's statistics."""
    normed, scaled = (x - mean) * rstd, dy * gamma
    along = (scaled * normed).mean(axis=-1, keepdims=True)
    dx = (scaled - scaled.mean(axis=-1, keepdims=True) - normed * along) * rstd
    return dx, (dy * normed).sum(axis=0), dy.sum(axis=0)


def microseconds(function, args):
    return min(timeit.repeat(lambda: function(*args), number=20, repeat=10)) / 20 * 1e6


def report(fused, *args):
    eager, results = fused.__wrapped__, fused(*args)
    error = max(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in zip(results, eager(*args)))
    print(fused.explain())
    print(f"\nlargest difference from NumPy, relative to the largest value: {error:.1e}")
    before, after = microseconds(eager, args), microseconds(fused, args)
    print(f"NumPy {before:.0f} µs, fused {after:.0f} µs: {before / after:.1f}x faster\n")
    return results


def main(rows=512, width=768):
    rng = np.random.default_rng(0)
    x, dy = rng.standard_normal((2, rows, width), dtype=np.float32)
    gamma, beta = rng.standard_normal((2, width), dtype=np.float32)
    _, mean, rstd = report(layer_norm, x, gamma, beta)
    report(layer_norm_backward, dy, x, gamma, mean, rstd)


if __name__ == "__main__":
    main()
