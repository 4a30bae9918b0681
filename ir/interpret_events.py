"""Asks NumPy which events an operation raises: the reference for what kernels report."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from fuse.ir import graph as g
from fuse.ir import ops
from fuse.ir.events import NO_EVENT, NOTICE, WRAPPING, Event
from fuse.ir.interpret_graph import evaluate_node
from fuse.ir.warn import Heard, parsed

_SCALAR_OPS: dict[str, Callable[..., Any]] = dict(
    zip(WRAPPING, (operator.add, operator.sub, operator.mul, operator.neg, abs))
)


@contextmanager
def listening() -> Iterator[list[tuple[Event, str]]]:
    """Collects each event that NumPy would have warned of, with what it was doing."""
    heard: list[tuple[Event, str]] = []
    with np.errstate(all="log", under="ignore", call=SimpleNamespace(write=lambda line: heard.append(parsed(line)))):
        yield heard


def raised_events(site: g.CallSite, args: Sequence[Any], dtype: ops.DType) -> Event:
    """Those that the site of a map watches for, and that its op raises on these operands."""
    if site.op == NOTICE:
        return Event.NOTICE if np.any(args[0]) else NO_EVENT
    with listening() as heard:
        if dtype.kind in "iu" and site.op in _SCALAR_OPS:
            _SCALAR_OPS[site.op](*(np.asarray(arg)[()] for arg in args))
        else:
            ops.evaluate_aloud(site.op, args, dtype)
    found = Event(sum({event for event, _ in heard}))
    return found if site.events & Event.UNSURE else found & site.events


def events_of(node: g.Node, args: list[Any], value: Any, symbols: Mapping[str, int]) -> Heard:
    """What the node's sites would report, given its operands and its value."""
    parts = value if isinstance(node, g.Extern) else [value]
    is_clean = all(part.dtype.kind in "fc" and np.isfinite(part).all() for part in parts)
    if isinstance(node, g.Map):
        sites = (site for site in node.sites if not is_clean or site.op == NOTICE)
        return [(site, raised_events(site, args, node.dtype), "") for site in sites]
    if is_clean:
        return []
    with listening() as heard:
        evaluate_node(node, args, (), symbols)
    # A variance has a site for each of its steps.
    is_one_op = len({site.op for site in node.sites}) == 1 or isinstance(node, g.Extern)
    return [(site, event, name) for event, name in heard for site in node.sites if is_one_op or site.name == name]
