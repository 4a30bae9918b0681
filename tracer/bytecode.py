"""Checks a function's bytecode for what the membrane cannot hold, and makes the copy that is traced."""

import bisect
import dis
import inspect
import itertools
import re
from types import CodeType, FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from bytecode import Bytecode
from bytecode.instr import Instr, InstrLocation

from fuse.ir.graph import Line

_FORBIDDEN = {
    "IMPORT_NAME": "imports a module",
    "STORE_GLOBAL": "assigns to a global",
    "DELETE_GLOBAL": "deletes a global",
    "LOAD_BUILD_CLASS": "defines a class",
    **dict.fromkeys(["MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"], "matches a structural pattern"),
}

_HARMLESS_ATTRIBUTES = {"__name__", "__qualname__", "__call__", "__init__", "__post_init__", "__setattr__"}
SINGLETONS = (type(None), bool, type(...))
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Scan(NamedTuple):
    code: CodeType
    """The code without exception handlers: whatever is raised ends the trace, and no `finally` runs.

    Its `is` asks the tracer.
    """
    obstacle: tuple[str, Line] | None
    compares_identity: bool
    """Whether `is` has anything but None, a bool or `...` on its right."""


class Loop(NamedTuple):
    reads: frozenset[str]
    """The variables that a trip may read before it assigns them."""


_COLLECTS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_ENDS_TRIP = ("JUMP_BACKWARD", "END_FOR", "POP_TOP", "POP_ITER", "NOP")

_NEVER_FALLS_THROUGH = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")

_instructions: WeakKeyDictionary[CodeType, list[dis.Instruction]] = WeakKeyDictionary()
_loops: WeakKeyDictionary[CodeType, list[range]] = WeakKeyDictionary()
_scans: WeakKeyDictionary[CodeType, Scan] = WeakKeyDictionary()


def is_introspective(attribute: str) -> bool:
    """Whether an attribute could tell a stand-in from the real thing, or lead around the membrane."""
    return attribute.startswith(("__", "gi_")) and attribute not in _HARMLESS_ATTRIBUTES


def scan(code: CodeType) -> Scan:
    known = _scans.get(code)
    # Code objects from different files can be equal.
    if known is None or known.code.co_filename != code.co_filename:
        known = _scans[code] = _scan(code, frozenset(code.co_freevars))
    return known


def _steps(code: CodeType) -> list[dis.Instruction]:
    if code not in _instructions:
        _instructions[code] = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    return _instructions[code]


def is_in_loop(frame: FrameType) -> bool:
    code = frame.f_code
    if code not in _loops:
        _loops[code] = [range(step.argval, step.offset + 1) for step in _steps(code) if "BACKWARD" in step.opname]
    return any(frame.f_lasti in span for span in _loops[code])


def loop_after(frame: FrameType) -> Loop | None:
    """The `for` loop that iterates over the result of the call that the frame is making, if one does."""
    code = frame.f_code
    steps = _steps(code)
    offsets = [step.offset for step in steps]
    head = bisect.bisect(offsets, frame.f_lasti) + 1
    if [step.opname for step in steps[head - 1 : head + 1]] != ["GET_ITER", "FOR_ITER"]:
        return None
    body = steps[head + 1 : bisect.bisect_left(offsets, steps[head].argval)]
    actions = [step.opname for step in body if step.opname not in _ENDS_TRIP]
    if "YIELD_VALUE" in actions or actions[-1] in _COLLECTS:
        return None  # No variable shows what changes: whatever consumes a generator, or a comprehension's result.
    # A cell can be read by any function that the body calls.
    reads = {*code.co_cellvars, *code.co_freevars} - {body[0].argval if body[0].opname == "STORE_DEREF" else ""}
    reads |= set(code.co_varnames[:1] if "__class__" in code.co_freevars else ())  # As `super()` does.
    assigned: dict[int, frozenset[str]] = {head + 1: frozenset()}
    pending = [head + 1]
    while pending:
        step, known = steps[place := pending.pop()], assigned[place]
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        for action, name in zip(re.findall("(LOAD|STORE|DELETE)_FAST", step.opname), names):
            reads |= {name} - known if action != "STORE" else set()
            known |= {name} if action == "STORE" else set()
        following = [] if step.opname in _NEVER_FALLS_THROUGH else [place + 1]
        following += [bisect.bisect_left(offsets, step.argval)] if step.opcode in dis.hasjrel else []
        for other in following:
            if other != head and not (other in assigned and assigned[other] <= known):
                assigned[other] = known & assigned.get(other, known)
                pending.append(other)
    return Loop(frozenset(reads))


def _scan(code: CodeType, outer: frozenset[str]) -> Scan:
    """`outer` names the variables that belong to a function which is not being traced."""
    obstacle, compares_identity = None, _compares_identity(code)
    for instruction in dis.get_instructions(code):
        if not obstacle and (reason := objection(instruction, code, outer)):
            number = instruction.positions and instruction.positions.lineno
            obstacle = reason, Line(code.co_filename, number or code.co_firstlineno)
    code = _asking_identity(code) if compares_identity else code
    constants = list(code.co_consts)
    for position, constant in enumerate(constants):
        if isinstance(constant, CodeType):
            inner = _scan(constant, outer.intersection(constant.co_freevars))
            constants[position], obstacle = inner.code, obstacle or inner.obstacle
            compares_identity |= inner.compares_identity
    return Scan(code.replace(co_consts=tuple(constants), co_exceptiontable=b""), obstacle, compares_identity)


class _Identical:
    """Contains each pair of stand-ins that stand for one object."""

    def __contains__(self, pair: tuple[Any, Any]) -> bool:
        from fuse.tracer.identity import is_same  # It needs the recording, which needs this module.

        return is_same(*pair)


def identity_test(inverted: Any) -> list[tuple[str, Any]]:
    """The instructions that replace `IS_OP`, for which Python has no hook."""
    return [("BUILD_TUPLE", 2), ("LOAD_CONST", _Identical()), ("CONTAINS_OP", inverted)]


def _compares_identity(code: CodeType) -> bool:
    return any(
        step.opname == "IS_OP"
        and (step.is_jump_target or before.opname != "LOAD_CONST" or type(before.argval) not in SINGLETONS)
        for before, step in itertools.pairwise(_steps(code))
    )


def with_traced_identity(code: CodeType) -> CodeType:
    """The code, handlers and all, with each `is` in it and in its nested functions asking the tracer."""
    constants = tuple(with_traced_identity(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    code = code.replace(co_consts=constants)
    return _asking_identity(code) if _compares_identity(code) else code


def _asking_identity(code: CodeType) -> CodeType:
    listing: Any = Bytecode.from_code(code)
    items = []
    for item in listing:
        if isinstance(item, Instr) and item.location:
            # `bytecode` writes some columns wrongly, and only lines are needed.
            item.location = InstrLocation(item.location.lineno, item.location.lineno, None, None)
        if isinstance(item, Instr) and item.name == "IS_OP":
            items += [Instr(name, arg, location=item.location) for name, arg in identity_test(item.arg)]
        else:
            items.append(item)
    listing[:] = items
    return Bytecode.to_code(listing)


def objection(instruction: dis.Instruction, code: CodeType, outer: frozenset[str]) -> str | None:
    name, argument = instruction.opname, instruction.argval
    if code.co_flags & _ASYNCHRONOUS:
        return "is asynchronous"
    if name in ("STORE_DEREF", "DELETE_DEREF") and argument in outer:
        return f"assigns to the nonlocal {argument}"
    if name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR") and is_introspective(argument):
        return f"reads the attribute {argument}"
    if name == "PUSH_EXC_INFO" and code.co_flags & inspect.CO_GENERATOR:
        return "has a generator that cleans up when it is closed"
    return _FORBIDDEN.get(name)
