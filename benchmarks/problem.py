"""A workload at one size, with the same arguments in every process."""

from typing import NamedTuple

import numpy as np

from benchmarks.engines import Array, Function
from benchmarks.workloads import SIZES, WORKLOADS


class Problem(NamedTuple):
    workload: str
    size: str

    def build(self) -> tuple[Function, tuple[Array, ...]]:
        function, make_args = WORKLOADS[self.workload]
        return function, make_args(np.random.default_rng(0), SIZES[self.size])
