"""Records where NumPy would warn: on each node that can raise an event, the user's line and NumPy's name for the op."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FunctionType, SimpleNamespace
from typing import Any

from fuse.ir.builder import uniform_value
from fuse.ir.events import EXCEPTIONS, NOTICE, Event, possible_events
from fuse.ir.graph import CallSite, Node
from fuse.ir.interpret_events import raised_events
from fuse.ir.ops import DType, UserOp
from fuse.ir.warn import events_set_to
from fuse.tracer.recording import Reporting, builder, current, user_frame

SCALAR = "scalar "
"""How NumPy's name for an operator on scalars begins."""
USERS_CALL = "<call to NumPy>"
"""The name of a frame that stands for the user's."""
_CATEGORIES = (RuntimeWarning, DeprecationWarning, FutureWarning, UserWarning)


@contextmanager
def _reporting(reporting: Reporting) -> Iterator[None]:
    recording = current()
    outer, recording.reporting = recording.reporting, reporting
    try:
        yield
    finally:
        recording.reporting = outer


def reported_as(name: str | None) -> Any:
    """The ops traced inside are one call that NumPy knows by this name, unless they are part of a larger one.

    With no name, NumPy says nothing of them.
    """
    outer = current().reporting
    is_inside = outer.name is None or (outer.name and name is not None)
    return _reporting(outer if is_inside else outer._replace(name=name, order=next(current().call_numbers)))


def only_where(mask: Node | None) -> Any:
    """NumPy computes the ops traced inside only where the mask is true."""
    outer = current().reporting
    return _reporting(outer._replace(mask=mask or outer.mask))


@contextmanager
def ignoring(name: str) -> Iterator[None]:
    """As `np.errstate`, where NumPy's own function has one."""
    recording = current()
    outer, recording.errstate = recording.errstate, recording.errstate | {name: "ignore"}
    try:
        yield
    finally:
        recording.errstate = outer


def _sites(op: str, events: Event, name: str, is_own_call: bool = False) -> list[CallSite]:
    recording = current()
    ignored, forced = (events_set_to(action, recording.errstate) for action in ("ignore", "warn"))
    outer, events = recording.reporting, events & ~(ignored | Event.UNSURE if ignored == EXCEPTIONS else ignored)
    if outer.name is None or not events:
        return []
    name, order = (outer.name, outer.order) if outer.name and not is_own_call else (name, next(recording.call_numbers))
    return [CallSite(op, events, name, recording.locate(), order, ignored, forced, _user_globals())]


def _user_globals() -> dict[str, Any]:
    frame = user_frame()
    return frame.f_globals.real if frame else {}  # type: ignore[attr-defined]


def fold_sites(op: str, dtype: DType, name: str) -> list[CallSite]:
    """For the combiner of a reduction, a scan or a scatter."""
    return _sites(op, possible_events(op, dtype, dtype, [None, None]), name)


def extern_sites() -> list[CallSite]:
    return _sites("extern", EXCEPTIONS, "")


def noted(node: Node) -> Node:
    if node.sites:
        current().note_sites(node)
    return node


def watched(op: str, args: Sequence[Node], dtype: DType | None = None, is_own_call: bool = False) -> Node:
    """As `GraphBuilder.map`, with a site if the op can warn."""
    dtype, reporting = args[-1].dtype if dtype is None else dtype, current().reporting
    constants = [uniform_value(arg) for arg in args]
    events = possible_events(op, args[0].dtype, dtype, constants, (reporting.name or "").startswith(SCALAR))
    if op == "multiply" and args[0] is args[1] and dtype.kind == "f":
        events &= Event.OVERFLOW
    sites = _sites(op, events, op, is_own_call)
    if sites and not isinstance(op, UserOp):
        harmless = [a.dtype.type(op != "arctanh") if value is None else value for a, value in zip(args, constants)]
        spared = constants if not raised_events(sites[0], harmless, dtype) else [None] * len(args)
        args = [arg if value is not None else selected(arg, op) for arg, value in zip(args, spared)]
    return noted(builder().map(op, args, dtype, sites))


def selected(operand: Node, op: str = "") -> Node:
    """The operand, with a value on which the op raises nothing wherever NumPy would not compute it."""
    mask, graph = current().reporting.mask, builder()
    if mask is None or mask.shape != operand.shape:
        return operand
    return graph.map("where", [mask, operand, graph.full(operand.shape, op != "arctanh", operand.dtype)])


def watched_cast(node: Node, dtype: DType, is_own_call: bool = False) -> Node:
    return node if node.dtype == dtype else watched("cast", [node], dtype, is_own_call)


def scattered(target: Node, indices: Sequence[Node], value: Node, combiner: str | None) -> Node:
    sites = fold_sites(combiner, target.dtype, combiner) if combiner else []
    return noted(builder().scatter(target, indices, value, combiner, sites))


def with_notice(node: Node, condition: Node, text: str) -> Node:
    """The node, whose computing gives this warning if the condition holds anywhere."""
    args = [builder().broadcast(condition, node.shape), node, node]
    return noted(builder().map("where", args, sites=_sites(NOTICE, Event.NOTICE, text, is_own_call=True)))


@contextmanager
def filtered(action: str) -> Iterator[None]:
    """Ignore NumPy's warnings in this thread, or make them errors. `catch_warnings` would affect every thread."""
    thread = threading.get_ident()
    pattern = SimpleNamespace(match=lambda _: threading.get_ident() == thread)
    filters: Any = warnings.filters
    filters[:0] = entries = [(action, pattern, category, None, 0) for category in _CATEGORIES]
    try:
        yield
    finally:
        for entry in entries:
            with suppress(ValueError):
                filters.remove(entry)


@functools.cache
def text_of(complain: Callable[[], object]) -> str:
    """The warning that the function gives. NumPy's wording differs between versions."""
    try:
        with filtered("error"):
            complain()
    except RuntimeWarning as warning:
        return str(warning)
    raise AssertionError("NumPy gave no warning")


def from_users_line(call: Any) -> Callable[..., Any]:
    """Move a one-line function that reads no global to the line being traced, for NumPy to blame in its warnings."""
    file, number = current().locate()
    code = call.__code__.replace(co_filename=file, co_firstlineno=number, co_name=USERS_CALL)
    return FunctionType(code, _user_globals(), closure=call.__closure__)
