"""A function's bytecode as steps, with the stack and the live variables before each."""

import dis
import functools
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, Literal, NamedTuple

from bytecode import Bytecode
from bytecode.instr import CellVar, Instr, InstrLocation, Label, TryBegin, TryEnd

from fuse.ir.graph import Line

NULL_IS_ON_TOP = sys.version_info >= (3, 13)
"""Whether the NULL that a call needs lies above the callable, or below it."""

CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
APPENDS = ("LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "MAP_ADD", "DICT_UPDATE", "DICT_MERGE")
_MAKES_NOTHING = ("STORE_", "DELETE_", "POP_", "JUMP_", "RETURN_", "RAISE_", "RERAISE", "NOP", "END_FOR", *APPENDS)
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ITERABLE_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SEE_FRAME = ("locals", "eval", "exec", "breakpoint")
_LOOK_ABOVE = {"stacklevel", "warn", "_getframe", "f_back"}


class Handler(NamedTuple):
    target: Any
    depth: int
    push_lasti: bool


class Slot(NamedTuple):
    kind: Literal["value", "null", "private"]
    """A private slot is the interpreter's own: an exception being handled, a variable that a comprehension hides."""
    makers: frozenset[int]


Stack = tuple[Slot, ...]


@dataclass(eq=False)
class Step:
    """Instructions that nothing may come between."""

    instructions: list[Instr]
    handler: Handler | None
    target: int | None = None

    def __post_init__(self) -> None:
        self.main = self.instructions[0 if self.instructions[0].name == "END_FOR" else -1]
        self.name = self.main.name
        self.arg: Any = self.main.arg

    @property
    def loads_method(self) -> bool:
        is_flagged = self.name in ("LOAD_ATTR", "LOAD_SUPER_ATTR") and isinstance(self.arg, tuple) and self.arg[0]
        return self.name == "LOAD_METHOD" or bool(is_flagged)

    def effect(self, jumps: bool = False) -> int:
        return sum(instruction.stack_effect(jumps) for instruction in self.instructions)

    def made(self, jumps: bool = False) -> list[Any]:
        """The kinds of the slots that it leaves on top of the stack."""
        if self.loads_method or (self.name == "LOAD_GLOBAL" and self.arg[0]):
            return ["value", "null"] if NULL_IS_ON_TOP else ["null", "value"]
        if self.name == "FOR_ITER" and jumps:
            return ["private"] * (self.effect(jumps) > 0)
        if self.name in ("PUSH_NULL", "LOAD_FAST_AND_CLEAR"):
            return ["null" if self.name == "PUSH_NULL" else "private"]
        if self.name in ("UNPACK_SEQUENCE", "UNPACK_EX", "BEFORE_WITH"):
            return ["value"] * (self.effect() + 1)
        return [] if self.name.startswith(_MAKES_NOTHING) else ["value"]


def can_be_split(code: CodeType) -> bool:
    """Whether the code would behave the same if it were rewritten, and moved to another frame midway."""
    # An inlined comprehension's variable may have a second slot, or become a cell for a while.
    if code.co_flags & _ASYNCHRONOUS or set(code.co_varnames) & set(code.co_freevars) or "f_locals" in code.co_names:
        return False
    # A generator with segments runs inside another, whose frame would come between it and its consumer's.
    keywords = {name for constant in code.co_consts if type(constant) is tuple for name in constant}
    if code.co_flags & inspect.CO_GENERATOR and _LOOK_ABOVE & {*code.co_names, *keywords}:
        return False
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PRECALL")]
    for step, following in itertools.pairwise(itertools.dropwhile(lambda step: step.opname != "RESUME", steps)):
        name = step.argval if step.opname == "LOAD_GLOBAL" else None
        sees_frame = name in _SEE_FRAME or (name in ("vars", "dir") and following.opname == "CALL")
        if sees_frame or step.opname in ("MAKE_CELL", "SEND"):
            return False
    return True


class Flow:
    """A *point* is the place before a step, and has the step's number."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.listing = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
        steps = self._steps()
        start = next(k for k, step in enumerate(steps, 1) if step.name == "RESUME")
        self.prologue, self.steps, self.start = [step.main for step in steps[:start]], steps, start
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        texts = " ".join(step.arg for step in steps if step.name == "LOAD_CONST" and type(step.arg) is str)
        self._quoted = frozenset(re.findall(r"\w+", texts)).intersection(code.co_varnames)
        """These count as read throughout: `np.r_["a, b"]` looks in its caller's frame."""
        self.variables = (*code.co_varnames, *self._rename_hidden())
        self.stacks = self._stacks()
        self.live = self._liveness()

    def _steps(self) -> list[Step]:
        groups: list[tuple[list[Instr], TryBegin | None]] = []
        places: dict[Any, int] = {}
        block, previous = None, ""
        for item in self.listing:
            if isinstance(item, Label):
                places[item] = len(groups)
            elif isinstance(item, TryBegin | TryEnd):
                block = item if isinstance(item, TryBegin) else None
            elif isinstance(item, Instr):
                item.location = _writable(item.location)
                if previous in ("KW_NAMES", "PRECALL", "YIELD_VALUE") or (previous == "END_FOR" and NULL_IS_ON_TOP):
                    groups[-1] = [*groups[-1][0], item], groups[-1][1] if previous == "END_FOR" else block
                else:
                    groups += [([part], block) for part in _plain(item, self.code.co_cellvars)]
                previous = item.name
        return [
            Step(
                group,
                block and Handler(places[block.target], block.stack_depth, block.push_lasti),  # type: ignore[arg-type]
                places[group[0].arg] if group[0].has_jump() else None,
            )
            for group, block in groups
        ]

    def _rename_hidden(self) -> list[str]:
        """Give the variables of inlined comprehensions names of their own, so that nothing is hidden on the stack.

        One that hides no other variable keeps its name, under which a library may look for it.
        """
        steps, fixed = self.steps, self._quoted.union(self.code.co_cellvars)
        hiders = {p: s.arg for p, s in enumerate(steps) if s.name == "LOAD_FAST_AND_CLEAR" and type(s.arg) is str}
        hiders = {point: name for point, name in hiders.items() if name not in fixed}
        around = {
            point: [p for slot in stack if len(slot.makers) == 1 for p in slot.makers if p in hiders]
            for point, stack in (self._stacks() if hiders else {}).items()
        }
        shared = set(self.listing.argnames)
        for point, outer in around.items():
            step = steps[point]
            is_hidden = any(hiders[p] == step.arg for p in outer)
            if "_FAST" in step.name and type(step.arg) is str and is_hidden == (point in hiders):
                shared.add(step.arg)
        names = {point: f"{name}.{point}" if name in shared else name for point, name in hiders.items()}
        for point, outer in around.items():
            step, hidden = steps[point], {hiders[p]: names[p] for p in outer}
            if point in names:
                steps[point] = Step([Instr("LOAD_CONST", None, location=step.main.location)], step.handler)
            elif "_FAST" in step.name and type(step.arg) is str and step.arg in hidden:
                steps[point] = Step([Instr(step.name, hidden[step.arg], location=step.main.location)], step.handler)
        return [name for name in names.values() if name not in self.code.co_varnames]

    def following(self, point: int) -> list[int]:
        """Where a step that raises nothing can lead."""
        step = self.steps[point]
        return [point + 1] * (not step.main.is_final()) + ([] if step.target is None else [step.target])

    def _stacks(self) -> dict[int, Stack]:
        stacks: dict[int, Stack] = {self.start: ()}
        pending = [self.start]
        while pending:
            point = pending.pop()
            for other, stack in self._stacks_after(point, stacks[point]):
                known = stacks.get(other, stack)
                merged = tuple(Slot(a.kind, a.makers | b.makers) for a, b in zip(known, stack, strict=True))
                if stacks.get(other) != merged:
                    stacks[other] = merged
                    pending.append(other)
        return stacks

    def _stacks_after(self, point: int, stack: Stack) -> Iterator[tuple[int, Stack]]:
        step, makers = self.steps[point], frozenset([point])
        if handler := step.handler:
            yield handler.target, (*stack[: handler.depth], *[Slot("private", makers)] * (1 + handler.push_lasti))
        for count, other in enumerate(self.following(point), step.main.is_final()):
            if step.name == "COPY":
                yield other, (*stack, stack[-step.arg])
            elif step.name == "SWAP":
                yield other, (*stack[: -step.arg], stack[-1], *stack[1 - step.arg : -1], stack[-step.arg])
            else:
                made = [Slot(kind, makers) for kind in step.made(jumps=count == 1)]
                yield other, (*stack[: len(stack) + step.effect(jumps=count == 1) - len(made)], *made)

    def _liveness(self) -> dict[int, frozenset[str]]:
        quoted = self._quoted
        live = dict.fromkeys(self.stacks, quoted)
        is_changing = True
        while is_changing:
            is_changing = False
            for point in sorted(live, reverse=True):
                step = self.steps[point]
                names = quoted.union(*(live[other] for other in self.following(point)))
                if step.name.startswith("LOAD_FAST"):
                    names |= {step.arg} if isinstance(step.arg, str) else set()
                elif step.name in ("STORE_FAST", "DELETE_FAST") and step.arg not in quoted:
                    names -= {step.arg}
                names |= live[step.handler.target] if step.handler else set()
                is_changing |= names != live[point]
                live[point] = names
        return live

    def is_open(self, point: int) -> bool:
        """Whether a segment can start or end here."""
        return point in self.stacks and all(slot.kind != "private" for slot in self.stacks[point])

    def open_before(self, point: int) -> int:
        return next(earlier for earlier in range(point, self.start - 1, -1) if self.is_open(earlier))

    def reach(self, starts: Iterable[int], stops: Callable[[int], bool]) -> set[int]:
        """The points that can be reached without running a step for which `stops` is true."""
        found, pending = set(), list(starts)
        while pending:
            if (point := pending.pop()) not in found:
                found.add(point)
                pending += [] if stops(point) else self.following(point)
        return found

    def ahead(self, point: int) -> list[int]:
        """The points that may come after this one, by way of exceptions too."""
        found, starts = set[int](), {point}
        while starts:
            found |= self.reach(starts, found.__contains__)
            starts = {handler.target for p in found if (handler := self.steps[p].handler)} - found
        return sorted(found)

    def is_in_loop(self, point: int) -> bool:
        return any(start <= point <= end for start, end in self._loops)

    @functools.cached_property
    def _loops(self) -> list[tuple[int, int]]:
        return [(step.target, p) for p, step in enumerate(self.steps) if step.target is not None and step.target <= p]

    def open_from(self, starts: Iterable[int]) -> set[int]:
        return set(filter(self.is_open, self.reach(starts, self.is_open)))

    def line(self, point: int) -> Line:
        number = self.steps[point].main.lineno
        return Line(self.code.co_filename, number if isinstance(number, int) else self.code.co_firstlineno)


def _writable(location: InstrLocation | None) -> InstrLocation | None:
    """`bytecode` writes a column from 128 to 255 as one byte, which CPython takes for the start of the next entry."""
    is_far = location and 128 <= (location.end_col_offset or 0) < 256
    return InstrLocation(location.lineno, location.lineno, None, None) if location and is_far else location


def _plain(instruction: Instr, cells: Container[str]) -> list[Instr]:
    """`LOAD_FAST_LOAD_FAST` and its like as two, and a load of an argument's cell marked as one of a cell."""
    names = re.findall("(?:LOAD|STORE)_FAST", instruction.name)
    if "_".join(names) != instruction.name:
        return [instruction]
    arguments: Any = instruction.arg if len(names) > 1 else [instruction.arg]
    return [
        Instr(name, CellVar(argument) if argument in cells else argument, location=instruction.location)
        for name, argument in zip(names, arguments)
    ]
