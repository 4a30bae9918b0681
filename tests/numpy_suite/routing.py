"""Rewrites a test module as it is loaded, so that each NumPy call, operator and subscript in it is a decorated call."""

import ast
import collections.abc
import functools
import itertools
import operator
import types

import numpy as np
import pytest

import fuse
from fuse.ir.call import Trace
from fuse.runtime.entry import TailCall
from fuse.tracer import trace  # noqa: F401 (which fills the table of traced functions)
from fuse.tracer.calls import is_traced

LONGEST_LIST = 200
"""A longer one takes seconds to trace, item by item."""

_OPERATORS = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift", ast.Invert: "invert"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}
_EXPECT_ERRORS = (np.testing.assert_raises, np.testing.assert_raises_regex, pytest.raises)
_GRIDS = (np.r_, np.c_, np.mgrid, np.ogrid)

counts = collections.Counter()


class Eager(fuse.Jitted):
    """Strict, so that small arrays are compiled and a fault is an error; but NumPy answers what is refused."""

    def _session(self, args, kwargs):
        return None

    def _in_numpy(self, args, kwargs, line, reason, is_error=False):
        self.last_variant = None
        return TailCall(self.__wrapped__, *args, **kwargs)


def _call(function, /, *args, **kwargs):
    return function(*args, **kwargs)


def _call_method(owner, name, /, *args, **kwargs):
    return getattr(owner, name)(*args, **kwargs)


def _subscript(owner, key):
    return owner[key]


def _store(owner, key, value):
    owner[key] = value


def _is_numpys(value):
    return issubclass(type(value), np.ndarray | np.generic)


def _is_traced(function):
    is_library = str(getattr(function, "__module__", "")).startswith("numpy")
    return isinstance(function, np.ufunc) or (
        is_library and isinstance(function, collections.abc.Hashable) and is_traced(function)
    )


class Site:
    """One expression in a test. It is traced a limited number of times, since each trace compiles."""

    def __init__(self, traces):
        self._traces, self._decorated = traces, {}

    def _run(self, function, /, *args, **kwargs):
        counts["calls"] += 1
        if not self._traces or any(type(arg) in (list, tuple) and len(arg) > LONGEST_LIST for arg in args):
            return function(*args, **kwargs)
        if function not in self._decorated:
            self._decorated[function] = Eager(function, strict=True)
        decorated = self._decorated[function]
        before = decorated.stats()
        try:
            result = decorated(*args, **kwargs)
        finally:
            after, variant = decorated.stats(), decorated.last_variant
            counts["decorated"] += 1
            counts["replayed"] += bool(variant and variant.note and isinstance(variant.note.traced, Trace))
            counts["kernels"] += after.kernel_calls > before.kernel_calls
            self._traces = max(0, self._traces - (after.traces > before.traces))
            if not self._traces:
                self._decorated.clear()
        return result

    def callee(self, function):
        if any(function is expects for expects in _EXPECT_ERRORS):
            return functools.partial(self._expect_error, function)
        return self._if_traced(function)

    def _expect_error(self, expects, /, *args, **kwargs):
        """The function under test is the first callable after the exception's type; later ones are its arguments."""
        args = list(args)
        for place in [k for k, arg in enumerate(args) if k and callable(arg)][:1]:
            args[place] = self._if_traced(args[place])
        return expects(*args, **kwargs)

    def _if_traced(self, function):
        if type(function) is types.BuiltinMethodType:
            owner = function.__self__
            if _is_numpys(owner) or isinstance(owner, np.ufunc):
                name = function.__name__
                is_known = isinstance(owner, np.ufunc) or is_traced(getattr(np.ndarray, name, None))
                return functools.partial(self._run, _call_method, owner, name) if is_known else function
        if type(function) is not type and callable(function) and _is_traced(function):
            return functools.partial(self._run, _call, function)
        return function

    def operate(self, name, *operands):
        function = getattr(operator, name)
        return self._run(_call, function, *operands) if any(map(_is_numpys, operands)) else function(*operands)

    def subscripted(self, owner):
        is_routed = type(owner) is np.ndarray or any(owner is grid for grid in _GRIDS)
        return _Subscripted(self._run, owner) if is_routed else owner


class _Subscripted:
    def __init__(self, run, owner):
        self._run, self._owner = run, owner

    def __getitem__(self, key):
        return self._run(_subscript, self._owner, key)

    def __setitem__(self, key, value):
        self._run(_store, self._owner, key, value)


class _Router(ast.NodeTransformer):
    """Only what is inside functions is routed: tables of parameters are built by NumPy itself."""

    def __init__(self):
        self._numbers, self._depth = itertools.count(), 0

    def _through_site(self, method, *args):
        site = ast.Subscript(ast.Name("_fuse_sites", ast.Load()), ast.Constant(next(self._numbers)), ast.Load())
        return ast.Call(ast.Attribute(site, method, ast.Load()), list(args), [])

    def _operation(self, node, op, *operands):
        if not self._depth or type(op) not in _OPERATORS or all(isinstance(o, ast.Constant) for o in operands):
            return node
        return ast.copy_location(self._through_site("operate", ast.Constant(_OPERATORS[type(op)]), *operands), node)

    def visit_FunctionDef(self, node):
        self._depth += 1
        node.body = [self.visit(statement) for statement in node.body]
        self._depth -= 1
        return node

    def visit_Call(self, node):
        self.generic_visit(node)
        if self._depth:
            node.func = ast.copy_location(self._through_site("callee", node.func), node.func)
        return node

    def visit_Subscript(self, node):
        self.generic_visit(node)
        if self._depth and not isinstance(node.ctx, ast.Del):
            node.value = ast.copy_location(self._through_site("subscripted", node.value), node.value)
        return node

    def visit_BinOp(self, node):
        self.generic_visit(node)
        return self._operation(node, node.op, node.left, node.right)

    def visit_UnaryOp(self, node):
        self.generic_visit(node)
        return self._operation(node, node.op, node.operand)

    def visit_Compare(self, node):
        self.generic_visit(node)
        return self._operation(node, node.ops[0], node.left, *node.comparators) if len(node.ops) == 1 else node


def load(path, name, traces):
    """The module at a path, in which each expression may be traced so many times."""
    tree = ast.fix_missing_locations(_Router().visit(ast.parse(path.read_bytes())))
    module = types.ModuleType(name)
    module.__file__, module._fuse_sites = str(path), collections.defaultdict(lambda: Site(traces))
    exec(compile(tree, str(path), "exec"), vars(module))
    return module
