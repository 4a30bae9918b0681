"""Native access to the processor's floating-point state: its mode, and the flags that its exceptions leave."""

from fuse.codegen.builder import I64, Value
from fuse.ir.events import Event
from fuse.runtime.native import Code, Variable

_X86_FLAGS = {Event.INVALID: 1, Event.DIVIDE: 4, Event.OVERFLOW: 8}
_AARCH64_FLAGS = {Event.INVALID: 1, Event.DIVIDE: 2, Event.OVERFLOW: 4}


def is_x86(code: Code) -> bool:
    return code.target.triple.startswith("x86_64")


def _bits(code: Code) -> dict[Event, int]:
    return _X86_FLAGS if is_x86(code) else _AARCH64_FLAGS


def _read(code: Code, register: str) -> Value:
    """x86 has one register for what AArch64 keeps in `fpcr` and `fpsr`."""
    if not is_x86(code):
        return code.call(f"llvm.aarch64.get.{register}", I64, [])
    place = Variable(code, 0)
    code.call("llvm.x86.sse.stmxcsr", None, [place.address])
    return place.get()


def _write(code: Code, register: str, value: Value) -> None:
    if is_x86(code):
        code.call("llvm.x86.sse.ldmxcsr", None, [Variable(code, value).address])
    else:
        code.call(f"llvm.aarch64.set.{register}", None, [value])


def float_mode(code: Code) -> Value:
    """What sets rounding and the treatment of subnormals."""
    mode = _read(code, "fpcr")
    return mode & ~sum(_X86_FLAGS.values()) if is_x86(code) else mode


def set_float_mode(code: Code, mode: Value) -> None:
    _write(code, "fpcr", mode)


def raised_flags(code: Code) -> Value:
    return _read(code, "fpsr") & sum(_bits(code).values())


def set_flags(code: Code, flags: Value | int) -> None:
    """Writing the register is slow, so that is done only to change it."""
    old = _read(code, "fpsr")
    new = old & ~sum(_bits(code).values()) | code.word(flags)
    with code.when(new.ne(old), rare=True):
        _write(code, "fpsr", new)


def raised_events(code: Code) -> Value:
    flags = _read(code, "fpsr")
    first, second, third = (code.choose((flags & bit).ne(0), event.value, 0) for event, bit in _bits(code).items())
    return first | second | third
