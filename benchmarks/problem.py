"""A workload at one size, with the same arguments in every process."""

from typing import NamedTuple

import numpy as np

from benchmarks import further_workloads, workloads
from benchmarks.engines import Array, Function
from benchmarks.workloads import SIZES

SUITES = {"reference": workloads.WORKLOADS, "further": further_workloads.WORKLOADS}
WORKLOADS = {name: workload for suite in SUITES.values() for name, workload in suite.items()}


class Problem(NamedTuple):
    workload: str
    size: str

    def build(self, scale: float = 1) -> tuple[Function, tuple[Array, ...]]:
        function, make_args = WORKLOADS[self.workload]
        return function, make_args(np.random.default_rng(0), int(SIZES[self.size] * scale))
