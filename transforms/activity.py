"""Which values depend on the ones that are differentiated."""

from collections.abc import Iterable

from fuse.ir import graph as g
from fuse.transforms.errors import not_differentiable
from fuse.transforms.rewrite import spread_over_trips


def active_nodes(nodes: Iterable[g.Node], seeds: Iterable[g.Node]) -> set[g.Node]:
    """The seeds, and those of the nodes, given in program order, that a small change in a seed can change."""
    active = set(seeds)
    slots: dict[g.Node, set[int]] = {}
    for node in nodes:
        if active.isdisjoint(node.args):
            continue
        if isinstance(node, g.Map) and node.op == "bitcast":
            # Integers would carry the bits on unseen.
            raise not_differentiable("a view of an array as another dtype", node.line)
        if isinstance(node, g.Repeat):
            slots[node] = active_slots(node, active)
        if isinstance(node, g.Carried):
            if node.slot in slots[node.args[0]]:
                active.add(node)
        elif node.dtype.kind in "fc" or isinstance(node, g.Extern | g.Repeat):
            active.add(node)
    return active


def active_slots(repeat: g.Repeat, active: set[g.Node]) -> set[int]:
    return spread_over_trips(repeat, (slot for slot, arg in enumerate(repeat.args) if arg in active), active_nodes)
