"""Cheap tests that one trip of a loop raised no event, so that the exact ones can be skipped."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np

from fuse.codegen.builder import Value
from fuse.codegen.scalar import avx512
from fuse.codegen.scalar.arithmetic import widen
from fuse.codegen.scalar.events import is_not_finite
from fuse.codegen.scalar.floats import absolute, at_least
from fuse.codegen.scalar.number import Number, parts_of
from fuse.codegen.scalar.rarities import halves, is_wide
from fuse.ir import loops

ARITHMETIC = ("add", "subtract", "multiply")
_HEADROOM = 12
"""In bits, below an overflow. That is room for the terms that one trip adds to a sum."""

Lookup = Callable[[loops.Value], Number]


def has_amiss_result(watches: Sequence[loops.Watch], get: Lookup) -> Value:
    passed_on = {arg for watch in watches for arg in _passed_on(watch)}
    return is_amiss((watch.result for watch in watches if watch.result not in passed_on), get)


def is_amiss(values: Iterable[loops.Value], get: Lookup) -> Value:
    """Whether one is not finite, or a sum of them is not: adding first leaves one register to test."""
    return reduce(operator.or_, (is_not_finite(reduce(operator.add, alike)).any() for alike in _registers(values, get)))


def _passed_on(watch: loops.Watch) -> Sequence[loops.Value]:
    """The operands in which a NaN or an infinity is sure to leave one in the result."""
    return watch.args if watch.site.op in ARITHMETIC else watch.args[:1] if watch.site.op in ("divide", "sqrt") else ()


def has_large_operand(watches: Sequence[loops.Watch], get: Lookup) -> Value | None:
    """For arithmetic, which raises nothing on moderate numbers and lets NaNs through in silence. None if it may."""
    # If no leaf exceeds a bound, a result of degree d with c carries is below `bound**d * 2**c`.
    growth: dict[loops.Value, tuple[int, int]] = {}
    leaves: dict[loops.Value, None] = {}
    for watch in watches:
        # A running sum was tested when its terms were.
        terms = watch.args[watch.is_fold :]
        leaves.update((term, None) for term in terms if term not in growth)
        degrees, carries = zip(*(growth.get(term, (1, 0)) for term in terms))
        if watch.site.op == "multiply":
            growth[watch.result] = sum(degrees), sum(carries)
        else:
            growth[watch.result] = max(degrees) << watch.is_fold, (max(carries) << watch.is_fold) + 1
    top = min(np.finfo(watch.result.dtype).maxexp for watch in watches) - _HEADROOM
    bound = 2.0 ** min((top - min(carry, top)) / degree for degree, carry in growth.values())
    constants = [leaf for leaf in leaves if isinstance(leaf, loops.Literal)]
    if bound < 2 or any((abs(leaf.value) >= bound).any() for leaf in constants):
        return None
    registers = _registers((leaf for leaf in leaves if leaf not in constants), get)
    tests = [(_largest_size(alike) >= bound).any() for alike in registers]
    return reduce(operator.or_, tests) if tests else None


def _largest_size(values: list[Value]) -> Value:
    """Lane by lane, ignoring NaNs."""
    first = values[0]
    if not avx512.is_available(first) or first.lanes == 1:
        return reduce(at_least, map(absolute, values), first.like(0))
    queue = deque([first.like(0), *values])
    while len(queue) > 1:
        queue.append(avx512.larger_size(queue.popleft(), queue.popleft()))
    return queue[0]


def _registers(values: Iterable[loops.Value], get: Lookup) -> Iterable[list[Value]]:
    """The floats that make up the values, grouped by type."""
    alike: dict[str, list[Value]] = {}
    for value in dict.fromkeys(values):
        is_uniform = isinstance(value, loops.Shuffle) and len(set(value.picks)) == 1
        pending = [widen(part) for part in parts_of(get(value))]
        for part in pending:
            if is_wide(part):
                pending += halves(part)[is_uniform:]
            else:
                alike.setdefault(part.type, []).append(part)
    return alike.values()
