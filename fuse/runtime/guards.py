"""Assembles guards, each as instructions that fail unless it holds."""

import builtins
import operator
from types import FunctionType
from typing import Any

import numpy as np

from fuse import internals
from fuse.internals import ALIGNED, PAYLOAD, WRITEABLE
from fuse.ir.call import Apply, Binds, Disjoint, Equals, Guard, HasType, Held, Holds, Is, IsArray
from fuse.ir.index import Index, Symbol, is_nonnegative, maximum, minimum, product, terms, total
from fuse.ir.overflow import MAX_BOUND_INT
from fuse.runtime import capi
from fuse.runtime.arrays import has_layout
from fuse.runtime.assembler import Assembler, Operand
from fuse.runtime.interpreter import NUMBER_LIMIT, Op
from fuse.runtime.native import WORD

_BEYOND_MEMORY = NUMBER_LIMIT - 1


class Guards:
    def __init__(self, assembler: Assembler) -> None:
        self.assembler = assembler
        self.arrays: dict[Operand, IsArray] = {}
        """What is known of each object that has been found to be an array."""
        self._spans: dict[Operand, tuple[Operand, Operand]] = {}

    def require(self, guard: Guard) -> None:
        asm = self.assembler
        match guard:
            # Each call checks its code, its globals and every `np.name`. A borrowed reference is enough to compare.
            case Is(Apply(operator.getitem, (Held(space), Held(str() as name))), Held(value), True) if (
                type(space) is dict
            ):
                asm.emit(Op.HAS_ENTRY, asm.held(space), asm.held(name), asm.held(value))
            case Equals(Apply(operator.contains, (Held(space), Held(str() as name))), False) if type(space) is dict:
                asm.emit(Op.HAS_ENTRY, asm.held(space), asm.held(name), 0)
            case Is(Apply(builtins.getattr, (Held(FunctionType() as function), Held("__code__"))), Held(code), True):
                asm.emit(Op.EQUAL, asm.call("PyFunction_GetCode", asm.held(function)), asm.held(code))
            case Is(source, other, True):
                asm.emit(Op.EQUAL, asm.source(source), asm.source(other))
            case Is(source, other):
                asm.emit(Op.DIFFERENT, asm.source(source), asm.source(other))
            case HasType(source, kind):
                self._has_type(asm.source(source), kind)
            case Equals(source, value):
                self._equals(asm.source(source), value)
            case IsArray(source):
                self._is_array(asm.source(source), guard)
            case Binds(source, symbol):
                self._binds(asm.source(source), symbol)
            case Holds(size):
                asm.emit(Op.AT_LEAST, asm.size(size), 0)
            case Disjoint(source, other):
                (start, stop), (other_start, other_stop) = self._span(asm.source(source)), self._span(asm.source(other))
                asm.emit(Op.AT_LEAST, asm.once(Op.SELECT, start, other_stop, _BEYOND_MEMORY, other_start), stop)

    def _has_type(self, subject: Operand, kind: type) -> None:
        asm = self.assembler
        asm.emit(Op.EQUAL, asm.compute(Op.LOAD, subject, internals.OBJECT_TYPE), asm.held(kind))

    def _equals(self, subject: Operand, value: Any) -> None:
        asm = self.assembler
        if value is None or isinstance(value, bool):
            asm.emit(Op.EQUAL, subject, asm.held(value))
            return
        self._has_type(subject, type(value))
        if isinstance(value, tuple):
            # Item by item, since `(1, 0.0) == (True, -0.0)`.
            asm.emit(Op.EQUAL, asm.compute(Op.LOAD, subject, PAYLOAD), len(value))
            for position, item in enumerate(value):
                self._equals(asm.compute(Op.LOAD, subject, internals.TUPLE_ITEMS + position * WORD), item)
        elif isinstance(value, float | complex | np.float16 | np.float32 | np.complex64):
            payloads = [asm.add(operand, PAYLOAD) for operand in (subject, asm.held(value))]
            asm.expect(0, "memcmp", *payloads, np.asarray(value).itemsize)
        else:
            asm.expect(1, "PyObject_RichCompareBool", subject, asm.held(value), capi.EQUALITY)

    def _binds(self, subject: Operand, symbol: Symbol) -> None:
        asm = self.assembler
        self._has_type(subject, int)
        # An int too large for a word gives -1, which is below every symbol.
        value = asm.call("PyLong_AsSsize_t", subject)
        asm.emit(Op.AT_LEAST, value, symbol.least)
        asm.emit(Op.AT_LEAST, MAX_BOUND_INT, value)
        if asm.atoms.setdefault(symbol, value) != value:
            asm.emit(Op.EQUAL, asm.atoms[symbol], value)

    def _is_array(self, subject: Operand, guard: IsArray) -> None:
        asm = self.assembler
        self._bind_layout(subject, guard)
        mask = ALIGNED if guard.writeable is None else ALIGNED | WRITEABLE
        flags = ALIGNED | WRITEABLE if guard.writeable else ALIGNED
        asm.expect(1, has_layout, subject, asm.layout(guard.dtype, guard.shape, guard.strides), mask, flags)
        self.arrays[subject] = guard

    def _bind_layout(self, subject: Operand, guard: IsArray) -> None:
        """Give each new symbol the allowed value nearest to the array's; comparing layouts does the rest."""
        asm = self.assembler
        known_rank = False
        for field, sizes, unit in (
            (internals.ARRAY_SHAPE, guard.shape, 1),
            (internals.ARRAY_STRIDES, guard.strides, guard.dtype.itemsize),
        ):
            for axis, size in enumerate(sizes):
                symbol, sign = _lone_symbol(size)
                if symbol is None or symbol in asm.atoms:
                    continue
                if not known_rank:
                    self._has_type(subject, np.ndarray)
                    asm.emit(Op.EQUAL, asm.compute(Op.LOAD_BYTE, subject, internals.ARRAY_RANK), len(guard.shape))
                    known_rank = True
                found = asm.compute(Op.LOAD, asm.compute(Op.LOAD, subject, field), axis * WORD)
                value = asm.multiply_add(sign, found if unit == 1 else asm.compute(Op.DIVIDE, found, unit), 0)
                asm.atoms[symbol] = asm.compute(Op.SELECT, value, symbol.least, value, symbol.least)

    def _span(self, array: Operand) -> tuple[Operand, Operand]:
        """The first address of an array and the one after its last; an empty array starts beyond all memory."""
        if array not in self._spans:
            asm, guard = self.assembler, self.arrays[array]
            reaches = [(length - 1) * stride for length, stride in zip(guard.shape, guard.strides)]
            ends = total(minimum(reach, 0) for reach in reaches), total(maximum(reach, 0) for reach in reaches) + 1
            data = asm.once(Op.LOAD, array, internals.ARRAY_DATA)
            start, stop = (asm.add(data, asm.size(end * guard.dtype.itemsize)) for end in ends)
            count = product(guard.shape)
            if not is_nonnegative(count - 1):
                start = asm.once(Op.SELECT, asm.size(count), 1, start, _BEYOND_MEMORY)
            self._spans[array] = start, stop
        return self._spans[array]


def _lone_symbol(size: Index) -> tuple[Symbol | None, int]:
    match terms(size):
        case (((Symbol() as symbol,), 1 | -1 as sign),):
            return symbol, sign
    return None, 0
