"""Writes LLVM text: typed values with Python's operators, memory access, and structured control flow.

Operators are the bare machine operations. NumPy's meaning of each op is in `fuse.codegen.scalar`.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from fuse.ir.ops import BOOL, DType
from fuse.ir.target import Target

I8, I32, I64, U8, U32, U64, F32, F64 = map(np.dtype, ["i1", "i4", "i8", "u1", "u4", "u8", "f4", "f8"])
PTR = np.dtype(object)
"""The type of an address."""

Operand: TypeAlias = "Value | int | float"
"""A Python number stands for a constant of the other operand's type."""

LINKED = "\n; linked module\n"
"""Comes between a module's text and that of each module linked into it."""

_ELEMENTS = {"b1": "i1", "f4": "float", "f8": "double", "O8": "ptr"}
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


@functools.cache
def llvm_type(dtype: DType | None, lanes: int = 1) -> str:
    """A float16 is held as its 16 bits, since not every target can compute with one."""
    if dtype is None:
        return "void"
    element = _ELEMENTS.get(f"{dtype.kind}{dtype.itemsize}") or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _literal(value: Any, dtype: DType) -> str:
    if dtype == PTR:
        return f"inttoptr (i64 {value} to ptr)" if value else "null"
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind != "f":
        bits = 8 * dtype.itemsize
        return str((int(value) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
    if dtype.itemsize == 2:
        return str(np.float16(value).view(np.int16))
    return "0x" + struct.pack(">d", dtype.type(value)).hex().upper()


def _binary(signed: str, unsigned: str, real: str, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        name = {"f": real, "i": signed}.get(self.dtype.kind, unsigned)
        assert name, f"no such operation on {self.dtype}"
        return self.function.emit(self.dtype, self.lanes, f"{name} {a}, {b.ref}")

    return method


class Value:
    """A scalar or vector in one function. `constant` is the number in every lane, if that is known."""

    __slots__ = ("constant", "dtype", "function", "lanes", "ref", "type")

    def __init__(self, function: Function, dtype: DType, lanes: int, ref: str, constant: Any = None) -> None:
        self.function, self.dtype, self.lanes, self.ref, self.constant = function, dtype, lanes, ref, constant
        self.type = llvm_type(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def like(self, other: Operand) -> Value:
        if isinstance(other, Value):
            assert other.type == self.type, f"{other} does not match {self}"
            return other
        return self.function.constant(other, self.dtype, self.lanes)

    __add__, __radd__ = _binary("add", "add", "fadd"), _binary("add", "add", "fadd", True)
    __sub__, __rsub__ = _binary("sub", "sub", "fsub"), _binary("sub", "sub", "fsub", True)
    __mul__, __rmul__ = _binary("mul", "mul", "fmul"), _binary("mul", "mul", "fmul", True)
    _over, __rtruediv__ = _binary("", "", "fdiv"), lambda self, other: self.like(other) / self
    __and__, __or__, __xor__ = _binary("and", "and", ""), _binary("or", "or", ""), _binary("xor", "xor", "")
    __lshift__, __rshift__ = _binary("shl", "shl", ""), _binary("ashr", "lshr", "")
    quotient, remainder = _binary("sdiv", "udiv", ""), _binary("srem", "urem", "")

    def __neg__(self) -> Value:
        return self.function.emit(self.dtype, self.lanes, f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def compare(self, relation: str, other: Operand) -> Value:
        """As in Python, only `!=` is true of a NaN."""
        name = _COMPARISONS[relation]
        if self.dtype.kind == "f":
            name = "fcmp une" if name == "ne" else f"fcmp o{name}"
        else:
            name = f"icmp {'' if name in ('eq', 'ne') else 's' if self.dtype.kind == 'i' else 'u'}{name}"
        return self.function.emit(BOOL, self.lanes, f"{name} {self}, {self.like(other).ref}")

    def eq(self, other: Operand) -> Value:
        return self.compare("==", other)

    def ne(self, other: Operand) -> Value:
        return self.compare("!=", other)

    def __lt__(self, other: Operand) -> Value:
        return self.compare("<", other)

    def __le__(self, other: Operand) -> Value:
        return self.compare("<=", other)

    def __gt__(self, other: Operand) -> Value:
        return self.compare(">", other)

    def __ge__(self, other: Operand) -> Value:
        return self.compare(">=", other)

    def select(self, then: Operand, otherwise: Operand) -> Value:
        """`then` where this boolean is true. At least one of the two must be a `Value`."""
        model = then if isinstance(then, Value) else otherwise
        assert isinstance(model, Value)
        text = f"select {self}, {model.like(then)}, {model.like(otherwise)}"
        return self.function.emit(model.dtype, model.lanes, text)

    def convert(self, instruction: str, dtype: DType, lanes: int | None = None) -> Value:
        lanes = lanes or self.lanes
        if llvm_type(dtype, lanes) == self.type:
            return Value(self.function, dtype, lanes, self.ref)
        return self.function.emit(dtype, lanes, f"{instruction} {self} to {llvm_type(dtype, lanes)}")

    def bitcast(self, dtype: DType, lanes: int | None = None) -> Value:
        return self.convert("bitcast", dtype, lanes)

    def to(self, dtype: DType) -> Value:
        """C's conversion between addresses, integers, float32 and float64; out of range it gives poison."""
        source, signed = self.dtype, self.dtype.kind == "i"
        if dtype == BOOL and source != BOOL:
            return self.ne(0)
        if PTR in (source, dtype):
            return self.convert("inttoptr" if dtype == PTR else "ptrtoint", dtype)
        if source.kind == "f" and dtype.kind == "f":
            return self.convert("fpext" if dtype.itemsize > source.itemsize else "fptrunc", dtype)
        if source.kind == "f":
            return self.convert("fptosi" if dtype.kind == "i" else "fptoui", dtype)
        if dtype.kind == "f":
            return self.convert("sitofp" if signed else "uitofp", dtype)
        return self.convert("trunc" if dtype.itemsize < source.itemsize else "sext" if signed else "zext", dtype)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """Call `llvm.<name>`, whose operands and result all have this value's type."""
        args = [self, *map(self.like, others)]
        return self.function.call(f"llvm.{name}.{self.mangled}", self.dtype, args, self.lanes)

    def overflows_times(self, other: Value) -> Value:
        """Whether the product of two integers wraps."""
        name = f"llvm.{'s' if self.dtype.kind == 'i' else 'u'}mul.with.overflow.{self.mangled}"
        pair, emit = f"{{{self.type}, {llvm_type(BOOL, self.lanes)}}}", self.function.emit
        self.function.module.declarations[name] = f"declare {pair} @{name}({self.type}, {self.type})"
        both = emit(self.dtype, self.lanes, f"call {pair} @{name}({self}, {other})")
        return emit(BOOL, self.lanes, f"extractvalue {pair} {both.ref}, 1")

    @property
    def mangled(self) -> str:
        element = llvm_type(self.dtype)
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(element, element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """Lanes chosen from this value followed by `other`; -1 leaves a lane unspecified."""
        emit = self.function.emit
        sources = [str(value) for value in (self, other or self)]
        if self.lanes == 1:
            single = f"<1 x {self.type}>"
            refs = [emit(self.dtype, 1, f"insertelement {single} poison, {s}, i32 0").ref for s in sources]
            sources = [f"{single} {ref}" for ref in refs]
        if len(picks) == 1:
            return emit(self.dtype, 1, f"extractelement {sources[picks[0] // self.lanes]}, i32 {picks[0] % self.lanes}")
        mask = ", ".join("i32 poison" if pick < 0 else f"i32 {pick}" for pick in picks)
        return emit(self.dtype, len(picks), f"shufflevector {sources[0]}, {sources[1]}, <{len(picks)} x i32> <{mask}>")

    def __truediv__(self, other: Value | float) -> Value:
        if self.lanes == 2 and self.dtype == F32 and isinstance(other, Value) and other.lanes == 2:
            # LLVM would fill the register with zeros, whose quotient raises a false flag.
            low, high = (self.shuffle([k]) / other.shuffle([k]) for k in (0, 1))
            return low.shuffle([0, 1], high)
        return self._over(other)

    def splat(self, lanes: int) -> Value:
        if self.constant is not None:
            return self.function.constant(self.constant, self.dtype, lanes)
        return self if lanes == self.lanes else self.shuffle([0] * lanes)

    def any(self) -> Value:
        """Whether this boolean is true in any lane."""
        return self if self.lanes == 1 else self.function.call(f"llvm.vector.reduce.or.{self.mangled}", BOOL, [self])

    def at(self, offset: Value | int, dtype: DType = I8) -> Value:
        """This address plus `offset` elements of `dtype`; a vector of offsets gives a vector of addresses."""
        offset = offset if isinstance(offset, Value) else self.function.constant(offset, I64)
        text = f"getelementptr [{dtype.itemsize} x i8], {self}, {offset}"
        return self.function.emit(PTR, max(self.lanes, offset.lanes), text)

    def load(self, dtype: DType, lanes: int = 1) -> Value:
        return self.function.emit(dtype, lanes, f"load {llvm_type(dtype, lanes)}, {self}, align {dtype.itemsize}")

    def store(self, value: Value) -> None:
        self.function.write(f"store {value}, {self}, align {value.dtype.itemsize}")


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        """The text of each external function, global and metadata node, by name."""
        self.linked: dict[str, str] = {}
        """The text of the modules to optimise, link and inline into this one, by the function that each defines."""

    def function(self, name: str, result: DType | None, params: Sequence[DType], lanes: int = 1) -> Function:
        function = self.functions[name] = Function(self, name, result, params, lanes)
        return function

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        return LINKED.join(["\n".join([*declared, *map(str, self.functions.values())]), *self.linked.values()])


class Function:
    def __init__(self, module: Module, name: str, result: DType | None, params: Sequence[DType], lanes: int) -> None:
        self.module, self.target, self.name, self.result = module, module.target, name, llvm_type(result, lanes)
        self.params = [Value(self, dtype, lanes, f"%p{k}") for k, dtype in enumerate(params)]
        self.linkage = self.attributes = ""
        self.lines: list[str] = ["entry:"]
        self.block = "entry"
        self._count = 0
        self._terminated = False

    def __str__(self) -> str:
        header = f"define {self.linkage} {self.result} @{self.name}({', '.join(map(str, self.params))})"
        width = f'"min-legal-vector-width"="{8 * self.target.vector_bytes}"'
        return "\n".join([f"{header} nounwind {width} {self.attributes}{{", *self.lines, "}"])

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def write(self, text: str) -> None:
        self.lines.append("  " + text)

    def emit(self, dtype: DType, lanes: int, text: str) -> Value:
        ref = self.fresh("%v")
        self.lines.append(f"  {ref} = {text}")
        return Value(self, dtype, lanes, ref)

    def constant(self, value: Any, dtype: DType, lanes: int = 1) -> Value:
        text = _literal(value, dtype)
        return Value(self, dtype, lanes, text if lanes == 1 else f"splat ({llvm_type(dtype)} {text})", value)

    def vector(self, values: Sequence[Any], dtype: DType) -> Value:
        if len(values) == 1:
            return self.constant(values[0], dtype)
        elements = ", ".join(f"{llvm_type(dtype)} {_literal(value, dtype)}" for value in values)
        return Value(self, dtype, len(values), f"<{elements}>")

    def table(self, name: str, values: Sequence[Any], dtype: DType) -> Value:
        """The address of a constant array."""
        if name not in self.module.declarations:
            elements = self.vector(values, dtype).ref[1:-1]
            kind = f"[{len(values)} x {llvm_type(dtype)}]"
            self.module.declarations[name] = f"@{name} = private constant {kind} [{elements}], align 64"
        return Value(self, PTR, 1, f"@{name}")

    def call(self, callee: str | Value, result: DType | None, args: Sequence[Value], lanes: int = 1) -> Value:
        """Call a function by name or by address. With no result, the value returned means nothing."""
        kind = llvm_type(result, lanes)
        if isinstance(callee, str):
            self.module.declarations[callee] = f"declare {kind} @{callee}({', '.join(arg.type for arg in args)})"
        text = f"call {kind} {'@' + callee if isinstance(callee, str) else callee.ref}({', '.join(map(str, args))})"
        if result is not None:
            return self.emit(result, lanes, text)
        self.write(text)
        return self.constant(0, BOOL)

    def stack(self, size: int) -> Value:
        """The address of `size` bytes that last until the function returns."""
        ref = self.fresh("%v")
        self.lines[0] += f"\n  {ref} = alloca [{size} x i8], align 64"
        return Value(self, PTR, 1, ref)

    def terminate(self, text: str) -> None:
        """End the block, unless a `ret` or `jump` already has."""
        if not self._terminated:
            self.write(text)
        self._terminated = True

    def ret(self, value: Value | None = None) -> None:
        self.terminate(f"ret {value or 'void'}")

    def jump(self, label: str) -> None:
        self.terminate(f"br label %{label}")

    def branch(self, condition: Value, then: str, otherwise: str, rare: bool = False) -> None:
        if rare:
            self.module.declarations["!0"] = '!0 = !{!"branch_weights", i32 1, i32 2000}'
        self.terminate(f"br {condition}, label %{then}, label %{otherwise}" + ", !prof !0" * rare)

    def begin(self, label: str) -> None:
        """Start a block; an unfinished one falls through to it."""
        self.jump(label)
        self.lines.append(f"{label}:")
        self.block, self._terminated = label, False

    @contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("after")
        self.branch(condition, then, after, rare)
        self.begin(then)
        yield
        self.begin(after)

    def replace_when(
        self, condition: Value, usual: Sequence[Value], compute: Callable[[], Sequence[Value]], rare: bool = True
    ) -> list[Value]:
        """`usual`, or if the scalar condition holds, the values of `compute()`, whose code runs only then."""
        before = self.block
        with self.when(condition, rare):
            special = compute()
            inside = self.block
        return [
            self.emit(a.dtype, a.lanes, f"phi {a.type} [{a.ref}, %{before}], [{b.ref}, %{inside}]")
            for a, b in zip(usual, special, strict=True)
        ]

    def loop(
        self,
        start: Sequence[Value],
        more: Callable[..., Value],
        step: Callable[..., Sequence[Value]],
        is_entered: bool = False,
    ) -> list[Value]:
        """`state = start; while more(*state): state = step(*state)`, tested at the bottom after the first time."""

        def body() -> Sequence[Value]:
            before, head, after = self.block, self.fresh("loop"), self.fresh("done")
            self.begin(head)
            state = [Value(self, value.dtype, value.lanes, self.fresh("%v")) for value in start]
            place = len(self.lines) - 1
            following = step(*state)
            self.branch(more(*following), head, after)
            for phi, first, last in zip(state, start, following, strict=True):
                self.lines[place] += (
                    f"\n  {phi.ref} = phi {phi.type} [{first.ref}, %{before}], [{last.ref}, %{self.block}]"
                )
            self.begin(after)
            return following

        return list(body()) if is_entered else self.replace_when(more(*start), start, body, rare=False)
