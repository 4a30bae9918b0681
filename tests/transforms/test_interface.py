"""The public functions keep JAX's conventions, compose, and give good plans."""

import pickle
import runpy
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fuse
from benchmarks import gradients, workloads
from benchmarks.accuracy import Reference
from benchmarks.engines import Jax
from tests.transforms.differences import check_gradient, normal

Layer = namedtuple("Layer", "w b")


def loss(params, x, scale=1.0):
    return scale * np.tanh(x @ params["layer"].w + params["layer"].b).sum() * params["gains"][0]


def test_gradient_has_the_containers_and_types_of_its_argument():
    params = {"layer": Layer(normal(3, 2).astype("f4"), np.zeros(2)), "gains": [2.0, np.float32(1)], "none": None}
    found = fuse.grad(loss)(params, np.zeros(3), scale=3.0)
    assert found["layer"].b.tolist() == [6, 6] and found["layer"].w.dtype == "f4" and found["none"] is None
    assert [type(gain) for gain in found["gains"]] == [np.float64, np.float32]


def test_argnums_and_aux():
    def f(x, y):
        return x * y * y, {"sum": x + y, "name": "f"}

    assert fuse.grad(f, -1, has_aux=True)(2.0, 3.0) == (12, {"sum": 5, "name": "f"})
    assert fuse.value_and_grad(f, (1, 0), True)(2.0, 3.0) == ((18, {"sum": 5, "name": "f"}), (12, 9))


def test_nested_gradients_keep_their_variables_apart():
    assert fuse.grad(lambda x: x * fuse.grad(lambda y: x + y)(x))(2.0) == 1
    assert fuse.grad(fuse.grad(fuse.grad(lambda x: x**4)))(2.0) == 48
    x = np.array(3.0)
    assert fuse.grad(lambda a, b: a * b * b * x, (0, 1))(x, x) == (27, 54)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fuse.grad(3), "takes a function"),
        (lambda: fuse.grad(np.sin, "x"), "argnums must be"),
        (lambda: fuse.grad(np.sin)(1), "real floats, not int64"),
        (lambda: fuse.grad(np.sin)("1"), "not a str"),
        (lambda: fuse.grad(np.sin, 1)(1.0), "positional arguments"),
        (lambda: fuse.grad(np.add, (0, -2))(1.0, 1.0), "twice"),
        (lambda: fuse.grad(np.sin, has_aux=True)(1.0), "pair"),
        (lambda: fuse.vjp(np.sin, 1), "real floats"),
        (lambda: fuse.grad(np.sin)(x=1.0), "positional arguments"),
        (lambda: fuse.vjp(np.sin, np.ones(2))[1](np.ones(3)), "shape"),
        (lambda: fuse.vjp(np.sin, np.ones(2))[1]([np.ones(2)]), "containers"),
        (lambda: fuse.vmap(np.sin, "x"), "in_axes must be"),
        (lambda: fuse.vmap(np.sin, (0, 0))(np.ones(2)), "2 entries"),
        (lambda: fuse.vmap(np.sin, 1)(np.ones(2)), "axis 1"),
        (lambda: fuse.vmap(np.sin, None)(np.ones(2)), "at least one array"),
        (lambda: fuse.vmap(np.add)(np.ones(2), np.ones(3)), "different lengths"),
        (lambda: fuse.vmap(np.sin, out_axes=None)(np.arange(2.0)), "depends on the example"),
    ],
)
def test_bad_input_is_explained(call, words):
    with pytest.raises(TypeError, match=words) as error:
        call()
    assert not isinstance(error.value, fuse.TransformError) or error.value.line.file == __file__


def test_transformed_method_is_bound():
    class Model:
        scale = 3.0
        slope = fuse.grad(lambda self, x: self.scale * x * x, 1)
        rows = fuse.vmap(lambda self, x: self.slope(x), (None, 0))

    assert Model().slope(2.0) == 12 and Model().rows(np.arange(2.0)).tolist() == [0, 6]


def test_pullback_keeps_the_values_of_its_call():
    weights = normal(12)

    def f(x, y):
        return {"wave": np.sin(x[1:]) * weights[: len(x) - 1], "sum": y + x.sum()}, len(x)

    for n in (10, 11, 12):
        x = normal(n)
        want = 2 + np.append(0, np.cos(x[1:]) * weights[: n - 1])
        result, pullback, length = fuse.vjp(f, x, 1.0, has_aux=True)
        assert length == n and result["sum"] == pytest.approx(1 + x.sum())
        x += 1
        weights += 1
        dx, dy = pullback({"sum": 2.0, "wave": np.ones(n - 1)})
        assert_allclose([*dx, dy], [*want, 2])


def test_pullback_keeps_its_random_numbers():
    rng = np.random.default_rng(0)
    noise, pullback = fuse.vjp(lambda x: x * rng.normal(size=3), np.ones(3))
    assert_allclose(pullback(np.ones(3))[0], noise)


def test_jacobian_from_vmap_of_a_pullback():
    def wave(x):
        for _ in range(20):
            x = np.sin(x)
        return x.cumsum()

    def jacobian(x):
        return fuse.vmap(fuse.vjp(wave, x)[1])(np.eye(3))[0]

    x = normal(3)
    want = np.stack([(wave(x + d) - wave(x - d)) / 2e-6 for d in np.eye(3) * 1e-6], 1)
    assert_allclose(jacobian(x), want, atol=1e-8)
    compiled = fuse.jit(jacobian, strict=True)
    assert_allclose(compiled(x), want, atol=1e-8)
    assert compiled.explain().mode == "replay"


def test_training_loop_inside_jit_stays_rolled():
    def descend(w, x):
        gradient = fuse.grad(lambda w: ((x @ w - 1) ** 2).mean())
        for _ in range(100):
            w = w - 0.1 * gradient(w)
        return w

    compiled, args = fuse.jit(descend, strict=True), (normal(3), normal(20, 3))
    assert_allclose(compiled(*args), descend(*args))
    assert "repeat" in compiled.explain().format_graph()


def test_vmap_axes_containers_and_symbolic_batch():
    def f(pair, w, *, shift):
        return {"y": np.sort(pair[0]) @ w + pair[1] + shift, "w": w.sum()}, 7

    mapped, w = fuse.vmap(f, ([-1, None], None), ({"y": 1, "w": None}, 0)), normal(4, 2)
    for n in (10, 11, 12, 0):
        x, shift = normal(4, n), normal(n)
        found, sevens = mapped([x, 1.0], w, shift=shift)
        assert_allclose(found["y"], w.T @ np.sort(x, 0) + 1 + shift)
        assert found["w"] == pytest.approx(w.sum()) and sevens.tolist() == [7] * n
        assert mapped.explain().mode == "replay"
    assert mapped.stats().traces == 3


def test_vmap_composes_with_itself_and_grad():
    x, w = normal(5, 3), normal(3)
    table = fuse.vmap(fuse.vmap(np.dot, (None, 0)), (0, None))
    assert_allclose(table(x, x), x @ x.T)
    per_example = fuse.vmap(fuse.grad(lambda w, row: np.sin(row @ w)), (None, 0))
    assert_allclose(per_example(w, x), np.cos(x @ w)[:, None] * x)
    assert table.explain().mode == per_example.explain().mode == "replay"
    solve = fuse.vmap(lambda a, b: np.linalg.solve(a, np.sort(b)), (None, 0))
    check_gradient(lambda a, x: np.sin(solve(a, x)).sum(), normal(3, 3), x)


def test_vmap_writes_as_a_loop_does():
    def scale(row):
        row *= 2
        return row.sum()

    def accumulate(row, total):
        total += row
        return total

    x, total = np.ones((3, 2)), np.zeros(2)
    assert fuse.vmap(scale, 1)(x).tolist() == [6, 6] and (x == 2).all()
    assert fuse.vmap(accumulate, (0, None))(x, total)[:, 0].tolist() == [2, 4, 6] and (total == 6).all()
    check_gradient(lambda x: np.sin(fuse.vmap(accumulate, (0, None))(x, np.zeros(2))).sum(), normal(3, 2))


def test_vmap_checks_every_example_and_loops_over_foreign_code():
    with pytest.raises(IndexError):
        fuse.vmap(lambda row, k: row[k])(np.ones((2, 3)), np.array([0, 3]))
    assert fuse.vmap(lambda row: len(np.unique(row)))(np.array([[1, 1], [1, 2]])).tolist() == [1, 2]


def test_large_products_go_to_blas(monkeypatch):
    monkeypatch.setattr("fuse.ir.target.Target.blas_thresholds", lambda *_: [(8, 8, 0)])
    x, w = normal(9, 10), normal(10, 11)
    explanation = check_gradient(lambda x, w: np.sin(x @ w).sum(), x, w).explain()
    assert explanation.format_graph().count("name=matmul") == 3
    mapped = fuse.vmap(lambda row: row @ w)
    assert_allclose(mapped(x), x @ w)
    assert "name=matmul" in mapped.explain().format_graph()


def test_gradient_ignores_errstate_and_disabling_and_pickles(monkeypatch):
    monkeypatch.setenv("FUSE_DISABLE", "1")
    gradient = pickle.loads(pickle.dumps(fuse.grad(np.log)))
    with np.errstate(all="raise"):
        assert [gradient(0.0), gradient(2.0), fuse.jit(gradient)(4.0)] == [np.inf, 0.5, 0.25]


@pytest.mark.parametrize("name", [*gradients.DIFFERENTIATED, "derived_backward"])
def test_workload_gradient_is_fused(name):
    function, args = gradients.Gradient(name, "medium").build()
    explanation = fuse.jit(function, strict=True).explain(*args)
    assert explanation.mode == "replay" and len(explanation.kernels) <= (3 if name == "mlp_block" else 1)
    assert name == "mlp_block" or sum(array.nbytes for array in explanation.temporaries) < args[1].nbytes / 8


def test_layer_norm_gradient_matches_the_hand_written_one():
    function, args = gradients.Gradient("derived_backward", "small").build()
    assert Reference(workloads.layer_norm_backward, args).mismatch(function(*args)) is None


@pytest.mark.parametrize("name", gradients.DIFFERENTIATED)
def test_workload_gradient_matches_jax(name):
    pytest.importorskip("jax")
    function, args = gradients.Gradient(name, "small").build()
    args = [a.astype(float) if a.dtype.kind == "f" else a for a in args]
    for ours, theirs in zip(function(*args), Jax().compile(function, args)(*args), strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)


def test_example_recovers_its_parameters():
    truth, fit = runpy.run_path(str(Path(__file__).parents[2] / "examples/fit_model.py"))["main"]()
    assert_allclose(fit.x, truth, atol=0.02)


def test_products_without_a_common_operand_get_their_own_loops():
    function, args = gradients.Gradient("mlp_block", "medium").build()
    kernels = fuse.jit(function, strict=True).explain(*args).kernels
    nests = [nest for info in kernels for loop in info.kernel.loops for nest in loop.nests]
    assert [count for nest in nests if (count := sum(s.combiner == "dot" for s in nest.stages))] == [1] * 6


def test_example_in_the_manual_runs():
    scope = {}
    exec((Path(__file__).parents[2] / "docs/transforms.md").read_text().split("```")[1].removeprefix("python"), scope)
    assert_allclose(scope["per_example"].mean(0), scope["gradient"])
    assert_allclose(scope["hessian"], np.full((3, 3), 2))
