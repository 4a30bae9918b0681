"""Each rule gives the slope that finite differences give, and at kinks what JAX gives."""

import numpy as np
import pytest

import fuse
from fuse.ir import ops
from fuse.ir.builder import GraphBuilder
from fuse.ir.graph import Graph, Output, ancestors
from fuse.ir.interpret_graph import interpret
from fuse.ir.target import current_target
from fuse.ir.verify import verify_graph
from fuse.pipeline import plan_graph
from fuse.transforms.batching import Batcher
from fuse.transforms.errors import TransformError
from fuse.transforms.reverse import Pass
from fuse.transforms.scalars import RULES
from tests.random_graphs import RandomGraph
from tests.transforms.differences import check_gradient, normal, scalar, slope

F8 = np.dtype(float)


def run(nodes, arrays, symbols=None):
    graph = Graph(tuple(Output(node, tuple(range(len(node.shape)))) for node in nodes))
    verify_graph(graph)
    return interpret(graph, arrays, symbols or {})


def gradients(builder, result, d, inputs):
    back = Pass(builder, ancestors([result]), inputs, 0)
    back.add(result, d)
    back.run()
    return [back.cotangent(node) for node in inputs]


@pytest.mark.parametrize("op", sorted(RULES.keys() - {"where", "ldexp"}))
def test_scalar_rule_matches_differences(op):
    b, count = GraphBuilder(), len(RULES[op])
    inputs = [b.input(k, F8, (20,)) for k in range(count)]
    arrays = [np.random.default_rng(k).uniform(0.1, 0.9, 20) + (op == "arccosh") for k in range(count)]
    if op in ("absolute", "copysign", "arctan2", "hypot", "remainder", "fmod", "cbrt", "erf"):
        arrays = [a * np.sign(normal(20, seed=k)) for k, a in enumerate(arrays)]
    found = run(gradients(b, b.map(op, inputs), b.full((20,), 2, F8), inputs), arrays)
    for k, ours in enumerate(found):
        want = slope(lambda *a: ops.evaluate(op, a, F8), arrays, np.eye(count)[k])
        np.testing.assert_allclose(ours, 2 * want, rtol=1e-6, atol=1e-8)


class SmoothGraph(RandomGraph):
    """Values stay small through a sine, and inputs are moved off the whole numbers, where there would be ties."""

    def _small(self, node):
        return self.builder.map("sin", [self.builder.cast(node, F8)])

    def _indices(self, x):
        b = self.builder
        return [b.map("absolute", [index]) if b.index_of(index) is None else index for index in super()._indices(x)]


def smooth_graphs(seeds):
    steps = [step for step in RandomGraph.STEPS if step not in ("_extern", "_write", "_gather", "_scatter")]
    for seed in seeds:
        if RandomGraph(seed, 2, ["_view"]).dtype == F8:
            random = SmoothGraph(seed, 7, steps)
            yield seed, random, [a + normal(*a.shape, seed=k) / 4 for k, a in enumerate(random.arrays)]


def test_random_graphs_have_the_slopes_of_differences(seeds):
    checked = 0
    for seed, random, arrays in smooth_graphs(seeds(400)):
        b, result = random.builder, random.graph.outputs[-1].node
        weights = normal(*run([result], arrays, random.symbols)[0].shape)
        try:
            nodes = gradients(b, result, b.input(len(arrays), F8, result.shape), random.inputs)
        except TransformError as error:
            assert "sort" in str(error)
            continue
        plan_graph(Graph(tuple(Output(n, tuple(range(len(n.shape)))) for n in nodes)), current_target())
        directions = [normal(*a.shape, seed=99 + k) for k, a in enumerate(arrays)]
        ours = sum(np.sum(g * d) for g, d in zip(run(nodes, [*arrays, weights], random.symbols), directions))
        want = slope(lambda *a: np.sum(run([result], a, random.symbols)[0] * weights), arrays, directions, 1e-7)  # noqa: B023
        np.testing.assert_allclose(ours, want, rtol=1e-5, atol=1e-5, err_msg=f"seed {seed}")
        checked += 1
    assert checked > 50


def test_random_graphs_batch_as_a_loop_does(seeds):
    for seed in seeds(120):
        random = RandomGraph(seed, 8)
        b, results = random.builder, [output.node for output in random.graph.outputs]
        batcher, slot = Batcher(b, 3, 0), seed % len(random.inputs)
        batcher.batched[random.inputs[slot]] = b.input(slot, random.dtype, (3, *random.inputs[slot].shape))
        batcher.run(ancestors(results))
        examples = np.stack([(random.arrays[slot] + k) % 8 for k in range(3)])

        def with_input(array, arrays=random.arrays, slot=slot):
            return [*arrays[:slot], array, *arrays[slot + 1 :]]

        want = zip(*(run(results, with_input(example), random.symbols) for example in examples))
        for ours, rows in zip(run(list(map(batcher.whole, results)), with_input(examples), random.symbols), want):
            np.testing.assert_array_equal(ours, np.stack(rows), err_msg=f"seed {seed}")


def stores(x):
    y = np.zeros((6, 6))
    y[1:5, :5] = x
    y[:, 1:] += y[:, :-1] ** 2
    y[y > 1] = 1
    y[[0, 0, 2], [1, 1, 3]] = x[0, :3]
    x[0] *= 3
    return y[:4, :5] * x


def merges(x):
    y = np.zeros(3) + x[3, :3]
    np.add.at(y, np.array([0, 0, 2, 1, 0]), x[0])
    np.maximum.at(y, np.array([0, 0, 2, 1, 0]), x[1])
    np.subtract.at(y, np.array([1, 1, 2, 1, 0]), x[2])
    return y + np.bincount(np.array([0, 2, 2, 1, 0]), x[3], 3)


def positive_definite(x):
    return x @ x.T + np.eye(4)


FUNCTIONS = {
    "views": lambda x: x[::-1, 1:4] * x[:, ::2] + x.T.reshape(4, 5)[:, :3] ** 2 + x.reshape(5, 4).T[:, 2:],
    "remaps": lambda x: (
        np.roll(x, (1, -2), (0, 1)) * np.pad(x, 1, "edge")[2:, :5] + np.tile(x[0], (4, 1)) * np.trace(x)
    ),
    "joins": lambda x: np.concatenate([x, np.stack([x[0] * k for k in range(10)])]) ** 2,
    "gathers": lambda x: x[[0, 0, 3]].sum(0) * x[np.arange(4), x.argmax(1)].sum() * x[x[:, 0].argmin()],
    "stores": stores,
    "merges": merges,
    "folds": lambda x: x.max(0) * x.var(0) + x.min() * x.prod(0) + x.prod() + x[x > 0].mean() + np.linalg.norm(x),
    "scans": lambda x: x.cumsum(0) * x.cumprod(1) + np.maximum.accumulate(x) + np.logaddexp.accumulate(x, 1),
    "products": lambda x: (x @ x.T) @ x + np.einsum("ij,ik,k->j", x, x, x[0]) + np.convolve(x[0], x[1, :3], "same"),
    "sorts": lambda x: np.sort(x) * np.sort(x, 0) + np.median(x, 0) + np.median(x),
    "solves": lambda x: np.linalg.solve(positive_definite(x), x[:, 0]) + np.linalg.inv(x[:, :4]),
    "determinants": lambda x: np.linalg.det(x[:, :4]) + np.linalg.slogdet(x[:, 1:]).logabsdet,
    "cholesky": lambda x: np.linalg.cholesky(positive_definite(x)),
    "floats": lambda x: x * (float(x[0, 0]) ** 2 + max(x[0, 1], x[0, 2])) + np.ldexp(x, 2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_function_has_the_slope_of_differences(name):
    check_gradient(scalar(FUNCTIONS[name]), normal(4, 5))


@pytest.mark.parametrize("name", ["stores", "folds", "scans", "solves"])
def test_second_derivative_matches_differences_of_the_first(name):
    check_gradient(scalar(fuse.grad(scalar(FUNCTIONS[name]))), normal(4, 5))


def test_product_with_zeros_has_a_finite_gradient():
    check_gradient(lambda x: x.prod() + x.cumprod().sum(), np.array([2.0, 0.0, 3.0, 5.0]))


def test_kinks_follow_jax():
    jax = pytest.importorskip("jax")

    def kinks(np, x):
        parts = [
            abs(x),
            np.maximum(x, 0),
            np.minimum(x, x[::-1]),
            x.max() * x,
            x**0,
            x**3,
            np.clip(x, 0, 2),
            np.hypot(x, x * 2),
        ]
        parts += [np.fmax(x, 0), np.fmin(2, x), np.copysign(-x, -1)]
        return sum(part.sum() * 2.0**k for k, part in enumerate(parts)) + (abs(x) ** x[1]).sum()

    x = np.array([0, 2, 2, -1, 2], np.float32)
    np.testing.assert_allclose(fuse.grad(kinks, 1)(np, x), jax.jit(jax.grad(lambda x: kinks(jax.numpy, x)))(x), 1e-6)


@pytest.mark.parametrize("bounds", [(0.0, 1.0), (-0.0, 1.0), (-1.0, 0.0), (-1.0, -0.0)])
def test_clip_keeps_the_sign_of_a_zero_under_a_gradient(bounds):
    x = np.array([-2, -0.0, 0.0, 2])
    clipped, pullback = fuse.vjp(lambda x: np.clip(x, *bounds), x)
    assert clipped.tobytes() == np.clip(x, *bounds).tobytes()
    assert pullback(np.ones(4))[0].tolist() == [0, 0.5, 0.5, 0]


def test_every_op_with_a_real_result_has_a_rule():
    others = "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift bitwise_count gcd exponent complex "
    others += "equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit bitcast multiply_add "
    others += "quotient moderate_reciprocal"
    assert ops.OPS.keys() - RULES.keys() == set(others.split())
