"""The transformations that are under way in a trace, and the values that they have marked."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, WeakSet

from fuse.ir.graph import Graph, Mark, Node, ancestors
from fuse.tracer.array import Buffer
from fuse.tracer.recording import Recording, current, retry
from fuse.tracer.trips import Site
from fuse.transforms.activity import active_nodes


@dataclass
class Marks:
    differentiated: list[Node] = field(default_factory=list)
    """The arguments of the differentiated functions that are running."""
    mapped: int = 0
    """How many mapped functions are running."""
    sites: dict[int, Site] = field(default_factory=dict)
    """The call of a mapped function that made each example, by the example's tag."""
    buffers: WeakSet[Buffer] = field(default_factory=WeakSet)
    """Those that the traced function has been given."""


_marks: WeakKeyDictionary[Recording, Marks] = WeakKeyDictionary()


def marks() -> Marks:
    recording = current()
    return _marks.get(recording) or _marks.setdefault(recording, Marks())


@contextmanager
def differentiating(seeds: Iterable[Node]) -> Iterator[None]:
    state = marks()
    before, state.differentiated = state.differentiated, [*state.differentiated, *seeds]
    try:
        yield
    finally:
        state.differentiated = before


def differentiated_among(nodes: list[Node]) -> set[Node]:
    return active_nodes(ancestors(nodes), marks().differentiated).intersection(nodes)


def check_no_example(graph: Graph) -> None:
    """Give up the attempt if a mapped function left an example's value outside itself: only a loop gets that right."""
    if sites := marks().sites:
        for node in graph.nodes:
            if isinstance(node, Mark) and node.is_example:
                retry(*([sites[node.tag]] if node.tag in sites else sites.values()), unroll=True)
