"""Writes code for the runtime's register machine: instructions, sizes and sources."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from fuse.ir.call import Apply, Argument, Computed, Held, Size, Source, pack
from fuse.ir.index import Atom, Counter, Index, Piecewise, Quotient, Shape, atoms, terms
from fuse.ir.ops import Array, DType
from fuse.runtime import library
from fuse.runtime.capi import c_address, new_tuple
from fuse.runtime.interpreter import ARGUMENTS, FRAME, HEADER, MISS, NUMBER_LIMIT, REGISTER, REGISTER_COUNT, Op
from fuse.runtime.native import WORD, Routine

Operand: TypeAlias = int
"""A number or a register, as the machine encodes them."""


def is_register(operand: Operand) -> bool:
    return operand < -NUMBER_LIMIT


class Assembler:
    """Whatever has been computed once can be used until the loop or the skip that it is in ends."""

    def __init__(self) -> None:
        self.words = [0] * len(HEADER)
        self.kept: list[Any] = []
        """Every object whose address is in the code."""
        self.atoms: dict[Atom, Operand] = {}
        self.outputs: list[Operand] = []
        self._registers = FRAME - REGISTER + 1
        self._outcome = MISS
        self._known: dict[tuple[int, ...], Operand] = {}
        self._sizes: dict[Index, Operand] = {}
        self._applied: dict[Apply, Operand] = {}

    def finish(self) -> Array:
        self.words[REGISTER_COUNT] = self._registers
        return np.array(self.words, np.int64)

    def emit(self, op: Op, *operands: Operand) -> None:
        self.words += (op, *operands)

    def compute(self, op: Op, *operands: Operand, registers: int = 1) -> Operand:
        number = self._registers
        self._registers += registers
        self.emit(op, number, *operands)
        return REGISTER + number

    def once(self, op: Op, *operands: Operand, registers: int = 1) -> Operand:
        """Like `compute`, where the same operands always give the same result."""
        key = (op, *operands)
        if key not in self._known:
            self._known[key] = self.compute(op, *operands, registers=registers)
        return self._known[key]

    @contextmanager
    def repeat(self, counter: Counter) -> Iterator[None]:
        """Run the code written inside for each value of the counter."""
        trips, mark = self.size(counter.trips), self.own("PyLong_FromSsize_t", 0)
        trip = self.compute(Op.MULTIPLY_ADD, 0, 0, 0)
        start = len(self.words)
        with self._scope():
            self.atoms[counter] = trip
            yield
        self.emit(Op.RELEASE, mark - REGISTER)
        self.emit(Op.AGAIN, trip - REGISTER, trips, (len(self.words) - start) * WORD)

    @contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        """Run the code written inside unless the condition is zero."""
        self.emit(Op.SKIP_UNLESS, condition, 0)
        start = len(self.words)
        with self._scope():
            yield
        self.words[start - 1] = (len(self.words) - start) * WORD

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer, outcome = (self.atoms, self._known, self._sizes), self._outcome
        self.atoms, self._known, self._sizes = dict(self.atoms), dict(self._known), dict(self._sizes)
        yield
        self.on_failure(outcome)
        self.atoms, self._known, self._sizes = outer

    def on_failure(self, outcome: int) -> None:
        if outcome != self._outcome:
            self._outcome = outcome
            self.emit(Op.ON_FAILURE, outcome)

    def fail(self) -> None:
        self.emit(Op.EQUAL, 0, 1)

    def _invocation(self, function: str | Routine, args: Sequence[Operand]) -> list[Operand]:
        address = c_address(function) if isinstance(function, str) else library.address(function)
        return [address, *args, *[0] * (4 - len(args))]

    def call(self, function: str | Routine, *args: Operand) -> Operand:
        return self.compute(Op.CALL, *self._invocation(function, args))

    def own(self, function: str | Routine, *args: Operand) -> Operand:
        return self.compute(Op.OWN, *self._invocation(function, args), registers=2)

    def expect(self, status: int, function: str | Routine, *args: Operand) -> None:
        self.emit(Op.EXPECT, status, *self._invocation(function, args))

    def drop(self, *owned: Operand) -> None:
        for register in owned:
            self.emit(Op.DROP, register - REGISTER)

    def held(self, value: object) -> Operand:
        self.kept.append(value)
        return id(value)

    def data(self, array: Array) -> Operand:
        self.kept.append(array)
        return array.ctypes.data

    def reserve(self, size: int) -> Operand:
        """The address of `size` bytes among the registers, aligned to 64."""
        start = -(-self._registers * WORD // 64) * 64
        self._registers = -(-(start + size) // WORD)
        return self.add(FRAME, start)

    def array(self, items: Sequence[Operand]) -> Operand:
        """The address of the items, one after another."""
        if any(map(is_register, items)):
            return self.once(Op.LIST, len(items), *items, registers=1 + len(items))
        key = (Op.LIST, len(items), *items)
        if key not in self._known:
            self._known[key] = self.data(np.array(items, np.int64))
        return self._known[key]

    def number(self, value: int) -> Operand:
        if abs(value) < NUMBER_LIMIT:
            return value
        self.fail()
        return 0

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> Operand:
        if not any(map(is_register, (a, b, c))):
            return self.number(a * b + c)
        return b if (a, c) == (1, 0) else self.once(Op.MULTIPLY_ADD, a, b, c)

    def add(self, a: Operand, b: Operand) -> Operand:
        return self.multiply_add(1, a, b)

    def size(self, index: Index) -> Operand:
        if index not in self._sizes:
            for atom in atoms(index):
                if atom not in self.atoms:
                    self.atoms[atom] = self._atom(atom)
            self._sizes[index] = self._polynomial(index)
        return self._sizes[index]

    def _atom(self, atom: Atom) -> Operand:
        args = [self._polynomial(arg) for arg in atom.args]
        if isinstance(atom, Quotient):
            return self.once(Op.DIVIDE, *args)
        if isinstance(atom, Piecewise):
            return self.once(Op.SELECT, args[0], 0, *args[1:])
        raise ValueError(f"no guard binds {atom} before it is used")

    def _polynomial(self, index: Index) -> Operand:
        total = 0
        # The constant term comes last, and is free as the first addend.
        for monomial, coefficient in reversed(terms(index)):
            *factors, last = [self.atoms[atom] for atom in monomial] or [1]
            term = self.number(coefficient)
            for factor in factors:
                term = self.multiply_add(term, factor, 0)
            total = self.multiply_add(term, last, total)
        return total

    def layout(self, dtype: DType, shape: Shape, strides: Shape) -> Operand:
        """The record that the routines of `fuse.runtime.arrays` take."""
        sizes = (*shape, *(stride * dtype.itemsize for stride in strides))
        # A program from the disk cache has copies of dtypes, and results must have NumPy's own objects.
        return self.array([self.held(np.dtype(dtype.type)), len(shape), *map(self.size, sizes)])

    def source(self, source: Source) -> Operand:
        match source:
            case Argument(position):
                return self.once(Op.LOAD, ARGUMENTS, position * WORD)
            case Held(value):
                return self.held(value)
            case Size(size):
                return self.own("PyLong_FromSsize_t", self.size(size))
            case Computed(position):
                return self.outputs[position]
        # Scalar arithmetic in a loop makes chains too deep to recurse on.
        pending = [source]
        while pending:
            apply = pending[-1]
            if apply in self._applied:
                pending.pop()
            elif needed := [arg for arg in apply.args if isinstance(arg, Apply) and arg not in self._applied]:
                pending += reversed(needed)
            else:
                self._applied[apply] = self.apply(apply.function, [self.source(arg) for arg in apply.args])
        return self._applied[source]

    def apply(self, function: object, args: Sequence[Operand]) -> Operand:
        if function is getattr and len(args) == 2:
            return self.own("PyObject_GetAttr", *args)
        if function is operator.getitem and len(args) == 2:
            return self.own("PyObject_GetItem", *args)
        if function is pack:
            return self.own(new_tuple, self.array(args), len(args))
        return self.own("PyObject_Vectorcall", self.held(function), self.array(args), len(args))
