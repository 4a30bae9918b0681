"""Rewrites a function so that, at each entry, it offers the coming steps to a compiled segment.

All the original steps remain. A segment that declines costs only the offer, and errors are raised by the user's own
instructions, in the user's own frame.
"""

from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

from bytecode.instr import CellVar, Compare, FreeVar, Instr, Label

from fuse.live.flow import Flow, Handler
from fuse.live.writer import Writer
from fuse.runtime.entry import TailCall

TABLE = ".table"
"""The free variable that holds what a driver calls. As constants these would leak: code objects are never collected."""
CAPTURE = 0
"""The first place in the table."""


class Unbound:
    """A segment is offered one of these for a variable that has no value. No guard holds for it."""


UNBOUND = Unbound()


class Exit(NamedTuple):
    """Where a segment ends. It returns the exit's number, the values of the slots above `kept`, then the variables."""

    point: int
    kept: int
    names: tuple[str, ...]


class Offer(NamedTuple):
    place: int
    """In the table: a function of the stack's values and then these variables, which gives an exit or None."""
    names: tuple[str, ...]
    exits: tuple[Exit, ...]


class Resume(NamedTuple):
    """A start in the middle, with these variables bound."""

    point: int
    names: tuple[str, ...]


def driver_code(
    flow: Flow, offers: Mapping[int, Offer], callees: Mapping[int, int], resume: Resume | None = None
) -> CodeType:
    """`callees` gives, for a call's point, the place of a function that replaces what is called.

    On an exit that it does not know, the driver hands `(point, result, stack, cells)` to `CAPTURE`, and returns the
    `TailCall` that this gives, for its caller to make. A resumed one is a function of `self` and a list that holds one
    tuple, with all cells in its closure.
    """
    return _Driver(flow, offers, callees, resume).code()


class _Driver(Writer):
    def __init__(self, flow: Flow, offers: Mapping[int, Offer], callees: Mapping[int, int], resume: Resume | None):
        super().__init__(flow)
        self.offers, self.callees, self.resume = offers, callees, resume
        self.plain = {point: Label() for point in flow.stacks}
        """After the point's offer."""
        self.transfer = Label()
        self._unbound: list[tuple[Label, Label]] = []
        """For each offered variable, where its load fails to and where that goes on."""
        code = flow.code
        self.cells = () if resume else code.co_cellvars
        self.free = (*(code.co_cellvars if resume else ()), *code.co_freevars, TABLE)

    def code(self) -> CodeType:
        flow, resume = self.flow, self.resume
        exits = (exit.point for offer in self.offers.values() for exit in offer.exits)
        watched = {*self.offers, *self.callees, *exits, *([resume.point] if resume else [])}
        exposed = {maker for point in watched for slot in flow.stacks[point] for maker in slot.makers}
        self._prologue()
        for point in sorted(flow.stacks):
            step = flow.steps[point]
            self.location = step.main.location
            self.protect(step.handler)
            self.place(self.labels[point])
            if point in self.offers:
                self._offer(point, self.offers[point])
            if point in watched:
                self.place(self.plain[point])
            if point in self.callees:
                self._replace_callee(point)
            if resume and isinstance(step.arg, CellVar):
                self.emit(step.name, FreeVar(step.arg.name))
            else:
                self.copy_step(point, point in exposed)
            if point in self.callees:
                self._follow_callee()
        self._transfer()
        self.location = None
        for failed, loaded in self._unbound:
            self.place(failed)
            self.emit("POP_TOP")
            self.emit("LOAD_CONST", UNBOUND)
            self.jump(loaded)
        return self.finish((".self", ".state") if resume else None, self.cells, self.free)

    def _prologue(self) -> None:
        self.items.append(Instr("COPY_FREE_VARS", len(self.free), location=self.flow.prologue[0].location))
        dropped = ("COPY_FREE_VARS", "MAKE_CELL") if self.resume else ("COPY_FREE_VARS",)
        self.items += [instruction for instruction in self.flow.prologue if instruction.name not in dropped]
        if self.resume:
            self.emit("LOAD_FAST", ".state")
            self.apply_constant(list.pop)
            self.spread(self.flow.stacks[self.resume.point], self.resume.names)
            self.jump(self.plain[self.resume.point])

    def _from_table(self, place: int) -> None:
        self.emit("LOAD_DEREF", FreeVar(TABLE))
        self.item(place)

    def _cell(self, name: str) -> Any:
        return CellVar(name) if name in self.cells else FreeVar(name) if name in self.free else None

    def _offer(self, point: int, offer: Offer) -> None:
        stack, handler, declined = self.flow.stacks[point], self.flow.steps[point].handler, Label()
        self._from_table(offer.place)
        self.prepare_call()
        count = self.copy_values(stack, above=2)
        for depth, name in enumerate(offer.names, len(stack) + 2 + count):
            failed, loaded = Label(), Label()
            self._unbound.append((failed, loaded))
            self.protect(Handler(failed, depth, False))
            self.emit("LOAD_DEREF", cell) if (cell := self._cell(name)) else self.load_checked(name)
            self.protect(None)
            self.place(loaded)
        self.protect(handler)
        self.call(count + len(offer.names))
        self.protect(None)
        self.emit("COPY", 1)
        self.skip_if("NONE", declined)
        for number, exit in enumerate(offer.exits):
            self.emit("COPY", 1)
            self.item(0)
            self.emit("LOAD_CONST", number)
            self.emit("COMPARE_OP", Compare.EQ)
            self.skip_if("FALSE", other := Label())
            self.drop_below(stack[exit.kept :])
            self.spread(self.flow.stacks[exit.point][exit.kept :], exit.names, first=1)
            self.jump(self.plain[exit.point])
            self.place(other)
        self.emit("LOAD_CONST", point)
        self.emit("SWAP", 2)
        self.emit("BUILD_TUPLE", self.copy_values(stack, above=2))
        self._pack_cells([*self.flow.code.co_cellvars, *self.flow.code.co_freevars])
        self.emit("BUILD_TUPLE", 4)
        self.drop_below(stack)
        self.jump(self.transfer)
        self.place(declined)
        self.emit("POP_TOP")
        self.protect(handler)

    def _pack_cells(self, names: Sequence[str]) -> None:
        for name in names:
            self.load_cell(self._cell(name))
        self.emit("BUILD_TUPLE", len(names))

    def _replace_callee(self, point: int) -> None:
        stack, bottom = self.flow.stacks[point], len(self.flow.stacks[point + 1]) - 1
        depth = len(stack) - bottom - (stack[bottom].kind == "null")
        swap = [Instr("SWAP", depth, location=self.location)] * (depth > 1)
        self.items += swap
        self._from_table(self.callees[point])
        self.apply()
        self.items += swap

    def _follow_callee(self) -> None:
        """While the result is a callee's move to a newer driver, make that call from this frame."""
        again, done = Label(), Label()
        self.place(again)
        self.emit("COPY", 1)
        self.apply_constant(type)
        self.emit("LOAD_CONST", TailCall)
        self.emit("IS_OP", 0)
        self.skip_if("FALSE", done)
        self.prepare_call()
        self.call(0)
        self.jump(again)
        self.place(done)

    def _transfer(self) -> None:
        self.location = self.flow.prologue[-1].location  # Tracebacks pass here, and the last step may have no line.
        self.protect(None)
        self.place(self.transfer)
        self._from_table(CAPTURE)
        self.apply()
        self.emit("RETURN_VALUE")
