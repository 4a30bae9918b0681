"""Any strides, alignment and memory order give NumPy's answer."""

import numpy as np
import pytest

from tests.differential import check, grid


def test_same_shape_with_different_strides(jit):
    def make(i):
        b = grid(i, (18, 18))
        return ([b[:9, :9].copy(), b[:9, :9].copy("F"), b[::2, ::2], b[:9, 3:12], b[9:, 9:].T][i],)

    check(jit, lambda x: (x * 2 + 1, (x * x).sum(0)), make, calls=5)


def test_negative_strides(jit):
    def make(i):
        b = grid(i, (13, 21, 2))[..., 0]
        return ([b, b[::-1], b[:, ::-1], b[::-1, ::-1]][i],)

    check(jit, lambda x: (x - 0.25, x[::-1] * x, np.flip(x + 1, 1)[:, ::-3], x.argmax(1)), make, calls=4)


def test_length_one_axes_broadcast_after_a_full_call(jit):
    shapes = [((4, 10), (4, 10)), ((4, 1), (1, 10)), ((1, 10), (4, 10)), ((2, 1, 10), (4, 1)), ((1, 1), (0, 10))]

    def make(i):
        return grid(i, shapes[i][0]), grid(i + 9, shapes[i][1])

    check(jit, lambda a, b: (a * b + a, (a + b).sum(-2)), make, calls=5)


def test_stores_stop_at_the_end_of_the_view(jit):
    sizes = [0, 1, 5, 15, 17, 63, 65, 1025]

    def f(x, out):
        out[...] = x * 2 + 1

    def make(i):
        return grid(i, sizes[i], "f4"), np.full(sizes[i] + 40, 99, "f4")[3 : 3 + sizes[i]]

    check(jit, f, make, calls=len(sizes))


@pytest.mark.partly_numpy
def test_unaligned_and_byte_swapped_inputs(jit):
    def make(i):
        x = grid(i)
        packed = np.zeros(37, [("tag", "u1"), ("value", "f8")])
        packed["value"] = x
        shifted = np.zeros(x.nbytes + 1, "u1")[1:].view("f8")
        shifted[:] = x
        return ([x, x.astype(x.dtype.newbyteorder()), packed["value"], shifted][i],)

    check(jit, lambda x: (x * 3 - 1, x.max()), make, calls=4)


def test_memory_order_of_intermediates_is_observable(jit):
    def f(x):
        y = x * 2
        y.reshape(-1)[0] = 99  # a view for C order, a copy for Fortran order
        return y, (x + 1).ravel("K"), x.T.reshape(5, 7) + 0, x.reshape(5, 7, order="F") + 0

    check(jit, f, lambda i: (grid(i, (7, 5)).copy("CFCF"[i]),), calls=4)
