"""Writes the code by which a kernel reports NumPy's floating-point events.

Most events raise the processor's own flags, for free, but those do not say where and may be false. So a *quick* kernel
leaves them to the flags, and only after a flag is raised does a *thorough* twin test the values. Either kernel first
asks, for a whole trip of its loop, whether anything is amiss.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from fuse.codegen.builder import F32, F64, I64, U8, Function, Value
from fuse.codegen.scalar.arithmetic import widen
from fuse.codegen.scalar.events import findings, is_not_finite, shows_in_result
from fuse.codegen.scalar.floats import isinf
from fuse.codegen.scalar.number import Number, parts_of
from fuse.codegen.scalar.rarities import halves, is_wide
from fuse.ir import loops
from fuse.ir.events import Event
from fuse.ir.graph import CallSite
from fuse.ir.ops import BOOL, DType, UserOp

_ARITHMETIC = ("add", "subtract", "multiply")
"""A NaN or an infinity in any operand shows in the result, and every event involves an infinity."""
FLAGGED = (*_ARITHMETIC, "divide", "sqrt", "exp", "exp2", "expm1", "sinh", "cosh", "sin", "cos", "arcsin", "arccos")
"""In float32 and float64, our code for these raises the flag of each event, on every target."""


def raises_flags(op: str, source: DType, result: DType) -> bool:
    if isinstance(op, UserOp):
        return True  # The flags are all that NumPy goes by.
    if op == "cast":
        return source in (F32, F64) and (result == F32 or result.kind == "i")
    return (source in (F32, F64) and op in FLAGGED) or (source.kind == "c" and op in _ARITHMETIC)


class Reports:
    """The watches of one kernel. It has a byte for each site, in which it sets the bits of that site's events."""

    def __init__(self, function: Function, get: Callable[[loops.Value], Number], is_thorough: bool) -> None:
        self._function, self._get, self._is_thorough = function, get, is_thorough
        self.sites: dict[CallSite, int] = {}
        self.flagged: set[CallSite] = set()
        """Those that are left to the processor's flags."""
        self._pending: list[loops.Watch] = []
        self._unpinned: set[loops.Value] = set()
        self._searched: set[loops.Value] = set()
        self._bytes: Value | None = None

    def declare(self, body: Iterable[loops.Instruction]) -> None:
        """Number the sites. Each thread collects on its own stack, so that none fights over a cache line."""
        watches = [step for step in loops.instructions(body) if isinstance(step, loops.Watch)]
        self.sites = {site: slot for slot, site in enumerate(dict.fromkeys(watch.site for watch in watches))}
        if any(map(self._is_tested, watches)):
            self._bytes = self._function.stack(8 * self._words)
            self._bytes.store(self._function.constant(0, I64, self._words))

    @property
    def _words(self) -> int:
        return -(-len(self.sites) // 8)

    def _is_tested(self, watch: loops.Watch) -> bool:
        is_flagged = raises_flags(watch.site.op, watch.args[0].dtype, watch.result.dtype)
        return self._is_thorough or not is_flagged or all(map(_has_few_values, watch.args))

    def watch(self, watch: loops.Watch) -> None:
        if self._is_tested(watch):
            self._pending.append(watch)
        else:
            self.flagged.add(watch.site)
            self._unpinned.add(watch.result)

    def pin(self, choices: Sequence[loops.Value]) -> None:
        """LLVM computes the operands of a select only where they are chosen, and the other lanes raise no flag."""
        pending = list(choices)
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
        screened = [w for w in watches if shows_in_result(w.site.op, w.args[0].dtype, w.result.dtype)]
        self._test([watch for watch in watches if watch not in screened])
        if not screened:
            return
        carried_on = {arg for watch in screened for arg in _passed_on(watch)}
        results = self._floats(watch.result for watch in screened if watch.result not in carried_on)
        with self._function.when(_any_not_finite(results), rare=True):
            arithmetic = [w for w in screened if w.site.op in _ARITHMETIC and w.result.dtype.kind == "f"]
            # A sum of many terms can hide its infinities.
            arithmetic = [watch for watch in arithmetic if len(watch.args) == 2]
            self._test([watch for watch in screened if watch not in arithmetic])
            # Missing data is common, and passes through arithmetic in silence.
            if values := self._floats(value for watch in arithmetic for value in (*watch.args, watch.result)):
                with self._function.when(_in_any_lane(map(isinf, values)), rare=True):
                    self._test(arithmetic)

    def _floats(self, values: Iterable[loops.Value]) -> list[Value]:
        return [widen(part) for value in dict.fromkeys(values) for part in parts_of(self._get(value))]

    def _test(self, watches: Iterable[loops.Watch]) -> None:
        for watch in watches:
            assert self._bytes
            by_event: dict[Event, list[Value]] = defaultdict(list)
            for event, lanes in findings(watch.site.op, [*map(self._get, watch.args)], self._get(watch.result)):
                if event & watch.site.events:
                    by_event[event].append(lanes & parts_of(self._get(watch.mask))[0] if watch.mask else lanes)
            address = self._bytes.at(self.sites[watch.site])
            bits = [_in_any_lane(found).to(U8) * event.value for event, found in by_event.items()]
            address.store(reduce(operator.or_, bits, address.load(U8)))

    def publish(self, shared: Callable[[], Value]) -> None:
        """Add what this thread has found to the call's bytes."""
        function, own = self._function, self._bytes
        if not own:
            return

        def publish_word(position: Value) -> list[Value]:
            word = own.at(position, I64).load(I64)
            with function.when(word.ne(0), rare=True):
                function.emit(I64, 1, f"atomicrmw or {shared().at(position, I64)}, {word} monotonic")
            return [position + 1]

        function.loop([function.constant(0, I64)], lambda position: position < self._words, publish_word, True)


def _has_few_values(value: loops.Value, depth: int = 6) -> bool:
    """Whether it is a constant or a choice among constants, on which LLVM would compute ahead and raise no flag."""
    if isinstance(value, loops.Literal) or value.dtype == BOOL:
        return True
    is_computed = depth > 0 and isinstance(value, loops.Operation | loops.Shuffle)
    return is_computed and all(_has_few_values(arg, depth - 1) for arg in value.args)  # type: ignore[attr-defined]


def _passed_on(watch: loops.Watch) -> Sequence[loops.Value]:
    """The operands in which a NaN or an infinity is sure to leave one in the result."""
    return watch.args if watch.site.op in _ARITHMETIC else watch.args[:1] if watch.site.op in ("divide", "sqrt") else ()


def _in_any_lane(tests: Iterable[Value]) -> Value:
    by_width: dict[int, Value] = {}
    for test in tests:
        by_width[test.lanes] = by_width[test.lanes] | test if test.lanes in by_width else test
    return reduce(operator.or_, (test.any() for test in by_width.values()))


def _any_not_finite(values: Iterable[Value]) -> Value:
    """Or whether a sum of them overflows: adding first leaves one register to test."""
    sums: dict[str, Value] = {}
    for value in values:
        while is_wide(value):
            value = operator.add(*halves(value))
        sums[value.type] = sums[value.type] + value if value.type in sums else value
    return _in_any_lane(map(is_not_finite, sums.values()))
