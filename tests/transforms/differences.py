"""Checks a gradient against central differences of the plain NumPy function."""

import numpy as np

import fuse

STEP = 1e-6


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def slope(f, args, directions, step=STEP):
    up, down = (f(*(np.asarray(a + sign * step * d) for a, d in zip(args, directions))) for sign in (1, -1))
    return (up - down) / (2 * step)


def scalar(f):
    """The function's result, summed with uneven weights."""

    def weighted(*args):
        y = np.asarray(f(*args))
        return (y * np.cos(np.arange(y.size) + 1.0).reshape(y.shape)).sum()

    return weighted


def check_gradient(f, *args, is_compiled=True, differentiated=None):
    differentiated = differentiated or fuse.value_and_grad(f, range(len(args)))
    before = [np.copy(a) for a in args]
    value, gradients = differentiated(*args)
    assert all(map(np.array_equal, args, before))
    assert bool(differentiated.last_variant and differentiated.last_variant.note.target) == is_compiled
    np.testing.assert_allclose(value, f(*before), rtol=1e-10, atol=1e-12)
    assert [np.shape(g) for g in gradients] == [np.shape(a) for a in args]
    for seed in (1, 2):
        directions = [normal(*np.shape(a), seed=seed + 10 * k) for k, a in enumerate(args)]
        ours = sum(np.sum(g * d) for g, d in zip(gradients, directions))
        np.testing.assert_allclose(ours, slope(f, args, directions), rtol=1e-6, atol=1e-7)
    return differentiated
