"""Times `value_and_grad` on fuse and JAX, and the derived layer-norm gradient against the hand-written one."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import fuse
from benchmarks import harness, machine, report, workloads
from benchmarks.engines import ENGINES, Array, Function, _copy_of_module, outputs
from benchmarks.options import add_conditions, positive
from benchmarks.problem import Problem
from benchmarks.process import Conditions

DIFFERENTIATED = ("layer_norm", "softmax", "cross_entropy", "bias_gelu", "mlp_block")


def _loss(workload: Function, weights: Array, *args: Array) -> Any:
    """The workload's first result, summed with weights so that no derivative is trivial."""
    result = workload(*args)
    return ((result[0] if isinstance(result, tuple) else result) * weights).sum()


def _weighted(name: str, argnums: tuple[int, ...]) -> Function:
    ours = fuse.value_and_grad(partial(_loss, getattr(workloads, name)), argnums)

    def flat(*args: Array) -> tuple[Any, ...]:
        # JAX's engine runs a copy of this module whose `np` is its own.
        value, gradients = (ours if np.__name__ == "numpy" else _in_jax(name, argnums))(*args)
        return value, *gradients

    flat.__name__ = name
    return flat


def _in_jax(name: str, argnums: tuple[int, ...]) -> Any:
    import jax

    return jax.value_and_grad(partial(_loss, getattr(_copy_of_module(workloads.__name__, np), name)), argnums)


layer_norm = _weighted("layer_norm", (1, 2, 3))
softmax = _weighted("softmax", (1,))
cross_entropy = _weighted("cross_entropy", (1,))
bias_gelu = _weighted("bias_gelu", (1, 2))
mlp_block = _weighted("mlp_block", (1, 2, 3, 4))
_layer_norm_gradient = fuse.grad(partial(_loss, workloads.layer_norm), (1, 2, 3))


def derived_backward(dy: Array, x: Array, gamma: Array) -> Any:
    """What `layer_norm_backward` computes. No gradient depends on beta, so gamma stands in for it."""
    return _layer_norm_gradient(dy, x, gamma, gamma)


class Gradient(Problem):
    def build(self, scale: float = 1) -> tuple[Function, tuple[Array, ...]]:
        if self.workload == derived_backward.__name__:
            return derived_backward, Problem("layer_norm_backward", self.size).build(scale)[1]
        function, args = super().build(scale)
        result = np.asarray(outputs(function(*args))[0])
        weights = np.asarray(np.random.default_rng(1).standard_normal(result.shape), result.dtype)
        return globals()[self.workload], (weights, *args)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gradients", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=DIFFERENTIATED, default=DIFFERENTIATED)
    parser.add_argument("--size", choices=workloads.SIZES, default="medium")
    parser.add_argument("--rounds", type=positive, default=3, metavar="N", help="the best one counts")
    add_conditions(parser)
    options = parser.parse_args(argv)
    conditions = Conditions(options.allocator, options.threads)
    engines = [name for name in ("fuse", "jax") if ENGINES[name].is_installed()]

    problems = [Gradient(name, options.size) for name in options.workloads]
    results = harness.run(problems, engines, options.rounds, conditions)
    print(report.to_markdown(results, machine.describe(engines, options.rounds, conditions)))

    pair = [Gradient(derived_backward.__name__, options.size), Problem("layer_norm_backward", options.size)]
    turns = [harness.run(pair, ["fuse"], 1, conditions) for _ in range(options.rounds)]
    if failures := [row["fuse"].reason for turn in turns for row in turn.values() if row["fuse"].status != "ok"]:
        raise SystemExit(f"the layer-norm gradient could not be timed: {failures[0]}")
    derived, written = (min(turn[problem]["fuse"].rounds[0] for turn in turns) * 1e6 for problem in pair)
    times = f"{report.figure(derived)} µs derived, {report.figure(written)} µs hand-written"
    print(f"- Gradient of layer_norm: {times}, a ratio of {derived / written:.2f}")


if __name__ == "__main__":
    # The engines' processes find a problem's class by the name of its module.
    from benchmarks import gradients

    gradients.main()
