"""Writes the code by which a kernel reports NumPy's floating-point events.

Most events raise the processor's own flags, for free, but those do not say where and may be false. So a *quick* kernel
leaves them to the flags, and only after a flag is raised does its *twin* test the values.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import Literal

from fuse.codegen.builder import F32, F64, I64, PTR, Function, Value
from fuse.codegen.scalar.events import raising, shows_in_result
from fuse.codegen.scalar.number import Complex, Number, parts_of
from fuse.codegen.scalar.rarities import halves, is_wide
from fuse.codegen.screens import ARITHMETIC, has_amiss_result, has_large_operand, is_amiss
from fuse.ir import loops
from fuse.ir.events import EXCEPTIONS, Event
from fuse.ir.graph import CallSite
from fuse.ir.ops import BOOL, UserOp
from fuse.ir.program import SUSPECTED

FLAGGED = (*ARITHMETIC, "divide", "sqrt", "exp", "exp2", "expm1", "sinh", "cosh", "sin", "cos", "arcsin", "arccos")
"""In float32 and float64, our code for these raises the flag of each event, on every target."""

Role = Literal["quick", "twin", "alone"]
"""A kernel that cannot run again has no twin, and must test for every event itself."""

_EVERY_BYTE = 0x0101_0101_0101_0101


class Reports:
    """The watches of one kernel.

    It has a byte for each site, with a bit for each event that it has yet to find there. Those bytes are on each
    thread's own stack, so that none fights over a cache line.
    """

    def __init__(self, routine: loops.Routine, function: Function, get: Callable[[loops.Value], Number], role: Role):
        self._function, self._get, self._role = function, get, role
        watches = [step for step in loops.instructions(routine.body) if isinstance(step, loops.Watch)]
        self.sites = {site: slot for slot, site in enumerate(dict.fromkeys(watch.site for watch in watches))}
        self._flagged = set(filter(_raises_flags, watches))
        self.flagged = tuple(dict.fromkeys(watch.site for watch in watches if watch in self._flagged))
        """The sites whose events raise the processor's flags."""
        self._pending: list[loops.Watch] = []
        self._deferred: list[loops.Watch] = []
        self._unpinned: set[loops.Value] = set()
        self._searched: set[loops.Value] = set()
        self._sought: dict[int, Value] = {}
        """By position, each word of those bytes as it starts."""
        if tested := list(filter(self._is_tested, watches)):
            self._params = function.params[0].at(len(routine.buffers) + len(routine.symbols), PTR)
            self._open = function.stack(len(self.sites) + 7)
            self._start(tested)

    def _is_tested(self, watch: loops.Watch) -> bool:
        return self._role != "quick" or watch not in self._flagged

    def _start(self, watches: Sequence[loops.Watch]) -> None:
        given = self._params.at(1, I64).load(I64)
        wanted, suspected = (given | (~EXCEPTIONS).value) & 0xFF, given >> SUSPECTED | Event.UNSURE.value
        for events, is_flagged in ((wanted * _EVERY_BYTE, False), (suspected * _EVERY_BYTE, True)):
            for position, bits in self._bits(w for w in watches if (w in self._flagged) == is_flagged).items():
                self._sought[position] = events & bits | self._sought.get(position, 0)
        for position, word in self._sought.items():
            self._open.at(position, I64).store(word)

    def _bits(self, watches: Iterable[loops.Watch], events: int = 0xFF) -> dict[int, int]:
        """Those that stand for these events at the watches' sites, by the position of their word."""
        words: dict[int, int] = defaultdict(int)
        for site in (watch.site for watch in watches):
            position, byte = divmod(self.sites[site], 8)
            words[position] |= (site.events.value & events) << 8 * byte
        return words

    def watch(self, watch: loops.Watch) -> None:
        if watch in self._flagged:
            self._unpinned.add(watch.result)
        if self._is_tested(watch) and watch not in self._deferred:
            self._pending.append(watch)

    def around(self, loop: loops.For, write: Callable[[], None], write_again: Callable[[], None]) -> None:
        """Write a loop. One that only sums keeps all its registers for that, and runs again if a sum is amiss."""
        self.flush()
        watches = [step for step in loop.body if isinstance(step, loops.Watch) and self._is_tested(step)]
        is_pure = not any(isinstance(step, loops.Write | loops.For) for step in loop.body)
        if not (loop.step and is_pure and watches and all(watch.is_fold for watch in watches)):
            return write()
        self._deferred = watches
        write()
        self._deferred, sums = [], [value for value in loop.results if value.dtype.kind in "fc"]
        with self._when_open(self._bits(watches)), self._function.when(is_amiss(sums, self._get), rare=True):
            write_again()

    def pin(self, choices: Sequence[loops.Value]) -> None:
        """LLVM computes the operands of a select only where they are chosen, and the other lanes raise no flag."""
        pending = list(choices) if self._role != "alone" else []
        while pending:
            value = pending.pop()
            if value in self._unpinned:
                for part in parts_of(self._get(value)):
                    self._function.module.declarations["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
                    self._function.write(f"call void (...) @llvm.fake.use({part})")
            elif value not in self._searched and isinstance(value, loops.Operation | loops.Shuffle):
                self._searched.add(value)
                pending += value.args

    def flush(self) -> None:
        """Test the watches so far, while their values are still at hand."""
        watches, self._pending = self._pending, []
        # A twin runs because something is amiss, so it would gain nothing by asking.
        screened = [
            watch
            for watch in watches
            if shows_in_result(watch.site.op, watch.args[0].dtype, watch.result.dtype)
            and not (self._role == "twin" and watch in self._flagged)
        ]
        self._test([watch for watch in watches if watch not in screened])
        if screened:
            with self._function.when(has_amiss_result(screened, self._get), rare=True):
                self._test(screened)

    def _test(self, watches: Sequence[loops.Watch]) -> None:
        arithmetic = [watch for watch in watches if watch.site.op in ARITHMETIC and watch.result.dtype in (F32, F64)]
        self._search([watch for watch in watches if watch not in arithmetic])
        if arithmetic:
            with self._when_open(self._bits(arithmetic)):
                is_large = has_large_operand(arithmetic, self._get)
                with self._function.when(is_large, rare=True) if is_large else nullcontext():
                    self._search(arithmetic)

    def _when_open(self, words: dict[int, int]) -> AbstractContextManager[None]:
        left = (self._open.at(position, I64).load(I64) & bits for position, bits in words.items())
        return self._function.when(reduce(operator.or_, left).ne(0))

    def _search(self, watches: Iterable[loops.Watch]) -> None:
        by_site: dict[CallSite, list[loops.Watch]] = defaultdict(list)
        for watch in watches:
            by_site[watch.site].append(watch)
        for event, alike in ((event, alike) for site, alike in by_site.items() for event in site.events):
            ((position, bit),) = (words := self._bits(alike, event.value)).items()
            with self._when_open(words):
                is_raised = reduce(operator.or_, (self._raises(event, watch) for watch in alike))
                with self._function.when(is_raised, rare=True):
                    address = self._open.at(position, I64)
                    address.store(address.load(I64) & ~bit)

    def _raises(self, event: Event, watch: loops.Watch) -> Value:
        def by_register(result: Number, mask: Number, *args: Number) -> Value:
            first = parts_of(args[0])[0]
            if is_wide(first) and all(parts_of(other)[0].lanes == first.lanes for other in (result, *args)):
                low, high = map(by_register, *map(_halves, (result, mask, *args)))
                return low | high
            return raising(event, watch.site.op, args, result) & parts_of(mask)[0]

        mask = self._get(watch.mask) if watch.mask else self._function.constant(True, BOOL, watch.result.lanes)
        return by_register(self._get(watch.result), mask, *map(self._get, watch.args)).any()

    def publish(self) -> None:
        """Add what this thread has found to the call's bytes."""
        for position, sought in self._sought.items():
            found = sought ^ self._open.at(position, I64).load(I64)
            with self._function.when(found.ne(0), rare=True):
                self._function.emit(
                    I64, 1, f"atomicrmw or {self._params.load(PTR).at(position, I64)}, {found} monotonic"
                )


def _raises_flags(watch: loops.Watch) -> bool:
    op, source, result = watch.site.op, watch.args[0].dtype, watch.result.dtype
    if all(map(_has_few_values, watch.args)):
        return False
    if isinstance(op, UserOp):
        return True  # The flags are all that NumPy goes by.
    if op == "cast":
        return source in (F32, F64) and (result == F32 or result.kind == "i")
    return (source in (F32, F64) and op in FLAGGED) or (source.kind == "c" and op in ARITHMETIC)


def _has_few_values(value: loops.Value, depth: int = 6) -> bool:
    """Whether it may be a constant or a choice among constants, on which LLVM would compute ahead and raise no flag."""
    if isinstance(value, loops.Literal) or value.dtype == BOOL:
        return True
    if value.dtype.kind in "iu" and isinstance(value, loops.Operation) and len(value.args) > 1:
        return True  # LLVM simplifies integers, as in `k - k`.
    if depth > 0 and isinstance(value, loops.Operation | loops.Shuffle):
        return all(_has_few_values(arg, depth - 1) for arg in value.args)
    return False


def _halves(number: Number) -> Iterable[Number]:
    return halves(number) if isinstance(number, Value) else map(Complex, *map(halves, number))
