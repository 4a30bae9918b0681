"""Writes a routine as an LLVM function."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fuse.codegen.builder import F32, F64, I8, I32, I64, PTR, Function, Value
from fuse.codegen.magnitudes import Magnitudes, divide_by_constant
from fuse.codegen.reports import Reports, Role
from fuse.codegen.scalar.apply import apply
from fuse.codegen.scalar.number import Complex, Number, parts_of
from fuse.ir import loops
from fuse.ir.ops import BOOL, DType
from fuse.ir.program import Buffer


def emit(routine: loops.Routine, function: Function, role: Role = "quick") -> Reports:
    """Fill in a function with the signature that `Launch` describes."""
    emitter = _Emitter(routine, function, role)
    emitter.run()
    return emitter.reports


def _number(parts: Sequence[Value]) -> Number:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def _in_memory(dtype: DType) -> tuple[DType, int]:
    """The type and count of the machine values that hold one element."""
    if dtype.kind == "c":
        return np.dtype(f"f{dtype.itemsize // 2}"), 2
    return I8 if dtype == BOOL else dtype, 1


def _masked(access: str, value: Value, address: Value, mask: Value, is_outlined: bool = False) -> Value:
    """A masked load or gather, which gives `value` in the other lanes, or a masked store or scatter of it."""
    function, is_store = value.function, access in ("store", "scatter")
    name, result = f"masked.{access}.{value.mangled}.{address.mangled}", None if is_store else value.dtype
    if not is_outlined and mask.ref.startswith("%") and not function.target.has_masks(value.dtype.itemsize):
        # LLVM expands these into a branch for each lane, which is slow to compile: do that once for each type.
        if name not in function.module.functions:
            shared = function.module.function(name, result, [value.dtype, PTR, BOOL], value.lanes)
            shared.linkage, shared.params[1] = "internal", Value(shared, PTR, address.lanes, shared.params[1].ref)
            done = _masked(access, shared.params[0], shared.params[1], shared.params[2], is_outlined=True)
            shared.ret(None if is_store else done)
        return function.call(name, result, [value, address, mask], value.lanes)
    alignment = function.constant(value.dtype.itemsize, I32)
    args = [value, address, alignment, mask] if is_store else [address, alignment, mask, value]
    return function.call(f"llvm.{name}", result, args, value.lanes)


class _Emitter:
    def __init__(self, routine: loops.Routine, function: Function, role: Role) -> None:
        self.routine, self.function = routine, function
        self.reports = Reports(routine, function, self._get, role)
        params, first, stop, self.scratch = function.params
        self.values: dict[loops.Value, Number] = {routine.first: first, routine.stop: stop}
        self.bases = {buffer: params.at(k, PTR).load(PTR) for k, buffer in enumerate(routine.buffers)}
        for k, value in enumerate(routine.symbols.values(), len(self.bases)):
            self.values[value] = params.at(k, I64).load(I64)
        self.opaque_zero = function.emit(I32, 1, 'call i32 asm "", "=r,0"(i32 0) readnone')
        self.has_streamed, self.magnitudes = False, Magnitudes()
        self.constants: set[loops.Value] = set()
        self.bytes: dict[loops.Value, Value] = {}
        """Booleans that are at hand as bytes: LLVM shuffles and carries vectors of single bits lane by lane."""

    def run(self) -> None:
        self._block(self.routine.body)
        self.reports.publish()
        if self.has_streamed:
            # Streamed stores are not ordered with the store that tells other threads this tile is done.
            self.function.write("fence seq_cst")
        self.function.ret()

    def _get(self, value: loops.Value) -> Number:
        if not isinstance(value, loops.Literal):
            return self.values[value]
        parts = [value.value.real, value.value.imag] if value.dtype.kind == "c" else [value.value]
        make = self.function
        return _number(
            [
                make.vector(p.tolist(), p.dtype) if p.shape else make.constant(p.item(), p.dtype, value.lanes)
                for p in parts
            ]
        )

    def _real(self, value: loops.Value) -> Value:
        number = self._get(value)
        assert isinstance(number, Value)
        return number

    def _in_bytes(self, value: loops.Value) -> Value:
        return self.bytes.get(value) or self._real(value).to(I8)

    def _define(self, value: loops.Value, parts: Sequence[Value]) -> None:
        if value.dtype == BOOL and parts[0].dtype == I8:
            self.bytes[value], parts = parts[0], [parts[0].ne(0)]
        self.values[value] = _number(parts)

    def _carried(self, value: loops.Value) -> list[Value]:
        return [self._in_bytes(value)] if value.dtype == BOOL and value.lanes > 16 else parts_of(self._get(value))

    def _is_constant(self, value: loops.Value) -> bool:
        return isinstance(value, loops.Literal) or value in self.constants

    def _hidden(self, mask: Value) -> Value:
        """LLVM's shortcuts for constant masks can touch lanes that are off, so it must not see the constant."""
        if mask.lanes == 1 or mask.constant is not None:
            return mask
        zero = self.opaque_zero.splat(mask.lanes)
        return (mask.select(zero.like(-1), 0) ^ zero) < 0

    def _operation(self, step: loops.Operation) -> Number:
        args = [self._get(arg) for arg in step.args]
        if all(map(self._is_constant, step.args)):
            self.constants.add(step)
        elif step.op == "where" and self._is_constant(step.args[0]):
            args[0] = self._hidden(self._real(step.args[0]))
        elif step.op == "divide" and isinstance(step.args[0], loops.Literal) and step.dtype in (F32, F64):
            # LLVM may find that the divisor is constant too, and would then divide ahead and raise no flag.
            numerator = self._real(step.args[0])
            args[0] = numerator - self.opaque_zero.to(step.dtype).splat(numerator.lanes)
        if step.op == "where":
            self.reports.pin(step.args[1:])
        self.magnitudes.note(step)
        if self.function.target.has_fma and self.magnitudes.is_easy_division(step):
            return divide_by_constant(self._real(step.args[0]), self._real(step.args[1]).constant)
        return apply(step.op, args, step.dtype)

    def _block(self, body: Sequence[loops.Instruction]) -> None:
        for step in body:
            match step:
                case loops.Operation():
                    self.values[step] = self._operation(step)
                case loops.Shuffle() if step.dtype == BOOL and (len(step.args) > 1 or step.args[0] in self.bytes):
                    first, *rest = map(self._in_bytes, step.args)
                    self._define(step, [first.shuffle(step.picks, *rest)])
                case loops.Shuffle():
                    sides = zip(*(parts_of(self._get(arg)) for arg in step.args))
                    self.values[step] = _number([first.shuffle(step.picks, *rest) for first, *rest in sides])
                case loops.Read():
                    self._define(step, self._read(step.place, step.lanes))
                case loops.Write():
                    self._write(step)
                case loops.Prefetch():
                    hints = [self.function.constant(number, I32) for number in (0, 2, 1)]
                    self.function.call("llvm.prefetch.p0", None, [self._address(step.place), *hints])
                case loops.Watch():
                    self.reports.watch(step)
                case loops.For():
                    self.reports.around(step, partial(self._loop, step), partial(self._loop_again, step))
        self.reports.flush()

    def _loop_again(self, loop: loops.For) -> None:
        """Only for what it reports: the values that later code sees stay those of the first time."""
        values, in_bytes = dict(self.values), dict(self.bytes)
        self._loop(loop)
        self.values, self.bytes = values, in_bytes

    def _loop(self, loop: loops.For) -> None:
        def bind(names: Sequence[loops.Value], flat: Sequence[Value]) -> None:
            found = iter(flat)
            for name in names:
                self._define(name, [next(found) for _ in range(_in_memory(name.dtype)[1])])

        def trip(counter: Value, *carried: Value) -> list[Value]:
            bind([loop.counter, *loop.carried], [counter, *carried])
            self._block(loop.body)
            return [counter + (loop.step or 0), *(part for value in loop.yielded for part in self._carried(value))]

        start = [part for value in (loop.start, *loop.initial) for part in self._carried(value)]
        stop = self._real(loop.stop)
        if loop.step is None:
            final = self.function.replace_when(start[0] < stop, start, lambda: trip(*start), rare=False)
        else:
            final = self.function.loop(start, lambda counter, *_: counter < stop, trip, loop.is_entered)
        bind(loop.results, final[1:])

    def _base(self, buffer: Buffer) -> Value:
        return self.bases.get(buffer) or self.scratch.at(self._real(self.routine.scratch[buffer]))

    def _address(self, place: loops.Place) -> Value:
        address = self._base(place.buffer).at(self._real(place.offset), place.buffer.dtype)
        return address.at(place.shift, place.buffer.dtype) if place.shift else address

    def _mask(self, place: loops.Place, lanes: int, repeats: int) -> Value:
        mask = self._real(place.mask) if place.mask else self.function.constant(True, BOOL, lanes)
        if place.mask and self._is_constant(place.mask) and self.function.target.has_masks(place.buffer.dtype.itemsize):
            mask = self._hidden(mask)
        return mask.shuffle(np.repeat(range(lanes), repeats).tolist()) if repeats > 1 else mask

    def _read(self, place: loops.Place, lanes: int) -> list[Value]:
        dtype, count = _in_memory(place.buffer.dtype)
        address = self._address(place)

        if address.lanes > 1:
            zeros, mask = self.function.constant(0, dtype, lanes), self._mask(place, lanes, 1)
            parts = [_masked("gather", zeros, address.at(k, dtype), mask) for k in range(count)]
        else:
            if place.mask and lanes > 1:
                zeros = self.function.constant(0, dtype, lanes * count)
                run = _masked("load", zeros, address, self._mask(place, lanes, count))
            else:
                run = address.load(dtype, lanes * count)
            parts = [run.shuffle(range(k, 2 * lanes, 2)) for k in range(2)] if count > 1 else [run]
        return parts

    def _write(self, write: loops.Write) -> None:
        place, lanes = write.place, write.value.lanes
        dtype, count = _in_memory(place.buffer.dtype)
        parts = [self._in_bytes(write.value)] if write.value.dtype == BOOL else parts_of(self._get(write.value))
        address = self._address(place)

        if address.lanes > 1:
            for k, part in enumerate(parts):
                _masked("scatter", part, address.at(k, dtype), self._mask(place, lanes, 1))
            return
        run = parts[0]
        if count > 1:
            run = run.shuffle([k + side * lanes for k in range(lanes) for side in range(2)], parts[1])
        if place.mask and lanes > 1:
            _masked("store", run, address, self._mask(place, lanes, count))
        elif write.stream:
            alignment = min(write.stream.alignment, lanes) * place.buffer.dtype.itemsize
            streamed = partial(self._stream, run, address, alignment)
            self._either(self._real(write.stream.when), streamed, partial(address.store, run))
        else:
            address.store(run)

    def _either(self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        if condition.constant:
            return then()
        labels = [self.function.fresh("way") for _ in range(3)]
        self.function.branch(condition, labels[0], labels[1])
        for label, write in zip(labels, (then, otherwise)):
            self.function.begin(label)
            write()
            self.function.jump(labels[2])
        self.function.begin(labels[2])

    def _stream(self, run: Value, address: Value, alignment: int) -> None:
        self.has_streamed = True
        self.function.module.declarations["!1"] = "!1 = !{i32 1}"
        self.function.write(f"store {run}, {address}, align {alignment}, !nontemporal !1")
