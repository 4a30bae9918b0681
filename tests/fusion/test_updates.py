"""A kernel's tiles never read what another tile has yet to store."""

import numpy as np
import pytest

import fuse
from fuse.ir.target import current_target
from tests.differential import check, grid
from tests.random_graphs import cramped


@pytest.fixture
def jit(monkeypatch):
    monkeypatch.setattr("fuse.compiler.current_target", lambda: cramped(current_target()))
    return fuse.jit(strict=True)


@pytest.mark.parametrize("shape", [(110, 3), (3, 110), (40, 40)])
def test_store_to_a_diagonal_does_not_tie_rows_to_columns(jit, shape):
    def f(x):
        y = x * 2
        np.fill_diagonal(y, 7)
        return y.T + 1, y.sum(0)

    check(jit, f, lambda i: (grid(i, shape),), calls=1, ulp=0)


def test_reader_of_a_partly_updated_large_array_sees_the_rest_of_it(jit):
    def f(x):
        x[:, :5] = np.sqrt(abs(x[:, :5])) // 1
        return x.sum(1)

    check(jit, f, lambda i: (grid(i, (200, 12)),), calls=1, ulp=0)
