"""A native register machine that runs a variant: code with loops and skips, that any instruction may fail out of.

Code is an array of words: a header, then instructions. An instruction is its opcode, the number of the
register that it sets if it sets one, and its operands. An operand is a number, or `REGISTER + k` for the
contents of register k. Objects are their addresses.
"""

from enum import IntEnum, auto

from fuse.codegen.builder import I64, U8, Value
from fuse.runtime.capi import imported, shared
from fuse.runtime.memory import give_block, take_block
from fuse.runtime.native import WORD, Code, Routine, Variable

REGISTER = -(1 << 63)
NUMBER_LIMIT = 1 << 62
"""Numbers in code are smaller than this in magnitude, which tells them from registers."""

ARGUMENTS, AMBIENT, FRAME = range(REGISTER, REGISTER + 3)
"""These start with the call's arguments, the events that its `np.errstate` warns of, and the registers' address."""
STACK_REGISTERS = 1024

HEADER = range(4)
REGISTER_COUNT, KERNEL_COUNT, LAST_USED, CHOOSER = HEADER

RAISE, MISS, REFUSE, ABANDON = 0, 1, 2, 4
"""What failing means. An object's address has these bits clear; `ABANDON` is added to that of its cause."""


class Op(IntEnum):
    LOAD = 0
    """`address, offset`: the word there."""
    LOAD_BYTE = auto()
    MULTIPLY_ADD = auto()
    """`a, b, c`: `a * b + c`; fails on overflow."""
    DIVIDE = auto()
    """`a, b`: `a // max(b, 1)`."""
    SELECT = auto()
    """`a, b, c, d`: `c if a >= b else d`."""
    LIST = auto()
    """`count, *items`: the address of a copy of the items, made in the registers after the result's."""
    CALL = auto()
    """`function, a, b, c, d`: what the C function returns."""
    OWN = auto()
    """Like `CALL`, for a new reference, which is released at the end; fails on null. Takes two registers."""
    DROP = auto()
    """Releases the reference in its register early."""
    AGAIN = auto()
    """`trips, distance`: adds 1 to its register and, while that is below `trips`, goes back so many bytes."""
    RELEASE = auto()
    """Releases what has been owned since the reference in its register."""
    EQUAL = auto()
    """`a, b`: fails unless they are."""
    DIFFERENT = auto()
    AT_LEAST = auto()
    HAS_ENTRY = auto()
    """`dict, key, object`: fails unless that is the key's value; null stands for none."""
    EXPECT = auto()
    """`status, function, a, b, c, d`: fails unless the C function returns that `int`."""
    ON_FAILURE = auto()
    """`outcome`: what failing means from here on; at first it is `MISS`."""
    ON_ABANDON = auto()
    """`function, object`: what to call with what, if the run is abandoned from here on."""
    SKIP_UNLESS = auto()
    """`condition, distance`: goes forward so many bytes if the condition is zero."""
    RETURN = auto()
    """`object`."""


_EXCEPTION = imported("exception", Exception)


class _Instruction:
    """Writes the code for one opcode, reading its words in order."""

    def __init__(self, code: Code, start: Value, frame: Value) -> None:
        self.code, self.start, self.frame, self.length = code, start, frame, WORD

    def _next(self) -> Value:
        self.length += WORD
        return self.start + (self.length - WORD)

    def register(self) -> Value:
        return self.frame + self.code.get(self._next()) * WORD

    def value_at(self, address: Value) -> Value:
        # Scaling shifts the register's mark out of the word.
        word = self.code.get(address)
        return self.code.get((word < -NUMBER_LIMIT).select(self.frame + word * WORD, address))

    def operands(self, count: int) -> list[Value]:
        return [self.value_at(self._next()) for _ in range(count)]

    def fail_if(self, condition: Value) -> None:
        self.code.jump_if(condition, "failed", rare=True)

    def execute(self, op: Op, outcome: Variable, owned: Variable, undo: Value) -> Value:
        """Returns the address of the next instruction."""
        code = self.code
        result = self.register() if op <= Op.RELEASE else self.frame
        match op:
            case Op.LOAD | Op.LOAD_BYTE:
                address, offset = self.operands(2)
                code.fill(result, code.get(address, offset, I64 if op == Op.LOAD else U8))
            case Op.MULTIPLY_ADD:
                a, b, c = self.operands(3)
                for operation, other in (("mul", b), ("add", c)):
                    a, overflowed = code.checked(operation, a, other)
                    self.fail_if(overflowed)
                code.fill(result, a)
            case Op.DIVIDE:
                a, b = self.operands(2)
                sign = a >> 63
                code.fill(result, (a ^ sign).quotient(b.intrinsic("smax", 1)) ^ sign)
            case Op.SELECT:
                a, b, c, d = self.operands(4)
                code.fill(result, (a >= b).select(c, d))
            case Op.LIST:
                copy, size, items = result + WORD, code.get(self._next()) * WORD, self._next()
                code.fill(result, copy)

                def copy_item(at: Value) -> list[Value]:
                    code.put(copy, at, self.value_at(items + at))
                    return [at + WORD]

                code.loop([code.word(0)], lambda at: at < size, copy_item)
                return items + size
            case Op.CALL:
                code.fill(result, code.c(*self.operands(5)))
            case Op.OWN:
                value = code.c(*self.operands(5))
                self.fail_if(value.eq(0))
                code.fill(result, value, owned.get())
                owned.set(result)
            case Op.DROP:
                code.c("Py_DecRef", code.get(result))
                code.fill(result, 0)
            case Op.AGAIN:
                (trips, distance), finished = self.operands(2), code.get(result) + 1
                code.fill(result, finished)
                return (finished < trips).select(self.start - distance, self.start + self.length)
            case Op.RELEASE:
                _release(code, owned, result)
            case Op.EQUAL | Op.DIFFERENT | Op.AT_LEAST:
                a, b = self.operands(2)
                self.fail_if(a.compare({Op.EQUAL: "!=", Op.DIFFERENT: "==", Op.AT_LEAST: "<"}[op], b))
            case Op.HAS_ENTRY:
                space, key, expected = self.operands(3)
                self.fail_if(code.c("PyDict_GetItemWithError", space, key).ne(expected))
            case Op.EXPECT:
                expected, *call = self.operands(6)
                self.fail_if(code.status(*call).ne(expected))
            case Op.ON_FAILURE:
                outcome.set(*self.operands(1))
            case Op.ON_ABANDON:
                code.fill(undo, *self.operands(2))
            case Op.SKIP_UNLESS:
                condition, distance = self.operands(2)
                return self.start + self.length + code.choose(condition.eq(0), distance, 0)
            case Op.RETURN:
                outcome.set(shared(code, *self.operands(1)))
                code.jump("finished")
                code.begin("unreachable")
        return self.start + self.length


def _release(code: Code, owned: Variable, mark: Value) -> None:
    with code.repeat() as leave_if:
        leave_if(owned.get().eq(mark))
        value, previous = code.fields(owned.get(), 2)
        owned.set(previous)
        code.c("Py_DecRef", value)


def _settle_error(code: Code, outcome: Variable) -> None:
    """After a failure, leave an exception set if and only if the outcome is `RAISE`."""
    raised = code.c("PyErr_Occurred").ne(0)
    with code.when(outcome.get().eq(RAISE)):
        with code.when(~raised):
            # Only a size that overflows fails without one.
            code.c("PyErr_NoMemory")
        code.jump("finished")
    with code.when(raised):
        with code.when(code.status("PyErr_ExceptionMatches", _EXCEPTION).eq(0)):
            outcome.set(RAISE)
            code.jump("finished")
        code.c("PyErr_Clear")


def _undo(code: Code, outcome: Variable, undo: Value) -> None:
    function, argument = code.fields(undo, 2)
    with code.when(function.ne(0) & (outcome.get() & ABANDON).ne(0), rare=True):
        done = code.c("PyObject_CallOneArg", function, argument)
        code.c("Py_DecRef", done)
        outcome.set(code.choose(done.eq(0), RAISE, outcome.get()))


@Routine
def interpret(code: Code, words: Value, arguments: Value, ambient: Value) -> Value:
    """Returns a new reference to the result, or the outcome of failing."""
    code.is_hot = True
    count = code.get(words, REGISTER_COUNT * WORD)
    spilled = count > STACK_REGISTERS
    stack = code.local(STACK_REGISTERS * WORD)
    (frame,) = code.replace_when(spilled, [stack], lambda: [take_block(code, count * WORD)])
    with code.when(frame.eq(0), rare=True):
        code.ret(code.c("PyErr_NoMemory"))
    code.fill(frame, arguments, ambient, frame)
    undo = code.local(2 * WORD)
    code.fill(undo, 0, 0)
    # Owned references form a list: the register after each holds the address of the one before.
    outcome, owned = Variable(code, MISS), Variable(code, 0)

    sources = [f"[{(words + len(HEADER) * WORD).ref}, %{code.block}]"]
    code.begin("next")
    place, start = len(code.lines), Value(code, I64, 1, "%start")
    cases = " ".join(f"i64 {op.value}, label %{op.name}" for op in Op)
    code.terminate(f"switch {code.get(start)}, label %invalid [{cases}]")
    code.begin("invalid")
    code.terminate("unreachable")
    for op in Op:
        code.begin(op.name)
        sources.append(f"[{_Instruction(code, start, frame).execute(op, outcome, owned, undo).ref}, %{code.block}]")
        code.jump("next")
    code.lines.insert(place, f"  {start.ref} = phi i64 {', '.join(sources)}")

    code.begin("failed")
    _settle_error(code, outcome)
    _undo(code, outcome, undo)
    code.begin("finished")
    _release(code, owned, code.word(0))
    with code.when(spilled, rare=True):
        give_block(code, frame)
    return outcome.get()
