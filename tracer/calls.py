"""Decides what a call means: traced through, replaced by the tracer's version, run as it is, or refused."""

import functools
import inspect
import types
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from fuse.tracer import clone, dispatch, externs, membrane, outside, shadows
from fuse.tracer.array import Array
from fuse.tracer.call_sites import filtered
from fuse.tracer.decorated import Decorated
from fuse.tracer.layout import is_contiguous
from fuse.tracer.numbers import Traced
from fuse.tracer.operands import broadcast_into
from fuse.tracer.ownership import note_views
from fuse.tracer.present import is_passing
from fuse.tracer.recording import Abandon, attempt, current, refuse, reject
from fuse.tracer.signatures import check_signature
from fuse.tracer.sizes import same_shape
from fuse.tracer.vectorized import is_vectorized


def call(target: Traced, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call what a proxy stands for. Arguments and result are as the traced function sees them."""
    if isinstance(target, outside.Method):
        return attempt(target.function, *args, **kwargs)
    if not isinstance(target, outside.Object):
        refuse(f"calls a {target.kind.__name__}")
    is_python = isinstance(outside.class_member(target.kind, "__call__"), types.FunctionType | Decorated)
    if isinstance(target, outside.Outside):
        function, kind = target.value, target.kind
        if kind is types.FunctionType and not membrane.is_foreign(function):
            return clone.call_clone(function, target.source, args, kwargs)
        if kind is types.MethodType:
            return target.read(getattr, "__func__")(target.read(getattr, "__self__"), *args, **kwargs)
        if kind is functools.partial:
            inner, first, keywords = (target.read(getattr, name) for name in ("func", "args", "keywords"))
            return attempt(inner, *first, *args, **{**keywords, **kwargs})
        if issubclass(kind, Decorated):
            return attempt(target.read(getattr, "__wrapped__"), *args, **kwargs)
        if target.is_constant and (not is_python or is_vectorized(function)):
            return _call_constant(function, args, kwargs)
    if not is_python:
        refuse(f"calls {dispatch.name_of(target.value) if isinstance(target, outside.Outside) else 'an object'}")
    return target.member("__call__")(membrane.lift(target), *args, **kwargs)


def _call_constant(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if function in shadows.SHADOWS:
        return shadows.call(function, args, kwargs)
    if is_traced(function):
        return call_traced(function, args, kwargs)
    if type(function) is type:
        return _construct(function, args, kwargs)
    refuse(f"calls {dispatch.name_of(function)}")


def is_traced(function: Any) -> bool:
    is_ufunc = isinstance(function, np.ufunc) or is_vectorized(function)
    return function in dispatch.IMPLEMENTATIONS or is_ufunc or externs.is_pure(function)


def call_traced(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call the tracer's version of one of NumPy's functions, or of an operator."""
    args = [membrane.lower(arg) for arg in args]
    kwargs = {name: membrane.lower(value) for name, value in kwargs.items()}
    if (isinstance(function, np.ufunc) and not function.signature) or is_vectorized(function):
        return membrane.lift(dispatch.call(function, *args, **kwargs))
    if function in dispatch.IMPLEMENTATIONS:
        check_signature(function, args, kwargs)
    out = kwargs.pop("out") if "out" in kwargs and _has_out(function) else None
    # What NumPy warns of while it is asked about a call, it must warn of in every call: Python has to make that one.
    with nullcontext() if is_passing() else filtered("error"):
        result = _fused_or_extern(function, args, kwargs)
    if out is None:
        note_views(function, args, kwargs, result)
        return membrane.lift(result)
    if not isinstance(out, Array) or out.scalar or not isinstance(result, Array):
        refuse("passes an `out` that is not an array")
    if function in (np.dot, np.ndarray.dot, np.linalg.multi_dot) and not (out.shape and is_contiguous(out)):
        refuse("passes dot an `out` that has no axes or is not contiguous")
    if out.dtype == result.dtype and same_shape(out.shape, result.shape):
        out.store(broadcast_into(result.node, out.shape))
    else:
        # NumPy may then compute in the dtype of `out`, or stretch the result, or raise.
        externs.update(function.__name__, lambda out, *args, **kw: function(*args, out=out, **kw), out, *args, **kwargs)
    return membrane.lift(out)


def _has_out(function: Any) -> bool:
    try:
        return function is np.ufunc.outer or "out" in inspect.signature(function).parameters
    except ValueError:
        return "out=" in (function.__doc__ or "").partition(")")[0]


def _fused_or_extern(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if function in dispatch.IMPLEMENTATIONS:
        recording = current()
        earlier = recording.refusal
        try:
            return dispatch.call(function, *args, **kwargs)
        except Abandon:
            if recording.is_error or recording.is_retried or not externs.can_replace(function):
                raise
            recording.refusal = earlier
    return externs.call(function, *args, **kwargs)


def _construct(kind: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if membrane.is_bare_tuple(kind):
        made = attempt(kind, *args, **kwargs)
        given = len(args) + len(kwargs)
        if given < len(made) and any(type(v) not in membrane.PLAIN for v in vars(kind)["_field_defaults"].values()):
            refuse(f"uses a default of {kind.__name__} that is not a constant")
        return made
    hooks = ("__new__", "__getattribute__", "__getattr__", "__del__")
    is_simple = all(outside.class_member(kind, hook) is outside.class_member(object, hook) for hook in hooks)
    if not is_simple and kind is not types.SimpleNamespace:
        name = dispatch.name_of(kind)
        reject(f"raises {name}") if issubclass(kind, BaseException) else refuse(f"calls {name}")
    instance = outside.Instance(kind)
    if kind is types.SimpleNamespace and not args:
        instance.fields.update(kwargs)
    elif instance.member("__init__")(membrane.lift(instance), *args, **kwargs) is not None:
        refuse(f"{kind.__name__}.__init__ returns a value")
    return membrane.lift(instance)
