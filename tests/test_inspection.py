"""A decorated function looks like the plain one to tools that inspect it."""

import functools
import inspect
import weakref

import pytest

import fuse
from tests.differential import grid, same


def line(x: float, slope=1.0, *rest, offset: int = 1) -> float:
    return slope * x + offset


def test_decorated_function_can_be_inspected():
    f = fuse.jit(line)
    assert inspect.getfullargspec(f) == inspect.getfullargspec(line)
    for name in ("__code__", "__defaults__", "__kwdefaults__", "__globals__", "__closure__"):
        assert getattr(f, name) is getattr(line, name)


def test_decorated_method_can_be_inspected():
    class Model:
        plain, fast = line, fuse.jit(line)

    model = Model()
    assert inspect.getfullargspec(model.fast) == inspect.getfullargspec(model.plain)
    assert inspect.signature(model.fast) == inspect.signature(model.plain)
    assert inspect.ismethod(model.fast) and model.fast.__code__ is line.__code__
    assert weakref.WeakMethod(model.fast)() == model.fast


def test_generator_function_is_recognised():
    assert inspect.isgeneratorfunction(fuse.jit(lambda x: (yield x)))


def test_setting_code_or_defaults_changes_the_function():
    f, x = fuse.jit(lambda x, k=2: x * k, strict=True), grid(0)
    same(f(x), x * 2)
    f.__defaults__ = (3,)
    same(f(x), x * 3)
    f.__code__ = (lambda x, k: x + k).__code__
    same(f(x), x + 3)


def test_callable_without_code_gains_none():
    with pytest.raises(AttributeError, match="__code__"):
        _ = fuse.jit(functools.partial(line, slope=2)).__code__


class Scaler:
    def __call__(self, x: float, k=2):
        return x * k


CALLABLES = [functools.partial(line, slope=2), Scaler(), Scaler().__call__]


@pytest.mark.parametrize("transform", [fuse.grad, fuse.value_and_grad, fuse.vmap, lambda f: fuse.vmap(fuse.grad(f))])
def test_transformed_function_has_the_parameters_of_the_plain_one(transform):
    assert inspect.getfullargspec(transform(line)) == inspect.getfullargspec(line)


@pytest.mark.parametrize("decorate", [fuse.jit, fuse.grad, fuse.vmap])
@pytest.mark.parametrize("f", CALLABLES, ids=["partial", "object", "method"])
def test_other_callable_shows_the_parameters_that_a_caller_passes(f, decorate):
    g = decorate(f)
    assert inspect.signature(g) == inspect.signature(g, follow_wrapped=False) == inspect.signature(f)
    assert inspect.getfullargspec(g).args[0] == "x"
    assert inspect.getcallargs(g, 1)["x"] == 1
    assert inspect.get_annotations(g) == inspect.get_annotations(f)


@pytest.mark.parametrize("decorate", [fuse.jit, fuse.grad])
def test_annotations_of_a_function_can_be_evaluated(decorate):
    def f(x: "float"):
        return x

    assert inspect.signature(decorate(f), eval_str=True) == inspect.signature(f, eval_str=True)


def test_source_is_found_through_the_wrapped_function():
    f = fuse.jit(line)
    assert inspect.getsource(f) == inspect.getsource(line)
    assert inspect.getfile(inspect.unwrap(f)) == __file__
