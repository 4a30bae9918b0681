"""Gets the program for a trace, from the disk cache if it can, so that a later process runs no compiler pass."""

import hashlib
import io
import pickle
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from fuse.ir.call import Holds, IsArray, Trace
from fuse.ir.graph import CallSite, Graph, Node
from fuse.ir.index import Counter, Expr, Symbol, estimate
from fuse.ir.overflow import MAX_GROWTH
from fuse.ir.program import Program
from fuse.ir.target import Target
from fuse.runtime import disk_cache


def within_plan(trace: Trace) -> Trace:
    """The trace held to lengths near enough to those that its tiles are chosen for; longer ones get a new plan."""
    shapes = (guard.shape for guard in trace.guards if isinstance(guard, IsArray))
    lengths = dict.fromkeys(length for shape in shapes for length in shape if isinstance(length, Expr))
    return replace(trace, guards=(*trace.guards, *(Holds(MAX_GROWTH * estimate(n) - n) for n in lengths)))


def program_for(graph: Graph, target: Target, is_thorough: bool = False) -> tuple[Program, bool]:
    """The program, and whether it had to be compiled."""
    borrowed: list[object] = []
    description = [target.description, is_thorough, *_described(graph, borrowed, {})]
    key = hashlib.sha256(disk_cache.OWN_CODE + repr(description).encode()).digest()
    if stored := disk_cache.read(key):
        return _Unpickler(stored, borrowed).load(), False
    from fuse.pipeline import compile_graph  # A process with a warm cache never pays for this import.

    program, file = compile_graph(graph, target, is_thorough), io.BytesIO()
    _Pickler(file, borrowed).dump(program)
    disk_cache.write(key, file.getvalue())
    return program, True


def _described(graph: Graph, borrowed: list[object], sites: dict[CallSite, int]) -> Iterator[object]:
    """All that the program depends on. What it only refers to, the user's lines, sites and functions, is `borrowed`."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}

    def plain(value: Any) -> object:
        match value:
            case Node():
                return numbers[value]
            case CallSite():
                borrowed.append(value)
                return sites.setdefault(value, len(sites)), value.op, value.events.value
            case tuple() | list():
                return [plain(item) for item in value]
            case Counter():
                return value.name, value.depth, plain(value.trips)
            case Expr():
                return value.key, [(atom.hint, atom.least) for atom in value.atoms if isinstance(atom, Symbol)]
            case np.ndarray():
                return value.tobytes()
            case Graph():
                return list(_described(value, borrowed, sites))
        return value.str if isinstance(value, np.dtype) else value

    for node in numbers:
        parts = {field.name: getattr(node, field.name) for field in fields(node) if field.name != "serial"}
        borrowed += [parts.pop(name) for name in ("line", "function") if name in parts]
        yield type(node).__name__, plain(tuple(parts.values()))
    yield plain((graph.outputs, graph.writes, graph.checks))


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, borrowed: list[object]) -> None:
        super().__init__(file)
        self._places = {id(item): place for place, item in enumerate(borrowed)}

    def persistent_id(self, item: object) -> int | None:
        return self._places.get(id(item))


class _Unpickler(pickle.Unpickler):
    def __init__(self, stored: bytes, borrowed: list[object]) -> None:
        super().__init__(io.BytesIO(stored))
        self._borrowed = borrowed

    def persistent_load(self, place: int) -> object:
        return self._borrowed[place]
