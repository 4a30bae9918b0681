"""Writes Python bytecode, hiding how the versions of CPython differ."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from types import CodeType
from typing import Any

from bytecode import Bytecode
from bytecode.instr import UNSET, CellVar, FreeVar, Instr, Label, TryBegin, TryEnd

from fuse.live.flow import NULL_IS_ON_TOP, Flow, Handler, Slot, Stack

_IS_OLDEST = sys.version_info < (3, 12)
_WORKING_SLOTS = 8


class Writer:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.items: list[Any] = []
        self.location = flow.prologue[-1].location
        self.labels: dict[int, Label] = defaultdict(Label)
        """Where a jump to each point lands."""
        self._placed: set[Label] = set()
        self._block: TryBegin | None = None
        self._handler: Handler | None = None

    def emit(self, name: str, arg: Any = UNSET) -> None:
        self.items.append(Instr(name, arg, location=self.location))

    def place(self, label: Label) -> None:
        self._placed.add(label)
        self.items.append(label)

    def protect(self, handler: Handler | None) -> None:
        """Give what follows this handler, whose target is a point or a label."""
        if handler != self._handler:
            self.items += [TryEnd(self._block)] if self._block else []
            self._handler, self._block = handler, None
            if handler:
                target = handler.target if isinstance(handler.target, Label) else self.labels[handler.target]
                self._block = TryBegin(target, handler.push_lasti, handler.depth)
                self.items.append(self._block)

    def copy_step(self, point: int, binds_method: bool) -> None:
        """A method load leaves either of two things on the stack; with `binds_method`, a bound method and a NULL."""
        step = self.flow.steps[point]
        if step.target is not None:
            self.emit(step.name, self.labels[step.target])
        elif step.loads_method and binds_method:
            self.emit(*(("LOAD_ATTR", step.arg) if _IS_OLDEST else (step.name, (False, *step.arg[1:]))))
            self.prepare_call()
        else:
            self.items += step.instructions

    def jump(self, label: Label) -> None:
        self.emit("JUMP_BACKWARD_NO_INTERRUPT" if label in self._placed else "JUMP_FORWARD", label)

    def skip_if(self, condition: str, label: Label) -> None:
        self.emit(f"POP_JUMP_FORWARD_IF_{condition}" if _IS_OLDEST else f"POP_JUMP_IF_{condition}", label)

    def load_checked(self, name: str) -> None:
        self.emit("LOAD_FAST" if _IS_OLDEST else "LOAD_FAST_CHECK", name)

    def load_cell(self, cell: CellVar | FreeVar) -> None:
        self.emit("LOAD_FAST" if NULL_IS_ON_TOP else "LOAD_CLOSURE", cell)

    def item(self, position: int) -> None:
        self.emit("LOAD_CONST", position)
        self.emit("BINARY_SUBSCR")

    def prepare_call(self) -> None:
        """Add the NULL to the callable on top."""
        self.emit("PUSH_NULL")
        if not NULL_IS_ON_TOP:
            self.emit("SWAP", 2)

    def call(self, count: int) -> None:
        if _IS_OLDEST:
            self.emit("PRECALL", count)
        self.emit("CALL", count)

    def apply(self) -> None:
        """Call the function on top with the value below it."""
        self.emit("SWAP", 2)
        self.call(0)

    def apply_constant(self, function: Any) -> None:
        self.emit("LOAD_CONST", function)
        self.apply()

    def copy_values(self, stack: Stack, above: int) -> int:
        """Push the stack's values again, and count them; there are already `above` slots on top of it."""
        depths = [len(stack) - position + above for position, slot in enumerate(stack) if slot.kind == "value"]
        for count, depth in enumerate(depths):
            self.emit("COPY", depth + count)
        return len(depths)

    def drop_below(self, slots: Sequence[Slot]) -> None:
        """Remove slots from under the value on top."""
        for slot in reversed(slots):
            self.emit("SWAP", 2)
            if slot.kind == "null":
                # Only a call can pop a NULL.
                self.emit("LOAD_CONST", tuple)
                if NULL_IS_ON_TOP:
                    self.emit("SWAP", 2)
                self.call(0)
            self.emit("POP_TOP")

    def spread(self, slots: Sequence[Slot], names: Sequence[str], first: int = 0) -> None:
        """Replace the tuple on top by the slots, taking their values from it and then those of the variables."""
        positions = iter(range(first, first + len(slots) + len(names)))
        for target in (*slots, *names):
            if isinstance(target, Slot) and target.kind == "null":
                self.emit("PUSH_NULL")
            else:
                self.emit("COPY", 1)
                self.item(next(positions))
            self.emit(*(("SWAP", 2) if isinstance(target, Slot) else ("STORE_FAST", target)))
        self.emit("POP_TOP")

    def finish(self, parameters: Sequence[str] | None, cells: Sequence[str], free: Sequence[str]) -> CodeType:
        """The code, with the original's parameters unless others are given."""
        self.protect(None)
        original = self.flow.code
        listing: Any = self.flow.listing.copy()
        listing[:], listing.cellvars, listing.freevars = self.items, list(cells), list(free)
        if parameters is not None:
            listing.argnames, listing.argcount = list(parameters), len(parameters)
            listing.posonlyargcount = listing.kwonlyargcount = 0
            listing.flags &= ~(listing.flags.VARARGS | listing.flags.VARKEYWORDS)
        if not any(item.name == "RETURN_GENERATOR" for item in self.items if isinstance(item, Instr)):
            listing.flags &= ~listing.flags.GENERATOR
        variables = len(self.flow.variables + original.co_cellvars + original.co_freevars)
        size = 2 * original.co_stacksize + variables + _WORKING_SLOTS
        return Bytecode.to_code(listing, stacksize=size, compute_exception_stack_depths=False)
