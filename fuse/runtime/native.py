"""The small systems language, over the LLVM builder, in which the runtime's native code is written.

Every value is a 64-bit word, addresses included. The 64-bit C conventions pass pointers and integers
alike, so a C function needs no prototype; only an `int` result must be narrowed, by `status`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from fuse.codegen.builder import I32, I64, PTR, Function, Module, Value
from fuse.ir.ops import BOOL, DType

Word: TypeAlias = "Value | int | Symbol"
WORD = 8

IMPORTS: dict[str, Callable[[], int]] = {}
"""Finds each symbol that the process does not export. That waits for linking, so any Python can import fuse."""


class Symbol:
    """An address that is known only when the code is linked, so that cached code suits every process."""

    def __init__(self, name: str) -> None:
        self.name = name

    def declare(self, module: Module) -> None:
        module.declarations[self.name] = f"@{self.name} = external global i8"


class Import(Symbol):
    """Something that Python provides."""

    def __init__(self, name: str, find: Callable[[], int]) -> None:
        super().__init__(f"fuse_{name}")
        IMPORTS[self.name] = find


class Static(Symbol):
    """Memory that starts as zeros and lasts as long as the process."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__(f"fuse_{name}")
        self.size = size

    def declare(self, module: Module) -> None:
        module.declarations[self.name] = f"@{self.name} = global [{self.size} x i8] zeroinitializer, align 128"


class Routine(Symbol):
    """Decorates `body(code, *params)`, which writes a native function; calling the result writes a call."""

    def __init__(self, body: Callable[..., Word | None]) -> None:
        super().__init__(f"fuse_{body.__name__}")
        self.body = body

    def declare(self, module: Module) -> None:
        if self.name not in module.functions:
            params = [I64] * (self.body.__code__.co_argcount - 1)
            code = module.functions[self.name] = Code(module, self.name, I64, params, 1)
            code.ret(code.word(self.body(code, *code.params) or 0))

    def __call__(self, code: Code, *args: Word) -> Value:
        self.declare(code.module)
        return code.c(self.name, *args)


class Variable:
    """A local word that can be assigned to."""

    def __init__(self, code: Code, initial: Word) -> None:
        self.code, self.address = code, Value(code, PTR, 1, code.fresh("%v"))
        code.lines[0] += f"\n  {self.address.ref} = alloca i64"
        self.set(initial)

    def get(self) -> Value:
        return self.address.load(I64)

    def set(self, value: Word) -> None:
        self.address.store(self.code.word(value))


class Code(Function):
    """The body of a routine."""

    is_hot = False
    """Whether it is worth optimising: LLVM's quick path takes under half the time, for slightly slower code."""

    def __str__(self) -> str:
        text = super().__str__()
        return text if self.is_hot else text.replace(" nounwind ", " nounwind noinline optnone ", 1)

    def word(self, value: Word) -> Value:
        if isinstance(value, Symbol):
            value.declare(self.module)
            return Value(self, I64, 1, f"ptrtoint (ptr @{value.name} to i64)")
        return value.to(I64) if isinstance(value, Value) else self.constant(value, I64)

    def _pointer(self, address: Word, offset: Value | int) -> Value:
        return self.word(address).to(PTR).at(offset)

    def get(self, address: Word, offset: Value | int = 0, dtype: DType = I64) -> Value:
        return self._pointer(address, offset).load(dtype).to(I64)

    def put(self, address: Word, offset: Value | int, value: Word, dtype: DType = I64) -> None:
        self._pointer(address, offset).store(self.word(value).to(dtype))

    def fields(self, address: Word, count: int) -> list[Value]:
        return [self.get(address, WORD * k) for k in range(count)]

    def fill(self, address: Word, *values: Word) -> None:
        for k, value in enumerate(values):
            self.put(address, WORD * k, value)

    def local(self, size: int) -> Value:
        return self.stack(size).to(I64)

    def acquire(self, address: Word, offset: int = 0) -> Value:
        return self.emit(I64, 1, f"load atomic i64, {self._pointer(address, offset)} acquire, align 8")

    def release(self, address: Word, offset: int, value: Word) -> None:
        self.write(f"store atomic {self.word(value)}, {self._pointer(address, offset)} release, align 8")

    def atomic(self, operation: str, address: Word, offset: int, amount: Value) -> None:
        self.emit(I64, 1, f"atomicrmw {operation} {self._pointer(address, offset)}, {amount} release")

    def exchanged(self, address: Word, old: Value, new: Value) -> Value:
        """Whether the word was still `old`, in which case it is now `new`."""
        pair = self.emit(I64, 1, f"cmpxchg {self._pointer(address, 0)}, {old}, {new} acq_rel acquire")
        return self.emit(BOOL, 1, f"extractvalue {{i64, i1}} {pair.ref}, 1")

    def checked(self, operation: str, a: Value, b: Value) -> tuple[Value, Value]:
        """The result of a signed "add" or "mul", and whether it overflowed."""
        name = f"llvm.s{operation}.with.overflow.i64"
        self.module.declarations[name] = f"declare {{i64, i1}} @{name}(i64, i64)"
        pair = f"{{i64, i1}} {self.emit(I64, 1, f'call {{i64, i1}} @{name}({a}, {b})').ref}"
        return self.emit(I64, 1, f"extractvalue {pair}, 0"), self.emit(BOOL, 1, f"extractvalue {pair}, 1")

    def c(self, callee: str | Value | Symbol, *args: Word) -> Value:
        """Call a C function by name or by address."""
        target = callee if isinstance(callee, str) else self.word(callee).to(PTR)
        return self.call(target, I64, [self.word(arg) for arg in args])

    def status(self, callee: str | Value | Symbol, *args: Word) -> Value:
        """Call a C function that returns an `int`."""
        return self.c(callee, *args).to(I32).to(I64)

    def choose(self, condition: Value, then: Word, otherwise: Word) -> Value:
        return condition.select(self.word(then), self.word(otherwise))

    def jump_if(self, condition: Value, label: str, rare: bool = False) -> None:
        onward = self.fresh("onward")
        self.branch(condition, label, onward, rare)
        self.begin(onward)

    def return_if(self, condition: Value, result: Word = 0) -> None:
        with self.when(condition):
            self.ret(self.word(result))

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """Loop until the condition given to the yielded function holds."""
        head, done = self.fresh("repeat"), self.fresh("done")
        self.begin(head)
        yield lambda condition: self.jump_if(condition, done)
        self.jump(head)
        self.begin(done)

    @contextmanager
    def each(self, count: Word) -> Iterator[Value]:
        """`for position in range(count)`."""
        counter = Variable(self, 0)
        with self.repeat() as leave_if:
            position = counter.get()
            leave_if(position >= self.word(count))
            counter.set(position + 1)
            yield position


def least(a: Value, b: Value | int) -> Value:
    return a.intrinsic("smin", b)


def greatest(a: Value, b: Value | int) -> Value:
    return a.intrinsic("smax", b)
