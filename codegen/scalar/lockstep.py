"""Makes LLVM take a step in every register of a wide vector before it takes the next step in any.

Left alone, it finishes one register's long chain at a time, which fills the core's queue with steps that must wait.
"""

from fuse.codegen.builder import Value
from fuse.codegen.scalar.rarities import halves, is_wide

LOCKSTEP = 4
"""How many registers go through each step of a long formula together."""


def is_paced(x: Value) -> bool:
    """Only with AVX2, where it has been measured to pay."""
    return x.function.target.vector_bytes == 32


def in_step(x: Value) -> Value:
    """The same value, through an empty instruction that needs its registers all at once."""
    if not (is_paced(x) and is_wide(x)):
        return x
    parts = _registers(x)
    if len(parts) > LOCKSTEP:
        return _joined([in_step(half) for half in halves(x)])
    kind = f"{{{', '.join(part.type for part in parts)}}}"
    constraints = ",".join(["=x"] * len(parts) + [str(k) for k in range(len(parts))])
    emit, lanes = x.function.emit, parts[0].lanes
    passed = emit(x.dtype, lanes, f'call {kind} asm "", "{constraints}"({", ".join(map(str, parts))}) readnone')
    return _joined([emit(x.dtype, lanes, f"extractvalue {kind} {passed.ref}, {k}") for k in range(len(parts))])


def _registers(x: Value) -> list[Value]:
    return [part for half in halves(x) for part in _registers(half)] if is_wide(x) else [x]


def _joined(parts: list[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    low, high = _joined(parts[: len(parts) // 2]), _joined(parts[len(parts) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)
