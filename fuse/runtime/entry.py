"""The native functions that a call enters: they find the variant that applies and act on its outcome."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fuse.codegen.builder import Value
from fuse.internals import ARRAY_DATA, OBJECT_TYPE, PAYLOAD, TUPLE_ITEMS, slot
from fuse.ir.events import EXCEPTIONS
from fuse.ir.ops import Array
from fuse.ir.warn import ambient_events
from fuse.runtime.capi import EQUALITY, ERRSTATE, NONE, call_python, imported, new_tuple, shared
from fuse.runtime.interpreter import ABANDON, CHOOSER, KERNEL_COUNT, LAST_USED, MISS, RAISE, REFUSE, interpret
from fuse.runtime.native import WORD, Code, Import, Routine, Variable

MISSED = object()
"""What running a single variant returns when its guards fail."""
CALLS, KERNEL_CALLS = range(2)


class TailCall(functools.partial[Any]):
    """Returned in place of a result, for the receiver to call.

    The user's function then has its caller's frame right above its own, as `stacklevel` and `sys._getframe` expect.
    """


class Entry(NamedTuple):
    """A variant, installed for calls with so many positional arguments and these keywords."""

    variant: Any
    words: Array
    positional: int
    keywords: tuple[str, ...]


class DispatchState:
    """The fields of a dispatcher that native code uses."""

    __slots__ = ("_counts", "_entries", "_function", "last_variant")
    _counts: Array
    _entries: tuple[Entry, ...]
    """Replaced, never changed, so that a call holds on to all that it may run with one reference."""
    _function: Callable[..., Any]
    last_variant: Any


def _hand_over(dispatcher: Any, method: str, values: tuple[Any, ...], keywords: tuple[str, ...], cause: Any) -> Any:
    count = len(values) - len(keywords)
    args, kwargs = values[:count], dict(zip(keywords, values[count:])) if keywords else {}
    return dispatcher.miss(args, kwargs) if method == "miss" else dispatcher.abandoned(args, kwargs, cause)


@functools.lru_cache(maxsize=8)
def _warned_of(errstate: object) -> int:
    """The events that the error state, a new object for each setting, warns of; -1 if it asks more of kernels."""
    settings = np.geterr()
    return int(ambient_events()) if settings["under"] == "ignore" and {*settings.values()} <= {"ignore", "warn"} else -1


_HAND_OVER, _WARNED_OF = imported("python_hand_over", _hand_over), imported("warned_of", _warned_of)
_MISS, _ABANDONED = imported("miss", "miss"), imported("abandoned", "abandoned")
_NO_KEYWORDS, _MISSED = imported("no_keywords", ()), imported("missed", MISSED)


_TAIL_CALL, _NO_TEXT = imported("tail_call", TailCall), imported("no_text", b"")

_EXTRA_LEVELS = 2 if sys.version_info < (3, 12) else 0
"""Python 3.11 counts the call of the dispatcher and that of its builtin against the recursion limit."""
_SAFE_DEPTH = 4000
"""Each level also takes C stack, which a plain function does not, so under a higher limit they still count."""


def _call_user(
    code: Code, function: Value, arguments: Value | int, positional: Value | int, names: Value | int
) -> Value:
    levels = code.choose(code.status("Py_GetRecursionLimit") > _SAFE_DEPTH, 0, _EXTRA_LEVELS)
    with code.each(levels):
        code.c("Py_LeaveRecursiveCall")
    result = code.c("PyObject_Vectorcall", function, arguments, positional, names)
    with code.each(levels):
        code.status("Py_EnterRecursiveCall", code.c("PyBytes_AsString", _NO_TEXT))
    return result


def _field(code: Code, dispatcher: Value, name: str) -> Value:
    return code.get(dispatcher, slot(DispatchState, name))


def _counts(code: Code, dispatcher: Value) -> Value:
    return code.get(_field(code, dispatcher, "_counts"), ARRAY_DATA)


def _count(code: Code, dispatcher: Value, counter: int, amount: Value | int) -> None:
    counts = _counts(code, dispatcher)
    code.put(counts, counter * WORD, code.get(counts, counter * WORD) + amount)


def _set_last(code: Code, dispatcher: Value, variant: Value | Import) -> None:
    previous = _field(code, dispatcher, "last_variant")
    with code.when(previous.ne(code.word(variant))):
        code.put(dispatcher, slot(DispatchState, "last_variant"), shared(code, variant))
        code.c("Py_DecRef", previous)


@Routine
def hand_over(code: Code, dispatcher: Value, method: Value, call: Value, cause: Value) -> Value:
    """Leave the call, given as the words `arguments, positional, keywords`, to a method of the dispatcher."""
    with code.when(cause.eq(code.word(NONE))):
        _set_last(code, dispatcher, NONE)
    arguments, positional, keywords = code.fields(call, 3)
    values = new_tuple(code, arguments, positional + code.get(keywords, PAYLOAD))
    code.return_if(values.eq(0))
    result = call_python(code, _HAND_OVER, dispatcher, method, values, keywords, cause)
    code.c("Py_DecRef", values)
    return result


def _check_errstate(code: Code, dispatcher: Value, call: Value) -> Value:
    found = Variable(code, 0)
    code.return_if(code.status("PyContextVar_Get", ERRSTATE, NONE, found.address).ne(0))
    state = found.get()
    (events,) = code.replace_when(
        state.ne(code.word(NONE)), [code.word(EXCEPTIONS.value)], lambda: [_ask_python(code, state)], rare=True
    )
    code.c("Py_DecRef", state)
    with code.when(events < 0, rare=True):
        code.return_if(code.c("PyErr_Occurred").ne(0))
        code.ret(hand_over(code, dispatcher, _ABANDONED, call, NONE))
    return events


def _ask_python(code: Code, state: Value) -> Value:
    answer = call_python(code, _WARNED_OF, state)
    (events,) = code.replace_when(answer.ne(0), [code.word(-1)], lambda: [code.c("PyLong_AsSsize_t", answer)], False)
    code.c("Py_DecRef", answer)
    return events


def _chosen(code: Code, chooser: Value, plain: Value) -> list[Value]:
    code.c("Py_DecRef", plain)
    return [code.c("PyObject_CallNoArgs", chooser)]


@Routine
def try_entries(code: Code, dispatcher: Value, entries: Value, call: Value) -> Value:
    """The answer of the first entry that applies, null with an exception set, or `MISS`."""
    code.is_hot = True
    ambient = _check_errstate(code, dispatcher, call)
    arguments, positional, keywords = code.fields(call, 3)
    with code.each(code.get(entries, PAYLOAD)) as k:
        variant, array, count, names = code.fields(code.get(entries, k * WORD + TUPLE_ITEMS) + TUPLE_ITEMS, 4)
        code.jump_if(code.c("PyLong_AsSsize_t", count).ne(positional), "other")
        with code.when(names.ne(keywords)):
            equal = code.status("PyObject_RichCompareBool", names, keywords, EQUALITY)
            code.return_if(equal < 0)
            code.jump_if(equal.eq(0), "other")
        words = code.get(array, ARRAY_DATA)
        outcome = interpret(code, words, arguments, ambient)
        code.jump_if(outcome.eq(MISS), "other")
        code.return_if(outcome.eq(RAISE))

        code.put(words, LAST_USED * WORD, code.get(_counts(code, dispatcher), CALLS * WORD))
        _set_last(code, dispatcher, variant)
        with code.when(outcome.eq(REFUSE)):
            chooser, plain = code.get(words, CHOOSER * WORD), shared(code, _field(code, dispatcher, "_function"))
            (function,) = code.replace_when(chooser.ne(0), [plain], functools.partial(_chosen, code, chooser, plain))
            code.return_if(function.eq(0))
            names = code.choose(keywords.eq(code.word(_NO_KEYWORDS)), 0, keywords)
            result = _call_user(code, function, arguments, positional, names)
            code.c("Py_DecRef", function)
            code.ret(result)
        with code.when((outcome & ABANDON).ne(0), rare=True):
            code.ret(hand_over(code, dispatcher, _ABANDONED, call, outcome - ABANDON))
        _count(code, dispatcher, KERNEL_CALLS, code.get(words, KERNEL_COUNT * WORD))
        code.ret(outcome)
        code.begin("other")
    return code.word(MISS)


def _describe_call(code: Code, arguments: Value, positional: Value, keywords: Value) -> Value:
    call = code.local(3 * WORD)
    code.fill(call, arguments, positional, code.choose(keywords.eq(0), _NO_KEYWORDS, keywords))
    return call


@Routine
def dispatch(code: Code, dispatcher: Value, arguments: Value, positional: Value, keywords: Value) -> Value:
    """`dispatcher(*args, **kwargs)`, as a builtin method."""
    code.is_hot = True
    _count(code, dispatcher, CALLS, 1)
    call = _describe_call(code, arguments, positional, keywords)
    entries = shared(code, _field(code, dispatcher, "_entries"))
    result = try_entries(code, dispatcher, entries, call)
    code.c("Py_DecRef", entries)
    answer = Variable(code, result)
    with code.when(result.eq(MISS), rare=True):
        answer.set(hand_over(code, dispatcher, _MISS, call, NONE))
    with code.repeat() as leave_if:
        result = answer.get()
        leave_if(result.eq(0))
        leave_if(code.get(result, OBJECT_TYPE).ne(code.word(_TAIL_CALL)))
        answer.set(_call_user(code, result, 0, 0, 0))
        code.c("Py_DecRef", result)
    return answer.get()


@Routine
def run_entries(code: Code, module: Value, arguments: Value, positional: Value, keywords: Value) -> Value:
    """The builtin `run(dispatcher, entries, /, *args, **kwargs)`, which returns `MISSED` if none applies."""
    call = _describe_call(code, arguments + 2 * WORD, positional - 2, keywords)
    result = try_entries(code, *code.fields(arguments, 2), call)
    code.return_if(result.ne(MISS), result)
    return shared(code, _MISSED)
