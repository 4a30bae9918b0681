"""The gradients of random NumPy programs, as machine code, have the slopes that finite differences give."""

import random
import warnings

import numpy as np

import fuse
from tests.programs.generator import generate, run
from tests.transforms.differences import normal, slope


def is_double(value):
    return isinstance(value, (np.ndarray, np.float64)) and value.dtype == np.float64


def loss_of(f, args, places):
    """A weighted sum of the program's float64 results and of what it leaves in its float64 arguments."""

    def loss(*moved):
        given = [a.copy() if isinstance(a, np.ndarray) else a for a in args]
        for place, value in zip(places, moved):
            given[place] = value.copy()
        result, total = f(*given), 0.0
        for part in [*(result if isinstance(result, (tuple, list)) else [result]), *given]:
            if is_double(part):
                total = total + (part * np.cos(np.arange(part.size)).reshape(part.shape)).sum()
        return total

    return loss


def is_checked(seed):
    """False for a program that has no slope to compare with, or that fuse says it cannot differentiate."""
    program = generate(random.Random(seed))
    narrow = ("float32", "float16", "f4", "f2", "complex", "c8", "c16", "1j")
    if program.raises or any(word in program.function + program.calls[0] for word in narrow):
        return False
    scope = run(program.calls[0], run(program.function))
    args = list(scope["args"])
    places = [k for k, a in enumerate(args) if is_double(a) and 0 < a.size < 5000 and (abs(a) < 1e3).all()]
    point = [np.asarray(args[k] + normal(*args[k].shape, seed=k) / 8) for k in places]
    loss, directions = loss_of(scope["f"], args, places), [normal(*a.shape, seed=9 + k) for k, a in enumerate(point)]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            coarse, fine = (slope(loss, point, directions, step) for step in (1e-5, 1e-6))
        except (ValueError, IndexError, OverflowError):
            return False  # The program was made for other values.
        if not places or not abs(loss(*point)) < 1e6 or not np.isclose(coarse, fine, 1e-6, 1e-6):
            return False
    try:
        gradients = fuse.grad(loss, range(len(point)))(*point)
    except fuse.TransformError:
        return False
    ours = sum(np.sum(g * d) for g, d in zip(gradients, directions))
    np.testing.assert_allclose(ours, fine, 1e-5, 1e-5, err_msg=f"seed {seed}\n{program}")
    return True


def test_seeded_programs_have_the_slopes_of_differences(seeds):
    tried = seeds(1200)
    assert sum(map(is_checked, tried)) >= len(tried) // 16, "too few of the programs have a slope to compare"
