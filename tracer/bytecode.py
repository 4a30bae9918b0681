"""Checks a function's bytecode for what the membrane cannot hold, and makes the copy that is traced."""

import bisect
import dis
import inspect
import re
from types import CodeType, FrameType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fuse.ir.graph import Line

_FORBIDDEN = {
    "IMPORT_NAME": "imports a module",
    "STORE_GLOBAL": "assigns to a global",
    "DELETE_GLOBAL": "deletes a global",
    "LOAD_BUILD_CLASS": "defines a class",
    **dict.fromkeys(["MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"], "matches a structural pattern"),
}

_HARMLESS_ATTRIBUTES = {"__name__", "__qualname__", "__call__", "__init__", "__post_init__", "__setattr__"}
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Scan(NamedTuple):
    code: CodeType
    """The code without exception handlers: whatever is raised ends the trace, and no `finally` runs."""
    obstacle: tuple[str, Line] | None
    compares_identity: bool
    """Whether `is` has anything but a constant on its right."""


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
    obstacle, compares_identity, previous = None, False, ""
    for instruction in dis.get_instructions(code):
        if not obstacle and (reason := objection(instruction, code, outer)):
            number = instruction.positions and instruction.positions.lineno
            obstacle = reason, Line(code.co_filename, number or code.co_firstlineno)
        compares_identity |= instruction.opname == "IS_OP" and (previous != "LOAD_CONST" or instruction.is_jump_target)
        previous = instruction.opname
    constants = list(code.co_consts)
    for position, constant in enumerate(constants):
        if isinstance(constant, CodeType):
            inner = _scan(constant, outer.intersection(constant.co_freevars))
            constants[position], obstacle = inner.code, obstacle or inner.obstacle
            compares_identity |= inner.compares_identity
    return Scan(code.replace(co_consts=tuple(constants), co_exceptiontable=b""), obstacle, compares_identity)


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
