"""Objects other than arrays and numbers. Those from outside can be read, with a guard for each read, never changed."""

from __future__ import annotations

import enum
import functools
import operator
import sys
import types
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuse.internals import NAMED_TUPLE_FIELD
from fuse.ir.call import Held, Source
from fuse.tracer.decorated import Decorated
from fuse.tracer.numbers import Number, Traced, kind_of, pin
from fuse.tracer.recording import attempt, current, refuse, reject

_ABSENT = object()
_LIBRARIES = ("numpy", "math", "cmath", "operator", "functools", "itertools", "builtins")
"""Modules whose attributes are constants of a trace."""

_VALUES = (np.dtype, np.finfo, np.iinfo, np.ufunc)
_TRANSPARENT = (*_VALUES, types.FunctionType, types.MethodType, functools.partial, enum.Enum, enum.EnumType)
"""Types all of whose attributes can be read without effect."""

_NAMED = (type, types.ModuleType, types.BuiltinFunctionType, types.MethodDescriptorType, type(np.sum))

_PLAIN_DESCRIPTORS = (
    types.FunctionType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    staticmethod,
    classmethod,
    Decorated,
    NAMED_TUPLE_FIELD,
)
_PLAIN_LOOKUPS: list[Any] = [
    kind.__getattribute__ for kind in (object, type, tuple, types.ModuleType, types.SimpleNamespace)
]
_PLAIN_STORES: list[Any] = [object.__setattr__, types.SimpleNamespace.__setattr__]
_MAPPINGS = (dict, OrderedDict, types.MappingProxyType)
_COLLECTIONS = (list, set, frozenset, *_MAPPINGS)
_READING_METHODS = ("keys", "values", "items", "copy", "index", "count")
_READING_OPERATORS = ("iter", "reversed", "contains", "getitem", "eq", "ne", "add", "mul", "rmul", "or")


def class_member(kind: type, name: str) -> Any:
    """What a class or its bases define under a name, with no descriptor run."""
    for base in kind.__mro__:  # Guards run this, so no generator.
        if name in (members := vars(base)):
            return members[name]
    return _ABSENT


def stored_attribute(value: Any, name: str, default: Any) -> Any:
    """An attribute that the object or its class simply holds; the default if there is none, or reading it runs code."""
    kind = type(value)
    member = class_member(kind, name)
    if issubclass(kind, type) or kind.__getattribute__ not in _PLAIN_LOOKUPS or hasattr(type(member), "__get__"):
        return default
    own = vars(value) if kind.__dictoffset__ else {}
    return own.get(name, default if member is _ABSENT else member)


def _is_plain_descriptor(member: Any) -> bool:
    # Each Cython module has a method type of its own.
    return isinstance(member, _PLAIN_DESCRIPTORS) or type(member).__name__ == "cython_function_or_method"


def _is_absent(kind: type, name: str) -> bool:
    return class_member(kind, name) is _ABSENT


class Object(Traced):
    """An instance of any class, whose special methods are traced if they are written in Python."""

    def has(self, name: str) -> bool:
        refuse(f"inspects a {self.kind.__name__}")

    def attribute(self, name: str) -> Any:
        refuse(f"reads the attribute {name} of a {self.kind.__name__}")

    def member(self, name: str) -> Any:
        """The stand-in for an attribute of the class."""
        return membrane.admit(*membrane.read(getattr, self.kind, current().held(self.kind), name))

    def read_property(self, name: str) -> Any:
        found = membrane.read(getattr, self.kind, current().held(self.kind), name)
        return membrane.admit(*membrane.read(getattr, *found, "fget"))(membrane.lift(self))

    def operate(self, name: str, function: Callable[..., Any], others: Sequence[Any]) -> Any:
        method = class_member(self.kind, f"__{name}__")
        if isinstance(method, types.FunctionType | Decorated):
            return self.member(f"__{name}__")(membrane.lift(self), *others)
        if name == "bool" and self._lacks("__bool__"):
            return self._lacks("__len__") or bool(len(membrane.lift(self)))
        if name in ("eq", "ne") and method is vars(object)[f"__{name}__"]:
            if class_member(self.kind, "__eq__") is not vars(object)["__eq__"]:
                return not self.operate("eq", operator.eq, others)
            current().compares_identity = True
            return name == "eq" if others[0] is self.proxy else NotImplemented
        if name[0] == "i" and name[1:] in proxy.BINARY and self._lacks(f"__{name}__"):
            return NotImplemented
        refuse(f"applies __{name}__ to a {self.kind.__name__}")

    def _lacks(self, name: str) -> bool:
        return bool(membrane.ask(_is_absent, self.kind, current().held(self.kind), name))


class Method(Object):
    """A method bound inside the trace."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @property
    def kind(self) -> type:
        return types.BuiltinMethodType

    def operate(self, name: str, function: Callable[..., Any], others: Sequence[Any]) -> Any:
        return name == "bool" or refuse("inspects a method")


class Outside(Object):
    """An object that exists apart from the call."""

    def __init__(self, value: Any, source: Source) -> None:
        self.value, self.source = value, source

    @property
    def kind(self) -> type:
        return type(self.value)

    @property
    def is_constant(self) -> bool:
        """Whether every call has this very object here."""
        return isinstance(self.source, Held)

    def read(self, function: Any, *args: Any) -> Any:
        return membrane.admit(*membrane.read(function, self.value, self.source, *args))

    def ask(self, function: Any, *args: Any) -> Any:
        return membrane.ask(function, self.value, self.source, *args)

    def has(self, name: str) -> bool:
        if self.kind not in _COLLECTIONS:
            self._check_lookup(name)
        return bool(self.ask(hasattr, name))

    def attribute(self, name: str) -> Any:
        value = self.value
        if self.kind in _COLLECTIONS:
            method = self._collection_method(name)
            return membrane.lift(Method(method)) if method else self.read(getattr, name)
        if self.is_constant and isinstance(value, _VALUES):
            return self._attribute_of_value(name)
        if self.is_constant and _is_library(value):
            member = attempt(getattr, value, name)  # This imports a lazy submodule, which is then an entry too.
            if not isinstance(value, types.ModuleType):
                return membrane.admit_constant(member)
            return (
                membrane.admit_entry(vars(value), name)
                if name in vars(value)
                else refuse(f"uses {value.__name__}.{name}")
            )
        if type(class_member(self.kind, name)) is property and self.kind.__getattribute__ in _PLAIN_LOOKUPS:
            return self.read_property(name)
        self._check_lookup(name)
        return self.read(getattr, name)

    def _attribute_of_value(self, name: str) -> Any:
        """A constant until it is patched. The guards look in dictionaries, so that no property runs in a call."""
        value, recording = self.value, current()
        if isinstance(value, np.finfo | np.iinfo) and name in vars(self.kind):
            members: Any = vars(self.kind)
            membrane.admit_entry(members, name)
        attempt(hasattr, value, name)  # A cached property becomes an entry.
        space = getattr(value, "__dict__", None)
        if space is not None:
            if name in space:
                return membrane.admit_entry(space, name)
            membrane.ask(operator.contains, space, recording.held(space), sys.intern(name))
        if isinstance(value, np.ufunc) and callable(member := getattr(np.ufunc, name, None)):
            if all("O" in loop for loop in value.types):
                refuse("uses a ufunc that calls Python")
            return membrane.lift(Method(functools.partial(membrane.lift(member), membrane.lift(self))))
        return membrane.admit_constant(attempt(getattr, value, name))

    def assign(self, name: str, value: Any) -> None:
        member, kind = class_member(self.kind, name), self.kind
        is_plain = member is _ABSENT or isinstance(member, types.MemberDescriptorType)
        if is_plain and class_member(kind, "__setattr__") in _PLAIN_STORES and self._has_read(getattr, name, value):
            # Were it the class's attribute that is read, the assignment would give the object one of its own.
            membrane.ask(_is_absent, kind, current().held(kind), name)
            return
        refuse(f"assigns to the attribute {name} of a {kind.__name__}")

    def _has_read(self, function: Any, key: Any, value: Any) -> bool:
        """Whether the value is the array that was read from this place, as it is at the end of `self.x += 1`."""
        recording = current()
        found = recording.found.get(recording.apply(function, self.source, recording.held(key)))
        return found is not None and found.stand_in is value and type(found.value) is np.ndarray

    def _check_lookup(self, name: str) -> None:
        """Refuse an attribute whose reading would run code."""
        value, kind = self.value, self.kind
        is_named = name in ("__name__", "__qualname__") and issubclass(kind, _NAMED)
        if issubclass(kind, _TRANSPARENT) or is_named:
            return
        member = class_member(kind, name)
        if issubclass(kind, type) and member is _ABSENT:
            member = class_member(value, name)
        is_own = name in (vars(value) if kind.__dictoffset__ and kind.__getattribute__ in _PLAIN_LOOKUPS else ())
        if member is _ABSENT:
            is_plain = is_own or (class_member(kind, "__getattr__") is _ABSENT and kind is not types.ModuleType)
        else:
            is_hidden = is_own and not issubclass(kind, type) and not hasattr(type(member), "__set__")
            is_plain = is_hidden or _is_plain_descriptor(member) or not hasattr(type(member), "__get__")
        if isinstance(member, functools.cached_property) and not is_own:
            # Once NumPy has run the call the value is stored, and the refusal no longer applies.
            membrane.ask(operator.contains, *membrane.read(vars, value, self.source), name)
        if not is_plain or kind.__getattribute__ not in _PLAIN_LOOKUPS:
            refuse(f"uses {kind.__name__}.{name}")

    def contents(self) -> Any:
        """A private copy of a collection, with every item admitted."""
        current().check_items(len(self.value))
        if self.kind is list:
            return membrane.items_of(self.value, self.source)
        keys = self.read(tuple)
        if self.kind in _MAPPINGS:
            return self.kind({key: self.read(operator.getitem, as_key(key)) for key in keys})
        return dict.fromkeys(keys).keys()

    def _collection_method(self, name: str) -> Callable[..., Any] | None:
        if name == "get" and self.kind in _MAPPINGS:
            return lambda key, default=None, /: self.proxy[key] if self.ask(operator.contains, as_key(key)) else default
        if name not in _READING_METHODS:
            return None
        return lambda *args: attempt(attempt(getattr, self.contents(), name), *args)

    def operate(self, name: str, function: Callable[..., Any], others: Sequence[Any]) -> Any:
        if self.kind in _COLLECTIONS:
            return self._operate_on_collection(name, function, others)
        if self.is_constant and (name == "hash" or isinstance(self.value, np.dtype) or _is_library(self.value)):
            operands = membrane.lower(list(others))
            if isinstance(self.value, np.dtype | type) and any(isinstance(item, Traced) for item in operands):
                refuse(f"applies __{name}__ to a type and a value")
            if name in ("hash", "eq", "ne", "str", "repr", "format", "bool", "or", "ror"):
                method = getattr(self.kind, f"__{name}__", None)
                return membrane.lift(attempt(method or function, self.value, *operands))
        if name == "getitem" and self.is_constant and _is_library(self.kind):
            if self.value is np.s_:
                return others[0]
            if calls.is_traced((function, self.value)):
                return calls.call_traced((function, self.value), others, {})
        is_inherited = class_member(self.kind, f"__{name}__") is class_member(tuple, f"__{name}__")
        if name in ("iter", "len", "getitem") and is_inherited:
            return attempt(function, self.read(_tuple_items), *others)
        return super().operate(name, function, others)

    def _operate_on_collection(self, name: str, function: Callable[..., Any], others: Sequence[Any]) -> Any:
        if name in ("len", "bool"):
            return self.ask(function)
        if name == "getitem" and type(others[0]) is not slice:
            return self.read(operator.getitem, operator.index(others[0]) if self.kind is list else as_key(others[0]))
        if name == "setitem" and self.kind in (list, dict) and type(others[0]) is not slice:
            key = operator.index(others[0]) if self.kind is list else as_key(others[0])
            if self._has_read(operator.getitem, key, others[1]):
                return None
        if name == "contains" and self.kind is not list:
            return self.ask(operator.contains, as_key(others[0]))
        if name in _READING_OPERATORS and (name == "iter" or self.kind not in (set, frozenset)):
            targets = [proxy.target_of(other) for other in others]
            opened = [
                t.contents() if isinstance(t, Outside) and t.kind is self.kind else o for t, o in zip(targets, others)
            ]
            return attempt(function, self.contents(), *opened)
        if name == "radd":
            return NotImplemented  # `+=` on a local list then extends it in place, as it must.
        refuse(f"applies __{name}__ to a {self.kind.__name__} from outside")


def _tuple_items(value: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(tuple.__iter__(value))


def _is_library(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] in _LIBRARIES
    # A class made by `exec` may claim to be from `builtins`.
    home = sys.modules.get(value.__module__) if isinstance(value, type) else None
    return home is not None and _is_library(home) and getattr(home, value.__name__, None) is value


def as_key(key: Any) -> Any:
    """The real object to look up in a real mapping."""
    target = proxy.target_of(key)
    if type(key) is tuple:
        return tuple(map(as_key, key))
    if isinstance(target, Outside) and target.is_constant:
        return target.value
    if type(key) not in membrane.PLAIN and not isinstance(target, Number):
        refuse("uses a key that is not a constant")
    real = pin(target)
    if isinstance(target, Number) and real != real:
        refuse("uses a NaN as a key, which only the same object matches")
    return real


class Instance(Object):
    """An object that the traced function made, and so may change."""

    def __init__(self, kind: type) -> None:
        self._kind = kind
        self.fields: dict[str, Any] = {}

    @property
    def kind(self) -> type:
        return self._kind

    def has(self, name: str) -> bool:
        member = class_member(self.kind, name)
        if name in self.fields or isinstance(member, types.MemberDescriptorType):
            return name in self.fields
        if hasattr(type(member), "__get__") and not _is_plain_descriptor(member):
            refuse(f"asks whether reading {self.kind.__name__}.{name} raises")
        return not self._lacks(name)

    def attribute(self, name: str) -> Any:
        member = class_member(self.kind, name)
        if name in self.fields:
            return self.fields[name]
        if type(member) is property:
            return self.read_property(name)
        if isinstance(member, types.FunctionType | Decorated):
            return membrane.lift(Method(functools.partial(self.member(name), membrane.lift(self))))
        if member is _ABSENT or isinstance(member, types.MemberDescriptorType):
            reject(f"raises AttributeError: {name}")
        return attempt(getattr, membrane.lift(self.kind), name)

    def assign(self, name: str, value: Any, directly: bool = False) -> None:
        member = class_member(self.kind, name)
        is_slot = isinstance(member, types.MemberDescriptorType)
        if not directly and class_member(self.kind, "__setattr__") not in _PLAIN_STORES:
            self.operate("setattr", setattr, (name, value))
        elif is_slot or (self.kind.__dictoffset__ and not hasattr(type(member), "__set__")):
            self.fields[name] = value
        else:
            refuse(f"assigns to {self.kind.__name__}.{name}")


class Super(Object):
    """The methods that `instance` inherits from the classes after `start`."""

    def __init__(self, start: type, instance: Any) -> None:
        self._start, self._instance = start, instance

    @property
    def kind(self) -> type:
        return super

    def attribute(self, name: str) -> Any:
        owner = kind_of(proxy.target_of(self._instance))
        bases = owner.__mro__[owner.__mro__.index(self._start) + 1 :] if self._start in owner.__mro__ else ()
        member = next((vars(base)[name] for base in bases if name in vars(base)), None)
        if member is not object.__init__ and not isinstance(member, types.FunctionType | Decorated):
            refuse(f"uses super().{name}, which is not a Python method")
        found = membrane.read(super, self._start, current().held(self._start), owner)
        method = membrane.admit(*membrane.read(getattr, *found, name))
        return membrane.lift(Method(functools.partial(method, self._instance)))


# Last, because these import this module in turn, and one of them derives from `Object`.
from fuse.tracer import calls, membrane, proxy  # noqa: E402
