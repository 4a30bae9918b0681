"""Native routines that notice events: in the flags after a quick kernel, and in the bytes that kernels report to."""

import warnings

from fuse.codegen.builder import Value
from fuse.internals import PAYLOAD
from fuse.ir.program import SUSPECTED
from fuse.runtime.capi import EQUALITY, imported
from fuse.runtime.clocks import timed_launch
from fuse.runtime.flags import raised_events, set_flags
from fuse.runtime.native import WORD, Code, Routine, Variable
from fuse.runtime.reporting import HARMLESS_FILTERS

WATCHER = range(7)
CLOCK_ADDRESS, WATCHED, FORCED, SOUGHT_OFFSET, COMPILE, THOROUGH, LAST_RAISED = WATCHER
"""For one launch. `COMPILE` is a function that fills in `THOROUGH`, the address of the kernel's twin."""

_WARNINGS, _FILTERS = imported("warnings", warnings), imported("filters", "filters")
_HARMLESS = imported("harmless_filters", HARMLESS_FILTERS)


@Routine
def watched_launch(code: Code, task: Value, params: Value, watcher: Value, ambient: Value) -> Value:
    """Run the quick kernel, and after a flag its thorough twin. While flags keep coming, run only the twin."""
    code.is_hot = True
    clock, watched, forced, sought, compile_twin, _, last_raised = code.fields(watcher, len(WATCHER))
    wanted = watched & ambient | forced
    suspected = Variable(code, last_raised & wanted)
    with code.when(suspected.get().eq(0)):
        set_flags(code, 0)
        code.return_if(timed_launch(code, task, params, clock).eq(0))
        suspected.set(raised_events(code) & wanted)
        code.return_if(suspected.get().eq(0), 1)
    with code.when(code.get(watcher, THOROUGH * WORD).eq(0), rare=True):
        done = code.c("PyObject_CallNoArgs", compile_twin)
        code.return_if(done.eq(0))
        code.c("Py_DecRef", done)
        code.return_if(code.get(watcher, THOROUGH * WORD).eq(0), 1)
    twin = code.local(4 * WORD)
    code.fill(twin, code.get(watcher, THOROUGH * WORD), *code.fields(task, 4)[1:])
    # The twin looks only for what the flags showed last. If they now show more, it looks again.
    with code.repeat() as leave_if:
        code.put(params, sought, code.get(params, sought) & (1 << SUSPECTED) - 1 | suspected.get() << SUSPECTED)
        set_flags(code, 0)
        code.return_if(timed_launch(code, twin, params, clock).eq(0))
        raised = raised_events(code) & wanted
        code.put(watcher, LAST_RAISED * WORD, raised)
        leave_if((raised & ~suspected.get()).eq(0))
        suspected.set(suspected.get() | raised)
    return code.word(1)


@Routine
def has_events(code: Code, found: Value, words: Value, heard: Value) -> Value:
    """Whether a kernel has reported any, or an extern has added to the list `heard`, if there is one."""
    code.is_hot = True
    with code.each(words) as k:
        code.return_if(code.get(found, k * WORD).ne(0), 1)
    code.return_if(heard.eq(0))
    return code.get(heard, PAYLOAD)


@Routine
def has_new_filters(code: Code) -> Value:
    """Whether the warning filters differ from the last that were found to make no warning of NumPy's an error."""
    code.is_hot = True
    filters = code.c("PyObject_GetAttr", _WARNINGS, _FILTERS)
    with code.when(filters.ne(0)):
        is_equal = code.status("PyObject_RichCompareBool", filters, _HARMLESS, EQUALITY)
        code.c("Py_DecRef", filters)
        code.return_if(is_equal.eq(1))
    code.c("PyErr_Clear")
    return code.word(1)
