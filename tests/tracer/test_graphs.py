"""The shape of the graphs that the back end relies on."""

import numpy as np

from fuse.ir.graph import Extern, Gather, Input, Iota, Map, Scatter
from fuse.tracer.trace import History, trace
from tests.differential import grid


def graph_of(function, *args):
    return trace(function, args, {}, History()).graph


def nodes(graph, kind):
    return [node for node in graph.nodes if isinstance(node, kind)]


def test_overwriting_an_intermediate_stores_nothing():
    def f(x):
        t = np.full(x.shape, 7.0)
        np.exp(x, out=t)
        t *= 2
        t[:] = t + 1
        return t

    graph = graph_of(f, grid(0))
    assert not nodes(graph, Scatter)
    assert [node.op for node in nodes(graph, Map)] == ["exp", "multiply", "add"]


def test_repeated_updates_of_an_argument_are_one_store():
    def f(x, y):
        x += 1
        x *= 2
        y[1:] += 1
        y[1:] *= 2
        return x + 1

    graph = graph_of(f, grid(0), grid(1))
    assert nodes(graph, Scatter) == [write.node for write in graph.writes]
    assert [write.node.args[0] for write in graph.writes] == [write.target for write in graph.writes]
    assert graph.outputs[0].node.args[0] is graph.writes[0].node.args[1]


def test_a_shape_is_not_a_use():
    graph = graph_of(lambda x, y: np.zeros_like(np.exp(x)) + y, grid(0), grid(1))
    assert [node.slot for node in nodes(graph, Input)] == [1]


def test_a_range_in_bounds_is_not_checked():
    graph = graph_of(lambda x, k: x[np.arange(len(x)), k], grid(0, (5, 3)), np.zeros(5, int))
    assert isinstance(nodes(graph, Gather)[0].args[1], Iota)
    assert len(graph.checks) == 1


def test_checks_and_externs_outlive_unused_results():
    graph = graph_of(lambda x, k: [x[k], k**k, np.digitize(x, x), x + 1][-1], grid(0), np.zeros(5, int))
    assert [isinstance(check, Extern) for check in graph.checks] == [False, False, True]


def test_a_reshaped_result_is_made_in_its_final_shape():
    (output,) = graph_of(lambda x: (x + 1).reshape(4, 3).T, grid(0, 12)).outputs
    assert (output.node.shape, output.order) == ((3, 4), (1, 0))


def test_layer_norm_needs_few_guards():
    def layer_norm(x, gamma, beta, eps=1e-5):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + eps) * gamma + beta

    assert len(trace(layer_norm, (grid(0, (2, 37)), grid(1), grid(2)), {}, History()).guards) == 7


def test_a_long_program_does_not_recurse(jit):
    def f(x, rate):
        for _ in range(1200):
            x, rate = x[1:], rate * 0.999 + 0.001
        return x[:3] * rate

    x = grid(0, 1300)
    assert np.array_equal(jit(f)(x, 0.5), f(x, 0.5))
