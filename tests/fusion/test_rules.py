"""The five fusion rules, on the plan and on the values, over every order of the statements."""

import itertools
import re

import numpy as np
import pytest

import fuse
from tests.differential import noise, same

SHAPES = [(6, 40), (301, 517)]


def orders(source):
    """The function `source` describes (parameters, statements, results), with its statements in each valid order."""
    parameters, *statements, results = (line.strip() for line in source.strip().splitlines())
    assigned = [statement.split()[0] for statement in statements]
    needs = [
        {
            j
            for j in range(k)
            if assigned[j] in re.findall(r"\w+", statement) or assigned[k] in re.findall(r"\w+", statements[j])
        }
        for k, statement in enumerate(statements)
    ]
    for order in itertools.permutations(range(len(statements))):
        if all(needs[k] <= set(order[:place]) for place, k in enumerate(order)):
            scope = {"np": np}
            exec(f"def f({parameters}): {'; '.join([*(statements[k] for k in order), results])}", scope)
            yield scope["f"]


def plans(source, shape, *others):
    """The plan of each order, once its values have been checked. `others` are the shapes of further arguments."""
    args = [noise(k, one) for k, one in enumerate([shape, *others])]
    for f in orders(source):
        g = fuse.jit(f, strict=True)
        same(g(*args), f(*args), ulp=16, atol=1e-13)
        yield g.explain()


def only_kernel(plan):
    (kernel,) = plan.kernels
    assert not plan.temporaries
    return kernel


def test_orders_permutes_only_independent_statements():
    assert len(list(orders("x \n a = x + 1 \n b = x * 2 \n c = a - b \n return c"))) == 2


@pytest.mark.parametrize("shape", SHAPES)
class TestConsumersOfAnyMemberFuse:
    def test_layer_norm_is_one_kernel_with_three_outputs(self, shape):
        source = """x, g, b
            m = x.mean(1, keepdims=True)
            c = x - m
            r = 1 / np.sqrt((c * c).mean(1, keepdims=True) + 1e-5)
            twice = m * 2
            y = c * r * g + b
            return y, twice, r"""
        for plan in plans(source, shape, shape[1:], shape[1:]):
            assert [out.shape for out in only_kernel(plan).outputs].count(shape) == 1
            assert len(only_kernel(plan).outputs) == 3

    def test_triangle_fuses_whatever_the_order(self, shape):
        source = """x
            a = np.exp(x).sum(1, keepdims=True)
            b = np.log(a)
            d = x * a
            c = a * b
            e = x - b
            return c, d, e"""
        for plan in plans(source, shape):
            assert len(only_kernel(plan).outputs) == 3

    def test_unused_results_are_removed(self, shape):
        source = "x \n a = x.sum(1) \n unused = np.tanh(x).max(1) \n b = a + 1 \n return b"
        for plan in plans(source, shape):
            assert len(only_kernel(plan).outputs) == 1
            assert "tanh" not in only_kernel(plan).ops

    def test_in_place_spelling_fuses_the_same(self, shape):
        source = """x, g
            m = x.mean(1, keepdims=True)
            c = x - m
            r = 1 / np.sqrt((c * c).mean(1, keepdims=True) + 1e-5)
            c *= r
            c *= g
            return c, m"""
        for plan in plans(source, shape, shape[1:]):
            assert len(only_kernel(plan).outputs) == 2


@pytest.mark.parametrize("shape", SHAPES)
class TestDiamondsFuse:
    @pytest.mark.parametrize(("results", "count"), [("p", 1), ("b, p", 2), ("a, b, p, q", 4)])
    def test_shared_producer_is_computed_once(self, shape, results, count):
        source = f"x, y \n a = np.tanh(x) + y \n b = a - y \n p = a * b \n q = a + 3 \n return {results}"
        for plan in plans(source, shape, shape):
            assert len(only_kernel(plan).outputs) == count
            assert only_kernel(plan).ops.count("tanh") == 1

    def test_path_through_an_extern_never_makes_a_cycle(self, shape):
        for plan in plans("x \n t = np.tanh(x) \n s = np.sort(t) \n return t * s", shape):
            assert [kernel.ops for kernel in plan.kernels] == [["tanh"], ["multiply"]]
            assert any("sort" in refusal.reason and refusal.line.number == 1 for refusal in plan.refusals)

    def test_consumer_beside_an_extern_joins_the_producer(self, shape):
        for plan in plans("x \n t = np.tanh(x) \n u = t + 1 \n s = np.sort(t) \n return u, s", shape):
            (kernel,) = plan.kernels
            assert len(kernel.outputs) == 2
            assert kernel.ops.count("tanh") == 1
            assert ["sort" in fallback.reason for fallback in plan.fallbacks] == [True]


@pytest.mark.parametrize("shape", SHAPES)
class TestOnlyResultsReadOutsideAreKept:
    @pytest.mark.parametrize(("results", "count"), [("u", 1), ("t, u", 2)])
    def test_producer_is_stored_only_if_returned(self, shape, results, count):
        source = f"x, v \n t = np.broadcast_to(v, x.shape) * 2 \n u = t + x \n return {results}"
        for plan in plans(source, shape, shape[1:]):
            assert len(only_kernel(plan).outputs) == count

    def test_domain_needs_no_operand(self, shape):
        for plan in plans("x \n t = np.full(x.shape, 2.0) \n return t.sum(1)", shape):
            assert only_kernel(plan).inputs == []


@pytest.mark.parametrize("shape", SHAPES)
class TestShapeOnlyProducersAreNotFused:
    def test_shape_only_producer_is_not_computed(self, shape):
        for plan in plans("x, y \n e = np.exp(x) \n w = y * 2 \n return np.zeros_like(e) + w", shape, shape):
            assert "exp" not in only_kernel(plan).ops
            assert [array.name for array in only_kernel(plan).inputs] == ["y"]

    def test_destination_is_not_filled(self, shape):
        for plan in plans("x \n t = np.full(x.shape, 7.0) \n t = np.exp(x, out=t) \n return t", shape):
            assert only_kernel(plan).ops == ["exp"]
            assert "7.0" not in plan.format_plan()

    def test_only_the_data_use_of_an_array_fuses(self, shape):
        for plan in plans("x \n e = np.exp(x) \n z = np.ones_like(e) \n d = e * 2 \n return z + d", shape):
            assert only_kernel(plan).ops.count("exp") == 1


class TestSymbolicShapeUsesNeverBlockFusion:
    @pytest.mark.parametrize(("results", "count"), [("u", 1), ("u, w", 2)])
    def test_value_whose_shape_is_used_is_not_stored(self, results, count):
        source = f"""x
            t = np.tanh(x)
            n = t.shape[0]
            u = (t + t) / n
            w = t.sum(1) * t.shape[1]
            return {results}"""
        for f in orders(source):
            g = fuse.jit(f, strict=True)
            for shape in [(20, 30), (21, 33), (400, 19), (10, 1000)]:
                x = noise(0, shape)
                same(g(x), f(x), ulp=16)
            kernel = only_kernel(g.explain())
            assert [str(length) for length in kernel.inputs[0].shape] == ["s0", "s1"]
            assert {str(out.shape[0]) for out in kernel.outputs} == {"s0"}
            assert (len(kernel.outputs), kernel.ops.count("tanh"), g.stats().traces) == (count, 1, 2)


@pytest.mark.parametrize("fold", [np.prod, np.cumsum])
@pytest.mark.parametrize(("rows", "is_kept"), [(1, True), (64, False)])
def test_costly_operand_of_an_ordered_fold_is_kept_unless_rows_fill_a_vector(fold, rows, is_kept):
    f, x = (lambda x: fold(np.exp(x / 64), 1)), noise(0, (rows, 3000))
    g = fuse.jit(f, strict=True)
    same(g(x), f(x), ulp=4096)
    assert g.explain().format_plan().count(" in [") == 1 + is_kept
