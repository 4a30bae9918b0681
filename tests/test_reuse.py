"""Code is compiled once for all sizes and values, and freed with its function."""

import gc

import numpy as np

import fuse
from benchmarks.workloads import layer_norm
from fuse.runtime import loader
from tests.differential import grid, noise, same


def test_five_hundred_lengths_take_at_most_three_traces():
    f, gamma = fuse.jit(layer_norm, strict=True), noise(0, 6)
    for rows in np.unique(np.geomspace(9, 300_000, 580).astype(int)).tolist():
        x = np.broadcast_to(gamma, (rows, 6)).copy()
        same(f(x, gamma, gamma, 1 / rows)[0][-1], layer_norm(x[-1], gamma, gamma, 1 / rows)[0], atol=1e-14)
    assert f.stats().calls >= 500
    assert f.stats().traces == 3


def test_length_far_beyond_the_plan_gets_tiles_of_its_own():
    f = fuse.jit(lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True), strict=True)
    for length in (20, 30, 1_000_000):
        f(np.zeros((3, length)))
    assert len(f.explain().kernels) == 2


def test_changing_offset_and_step_count_become_run_time_values():
    def decode(cache, x, position, step):
        cache[position : position + 2] = x * step
        return cache[: position + 2].sum(0)

    f, ours, theirs = fuse.jit(decode, strict=True), np.zeros((90, 5)), np.zeros((90, 5))
    for position in range(1, 80):
        same(
            f(ours, grid(position, (2, 5)), position, 7 * position),
            decode(theirs, grid(position, (2, 5)), position, 7 * position),
        )
    assert f.stats().traces == 2


def test_code_of_discarded_functions_is_freed():
    def loaded_after(count):
        for k in range(count):
            f = fuse.jit(eval(f"lambda x: x + {k}.125 + {count}", {}), strict=True)
            f(grid(0))
        held = len(loader._loaded)
        del f
        gc.collect()
        return held, len(loader._loaded)

    _, before = loaded_after(1)
    held, after = loaded_after(20)
    assert held > before == after
