"""A `jit` with no back end: it checks a trace's guards in Python and interprets its graph."""

import functools
import struct
import types

import numpy as np

from fuse.ir import call
from fuse.ir.index import Expr, Symbol, atoms, evaluate
from fuse.ir.interpret_graph import CheckError, interpret
from fuse.tracer.decorated import Decorated
from fuse.tracer.trace import History, trace


class Frame:
    """The values of sources and symbols in one call."""

    def __init__(self, arguments):
        self.arguments, self.symbols, self.outputs, self.applied = arguments, {}, [], {}

    def size(self, size):
        return int(evaluate(size, lambda symbol, _: self.symbols[symbol.name]))

    def value(self, source):
        match source:
            case call.Argument(position):
                return self.arguments[position]
            case call.Held(value):
                return value
            case call.Size(size):
                return self.size(size)
            case call.Computed(position):
                return self.outputs[position]
        if source not in self.applied:
            self.applied[source] = source.function(*map(self.value, source.args))
        return self.applied[source]

    def matches(self, size, actual):
        lone = atoms(size)[0] if isinstance(size, Expr) else None
        if isinstance(lone, Symbol) and size in (lone.expr, -lone.expr) and lone.name not in self.symbols:
            self.symbols[lone.name] = actual if size == lone.expr else -actual
            return self.symbols[lone.name] >= lone.least
        return self.size(size) == actual

    def is_array(self, a, guard):
        if type(a) is not np.ndarray or a.dtype != guard.dtype or not a.flags.aligned or a.ndim != len(guard.shape):
            return False
        steps = [
            (want, got / a.itemsize) for want, got, n in zip(guard.strides, a.strides, a.shape) if n > 1 and a.size
        ]
        return (
            all(map(self.matches, guard.shape, a.shape))
            and all(step.is_integer() and self.matches(want, int(step)) for want, step in steps)
            and guard.writeable in (None, a.flags.writeable)
        )

    def holds(self, guard):
        if isinstance(guard, call.Holds):
            return self.size(guard.size) >= 0
        value = self.value(guard.source)
        match guard:
            case call.Is(_, other, expected):
                return (value is self.value(other)) == expected
            case call.HasType(_, kind):
                return type(value) is kind
            case call.Equals(_, want) if type(want) is float:
                return type(value) is float and struct.pack("d", value) == struct.pack("d", want)
            case call.Equals(_, want):
                return type(value) is type(want) and value == want
            case call.IsArray():
                return self.is_array(value, guard)
            case call.Binds(_, symbol):
                self.symbols[symbol.name] = value
                return type(value) is int and symbol.least <= value <= 2**31
            case call.Disjoint(_, other):
                return not np.may_share_memory(value, self.value(other))

    def admits(self, variant):
        try:
            if not all(map(self.holds, variant.guards)):
                return False
            self.inputs = [self.value(source) for source in getattr(variant, "inputs", ())]
        except Exception:
            return False
        return True


class RefusedError(Exception):
    pass


class Replayed(Decorated):
    def __init__(self, function, strict=False):
        functools.update_wrapper(self, function, updated=())
        self.strict, self.history, self.variants = strict, History(), []

    def stats(self):
        return types.SimpleNamespace(traces=len(self.variants))

    def __get__(self, instance, owner=None):
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args, **kwargs):
        if "raise" in np.geterr().values():
            return self.__wrapped__(*args, **kwargs)
        variant, frame = self._find(args, kwargs)
        if isinstance(variant, call.Refusal):
            if self.strict:
                raise RefusedError(f"{variant.line}: {variant.reason}")
            return self.__wrapped__(*args, **kwargs)
        try:
            frame.outputs = interpret(variant.graph, frame.inputs, frame.symbols)
        except (CheckError, np.linalg.LinAlgError):
            return self.__wrapped__(*args, **kwargs)
        return frame.value(variant.result)

    def _find(self, args, kwargs):
        key, arguments = (len(args), tuple(kwargs)), (*args, *kwargs.values())
        for known, variant in self.variants:
            frame = Frame(arguments)
            if known == key and frame.admits(variant):
                return variant, frame
        variant, frame = trace(self.__wrapped__, args, kwargs, self.history), Frame(arguments)
        assert frame.admits(variant), "a trace's guards fail for the call that made it"
        self.variants.append((key, variant))
        return variant, frame
