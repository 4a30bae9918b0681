"""Puts a trace's sources and guards in the user's terms."""

import inspect
import operator
import reprlib
from collections.abc import Callable
from typing import Any

from fuse.ir import call
from fuse.ir.index import dense_strides
from fuse.ir.printer import format_type
from fuse.runtime.variant import Note

_MAX_DEPTH = 6


class Names:
    def __init__(self, function: Callable[..., Any], note: Note) -> None:
        code = getattr(function, "__code__", None)
        self._note = note
        self._parameters = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
        cells = getattr(function, "__closure__", None) or ()
        self._cells = {id(cell): name for cell, name in zip(cells, code.co_freevars if code else ())}
        given = [*self._parameters, *(f"args[{k}]" for k in range(len(self._parameters), note.positional))]
        self._arguments = [*given[: note.positional], *note.keywords]

    def of(self, source: call.Source, depth: int = 0) -> str:
        """How the function reaches a value: `config.layers[0]`, say."""
        match source:
            case call.Argument():
                return self._arguments[source.position]
            case call.Size():
                return str(source.size)
            case call.Held(value):
                return str(getattr(value, "__name__", "")) or reprlib.repr(value)
            case call.Apply(_, (call.Held(cell), _)) if id(cell) in self._cells:
                return str(self._cells[id(cell)])
            case call.Apply(operator.getitem, (call.Held(dict()), call.Held(name))):
                return str(name)
            case call.Apply(operator.getitem, (call.Apply(_, (_, call.Held(kind))), call.Held(key))) if (
                "defaults" in str(kind)
            ):
                return str(self._parameters[key] if isinstance(key, int) and -key <= len(self._parameters) else key)
            case call.Apply(function, (owner, call.Held(key))) if (
                function in (getattr, operator.getitem) and depth < _MAX_DEPTH
            ):
                return self.of(owner, depth + 1) + (f".{key}" if function is getattr else f"[{key!r}]")
            case call.Apply(function, args) if depth < _MAX_DEPTH:
                return f"{getattr(function, '__name__', 'f')}({', '.join(self.of(arg, depth + 2) for arg in args)})"
        return "..."

    def facts(self) -> dict[str, str]:
        """What the guards require of each value."""
        form = f"{self._note.positional} positional" + "".join(f", {name}=" for name in self._note.keywords)
        facts = {"the form of the call": f"({form})"}
        for guard in self._note.traced.guards:
            subject = f"{guard.size} >= 0" if isinstance(guard, call.Holds) else self.of(guard.source)
            facts.setdefault(subject, self._fact(guard))
        return facts

    def _fact(self, guard: call.Guard) -> str:
        match guard:
            case call.IsArray(_, dtype, shape, strides):
                return format_type(dtype, shape) + f" with strides {strides}" * (strides != dense_strides(shape))
            case call.HasType():
                return f"any {guard.kind.__name__}"
            case call.Equals():
                return reprlib.repr(guard.value)
            case call.Is():
                return f"{'' if guard.expected else 'not '}{self.of(guard.other)}"
            case call.Disjoint():
                return f"apart from {self.of(guard.other)}"
        return "true" if isinstance(guard, call.Holds) else "any size"


def why_traced(before: Names, after: Names) -> str:
    """What differs between the calls for which two traces were made."""
    old, new = before.facts(), after.facts()
    changes = [f"{name} was {fact}, now {new[name]}" for name, fact in old.items() if new.get(name, fact) != fact]
    dropped = [f"{name} no longer holds" for name, fact in old.items() if name not in new and fact == "true"]
    return (
        "; ".join((changes or dropped)[:3]) or "an object that it uses was replaced, or arguments overlap differently"
    )
